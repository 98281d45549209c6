/* Maps. A thread interprets the links for a chunk of the last axis, so that the cost of interpreting is shared. */
#include "gemm/cuda/steps/chunk.cuh"
#include "gemm/cuda/steps/elements.cuh"
#include "gemm/cuda/steps/executors.h"

namespace {

/* Where a chunk is. Coordinates run from the last axis to the first. */
struct place {
    int rank, count;
    int64_t coordinates[HG_MAX_RANK];

    __device__ __forceinline__ place(const hg_shape &shape, int64_t item, int width) : rank(shape.rank), coordinates() {
        const int64_t row_length = shape.dims[rank - 1];
        coordinates[0] = (rank > 1 ? hg_pop_digit(item, (row_length + width - 1) / width) : item) * width;
        count = hg_count_from(coordinates[0], row_length, width);
#pragma unroll
        for (int i = 1; i < HG_MAX_RANK; i++) {
            if (i >= rank) break;
            coordinates[i] = i < rank - 1 ? hg_pop_digit(item, shape.dims[rank - 1 - i]) : item;
        }
    }

    __device__ __forceinline__ int64_t offset_in(const hg_operand &operand) const {
        int64_t offset = 0;
#pragma unroll
        for (int i = 0; i < HG_MAX_RANK; i++) {
            if (i >= rank) break;
            offset += coordinates[i] * operand.strides[rank - 1 - i];
        }
        return offset;
    }
};

template <typename Domain, int width>
__device__ __forceinline__ void load(Domain (&out)[width], const hg_operand &from, const place &where) {
    const int64_t at = where.offset_in(from), stride = from.strides[where.rank - 1];
    if constexpr (width > 1) {
        if (stride == 0) return hg_fill(out, hg_load_element<Domain>(from.data, from.type, at));
        if (from.type < HG_F64) return hg_load_chunk(out, from, at, where.count, stride);
    }
#pragma unroll
    for (int i = 0; i < width; i++)
        out[i] = i < where.count ? hg_load_element<Domain>(from.data, from.type, at + i * stride) : 0;
}

template <typename Domain, int width>
__device__ __forceinline__ void store(const hg_operand &to, const place &where, const Domain (&values)[width]) {
    const int64_t at = where.offset_in(to), stride = to.strides[where.rank - 1];
    if constexpr (width > 1) {
        if (to.type < HG_F64) return hg_store_chunk(to, at, values, where.count, stride);
    }
#pragma unroll
    for (int i = 0; i < width; i++)
        if (i < where.count) hg_store_element(to.data, to.type, at + i * stride, values[i]);
}

template <typename Domain> __device__ __noinline__ Domain apply_any(hg_function function, Domain x, Domain y) {
    return hg_apply(function, x, y);
}

template <hg_function function, int width>
__device__ __forceinline__ void apply_known(float (&x)[width], const float (&y)[width]) {
#pragma unroll
    for (int i = 0; i < width; i++) x[i] = hg_apply(function, x[i], y[i]);
}

/* The functions that models apply to large tensors are in line, and the others share one copy. */
template <typename Domain, int width>
__device__ __forceinline__ void apply(hg_function function, Domain (&x)[width], const Domain (&y)[width]) {
    if constexpr (width > 1) {
        switch (function) {
        case HG_FN_ADD: return apply_known<HG_FN_ADD>(x, y);
        case HG_FN_SUB: return apply_known<HG_FN_SUB>(x, y);
        case HG_FN_MUL: return apply_known<HG_FN_MUL>(x, y);
        case HG_FN_DIV: return apply_known<HG_FN_DIV>(x, y);
        case HG_FN_MIN: return apply_known<HG_FN_MIN>(x, y);
        case HG_FN_MAX: return apply_known<HG_FN_MAX>(x, y);
        case HG_FN_RELU: return apply_known<HG_FN_RELU>(x, y);
        case HG_FN_GELU: return apply_known<HG_FN_GELU>(x, y);
        case HG_FN_SILU: return apply_known<HG_FN_SILU>(x, y);
        default: break;
        }
    }
#pragma unroll
    for (int i = 0; i < width; i++) x[i] = apply_any(function, x[i], y[i]);
}

template <typename Domain, int width>
__device__ __forceinline__ void follow(const hg_step &step, const hg_link &link, const place &where,
                                       Domain (&x)[width]) {
    Domain y[width];
    const bool is_binary = link.function >= HG_FN_FIRST_BINARY;
    if (is_binary && link.input >= 0)
        load(y, step.in[link.input], where);
    else
        hg_fill(y, hg_convert<Domain>(link.scalar));

    if (link.function == HG_FN_SELECT) {
        Domain otherwise[width];
        load(otherwise, step.in[link.input + 1], where);
#pragma unroll
        for (int i = 0; i < width; i++) x[i] = x[i] != 0 ? y[i] : otherwise[i];
        return;
    }
    if (is_binary && link.is_swapped) {
#pragma unroll
        for (int i = 0; i < width; i++) {
            const Domain running = x[i];
            x[i] = y[i];
            y[i] = running;
        }
    }
    apply(link.function, x, y);
}

template <typename Domain, int width>
__global__ void __launch_bounds__(HG_BLOCK) map_chunks(int64_t items, const __grid_constant__ hg_step step) {
    for (int64_t item = hg_first_item(); item < items; item += hg_item_stride()) {
        const place where(step.map.shape, item, width);
        Domain x[width];
        load(x, step.in[0], where);
#pragma unroll 1
        for (int i = 0; i < step.map.link_count; i++) follow(step, step.map.links[i], where, x);
        store(step.out, where, x);
    }
}

template <typename Domain, int width> cudaError_t launch(const hg_cuda_target *target, const hg_step *step) {
    const hg_shape &shape = step->map.shape;
    const int64_t row_length = shape.dims[shape.rank - 1], rows = hg_shape_elements(&shape) / row_length;
    return hg_launch_items(target, map_chunks<Domain, width>, rows * hg_divide_up(row_length, width), *step);
}

} // namespace

cudaError_t hg_launch_map(const hg_cuda_target *target, const hg_step *step) {
    if (step->map.domain == HG_F32) return launch<float, HG_CHUNK>(target, step);
    return step->map.domain == HG_F64 ? launch<double, 1>(target, step) : launch<int64_t, 1>(target, step);
}
