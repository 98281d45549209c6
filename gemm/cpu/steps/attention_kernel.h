/* Attention, a block of keys at a time, with a running maximum and total for each query. Only one tile of queries has
 * its scores at once. Both products sum in the order of their index and blocks start at fixed keys, so a query's bits
 * depend neither on the other queries nor on hidden keys after its last. */
#pragma once

#include <float.h>
#include <math.h>

#include "gemm/cpu/steps/attention_products.h"
#include "gemm/cpu/vec/math.h"

/* Some queries against some keys of a block. */
typedef struct {
    int64_t first_query, rows, first_key, keys;
    bool is_packed; /* a block that serves one tile is not worth packing ahead */
    _Alignas(64) float scores[HG_QUERY_TILE][HG_KEY_BLOCK];
} score_tile;

static void score_keys(const hg_attention_task *task, score_tile *tile) {
    int64_t words = words_in(task->depth);
    product p = {.a = task->scaled_queries + tile->first_query * words,
                 .a_stride = words,
                 .b_stride = PANEL,
                 .c_stride = HG_KEY_BLOCK,
                 .depth = words};
    for (int64_t key = 0; key < tile->keys; key += PANEL) {
        if (!tile->is_packed)
            pack_keys(task, task->packed_keys, tile->first_key + key, hg_min(PANEL, tile->keys - key));
        p.b = task->packed_keys + (tile->is_packed ? key * words : 0);
        p.c = &tile->scores[0][key];
        multiply(&p, tile->rows, tile->keys - key);
    }
}

/* Adds the mask to a vector of scores, and hides all but the first `seen` of them. */
static HG_INLINE vf mask_vector(float *scores, const float *mask, int64_t at, int64_t seen) {
    vf score = vf_load(scores + at);
    if (mask && seen > 0) score += vf_load_upto(mask + at, seen);
    if (seen < VF_LANES) score = vf_select(vmask_first(hg_max(seen, 0)), score, vf_splat(-INFINITY));
    if (mask || seen < VF_LANES) vf_store(scores + at, score);
    return score;
}

/* Gives the largest score of each row. Here and below, rows take turns so that one's latency hides in the others'. */
static HG_INLINE void mask_rows(const hg_attention_task *task, score_tile *tile, int64_t first, const int rows,
                                float *largest) {
    const hg_query *queries = task->queries + tile->first_query + first;
    const float *masks[HG_QUERY_TILE];
    vf tops[HG_QUERY_TILE];
    int64_t keys = tile->keys, seen_by_all = keys, at = 0;
    HG_UNROLL for (int r = 0; r < rows; r++) {
        masks[r] = queries[r].mask && task->mask_step == 1 ? queries[r].mask + tile->first_key : NULL;
        tops[r] = vf_splat(queries[r].largest);
        seen_by_all = hg_min(seen_by_all, queries[r].keys - tile->first_key);
    }
    for (; at + VF_LANES <= seen_by_all; at += VF_LANES)
        HG_UNROLL for (int r = 0; r < rows; r++) tops[r] =
            vf_max(mask_vector(tile->scores[first + r], masks[r], at, VF_LANES), tops[r]);
    for (; at < keys; at += VF_LANES) {
        HG_UNROLL for (int r = 0; r < rows; r++) {
            int64_t seen = queries[r].keys - tile->first_key - at;
            tops[r] = vf_max(mask_vector(tile->scores[first + r], masks[r], at, seen), tops[r]);
        }
    }
    HG_UNROLL for (int r = 0; r < rows; r++) largest[r] = vf_largest(tops[r]);
}

/* exp(lowered), but zero where that changes no sum and its products would be subnormal. Rounding the exponent costs
 * no more than lowering it did. */
static HG_INLINE vf weight_of(vf lowered) {
    vf exponent = lowered * (float)M_LOG2E, least = vf_splat(-90);
    return vf_select(vf_less(exponent, least), vf_zero(), vf_exp2_normal(vf_max(least, exponent)));
}

