/* The f64 micro-kernels. Each spreads one value of a row of a over a vector, multiplies it by a row of a panel, and
 * adds. An output is summed in the order of k alone, so its bits do not depend on how the work is cut up.
 *
 * b lies in panels of `columns` columns, as [k][column]. The last is filled out with zeros. */
#pragma once

#include <stdbool.h>

#include "base/compiler.h"

enum { HG_F64_TILE_ROWS = 6 };

/* Up to HG_F64_TILE_ROWS rows against `depth` rows of one panel. */
typedef struct {
    int rows, columns;
    int64_t depth;
    const double *a, *panel;
    double *out;
    int64_t a_stride, out_stride;
    bool resumes;         /* the sums start from `out` */
    const char *upcoming; /* fetched into the cache on the way, moving on by `upcoming_step_bytes` for each k */
    int64_t upcoming_step_bytes;
} hg_f64_tile;

/* Part of b, no wider than a panel. One of its strides is 1. */
typedef struct {
    const double *data;
    int64_t rows, columns, row_stride, column_stride;
} hg_f64_strip;

typedef struct {
    unsigned needs;
    int columns;
    void (*tile)(const hg_f64_tile *tile);
    void (*gather)(const hg_f64_strip *from, double *panel);
} hg_f64_kernel;

extern const hg_f64_kernel hg_f64_avx512, hg_f64_avx2, hg_f64_neon, hg_f64_portable;
