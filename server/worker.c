/* One of the scheduler's workers: it takes turns on its device, and on the CPU gives way in the middle of them. */
#include <unistd.h>

#include "base/clock.h"
#include "server/scheduler_parts.h"

enum { STALL_PAUSE_US = 10000 }; /* between tries, when all that have work are stalled */

static bool is_on_cpu(const hg_worker *self) { return self->device == HG_CPU_DEVICE; }

void hg_worker_add_flow(hg_worker *self, hg_request_flow *flow) {
    hg_shares_hold(&self->scheduler->shares, flow);
    flow->turn_count++;
    if (is_on_cpu(self)) flow->cpu_turn = self;
    self->flows[self->flow_count++] = flow;
}

static void drop_flow(hg_worker *self, size_t index) {
    hg_request_flow *flow = self->flows[index];
    flow->turn_count--;
    if (is_on_cpu(self)) flow->cpu_turn = NULL;
    hg_shares_release(&self->scheduler->shares, flow, hg_now_ns());
    self->flows[index] = self->flows[--self->flow_count];
}

void hg_worker_settle(hg_worker *self) {
    for (size_t i = 0; i < self->requests.count; i++) {
        hg_request *request = self->requests.items[i];
        hg_shares_charge(&self->scheduler->shares, request->flow, self->device, request->cost_ns);
        request->cost_ns = 0;
    }
}

void hg_worker_end_requests(hg_worker *self, hg_request_queue *ended) {
    hg_request_queue finished = {0};
    for (hg_request *request; (request = hg_request_queue_pop(ended));) {
        if (hg_worker_try_rerun(self, request)) continue;
        hg_scheduler_detach(self->scheduler, request);
        hg_request_queue_push(&finished, request);
    }
    hg_scheduler_hand_back(self->scheduler, &finished);
}

/* NULL leaves the CPU idle. */
static void hand_cpu_to(hg_scheduler *scheduler, hg_worker *next) {
    scheduler->cpu_holder = next;
    if (!next) return;
    next->is_idle = false;
    pthread_cond_signal(&next->has_work);
}

static bool is_billed(const hg_worker *self, const hg_request_flow *flow) {
    for (size_t i = 0; i < self->bill.members.count; i++)
        if (self->bill.members.items[i]->flow == flow) return true;
    return false;
}

/* A flow that has no work in the step need not wait for its end. */
static void drop_idle_flows(hg_worker *self) {
    if (!self->bill.members.count) return;
    size_t kept = 0;
    for (size_t i = 0; i < self->requests.count; i++)
        if (is_billed(self, self->requests.items[i]->flow)) self->requests.items[kept++] = self->requests.items[i];
    self->requests.count = kept;
    for (size_t i = self->flow_count; i-- > 0;)
        if (!is_billed(self, self->flows[i])) drop_flow(self, i);
}

static bool is_unwanted(const hg_request_set *members) {
    for (size_t i = 0; i < members->count; i++)
        if (!members->items[i]->is_cancelled) return false;
    return members->count > 0;
}

static void give_way(hg_worker *self) {
    hg_scheduler *scheduler = self->scheduler;
    for (;;) {
        self->pacer.is_called = false;
        for (size_t i = 0; i < self->flow_count; i++) self->flows[i]->has_abandoned = false;
        const bool was_cancelled = self->pacer.is_cancelled;
        self->pacer.is_cancelled |= is_unwanted(&self->bill.members); /* for good: a step may have left work out */
        hg_worker *next = self->pacer.is_cancelled && !was_cancelled ? self : hg_worker_find_successor(self);
        if (next == self) return;
        hand_cpu_to(scheduler, next);
        while (scheduler->cpu_holder != self) pthread_cond_wait(&self->has_work, &scheduler->mutex);
    }
}

static void stop_by(hg_pacer *pacer) {
    hg_worker *self = (hg_worker *)pacer;
    hg_scheduler *scheduler = self->scheduler;
    const bool is_step = self->flows[0]->key.kind == HG_REQUEST_STEPS;
    if (is_step) hg_worker_bill_step(self);
    hg_bill_pause(&self->bill, pacer->busy_ns);
    if (self->locked_seat) pthread_mutex_unlock(&self->locked_seat->mutex);
    pthread_mutex_lock(&scheduler->mutex);
    hg_worker_settle(self);
    if (is_step) drop_idle_flows(self);
    give_way(self);
    pthread_mutex_unlock(&scheduler->mutex);
    if (self->locked_seat) pthread_mutex_lock(&self->locked_seat->mutex);
    hg_bill_resume(&self->bill);
    pacer->due_ns = self->bill.slice.start_ns + scheduler->limits.slice_ns;
}

