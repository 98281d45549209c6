#include "gemm/cpu/vec/neon.h"

static HG_INLINE vbits nibble_products(vbits nibbles, vf signed_bytes) {
    return (vbits)vdotq_s32(vdupq_n_s32(0), (int8x16_t)nibbles, (int8x16_t)signed_bytes);
}

#include "gemm/cpu/gemm/given/nibble_products.h"
#include "gemm/cpu/gemm/given/tiles.h"

const hg_given_kernel hg_given_neondot = GIVEN_KERNEL(HG_CPU_NEON_DOT);
