/* A map's links in f32, and transposing. */
#pragma once

#include <math.h>

#include "gemm/cpu/steps/kernels.h"
#include "gemm/cpu/steps/scalar.h"
#include "gemm/cpu/vec/math.h"

static HG_INLINE vf truth(vmask mask) { return vf_select(mask, vf_splat(1), vf_zero()); }
static HG_INLINE vf is_set(vf x) { return vf_select(vf_equal(x, vf_zero()), vf_zero(), vf_splat(1)); }

/* For the functions that are too rare to have a vector form. */
static vf lane_by_lane(hg_function function, vf x, vf y) {
    for (int i = 0; i < VF_LANES; i++) x[i] = hg_rare_function(function, x[i], y[i]);
    return x;
}

static HG_INLINE vf power(vf x, vf y) {
    vmask is_square = vf_equal(y, vf_splat(2)), is_cube = vf_equal(y, vf_splat(3));
    vf multiplied = x * x * vf_select(is_cube, x, vf_splat(1));
    if (vmask_all(is_square | is_cube)) return multiplied;
    return vf_select(is_square | is_cube, multiplied, lane_by_lane(HG_FN_POW, x, y));
}

static HG_INLINE vf evaluate(const hg_function function, vf x, vf y) {
    switch (function) {
    case HG_FN_NEG: return -x;
    case HG_FN_ABS: return vf_abs(x);
    case HG_FN_SIGN: return vf_select(vf_less(vf_zero(), vf_abs(x)), vf_with_sign(vf_splat(1), x), x);
    case HG_FN_SQRT: return vf_sqrt(x);
    case HG_FN_EXP: return vf_exp(x);
    case HG_FN_LOG: return vf_log(x);
    case HG_FN_ERF: return vf_erf(x);
    case HG_FN_SOFTPLUS: return vf_softplus(x);
    case HG_FN_FLOOR: return vf_floor(x);
    case HG_FN_CEIL: return -vf_floor(-x);
    case HG_FN_ROUND: return vf_round(x);
    case HG_FN_NOT: return truth(vf_equal(x, vf_zero()));
    case HG_FN_IS_NAN: return truth(vf_is_nan(x));
    case HG_FN_ADD: return x + y;
    case HG_FN_SUB: return x - y;
    case HG_FN_MUL: return x * y;
    case HG_FN_DIV: return x / y;
    case HG_FN_POW: return power(x, y);
    case HG_FN_MIN: return vf_min_or_nan(x, y);
    case HG_FN_MAX: return vf_max_or_nan(x, y);
    case HG_FN_PRELU: return vf_select(vf_less(x, vf_zero()), x * y, x);
    case HG_FN_ELU: return vf_select(vf_less(x, vf_zero()), y * vf_expm1_negative(x), x);
    case HG_FN_EQUAL: return truth(vf_equal(x, y));
    case HG_FN_LESS: return truth(vf_less(x, y));
    case HG_FN_LESS_EQUAL: return truth(vf_less_equal(x, y));
    case HG_FN_AND: return is_set(x) * is_set(y);
    case HG_FN_OR: return vf_max(is_set(x), is_set(y));
    case HG_FN_XOR: return vf_abs(is_set(x) - is_set(y));
    case HG_FN_SIN:
    case HG_FN_COS:
    case HG_FN_FMOD:
    case HG_FN_MOD: return lane_by_lane(function, x, y);
    default: return vf_activate(function, x);
    }
}

static HG_INLINE float *view_row(const hg_tile_view *view, int64_t row) {
    return (float *)view->data + row * view->row_stride;
}

static HG_INLINE vf view_load(const float *row, int64_t step, int64_t column, int64_t left) {
    return step ? vf_load_upto(row + column, left) : vf_splat(*row);
}

/* Any function, at the price of a branch for each vector. */
static void link_any(const hg_link_tile *tile) {
    const hg_link_tile t = *tile;
    for (int64_t row = 0; row < t.rows; row++) {
        for (int64_t i = 0, left = t.columns; left > 0; i += VF_LANES, left -= VF_LANES) {
            vf x = view_load(view_row(&t.x, row), t.x.step, i, left), y = x;
            if (t.function >= HG_FN_FIRST_BINARY) y = view_load(view_row(&t.y, row), t.y.step, i, left);
            if (t.function == HG_FN_SELECT)
                x = vf_select(vf_equal(x, vf_zero()), view_load(view_row(&t.z, row), t.z.step, i, left), y);
            else
                x = evaluate(t.function, x, y);
            vf_store_upto(view_row(&t.out, row) + i, x, left);
        }
    }
}

