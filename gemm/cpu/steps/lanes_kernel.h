/* Norms, softmax and reductions. A row's elements lie side by side; columns are worked a vector of them at a time. */
#pragma once

#include <math.h>

#include "gemm/cpu/steps/kernels.h"
#include "gemm/cpu/vec/math.h"

/* Sums of floats are kept short: rows are cut into spans that are added in double, and columns into bands. */
enum { ROW_SPAN = 64 * 4 * VF_LANES, COLUMN_BAND = 32 };

typedef enum { TERM_PLAIN, TERM_SQUARE, TERM_EXP, TERM_LESSER_EXP, TERM_STORED_EXP, TERM_MAX, TERM_MIN } row_term;

static HG_INLINE float empty_fold(const row_term term) {
    return term == TERM_MAX ? -INFINITY : term == TERM_MIN ? INFINITY : 0;
}

static HG_INLINE vf combine(const row_term term, vf total, vf x) {
    return term == TERM_MAX ? vf_max_or_nan(total, x) : term == TERM_MIN ? vf_min_or_nan(total, x) : total + x;
}

/* The terms of a softmax but for the largest, whose 1 would round the others away from a logarithm of their sum. */
static HG_INLINE vf lesser_exp(vf lowered) {
    return vf_select(vf_equal(lowered, vf_zero()), vf_zero(), vf_exp_negative(lowered));
}

static HG_INLINE vf term_at(const row_term term, const float *x, float centre, float *out, int64_t at, int64_t left) {
    vf value = vf_load_upto(x + at, left);
    if (term == TERM_SQUARE) value = (value - centre) * (value - centre);
    if (term == TERM_EXP || term == TERM_STORED_EXP) value = vf_exp_negative(value - centre);
    if (term == TERM_LESSER_EXP) value = lesser_exp(value - centre);
    if (term == TERM_STORED_EXP) vf_store_upto(out + at, value, left);
    return left >= VF_LANES ? value : vf_select(vmask_first(left), value, vf_splat(empty_fold(term)));
}

/* Vector i always joins total i % 4, so terms of zero at the end change nothing. */
static HG_INLINE vf fold_span(const row_term term, const float *x, float centre, float *out, int64_t at, int64_t end) {
    vf totals[4];
    HG_UNROLL for (int i = 0; i < 4; i++) totals[i] = vf_splat(empty_fold(term));
    for (; end - at >= 4 * VF_LANES; at += 4 * VF_LANES)
        HG_UNROLL for (int i = 0; i < 4; i++) totals[i] =
            combine(term, totals[i], term_at(term, x, centre, out, at + i * VF_LANES, VF_LANES));
    for (int i = 0; at < end; i++, at += VF_LANES) {
        vf value = term_at(term, x, centre, out, at, end - at);
        HG_UNROLL for (int j = 0; j < 4; j++) if (i == j) totals[j] = combine(term, totals[j], value);
    }
    return combine(term, combine(term, totals[0], totals[1]), combine(term, totals[2], totals[3]));
}

static HG_INLINE double sum_row(const row_term term, const float *x, float centre, float *out, int64_t count) {
    double total = 0;
    for (int64_t at = 0; at < count; at += ROW_SPAN)
        total += vf_sum(fold_span(term, x, centre, out, at, hg_min(count, at + ROW_SPAN)));
    return total;
}

static HG_INLINE float largest_or_nan(vf x) {
    return vmask_all(vf_less_equal(x, vf_splat(INFINITY))) ? vf_largest(x) : NAN;
}

static double fold_row(hg_function fold, const float *x, int64_t count) {
    if (fold == HG_FN_ADD) return sum_row(TERM_PLAIN, x, 0, NULL, count);
    if (fold == HG_FN_MAX) return largest_or_nan(fold_span(TERM_MAX, x, 0, NULL, 0, count));
    return -largest_or_nan(-fold_span(TERM_MIN, x, 0, NULL, 0, count));
}

static HG_INLINE void fold_bands(const row_term term, const hg_strip s) {
    for (int64_t band = 0; band < s.rows; band += COLUMN_BAND) {
        for (int64_t i = 0, left = s.columns; left > 0; i += VF_LANES, left -= VF_LANES) {
            vf total = vf_splat(empty_fold(term));
            for (int64_t row = band; row < hg_min(s.rows, band + COLUMN_BAND); row++)
                total = combine(term, total, vf_load_upto(s.x + row * s.stride + i, left));
            vf_store_upto(s.out + i, band ? combine(term, vf_load_upto(s.out + i, left), total) : total, left);
        }
    }
}

static void fold_columns(hg_function fold, const hg_strip *strip) {
    if (fold == HG_FN_ADD)
        fold_bands(TERM_PLAIN, *strip);
    else if (fold == HG_FN_MAX)
        fold_bands(TERM_MAX, *strip);
    else
        fold_bands(TERM_MIN, *strip);
}

static HG_INLINE void norm_vector(const float *x, float *out, const float *scale, const float *shift, float mean,
                                  float factor, int64_t at, int64_t left) {
    vf value = (vf_load_upto(x + at, left) - mean) * factor;
    if (scale) value *= vf_load_upto(scale + at, left);
    if (shift) value += vf_load_upto(shift + at, left);
    vf_store_upto(out + at, value, left);
}

