#include "gemm/cpu/vec/neon.h"

/* For checks. `sdot` takes no unsigned bytes, so this adds the products of activation - 128, and those of 128. */
static HG_INLINE vf multiply_add_bytes(vf activation, vf weights, vf sums) {
    const int8x16_t least = vdupq_n_s8(INT8_MIN);
    return (vf)vsubq_s32(vdotq_s32((int32x4_t)sums, (int8x16_t)activation ^ least, (int8x16_t)weights),
                         vdotq_s32(vdupq_n_s32(0), least, (int8x16_t)weights));
}

#define BYTES_FORMAT(precision)                                                                                        \
    ((tile_format){precision, 4, 4, load_words, multiply_add_bytes, multiply_add_lane_bytes, 128})
enum { BYTES_DEPTH = 4 };
#define NEEDS (HG_CPU_NEON | HG_CPU_NEON_DOT)
#define ROUTINES hg_gemm_routines_neon

#include "gemm/cpu/gemm/byte_tiles.h"

const hg_kernel hg_int8_neondot = INT8_KERNEL("int8_neondot");
const hg_kernel hg_w8_neondot = W8_KERNEL("w8_neondot", hg_w8_blocks_neondot);
const hg_kernel hg_w4_neondot = W4_KERNEL("w4_neondot", hg_w4_blocks_neondot);
