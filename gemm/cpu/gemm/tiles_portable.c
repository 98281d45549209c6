#include "gemm/cpu/vec/portable.h"

#include "gemm/cpu/gemm/words.h"

typedef int16_t vpairs __attribute__((vector_size(sizeof(vf))));

static HG_INLINE vf load_byte_pairs(const char *weights) {
    int8_t __attribute__((vector_size(sizeof(vf) / 2))) bytes;
    memcpy(&bytes, weights, sizeof bytes);
    return (vf) __builtin_convertvector(bytes, vpairs);
}

/* One product, at most 255 x 127, fits in 16 bits. */
static HG_INLINE vf multiply_add_pairs(vf activation, vf weights, vf sums) {
    vbits products = (vbits)((vpairs)activation * (vpairs)weights);
    return (vf)((vbits)sums + (vbits)((vint)products >> 16) + (vbits)((vint)(products << 16) >> 16));
}

#define NEEDS 0
#define ROUTINES hg_gemm_routines_portable

#include "gemm/cpu/gemm/plain_tiles.h"

const hg_kernel hg_f32_portable = F32_KERNEL("f32_portable");
const hg_kernel hg_bf16_portable = BF16_KERNEL("bf16_portable");
const hg_kernel hg_int8_portable = INT8_KERNEL("int8_portable");
const hg_kernel hg_w8_portable = W8_KERNEL("w8_portable", hg_w8_blocks_portable);
const hg_kernel hg_w4_portable = W4_KERNEL("w4_portable", hg_w4_blocks_portable);
