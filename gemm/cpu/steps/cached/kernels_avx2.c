#include "gemm/cpu/vec/avx2.h"

#include "gemm/cpu/gemm/assembly.h"

static HG_INLINE vf add_pair_products(vf a, vf b, vf sums) {
    return add_integers(sums, (vf)_mm256_madd_epi16((__m256i)a, (__m256i)b));
}

#include "gemm/cpu/steps/cached/kernel.h"

const hg_cached_kernels hg_cached_kernels_avx2 = {store_token, attend_cached};
