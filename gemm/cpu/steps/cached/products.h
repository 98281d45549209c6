/* A tile of queries against one block of keys, and its two products, which read straight from the pages. Their operands
 * are 32-bit words: floats, or pairs of 16-bit integers. Include a vec header first, and define
 * add_pair_products(a, b, sums), which adds to each lane's 32-bit integer the two products of its pairs. */
#pragma once

#include "gemm/cpu/steps/cached/pages.h"

enum { NARROW_VECTORS = 2, WIDE_VECTORS = VF_REGISTERS / 8, DECODE_TILE = 4 };
enum { BLOCK_PAGES = HG_CACHE_BLOCK / HG_PAGE_TOKENS };

/* Walks through the pages that will be read next. On Zen 3 their own order is a seventh faster than the products'. */
typedef struct {
    const float *at, *end;
    uint64_t page;
} page_cursor;

/* Query r sees the block's keys from firsts[r] to ends[r], which both rise with r. Queries and parts are
 * `part_floats` apart. */
typedef struct {
    page_layout pages;
    const float *shares[BLOCK_PAGES], *coming[BLOCK_PAGES];
    page_cursor cursor;
    int64_t rows, firsts[HG_QUERY_TILE], ends[HG_QUERY_TILE], part_floats;
    float *queries, *parts;
    _Alignas(64) float key_scales[HG_CACHE_BLOCK], value_scales[HG_CACHE_BLOCK], scores[HG_QUERY_TILE][HG_CACHE_BLOCK];
} block_tile;

static HG_INLINE page_cursor cursor_at(const block_tile *tile, uint64_t page) {
    const float *share = tile->coming[page % BLOCK_PAGES];
    return (page_cursor){share, share + tile->pages.scales, page};
}

/* The sizes that a product is compiled for. */
typedef struct {
    int rows, vectors;
    bool is_fixed;
} tile_form;

typedef vf tile_sums[HG_QUERY_TILE][WIDE_VECTORS];

/* Adds a word of each row of a, times one row of b. A small tile is decoding, and its pages are far out in memory. */
static HG_INLINE void add_products(const block_tile *tile, const tile_form form, tile_sums sums, const float *a,
                                   int64_t a_stride, const vf *b, page_cursor *cursor) {
    HG_UNROLL for (int r = 0; r < form.rows; r++) {
        const vf word = vf_splat(a[r * a_stride]);
        HG_UNROLL for (int v = 0; v < form.vectors; v++) sums[r][v] =
            form.is_fixed ? add_pair_products(word, b[v], sums[r][v]) : vf_fma(word, b[v], sums[r][v]);
    }
    if (form.rows > DECODE_TILE) return;
    HG_UNROLL for (int i = 0; i < form.vectors * VF_LANES; i += HG_WIDEST_VECTOR) __builtin_prefetch(cursor->at + i);
    cursor->at += form.vectors * VF_LANES;
    if (__builtin_expect(cursor->at >= cursor->end, 0)) *cursor = cursor_at(tile, cursor->page + 1);
}

/* In fixed point a score is left without its query's scale. */
static HG_INLINE void score_keys(block_tile *tile, const tile_form form, uint64_t key, page_cursor *cursor) {
    const float *keys[WIDE_VECTORS], *queries = tile->queries;
    tile_sums sums;
    HG_UNROLL for (int v = 0; v < form.vectors; v++) {
        const uint64_t first = key + v * VF_LANES;
        keys[v] = tile->shares[first / HG_PAGE_TOKENS] + tile->pages.keys + first % HG_PAGE_TOKENS;
        HG_UNROLL for (int r = 0; r < form.rows; r++) sums[r][v] = vf_zero();
    }
    for (int64_t i = 0, words = tile->pages.depth_words, stride = tile->part_floats; i < words; i++) {
        vf b[WIDE_VECTORS];
        HG_UNROLL for (int v = 0; v < form.vectors; v++) b[v] = vf_load(keys[v] + i * HG_PAGE_TOKENS);
        add_products(tile, form, sums, queries + i, stride, b, cursor);
    }
    HG_UNROLL for (int v = 0; v < form.vectors; v++, key += VF_LANES) {
        HG_UNROLL for (int r = 0; r < form.rows; r++)
            vf_store(tile->scores[r] + key,
                     form.is_fixed ? vf_from_int((vint)sums[r][v]) * vf_load(tile->key_scales + key) : sums[r][v]);
    }
}

