/* Elementary functions and activations on vectors. Include one width's header first.
 *
 * Each lane is worked alone and without branches, so its bits depend on nothing but its value. NaN gives NaN, and an
 * infinity gives what the function's formula does. The polynomials are minimax fits. */
#pragma once

#include <math.h>

#include "gemm/step.h"

/* To the nearest whole number, for |x| below 2^22. */
static HG_INLINE vf vf_round_small(vf x) { return (x + 0x1.8p23f) - 0x1.8p23f; }

/* Halves go to even. From 2^23 up, every float is whole. */
static HG_INLINE vf vf_round(vf x) {
    vf size = vf_abs(x);
    return vf_select(vf_less(size, vf_splat(0x1p23f)), vf_with_sign((size + 0x1p23f) - 0x1p23f, x), x);
}

static HG_INLINE vf vf_floor(vf x) {
    vf nearest = vf_round(x);
    return vf_select(vf_less(x, nearest), nearest - 1.0f, nearest);
}

static HG_INLINE vf vf_polynomial(vf x, const float *rising, const int count) {
    vf sum = vf_splat(rising[count - 1]);
    HG_UNROLL for (int i = count - 2; i >= 0; i--) sum = vf_fma(sum, x, vf_splat(rising[i]));
    return sum;
}

/* exp(x) / 2^n, where n is the whole number nearest to x / ln 2. */
static HG_INLINE vf vf_exp_fraction(vf x, vf *n) {
    static const float terms[] = {1, 1, 0.49999994f, 0.166665211f, 0.0416682661f, 0.00836867932f, 0.00138208433f};
    *n = vf_fma(x, vf_splat(1.44269504f), vf_splat(0x1.8p23f)) - 0x1.8p23f;
    /* The first part of ln 2 is short, so that its product with n is exact. */
    vf rest = vf_fma(*n, vf_splat(2.12194440e-4f), vf_fma(*n, vf_splat(-0.693359375f), x));
    return vf_polynomial(rest, terms, HG_COUNT(terms));
}

/* Within 2 ulp. */
static HG_INLINE vf vf_exp(vf x) {
    vf n, fraction = vf_exp_fraction(vf_min(vf_splat(89), vf_max(vf_splat(-105), x)), &n);
    vf half = vf_round_small(n * 0.5f);
    return vf_scale(vf_scale(fraction, half), n - half);
}

/* exp(x) for x up to zero. It gives zero in place of subnormal results, which are very slow. */
static HG_INLINE vf vf_exp_negative(vf x) {
    vf n, fraction = vf_exp_fraction(vf_max(vf_splat(-87), x), &n);
    return vf_select(vf_less(x, vf_splat(-87)), vf_zero(), vf_scale(fraction, n));
}

/* log((1 + s) / (1 - s)) by its series, for |s| up to a third. */
static HG_INLINE vf vf_log_ratio(vf s) {
    static const float terms[] = {2.0f / 3, 2.0f / 5, 2.0f / 7, 2.0f / 9, 2.0f / 11, 2.0f / 13, 2.0f / 15};
    vf square = s * s;
    return vf_fma(s * square, vf_polynomial(square, terms, HG_COUNT(terms)), s + s);
}

static HG_INLINE vf vf_log(vf x) {
    enum { ROOT_HALF_BITS = 0x3f3504f3, ONE_BITS = 0x3f800000, TWO_TO_23_BITS = 0x4b000000, FRACTION_MASK = 0x7fffff };
    vmask is_subnormal = vf_less(x, vf_splat(0x1p-126f));
    /* x is m * 2^n, with m from the root of a half to the root of two. */
    vbits bits = (vbits)vf_select(is_subnormal, x * 0x1p23f, x) + (ONE_BITS - ROOT_HALF_BITS);
    vf m = (vf)((bits & FRACTION_MASK) + ROOT_HALF_BITS);
    vf n =
        (vf)(bits >> 23 | TWO_TO_23_BITS) - vf_select(is_subnormal, vf_splat(0x1p23f + 150), vf_splat(0x1p23f + 127));
    vf log = vf_fma(n, vf_splat(0.693147181f), vf_log_ratio((m - 1.0f) / (m + 1.0f)));
    vf not_positive = vf_select(vf_equal(x, vf_zero()), vf_splat(-INFINITY), vf_splat(NAN));
    return vf_select(vf_less(vf_zero(), x), vf_select(vf_equal(x, vf_splat(INFINITY)), x, log), not_positive);
}

