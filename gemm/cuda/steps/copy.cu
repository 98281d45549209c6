/* Maps that only move elements. A copy keeps every bit, and moves dense rows in the widest units that fit. A
 * transposition passes through a tile of shared memory, so that both its reads and its writes are coalesced. */
#include <type_traits>

#include "gemm/cuda/real.cuh"
#include "gemm/cuda/steps/executors.h"
#include "gemm/cuda/steps/grid.cuh"

namespace {

struct axis {
    int64_t length, from_stride, to_stride;
};

/* Axes, the fastest first. */
struct walk {
    int rank;
    axis axes[HG_MAX_RANK];

    void add(axis slower) { axes[rank++] = slower; }

    int64_t items() const {
        int64_t product = 1;
        for (int i = 0; i < rank; i++) product *= axes[i].length;
        return product;
    }

    template <typename From, typename To> __device__ void advance(int64_t item, const From *&from, To *&to) const {
#pragma unroll 1
        for (int i = 0; i < rank; i++) {
            const int64_t index = i < rank - 1 ? hg_pop_digit(item, axes[i].length) : item;
            from += index * axes[i].from_stride;
            to += index * axes[i].to_stride;
        }
    }
};

axis axis_of(const hg_step *step, int index) {
    return {step->map.shape.dims[index], step->in[0].strides[index], step->out.strides[index]};
}

template <typename Unit>
__global__ void __launch_bounds__(HG_BLOCK)
    copy_units(int64_t items, const __grid_constant__ walk units, const Unit *source, Unit *destination) {
    for (int64_t item = hg_first_item(); item < items; item += hg_item_stride()) {
        const Unit *from = source;
        Unit *to = destination;
        units.advance(item, from, to);
        *to = *from;
    }
}

cudaError_t launch_strided(const hg_cuda_target *target, const hg_step *step) {
    const int last = step->map.shape.rank - 1;
    const int64_t bytes = (int64_t)hg_type_bytes(step->out.type);
    const axis row = axis_of(step, last);
    const bool is_dense = row.from_stride == 1 && row.to_stride == 1;
    uint64_t multiples = is_dense ? row.length * bytes : bytes;
    multiples |= (uintptr_t)step->in[0].data | (uintptr_t)step->out.data;
    for (int i = 0; i < last; i++) multiples |= step->in[0].strides[i] * bytes | step->out.strides[i] * bytes;

    return hg_with_unit(multiples, [&](auto unit) {
        using Unit = decltype(unit);
        const int64_t unit_elements = (int64_t)sizeof unit / bytes;
        walk units = {};
        units.add({row.length / unit_elements, row.from_stride, row.to_stride});
        for (int i = last - 1; i >= 0; i--) {
            const axis each = axis_of(step, i);
            units.add({each.length, each.from_stride / unit_elements, each.to_stride / unit_elements});
        }
        return hg_launch_items(target, copy_units<Unit>, units.items(), units,
                               static_cast<const Unit *>(step->in[0].data), static_cast<Unit *>(step->out.data));
    });
}

constexpr int TILE_BITS = 11, TILE_ELEMENTS = 1 << TILE_BITS, SQUARE_SIDE = 64;

/* `read` is dense in the source and `written` in the destination. A tile's side along each is a power of two. */
struct transposition {
    axis read, written;
    int read_bits;
    int64_t read_tiles, written_tiles;
    walk planes;
};

/* A gap after every warp's worth of elements spreads a tile's columns over the banks. */
__device__ __forceinline__ int skewed(int index) { return index + index / HG_WARP; }

template <typename From, typename To> __device__ __forceinline__ To cast(From value) {
    if constexpr (std::is_same_v<From, To>)
        return value;
    else
        return hg_narrow<To>(hg_widen(value));
}

template <typename From, typename To>
__global__ void __launch_bounds__(HG_BLOCK)
    transpose_tiles(int64_t tiles, const __grid_constant__ transposition t, const From *source, To *destination) {
    __shared__ To tile[TILE_ELEMENTS + TILE_ELEMENTS / HG_WARP];
    const int read_side = 1 << t.read_bits, written_bits = TILE_BITS - t.read_bits, written_side = 1 << written_bits;
    for (int64_t index = blockIdx.x; index < tiles; index += gridDim.x) {
        int64_t plane = index;
        const int64_t first_read = hg_pop_digit(plane, t.read_tiles) * read_side;
        const int64_t first_written = hg_pop_digit(plane, t.written_tiles) * written_side;
        const int reads = hg_count_from(first_read, t.read.length, read_side);
        const int writes = hg_count_from(first_written, t.written.length, written_side);
        const From *from = source + first_read + first_written * t.written.from_stride;
        To *to = destination + first_written + first_read * t.read.to_stride;
        t.planes.advance(plane, from, to);

        From held[TILE_ELEMENTS / HG_BLOCK] = {};
#pragma unroll
        for (int i = 0; i < TILE_ELEMENTS / HG_BLOCK; i++) {
            const int at = i * HG_BLOCK + threadIdx.x, r = at & (read_side - 1), w = at >> t.read_bits;
            if (r < reads && w < writes) held[i] = from[r + w * t.written.from_stride];
        }
#pragma unroll
        for (int i = 0; i < TILE_ELEMENTS / HG_BLOCK; i++)
            tile[skewed(i * HG_BLOCK + threadIdx.x)] = cast<From, To>(held[i]);
        __syncthreads();
#pragma unroll
        for (int i = 0; i < TILE_ELEMENTS / HG_BLOCK; i++) {
            const int at = i * HG_BLOCK + threadIdx.x, w = at & (written_side - 1), r = at >> written_bits;
            if (r < reads && w < writes) to[w + r * t.read.to_stride] = tile[skewed(w * read_side + r)];
        }
        __syncthreads();
    }
}

/* The axis along which the source is dense, if the step is a transposition that fills enough of a tile; or -1. */
int transposed_axis(const hg_step *step) {
    const int last = step->map.shape.rank - 1;
    const axis written = axis_of(step, last);
    if (written.to_stride != 1 || written.from_stride == 1 || written.from_stride == 0) return -1;
    for (int i = last - 1; i >= 0; i--)
        if (step->in[0].strides[i] == 1 && step->map.shape.dims[i] * written.length >= TILE_ELEMENTS / 4) return i;
    return -1;
}

template <typename From, typename To> cudaError_t launch_transposed(const hg_cuda_target *target, const hg_step *step) {
    const int last = step->map.shape.rank - 1, read = transposed_axis(step);
    transposition t = {};
    t.read = axis_of(step, read);
    t.written = axis_of(step, last);
    for (int i = last - 1; i >= 0; i--)
        if (i != read) t.planes.add(axis_of(step, i));
    /* A short axis, such as an image's three channels, leaves the rest of the tile to the other. */
    const int read_side =
        hg_power_of_two(t.read.length, TILE_ELEMENTS / hg_power_of_two(t.written.length, SQUARE_SIDE));
    t.read_bits = __builtin_ctz(read_side);
    t.read_tiles = hg_divide_up(t.read.length, read_side);
    t.written_tiles = hg_divide_up(t.written.length, TILE_ELEMENTS / read_side);
    const int64_t tiles = t.planes.items() * t.read_tiles * t.written_tiles;
    return hg_launch(target, transpose_tiles<From, To>, hg_grid_for(target->card, tiles, 1), HG_BLOCK, 0, tiles, t,
                     static_cast<const From *>(step->in[0].data), static_cast<To *>(step->out.data));
}

using launcher = cudaError_t (*)(const hg_cuda_target *, const hg_step *);

/* Casts are those between a model's f32 ports and its 16-bit activations. */
launcher transposer_for(const hg_step *step) {
    const hg_type from = step->in[0].type, to = step->out.type;
    if (transposed_axis(step) < 0) return nullptr;
    if (from == to && hg_type_bytes(to) == sizeof(uint16_t)) return launch_transposed<uint16_t, uint16_t>;
    if (from == to && hg_type_bytes(to) == sizeof(uint32_t)) return launch_transposed<uint32_t, uint32_t>;
    if (step->map.domain == HG_I64) return nullptr;
    if (from == HG_F32 && to == HG_F16) return launch_transposed<float, __half>;
    if (from == HG_F32 && to == HG_BF16) return launch_transposed<float, __nv_bfloat16>;
    if (from == HG_F16 && to == HG_F32) return launch_transposed<__half, float>;
    if (from == HG_BF16 && to == HG_F32) return launch_transposed<__nv_bfloat16, float>;
    return nullptr;
}

} // namespace

bool hg_copy_takes(const hg_step *step) {
    return step->map.link_count == 0 && (step->in[0].type == step->out.type || transposer_for(step));
}

cudaError_t hg_launch_copy(const hg_cuda_target *target, const hg_step *step) {
    const launcher transposer = transposer_for(step);
    return transposer ? transposer(target, step) : launch_strided(target, step);
}
