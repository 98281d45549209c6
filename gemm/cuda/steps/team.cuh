/* Teams of threads that each work along one lane of a tensor. The members of a dense lane's team are neighbours and
 * read chunks. Otherwise neighbours work on neighbouring lanes, an element at a time. Either way reads are coalesced,
 * and the order of a sum depends on the lane's length and stride alone. */
#pragma once

#include "gemm/cuda/steps/chunk.cuh"

constexpr int HG_LARGEST_BLOCK = 1024;

/* One for each thread of the block, shared by all uses of a type. */
template <typename T> __device__ __forceinline__ T *hg_thread_slots() {
    __shared__ T slots[HG_LARGEST_BLOCK];
    return slots;
}

/* Both are powers of two. Members are `spacing` threads apart. */
struct hg_teams {
    int size, spacing;
};

/* One thread's part in one lane. Threads past the last lane have nothing to read, but still join in combining. */
struct hg_member {
    hg_teams teams;
    int rank;
    int64_t lane, first, stride, length;

    __device__ __forceinline__ hg_member(const hg_lanes &lanes, hg_teams layout, int64_t round) : teams(layout) {
        const int thread = threadIdx.x, size_bits = __ffs(teams.size) - 1, spacing_bits = __ffs(teams.spacing) - 1;
        const int team = teams.spacing == 1 ? thread >> size_bits : thread & (teams.spacing - 1);
        rank = thread >> spacing_bits & (teams.size - 1);
        lane = round * (blockDim.x >> size_bits) + team;
        length = lane < lanes.outer * lanes.inner ? lanes.length : 0;
        stride = lanes.inner;
        int64_t outer = lane;
        const int64_t inner = stride > 1 ? hg_pop_digit(outer, stride) : 0;
        first = outer * lanes.length * stride + inner;
    }

    __device__ __forceinline__ int64_t at(int64_t index) const { return first + index * stride; }

    /* Calls `visit` with the index along the lane, the values and the count of each of this member's chunks. */
    template <int width, typename Visit> __device__ __forceinline__ void read(const hg_operand &x, Visit visit) const {
#pragma unroll 1
        for (int64_t index = rank * width; index < length; index += teams.size * width) {
            const int count = width == 1 ? 1 : hg_count_from(index, length, width);
            float values[width];
            hg_load_chunk(values, x, at(index), count);
            visit(index, values, count);
        }
    }

    /* Folds this member's elements into `total`. */
    template <int width, typename Fold>
    __device__ __forceinline__ float fold(const hg_operand &x, float total, Fold add) const {
        read<width>(x, [&](int64_t, const float(&values)[width], int count) {
#pragma unroll
            for (int i = 0; i < width; i++)
                if (i < count) total = add(total, values[i]);
        });
        return total;
    }

    /* Gives every member the team's values joined by `join`, which commutes. The whole block calls it. */
    template <typename T, typename Join> __device__ __forceinline__ T combine(T value, Join join) const {
        const int span = teams.size * teams.spacing;
        int distance = teams.spacing;
#pragma unroll 1
        for (; distance < span && distance < HG_WARP; distance *= 2)
            value = join(value, __shfl_xor_sync(HG_ALL_LANES, value, distance));
        if (distance == span) return value;

        T *values = hg_thread_slots<T>();
        values[threadIdx.x] = value;
        __syncthreads();
        const T *parts = values + (threadIdx.x & ~(span - distance));
        value = parts[0];
        for (int i = distance; i < span; i += distance) value = join(value, parts[i]);
        __syncthreads();
        return value;
    }

    __device__ __forceinline__ float sum(float value) const {
        return combine(value, [](float a, float b) { return a + b; });
    }
};

/* For a kernel whose blocks stride over rounds, each of a block's worth of lanes. */
template <typename Kernel>
cudaError_t hg_launch_teams(const hg_cuda_target *target, Kernel kernel, const hg_step *step, const hg_lanes &lanes) {
    /* Long strided lanes give up some coalescing for more threads. */
    constexpr int LONG_LANE = 2048, LARGEST_STRIDED_TEAM = 128;
    hg_teams teams = {hg_power_of_two(hg_divide_up(lanes.length, 2 * HG_CHUNK), HG_LARGEST_BLOCK), 1};
    int block = (int)hg_max(teams.size, HG_BLOCK);
    if (lanes.inner > 1) {
        teams.size =
            hg_power_of_two(lanes.length / HG_CHUNK, lanes.length < LONG_LANE ? HG_WARP : LARGEST_STRIDED_TEAM);
        block = (int)hg_min(hg_max(teams.size * HG_WARP, HG_BLOCK), HG_LARGEST_BLOCK);
        teams.spacing = block / teams.size;
    }
    const int64_t rounds = hg_divide_up(lanes.outer * lanes.inner, block / teams.size);
    return hg_launch(target, kernel, hg_grid_for(target->card, rounds, 1), block, 0, rounds, teams, *step);
}
