#include "server/errand.h"

#include <stdlib.h>
#include <string.h>

#include "base/clock.h"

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

bool hg_errand_run_slice(hg_request *request, hg_accounts *accounts, hg_deployment *deployment, hg_slice *slice) {
    const hg_errand *errand = request->errand;
    hg_ledger_row *row = &request->row;
    hg_run run = {deployment, errand->other_devices | 1u << errand->device | 1, .start_ns = hg_now_ns()};
    hg_accounts_begin_run(accounts, &run);
    *slice = (hg_slice){0};
    request->job.status = errand->run_slice(request, slice, &request->job.error);
    run.end_ns = hg_now_ns();
    const int64_t before_uj = row->energy_uj;
    hg_charge charge = {.tab = &request->tab, .row = row};
    memcpy(charge.busy_ns, slice->busy_ns, sizeof charge.busy_ns);
    hg_accounts_charge(accounts, &run, &charge);
    hg_accounts_end_run(accounts, &run);
    if (request->on_charged) request->on_charged(request, row->energy_uj - before_uj);

    row->batch_size = 1;
    row->compute_us += hg_divide_up((int64_t)(run.end_ns - run.start_ns), 1000);
    row->queue_us += (int64_t)(run.start_ns - request->queued_ns) / 1000;
    request->queued_ns = run.end_ns;
    return slice->is_done || request->job.status != HG_OK;
}
