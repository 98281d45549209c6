/* What the passes and the devices agree on about weights and grids that a file gives: see hg_weight_scales. */
#pragma once

#include "gemm/step.h"

enum {
    HG_GIVEN_BLOCK_UNIT = 8,                    /* divides a block, unless there is just one */
    HG_GIVEN_DEEPEST = INT32_MAX / (255 * 128), /* of a layer that takes grids: its sums cannot overflow */
};

/* Of a type of up to 8 bits. */
static inline int hg_integer_middle(hg_type type) {
    return type == HG_U8 || type == HG_U4 || type == HG_U2 ? 1 << (hg_type_bits(type) - 1) : 0;
}

/* Neither such a scale's reciprocal nor its multiples leave the normal floats. */
static inline bool hg_grid_can_scale(double scale) { return scale > 0x1p-100 && scale < 0x1p100; }
