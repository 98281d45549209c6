/* Attention with 16-bit products on tensor cores. Each warp owns 16 queries, whose fragments, scores and sums stay in
 * registers. Values are copied while scores are worked out, and the next keys while the values are weighed. */
#include <string.h>

#include "gemm/cuda/steps/executors.h"
#include "gemm/cuda/steps/sequence_share.cuh"

namespace {

/* A product is SIDE by SIDE times SIDE by HALF. The four lanes of a QUAD share two of its rows, HALF apart. */
constexpr int SIDE = 16, HALF = 8, QUAD = 4;

template <typename T, int depth> struct shared_tiles {
    union {
        hg_tile<T, depth> queries;
        hg_bias_tile bias;
    };
    union {
        hg_tile<T, depth> keys_and_values[2];
        hg_tile<float, depth, HALF> outputs;
    };
};

template <typename T> __device__ __forceinline__ uint32_t narrow_pair(float low, float high) {
    uint32_t word;
    if constexpr (hg_type_of<T> == HG_F16) {
        const __half2 pair = __floats2half2_rn(low, high);
        memcpy(&word, static_cast<const void *>(&pair), sizeof word);
    } else {
        const __nv_bfloat162 pair = __floats2bfloat162_rn(low, high);
        memcpy(&word, static_cast<const void *>(&pair), sizeof word);
    }
    return word;
}

template <typename T, int depth> struct warp_queries {
    const int lane = threadIdx.x % HG_WARP, first_row = threadIdx.x / HG_WARP * SIDE;
    uint32_t fragments[depth / SIDE][4];
    float scores[HG_TILE / HALF][4], sums[depth / HALF][4] = {};
    hg_running_softmax<QUAD> softmax[2];

    __device__ __forceinline__ int row(int half) const { return first_row + half * HALF + lane / QUAD; }
    __device__ __forceinline__ int column(int fragment) const { return fragment * HALF + lane % QUAD * 2; }

    __device__ __forceinline__ void load(const hg_tile<T, depth> &queries) {
#pragma unroll
        for (int d = 0; d < depth / SIDE; d++)
            hg_load_matrices(fragments[d], &queries.at[first_row + lane % SIDE][d * SIDE + lane / SIDE * HALF]);
    }

    __device__ __forceinline__ void score(const hg_tile<T, depth> &keys) {
#pragma unroll
        for (int k = 0; k < HG_TILE / HALF; k++) {
            hg_fill(scores[k], 0.0f);
#pragma unroll
            for (int d = 0; d < depth / SIDE; d += 2) {
                uint32_t b[4];
                hg_load_matrices(b, &keys.at[k * HALF + lane % HALF][d * SIDE + lane / HALF * HALF]);
                hg_mma<T>(scores[k], fragments[d], b[0], b[1]);
                hg_mma<T>(scores[k], fragments[d + 1], b[2], b[3]);
            }
        }
    }

    __device__ __forceinline__ void weigh(float scale, const hg_bias_tile &bias, int bias_row_step) {
#pragma unroll
        for (int half = 0; half < 2; half++) {
            float weights[2 * HG_TILE / HALF];
#pragma unroll
            for (int k = 0; k < HG_TILE / HALF; k++) {
                float added[2];
                hg_load_pack(added, &bias.at[row(half) * bias_row_step][column(k)]);
                weights[2 * k] = hg_masked_score(scores[k][2 * half], scale, added[0]);
                weights[2 * k + 1] = hg_masked_score(scores[k][2 * half + 1], scale, added[1]);
            }
            const float shrink = softmax[half].absorb(weights);
#pragma unroll
            for (int i = 0; i < 2 * HG_TILE / HALF; i++) scores[i / 2][2 * half + i % 2] = weights[i];
#pragma unroll
            for (int i = 0; i < 2 * depth / HALF; i++) sums[i / 2][2 * half + i % 2] *= shrink;
        }
    }

    /* Two fragments of weights, narrowed, are laid out as a product's first operand. */
    __device__ __forceinline__ void add(const hg_tile<T, depth> &values) {
#pragma unroll
        for (int k = 0; k < HG_TILE / SIDE; k++) {
            const float *left = scores[2 * k], *right = scores[2 * k + 1];
            const uint32_t a[4] = {narrow_pair<T>(left[0], left[1]), narrow_pair<T>(left[2], left[3]),
                                   narrow_pair<T>(right[0], right[1]), narrow_pair<T>(right[2], right[3])};
#pragma unroll
            for (int d = 0; d < depth / SIDE; d++) {
                uint32_t b[4];
                hg_load_matrices_transposed(b, &values.at[k * SIDE + lane % SIDE][d * SIDE + lane / SIDE * HALF]);
                hg_mma<T>(sums[2 * d], a, b[0], b[1]);
                hg_mma<T>(sums[2 * d + 1], a, b[2], b[3]);
            }
        }
    }

    __device__ __forceinline__ void finish(hg_tile<float, depth, HALF> &outputs, bool zeroes_nan) const {
#pragma unroll
        for (int half = 0; half < 2; half++) {
            const float weights = softmax[half].whole_sum();
            const hg_averager average(weights, zeroes_nan);
            if (lane % QUAD == 0) outputs.at[row(half)][depth] = softmax[half].logarithm(weights);
#pragma unroll
            for (int d = 0; d < depth / HALF; d++) {
                const float pair[2] = {average(sums[d][2 * half]), average(sums[d][2 * half + 1])};
                hg_store_pack(&outputs.at[row(half)][column(d)], pair);
            }
        }
    }
};

template <typename T, int depth, typename Share> __device__ __forceinline__ void attend(const Share &share) {
    if (share.first_key >= share.end_key) return;
    shared_tiles<T, depth> &shared = *hg_dynamic_shared<shared_tiles<T, depth>>();
    hg_tile<T, depth> &keys = shared.keys_and_values[0], &values = shared.keys_and_values[1];
    warp_queries<T, depth> warp;
    const bool has_queries = warp.first_row < share.queries;

    share.start_queries(shared.queries);
    share.start_keys(keys, HG_ATTENTION_K, share.first_key);
    hg_copy_wait<1>();
    __syncthreads();
    warp.load(shared.queries);
    __syncthreads();
    for (int64_t key = share.first_key; key < share.end_key; key += HG_TILE) {
        const int bias_row_step = share.load_bias(shared.bias, key);
        hg_copy_wait<0>();
        __syncthreads();
        share.start_keys(values, HG_ATTENTION_V, key);
        if (has_queries) {
            warp.score(keys);
            warp.weigh(share.scale(), shared.bias, bias_row_step);
        }
        hg_copy_wait<0>();
        __syncthreads();
        if (key + HG_TILE < share.end_key) share.start_keys(keys, HG_ATTENTION_K, key + HG_TILE);
        if (has_queries) warp.add(values);
    }
    __syncthreads();
    warp.finish(shared.outputs, share.zeroes_nan());
    __syncthreads();
    share.store_outputs(shared.outputs);
    __syncthreads();
}

template <typename T, int depth, typename Share>
__global__ void __launch_bounds__(HG_TILE_THREADS) attend_tiles(const __grid_constant__ typename Share::job job) {
    for (int64_t index = blockIdx.x, count = Share::count(job); index < count; index += gridDim.x)
        attend<T, depth>(Share(job, index));
}

template <typename T, typename Share, int depth = 32>
cudaError_t launch(const hg_cuda_target *target, const typename Share::job &job) {
    if constexpr (depth < HG_DEEPEST_TILE) {
        if (Share::depth(job) > depth) return launch<T, Share, 2 * depth>(target, job);
    }
    return hg_launch(target, attend_tiles<T, depth, Share>, hg_grid_for(target->card, Share::most(job), 1),
                     HG_TILE_THREADS, sizeof(shared_tiles<T, depth>), job);
}

} // namespace

bool hg_tensor_attention_takes(const hg_cuda_card *card, hg_precision precision, int64_t depth) {
    const bool has_products =
        precision == HG_PRECISION_F16 || (precision == HG_PRECISION_BF16 && card->capability >= 80);
    return has_products && depth <= HG_DEEPEST_TILE;
}

cudaError_t hg_launch_tensor_attention(const hg_cuda_target *target, const hg_step *step) {
    if (step->precision == HG_PRECISION_F16) return launch<__half, hg_dense_share>(target, *step);
    return launch<__nv_bfloat16, hg_dense_share>(target, *step);
}

cudaError_t hg_launch_tensor_attention(const hg_cuda_target *target, const hg_sequence_job &job) {
    if (job.step.precision == HG_PRECISION_F16) return launch<__half, hg_sequence_share>(target, job);
    return launch<__nv_bfloat16, hg_sequence_share>(target, job);
}
