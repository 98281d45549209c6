/* One of the scheduler's workers: it goes round the tracks, and gives each a turn on its device. Functions that build
 * or run let the scheduler's mutex go meanwhile. */
#include <unistd.h>

#include "base/clock.h"
#include "server/events.h"
#include "server/scheduler_parts.h"

enum {
    SOLO_TURNS = 64, /* after a batch that ran in turn, which only held back its first replies */
    SHORTAGE_PAUSE_US = 10000,
    MAX_STEPS_TURN_NS = 50 * 1000 * 1000,
};

static bool has_room_for_steps(const hg_worker *self, hg_track *track) {
    const hg_task *task = track->lane->task;
    if (!task || (self->seat && task->has_one_worker)) return false;
    return hg_worker_seat(self, track)->stepped_count < self->scheduler->limits.max_batch;
}

/* The queue that this worker may take from, or NULL if it is empty. */
static hg_request_queue *queue_for(const hg_worker *self, hg_track *track, hg_request_kind kind) {
    hg_lane *lane = track->lane;
    bool stands_by = self->device == HG_CPU_DEVICE && track == &lane->first;
    if (kind == HG_REQUEST_STEPS && !has_room_for_steps(self, track)) return NULL;
    if (stands_by && lane->reruns[kind].count) return &lane->reruns[kind];
    if (!track->waiting[kind].count) return NULL;
    bool may_take = stands_by ? !hg_scheduler_finds_live_card(self->scheduler, track)
                              : hg_scheduler_finds_live(self->scheduler, track, self->device);
    return may_take ? &track->waiting[kind] : NULL;
}

bool hg_worker_has_work(const hg_worker *self, hg_track *track) {
    return track->replicas[self->device].state == HG_REPLICA_WANTED || queue_for(self, track, HG_REQUEST_TENSORS) ||
           queue_for(self, track, HG_REQUEST_STEPS);
}

static void build_copy(hg_scheduler *scheduler, hg_lane *lane, size_t card) {
    const char *name = lane->served.name, *card_name = scheduler->devices->devices[card]->name;
    hg_replica *copy = &lane->first.replicas[card];
    hg_error err;
    copy->state = HG_REPLICA_BUILDING;
    hg_scheduler_wake_workers(scheduler);
    pthread_mutex_unlock(&scheduler->mutex);
    hg_status status = hg_lane_build_replica(lane, card, &err);
    pthread_mutex_lock(&scheduler->mutex);
    copy->state = status == HG_OK ? HG_REPLICA_READY : HG_REPLICA_REFUSED;
    if (status == HG_OK)
        hg_announce(scheduler->ledger, HG_LOG_INFO, (hg_event){.kind = "plan", .model = name, .device = card_name},
                    "%s is busy, and now runs on %s too", name, card_name);
    else
        hg_log(HG_LOG_WARNING, "%s is busy, but cannot be copied to %s: %s", name, card_name, err.text);
}

/* For a model that had no room for one at the start. Memory may come free, so lacking it is no lasting refusal. */
static hg_status build_late_standby(hg_scheduler *scheduler, hg_lane *lane, hg_error *err) {
    hg_replica *standby = &lane->first.replicas[HG_CPU_DEVICE];
    if (standby->state == HG_REPLICA_ABSENT) {
        pthread_mutex_unlock(&scheduler->mutex);
        hg_scheduler_trim(scheduler);
        hg_status status = hg_lane_build_replica(lane, HG_CPU_DEVICE, err);
        pthread_mutex_lock(&scheduler->mutex);
        if (status != HG_OK) hg_error_prefix(err, "its card cannot run it, nor can the CPU");
        if (status == HG_NO_MEMORY) return status;
        standby->state = status == HG_OK ? HG_REPLICA_READY : HG_REPLICA_REFUSED;
        if (status == HG_OK) return HG_OK;
        lane->cpu_refusal = *err;
        hg_log(HG_LOG_ERROR, "%s: %s", lane->served.name, err->text);
    }
    return hg_fail(err, HG_DEVICE, "%s", lane->cpu_refusal.text);
}

static void note_card_failure(hg_scheduler *scheduler, hg_lane *lane, size_t card, const hg_job *job) {
    const char *card_name =
        scheduler->devices->devices[job->status == HG_UNSUPPORTED ? card : job->failed_device]->name;
    hg_event event = {.kind = "plan", .model = lane->served.name, .device = card_name};
    if (job->status != HG_DEVICE) {
        if (!lane->has_warned_of_reruns)
            hg_announce(scheduler->ledger, HG_LOG_WARNING, event,
                        "%s: requests that do not fit on %s run on the CPU: %s", lane->served.name, card_name,
                        job->error.text);
        lane->has_warned_of_reruns = true;
    } else if (!(scheduler->failed_devices >> job->failed_device & 1)) {
        event.kind = "device_fault";
        hg_announce(scheduler->ledger, HG_LOG_ERROR, event,
                    "%s is out of service, and its requests run again on the CPU: %s", card_name, job->error.text);
        scheduler->failed_devices |= 1u << job->failed_device;
    }
}

