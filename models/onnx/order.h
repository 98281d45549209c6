/* Puts nodes in an order that they can run in. */
#pragma once

#include "models/graph/graph.h"

/* Nodes that are in such an order already keep it. A cycle is HG_INVALID, naming a node on it. */
HG_MUST_CHECK hg_status hg_onnx_sort_nodes(hg_graph *graph, hg_arena *scratch, hg_error *err);
