/* Convolution as an implicit GEMM. A block makes one tile of the output. It streams slabs of k through a ring in shared
 * memory, gathering pixels as it copies, while its warps multiply the slab before.
 *
 * Tensor cores lay out f16, bf16, tf32 and int8 alike when counted in bytes, so all but the products is shared. */
#include <type_traits>

#include "gemm/cuda/products/epilogue.cuh"
#include "gemm/cuda/warpgroup.cuh"

namespace {

constexpr int CHUNK = HG_CUDA_CHUNK_BYTES, SLAB = HG_CUDA_SLAB_BYTES, SLAB_CHUNKS = SLAB / CHUNK;
constexpr int WARP_COLUMNS = 32, COLUMN_FRAGMENTS = WARP_COLUMNS / 8;

template <int side, int blocks> struct shape {
    static constexpr int rows = side, columns = side, threads = 2 * rows, resident_blocks = blocks;
    static constexpr int rows_at_once = threads / SLAB_CHUNKS, stage_bytes = (rows + columns) * SLAB;
};

/* Division of numbers below 2^31 as a multiplication. */
struct divisor {
    uint32_t value, multiplier, shift;

    explicit divisor(int64_t by) : value((uint32_t)by), shift(31) {
        while (int64_t{1} << (shift - 31) < by) shift++;
        multiplier = (uint32_t)(((uint64_t{1} << shift) + value - 1) / value);
    }

