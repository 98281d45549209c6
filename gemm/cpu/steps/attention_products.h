/* Attention's two products, and the packing of their operands. Include a vec header and a *_words.h first. */
#pragma once

#include "gemm/cpu/steps/kernels.h"

enum { PANEL_VECTORS = VF_REGISTERS / 8, PANEL = PANEL_VECTORS * VF_LANES };

/* c = a b, or c += a b. The rows of b and c are whole vectors. a, b and `depth` are in words. */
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
            HG_UNROLL for (int v = 0; v < vectors; v++) sums[r][v] = add_word_products(a, b[v], sums[r][v]);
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

static HG_INLINE int64_t words_in(int64_t elements) { return hg_divide_up(elements, WORD_ELEMENTS); }
static HG_INLINE int64_t value_width(const hg_attention_task *task) { return hg_round_up(task->value_depth, VF_LANES); }

/* A vector of words from a row that has `left` elements more, each times `scale`. */
static HG_INLINE vf load_words(const float *from, int64_t left, float scale) {
    vf parts[WORD_ELEMENTS];
    HG_UNROLL for (int i = 0; i < WORD_ELEMENTS; i++) parts[i] =
        i == 0 || left > i * VF_LANES ? vf_load_upto(from + i * VF_LANES, left - i * VF_LANES) * scale : vf_zero();
    return words_along(parts);
}

/* `to` may be `from`. */
static HG_INLINE void pack_row(float *to, const float *from, int64_t count, float scale) {
    for (int64_t at = 0; at < count; at += WORD_ELEMENTS * VF_LANES, to += VF_LANES)
        vf_store_upto(to, load_words(from + at, count - at, scale), words_in(count - at));
}

/* Fills `list` up to `end`, repeating the last of the `count` rows. */
static HG_INLINE void list_rows(const hg_key_rows *rows, int64_t first, int64_t count, const float **list,
                                int64_t end) {
    for (int64_t i = 0; i < end; i++) list[i] = rows->data + (first + hg_min(i, count - 1)) * rows->stride;
}

static HG_INLINE void pack_square(float *to, const float *const *rows, int64_t at, int64_t left) {
    vf square[VF_LANES];
    HG_UNROLL for (int i = 0; i < VF_LANES; i++) square[i] = load_words(rows[i] + at, left, 1);
    vf_transpose(square);
    HG_UNROLL for (int i = 0; i < VF_LANES; i++) if (i * WORD_ELEMENTS < left) vf_store(to + i * PANEL, square[i]);
}

/* Up to a panel of keys, as [words of depth][PANEL]. */
static void pack_keys(const hg_attention_task *task, float *panel, int64_t first, int64_t count) {
    enum { SPAN = WORD_ELEMENTS * VF_LANES };
    const float *rows[PANEL];
    int64_t end = hg_round_up(count, VF_LANES);
    list_rows(&task->keys, first, count, rows, end);
    for (int64_t key = 0, depth = task->depth; key + VF_LANES <= end; key += VF_LANES) {
        float *to = panel + key;
        int64_t at = 0;
        for (; at + SPAN <= depth; at += SPAN, to += VF_LANES * PANEL) pack_square(to, rows + key, at, SPAN);
        if (at < depth) pack_square(to, rows + key, at, depth - at);
    }
}

/* Up to a block of values, as [words of keys][value_width]. A row that fills up the last word has no weight. */
static void pack_values(const hg_attention_task *task, int64_t first, int64_t count) {
    const float *rows[HG_KEY_BLOCK];
    int64_t end = hg_round_up(count, WORD_ELEMENTS);
    list_rows(&task->values, first, count, rows, end);
    float *to = task->packed_values;
    for (int64_t key = 0, depth = task->value_depth; key + WORD_ELEMENTS <= end; key += WORD_ELEMENTS) {
        for (int64_t at = 0; at < depth; at += VF_LANES, to += VF_LANES) {
            vf parts[WORD_ELEMENTS];
            HG_UNROLL for (int i = 0; i < WORD_ELEMENTS; i++) parts[i] = vf_load_upto(rows[key + i] + at, depth - at);
            vf_store(to, words_across(parts));
        }
    }
}
