/* Real operands, read and written a few elements at a time. Type and alignment are found at run time, so that one
 * kernel serves every mix of them. A whole, dense, aligned chunk moves in 16-byte accesses. */
#pragma once

#include "gemm/cuda/real.cuh"
#include "gemm/cuda/steps/grid.cuh"

constexpr int HG_CHUNK = 8;

template <typename T, int width> __device__ __forceinline__ bool hg_is_pack(const T *first, int count, int64_t stride) {
    return width == 1 ? count == 1 : count == width && stride == 1 && (uintptr_t)first % sizeof(uint4) == 0;
}

template <typename T, int width>
__device__ __forceinline__ void hg_load_typed(float (&out)[width], const T *from, int count, int64_t stride) {
    if (hg_is_pack<T, width>(from, count, stride)) return hg_load_pack(out, from);
#pragma unroll
    for (int i = 0; i < width; i++) out[i] = i < count ? hg_widen(from[i * stride]) : 0.0f;
}

template <typename T, int width>
__device__ __forceinline__ void hg_store_typed(T *to, const float (&values)[width], int count, int64_t stride) {
    if (hg_is_pack<T, width>(to, count, stride)) return hg_store_pack(to, values);
#pragma unroll
    for (int i = 0; i < width; i++)
        if (i < count) to[i * stride] = hg_narrow<T>(values[i]);
}

/* Reads `count` elements from element `at` on. The rest of the chunk is zero. */
template <int width>
__device__ __forceinline__ void hg_load_chunk(float (&out)[width], const hg_operand &from, int64_t at, int count,
                                              int64_t stride = 1) {
    if (from.type == HG_F32) return hg_load_typed(out, static_cast<const float *>(from.data) + at, count, stride);
    if (from.type == HG_F16) return hg_load_typed(out, static_cast<const __half *>(from.data) + at, count, stride);
    hg_load_typed(out, static_cast<const __nv_bfloat16 *>(from.data) + at, count, stride);
}

template <int width>
__device__ __forceinline__ void hg_store_chunk(const hg_operand &to, int64_t at, const float (&values)[width],
                                               int count, int64_t stride = 1) {
    if (to.type == HG_F32) return hg_store_typed(static_cast<float *>(to.data) + at, values, count, stride);
    if (to.type == HG_F16) return hg_store_typed(static_cast<__half *>(to.data) + at, values, count, stride);
    hg_store_typed(static_cast<__nv_bfloat16 *>(to.data) + at, values, count, stride);
}

template <typename T, int width> __device__ __forceinline__ void hg_fill(T (&values)[width], T value) {
#pragma unroll
    for (int i = 0; i < width; i++) values[i] = value;
}

/* Whether every row of a real operand starts on a 16-byte boundary, given its first `axes` strides. */
inline bool hg_rows_are_aligned(const hg_operand &operand, int axes) {
    uint64_t multiples = (uintptr_t)operand.data;
    for (int axis = 0; axis < axes; axis++) multiples |= operand.strides[axis] * hg_type_bytes(operand.type);
    return multiples % sizeof(uint4) == 0;
}
