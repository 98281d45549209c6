#include "gemm/cpu/vec/avx512.h"

#include "gemm/cpu/gemm/assembly.h"

static HG_INLINE vf load_byte_pairs(const char *weights) {
    return (vf)_mm512_cvtepi8_epi16(_mm256_loadu_si256((const __m256i_u *)weights));
}

static HG_INLINE vf multiply_add_pairs(vf activation, vf weights, vf sums) {
    return add_integers(sums, (vf)_mm512_madd_epi16((__m512i)activation, (__m512i)weights));
}

#define NEEDS (HG_CPU_AVX2 | HG_CPU_AVX512)
#define ROUTINES hg_gemm_routines_avx512

#include "gemm/cpu/gemm/plain_tiles.h"

const hg_kernel hg_f32_avx512 = F32_KERNEL("f32_avx512");
const hg_kernel hg_bf16_avx512 = BF16_KERNEL("bf16_avx512");
const hg_kernel hg_int8_avx512 = INT8_KERNEL("int8_avx512");
const hg_kernel hg_w8_avx512 = W8_KERNEL("w8_avx512", hg_w8_blocks_avx512);
const hg_kernel hg_w4_avx512 = W4_KERNEL("w4_avx512", hg_w4_blocks_avx512);
