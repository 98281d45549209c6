/* From the graph that a reader gives to the one that is bound and run. */
#pragma once

#include "models/graph/graph.h"

/* Finds each node's operator, folds constants and fuses. Fills in every field that readers leave zeroed; layers are
 * numbered in running order. */
HG_MUST_CHECK hg_status hg_graph_prepare(hg_graph *graph, size_t *layer_count, hg_error *err);
