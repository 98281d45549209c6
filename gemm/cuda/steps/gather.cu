/* Gathers. A row with a bad index becomes zeros, so that later steps compute on something until the host hears of it.
 */
#include "gemm/cuda/steps/executors.h"
#include "gemm/cuda/steps/grid.cuh"

namespace {

template <typename Unit>
__global__ void __launch_bounds__(HG_BLOCK) gather_units(int64_t items, const __grid_constant__ hg_step step,
                                                         int64_t row_units, hg_cuda_fault *fault, int64_t step_number) {
    const hg_operand &indices = step.in[HG_GATHER_INDICES];
    const Unit *table = static_cast<const Unit *>(step.in[HG_GATHER_TABLE].data);
    const int64_t rows = step.gather.lanes.length;
    for (int64_t item = hg_first_item(); item < items; item += hg_item_stride()) {
        int64_t outer = item;
        const int64_t column = hg_pop_digit(outer, row_units), position = hg_pop_digit(outer, step.gather.index_count);
        const int64_t index = indices.type == HG_I64 ? static_cast<const int64_t *>(indices.data)[position]
                                                     : static_cast<const int32_t *>(indices.data)[position];
        Unit unit = {};
        if (index >= -rows && index < rows) {
            unit = table[(outer * rows + (index < 0 ? index + rows : index)) * row_units + column];
        } else if (column == 0 && outer == 0 && atomicCAS(&fault->is_set, 0u, 1u) == 0) {
            fault->step_number = step_number;
            fault->index = index;
        }
        static_cast<Unit *>(step.out.data)[item] = unit;
    }
}

} // namespace

cudaError_t hg_launch_gather(const hg_cuda_target *target, const hg_step *step) {
    const hg_gather_step &gather = step->gather;
    const uint64_t row_bytes = gather.lanes.inner * hg_type_bytes(step->out.type);
    const uint64_t addresses = (uintptr_t)step->in[HG_GATHER_TABLE].data | (uintptr_t)step->out.data;
    return hg_with_unit(row_bytes | addresses, [&](auto unit) {
        const int64_t row_units = (int64_t)(row_bytes / sizeof unit);
        return hg_launch_items(target, gather_units<decltype(unit)>,
                               gather.lanes.outer * gather.index_count * row_units, *step, row_units, target->fault,
                               target->step_number);
    });
}
