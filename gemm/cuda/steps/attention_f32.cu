/* Attention with f32 products. Eight neighbouring threads share four queries: each scores an eighth of the keys, and
 * then, by way of the weights in shared memory, sums an eighth of the columns. */
#include "gemm/cuda/steps/executors.h"
#include "gemm/cuda/steps/sequence_share.cuh"

namespace {

constexpr int SHARERS = 8, ROWS = HG_TILE * SHARERS / HG_TILE_THREADS, KEYS = HG_TILE / SHARERS;
/* In a warp. Its queries are neighbours, so that a short tile leaves whole warps with nothing to multiply. */
constexpr int GROUPS = HG_WARP / SHARERS;
/* The floats in one access. */
constexpr int VECTOR = 4;

template <int depth> struct shared_tiles {
    hg_tile<float, depth> queries_then_outputs, keys_then_values;
    hg_bias_tile bias_then_weights;
};

template <int depth> struct thread_queries {
    static constexpr int VECTORS = depth / VECTOR / SHARERS;
    const int sharer = threadIdx.x % SHARERS, group = threadIdx.x / SHARERS % GROUPS;
    const int first_row = threadIdx.x / HG_WARP * GROUPS * ROWS;
    float scores[ROWS][KEYS], sums[ROWS][VECTORS][VECTOR] = {};
    hg_running_softmax<SHARERS> softmax[ROWS];

    __device__ __forceinline__ int row(int r) const { return first_row + r * GROUPS + group; }
    __device__ __forceinline__ int key(int k) const { return k * SHARERS + sharer; }
    __device__ __forceinline__ int column(int v) const { return (v * SHARERS + sharer) * VECTOR; }

    __device__ __forceinline__ void score(const hg_tile<float, depth> &queries, const hg_tile<float, depth> &keys) {
#pragma unroll
        for (int r = 0; r < ROWS; r++) hg_fill(scores[r], 0.0f);
#pragma unroll 2
        for (int d = 0; d < depth; d += VECTOR) {
            float query[ROWS][VECTOR], each[VECTOR];
#pragma unroll
            for (int r = 0; r < ROWS; r++) hg_load_pack(query[r], &queries.at[row(r)][d]);
#pragma unroll
            for (int k = 0; k < KEYS; k++) {
                hg_load_pack(each, &keys.at[key(k)][d]);
#pragma unroll
                for (int i = 0; i < ROWS * VECTOR; i++)
                    scores[i % ROWS][k] += query[i % ROWS][i / ROWS] * each[i / ROWS];
            }
        }
    }

    __device__ __forceinline__ void weigh(float scale, const hg_bias_tile &bias, int bias_row_step) {
#pragma unroll
        for (int r = 0; r < ROWS; r++) {
#pragma unroll
            for (int k = 0; k < KEYS; k++)
                scores[r][k] = hg_masked_score(scores[r][k], scale, bias.at[row(r) * bias_row_step][key(k)]);
            const float shrink = softmax[r].absorb(scores[r]);
#pragma unroll
            for (int i = 0; i < VECTORS * VECTOR; i++) sums[r][i / VECTOR][i % VECTOR] *= shrink;
        }
    }

    __device__ __forceinline__ void publish(hg_bias_tile &weights) const {
#pragma unroll
        for (int i = 0; i < ROWS * KEYS; i++) weights.at[row(i / KEYS)][key(i % KEYS)] = scores[i / KEYS][i % KEYS];
    }

    __device__ __forceinline__ void add(const hg_bias_tile &weights, const hg_tile<float, depth> &values, int keys) {
#pragma unroll 1
        for (int first = 0; first < keys; first += VECTOR) {
            float weight[ROWS][VECTOR], value[VECTOR];
#pragma unroll
            for (int r = 0; r < ROWS; r++) hg_load_pack(weight[r], &weights.at[row(r)][first]);
#pragma unroll
            for (int piece = 0; piece < VECTOR * VECTORS; piece++) {
                const int k = piece / VECTORS, v = piece % VECTORS;
                hg_load_pack(value, &values.at[first + k][column(v)]);
#pragma unroll
                for (int i = 0; i < ROWS * VECTOR; i++)
                    sums[i / VECTOR][v][i % VECTOR] += weight[i / VECTOR][k] * value[i % VECTOR];
            }
        }
    }

    __device__ __forceinline__ void finish(hg_tile<float, depth> &outputs, bool zeroes_nan) {
#pragma unroll
        for (int r = 0; r < ROWS; r++) {
            const float weights = softmax[r].whole_sum();
            const hg_averager average(weights, zeroes_nan);
            if (sharer == 0) outputs.at[row(r)][depth] = softmax[r].logarithm(weights);
#pragma unroll
            for (int v = 0; v < VECTORS; v++) {
#pragma unroll
                for (float &sum : sums[r][v]) sum = average(sum);
                hg_store_pack(&outputs.at[row(r)][column(v)], sums[r][v]);
            }
        }
    }
};

template <int depth, typename Share> __device__ __forceinline__ void attend(const Share &share) {
    if (share.first_key >= share.end_key) return;
    shared_tiles<depth> &shared = *hg_dynamic_shared<shared_tiles<depth>>();
    thread_queries<depth> thread;
    const bool has_queries = thread.first_row < share.queries;

    share.start_queries(shared.queries_then_outputs);
    for (int64_t key = share.first_key; key < share.end_key; key += HG_TILE) {
        share.start_keys(shared.keys_then_values, HG_ATTENTION_K, key);
        const int bias_row_step = share.load_bias(shared.bias_then_weights, key);
        hg_copy_wait<0>();
        __syncthreads();
        if (has_queries) {
            thread.score(shared.queries_then_outputs, shared.keys_then_values);
            thread.weigh(share.scale(), shared.bias_then_weights, bias_row_step);
        }
        __syncthreads();
        share.start_keys(shared.keys_then_values, HG_ATTENTION_V, key);
        if (has_queries) thread.publish(shared.bias_then_weights);
        hg_copy_wait<0>();
        __syncthreads();
        if (has_queries)
            thread.add(shared.bias_then_weights, shared.keys_then_values, hg_count_from(key, share.end_key, HG_TILE));
        __syncthreads();
    }
    if (has_queries) thread.finish(shared.queries_then_outputs, share.zeroes_nan());
    __syncthreads();
    share.store_outputs(shared.queries_then_outputs);
    __syncthreads();
}

template <int depth, typename Share>
__global__ void __launch_bounds__(HG_TILE_THREADS) attend_tiles(const __grid_constant__ typename Share::job job) {
    for (int64_t index = blockIdx.x, count = Share::count(job); index < count; index += gridDim.x)
        attend<depth>(Share(job, index));
}

template <typename Share, int depth = 32>
cudaError_t launch(const hg_cuda_target *target, const typename Share::job &job) {
    if constexpr (depth < HG_DEEPEST_TILE) {
        if (Share::depth(job) > depth) return launch<Share, 2 * depth>(target, job);
    }
    return hg_launch(target, attend_tiles<depth, Share>, hg_grid_for(target->card, Share::most(job), 1),
                     HG_TILE_THREADS, sizeof(shared_tiles<depth>), job);
}

} // namespace

bool hg_f32_attention_takes(const hg_cuda_card *card, int64_t depth) {
    const bool deepest_fits = sizeof(shared_tiles<HG_DEEPEST_TILE>) <= card->shared_bytes;
    return depth <= (deepest_fits ? HG_DEEPEST_TILE : HG_DEEPEST_TILE / 2);
}

cudaError_t hg_launch_f32_attention(const hg_cuda_target *target, const hg_step *step) {
    return launch<hg_dense_share>(target, *step);
}

cudaError_t hg_launch_f32_attention(const hg_cuda_target *target, const hg_sequence_job &job) {
    return launch<hg_sequence_share>(target, job);
}
