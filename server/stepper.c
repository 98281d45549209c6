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

static void charge_share(hg_meters *meters, const hg_forward_result *run, size_t share, size_t whole,
                         hg_ledger_row *row) {
    uint64_t busy_ns[HG_MAX_DEVICES];
    for (size_t i = 0; i < HG_MAX_DEVICES; i++) busy_ns[i] = run->busy_ns[i] * share / whole;
    hg_meters_charge(meters, busy_ns, row);
}

static size_t share_of(const hg_request *request) { return request->step.prefill_share + request->step.decode_share; }

static void charge(const hg_request_queue *taken, const hg_plan *plan, hg_meters *meters, const hg_forward_result *run,
                   uint64_t start_ns) {
    uint64_t end_ns = hg_now_ns();
    size_t member_count = 0, whole = 0;
    for (const hg_request *each = taken->first; each; each = each->next) {
        member_count += share_of(each) > 0;
        whole += share_of(each);
    }
    for (hg_request *each = taken->first; each && whole; each = each->next) {
        hg_ledger_row *row = &each->row;
        if (!share_of(each)) continue;
        charge_share(meters, run, each->step.prefill_share, whole, row);
        int64_t before_uj = row->energy_uj;
        charge_share(meters, run, each->step.decode_share, whole, row);
        row->decode_uj += row->energy_uj - before_uj;
        row->batch_size = hg_max(row->batch_size, (int64_t)member_count);
        row->compute_us += hg_divide_up((int64_t)(end_ns - start_ns), 1000);
        row->queue_us += (int64_t)(start_ns - each->queued_ns) / 1000;
        each->queued_ns = end_ns;
        memcpy(row->plan, plan->id, sizeof row->plan);
    }
}

static bool may_wait_for_memory(hg_stepper *stepper) {
    if (!stepper->short_since_ns) stepper->short_since_ns = hg_now_ns();
    return hg_now_ns() - stepper->short_since_ns < MAX_SHORTAGE_NS;
}

/* A lasting lack of memory costs only the newest request, for a start. */
static bool run_step(hg_stepper *stepper, const hg_task_setting *setting, hg_meters *meters) {
    hg_forward_result run = {0};
    hg_error err;
    hg_meters_count_runs(meters, setting->devices, 1);
    uint64_t start_ns = hg_now_ns();
    hg_status status = stepper->task->step(stepper->worker, &stepper->taken, &run, &err);
    if (status == HG_OK) charge(&stepper->taken, hg_engine_plan(setting->engine), meters, &run, start_ns);
    hg_meters_count_runs(meters, setting->devices, -1);
    if (status == HG_OK) stepper->short_since_ns = 0;
    if (status == HG_NO_MEMORY && may_wait_for_memory(stepper)) return false;
    if (status == HG_NO_MEMORY) stepper->short_since_ns = hg_now_ns() - MAX_SHORTAGE_NS + RELIEF_NS;
    hg_request *first_failed = status == HG_NO_MEMORY ? stepper->taken.last : stepper->taken.first;
    for (hg_request *each = first_failed; each && status != HG_OK; each = each->next) {
        hg_task_report(each, (hg_step_part){0}, status, &err);
        each->job.failed_device = run.failed_device;
    }
    return true;
}

bool hg_stepper_turn(hg_stepper *stepper, const hg_task_setting *setting, hg_meters *meters, hg_request_queue *arrivals,
                     hg_request_queue *ended) {
    if (!stepper->taken.count) stepper->short_since_ns = 0;
    for (hg_request *each; (each = hg_request_queue_pop(arrivals));) {
        each->job.status = HG_OK;
        each->job.failed_device = HG_CPU_DEVICE;
        hg_request_queue_push(&stepper->taken, each);
        stepper->task->add(stepper->worker, each);
    }
    let_ended_go(stepper, ended);
    bool has_run = !stepper->taken.count || run_step(stepper, setting, meters);
    let_ended_go(stepper, ended);
    return has_run;
}
