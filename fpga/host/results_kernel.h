/* hg_results_finish at one vector width. Include a vec header first. */
#pragma once

#include "fpga/core.h"
#include "fpga/host/results.h"
#include "gemm/cpu/gemm/words.h"

/* With the row's zero point taken away. */
static HG_INLINE vf whole_sums(const hg_results *r, vf bits, int64_t row, int64_t column) {
    const vbits negated_sums = (vbits)load_words((const char *)(r->negated_sums + column));
    return vf_from_int((vint)((vbits)bits + negated_sums * (uint32_t)(r->quanta[row].zero - 128)));
}

static HG_INLINE void finish_vector(const hg_results *r, int64_t row, int64_t column) {
    const int64_t left = r->columns - column;
    const vf scales = vf_load(r->scales + column), bias = vf_load(r->bias + column);
    float *out = r->out + row * r->out_stride + column;
    vf x = vf_load(r->sums + (column / HG_CORE_STRIP * r->rows + row) * HG_CORE_STRIP + column % HG_CORE_STRIP);
    if (r->kind == HG_SUMS_REAL) {
        x = vf_fma(x, scales, bias);
    } else if (r->kind == HG_SUMS_WHOLE) {
        x = vf_fma(whole_sums(r, x, row, column) * scales, vf_splat(r->quanta[row].scale), bias);
    } else {
        x = vf_fma(whole_sums(r, x, row, column), scales * r->quanta[row].scale,
                   r->resumes ? vf_load_upto(out, left) : vf_zero());
        if (!r->pauses) x += bias;
    }
    if (!r->pauses) {
        if (r->offsets) x += r->offsets[row];
        if (r->residual) x += vf_load_upto(r->residual + row * r->residual_stride + column, left);
        x = vf_max(vf_splat(r->least), x);
    }
    vf_store_upto(out, x, left);
}

static HG_INLINE void finish_results(const hg_results *results) {
    const hg_results r = *results;
    for (int64_t row = 0; row < r.rows; row++)
        for (int64_t column = 0; column < r.columns; column += VF_LANES) finish_vector(&r, row, column);
}
