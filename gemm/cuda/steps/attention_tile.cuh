/* Attention in tiles: a block takes 64 queries through their keys, 64 at a time. This is how the operands move between
 * their tensors and shared memory, where whatever lies past an operand's edge is zero.
 *
 * The kernels take a block's share of a step as a type: hg_dense_share here, or hg_sequence_share. */
#pragma once

#include "gemm/cuda/primitives.cuh"
#include "gemm/cuda/steps/attention.cuh"

constexpr int HG_TILE = 64, HG_TILE_THREADS = 128, HG_DEEPEST_TILE = 128;

template <typename T> constexpr hg_type hg_type_of = HG_F32;
template <> inline constexpr hg_type hg_type_of<__half> = HG_F16;
template <> inline constexpr hg_type hg_type_of<__nv_bfloat16> = HG_BF16;

/* Rows in shared memory, padded by `padding` elements so that a column spreads over the banks. In a tile of outputs,
 * the first of those is the logarithm of the row's sum of weights. */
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

/* Where rows start in their operand. `multiples` has every size that goes into that, or-ed together. */
struct hg_even_rows {
    int64_t first, stride;

    __device__ __forceinline__ int64_t multiples() const { return first | stride; }
    __device__ __forceinline__ int64_t operator[](int row) const { return first + row * stride; }
};

/* The slow way of hg_start_rows, which converts. */
template <typename T, int columns, typename Rows>
__device__ __noinline__ void hg_convert_rows(hg_tile<T, columns> &tile, const hg_operand &from, Rows at, int rows,
                                             int depth) {
    hg_for_pieces<columns, HG_CHUNK>(HG_TILE, [&](int row, int column) {
        float values[HG_CHUNK] = {};
        if (row < rows && column < depth)
            hg_load_chunk(values, from, at[row] + column, hg_count_from(column, depth, HG_CHUNK));
        hg_store_pack(&tile.at[row][column], values);
    });
}

/* Starts one group of copies, of `rows` by `depth` elements. */
template <typename T, int columns, typename Rows>
__device__ __forceinline__ void hg_start_rows(hg_tile<T, columns> &tile, const hg_operand &from, Rows at, int rows,
                                              int depth) {
    constexpr int piece = sizeof(uint4) / sizeof(T);
    if (from.type == hg_type_of<T> && (uintptr_t)from.data % sizeof(uint4) == 0 &&
        ((at.multiples() | depth) & (piece - 1)) == 0) {
        const T *source = static_cast<const T *>(from.data);
        hg_for_pieces<columns, piece>(HG_TILE, [&](int row, int column) {
            const bool is_present = row < rows && column < depth;
            hg_copy_async(&tile.at[row][column], is_present ? source + at[row] + column : source, is_present);
        });
    } else {
        hg_convert_rows(tile, from, at, rows, depth);
    }
    hg_copy_commit();
}

template <int columns, int padding, typename Rows>
__device__ __forceinline__ void hg_store_rows(const hg_tile<float, columns, padding> &tile, const hg_operand &to,
                                              Rows at, int rows, int depth) {
    hg_for_pieces<columns, HG_CHUNK>(rows, [&](int row, int column) {
        float values[HG_CHUNK];
        hg_load_pack(values, &tile.at[row][column]);
        if (column < depth) hg_store_chunk(to, at[row] + column, values, hg_count_from(column, depth, HG_CHUNK));
    });
}

/* What is added to a tile of scores: the mask, and -inf past the last key. */
using hg_bias_tile = hg_tile<float, HG_TILE, HG_CHUNK>;

/* Some queries of one head of an HG_STEP_ATTENTION, with all of their keys. */
struct hg_dense_share {
    using job = hg_step;
    static constexpr int64_t first_key = 0;
    const hg_step &step;
    int64_t batch, head, key_head, first_query, end_key;
    int queries;

    static int64_t depth(const hg_step &step) { return hg_max(step.attention.depth, step.attention.value_depth); }
    static int64_t most(const hg_step &step) { return count(step); }
    __host__ __device__ static int64_t count(const hg_step &step) {
        return step.attention.batch * step.attention.heads * ((step.attention.queries + HG_TILE - 1) / HG_TILE);
    }

    __device__ __forceinline__ hg_dense_share(const hg_step &whole, int64_t index) : step(whole) {
        const hg_attention_step &a = step.attention;
        first_query = hg_pop_digit(index, (a.queries + HG_TILE - 1) / HG_TILE) * HG_TILE;
        queries = hg_count_from(first_query, a.queries, HG_TILE);
        head = hg_pop_digit(index, a.heads);
        key_head = head * a.key_heads / a.heads;
        batch = index;
        end_key = a.keys;
    }

    __device__ __forceinline__ float scale() const { return step.attention.scale; }
    __device__ __forceinline__ bool zeroes_nan() const { return step.attention.zeroes_nan_rows; }

    __device__ __forceinline__ hg_even_rows rows_of(const hg_operand &operand, int64_t of_head, int64_t first) const {
        return {hg_row_at(operand, batch, of_head, first), operand.strides[2]};
    }

    template <typename Tile> __device__ __forceinline__ void start_queries(Tile &tile) const {
        const hg_operand &q = step.in[HG_ATTENTION_Q];
        hg_start_rows(tile, q, rows_of(q, head, first_query), queries, (int)step.attention.depth);
    }

    /* `input` is HG_ATTENTION_K or HG_ATTENTION_V. */
    template <typename Tile> __device__ __forceinline__ void start_keys(Tile &tile, int input, int64_t first) const {
        const hg_attention_step &a = step.attention;
        hg_start_rows(tile, step.in[input], rows_of(step.in[input], key_head, first),
                      hg_count_from(first, a.keys, HG_TILE), (int)(input == HG_ATTENTION_K ? a.depth : a.value_depth));
    }

    /* Gives 0 if all queries have the same bias, which then takes one row; else 1. */
    __device__ __forceinline__ int load_bias(hg_bias_tile &tile, int64_t first) const {
        const hg_operand &mask = step.in[HG_ATTENTION_MASK];
        const bool has_rows = mask.data && mask.strides[2] != 0;
        hg_for_pieces<HG_TILE, HG_CHUNK>(has_rows ? HG_TILE : 1, [&](int row, int column) {
            const int64_t key = first + column, stride = mask.strides[3];
            const int count = hg_count_from(key, step.attention.keys, HG_CHUNK);
            float bias[HG_CHUNK] = {};
            if (mask.data && row < queries && count > 0)
                hg_load_chunk(bias, mask, hg_row_at(mask, batch, head, first_query + row) + key * stride, count,
                              stride);
#pragma unroll
            for (int i = 0; i < HG_CHUNK; i++) bias[i] = i < count ? bias[i] : -INFINITY;
            hg_store_pack(&tile.at[row][column], bias);
        });
        return has_rows;
    }

    template <typename Tile> __device__ __forceinline__ void store_outputs(const Tile &tile) const {
        hg_store_rows(tile, step.out, rows_of(step.out, head, first_query), queries, (int)step.attention.value_depth);
    }
};
