#include "gemm/cpu/vec/neon.h"

static HG_INLINE vbits nibble_products(vbits nibbles, vf signed_bytes) {
    const int8x16_t a = (int8x16_t)nibbles, b = (int8x16_t)signed_bytes;
    return (vbits)vpaddlq_s16(vpaddq_s16(vmull_s8(vget_low_s8(a), vget_low_s8(b)), vmull_high_s8(a, b)));
}

#include "gemm/cpu/gemm/given/nibble_products.h"
#include "gemm/cpu/gemm/given/tiles.h"

const hg_given_kernel hg_given_neon = GIVEN_KERNEL(HG_CPU_NEON);
