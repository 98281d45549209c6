/* Real elements in kernels: f32, f16 and bf16 in memory, and always f32 in arithmetic. */
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "gemm/cuda/executor.h"

__device__ __forceinline__ float hg_widen(float value) { return value; }
__device__ __forceinline__ float hg_widen(__half value) { return __half2float(value); }
__device__ __forceinline__ float hg_widen(__nv_bfloat16 value) { return __bfloat162float(value); }

template <typename T> __device__ T hg_narrow(float value);
template <> __device__ __forceinline__ float hg_narrow<float>(float value) { return value; }
template <> __device__ __forceinline__ __half hg_narrow<__half>(float value) { return __float2half_rn(value); }
template <> __device__ __forceinline__ __nv_bfloat16 hg_narrow<__nv_bfloat16>(float value) {
    return __float2bfloat16_rn(value);
}

/* Neighbouring elements that move in one access, or in two of 16 bytes. */
template <typename T, int count> struct alignas(sizeof(T) * count < 16 ? sizeof(T) * count : 16) hg_pack {
    T items[count];
};

template <typename T, int count> __device__ __forceinline__ void hg_load_pack(float (&out)[count], const T *from) {
    const hg_pack<T, count> pack = *reinterpret_cast<const hg_pack<T, count> *>(from);
#pragma unroll
    for (int i = 0; i < count; i++) out[i] = hg_widen(pack.items[i]);
}

template <typename T, int count> __device__ __forceinline__ void hg_store_pack(T *to, const float (&values)[count]) {
    hg_pack<T, count> pack;
#pragma unroll
    for (int i = 0; i < count; i++) pack.items[i] = hg_narrow<T>(values[i]);
    *reinterpret_cast<hg_pack<T, count> *>(to) = pack;
}

/* The same for a type known at run time. Element `at` is aligned as its pack is. */
template <int count>
__device__ __forceinline__ void hg_load_reals(float (&out)[count], const void *data, hg_type type, int64_t at) {
    if (type == HG_F32) return hg_load_pack(out, static_cast<const float *>(data) + at);
    if (type == HG_F16) return hg_load_pack(out, static_cast<const __half *>(data) + at);
    hg_load_pack(out, static_cast<const __nv_bfloat16 *>(data) + at);
}

template <int count>
__device__ __forceinline__ void hg_store_reals(void *data, hg_type type, int64_t at, const float (&values)[count]) {
    if (type == HG_F32) return hg_store_pack(static_cast<float *>(data) + at, values);
    if (type == HG_F16) return hg_store_pack(static_cast<__half *>(data) + at, values);
    hg_store_pack(static_cast<__nv_bfloat16 *>(data) + at, values);
}

__device__ __forceinline__ float hg_load_real(const void *data, hg_type type, int64_t at) {
    float value[1];
    hg_load_reals(value, data, type, at);
    return value[0];
}

__device__ __forceinline__ void hg_store_real(void *data, hg_type type, int64_t at, float value) {
    const float values[1] = {value};
    hg_store_reals(data, type, at, values);
}

/* Unlike fminf and fmaxf, it lets NaN through. */
__device__ __forceinline__ float hg_clamp(float x, float low, float high) {
    return x < low ? low : x > high ? high : x;
}

__device__ __forceinline__ float hg_sigmoid(float x) { return 1.0f / (1.0f + expf(-x)); }

/* `function` is at most HG_FN_LAST_ACTIVATION. */
__device__ __forceinline__ float hg_activate(hg_function function, float x) {
    switch (function) {
    case HG_FN_RELU: return x < 0 ? 0.0f : x;
    case HG_FN_RELU6: return hg_clamp(x, 0, 6);
    case HG_FN_GELU: return 0.5f * x * (1.0f + erff(x * 0.70710678f));
    case HG_FN_GELU_TANH: return x * hg_sigmoid(1.59576912f * (x + 0.044715f * x * x * x));
    case HG_FN_SILU: return x * hg_sigmoid(x);
    case HG_FN_HARD_SWISH: return x * hg_clamp(x * (1.0f / 6) + 0.5f, 0, 1);
    case HG_FN_SIGMOID: return hg_sigmoid(x);
    case HG_FN_TANH: return tanhf(x);
    default: return x;
    }
}

inline bool hg_is_real(hg_type type) { return type == HG_F32 || type == HG_F16 || type == HG_BF16; }
