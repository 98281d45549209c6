/* Brings a GEMM's operand into the type, alignment and padding that its products need. A thread makes one chunk. */
#include <cuda_fp8.h>
#include <float.h>

#include "gemm/cuda/launch.cuh"
#include "gemm/cuda/products/kernels.h"
#include "gemm/cuda/real.cuh"

namespace {

constexpr int THREADS = 256, BYTES_PER_CHUNK = HG_CUDA_CHUNK_BYTES;

/* Chunks count through cells, rows and batches, as they lie in the result. */
template <int count>
__device__ __forceinline__ void load_chunk(float (&values)[count], const hg_cuda_staging &job, int64_t chunk) {
    const int64_t cell_chunks = job.cell_pitch / count, *strides = job.from.strides;
    int64_t row = chunk / cell_chunks, along = (chunk - row * cell_chunks) * count, start = along - job.shift;
    if (job.cells > 1) {
        int64_t cell = row;
        row /= job.cells;
        start += (cell - row * job.cells) * job.cell_step;
    }
    int64_t first = start + row * strides[2];
    if (row >= job.rows) {
        int64_t batch = row / job.rows, outer = batch / job.batch[1];
        first += outer * strides[0] + (batch - outer * job.batch[1]) * strides[1] - batch * job.rows * strides[2];
    }
    int64_t address = (int64_t)(uintptr_t)job.from.data + first * (job.from.type == HG_F32 ? 4 : 2);
    bool is_inside = start >= 0 && start + count <= job.row_length && along + count <= job.run;
    if (is_inside && address % BYTES_PER_CHUNK == 0) return hg_load_reals(values, job.from.data, job.from.type, first);
#pragma unroll
    for (int i = 0; i < count; i++) {
        bool is_present = start + i >= 0 && start + i < job.row_length && along + i < job.run;
        values[i] = is_present ? hg_load_real(job.from.data, job.from.type, first + i) : 0.0f;
    }
}

template <typename T>
__global__ __launch_bounds__(THREADS) void convert(const __grid_constant__ hg_cuda_staging job, int64_t chunks) {
    constexpr int count = BYTES_PER_CHUNK / sizeof(T);
    for (int64_t i = (int64_t)blockIdx.x * THREADS + threadIdx.x; i < chunks; i += (int64_t)gridDim.x * THREADS) {
        float values[count];
        load_chunk(values, job, i);
        hg_store_pack(static_cast<T *>(job.to) + i * count, values);
    }
}

/* The chunks of one part of the rows that share a scale. Each part is a block. */
struct span {
    int64_t first, end;
};

__device__ __forceinline__ span part_of_block(const hg_cuda_staging &job, int64_t scale_chunks) {
    unsigned parts = (unsigned)job.scale_parts, part = blockIdx.x % parts;
    int64_t first = blockIdx.x / parts * scale_chunks;
    if (parts == 1) return {first, first + scale_chunks};
    return {first + scale_chunks * part / parts, first + scale_chunks * (part + 1) / parts};
}

/* Magnitudes are compared by their bits, where NaN is the largest: it must reach the scale, to reach the output. */
__device__ __forceinline__ float larger_magnitude(float largest, float x) {
    return __int_as_float(max(__float_as_int(largest), __float_as_int(x) & 0x7fffffff));
}

__device__ __forceinline__ float largest_in_block(float largest) {
    __shared__ float of_warps[THREADS / HG_WARP];
    for (int distance = HG_WARP / 2; distance > 0; distance /= 2)
        largest = larger_magnitude(largest, __shfl_xor_sync(HG_ALL_LANES, largest, distance));
    if (threadIdx.x % HG_WARP == 0) of_warps[threadIdx.x / HG_WARP] = largest;
    __syncthreads();
    for (unsigned warp = 0; warp < blockDim.x / HG_WARP; warp++) largest = larger_magnitude(largest, of_warps[warp]);
    return largest;
}

__device__ __forceinline__ float scale_of_thread(const hg_cuda_staging &job, span part) {
    float largest = 0;
    for (int64_t i = part.first + threadIdx.x; i < part.end; i += blockDim.x) {
        float values[BYTES_PER_CHUNK];
        load_chunk(values, job, i);
#pragma unroll
        for (float value : values) largest = larger_magnitude(largest, value);
    }
    float range = job.precision == HG_PRECISION_INT8 ? (float)HG_CUDA_INT8_RANGE : (float)HG_CUDA_FP8_RANGE;
    return larger_magnitude(FLT_MIN, largest / range);
}

__global__ __launch_bounds__(THREADS) void find_part_scales(const __grid_constant__ hg_cuda_staging job,
                                                            int64_t scale_chunks) {
    float scale = largest_in_block(scale_of_thread(job, part_of_block(job, scale_chunks)));
    if (threadIdx.x == 0) job.part_scales[blockIdx.x] = scale;
}

__device__ __forceinline__ uint16_t encode_pair(hg_precision precision, float low, float high) {
    if (precision == HG_PRECISION_FP8)
        return __nv_cvt_float2_to_fp8x2(make_float2(low, high), __NV_SATFINITE, __NV_E4M3);
    return (uint16_t)((__float2int_rn(low) & 0xff) | (__float2int_rn(high) & 0xff) << 8);
}

__global__ __launch_bounds__(THREADS) void quantise(const __grid_constant__ hg_cuda_staging job, int64_t scale_chunks) {
    const span part = part_of_block(job, scale_chunks);
    const unsigned parts = (unsigned)job.scale_parts, group = blockIdx.x / parts;
    float scale = largest_in_block(parts == 1 ? scale_of_thread(job, part)
                                              : job.part_scales[group * parts + threadIdx.x % parts]);
    if (threadIdx.x == 0 && blockIdx.x % parts == 0) job.scales[group] = scale;
    const float inverse = 1.0f / scale;
    using encoded = hg_pack<uint16_t, BYTES_PER_CHUNK / 2>;
    for (int64_t i = part.first + threadIdx.x; i < part.end; i += blockDim.x) {
        float values[BYTES_PER_CHUNK];
        load_chunk(values, job, i);
        encoded chunk;
#pragma unroll
        for (int pair = 0; pair < BYTES_PER_CHUNK / 2; pair++)
            chunk.items[pair] = encode_pair(job.precision, values[2 * pair] * inverse, values[2 * pair + 1] * inverse);
        static_cast<encoded *>(job.to)[i] = chunk;
    }
}

cudaError_t launch_quantise(const hg_cuda_target *target, const hg_cuda_staging &job, int64_t chunks) {
    static_assert(HG_CUDA_MAX_SCALE_PARTS <= THREADS, "one thread reads each part's scale");
    int64_t scales = job.rows / job.rows_per_scale, scale_chunks = chunks / scales;
    unsigned blocks = (unsigned)(scales * job.scale_parts), threads = THREADS;
    if (job.scale_parts == 1) {
        threads = (unsigned)hg_min(THREADS, hg_round_up(scale_chunks, HG_WARP));
    } else {
        cudaError_t error = hg_launch(target, find_part_scales, blocks, threads, 0, job, scale_chunks);
        if (error != cudaSuccess) return error;
    }
    return hg_launch(target, quantise, blocks, threads, 0, job, scale_chunks);
}

} // namespace

cudaError_t hg_cuda_stage(const hg_cuda_target *target, const hg_cuda_staging *staging) {
    const hg_cuda_staging &job = *staging;
    int64_t cell_chunks = job.cell_pitch * hg_cuda_element_bytes(job.precision) / BYTES_PER_CHUNK;
    int64_t chunks = job.batch[0] * job.batch[1] * job.rows * job.cells * cell_chunks;
    if (hg_cuda_is_quantised(job.precision)) return launch_quantise(target, job, chunks);
    auto kernel = job.precision == HG_PRECISION_F16    ? convert<__half>
                  : job.precision == HG_PRECISION_BF16 ? convert<__nv_bfloat16>
                                                       : convert<float>;
    return hg_launch(target, kernel, hg_grid_for(target->card, chunks, THREADS), THREADS, 0, job, chunks);
}
