/* The checks' part of hg_gemm_routines. Include a vec header first. */
#pragma once

#include "gemm/cpu/gemm/check/fold.h"
#include "gemm/cpu/gemm/words.h"

static void fold(float *lanes, int count, bool is_whole, float *to) {
    is_whole ? fold_lanes(lanes, count, true, to) : fold_lanes(lanes, count, false, to);
}

static HG_INLINE vf load_line(const hg_sheet *sheet, int64_t line, int64_t row) {
    return vf_load_upto(sheet->lines + line * sheet->pitch + row, sheet->rows - row);
}

/* The first part holds all of x.s, so each sum is large, and what it rounds away is kept, as Kahan does. */
static HG_INLINE vf add_parts(const hg_sheet *sheet, int64_t row, const bool is_whole) {
    vf found = load_line(sheet, HG_SHEET_PARTS, row), lost = vf_zero();
    for (int64_t part = 1; part < sheet->parts; part++) {
        const vf term = load_line(sheet, HG_SHEET_PARTS + part, row), sum = add_lanes(found, term, is_whole);
        if (!is_whole) lost += term - (sum - found);
        found = sum;
    }
    return is_whole ? found : found + lost;
}

static hg_row_verdict judge_wholes(const hg_sheet *sheet) {
    vbits differing = {0};
    for (int64_t row = 0; row < sheet->rows; row += VF_LANES) differing |= (vbits)add_parts(sheet, row, true);
    for (int i = 0; i < VF_LANES; i++)
        if (differing[i]) return HG_VERDICT_WRONG;
    return HG_VERDICT_RIGHT;
}

static hg_row_verdict judge_reals(const hg_sheet *sheet, const hg_threshold *threshold) {
    const float doubtful = (float)threshold->doubtful;
    hg_row_verdict verdict = HG_VERDICT_RIGHT;
    for (int64_t row = 0; row < sheet->rows; row += VF_LANES) {
        const vf difference = add_parts(sheet, row, false);
        const vf size = load_line(sheet, HG_SHEET_SIZES, row);
        if (vmask_all(vf_less_equal(vf_abs(difference), size * doubtful))) continue;
        for (int i = 0; i < VF_LANES; i++)
            verdict = hg_verdict_worse(verdict, hg_threshold_judge(threshold, difference[i], size[i]));
    }
    return verdict;
}

static uint32_t add_words(const float *from, int64_t count) {
    vbits sums = {0};
    int64_t at = 0;
    for (; at + 4 * VF_LANES <= count; at += 4 * VF_LANES) {
        HG_UNROLL for (int i = 0; i < 4; i++) sums += (vbits)load_words((const char *)(from + at + i * VF_LANES));
    }
    for (; at < count; at += VF_LANES) sums += (vbits)vf_load_upto(from + at, count - at);
    uint32_t sum = 0;
    for (int i = 0; i < VF_LANES; i++) sum += sums[i];
    return sum;
}

enum { WIDE_LANES = VF_LANES / 2, WIDE_CHAINS = 4 };
typedef double vwide __attribute__((vector_size(sizeof(vf))));
typedef uint64_t vwide_bits __attribute__((vector_size(sizeof(vf))));

/* Up to a vector of the `left` elements from `at`. */
static HG_INLINE vwide load_wide(const void *from, const hg_type type, int64_t at, int64_t left) {
    float __attribute__((vector_size(sizeof(vf) / 2))) narrow = {0};
    vwide wide = {0};
    const int64_t item_bytes = type == HG_F64 ? sizeof(double) : sizeof(float);
    void *to = type == HG_F64 ? (void *)&wide : (void *)&narrow;
    memcpy(to, (const char *)from + at * item_bytes, hg_min(left, WIDE_LANES) * item_bytes);
    return type == HG_F64 ? wide : __builtin_convertvector(narrow, vwide);
}

static HG_INLINE vwide wide_abs(vwide x) { return (vwide)((vwide_bits)x << 1 >> 1); }

static HG_INLINE void weigh_vector(vwide x, const double *s, const double *t, int64_t at, int64_t left, vwide to[2]) {
    to[0] += s ? x * load_wide(s, HG_F64, at, left) : x;
    to[1] += s ? wide_abs(x) * load_wide(t, HG_F64, at, left) : wide_abs(x);
}

static HG_INLINE hg_wide_sums weigh_as(const void *from, const hg_type type, int64_t count, const double *s,
                                       const double *t) {
    vwide sums[WIDE_CHAINS][2] = {{{0}}};
    int64_t at = 0;
    while (at + WIDE_CHAINS * WIDE_LANES <= count) {
        HG_UNROLL for (int i = 0; i < WIDE_CHAINS; i++, at += WIDE_LANES) {
            weigh_vector(load_wide(from, type, at, WIDE_LANES), s, t, at, WIDE_LANES, sums[i]);
        }
    }
    for (; at < count; at += WIDE_LANES)
        weigh_vector(load_wide(from, type, at, count - at), s, t, at, count - at, sums[0]);
    const vwide sum = (sums[0][0] + sums[1][0]) + (sums[2][0] + sums[3][0]);
    const vwide size = (sums[0][1] + sums[1][1]) + (sums[2][1] + sums[3][1]);
    hg_wide_sums total = {0};
    for (int i = 0; i < WIDE_LANES; i++) total.sum += sum[i], total.size += size[i];
    return total;
}

static hg_wide_sums weigh(const void *from, hg_type type, int64_t count, const double *s, const double *t) {
    return type == HG_F64 ? weigh_as(from, HG_F64, count, s, t) : weigh_as(from, HG_F32, count, s, t);
}

static HG_INLINE void gather_vector(vwide x, double *s, double *t, int64_t at, const int64_t count) {
    const vwide sum = load_wide(s, HG_F64, at, count) + x, size = load_wide(t, HG_F64, at, count) + wide_abs(x);
    memcpy(s + at, &sum, count * sizeof *s), memcpy(t + at, &size, count * sizeof *t);
}

static void add_column(const void *from, hg_type type, int64_t count, double *s, double *t) {
    int64_t at = 0;
    for (; at + WIDE_LANES <= count; at += WIDE_LANES) {
        const vwide x =
            type == HG_F64 ? load_wide(from, HG_F64, at, WIDE_LANES) : load_wide(from, HG_F32, at, WIDE_LANES);
        gather_vector(x, s, t, at, WIDE_LANES);
    }
    if (at < count) gather_vector(load_wide(from, type, at, count - at), s, t, at, count - at);
}