static HG_INLINE vf vf_softplus(vf x) {
    vf decay = vf_exp_negative(-vf_abs(x));
    return vf_max(vf_zero(), x) + vf_log_ratio(decay / (2.0f + decay));
}

/* 2^x within 2e-7 of itself, for x from -126 to 127. */
static HG_INLINE vf vf_exp2_normal(vf x) {
    static const float terms[] = {1, 0.693147004f, 0.240222469f, 0.055507116f, 0.00967130158f, 0.00132692943f};
    vf n = vf_round_small(x);
    return vf_scale(vf_polynomial(x - n, terms, HG_COUNT(terms)), n);
}

/* most * 2^x for x up to zero, and exactly `most` there. It is zero where that changes no sum and its products would be
 * subnormal. Polynomials of degree 2, 3 and 5 are within 3e-3, 1e-4 and 2e-7 of it. */
static HG_INLINE vf vf_weight(vf x, const float most, const int degree) {
    static const float terms[][6] = {
        [2] = {1, 0.660233972f, 0.339766028f},
        [3] = {1, 0.695424349f, 0.226307682f, 0.0782679696f},
        [5] = {1, 0.693151312f, 0.240164445f, 0.0557999315f, 0.00901700468f, 0.00186714217f}};
    const vf least = vf_splat(-90);
#ifdef VF_HAS_FRACTION
    const vf fraction = vf_fraction(x);
#else
    const vf kept = vf_max(least, x), whole = vf_round_small(kept - 0.5f), fraction = kept - whole;
#endif
    vf sum = vf_splat(most * terms[degree][degree]);
    HG_UNROLL for (int i = degree - 1; i >= 0; i--) sum = vf_fma(sum, fraction, vf_splat(most * terms[degree][i]));
#ifdef VF_HAS_FRACTION
    return vf_scale_from(sum, x, least);
#else
    return vf_select(vf_less(x, least), vf_zero(), vf_scale(sum, whole));
#endif
}

/* The normal distribution's mass from zero up to x, within 2e-7. */
#ifdef VF_HAS_LOOKUP
static HG_INLINE vf vf_normal_mass(vf x) {
    /* Column i is the polynomial for those x that are nearest to i / 2.625. */
    static const _Alignas(64) float terms[5][16] = {
        {0, 4.1842e-05f, 0.000461459f, -0.00581336f, -0.042423368f, -0.114328384f, -0.16644305f, -0.125735164f,
         0.016343594f, 0.196558297f, 0.345300347f, 0.435529053f, 0.477886433f, 0.493717507f, 0.498513423f, 0.5f},
        {0.39894101f, 0.398293942f, 0.395083427f, 0.419827014f, 0.528200924f, 0.696606934f, 0.798443317f, 0.734760225f,
         0.536445737f, 0.313268691f, 0.148033246f, 0.0572086237f, 0.0182409342f, 0.0048328978f, 0.00107012969f, 0},
        {5.31738624e-05f, 0.00389567716f, 0.013245617f, -0.0234775897f, -0.14425227f, -0.29253009f, -0.367247105f,
         -0.329887956f, -0.225993291f, -0.12227685f, -0.0534041226f, -0.0191046111f, -0.00565627823f, -0.00139657687f,
         -0.000289239513f, 0},
        {-0.0672728717f, -0.0779241547f, -0.0901864916f, -0.0658623651f, -0.00580260577f, 0.0523666032f, 0.076759994f,
         0.0670195445f, 0.0428073555f, 0.021370098f, 0.00860424899f, 0.00284479302f, 0.000781293842f, 0.000179654147f,
         3.47858477e-05f, 0},
        {0.00471033668f, 0.0166442785f, 0.0227409359f, 0.0166711323f, 0.00542541128f, -0.00315300515f, -0.00614285888f,
         -0.00519054616f, -0.00307271187f, -0.00140996522f, -0.000522152288f, -0.000159328891f, -4.05543069e-05f,
         -8.67940798e-06f, -1.5705541e-06f, 0},
    };
    x = vf_min(vf_splat(15 / 2.625f), x);
    vbits piece = (vbits)vf_fma(x, vf_splat(2.625f), vf_splat(0x1.8p23f));
    vf sum = vf_lookup(terms[4], piece);
    HG_UNROLL for (int i = 3; i >= 0; i--) sum = vf_fma(sum, x, vf_lookup(terms[i], piece));
    return sum;
}
#else
static HG_INLINE vf vf_normal_mass(vf x) {
    static const float log_terms[] = {-1,
                                      -1.15110731f,
                                      -0.459182888f,
                                      -0.0525934733f,
                                      0.00723186973f,
                                      -0.000285549613f,
                                      -0.000117372838f,
                                      2.3587294e-05f,
                                      -1.4300964e-06f};
    return 0.5f - vf_exp2_normal(vf_polynomial(vf_min(vf_splat(6), x), log_terms, HG_COUNT(log_terms)));
}
#endif

