/* Attention's operands on their way into words, and its results on their way out. Include a vec header and a *_words.h
 * first.
 *
 * In fixed point each channel of a head's keys has its own step and origin. The steps go into the queries, which then
 * get a scale each, and the origins move all of a query's scores alike. Values have a step and a middle likewise. */
#pragma once

#include <float.h>

#include "gemm/cpu/gemm/words.h"
#include "gemm/cpu/steps/attention/task.h"
#include "gemm/cpu/vec/math.h"

/* A tile is so many keys, or channels of the values, against a panel of queries. */
enum { PANEL_TILE_ROWS = VF_REGISTERS > 16 && VF_LANES > 4 ? 8 : 4, BLOCK_WORDS = HG_KEY_BLOCK / WORD_ELEMENTS };

static HG_INLINE bool is_fixed_point(void) { return fixed_reach(1) > 0; }
static HG_INLINE int64_t words_in(int64_t elements) { return hg_divide_up(elements, WORD_ELEMENTS); }
static HG_INLINE int64_t whole_vectors(int64_t floats) { return hg_round_up(floats, VF_LANES); }
static HG_INLINE int64_t key_words(const hg_attention_task *task) { return whole_vectors(task->depth) / WORD_ELEMENTS; }

/* The last of `count` rows stands in for those past it. */
static HG_INLINE float *row_upto(hg_head_rows rows, int64_t row, int64_t count) {
    return rows.data + hg_min(row, count - 1) * rows.stride;
}

/* Walks down one vector of channels, and stays at the last row. */
typedef struct {
    const float *at, *last;
    int64_t stride;
} row_walk;

static HG_INLINE row_walk walk_rows(hg_head_rows rows, int64_t first, int64_t end, int64_t channel) {
    return (row_walk){rows.data + first * rows.stride + channel, rows.data + (end - 1) * rows.stride + channel,
                      rows.stride};
}

static HG_INLINE vf next_row(row_walk *walk, int64_t left) {
    const vf x = vf_load_upto(walk->at, left);
    walk->at += walk->at == walk->last ? 0 : walk->stride;
    return x;
}

/* Scores are in powers of two. The lowest float, which masks are made of, must stay finite. */
static HG_INLINE vf mask_in_bits(vf mask) {
    const vf bits = vf_max(vf_splat(-FLT_MAX), mask * (float)M_LOG2E);
    return vf_select(vf_equal(mask, vf_splat(-INFINITY)), mask, vf_min(vf_splat(FLT_MAX), bits));
}

/* A hidden key's score is replaced, since it may be NaN. */
static HG_INLINE vf masked(vf score, vf bits) {
    return vf_select(vf_less_equal(bits, vf_splat(-FLT_MAX)), bits, score + bits);
}

/* Up to a vector of a mask's row, from `key` on. */
static HG_INLINE vf load_mask(const float *row, int64_t step, int64_t key, int64_t left) {
    if (step == 1) return vf_load_upto(row + key, left);
    vf mask = vf_zero();
    for (int i = 0; i < hg_min(left, VF_LANES); i++) mask[i] = row[(key + i) * step];
    return mask;
}

/* The keys up to the last that a mask does not hide from some of these queries. If it hides all, all count alike. */
static int64_t unhidden_keys(const hg_attention_task *task, int64_t first, int64_t count) {
    const hg_attention_rows *rows = &task->rows;
    int64_t most = 0;
    for (int64_t i = rows->mask.stride ? count : 1; i-- > 0 && most < rows->keys;) {
        const float *mask = row_upto(rows->mask, first + i, rows->queries);
        int64_t end = rows->keys;
        while (end >= VF_LANES && vmask_all(vf_less_equal(vf_load(mask + end - VF_LANES), vf_splat(-FLT_MAX))))
            end -= VF_LANES;
        while (end > 0 && mask[end - 1] <= -FLT_MAX) end--;
        most = hg_max(most, end ? end : rows->keys);
    }
    return most;
}

/* Of a vector of channels. The mean is NaN if any value is not finite. */
typedef struct {
    vf low, high, mean;
} channel_spread;

