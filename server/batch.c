#include "server/batch.h"

#include <string.h>

#include "base/clock.h"
#include "server/scheduler.h"

static void clear_results(hg_job *job) {
    job->batch_jobs = 0;
    memset(job->busy_ns, 0, sizeof job->busy_ns);
}

static void fail_job(hg_job *job, hg_status status, size_t device, const hg_error *cause) {
    job->status = status;
    job->failed_device = device;
    job->error = *cause;
}

static void run_jobs(const hg_batch *batch, hg_job *const *jobs, size_t count) {
    hg_replica *replica = &batch->track->replicas[batch->device];
    hg_seat *seat = &replica->seats[batch->seat];
    hg_error err;
    pthread_mutex_lock(&seat->mutex);
    hg_status status = seat->runner ? HG_OK : hg_runner_create(replica->engine, &seat->runner, &err);
    if (status == HG_OK) hg_runner_run(seat->runner, jobs, count);
    pthread_mutex_unlock(&seat->mutex);
    for (size_t i = 0; i < count && status != HG_OK; i++) fail_job(jobs[i], status, batch->device, &err);
}

/* Each job holds a part of the time of the run that it was in. */
static void charge(hg_charger *charger, const hg_run *run, hg_request *const *requests, size_t count) {
    for (size_t first = 0, together; first < count; first += together) {
        together = requests[first]->job.batch_jobs == count ? count : 1;
        hg_run_member members[HG_MAX_BATCH];
        uint64_t busy_ns[HG_MAX_DEVICES] = {0};
        for (size_t i = 0; i < together; i++) {
            hg_request *request = requests[first + i];
            members[i] = (hg_run_member){request, .prefill_work = hg_max(request->input_bytes, 1)};
            for (size_t device = 0; device < HG_MAX_DEVICES; device++) busy_ns[device] += request->job.busy_ns[device];
        }
        hg_charger_charge(charger, run, busy_ns, members, together);
    }
}

static void run_and_charge(const hg_batch *batch, hg_request *const *requests, size_t count) {
    hg_replica *replica = &batch->track->replicas[batch->device];
    hg_job *jobs[HG_MAX_BATCH];
    for (size_t i = 0; i < count; i++) clear_results(jobs[i] = &requests[i]->job);

    hg_run run;
    hg_charger_begin(&replica->charger, &run);
    run_jobs(batch, jobs, count);
    run.end_ns = hg_now_ns();
    charge(&replica->charger, &run, requests, count);
    hg_charger_end(&replica->charger, &run);
    for (size_t i = 0; i < count; i++) {
        hg_request *request = requests[i];
        hg_ledger_row *row = &request->row;
        row->batch_size = hg_max(request->job.batch_jobs, 1);
        int64_t compute_ns = (run.end_ns - run.start_ns) * row->batch_size / count; /* a share, if they ran in turn */
        row->compute_us += hg_divide_up(compute_ns, 1000);
        row->queue_us += (run.end_ns - request->queued_ns - compute_ns) / 1000;
        request->queued_ns = run.end_ns;
        memcpy(row->plan, hg_engine_plan(replica->engine)->id, sizeof row->plan);
    }
}

void hg_batch_run(const hg_batch *batch, hg_scheduler *scheduler) {
    run_and_charge(batch, batch->requests, batch->count);
    bool has_trimmed = false;
    for (size_t i = 0; i < batch->count; i++) {
        if (batch->requests[i]->job.status != HG_NO_MEMORY) continue;
        if (!has_trimmed) hg_scheduler_trim(scheduler);
        has_trimmed = true;
        run_and_charge(batch, &batch->requests[i], 1);
    }
}

void hg_batch_fail(const hg_batch *batch, hg_status status, const hg_error *cause) {
    for (size_t i = 0; i < batch->count; i++) fail_job(&batch->requests[i]->job, status, batch->device, cause);
}

bool hg_batch_ran_in_turn(const hg_batch *batch) {
    for (size_t i = 0; i < batch->count; i++)
        if (batch->requests[i]->job.status != HG_OK || batch->requests[i]->job.batch_jobs > 1) return false;
    return batch->count > 1;
}
