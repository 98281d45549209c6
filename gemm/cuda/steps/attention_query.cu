/* Attention one query at a time, in f32: the kernel of a few dense queries, and of heads that no tile holds.
 * A block's threads form groups that take turns at the keys, with a chunk of the depth to each member. When queries are
 * too few to fill the card, each one's keys are split among blocks, and a second kernel merges their parts. */
#include <type_traits>

#include "gemm/cuda/steps/attention.cuh"
#include "gemm/cuda/steps/executors.h"

namespace {

/* A group reads this many keys and values before it needs any of them. */
constexpr int KEYS_IN_FLIGHT = 4;
constexpr int FEWEST_SPLIT_KEYS = 128, MOST_SPLITS = 64, BLOCKS_PER_MULTIPROCESSOR = 2;

/* A block works out one slab of a query's columns, as many as a group has chunks for, over one split of its keys. */
struct layout {
    int64_t queries, depth, value_depth, slabs;
    int group_size, splits;
    float scale;

    __host__ __device__ int64_t part_floats() const { return value_depth + 2; }
};

layout layout_of(const hg_cuda_card *card, const hg_step *step) {
    const hg_attention_step &plain = step->attention;
    const hg_self_attention_step &self = step->self;
    const bool is_self = step->kind == HG_STEP_SELF_ATTENTION;
    layout l = {};
    l.queries = is_self ? self.rows * self.heads : plain.batch * plain.heads * plain.queries;
    l.depth = is_self ? self.depth : plain.depth;
    l.value_depth = is_self ? self.depth : plain.value_depth;
    l.scale = is_self ? self.scale : plain.scale;
    l.group_size = hg_power_of_two(hg_divide_up(hg_max(l.depth, l.value_depth), HG_CHUNK), HG_WARP);
    l.slabs = hg_divide_up(l.value_depth, l.group_size * HG_CHUNK);
    const int64_t most_keys = is_self ? self.max_positions : plain.keys;
    const int64_t to_fill_card = card->multiprocessors * BLOCKS_PER_MULTIPROCESSOR / (l.queries * l.slabs);
    l.splits = (int)hg_max(hg_min(hg_min(to_fill_card, most_keys / FEWEST_SPLIT_KEYS), MOST_SPLITS), 1);
    return l;
}

/* Where one query's operands are. */
struct query {
    const hg_step &step;
    int64_t q_at, mask_at = 0, out_at, keys;
    hg_token_rows keys_at, values_at;
    bool has_mask = false, zeroes_nan;

    __device__ __forceinline__ query(const hg_step &whole, int64_t index) : step(whole) {
        const hg_operand &q = step.in[HG_ATTENTION_Q], &mask = step.in[HG_ATTENTION_MASK];
        if (step.kind == HG_STEP_SELF_ATTENTION) {
            const hg_self_attention_step &a = step.self;
            const int64_t head = hg_pop_digit(index, a.heads), row = index, key_head = head * a.key_heads / a.heads;
            const hg_token_place place = hg_place_of(step, row);
            const int first = hg_first_seen(step, place.position);
            keys = place.position < 0 ? 0 : hg_is_causal(step) ? place.position + 1 - first : place.length;
            q_at = row * q.strides[0] + head * q.strides[1];
            keys_at = hg_tokens_of(step, HG_SELF_K, row, place, key_head, first);
            values_at = hg_tokens_of(step, HG_SELF_V, row, place, key_head, first);
            out_at = row * step.out.strides[0] + head * step.out.strides[1];
            zeroes_nan = keys == 0;
        } else {
            const hg_attention_step &a = step.attention;
            const int64_t row = hg_pop_digit(index, a.queries), head = hg_pop_digit(index, a.heads), batch = index;
            keys = a.keys;
            q_at = hg_row_at(q, batch, head, row);
            const hg_operand &k = step.in[HG_ATTENTION_K], &v = step.in[HG_ATTENTION_V];
            keys_at = {hg_row_at(k, batch, head * a.key_heads / a.heads, 0), k.strides[2]};
            values_at = {hg_row_at(v, batch, head * a.key_heads / a.heads, 0), v.strides[2]};
            has_mask = mask.data != nullptr;
            if (has_mask) mask_at = hg_row_at(mask, batch, head, row);
            out_at = hg_row_at(step.out, batch, head, row);
            zeroes_nan = a.zeroes_nan_rows;
        }
    }

