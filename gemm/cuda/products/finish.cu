/* The epilogue as a pass of its own, over sums that cuBLASLt or a split convolution left in memory. */
#include "gemm/cuda/products/epilogue.cuh"

namespace {

constexpr int THREADS = 256;

__device__ __forceinline__ int64_t batch_offset(const hg_operand &operand, int64_t outer, int64_t inner) {
    return outer * operand.strides[0] + inner * operand.strides[1];
}

/* Integer sums are in scratch, whose rows are padded to whole patches. */
__device__ __forceinline__ void add_integers(hg_patch_row &sums, const int *from) {
    const auto pack = *reinterpret_cast<const hg_pack<int, HG_PATCH_COLUMNS> *>(from);
#pragma unroll
    for (int c = 0; c < HG_PATCH_COLUMNS; c++) sums.items[c] += (float)pack.items[c];
}

__device__ __forceinline__ void add_sums(hg_patch_row (&sums)[1], const hg_operand &from, int64_t offset,
                                         bool is_aligned, const hg_patch &patch) {
    int64_t first = offset + patch.row * from.strides[2] + patch.column;
    if (from.type == HG_I32) return add_integers(sums[0], static_cast<const int *>(from.data) + first);
    if (is_aligned && hg_is_whole_patch(patch)) return hg_add_patch(sums, from, offset, patch);
#pragma unroll
    for (int c = 0; c < HG_PATCH_COLUMNS; c++)
        if (patch.column + c < patch.column_end) sums[0].items[c] += hg_load_real(from.data, from.type, first + c);
}

__global__ __launch_bounds__(THREADS) void finish(const __grid_constant__ hg_cuda_finishing job, int64_t row_patches,
                                                  int64_t patches, bool are_sums_aligned, bool is_aligned) {
    for (int64_t i = (int64_t)blockIdx.x * THREADS + threadIdx.x; i < patches; i += (int64_t)gridDim.x * THREADS) {
        int64_t row = i / row_patches, outer = 0, inner = 0;
        int64_t column = (i - row * row_patches) * HG_PATCH_COLUMNS;
        if (row >= job.rows) {
            int64_t batch = row / job.rows;
            row -= batch * job.rows;
            outer = batch / job.batch[1];
            inner = batch - outer * job.batch[1];
        }
        const hg_patch patch = {row,
                                1,
                                job.rows,
                                column,
                                job.columns,
                                batch_offset(job.epilogue.out, outer, inner),
                                batch_offset(job.epilogue.residual, outer, inner)};
        hg_patch_row sums[1] = {};
        int64_t offset = batch_offset(job.sums, outer, inner);
        for (int64_t split = 0; split < job.splits; split++)
            add_sums(sums, job.sums, offset + split * job.split_stride, are_sums_aligned, patch);
        hg_finish_patch<1, true>(sums, job.epilogue, is_aligned, patch);
    }
}

} // namespace

cudaError_t hg_cuda_finish(const hg_cuda_target *target, const hg_cuda_finishing *finishing) {
    int64_t row_patches = hg_divide_up(finishing->columns, HG_PATCH_COLUMNS);
    int64_t patches = finishing->batch[0] * finishing->batch[1] * finishing->rows * row_patches;
    return hg_launch(target, finish, hg_grid_for(target->card, patches, THREADS), THREADS, 0, *finishing, row_patches,
                     patches, hg_takes_patches(finishing->sums), hg_takes_patches(finishing->epilogue));
}
