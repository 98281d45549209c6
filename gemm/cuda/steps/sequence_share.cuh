/* How self-attention is dealt to blocks. Which rows belong together is run-time data, so a kernel before lists the
 * tiles. A tile is neighbouring rows of one sequence, with all the heads that share a key head: a decoded token then
 * reads its cache once. While tiles are too few to fill the card their keys are split, and the block that ends last
 * merges the parts, in a fixed order. */
#pragma once

#include "gemm/cuda/steps/attention_tile.cuh"

struct hg_row_span {
    int32_t first, count;
};

struct hg_sequence_job {
    hg_step step; /* its q has been turned, and its k and v stored */
    int group;    /* heads to a key head */
    int most_splits, slots, part_rows, part_pitch;

    int *tile_count;
    hg_row_span *tiles;
    unsigned *arrivals; /* [slots]: of the splits of each tile and key head */
    float *parts;       /* [slots][part_rows][part_pitch]: a split's outputs, and last the logarithm of its weight */
};

/* Rows that are tokens, and within each the heads of a group. */
struct hg_grouped_rows {
    int64_t first, token_stride, head_stride;
    int group;

    __device__ __forceinline__ int64_t multiples() const { return first | token_stride | head_stride; }
    __device__ __forceinline__ int64_t operator[](int row) const {
        return first + row / group * token_stride + row % group * head_stride;
    }
};

struct hg_sequence_share {
    using job = hg_sequence_job;
    const hg_sequence_job &whole;
    int64_t key_head, slot; /* of split 0 */
    hg_token_place place;   /* of the first row */
    int first_row, last_position, queries, split, splits, first_key, end_key;

    static int64_t depth(const job &whole) { return whole.step.self.depth; }
    static int64_t most(const job &whole) {
        const int64_t unsplit = whole.step.self.rows * whole.step.self.key_heads;
        return hg_max(unsplit, hg_min(unsplit * whole.most_splits, whole.slots));
    }
    __device__ __forceinline__ static int slots_each(const job &whole) {
        const int unsplit = max(1, *whole.tile_count * (int)whole.step.self.key_heads);
        return max(1, min(whole.slots / unsplit, whole.most_splits));
    }
    __device__ __forceinline__ static int64_t count(const job &whole) {
        return *whole.tile_count * whole.step.self.key_heads * slots_each(whole);
    }

    /* A split that its tile does not need has no keys. */
    __device__ __forceinline__ hg_sequence_share(const job &of, int64_t index) : whole(of) {
        constexpr int FEWEST_SPLIT_KEYS = 2 * HG_TILE;
        const hg_self_attention_step &a = whole.step.self;
        const int room = slots_each(whole);
        split = (int)hg_pop_digit(index, room);
        slot = index * room;
        key_head = hg_pop_digit(index, a.key_heads);
        const hg_row_span rows = whole.tiles[index];
        first_row = rows.first;
        queries = rows.count * whole.group;
        place = hg_place_of(whole.step, first_row);
        last_position = place.position + rows.count - 1;

        const int begin = hg_first_seen(whole.step, place.position);
        const int end = hg_is_causal(whole.step) ? last_position + 1 : place.length,
                  turns = (end - begin + HG_TILE - 1) / HG_TILE;
        splits = min(room, (end - begin + FEWEST_SPLIT_KEYS - 1) / FEWEST_SPLIT_KEYS);
        first_key = begin + turns * split / splits * HG_TILE;
        end_key = min(end, begin + turns * (split + 1) / splits * HG_TILE);
    }

    __device__ __forceinline__ int columns() const { return (int)whole.step.self.depth; }
    __device__ __forceinline__ float scale() const { return whole.step.self.scale; }
    __device__ __forceinline__ bool zeroes_nan() const { return false; }

    __device__ __forceinline__ hg_grouped_rows queries_in(const hg_operand &operand) const {
        const int64_t *strides = operand.strides;
        return {first_row * strides[0] + key_head * whole.group * strides[1], strides[0], strides[1], whole.group};
    }

