#include "server/scheduler.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "server/events.h"

enum {
    MAX_WORKERS = HG_MAX_DEVICES * HG_SEATS,
    COPY_AT_WAITING = 4, /* requests that wait while all of a model's workers are busy */
    SOLO_TURNS = 64,     /* after a batch that ran in turn, which only held back its first replies */
    SHORTAGE_PAUSE_US = 10000,
    MAX_STEPS_TURN_NS = 50 * 1000 * 1000,
};

typedef struct {
    hg_scheduler *scheduler;
    size_t device, seat;
    pthread_t thread;
    pthread_cond_t has_work;
    bool is_idle;
    size_t next_turn;                             /* each model has one for each kind of work */
    uint64_t longest_run_ns, last_longest_run_ns; /* of this round of turns, and of the one before */
} worker;

struct hg_scheduler {
    hg_registry *registry;
    const hg_device_list *devices;
    hg_meters *meters;
    hg_memory_budget *budget;
    hg_scheduler_limits limits;

    pthread_mutex_t mutex; /* guards the rest, and the lanes' queues and states */
    uint32_t failed_devices;
    size_t unfinished_count;
    pthread_cond_t is_drained;
    bool is_stopping;
    size_t worker_count;
    worker workers[MAX_WORKERS]; /* every device's first seat comes before any second one */
};

static bool is_live(const hg_scheduler *scheduler, const hg_replica *replica) {
    return replica->state == HG_REPLICA_READY && !(replica->devices & scheduler->failed_devices);
}

static bool has_live_card(const hg_scheduler *scheduler, const hg_lane *lane) {
    for (size_t card = HG_CPU_DEVICE + 1; card < scheduler->devices->count; card++)
        if (is_live(scheduler, &lane->replicas[card])) return true;
    return false;
}

static hg_work_kind kind_of(const hg_request *request) {
    return request->sequence_count || request->passage_count || request->transcription ? HG_WORK_STEPS
                                                                                       : HG_WORK_TENSORS;
}

static size_t count_requests(const hg_request_queue queues[HG_WORK_KINDS]) {
    return queues[HG_WORK_TENSORS].count + queues[HG_WORK_STEPS].count;
}

static hg_seat *seat_of(const worker *self, hg_lane *lane) { return &lane->replicas[self->device].seats[self->seat]; }

static bool has_room_for_steps(const worker *self, hg_lane *lane) {
    if (!lane->task || (self->seat && lane->task->has_one_worker)) return false;
    return seat_of(self, lane)->stepped_count < self->scheduler->limits.max_batch;
}

/* The queue that this worker may take from, or NULL if it is empty. */
static hg_request_queue *queue_for(const worker *self, hg_lane *lane, hg_work_kind kind) {
    const hg_scheduler *scheduler = self->scheduler;
    if (kind == HG_WORK_STEPS && !has_room_for_steps(self, lane)) return NULL;
    if (self->device == HG_CPU_DEVICE && lane->reruns[kind].count) return &lane->reruns[kind];
    if (!lane->waiting[kind].count) return NULL;
    bool may_take = self->device == HG_CPU_DEVICE ? !has_live_card(scheduler, lane)
                                                  : is_live(scheduler, &lane->replicas[self->device]);
    return may_take ? &lane->waiting[kind] : NULL;
}

static bool has_work(const worker *self, hg_lane *lane) {
    return lane->replicas[self->device].state == HG_REPLICA_WANTED || queue_for(self, lane, HG_WORK_TENSORS) ||
           queue_for(self, lane, HG_WORK_STEPS);
}

/* The caller signals the worker, best after unlocking. */
static worker *claim_idle_worker(hg_scheduler *scheduler, hg_lane *lane) {
    for (worker *each = scheduler->workers; each < scheduler->workers + scheduler->worker_count; each++) {
        if (!each->is_idle || !has_work(each, lane)) continue;
        each->is_idle = false;
        return each;
    }
    return NULL;
}

static void wake_workers(hg_scheduler *scheduler) {
    for (size_t i = 0; i < scheduler->registry->count; i++) {
        hg_lane *lane = &scheduler->registry->lanes[i];
        for (worker *woken; (woken = claim_idle_worker(scheduler, lane));) pthread_cond_signal(&woken->has_work);
    }
}

