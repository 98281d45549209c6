/* Weights into a kernel's panels. Include a vec header first. A lane is a column throughout. */
#pragma once

#include "gemm/cpu/gemm/drift.h"
#include "gemm/cpu/gemm/kernel.h"
#include "gemm/cpu/gemm/words.h"
#include "gemm/cpu/vec/math.h"

/* A panel takes a few lines from each row of a wide matrix, which the hardware does not foresee. */
enum { GATHER_AHEAD_ROWS = 16 };

/* Up to a vector of the `left` elements from `at`, which may be none. */
static HG_INLINE vf load_elements(const hg_matrix *from, int64_t at, int64_t left) {
    if (left <= 0) return vf_zero();
    if (from->type == HG_F32) return vf_load_upto((const float *)from->data + at, left);
    const uint16_t *halves = (const uint16_t *)from->data + at;
    uint16_t rest[VF_LANES] = {0};
    if (left < VF_LANES) halves = memcpy(rest, halves, left * sizeof *rest);
    return from->type == HG_F16 ? vf_load_f16(halves) : vf_load_bf16(halves);
}

static HG_INLINE void gather_transposed(const hg_matrix *from, int64_t row, int64_t column, float *to, int64_t width) {
    const int64_t rows = hg_min(VF_LANES, from->rows - row);
    vf square[VF_LANES];
    HG_UNROLL for (int i = 0; i < VF_LANES; i++) {
        square[i] =
            load_elements(from, (column + i) * from->column_stride + row, column + i < from->columns ? rows : 0);
    }
    vf_transpose(square);
    for (int i = 0; i < rows; i++) vf_store(to + (row + i) * width + column, square[i]);
}

static void gather(const hg_matrix *matrix, float *to, int64_t width) {
    const hg_matrix from = *matrix;
    if (from.column_stride == 1) {
        const int64_t element_bytes = from.type == HG_F32 ? sizeof(float) : sizeof(uint16_t);
        const char *upcoming = (const char *)from.data + GATHER_AHEAD_ROWS * from.row_stride * element_bytes;
        for (int64_t row = 0; row < from.rows; row++, upcoming += from.row_stride * element_bytes) {
            for (int64_t c = 0; c < width; c += VF_LANES) {
                __builtin_prefetch(upcoming + c * element_bytes, 0, 2);
                vf_store(to + row * width + c, load_elements(&from, row * from.row_stride + c, from.columns - c));
            }
        }
    } else if (from.row_stride == 1) {
        for (int64_t column = 0; column < width; column += VF_LANES)
            for (int64_t row = 0; row < from.rows; row += VF_LANES) gather_transposed(&from, row, column, to, width);
    } else {
        for (int64_t row = 0; row < from.rows; row++)
            for (int64_t c = 0; c < width; c++)
                to[row * width + c] =
                    c < from.columns ? hg_real_at(from.data, from.type, row * from.row_stride + c * from.column_stride)
                                     : 0;
    }
}

static void widen(const uint16_t *bf16, float *to, int64_t count) {
    for (int64_t at = 0; at < count; at += VF_LANES) vf_store(to + at, vf_load_bf16(bf16 + at));
}

static void narrow_bf16(const hg_panel *p) {
    for (int64_t word = 0; word < p->taps * p->block_words; word++) {
        for (int64_t c = 0; c < p->width; c += VF_LANES) {
            const float *from = p->from + word * p->depth * p->width + c;
            char *to = p->to + (word * p->width + c) * p->lane_bytes;
            vbits first = round_to_bf16(vf_load(from));
            if (p->depth == 1)
                store_narrowed(to, first, 2, VF_LANES);
            else
                store_narrowed(to, first | round_to_bf16(vf_load(from + p->width)) << 16, 4, VF_LANES);
        }
    }
}

/* The step that takes the largest of `count` rows to 127. It is NaN where a weight is not finite. */
static HG_INLINE vf weight_scales(const float *from, int64_t count, int64_t width) {
    vf largest = vf_zero(), poison = vf_zero();
    for (int64_t k = 0; k < count; k++) {
        largest = vf_max(largest, vf_abs(vf_load(from + k * width)));
        poison += vf_load(from + k * width) * 0.0f;
    }
    vf scales = largest / 127.0f;
    return vf_select(vf_less(scales, vf_splat(0x1p-120f)), vf_zero(), scales) + poison;
}

/* Rounds `words` words of one vector of columns, and returns each column's negated sum. */
static HG_INLINE vint quantise_weights(const hg_panel *p, const float *from, int64_t words, vf scales, drift *d,
                                       char *to) {
    const vmask is_usable = vf_less(vf_zero(), scales);
    const vf inverse = 1.0f / scales;
    vint negated_sums = {0};
    for (int64_t word = 0; word < words; word++, to += p->width * p->lane_bytes) {
        vbits packed = {0};
        for (int i = 0; i < p->depth; i++, from += p->width) {
            const vf weight = vf_load(from), aim = d->by ? drift_aim(d, weight) : weight;
            /* In this order, a drift that an earlier block made NaN gives a whole number too. */
            const vf bounded = vf_min(vf_max(aim * inverse, vf_splat(p->is_whole ? -128 : -127)), vf_splat(127));
            const vf steps = vf_select(is_usable, vf_round_small(bounded), vf_zero());
            if (d->by) drift_add(d, vf_fma(steps, scales, -weight));
            vint whole = __builtin_convertvector(steps, vint);
            negated_sums -= whole;
            packed |= ((vbits)whole & 0xff) << 8 * i;
        }
        if (p->depth == 2)
            store_narrowed(to, packed, 2, VF_LANES);
        else
            store_narrowed(to, packed, 4, VF_LANES);
    }
    return negated_sums;
}

static void narrow_int8(const hg_panel *p) {
    const int64_t words = p->taps * p->block_words;
    for (int64_t c = 0; c < p->width; c += VF_LANES) {
        vf scales = p->is_whole ? vf_splat(1) : weight_scales(p->from + c, words * p->depth, p->width);
        drift d;
        drift_begin(&d, p->compensation);
        vint negated_sums = quantise_weights(p, p->from + c, words, scales, &d, p->to + c * p->lane_bytes);
        vf_store(p->column_scales + c, scales);
        memcpy(p->negated_sums + c, &negated_sums, sizeof negated_sums);
    }
}

static void narrow_w8(const hg_panel *p) {
    const int64_t values = p->block_words * p->depth;
    for (int64_t c = 0; c < p->width; c += VF_LANES) {
        drift d;
        drift_begin(&d, p->compensation);
        for (int64_t block = 0; block < p->taps * p->blocks; block++) {
            char *headers = p->to + block * (HG_WORD_BYTES + p->block_words * p->lane_bytes) * p->width;
            const float *from = p->from + block * values * p->width + c;
            vf exact = weight_scales(from, values, p->width);
            /* Rounded up to bf16, so that no weight passes 127. */
            vbits scales = (vbits)vf_select(vf_is_nan(exact), exact, (vf)((vbits)exact + 0xffff)) & 0xffff0000u;
            vint negated_sums = quantise_weights(p, from, p->block_words, (vf)scales, &d,
                                                 headers + HG_WORD_BYTES * p->width + c * p->lane_bytes);
            store_narrowed(headers + c * HG_WORD_BYTES, scales | ((vbits)negated_sums & 0xffff), 4, VF_LANES);
        }
    }
}
