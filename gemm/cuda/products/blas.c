/* The library is column-major, so it is asked for the transpose, out' = b a': its A is our b, and its m our n. */
#include "gemm/cuda/products/blas.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "gemm/cuda/products/kernels.h"

enum { CACHED_CHOICES = 1024, BEST_ALIGNMENT = 256 };

/* All that a choice of algorithm depends on. It has no padding, and is compared and hashed as bytes. */
typedef struct {
    int64_t precision, out_type, batch, m, n, k, is_b_depth_major, has_bias, has_residual, has_scales;
    struct {
        int64_t pitch, batch_stride, alignment;
    } matrices[4]; /* in the library's order */
} problem;

typedef struct {
    problem asked;
    cublasLtMatmulAlgo_t algorithm;
} choice;

struct hg_blas {
    void *library;
    __typeof__(cublasLtCreate) *create;
    __typeof__(cublasLtDestroy) *destroy;
    __typeof__(cublasLtGetStatusString) *describe;
    __typeof__(cublasLtMatmulDescCreate) *operation_create;
    __typeof__(cublasLtMatmulDescDestroy) *operation_destroy;
    __typeof__(cublasLtMatmulDescSetAttribute) *operation_set;
    __typeof__(cublasLtMatrixLayoutCreate) *layout_create;
    __typeof__(cublasLtMatrixLayoutDestroy) *layout_destroy;
    __typeof__(cublasLtMatrixLayoutSetAttribute) *layout_set;
    __typeof__(cublasLtMatmulPreferenceCreate) *preference_create;
    __typeof__(cublasLtMatmulPreferenceDestroy) *preference_destroy;
    __typeof__(cublasLtMatmulPreferenceSetAttribute) *preference_set;
    __typeof__(cublasLtMatmulAlgoGetHeuristic) *suggest;
    __typeof__(cublasLtMatmul) *multiply;

    cublasLtHandle_t handle;
    pthread_mutex_t choices_lock;
    choice choices[CACHED_CHOICES]; /* by hash; a newcomer takes its place from whatever was there */
};

static hg_status check(const hg_blas *blas, cublasStatus_t result, hg_error *err) {
    if (result == CUBLAS_STATUS_SUCCESS) return HG_OK;
    hg_error_set(err, "cuBLASLt: %s", blas->describe(result));
    if (result == CUBLAS_STATUS_ALLOC_FAILED) return HG_NO_MEMORY;
    /* The library has three ways to say no, and none of them harms the card. */
    const bool is_refusal = result == CUBLAS_STATUS_NOT_SUPPORTED || result == CUBLAS_STATUS_INVALID_VALUE ||
                            result == CUBLAS_STATUS_ARCH_MISMATCH;
    return is_refusal ? HG_UNSUPPORTED : HG_DEVICE;
}

