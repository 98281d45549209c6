#include "gemm/cpu/vec/neon.h"

#include "gemm/cpu/gemm/assembly.h"
#include "gemm/cpu/gemm/blocks/format.h"
#include "gemm/cpu/gemm/words.h"

enum { SUMS_PAIRS = false, HAS_SIGNED_WEIGHTS = true, LOADED_WORDS = VF_LANES };

static HG_INLINE vf multiply_add(vf weights, vf activations, const int lane, vf sums) {
    return multiply_add_lane_bytes(activations, lane, weights, sums);
}

static HG_INLINE vf look_up(sixteen_bytes table, vf nibbles) { return (vf)vqtbl1q_u8(table, (uint8x16_t)nibbles); }

static HG_INLINE vf load_scales(const char *from, const bool is_w4) {
    if (is_w4) return vf_load_bytes((const int8_t *)from);
    return vcvtq_f32_u32(vmovl_u16(vget_low_u16(vmovl_u8(vget_low_u8((uint8x16_t)spread_word(from))))));
}

static HG_INLINE vf scale_sums(vf sums, vf scales) { return vf_from_int((vint)sums) * scales; }

#include "gemm/cpu/gemm/blocks/kernels.h"

const hg_block_kernel hg_w8_blocks_neondot = W8_KERNEL, hg_w4_blocks_neondot = W4_KERNEL;