void hg_worker_begin_run(hg_worker *self, hg_charger *charger, bool may_pause) {
    hg_bill_open(&self->bill, charger, self->device);
    self->pacer.busy_ns = 0;
    self->pacer.is_cancelled = false;
    if (may_pause && is_on_cpu(self)) hg_cpu_pace(self->scheduler->devices->devices[HG_CPU_DEVICE], &self->pacer);
}

void hg_worker_end_run(hg_worker *self, const uint64_t busy_ns[HG_MAX_DEVICES], bool has_succeeded) {
    if (is_on_cpu(self)) hg_cpu_pace(self->scheduler->devices->devices[HG_CPU_DEVICE], NULL);
    hg_bill_close(&self->bill, busy_ns, has_succeeded);
}

/* False if none was stalled. */
static bool clear_stalls(hg_worker *self) {
    uint32_t stalled = 0;
    for (hg_request_flow *flow = NULL; (flow = hg_shares_next(&self->scheduler->shares, flow));) {
        stalled |= flow->stalled_devices;
        flow->stalled_devices &= ~(1u << self->device);
    }
    return stalled >> self->device & 1;
}

static void take_turn(hg_worker *self, hg_request_flow *flow) {
    hg_scheduler *scheduler = self->scheduler;
    hg_lane *lane = hg_flow_lane(flow);
    if (lane) lane->worker_count++;
    scheduler->cpu_turn_count += is_on_cpu(self);
    self->pacer.is_called = self->is_stalled = false;
    self->pacer.due_ns = hg_now_ns() + scheduler->limits.slice_ns;
    self->requests.count = 0;
    hg_worker_add_flow(self, flow);
    switch (flow->key.kind) {
    case HG_REQUEST_TENSORS: hg_worker_run_batch(self); break;
    case HG_REQUEST_STEPS: hg_worker_run_step(self); break;
    case HG_REQUEST_ERRAND: hg_worker_run_errand(self); break;
    }
    if (!self->is_stalled) clear_stalls(self);
    for (size_t i = self->flow_count; i-- > 0; drop_flow(self, i))
        if (self->is_stalled) self->flows[i]->stalled_devices |= 1u << self->device;
    scheduler->cpu_turn_count -= is_on_cpu(self);
    if (lane) lane->worker_count--;
    pthread_cond_broadcast(&scheduler->is_drained);
}

static void do_next(hg_worker *self) {
    hg_scheduler *scheduler = self->scheduler;
    hg_lane *busy_lane = hg_worker_find_copy(self);
    hg_request_flow *flow = hg_worker_choose(self);
    if (busy_lane) {
        hg_worker_build_copy(self, busy_lane);
    } else if (flow && !(is_on_cpu(self) && flow->cpu_turn)) {
        take_turn(self, flow);
    } else if (!flow && clear_stalls(self)) {
        pthread_mutex_unlock(&scheduler->mutex);
        usleep(STALL_PAUSE_US);
        pthread_mutex_lock(&scheduler->mutex);
    } else {
        self->is_idle = true;
        if (is_on_cpu(self)) hand_cpu_to(scheduler, flow ? flow->cpu_turn : NULL);
    }
}

void *hg_worker_run(void *worker) {
    hg_worker *self = worker;
    hg_scheduler *scheduler = self->scheduler;
    pthread_setname_np(pthread_self(), "hg-run");
    self->pacer.stop_by = stop_by;
    hg_meters_add_worker(scheduler->meters);
    pthread_mutex_lock(&scheduler->mutex);
    while (!scheduler->is_stopping) {
        if (self->is_idle)
            pthread_cond_wait(&self->has_work, &scheduler->mutex);
        else
            do_next(self);
    }
    pthread_mutex_unlock(&scheduler->mutex);
    hg_meters_remove_worker(scheduler->meters);
    return NULL;
}
