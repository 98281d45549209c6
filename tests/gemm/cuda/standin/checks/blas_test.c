/* The stand-in's cuBLASLt must refuse what the manual forbids. The conformance suite checks its arithmetic. */
#include <cublasLt.h>
#include <stdbool.h>

#include "tests/gemm/cuda/settings.h"

enum { MEMORY_BYTES = 1 << 16, QUARTER = MEMORY_BYTES / 4, WORKSPACE_BYTES = 1 << 12 };

/* A TN product of 16 x 3 x 16 with a 32-bit compute type, but for the fields that are set. */
typedef struct {
    cudaDataType in, b_type, out;
    int m, k, extra_leading;
    bool is_nn, has_scale_vectors;
    cublasLtEpilogue_t epilogue;
    cudaDataType bias_type;
    int a_offset_bytes, workspace_offset_bytes;
    uint32_t promised_alignment;
} request;

static void describe(const request *r, char *memory, cublasLtMatmulDesc_t operation) {
    const bool is_integer = r->out == CUDA_R_32I;
    cublasLtMatmulDescInit(operation, is_integer ? CUBLAS_COMPUTE_32I : CUBLAS_COMPUTE_32F,
                           is_integer ? CUDA_R_32I : CUDA_R_32F);
    const int32_t mode = r->has_scale_vectors ? CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F : 0;
    const struct {
        cublasLtMatmulDescAttributes_t name;
        int32_t value;
    } numbers[] = {
        {CUBLASLT_MATMUL_DESC_TRANSA, r->is_nn ? CUBLAS_OP_N : CUBLAS_OP_T},
        {CUBLASLT_MATMUL_DESC_EPILOGUE, r->epilogue ? r->epilogue : CUBLASLT_EPILOGUE_DEFAULT},
        {CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE, r->bias_type ? (int)r->bias_type : -1},
        {CUBLASLT_MATMUL_DESC_A_SCALE_MODE, mode},
        {CUBLASLT_MATMUL_DESC_B_SCALE_MODE, mode},
    };
    for (size_t i = 0; i < HG_COUNT(numbers); i++)
        assert_int_equal(cublasLtMatmulDescSetAttribute(operation, numbers[i].name, &numbers[i].value, 4), 0);
    cublasLtMatmulDescSetAttribute(operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, &memory, sizeof memory);
}

static cublasStatus_t multiply(const request *r, cublasLtHandle_t handle, char *memory) {
    const int m = r->m ? r->m : 16, n = 3, k = r->k ? r->k : 16;
    cublasLtMatmulDescOpaque_t operation;
    cublasLtMatrixLayoutOpaque_t a, b, d;
    cublasLtMatmulPreferenceOpaque_t wishes;
    describe(r, memory, &operation);
    cublasLtMatrixLayoutInit(&a, r->in, k, m, k + r->extra_leading);
    cublasLtMatrixLayoutInit(&b, r->b_type ? r->b_type : r->in, k, n, k);
    cublasLtMatrixLayoutInit(&d, r->out, m, n, m);
    cublasLtMatmulPreferenceInit(&wishes);
    if (r->promised_alignment)
        cublasLtMatmulPreferenceSetAttribute(&wishes, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES,
                                             &r->promised_alignment, 4);
    cublasLtMatmulHeuristicResult_t best;
    int found;
    cublasStatus_t status =
        cublasLtMatmulAlgoGetHeuristic(handle, &operation, &a, &b, &d, &d, &wishes, 1, &best, &found);
    if (status != CUBLAS_STATUS_SUCCESS) return status;
    const int32_t zero = 0; /* as a float too */
    char *out = memory + 2 * QUARTER, *workspace = memory + 3 * QUARTER + r->workspace_offset_bytes;
    return cublasLtMatmul(handle, &operation, &zero, memory + r->a_offset_bytes, &a, memory + QUARTER, &b, &zero, out,
                          &d, out, &d, &best.algo, workspace, WORKSPACE_BYTES, cudaStreamPerThread);
}

