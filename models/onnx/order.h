/* Puts nodes in an order that they can run in. */
#pragma once

#include "models/graph/graph.h"

/* Sorts the nodes from `first_node` on, which write no value before `first_value`. A node moves with its bodies. Nodes
 * that are in such an order already keep it. A cycle is HG_INVALID, naming a node on it. */
HG_MUST_CHECK hg_status hg_onnx_sort_nodes(hg_graph *graph, size_t first_node, size_t first_value, hg_error *err);
