/* Products that read their second operand straight from the cache's pages. Include a vec header first. */
#pragma once

#include "gemm/cpu/steps/kernels.h"

enum { NARROW_VECTORS = 2, WIDE_VECTORS = 4, WIDE_ROWS = VF_REGISTERS >= 32 ? HG_QUERY_TILE : 3 };

/* c = a b, or c += a b, summed in order from row `first` of b to `end`. Those rows come in runs: vector v of row i of
 * run r is at runs[r] + i * b_stride + offsets[v], in bytes. With several runs, each is a page of tokens. */
typedef struct {
    const float *a;
    float *c;
    int64_t a_stride, c_stride, first, end, run_length, b_stride, offsets[WIDE_VECTORS];
    const char *const *runs;
    const char *const *coming; /* for each run, one of the same shape that will be read soon */
    bool accumulates;
} page_product;

/* A tile of fewer rows than it could have is decoding, and its pages are far out in memory. */
static HG_INLINE void page_tile(const page_product *p, const int rows, const int vectors, const bool is_half) {
    vf sums[HG_QUERY_TILE][WIDE_VECTORS];
    const page_product t = *p;
    HG_UNROLL for (int r = 0; r < rows; r++) HG_UNROLL for (int v = 0; v < vectors; v++) sums[r][v] =
        t.accumulates ? vf_load(t.c + r * t.c_stride + v * VF_LANES) : vf_zero();
    for (int64_t k = t.first, run = k / HG_PAGE_TOKENS, skipped = k % HG_PAGE_TOKENS; k < t.end; run++, skipped = 0) {
        const char *b = t.runs[run] + skipped * t.b_stride, *coming = t.coming[run] + skipped * t.b_stride;
        const int64_t end = hg_min(t.end, (run + 1) * t.run_length);
        _Pragma("GCC unroll 2") for (; k < end; k++) {
            vf a[HG_QUERY_TILE], row[WIDE_VECTORS];
            HG_UNROLL for (int i = 0; i < rows * vectors; i++) {
                /* The shorter side stays in registers while the longer passes it. */
                const int r = rows < vectors ? i % rows : i / vectors, v = rows < vectors ? i / rows : i % vectors;
                if (v == 0) a[r] = vf_splat(t.a[r * t.a_stride + k]);
                if (r == 0) row[v] = is_half ? vf_load_f16((const void *)(b + t.offsets[v])) : vf_load((const void *)(b + t.offsets[v]));
                if (r == 0 && rows < HG_QUERY_TILE && v * VF_LANES % HG_PAGE_TOKENS == 0)
                    __builtin_prefetch(coming + t.offsets[v], 0, 2);
                sums[r][v] = vf_fma(a[r], row[v], sums[r][v]);
            }
            b += t.b_stride;
            coming += t.b_stride;
        }
    }
    HG_UNROLL for (int r = 0; r < rows; r++) HG_UNROLL for (int v = 0; v < vectors; v++)
        vf_store(t.c + r * t.c_stride + v * VF_LANES, sums[r][v]);
}

static HG_INLINE void page_rows(const page_product *p, const int rows, int vectors, bool is_half) {
    bool is_wide = rows <= WIDE_ROWS && vectors == WIDE_VECTORS;
    if (is_wide && is_half)
        page_tile(p, rows, WIDE_VECTORS, true);
    else if (is_wide)
        page_tile(p, rows, WIDE_VECTORS, false);
    else if (is_half)
        page_tile(p, rows, NARROW_VECTORS, true);
    else
        page_tile(p, rows, NARROW_VECTORS, false);
}

static HG_INLINE int tile_vectors(int64_t rows, int64_t columns) {
    return rows <= WIDE_ROWS && columns > NARROW_VECTORS * VF_LANES ? WIDE_VECTORS : NARROW_VECTORS;
}

static void multiply_pages(const page_product *p, int64_t rows, int vectors, bool is_half) {
    switch (rows) {
    case 1: page_rows(p, 1, vectors, is_half); break;
    case 2: page_rows(p, 2, vectors, is_half); break;
    case 3: page_rows(p, 3, vectors, is_half); break;
    case 4: page_rows(p, 4, vectors, is_half); break;
    case 5: page_rows(p, 5, vectors, is_half); break;
    default: page_rows(p, HG_QUERY_TILE, vectors, is_half);
    }
}