    __device__ __forceinline__ float bias(int64_t key) const {
        const hg_operand &mask = step.in[HG_ATTENTION_MASK];
        return has_mask ? hg_load_real(mask.data, mask.type, mask_at + key * mask.strides[3]) : 0;
    }
};

/* Reads a chunk from each of a batch of rows. With a type T the chunks are whole or empty, and aligned. */
template <typename T>
__device__ __forceinline__ void load_rows(float (&out)[KEYS_IN_FLIGHT][HG_CHUNK], const hg_operand &from,
                                          const int64_t (&rows_at)[KEYS_IN_FLIGHT], int64_t column, int64_t depth) {
    const int count = hg_count_from(column, depth, HG_CHUNK);
#pragma unroll
    for (int k = 0; k < KEYS_IN_FLIGHT; k++) {
        if (count == 0)
            hg_fill(out[k], 0.0f);
        else if constexpr (std::is_void_v<T>)
            hg_load_chunk(out[k], from, rows_at[k] + column, count);
        else
            hg_load_pack(out[k], static_cast<const T *>(from.data) + rows_at[k] + column);
    }
}

/* One thread's chunk of its group's sums. */
template <typename T> struct member {
    const layout &l;
    const query &q;
    int64_t slab_column;
    int column = threadIdx.x % l.group_size * HG_CHUNK;
    hg_running_softmax<1> softmax = {};
    float sums[HG_CHUNK] = {};

    __device__ __forceinline__ void score(float (&scores)[KEYS_IN_FLIGHT], const int64_t (&keys_at)[KEYS_IN_FLIGHT]) {
#pragma unroll 1
        for (int64_t d = column; d < l.depth; d += l.group_size * HG_CHUNK) {
            float keys[KEYS_IN_FLIGHT][HG_CHUNK], own[HG_CHUNK];
            load_rows<T>(keys, hg_keys_of(q.step, HG_ATTENTION_K), keys_at, d, l.depth);
            hg_load_chunk(own, q.step.in[HG_ATTENTION_Q], q.q_at + d, hg_count_from(d, l.depth, HG_CHUNK));
#pragma unroll
            for (int i = 0; i < KEYS_IN_FLIGHT * HG_CHUNK; i++)
                scores[i / HG_CHUNK] += own[i % HG_CHUNK] * keys[i / HG_CHUNK][i % HG_CHUNK];
        }
#pragma unroll 1
        for (int distance = 1; distance < l.group_size; distance *= 2)
#pragma unroll
            for (float &each : scores) each += __shfl_xor_sync(HG_ALL_LANES, each, distance);
    }

    /* A key from `end` on reads the last one in its place, and counts for nothing. */
    __device__ __forceinline__ void absorb(int64_t first, int64_t end) {
        int64_t keys_at[KEYS_IN_FLIGHT], values_at[KEYS_IN_FLIGHT];
        float scores[KEYS_IN_FLIGHT] = {}, values[KEYS_IN_FLIGHT][HG_CHUNK];
#pragma unroll
        for (int k = 0; k < KEYS_IN_FLIGHT; k++) {
            keys_at[k] = q.keys_at[min(first + k, end - 1)];
            values_at[k] = q.values_at[min(first + k, end - 1)];
        }
        load_rows<T>(values, hg_keys_of(q.step, HG_ATTENTION_V), values_at, slab_column + column, l.value_depth);
        score(scores, keys_at);
#pragma unroll
        for (int k = 0; k < KEYS_IN_FLIGHT; k++)
            scores[k] = first + k < end ? hg_masked_score(scores[k], l.scale, q.bias(first + k)) : -INFINITY;
        const float shrink = softmax.absorb(scores);
#pragma unroll
        for (int i = 0; i < HG_CHUNK; i++) {
            sums[i] *= shrink;
#pragma unroll
            for (int k = 0; k < KEYS_IN_FLIGHT; k++)
                if (first + k < end) sums[i] += scores[k] * values[k][i];
        }
    }
};

/* One column of a softmax-weighted sum over some of the keys. */
struct part {
    float largest, weights, sum;
};

template <typename Read> __device__ __forceinline__ part merge(int count, Read read) {
    part whole = {-INFINITY, 0, 0};
    for (int i = 0; i < count; i++) whole.largest = fmaxf(whole.largest, read(i).largest);
    for (int i = 0; i < count; i++) {
        const part each = read(i);
        const float shrink = hg_softmax_weight(each.largest, whole.largest);
        whole.weights += each.weights * shrink;
        whole.sum += each.sum * shrink;
    }
    return whole;
}

__device__ __forceinline__ void finish(const query &q, int64_t column, const part &whole) {
    const hg_averager average(whole.weights, q.zeroes_nan);
    hg_store_real(q.step.out.data, q.step.out.type, q.out_at + column, average(whole.sum));
}

/* The scratch is [query][split]: the sums of all columns, then the largest score and the sum of weights. */
__device__ __forceinline__ float *saved_part(const hg_step &step, const layout &l, int64_t index, int64_t split) {
    return static_cast<float *>(step.scratch) + (index * l.splits + split) * l.part_floats();
}

template <typename T>
__global__ void __launch_bounds__(HG_BLOCK, BLOCKS_PER_MULTIPROCESSOR)
    attend_queries(int64_t blocks, const __grid_constant__ layout l, const __grid_constant__ hg_step step) {
    __shared__ float largest[HG_BLOCK], weights[HG_BLOCK], sums[HG_BLOCK * HG_CHUNK];
    const int thread = threadIdx.x, groups = HG_BLOCK / l.group_size, slab_columns = l.group_size * HG_CHUNK;
    for (int64_t block = blockIdx.x; block < blocks; block += gridDim.x) {
        int64_t index = block;
        const int64_t split = hg_pop_digit(index, l.splits), slab_column = hg_pop_digit(index, l.slabs) * slab_columns;
        const query q(step, index);
        const int64_t begin = q.keys * split / l.splits, end = q.keys * (split + 1) / l.splits;
        /* A warp's groups stay together, for their shuffles. */
        const int in_block = thread / HG_WARP * HG_WARP / l.group_size, in_warp = thread % HG_WARP / l.group_size;
        member<T> own = {l, q, slab_column};
        for (int64_t key = begin + in_block * KEYS_IN_FLIGHT; key < end; key += groups * KEYS_IN_FLIGHT)
            own.absorb(key + in_warp * KEYS_IN_FLIGHT, end);

        largest[thread] = own.softmax.largest;
        weights[thread] = own.softmax.sum;
#pragma unroll
        for (int i = 0; i < HG_CHUNK; i++) sums[thread * HG_CHUNK + i] = own.sums[i];
        __syncthreads();
        const int64_t column = slab_column + thread;
        if (thread < slab_columns && column < l.value_depth) {
            const part whole = merge(groups, [&](int group) {
                const int leader = group * l.group_size;
                return part{largest[leader], weights[leader], sums[leader * HG_CHUNK + thread]};
            });
            if (l.splits == 1) {
                finish(q, column, whole);
            } else {
                float *saved = saved_part(step, l, index, split);
                saved[column] = whole.sum;
                if (column == 0) saved[l.value_depth] = whole.largest, saved[l.value_depth + 1] = whole.weights;
            }
        }
        __syncthreads();
    }
}

__global__ void __launch_bounds__(HG_BLOCK)
    merge_splits(int64_t items, const __grid_constant__ layout l, const __grid_constant__ hg_step step) {
    for (int64_t item = hg_first_item(); item < items; item += hg_item_stride()) {
        int64_t index = item;
        const int64_t column = hg_pop_digit(index, l.value_depth);
        const part whole = merge(l.splits, [&](int split) {
            const float *saved = saved_part(step, l, index, split);
            return part{saved[l.value_depth], saved[l.value_depth + 1], saved[column]};
        });
        finish(query(step, index), column, whole);
    }
}

auto kernel_for(const hg_step *step, const layout &l) {
    const hg_operand &k = hg_keys_of(*step, HG_ATTENTION_K), &v = hg_keys_of(*step, HG_ATTENTION_V);
    const int strided_axes = step->kind == HG_STEP_ATTENTION ? 3 : step->in[HG_SELF_CACHE].data ? 1 : 2;
    const bool is_regular = k.type == v.type && (l.depth | l.value_depth) % HG_CHUNK == 0 &&
                            hg_rows_are_aligned(k, strided_axes) && hg_rows_are_aligned(v, strided_axes);
    if (is_regular && k.type == HG_F16) return attend_queries<__half>;
    return is_regular && k.type == HG_BF16 ? attend_queries<__nv_bfloat16> : attend_queries<void>;
}

} // namespace

size_t hg_query_attention_scratch_bytes(const hg_cuda_card *card, const hg_step *step) {
    const layout l = layout_of(card, step);
    return l.splits == 1 ? 0 : l.queries * l.splits * l.part_floats() * sizeof(float);
}

cudaError_t hg_launch_query_attention(const hg_cuda_target *target, const hg_step *step) {
    const layout l = layout_of(target->card, step);
    const int64_t blocks = l.queries * l.slabs * l.splits;
    const cudaError_t error =
        hg_launch(target, kernel_for(step, l), hg_grid_for(target->card, blocks, 1), HG_BLOCK, 0, blocks, l, *step);
    if (error != cudaSuccess || l.splits == 1) return error;
    return hg_launch_items(target, merge_splits, l.queries * l.value_depth, l, *step);
}