static hg_status load(hg_blas *blas, hg_error *err) {
    /* It registers its kernels with the driver, so it is never unloaded. */
    blas->library = dlopen("libcublasLt.so.13", RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    if (!blas->library) return hg_fail(err, HG_NOT_FOUND, "cuBLASLt does not load: %s", dlerror());
    const struct {
        void *pointer;
        const char *name;
    } functions[] = {
        {&blas->create, "cublasLtCreate"},
        {&blas->destroy, "cublasLtDestroy"},
        {&blas->describe, "cublasLtGetStatusString"},
        {&blas->operation_create, "cublasLtMatmulDescCreate"},
        {&blas->operation_destroy, "cublasLtMatmulDescDestroy"},
        {&blas->operation_set, "cublasLtMatmulDescSetAttribute"},
        {&blas->layout_create, "cublasLtMatrixLayoutCreate"},
        {&blas->layout_destroy, "cublasLtMatrixLayoutDestroy"},
        {&blas->layout_set, "cublasLtMatrixLayoutSetAttribute"},
        {&blas->preference_create, "cublasLtMatmulPreferenceCreate"},
        {&blas->preference_destroy, "cublasLtMatmulPreferenceDestroy"},
        {&blas->preference_set, "cublasLtMatmulPreferenceSetAttribute"},
        {&blas->suggest, "cublasLtMatmulAlgoGetHeuristic"},
        {&blas->multiply, "cublasLtMatmul"},
    };
    for (size_t i = 0; i < HG_COUNT(functions); i++) {
        void *function = dlsym(blas->library, functions[i].name);
        if (!function) return hg_fail(err, HG_UNSUPPORTED, "cuBLASLt lacks %s", functions[i].name);
        memcpy(functions[i].pointer, &function, sizeof function);
    }
    return check(blas, blas->create(&blas->handle), err);
}

hg_status hg_blas_open(hg_blas **out, hg_error *err) {
    *out = NULL;
    hg_blas *blas = calloc(1, sizeof *blas);
    if (!blas) return hg_fail(err, HG_NO_MEMORY, "no memory to load cuBLASLt");
    pthread_mutex_init(&blas->choices_lock, NULL);
    hg_status status = load(blas, err);
    if (status == HG_OK)
        *out = blas;
    else
        hg_blas_close(blas);
    return status;
}

void hg_blas_close(hg_blas *blas) {
    if (!blas) return;
    if (blas->handle) blas->destroy(blas->handle);
    if (blas->library) dlclose(blas->library);
    pthread_mutex_destroy(&blas->choices_lock);
    free(blas);
}

typedef struct {
    cudaDataType_t operands;
    cublasComputeType_t compute;
} mode;

static const mode modes[] = {
    [HG_PRECISION_F32] = {CUDA_R_32F, CUBLAS_COMPUTE_32F},
    [HG_PRECISION_TF32] = {CUDA_R_32F, CUBLAS_COMPUTE_32F_FAST_TF32},
    [HG_PRECISION_F16] = {CUDA_R_16F, CUBLAS_COMPUTE_32F},
    [HG_PRECISION_BF16] = {CUDA_R_16BF, CUBLAS_COMPUTE_32F},
    [HG_PRECISION_FP8] = {CUDA_R_8F_E4M3, CUBLAS_COMPUTE_32F},
    [HG_PRECISION_INT8] = {CUDA_R_8I, CUBLAS_COMPUTE_32I},
};

static const cudaDataType_t out_types[] = {[HG_F32] = CUDA_R_32F,
                                           [HG_F16] = CUDA_R_16F,
                                           [HG_BF16] = CUDA_R_16BF,
                                           [HG_F64] = CUDA_R_64F,
                                           [HG_I32] = CUDA_R_32I};

static mode mode_of(const hg_blas_gemm *gemm) {
    return gemm->out_type == HG_F64 ? (mode){CUDA_R_64F, CUBLAS_COMPUTE_64F} : modes[gemm->precision];
}

/* Of alpha and beta. */
static hg_type scalar_type(const hg_blas_gemm *gemm) {
    return gemm->out_type == HG_F64 ? HG_F64 : gemm->precision == HG_PRECISION_INT8 ? HG_I32 : HG_F32;
}

/* The library wants a C even when it reads none. */
static const hg_blas_matrix *addend_of(const hg_blas_gemm *gemm) {
    return gemm->residual.data ? &gemm->residual : &gemm->out;
}

static hg_status set_number(hg_blas_call *call, cublasLtMatmulDescAttributes_t name, int32_t value, hg_error *err) {
    return check(call->blas, call->blas->operation_set(call->operation, name, &value, sizeof value), err);
}

static hg_status set_pointer(hg_blas_call *call, cublasLtMatmulDescAttributes_t name, const void *value,
                             hg_error *err) {
    return check(call->blas, call->blas->operation_set(call->operation, name, &value, sizeof value), err);
}

static hg_status describe_operation(hg_blas_call *call, hg_error *err) {
    const hg_blas_gemm *gemm = &call->gemm;
    cudaDataType_t scalars = out_types[scalar_type(gemm)];
    HG_TRY(check(call->blas, call->blas->operation_create(&call->operation, mode_of(gemm).compute, scalars), err));
    HG_TRY(set_number(call, CUBLASLT_MATMUL_DESC_TRANSA, gemm->is_b_depth_major ? CUBLAS_OP_N : CUBLAS_OP_T, err));
    if (gemm->bias) {
        HG_TRY(set_number(call, CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS, err));
        HG_TRY(set_pointer(call, CUBLASLT_MATMUL_DESC_BIAS_POINTER, gemm->bias, err));
    }
    if (!gemm->a_scales) return HG_OK;
    HG_TRY(set_number(call, CUBLASLT_MATMUL_DESC_A_SCALE_MODE, CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F, err));
    HG_TRY(set_number(call, CUBLASLT_MATMUL_DESC_B_SCALE_MODE, CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F, err));
    HG_TRY(set_pointer(call, CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, gemm->b_scales, err));
    return set_pointer(call, CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, gemm->a_scales, err);
}

static hg_status describe_matrix(const hg_blas_call *call, const hg_blas_matrix *matrix, cudaDataType_t type,
                                 int64_t rows, int64_t columns, cublasLtMatrixLayout_t *out, hg_error *err) {
    const hg_blas *blas = call->blas;
    HG_TRY(check(blas, blas->layout_create(out, type, columns, rows, matrix->pitch), err));
    const int32_t batch = (int32_t)call->gemm.batch;
    if (batch == 1) return HG_OK;
    HG_TRY(check(blas, blas->layout_set(*out, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, &batch, sizeof batch), err));
    const int64_t stride = matrix->batch_stride;
    return check(blas, blas->layout_set(*out, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, &stride, sizeof stride),
                 err);
}

static hg_status describe_matrices(hg_blas_call *call, hg_error *err) {
    const hg_blas_gemm *gemm = &call->gemm;
    const cudaDataType_t operands = mode_of(gemm).operands, results = out_types[gemm->out_type];
    const int64_t b_rows = gemm->is_b_depth_major ? gemm->k : gemm->n;
    const int64_t b_columns = gemm->is_b_depth_major ? gemm->n : gemm->k;
    HG_TRY(describe_matrix(call, &gemm->a, operands, gemm->m, gemm->k, &call->a, err));
    HG_TRY(describe_matrix(call, &gemm->b, operands, b_rows, b_columns, &call->b, err));
    HG_TRY(describe_matrix(call, addend_of(gemm), results, gemm->m, gemm->n, &call->residual, err));
    return describe_matrix(call, &gemm->out, results, gemm->m, gemm->n, &call->out, err);
}

static problem problem_of(const hg_blas_gemm *gemm) {
    problem asked = {
        .precision = gemm->precision,
        .out_type = gemm->out_type,
        .batch = gemm->batch,
        .m = gemm->m,
        .n = gemm->n,
        .k = gemm->k,
        .is_b_depth_major = gemm->is_b_depth_major,
        .has_bias = gemm->bias != NULL,
        .has_residual = gemm->residual.data != NULL,
        .has_scales = gemm->a_scales != NULL,
    };
    const hg_blas_matrix *matrices[] = {&gemm->b, &gemm->a, addend_of(gemm), &gemm->out};
    for (size_t i = 0; i < HG_COUNT(matrices); i++) {
        asked.matrices[i].pitch = matrices[i]->pitch;
        asked.matrices[i].batch_stride = matrices[i]->batch_stride;
        const int64_t bytes = i < 2 && gemm->out_type != HG_F64 ? hg_cuda_element_bytes(gemm->precision)
                                                                : (int64_t)hg_type_bytes(gemm->out_type);
        const uintptr_t starts = (uintptr_t)matrices[i]->data | (uintptr_t)(matrices[i]->batch_stride * bytes);
        asked.matrices[i].alignment = 1 << __builtin_ctzl(starts | BEST_ALIGNMENT);
    }
    return asked;
}

static hg_status ask_library(hg_blas_call *call, const problem *asked, cublasLtMatmulPreference_t wishes,
                             hg_error *err) {
    const hg_blas *blas = call->blas;
    const uint64_t workspace_bytes = HG_BLAS_WORKSPACE_BYTES;
    HG_TRY(check(blas,
                 blas->preference_set(wishes, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, &workspace_bytes,
                                      sizeof workspace_bytes),
                 err));
    const struct {
        cublasLtMatmulPreferenceAttributes_t name;
        uint32_t value;
    } limits[] = {
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, asked->matrices[0].alignment},
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, asked->matrices[1].alignment},
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, asked->matrices[2].alignment},
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, asked->matrices[3].alignment},
        /* The other schemes round partial sums to the output's type. */
        {CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE},
    };
    for (size_t i = 0; i < HG_COUNT(limits); i++)
        HG_TRY(
            check(blas, blas->preference_set(wishes, limits[i].name, &limits[i].value, sizeof limits[i].value), err));
    cublasLtMatmulHeuristicResult_t best;
    int found = 0;
    HG_TRY(check(blas,
                 blas->suggest(blas->handle, call->operation, call->b, call->a, call->residual, call->out, wishes, 1,
                               &best, &found),
                 err));
    if (found == 0) return check(blas, CUBLAS_STATUS_NOT_SUPPORTED, err);
    call->algorithm = best.algo;
    return HG_OK;
}

