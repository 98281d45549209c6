/* The two block kernels of one instruction set. Define first what tile.h asks for. */
#pragma once

#include "gemm/cpu/gemm/blocks/tile.h"

#include "gemm/cpu/gemm/blocks/rounding.h"

static void w8_tile(const hg_block_tile *t) { run_tile(t, false); }
static void w4_tile(const hg_block_tile *t) { run_tile(t, true); }
static void w8_stage(const hg_block_rows *rows) { stage_rows(rows, false); }
static void w4_stage(const hg_block_rows *rows) { stage_rows(rows, true); }
static float w8_narrow(float *from, int64_t channels, const hg_compensation *compensation, char *panel) {
    return narrow_panel(from, channels, compensation, panel, false);
}
static float w4_narrow(float *from, int64_t channels, const hg_compensation *compensation, char *panel) {
    return narrow_panel(from, channels, compensation, panel, true);
}
static int64_t w8_spin(int64_t rounds) { return spin_tile(rounds, false); }
static int64_t w4_spin(int64_t rounds) { return spin_tile(rounds, true); }

#define W8_KERNEL                                                                                                      \
    { HG_PRECISION_W8, PANEL_COLUMNS, W8_BLOCK, 1, W8_ZERO, w8_tile, NULL, w8_stage, w8_narrow, w8_spin }
#define W4_KERNEL                                                                                                      \
    {                                                                                                                  \
        HG_PRECISION_W4, PANEL_COLUMNS, W4_BLOCK, W4_BLOCK / HG_W4_BLOCK, W4_ZERO, w4_tile, unpack, w4_stage,          \
            w4_narrow, w4_spin                                                                                         \
    }
