/* What a walk must know of its graph: when each value is last needed, and which nodes are in loops. */
#pragma once

#include "models/graph/graph.h"

typedef struct hg_course {
    size_t first_node;   /* that is not static */
    int32_t *last_uses;  /* for each value, a node; for the model's outputs, the count of nodes */
    hg_value_id *deaths; /* the values, by their last use */
    size_t *first_death; /* for each node and one more, an index into those */
    int32_t *loops;      /* for each node, the one that opens the innermost loop around it, or -1 */
} hg_course;

/* The last of the passes. Marks the values that feed shapes, and gives the graph a course if it needs one. */
HG_MUST_CHECK hg_status hg_graph_find_course(hg_graph *graph, hg_error *err);
