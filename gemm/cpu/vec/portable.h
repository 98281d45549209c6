/* Vectors of four floats in the compiler's generic form, which any target can run. avx2.h, avx512.h and neon.h define
 * the same names; the comments here hold for all. A file includes exactly one of them. */
#pragma once

#include "base/compiler.h"
#include "base/half.h"

enum { VF_LANES = 4, VF_REGISTERS = 16 };

typedef float vf __attribute__((vector_size(16)));
typedef uint32_t vbits __attribute__((vector_size(16)));
typedef int32_t vmask __attribute__((vector_size(16)));

static HG_INLINE vf vf_splat(float x) { return (vf){x, x, x, x}; }

/* No address needs more than a float's alignment. */
static HG_INLINE vf vf_load(const float *from) { return (vf){from[0], from[1], from[2], from[3]}; }
static HG_INLINE void vf_store(float *to, vf x) { memcpy(to, &x, sizeof x); }

/* These touch only the first `count` lanes, 0 to VF_LANES. The others load as zero. */
static HG_INLINE vf vf_load_first(const float *from, int64_t count) {
    return (vf){count > 0 ? from[0] : 0, count > 1 ? from[1] : 0, count > 2 ? from[2] : 0, count > 3 ? from[3] : 0};
}
static HG_INLINE void vf_store_first(float *to, vf x, int64_t count) {
    for (int i = 0; i < VF_LANES; i++)
        if (i < count) to[i] = x[i];
}

static HG_INLINE vf vf_load_bf16(const uint16_t *from) {
    return (vf)((vbits){from[0], from[1], from[2], from[3]} << 16);
}
static HG_INLINE vf vf_load_f16(const uint16_t *from) {
    return (vf){hg_f16_widen(from[0]), hg_f16_widen(from[1]), hg_f16_widen(from[2]), hg_f16_widen(from[3])};
}
static HG_INLINE vf vf_load_bytes(const int8_t *from) { return (vf){from[0], from[1], from[2], from[3]}; }

/* a * b + c. This one rounds twice and the others once. */
static HG_INLINE vf vf_fma(vf a, vf b, vf c) { return a * b + c; }
static HG_INLINE vf vf_sqrt(vf x) { return (vf){sqrtf(x[0]), sqrtf(x[1]), sqrtf(x[2]), sqrtf(x[3])}; }

/* Comparisons are false on NaN. */
static HG_INLINE vmask vf_less(vf a, vf b) { return a < b; }
static HG_INLINE vmask vf_less_equal(vf a, vf b) { return a <= b; }
static HG_INLINE vmask vf_equal(vf a, vf b) { return a == b; }
static HG_INLINE vmask vf_is_nan(vf x) { return ((vmask)x & 0x7fffffff) > 0x7f800000; }
static HG_INLINE vmask vmask_first(int64_t count) { return (vmask){0, 1, 2, 3} < (int32_t)count; }
static HG_INLINE int vmask_all(vmask mask) { return (mask[0] & mask[1] & mask[2] & mask[3]) != 0; }
static HG_INLINE vf vf_select(vmask mask, vf yes, vf no) { return (vf)(((vmask)yes & mask) | ((vmask)no & ~mask)); }

/* Both give `b` if either is NaN. */
static HG_INLINE vf vf_min(vf a, vf b) { return vf_select(a < b, a, b); }
static HG_INLINE vf vf_max(vf a, vf b) { return vf_select(a > b, a, b); }

/* x * 2^n for a whole n from -126 to 127. */
static HG_INLINE vf vf_scale(vf x, vf n) { return x * (vf)((vbits)(n + (0x1.8p23f + 127)) << 23); }

/* Across the lanes, in a fixed order. vf_largest may or may not pass over a NaN. */
static HG_INLINE float vf_sum(vf x) { return (x[0] + x[2]) + (x[1] + x[3]); }
static HG_INLINE float vf_largest(vf x) {
    x = vf_max(x, (vf){x[2], x[3], x[0], x[1]});
    return x[0] > x[1] ? x[0] : x[1];
}

/* Alternate lanes of a and b: from their lower halves, and from their upper halves. */
static HG_INLINE vf vf_zip_low(vf a, vf b) { return (vf){a[0], b[0], a[1], b[1]}; }
static HG_INLINE vf vf_zip_high(vf a, vf b) { return (vf){a[2], b[2], a[3], b[3]}; }

/* Every other lane of a, and then of b. */
static HG_INLINE vf vf_even_lanes(vf a, vf b) { return __builtin_shufflevector(a, b, 0, 2, 4, 6); }
static HG_INLINE vf vf_odd_lanes(vf a, vf b) { return __builtin_shufflevector(a, b, 1, 3, 5, 7); }

static HG_INLINE void vf_transpose(vf rows[VF_LANES]) {
    vf a = vf_zip_low(rows[0], rows[2]), b = vf_zip_high(rows[0], rows[2]);
    vf c = vf_zip_low(rows[1], rows[3]), d = vf_zip_high(rows[1], rows[3]);
    rows[0] = vf_zip_low(a, c);
    rows[1] = vf_zip_high(a, c);
    rows[2] = vf_zip_low(b, d);
    rows[3] = vf_zip_high(b, d);
}

#include "gemm/cpu/vec/common.h"
