#include "gemm/cpu/vec/portable.h"

#include <stdbool.h>

#include "gemm/cpu/gemm/words.h"

/* A product of two bytes fits in a half of a lane. */
static HG_INLINE vf add_products(vf unsigned_bytes, vf signed_bytes, vf sums, const bool are_nibbles) {
    (void)are_nibbles;
    typedef int16_t signed_halves __attribute__((vector_size(sizeof(vf))));
    vint total = (vint)sums;
    HG_UNROLL for (int shift = 0; shift <= 8; shift += 8) {
        const signed_halves activations = (signed_halves)((vbits)signed_bytes << (8 - shift)) >> 8;
        const vbits products = (vbits)(activations * (signed_halves)((vbits)unsigned_bytes >> shift & 0x00ff00ff));
        total += ((vint)(products << 16) >> 16) + ((vint)products >> 16);
    }
    return (vf)total;
}

#include "gemm/cpu/gemm/given/tiles.h"

const hg_given_kernel hg_given_portable = GIVEN_KERNEL(0);
