/* Requests' ways into the queues, and their ways out other than by a turn: shed, expired or cancelled. */
#include <stdlib.h>

#include "base/clock.h"
#include "server/scheduler_parts.h"

enum { MAX_TIMEOUT_SECONDS = 1000000000 };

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

static hg_request_flow *join_flow(hg_scheduler *scheduler, hg_request *request, bool is_rerun) {
    hg_track *track = request->track;
    if (track && !hg_scheduler_finds_live(scheduler, track, track->home_device))
        track = request->track = &track->lane->first;
    const hg_flow_key key = {track, hg_request_kind_of(request), request->errand ? request->errand->device : 0,
                             is_rerun, request->keeps_apart};
    return hg_shares_join(&scheduler->shares, request->share, request->weight, key, request->queued_ns);
}

static void stop_timing(hg_request *request) {
    if (request->is_timed) LIST_REMOVE(request, timing);
    request->is_timed = false;
}

void hg_scheduler_detach(hg_scheduler *scheduler, hg_request *request) {
    stop_timing(request);
    hg_shares_release(&scheduler->shares, request->flow, hg_now_ns());
    request->flow = NULL;
}

static void finish_steps(hg_request *request) {
    if (hg_request_kind_of(request) != HG_REQUEST_STEPS) return;
    request->row.has_tokens = true;
    request->lane->task->finish(request);
}

static void count_finished(hg_scheduler *scheduler, hg_lane *lane, size_t count) {
    scheduler->unfinished_count -= count;
    if (lane) lane->unfinished_count -= count;
    pthread_cond_broadcast(&scheduler->is_drained);
}

void hg_scheduler_hand_back(hg_scheduler *scheduler, hg_request_queue *ended) {
    while (ended->count) {
        hg_lane *lane = ended->first->lane;
        size_t count = 0;
        pthread_mutex_unlock(&scheduler->mutex);
        for (; ended->count && ended->first->lane == lane; count++) {
            hg_request *request = hg_request_queue_pop(ended);
            finish_steps(request);
            if (request->on_ran) request->on_ran(request);
            request->on_computed(request);
        }
        pthread_mutex_lock(&scheduler->mutex);
        count_finished(scheduler, lane, count);
    }
}

static void add_wait(hg_request *request) { request->row.queue_us += (hg_now_ns() - request->queued_ns) / 1000; }

/* For one that has failed, and is in no queue. */
static void dismiss(hg_scheduler *scheduler, hg_request *request) {
    add_wait(request);
    hg_scheduler_detach(scheduler, request);
    hg_request_queue_push(&scheduler->dismissed, request);
    pthread_cond_signal(&scheduler->wakes_usher);
}

void hg_scheduler_requeue(hg_scheduler *scheduler, hg_request *request, bool is_rerun, bool goes_first) {
    hg_request_flow *flow = request->is_cancelled ? NULL : join_flow(scheduler, request, is_rerun);
    if (!flow) {
        request->job.status = hg_fail(&request->job.error, HG_NO_MEMORY, "no memory for a queue");
        if (request->is_cancelled) hg_request_abandon(request);
        dismiss(scheduler, request);
        return;
    }
    hg_shares_release(&scheduler->shares, request->flow, 0);
    request->flow = flow;
    (goes_first ? hg_request_queue_push_first : hg_request_queue_insert)(&flow->waiting, request);
}

void hg_scheduler_reroute(hg_scheduler *scheduler) {
    hg_request_queue stranded = {0};
    for (hg_request_flow *flow = NULL; (flow = hg_shares_next(&scheduler->shares, flow));) {
        const hg_track *track = flow->key.track;
        if (!track || track == &track->lane->first || hg_scheduler_finds_live(scheduler, track, track->home_device))
            continue;
        while (flow->waiting.count) hg_request_queue_push(&stranded, hg_request_queue_pop(&flow->waiting));
    }
    while (stranded.count) hg_scheduler_requeue(scheduler, hg_request_queue_pop(&stranded), false, false);
    hg_scheduler_wake_workers(scheduler);
}

/* A limit on what waits: the number of one lane's requests, or the bytes of all. Reruns were let in before. */
typedef struct {
    const hg_lane *lane; /* NULL for errands */
    bool is_of_bytes;
} limit;

static size_t amount_in(const hg_request_flow *flow, limit of) {
    if (flow->key.is_rerun) return 0;
    if (of.is_of_bytes) return flow->waiting.input_bytes;
    return hg_flow_lane(flow) == of.lane ? flow->waiting.count : 0;
}

