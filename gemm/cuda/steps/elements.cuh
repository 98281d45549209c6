/* Single elements of a map, in its three domains: their conversions, and the functions of gemm/step.h. */
#pragma once

#include <math.h>
#include <type_traits>

#include "gemm/cuda/real.cuh"

template <typename To, typename From> __device__ __forceinline__ To hg_convert(From value) {
    if constexpr (std::is_integral_v<To> && std::is_floating_point_v<From>) {
        constexpr From limit = 0x1p63;
        if (value >= limit) return INT64_MAX;
        if (value <= -limit) return INT64_MIN;
        if (isnan(value)) return 0;
    }
    return (To)value;
}

template <typename Domain> __device__ __noinline__ Domain hg_load_element(const void *data, hg_type type, int64_t at) {
    switch (type) {
    case HG_F64: return hg_convert<Domain>(static_cast<const double *>(data)[at]);
    case HG_I8: return (Domain) static_cast<const int8_t *>(data)[at];
    case HG_I16: return (Domain) static_cast<const int16_t *>(data)[at];
    case HG_I32: return (Domain) static_cast<const int32_t *>(data)[at];
    case HG_I64: return (Domain) static_cast<const int64_t *>(data)[at];
    case HG_U8: return (Domain) static_cast<const uint8_t *>(data)[at];
    case HG_U16: return (Domain) static_cast<const uint16_t *>(data)[at];
    case HG_U32: return (Domain) static_cast<const uint32_t *>(data)[at];
    case HG_U64: return (Domain) static_cast<const uint64_t *>(data)[at];
    case HG_BOOL: return static_cast<const uint8_t *>(data)[at] != 0;
    default: return hg_convert<Domain>(hg_load_real(data, type, at));
    }
}

template <typename Domain>
__device__ __noinline__ void hg_store_element(void *data, hg_type type, int64_t at, Domain x) {
    const int64_t whole = hg_convert<int64_t>(x);
    switch (type) {
    case HG_F64: static_cast<double *>(data)[at] = (double)x; break;
    case HG_I8:
    case HG_U8: static_cast<uint8_t *>(data)[at] = (uint8_t)whole; break;
    case HG_I16:
    case HG_U16: static_cast<uint16_t *>(data)[at] = (uint16_t)whole; break;
    case HG_I32:
    case HG_U32: static_cast<uint32_t *>(data)[at] = (uint32_t)whole; break;
    case HG_I64:
    case HG_U64: static_cast<int64_t *>(data)[at] = whole; break;
    case HG_BOOL: static_cast<uint8_t *>(data)[at] = x != 0; break;
    default: hg_store_real(data, type, at, (float)x);
    }
}

/* The functions that are written alike in every domain. */
template <typename T> __device__ __forceinline__ T hg_exact_function(hg_function function, T x, T y) {
    bool is_nan = false;
    if constexpr (std::is_floating_point_v<T>) is_nan = isnan(x);
    switch (function) {
    case HG_FN_RELU: return x < 0 ? 0 : x;
    case HG_FN_RELU6: return x < 0 ? 0 : x > 6 ? 6 : x;
    case HG_FN_SIGN: return x > 0 ? 1 : x < 0 ? -1 : x;
    case HG_FN_NOT: return x == 0;
    case HG_FN_IS_NAN: return is_nan;
    case HG_FN_MIN: return x < y || is_nan ? x : y;
    case HG_FN_MAX: return x > y || is_nan ? x : y;
    case HG_FN_EQUAL: return x == y;
    case HG_FN_LESS: return x < y;
    case HG_FN_LESS_EQUAL: return x <= y;
    case HG_FN_AND: return x != 0 && y != 0;
    case HG_FN_OR: return x != 0 || y != 0;
    case HG_FN_XOR: return (x != 0) != (y != 0);
    default: return x;
    }
}

template <typename T> __device__ __forceinline__ T hg_logistic(T x) { return 1 / (1 + exp(-x)); }

/* A remainder with the sign of x becomes one with the sign of y. */
template <typename T> __device__ __forceinline__ T hg_floor_remainder(T rest, T y) {
    return rest != 0 && (rest < 0) != (y < 0) ? rest + y : rest;
}

/* Any function but HG_FN_SELECT. With a constant `function`, only its case is left. */
template <typename T> __device__ __forceinline__ T hg_apply(hg_function function, T x, T y) {
    switch (function) {
    case HG_FN_GELU: return x * (erfc(x * (T)-M_SQRT1_2) / 2);
    case HG_FN_GELU_TANH: return x * hg_logistic((T)(M_2_SQRTPI * M_SQRT2) * (x + (T)0.044715 * x * x * x));
    case HG_FN_SILU: return x * hg_logistic(x);
    case HG_FN_HARD_SWISH: return x * (hg_exact_function<T>(HG_FN_RELU6, x + 3, 0) / 6);
    case HG_FN_SIGMOID: return hg_logistic(x);
    case HG_FN_TANH: return tanh(x);
    case HG_FN_NEG: return -x;
    case HG_FN_ABS: return fabs(x);
    case HG_FN_SQRT: return sqrt(x);
    case HG_FN_EXP: return exp(x);
    case HG_FN_LOG: return log(x);
    case HG_FN_ERF: return erf(x);
    case HG_FN_SOFTPLUS: return (x < 0 ? 0 : x) + log1p(exp(-fabs(x)));
    case HG_FN_SIN: return sin(x);
    case HG_FN_COS: return cos(x);
    case HG_FN_FLOOR: return floor(x);
    case HG_FN_CEIL: return ceil(x);
    case HG_FN_ROUND: return rint(x);
    case HG_FN_ADD: return x + y;
    case HG_FN_SUB: return x - y;
    case HG_FN_MUL: return x * y;
    case HG_FN_DIV: return x / y;
    case HG_FN_POW: return y == 2 ? x * x : pow(x, y);
    case HG_FN_FMOD: return fmod(x, y);
    case HG_FN_MOD: return hg_floor_remainder<T>(fmod(x, y), y);
    case HG_FN_PRELU: return x < 0 ? x * y : x;
    case HG_FN_ELU: return x < 0 ? y * expm1(x) : x;
    default: return hg_exact_function(function, x, y);
    }
}

__device__ __forceinline__ uint64_t hg_wrapping_power(uint64_t base, uint64_t exponent) {
    uint64_t power = 1;
    for (; exponent; exponent /= 2, base *= base)
        if (exponent % 2) power *= base;
    return power;
}

template <> __device__ __forceinline__ int64_t hg_apply(hg_function function, int64_t x, int64_t y) {
    const uint64_t a = x, b = y;
    /* The machine's division is undefined by zero, and overflows by minus one. */
    const bool can_divide = y != 0 && y != -1;
    switch (function) {
    case HG_FN_NEG: return (int64_t)(0 - a);
    case HG_FN_ABS: return (int64_t)(x < 0 ? 0 - a : a);
    case HG_FN_ADD: return (int64_t)(a + b);
    case HG_FN_SUB: return (int64_t)(a - b);
    case HG_FN_MUL: return (int64_t)(a * b);
    case HG_FN_DIV: return can_divide ? x / y : (int64_t)(a * b);
    case HG_FN_POW: return y >= 0 || x == 1 || x == -1 ? (int64_t)hg_wrapping_power(a, b) : 0;
    case HG_FN_FMOD: return can_divide ? x % y : 0;
    case HG_FN_MOD: return can_divide ? hg_floor_remainder(x % y, y) : 0;
    case HG_FN_PRELU: return (int64_t)(x < 0 ? a * b : a);
    default: return hg_exact_function(function, x, y);
    }
}
