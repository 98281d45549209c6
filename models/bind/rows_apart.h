/* The proof behind batching. */
#pragma once

#include "models/graph/graph.h"

/* Whether, for inputs of these shapes, each row of their shared first axis gives what it would give alone. False too
 * if the shapes do not bind. No input may feed shapes, so no elements are read. */
bool hg_keeps_rows_apart(const hg_graph *graph, const hg_tensor *inputs);