static cublasStatus_t outcome(request r) {
    cublasLtHandle_t handle;
    void *memory;
    assert_int_equal(cublasLtCreate(&handle), CUBLAS_STATUS_SUCCESS);
    assert_int_equal(cudaMalloc(&memory, MEMORY_BYTES), cudaSuccess);
    cublasStatus_t status = multiply(&r, handle, memory);
    assert_int_equal(cudaFree(memory), cudaSuccess);
    cublasLtDestroy(handle);
    return status;
}

#define ALLOWED(...) assert_int_equal(outcome((request){__VA_ARGS__}), CUBLAS_STATUS_SUCCESS)
#define UNSUPPORTED(...) assert_int_equal(outcome((request){__VA_ARGS__}), CUBLAS_STATUS_NOT_SUPPORTED)
#define INVALID(...) assert_int_equal(outcome((request){__VA_ARGS__}), CUBLAS_STATUS_INVALID_VALUE)
#define F32 .in = CUDA_R_32F, .out = CUDA_R_32F
#define INT8 .in = CUDA_R_8I, .out = CUDA_R_32I
#define FP8 .in = CUDA_R_8F_E4M3, .out = CUDA_R_32F

static void types_come_from_the_tables(void **state) {
    (void)state;
    ALLOWED(.in = CUDA_R_16BF, .out = CUDA_R_32F);
    UNSUPPORTED(.in = CUDA_R_16BF, .out = CUDA_R_16F);
    UNSUPPORTED(.in = CUDA_R_32F, .out = CUDA_R_16BF);
    UNSUPPORTED(.in = CUDA_R_8I, .b_type = CUDA_R_16F, .out = CUDA_R_32F);
    UNSUPPORTED(.in = CUDA_R_8F_E5M2, .out = CUDA_R_32F);
    ALLOWED(FP8, .has_scale_vectors = true);
    INVALID(F32, .has_scale_vectors = true);
    standin_set("CAPABILITY", "89");
    ALLOWED(FP8);
    UNSUPPORTED(FP8, .has_scale_vectors = true);
    standin_set("CAPABILITY", "75");
    UNSUPPORTED(FP8);
    UNSUPPORTED(.in = CUDA_R_16BF, .out = CUDA_R_32F);
}

static void eight_bits_need_tn_and_round_sizes(void **state) {
    (void)state;
    ALLOWED(F32, .is_nn = true);
    ALLOWED(F32, .m = 7, .k = 5, .extra_leading = 1);
    INVALID(F32, .extra_leading = -1);
    INVALID(F32, .is_nn = true, .m = 7);
    ALLOWED(INT8, .m = 12, .k = 20);
    UNSUPPORTED(INT8, .is_nn = true);
    UNSUPPORTED(INT8, .m = 6);
    UNSUPPORTED(INT8, .k = 6);
    UNSUPPORTED(INT8, .extra_leading = 2);
    UNSUPPORTED(FP8, .is_nn = true);
    UNSUPPORTED(FP8, .k = 20);
}

static void epilogues_and_biases_follow_the_types(void **state) {
    (void)state;
    ALLOWED(F32, .epilogue = CUBLASLT_EPILOGUE_GELU_BIAS);
    UNSUPPORTED(F32, .epilogue = CUBLASLT_EPILOGUE_BIAS, .bias_type = CUDA_R_16BF);
    ALLOWED(FP8, .epilogue = CUBLASLT_EPILOGUE_BIAS, .bias_type = CUDA_R_16BF);
    UNSUPPORTED(INT8, .epilogue = CUBLASLT_EPILOGUE_RELU);
}

static void addresses_must_be_as_aligned_as_promised(void **state) {
    (void)state;
    UNSUPPORTED(F32, .a_offset_bytes = 4);
    ALLOWED(F32, .a_offset_bytes = 4, .promised_alignment = 4);
    UNSUPPORTED(INT8, .a_offset_bytes = 2, .promised_alignment = 2);
    UNSUPPORTED(FP8, .a_offset_bytes = 8, .promised_alignment = 8);
    INVALID(F32, .workspace_offset_bytes = 128);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        standin_test(types_come_from_the_tables),
        standin_test(eight_bits_need_tn_and_round_sizes),
        standin_test(epilogues_and_biases_follow_the_types),
        standin_test(addresses_must_be_as_aligned_as_promised),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