/* Of a job that ran on a card. A card may lack a kernel for sizes that the CPU can run. */
static bool deserves_rerun(const hg_job *job) {
    if (job->status == HG_UNSUPPORTED) return true;
    return (job->status == HG_DEVICE || job->status == HG_NO_MEMORY) && job->failed_device != HG_CPU_DEVICE;
}

/* Never to another card: whatever in a request brought one down could bring down them all. */
static void rerun_on_cpu(hg_scheduler *scheduler, hg_lane *lane, size_t card, hg_request *request) {
    pthread_mutex_lock(&scheduler->mutex);
    note_card_failure(scheduler, lane, card, &request->job);
    request->track = &lane->first;
    hg_request_queue_push(&lane->reruns[hg_request_kind_of(request)], request);
    hg_scheduler_reroute(scheduler);
    pthread_mutex_unlock(&scheduler->mutex);
}

/* Gives each request back to its route, or on to the CPU. It is called without the mutex, and returns with it. */
static void hand_back(hg_worker *self, hg_lane *lane, hg_request_queue *ended) {
    hg_scheduler *scheduler = self->scheduler;
    size_t finished_count = 0;
    for (hg_request *request; (request = hg_request_queue_pop(ended));) {
        if (self->device != HG_CPU_DEVICE && deserves_rerun(&request->job)) {
            rerun_on_cpu(scheduler, lane, self->device, request);
            continue;
        }
        hg_request_finish_steps(request);
        if (request->on_ran) request->on_ran(request);
        request->on_computed(request);
        finished_count++;
    }
    pthread_mutex_lock(&scheduler->mutex);
    scheduler->unfinished_count -= finished_count;
    lane->unfinished_count -= finished_count;
}

static hg_status make_replica_ready(hg_worker *self, hg_track *track, hg_error *err) {
    if (track->replicas[self->device].state == HG_REPLICA_READY) return HG_OK;
    return build_late_standby(self->scheduler, track->lane, err);
}

static void note_run(hg_worker *self, uint64_t start_ns) {
    uint64_t time_ns = hg_now_ns() - start_ns;
    if (time_ns > self->longest.time_ns) self->longest = (hg_timed_run){self->track, time_ns};
}

static uint64_t others_time_ns(hg_timed_run run, const hg_track *track) { return run.track == track ? 0 : run.time_ns; }

static void run_batch(hg_worker *self, hg_track *track, hg_request_queue *queue) {
    hg_scheduler *scheduler = self->scheduler;
    hg_batch batch;
    batch.track = track;
    batch.device = self->device;
    batch.seat = self->seat;
    size_t max_count = track->solo_turns ? 1 : scheduler->limits.max_batch;
    track->solo_turns -= track->solo_turns > 0;
    batch.count = hg_request_queue_take_batch(queue, track->lane->model, max_count, batch.requests);
    hg_scheduler_wake_workers(scheduler);
    hg_error err;
    hg_status status = make_replica_ready(self, track, &err);
    pthread_mutex_unlock(&scheduler->mutex);

    uint64_t start_ns = hg_now_ns();
    if (status == HG_OK)
        hg_batch_run(&batch, scheduler);
    else
        hg_batch_fail(&batch, status, &err);
    note_run(self, start_ns);
    bool ran_in_turn = hg_batch_ran_in_turn(&batch);
    hg_request_queue ended = {0};
    for (size_t i = 0; i < batch.count; i++) hg_request_queue_push(&ended, batch.requests[i]);
    hand_back(self, track->lane, &ended);
    if (ran_in_turn) track->solo_turns = SOLO_TURNS;
}

static void run_step(hg_worker *self, hg_track *track) {
    hg_scheduler *scheduler = self->scheduler;
    hg_seat *seat = hg_worker_seat(self, track);
    hg_request_queue arrivals = {0}, ended = {0};
    for (hg_request_queue *queue; (queue = queue_for(self, track, HG_REQUEST_STEPS)); seat->stepped_count++)
        hg_request_queue_push(&arrivals, hg_request_queue_pop(queue));
    if (arrivals.count) hg_scheduler_wake_workers(scheduler);
    hg_error err;
    hg_status status = make_replica_ready(self, track, &err);
    pthread_mutex_unlock(&scheduler->mutex);

    hg_replica *replica = &track->replicas[self->device];
    hg_task_setting setting =
        hg_lane_task_setting(track->lane, replica, scheduler->limits.max_batch, scheduler->budget);
    pthread_mutex_lock(&seat->mutex);
    if (status == HG_OK) status = hg_stepper_prepare(&seat->stepper, track->lane->task, &setting, &err);
    bool lacks_memory = status == HG_OK && !hg_stepper_turn(&seat->stepper, &replica->charger, &arrivals, &ended);
    hg_cache_load cache_load = hg_stepper_cache_load(&seat->stepper);
    pthread_mutex_unlock(&seat->mutex);
    for (hg_request *request; (request = hg_request_queue_pop(&arrivals));) {
        hg_task_report(request, (hg_step_part){0}, status, &err);
        request->job.failed_device = self->device;
        hg_request_queue_push(&ended, request);
    }
    if (lacks_memory) {
        hg_scheduler_trim(scheduler);
        usleep(SHORTAGE_PAUSE_US);
    }
    size_t ended_count = ended.count;
    hand_back(self, track->lane, &ended);
    seat->stepped_count -= ended_count;
    seat->cache_load = cache_load;
}