static HG_INLINE channel_spread spread_of(hg_head_rows rows, int64_t count, int64_t at, int64_t left) {
    enum { TOGETHER = 4 };
    row_walk walk = walk_rows(rows, 0, count, at);
    vf low = vf_splat(FLT_MAX), high = -low, sum = vf_zero();
    for (int64_t row = 0; row < count; row += TOGETHER) {
        vf x[TOGETHER];
        HG_UNROLL for (int i = 0; i < TOGETHER; i++) x[i] = next_row(&walk, left);
        low = vf_min(low, vf_min(vf_min(x[0], x[1]), vf_min(x[2], x[3])));
        high = vf_max(high, vf_max(vf_max(x[0], x[1]), vf_max(x[2], x[3])));
        sum += (x[0] + x[1]) + (x[2] + x[3]);
    }
    return (channel_spread){low, high, vf_fma(sum, vf_zero(), sum / (float)hg_round_up(count, TOGETHER))};
}

/* A hidden value that is not finite makes NaN, unless it is skipped. Where queries hide different keys, that would
 * depend on which share a panel, and so on the threads. In fixed point it reaches them all through its scale. */
static bool can_skip_keys(const hg_attention_task *task) {
    const hg_attention_rows *rows = &task->rows;
    if (!rows->mask.data || task->mask_step != 1) return false;
    if (!rows->mask.stride || is_fixed_point()) return true;
    vf poison = vf_zero();
    for (int64_t at = 0; at < task->value_depth; at += VF_LANES)
        poison += spread_of(rows->v, rows->keys, at, task->value_depth - at).mean * 0.0f;
    return vmask_all(vf_equal(poison, vf_zero()));
}

static HG_INLINE vf inverse_of(vf step) {
    return vf_select(vf_less(step, vf_splat(0x1p-120f)), vf_zero(), 1.0f / step);
}

/* Values are measured from their mean, which is then what the weights that round to zero still bring. */
static void measure_channels(const hg_attention_task *task) {
    const hg_attention_rows *rows = &task->rows;
    const hg_attention_buffers *b = &task->buffers;
    for (int64_t at = 0; at < task->depth; at += VF_LANES) {
        const channel_spread s = spread_of(rows->k, rows->keys, at, task->depth - at);
        vf_store(b->key_lows + at, s.low);
        vf_store(b->key_steps + at, vf_fma(s.mean, vf_zero(), (s.high - s.low) / (2 * fixed_reach(task->depth))));
    }
    for (int64_t at = 0; at < task->value_depth; at += VF_LANES) {
        const channel_spread s = spread_of(rows->v, rows->keys, at, task->value_depth - at);
        vf_store(b->value_middles + at, s.mean);
        vf_store(b->value_steps + at, vf_max(s.high - s.mean, s.mean - s.low) / fixed_reach(HG_KEY_BLOCK));
    }
}

/* Rows from `first`, one to a lane, as a vector for each of the channels from `at`. */
static HG_INLINE void load_turned(hg_head_rows rows, int64_t first, int64_t count, int64_t at, int64_t left, vf factors,
                                  vf square[VF_LANES]) {
    if (first + VF_LANES <= count && left >= VF_LANES) {
        const float *row = rows.data + first * rows.stride + at;
        HG_UNROLL for (int i = 0; i < VF_LANES; i++, row += rows.stride) square[i] = vf_load(row) * factors;
    } else {
        row_walk walk = walk_rows(rows, first, count, at);
        HG_UNROLL for (int i = 0; i < VF_LANES; i++) square[i] = next_row(&walk, left) * factors;
    }
    vf_transpose(square);
}

/* A vector of queries from `first`, as words that lie `stride` vectors apart. */
static void pack_queries(const hg_attention_task *task, int64_t first, vf *to, int64_t stride) {
    const hg_attention_buffers *b = &task->buffers;
    vf *turned = (vf *)b->turned, peak = vf_zero(), poison = vf_zero(), inverse = vf_splat(1);
    for (int64_t at = 0; at < task->depth; at += VF_LANES) {
        vf square[VF_LANES], factors = vf_splat(task->scale * (float)M_LOG2E);
        if (is_fixed_point()) factors *= vf_load(b->key_steps + at);
        load_turned(task->rows.q, first, task->rows.queries, at, task->depth - at, factors, square);
        HG_UNROLL for (int i = 0; i < VF_LANES; i++) {
            turned[at + i] = square[i];
            peak = vf_max(peak, vf_abs(square[i]));
            poison = vf_fma(square[i], vf_zero(), poison);
        }
    }
    if (is_fixed_point()) {
        const vf step = peak / fixed_reach(task->depth);
        vf_store(b->scales + first, step + poison);
        inverse = inverse_of(step);
    }
    for (int64_t word = 0, words = words_in(task->depth); word < words; word++) {
        vf parts[WORD_ELEMENTS];
        HG_UNROLL for (int i = 0; i < WORD_ELEMENTS; i++) parts[i] = turned[word * WORD_ELEMENTS + i] * inverse;
        to[word * stride] = words_across(parts, true);
    }
}

