#include "tests/bench/gpu/direct.h"

#include <cublasLt.h>
#include <cuda_runtime_api.h>
#include <stdlib.h>

#include "tests/bench/gpu/layer.h"
#include "tests/support/module.h"

enum { WORKSPACE_BYTES = 32 << 20 };

struct bench_direct {
    void *a, *b, *out, *workspace;
    bool is_integer;
    cublasLtHandle_t handle;
    cublasLtMatmulDesc_t operation;
    cublasLtMatrixLayout_t in_layout, out_layout;
    cublasLtMatmulHeuristicResult_t choice;
    cudaEvent_t start, stop;
};

static const struct {
    hg_type filler;
    cudaDataType_t in, out;
    cublasComputeType_t compute;
} modes[] = {
    [HG_PRECISION_F32] = {HG_F32, CUDA_R_32F, CUDA_R_32F, CUBLAS_COMPUTE_32F},
    [HG_PRECISION_TF32] = {HG_F32, CUDA_R_32F, CUDA_R_32F, CUBLAS_COMPUTE_32F_FAST_TF32},
    [HG_PRECISION_F16] = {HG_F16, CUDA_R_16F, CUDA_R_16F, CUBLAS_COMPUTE_32F},
    [HG_PRECISION_BF16] = {HG_BF16, CUDA_R_16BF, CUDA_R_16BF, CUBLAS_COMPUTE_32F},
    [HG_PRECISION_FP8] = {HG_U8, CUDA_R_8F_E4M3, CUDA_R_16BF, CUBLAS_COMPUTE_32F},
    [HG_PRECISION_INT8] = {HG_I8, CUDA_R_8I, CUDA_R_32I, CUBLAS_COMPUTE_32I},
};

/* Both libraries give 0 for success. */
static void require(int result) {
    hg_error err;
    if (result) test_require(hg_fail(&err, HG_DEVICE, "the direct call failed with CUDA's error %d", result), &err);
}

bench_direct *bench_direct_create(hg_queue *queue, hg_precision precision, int64_t side) {
    bench_direct *direct = calloc(1, sizeof *direct);
    if (!direct) abort();
    const hg_type filler = modes[precision].filler;
    direct->is_integer = precision == HG_PRECISION_INT8;
    direct->a = bench_fill(queue, filler, side * side * hg_type_bytes(filler));
    direct->b = bench_fill(queue, filler, side * side * hg_type_bytes(filler));
    require(cudaMalloc(&direct->out, side * side * sizeof(float)));
    require(cudaMalloc(&direct->workspace, WORKSPACE_BYTES));
    require(cudaEventCreateWithFlags(&direct->start, cudaEventDefault));
    require(cudaEventCreateWithFlags(&direct->stop, cudaEventDefault));
    require(cublasLtCreate(&direct->handle));
    require(cublasLtMatmulDescCreate(&direct->operation, modes[precision].compute,
                                     direct->is_integer ? CUDA_R_32I : CUDA_R_32F));
    const int32_t transposed = CUBLAS_OP_T;
    require(
        cublasLtMatmulDescSetAttribute(direct->operation, CUBLASLT_MATMUL_DESC_TRANSA, &transposed, sizeof transposed));
    require(cublasLtMatrixLayoutCreate(&direct->in_layout, modes[precision].in, side, side, side));
    require(cublasLtMatrixLayoutCreate(&direct->out_layout, modes[precision].out, side, side, side));

    cublasLtMatmulPreference_t wishes;
    const uint64_t bytes = WORKSPACE_BYTES;
    int found = 0;
    require(cublasLtMatmulPreferenceCreate(&wishes));
    require(
        cublasLtMatmulPreferenceSetAttribute(wishes, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, &bytes, sizeof bytes));
    require(cublasLtMatmulAlgoGetHeuristic(direct->handle, direct->operation, direct->in_layout, direct->in_layout,
                                           direct->out_layout, direct->out_layout, wishes, 1, &direct->choice, &found));
    require(cublasLtMatmulPreferenceDestroy(wishes));
    require(found ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_NOT_SUPPORTED);
    return direct;
}

void bench_direct_destroy(bench_direct *direct) {
    require(cublasLtMatrixLayoutDestroy(direct->in_layout));
    require(cublasLtMatrixLayoutDestroy(direct->out_layout));
    require(cublasLtMatmulDescDestroy(direct->operation));
    require(cublasLtDestroy(direct->handle));
    require(cudaEventDestroy(direct->start));
    require(cudaEventDestroy(direct->stop));
    void *memories[] = {direct->a, direct->b, direct->out, direct->workspace};
    for (size_t i = 0; i < HG_COUNT(memories); i++) require(cudaFree(memories[i]));
    free(direct);
}

double bench_direct_ns(bench_direct *direct) {
    const void *alpha = direct->is_integer ? (const void *)&(int32_t){1} : &(float){1}, *beta = &(int32_t){0};
    require(cudaEventRecord(direct->start, cudaStreamPerThread));
    for (int i = 0; i < BENCH_REPEATS; i++)
        require(cublasLtMatmul(direct->handle, direct->operation, alpha, direct->a, direct->in_layout, direct->b,
                               direct->in_layout, beta, direct->out, direct->out_layout, direct->out,
                               direct->out_layout, &direct->choice.algo, direct->workspace, WORKSPACE_BYTES,
                               cudaStreamPerThread));
    require(cudaEventRecord(direct->stop, cudaStreamPerThread));
    require(cudaEventSynchronize(direct->stop));
    float elapsed_ms;
    require(cudaEventElapsedTime(&elapsed_ms, direct->start, direct->stop));
    return elapsed_ms * 1e6 / BENCH_REPEATS;
}
