#include "gemm/cpu/vec/avx2.h"

#include <stdbool.h>

#include "gemm/cpu/gemm/assembly.h"

static HG_INLINE vf add_products(vf unsigned_bytes, vf signed_bytes, vf sums, const bool are_nibbles) {
    (void)are_nibbles;
    return multiply_add_bytes(unsigned_bytes, signed_bytes, sums);
}

#include "gemm/cpu/gemm/given/tiles.h"

const hg_given_kernel hg_given_avxvnni = GIVEN_KERNEL(HG_CPU_AVX_VNNI);
