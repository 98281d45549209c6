/* Attention, a block of keys at a time, with a running maximum and total for each query. Only one tile of queries has
 * its scores at once. Both products sum in the order of their index and blocks start at fixed keys, so a query's bits
 * depend neither on the other queries nor on hidden keys after its last. */
#pragma once

#include <float.h>
#include <math.h>

#include "gemm/cpu/steps/kernels.h"
#include "gemm/cpu/steps/map_kernel.h"

enum { PANEL_VECTORS = VF_REGISTERS / 8, PANEL = PANEL_VECTORS * VF_LANES };

/* c = a b, or c += a b. The rows of b and c are whole vectors. */
typedef struct {
    const float *a, *b;
    float *c;
    int64_t a_stride, b_stride, c_stride, depth;
    bool accumulates;
} product;

static HG_INLINE void product_tile(const product *p, const int rows, const int vectors) {
    vf sums[HG_QUERY_TILE][PANEL_VECTORS];
    const product t = *p;
    HG_UNROLL for (int r = 0; r < rows; r++) HG_UNROLL for (int v = 0; v < vectors; v++) sums[r][v] =
        t.accumulates ? vf_load(t.c + r * t.c_stride + v * VF_LANES) : vf_zero();
    for (int64_t k = 0; k < t.depth; k++) {
        vf b[PANEL_VECTORS];
        HG_UNROLL for (int v = 0; v < vectors; v++) b[v] = vf_load(t.b + k * t.b_stride + v * VF_LANES);
        HG_UNROLL for (int r = 0; r < rows; r++) {
            vf a = vf_splat(t.a[r * t.a_stride + k]);
            HG_UNROLL for (int v = 0; v < vectors; v++) sums[r][v] = vf_fma(a, b[v], sums[r][v]);
        }
    }
    HG_UNROLL for (int r = 0; r < rows; r++) HG_UNROLL for (int v = 0; v < vectors; v++)
        vf_store(t.c + r * t.c_stride + v * VF_LANES, sums[r][v]);
}

static HG_INLINE void product_rows(const product *p, const int rows, int64_t columns) {
    if (columns > PANEL - VF_LANES)
        product_tile(p, rows, PANEL_VECTORS);
    else if (PANEL_VECTORS > 2 && columns > 2 * VF_LANES)
        product_tile(p, rows, PANEL_VECTORS - 1);
    else if (PANEL_VECTORS > 2 && columns > VF_LANES)
        product_tile(p, rows, 2);
    else
        product_tile(p, rows, 1);
}

/* The first panel of `columns`. */
static void multiply(const product *p, int64_t rows, int64_t columns) {
    switch (rows) {
    case 1: product_rows(p, 1, columns); break;
    case 2: product_rows(p, 2, columns); break;
    case 3: product_rows(p, 3, columns); break;
    case 4: product_rows(p, 4, columns); break;
    case 5: product_rows(p, 5, columns); break;
    default: product_rows(p, HG_QUERY_TILE, columns);
    }
}

/* Gives a key's row, and cuts `count` to the keys that follow it in its page. */
static HG_INLINE const float *find_keys(const hg_key_rows *rows, int64_t key, int64_t *count) {
    if (!rows->pages) return rows->data + key * rows->stride;
    int64_t within = key % rows->page_keys;
    *count = hg_min(*count, rows->page_keys - within);
    return rows->data + rows->pages[key / rows->page_keys] * rows->page_stride + within * rows->stride;
}

/* Up to a panel of keys, as [depth][PANEL]. The rest of the last vector is zero: stale subnormals would be slow. */
static void pack_keys(const hg_attention_task *task, float *panel, int64_t first, int64_t count) {
    for (int64_t d = 0; d < task->depth && count % VF_LANES; d++)
        vf_store(panel + d * PANEL + count / VF_LANES * VF_LANES, vf_zero());
    for (int64_t done = 0, run; done < count; done += run) {
        run = count - done;
        const float *keys = find_keys(&task->keys, first + done, &run);
        transpose(panel + done, PANEL, keys, task->keys.stride, task->depth, run);
    }
}

