#include "gemm/cpu/vec/avx512.h"

#include "gemm/cpu/gemm/assembly.h"
#include "gemm/cpu/gemm/blocks/format.h"
#include "gemm/cpu/gemm/words.h"

enum { SUMS_PAIRS = true, HAS_SIGNED_WEIGHTS = false, LOADED_WORDS = 1 };

static HG_INLINE vf multiply_add(vf weights, vf activation, const int lane, vf sums) {
    (void)lane;
    return multiply_add_byte_pairs(weights, activation, sums);
}

static HG_INLINE vf look_up(sixteen_bytes table, vf nibbles) {
    return (vf)_mm512_shuffle_epi8(_mm512_broadcast_i32x4((__m128i)table), (__m512i)nibbles);
}

static HG_INLINE vf load_scales(const char *from, const bool is_w4) {
    if (is_w4) return (vf)_mm512_cvtepi8_epi16(_mm256_loadu_si256((const __m256i_u *)from));
    const vbits to_both_halves = (vbits){0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15} * 0x10001 | 0x80008000;
    return (vf)_mm512_shuffle_epi8(_mm512_broadcast_i32x4(_mm_loadu_si128((const __m128i_u *)from)),
                                   (__m512i)to_both_halves);
}

static HG_INLINE vf scale_sums(vf sums, vf scales) {
    return vf_from_int((vint)_mm512_madd_epi16((__m512i)sums, (__m512i)scales));
}

#include "gemm/cpu/gemm/blocks/kernels.h"

const hg_block_kernel hg_w8_blocks_avx512 = W8_KERNEL, hg_w4_blocks_avx512 = W4_KERNEL;
