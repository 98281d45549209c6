/* Checking a GEMM's sums on the card, between its products and its epilogue. Checksums and the check are in doubles. */
#pragma once

#include "gemm/check/threshold.h"
#include "gemm/cuda/executor.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Elements as the products read them: `type` serves the precisions that are not quantised, and may be HG_F64. */
typedef struct {
    const void *data;
    hg_type type;
    hg_precision precision;
    int64_t pitch, batch_stride;
} hg_cuda_factors;

typedef struct {
    /* A row's taps are cells of pixels, as in an hg_cuda_convolution. `a.pitch` is a pixel's, and all count elements.
     */
    hg_cuda_factors a;
    hg_window window;
    int64_t batch, groups, outputs, cell, last_cell;

    /* [batch or group][s, t][depth]. If b has data, they are first made from it. */
    double *checksums;
    int64_t depth;
    hg_cuda_factors b;
    bool is_b_depth_major;

    hg_operand sums; /* HG_F32, HG_F64 or HG_I32. The stride of batch 1 also leads from one split to the next */
    int64_t splits;
    double alpha;
    hg_threshold threshold;
    double activation_error; /* how much of itself a value of a may lose on its way into a product */
} hg_cuda_row_check;

/* Leaves a mismatch in the target's `fault`. */
cudaError_t hg_cuda_check_rows(const hg_cuda_target *target, const hg_cuda_row_check *check);

#ifdef __cplusplus
}
#endif
