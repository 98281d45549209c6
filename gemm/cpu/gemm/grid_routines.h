/* Rounding to a file's own grids. Include a vec header first. */
#pragma once

#include "gemm/cpu/gemm/stage_routines.h"

typedef struct {
    vf scale, inverse, least, most;
} lane_grid;

static HG_INLINE lane_grid spread_grid(hg_grid grid) {
    return (lane_grid){vf_splat(grid.scale), vf_splat(1 / grid.scale), vf_splat((float)grid.low * grid.scale),
                       vf_splat((float)grid.high * grid.scale)};
}

/* rint(x / scale) + HG_ROUNDER. Ties are common on grids, so the quotient must be a division's, which one step of
 * Newton's method gives in a fraction of the time. */
static HG_INLINE vf grid_steps(vf x, const lane_grid *grid) {
    x = vf_min(grid->most, vf_max(grid->least, x));
#ifdef __FMA__
    const vf quotient = x * grid->inverse;
    return vf_fma(vf_fma(-quotient, grid->scale, x), grid->inverse, quotient) + HG_ROUNDER;
#else
    return x / grid->scale + HG_ROUNDER;
#endif
}

static HG_INLINE void stage_grid_values(const hg_pixels *pixels, hg_grid ends, const int64_t value_bytes) {
    const hg_pixels p = *pixels;
    const lane_grid grid = spread_grid(ends);
    const int64_t padded = p.block_words * p.depth;
    const uint32_t zero = (uint32_t)-ends.low;
    char *to = p.to;
    for (int64_t pixel = 0; pixel < p.count; pixel++, to += padded * value_bytes) {
        const float *from = p.from + pixel * p.from_stride;
        int64_t c = 0;
        for (; c + VF_LANES <= p.channels; c += VF_LANES) {
            const vbits steps = (vbits)grid_steps(vf_load(from + c), &grid) + zero;
            store_narrowed(to + c * value_bytes, steps & 0xff, value_bytes, VF_LANES);
        }
        if (c < padded) {
            const vbits steps = (vbits)grid_steps(load_rest(from + c, p.channels - c), &grid) + zero;
            store_narrowed(to + c * value_bytes, steps & 0xff, value_bytes, padded - c);
        }
        p.quanta[pixel] = (hg_quantum){ends.scale, (int32_t)zero};
    }
}

static void stage_on_grid(const hg_pixels *p, hg_grid grid) {
    p->depth == 4 ? stage_grid_values(p, grid, 1) : stage_grid_values(p, grid, 2);
}

static HG_INLINE vf regrid_vector(vf x, const lane_grid *grid) {
    return (grid_steps(x, grid) - HG_ROUNDER) * grid->scale;
}

static HG_INLINE void regrid_rows(const hg_tile *tile, hg_grid before, hg_grid after, const bool rounds_before,
                                  const bool rounds_after) {
    const hg_tile t = *tile;
    const lane_grid first = spread_grid(before), second = spread_grid(after);
    for (int r = 0; r < t.rows; r++) {
        float *out = t.out + r * t.out_stride;
        for (int c = 0; c < t.columns; c += VF_LANES) {
            vf x = vf_load_upto(out + c, t.columns - c);
            if (rounds_before) x = regrid_vector(x, &first);
            if (t.residual) x += vf_load_upto(t.residual + r * t.residual_stride + c, t.columns - c);
            x = vf_max(vf_splat(t.least), x);
            vf_store_upto(out + c, rounds_after ? regrid_vector(x, &second) : x, t.columns - c);
        }
    }
}

static void regrid(const hg_tile *tile, hg_grid before, hg_grid after) {
    if (before.scale == 0 && after.scale == 0)
        regrid_rows(tile, before, after, false, false);
    else if (before.scale == 0)
        regrid_rows(tile, after, after, false, true);
    else if (after.scale == 0)
        regrid_rows(tile, before, before, true, false);
    else
        regrid_rows(tile, before, after, true, true);
}
