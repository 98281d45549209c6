/* One turn of a worker: some requests of one model, run on one of its replicas and charged for it. */
#pragma once

#include "server/lane.h"

struct hg_scheduler;

typedef struct {
    hg_track *track;
    size_t device, seat; /* which replica, and which of its runners */
    size_t count;
    hg_request *requests[HG_MAX_BATCH];
} hg_batch;

/* Sets each job's results, and adds to each row. A job that lacks memory is tried once more, alone, after the idle
 * runners of all models have given theirs back. Holds no lock of the scheduler's. */
void hg_batch_run(const hg_batch *batch, struct hg_scheduler *scheduler);

/* Fails every job without running it. */
void hg_batch_fail(const hg_batch *batch, hg_status status, const hg_error *cause);

/* Whether its requests were sound and could join, yet the graph had them run one after another. */
bool hg_batch_ran_in_turn(const hg_batch *batch);
