#include "gemm/cpu/vec/avx512.h"

#include "gemm/cpu/gemm/assembly.h"

static HG_INLINE vf load_byte_pairs(const char *weights) {
    return (vf)_mm512_cvtepi8_epi16(_mm256_loadu_si256((const __m256i_u *)weights));
}

static HG_INLINE vf multiply_add_pairs(vf activation, vf weights, vf sums) {
    return add_integers(sums, (vf)_mm512_madd_epi16((__m512i)activation, (__m512i)weights));
}

#include "gemm/cpu/gemm/plain_tiles.h"

enum { NEEDS = HG_CPU_AVX2 | HG_CPU_AVX512 };

const hg_kernel hg_f32_avx512 = {"f32_avx512", HG_PRECISION_F32,         NEEDS, VF_LANES,  TILE_COLUMNS, 1, 4, f32_tile,
                                 f32_spin,     &hg_gemm_routines_avx512, NULL,  f32_expect};
const hg_kernel hg_bf16_avx512 = {
    "bf16_avx512", HG_PRECISION_BF16,        NEEDS, VF_LANES,  TILE_COLUMNS, 1, 2, bf16_tile,
    f32_spin,      &hg_gemm_routines_avx512, NULL,  f32_expect};
const hg_kernel hg_int8_avx512 = {
    "int8_avx512", HG_PRECISION_INT8,        NEEDS, VF_LANES,   TILE_COLUMNS, 2, 2, int8_tile,
    int8_spin,     &hg_gemm_routines_avx512, NULL,  int8_expect};
const hg_kernel hg_w8_avx512 = {
    "w8_avx512",          HG_PRECISION_W8, NEEDS, VF_LANES, TILE_COLUMNS, 2, 2, w8_tile, NULL, &hg_gemm_routines_avx512,
    &hg_w8_blocks_avx512, scaled_expect};
const hg_kernel hg_w4_avx512 = {"w4_avx512",
                                HG_PRECISION_W4,
                                NEEDS,
                                VF_LANES,
                                .routines = &hg_gemm_routines_avx512,
                                .blocks = &hg_w4_blocks_avx512,
                                .expect = scaled_expect};
