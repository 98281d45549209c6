#include "gemm/cpu/vec/neon.h"

#include "gemm/cpu/gemm/assembly.h"

static HG_INLINE vf load_byte_pairs(const char *weights) { return (vf)vmovl_s8(vld1_s8((const int8_t *)weights)); }

/* One product, at most 255 x 128, fits in 16 bits. */
static HG_INLINE vf multiply_add_pairs(vf activation, vf weights, vf sums) {
    return multiply_add_short_words(activation, weights, sums);
}

#define FMA_BY_LANE multiply_add_lane_floats
#define NEEDS HG_CPU_NEON
#define ROUTINES hg_gemm_routines_neon

#include "gemm/cpu/gemm/plain_tiles.h"

const hg_kernel hg_f32_neon = F32_KERNEL("f32_neon");
const hg_kernel hg_bf16_neon = BF16_KERNEL("bf16_neon");
const hg_kernel hg_int8_neon = INT8_KERNEL("int8_neon");
const hg_kernel hg_w8_neon = W8_KERNEL("w8_neon", hg_w8_blocks_neon);
const hg_kernel hg_w4_neon = W4_KERNEL("w4_neon", hg_w4_blocks_neon);
