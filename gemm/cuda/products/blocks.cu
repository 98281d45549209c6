/* Weights scaled in blocks. With few rows the time goes to reading them, so they are widened in registers and
 * multiplied there; with many they are widened into scratch for cuBLASLt. Both round a weight in the same way. */
#include "gemm/cuda/primitives.cuh"
#include "gemm/cuda/products/epilogue.cuh"

namespace {

constexpr int WARPS = 8, THREADS = WARPS * HG_WARP, FRAGMENT_ROWS = 8, OUTPUTS = HG_CUDA_UNIT_OUTPUTS;

/* Eight 16-bit elements, as the pairs that tensor cores take. */
using pairs = hg_pack<uint32_t, 4>;

template <typename T> __device__ __forceinline__ pairs narrow_pairs(const float (&values)[8]) {
    hg_pack<T, 8> narrow;
#pragma unroll
    for (int i = 0; i < 8; i++) narrow.items[i] = hg_narrow<T>(values[i]);
    pairs result;
    memcpy(&result, &narrow, sizeof result);
    return result;
}

/* A lane's share of a unit, as it lies in memory. */
template <int bits> struct unit_share {
    pairs planes[bits / 4];
    hg_pack<uint32_t, 2> scales;

    __device__ __forceinline__ void load(const hg_cuda_blocks &blocks, int64_t unit) {
        const int lane = (int)threadIdx.x % HG_WARP;
#pragma unroll
        for (int plane = 0; plane < bits / 4; plane++)
            planes[plane] = static_cast<const pairs *>(blocks.values)[(unit * (bits / 4) + plane) * HG_WARP + lane];
        scales = static_cast<const hg_pack<uint32_t, 2> *>(blocks.scales)[unit * 8 + lane / 4];
    }

    /* A byte set into the float 2^15 adds its value to it, which is quicker than a conversion. All is exact until the
     * product is narrowed. */
    template <typename T> __device__ __forceinline__ pairs widen(int block, int half) const {
        const float scale = __uint_as_float(half ? scales.items[block] & 0xffff0000u : scales.items[block] << 16);
        const float offset = -(32768.0f + (1 << (bits - 1))) * scale;
        float values[8];
#pragma unroll
        for (int i = 0; i < 8; i++) {
            uint32_t word = planes[bits == 8 ? block : 0].items[2 * half + i / 4];
            if (bits == 4) word = word >> 4 * block & 0x0f0f0f0fu;
            values[i] = fmaf(__uint_as_float(__byte_perm(word, 0x47000000u, 0x7404 | i % 4 << 4)), scale, offset);
        }
        return narrow_pairs<T>(values);
    }
};

struct product {
    hg_cuda_blocks blocks;
    hg_operand a;
    int rows, depth;
    hg_cuda_epilogue epilogue;
};

template <typename T> __device__ __forceinline__ pairs load_activations(const product &job, int row, int along) {
    if (row >= job.rows || along >= job.depth) return {};
    const int64_t at = row * job.a.strides[2] + along;
    if (job.a.type != HG_F32) return *reinterpret_cast<const pairs *>(static_cast<const T *>(job.a.data) + at);
    float values[8];
    hg_load_pack(values, static_cast<const float *>(job.a.data) + at);
    return narrow_pairs<T>(values);
}

/* The weights are the tensor core's a, and 8 rows its b. Any order of k will do if both follow it, so a lane takes 8
 * neighbours of each. */
template <typename T, int bits, int fragments>
__device__ __forceinline__ void multiply_unit(float (&sums)[fragments][4], const unit_share<bits> &share,
                                              const product &job, int unit) {
    const int lane = (int)threadIdx.x % HG_WARP;
#pragma unroll
    for (int block = 0; block < 2; block++) {
        const pairs low = share.template widen<T>(block, 0), high = share.template widen<T>(block, 1);
        const uint32_t front[4] = {low.items[0], high.items[0], low.items[1], high.items[1]};
        const uint32_t back[4] = {low.items[2], high.items[2], low.items[3], high.items[3]};
        const int along = unit * HG_CUDA_UNIT_DEPTH + block * HG_CUDA_BLOCK + lane % 4 * 8;
#pragma unroll
        for (int f = 0; f < fragments; f++) {
            const pairs x = load_activations<T>(job, f * FRAGMENT_ROWS + lane / 4, along);
            hg_mma<T>(sums[f], front, x.items[0], x.items[1]);
            hg_mma<T>(sums[f], back, x.items[2], x.items[3]);
        }
    }
}

/* A block makes 16 outputs, and its warps share k. */
template <typename T, int bits, int fragments>
__global__ __launch_bounds__(THREADS) void multiply(const __grid_constant__ product job) {
    constexpr int IN_FLIGHT = fragments == 1 ? 4 : 2;
    __shared__ float of_warps[WARPS][fragments * FRAGMENT_ROWS][OUTPUTS];
    const int warp = (int)threadIdx.x / HG_WARP, lane = (int)threadIdx.x % HG_WARP, units = (int)job.blocks.units;
    float sums[fragments][4] = {};
    for (int first = warp; first < units; first += IN_FLIGHT * WARPS) {
        unit_share<bits> shares[IN_FLIGHT];
#pragma unroll
        for (int i = 0; i < IN_FLIGHT; i++)
            shares[i].load(job.blocks, (int64_t)blockIdx.x * units + min(first + i * WARPS, units - 1));
#pragma unroll
        for (int i = 0; i < IN_FLIGHT; i++)
            if (first + i * WARPS < units) multiply_unit<T>(sums, shares[i], job, first + i * WARPS);
    }
#pragma unroll
    for (int i = 0; i < fragments * 4; i++)
        of_warps[warp][i / 4 * FRAGMENT_ROWS + lane % 4 * 2 + i % 2][lane / 4 + i % 4 / 2 * 8] = sums[i / 4][i % 4];
    __syncthreads();
    for (int i = (int)threadIdx.x; i < job.rows * OUTPUTS; i += THREADS) {
        float sum = 0;
#pragma unroll
        for (int each = 0; each < WARPS; each++) sum += of_warps[each][i / OUTPUTS][i % OUTPUTS];
        const int64_t column = (int64_t)blockIdx.x * OUTPUTS + i % OUTPUTS;
        if (column < job.blocks.outputs) hg_finish_element(job.epilogue, i / OUTPUTS, column, 0, 0, sum);
    }
}

template <typename T, int bits>
__global__ __launch_bounds__(THREADS) void widen(const hg_cuda_blocks blocks, int64_t all_units, pairs *to) {
    const int lane = (int)threadIdx.x % HG_WARP;
    const int64_t unit = (int64_t)blockIdx.x * WARPS + threadIdx.x / HG_WARP;
    if (unit >= all_units) return;
    unit_share<bits> share;
    share.load(blocks, unit);
    constexpr int UNIT_CHUNKS = HG_CUDA_UNIT_DEPTH / 8;
#pragma unroll
    for (int i = 0; i < 4; i++) {
        const int block = i % 2, half = i / 2;
        const int64_t output = unit / blocks.units * OUTPUTS + lane / 4 + 8 * half;
        to[(output * blocks.units + unit % blocks.units) * UNIT_CHUNKS + 4 * block + lane % 4] =
            share.template widen<T>(block, half);
    }
}

template <typename T, int bits> auto multiply_for_rows(int64_t rows) {
    return rows <= FRAGMENT_ROWS ? multiply<T, bits, 1> : multiply<T, bits, HG_CUDA_BLOCK_MAX_ROWS / FRAGMENT_ROWS>;
}

template <typename T> auto multiply_for(int bits, int64_t rows) {
    return bits == 8 ? multiply_for_rows<T, 8>(rows) : multiply_for_rows<T, 4>(rows);
}

template <typename T> auto widen_for(int bits) { return bits == 8 ? widen<T, 8> : widen<T, 4>; }

} // namespace

cudaError_t hg_cuda_multiply_blocks(const hg_cuda_target *target, const hg_cuda_blocks *blocks, const hg_operand *a,
                                    int64_t rows, int64_t depth, const hg_cuda_epilogue *epilogue) {
    auto kernel = blocks->precision == HG_PRECISION_F16 ? multiply_for<__half>(blocks->bits, rows)
                                                        : multiply_for<__nv_bfloat16>(blocks->bits, rows);
    return hg_launch(target, kernel, (unsigned)hg_divide_up(blocks->outputs, OUTPUTS), THREADS, 0,
                     product{*blocks, *a, (int)rows, (int)depth, *epilogue});
}

cudaError_t hg_cuda_widen_blocks(const hg_cuda_target *target, const hg_cuda_blocks *blocks, void *to) {
    auto kernel = blocks->precision == HG_PRECISION_F16 ? widen_for<__half>(blocks->bits)
                                                        : widen_for<__nv_bfloat16>(blocks->bits);
    const int64_t all_units = hg_divide_up(blocks->outputs, OUTPUTS) * blocks->units;
    return hg_launch(target, kernel, (unsigned)hg_divide_up(all_units, WARPS), THREADS, 0, *blocks, all_units,
                     static_cast<pairs *>(to));
}
