/* The card's sums on their way to a step's output. Each is scaled by the same operations, in the same order, as in the
 * CPU's tiles, and so is rounded alike. */
#pragma once

#include "gemm/cpu/gemm/kernel.h"

typedef enum {
    HG_SUMS_WHOLE, /* int32 over the whole depth */
    HG_SUMS_BLOCK, /* int32 over one block, to be added to the others' in `out` */
    HG_SUMS_REAL   /* f32, lacking only the column's scale */
} hg_sums_kind;

/* All that is by column is filled out to whole strips. `offsets` and `residual` may be NULL. */
typedef struct {
    hg_sums_kind kind;
    const float *sums; /* in the core's strips */
    int64_t rows, columns;
    bool resumes, pauses;
    const hg_quantum *quanta;
    const float *scales, *bias, *offsets, *residual;
    const int32_t *negated_sums;
    float least, *out;
    int64_t residual_stride, out_stride;
} hg_results;

/* On AVX2 or NEON. Every set with a fused multiply-add rounds alike. */
void hg_results_finish_fused(const hg_results *results);
void hg_results_finish_portable(const hg_results *results);
