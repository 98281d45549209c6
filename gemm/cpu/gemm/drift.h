/* The vector half of compensation.h. Include a vec header first. A lane is a column. */
#pragma once

#include "gemm/cpu/gemm/compensation.h"

typedef struct {
    const hg_compensation *by;
    int64_t row; /* the next to be rounded */
    vf along[HG_MOST_DIRECTIONS];
} drift;

/* `by` may be NULL, and the rest is then not for use. */
static HG_INLINE void drift_begin(drift *d, const hg_compensation *by) {
    d->by = by, d->row = 0;
    for (int64_t i = 0; by && i < by->directions; i++) d->along[i] = vf_zero();
}

/* What to round in place of the next weight. */
static HG_INLINE vf drift_aim(const drift *d, vf weight) {
    const int64_t count = d->by->directions;
    const float *shares = d->by->shares + d->row * count;
    vf sums[4] = {vf_zero(), vf_zero(), vf_zero(), vf_zero()};
    int64_t i = 0;
    for (; i + 4 <= count; i += 4) {
        HG_UNROLL for (int j = 0; j < 4; j++) sums[j] = vf_fma(d->along[i + j], vf_splat(shares[i + j]), sums[j]);
    }
    for (; i < count; i++) sums[0] = vf_fma(d->along[i], vf_splat(shares[i]), sums[0]);
    return weight - ((sums[0] + sums[1]) + (sums[2] + sums[3]));
}

/* `error` is the rounded weight less the true one. */
static HG_INLINE void drift_add(drift *d, vf error) {
    const int64_t count = d->by->directions;
    const float *loadings = d->by->loadings + d->row++ * count;
    for (int64_t i = 0; i < count; i++) d->along[i] = vf_fma(error, vf_splat(loadings[i]), d->along[i]);
}
