/* A warp checks one row of one group. */
#include "gemm/cuda/products/check.h"

#include <float.h>

#include "gemm/cuda/launch.cuh"
#include "gemm/cuda/real.cuh"

namespace {

constexpr int WARPS = 4, THREADS = WARPS * HG_WARP;

/* E4M3, in which all ones is NaN. */
__device__ __forceinline__ float widen_fp8(unsigned bits) {
    if ((bits & 0x7f) == 0x7f) return __uint_as_float(0x7fc00000u);
    const float size = bits & 0x78 ? __uint_as_float(((bits & 0x7f) << 20) + ((127 - 7) << 23)) : (bits & 7) * 0x1p-9f;
    return bits & 0x80 ? -size : size;
}

__device__ __forceinline__ double load_factor(const hg_cuda_factors &from, int64_t at) {
    if (from.type == HG_F64) return static_cast<const double *>(from.data)[at];
    if (from.precision == HG_PRECISION_INT8) return static_cast<const int8_t *>(from.data)[at];
    if (from.precision == HG_PRECISION_FP8) return widen_fp8(static_cast<const uint8_t *>(from.data)[at]);
    const float value = hg_load_real(from.data, from.type, at);
    if (from.precision == HG_PRECISION_F16) return hg_widen(hg_narrow<__half>(value));
    return from.precision == HG_PRECISION_BF16 ? hg_widen(hg_narrow<__nv_bfloat16>(value)) : value;
}

__device__ __forceinline__ double add_across_warp(double x) {
    for (int distance = HG_WARP / 2; distance > 0; distance /= 2) x += __shfl_xor_sync(HG_ALL_LANES, x, distance);
    return x;
}

/* A thread makes one s and one t. */
__global__ __launch_bounds__(THREADS) void sum_b(const __grid_constant__ hg_cuda_row_check job) {
    const int64_t along = job.is_b_depth_major ? job.b.pitch : 1, across = job.is_b_depth_major ? 1 : job.b.pitch;
    for (int64_t i = (int64_t)blockIdx.x * THREADS + threadIdx.x; i < job.batch * job.depth;
         i += (int64_t)gridDim.x * THREADS) {
        const int64_t product = i / job.depth, k = i % job.depth;
        double s = 0, t = job.b.type == HG_F64 ? 0 : HG_LEAST_MAGNITUDE;
        for (int64_t column = 0; column < job.outputs; column++) {
            const double weight = load_factor(job.b, product * job.b.batch_stride + k * along + column * across);
            s += weight, t += fabs(weight);
        }
        job.checksums[2 * product * job.depth + k] = s;
        job.checksums[(2 * product + 1) * job.depth + k] = t;
    }
}

/* A lane's share. `slack` is the error that does not go with the size. */
struct row_sums {
    double difference, size, slack;
};

/* Padding is multiplied too, as zeros, which a weight that is not finite makes NaN. */
__device__ __forceinline__ row_sums expect_row(const hg_cuda_row_check &job, int64_t product, int64_t row,
                                               int64_t group) {
    const hg_window &w = job.window;
    const int64_t line = row / w.output[1], image = line / w.output[0];
    const double *s = job.checksums + 2 * (product + group) * job.depth, *t = s + job.depth;
    const double flushed = job.a.type == HG_F64 || job.a.precision == HG_PRECISION_INT8 ? 0 : 4 * FLT_MIN;
    row_sums sums = {};
    for (int64_t tap = 0; tap < w.kernel[0] * w.kernel[1]; tap++, s += job.cell, t += job.cell) {
        const int64_t across = tap % w.kernel[1];
        const int64_t y = line % w.output[0] * w.stride[0] - w.pad_before[0] + tap / w.kernel[1] * w.dilation[0];
        const int64_t x = row % w.output[1] * w.stride[1] - w.pad_before[1] + across * w.dilation[1];
        const bool is_inside = y >= 0 && y < w.input[0] && x >= 0 && x < w.input[1];
        const int64_t present = !is_inside ? 0 : across == w.kernel[1] - 1 ? job.last_cell : job.cell;
        const int64_t first =
            product * job.a.batch_stride + ((image * w.input[0] + y) * w.input[1] + x) * job.a.pitch + group * job.cell;
        for (int64_t c = threadIdx.x % HG_WARP; c < job.cell; c += HG_WARP) {
            const double value = c < present ? load_factor(job.a, first + c) : 0;
            sums.difference -= value * s[c], sums.size += fabs(value) * t[c];
            sums.slack += job.activation_error * fabs(value * s[c]) + flushed * t[c];
        }
    }
    return sums;
}

/* Our own kernels leave integer sums as floats, which are exact up to 2^24. */
__device__ __forceinline__ void add_found(const hg_cuda_row_check &job, int64_t first, row_sums &sums) {
    for (int64_t c = threadIdx.x % HG_WARP; c < job.outputs; c += HG_WARP) {
        const void *data = job.sums.data;
        const double sum = job.sums.type == HG_F64   ? static_cast<const double *>(data)[first + c]
                           : job.sums.type == HG_I32 ? (double)static_cast<const int *>(data)[first + c]
                                                     : (double)static_cast<const float *>(data)[first + c];
        sums.difference += sum;
        if (job.a.precision == HG_PRECISION_INT8 && job.sums.type == HG_F32 && fabs(sum) >= 0x1p24 &&
            fabs(sum) <= 0x1p31)
            sums.slack += fabs(sum) * 0x1p-24;
    }
}

__global__ __launch_bounds__(THREADS) void check_rows(const __grid_constant__ hg_cuda_row_check job, int64_t rows,
                                                      hg_cuda_fault *fault, int64_t step_number) {
    for (int64_t i = (int64_t)blockIdx.x * WARPS + threadIdx.x / HG_WARP; i < job.batch * rows * job.groups;
         i += (int64_t)gridDim.x * WARPS) {
        const int64_t group = i % job.groups, row = i / job.groups % rows, product = i / job.groups / rows;
        row_sums sums = expect_row(job, product, row, group);
        sums.difference *= job.alpha, sums.slack *= fabs(job.alpha);
        for (int64_t split = 0; split < job.splits; split++)
            add_found(job, (product + split) * job.sums.strides[1] + row * job.sums.strides[2] + group * job.outputs,
                      sums);
        const double difference = fabs(add_across_warp(sums.difference)), bare_size = add_across_warp(sums.size);
        const double slack = add_across_warp(sums.slack) + job.threshold.underflow, size = fabs(job.alpha) * bare_size;
        const bool is_judged = bare_size < job.threshold.largest && size < job.threshold.largest;
        if (threadIdx.x % HG_WARP || !is_judged || difference <= job.threshold.doubtful * size + slack) continue;
        fault->mismatched_step = step_number;
        (difference <= job.threshold.wrong * size + slack ? fault->has_doubt : fault->has_wrong_sum) = 1;
    }
}

} // namespace

cudaError_t hg_cuda_check_rows(const hg_cuda_target *target, const hg_cuda_row_check *check) {
    const hg_cuda_row_check &job = *check;
    if (job.b.data) {
        const unsigned blocks = hg_grid_for(target->card, job.batch * job.depth, THREADS);
        const cudaError_t error = hg_launch(target, sum_b, blocks, THREADS, 0, job);
        if (error != cudaSuccess) return error;
    }
    const int64_t rows = job.window.images * job.window.output[0] * job.window.output[1];
    return hg_launch(target, check_rows, hg_grid_for(target->card, job.batch * rows * job.groups, WARPS), THREADS, 0,
                     job, rows, target->fault, target->step_number);
}
