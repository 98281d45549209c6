/* Admission, and which workers a track's requests may go to. */
#include <stdlib.h>

#include "base/clock.h"
#include "server/scheduler_parts.h"

enum { COPY_AT_WAITING = 4 }; /* requests that wait while all of a model's workers are busy */

bool hg_scheduler_finds_live(const hg_scheduler *scheduler, const hg_track *track, size_t device) {
    const hg_replica *replica = &track->replicas[device];
    bool can_move = track->may_move && track->lane->first.replicas[HG_CPU_DEVICE].state == HG_REPLICA_READY;
    uint32_t barred = scheduler->failed_devices | (can_move ? scheduler->avoided_devices : 0);
    return replica->state == HG_REPLICA_READY && !(replica->devices & barred);
}

bool hg_scheduler_finds_live_card(const hg_scheduler *scheduler, const hg_track *track) {
    for (size_t card = HG_CPU_DEVICE + 1; card < scheduler->devices->count; card++)
        if (hg_scheduler_finds_live(scheduler, track, card)) return true;
    return false;
}

static size_t count_requests(const hg_request_queue queues[HG_REQUEST_KINDS]) {
    return queues[HG_REQUEST_TENSORS].count + queues[HG_REQUEST_STEPS].count;
}

static size_t count_waiting(const hg_lane *lane) {
    size_t count = count_requests(lane->first.waiting);
    for (const hg_track *track = lane->first.next; track; track = track->next) count += count_requests(track->waiting);
    return count;
}

/* The caller signals the worker, best after unlocking. */
static hg_worker *claim_idle_worker(hg_scheduler *scheduler, hg_track *track) {
    for (hg_worker *each = scheduler->workers; each < scheduler->workers + scheduler->worker_count; each++) {
        if (!each->is_idle || !hg_worker_has_work(each, track)) continue;
        each->is_idle = false;
        return each;
    }
    return NULL;
}

void hg_scheduler_wake_workers(hg_scheduler *scheduler) {
    for (hg_lane *each_lane = scheduler->lanes; each_lane; each_lane = each_lane->next_scheduled)
        for (hg_track *track = &each_lane->first; track; track = track->next)
            for (hg_worker *woken; (woken = claim_idle_worker(scheduler, track));)
                pthread_cond_signal(&woken->has_work);
}

static void enqueue(hg_scheduler *scheduler, hg_track *track, hg_request *request) {
    request->track = hg_scheduler_finds_live(scheduler, track, track->home_device) ? track : &track->lane->first;
    hg_request_queue_push(&request->track->waiting[hg_request_kind_of(request)], request);
}

void hg_scheduler_reroute(hg_scheduler *scheduler) {
    for (hg_lane *each_lane = scheduler->lanes; each_lane; each_lane = each_lane->next_scheduled) {
        for (hg_track *track = each_lane->first.next; track; track = track->next) {
            if (hg_scheduler_finds_live(scheduler, track, track->home_device)) continue;
            for (int kind = 0; kind < HG_REQUEST_KINDS; kind++)
                for (hg_request *each; (each = hg_request_queue_pop(&track->waiting[kind]));)
                    enqueue(scheduler, track, each);
        }
    }
    hg_scheduler_wake_workers(scheduler);
}

void hg_scheduler_avoid(hg_scheduler *scheduler, uint32_t devices) {
    pthread_mutex_lock(&scheduler->mutex);
    scheduler->avoided_devices = devices;
    hg_scheduler_reroute(scheduler);
    pthread_mutex_unlock(&scheduler->mutex);
}

uint32_t hg_scheduler_barred_devices(const hg_scheduler *scheduler) {
    return scheduler->failed_devices | scheduler->avoided_devices;
}

uint32_t hg_scheduler_failed_devices(const hg_scheduler *scheduler) { return scheduler->failed_devices; }

hg_engine *hg_scheduler_first_engine(hg_scheduler *scheduler, hg_lane *lane) {
    hg_track *track = &lane->first;
    pthread_mutex_lock(&scheduler->mutex);
    bool has_moved = !hg_scheduler_finds_live(scheduler, track, track->home_device) &&
                     hg_scheduler_finds_live(scheduler, track, HG_CPU_DEVICE);
    pthread_mutex_unlock(&scheduler->mutex);
    return track->replicas[has_moved ? HG_CPU_DEVICE : track->home_device].engine;
}