/* Some words of the weights of some queries. */
typedef struct {
    int64_t row, rows;
    uint64_t first, end;
} weight_span;

/* The last vectors may reach into what follows a value in its page. Those lanes end in the part's spare room. */
static HG_INLINE void add_values(block_tile *tile, const tile_form form, const weight_span span, int64_t column,
                                 page_cursor *cursor) {
    const uint64_t page_words = HG_PAGE_TOKENS >> form.is_fixed, depth = tile->pages.depth;
    const int64_t stride = tile->part_floats;
    const bool resumes = (int64_t)span.first > tile->firsts[span.row];
    const float *weights = tile->scores[span.row];
    float *parts = tile->parts + span.row * stride + column;
    tile_sums sums;
    HG_UNROLL for (int r = 0; r < form.rows; r++) HG_UNROLL for (int v = 0; v < form.vectors; v++) sums[r][v] =
        resumes ? vf_load(parts + r * stride + v * VF_LANES) : vf_zero();
    for (uint64_t word = span.first; word < span.end;) {
        const float *values = tile->shares[word / page_words] + word % page_words * depth + column;
        const uint64_t end = hg_min((word | (page_words - 1)) + 1, span.end);
        do {
            vf b[WIDE_VECTORS];
            HG_UNROLL for (int v = 0; v < form.vectors; v++) b[v] = vf_load(values + v * VF_LANES);
            add_products(tile, form, sums, weights + word, HG_CACHE_BLOCK, b, cursor);
            values += depth;
        } while (++word < end);
    }
    HG_UNROLL for (int r = 0; r < form.rows; r++) HG_UNROLL for (int v = 0; v < form.vectors; v++)
        vf_store(parts + r * stride + v * VF_LANES, sums[r][v]);
}

/* Scores with no span, and otherwise values. */
static HG_INLINE void sweep(block_tile *tile, const weight_span *span, const int rows, const bool is_fixed) {
    enum { NARROW = NARROW_VECTORS * VF_LANES, WIDE = WIDE_VECTORS * VF_LANES };
    const tile_form narrow = {rows, NARROW_VECTORS, is_fixed};
    page_cursor cursor = tile->cursor;
    if (span) {
        int64_t column = 0;
        for (; WIDE > NARROW && tile->pages.depth - column > NARROW; column += WIDE)
            add_values(tile, (tile_form){rows, WIDE_VECTORS, is_fixed}, *span, column, &cursor);
        for (; column < tile->pages.depth; column += NARROW) add_values(tile, narrow, *span, column, &cursor);
    } else {
        int64_t key = tile->firsts[0] & -NARROW, end = tile->ends[rows - 1];
        for (; WIDE > NARROW && end - key > NARROW; key += WIDE)
            score_keys(tile, (tile_form){rows, WIDE_VECTORS, is_fixed}, key, &cursor);
        for (; key < end; key += NARROW) score_keys(tile, narrow, key, &cursor);
    }
    if (rows <= DECODE_TILE) tile->cursor = cursor;
}

static HG_INLINE void sweep_rows(block_tile *tile, const weight_span *span, const int rows) {
    if (tile->pages.is_fixed)
        sweep(tile, span, rows, true);
    else
        sweep(tile, span, rows, false);
}

static void multiply(block_tile *tile, const weight_span *span) {
    switch (span ? span->rows : tile->rows) {
    case 1: sweep_rows(tile, span, 1); break;
    case 2: sweep_rows(tile, span, 2); break;
    case 3: sweep_rows(tile, span, 3); break;
    case 4: sweep_rows(tile, span, 4); break;
    case 5: sweep_rows(tile, span, 5); break;
    default: sweep_rows(tile, span, HG_QUERY_TILE);
    }
}