/* FNV-1a. */
static size_t hash_of(const problem *asked) {
    uint32_t hash = 2166136261u;
    for (size_t i = 0; i < sizeof *asked; i++) hash = (hash ^ ((const unsigned char *)asked)[i]) * 16777619u;
    return hash ^ hash >> 16;
}

static hg_status choose_algorithm(hg_blas_call *call, hg_error *err) {
    hg_blas *blas = call->blas;
    const problem asked = problem_of(&call->gemm);
    choice *cached = &blas->choices[hash_of(&asked) % CACHED_CHOICES];
    pthread_mutex_lock(&blas->choices_lock);
    const bool is_known = memcmp(&cached->asked, &asked, sizeof asked) == 0;
    call->algorithm = cached->algorithm;
    pthread_mutex_unlock(&blas->choices_lock);
    if (is_known) return HG_OK;

    cublasLtMatmulPreference_t wishes;
    HG_TRY(check(blas, blas->preference_create(&wishes), err));
    hg_status status = ask_library(call, &asked, wishes, err);
    blas->preference_destroy(wishes);
    if (status != HG_OK) return status;
    pthread_mutex_lock(&blas->choices_lock);
    *cached = (choice){asked, call->algorithm};
    pthread_mutex_unlock(&blas->choices_lock);
    return HG_OK;
}

