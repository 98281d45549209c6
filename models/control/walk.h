/* Runs a graph that has a course. The walk binds a segment, runs it on the plan's devices, takes its results to the
 * host, and goes on from where it ended. It does loops and sequences itself. */
#pragma once

#include <stdatomic.h>

#include "base/arena.h"
#include "models/control/segment.h"
#include "models/run/cache.h"

typedef struct hg_walker hg_walker;

typedef struct hg_walk_watcher {
    /* Is shown each new segment's trace before it is placed. It may be NULL. */
    hg_status (*traced)(void *context, const hg_segment *segment, hg_trace *trace, hg_error *err);
    /* Runs a segment's stages in the walk's stead. */
    hg_status (*run)(void *context, const hg_segment *segment, hg_workspace *workspace, hg_error *err);
    void *context;
} hg_walk_watcher;

typedef struct {
    const hg_tensor *inputs;
    const bool *wanted; /* or NULL for all */
    hg_arena *arena;    /* receives the outputs */
    int64_t max_trips;
    const hg_walk_watcher *watcher;  /* or NULL */
    const atomic_bool *is_cancelled; /* or NULL */

    /* Set by the walk: */
    hg_tensor *outputs;
    uint64_t busy_ns[HG_MAX_DEVICES];
    uint64_t between_ns; /* the part of the CPU's that was not in any segment's stages */
} hg_walk_request;

/* It works in the cache's workspace, and lives no longer than the cache. */
HG_MUST_CHECK hg_status hg_walker_create(hg_binding_cache *cache, hg_walker **out, hg_error *err);
void hg_walker_destroy(hg_walker *walker);
/* Gives back its segments, and trims the cache. */
void hg_walker_trim(hg_walker *walker);

/* After a failure the workspace's `last_device` is the one to blame. */
HG_MUST_CHECK hg_status hg_walker_run(hg_walker *walker, hg_walk_request *request, hg_error *err);
