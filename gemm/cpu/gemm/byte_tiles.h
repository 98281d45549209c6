/* The three kernels of an instruction set that multiply bytes. Include a vec header, and define first
 * BYTES_FORMAT(precision), BYTES_DEPTH, and NEEDS and ROUTINES, which go into each hg_kernel. */
#pragma once

#include "gemm/cpu/gemm/check/tall_tile.h"
#include "gemm/cpu/gemm/tile.h"

static void int8_tall_tile(const hg_tile *t) { run_tall_tile(t, BYTES_FORMAT(HG_PRECISION_INT8)); }
static __attribute__((noinline)) void int8_settle(const hg_row_check *c, int64_t row, int64_t end) {
    settle_rows(c, row, end, BYTES_FORMAT(HG_PRECISION_INT8));
}
static void int8_checked_tall_tile(const hg_tile *t) {
    run_checked_tall_tile(t, BYTES_FORMAT(HG_PRECISION_INT8), int8_settle);
}
static void int8_tile(const hg_tile *t) { run_tile(t, BYTES_FORMAT(HG_PRECISION_INT8)); }
static void w8_tile(const hg_tile *t) { run_w8_tile(t, BYTES_FORMAT(HG_PRECISION_W8)); }
static void int8_expect(const hg_row_check *c) { expect_wholes(c, BYTES_FORMAT(HG_PRECISION_INT8)); }
static void scaled_expect(const hg_row_check *c) { expect_scaled(c, BYTES_DEPTH); }
static int64_t int8_spin(int64_t rounds) { return spin_tile(rounds, BYTES_FORMAT(HG_PRECISION_INT8)); }

/* Widened bytes leave AVX2 no register for a tall tile, and are slow enough to gain little by one. */
#define INT8_TALL_TILES                                                                                                \
    { BYTES_DEPTH == 4 ? int8_tall_tile : NULL, BYTES_DEPTH == 4 ? int8_checked_tall_tile : NULL }
#define BYTE_TILES NEEDS, VF_LANES, TILE_COLUMNS, BYTES_DEPTH, BYTES_DEPTH, .routines = &ROUTINES
#define INT8_KERNEL(name)                                                                                              \
    {                                                                                                                  \
        name, HG_PRECISION_INT8, BYTE_TILES, .tile = int8_tile, .tall_tiles = INT8_TALL_TILES, .spin = int8_spin,      \
                                             .expect = int8_expect                                                     \
    }
#define W8_KERNEL(name, in_blocks)                                                                                     \
    { name, HG_PRECISION_W8, BYTE_TILES, .tile = w8_tile, .blocks = &(in_blocks), .expect = scaled_expect }
#define W4_KERNEL(name, in_blocks)                                                                                     \
    { name, HG_PRECISION_W4, NEEDS, VF_LANES, .routines = &ROUTINES, .blocks = &(in_blocks), .expect = scaled_expect }
