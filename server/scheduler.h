/* Queues requests and runs them: one worker for the CPU and two for each card. A free worker starts at once, and a
 * batch is whatever came while the workers were busy, so batching never adds a wait. Models take turns,
 * and a turn of text is a step, or a few short ones.
 * Safe from any thread. */
#pragma once

#include "server/batch.h"
#include "server/meters.h"

typedef struct hg_scheduler hg_scheduler;

typedef struct {
    size_t max_queue;         /* waiting requests of one model */
    size_t max_batch;         /* requests, or a decoder's sequences; at most HG_MAX_BATCH */
    size_t max_waiting_bytes; /* of all models' waiting inputs; the service sets it */
} hg_scheduler_limits;

/* The registry, the devices, the meters and the budget outlive it. */
HG_MUST_CHECK hg_status hg_scheduler_create(hg_registry *registry, const hg_device_list *devices, hg_meters *meters,
                                            hg_memory_budget *budget, hg_scheduler_limits limits, hg_scheduler **out,
                                            hg_error *err);
/* First finishes every request that it took. */
void hg_scheduler_destroy(hg_scheduler *scheduler);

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
 * `track`. */
HG_MUST_CHECK hg_status hg_scheduler_check_ready(hg_scheduler *scheduler, const hg_lane *lane, hg_error *err);
HG_MUST_CHECK hg_status hg_scheduler_submit(hg_scheduler *scheduler, hg_request *request, hg_error *err);
void hg_scheduler_start_deferred(hg_scheduler *scheduler);
bool hg_scheduler_cancel(hg_scheduler *scheduler, hg_request *request);
hg_backlog hg_scheduler_backlog(hg_scheduler *scheduler, hg_lane *lane);
void hg_scheduler_reclaim_memory(hg_scheduler *scheduler);