    __device__ __forceinline__ int quotient(int n) const { return (int)((uint64_t)(uint32_t)n * multiplier >> shift); }
    /* Leaves the quotient in `n`. */
    __device__ __forceinline__ int take_remainder(int &n) const {
        int whole = quotient(n), remainder = n - whole * (int)value;
        n = whole;
        return remainder;
    }
};

struct arguments {
    hg_cuda_convolution job;
    divisor column_tiles, groups, splits, output_width, output_height, cell_chunks, kernel_width;
    int rows, slabs, stages;
    bool is_aligned;
};

/* Where a chunk of a row lies in a stage. Rotating by the row spreads each column of chunks over all the banks. */
__device__ __forceinline__ int chunk_offset(int row, int chunk) { return row * SLAB + (chunk ^ row % 8) * CHUNK; }

/* From the offset of chunk c to that of chunk c ^ step in the same row. */
__device__ __forceinline__ int chunks_on(int offset, int step) { return offset ^ step * CHUNK; }

/* The output column that a row of weights in shared memory makes. A thread's sums are columns 2t and 2t + 1 of four
 * fragments; in this order those are 8 neighbours in the output. */
__device__ __forceinline__ int column_of(int row) { return (row & ~30) | (row & 6) << 2 | (row & 24) >> 2; }

/* A thread's part in copying: the same chunk of several rows of pixels and of weights. */
template <typename Shape> struct loader {
    static constexpr int pixel_rows = Shape::rows / Shape::rows_at_once;
    static constexpr int weight_rows = Shape::columns / Shape::rows_at_once;
    int64_t corners[pixel_rows]; /* the offset of the first tap, which may be padding */
    int ys[pixel_rows], xs[pixel_rows];
    const char *first_weights;
    int outputs_left;

    __device__ __forceinline__ loader(const arguments &args, int first_row, int first_column, int group) {
        const hg_cuda_convolution &job = args.job;
        const hg_window &window = job.window;
        const int own_row = (int)threadIdx.x / SLAB_CHUNKS;
        /* Rows past the end repeat the last one, and their sums are dropped. */
#pragma unroll
        for (int i = 0; i < pixel_rows; i++) {
            int rest = min(first_row + own_row + i * Shape::rows_at_once, args.rows - 1);
            xs[i] = args.output_width.take_remainder(rest) * (int)window.stride[1] - (int)window.pad_before[1];
            ys[i] = args.output_height.take_remainder(rest) * (int)window.stride[0] - (int)window.pad_before[0];
            int64_t pixel = (rest * window.input[0] + ys[i]) * window.input[1] + xs[i];
            corners[i] = pixel * job.pixel_bytes + group * job.cell_bytes;
        }
        const int output = first_column + column_of(own_row);
        first_weights = static_cast<const char *>(job.weights) + (group * job.outputs + output) * job.depth_bytes;
        outputs_left = (int)job.outputs - output;
    }

    template <bool is_ragged>
    __device__ __forceinline__ void copy_pixels(const hg_window &window, unsigned char *to, const char *tap, int dy,
                                                int dx, int bytes) const {
#pragma unroll
        for (int i = 0; i < pixel_rows; i++, to += Shape::rows_at_once * SLAB) {
            const bool is_inside = (unsigned)(ys[i] + dy) < (unsigned)window.input[0] &&
                                   (unsigned)(xs[i] + dx) < (unsigned)window.input[1];
            if (is_ragged)
                hg_copy_async_part(to, tap + corners[i], is_inside ? bytes : 0);
            else
                hg_copy_async(to, tap + corners[i], is_inside && bytes > 0);
        }
    }

    __device__ __forceinline__ void start_copies(const arguments &args, int slab, unsigned char *stage) const {
        const hg_cuda_convolution &job = args.job;
        const hg_window &window = job.window;
        const int own_chunk = (int)threadIdx.x % SLAB_CHUNKS, chunk = slab * SLAB_CHUNKS + own_chunk;
        int tap_y = chunk;
        const int along = args.cell_chunks.take_remainder(tap_y) * CHUNK;
        const int tap_x = args.kernel_width.take_remainder(tap_y);
        int bytes = tap_x + 1 == (int)window.kernel[1] ? max(0, min(CHUNK, (int)job.last_cell_bytes - along)) : CHUNK;
        if (tap_y >= (int)window.kernel[0]) bytes = tap_y = 0;
        const int dy = tap_y * (int)window.dilation[0], dx = tap_x * (int)window.dilation[1];
        const char *tap = static_cast<const char *>(job.pixels) + (dy * window.input[1] + dx) * job.pixel_bytes + along;
        unsigned char *to = stage + chunk_offset((int)threadIdx.x / SLAB_CHUNKS, own_chunk);
        /* A copy of part of a chunk takes several more instructions, and few layers have any. */
        if (job.last_cell_bytes % CHUNK == 0)
            copy_pixels<false>(window, to, tap, dy, dx, bytes);
        else
            copy_pixels<true>(window, to, tap, dy, dx, bytes);
        to += Shape::rows * SLAB;
#pragma unroll
        for (int i = 0; i < weight_rows; i++, to += Shape::rows_at_once * SLAB) {
            const int further = column_of(i * Shape::rows_at_once);
            hg_copy_async(to, first_weights + chunk * CHUNK + further * job.depth_bytes, further < outputs_left);
        }
    }
};

template <hg_precision precision> using sum_of = std::conditional_t<precision == HG_PRECISION_INT8, int, float>;

template <hg_precision precision>
__device__ __forceinline__ void multiply_fragments(sum_of<precision> (&sums)[4], const uint32_t (&a)[4], uint32_t b0,
                                                   uint32_t b1) {
    if constexpr (precision == HG_PRECISION_INT8) hg_mma_int8(sums, a, b0, b1);
    if constexpr (precision == HG_PRECISION_TF32) hg_mma_tf32(sums, a, b0, b1);
    if constexpr (precision == HG_PRECISION_F16) hg_mma<__half>(sums, a, b0, b1);
    if constexpr (precision == HG_PRECISION_BF16) hg_mma<__nv_bfloat16>(sums, a, b0, b1);
}

/* Tensor cores cut off what tf32 lacks. Half of its last place, added first, makes that round to nearest. */
__device__ __forceinline__ void round_to_tf32(uint32_t (&fragment)[4]) {
#pragma unroll
    for (uint32_t &bits : fragment)
        bits = __float_as_uint(fmaf(__uint_as_float(bits & 0xff800000u), 0x1p-11f, __uint_as_float(bits)));
}

template <hg_precision precision, int row_fragments>
__device__ __forceinline__ void multiply_on_tensor_cores(sum_of<precision> (&sums)[row_fragments][COLUMN_FRAGMENTS][4],
                                                         const unsigned char *ring, int pixels, int weights) {
    const int lane = (int)threadIdx.x % HG_WARP;
    pixels += chunk_offset(lane % 16, lane / 16);
    weights += chunk_offset(lane % 8 + lane / 16 * 8, lane / 8 % 2);
#pragma unroll
    for (int chunk = 0; chunk < SLAB_CHUNKS; chunk += 2) {
        uint32_t b[COLUMN_FRAGMENTS / 2][4];
#pragma unroll
        for (int j = 0; j < COLUMN_FRAGMENTS / 2; j++)
            hg_load_matrices(b[j], ring + chunks_on(weights, chunk) + 16 * j * SLAB);
#pragma unroll
        for (int i = 0; i < row_fragments; i++) {
            uint32_t a[4];
            hg_load_matrices(a, ring + chunks_on(pixels, chunk) + 16 * i * SLAB);
            if (precision == HG_PRECISION_TF32) round_to_tf32(a);
#pragma unroll
            for (int j = 0; j < COLUMN_FRAGMENTS; j++)
                multiply_fragments<precision>(sums[i][j], a, b[j / 2][j % 2 * 2], b[j / 2][j % 2 * 2 + 1]);
        }
    }
}

/* f32 has no tensor core. A thread makes the sums that one would have left with it. */
template <int row_fragments>
__device__ __forceinline__ void multiply_exactly(float (&sums)[row_fragments][COLUMN_FRAGMENTS][4],
                                                 const unsigned char *ring, int pixels, int weights) {
    const int g = (int)threadIdx.x % HG_WARP / 4, t = (int)threadIdx.x % 4;
    pixels += chunk_offset(g, 0);
    weights += chunk_offset(2 * t, 0);
#pragma unroll 1
    for (int chunk = 0; chunk < SLAB_CHUNKS; chunk++) {
        float b[2 * COLUMN_FRAGMENTS][4];
#pragma unroll
        for (int j = 0; j < 2 * COLUMN_FRAGMENTS; j++)
            hg_load_pack(b[j], reinterpret_cast<const float *>(ring + chunks_on(weights, chunk ^ j % 2) +
                                                               (j / 2 * 8 + j % 2) * SLAB));
#pragma unroll
        for (int i = 0; i < 2 * row_fragments; i++) {
            float a[4];
            hg_load_pack(a, reinterpret_cast<const float *>(ring + chunks_on(pixels, chunk) + 8 * i * SLAB));
#pragma unroll
            for (int k = 0; k < 4; k++)
#pragma unroll
                for (int j = 0; j < 2 * COLUMN_FRAGMENTS; j++) {
                    float &sum = sums[i / 2][j / 2][i % 2 * 2 + j % 2];
                    sum = fmaf(a[k], b[j][k], sum);
                }
        }
    }
}

/* A warp's share of a tile when each warp multiplies alone: 32 columns of as many rows as that leaves. */
template <hg_precision precision, typename Shape> struct warp_product {
    static constexpr int columns = WARP_COLUMNS, rows = 16 * Shape::columns / columns;
    sum_of<precision> sums[rows / 16][COLUMN_FRAGMENTS][4] = {};

    __device__ __forceinline__ void publish() const {}

    template <typename Copies>
    __device__ __forceinline__ void multiply(const unsigned char *ring, int stage, int row, int column,
                                             Copies start_copies) {
        start_copies();
        const int pixels = stage + row * SLAB, weights = stage + (Shape::rows + column) * SLAB;
        if constexpr (precision == HG_PRECISION_F32)
            multiply_exactly(sums, ring, pixels, weights);
        else
            multiply_on_tensor_cores<precision>(sums, ring, pixels, weights);
    }
};

/* The same when four warps multiply together: 16 rows of all the columns. */
template <hg_precision precision, typename Shape> struct warpgroup_product {
    using element = std::conditional_t<precision == HG_PRECISION_INT8, int8_t,
                                       std::conditional_t<precision == HG_PRECISION_F16, __half, __nv_bfloat16>>;
    static constexpr int columns = Shape::columns, rows = 16;
    sum_of<precision> sums[1][columns / 8][4] = {};

    __device__ __forceinline__ void publish() const { hg_warpgroup_publish(); }

    template <typename Copies>
    __device__ __forceinline__ void multiply(const unsigned char *ring, int stage, int row, int, Copies start_copies) {
        hg_warpgroup_start<element>(sums[0], ring + stage + row / 64 * 64 * SLAB, ring + stage + Shape::rows * SLAB);
        start_copies();
        hg_warpgroup_wait(sums[0]);
    }
};

template <typename Sum, int row_fragments, int column_fragments>
__device__ __forceinline__ void finish(const Sum (&sums)[row_fragments][column_fragments][4], const arguments &args,
                                       hg_patch patch) {
#pragma unroll
    for (int first = 0; first < column_fragments; first += COLUMN_FRAGMENTS, patch.column += WARP_COLUMNS) {
        hg_patch_row rows[2 * row_fragments];
#pragma unroll
        for (int r = 0; r < 2 * row_fragments; r++)
#pragma unroll
            for (int c = 0; c < HG_PATCH_COLUMNS; c++) {
                const Sum sum = sums[r / 2][first + c / 2][r % 2 * 2 + c % 2];
                rows[r].items[c] = (float)sum;
            }
        hg_finish_patch<2 * row_fragments, std::is_integral_v<Sum>>(rows, args.job.epilogue, args.is_aligned, patch);
    }
}

template <typename Shape, typename Product> __device__ __forceinline__ void make_tile(const arguments &args) {
    int rest = (int)blockIdx.x;
    const int first_column = args.column_tiles.take_remainder(rest) * Shape::columns;
    const int group = args.groups.take_remainder(rest), split = args.splits.take_remainder(rest);
    const int first_row = rest * Shape::rows, warp = (int)threadIdx.x / HG_WARP, lane = (int)threadIdx.x % HG_WARP;
    constexpr int warps_across = Shape::columns / Product::columns;
    const int warp_row = warp / warps_across * Product::rows, warp_column = warp % warps_across * Product::columns;
    const int first_slab = args.splits.quotient(args.slabs * split);
    const int end_slab = args.splits.quotient(args.slabs * (split + 1));

    const loader<Shape> copier(args, first_row, first_column, group);
    unsigned char *ring = hg_dynamic_shared<unsigned char>();
    const auto fill = [&](int slab, int stage) {
        if (slab < end_slab) copier.start_copies(args, slab, ring + stage * Shape::stage_bytes);
        hg_copy_commit();
    };
    const int lead = args.stages - 1;
#pragma unroll 1
    for (int stage = 0; stage < lead; stage++) fill(first_slab + stage, stage);
    Product product;
#pragma unroll 1
    for (int slab = first_slab, stage = 0, spent = lead; slab < end_slab; slab++) {
        lead == 1 ? hg_copy_wait<0>() : hg_copy_wait<1>();
        product.publish();
        __syncthreads();
        product.multiply(ring, stage * Shape::stage_bytes, warp_row, warp_column, [&] { fill(slab + lead, spent); });
        spent = stage;
        stage = stage == lead ? 0 : stage + 1;
    }
    const int64_t group_column = group * args.job.outputs;
    finish(product.sums, args,
           {first_row + warp_row + lane / 4, 8, args.rows,
            group_column + first_column + warp_column + lane % 4 * HG_PATCH_COLUMNS, group_column + args.job.outputs,
            split * args.job.epilogue.out.strides[1], 0});
}

template <hg_precision precision, typename Shape>
__global__ __launch_bounds__(Shape::threads,
                             Shape::resident_blocks) void convolve(const __grid_constant__ arguments args) {
    /* A warpgroup would cut tf32's activations short, with no chance to round them. */
    if constexpr (precision != HG_PRECISION_F32 && precision != HG_PRECISION_TF32)
        if (hg_has_warpgroups()) return make_tile<Shape, warpgroup_product<precision, Shape>>(args);
    make_tile<Shape, warp_product<precision, Shape>>(args);
}

template <hg_precision precision, typename Shape>
cudaError_t launch(const hg_cuda_target *target, const hg_cuda_convolution &job) {
    const hg_window &window = job.window;
    const int64_t rows = window.images * window.output[0] * window.output[1];
    const int64_t column_tiles = hg_divide_up(job.outputs, Shape::columns);
    const int stages = target->card->shared_bytes >= 3 * Shape::stage_bytes ? 3 : 2;
    const arguments args = {job,
                            divisor(column_tiles),
                            divisor(job.groups),
                            divisor(job.splits),
                            divisor(window.output[1]),
                            divisor(window.output[0]),
                            divisor(job.cell_bytes / CHUNK),
                            divisor(window.kernel[1]),
                            (int)rows,
                            (int)(job.depth_bytes / SLAB),
                            stages,
                            hg_takes_patches(job.epilogue)};
    const int64_t blocks = hg_divide_up(rows, Shape::rows) * job.splits * job.groups * column_tiles;
    return hg_launch(target, convolve<precision, Shape>, (unsigned)blocks, Shape::threads,
                     (size_t)stages * Shape::stage_bytes, args);
}

template <hg_precision precision>
cudaError_t launch_tile(const hg_cuda_target *target, const hg_cuda_convolution &job) {
    if constexpr (precision != HG_PRECISION_F32)
        if (job.is_large) return launch<precision, shape<HG_CUDA_LARGE_TILE, 2>>(target, job);
    return launch<precision, shape<HG_CUDA_SMALL_TILE, 4>>(target, job);
}

} // namespace

cudaError_t hg_cuda_convolve(const hg_cuda_target *target, const hg_cuda_convolution *convolution) {
    switch (convolution->precision) {
    case HG_PRECISION_F32: return launch_tile<HG_PRECISION_F32>(target, *convolution);
    case HG_PRECISION_TF32: return launch_tile<HG_PRECISION_TF32>(target, *convolution);
    case HG_PRECISION_F16: return launch_tile<HG_PRECISION_F16>(target, *convolution);
    case HG_PRECISION_BF16: return launch_tile<HG_PRECISION_BF16>(target, *convolution);
    default: return launch_tile<HG_PRECISION_INT8>(target, *convolution);
    }
}
