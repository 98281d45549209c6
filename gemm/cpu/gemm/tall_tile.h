/* Whole tiles, one below another, with the bits that each has alone. A shallow tile is over in a few hundred cycles,
 * and settling its shape and options anew would add a sixth to them. Include a vec header first. */
#pragma once

#include "gemm/cpu/gemm/tile_parts.h"

/* Left to itself, the compiler would keep each row's address on the stack. */
static HG_INLINE float *next_row(float *row, int64_t stride) {
    row += stride;
    __asm__("" : "+r"(row));
    return row;
}

static HG_INLINE void fetch_next_row(const hg_tile *t, tile_cursor *at) {
    HG_UNROLL for (int c = 0; c < TILE_COLUMNS; c += LINE_FLOATS) __builtin_prefetch(at->next_out + c);
    at->next_out += t->out_stride;
}

/* Each burst fetches a row of the next tile, until those reach `next_end`. */
static HG_INLINE void add_tall_segment(const hg_tile *t, hg_segment segment, tile_cursor *at, const float *next_end,
                                       tile_sums sums, const tile_shape shape) {
    enum { BURST_BYTES = BURST_WORDS * HG_WORD_BYTES };
    const char *rows[HG_TILE_ROWS];
    HG_UNROLL for (int r = 0; r < HG_TILE_ROWS; r++) rows[r] = t->row_starts[r];
    int64_t k = segment.offset_bytes, end = k + segment.words * HG_WORD_BYTES;
    hold_sums(sums, shape);
    for (const int64_t last = end - BURST_BYTES; k <= last; k = opaque_index(k + BURST_BYTES)) {
        if (at->next_out != next_end) fetch_next_row(t, at);
        add_words_at(t, rows, k, at, sums, shape, BURST_WORDS);
    }
    hold_sums(sums, shape);
    for (; k != end; k = opaque_index(k + HG_WORD_BYTES)) add_words_at(t, rows, k, at, sums, shape, 1);
    hold_sums(sums, shape);
}

/* All residuals are read before any output is stored: a load waits for a store that lies a multiple of 4 KiB away. */
static HG_INLINE void finish_whole_tile(const hg_tile *t, tile_sums sums, const tile_shape shape) {
    HG_UNROLL for (int v = 0; v < TILE_VECTORS; v++) {
        const vf bias = vf_load(t->bias + v * VF_LANES);
        HG_UNROLL for (int r = 0; r < HG_TILE_ROWS; r++) {
            if (shape.format.precision == HG_PRECISION_INT8)
                sums[r][v] = vf_fma(vf_from_int((vint)sums[r][v]) * vf_load(t->column_scales + v * VF_LANES),
                                    vf_splat(t->row_quanta[r].scale), bias);
            else
                sums[r][v] += bias;
        }
    }
    hold_sums(sums, shape);
    if (t->residual) {
        float *row = t->out;
        HG_UNROLL for (int r = 0; r < HG_TILE_ROWS; r++, row = next_row(row, t->out_stride)) {
            HG_UNROLL for (int v = 0; v < TILE_VECTORS; v++) sums[r][v] += vf_load(row + v * VF_LANES);
        }
    }
    hold_sums(sums, shape);
    float *row = t->out;
    HG_UNROLL for (int r = 0; r < HG_TILE_ROWS; r++, row = next_row(row, t->out_stride)) {
        HG_UNROLL for (int v = 0; v < TILE_VECTORS; v++)
            vf_store(row + v * VF_LANES, vf_max(vf_splat(t->least), sums[r][v]));
    }
}

/* The top rows of a tall tile. */
static HG_INLINE void run_whole_tile(const hg_tile *t, tile_cursor *at, const tile_format format,
                                     const bool has_lanes) {
    const tile_shape shape = {format, HG_TILE_ROWS, TILE_VECTORS};
    tile_sums sums;
    begin_tile(t, sums, shape);
    at->weights = t->weights;
    at->next_out = t->rows > HG_TILE_ROWS ? t->out + HG_TILE_ROWS * t->out_stride : t->next_out;
    const float *next_end = at->next_out + HG_TILE_ROWS * t->out_stride;
    const hg_segment *segment = t->segments, *end = segment + t->segment_count;
    do add_tall_segment(t, *segment, at, next_end, sums, shape);
    while (++segment != end);
    hold_sums(sums, shape);
    if (has_lanes) {
        static const hg_row_lanes zeros;
        add_to_row_lanes(t->starts_lanes ? zeros.lanes : t->row_lanes, t->row_lanes, sums, shape);
        hold_sums(sums, shape);
    }
    finish_whole_tile(t, sums, shape);
    /* Before the sums are stored, this loop would make GCC 12 shuffle them in the main one. */
    while (at->next_out != next_end) fetch_next_row(t, at);
}

static HG_INLINE void step_down(hg_tile *t) {
    t->out += HG_TILE_ROWS * t->out_stride;
    t->rows -= HG_TILE_ROWS, t->row_starts += HG_TILE_ROWS, t->row_quanta += HG_TILE_ROWS;
}

static HG_INLINE void run_tall_tile(const hg_tile *tall, const tile_format format) {
    hg_tile t = *tall;
    t.resumes = false;
    tile_cursor at = {.upcoming = {t.upcoming[0].from, t.upcoming[1].from}};
    for (; t.rows > 0; step_down(&t)) run_whole_tile(&t, &at, format, false);
}
