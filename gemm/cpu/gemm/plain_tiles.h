/* The four kernels of an instruction set that has no dot product. Include a vec header, and define these first:
 *   vf load_byte_pairs(const char *weights)                     two signed bytes to a lane, each widened to 16 bits
 *   vf multiply_add_pairs(vf activation, vf weights, vf sums)   both products added to the lane's 32 bits
 * Multiplying bytes directly would saturate at 16 bits. bf16 weights are widened, and meet f32 activations. */
#pragma once

#include "gemm/cpu/gemm/check/expect.h"
#include "gemm/cpu/gemm/tile.h"

#define F32_FORMAT ((tile_format){HG_PRECISION_F32, 1, 4, load_words, vf_fma})
#define BF16_FORMAT ((tile_format){HG_PRECISION_BF16, 1, 2, load_widened_bf16, vf_fma})
#define PAIRS_FORMAT(precision) ((tile_format){precision, 2, 2, load_byte_pairs, multiply_add_pairs})

static void f32_tile(const hg_tile *t) { run_tile(t, F32_FORMAT); }
static void bf16_tile(const hg_tile *t) { run_tile(t, BF16_FORMAT); }
static void int8_tile(const hg_tile *t) { run_tile(t, PAIRS_FORMAT(HG_PRECISION_INT8)); }
static void w8_tile(const hg_tile *t) { run_w8_tile(t, PAIRS_FORMAT(HG_PRECISION_W8)); }

static void f32_expect(const hg_row_check *c) { expect_reals(c, F32_FORMAT); }
static void int8_expect(const hg_row_check *c) { expect_wholes(c, PAIRS_FORMAT(HG_PRECISION_INT8)); }
static void scaled_expect(const hg_row_check *c) { expect_scaled(c, 2); }

static int64_t f32_spin(int64_t rounds) { return spin_tile(rounds, F32_FORMAT); }
static int64_t int8_spin(int64_t rounds) { return spin_tile(rounds, PAIRS_FORMAT(HG_PRECISION_INT8)); }
