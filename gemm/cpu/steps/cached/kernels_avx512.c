#include "gemm/cpu/vec/avx512.h"

#include "gemm/cpu/gemm/assembly.h"

static HG_INLINE vf add_pair_products(vf a, vf b, vf sums) {
    return add_integers(sums, (vf)_mm512_madd_epi16((__m512i)a, (__m512i)b));
}

#include "gemm/cpu/steps/cached/kernel.h"

const hg_cached_kernels hg_cached_kernels_avx512 = {store_token, attend_cached};
