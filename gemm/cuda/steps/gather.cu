/* Gathers. A row with a bad index becomes zeros, so that later steps compute on something until the host hears of it.
 */
#include "gemm/cuda/products/kernels.h"
#include "gemm/cuda/real.cuh"
#include "gemm/cuda/steps/executors.h"
#include "gemm/cuda/steps/grid.cuh"

namespace {

/* The row of the table that an index names, or -1. */
__device__ __forceinline__ int64_t find_row(const hg_step &step, int64_t position, bool may_report,
                                            hg_cuda_fault *fault, int64_t step_number) {
    const hg_operand &indices = step.in[HG_GATHER_INDICES];
    const int64_t rows = step.gather.lanes.length;
    const int64_t index = indices.type == HG_I64 ? static_cast<const int64_t *>(indices.data)[position]
                                                 : static_cast<const int32_t *>(indices.data)[position];
    if (index >= -rows && index < rows) return index < 0 ? index + rows : index;
    if (may_report && atomicCAS(&fault->is_set, 0u, 1u) == 0) {
        fault->step_number = step_number;
        fault->index = index;
    }
    return -1;
}

template <typename Unit>
__global__ void __launch_bounds__(HG_BLOCK) gather_units(int64_t items, const __grid_constant__ hg_step step,
                                                         int64_t row_units, hg_cuda_fault *fault, int64_t step_number) {
    const Unit *table = static_cast<const Unit *>(step.in[HG_GATHER_TABLE].data);
    for (int64_t item = hg_first_item(); item < items; item += hg_item_stride()) {
        int64_t outer = item;
        const int64_t column = hg_pop_digit(outer, row_units), position = hg_pop_digit(outer, step.gather.index_count);
        const int64_t row = find_row(step, position, column == 0 && outer == 0, fault, step_number);
        static_cast<Unit *>(step.out.data)[item] =
            row < 0 ? Unit{} : table[(outer * step.gather.lanes.length + row) * row_units + column];
    }
}

__device__ __forceinline__ float unpack_from_blocks(const hg_cuda_blocks &blocks, int64_t output, int64_t channel) {
    const hg_cuda_block_place at = hg_cuda_place_in_blocks(&blocks, output, channel);
    const int code = static_cast<const uint8_t *>(blocks.values)[at.byte] >> at.shift & ((1 << blocks.bits) - 1);
    return (float)(code - (1 << (blocks.bits - 1))) * hg_load_real(blocks.scales, HG_BF16, at.scale);
}

__device__ __forceinline__ float unpack(const hg_cuda_table &table, int64_t output, int64_t channel) {
    if (table.blocks.bits) return unpack_from_blocks(table.blocks, output, channel);
    const int64_t at = output * table.row_pitch + channel;
    if (!table.scales) return hg_load_real(table.values, table.type, at);
    const int8_t byte = static_cast<const int8_t *>(table.values)[at];
    if (table.precision == HG_PRECISION_INT8) return (float)byte * table.scales[output];
    /* E4M3 is the top of an f16 whose exponent is offset by 8 more. */
    return __half2float(__ushort_as_half((uint16_t)((byte & 0x80) << 8 | (byte & 0x7f) << 7))) * 256 *
           table.scales[output];
}

__global__ void __launch_bounds__(HG_BLOCK)
    gather_packed(int64_t items, const __grid_constant__ hg_step step, hg_cuda_table table, hg_cuda_fault *fault,
                  int64_t step_number) {
    for (int64_t item = hg_first_item(); item < items; item += hg_item_stride()) {
        int64_t position = item;
        const int64_t channel = hg_pop_digit(position, step.gather.lanes.inner);
        const int64_t row = find_row(step, position, channel == 0, fault, step_number);
        hg_store_real(step.out.data, step.out.type, item, row < 0 ? 0 : unpack(table, row, channel));
    }
}

} // namespace

cudaError_t hg_launch_gather(const hg_cuda_target *target, const hg_step *step) {
    const hg_gather_step &gather = step->gather;
    if (gather.packed)
        return hg_launch_items(target, gather_packed, gather.index_count * gather.lanes.inner, *step,
                               hg_cuda_table_of(gather.packed), target->fault, target->step_number);
    const uint64_t row_bytes = gather.lanes.inner * hg_type_bytes(step->out.type);
    const uint64_t addresses = (uintptr_t)step->in[HG_GATHER_TABLE].data | (uintptr_t)step->out.data;
    return hg_with_unit(row_bytes | addresses, [&](auto unit) {
        const int64_t row_units = (int64_t)(row_bytes / sizeof unit);
        return hg_launch_items(target, gather_units<decltype(unit)>,
                               gather.lanes.outer * gather.index_count * row_units, *step, row_units, target->fault,
                               target->step_number);
    });
}
