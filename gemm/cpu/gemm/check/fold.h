/* Adding up the lanes of a tile's rows, all at once. Include a vec header first. */
#pragma once

#include "gemm/cpu/gemm/check/rows.h"

/* With `is_whole` the lanes are integers, which wrap. */
static HG_INLINE vf add_lanes(vf a, vf b, const bool is_whole) { return is_whole ? (vf)((vbits)a + (vbits)b) : a + b; }

/* The sums of neighbouring lanes: a's, and then b's. */
static HG_INLINE vf add_neighbours(vf a, vf b, const bool is_whole) {
    return add_lanes(vf_even_lanes(a, b), vf_odd_lanes(a, b), is_whole);
}

static HG_INLINE void take_lanes(float *lanes, vf rows[HG_TILE_ROWS]) {
    HG_UNROLL for (int r = 0; r < HG_TILE_ROWS; r++) {
        rows[r] = vf_load(lanes + r * VF_LANES);
        vf_store(lanes + r * VF_LANES, vf_zero());
    }
}

/* A lane to each of a tile's rows. Only vectors of four lanes need the second. */
typedef struct {
    vf first, second;
} folded_rows;

static HG_INLINE folded_rows fold_rows(const vf rows[HG_TILE_ROWS], const bool is_whole) {
    const vf last = add_neighbours(rows[4], rows[5], is_whole);
    const vf four = add_neighbours(add_neighbours(rows[0], rows[1], is_whole),
                                   add_neighbours(rows[2], rows[3], is_whole), is_whole);
    const vf two = add_neighbours(last, last, is_whole);
    if (VF_LANES == 4) return (folded_rows){four, two};
    const vf all = add_neighbours(four, two, is_whole);
    return (folded_rows){VF_LANES == 8 ? all : add_neighbours(all, all, is_whole), vf_zero()};
}

static HG_INLINE void store_rows(float *to, folded_rows rows, int count) {
    vf_store_first(to, rows.first, hg_min(count, VF_LANES));
    if (VF_LANES == 4 && count > 4) vf_store_first(to + 4, rows.second, count - 4);
}

static HG_INLINE void fold_lanes(float *lanes, int count, const bool is_whole, float *to) {
    vf rows[HG_TILE_ROWS];
    take_lanes(lanes, rows);
    store_rows(to, fold_rows(rows, is_whole), count);
}
