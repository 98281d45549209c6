/* The five kernels of an instruction set that has no dot product. Include a vec header, and define these first:
 *   vf load_byte_pairs(const char *weights)                     two signed bytes to a lane, each widened to 16 bits
 *   vf multiply_add_pairs(vf activation, vf weights, vf sums)   both products added to the lane's 32 bits
 *   NEEDS, ROUTINES                                             as for byte_tiles.h
 *   FMA_BY_LANE                                                 the formats' `multiply_add_lane`, if there is one
 * Multiplying bytes directly would saturate at 16 bits. bf16 weights are widened, and meet f32 activations. */
#pragma once

#include "gemm/cpu/gemm/check/tall_tile.h"
#include "gemm/cpu/gemm/tile.h"

#ifndef FMA_BY_LANE
#define FMA_BY_LANE NULL
#endif

#ifndef FMA_IN_PLACE
#define FMA_IN_PLACE vf_fma
#endif

#define F32_FORMAT ((tile_format){HG_PRECISION_F32, 1, 4, load_words, FMA_IN_PLACE, .multiply_add_lane = FMA_BY_LANE})
#define BF16_FORMAT                                                                                                    \
    ((tile_format){HG_PRECISION_BF16, 1, 2, load_widened_bf16, FMA_IN_PLACE, .multiply_add_lane = FMA_BY_LANE})
#define BYTES_FORMAT(precision) ((tile_format){precision, 2, 2, load_byte_pairs, .multiply_add = multiply_add_pairs})
enum { BYTES_DEPTH = 2 };

#include "gemm/cpu/gemm/byte_tiles.h"

static void f32_tall_tile(const hg_tile *t) { run_tall_tile(t, F32_FORMAT); }
static __attribute__((noinline)) void f32_settle(const hg_row_check *c, int64_t row, int64_t end) {
    settle_rows(c, row, end, F32_FORMAT);
}
static void f32_checked_tall_tile(const hg_tile *t) { run_checked_tall_tile(t, F32_FORMAT, f32_settle); }
static void f32_tile(const hg_tile *t) { run_tile(t, F32_FORMAT); }
static void bf16_tile(const hg_tile *t) { run_tile(t, BF16_FORMAT); }
static void f32_expect(const hg_row_check *c) { expect_reals(c, F32_FORMAT); }
static int64_t f32_spin(int64_t rounds) { return spin_tile(rounds, F32_FORMAT); }

#define FMA_TILES(lane_bytes)                                                                                          \
    NEEDS, VF_LANES, TILE_COLUMNS, 1, lane_bytes, .spin = f32_spin, .routines = &ROUTINES, .expect = f32_expect,       \
                                                  .tall_tiles = {f32_tall_tile, f32_checked_tall_tile}
#define F32_KERNEL(name)                                                                                               \
    { name, HG_PRECISION_F32, FMA_TILES(4), .tile = f32_tile }
#define BF16_KERNEL(name)                                                                                              \
    { name, HG_PRECISION_BF16, FMA_TILES(2), .tile = bf16_tile, .widened_tile = f32_tile }
