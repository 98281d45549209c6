/* What the kernels and vector routines are given to check rows with.
 *
 * A layer's checksums lie in planes that run along a row's words, so that a vector of words meets a vector of them. In
 * int8, plane d holds each -s's digit of 256^d as a signed byte, in the kernel's format of weights. Otherwise planes 2i
 * and 2i + 1 hold, in f32, -s and t for value i of each word. In a blocked layer each staged byte counts as a word. */
#pragma once

#include <string.h>

#include "gemm/check/threshold.h"
#include "gemm/cpu/gemm/kernel.h"

enum { HG_MOST_LANES = 16, HG_WHOLE_PLANES = 4 };

/* A vector for each row of a tile, to which tiles add their sums. */
typedef struct {
    _Alignas(HG_LINE_BYTES) float lanes[HG_TILE_ROWS * HG_MOST_LANES];
} hg_row_lanes;

/* All at once, GCC would use an instruction that waits for every earlier store. */
static inline void hg_row_lanes_clear(hg_row_lanes *rows) {
    HG_UNROLL for (int r = 0; r < HG_TILE_ROWS; r++)
        memset(rows->lanes + r * HG_MOST_LANES, 0, HG_MOST_LANES * sizeof(float));
}

/* Up to HG_TILE_ROWS rows, as a tile sees them but with all of their segments, against one group's checksums. */
struct hg_row_check {
    int rows;
    const char *const *row_starts;
    const hg_segment *segments;
    int64_t segment_count;
    const hg_quantum *row_quanta; /* in int8 */
    float *row_lanes;             /* what tiles have added up, which is cleared; NULL in a blocked layer */

    bool has_whole_rows; /* the lanes hold all the columns */
    float doubtful;      /* as in the threshold */
    const char *planes;  /* or NULL, if the lanes are only to be added up */
    int64_t plane_bytes;
    int whole_planes; /* those in use, which are 2 or 4. The sum of -s stands in the word before them */

    float *differences,
        *sizes; /* receive the lanes' sum less x.s, and |x|.t. In int8 the first is bits, and there is no second */
};

/* Turns a check to the rows that lie so many further down. */
static inline void hg_row_check_descend(hg_row_check *check, int64_t rows) {
    check->row_starts += rows, check->row_quanta += rows, check->differences += rows, check->sizes += rows;
}

/* Lines of a float to each row: its size, and then parts that should add up to zero. */
struct hg_sheet {
    float *lines;
    int64_t rows, pitch, parts;
};

enum { HG_SHEET_SIZES, HG_SHEET_PARTS };

/* Sums of a run of f32 or f64 values, and of their magnitudes. */
struct hg_wide_sums {
    double sum, size;
};
