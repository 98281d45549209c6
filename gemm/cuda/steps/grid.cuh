/* How items are dealt to the threads of a one-dimensional grid. */
#pragma once

#include "gemm/cuda/launch.cuh"

constexpr int HG_BLOCK = 256;

__device__ __forceinline__ int64_t hg_first_item() { return (int64_t)blockIdx.x * blockDim.x + threadIdx.x; }
__device__ __forceinline__ int64_t hg_item_stride() { return (int64_t)gridDim.x * blockDim.x; }

/* Takes the last digit off a number in mixed radix. */
__device__ __forceinline__ int64_t hg_pop_digit(int64_t &number, int64_t radix) {
    const int64_t rest = (int64_t)((uint64_t)number / (uint64_t)radix), digit = number - rest * radix;
    number = rest;
    return digit;
}

/* How many of `total` elements a piece holds that starts at `first` and has room for `most`. */
__device__ __forceinline__ int hg_count_from(int64_t first, int64_t total, int most) {
    return total - first >= most ? most : total > first ? (int)(total - first) : 0;
}

/* The least power of two that reaches `wanted`, or else `most`, which is one. */
inline int hg_power_of_two(int64_t wanted, int most) {
    int power = 1;
    while (power < wanted && power < most) power *= 2;
    return power;
}

/* For a kernel that strides by its grid over `items`, and takes their count first. */
template <typename Kernel, typename... Arguments>
cudaError_t hg_launch_items(const hg_cuda_target *target, Kernel kernel, int64_t items, Arguments... arguments) {
    return hg_launch(target, kernel, hg_grid_for(target->card, items, HG_BLOCK), HG_BLOCK, 0, items, arguments...);
}

/* Calls `launch` with a value of the widest type, of at most 16 bytes, whose size divides `multiples`: sizes and
 * addresses that are or-ed together. */
template <typename Launch> cudaError_t hg_with_unit(uint64_t multiples, Launch launch) {
    if (multiples % 2) return launch(uint8_t{});
    if (multiples % 4) return launch(uint16_t{});
    if (multiples % 8) return launch(uint32_t{});
    return multiples % 16 ? launch(uint64_t{}) : launch(uint4{});
}
