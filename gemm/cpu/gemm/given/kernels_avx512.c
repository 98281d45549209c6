#include "gemm/cpu/vec/avx512.h"

static HG_INLINE vbits nibble_products(vbits nibbles, vf signed_bytes) {
    return (vbits)_mm512_madd_epi16(_mm512_maddubs_epi16((__m512i)nibbles, (__m512i)signed_bytes),
                                    _mm512_set1_epi16(1));
}

#include "gemm/cpu/gemm/given/nibble_products.h"
#include "gemm/cpu/gemm/given/tiles.h"

const hg_given_kernel hg_given_avx512 = GIVEN_KERNEL(HG_CPU_AVX512);
