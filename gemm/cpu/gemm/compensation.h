/* Rounding weights so that their errors cancel on real inputs.
 *
 * An output's weights are rounded in order. Its `drift` is the error so far along each direction in which the inputs
 * move together, and each weight is first moved by its share of the least harmful way for those that remain to undo
 * that. This is GPTQ's rule, for second moments that are a diagonal plus a few directions. */
#pragma once

#include "base/arena.h"
#include "gemm/step.h"

/* A row is a weight's place in a packed column. */
typedef struct {
    int64_t directions;
    float *loadings; /* [row][direction]: the drift that an error of one makes */
    float *shares;   /* [row][direction]: what a drift of one takes from the weight */
    float *rests;    /* [row]: the mean square of its input that the directions do not explain */
} hg_compensation;

/* How a layer's inputs meet its rows. */
typedef struct {
    int64_t tap_rows;     /* the channels, filled out */
    const float *spreads; /* what each channel is multiplied by; or NULL */
    bool is_rotated;      /* as in w8's blocks */
} hg_row_layout;

/* The result is in `arena`. */
HG_MUST_CHECK hg_status hg_compensation_init(hg_compensation *out, const hg_moments *moments, hg_row_layout layout,
                                             hg_arena *arena, hg_error *err);
