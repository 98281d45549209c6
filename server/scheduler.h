/* Queues requests and runs them, a turn at a time, for whoever is most owed (server/shares.h). A free worker starts at
 * once, and a batch is whatever came while the workers were busy, so batching never adds a wait. A card has two
 * workers, whose turns run to their end. On the CPU one turn runs at a time, and pauses for anybody who is owed more.
 * Safe from any thread. */
#pragma once

#include "server/lane.h"
#include "server/meters.h"
#include "store/ledger.h"

typedef struct hg_scheduler hg_scheduler;

typedef struct {
    size_t max_queue;  /* waiting requests of one model */
    size_t max_batch;  /* requests, or a decoder's sequences, in one run; at most HG_MAX_BATCH */
    uint64_t slice_ns; /* how often a run on the CPU is charged, and may be paused; 0 for the usual */
} hg_scheduler_limits;

/* The ledger, the devices, the meters and the budget outlive it. */
HG_MUST_CHECK hg_status hg_scheduler_create(hg_ledger *ledger, const hg_device_list *devices, hg_meters *meters,
                                            hg_memory_budget *budget, hg_scheduler_limits limits, hg_scheduler **out,
                                            hg_error *err);
/* First finishes every request that it took. */
void hg_scheduler_destroy(hg_scheduler *scheduler);

/* The lane stays where it is until it is removed, or the scheduler destroyed. */
void hg_scheduler_add_lane(hg_scheduler *scheduler, hg_lane *lane);
/* For a lane to which nothing more will be submitted. Waits until its requests have ended and no thread of the
 * scheduler's touches it, so it must not be called from a request's callback. */
void hg_scheduler_remove_lane(hg_scheduler *scheduler, hg_lane *lane);
/* What all models' waiting inputs may take. At first there is no limit. */
void hg_scheduler_limit_waiting(hg_scheduler *scheduler, size_t bytes);

/* Adds an open track to its lane, which takes it. */
void hg_scheduler_add_track(hg_scheduler *scheduler, hg_track *track);
/* From now on, tracks that may move leave these cards alone. What is running there finishes. */
void hg_scheduler_avoid(hg_scheduler *scheduler, uint32_t devices);
/* An engine of the plan that the lane was loaded with, on devices that can be had if there is one. */
hg_engine *hg_scheduler_first_engine(hg_scheduler *scheduler, hg_lane *lane);
/* Those that have failed, or are avoided. */
uint32_t hg_scheduler_barred_devices(const hg_scheduler *scheduler);
uint32_t hg_scheduler_failed_devices(const hg_scheduler *scheduler);
bool hg_scheduler_is_idle(const hg_scheduler *scheduler);

/* These are the functions of server/service.h with like names, but for the ledger's part. A submitted request has its
 * `track`, or an `errand`. */
HG_MUST_CHECK hg_status hg_scheduler_check_ready(hg_scheduler *scheduler, const hg_lane *lane, hg_error *err);
HG_MUST_CHECK hg_status hg_scheduler_submit(hg_scheduler *scheduler, hg_request *request, hg_error *err);
void hg_scheduler_start_deferred(hg_scheduler *scheduler);
bool hg_scheduler_cancel(hg_scheduler *scheduler, hg_request *request);
hg_backlog hg_scheduler_backlog(hg_scheduler *scheduler, hg_lane *lane);
void hg_scheduler_reclaim_memory(hg_scheduler *scheduler);
/* Gives back the activations of every runner that is not running, even if requests wait for it. */
void hg_scheduler_trim(hg_scheduler *scheduler);