/* A few rows go through each pass together, so that one's sum across lanes overlaps the next one's loads. */
static void norm_rows(const hg_step *step, int64_t first, int64_t end) {
    enum { TOGETHER = 4 };
    const hg_norm_step norm = step->norm;
    const float *scale = step->in[HG_NORM_SCALE].data, *shift = step->in[HG_NORM_SHIFT].data;
    int64_t length = norm.lanes.length;
    double share = 1 / (double)length;
    for (; first < end; first += TOGETHER) {
        const float *x = (const float *)step->in[HG_NORM_X].data + first * length;
        float *out = (float *)step->out.data + first * length, means[TOGETHER] = {0}, factors[TOGETHER];
        int64_t rows = hg_min(TOGETHER, end - first);
        for (int64_t row = 0; row < rows && !norm.is_rms; row++)
            means[row] = (float)(share * sum_row(TERM_PLAIN, x + row * length, 0, NULL, length));
        for (int64_t row = 0; row < rows; row++) {
            double variance = share * sum_row(TERM_SQUARE, x + row * length, means[row], NULL, length);
            factors[row] = 1 / sqrtf((float)variance + norm.epsilon);
        }
        for (int64_t row = 0; row < rows; row++, x += length, out += length) {
            int64_t at = 0;
            for (; at + VF_LANES <= length; at += VF_LANES)
                norm_vector(x, out, scale, shift, means[row], factors[row], at, VF_LANES);
            if (at < length) norm_vector(x, out, scale, shift, means[row], factors[row], at, length - at);
        }
    }
}

static void column_moments(const hg_strip *strip, float *sums, float *squares) {
    enum { TOGETHER = 8 };
    const hg_strip s = *strip;
    for (int64_t first = 0; first < s.rows; first += TOGETHER) {
        for (int64_t i = 0, left = s.columns; left > 0; i += VF_LANES, left -= VF_LANES) {
            vf origin = vf_load_upto(s.x + i, left), sum = first ? vf_load_upto(sums + i, left) : vf_zero();
            vf square = first ? vf_load_upto(squares + i, left) : vf_zero();
            for (int64_t row = first; row < hg_min(s.rows, first + TOGETHER); row++) {
                vf distance = vf_load_upto(s.x + row * s.stride + i, left) - origin;
                sum += distance;
                square = vf_fma(distance, distance, square);
            }
            vf_store_upto(sums + i, sum, left);
            vf_store_upto(squares + i, square, left);
        }
    }
}

static void norm_columns(const hg_strip *strip, const float *means, const float *factors, const float *scale,
                         const float *shift) {
    const hg_strip s = *strip;
    for (int64_t row = 0; row < s.rows; row++) {
        float row_scale = scale ? scale[row] : 1, row_shift = shift ? shift[row] : 0;
        for (int64_t i = 0, left = s.columns; left > 0; i += VF_LANES, left -= VF_LANES) {
            vf distance = vf_load_upto(s.x + row * s.stride + i, left) - vf_load_upto(means + i, left);
            vf value = distance * vf_load_upto(factors + i, left) * row_scale + row_shift;
            vf_store_upto(s.out + row * s.stride + i, value, left);
        }
    }
}

static void softmax_rows(const hg_step *step, int64_t first, int64_t end) {
    int64_t length = step->softmax.lanes.length;
    for (int64_t row = first; row < end; row++) {
        const float *x = (const float *)step->in[0].data + row * length;
        float *out = (float *)step->out.data + row * length;
        float largest = vf_largest(fold_span(TERM_MAX, x, 0, NULL, 0, length));
        if (step->softmax.is_log) {
            double total = sum_row(TERM_EXP, x, largest, NULL, length);
            float log_total =
                (float)(total < 1.01 ? log1p(sum_row(TERM_LESSER_EXP, x, largest, NULL, length)) : log(total));
            for (int64_t i = 0; i < length; i += VF_LANES)
                vf_store_upto(out + i, (vf_load_upto(x + i, length - i) - largest) - log_total, length - i);
        } else {
            float share = 1 / (float)sum_row(TERM_STORED_EXP, x, largest, out, length);
            for (int64_t i = 0; i < length; i += VF_LANES)
                vf_store_upto(out + i, vf_load_upto(out + i, length - i) * share, length - i);
        }
    }
}

static void softmax_columns(const hg_strip *strip, bool is_log) {
    const hg_strip s = *strip;
    int64_t end = s.rows * s.stride;
    for (int64_t i = 0, left = s.columns; left > 0; i += VF_LANES, left -= VF_LANES) {
        vf largest = vf_splat(-INFINITY), total = vf_zero(), excess = vf_zero(), lesser = vf_zero();
        for (int64_t at = i; at < end; at += s.stride) largest = vf_max(largest, vf_load_upto(s.x + at, left));
        for (int64_t at = i; at < end; at += s.stride) {
            vf lowered = vf_load_upto(s.x + at, left) - largest, weight = vf_exp_negative(lowered);
            vf_store_upto(s.out + at, is_log ? lowered : weight, left);
            lesser += vf_select(vf_equal(lowered, vf_zero()), vf_zero(), weight);
            /* Kahan's sum. */
            vf term = weight - excess, next = total + term;
            excess = (next - total) - term;
            total = next;
        }
        vf share = is_log ? vf_splat(1) : 1.0f / total, offset = is_log ? vf_log(total) : vf_zero();
        /* The start of the series of log(1 + x). */
        if (is_log) offset = vf_select(vf_less(total, vf_splat(1.001f)), lesser - 0.5f * lesser * lesser, offset);
        for (int64_t at = i; at < end; at += s.stride)
            vf_store_upto(s.out + at, vf_load_upto(s.out + at, left) * share - offset, left);
    }
}
