/* Attention in tiles: a block takes 64 queries of one head through its keys, 64 at a time. This is how the operands
 * move between their tensors and shared memory, where whatever lies past an operand's edge is zero. */
#pragma once

#include "gemm/cuda/primitives.cuh"
#include "gemm/cuda/steps/attention.cuh"

constexpr int HG_TILE = 64, HG_TILE_THREADS = 128, HG_DEEPEST_TILE = 128;

template <typename T> constexpr hg_type hg_type_of = HG_F32;
template <> inline constexpr hg_type hg_type_of<__half> = HG_F16;
template <> inline constexpr hg_type hg_type_of<__nv_bfloat16> = HG_BF16;

/* Rows in shared memory, padded by `padding` elements so that a column spreads over the banks. */
template <typename T, int columns, int padding = sizeof(uint4) / sizeof(T)> struct alignas(sizeof(uint4)) hg_tile {
    T at[HG_TILE][columns + padding];
};

/* Calls `visit` with the row and the column of this thread's share of a tile's pieces. */
template <int columns, int piece, typename Visit> __device__ __forceinline__ void hg_for_pieces(int rows, Visit visit) {
    constexpr int row_pieces = columns / piece;
#pragma unroll 1
    for (int row = threadIdx.x / row_pieces; row < rows; row += HG_TILE_THREADS / row_pieces)
        visit(row, (int)threadIdx.x % row_pieces * piece);
}

/* The slow way of hg_start_rows, which converts. */
template <typename T, int columns>
__device__ __noinline__ void hg_convert_rows(hg_tile<T, columns> &tile, const hg_operand &from, int64_t first, int rows,
                                             int depth) {
    hg_for_pieces<columns, HG_CHUNK>(HG_TILE, [&](int row, int column) {
        float values[HG_CHUNK] = {};
        if (row < rows && column < depth)
            hg_load_chunk(values, from, first + row * from.strides[2] + column, hg_count_from(column, depth, HG_CHUNK));
        hg_store_pack(&tile.at[row][column], values);
    });
}

/* Starts one group of copies, of `rows` by `depth` elements from element `first` on. */
template <typename T, int columns>
__device__ __forceinline__ void hg_start_rows(hg_tile<T, columns> &tile, const hg_operand &from, int64_t first,
                                              int rows, int depth) {
    constexpr int piece = sizeof(uint4) / sizeof(T);
    const int64_t row_stride = from.strides[2];
    const uintptr_t address = (uintptr_t)from.data + first * sizeof(T);
    if (from.type == hg_type_of<T> && address % sizeof(uint4) == 0 && ((row_stride | depth) & (piece - 1)) == 0) {
        const T *source = static_cast<const T *>(from.data) + first;
        hg_for_pieces<columns, piece>(HG_TILE, [&](int row, int column) {
            const bool is_present = row < rows && column < depth;
            hg_copy_async(&tile.at[row][column], is_present ? source + row * row_stride + column : source, is_present);
        });
    } else {
        hg_convert_rows(tile, from, first, rows, depth);
    }
    hg_copy_commit();
}

/* What is added to a tile of scores: the mask, and -inf past the last key. */
using hg_bias_tile = hg_tile<float, HG_TILE, HG_CHUNK>;

/* A block's share of a step. */
struct hg_query_tile {
    const hg_step &step;
    int64_t batch, head, key_head, first_query;
    int queries;
    /* 0 if all queries have the same mask, which then takes one row of the bias; else 1. */
    int bias_row_step;

    __device__ __forceinline__ hg_query_tile(const hg_step &whole, int64_t index) : step(whole) {
        const hg_attention_step &a = step.attention;
        first_query = hg_pop_digit(index, (a.queries + HG_TILE - 1) / HG_TILE) * HG_TILE;
        queries = hg_count_from(first_query, a.queries, HG_TILE);
        head = hg_pop_digit(index, a.heads);
        key_head = head * a.key_heads / a.heads;
        batch = index;
        bias_row_step = step.in[HG_ATTENTION_MASK].data && step.in[HG_ATTENTION_MASK].strides[2] != 0;
    }

    template <typename Tile> __device__ __forceinline__ void start_queries(Tile &tile) const {
        const hg_operand &q = step.in[HG_ATTENTION_Q];
        hg_start_rows(tile, q, hg_row_at(q, batch, head, first_query), queries, (int)step.attention.depth);
    }

    /* `input` is HG_ATTENTION_K or HG_ATTENTION_V. */
    template <typename Tile>
    __device__ __forceinline__ void start_keys(Tile &tile, int input, int64_t first_key) const {
        const hg_attention_step &a = step.attention;
        hg_start_rows(tile, step.in[input], hg_row_at(step.in[input], batch, key_head, first_key),
                      hg_count_from(first_key, a.keys, HG_TILE),
                      (int)(input == HG_ATTENTION_K ? a.depth : a.value_depth));
    }

    __device__ __forceinline__ void load_bias(hg_bias_tile &tile, int64_t first_key) const {
        const hg_operand &mask = step.in[HG_ATTENTION_MASK];
        hg_for_pieces<HG_TILE, HG_CHUNK>(bias_row_step ? HG_TILE : 1, [&](int row, int column) {
            const int64_t key = first_key + column, stride = mask.strides[3];
            const int count = hg_count_from(key, step.attention.keys, HG_CHUNK);
            float bias[HG_CHUNK] = {};
            if (mask.data && row < queries && count > 0)
                hg_load_chunk(bias, mask, hg_row_at(mask, batch, head, first_query + row) + key * stride, count,
                              stride);
#pragma unroll
            for (int i = 0; i < HG_CHUNK; i++) bias[i] = i < count ? bias[i] : -INFINITY;
            hg_store_pack(&tile.at[row][column], bias);
        });
    }

    template <int columns, int padding>
    __device__ __forceinline__ void store_outputs(const hg_tile<float, columns, padding> &tile) const {
        const int64_t first = hg_row_at(step.out, batch, head, first_query);
        hg_for_pieces<columns, HG_CHUNK>(queries, [&](int row, int column) {
            const int count = hg_count_from(column, step.attention.value_depth, HG_CHUNK);
            float values[HG_CHUNK];
            hg_load_pack(values, &tile.at[row][column]);
            if (count > 0) hg_store_chunk(step.out, first + row * step.out.strides[2] + column, values, count);
        });
    }
};

/* The columns of the narrowest tile that holds a step's rows, or more than HG_DEEPEST_TILE. */
inline int hg_tile_depth(const hg_step *step) {
    return hg_power_of_two(hg_max(hg_max(step->attention.depth, step->attention.value_depth), 32), 2 * HG_DEEPEST_TILE);
}

/* For a kernel whose blocks stride over tiles of queries, and whose shared memory is a `Shared`. */
template <typename Shared, typename Kernel>
cudaError_t hg_launch_tiles(const hg_cuda_target *target, Kernel kernel, const hg_step *step) {
    const hg_attention_step &a = step->attention;
    const int64_t tiles = a.batch * a.heads * hg_divide_up(a.queries, HG_TILE);
    return hg_launch(target, kernel, hg_grid_for(target->card, tiles, 1), HG_TILE_THREADS, sizeof(Shared), tiles,
                     *step);
}