static HG_INLINE vf vf_erf(vf x) {
    static const float terms[] = {1.12837911f,   -0.376122206f,  0.112789989f,    -0.026662318f,
                                  0.0048250421f, -0.0004822638f, -2.66000952e-05f};
    vf size = vf_abs(x), near = size * vf_polynomial(x * x, terms, HG_COUNT(terms));
    vf far = vf_normal_mass(size * 1.41421356f) * 2.0f;
    return vf_with_sign(vf_select(vf_less(size, vf_splat(1)), near, far), x);
}

static HG_INLINE vf vf_tanh(vf x) {
    static const float terms[] = {-0.333332807f, 0.133314088f, -0.0537369177f, 0.0206298362f, -0.00569446804f};
    vf size = vf_abs(x), square = x * x, decay = vf_exp_negative(size * -2.0f);
    vf near = vf_fma(size, square * vf_polynomial(square, terms, HG_COUNT(terms)), size);
    return vf_with_sign(vf_select(vf_less(size, vf_splat(0.625f)), near, (1.0f - decay) / (1.0f + decay)), x);
}

/* exp(x) - 1 for x up to zero. */
static HG_INLINE vf vf_expm1_negative(vf x) {
    vf t = vf_tanh(x * 0.5f);
    return (t + t) / (1.0f - t);
}

static HG_INLINE vf vf_sigmoid(vf x) {
    vf decay = vf_exp_negative(-vf_abs(x));
    return vf_select(vf_less(x, vf_zero()), decay, vf_splat(1)) / (1.0f + decay);
}

/* Within a few ulp of x, which is as near as x * (1 + erf) / 2 comes in f32. */
static HG_INLINE vf vf_gelu(vf x) { return vf_fma(vf_abs(x), vf_normal_mass(vf_abs(x)), x * 0.5f); }

/* (1 + tanh(u)) / 2 is sigmoid(2u). */
static HG_INLINE vf vf_gelu_tanh(vf x) {
    return x * vf_sigmoid(x * vf_fma(x * x, vf_splat(0.0713548163f), vf_splat(1.59576912f)));
}

static HG_INLINE vf vf_clamp(vf x, float low, float high) { return vf_min(vf_splat(high), vf_max(vf_splat(low), x)); }

/* `function` is at most HG_FN_LAST_ACTIVATION. A constant one leaves no branch. */
static HG_INLINE vf vf_activate(hg_function function, vf x) {
    switch (function) {
    case HG_FN_RELU: return vf_max(vf_zero(), x);
    case HG_FN_RELU6: return vf_clamp(x, 0, 6);
    case HG_FN_GELU: return vf_gelu(x);
    case HG_FN_GELU_TANH: return vf_gelu_tanh(x);
    case HG_FN_SILU: return x * vf_sigmoid(x);
    case HG_FN_HARD_SWISH: return x * vf_clamp(vf_fma(x, vf_splat(1.0f / 6), vf_splat(0.5f)), 0, 1);
    case HG_FN_SIGMOID: return vf_sigmoid(x);
    case HG_FN_TANH: return vf_tanh(x);
    default: return x;
    }
}
