#include "gemm/cpu/vec/neon.h"

/* A tile splits each operand into halves only once. */
static HG_INLINE vf add_pair_products(vf a, vf b, vf sums) {
    const int32x4_t low = vmlal_s16((int32x4_t)sums, vmovn_s32((int32x4_t)a), vmovn_s32((int32x4_t)b));
    return (vf)vmlal_s16(low, vshrn_n_s32((int32x4_t)a, 16), vshrn_n_s32((int32x4_t)b, 16));
}

#include "gemm/cpu/steps/cached/kernel.h"

const hg_cached_kernels hg_cached_kernels_neon = {store_token, attend_cached};