/* Brings what earlier blocks gave a query to the scale of a larger score. */
static void lower_sums(const hg_attention_task *task, int64_t index, float largest) {
    hg_query *query = &task->queries[index];
    vf decay = weight_of(vf_splat(query->largest - largest));
    float *sums = task->sums + index * value_width(task);
    for (int64_t i = 0; i < task->value_depth; i += VF_LANES) vf_store(sums + i, vf_load(sums + i) * decay);
    query->total *= decay[0];
}

static HG_INLINE void weigh_rows(const hg_attention_task *task, score_tile *tile, int64_t first, const int rows) {
    float largest[HG_QUERY_TILE];
    vf totals[HG_QUERY_TILE];
    mask_rows(task, tile, first, rows, largest);
    for (int r = 0; r < rows && tile->first_key > 0; r++) lower_sums(task, tile->first_query + first + r, largest[r]);
    HG_UNROLL for (int r = 0; r < rows; r++) totals[r] = vf_zero();
    for (int64_t at = 0, keys = tile->keys; at < keys; at += VF_LANES) {
        HG_UNROLL for (int r = 0; r < rows; r++) {
            vf weight = weight_of(vf_load(&tile->scores[first + r][at]) - largest[r]);
            vf_store(&tile->scores[first + r][at], weight);
            totals[r] += weight;
        }
    }
    hg_query *queries = task->queries + tile->first_query + first;
    HG_UNROLL for (int r = 0; r < rows; r++) {
        queries[r].largest = largest[r];
        queries[r].total += vf_sum(totals[r]);
    }
}

static void weigh_scores(const hg_attention_task *task, score_tile *tile) {
    for (int64_t r = 0; r < tile->rows && task->mask_step != 1; r++) {
        const float *mask = task->queries[tile->first_query + r].mask;
        for (int64_t i = 0; mask && i < tile->keys; i++)
            tile->scores[r][i] += mask[(tile->first_key + i) * task->mask_step];
    }
    if (tile->rows == HG_QUERY_TILE)
        weigh_rows(task, tile, 0, HG_QUERY_TILE);
    else
        for (int64_t r = 0; r < tile->rows; r++) weigh_rows(task, tile, r, 1);
}

static void add_values(const hg_attention_task *task, score_tile *tile) {
    int64_t width = value_width(task), words = words_in(tile->keys);
    bool is_in_place = WORD_ELEMENTS == 1 && !tile->is_packed && width == task->value_depth;
    if (!tile->is_packed && !is_in_place) pack_values(task, tile->first_key, tile->keys);
    for (int64_t r = 0; r < tile->rows && WORD_ELEMENTS > 1; r++)
        pack_row(tile->scores[r], tile->scores[r], hg_round_up(tile->keys, VF_LANES), 1);
    product p = {.a = tile->scores[0],
                 .a_stride = HG_KEY_BLOCK,
                 .b_stride = is_in_place ? task->values.stride : width,
                 .c_stride = width,
                 .depth = words,
                 .accumulates = tile->first_key > 0};
    const float *values = is_in_place ? task->values.data + tile->first_key * p.b_stride : task->packed_values;
    for (int64_t column = 0; column < width; column += PANEL) {
        p.b = values + column;
        p.c = task->sums + tile->first_query * width + column;
        multiply(&p, tile->rows, width - column);
    }
}

/* The keys up to the last that a mask does not hide. If it hides all, all count alike. */
static int64_t unhidden_keys(const float *mask, int64_t keys) {
    int64_t end = keys;
    while (end >= VF_LANES && vmask_all(vf_less_equal(vf_load(mask + end - VF_LANES), vf_splat(-FLT_MAX))))
        end -= VF_LANES;
    while (end > 0 && mask[end - 1] <= -FLT_MAX) end--;
    return end ? end : keys;
}

static void begin_queries(const hg_attention_task *task) {
    for (int64_t i = 0; i < task->count; i++) {
        hg_query *query = &task->queries[i];
        if (query->mask && task->mask_step == 1)
            query->keys =
                i > 0 && query[-1].mask == query->mask ? query[-1].keys : unhidden_keys(query->mask, query->keys);
        /* Not -inf, which would turn a block of hidden keys into NaN. */
        query->largest = -FLT_MAX;
        query->total = 0;
        pack_row(task->scaled_queries + i * words_in(task->depth), query->q, task->depth, task->scale);
    }
}

