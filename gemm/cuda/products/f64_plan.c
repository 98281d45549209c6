/* The library's call for an f64 step. Like plan.c, it needs no card. */
#include "gemm/cuda/products/f64.h"

/* A lone row's stride may be anything, but the library checks it. */
static hg_blas_matrix matrix_of(void *data, int64_t stride, int64_t columns) {
    return (hg_blas_matrix){data, hg_max(stride, columns), 0};
}

hg_cuda_plan hg_cuda_plan_f64(const hg_step *step) {
    const hg_gemm_step *gemm = &step->gemm;
    const hg_operand *a = &step->in[HG_GEMM_A], *b = &step->in[HG_GEMM_B];
    const hg_cuda_f64_weights *packed = (const hg_cuda_f64_weights *)gemm->packed;
    hg_blas_gemm call = {
        .out_type = HG_F64,
        .batch = 1,
        .m = gemm->m,
        .n = gemm->n,
        .k = gemm->k,
        .alpha = 1,
        .is_b_depth_major = packed ? packed->is_depth_major : b->strides[3] == 1,
        .a = matrix_of(a->data, a->strides[2], gemm->k),
        .out = matrix_of(step->out.data, step->out.strides[2], gemm->n),
    };
    if (packed)
        call.b = (hg_blas_matrix){packed->base.values, packed->base.row_pitch, 0};
    else if (call.is_b_depth_major)
        call.b = matrix_of(b->data, b->strides[2], gemm->n);
    else
        call.b = matrix_of(b->data, b->strides[3], gemm->k);
    return (hg_cuda_plan){.route = HG_CUDA_BY_LIBRARY, .library = call};
}
