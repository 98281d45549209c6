#include "gemm/cpu/vec/avx2.h"

#include "gemm/cpu/gemm/assembly.h"
#include "gemm/cpu/gemm/blocks/format.h"
#include "gemm/cpu/gemm/words.h"

enum { SUMS_PAIRS = true, HAS_SIGNED_WEIGHTS = false, LOADED_WORDS = 1 };

static HG_INLINE vf multiply_add(vf weights, vf activation, const int lane, vf sums) {
    (void)lane;
    return multiply_add_byte_pairs(weights, activation, sums);
}

static HG_INLINE vf look_up(sixteen_bytes table, vf nibbles) {
    return (vf)_mm256_shuffle_epi8(_mm256_broadcastsi128_si256((__m128i)table), (__m256i)nibbles);
}

static HG_INLINE vf load_scales(const char *from, const bool is_w4) {
    if (is_w4) return (vf)_mm256_cvtepi8_epi16(_mm_loadu_si128((const __m128i_u *)from));
    int64_t bytes;
    memcpy(&bytes, from, sizeof bytes);
    const vbits to_both_halves = (vbits){0, 1, 2, 3, 4, 5, 6, 7} * 0x10001 | 0x80008000;
    return (vf)_mm256_shuffle_epi8(_mm256_set1_epi64x(bytes), (__m256i)to_both_halves);
}

static HG_INLINE vf scale_sums(vf sums, vf scales) {
    return vf_from_int((vint)_mm256_madd_epi16((__m256i)sums, (__m256i)scales));
}

#include "gemm/cpu/gemm/blocks/kernels.h"

const hg_block_kernel hg_w8_blocks_avx2 = W8_KERNEL, hg_w4_blocks_avx2 = W4_KERNEL;
