/* A tall tile of a checked layer. It settles each whole tile's rows while they are still in L1. Include a vec header
 * first. */
#pragma once

#include "gemm/cpu/gemm/check/expect.h"

/* `settle` is not inlined: its constants would take registers from the tile's main loop. */
static HG_INLINE void run_checked_tall_tile(const hg_tile *tall, const tile_format format,
                                            void (*settle)(const hg_row_check *, int64_t, float *)) {
    hg_tile t = *tall;
    t.resumes = false;
    tile_cursor at = {.upcoming = {t.upcoming[0].from, t.upcoming[1].from}};
    for (int64_t row = 0; t.rows > 0; row += HG_TILE_ROWS) {
        run_whole_tile(&t, &at, format, true);
        if (t.check) settle(t.check, row, t.row_lanes);
        step_down(&t);
        t.row_lanes += sizeof(hg_row_lanes) / sizeof(float);
    }
}

/* The whole tile that lies `row` rows below those of `top`. */
static HG_INLINE void settle_rows(const hg_row_check *top, int64_t row, float *lanes, const tile_format format) {
    const bool is_whole = format.precision == HG_PRECISION_INT8;
    hg_row_check c = *top;
    c.rows = HG_TILE_ROWS, c.row_lanes = lanes;
    c.row_starts += row, c.row_quanta += row, c.differences += row, c.sizes += row;
    if (!c.planes)
        fold_lanes(lanes, HG_TILE_ROWS, is_whole, c.differences);
    else if (is_whole)
        expect_wholes(&c, format);
    else
        expect_reals(&c, format);
}
