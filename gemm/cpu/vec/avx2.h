/* Vectors of eight floats on AVX2, FMA and F16C. portable.h says what each function does. */
#pragma once

#include <immintrin.h>

#include "base/compiler.h"

enum { VF_LANES = 8, VF_REGISTERS = 16 };

typedef float vf __attribute__((vector_size(32)));
typedef uint32_t vbits __attribute__((vector_size(32)));
typedef __m256i vmask;

static HG_INLINE vf vf_splat(float x) { return _mm256_set1_ps(x); }
static HG_INLINE vf vf_load(const float *from) { return _mm256_loadu_ps(from); }
static HG_INLINE void vf_store(float *to, vf x) { _mm256_storeu_ps(to, x); }

static HG_INLINE vmask vmask_first(int64_t count) {
    return _mm256_cmpgt_epi32(_mm256_set1_epi32((int)count), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}
static HG_INLINE vf vf_load_first(const float *from, int64_t count) {
    return _mm256_maskload_ps(from, vmask_first(count));
}
static HG_INLINE void vf_store_first(float *to, vf x, int64_t count) { _mm256_maskstore_ps(to, vmask_first(count), x); }

/* One shuffle, on a port that multiplies nothing. A shift would take a multiplier's turn. */
static HG_INLINE vf vf_load_bf16(const uint16_t *from) {
    const vbits to_upper_halves = (vbits){0, 1, 2, 3, 4, 5, 6, 7} * 0x02020000 + 0x01008080;
    return (vf)_mm256_shuffle_epi8(_mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i_u *)from)),
                                   (__m256i)to_upper_halves);
}
static HG_INLINE vf vf_load_f16(const uint16_t *from) {
    return _mm256_cvtph_ps(_mm_loadu_si128((const __m128i_u *)from));
}
static HG_INLINE vf vf_load_bytes(const int8_t *from) {
    return _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_loadl_epi64((const __m128i_u *)from)));
}

static HG_INLINE vf vf_fma(vf a, vf b, vf c) { return _mm256_fmadd_ps(a, b, c); }
static HG_INLINE vf vf_sqrt(vf x) { return _mm256_sqrt_ps(x); }

static HG_INLINE vmask vf_less(vf a, vf b) { return (vmask)_mm256_cmp_ps(a, b, _CMP_LT_OQ); }
static HG_INLINE vmask vf_less_equal(vf a, vf b) { return (vmask)_mm256_cmp_ps(a, b, _CMP_LE_OQ); }
static HG_INLINE vmask vf_equal(vf a, vf b) { return (vmask)_mm256_cmp_ps(a, b, _CMP_EQ_OQ); }
static HG_INLINE vmask vf_is_nan(vf x) { return (vmask)_mm256_cmp_ps(x, x, _CMP_UNORD_Q); }
static HG_INLINE int vmask_all(vmask mask) { return _mm256_movemask_ps((vf)mask) == 0xff; }
static HG_INLINE vf vf_select(vmask mask, vf yes, vf no) { return _mm256_blendv_ps(no, yes, (vf)mask); }

static HG_INLINE vf vf_min(vf a, vf b) { return _mm256_min_ps(a, b); }
static HG_INLINE vf vf_max(vf a, vf b) { return _mm256_max_ps(a, b); }
static HG_INLINE vf vf_scale(vf x, vf n) { return x * (vf)((vbits)(n + (0x1.8p23f + 127)) << 23); }

/* As in avx512.h. */
#define VF_HAS_BYTE_STORE
static HG_INLINE void vf_store_bytes(void *to, const vbits x[4]) {
    const vbits order = {0, 4, 1, 5, 2, 6, 3, 7};
    const __m256i bytes = _mm256_packus_epi16(_mm256_packs_epi32((__m256i)x[0], (__m256i)x[1]),
                                              _mm256_packs_epi32((__m256i)x[2], (__m256i)x[3]));
    _mm256_storeu_si256((__m256i_u *)to, _mm256_permutevar8x32_epi32(bytes, (__m256i)order));
}

static HG_INLINE float vf_sum(vf x) {
    x += _mm256_permute2f128_ps(x, x, 1);
    x += _mm256_permute_ps(x, 0x4e);
    return x[0] + x[1];
}
static HG_INLINE float vf_largest(vf x) {
    x = vf_max(x, _mm256_permute2f128_ps(x, x, 1));
    x = vf_max(x, _mm256_permute_ps(x, 0x4e));
    return x[0] > x[1] ? x[0] : x[1];
}

static HG_INLINE vf vf_even_lanes(vf a, vf b) { return __builtin_shufflevector(a, b, 0, 2, 4, 6, 8, 10, 12, 14); }
static HG_INLINE vf vf_odd_lanes(vf a, vf b) { return __builtin_shufflevector(a, b, 1, 3, 5, 7, 9, 11, 13, 15); }

static HG_INLINE void vf_transpose(vf rows[VF_LANES]) {
    vf pairs[VF_LANES], quads[VF_LANES];
    HG_UNROLL for (int i = 0; i < VF_LANES; i += 2) {
        pairs[i] = _mm256_unpacklo_ps(rows[i], rows[i + 1]);
        pairs[i + 1] = _mm256_unpackhi_ps(rows[i], rows[i + 1]);
    }
    HG_UNROLL for (int i = 0; i < VF_LANES; i += 2) {
        int at = (i & 4) + (i >> 1 & 1);
        quads[i] = _mm256_shuffle_ps(pairs[at], pairs[at + 2], 0x44);
        quads[i + 1] = _mm256_shuffle_ps(pairs[at], pairs[at + 2], 0xee);
    }
    HG_UNROLL for (int i = 0; i < 4; i++) {
        rows[i] = _mm256_permute2f128_ps(quads[i], quads[i + 4], 0x20);
        rows[i + 4] = _mm256_permute2f128_ps(quads[i], quads[i + 4], 0x31);
    }
}

#include "gemm/cpu/vec/common.h"
