/* What a walker is made of. Only models/control/ includes this. */
#pragma once

#include "models/control/course.h"
#include "models/control/walk.h"
#include "models/ops/control.h"

/* Where a large input of a loop's segments stays, so that a trip which finds it there need not copy it. */
typedef struct {
    hg_block memory[HG_MAX_DEVICES];
    struct hg_home_mark {
        uint64_t serial;
        const void *data;
        size_t bytes;
    } marks[HG_MAX_DEVICES]; /* of what each holds */
} hg_home;

struct hg_walker {
    hg_arena arena;
    hg_binding_cache *cache;
    const hg_graph *graph;
    hg_holder holder;
    hg_held *held;         /* for each value */
    hg_home **homes;       /* for each value, or NULL */
    hg_segment **segments; /* for each node, those that start there, the latest used first */
    hg_segment_tables tables;
    hg_step pulse_step;
    hg_program *pulse;

    /* Of the run under way: */
    hg_walk_request *request;
    int64_t trips;
    bool has_stepped;  /* since the last trip began */
    uint64_t since_ns; /* when the walk last took over from the devices */
    hg_error *err;
};

/* segments.c */
/* Runs the segment that starts at `*position`, binding it if need be, and moves on to its end. */
HG_MUST_CHECK hg_status hg_walk_segment(hg_walker *walker, size_t *position);
void hg_walker_drop_segments(hg_walker *walker);

/* walk.c */
/* From a node up to the end of the loop that it is in, or of the graph. */
HG_MUST_CHECK hg_status hg_walk_from(hg_walker *walker, size_t position);
/* Counts a trip, and lets the run be paused or cancelled even if it has no steps on the CPU. */
HG_MUST_CHECK hg_status hg_walk_begin_trip(hg_walker *walker);
/* The same without the count, as a pulse's `beat`. */
bool hg_walk_beat(void *walker);
/* The walk's own time counts as the CPU's, but not the time in the devices' calls, where it may be paused. */
void hg_walk_stop_clock(hg_walker *walker);
/* NULL if it is left out. */
const hg_held *hg_walk_input(hg_walker *walker, const hg_node *node, size_t index);
/* Takes the value, and drops it if the node has no such output. */
void hg_walk_give(hg_walker *walker, const hg_node *node, size_t index, hg_held *value);
HG_MUST_CHECK hg_status hg_walk_axis(hg_walker *walker, int64_t axis, int rank, int *out);

/* loops.c and collections.c */
HG_MUST_CHECK hg_status hg_walk_loop(hg_walker *walker, const hg_node *opener);
HG_MUST_CHECK hg_status hg_walk_collection(hg_walker *walker, const hg_node *node);
