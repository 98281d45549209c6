#include "gemm/cpu/vec/avx2.h"

#include "gemm/cpu/gemm/assembly.h"

static HG_INLINE vf load_byte_pairs(const char *weights) {
    return (vf)_mm256_cvtepi8_epi16(_mm_loadu_si128((const __m128i_u *)weights));
}

static HG_INLINE vf multiply_add_pairs(vf activation, vf weights, vf sums) {
    return add_integers(sums, (vf)_mm256_madd_epi16((__m256i)activation, (__m256i)weights));
}

#define NEEDS HG_CPU_AVX2
#define ROUTINES hg_gemm_routines_avx2

#include "gemm/cpu/gemm/plain_tiles.h"

const hg_kernel hg_f32_avx2 = F32_KERNEL("f32_avx2");
const hg_kernel hg_bf16_avx2 = BF16_KERNEL("bf16_avx2");
const hg_kernel hg_int8_avx2 = INT8_KERNEL("int8_avx2");
const hg_kernel hg_w8_avx2 = W8_KERNEL("w8_avx2", hg_w8_blocks_avx2);
const hg_kernel hg_w4_avx2 = W4_KERNEL("w4_avx2", hg_w4_blocks_avx2);