static HG_INLINE int64_t value_width(const hg_attention_task *task) { return hg_round_up(task->value_depth, VF_LANES); }

static void pack_values(const hg_attention_task *task, int64_t first, int64_t count) {
    float *to = task->packed_values;
    for (int64_t done = 0, run, depth = task->value_depth; done < count; done += run) {
        run = count - done;
        const float *from = find_keys(&task->values, first + done, &run);
        for (int64_t key = 0, stride = task->values.stride; key < run; key++)
            for (int64_t i = 0; i < depth; i += VF_LANES, to += VF_LANES)
                vf_store(to, vf_load_upto(from + key * stride + i, depth - i));
    }
}

/* Some queries against some keys of a block. */
typedef struct {
    int64_t first_query, rows, first_key, keys;
    bool is_packed; /* a block that serves one tile is not worth packing ahead */
    _Alignas(64) float scores[HG_QUERY_TILE][HG_KEY_BLOCK];
} score_tile;

static void score_keys(const hg_attention_task *task, score_tile *tile) {
    product p = {.a = task->scaled_queries + tile->first_query * task->depth,
                 .a_stride = task->depth,
                 .b_stride = PANEL,
                 .c_stride = HG_KEY_BLOCK,
                 .depth = task->depth};
    for (int64_t key = 0; key < tile->keys; key += PANEL) {
        if (!tile->is_packed)
            pack_keys(task, task->packed_keys, tile->first_key + key, hg_min(PANEL, tile->keys - key));
        p.b = task->packed_keys + (tile->is_packed ? key * task->depth : 0);
        p.c = &tile->scores[0][key];
        multiply(&p, tile->rows, tile->keys - key);
    }
}

/* Adds the mask, hides all but the first `seen` of `count` scores, and gives the largest. */
static HG_INLINE float mask_scores(float *scores, const float *mask, int64_t mask_step, int64_t seen, int64_t count) {
    if (mask && mask_step != 1) {
        for (int64_t i = 0; i < seen; i++) scores[i] += mask[i * mask_step];
        mask = NULL;
    }
    vf largest = vf_splat(-INFINITY);
    int64_t i = 0;
    for (; i + VF_LANES <= seen; i += VF_LANES) {
        vf score = vf_load(scores + i);
        if (mask) vf_store(scores + i, score += vf_load(mask + i));
        largest = vf_max(score, largest);
    }
    for (; i < count; i += VF_LANES) {
        int64_t left = hg_max(0, seen - i);
        vf score = vf_load(scores + i);
        if (mask && left) score += vf_load_first(mask + i, left);
        score = vf_select(vmask_first(left), score, vf_splat(-INFINITY));
        vf_store(scores + i, score);
        largest = vf_max(score, largest);
    }
    return vf_largest(largest);
}

/* Weights this small change no sum, and their products would be subnormal. */
static HG_INLINE vf weight_of(vf lowered) { return vf_exp_above(lowered, -60); }

static void weigh_scores(const hg_attention_task *task, score_tile *tile) {
    hg_query *queries = task->queries + tile->first_query;
    int64_t keys = tile->keys, width = value_width(task);
    float largest[HG_QUERY_TILE];
    for (int64_t r = 0; r < tile->rows; r++) {
        const float *mask = queries[r].mask ? queries[r].mask + tile->first_key * task->mask_step : NULL;
        float own =
            mask_scores(tile->scores[r], mask, task->mask_step, hg_min(keys, queries[r].keys - tile->first_key), keys);
        largest[r] = own > queries[r].largest ? own : queries[r].largest;
    }
    for (int64_t r = 0; r < tile->rows; r++) {
        vf total = vf_zero();
        for (int64_t i = 0; i < keys; i += VF_LANES) {
            vf weight = weight_of(vf_load(&tile->scores[r][i]) - largest[r]);
            vf_store(&tile->scores[r][i], weight);
            total += weight;
        }
        if (tile->first_key > 0 && largest[r] > queries[r].largest) {
            vf decay = weight_of(vf_splat(queries[r].largest - largest[r]));
            float *sums = task->sums + (tile->first_query + r) * width;
            for (int64_t i = 0; i < width; i += VF_LANES) vf_store(sums + i, vf_load(sums + i) * decay);
            queries[r].total *= decay[0];
        }
        queries[r].largest = largest[r];
        queries[r].total += vf_sum(total);
    }
}

