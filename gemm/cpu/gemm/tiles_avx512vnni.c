#include "gemm/cpu/vec/avx512.h"

#include "gemm/cpu/gemm/check/expect.h"
#include "gemm/cpu/gemm/tile.h"

#define BYTES_FORMAT(precision) ((tile_format){precision, 4, 4, load_words, multiply_add_bytes})

static void int8_tile(const hg_tile *t) { run_tile(t, BYTES_FORMAT(HG_PRECISION_INT8)); }
static void w8_tile(const hg_tile *t) { run_w8_tile(t, BYTES_FORMAT(HG_PRECISION_W8)); }
static void int8_expect(const hg_row_check *c) { expect_wholes(c, BYTES_FORMAT(HG_PRECISION_INT8)); }
static void scaled_expect(const hg_row_check *c) { expect_scaled(c, 4); }
static int64_t int8_spin(int64_t rounds) { return spin_tile(rounds, BYTES_FORMAT(HG_PRECISION_INT8)); }

enum { NEEDS = HG_CPU_AVX2 | HG_CPU_AVX512 | HG_CPU_AVX512_VNNI };

const hg_kernel hg_int8_avx512vnni = {
    "int8_avx512vnni", HG_PRECISION_INT8,        NEEDS, VF_LANES,   TILE_COLUMNS, 4, 4, int8_tile,
    int8_spin,         &hg_gemm_routines_avx512, NULL,  int8_expect};
const hg_kernel hg_w8_avx512vnni = {
    "w8_avx512vnni",          HG_PRECISION_W8,          NEEDS,        VF_LANES, TILE_COLUMNS, 4, 4, w8_tile, NULL,
    &hg_gemm_routines_avx512, &hg_w8_blocks_avx512vnni, scaled_expect};
const hg_kernel hg_w4_avx512vnni = {"w4_avx512vnni",
                                    HG_PRECISION_W4,
                                    NEEDS,
                                    VF_LANES,
                                    .routines = &hg_gemm_routines_avx512,
                                    .blocks = &hg_w4_blocks_avx512vnni,
                                    .expect = scaled_expect};
