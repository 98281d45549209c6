/* The hg_gemm_routines of one vector width. Include a vec header first. */
#pragma once

#include "gemm/cpu/gemm/check/routines.h"
#include "gemm/cpu/gemm/grid_routines.h"
#include "gemm/cpu/gemm/pack_routines.h"
#include "gemm/cpu/gemm/row_routines.h"
#include "gemm/cpu/gemm/winograd_routines.h"

static HG_INLINE void activate_rows(hg_function function, float *data, int64_t stride, int64_t rows, int64_t columns) {
    enum { TOGETHER = 2 };
    for (int64_t row = 0; row < rows; row++, data += stride) {
        float *at = data, *end = data + columns;
        for (; end - at >= TOGETHER * VF_LANES; at += TOGETHER * VF_LANES) {
            vf x[TOGETHER];
            HG_UNROLL for (int i = 0; i < TOGETHER; i++) x[i] = vf_activate(function, vf_load(at + i * VF_LANES));
            HG_UNROLL for (int i = 0; i < TOGETHER; i++) vf_store(at + i * VF_LANES, x[i]);
        }
        for (; at < end; at += VF_LANES) vf_store_upto(at, vf_activate(function, vf_load_upto(at, end - at)), end - at);
    }
}

/* Those that follow the widest layers have a loop of their own. */
static void activate(hg_function function, float *data, int64_t stride, int64_t rows, int64_t columns) {
    switch (function) {
    case HG_FN_GELU: activate_rows(HG_FN_GELU, data, stride, rows, columns); break;
    case HG_FN_GELU_TANH: activate_rows(HG_FN_GELU_TANH, data, stride, rows, columns); break;
    case HG_FN_SILU: activate_rows(HG_FN_SILU, data, stride, rows, columns); break;
    case HG_FN_RELU6: activate_rows(HG_FN_RELU6, data, stride, rows, columns); break;
    case HG_FN_HARD_SWISH: activate_rows(HG_FN_HARD_SWISH, data, stride, rows, columns); break;
    default: activate_rows(function, data, stride, rows, columns); break;
    }
}

#define GEMM_ROUTINES                                                                                                  \
    {                                                                                                                  \
        .gather = gather, .widen = widen, .activate = activate, .measure = measure, .centre = centre,                  \
        .winograd_weights = winograd_weights, .winograd_input = winograd_input, .winograd_output = winograd_output,    \
        .fold = fold, .judge_wholes = judge_wholes, .judge_reals = judge_reals, .add_words = add_words,                \
        .weigh = weigh, .add_column = add_column, .stage_on_grid = stage_on_grid, .regrid = regrid,                    \
        .stage = {[HG_PRECISION_F32] = stage_f32,                                                                      \
                  [HG_PRECISION_BF16] = stage_bf16,                                                                    \
                  [HG_PRECISION_INT8] = stage_int8,                                                                    \
                  [HG_PRECISION_W8] = stage_w8},                                                                       \
        .narrow = {                                                                                                    \
            [HG_PRECISION_BF16] = narrow_bf16, [HG_PRECISION_INT8] = narrow_int8, [HG_PRECISION_W8] = narrow_w8},      \
    }