/* Short steps go on for as long as another model's run has just taken. Stopping after each would starve them, and have
 * them fetch their weights into the caches again every time. */
static void run_steps(hg_worker *self, hg_track *track) {
    uint64_t start_ns = hg_now_ns();
    uint64_t longest_ns = hg_max(others_time_ns(self->longest, track), others_time_ns(self->last_longest, track));
    uint64_t until_ns = start_ns + hg_min(longest_ns, MAX_STEPS_TURN_NS);
    for (bool fits_another = true; fits_another;) {
        run_step(self, track);
        note_run(self, start_ns);
        uint64_t now_ns = hg_now_ns();
        fits_another = hg_worker_seat(self, track)->stepped_count && now_ns + (now_ns - start_ns) < until_ns;
        start_ns = now_ns;
    }
}

static void pass_turn(hg_worker *self) {
    hg_lane *first = self->scheduler->lanes, *later = self->track->lane->next_scheduled;
    self->kind = (self->kind + 1) % HG_REQUEST_KINDS;
    if (self->kind != 0) return;
    hg_lane *next_lane = later ? later : first;
    self->track = self->track->next ? self->track->next : &next_lane->first;
    if (self->track != &first->first) return;
    self->last_longest = self->longest;
    self->longest = (hg_timed_run){0};
}

static bool try_turn(hg_worker *self) {
    hg_track *track = self->track;
    hg_request_queue *queue = queue_for(self, track, self->kind);
    if (self->kind == HG_REQUEST_STEPS && (queue || hg_worker_seat(self, track)->stepped_count))
        run_steps(self, track);
    else if (queue)
        run_batch(self, track, queue);
    else if (track->replicas[self->device].state == HG_REPLICA_WANTED)
        build_copy(self->scheduler, track->lane, self->device);
    else
        return false;
    return true;
}

static bool try_errand(hg_worker *self) {
    hg_scheduler *scheduler = self->scheduler;
    hg_request *request = hg_request_queue_pop(&scheduler->errands[self->device]);
    if (!request) return false;
    hg_accounts *accounts = hg_meters_accounts(scheduler->meters);
    hg_deployment *deployment = hg_errand_book_find(&scheduler->errand_book, accounts, &request->row);
    pthread_mutex_unlock(&scheduler->mutex);
    const bool has_ended = hg_errand_run_slice(request, accounts, deployment, &(hg_slice){0});
    if (has_ended) request->on_computed(request);
    pthread_mutex_lock(&scheduler->mutex);
    if (!has_ended) hg_request_queue_push(&scheduler->errands[self->device], request);
    scheduler->unfinished_count -= has_ended;
    pthread_cond_broadcast(&scheduler->is_drained);
    return true;
}

/* False after a whole round with nothing to do. */
static bool take_turn(hg_worker *self) {
    if (!self->scheduler->lanes) return false;
    if (!self->track) self->track = &self->scheduler->lanes->first;
    const hg_track *first_track = self->track;
    const hg_request_kind first_kind = self->kind;
    bool has_run;
    do {
        hg_lane *lane = self->track->lane;
        lane->worker_count++;
        has_run = try_turn(self);
        lane->worker_count--;
        if (has_run) pthread_cond_broadcast(&self->scheduler->is_drained);
        pass_turn(self);
    } while (!has_run && (self->track != first_track || self->kind != first_kind));
    return has_run;
}

void *hg_worker_run(void *worker) {
    hg_worker *self = worker;
    hg_scheduler *scheduler = self->scheduler;
    pthread_setname_np(pthread_self(), "hg-run");
    hg_meters_add_worker(scheduler->meters);
    pthread_mutex_lock(&scheduler->mutex);
    while (!scheduler->is_stopping) {
        const bool ran_errand = try_errand(self);
        if (take_turn(self) || ran_errand) continue;
        self->is_idle = true;
        pthread_cond_wait(&self->has_work, &scheduler->mutex);
        self->is_idle = false;
    }
    pthread_mutex_unlock(&scheduler->mutex);
    hg_meters_remove_worker(scheduler->meters);
    return NULL;
}
