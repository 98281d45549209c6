/* What the attention kernels share. None stores a whole row of scores: keys come in batches, and what has been summed
 * so far is scaled down whenever a larger score turns up. */
#pragma once

#include <float.h>
#include <math.h>

#include "gemm/cuda/steps/chunk.cuh"

/* A mask that hides a key hides a NaN in its score too. */
__device__ __forceinline__ float hg_masked_score(float product, float scale, float mask) {
    return mask <= -FLT_MAX ? mask : product * scale + mask;
}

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

    /* Of the sum that the weights would have if no largest score were taken off. */
    __device__ __forceinline__ float logarithm(float whole) const { return largest + logf(whole); }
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

static_assert((int)HG_SELF_Q == HG_ATTENTION_Q && (int)HG_SELF_K == HG_ATTENTION_K && (int)HG_SELF_V == HG_ATTENTION_V);

__device__ __forceinline__ hg_token_place hg_place_of(const hg_step &step, int64_t row) {
    return static_cast<const hg_token_place *>(step.in[HG_SELF_PLACES].data)[row];
}

/* Whether self-attention writes its cache, and a row sees the tokens up to its own. Otherwise it sees `length`. */
__host__ __device__ __forceinline__ bool hg_is_causal(const hg_step &step) {
    return step.in[HG_SELF_CACHE].data && step.in[HG_SELF_K].data;
}

/* The first token that self-attention at `position` sees. */
__device__ __forceinline__ int hg_first_seen(const hg_step &step, int position) {
    return step.self.window > 0 && step.self.window <= position ? position + 1 - (int)step.self.window : 0;
}

/* What an attention of either kind reads its keys or its values from. */
__host__ __device__ __forceinline__ const hg_operand &hg_keys_of(const hg_step &step, int input) {
    return step.in[step.in[HG_SELF_CACHE].data ? (int)HG_SELF_CACHE : input];
}

/* Where in that one head of a sequence's tokens lies, counting from `first_token`. */
struct hg_token_rows {
    int64_t first, stride;
    uint32_t first_token = 0;
    const int32_t *pages = nullptr;
    int64_t page_stride = 0;

    __device__ __forceinline__ int64_t multiples() const { return first | stride; }
    __device__ __forceinline__ int64_t operator[](int64_t row) const {
        if (!pages) return first + (first_token + row) * stride;
        const uint32_t token = first_token + (uint32_t)row;
        return first + pages[token / HG_PAGE_TOKENS] * page_stride + token % HG_PAGE_TOKENS * stride;
    }
};

/* Those of the sequence that `row` is of. A page is [keys, then values][key head][token][depth]. */
__device__ __forceinline__ hg_token_rows hg_tokens_of(const hg_step &step, int input, int64_t row, hg_token_place place,
                                                      int64_t key_head, uint32_t first_token) {
    const int64_t *strides = hg_keys_of(step, input).strides, depth = step.self.depth;
    if (!step.in[HG_SELF_CACHE].data)
        return {(row - place.position) * strides[0] + key_head * strides[1], strides[0], first_token};
    return {((input == HG_SELF_V ? step.self.key_heads : 0) + key_head) * HG_PAGE_TOKENS * depth, depth, first_token,
            static_cast<const int32_t *>(step.in[HG_SELF_PAGES].data) + place.table, strides[0]};
}
