/* One cuBLASLt product, as its descriptors give it: D = epilogue(alpha * op(A) op(B) + beta * C). */
#pragma once

#include <cublasLt.h>

namespace standin {

/* Each field has the type of its attribute. */
struct matrix_layout {
    cudaDataType type;
    uint64_t rows, columns;
    int64_t leading;
    cublasLtOrder_t order = CUBLASLT_ORDER_COL;
    int32_t batch = 1;
    int64_t batch_stride = 0;
};

struct matmul_settings {
    cublasComputeType_t compute;
    cudaDataType scale_type;
    cublasOperation_t op_a = CUBLAS_OP_N, op_b = CUBLAS_OP_N;
    cublasLtEpilogue_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
    const void *bias = nullptr, *a_scale = nullptr, *b_scale = nullptr;
    int32_t bias_type = -1;
    int32_t a_scale_mode = 0, b_scale_mode = 0;
};

enum { A, B, C, D, MATRICES };

struct product {
    matmul_settings settings;
    matrix_layout layouts[MATRICES];
    const void *data[MATRICES] = {};
    double alpha = 1, beta = 0;

    uint64_t m() const { return layouts[D].rows; }
    uint64_t n() const { return layouts[D].columns; }
    uint64_t k() const { return settings.op_a == CUBLAS_OP_N ? layouts[A].columns : layouts[A].rows; }
    bool is_fp8() const { return layouts[A].type == CUDA_R_8F_E4M3 || layouts[A].type == CUDA_R_8F_E5M2; }
    bool has_bias() const { return settings.epilogue & CUBLASLT_EPILOGUE_BIAS; }
    bool has_scale_vectors() const { return settings.a_scale_mode == CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F; }
    cudaDataType bias_type() const { return is_fp8() && layouts[D].type == CUDA_R_32F ? CUDA_R_16BF : layouts[D].type; }
};

struct verdict {
    cublasStatus_t status;
    const char *why;
};

size_t type_bytes(cudaDataType type);
/* Whether the manual allows the product on a card of this capability. It does not look at `data`. */
verdict judge(const product &p, int capability);
/* What every address and stride of a matrix must be a multiple of, whichever algorithm runs. */
size_t least_alignment(const product &p, int matrix);
/* All of the product's addresses are real ones. */
void multiply(const product &p);

} // namespace standin