bool hg_scheduler_is_idle(const hg_scheduler *scheduler) { return !scheduler->unfinished_count; }

void hg_scheduler_add_track(hg_scheduler *scheduler, hg_track *track) {
    pthread_mutex_lock(&scheduler->mutex);
    track->next = track->lane->first.next;
    track->lane->first.next = track;
    pthread_mutex_unlock(&scheduler->mutex);
}

/* One copy at a time, and only in the model's own precision. */
static void want_copy_if_busy(hg_scheduler *scheduler, hg_lane *lane) {
    hg_track *track = &lane->first;
    if (!track->may_move || !lane->draft.layer_count || count_requests(track->waiting) < COPY_AT_WAITING) return;
    hg_replica *chosen = NULL;
    for (size_t card = HG_CPU_DEVICE + 1; card < scheduler->devices->count; card++) {
        hg_replica *replica = &track->replicas[card];
        if (replica->state == HG_REPLICA_WANTED || replica->state == HG_REPLICA_BUILDING) return;
        if (!chosen && replica->state == HG_REPLICA_ABSENT && !(hg_scheduler_barred_devices(scheduler) >> card & 1) &&
            !scheduler->devices->devices[card]->only_layers &&
            hg_device_has(scheduler->devices->devices[card], lane->draft.plan.layers[0].precision))
            chosen = replica;
    }
    if (chosen) chosen->state = HG_REPLICA_WANTED;
}

void hg_request_finish_steps(hg_request *request) {
    if (hg_request_kind_of(request) != HG_REQUEST_STEPS) return;
    request->row.has_tokens = true;
    request->lane->task->finish(request);
}

static hg_status check_ready(const hg_scheduler *scheduler, const hg_lane *lane, hg_error *err) {
    if (!lane->model) return hg_fail(err, HG_BUSY, "%s did not load: %s", lane->served.name, lane->failure.text);
    if (lane->first.replicas[HG_CPU_DEVICE].state == HG_REPLICA_REFUSED &&
        !hg_scheduler_finds_live_card(scheduler, &lane->first))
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
    if (hg_request_kind_of(request) == HG_REQUEST_STEPS) return request->arena.held_bytes;
    for (size_t i = 0; i < count; i++) bytes += hg_tensor_bytes(&request->job.inputs[i]);
    return bytes;
}

/* A model with nothing waiting always has room, however another is flooded. */
static hg_status check_room(const hg_scheduler *scheduler, const hg_lane *lane, size_t bytes, hg_error *err) {
    size_t count = count_waiting(lane);
    if (!count) return HG_OK;
    if (count >= scheduler->limits.max_queue)
        return hg_fail(err, HG_BUSY, "the queue is full: %zu requests wait for %s", count, lane->served.name);
    for (hg_lane *each_lane = scheduler->lanes; each_lane; each_lane = each_lane->next_scheduled)
        for (const hg_track *track = &each_lane->first; track; track = track->next)
            for (int kind = 0; kind < HG_REQUEST_KINDS; kind++) bytes += track->waiting[kind].input_bytes;
    if (bytes <= scheduler->max_waiting_bytes) return HG_OK;
    return hg_fail(err, HG_BUSY, "the queue is full: waiting inputs may take %.1f MiB of the memory budget",
                   (double)scheduler->max_waiting_bytes / (1 << 20));
}

static hg_status submit_errand(hg_scheduler *scheduler, hg_request *request, hg_error *err) {
    hg_request_queue *queue = &scheduler->errands[request->errand->device];
    request->queued_ns = hg_now_ns();
    pthread_mutex_lock(&scheduler->mutex);
    const bool has_room = queue->count < scheduler->limits.max_queue;
    if (has_room) hg_request_queue_push(queue, request);
    scheduler->unfinished_count += has_room;
    for (size_t i = 0; i < scheduler->worker_count; i++) pthread_cond_signal(&scheduler->workers[i].has_work);
    pthread_mutex_unlock(&scheduler->mutex);
    return has_room ? HG_OK : hg_fail(err, HG_BUSY, "the queue is full");
}

