#include "gemm/cpu/vec/neon.h"

#include "gemm/cpu/gemm/assembly.h"
#include "gemm/cpu/gemm/blocks/format.h"
#include "gemm/cpu/gemm/words.h"

enum { SUMS_PAIRS = true, HAS_SIGNED_WEIGHTS = true, LOADED_WORDS = 1 };

/* The even bytes, and then the odd. A tile splits each operand only once. */
static HG_INLINE vf multiply_add(vf weights, vf activation, const int lane, vf sums) {
    (void)lane;
    const int16x8_t w = (int16x8_t)weights, a = (int16x8_t)activation;
    sums = multiply_add_long_bytes(vmovn_s16(w), vmovn_s16(a), sums);
    return multiply_add_long_bytes(vshrn_n_s16(w, 8), vshrn_n_s16(a, 8), sums);
}

static HG_INLINE vf look_up(sixteen_bytes table, vf nibbles) { return (vf)vqtbl1q_u8(table, (uint8x16_t)nibbles); }

static HG_INLINE vf load_scales(const char *from, const bool is_w4) {
    if (is_w4) return (vf)vmovl_s8(vld1_s8((const int8_t *)from));
    const uint8x8_t bytes = vget_low_u8((uint8x16_t)spread_word(from));
    return (vf)vmovl_u8(vzip1_u8(bytes, bytes));
}

static HG_INLINE vf scale_sums(vf sums, vf scales) {
    const int16x8_t a = (int16x8_t)sums, b = (int16x8_t)scales;
    return vf_from_int(vpaddq_s32(vmull_s16(vget_low_s16(a), vget_low_s16(b)), vmull_high_s16(a, b)));
}

#include "gemm/cpu/gemm/blocks/kernels.h"

const hg_block_kernel hg_w8_blocks_neon = W8_KERNEL, hg_w4_blocks_neon = W4_KERNEL;
