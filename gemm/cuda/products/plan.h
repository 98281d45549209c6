/* The launches of one GEMM step, as plain data. Planning is done twice: first with no addresses, to size the scratch.
 * So the larger of a step's two plans, bold and cautious, takes the same scratch at any address. */
#pragma once

#include "gemm/cuda/products/check.h"
#include "gemm/cuda/products/weights.h"

typedef enum { HG_CUDA_BY_LIBRARY, HG_CUDA_BY_TILES, HG_CUDA_BY_BLOCKS } hg_cuda_route;

typedef struct {
    size_t scratch_bytes;

    int staging_count;
    hg_cuda_staging stagings[2];
    const hg_cuda_blocks *blocks; /* multiplied as they are, or for the library widened into its b */

    hg_cuda_route route;
    hg_blas_gemm library;
    hg_cuda_convolution tiles;
    struct {
        hg_operand a;
        int64_t rows, depth;
        hg_cuda_epilogue epilogue;
    } few_rows;

    hg_cuda_row_check check; /* on a device that has `checks`, where the sums always wait in memory for it */

    bool needs_finishing;
    hg_cuda_finishing finishing;
} hg_cuda_plan;

/* With `is_cautious` the library is asked for less. That is for a step whose first plan it has refused. */
void hg_cuda_plan_gemm(hg_cuda_plan *plan, const hg_cuda_device *device, const hg_step *step, bool is_cautious);
/* Completes a plan with its check. */
void hg_cuda_plan_check(hg_cuda_plan *plan, const hg_step *step);