hg_status hg_scheduler_submit(hg_scheduler *scheduler, hg_request *request, hg_error *err) {
    if (request->errand) return submit_errand(scheduler, request, err);
    hg_lane *lane = request->lane = request->track->lane;
    request->queued_ns = hg_now_ns();
    request->input_bytes = lane->model ? input_bytes(lane->model, request) : 0;
    const bool defers_start = request->defers_start;
    hg_worker *woken = NULL;
    pthread_mutex_lock(&scheduler->mutex);
    hg_status status = check_ready(scheduler, lane, err);
    if (status == HG_OK) status = check_room(scheduler, lane, request->input_bytes, err);
    if (status == HG_OK) {
        enqueue(scheduler, request->track, request);
        scheduler->unfinished_count++;
        lane->unfinished_count++;
        woken = claim_idle_worker(scheduler, request->track);
        if (!woken) want_copy_if_busy(scheduler, lane);
        if (!woken) woken = claim_idle_worker(scheduler, request->track);
    }
    pthread_mutex_unlock(&scheduler->mutex);
    if (woken && defers_start)
        woken->is_owed_signal = true;
    else if (woken)
        pthread_cond_signal(&woken->has_work);
    return status;
}

void hg_scheduler_start_deferred(hg_scheduler *scheduler) {
    for (hg_worker *each = scheduler->workers; each < scheduler->workers + scheduler->worker_count; each++)
        if (atomic_exchange(&each->is_owed_signal, false)) pthread_cond_signal(&each->has_work);
}

bool hg_scheduler_cancel(hg_scheduler *scheduler, hg_request *request) {
    hg_lane *lane = request->lane;
    if (!lane) return false;
    hg_request_kind kind = hg_request_kind_of(request);
    request->is_cancelled = true;
    pthread_mutex_lock(&scheduler->mutex);
    bool was_waiting = hg_request_queue_remove(&request->track->waiting[kind], request) ||
                       hg_request_queue_remove(&lane->reruns[kind], request);
    lane->unfinished_count -= was_waiting;
    scheduler->unfinished_count -= was_waiting;
    pthread_cond_broadcast(&scheduler->is_drained);
    pthread_mutex_unlock(&scheduler->mutex);
    if (was_waiting) request->row.queue_us += (hg_now_ns() - request->queued_ns) / 1000;
    if (was_waiting) hg_request_finish_steps(request);
    return was_waiting;
}

hg_backlog hg_scheduler_backlog(hg_scheduler *scheduler, hg_lane *lane) {
    pthread_mutex_lock(&scheduler->mutex);
    hg_backlog load = {.waiting_count = count_waiting(lane) + count_requests(lane->reruns)};
    for (hg_track *track = &lane->first; track; track = track->next) {
        for (size_t i = 0; i < scheduler->worker_count; i++) {
            const hg_cache_load *cache = &hg_worker_seat(&scheduler->workers[i], track)->cache_load;
            load.waiting_count += cache->waiting_count;
            load.used_pages += cache->used_pages;
            if (cache->used_pages) load.cache_pages += lane->cache_pages;
        }
    }
    load.cache_pages = hg_max(load.cache_pages, lane->cache_pages);
    load.running_count = hg_max((int64_t)lane->unfinished_count - (int64_t)load.waiting_count, 0);
    pthread_mutex_unlock(&scheduler->mutex);
    return load;
}

static bool is_idle(hg_scheduler *scheduler, hg_track *track) {
    pthread_mutex_lock(&scheduler->mutex);
    size_t count = count_requests(track->waiting) + count_requests(track->lane->reruns);
    for (size_t i = 0; i < scheduler->worker_count; i++)
        count += hg_worker_seat(&scheduler->workers[i], track)->stepped_count;
    pthread_mutex_unlock(&scheduler->mutex);
    return !count;
}

