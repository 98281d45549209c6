/* The f64 micro-kernel, as a template over the vector width. Include a vec header first, and define vd_splat and
 * vd_fma. Doubles travel in float vectors, as bits. */
#pragma once

#include <string.h>

#include "gemm/cpu/executor.h"
#include "gemm/cpu/f64/kernel.h"
#include "gemm/cpu/gemm/assembly.h"

/* The sums, one row of the panel and one value of a fill the registers. */
enum { VD_LANES = VF_LANES / 2, TILE_VECTORS = VF_REGISTERS / 8, TILE_COLUMNS = TILE_VECTORS * VD_LANES };
enum { LINE_DOUBLES = 8, ROWS_FETCHED_AHEAD = 8 };

typedef vf tile_sums[HG_F64_TILE_ROWS][TILE_VECTORS];

static HG_INLINE vf vd_load(const double *from) {
    vf x;
    memcpy(&x, from, sizeof x);
    return x;
}

static HG_INLINE void vd_store(double *to, vf x) { memcpy(to, &x, sizeof x); }

static HG_INLINE void hold_sums(tile_sums sums, const int rows) {
    HG_UNROLL for (int r = 0; r < rows; r++) {
        HG_UNROLL for (int v = 0; v < TILE_VECTORS; v++) sums[r][v] = opaque(sums[r][v]);
    }
}

static HG_INLINE void compute_tile(const hg_f64_tile *t, const int rows) {
    tile_sums sums;
    const double *a[HG_F64_TILE_ROWS], *panel = t->panel;
    const char *upcoming = t->upcoming;
    const int64_t step_bytes = t->upcoming_step_bytes, depth = t->depth;
    HG_UNROLL for (int r = 0; r < rows; r++) {
        a[r] = t->a + r * t->a_stride;
        HG_UNROLL for (int v = 0; v < TILE_VECTORS; v++) {
            const double *out = t->out + r * t->out_stride + v * VD_LANES;
            sums[r][v] = t->resumes ? vd_load(out) : vf_zero();
            __builtin_prefetch(out + TILE_COLUMNS); /* the next panel's */
        }
    }
    hold_sums(sums, rows);
    for (int64_t k = 0; k < depth; k++, panel += TILE_COLUMNS, upcoming += step_bytes) {
        vf b[TILE_VECTORS];
        HG_UNROLL for (int v = 0; v < TILE_VECTORS; v++) b[v] = opaque(vd_load(panel + v * VD_LANES));
        __builtin_prefetch(upcoming, 0, 2);
        HG_UNROLL for (int r = 0; r < rows; r++) {
            const vf x = vd_splat(a[r][k]);
            HG_UNROLL for (int v = 0; v < TILE_VECTORS; v++) sums[r][v] = vd_fma(x, b[v], sums[r][v]);
        }
    }
    hold_sums(sums, rows);
    HG_UNROLL for (int r = 0; r < rows; r++) {
        HG_UNROLL for (int v = 0; v < TILE_VECTORS; v++)
            vd_store(t->out + r * t->out_stride + v * VD_LANES, sums[r][v]);
    }
}

static void run_wide_tile(const hg_f64_tile *t) {
    switch (t->rows) {
    case 1: compute_tile(t, 1); break;
    case 2: compute_tile(t, 2); break;
    case 3: compute_tile(t, 3); break;
    case 4: compute_tile(t, 4); break;
    case 5: compute_tile(t, 5); break;
    default: compute_tile(t, HG_F64_TILE_ROWS); break;
    }
}

/* The last panel's sums pass through a whole tile's worth of memory. */
static void run_narrow_tile(const hg_f64_tile *t) {
    double sums[HG_F64_TILE_ROWS][TILE_COLUMNS] = {{0}};
    hg_f64_tile wide = *t;
    wide.out = sums[0], wide.out_stride = TILE_COLUMNS;
    for (int r = 0; t->resumes && r < t->rows; r++)
        memcpy(sums[r], t->out + r * t->out_stride, t->columns * sizeof(double));
    run_wide_tile(&wide);
    for (int r = 0; r < t->rows; r++) memcpy(t->out + r * t->out_stride, sums[r], t->columns * sizeof(double));
}

static void run_tile(const hg_f64_tile *t) { t->columns == TILE_COLUMNS ? run_wide_tile(t) : run_narrow_tile(t); }

/* A line of each column at a time, so that both sides stay in L1. */
static void gather_any(hg_f64_strip from, double *panel) {
    if (from.columns < TILE_COLUMNS) memset(panel, 0, from.rows * TILE_COLUMNS * sizeof *panel);
    for (int64_t first = 0; first < from.rows; first += LINE_DOUBLES)
        for (int64_t column = 0; column < from.columns; column++)
            for (int64_t row = first; row < hg_min(first + LINE_DOUBLES, from.rows); row++)
                panel[row * TILE_COLUMNS + column] = from.data[row * from.row_stride + column * from.column_stride];
}

static void gather(const hg_f64_strip *strip, double *panel) {
    const hg_f64_strip from = *strip;
    if (from.column_stride != 1 || from.columns < TILE_COLUMNS) {
        gather_any(from, panel);
        return;
    }
    for (int64_t row = 0; row < from.rows; row++) {
        const double *line = from.data + row * from.row_stride;
        HG_UNROLL for (int c = 0; c < TILE_COLUMNS; c += VD_LANES) {
            if (c % LINE_DOUBLES == 0) __builtin_prefetch(line + ROWS_FETCHED_AHEAD * from.row_stride + c);
            vd_store(panel + row * TILE_COLUMNS + c, vd_load(line + c));
        }
    }
}