hg_status hg_blas_call_init(hg_blas_call *call, hg_blas *blas, const hg_blas_gemm *gemm, hg_error *err) {
    *call = (hg_blas_call){.blas = blas, .gemm = *gemm};
    hg_status status = describe_operation(call, err);
    if (status == HG_OK) status = describe_matrices(call, err);
    if (status == HG_OK) status = choose_algorithm(call, err);
    if (status != HG_OK) hg_blas_call_fini(call);
    return status;
}

void hg_blas_call_fini(hg_blas_call *call) {
    const cublasLtMatrixLayout_t layouts[] = {call->a, call->b, call->residual, call->out};
    for (size_t i = 0; i < HG_COUNT(layouts); i++)
        if (layouts[i]) call->blas->layout_destroy(layouts[i]);
    if (call->operation) call->blas->operation_destroy(call->operation);
    *call = (hg_blas_call){0};
}

hg_status hg_blas_launch(const hg_blas_call *call, cudaStream_t stream, void *workspace, hg_error *err) {
    const hg_blas_gemm *gemm = &call->gemm;
    const float reals[2] = {gemm->alpha, gemm->residual.data ? 1.0f : 0.0f};
    const int32_t integers[2] = {1, 0};
    const double doubles[2] = {reals[0], reals[1]};
    const void *const scalars[] = {[HG_F32] = reals, [HG_F64] = doubles, [HG_I32] = integers};
    const char *alpha = scalars[scalar_type(gemm)], *beta = alpha + hg_type_bytes(scalar_type(gemm));
    cublasStatus_t result =
        call->blas->multiply(call->blas->handle, call->operation, alpha, gemm->b.data, call->b, gemm->a.data, call->a,
                             beta, addend_of(gemm)->data, call->residual, gemm->out.data, call->out, &call->algorithm,
                             workspace, HG_BLAS_WORKSPACE_BYTES, stream);
    return check(call->blas, result, err);
}
