/* The micro-kernel, as a template over the vector width, the tile's size and the multiplying instruction. Include a
 * vec header first. */
#pragma once

#include "gemm/cpu/gemm/tall_tile.h"

static HG_INLINE void compute_tile(const hg_tile *t, const tile_shape shape) {
    tile_sums sums;
    begin_tile(t, sums, shape);
    tile_cursor at = {t->weights,
                      {t->upcoming[0].from, t->upcoming[1].from},
                      t->next_out,
                      t->next_residual,
                      .next_row_at = t->next_out ? (uintptr_t)t->weights : UINTPTR_MAX,
                      .next_step_at = t->is_alone ? (uintptr_t)t->weights : UINTPTR_MAX,
                      .row_gap_bytes =
                          t->words * (shape.vectors * VF_LANES * shape.format.lane_bytes / HG_TILE_ROWS + 1)};
    const hg_segment *segment = t->segments, *end = segment + t->segment_count;
    do {
        if (shape.format.precision == HG_PRECISION_W8)
            add_w8_block(t, *segment, &at, sums, shape);
        else
            add_segment(t, *segment, &at, sums, shape);
    } while (++segment != end);
    hold_sums(sums, shape);
    if (t->row_lanes) add_to_row_lanes(t->row_lanes, t->row_lanes, sums, shape);
    if (t->pauses)
        store_sums(t, sums, shape);
    else
        finish_tile(t, sums, shape);
}

static HG_INLINE void compute_tile_of_width(const hg_tile *t, const tile_format format, const int vectors) {
    const int most = format.precision == HG_PRECISION_W8 ? W8_ROWS : HG_TILE_ROWS;
    if (t->rows == 1)
        compute_tile(t, (tile_shape){format, 1, vectors});
    else if (t->rows == 2)
        compute_tile(t, (tile_shape){format, 2, vectors});
    else if (most > 3 && t->rows == 3)
        compute_tile(t, (tile_shape){format, 3, vectors});
    else if (most > 4 && t->rows == 4)
        compute_tile(t, (tile_shape){format, 4, vectors});
    else if (most > 5 && t->rows == 5)
        compute_tile(t, (tile_shape){format, 5, vectors});
    else
        compute_tile(t, (tile_shape){format, most, vectors});
}

static HG_INLINE void run_tile(const hg_tile *t, const tile_format format) {
    if (t->columns > TILE_COLUMNS - VF_LANES)
        compute_tile_of_width(t, format, TILE_VECTORS);
    else if (TILE_VECTORS > 3 && t->columns > 2 * VF_LANES)
        compute_tile_of_width(t, format, 3);
    else if (TILE_VECTORS > 2 && t->columns > VF_LANES)
        compute_tile_of_width(t, format, 2);
    else
        compute_tile_of_width(t, format, 1);
}

static HG_INLINE void run_w8_tile(const hg_tile *t, const tile_format format) {
    hg_tile part = *t;
    for (int first = 0; first < t->rows; first += W8_ROWS) {
        part.rows = (int)hg_min(t->rows - first, W8_ROWS);
        part.row_starts = t->row_starts + first;
        part.out = t->out + first * t->out_stride;
        if (t->residual) part.residual = t->residual + first * t->residual_stride;
        if (first) part.next_out = NULL, part.is_alone = false;
        if (t->row_offsets) part.row_offsets = t->row_offsets + first;
        if (t->row_lanes) part.row_lanes = t->row_lanes + first * VF_LANES;
        run_tile(&part, format);
    }
}

/* A round is one w8 block's worth of words. */
static HG_INLINE int64_t spin_tile(int64_t rounds, const tile_format format) {
    enum { CHAINS = HG_TILE_ROWS * TILE_VECTORS };
    vf sums[CHAINS], factor = vf_zero();
    HG_UNROLL for (int i = 0; i < CHAINS; i++) sums[i] = factor = opaque(factor);
    for (int64_t round = 0; round < rounds; round++) {
        for (int word = 0; word < HG_W8_BLOCK / format.depth; word++) {
            HG_UNROLL for (int i = 0; i < CHAINS; i++) {
                factor = opaque(factor);
                sums[i] = format.multiply_add_lane ? format.multiply_add_lane(factor, 0, factor, sums[i])
                                                   : format.multiply_add(factor, factor, sums[i]);
            }
        }
    }
    HG_UNROLL for (int i = 0; i < CHAINS; i++) use_vector(sums[i]);
    return rounds * HG_W8_BLOCK * CHAINS * VF_LANES;
}
