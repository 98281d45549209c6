/* Optimum's merged decoders: one If, on the input use_cache_branch, between a graph with a past and one without. */
#pragma once

#include <stdbool.h>

#include "models/onnx/outline.h"

/* If the graph is such a decoder, makes it one of its branches, without the inputs that this does not read. */
HG_MUST_CHECK hg_status hg_onnx_keep_branch(Onnx__GraphProto *graph, bool with_past, hg_arena *arena, bool *was_merged,
                                            hg_error *err);