/* `count` keys from `first`, as [key][key_words], filled up to whole tiles. */
static void pack_keys(const hg_attention_task *task, int64_t first, int64_t count, float *block) {
    enum { ELEMENT_BYTES = sizeof(float) / WORD_ELEMENTS };
    const hg_attention_buffers *b = &task->buffers;
    const int64_t stride = key_words(task), end = hg_round_up(count, PANEL_TILE_ROWS);
    for (int64_t at = 0, left = task->depth; left > 0; at += VF_LANES, left -= VF_LANES) {
        const vf low = is_fixed_point() ? vf_load(b->key_lows + at) : vf_zero();
        const vf inverse = is_fixed_point() ? inverse_of(vf_load(b->key_steps + at)) : vf_zero();
        float *to = block + at / WORD_ELEMENTS;
        row_walk walk = walk_rows(task->rows.k, first, first + count, at);
        for (int64_t key = 0; key < end; key++, to += stride) {
            const vf x = next_row(&walk, left);
            store_narrowed((char *)to, as_elements(is_fixed_point() ? (x - low) * inverse : x), ELEMENT_BYTES,
                           VF_LANES);
        }
    }
}

/* Their values, as [vector of channels][BLOCK_WORDS] vectors. */
static void pack_values(const hg_attention_task *task, int64_t first, int64_t count, float *block) {
    const hg_attention_buffers *b = &task->buffers;
    for (int64_t at = 0, left = task->value_depth; left > 0; at += VF_LANES, left -= VF_LANES) {
        const vf middle = is_fixed_point() ? vf_load(b->value_middles + at) : vf_zero();
        const vf inverse = is_fixed_point() ? inverse_of(vf_load(b->value_steps + at)) : vf_zero();
        vf *to = (vf *)(block + at * BLOCK_WORDS);
        row_walk walk = walk_rows(task->rows.v, first, first + count, at);
        for (int64_t key = 0; key < count; key += WORD_ELEMENTS) {
            vf parts[WORD_ELEMENTS];
            HG_UNROLL for (int i = 0; i < WORD_ELEMENTS; i++) {
                const vf x = next_row(&walk, left);
                parts[i] = is_fixed_point() ? (x - middle) * inverse : x;
            }
            *to++ = words_across(parts, true);
        }
    }
}

/* Writes the outputs of a vector of queries from `first`, whose sums lie `stride` vectors apart. */
static void unpack_sums(const hg_attention_task *task, int64_t first, const vf *sums, int64_t stride) {
    const hg_attention_buffers *b = &task->buffers;
    const hg_head_rows out = task->rows.out;
    const float *totals = b->totals + first;
    const vf shares = 1.0f / vf_load(totals);
    const int64_t count = hg_min(VF_LANES, task->rows.queries - first);
    for (int64_t at = 0, left = task->value_depth; left > 0; at += VF_LANES, left -= VF_LANES) {
        const vf step = is_fixed_point() ? vf_load(b->value_steps + at) : vf_zero();
        const vf middle = is_fixed_point() ? vf_load(b->value_middles + at) : vf_zero();
        vf square[VF_LANES];
        HG_UNROLL for (int i = 0; i < VF_LANES; i++, sums += stride) square[i] = *sums * shares;
        vf_transpose(square);
        float *row = out.data + first * out.stride + at;
        HG_UNROLL for (int i = 0; i < VF_LANES; i++, row += out.stride) {
            if (i < count) vf_store_upto(row, is_fixed_point() ? vf_fma(square[i], step, middle) : square[i], left);
        }
    }
    for (int64_t i = 0; i < count && task->zeroes_nan_rows; i++)
        if (!(totals[i] > 0)) memset(out.data + (first + i) * out.stride, 0, task->value_depth * sizeof(float));
}
