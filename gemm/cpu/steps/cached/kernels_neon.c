#include "gemm/cpu/vec/neon.h"

#include "gemm/cpu/gemm/assembly.h"

/* A tile splits each operand into halves only once. */
static HG_INLINE vf add_pair_products(vf a, vf b, vf sums) {
    sums = multiply_add_long_words(vmovn_s32((int32x4_t)a), vmovn_s32((int32x4_t)b), sums);
    return multiply_add_long_words(vshrn_n_s32((int32x4_t)a, 16), vshrn_n_s32((int32x4_t)b, 16), sums);
}

#include "gemm/cpu/steps/cached/kernel.h"

const hg_cached_kernels hg_cached_kernels_neon = {store_token, attend_cached};
