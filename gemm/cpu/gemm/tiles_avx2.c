#include "gemm/cpu/vec/avx2.h"

#include "gemm/cpu/gemm/assembly.h"

static HG_INLINE vf load_byte_pairs(const char *weights) {
    return (vf)_mm256_cvtepi8_epi16(_mm_loadu_si128((const __m128i_u *)weights));
}

static HG_INLINE vf multiply_add_pairs(vf activation, vf weights, vf sums) {
    return add_integers(sums, (vf)_mm256_madd_epi16((__m256i)activation, (__m256i)weights));
}

#include "gemm/cpu/gemm/plain_tiles.h"

const hg_kernel hg_f32_avx2 = {"f32_avx2", HG_PRECISION_F32,       HG_CPU_AVX2, VF_LANES,  TILE_COLUMNS, 1, 4, f32_tile,
                               f32_spin,   &hg_gemm_routines_avx2, NULL,        f32_expect};
const hg_kernel hg_bf16_avx2 = {
    "bf16_avx2", HG_PRECISION_BF16,      HG_CPU_AVX2, VF_LANES,  TILE_COLUMNS, 1, 2, bf16_tile,
    f32_spin,    &hg_gemm_routines_avx2, NULL,        f32_expect};
const hg_kernel hg_int8_avx2 = {
    "int8_avx2", HG_PRECISION_INT8,      HG_CPU_AVX2, VF_LANES,   TILE_COLUMNS, 2, 2, int8_tile,
    int8_spin,   &hg_gemm_routines_avx2, NULL,        int8_expect};
const hg_kernel hg_w8_avx2 = {
    "w8_avx2", HG_PRECISION_W8,        HG_CPU_AVX2,        VF_LANES,     TILE_COLUMNS, 2, 2, w8_tile,
    NULL,      &hg_gemm_routines_avx2, &hg_w8_blocks_avx2, scaled_expect};
const hg_kernel hg_w4_avx2 = {"w4_avx2",
                              HG_PRECISION_W4,
                              HG_CPU_AVX2,
                              VF_LANES,
                              .routines = &hg_gemm_routines_avx2,
                              .blocks = &hg_w4_blocks_avx2,
                              .expect = scaled_expect};
