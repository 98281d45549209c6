/* Stands in for the compiler's header: SIMDe's emulation of the intrinsics, and the few that it lacks. */
#pragma once

#define SIMDE_ENABLE_NATIVE_ALIASES
#define SIMDE_NO_NATIVE
#define SIMDE_NO_INLINE
#include <simde/x86/avx512.h>
#include <simde/x86/f16c.h>

#include "base/compiler.h"
#include "base/half.h"

/* One copy of each template, with its sizes as variables, compiles in a fraction of the time. */
#undef HG_INLINE
#undef HG_UNROLL
#define HG_INLINE __attribute__((noinline, unused))
#define HG_UNROLL

/* NOLINTBEGIN(clang-diagnostic-reserved-*) */
typedef simde__m128i __m128i_u __attribute__((aligned(1)));
typedef simde__m256i __m256i_u __attribute__((aligned(1)));
typedef simde__mmask16 __mmask16;

#define _mm512_cvtepu16_epi32 emulate_widen_unsigned
#define _mm512_cvtepi8_epi32(x) emulate_widen_bytes(x, -1)
#define _mm512_cvtepu8_epi32(x) emulate_widen_bytes(x, 0xff)
#define _mm512_cvtepi32_ps(x) __builtin_convertvector((sixteen_integers)(x), __m512)
#define _mm512_cvtne2ps_pbh emulate_narrow_bf16
#define _mm512_cvtph_ps emulate_widen_f16
#define _mm512_maskz_loadu_ps emulate_masked_load
#define _mm512_mask_storeu_ps emulate_masked_store
#define _mm512_reduce_ps(x, rounding) emulate_fraction(x)
#define _mm512_reduce_add_ps emulate_sum
#define _mm512_reduce_max_ps emulate_largest
#define _mm512_shuffle_f32x4 emulate_shuffle_quarters
#undef _mm512_madd_epi16
#define _mm512_madd_epi16 simde_mm512_madd_epi16 /* its alias has the wrong parameters */
#undef _mm512_fmadd_ps
#define _mm512_fmadd_ps emulate_fma /* SIMDe's rounds twice */
#undef _mm256_fmadd_ps
#define _mm256_fmadd_ps emulate_fma_8
#undef _mm256_maskload_ps
#define _mm256_maskload_ps emulate_masked_load_8 /* SIMDe's reads the lanes that are masked off */
/* NOLINTEND(clang-diagnostic-reserved-*) */

typedef uint16_t sixteen_halves __attribute__((vector_size(32)));
typedef int32_t sixteen_integers __attribute__((vector_size(64)));
typedef int32_t eight_integers __attribute__((vector_size(32)));

static inline __m512i emulate_widen_unsigned(__m256i x) {
    return (__m512i) __builtin_convertvector((sixteen_halves)x, sixteen_integers);
}

static inline __m512i emulate_widen_bytes(__m128i x, int32_t mask) {
    typedef int8_t sixteen_bytes __attribute__((vector_size(16)));
    return (__m512i)(__builtin_convertvector((sixteen_bytes)x, sixteen_integers) & mask);
}

static inline __m512 emulate_widen_f16(__m256i x) {
    __m512 out = {0};
    for (int i = 0; i < 16; i++) out[i] = hg_f16_widen(((sixteen_halves)x)[i]);
    return out;
}

static inline __m512i emulate_narrow_bf16(__m512 high, __m512 low) {
    uint16_t out __attribute__((vector_size(64))) = {0};
    for (int i = 0; i < 32; i++) out[i] = hg_bf16_narrow(i < 16 ? low[i] : high[i - 16]);
    return (__m512i)out;
}

static inline __m512 emulate_masked_load(__mmask16 mask, const float *from) {
    __m512 out = {0};
    for (int i = 0; i < 16; i++)
        if (mask >> i & 1) out[i] = from[i];
    return out;
}

static inline __m256 emulate_masked_load_8(const float *from, __m256i mask) {
    __m256 out = {0};
    for (int i = 0; i < 8; i++)
        if (((eight_integers)mask)[i] < 0) out[i] = from[i];
    return out;
}

static inline void emulate_masked_store(float *to, __mmask16 mask, __m512 x) {
    for (int i = 0; i < 16; i++)
        if (mask >> i & 1) to[i] = x[i];
}

static inline __m512 emulate_fma(__m512 a, __m512 b, __m512 c) {
    for (int i = 0; i < 16; i++) c[i] = fmaf(a[i], b[i], c[i]);
    return c;
}

static inline __m512 emulate_fraction(__m512 x) {
    for (int i = 0; i < 16; i++) x[i] -= floorf(x[i]);
    return x;
}

static inline __m256 emulate_fma_8(__m256 a, __m256 b, __m256 c) {
    for (int i = 0; i < 8; i++) c[i] = fmaf(a[i], b[i], c[i]);
    return c;
}

static inline float emulate_sum(__m512 x) {
    for (int half = 8; half > 0; half /= 2)
        for (int i = 0; i < half; i++) x[i] += x[i + half];
    return x[0];
}

static inline float emulate_largest(__m512 x) {
    for (int i = 1; i < 16; i++) x[0] = x[0] > x[i] ? x[0] : x[i];
    return x[0];
}

static inline __m512 emulate_shuffle_quarters(__m512 a, __m512 b, int choices) {
    __m512 out = {0};
    for (int i = 0; i < 16; i++) out[i] = (i < 8 ? a : b)[(choices >> i / 4 * 2 & 3) * 4 + i % 4];
    return out;
}
