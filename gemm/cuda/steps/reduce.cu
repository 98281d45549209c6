/* Reductions, of reals in f32 and of integers in 64 bits. */
#include "gemm/cuda/steps/elements.cuh"
#include "gemm/cuda/steps/executors.h"
#include "gemm/cuda/steps/team.cuh"

namespace {

template <typename T> __device__ __forceinline__ T load(const hg_operand &from, int64_t at) {
    if constexpr (std::is_integral_v<T>)
        return static_cast<const int64_t *>(from.data)[at];
    else
        return hg_load_real(from.data, from.type, at);
}

template <typename T> __device__ __forceinline__ void store(const hg_operand &to, int64_t at, T value) {
    if constexpr (std::is_integral_v<T>)
        static_cast<int64_t *>(to.data)[at] = value;
    else
        hg_store_real(to.data, to.type, at, (float)value);
}

/* Calls `visit` with the index and the value of each of a member's elements, in rising order. */
template <typename T, int width, typename Visit>
__device__ __forceinline__ void visit_elements(const hg_member &member, const hg_operand &x, Visit visit) {
    if constexpr (width == 1) {
        for (int64_t index = member.rank; index < member.length; index += member.teams.size)
            visit(index, load<T>(x, member.at(index)));
    } else {
        member.read<width>(x, [&](int64_t index, const float(&values)[width], int count) {
#pragma unroll
            for (int i = 0; i < width; i++)
                if (i < count) visit(index + i, values[i]);
        });
    }
}

/* What every element beats or equals. */
template <typename T> __device__ __forceinline__ T worst(bool wants_largest) {
    if constexpr (std::is_integral_v<T>)
        return wants_largest ? INT64_MIN : INT64_MAX;
    else
        return wants_largest ? -INFINITY : INFINITY;
}

template <hg_function function, typename T, int width>
__device__ __forceinline__ T fold(const hg_member &member, const hg_operand &x, T total) {
    visit_elements<T, width>(member, x, [&](int64_t, T value) { total = hg_apply(function, total, value); });
    return member.combine(total, [](T a, T b) { return hg_apply(function, a, b); });
}

template <typename T, int width> __device__ __forceinline__ T total_of(const hg_member &member, const hg_step &step) {
    const hg_operand &x = step.in[0];
    switch (step.reduce.reduction) {
    case HG_REDUCE_PRODUCT: return fold<HG_FN_MUL, T, width>(member, x, 1);
    case HG_REDUCE_MAX:
    case HG_REDUCE_ARG_MAX: return fold<HG_FN_MAX, T, width>(member, x, worst<T>(true));
    case HG_REDUCE_MIN:
    case HG_REDUCE_ARG_MIN: return fold<HG_FN_MIN, T, width>(member, x, worst<T>(false));
    default: return fold<HG_FN_ADD, T, width>(member, x, 0);
    }
}

/* The first or the last place of the lane's `best` value. */
template <typename T, int width>
__device__ __forceinline__ int64_t index_of(const hg_member &member, const hg_step &step, T best) {
    const bool picks_last = step.reduce.picks_last;
    const auto pick = [=](int64_t a, int64_t b) { return (a > b) == picks_last ? a : b; };
    int64_t found = worst<int64_t>(picks_last);
    visit_elements<T, width>(member, step.in[0], [&](int64_t index, T value) {
        if (value == best || hg_exact_function<T>(HG_FN_IS_NAN, value, 0) != 0) found = pick(found, index);
    });
    return member.combine(found, pick);
}

template <typename T, int width>
__global__ void __launch_bounds__(HG_LARGEST_BLOCK)
    reduce_lanes(int64_t rounds, hg_teams teams, const __grid_constant__ hg_step step) {
    const hg_reduction reduction = step.reduce.reduction;
    for (int64_t round = blockIdx.x; round < rounds; round += gridDim.x) {
        const hg_member member(step.reduce.lanes, teams, round);
        const bool reports = member.rank == 0 && member.length > 0;
        const T total = total_of<T, width>(member, step);
        if (reduction == HG_REDUCE_ARG_MAX || reduction == HG_REDUCE_ARG_MIN) {
            const int64_t index = index_of<T, width>(member, step, total);
            if (reports) store(step.out, member.lane, index);
        } else if (reports) {
            store(step.out, member.lane, reduction == HG_REDUCE_MEAN ? total / (T)member.length : total);
        }
    }
}

/* Each member takes one stretch of the lane, and starts from the sums of the stretches before it. Reals are summed in
 * f64, since a running sum's error grows with its length. */
template <typename T>
__global__ void __launch_bounds__(HG_LARGEST_BLOCK)
    scan_lanes(int64_t rounds, hg_teams teams, const __grid_constant__ hg_step step) {
    T *stretch_sums = hg_thread_slots<T>();
    const int64_t stretch = (step.reduce.lanes.length + teams.size - 1) / teams.size;
    for (int64_t round = blockIdx.x; round < rounds; round += gridDim.x) {
        const hg_member member(step.reduce.lanes, teams, round);
        const int64_t first = member.rank * stretch, end = min(first + stretch, member.length);
        T sum = 0;
        for (int64_t i = first; i < end; i++) sum = hg_apply(HG_FN_ADD, sum, load<T>(step.in[0], member.at(i)));
        stretch_sums[threadIdx.x] = sum;
        __syncthreads();
        sum = 0;
        for (int back = member.rank; back > 0; back--)
            sum = hg_apply(HG_FN_ADD, sum, stretch_sums[threadIdx.x - back * teams.spacing]);
        for (int64_t i = first; i < end; i++) {
            sum = hg_apply(HG_FN_ADD, sum, load<T>(step.in[0], member.at(i)));
            store(step.out, member.at(i), sum);
        }
        __syncthreads();
    }
}

} // namespace

cudaError_t hg_launch_reduce(const hg_cuda_target *target, const hg_step *step) {
    const hg_lanes &lanes = step->reduce.lanes;
    const bool is_integer = step->in[0].type == HG_I64;
    if (step->reduce.reduction == HG_REDUCE_RUNNING_SUM)
        return hg_launch_teams(target, is_integer ? scan_lanes<int64_t> : scan_lanes<double>, step, lanes);
    if (is_integer) return hg_launch_teams(target, reduce_lanes<int64_t, 1>, step, lanes);
    return hg_launch_teams(target, lanes.inner == 1 ? reduce_lanes<float, HG_CHUNK> : reduce_lanes<float, 1>, step,
                           lanes);
}