/* The whole vectors of each row, for a constant function. Returns how many columns that covers. */
static HG_INLINE int64_t link_whole_vectors(const hg_link_tile *tile, const hg_function function) {
    const hg_link_tile t = *tile;
    int64_t whole = t.columns / VF_LANES * VF_LANES;
    for (int64_t row = 0; row < t.rows; row++) {
        const float *x = view_row(&t.x, row), *y = function < HG_FN_FIRST_BINARY ? x : view_row(&t.y, row);
        float *out = view_row(&t.out, row);
        if (function < HG_FN_FIRST_BINARY || t.y.step) {
            for (int64_t i = 0; i < whole; i += VF_LANES)
                vf_store(out + i, evaluate(function, vf_load(x + i), vf_load(y + i)));
        } else {
            vf same = vf_splat(*y);
            for (int64_t i = 0; i < whole; i += VF_LANES) vf_store(out + i, evaluate(function, vf_load(x + i), same));
        }
    }
    return whole;
}

static int64_t link_common(const hg_link_tile *tile) {
    switch (tile->function) {
    case HG_FN_RELU: return link_whole_vectors(tile, HG_FN_RELU);
    case HG_FN_RELU6: return link_whole_vectors(tile, HG_FN_RELU6);
    case HG_FN_GELU: return link_whole_vectors(tile, HG_FN_GELU);
    case HG_FN_GELU_TANH: return link_whole_vectors(tile, HG_FN_GELU_TANH);
    case HG_FN_SILU: return link_whole_vectors(tile, HG_FN_SILU);
    case HG_FN_HARD_SWISH: return link_whole_vectors(tile, HG_FN_HARD_SWISH);
    case HG_FN_SIGMOID: return link_whole_vectors(tile, HG_FN_SIGMOID);
    case HG_FN_TANH: return link_whole_vectors(tile, HG_FN_TANH);
    case HG_FN_ADD: return link_whole_vectors(tile, HG_FN_ADD);
    case HG_FN_SUB: return link_whole_vectors(tile, HG_FN_SUB);
    case HG_FN_MUL: return link_whole_vectors(tile, HG_FN_MUL);
    case HG_FN_DIV: return link_whole_vectors(tile, HG_FN_DIV);
    case HG_FN_MIN: return link_whole_vectors(tile, HG_FN_MIN);
    case HG_FN_MAX: return link_whole_vectors(tile, HG_FN_MAX);
    default: return 0;
    }
}

static void link_tile(const hg_link_tile *tile) {
    int64_t done = tile->x.step && tile->columns >= VF_LANES ? link_common(tile) : 0;
    if (done == tile->columns) return;
    hg_link_tile rest = *tile;
    rest.columns -= done;
    hg_tile_view *views[] = {&rest.out, &rest.x, &rest.y, &rest.z};
    for (size_t i = 0; i < HG_COUNT(views); i++)
        if (views[i]->step) views[i]->data = (float *)views[i]->data + done;
    link_any(&rest);
}

static HG_INLINE void transpose_square(float *to, int64_t to_stride, const float *from, int64_t from_stride,
                                       int64_t rows, int64_t columns) {
    vf square[VF_LANES];
    HG_UNROLL for (int i = 0; i < VF_LANES; i++) square[i] =
        i < columns ? vf_load_upto(from + i * from_stride, rows) : vf_zero();
    vf_transpose(square);
    HG_UNROLL for (int i = 0; i < VF_LANES; i++) if (i < rows) vf_store_upto(to + i * to_stride, square[i], columns);
}

static void transpose(float *to, int64_t to_stride, const float *from, int64_t from_stride, int64_t rows,
                      int64_t columns) {
    for (int64_t column = 0; column < columns; column += VF_LANES) {
        for (int64_t row = 0; row < rows; row += VF_LANES) {
            float *target = to + row * to_stride + column;
            const float *source = from + column * from_stride + row;
            if (rows - row >= VF_LANES && columns - column >= VF_LANES)
                transpose_square(target, to_stride, source, from_stride, VF_LANES, VF_LANES);
            else
                transpose_square(target, to_stride, source, from_stride, rows - row, columns - column);
        }
    }
}