/* One copy at a time, and only in the model's own precision. */
static void want_copy_if_busy(hg_scheduler *scheduler, hg_lane *lane) {
    if (!lane->may_copy || !lane->draft.layer_count || count_requests(lane->waiting) < COPY_AT_WAITING) return;
    hg_replica *chosen = NULL;
    for (size_t card = HG_CPU_DEVICE + 1; card < scheduler->devices->count; card++) {
        hg_replica *replica = &lane->replicas[card];
        if (replica->state == HG_REPLICA_WANTED || replica->state == HG_REPLICA_BUILDING) return;
        if (!chosen && replica->state == HG_REPLICA_ABSENT && !(scheduler->failed_devices >> card & 1) &&
            !scheduler->devices->devices[card]->only_layers &&
            hg_device_has(scheduler->devices->devices[card], lane->draft.plan.layers[0].precision))
            chosen = replica;
    }
    if (chosen) chosen->state = HG_REPLICA_WANTED;
}

/* Lets the mutex go while it works, as do the other functions that build or run. */
static void build_copy(hg_scheduler *scheduler, hg_lane *lane, size_t card) {
    const char *name = lane->served.name, *card_name = scheduler->devices->devices[card]->name;
    hg_error err;
    lane->replicas[card].state = HG_REPLICA_BUILDING;
    wake_workers(scheduler);
    pthread_mutex_unlock(&scheduler->mutex);
    hg_status status = hg_lane_build_replica(lane, card, &err);
    pthread_mutex_lock(&scheduler->mutex);
    lane->replicas[card].state = status == HG_OK ? HG_REPLICA_READY : HG_REPLICA_REFUSED;
    if (status == HG_OK)
        hg_announce(scheduler->registry->ledger, HG_LOG_INFO,
                    (hg_event){.kind = "plan", .model = name, .device = card_name},
                    "%s is busy, and now runs on %s too", name, card_name);
    else
        hg_log(HG_LOG_WARNING, "%s is busy, but cannot be copied to %s: %s", name, card_name, err.text);
}

