/* A tall tile of a checked layer. It settles its rows a few tiles at a time, while they are still in L1. Include a vec
 * header first. */
#pragma once

#include "gemm/cpu/gemm/check/expect.h"

/* Fewer would wait longer for their folding, and more would have left L1. */
enum { SETTLED_ROWS = 4 * HG_TILE_ROWS };

/* `settle` is not inlined: its constants would take registers from the tile's main loop. */
static HG_INLINE void run_checked_tall_tile(const hg_tile *tall, const tile_format format,
                                            void (*settle)(const hg_row_check *, int64_t, int64_t)) {
    hg_tile t = *tall;
    t.resumes = false;
    tile_cursor at = {.upcoming = {t.upcoming[0].from, t.upcoming[1].from}};
    for (int64_t settled = 0; t.rows > 0;) {
        run_whole_tile(&t, &at, format, true);
        step_down(&t);
        t.row_lanes += sizeof(hg_row_lanes) / sizeof(float);
        const int64_t done = tall->rows - t.rows;
        if (t.check && (t.rows == 0 || done - settled == SETTLED_ROWS)) settle(t.check, settled, done), settled = done;
    }
}

static HG_INLINE void step_check_down(hg_row_check *c) {
    c->row_lanes += sizeof(hg_row_lanes) / sizeof(float);
    hg_row_check_descend(c, HG_TILE_ROWS);
}

/* Whole tiles, by their rows below the top. */
static HG_INLINE void settle_rows(const hg_row_check *top, int64_t row, int64_t end, const tile_format format) {
    const bool is_whole = format.precision == HG_PRECISION_INT8;
    hg_row_check c = *top;
    c.rows = HG_TILE_ROWS;
    c.row_lanes += row * HG_MOST_LANES;
    hg_row_check_descend(&c, row);
    if (!c.planes) {
        for (; row < end; row += HG_TILE_ROWS, step_check_down(&c))
            fold_lanes(c.row_lanes, HG_TILE_ROWS, is_whole, c.differences);
        return;
    }
    for (; row < end; row += HG_TILE_ROWS, step_check_down(&c))
        is_whole ? expect_wholes(&c, format) : expect_reals(&c, format);
}
