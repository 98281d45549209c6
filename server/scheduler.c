/* The scheduler's life, and its lanes. */
#include <stdlib.h>

#include "server/scheduler_parts.h"

/* Long enough that charging it, and the caches that a pause loses, cost little. */
enum { SLICE_NS = 10 * 1000 * 1000, GRAIN_SLICES = 2 };

bool hg_scheduler_is_idle(const hg_scheduler *scheduler) { return !scheduler->unfinished_count; }

void hg_scheduler_add_track(hg_scheduler *scheduler, hg_track *track) {
    pthread_mutex_lock(&scheduler->mutex);
    track->next = track->lane->first.next;
    track->lane->first.next = track;
    pthread_mutex_unlock(&scheduler->mutex);
}

hg_backlog hg_scheduler_backlog(hg_scheduler *scheduler, hg_lane *lane) {
    hg_backlog load = {0};
    const size_t cache_pages = lane->cache_pages;
    pthread_mutex_lock(&scheduler->mutex);
    for (const hg_request_flow *flow = NULL; (flow = hg_shares_next(&scheduler->shares, flow));)
        if (flow->key.track && flow->key.track->lane == lane) load.waiting_count += flow->waiting.count;
    for (const hg_track *track = &lane->first; track; track = track->next) {
        for (size_t i = 0; i < scheduler->devices->count * HG_SEATS; i++) {
            const hg_cache_load *cache = &track->replicas[i / HG_SEATS].seats[i % HG_SEATS].cache_load;
            load.waiting_count += cache->waiting_count;
            load.used_pages += cache->used_pages;
            if (cache->used_pages) load.cache_pages += cache_pages;
        }
    }
    load.cache_pages = hg_max(load.cache_pages, cache_pages);
    load.running_count = hg_max((int64_t)lane->unfinished_count - (int64_t)load.waiting_count, 0);
    pthread_mutex_unlock(&scheduler->mutex);
    return load;
}

/* A turn that is only handing back holds its flow too, but needs no activations. */
static bool has_requests(const hg_request_flow *flow) { return flow->hold_count > flow->turn_count; }

static bool is_idle(hg_scheduler *scheduler, const hg_track *track) {
    pthread_mutex_lock(&scheduler->mutex);
    const hg_request_flow *flow = hg_shares_next(&scheduler->shares, NULL);
    while (flow && !(flow->key.track == track && has_requests(flow))) flow = hg_shares_next(&scheduler->shares, flow);
    pthread_mutex_unlock(&scheduler->mutex);
    return !flow;
}

/* Were a new body to take the activations of a model that has work, that work would fail in its place. */
void hg_scheduler_reclaim_memory(hg_scheduler *scheduler) {
    pthread_mutex_lock(&scheduler->lanes_mutex);
    for (hg_lane *lane = scheduler->lanes; lane; lane = lane->next_scheduled)
        for (hg_track *track = &lane->first; track; track = track->next)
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
    for (const hg_track *track = &lane->first; track; track = track->next)
        hg_shares_forget_track(&scheduler->shares, track);
    pthread_mutex_unlock(&scheduler->mutex);
    pthread_mutex_unlock(&scheduler->lanes_mutex);
}

void hg_scheduler_limit_waiting(hg_scheduler *scheduler, size_t bytes) {
    pthread_mutex_lock(&scheduler->mutex);
    scheduler->max_waiting_bytes = bytes;
    pthread_mutex_unlock(&scheduler->mutex);
}

static bool start_worker(hg_scheduler *scheduler, size_t device, size_t seat) {
    hg_worker *added = &scheduler->workers[scheduler->worker_count];
    *added = (hg_worker){
        .scheduler = scheduler, .device = device, .seat = seat, .has_work = PTHREAD_COND_INITIALIZER, .is_idle = true};
    if (pthread_create(&added->thread, NULL, hg_worker_run, added) != 0) return false;
    scheduler->worker_count++;
    return true;
}

static bool start_threads(hg_scheduler *scheduler) {
    for (size_t i = 0; i < HG_CPU_WORKERS; i++)
        if (!start_worker(scheduler, HG_CPU_DEVICE, 0)) return false;
    for (size_t seat = 0; seat < HG_SEATS; seat++)
        for (size_t card = HG_CPU_DEVICE + 1; card < scheduler->devices->count; card++)
            if (!start_worker(scheduler, card, seat)) return false;
    return scheduler->has_usher = pthread_create(&scheduler->usher, NULL, hg_usher_run, scheduler) == 0;
}

hg_status hg_scheduler_create(hg_ledger *ledger, const hg_device_list *devices, hg_meters *meters,
                              hg_memory_budget *budget, hg_scheduler_limits limits, hg_scheduler **out, hg_error *err) {
    *out = NULL;
    const size_t worker_count = HG_CPU_WORKERS + (devices->count - 1) * HG_SEATS;
    hg_scheduler *scheduler = malloc(sizeof *scheduler + worker_count * sizeof *scheduler->workers);
    if (!scheduler) return hg_fail(err, HG_NO_MEMORY, "no memory for the scheduler");
    if (!limits.slice_ns) limits.slice_ns = SLICE_NS;
    *scheduler =
        (hg_scheduler){.ledger = ledger,
                       .devices = devices,
                       .meters = meters,
                       .budget = budget,
                       .limits = limits,
                       .lanes_mutex = PTHREAD_MUTEX_INITIALIZER,
                       .mutex = PTHREAD_MUTEX_INITIALIZER,
                       .shares = {.grain_ns = GRAIN_SLICES * (double)limits.slice_ns, .device_count = devices->count},
                       .max_waiting_bytes = SIZE_MAX,
                       .is_drained = PTHREAD_COND_INITIALIZER,
                       .wakes_usher = PTHREAD_COND_INITIALIZER,
                       .first_deadline_ns = UINT64_MAX};
    pthread_mutex_lock(&scheduler->mutex);
    const bool has_started = start_threads(scheduler);
    pthread_mutex_unlock(&scheduler->mutex);
    if (!has_started) {
        hg_scheduler_destroy(scheduler);
        return hg_fail(err, HG_NO_MEMORY, "the scheduler's threads cannot be started");
    }
    *out = scheduler;
    return HG_OK;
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
    pthread_cond_signal(&scheduler->wakes_usher);
    if (scheduler->has_usher) pthread_join(scheduler->usher, NULL);
    hg_shares_fini(&scheduler->shares);
    hg_errand_book_destroy(scheduler->errand_book);
    free(scheduler);
}
