/* What the scheduler and its workers share. All is under the scheduler's mutex. */
#pragma once

#include "server/errand.h"
#include "server/scheduler.h"

typedef struct {
    const hg_track *track;
    uint64_t time_ns;
} hg_timed_run;

typedef struct {
    hg_scheduler *scheduler;
    size_t device, seat;
    pthread_t thread;
    pthread_cond_t has_work;
    bool is_idle;
    atomic_bool is_owed_signal; /* it was claimed for a request that defers the start */
    hg_track *track;            /* whose turn is next: each track has one for each kind of request */
    hg_request_kind kind;
    hg_timed_run longest, last_longest; /* of this round of turns, and of the one before */
} hg_worker;

struct hg_scheduler {
    hg_ledger *ledger;
    const hg_device_list *devices;
    hg_meters *meters;
    hg_memory_budget *budget;
    hg_scheduler_limits limits;

    pthread_mutex_t lanes_mutex; /* either this or the next keeps the list of lanes as it is; this is taken first */
    pthread_mutex_t mutex;
    hg_lane *lanes;
    size_t max_waiting_bytes;
    hg_request_queue errands[HG_MAX_DEVICES];
    hg_errand_book *errand_book;
    _Atomic uint32_t failed_devices, avoided_devices; /* these and the count may be read without the mutex */
    _Atomic size_t unfinished_count;
    pthread_cond_t is_drained;
    bool is_stopping;
    size_t worker_count;
    hg_worker workers[HG_MAX_DEVICES * HG_SEATS]; /* every device's first seat comes before any second one */
};

static inline hg_request_kind hg_request_kind_of(const hg_request *request) {
    return request->sequence_count || request->passage_count || request->transcription ? HG_REQUEST_STEPS
                                                                                       : HG_REQUEST_TENSORS;
}

static inline hg_seat *hg_worker_seat(const hg_worker *worker, hg_track *track) {
    return &track->replicas[worker->device].seats[worker->seat];
}

/* Whether new requests may go to the track's replica on that device. */
bool hg_scheduler_finds_live(const hg_scheduler *scheduler, const hg_track *track, size_t device);
bool hg_scheduler_finds_live_card(const hg_scheduler *scheduler, const hg_track *track);
/* After a change of devices: gives the requests of tracks that can no longer run to their lanes' first. */
void hg_scheduler_reroute(hg_scheduler *scheduler);
void hg_scheduler_wake_workers(hg_scheduler *scheduler);
/* For a request that no worker holds any more. It needs no mutex. */
void hg_request_finish_steps(hg_request *request);

/* A worker's thread. */
void *hg_worker_run(void *worker);
bool hg_worker_has_work(const hg_worker *worker, hg_track *track);
