/* Vectors of four floats on AArch64's NEON. portable.h says what each function does. */
#pragma once

#include <arm_neon.h>

#include "base/compiler.h"

enum { VF_LANES = 4, VF_REGISTERS = 32 };

typedef float vf __attribute__((vector_size(16)));
typedef uint32_t vbits __attribute__((vector_size(16)));
typedef vbits vmask;

static HG_INLINE vf vf_splat(float x) { return vdupq_n_f32(x); }
static HG_INLINE vf vf_load(const float *from) { return vld1q_f32(from); }
static HG_INLINE void vf_store(float *to, vf x) { vst1q_f32(to, x); }

static HG_INLINE vmask vmask_first(int64_t count) {
    return vcltq_s32((int32x4_t){0, 1, 2, 3}, vdupq_n_s32((int)count));
}

/* NEON has no masks. Inlined into every tile, these branches would be most of its code. */
static __attribute__((noinline, unused)) vf load_few(const float *from, int64_t count) {
    vf x = vf_splat(0);
    if (count > 0) x = vld1q_lane_f32(from, x, 0);
    if (count > 1) x = vld1q_lane_f32(from + 1, x, 1);
    if (count > 2) x = vld1q_lane_f32(from + 2, x, 2);
    return x;
}
static __attribute__((noinline, unused)) void store_few(float *to, vf x, int64_t count) {
    if (count > 0) vst1q_lane_f32(to, x, 0);
    if (count > 1) vst1q_lane_f32(to + 1, x, 1);
    if (count > 2) vst1q_lane_f32(to + 2, x, 2);
}
static HG_INLINE vf vf_load_first(const float *from, int64_t count) {
    return __builtin_expect(count >= VF_LANES, 1) ? vf_load(from) : load_few(from, count);
}
static HG_INLINE void vf_store_first(float *to, vf x, int64_t count) {
    __builtin_expect(count >= VF_LANES, 1) ? vf_store(to, x) : store_few(to, x, count);
}

static HG_INLINE vf vf_load_bf16(const uint16_t *from) { return (vf)vshll_n_u16(vld1_u16(from), 16); }
static HG_INLINE vf vf_load_f16(const uint16_t *from) { return vcvt_f32_f16((float16x4_t)vld1_u16(from)); }
static HG_INLINE vf vf_load_bytes(const int8_t *from) {
    int32_t word;
    __builtin_memcpy(&word, from, sizeof word);
    return vcvtq_f32_s32(vmovl_s16(vget_low_s16(vmovl_s8((int8x8_t)vdup_n_s32(word)))));
}

static HG_INLINE vf vf_fma(vf a, vf b, vf c) { return vfmaq_f32(c, a, b); }
static HG_INLINE vf vf_sqrt(vf x) { return vsqrtq_f32(x); }

static HG_INLINE vmask vf_less(vf a, vf b) { return vcltq_f32(a, b); }
static HG_INLINE vmask vf_less_equal(vf a, vf b) { return vcleq_f32(a, b); }
static HG_INLINE vmask vf_equal(vf a, vf b) { return vceqq_f32(a, b); }
static HG_INLINE vmask vf_is_nan(vf x) { return ~vceqq_f32(x, x); }
static HG_INLINE int vmask_all(vmask mask) { return vminvq_u32(mask) != 0; }
static HG_INLINE vf vf_select(vmask mask, vf yes, vf no) { return vbslq_f32(mask, yes, no); }

/* NEON's own minimum and maximum treat a NaN alike on either side. */
static HG_INLINE vf vf_min(vf a, vf b) { return vf_select(vf_less(a, b), a, b); }
static HG_INLINE vf vf_max(vf a, vf b) { return vf_select(vf_less(b, a), a, b); }
static HG_INLINE vf vf_scale(vf x, vf n) { return x * (vf)((vbits)(n + (0x1.8p23f + 127)) << 23); }

#define VF_HAS_BYTE_STORE
static HG_INLINE void vf_store_bytes(void *to, const vbits x[4]) {
    const int16x8_t low = vqmovn_high_s32(vqmovn_s32((int32x4_t)x[0]), (int32x4_t)x[1]);
    const int16x8_t high = vqmovn_high_s32(vqmovn_s32((int32x4_t)x[2]), (int32x4_t)x[3]);
    vst1q_u8(to, vqmovun_high_s16(vqmovun_s16(low), high));
}

static HG_INLINE float vf_sum(vf x) { return vaddvq_f32(x); }
static HG_INLINE float vf_largest(vf x) { return vmaxnmvq_f32(x); }

static HG_INLINE vf vf_even_lanes(vf a, vf b) { return vuzp1q_f32(a, b); }
static HG_INLINE vf vf_odd_lanes(vf a, vf b) { return vuzp2q_f32(a, b); }

static HG_INLINE void vf_transpose(vf rows[VF_LANES]) {
    vf a = vzip1q_f32(rows[0], rows[2]), b = vzip2q_f32(rows[0], rows[2]);
    vf c = vzip1q_f32(rows[1], rows[3]), d = vzip2q_f32(rows[1], rows[3]);
    rows[0] = vzip1q_f32(a, c), rows[1] = vzip2q_f32(a, c);
    rows[2] = vzip1q_f32(b, d), rows[3] = vzip2q_f32(b, d);
}

#include "gemm/cpu/vec/common.h"
