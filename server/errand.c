#include "server/errand.h"

#include <stdlib.h>
#include <string.h>

#include "server/scheduler_parts.h"

struct hg_errand_book {
    hg_errand_book *next;
    hg_deployment *deployment;
    char plan[HG_ROW_PLAN_BYTES], model[];
};

hg_deployment *hg_errand_book_find(hg_errand_book **book, hg_accounts *accounts, const hg_ledger_row *row) {
    for (const hg_errand_book *each = *book; each; each = each->next)
        if (strcmp(each->model, row->model) == 0 && strcmp(each->plan, row->plan) == 0) return each->deployment;
    const size_t model_bytes = strlen(row->model) + 1;
    hg_errand_book *added = malloc(sizeof *added + model_bytes);
    if (!added) return NULL;
    *added = (hg_errand_book){.next = *book, .deployment = hg_accounts_add_deployment(accounts, row->model, row->plan)};
    memcpy(added->plan, row->plan, sizeof added->plan);
    memcpy(added->model, row->model, model_bytes);
    *book = added;
    return added->deployment;
}

void hg_errand_book_destroy(hg_errand_book *book) {
    for (hg_errand_book *next; book; book = next) {
        next = book->next;
        free(book);
    }
}

/* True if that ended the request. */
static bool run_slice(hg_worker *self, hg_request *request, hg_charger *charger) {
    hg_slice slice = {0};
    hg_worker_begin_run(self, charger, request->errand->may_pause);
    hg_bill_add(&self->bill, request, (hg_run_work){.prefill = 1});
    request->job.status = request->errand->run_slice(request, &slice, &request->job.error);
    hg_worker_end_run(self, slice.busy_ns, request->job.status == HG_OK);
    if (request->job.status == HG_BUSY && request->is_cancelled) hg_request_abandon(request);
    return slice.is_done || request->job.status != HG_OK;
}

/* One that has begun goes on before its flow's others, which would each take working memory. */
void hg_worker_run_errand(hg_worker *self) {
    hg_scheduler *scheduler = self->scheduler;
    hg_request *request = hg_request_queue_pop(&self->flows[0]->waiting);
    self->requests.items[self->requests.count++] = request;
    hg_accounts *accounts = hg_meters_accounts(scheduler->meters);
    hg_charger charger = {accounts, hg_errand_book_find(&scheduler->errand_book, accounts, &request->row),
                          .devices = request->errand->other_devices | 1u << self->device | 1};
    hg_scheduler_wake_workers(scheduler);
    pthread_mutex_unlock(&scheduler->mutex);
    const bool has_ended = run_slice(self, request, &charger);
    pthread_mutex_lock(&scheduler->mutex);
    hg_worker_settle(self);
    hg_request_queue ended = {0};
    if (has_ended)
        hg_request_queue_push(&ended, request);
    else
        hg_scheduler_requeue(scheduler, request, false, true);
    if (!has_ended && request->errand->device != self->device) hg_scheduler_wake_workers(scheduler);
    hg_worker_end_requests(self, &ended);
}