/* Were a new body to take the activations of a model that has work, that work would fail in its place. */
void hg_scheduler_reclaim_memory(hg_scheduler *scheduler) {
    pthread_mutex_lock(&scheduler->lanes_mutex);
    for (hg_lane *each_lane = scheduler->lanes; each_lane; each_lane = each_lane->next_scheduled)
        for (hg_track *track = &each_lane->first; track; track = track->next)
            if (is_idle(scheduler, track)) hg_track_trim(track);
    pthread_mutex_unlock(&scheduler->lanes_mutex);
}

void hg_scheduler_trim(hg_scheduler *scheduler) {
    pthread_mutex_lock(&scheduler->lanes_mutex);
    for (hg_lane *lane = scheduler->lanes; lane; lane = lane->next_scheduled)
        for (hg_track *track = &lane->first; track; track = track->next) hg_track_trim(track);
    pthread_mutex_unlock(&scheduler->lanes_mutex);
}

void hg_scheduler_add_lane(hg_scheduler *scheduler, hg_lane *lane) {
    pthread_mutex_lock(&scheduler->lanes_mutex);
    pthread_mutex_lock(&scheduler->mutex);
    hg_lane **link = &scheduler->lanes;
    while (*link) link = &(*link)->next_scheduled;
    *link = lane;
    lane->next_scheduled = NULL;
    pthread_mutex_unlock(&scheduler->mutex);
    pthread_mutex_unlock(&scheduler->lanes_mutex);
}

void hg_scheduler_remove_lane(hg_scheduler *scheduler, hg_lane *lane) {
    pthread_mutex_lock(&scheduler->mutex);
    for (hg_replica *each = lane->first.replicas; each < lane->first.replicas + HG_MAX_DEVICES; each++)
        if (each->state == HG_REPLICA_WANTED) each->state = HG_REPLICA_ABSENT;
    while (lane->unfinished_count || lane->worker_count) pthread_cond_wait(&scheduler->is_drained, &scheduler->mutex);
    pthread_mutex_unlock(&scheduler->mutex);

    pthread_mutex_lock(&scheduler->lanes_mutex);
    pthread_mutex_lock(&scheduler->mutex);
    for (hg_lane **link = &scheduler->lanes; *link; link = &(*link)->next_scheduled) {
        if (*link != lane) continue;
        *link = lane->next_scheduled;
        break;
    }
    for (hg_worker *each = scheduler->workers; each < scheduler->workers + scheduler->worker_count; each++)
        if (each->track && each->track->lane == lane) each->track = NULL;
    pthread_mutex_unlock(&scheduler->mutex);
    pthread_mutex_unlock(&scheduler->lanes_mutex);
}

void hg_scheduler_limit_waiting(hg_scheduler *scheduler, size_t bytes) {
    pthread_mutex_lock(&scheduler->mutex);
    scheduler->max_waiting_bytes = bytes;
    pthread_mutex_unlock(&scheduler->mutex);
}

static hg_status start_workers(hg_scheduler *scheduler, hg_error *err) {
    for (size_t seat = 0; seat < HG_SEATS; seat++) {
        for (size_t device = seat ? HG_CPU_DEVICE + 1 : 0; device < scheduler->devices->count; device++) {
            hg_worker *added = &scheduler->workers[scheduler->worker_count];
            *added = (hg_worker){
                .scheduler = scheduler, .device = device, .seat = seat, .has_work = PTHREAD_COND_INITIALIZER};
            if (pthread_create(&added->thread, NULL, hg_worker_run, added) != 0)
                return hg_fail(err, HG_NO_MEMORY, "the scheduler's threads cannot be started");
            scheduler->worker_count++;
        }
    }
    return HG_OK;
}

hg_status hg_scheduler_create(hg_ledger *ledger, const hg_device_list *devices, hg_meters *meters,
                              hg_memory_budget *budget, hg_scheduler_limits limits, hg_scheduler **out, hg_error *err) {
    *out = NULL;
    hg_scheduler *scheduler = malloc(sizeof *scheduler);
    if (!scheduler) return hg_fail(err, HG_NO_MEMORY, "no memory for the scheduler");
    *scheduler = (hg_scheduler){.ledger = ledger,
                                .lanes_mutex = PTHREAD_MUTEX_INITIALIZER,
                                .max_waiting_bytes = SIZE_MAX,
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
    hg_errand_book_destroy(scheduler->errand_book);
    free(scheduler);
}
