#include "gemm/cpu/vec/avx2.h"

static HG_INLINE vbits nibble_products(vbits nibbles, vf signed_bytes) {
    return (vbits)_mm256_madd_epi16(_mm256_maddubs_epi16((__m256i)nibbles, (__m256i)signed_bytes),
                                    _mm256_set1_epi16(1));
}

#include "gemm/cpu/gemm/given/nibble_products.h"
#include "gemm/cpu/gemm/given/tiles.h"

const hg_given_kernel hg_given_avx2 = GIVEN_KERNEL(HG_CPU_AVX2);
