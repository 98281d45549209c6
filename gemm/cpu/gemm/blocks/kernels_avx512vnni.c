#include "gemm/cpu/vec/avx512.h"

#include "gemm/cpu/gemm/assembly.h"
#include "gemm/cpu/gemm/blocks/format.h"
#include "gemm/cpu/gemm/words.h"

enum { SUMS_PAIRS = false, HAS_SIGNED_WEIGHTS = false, LOADED_WORDS = 1 };

static HG_INLINE vf multiply_add(vf weights, vf activation, const int lane, vf sums) {
    (void)lane;
    return multiply_add_bytes(weights, activation, sums);
}

static HG_INLINE vf look_up(sixteen_bytes table, vf nibbles) {
    return (vf)_mm512_shuffle_epi8(_mm512_broadcast_i32x4((__m128i)table), (__m512i)nibbles);
}

static HG_INLINE vf load_scales(const char *from, const bool is_w4) {
    const __m128i bytes = _mm_loadu_si128((const __m128i_u *)from);
    return vf_from_int((vint)(is_w4 ? _mm512_cvtepi8_epi32(bytes) : _mm512_cvtepu8_epi32(bytes)));
}

/* The sums began at the rounder's bits, and stay within 2^22 of them. */
static HG_INLINE vf scale_sums(vf sums, vf scales) { return vf_fma(sums, scales, scales * -HG_ROUNDER); }

#include "gemm/cpu/gemm/blocks/kernels.h"

const hg_block_kernel hg_w8_blocks_avx512vnni = W8_KERNEL, hg_w4_blocks_avx512vnni = W4_KERNEL;