static void finish_queries(const hg_attention_task *task) {
    int64_t depth = task->value_depth, width = value_width(task);
    for (int64_t i = 0; i < task->count; i++) {
        const hg_query query = task->queries[i];
        bool is_zero = task->zeroes_nan_rows && !(query.total > 0);
        const float *sums = task->sums + i * width, share = 1 / query.total;
        for (int64_t d = 0; d < depth; d += VF_LANES)
            vf_store_upto(query.out + d, is_zero ? vf_zero() : vf_load(sums + d) * share, depth - d);
    }
}

static int64_t most_keys(const hg_query *queries, int64_t count) {
    int64_t keys = 0;
    for (int64_t i = 0; i < count; i++) keys = hg_max(keys, queries[i].keys);
    return keys;
}

static HG_INLINE void prefetch_row(const float *row, int64_t count) {
    for (int64_t i = 0; i < count; i += HG_WIDEST_VECTOR) __builtin_prefetch(row + i, 0, 2);
}

/* A head's rows are short and far apart, which the processor does not foresee. Each tile asks for its share of the
 * next block, or of the next task's first. It must be inlined: GCC drops calls of a function that only prefetches. */
static HG_INLINE void prefetch_share(const hg_attention_task *task, const score_tile *tile, int64_t keys,
                                     int64_t share) {
    const hg_next_task *next = &task->next;
    int64_t start = tile->first_key + HG_KEY_BLOCK;
    bool is_last = start >= keys;
    if (is_last && !next->keys) return;
    const float *key_rows = is_last ? next->keys : task->keys.data + start * task->keys.stride;
    const float *value_rows = is_last ? next->values : task->values.data + start * task->values.stride;
    int64_t first = tile->first_query / HG_QUERY_TILE * share;
    int64_t end = hg_min(first + share, hg_min(HG_KEY_BLOCK, is_last ? keys : keys - start));
    for (int64_t key = first; key < end; key++) {
        prefetch_row(key_rows + key * task->keys.stride, task->depth);
        prefetch_row(value_rows + key * task->values.stride, task->value_depth);
    }
    for (int64_t r = 0; r < tile->rows && is_last; r++) {
        const hg_query *query = &task->queries[tile->first_query + r];
        prefetch_row(query->q + next->query_distance, task->depth);
        prefetch_row(query->out, task->value_depth);
    }
}

static void attend(const hg_attention_task *task) {
    begin_queries(task);
    score_tile tile;
    tile.is_packed = task->count > HG_QUERY_TILE;
    int64_t keys = most_keys(task->queries, task->count);
    int64_t share = hg_divide_up(hg_min(keys, HG_KEY_BLOCK), hg_divide_up(task->count, HG_QUERY_TILE));
    for (tile.first_key = 0; tile.first_key < keys; tile.first_key += HG_KEY_BLOCK) {
        int64_t block = hg_min(HG_KEY_BLOCK, keys - tile.first_key);
        if (tile.is_packed) {
            for (int64_t key = 0; key < block; key += PANEL)
                pack_keys(task, task->packed_keys + key * words_in(task->depth), tile.first_key + key,
                          hg_min(PANEL, block - key));
            pack_values(task, tile.first_key, block);
        }
        for (tile.first_query = 0; tile.first_query < task->count; tile.first_query += HG_QUERY_TILE) {
            tile.rows = hg_min(HG_QUERY_TILE, task->count - tile.first_query);
            tile.keys = hg_min(block, most_keys(task->queries + tile.first_query, tile.rows) - tile.first_key);
            if (tile.is_packed) prefetch_share(task, &tile, keys, share);
            if (tile.keys <= 0) continue;
            score_keys(task, &tile);
            weigh_scores(task, &tile);
            add_values(task, &tile);
        }
    }
    finish_queries(task);
}
