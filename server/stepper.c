#include "server/stepper.h"

#include <string.h>

#include "base/clock.h"
#include "policy/planner.h"

/* Bodies and replies come and go, so a lack of memory is waited out for this long. */
#define MAX_SHORTAGE_NS UINT64_C(5000000000)
/* And this much longer after each request that it costs, whose memory takes a moment to come back. */
#define RELIEF_NS UINT64_C(100000000)

hg_status hg_stepper_prepare(hg_stepper *stepper, const hg_task *task, const hg_task_setting *setting, hg_error *err) {
    stepper->task = task;
    return stepper->worker ? HG_OK : task->create(setting, &stepper->worker, err);
}

void hg_stepper_trim(hg_stepper *stepper) {
    if (stepper->worker) stepper->task->trim(stepper->worker);
}

hg_cache_load hg_stepper_cache_load(const hg_stepper *stepper) {
    return stepper->worker && stepper->task->cache_load ? stepper->task->cache_load(stepper->worker)
                                                        : (hg_cache_load){0};
}

void hg_stepper_fini(hg_stepper *stepper) {
    if (stepper->worker) stepper->task->destroy(stepper->worker);
    *stepper = (hg_stepper){0};
}

static void let_go(hg_stepper *stepper, hg_request *request, hg_request_queue *ended) {
    hg_request_queue_remove(&stepper->taken, request);
    stepper->task->remove(stepper->worker, request);
    hg_request_queue_push(ended, request);
}

static void let_ended_go(hg_stepper *stepper, hg_request_queue *ended) {
    for (hg_request *each = stepper->taken.first, *next; each; each = next) {
        next = each->next;
        if (each->job.status == HG_OK && !each->step.is_done && each->is_cancelled)
            each->job.status = hg_fail(&each->job.error, HG_BUSY, "the caller left");
        if (each->job.status != HG_OK || each->step.is_done) let_go(stepper, each, ended);
    }
}

/* A step that failed says nothing of its members, so all who waited for it share it. */
static void charge(const hg_request_queue *taken, hg_charger *charger, const hg_run *run, const uint64_t *busy_ns,
                   bool has_failed) {
    hg_run_member members[HG_MAX_BATCH];
    size_t count = 0;
    for (hg_request *each = taken->first; each; each = each->next) {
        hg_step_part part = has_failed ? (hg_step_part){.prefill_share = 1} : each->step;
        if (part.prefill_share || part.decode_share)
            members[count++] = (hg_run_member){each, part.prefill_share, part.decode_share};
    }
    hg_charger_charge(charger, run, busy_ns, members, count);
    for (size_t i = 0; i < count; i++) {
        hg_request *request = members[i].request;
        hg_ledger_row *row = &request->row;
        row->batch_size = hg_max(row->batch_size, (int64_t)count);
        row->compute_us += hg_divide_up((int64_t)(run->end_ns - run->start_ns), 1000);
        row->queue_us += (int64_t)(run->start_ns - request->queued_ns) / 1000;
        request->queued_ns = run->end_ns;
        memcpy(row->plan, hg_engine_plan(charger->engine)->id, sizeof row->plan);
    }
}

static bool may_wait_for_memory(hg_stepper *stepper) {
    if (!stepper->short_since_ns) stepper->short_since_ns = hg_now_ns();
    return hg_now_ns() - stepper->short_since_ns < MAX_SHORTAGE_NS;
}

/* A lasting lack of memory costs only the newest request, for a start. */
static void fail_step(hg_stepper *stepper, hg_status status, size_t failed_device, const hg_error *cause) {
    if (status == HG_NO_MEMORY) stepper->short_since_ns = hg_now_ns() - MAX_SHORTAGE_NS + RELIEF_NS;
    hg_request *first_failed = status == HG_NO_MEMORY ? stepper->taken.last : stepper->taken.first;
    for (hg_request *each = first_failed; each; each = each->next) {
        hg_task_report(each, (hg_step_part){0}, status, cause);
        each->job.failed_device = failed_device;
    }
}

static bool run_step(hg_stepper *stepper, hg_charger *charger) {
    hg_forward_result result = {0};
    hg_error err;
    hg_run run;
    hg_charger_begin(charger, &run);
    hg_status status = stepper->task->step(stepper->worker, &stepper->taken, &result, &err);
    run.end_ns = hg_now_ns();
    bool must_wait = status == HG_NO_MEMORY && may_wait_for_memory(stepper);
    if (status == HG_OK)
        stepper->short_since_ns = 0;
    else if (!must_wait)
        fail_step(stepper, status, result.failed_device, &err);
    if (status != HG_NO_MEMORY) charge(&stepper->taken, charger, &run, result.busy_ns, status != HG_OK);
    hg_charger_end(charger, &run);
    return !must_wait;
}

bool hg_stepper_turn(hg_stepper *stepper, hg_charger *charger, hg_request_queue *arrivals, hg_request_queue *ended) {
    if (!stepper->taken.count) stepper->short_since_ns = 0;
    for (hg_request *each; (each = hg_request_queue_pop(arrivals));) {
        each->job.status = HG_OK;
        each->job.failed_device = HG_CPU_DEVICE;
        hg_request_queue_push(&stepper->taken, each);
        stepper->task->add(stepper->worker, each);
    }
    let_ended_go(stepper, ended);
    bool has_run = !stepper->taken.count || run_step(stepper, charger);
    let_ended_go(stepper, ended);
    return has_run;
}
