/* Products that read their second operand straight from the cache's pages. Operands are 32-bit words: floats, or pairs
 * of 16-bit integers. Include a vec header first, and define add_pair_products(a, b, sums), which adds to each lane's
 * 32-bit integer the two products of its pairs. */
#pragma once

#include "gemm/cpu/steps/cached/task.h"

enum { NARROW_VECTORS = 2, WIDE_VECTORS = VF_REGISTERS / 8, BLOCK_PAGES = HG_CACHE_BLOCK / HG_PAGE_TOKENS };

/* Walks through the pages that will be read next. On Zen 3 their own order is a seventh faster than the products'. */
typedef struct {
    const float *pages[BLOCK_PAGES];
    uint64_t page_words, page, at;
} page_fetcher;

/* c = a b, or c += a b, summed in order from row `first` of b to `end`. Those rows come in runs: vector v of row i of
 * run r is at runs[r] + i * b_stride + offsets[v]. With several runs, each is a page. */
typedef struct {
    const float *a;
    float *c;
    int64_t a_stride, c_stride, first, end, run_length, b_stride, offsets[WIDE_VECTORS];
    const float *const *runs;
    page_fetcher *fetcher;
    bool accumulates;
} page_product;

/* A tile of fewer rows than it could have is decoding, and its pages are far out in memory. */
static HG_INLINE void page_tile(const page_product *p, const int rows, const int vectors, const bool is_fixed) {
    const uint64_t page_words = HG_PAGE_TOKENS / (is_fixed ? 2 : 1);
    vf sums[HG_QUERY_TILE][WIDE_VECTORS];
    const page_product t = *p;
    HG_UNROLL for (int r = 0; r < rows; r++) HG_UNROLL for (int v = 0; v < vectors; v++) sums[r][v] =
        t.accumulates ? vf_load(t.c + r * t.c_stride + v * VF_LANES) : vf_zero();
    page_fetcher *f = t.fetcher;
    const float *coming = f->pages[f->page] + f->at, *coming_end = f->pages[f->page] + f->page_words;
    int64_t k = t.first, run = (int64_t)(k / page_words), at = (int64_t)(k % page_words) * t.b_stride;
    for (; k < t.end; run++, at = 0) {
        const float *b = t.runs[run] + at;
        for (const int64_t end = hg_min(t.end, (run + 1) * t.run_length); k < end; k++) {
            vf row[WIDE_VECTORS];
            HG_UNROLL for (int v = 0; v < vectors; v++) row[v] = vf_load(b + t.offsets[v]);
            if (rows < HG_QUERY_TILE) {
                HG_UNROLL for (int i = 0; i < vectors * VF_LANES; i += HG_WIDEST_VECTOR) __builtin_prefetch(coming + i);
                coming += vectors * VF_LANES;
                if (coming >= coming_end) {
                    f->page = (f->page + 1) % BLOCK_PAGES;
                    coming = f->pages[f->page];
                    coming_end = coming + f->page_words;
                }
            }
            HG_UNROLL for (int r = 0; r < rows; r++) {
                vf a = vf_splat(t.a[r * t.a_stride + k]);
                HG_UNROLL for (int v = 0; v < vectors; v++) sums[r][v] =
                    is_fixed ? add_pair_products(a, row[v], sums[r][v]) : vf_fma(a, row[v], sums[r][v]);
            }
            b += t.b_stride;
        }
    }
    if (rows < HG_QUERY_TILE) f->at = coming - f->pages[f->page];
    HG_UNROLL for (int r = 0; r < rows; r++) HG_UNROLL for (int v = 0; v < vectors; v++)
        vf_store(t.c + r * t.c_stride + v * VF_LANES, sums[r][v]);
}

static HG_INLINE void page_rows(const page_product *p, const int rows, int vectors, bool is_fixed) {
    bool is_wide = vectors > NARROW_VECTORS && WIDE_VECTORS > NARROW_VECTORS;
    if (is_wide && is_fixed)
        page_tile(p, rows, WIDE_VECTORS, true);
    else if (is_wide)
        page_tile(p, rows, WIDE_VECTORS, false);
    else if (is_fixed)
        page_tile(p, rows, NARROW_VECTORS, true);
    else
        page_tile(p, rows, NARROW_VECTORS, false);
}

static HG_INLINE int tile_vectors(int64_t columns) {
    return columns > NARROW_VECTORS * VF_LANES ? WIDE_VECTORS : NARROW_VECTORS;
}

static void multiply_pages(const page_product *p, int64_t rows, int vectors, bool is_fixed) {
    switch (rows) {
    case 1: page_rows(p, 1, vectors, is_fixed); break;
    case 2: page_rows(p, 2, vectors, is_fixed); break;
    case 3: page_rows(p, 3, vectors, is_fixed); break;
    case 4: page_rows(p, 4, vectors, is_fixed); break;
    case 5: page_rows(p, 5, vectors, is_fixed); break;
    default: page_rows(p, HG_QUERY_TILE, vectors, is_fixed);
    }
}
