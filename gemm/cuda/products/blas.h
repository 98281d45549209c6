/* cuBLASLt, loaded at run time, in the row-major terms of a GEMM step. */
#pragma once

#include <cublasLt.h>

#include "gemm/step.h"

/* What NVIDIA advises for Hopper. A workspace serves one stream. */
enum { HG_BLAS_WORKSPACE_BYTES = 32 << 20 };

/* One card's handle, and the algorithms chosen for it so far. Safe from any thread. */
typedef struct hg_blas hg_blas;

HG_MUST_CHECK hg_status hg_blas_open(hg_blas **out, hg_error *err);
void hg_blas_close(hg_blas *blas);

/* `pitch` is at least a row's length. */
typedef struct {
    void *data;
    int64_t pitch, batch_stride;
} hg_blas_matrix;

/* out[m, n] = alpha * a[m, k] b[n, k]' + bias + residual. The residual has the output's type, and so
 * has the bias, except that it is bf16 between fp8 and f32. int8 makes HG_I32 and nothing more. Only fp8 has scales,
 * one to a row of a and one to a row of b. With an HG_F64 output all is f64, whatever the precision. */
typedef struct {
    hg_precision precision; /* not one scaled in blocks */
    hg_type out_type;
    int64_t batch, m, n, k;
    float alpha;
    bool is_b_depth_major; /* b is [k, n] */
    hg_blas_matrix a, b, residual, out;
    const void *bias;
    const float *a_scales, *b_scales;
} hg_blas_gemm;

typedef struct {
    hg_blas *blas;
    hg_blas_gemm gemm;
    cublasLtMatmulDesc_t operation;
    cublasLtMatrixLayout_t a, b, residual, out;
    cublasLtMatmulAlgo_t algorithm;
} hg_blas_call;

/* HG_UNSUPPORTED if the library has no kernel for it. After a failure the call is as if zeroed, and `fini` takes both.
 */
HG_MUST_CHECK hg_status hg_blas_call_init(hg_blas_call *call, hg_blas *blas, const hg_blas_gemm *gemm, hg_error *err);
void hg_blas_call_fini(hg_blas_call *call);
HG_MUST_CHECK hg_status hg_blas_launch(const hg_blas_call *call, cudaStream_t stream, void *workspace, hg_error *err);
