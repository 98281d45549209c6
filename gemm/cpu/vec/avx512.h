/* Vectors of sixteen floats on AVX-512 F, BW, DQ and VL. portable.h says what each function does. */
#pragma once

#include <immintrin.h>

#include "base/compiler.h"

enum { VF_LANES = 16, VF_REGISTERS = 32 };

typedef float vf __attribute__((vector_size(64)));
typedef uint32_t vbits __attribute__((vector_size(64)));
typedef __mmask16 vmask;

static HG_INLINE vf vf_splat(float x) { return _mm512_set1_ps(x); }
static HG_INLINE vf vf_load(const float *from) { return _mm512_loadu_ps(from); }
static HG_INLINE void vf_store(float *to, vf x) { _mm512_storeu_ps(to, x); }

static HG_INLINE vmask vmask_first(int64_t count) { return (vmask)((1u << count) - 1); }
static HG_INLINE vf vf_load_first(const float *from, int64_t count) {
    return _mm512_maskz_loadu_ps(vmask_first(count), from);
}
static HG_INLINE void vf_store_first(float *to, vf x, int64_t count) {
    _mm512_mask_storeu_ps(to, vmask_first(count), x);
}

static HG_INLINE vf vf_load_bf16(const uint16_t *from) {
    return (vf)_mm512_slli_epi32(_mm512_cvtepu16_epi32(_mm256_loadu_si256((const __m256i_u *)from)), 16);
}
static HG_INLINE vf vf_load_f16(const uint16_t *from) {
    return _mm512_cvtph_ps(_mm256_loadu_si256((const __m256i_u *)from));
}
static HG_INLINE vf vf_load_bytes(const int8_t *from) {
    return _mm512_cvtepi32_ps(_mm512_cvtepi8_epi32(_mm_loadu_si128((const __m128i_u *)from)));
}

static HG_INLINE vf vf_fma(vf a, vf b, vf c) { return _mm512_fmadd_ps(a, b, c); }
static HG_INLINE vf vf_sqrt(vf x) { return _mm512_sqrt_ps(x); }

static HG_INLINE vmask vf_less(vf a, vf b) { return _mm512_cmp_ps_mask(a, b, _CMP_LT_OQ); }
static HG_INLINE vmask vf_less_equal(vf a, vf b) { return _mm512_cmp_ps_mask(a, b, _CMP_LE_OQ); }
static HG_INLINE vmask vf_equal(vf a, vf b) { return _mm512_cmp_ps_mask(a, b, _CMP_EQ_OQ); }
static HG_INLINE vmask vf_is_nan(vf x) { return _mm512_cmp_ps_mask(x, x, _CMP_UNORD_Q); }
static HG_INLINE int vmask_all(vmask mask) { return mask == 0xffff; }
static HG_INLINE vf vf_select(vmask mask, vf yes, vf no) { return _mm512_mask_blend_ps(mask, no, yes); }

static HG_INLINE vf vf_min(vf a, vf b) { return _mm512_min_ps(a, b); }
static HG_INLINE vf vf_max(vf a, vf b) { return _mm512_max_ps(a, b); }
static HG_INLINE vf vf_scale(vf x, vf n) { return _mm512_scalef_ps(x, n); }

/* One of sixteen floats for each lane, by the lowest bits of `index`. Narrower vectors have no quick form of it. */
#define VF_HAS_LOOKUP
static HG_INLINE vf vf_lookup(const float table[16], vbits index) {
    return _mm512_permutexvar_ps((__m512i)index, vf_load(table));
}

/* What x exceeds its floor by; and y times two to that floor, or zero where x is below `least`. */
#define VF_HAS_FRACTION
static HG_INLINE vf vf_fraction(vf x) { return _mm512_reduce_ps(x, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC); }
static HG_INLINE vf vf_scale_from(vf y, vf x, vf least) {
    return _mm512_maskz_scalef_ps(_mm512_cmp_ps_mask(x, least, _CMP_NLT_UQ), y, x);
}

/* The signed lanes of four vectors in turn, each clamped to an unsigned byte. */
#define VF_HAS_BYTE_STORE
static HG_INLINE void vf_store_bytes(void *to, const vbits x[4]) {
    const vbits order = {0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
    const __m512i bytes = _mm512_packus_epi16(_mm512_packs_epi32((__m512i)x[0], (__m512i)x[1]),
                                              _mm512_packs_epi32((__m512i)x[2], (__m512i)x[3]));
    _mm512_storeu_si512(to, _mm512_permutexvar_epi32((__m512i)order, bytes));
}

static HG_INLINE float vf_sum(vf x) { return _mm512_reduce_add_ps(x); }
static HG_INLINE float vf_largest(vf x) { return _mm512_reduce_max_ps(x); }

static HG_INLINE vf vf_even_lanes(vf a, vf b) {
    return __builtin_shufflevector(a, b, 0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30);
}
static HG_INLINE vf vf_odd_lanes(vf a, vf b) {
    return __builtin_shufflevector(a, b, 1, 3, 5, 7, 9, 11, 13, 15, 17, 19, 21, 23, 25, 27, 29, 31);
}

static HG_INLINE void vf_transpose(vf rows[VF_LANES]) {
    vf pairs[VF_LANES], quads[VF_LANES];
    HG_UNROLL for (int i = 0; i < VF_LANES; i += 2) {
        pairs[i] = _mm512_unpacklo_ps(rows[i], rows[i + 1]);
        pairs[i + 1] = _mm512_unpackhi_ps(rows[i], rows[i + 1]);
    }
    HG_UNROLL for (int i = 0; i < VF_LANES; i += 2) {
        int at = (i & 12) + (i >> 1 & 1);
        quads[i] = _mm512_shuffle_ps(pairs[at], pairs[at + 2], 0x44);
        quads[i + 1] = _mm512_shuffle_ps(pairs[at], pairs[at + 2], 0xee);
    }
    HG_UNROLL for (int i = 0; i < 4; i++) {
        vf even_low = _mm512_shuffle_f32x4(quads[i], quads[i + 4], 0x88);
        vf odd_low = _mm512_shuffle_f32x4(quads[i], quads[i + 4], 0xdd);
        vf even_high = _mm512_shuffle_f32x4(quads[i + 8], quads[i + 12], 0x88);
        vf odd_high = _mm512_shuffle_f32x4(quads[i + 8], quads[i + 12], 0xdd);
        rows[i] = _mm512_shuffle_f32x4(even_low, even_high, 0x88);
        rows[i + 4] = _mm512_shuffle_f32x4(odd_low, odd_high, 0x88);
        rows[i + 8] = _mm512_shuffle_f32x4(even_low, even_high, 0xdd);
        rows[i + 12] = _mm512_shuffle_f32x4(odd_low, odd_high, 0xdd);
    }
}

#include "gemm/cpu/vec/common.h"
