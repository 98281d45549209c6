#include "gemm/cpu/vec/portable.h"

static HG_INLINE vbits upper_halves(vbits x) { return (vbits)((vmask)x >> 16); }

static HG_INLINE vf add_pair_products(vf a, vf b, vf sums) {
    return (vf)((vbits)sums + upper_halves((vbits)a) * upper_halves((vbits)b) +
                upper_halves((vbits)a << 16) * upper_halves((vbits)b << 16));
}

#include "gemm/cpu/steps/cached/kernel.h"

const hg_cached_kernels hg_cached_kernels_portable = {store_token, attend_cached};
