/* Which flow a worker serves next, and which worker is woken for a flow. */
#include "server/scheduler_parts.h"

/* Each paused turn keeps its activations, so only light users may add to so many. */
enum { MAX_HEAVY_TURNS = HG_CPU_WORKERS / 2 };

static size_t count_stepped(const hg_worker *self, const hg_request_flow *flow) {
    return flow->stepped_counts[self->device][self->seat];
}

bool hg_worker_may_take(const hg_worker *self, const hg_request_flow *flow) {
    const hg_scheduler *scheduler = self->scheduler;
    const hg_track *track = flow->key.track;
    if (!flow->waiting.count) return false;
    if (!track) return flow->key.device == self->device;
    const hg_task *task = track->lane->task;
    if (flow->key.kind == HG_REQUEST_STEPS &&
        (!task || (self->seat && task->has_one_worker) || count_stepped(self, flow) >= scheduler->limits.max_batch))
        return false;
    if (flow->key.is_rerun) return self->device == HG_CPU_DEVICE;
    bool stands_by = self->device == HG_CPU_DEVICE && track == &track->lane->first;
    return stands_by ? !hg_scheduler_finds_live_card(scheduler, track)
                     : hg_scheduler_finds_live(scheduler, track, self->device);
}

static bool has_turn(const hg_worker *self, const hg_request_flow *flow) {
    return self->device == HG_CPU_DEVICE && flow->cpu_turn;
}

static bool has_work(const hg_request_flow *flow, const void *worker) {
    const hg_worker *self = worker;
    if (has_turn(self, flow)) return true;
    return !(flow->stalled_devices >> self->device & 1) &&
           (count_stepped(self, flow) || hg_worker_may_take(self, flow));
}

static bool may_run(const hg_request_flow *flow, const void *worker) {
    const hg_worker *self = worker;
    const hg_scheduler *scheduler = self->scheduler;
    if (!has_work(flow, self)) return false;
    if (self->device != HG_CPU_DEVICE || flow->cpu_turn) return true;
    const bool is_light = hg_shares_is_light(&scheduler->shares, HG_CPU_DEVICE, flow);
    return scheduler->cpu_turn_count < (is_light ? HG_CPU_WORKERS : MAX_HEAVY_TURNS);
}

/* Letting go costs nothing, so it need not wait for its share. */
static bool must_let_go(const hg_request_flow *flow, const void *worker) {
    const hg_worker *self = worker;
    return flow->has_abandoned && (has_turn(self, flow) || count_stepped(self, flow)) && may_run(flow, self);
}

hg_request_flow *hg_worker_choose(const hg_worker *self) {
    hg_shares *shares = &self->scheduler->shares;
    hg_shares_advance(shares, self->device, has_work, self);
    hg_request_flow *flow = hg_shares_choose(shares, self->device, must_let_go, self);
    return flow ? flow : hg_shares_choose(shares, self->device, may_run, self);
}

/* Whoever is well ahead would only make the first wait, and get further ahead. */
static bool may_join(const hg_worker *self, const hg_request_flow *first, const hg_request_flow *flow) {
    if (flow == first || flow->key.track != first->key.track || flow->key.kind != first->key.kind) return false;
    if (first->key.keeps_apart || flow->key.keeps_apart) return false;
    return !has_turn(self, flow) && has_work(flow, self) &&
           !hg_shares_is_owed(&self->scheduler->shares, self->device, first, flow);
}

hg_request_flow *hg_worker_find_company(const hg_worker *self, const hg_request_flow *last) {
    const hg_shares *shares = &self->scheduler->shares;
    hg_request_flow *flow = hg_shares_next(shares, last);
    while (flow && !may_join(self, self->flows[0], flow)) flow = hg_shares_next(shares, flow);
    return flow;
}

static bool is_of_turn(const hg_request_flow *flow, const void *worker) { return flow->cpu_turn == worker; }

hg_worker *hg_worker_find_successor(hg_worker *self) {
    hg_scheduler *scheduler = self->scheduler;
    const hg_request_flow *next = hg_worker_choose(self);
    const hg_request_flow *own = hg_shares_choose(&scheduler->shares, HG_CPU_DEVICE, is_of_turn, self);
    if (!must_let_go(next, self) && !hg_shares_is_owed(&scheduler->shares, HG_CPU_DEVICE, next, own)) return self;
    if (next->cpu_turn) return next->cpu_turn;
    hg_worker *spare = scheduler->workers;
    while (!spare->is_idle) spare++;
    return spare;
}

static hg_worker *claim(hg_worker *worker) {
    worker->is_idle = false;
    if (worker->device == HG_CPU_DEVICE) worker->scheduler->cpu_holder = worker;
    return worker;
}

static bool is_free(const hg_worker *worker) {
    return worker->is_idle && (worker->device != HG_CPU_DEVICE || !worker->scheduler->cpu_holder);
}

hg_worker *hg_scheduler_claim_worker(hg_scheduler *scheduler, const hg_request_flow *flow) {
    for (hg_worker *each = scheduler->workers; each < scheduler->workers + scheduler->worker_count; each++)
        if (is_free(each) && hg_worker_may_take(each, flow)) return claim(each);
    hg_worker *holder = scheduler->cpu_holder;
    if (holder && flow->waiting.count == 1 && !flow->cpu_turn && hg_worker_may_take(holder, flow))
        holder->pacer.is_called = true;
    return NULL;
}

void hg_scheduler_wake_workers(hg_scheduler *scheduler) {
    for (hg_worker *each = scheduler->workers; each < scheduler->workers + scheduler->worker_count; each++)
        if (is_free(each) &&
            (hg_worker_find_copy(each) || hg_shares_choose(&scheduler->shares, each->device, has_work, each)))
            pthread_cond_signal(&claim(each)->has_work);
}
