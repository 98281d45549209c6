/* A turn of tensors: some requests of one model, run on one of its replicas and charged for it. */
#include "base/clock.h"
#include "server/scheduler_parts.h"

enum { SOLO_TURNS = 64 }; /* after a batch that ran in turn, which only held back its first replies */

/* Every flow gets an equal part of the batch before any gets more. */
static void gather(hg_worker *self, hg_track *track) {
    const hg_lane *lane = track->lane;
    const hg_signature *signature = lane->served.signature;
    const int64_t max_rows = signature && signature->limits_batch ? signature->max_batch_size : INT64_MAX;
    const size_t max_count = track->solo_turns ? 1 : self->scheduler->limits.max_batch;
    track->solo_turns -= track->solo_turns > 0;
    hg_request_set *batch = &self->requests;
    size_t flow_count = 1;
    for (const hg_request_flow *flow = NULL; (flow = hg_worker_find_company(self, flow));) flow_count++;
    const size_t part = hg_max(max_count / flow_count, 1);
    hg_request_queue_fill_batch(&self->flows[0]->waiting, lane->model, part, max_rows, batch);
    for (hg_request_flow *flow = NULL; batch->count < max_count && (flow = hg_worker_find_company(self, flow));) {
        const size_t count = batch->count;
        hg_request_queue_fill_batch(&flow->waiting, lane->model, hg_min(count + part, max_count), max_rows, batch);
        if (batch->count > count) hg_worker_add_flow(self, flow);
    }
    for (size_t i = 0; i < self->flow_count && flow_count > 1; i++)
        hg_request_queue_fill_batch(&self->flows[i]->waiting, lane->model, max_count, max_rows, batch);
}

static void fail_all(const hg_worker *self, hg_status status, const hg_error *cause) {
    for (size_t i = 0; i < self->requests.count; i++) {
        hg_job *job = &self->requests.items[i]->job;
        job->status = status;
        job->failed_device = self->device;
        job->error = *cause;
    }
}

/* False if several requests could not run as one, and are still to run. */
static bool run_and_charge(hg_worker *self, hg_replica *replica, hg_request *const *requests, size_t count) {
    hg_runner *runner = self->locked_seat->runner;
    hg_job *jobs[HG_MAX_BATCH];
    hg_worker_begin_run(self, &replica->charger, true);
    for (size_t i = 0; i < count; i++) {
        jobs[i] = &requests[i]->job;
        jobs[i]->is_cancelled = &requests[i]->is_cancelled;
        hg_bill_add(&self->bill, requests[i], (hg_run_work){.prefill = hg_max(requests[i]->input_bytes, 1)});
    }
    const bool has_run = count == 1 || hg_runner_run_together(runner, jobs, count);
    if (count == 1) hg_runner_run(runner, jobs, 1);
    uint64_t busy_ns[HG_MAX_DEVICES] = {0};
    for (size_t i = 0; i < count; i++)
        for (size_t device = 0; device < HG_MAX_DEVICES; device++) busy_ns[device] += jobs[i]->busy_ns[device];
    hg_worker_end_run(self, busy_ns, has_run && jobs[0]->status == HG_OK);
    for (size_t i = 0; i < count; i++) {
        requests[i]->row.batch_size = (int64_t)count;
        if (has_run && jobs[i]->status == HG_BUSY) hg_request_abandon(requests[i]);
    }
    return has_run;
}

/* If it lacks memory it is tried once more, after the idle runners of all models have given theirs back. */
static void run_alone(hg_worker *self, hg_replica *replica, hg_request *request) {
    if (request->is_cancelled) {
        hg_request_abandon(request);
        return;
    }
    run_and_charge(self, replica, &request, 1);
    if (request->job.status != HG_NO_MEMORY) return;
    pthread_mutex_unlock(&self->locked_seat->mutex);
    hg_scheduler_trim(self->scheduler);
    pthread_mutex_lock(&self->locked_seat->mutex);
    run_and_charge(self, replica, &request, 1);
}

/* True if the requests were sound and could join, yet the graph had them run one after another. */
static bool run_all(hg_worker *self, hg_replica *replica) {
    const hg_request_set *batch = &self->requests;
    if (batch->count > 1 && run_and_charge(self, replica, batch->items, batch->count)) return false;
    bool ran_in_turn = batch->count > 1;
    for (size_t i = 0; i < batch->count; i++) {
        run_alone(self, replica, batch->items[i]);
        ran_in_turn &= batch->items[i]->job.status == HG_OK;
    }
    return ran_in_turn;
}

/* Only for paused turns, whose memory will come free. */
static bool may_wait_for_memory(const hg_worker *self, hg_request *request) {
    if (request->job.status != HG_NO_MEMORY || self->device != HG_CPU_DEVICE || self->scheduler->cpu_turn_count < 2)
        return false;
    if (!request->short_since_ns) request->short_since_ns = hg_now_ns();
    return hg_now_ns() - request->short_since_ns < HG_MAX_SHORTAGE_NS;
}

void hg_worker_run_batch(hg_worker *self) {
    hg_scheduler *scheduler = self->scheduler;
    hg_track *track = self->flows[0]->key.track;
    hg_replica *replica = &track->replicas[self->device];
    hg_seat *seat = hg_worker_seat(self, track);
    gather(self, track);
    hg_scheduler_wake_workers(scheduler);
    hg_error err;
    hg_status status = hg_worker_ready_replica(self, track, &err);
    pthread_mutex_unlock(&scheduler->mutex);

    pthread_mutex_lock(&(self->locked_seat = seat)->mutex);
    if (status == HG_OK && !seat->runner) status = hg_runner_create(replica->engine, &seat->runner, &err);
    const bool ran_in_turn = status == HG_OK && run_all(self, replica);
    if (status != HG_OK) fail_all(self, status, &err);
    self->locked_seat = NULL;
    pthread_mutex_unlock(&seat->mutex);

    pthread_mutex_lock(&scheduler->mutex);
    hg_worker_settle(self);
    if (ran_in_turn) track->solo_turns = SOLO_TURNS;
    hg_request_queue ended = {0};
    for (size_t i = self->requests.count; i-- > 0;) {
        hg_request *request = self->requests.items[i];
        const bool waits = may_wait_for_memory(self, request);
        self->is_stalled |= waits;
        if (waits)
            hg_scheduler_requeue(scheduler, request, request->flow->key.is_rerun, true);
        else
            hg_request_queue_push_first(&ended, request);
    }
    hg_worker_end_requests(self, &ended);
}