static size_t total_amount(const hg_scheduler *scheduler, limit of) {
    size_t amount = 0;
    for (const hg_request_flow *flow = NULL; (flow = hg_shares_next(&scheduler->shares, flow));)
        amount += amount_in(flow, of);
    return amount;
}

size_t hg_scheduler_count_waiting(const hg_scheduler *scheduler, const hg_lane *lane) {
    return total_amount(scheduler, (limit){.lane = lane});
}

/* With its fullest flow, if it has any. */
static double load_of(const hg_party *party, limit of, size_t added, hg_request_flow **fullest) {
    size_t amount = added, most = 0;
    for (hg_request_flow *flow = party->flows; flow; flow = flow->next) {
        const size_t own = amount_in(flow, of);
        amount += own;
        if (own > most) *fullest = flow, most = own;
    }
    return (double)amount / party->weight;
}

static hg_status refuse(const hg_scheduler *scheduler, limit of, hg_error *err) {
    if (of.is_of_bytes)
        return hg_fail(err, HG_BUSY, "the queue is full: waiting inputs may take %.1f MiB of the memory budget",
                       (double)scheduler->max_waiting_bytes / (1 << 20));
    return hg_fail(err, HG_BUSY, "the queue is full: %zu requests wait for %s", scheduler->limits.max_queue,
                   of.lane ? of.lane->served.name : "the devices");
}

/* Sheds the last requests of whoever has most waiting, for as long as that is not the newcomer's own party. */
static hg_status make_room(hg_scheduler *scheduler, const hg_party *party, limit of, size_t added, hg_error *err) {
    const size_t most = of.is_of_bytes ? scheduler->max_waiting_bytes : scheduler->limits.max_queue;
    if (added > most) return refuse(scheduler, of, err);
    while (total_amount(scheduler, of) + added > most) {
        hg_request_flow *victim = NULL, *fullest = NULL;
        double highest = load_of(party, of, added, &fullest);
        for (const hg_party *each = scheduler->shares.parties; each; each = each->next) {
            const double load = load_of(each, of, 0, &fullest);
            if (load > highest) victim = fullest, highest = load;
        }
        if (!victim) return refuse(scheduler, of, err);
        hg_request *shed = victim->waiting.last;
        hg_request_queue_remove(&victim->waiting, shed);
        shed->job.status = refuse(scheduler, of, &shed->job.error);
        dismiss(scheduler, shed);
    }
    return HG_OK;
}

/* A model with nothing waiting always has room, however another is flooded. */
static hg_status find_room(hg_scheduler *scheduler, const hg_party *party, const hg_request *request, hg_error *err) {
    if (!hg_scheduler_count_waiting(scheduler, request->lane)) return HG_OK;
    HG_TRY(make_room(scheduler, party, (limit){.is_of_bytes = true}, request->input_bytes, err));
    return make_room(scheduler, party, (limit){.lane = request->lane}, 1, err);
}

static hg_status tell_expired(const hg_request *request, hg_error *err) {
    return hg_fail(err, HG_BUSY, "the request's timeout of %.6g s has expired",
                   (double)(request->deadline_ns - hg_min(request->started_ns, request->deadline_ns)) / 1e9);
}

static bool has_expired(const hg_request *request, uint64_t now_ns) {
    return request->deadline_ns && request->deadline_ns <= now_ns;
}

void hg_request_abandon(hg_request *request) {
    hg_job *job = &request->job;
    job->status = has_expired(request, hg_now_ns()) ? tell_expired(request, &job->error)
                                                    : hg_fail(&job->error, HG_BUSY, "the caller left");
}

static void start_timing(hg_scheduler *scheduler, hg_request *request) {
    LIST_INSERT_HEAD(&scheduler->timed, request, timing);
    request->is_timed = true;
    if (request->deadline_ns >= scheduler->first_deadline_ns) return;
    scheduler->first_deadline_ns = request->deadline_ns;
    pthread_cond_signal(&scheduler->wakes_usher);
}

static hg_status admit(hg_scheduler *scheduler, hg_request *request, hg_error *err) {
    if (request->lane) HG_TRY(check_ready(scheduler, request->lane, err));
    if (has_expired(request, request->queued_ns)) return tell_expired(request, err);
    hg_request_flow *flow = join_flow(scheduler, request, false);
    if (!flow) return hg_fail(err, HG_NO_MEMORY, "no memory for a queue");
    const hg_status status = find_room(scheduler, flow->party, request, err);
    if (status != HG_OK) {
        hg_shares_release(&scheduler->shares, flow, request->queued_ns);
        return status;
    }
    request->flow = flow;
    hg_request_queue_insert(&flow->waiting, request);
    if (request->deadline_ns) start_timing(scheduler, request);
    scheduler->unfinished_count++;
    if (request->lane) request->lane->unfinished_count++;
    return HG_OK;
}

