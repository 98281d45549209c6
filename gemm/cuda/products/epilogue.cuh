/* What happens to sums on their way out, for every kernel that ends a GEMM. Rare paths are calls, not inlined, which
 * keeps the kernels small and quick to compile. */
#pragma once

#include "gemm/cuda/launch.cuh"
#include "gemm/cuda/products/kernels.h"
#include "gemm/cuda/real.cuh"

enum { HG_PATCH_COLUMNS = 8 };

/* A thread's share of the output: neighbouring columns of evenly spaced rows. The offsets are those of its batch. */
struct hg_patch {
    int64_t row, row_step, row_end, column, column_end;
    int64_t out_offset, residual_offset;
};

/* Whether 8 columns from any multiple of 8 can move in aligned accesses. An absent operand can. */
inline bool hg_takes_patches(const hg_operand &operand) {
    if (!operand.data) return true;
    int64_t strides = operand.strides[0] | operand.strides[1] | operand.strides[2];
    return hg_is_aligned(operand.data, HG_CUDA_CHUNK_BYTES) &&
           strides * (int64_t)hg_type_bytes(operand.type) % HG_CUDA_CHUNK_BYTES == 0;
}

inline bool hg_takes_patches(const hg_cuda_epilogue &epilogue) {
    return hg_takes_patches(epilogue.out) && hg_takes_patches(epilogue.residual);
}

static __device__ __noinline__ void hg_finish_element(const hg_cuda_epilogue &epilogue, int64_t row, int64_t column,
                                                      int64_t out_offset, int64_t residual_offset, float sum) {
    const hg_operand &out = epilogue.out, &residual = epilogue.residual;
    if (epilogue.row_scales) sum *= epilogue.row_scales[row / epilogue.rows_per_scale] * epilogue.column_scales[column];
    if (epilogue.bias) sum += epilogue.bias[column];
    if (residual.data)
        sum += hg_load_real(residual.data, residual.type, residual_offset + row * residual.strides[2] + column);
    hg_store_real(out.data, out.type, out_offset + row * out.strides[2] + column,
                  hg_activate(epilogue.activation, sum));
}

using hg_patch_row = hg_pack<float, HG_PATCH_COLUMNS>;

template <hg_function function> __device__ __forceinline__ hg_patch_row hg_activate_row_as(hg_patch_row row) {
#pragma unroll
    for (float &x : row.items) x = hg_activate(function, x);
    return row;
}

static __device__ __noinline__ hg_patch_row hg_activate_row(hg_function function, hg_patch_row row) {
    switch (function) {
    case HG_FN_RELU6: return hg_activate_row_as<HG_FN_RELU6>(row);
    case HG_FN_GELU: return hg_activate_row_as<HG_FN_GELU>(row);
    case HG_FN_GELU_TANH: return hg_activate_row_as<HG_FN_GELU_TANH>(row);
    case HG_FN_SILU: return hg_activate_row_as<HG_FN_SILU>(row);
    case HG_FN_HARD_SWISH: return hg_activate_row_as<HG_FN_HARD_SWISH>(row);
    case HG_FN_SIGMOID: return hg_activate_row_as<HG_FN_SIGMOID>(row);
    default: return hg_activate_row_as<HG_FN_TANH>(row);
    }
}

/* Rows past the end read the last one, so that no branch stands between the loads. */
__device__ __forceinline__ int64_t hg_patch_read_row(const hg_patch &patch, int r) {
    int64_t row = patch.row + r * patch.row_step;
    return row < patch.row_end ? row : patch.row_end - 1;
}

template <typename T, int rows>
__device__ __forceinline__ void hg_add_patch_as(hg_patch_row (&sums)[rows], const hg_operand &operand, int64_t offset,
                                                const hg_patch &patch) {
    const T *first = static_cast<const T *>(operand.data) + offset + patch.column;
#pragma unroll
    for (int r = 0; r < rows; r++) {
        float values[HG_PATCH_COLUMNS];
        hg_load_pack(values, first + hg_patch_read_row(patch, r) * operand.strides[2]);
#pragma unroll
        for (int c = 0; c < HG_PATCH_COLUMNS; c++) sums[r].items[c] += values[c];
    }
}

