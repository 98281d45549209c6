/* What the scheduler's files share. All is under the scheduler's mutex, unless it says otherwise. */
#pragma once

#include "gemm/cpu/pacer.h"
#include "server/errand.h"
#include "server/scheduler.h"
#include "server/shares.h"

/* Only one of them runs at a time. The others are there to hold paused runs. */
enum { HG_CPU_WORKERS = 8 };

/* Bodies, replies and paused runs come and go, so a lack of memory is waited out for this long. */
#define HG_MAX_SHORTAGE_NS UINT64_C(5000000000)

/* A turn is one batch of tensors, one step of text or speech, or one slice of an errand. */
typedef struct hg_worker {
    hg_pacer pacer; /* first, so that its callback finds the worker */
    hg_scheduler *scheduler;
    size_t device, seat;
    pthread_t thread;
    pthread_cond_t has_work;
    bool is_idle;
    atomic_bool is_owed_signal; /* it was claimed for a request that defers the start */

    /* Of its turn, and for its thread alone. The first flow is the one that it was taken for. */
    size_t flow_count;
    hg_request_flow *flows[HG_MAX_BATCH];
    hg_request_set requests;
    hg_seat *locked_seat; /* or NULL */
    hg_bill bill;
    bool is_stalled; /* nothing could be done until another turn has ended */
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
    hg_shares shares;
    size_t max_waiting_bytes;
    hg_errand_book *errand_book;
    _Atomic uint32_t failed_devices, avoided_devices; /* these and the count may be read without the mutex */
    _Atomic size_t unfinished_count;
    pthread_cond_t is_drained;
    bool is_stopping;

    /* The usher's, who sees out the requests that end without a turn. */
    pthread_t usher;
    bool has_usher;
    pthread_cond_t wakes_usher;
    hg_request_queue dismissed;
    LIST_HEAD(, hg_request) timed;
    uint64_t first_deadline_ns; /* none of those is earlier */

    hg_worker *cpu_holder; /* the one that may run; NULL if none has a turn */
    size_t cpu_turn_count; /* running or paused */
    size_t worker_count;
    hg_worker workers[]; /* every card's first seat comes before any second one */
};

static inline hg_request_kind hg_request_kind_of(const hg_request *request) {
    if (request->errand) return HG_REQUEST_ERRAND;
    return request->sequence_count || request->passage_count || request->transcription ? HG_REQUEST_STEPS
                                                                                       : HG_REQUEST_TENSORS;
}

static inline hg_seat *hg_worker_seat(const hg_worker *self, hg_track *track) {
    return &track->replicas[self->device].seats[self->seat];
}

static inline hg_lane *hg_flow_lane(const hg_request_flow *flow) {
    return flow->key.track ? flow->key.track->lane : NULL;
}

/* cards.c: where a track's requests may go. Functions that build let the mutex go meanwhile. */
bool hg_scheduler_finds_live(const hg_scheduler *scheduler, const hg_track *track, size_t device);
bool hg_scheduler_finds_live_card(const hg_scheduler *scheduler, const hg_track *track);
/* For a lane whose workers are all busy. True if one more is now to build a copy of it. */
bool hg_scheduler_want_copy(hg_scheduler *scheduler, hg_lane *lane);
/* A lane that the worker is to copy to its card, or NULL. */
hg_lane *hg_worker_find_copy(const hg_worker *self);
void hg_worker_build_copy(hg_worker *self, hg_lane *lane);
HG_MUST_CHECK hg_status hg_worker_ready_replica(hg_worker *self, hg_track *track, hg_error *err);
/* For a request whose turn has ended. True if its card failed it, and it has gone to the CPU's queue. */
bool hg_worker_try_rerun(hg_worker *self, hg_request *request);

/* admission.c: requests' ways in and out. */
/* Makes a request that is in no queue wait, in the flow that now suits it. */
void hg_scheduler_requeue(hg_scheduler *scheduler, hg_request *request, bool is_rerun, bool goes_first);
/* After a change of devices: gives the requests of tracks that can no longer run to their lanes' first. */
void hg_scheduler_reroute(hg_scheduler *scheduler);
/* For a request that has ended, and is in no queue: from now on it cannot be cancelled. */
void hg_scheduler_detach(hg_scheduler *scheduler, hg_request *request);
/* Gives detached requests back to their routes. It lets the mutex go meanwhile. */
void hg_scheduler_hand_back(hg_scheduler *scheduler, hg_request_queue *ended);
/* Fails a request that was cancelled. It needs no mutex. */
void hg_request_abandon(hg_request *request);
size_t hg_scheduler_count_waiting(const hg_scheduler *scheduler, const hg_lane *lane);
void *hg_usher_run(void *context);

/* choice.c: who runs next. */
/* Whether the worker may take the first request that waits in the flow. */
bool hg_worker_may_take(const hg_worker *self, const hg_request_flow *flow);
/* A flow that it may begin a turn for, or on the CPU one that has a turn already. NULL if there is none. */
hg_request_flow *hg_worker_choose(const hg_worker *self);
/* The next flow after `last` that may join the worker's turn, or NULL. */
hg_request_flow *hg_worker_find_company(const hg_worker *self, const hg_request_flow *last);
/* The worker that should have the CPU in place of this one, which has a turn. It may be the same. */
hg_worker *hg_worker_find_successor(hg_worker *self);
/* For a flow in which requests wait. The caller signals the worker, if there is one, best after unlocking. */
hg_worker *hg_scheduler_claim_worker(hg_scheduler *scheduler, const hg_request_flow *flow);
void hg_scheduler_wake_workers(hg_scheduler *scheduler);

/* worker.c. Each kind of turn is called with the mutex and its first flow, and ends by hg_worker_end_requests. */
void *hg_worker_run(void *worker);
void hg_worker_add_flow(hg_worker *self, hg_request_flow *flow);
void hg_worker_run_batch(hg_worker *self);
void hg_worker_run_step(hg_worker *self);
void hg_worker_run_errand(hg_worker *self);
/* Without the mutex. Between these two the worker's bill is open, and on the CPU its steps may pause. */
void hg_worker_begin_run(hg_worker *self, hg_charger *charger, bool may_pause);
void hg_worker_end_run(hg_worker *self, const uint64_t busy_ns[HG_MAX_DEVICES], bool has_succeeded);
/* Charges the flows for the turn's requests. It comes before any of them leaves its flow. */
void hg_worker_settle(hg_worker *self);
/* Gives each back to its route, or on to the CPU. It lets the mutex go meanwhile. */
void hg_worker_end_requests(hg_worker *self, hg_request_queue *ended);

/* stepper.c. For a step that has begun to run, without the mutex: puts those that have work in it on the bill. */
void hg_worker_bill_step(hg_worker *self);