static size_t input_bytes(const hg_request *request) {
    if (request->errand) return request->errand->input_bytes;
    if (hg_request_kind_of(request) == HG_REQUEST_STEPS) return request->arena.held_bytes;
    size_t count = 0, bytes = 0;
    if (request->lane->model) hg_model_inputs(request->lane->model, &count);
    for (size_t i = 0; i < count; i++) bytes += hg_tensor_bytes(&request->job.inputs[i]);
    return bytes;
}

hg_status hg_request_read_timeout(hg_request *request, hg_error *err) {
    const char *text = request->timeout_text;
    if (!text || !*text) return HG_OK;
    char *end;
    const double seconds = strtod(text, &end);
    if (*end || !(seconds > 0 && seconds <= MAX_TIMEOUT_SECONDS))
        return hg_fail(err, HG_INVALID, HG_TIMEOUT_HEADER " is \"%.40s\": expected seconds, above 0 and at most %d",
                       text, MAX_TIMEOUT_SECONDS);
    const uint64_t deadline_ns = request->started_ns + (uint64_t)(seconds * 1e9);
    if (!request->deadline_ns || deadline_ns < request->deadline_ns) request->deadline_ns = deadline_ns;
    return HG_OK;
}

hg_status hg_scheduler_submit(hg_scheduler *scheduler, hg_request *request, hg_error *err) {
    HG_TRY(hg_request_read_timeout(request, err));
    hg_lane *lane = request->lane = request->errand ? NULL : request->track->lane;
    request->queued_ns = hg_now_ns();
    request->input_bytes = input_bytes(request);
    const bool defers_start = request->defers_start;
    pthread_mutex_lock(&scheduler->mutex);
    const hg_status status = admit(scheduler, request, err);
    hg_worker *woken = status == HG_OK ? hg_scheduler_claim_worker(scheduler, request->flow) : NULL;
    if (status == HG_OK && !woken && lane && request->track == &lane->first && hg_scheduler_want_copy(scheduler, lane))
        hg_scheduler_wake_workers(scheduler);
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

/* True if it was waiting. Otherwise its worker is told. */
static bool withdraw(hg_scheduler *scheduler, hg_request *request) {
    hg_request_flow *flow = request->flow;
    request->is_cancelled = true;
    if (hg_request_queue_remove(&flow->waiting, request)) return true;
    flow->has_abandoned = true;
    flow->stalled_devices = 0;
    if (scheduler->cpu_holder) scheduler->cpu_holder->pacer.is_called = true;
    return false;
}

bool hg_scheduler_cancel(hg_scheduler *scheduler, hg_request *request) {
    pthread_mutex_lock(&scheduler->mutex);
    const bool was_waiting = request->flow && withdraw(scheduler, request);
    if (was_waiting) {
        hg_scheduler_detach(scheduler, request);
        add_wait(request);
        finish_steps(request);
        count_finished(scheduler, request->lane, 1);
    }
    pthread_mutex_unlock(&scheduler->mutex);
    return was_waiting;
}

static void expire(hg_scheduler *scheduler, uint64_t now_ns) {
    scheduler->first_deadline_ns = UINT64_MAX;
    for (hg_request *each = LIST_FIRST(&scheduler->timed), *next; each; each = next) {
        next = LIST_NEXT(each, timing);
        if (!has_expired(each, now_ns)) {
            if (each->deadline_ns < scheduler->first_deadline_ns) scheduler->first_deadline_ns = each->deadline_ns;
            continue;
        }
        stop_timing(each);
        if (!withdraw(scheduler, each)) continue;
        hg_request_abandon(each);
        dismiss(scheduler, each);
    }
}

void *hg_usher_run(void *context) {
    hg_scheduler *scheduler = context;
    pthread_setname_np(pthread_self(), "hg-usher");
    pthread_mutex_lock(&scheduler->mutex);
    while (!scheduler->is_stopping) {
        const uint64_t now_ns = hg_now_ns(), until_ns = scheduler->first_deadline_ns;
        hg_request_queue ended = scheduler->dismissed;
        scheduler->dismissed = (hg_request_queue){0};
        if (ended.count)
            hg_scheduler_hand_back(scheduler, &ended);
        else if (until_ns <= now_ns)
            expire(scheduler, now_ns);
        else
            pthread_cond_clockwait(&scheduler->wakes_usher, &scheduler->mutex, CLOCK_MONOTONIC,
                                   &(struct timespec){(time_t)(until_ns / 1000000000), (long)(until_ns % 1000000000)});
    }
    pthread_mutex_unlock(&scheduler->mutex);
    return NULL;
}