    template <typename Tile> __device__ __forceinline__ void start_queries(Tile &tile) const {
        const hg_operand &q = whole.step.in[HG_SELF_Q];
        hg_start_rows(tile, q, queries_in(q), queries, columns());
    }

    template <typename Tile> __device__ __forceinline__ void start_keys(Tile &tile, int input, int64_t first) const {
        const hg_token_rows rows = hg_tokens_of(whole.step, input, first_row, place, key_head, (uint32_t)first);
        hg_start_rows(tile, hg_keys_of(whole.step, input), rows, hg_count_from(first, end_key, HG_TILE), columns());
    }

    __device__ __forceinline__ int load_bias(hg_bias_tile &tile, int64_t first) const {
        const bool has_rows =
            hg_is_causal(whole.step) && last_position > place.position &&
            (first + HG_TILE > place.position + 1 || first < hg_first_seen(whole.step, last_position));
        hg_for_pieces<HG_TILE, HG_CHUNK>(has_rows ? HG_TILE : 1, [&](int row, int column) {
            const int position = place.position + row / whole.group, key = (int)first + column;
            const int begin = hg_first_seen(whole.step, position), end = has_rows ? position + 1 : end_key;
            float bias[HG_CHUNK];
#pragma unroll
            for (int i = 0; i < HG_CHUNK; i++) bias[i] = key + i >= begin && key + i < end ? 0 : -INFINITY;
            hg_store_pack(&tile.at[row][column], bias);
        });
        return has_rows;
    }

    __device__ __forceinline__ float *part_row(int of_split, int row) const {
        return whole.parts + ((slot + of_split) * whole.part_rows + row) * whole.part_pitch;
    }

    /* The whole block calls it, once its part is in memory. If it is the last, it then sees every part. */
    __device__ __forceinline__ bool arrives_last() const {
        __shared__ bool is_last;
        __threadfence();
        __syncthreads();
        if (threadIdx.x == 0) is_last = atomicAdd(&whole.arrivals[slot], 1u) + 1 == (unsigned)splits;
        __threadfence();
        __syncthreads();
        return is_last;
    }

    /* A split of which the row sees nothing holds NaN, and has no weight. */
    __device__ __forceinline__ void merge(int row, int column) const {
        hg_running_softmax<1> softmax;
        float sums[HG_CHUNK] = {};
#pragma unroll 4
        for (int each = 0; each < splits; each++) {
            float values[HG_CHUNK], weight[1] = {part_row(each, row)[whole.part_pitch - 1]};
            hg_load_pack(values, part_row(each, row) + column);
            const bool is_seen = weight[0] != -INFINITY;
            const float shrink = softmax.absorb(weight);
#pragma unroll
            for (int i = 0; i < HG_CHUNK; i++) sums[i] = sums[i] * shrink + (is_seen ? weight[0] * values[i] : 0);
        }
#pragma unroll
        for (float &sum : sums) sum /= softmax.sum;
        const hg_operand &out = whole.step.out;
        hg_store_chunk(out, queries_in(out)[row] + column, sums, hg_count_from(column, columns(), HG_CHUNK));
    }

    template <int width, int padding>
    __device__ __forceinline__ void store_outputs(const hg_tile<float, width, padding> &tile) const {
        if (splits == 1) return hg_store_rows(tile, whole.step.out, queries_in(whole.step.out), queries, columns());
        hg_for_pieces<width, HG_CHUNK>(queries, [&](int row, int column) {
            float values[HG_CHUNK];
            hg_load_pack(values, &tile.at[row][column]);
            if (column < columns()) hg_store_pack(part_row(split, row) + column, values);
            if (column == 0) part_row(split, row)[whole.part_pitch - 1] = tile.at[row][width];
        });
        if (!arrives_last()) return;
        hg_for_pieces<width, HG_CHUNK>(queries, [&](int row, int column) {
            if (column < columns()) merge(row, column);
        });
    }
};

/* `job.step.precision` is that of the products, and the card has a tile that deep. */
cudaError_t hg_launch_tensor_attention(const hg_cuda_target *target, const hg_sequence_job &job);
cudaError_t hg_launch_f32_attention(const hg_cuda_target *target, const hg_sequence_job &job);
