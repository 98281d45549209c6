/* Two branches often hold the same layers, as a merged decoder's do. An engine packs those once. */
#pragma once

#include "models/graph/graph.h"
#include "models/model.h"

/* Points each layer's `packed_as` to an earlier one that has the same weights, if it finds one. */
HG_MUST_CHECK hg_status hg_find_like_layers(const hg_graph *graph, hg_layer *layers, hg_error *err);
