/* Depthwise convolutions and pools. A thread works out a chunk of one output pixel's channels. */
#include "gemm/cuda/steps/chunk.cuh"
#include "gemm/cuda/steps/elements.cuh"
#include "gemm/cuda/steps/executors.h"

namespace {

/* A window's taps along one axis. */
struct taps {
    int64_t origin, dilation, kernel;

    __device__ int64_t coordinate(int64_t tap) const { return origin + tap * dilation; }

    /* How many fall before `limit`. */
    __device__ int64_t before(int64_t limit) const {
        if (limit <= origin) return 0;
        if (limit > coordinate(kernel - 1)) return kernel;
        return (limit - origin + dilation - 1) / dilation;
    }
};

struct output_chunk {
    const hg_window &window;
    int64_t channels, channel, image, out_at;
    int count;
    taps rows, columns;

    __device__ __forceinline__ output_chunk(const hg_window &w, int64_t channel_count, int64_t item)
        : window(w), channels(channel_count) {
        channel = hg_pop_digit(item, (channels + HG_CHUNK - 1) / HG_CHUNK) * HG_CHUNK;
        count = hg_count_from(channel, channels, HG_CHUNK);
        out_at = item * channels + channel;
        columns = {hg_pop_digit(item, w.output[1]) * w.stride[1] - w.pad_before[1], w.dilation[1], w.kernel[1]};
        rows = {hg_pop_digit(item, w.output[0]) * w.stride[0] - w.pad_before[0], w.dilation[0], w.kernel[0]};
        image = item;
    }

    /* Calls `visit` with each tap inside the image and the input there, and gives their number. */
    template <typename Visit> __device__ __forceinline__ int64_t slide(const hg_operand &input, Visit visit) const {
        const int64_t top = rows.before(0), bottom = rows.before(window.input[0]);
        const int64_t left = columns.before(0), right = columns.before(window.input[1]);
        const int64_t tap_stride = columns.dilation * channels;
#pragma unroll 1
        for (int64_t row = top; row < bottom; row++) {
            const int64_t line = (image * window.input[0] + rows.coordinate(row)) * window.input[1];
            int64_t at = (line + columns.coordinate(left)) * channels + channel;
#pragma unroll 1
            for (int64_t column = left; column < right; column++, at += tap_stride) {
                float x[HG_CHUNK];
                hg_load_chunk(x, input, at, count);
                visit(row * columns.kernel + column, x);
            }
        }
        return (bottom - top) * (right - left);
    }
};

__global__ void __launch_bounds__(HG_BLOCK) depthwise_chunks(int64_t items, const __grid_constant__ hg_step step) {
    const float *weights = static_cast<const float *>(step.in[HG_DEPTHWISE_WEIGHTS].data);
    const float *bias = static_cast<const float *>(step.in[HG_DEPTHWISE_BIAS].data);
    for (int64_t item = hg_first_item(); item < items; item += hg_item_stride()) {
        const output_chunk chunk(step.depthwise.window, step.depthwise.channels, item);
        float sums[HG_CHUNK] = {};
        if (bias) hg_load_typed(sums, bias + chunk.channel, chunk.count, 1);
        chunk.slide(step.in[HG_DEPTHWISE_X], [&](int64_t tap, const float(&x)[HG_CHUNK]) {
            float weight[HG_CHUNK];
            hg_load_typed(weight, weights + tap * chunk.channels + chunk.channel, chunk.count, 1);
#pragma unroll
            for (int i = 0; i < HG_CHUNK; i++) sums[i] += x[i] * weight[i];
        });
#pragma unroll
        for (int i = 0; i < HG_CHUNK; i++) sums[i] = hg_activate(step.depthwise.activation, sums[i]);
        hg_store_chunk(step.out, chunk.out_at, sums, chunk.count);
    }
}

template <hg_function fold>
__global__ void __launch_bounds__(HG_BLOCK) pool_chunks(int64_t items, const __grid_constant__ hg_step step) {
    const hg_pool_step &pool = step.pool;
    for (int64_t item = hg_first_item(); item < items; item += hg_item_stride()) {
        const output_chunk chunk(pool.window, pool.channels, item);
        float totals[HG_CHUNK];
        hg_fill(totals, fold == HG_FN_ADD ? 0.0f : -INFINITY);
        int64_t divisor = chunk.slide(step.in[0], [&](int64_t, const float(&x)[HG_CHUNK]) {
#pragma unroll
            for (int i = 0; i < HG_CHUNK; i++) totals[i] = hg_apply(fold, totals[i], x[i]);
        });
        if (fold == HG_FN_ADD && divisor > 0) {
            if (pool.counts_padding)
                divisor = chunk.rows.before(pool.window.input[0] + pool.pad_after[0]) *
                          chunk.columns.before(pool.window.input[1] + pool.pad_after[1]);
#pragma unroll
            for (int i = 0; i < HG_CHUNK; i++) totals[i] /= (float)divisor;
        }
        hg_store_chunk(step.out, chunk.out_at, totals, chunk.count);
    }
}

int64_t chunk_count(const hg_window &window, int64_t channels) {
    return window.images * window.output[0] * window.output[1] * hg_divide_up(channels, HG_CHUNK);
}

} // namespace

cudaError_t hg_launch_depthwise(const hg_cuda_target *target, const hg_step *step) {
    const int64_t chunks = chunk_count(step->depthwise.window, step->depthwise.channels);
    return hg_launch_items(target, depthwise_chunks, chunks, *step);
}

cudaError_t hg_launch_pool(const hg_cuda_target *target, const hg_step *step) {
    const int64_t chunks = chunk_count(step->pool.window, step->pool.channels);
    return hg_launch_items(target, step->pool.is_mean ? pool_chunks<HG_FN_ADD> : pool_chunks<HG_FN_MAX>, chunks, *step);
}
