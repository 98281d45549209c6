/* A turn of text or speech: one step, for the requests that a seat holds of some flows. */
#include "base/clock.h"
#include "server/scheduler_parts.h"

/* Each lack of memory halves the step. Once that has not helped, others must run, to give theirs back. */
enum { QUICK_TRIES = 8 };
/* A lack of memory is waited out this much longer after each request that it costs, whose memory takes a moment to come
 * back. */
#define RELIEF_NS UINT64_C(100000000)

hg_status hg_stepper_prepare(hg_stepper *stepper, const hg_task *task, const hg_task_setting *setting, hg_error *err) {
    stepper->task = task;
    return stepper->worker ? HG_OK : task->create(setting, &stepper->worker, err);
}

void hg_stepper_trim(hg_stepper *stepper) {
    if (stepper->worker) stepper->task->trim(stepper->worker);
}

void hg_stepper_fini(hg_stepper *stepper) {
    if (stepper->worker) stepper->task->destroy(stepper->worker);
    *stepper = (hg_stepper){0};
}

typedef struct {
    hg_worker *worker;
    hg_replica *replica;
    hg_stepper *stepper;
    hg_request_queue arrivals, ended;
    bool only_lets_go, lacks_memory;
    double weights[HG_MAX_BATCH]; /* of the worker's flows' parties */
} turn;

static uint16_t *count_stepped(const hg_worker *self, hg_request_flow *flow) {
    return &flow->stepped_counts[self->device][self->seat];
}

/* Gives how many of the flow's requests the seat then holds. */
static size_t take_arrivals(turn *t, hg_request_flow *flow, size_t most) {
    uint16_t *count = count_stepped(t->worker, flow);
    for (; *count < most && hg_worker_may_take(t->worker, flow); ++*count)
        hg_request_queue_push(&t->arrivals, hg_request_queue_pop(&flow->waiting));
    return *count;
}

static void gather(turn *t) {
    hg_worker *self = t->worker;
    hg_request_flow *first = self->flows[0];
    t->only_lets_go = first->has_abandoned && *count_stepped(self, first);
    first->has_abandoned = false;
    size_t room = t->only_lets_go ? 0 : HG_MAX_BATCH - take_arrivals(t, first, HG_MAX_BATCH);
    for (hg_request_flow *flow = NULL; room && (flow = hg_worker_find_company(self, flow));) {
        if (*count_stepped(self, flow) > room) continue;
        room -= take_arrivals(t, flow, room);
        hg_worker_add_flow(self, flow);
    }
    for (size_t i = 0; i < self->flow_count; i++) t->weights[i] = self->flows[i]->party->weight;
}

static hg_status prepare(turn *t, const hg_lane *lane, hg_error *err) {
    const hg_scheduler *scheduler = t->worker->scheduler;
    hg_task_setting setting = hg_lane_task_setting(lane, t->replica, scheduler->limits.max_batch, scheduler->budget);
    return hg_stepper_prepare(t->stepper, lane->task, &setting, err);
}

static void add_arrivals(turn *t) {
    hg_stepper *stepper = t->stepper;
    if (!stepper->taken.count) stepper->short_since_ns = 0;
    for (hg_request *each; (each = hg_request_queue_pop(&t->arrivals));) {
        each->job.status = HG_OK;
        each->job.failed_device = HG_CPU_DEVICE;
        hg_request_queue_push(&stepper->taken, each);
        stepper->task->add(stepper->worker, each);
    }
}

static void list_members(turn *t) {
    hg_worker *self = t->worker;
    for (hg_request *each = t->stepper->taken.first; each; each = each->next) {
        size_t index = 0;
        while (index < self->flow_count && self->flows[index] != each->flow) index++;
        if (index < self->flow_count) {
            self->requests.items[self->requests.count++] = each;
            each->claim = (hg_claim){each->flow->party, .weight = t->weights[index]};
        }
        each->claim.sits_out = index == self->flow_count;
        t->stepper->task->update_claim(each);
    }
}

static bool has_ended(hg_request *request) {
    if (request->job.status == HG_OK && !request->is_done && request->is_cancelled) hg_request_abandon(request);
    return request->job.status != HG_OK || request->is_done;
}

static void let_ended_go(turn *t) {
    hg_request_set *members = &t->worker->requests;
    size_t kept = 0;
    for (size_t i = 0; i < members->count; i++) {
        hg_request *each = members->items[i];
        if (!has_ended(each)) {
            members->items[kept++] = each;
            continue;
        }
        hg_request_queue_remove(&t->stepper->taken, each);
        t->stepper->task->remove(t->stepper->worker, each);
        hg_request_queue_push(&t->ended, each);
    }
    members->count = kept;
}

