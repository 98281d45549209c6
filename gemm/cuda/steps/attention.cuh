/* What the attention kernels share. None stores a whole row of scores: keys come in batches, and what has been summed
 * so far is scaled down whenever a larger score turns up. */
#pragma once

#include <math.h>

#include "gemm/cuda/steps/chunk.cuh"

/* e to the power of score - largest. Subtracting first keeps a mask of -FLT_MAX finite. While every score so far is
 * -inf the weights are zero, so a row of nothing else ends as 0 / 0. */
__device__ __forceinline__ float hg_softmax_weight(float score, float largest) {
    return exp2f((score - (largest == -INFINITY ? 0 : largest)) * (float)M_LOG2E);
}

/* One query's softmax. Its scores may be dealt to `sharers` neighbouring lanes, each of which keeps its part of the
 * sum. */
template <int sharers> struct hg_running_softmax {
    float largest = -INFINITY, sum = 0;

    /* Turns scores into weights, and gives the factor by which earlier weights have shrunk. */
    template <int count> __device__ __forceinline__ float absorb(float (&scores)[count]) {
        const float before = largest;
#pragma unroll
        for (int i = 0; i < count; i++) largest = fmaxf(largest, scores[i]);
#pragma unroll
        for (int distance = 1; distance < sharers; distance *= 2)
            largest = fmaxf(largest, __shfl_xor_sync(HG_ALL_LANES, largest, distance));
        const float shrink = hg_softmax_weight(before, largest);
        sum *= shrink;
#pragma unroll
        for (int i = 0; i < count; i++) sum += scores[i] = hg_softmax_weight(scores[i], largest);
        return shrink;
    }

    __device__ __forceinline__ float whole_sum() const {
        float whole = sum;
#pragma unroll
        for (int distance = 1; distance < sharers; distance *= 2)
            whole += __shfl_xor_sync(HG_ALL_LANES, whole, distance);
        return whole;
    }
};

/* Turns weighted sums of values into outputs, given the sum of the weights. */
struct hg_averager {
    float factor;
    bool is_zeroed;

    __device__ __forceinline__ hg_averager(float weights, bool zeroes_nan)
        : factor(1 / weights), is_zeroed(zeroes_nan && !(weights > 0)) {}
    __device__ __forceinline__ float operator()(float sum) const { return is_zeroed ? 0 : sum * factor; }
};

__device__ __forceinline__ int64_t hg_row_at(const hg_operand &operand, int64_t batch, int64_t head, int64_t row) {
    return batch * operand.strides[0] + head * operand.strides[1] + row * operand.strides[2];
}
