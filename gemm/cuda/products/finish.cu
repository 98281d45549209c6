/* The epilogue as a pass of its own, over sums that cuBLASLt or a split convolution left in memory. */
#include "gemm/cuda/products/epilogue.cuh"

namespace {

constexpr int THREADS = 256, TALL_PATCH = 4;

__device__ __forceinline__ int64_t batch_offset(const hg_operand &operand, int64_t outer, int64_t inner) {
    return outer * operand.strides[0] + inner * operand.strides[1];
}

__device__ __noinline__ hg_patch_row add_ragged_row(hg_patch_row sums, const hg_operand &from, int64_t first,
                                                    int64_t count) {
#pragma unroll
    for (int c = 0; c < HG_PATCH_COLUMNS; c++)
        if (c < count) sums.items[c] += hg_load_real(from.data, from.type, first + c);
    return sums;
}

/* Integer sums are in scratch, whose rows are padded to whole patches. */
template <int rows>
__device__ __forceinline__ void add_sums(hg_patch_row (&sums)[rows], const hg_operand &from, int64_t offset,
                                         bool is_aligned, const hg_patch &patch) {
    if (from.type == HG_I32) return hg_add_patch_as<int>(sums, from, offset, patch);
    if (is_aligned && hg_is_whole_patch(patch)) return hg_add_patch(sums, from, offset, patch);
#pragma unroll
    for (int r = 0; r < rows; r++)
        sums[r] = add_ragged_row(sums[r], from, offset + hg_patch_read_row(patch, r) * from.strides[2] + patch.column,
                                 patch.column_end - patch.column);
}

template <int rows>
__global__ __launch_bounds__(THREADS) void finish(const __grid_constant__ hg_cuda_finishing job, int64_t row_patches,
                                                  int64_t patches, bool are_sums_aligned, bool is_aligned) {
    const int64_t bands = (job.rows + rows - 1) / rows;
    for (int64_t i = (int64_t)blockIdx.x * THREADS + threadIdx.x; i < patches; i += (int64_t)gridDim.x * THREADS) {
        int64_t band = i / row_patches, outer = 0, inner = 0;
        int64_t column = (i - band * row_patches) * HG_PATCH_COLUMNS;
        if (band >= bands) {
            int64_t batch = band / bands;
            band -= batch * bands;
            outer = batch / job.batch[1];
            inner = batch - outer * job.batch[1];
        }
        const hg_patch patch = {band * rows,
                                1,
                                job.rows,
                                column,
                                job.columns,
                                batch_offset(job.epilogue.out, outer, inner),
                                batch_offset(job.epilogue.residual, outer, inner)};
        hg_patch_row sums[rows] = {};
        int64_t offset = batch_offset(job.sums, outer, inner);
        for (int64_t split = 0; split < job.splits; split++)
            add_sums(sums, job.sums, offset + split * job.split_stride, are_sums_aligned, patch);
        hg_finish_patch<rows, true>(sums, job.epilogue, is_aligned, patch);
    }
}

} // namespace

/* Tall patches keep more loads in flight and read scales and biases less often, if there are enough to fill the card.
 */
cudaError_t hg_cuda_finish(const hg_cuda_target *target, const hg_cuda_finishing *finishing) {
    const int64_t row_patches = hg_divide_up(finishing->columns, HG_PATCH_COLUMNS);
    const int64_t band_patches = finishing->batch[0] * finishing->batch[1] * row_patches;
    const bool is_tall = finishing->rows / TALL_PATCH * band_patches >= target->card->multiprocessors * 2 * THREADS;
    const int64_t patches = hg_divide_up(finishing->rows, is_tall ? TALL_PATCH : 1) * band_patches;
    return hg_launch(target, is_tall ? finish<TALL_PATCH> : finish<1>, hg_grid_for(target->card, patches, THREADS),
                     THREADS, 0, *finishing, row_patches, patches, hg_takes_patches(finishing->sums),
                     hg_takes_patches(finishing->epilogue));
}