void hg_worker_bill_step(hg_worker *self) {
    const hg_task *task = self->locked_seat->stepper.task;
    self->bill.members.count = 0;
    for (size_t i = 0; i < self->requests.count; i++) {
        const hg_run_work work = task->work_of(self->requests.items[i]);
        if (work.prefill || work.decode) hg_bill_add(&self->bill, self->requests.items[i], work);
    }
}

static bool may_wait_for_memory(hg_stepper *stepper) {
    if (!stepper->short_since_ns) stepper->short_since_ns = hg_now_ns(), stepper->short_count = 0;
    return hg_now_ns() - stepper->short_since_ns < HG_MAX_SHORTAGE_NS;
}

/* A lasting lack of memory costs only the newest request, for a start. */
static void fail_step(turn *t, hg_status status, size_t failed_device, const hg_error *cause) {
    const hg_request_set *members = &t->worker->requests;
    if (status == HG_NO_MEMORY) t->stepper->short_since_ns = hg_now_ns() - HG_MAX_SHORTAGE_NS + RELIEF_NS;
    for (size_t i = status == HG_NO_MEMORY ? members->count - 1 : 0; i < members->count; i++) {
        hg_task_report(members->items[i], false, status, cause);
        members->items[i]->job.failed_device = failed_device;
    }
}

static void run_step(turn *t) {
    hg_worker *self = t->worker;
    hg_stepper *stepper = t->stepper;
    hg_forward_result result = {0};
    hg_error err;
    hg_worker_begin_run(self, &t->replica->charger, true);
    const hg_status status = stepper->task->step(stepper->worker, &self->requests, &result, &err);
    if (status != HG_NO_MEMORY) hg_worker_bill_step(self);
    hg_worker_end_run(self, result.busy_ns, status == HG_OK);
    t->lacks_memory = status == HG_NO_MEMORY && may_wait_for_memory(stepper);
    self->is_stalled =
        t->lacks_memory ? ++stepper->short_count > QUICK_TRIES : status == HG_BUSY && !self->pacer.is_cancelled;
    if (status == HG_OK)
        stepper->short_since_ns = 0;
    else if (status != HG_BUSY && !t->lacks_memory)
        fail_step(t, status, result.failed_device, &err);
}

static void step_members(turn *t) {
    add_arrivals(t);
    list_members(t);
    let_ended_go(t);
    if (t->only_lets_go || !t->worker->requests.count) return;
    run_step(t);
    let_ended_go(t);
}

static hg_cache_load cache_load_of(const hg_stepper *stepper) {
    return stepper->worker && stepper->task->cache_load ? stepper->task->cache_load(stepper->worker)
                                                        : (hg_cache_load){0};
}

void hg_worker_run_step(hg_worker *self) {
    hg_scheduler *scheduler = self->scheduler;
    hg_track *track = self->flows[0]->key.track;
    hg_seat *seat = hg_worker_seat(self, track);
    turn t = {.worker = self, .replica = &track->replicas[self->device], .stepper = &seat->stepper};
    gather(&t);
    if (t.arrivals.count) hg_scheduler_wake_workers(scheduler);
    hg_error err;
    hg_status status = hg_worker_ready_replica(self, track, &err);
    pthread_mutex_unlock(&scheduler->mutex);

    pthread_mutex_lock(&(self->locked_seat = seat)->mutex);
    if (status == HG_OK) status = prepare(&t, track->lane, &err);
    if (status == HG_OK) step_members(&t);
    const hg_cache_load cache_load = cache_load_of(t.stepper);
    self->locked_seat = NULL;
    pthread_mutex_unlock(&seat->mutex);
    if (t.lacks_memory) hg_scheduler_trim(scheduler);
    for (hg_request *request; (request = hg_request_queue_pop(&t.arrivals));) {
        hg_task_report(request, false, status, &err);
        request->job.failed_device = self->device;
        hg_request_queue_push(&t.ended, request);
    }

    pthread_mutex_lock(&scheduler->mutex);
    seat->cache_load = cache_load;
    for (hg_request *each = t.ended.first; each; each = each->next) {
        --*count_stepped(self, each->flow);
        self->requests.items[self->requests.count++] = each;
    }
    hg_worker_settle(self);
    hg_worker_end_requests(self, &t.ended);
}
