#include "gemm/cpu/vec/avx2.h"

#include "gemm/cpu/gemm/assembly.h"

static HG_INLINE vf add_pair_products(vf a, vf b, vf sums) { return multiply_add_words(a, b, sums); }

#include "gemm/cpu/steps/cached/kernel.h"

const hg_cached_kernels hg_cached_kernels_avxvnni = {store_token, attend_cached};
