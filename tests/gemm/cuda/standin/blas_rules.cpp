/* What cuBLASLt refuses: the tables and notes under cublasLtMatmul in its manual, for CUDA 13.0. */
#include "tests/gemm/cuda/standin/blas.h"

using namespace standin;

namespace {

constexpr verdict ALLOWED = {CUBLAS_STATUS_SUCCESS, nullptr};
verdict invalid(const char *why) { return {CUBLAS_STATUS_INVALID_VALUE, why}; }
verdict unsupported(const char *why) { return {CUBLAS_STATUS_NOT_SUPPORTED, why}; }

struct combination {
    cudaDataType a, b;
    cublasComputeType_t compute;
    cudaDataType scale, out;
    int capability;
};

/* The rows that accumulate in 32 bits or more and write 16 or more. */
constexpr combination COMBINATIONS[] = {
    {CUDA_R_64F, CUDA_R_64F, CUBLAS_COMPUTE_64F, CUDA_R_64F, CUDA_R_64F, 0},
    {CUDA_R_32F, CUDA_R_32F, CUBLAS_COMPUTE_32F, CUDA_R_32F, CUDA_R_32F, 0},
    {CUDA_R_32F, CUDA_R_32F, CUBLAS_COMPUTE_32F_PEDANTIC, CUDA_R_32F, CUDA_R_32F, 0},
    {CUDA_R_32F, CUDA_R_32F, CUBLAS_COMPUTE_32F_FAST_TF32, CUDA_R_32F, CUDA_R_32F, 0},
    {CUDA_R_16F, CUDA_R_16F, CUBLAS_COMPUTE_32F, CUDA_R_32F, CUDA_R_16F, 0},
    {CUDA_R_16F, CUDA_R_16F, CUBLAS_COMPUTE_32F, CUDA_R_32F, CUDA_R_32F, 0},
    {CUDA_R_16BF, CUDA_R_16BF, CUBLAS_COMPUTE_32F, CUDA_R_32F, CUDA_R_16BF, 80},
    {CUDA_R_16BF, CUDA_R_16BF, CUBLAS_COMPUTE_32F, CUDA_R_32F, CUDA_R_32F, 80},
    {CUDA_R_8I, CUDA_R_8I, CUBLAS_COMPUTE_32I, CUDA_R_32I, CUDA_R_32I, 0},
    {CUDA_R_8I, CUDA_R_8I, CUBLAS_COMPUTE_32F, CUDA_R_32F, CUDA_R_32F, 0},
    {CUDA_R_8F_E4M3, CUDA_R_8F_E4M3, CUBLAS_COMPUTE_32F, CUDA_R_32F, CUDA_R_16F, 89},
    {CUDA_R_8F_E4M3, CUDA_R_8F_E4M3, CUBLAS_COMPUTE_32F, CUDA_R_32F, CUDA_R_16BF, 89},
    {CUDA_R_8F_E4M3, CUDA_R_8F_E4M3, CUBLAS_COMPUTE_32F, CUDA_R_32F, CUDA_R_32F, 89},
};

verdict judge_shapes(const product &p) {
    const matrix_layout &a = p.layouts[A], &b = p.layouts[B], &c = p.layouts[C], &d = p.layouts[D];
    const bool is_a_plain = p.settings.op_a == CUBLAS_OP_N, is_b_plain = p.settings.op_b == CUBLAS_OP_N;
    if ((is_a_plain ? a.rows : a.columns) != p.m() || (is_b_plain ? b.columns : b.rows) != p.n() ||
        (is_b_plain ? b.rows : b.columns) != p.k() || c.rows != d.rows || c.columns != d.columns)
        return invalid("the matrices' sizes do not agree");
    if (c.type != d.type || c.order != d.order) return invalid("C and D differ in type or order");
    for (const matrix_layout &layout : p.layouts) {
        if (layout.order != CUBLASLT_ORDER_COL && layout.order != CUBLASLT_ORDER_ROW)
            return unsupported("a tiled order, which newer cards lack");
        if (layout.leading < int64_t(layout.order == CUBLASLT_ORDER_COL ? layout.rows : layout.columns))
            return invalid("a leading dimension is smaller than the matrix");
        if (layout.batch != d.batch || layout.batch < 1) return invalid("the matrices' batch counts differ");
        if (layout.rows > INT32_MAX || layout.columns > INT32_MAX || layout.leading > INT32_MAX)
            return unsupported("a size does not fit 32 bits");
    }
    return ALLOWED;
}

verdict judge_types(const product &p, int capability) {
    for (const combination &row : COMBINATIONS)
        if (row.a == p.layouts[A].type && row.b == p.layouts[B].type && row.compute == p.settings.compute &&
            row.scale == p.settings.scale_type && row.out == p.layouts[D].type)
            return capability >= row.capability ? ALLOWED : unsupported("the card is too old for these types");
    return unsupported("this combination of types");
}

verdict judge_epilogue(const product &p) {
    const unsigned activation = p.settings.epilogue & ~CUBLASLT_EPILOGUE_BIAS;
    if (p.settings.epilogue == CUBLASLT_EPILOGUE_DEFAULT) return ALLOWED;
    if (activation && activation != CUBLASLT_EPILOGUE_RELU && activation != CUBLASLT_EPILOGUE_GELU)
        return unsupported("an epilogue that is not for inference");
    if (p.layouts[A].type == CUDA_R_8I) return unsupported("an epilogue on an int8 product");
    if (p.layouts[D].order == CUBLASLT_ORDER_ROW) return unsupported("an epilogue with D in row order");
    if (p.has_bias() && p.settings.bias_type != -1 && p.settings.bias_type != p.bias_type())
        return unsupported("a bias that is not of D's type, or bf16 where fp8 gives f32");
    return ALLOWED;
}

verdict judge_scales(const product &p, int capability) {
    const matmul_settings &s = p.settings;
    if (!p.is_fp8())
        return s.a_scale || s.b_scale || s.a_scale_mode || s.b_scale_mode
                   ? invalid("scales on a product that is not fp8")
                   : ALLOWED;
    if (s.a_scale_mode != s.b_scale_mode) return unsupported("A and B have different kinds of scale");
    if (s.a_scale_mode == CUBLASLT_MATMUL_MATRIX_SCALE_SCALAR_32F) return ALLOWED;
    if (!p.has_scale_vectors()) return unsupported("block scales, which are not simulated");
    return capability == 90 ? ALLOWED : unsupported("scale vectors need compute capability 9.0");
}

verdict judge_eight_bits(const product &p) {
    if (type_bytes(p.layouts[A].type) > 1) return ALLOWED;
    if (p.settings.op_a != CUBLAS_OP_T || p.settings.op_b != CUBLAS_OP_N)
        return unsupported("an 8-bit product that is not TN");
    for (int matrix = A; matrix < MATRICES; matrix++) {
        const matrix_layout &layout = p.layouts[matrix];
        const uint64_t multiple = p.is_fp8() ? 16 / type_bytes(layout.type) : 4;
        if (layout.order != CUBLASLT_ORDER_COL) return unsupported("an 8-bit product in row order");
        if (layout.rows % multiple || layout.leading % multiple || layout.batch_stride % multiple)
            return unsupported("m, k and strides must be multiples of 4 in int8, and of 16 bytes in fp8");
    }
    return ALLOWED;
}

} // namespace

namespace standin {

size_t type_bytes(cudaDataType type) {
    if (type == CUDA_R_64F) return 8;
    return type == CUDA_R_32F || type == CUDA_R_32I ? 4 : type == CUDA_R_16F || type == CUDA_R_16BF ? 2 : 1;
}

verdict judge(const product &p, int capability) {
    const verdict verdicts[] = {judge_shapes(p), judge_types(p, capability), judge_epilogue(p),
                                judge_scales(p, capability), judge_eight_bits(p)};
    for (const verdict &each : verdicts)
        if (each.why) return each;
    return ALLOWED;
}

size_t least_alignment(const product &p, int matrix) {
    return p.is_fp8() ? 16 : p.layouts[A].type == CUDA_R_8I ? 4 : type_bytes(p.layouts[matrix].type);
}

} // namespace standin
