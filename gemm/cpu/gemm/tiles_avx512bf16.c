#include "gemm/cpu/vec/avx512.h"

#include "gemm/cpu/gemm/check/tall_tile.h"
#include "gemm/cpu/gemm/tile.h"

static HG_INLINE vf multiply_add_halves(vf activation, vf weights, vf sums) {
    return _mm512_dpbf16_ps(sums, (__m512bh)activation, (__m512bh)weights);
}

#define HALVES_FORMAT ((tile_format){HG_PRECISION_BF16, 2, 4, load_words, .multiply_add = multiply_add_halves})

static void bf16_tall_tile(const hg_tile *t) { run_tall_tile(t, HALVES_FORMAT); }
static __attribute__((noinline)) void bf16_settle(const hg_row_check *c, int64_t row, int64_t end) {
    settle_rows(c, row, end, HALVES_FORMAT);
}
static void bf16_checked_tall_tile(const hg_tile *t) { run_checked_tall_tile(t, HALVES_FORMAT, bf16_settle); }
static void bf16_tile(const hg_tile *t) { run_tile(t, HALVES_FORMAT); }
static void bf16_expect(const hg_row_check *c) { expect_reals(c, HALVES_FORMAT); }
static int64_t bf16_spin(int64_t rounds) { return spin_tile(rounds, HALVES_FORMAT); }

enum { NEEDS = HG_CPU_AVX2 | HG_CPU_AVX512 | HG_CPU_AVX512_VNNI | HG_CPU_AVX512_BF16 };

const hg_kernel hg_bf16_avx512bf16 = {"bf16_avx512bf16",
                                      HG_PRECISION_BF16,
                                      NEEDS,
                                      VF_LANES,
                                      TILE_COLUMNS,
                                      2,
                                      4,
                                      bf16_tile,
                                      bf16_spin,
                                      &hg_gemm_routines_avx512,
                                      .expect = bf16_expect,
                                      .tall_tiles = {bf16_tall_tile, bf16_checked_tall_tile}};