static void add_values(const hg_attention_task *task, const score_tile *tile) {
    int64_t width = value_width(task);
    bool is_in_place = !tile->is_packed && width == task->value_depth;
    if (!tile->is_packed && !is_in_place) pack_values(task, tile->first_key, tile->keys);
    product p = {.a_stride = HG_KEY_BLOCK, .b_stride = is_in_place ? task->values.stride : width, .c_stride = width};
    for (int64_t key = 0; key < tile->keys; key += p.depth) {
        p.depth = tile->keys - key;
        p.a = &tile->scores[0][key];
        p.accumulates = tile->first_key + key > 0;
        const float *values =
            is_in_place ? find_keys(&task->values, tile->first_key + key, &p.depth) : task->packed_values;
        for (int64_t column = 0; column < width; column += PANEL) {
            p.b = values + column;
            p.c = task->sums + tile->first_query * width + column;
            multiply(&p, tile->rows, width - column);
        }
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
    int64_t depth = task->depth;
    for (int64_t i = 0; i < task->count; i++) {
        hg_query *query = &task->queries[i];
        if (query->mask && task->mask_step == 1)
            query->keys =
                i > 0 && query[-1].mask == query->mask ? query[-1].keys : unhidden_keys(query->mask, query->keys);
        /* Not -inf, which would turn a block of hidden keys into NaN. */
        query->largest = -FLT_MAX;
        query->total = 0;
        const float *from = query->q;
        float *to = task->scaled_queries + i * depth, scale = task->scale;
        for (int64_t d = 0; d < depth; d += VF_LANES)
            vf_store_upto(to + d, vf_load_upto(from + d, depth - d) * scale, depth - d);
    }
}

static void finish_queries(const hg_attention_task *task) {
    int64_t depth = task->value_depth, width = value_width(task);
    for (int64_t i = 0; i < task->count; i++) {
        const hg_query query = task->queries[i];
        bool is_zero = query.keys == 0 || (task->zeroes_nan_rows && !(query.total > 0));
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

static void attend(const hg_attention_task *task) {
    begin_queries(task);
    score_tile tile;
    tile.is_packed = task->count > HG_QUERY_TILE;
    int64_t keys = most_keys(task->queries, task->count);
    for (tile.first_key = 0; tile.first_key < keys; tile.first_key += HG_KEY_BLOCK) {
        int64_t block = hg_min(HG_KEY_BLOCK, keys - tile.first_key);
        if (tile.is_packed) {
            for (int64_t key = 0; key < block; key += PANEL)
                pack_keys(task, task->packed_keys + key * task->depth, tile.first_key + key,
                          hg_min(PANEL, block - key));
            pack_values(task, tile.first_key, block);
        }
        for (tile.first_query = 0; tile.first_query < task->count; tile.first_query += HG_QUERY_TILE) {
            tile.rows = hg_min(HG_QUERY_TILE, task->count - tile.first_query);
            tile.keys = hg_min(block, most_keys(task->queries + tile.first_query, tile.rows) - tile.first_key);
            if (tile.keys <= 0) continue;
            score_keys(task, &tile);
            weigh_scores(task, &tile);
            add_values(task, &tile);
        }
    }
    finish_queries(task);
}