/* For a model that had no room for one at the start. Memory may come free, so lacking it is no lasting refusal. */
static hg_status build_late_standby(hg_scheduler *scheduler, hg_lane *lane, hg_error *err) {
    hg_replica *standby = &lane->replicas[HG_CPU_DEVICE];
    if (standby->state == HG_REPLICA_ABSENT) {
        pthread_mutex_unlock(&scheduler->mutex);
        hg_registry_trim(scheduler->registry);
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
    if (job->status != HG_DEVICE) {
        if (!lane->has_warned_of_reruns)
            hg_announce(scheduler->registry->ledger, HG_LOG_WARNING,
                        (hg_event){.kind = "plan", .model = lane->served.name, .device = card_name},
                        "%s: requests that do not fit on %s run on the CPU: %s", lane->served.name, card_name,
                        job->error.text);
        lane->has_warned_of_reruns = true;
    } else if (!(scheduler->failed_devices >> job->failed_device & 1)) {
        hg_announce(scheduler->registry->ledger, HG_LOG_ERROR,
                    (hg_event){.kind = "device_fault", .model = lane->served.name, .device = card_name},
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
    hg_request_queue_push(&lane->reruns[kind_of(request)], request);
    wake_workers(scheduler);
    pthread_mutex_unlock(&scheduler->mutex);
}

static void finish_steps(hg_request *request) {
    if (kind_of(request) != HG_WORK_STEPS) return;
    request->row.has_tokens = true;
    request->lane->task->finish(request);
}

/* Gives each request back to its route, or on to the CPU. It is called without the mutex, and returns with it. */
static void hand_back(worker *self, hg_lane *lane, hg_request_queue *ended) {
    hg_scheduler *scheduler = self->scheduler;
    size_t finished_count = 0;
    for (hg_request *request; (request = hg_request_queue_pop(ended));) {
        if (self->device != HG_CPU_DEVICE && deserves_rerun(&request->job)) {
            rerun_on_cpu(scheduler, lane, self->device, request);
            continue;
        }
        finish_steps(request);
        request->on_computed(request);
        finished_count++;
    }
    pthread_mutex_lock(&scheduler->mutex);
    scheduler->unfinished_count -= finished_count;
    lane->unfinished_count -= finished_count;
    if (!scheduler->unfinished_count) pthread_cond_signal(&scheduler->is_drained);
}

static hg_status make_replica_ready(worker *self, hg_lane *lane, hg_error *err) {
    if (lane->replicas[self->device].state == HG_REPLICA_READY) return HG_OK;
    return build_late_standby(self->scheduler, lane, err);
}

static void note_run(worker *self, uint64_t start_ns) {
    self->longest_run_ns = hg_max(self->longest_run_ns, hg_now_ns() - start_ns);
}

static void run_batch(worker *self, hg_lane *lane, hg_request_queue *queue) {
    hg_scheduler *scheduler = self->scheduler;
    hg_batch batch;
    batch.lane = lane;
    batch.device = self->device;
    batch.seat = self->seat;
    size_t max_count = lane->solo_turns ? 1 : scheduler->limits.max_batch;
    lane->solo_turns -= lane->solo_turns > 0;
    batch.count = hg_request_queue_take_batch(queue, lane->model, max_count, batch.requests);
    wake_workers(scheduler);
    hg_error err;
    hg_status status = make_replica_ready(self, lane, &err);
    pthread_mutex_unlock(&scheduler->mutex);

    uint64_t start_ns = hg_now_ns();
    if (status == HG_OK)
        hg_batch_run(&batch, scheduler->registry);
    else
        hg_batch_fail(&batch, status, &err);
    note_run(self, start_ns);
    bool ran_in_turn = hg_batch_ran_in_turn(&batch);
    hg_request_queue ended = {0};
    for (size_t i = 0; i < batch.count; i++) hg_request_queue_push(&ended, batch.requests[i]);
    hand_back(self, lane, &ended);
    if (ran_in_turn) lane->solo_turns = SOLO_TURNS;
}

static void run_step(worker *self, hg_lane *lane) {
    hg_scheduler *scheduler = self->scheduler;
    hg_seat *seat = seat_of(self, lane);
    hg_request_queue arrivals = {0}, ended = {0};
    for (hg_request_queue *queue; (queue = queue_for(self, lane, HG_WORK_STEPS)); seat->stepped_count++)
        hg_request_queue_push(&arrivals, hg_request_queue_pop(queue));
    if (arrivals.count) wake_workers(scheduler);
    hg_error err;
    hg_status status = make_replica_ready(self, lane, &err);
    pthread_mutex_unlock(&scheduler->mutex);

    hg_task_setting setting = hg_lane_task_setting(lane, self->device, scheduler->limits.max_batch, scheduler->budget);
    pthread_mutex_lock(&seat->mutex);
    if (status == HG_OK) status = hg_stepper_prepare(&seat->stepper, lane->task, &setting, &err);
    bool lacks_memory =
        status == HG_OK && !hg_stepper_turn(&seat->stepper, &lane->replicas[self->device].charger, &arrivals, &ended);
    hg_cache_load cache_load = hg_stepper_cache_load(&seat->stepper);
    pthread_mutex_unlock(&seat->mutex);
    for (hg_request *request; (request = hg_request_queue_pop(&arrivals));) {
        hg_task_report(request, (hg_step_part){0}, status, &err);
        request->job.failed_device = self->device;
        hg_request_queue_push(&ended, request);
    }
    if (lacks_memory) {
        hg_registry_trim(scheduler->registry);
        usleep(SHORTAGE_PAUSE_US);
    }
    size_t ended_count = ended.count;
    hand_back(self, lane, &ended);
    seat->stepped_count -= ended_count;
    seat->cache_load = cache_load;
}

/* Short steps go on for as long as another model's run has just taken. Stopping after each would starve them, and have
 * them fetch their weights into the caches again every time. */
static void run_steps(worker *self, hg_lane *lane) {
    uint64_t until_ns =
        hg_now_ns() + hg_min(hg_max(self->longest_run_ns, self->last_longest_run_ns), MAX_STEPS_TURN_NS);
    uint64_t start_ns;
    do {
        start_ns = hg_now_ns();
        run_step(self, lane);
        note_run(self, start_ns);
    } while (seat_of(self, lane)->stepped_count && 2 * hg_now_ns() - start_ns < until_ns);
}

static bool take_turn(worker *self) {
    hg_scheduler *scheduler = self->scheduler;
    size_t turn_count = scheduler->registry->count * HG_WORK_KINDS;
    for (size_t tried = 0; tried < turn_count; tried++) {
        hg_lane *lane = &scheduler->registry->lanes[self->next_turn / HG_WORK_KINDS];
        hg_work_kind kind = self->next_turn % HG_WORK_KINDS;
        self->next_turn = (self->next_turn + 1) % turn_count;
        if (lane == scheduler->registry->lanes && kind == 0) {
            self->last_longest_run_ns = self->longest_run_ns;
            self->longest_run_ns = 0;
        }
        hg_request_queue *queue = queue_for(self, lane, kind);
        if (kind == HG_WORK_STEPS && (queue || seat_of(self, lane)->stepped_count))
            run_steps(self, lane);
        else if (queue)
            run_batch(self, lane, queue);
        else if (lane->replicas[self->device].state == HG_REPLICA_WANTED)
            build_copy(scheduler, lane, self->device);
        else
            continue;
        return true;
    }
    return false;
}

static void *work(void *context) {
    worker *self = context;
    hg_scheduler *scheduler = self->scheduler;
    pthread_setname_np(pthread_self(), "hg-run");
    hg_meters_add_worker(scheduler->meters);
    pthread_mutex_lock(&scheduler->mutex);
    while (!scheduler->is_stopping) {
        if (take_turn(self)) continue;
        self->is_idle = true;
        pthread_cond_wait(&self->has_work, &scheduler->mutex);
        self->is_idle = false;
    }
    pthread_mutex_unlock(&scheduler->mutex);
    hg_meters_remove_worker(scheduler->meters);
    return NULL;
}

static hg_status check_ready(const hg_scheduler *scheduler, const hg_lane *lane, hg_error *err) {
    if (!lane->model) return hg_fail(err, HG_BUSY, "%s did not load: %s", lane->served.name, lane->failure.text);
    if (lane->replicas[HG_CPU_DEVICE].state == HG_REPLICA_REFUSED && !has_live_card(scheduler, lane))
        return hg_fail(err, HG_BUSY, "%s: %s", lane->served.name, lane->cpu_refusal.text);
    return HG_OK;
}

hg_status hg_scheduler_check_ready(hg_scheduler *scheduler, const hg_lane *lane, hg_error *err) {
    pthread_mutex_lock(&scheduler->mutex);
    hg_status status = check_ready(scheduler, lane, err);
    pthread_mutex_unlock(&scheduler->mutex);
    return status;
}

static size_t input_bytes(const hg_model *model, const hg_request *request) {
    size_t count, bytes = 0;
    hg_model_inputs(model, &count);
    if (kind_of(request) == HG_WORK_STEPS) return request->arena.held_bytes;
    for (size_t i = 0; i < count; i++) bytes += hg_tensor_bytes(&request->job.inputs[i]);
    return bytes;
}

/* A model with nothing waiting always has room, however another is flooded. */
static hg_status check_room(const hg_scheduler *scheduler, const hg_lane *lane, size_t bytes, hg_error *err) {
    size_t count = count_requests(lane->waiting);
    if (!count) return HG_OK;
    if (count >= scheduler->limits.max_queue)
        return hg_fail(err, HG_BUSY, "the queue is full: %zu requests wait for %s", count, lane->served.name);
    for (size_t i = 0; i < scheduler->registry->count; i++)
        for (int kind = 0; kind < HG_WORK_KINDS; kind++)
            bytes += scheduler->registry->lanes[i].waiting[kind].input_bytes;
    if (bytes <= scheduler->limits.max_waiting_bytes) return HG_OK;
    return hg_fail(err, HG_BUSY, "the queue is full: waiting inputs may take %.1f MiB of the memory budget",
                   (double)scheduler->limits.max_waiting_bytes / (1 << 20));
}

hg_status hg_scheduler_submit(hg_scheduler *scheduler, hg_lane *lane, hg_request *request, hg_error *err) {
    request->lane = lane;
    request->queued_ns = hg_now_ns();
    request->input_bytes = lane->model ? input_bytes(lane->model, request) : 0;
    worker *woken = NULL;
    pthread_mutex_lock(&scheduler->mutex);
    hg_status status = check_ready(scheduler, lane, err);
    if (status == HG_OK) status = check_room(scheduler, lane, request->input_bytes, err);
    if (status == HG_OK) {
        hg_request_queue_push(&lane->waiting[kind_of(request)], request);
        scheduler->unfinished_count++;
        lane->unfinished_count++;
        woken = claim_idle_worker(scheduler, lane);
        if (!woken) want_copy_if_busy(scheduler, lane);
        if (!woken) woken = claim_idle_worker(scheduler, lane);
    }
    pthread_mutex_unlock(&scheduler->mutex);
    if (woken) pthread_cond_signal(&woken->has_work);
    return status;
}

bool hg_scheduler_cancel(hg_scheduler *scheduler, hg_request *request) {
    hg_lane *lane = request->lane;
    if (!lane) return false;
    hg_work_kind kind = kind_of(request);
    request->is_cancelled = true;
    pthread_mutex_lock(&scheduler->mutex);
    bool was_waiting =
        hg_request_queue_remove(&lane->waiting[kind], request) || hg_request_queue_remove(&lane->reruns[kind], request);
    lane->unfinished_count -= was_waiting;
    if (was_waiting && --scheduler->unfinished_count == 0) pthread_cond_signal(&scheduler->is_drained);
    pthread_mutex_unlock(&scheduler->mutex);
    if (was_waiting) request->row.queue_us += (hg_now_ns() - request->queued_ns) / 1000;
    if (was_waiting) finish_steps(request);
    return was_waiting;
}

hg_workload hg_scheduler_workload(hg_scheduler *scheduler, hg_lane *lane) {
    pthread_mutex_lock(&scheduler->mutex);
    hg_workload load = {.waiting_count = count_requests(lane->waiting) + count_requests(lane->reruns)};
    for (size_t i = 0; i < scheduler->worker_count; i++) {
        const worker *each = &scheduler->workers[i];
        const hg_cache_load *cache = &seat_of(each, lane)->cache_load;
        load.waiting_count += cache->waiting_count;
        load.used_pages += cache->used_pages;
        if (cache->used_pages) load.cache_pages += lane->cache_pages;
    }
    load.cache_pages = hg_max(load.cache_pages, lane->cache_pages);
    load.running_count = hg_max((int64_t)lane->unfinished_count - (int64_t)load.waiting_count, 0);
    pthread_mutex_unlock(&scheduler->mutex);
    return load;
}

/* Were a new body to take the activations of a model that has work, that work would fail in its place. */
void hg_scheduler_reclaim_memory(hg_scheduler *scheduler) {
    for (size_t i = 0; i < scheduler->registry->count; i++) {
        hg_lane *lane = &scheduler->registry->lanes[i];
        pthread_mutex_lock(&scheduler->mutex);
        bool is_idle = !count_requests(lane->waiting) && !count_requests(lane->reruns);
        for (size_t w = 0; w < scheduler->worker_count; w++)
            is_idle &= !seat_of(&scheduler->workers[w], lane)->stepped_count;
        pthread_mutex_unlock(&scheduler->mutex);
        if (is_idle) hg_lane_trim(lane);
    }
}

static hg_status start_workers(hg_scheduler *scheduler, hg_error *err) {
    for (size_t seat = 0; seat < HG_SEATS; seat++) {
        for (size_t device = seat ? HG_CPU_DEVICE + 1 : 0; device < scheduler->devices->count; device++) {
            worker *added = &scheduler->workers[scheduler->worker_count];
            *added =
                (worker){.scheduler = scheduler, .device = device, .seat = seat, .has_work = PTHREAD_COND_INITIALIZER};
            if (pthread_create(&added->thread, NULL, work, added) != 0)
                return hg_fail(err, HG_NO_MEMORY, "the scheduler's threads cannot be started");
            scheduler->worker_count++;
        }
    }
    return HG_OK;
}

hg_status hg_scheduler_create(hg_registry *registry, const hg_device_list *devices, hg_meters *meters,
                              hg_memory_budget *budget, hg_scheduler_limits limits, hg_scheduler **out, hg_error *err) {
    *out = NULL;
    hg_scheduler *scheduler = malloc(sizeof *scheduler);
    if (!scheduler) return hg_fail(err, HG_NO_MEMORY, "no memory for the scheduler");
    *scheduler = (hg_scheduler){.registry = registry,
                                .devices = devices,
                                .meters = meters,
                                .budget = budget,
                                .limits = limits,
                                .mutex = PTHREAD_MUTEX_INITIALIZER,
                                .is_drained = PTHREAD_COND_INITIALIZER};
    pthread_mutex_lock(&scheduler->mutex);
    hg_status status = start_workers(scheduler, err);
    pthread_mutex_unlock(&scheduler->mutex);
    if (status == HG_OK)
        *out = scheduler;
    else
        hg_scheduler_destroy(scheduler);
    return status;
}

void hg_scheduler_destroy(hg_scheduler *scheduler) {
    if (!scheduler) return;
    pthread_mutex_lock(&scheduler->mutex);
    while (scheduler->unfinished_count) pthread_cond_wait(&scheduler->is_drained, &scheduler->mutex);
    scheduler->is_stopping = true;
    pthread_mutex_unlock(&scheduler->mutex);
    for (size_t i = 0; i < scheduler->worker_count; i++) {
        pthread_cond_signal(&scheduler->workers[i].has_work);
        pthread_join(scheduler->workers[i].thread, NULL);
    }
    free(scheduler);
}