template <int rows>
__device__ __forceinline__ void hg_add_patch(hg_patch_row (&sums)[rows], const hg_operand &operand, int64_t offset,
                                             const hg_patch &patch) {
    if (operand.type == HG_F32) return hg_add_patch_as<float>(sums, operand, offset, patch);
    if (operand.type == HG_F16) return hg_add_patch_as<__half>(sums, operand, offset, patch);
    hg_add_patch_as<__nv_bfloat16>(sums, operand, offset, patch);
}

template <int rows>
__device__ __forceinline__ void hg_scale_patch(hg_patch_row (&sums)[rows], const hg_cuda_epilogue &epilogue,
                                               const hg_patch &patch) {
    float column_scales[HG_PATCH_COLUMNS];
    hg_load_pack(column_scales, epilogue.column_scales + patch.column);
#pragma unroll
    for (int r = 0; r < rows; r++) {
        float scale = epilogue.row_scales[(unsigned)hg_patch_read_row(patch, r) / (unsigned)epilogue.rows_per_scale];
#pragma unroll
        for (int c = 0; c < HG_PATCH_COLUMNS; c++) sums[r].items[c] *= scale * column_scales[c];
    }
}

template <int rows, bool may_scale>
__device__ __forceinline__ void hg_finish_whole_patch(hg_patch_row (&sums)[rows], const hg_cuda_epilogue &epilogue,
                                                      const hg_patch &patch) {
    if (may_scale && epilogue.row_scales) hg_scale_patch(sums, epilogue, patch);
    if (epilogue.bias) {
        float bias[HG_PATCH_COLUMNS];
        hg_load_pack(bias, epilogue.bias + patch.column);
#pragma unroll
        for (int i = 0; i < rows * HG_PATCH_COLUMNS; i++)
            sums[i / HG_PATCH_COLUMNS].items[i % HG_PATCH_COLUMNS] += bias[i % HG_PATCH_COLUMNS];
    }
    if (epilogue.residual.data) hg_add_patch(sums, epilogue.residual, patch.residual_offset, patch);
    const hg_operand &out = epilogue.out;
#pragma unroll
    for (int r = 0; r < rows; r++) {
        int64_t row = patch.row + r * patch.row_step;
        if (row >= patch.row_end) break;
        if (epilogue.activation == HG_FN_RELU)
            sums[r] = hg_activate_row_as<HG_FN_RELU>(sums[r]);
        else if (epilogue.activation != HG_FN_IDENTITY)
            sums[r] = hg_activate_row(epilogue.activation, sums[r]);
        hg_store_reals(out.data, out.type, patch.out_offset + row * out.strides[2] + patch.column, sums[r].items);
    }
}

__device__ __forceinline__ bool hg_is_whole_patch(const hg_patch &patch) {
    return patch.column % HG_PATCH_COLUMNS == 0 && patch.column + HG_PATCH_COLUMNS <= patch.column_end;
}

static __device__ __noinline__ void hg_finish_ragged_row(const hg_cuda_epilogue &epilogue, hg_patch patch,
                                                         hg_patch_row sums) {
#pragma unroll
    for (int c = 0; c < HG_PATCH_COLUMNS; c++)
        if (patch.column + c < patch.column_end)
            hg_finish_element(epilogue, patch.row, patch.column + c, patch.out_offset, patch.residual_offset,
                              sums.items[c]);
}

/* `is_aligned` is hg_takes_patches of the epilogue. Without `may_scale` the epilogue has no scales. */
template <int rows, bool may_scale>
__device__ __forceinline__ void hg_finish_patch(hg_patch_row (&sums)[rows], const hg_cuda_epilogue &epilogue,
                                                bool is_aligned, hg_patch patch) {
    if (is_aligned && hg_is_whole_patch(patch)) return hg_finish_whole_patch<rows, may_scale>(sums, epilogue, patch);
#pragma unroll
    for (int r = 0; r < rows; r++, patch.row += patch.row_step)
        if (patch.row < patch.row_end) hg_finish_ragged_row(epilogue, patch, sums[r]);
}
