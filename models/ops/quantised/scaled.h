/* Weights that a file gives as integers, in the one form that the passes bring them all to. */
#pragma once

#include "models/bind/lowering.h"

/* (integers - zeros) * scales. The integers have up to 8 bits, and are [outputs, channels, taps...]. The other two are
 * f32 [outputs, blocks], and without `zeros` it is the middle of the integers' range. Its attributes:
 *   block          the channels that share a scale
 *   bits           that the integers use, if their type has more
 *   is_transposed  the result is [channels, outputs]
 *   is_coarse      the file lets their layer round its inputs to 8 bits */
#define HG_OP_SCALED "Scaled"
enum { HG_SCALED_INTEGERS, HG_SCALED_SCALES, HG_SCALED_ZEROS, HG_SCALED_INPUTS };

/* The Scaled that makes a static value, or NULL. */
const hg_node *hg_scaled_source(const hg_graph *graph, hg_value_id id);
/* The narrowest type that holds its integers, which have the same bytes in it. */
hg_type hg_scaled_type(const hg_graph *graph, const hg_node *scaled);
