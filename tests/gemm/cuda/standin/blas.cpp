/* cuBLASLt's calls. An algorithm counts on all that its heuristic was promised: alignment and a workspace. */
#include "tests/gemm/cuda/standin/blas.h"

#include <cstring>

#include "tests/gemm/cuda/standin/state.h"

using namespace standin;

struct cublasLtContext {
    int card;
};

namespace {

enum { WIDEST_ACCESS = 16, WORKSPACE_ALIGNMENT = 256, WORKSPACE_USED = 4096, ALGORITHM_MARK = 0x5a1d0c0d };

struct search_limits {
    uint64_t workspace_bytes = 0;
    uint32_t alignments[MATRICES] = {256, 256, 256, 256};
    uint32_t reductions = CUBLASLT_REDUCTION_SCHEME_MASK;
};

struct algorithm {
    uint32_t mark, workspace_bytes;
    uint32_t alignments[MATRICES], bias_alignment;
    cudaDataType input, output;
};

/* Our fields live in the header's opaque structs, which callers may also keep on their own stacks. */
template <typename T, typename Opaque> T &inside(Opaque *opaque) {
    static_assert(sizeof(T) <= sizeof(Opaque));
    return *reinterpret_cast<T *>(opaque);
}

template <typename Opaque, typename T> cublasStatus_t initialise(Opaque *opaque, const T &value) {
    inside<T>(opaque) = value;
    return CUBLAS_STATUS_SUCCESS;
}

template <typename Opaque, typename T> cublasStatus_t create(const char *name, Opaque **out, const T &value) {
    std::lock_guard guard(driver().lock);
    if (is_injected(name)) return CUBLAS_STATUS_ALLOC_FAILED;
    driver().counts.live_objects++;
    return initialise(*out = new Opaque, value);
}

template <typename Opaque> cublasStatus_t destroy(Opaque *object) {
    std::lock_guard guard(driver().lock);
    driver().counts.live_objects -= object != nullptr;
    delete object;
    return CUBLAS_STATUS_SUCCESS;
}

template <typename T> cublasStatus_t set(T &field, const void *value, size_t bytes) {
    std::lock_guard guard(driver().lock);
    if (!value || bytes != sizeof field) return refuse(CUBLAS_STATUS_INVALID_VALUE, "an attribute of the wrong size");
    memcpy(&field, value, bytes);
    return CUBLAS_STATUS_SUCCESS;
}

product describe(cublasLtMatmulDesc_t settings, std::initializer_list<cublasLtMatrixLayout_t> layouts) {
    product p = {inside<matmul_settings>(settings), {}};
    matrix_layout *next = p.layouts;
    for (cublasLtMatrixLayout_t layout : layouts) *next++ = inside<matrix_layout>(layout);
    return p;
}

/* The largest power of two, up to the widest access, that divides the number. */
uint32_t alignment_of(uintptr_t number) { return 1u << __builtin_ctzl(number | WIDEST_ACCESS); }

uint32_t matrix_alignment(const matrix_layout &layout, uintptr_t address) {
    return alignment_of(address |
                        (layout.leading | (layout.batch > 1 ? layout.batch_stride : 0)) * type_bytes(layout.type));
}

size_t extent_bytes(const matrix_layout &layout) {
    const bool is_by_column = layout.order == CUBLASLT_ORDER_COL;
    const uint64_t lines = is_by_column ? layout.columns : layout.rows,
                   length = is_by_column ? layout.rows : layout.columns;
    return ((layout.batch - 1) * layout.batch_stride + (lines - 1) * layout.leading + length) * type_bytes(layout.type);
}

const char *broken_promise(const product &p, const algorithm &chosen) {
    if (chosen.mark != ALGORITHM_MARK || chosen.input != p.layouts[A].type || chosen.output != p.layouts[D].type)
        return "an algorithm that was not found for these types";
    for (int matrix = A; matrix < MATRICES; matrix++)
        if (matrix_alignment(p.layouts[matrix], reinterpret_cast<uintptr_t>(p.data[matrix])) <
            chosen.alignments[matrix])
            return "a matrix is less aligned than its algorithm needs";
    if (p.has_bias() && alignment_of(reinterpret_cast<uintptr_t>(p.settings.bias)) < chosen.bias_alignment)
        return "the bias is less aligned than when the algorithm was found";
    return nullptr;
}

algorithm choose(const product &p, const search_limits &limits) {
    algorithm chosen = {ALGORITHM_MARK,
                        uint32_t(hg_min(limits.workspace_bytes, WORKSPACE_USED)),
                        {},
                        alignment_of(reinterpret_cast<uintptr_t>(p.settings.bias)),
                        p.layouts[A].type,
                        p.layouts[D].type};
    for (int matrix = A; matrix < MATRICES; matrix++)
        chosen.alignments[matrix] =
            hg_max(matrix_alignment(p.layouts[matrix], limits.alignments[matrix]), least_alignment(p, matrix));
    return chosen;
}

void *on_card(int card, const void *address, size_t bytes, const char *what) {
    void *real = resolve(card, address, bytes);
    if (!real)
        die("cuBLASLt's %s, %zu bytes at %p, is not inside an allocation of card %d", what, bytes, address, card);
    return real;
}

void run(int card, product p, void *workspace, size_t workspace_bytes) {
    const char *const names[] = {"A", "B", "C", "D"};
    for (int matrix = A; matrix < MATRICES; matrix++)
        if (matrix != C || p.beta != 0)
            p.data[matrix] = on_card(card, p.data[matrix], extent_bytes(p.layouts[matrix]), names[matrix]);
    matmul_settings &s = p.settings;
    if (p.has_bias()) s.bias = on_card(card, s.bias, p.m() * type_bytes(p.bias_type()), "bias");
    if (s.a_scale) s.a_scale = on_card(card, s.a_scale, sizeof(float) * (p.has_scale_vectors() ? p.m() : 1), "A scale");
    if (s.b_scale) s.b_scale = on_card(card, s.b_scale, sizeof(float) * (p.has_scale_vectors() ? p.n() : 1), "B scale");
    if (workspace_bytes)
        memset(on_card(card, workspace, workspace_bytes, "workspace"), 0xff, hg_min(workspace_bytes, WORKSPACE_USED));
    multiply(p);
}

double read_scalar(const void *value, cudaDataType type) {
    if (type == CUDA_R_64F) return *static_cast<const double *>(value);
    return type == CUDA_R_32I ? double(*static_cast<const int32_t *>(value)) : *static_cast<const float *>(value);
}

verdict judge_call(const product &p, const algorithm &chosen, const void *workspace, size_t workspace_bytes) {
    if (verdict found = judge(p, driver().capability); found.why) return found;
    if (const char *why = broken_promise(p, chosen)) return {CUBLAS_STATUS_NOT_SUPPORTED, why};
    if (workspace_bytes < chosen.workspace_bytes || reinterpret_cast<uintptr_t>(workspace) % WORKSPACE_ALIGNMENT)
        return {CUBLAS_STATUS_INVALID_VALUE, "a workspace that is too small, or not aligned to 256 bytes"};
    if (p.data[C] == p.data[D] && p.beta != 0 && p.layouts[C].leading != p.layouts[D].leading)
        return {CUBLAS_STATUS_INVALID_VALUE, "C is D, but with another layout"};
    return {};
}

} // namespace

cublasStatus_t cublasLtCreate(cublasLtHandle_t *lightHandle) {
    return create(__func__, lightHandle, cublasLtContext{current_card()});
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t lightHandle) { return destroy(lightHandle); }

const char *cublasLtGetStatusString(cublasStatus_t status) {
    return status == CUBLAS_STATUS_ALLOC_FAILED       ? "the resource allocation failed"
           : status == CUBLAS_STATUS_EXECUTION_FAILED ? "the function failed to launch on the GPU"
                                                      : "refused by the stand-in";
}

cublasStatus_t cublasLtMatrixLayoutInit_internal(cublasLtMatrixLayout_t matLayout, size_t, cudaDataType type,
                                                 uint64_t rows, uint64_t cols, int64_t ld) {
    return initialise(matLayout, matrix_layout{type, rows, cols, ld});
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t *matLayout, cudaDataType type, uint64_t rows,
                                          uint64_t cols, int64_t ld) {
    return create(__func__, matLayout, matrix_layout{type, rows, cols, ld});
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t matLayout) { return destroy(matLayout); }

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t matLayout, cublasLtMatrixLayoutAttribute_t attr,
                                                const void *buf, size_t sizeInBytes) {
    matrix_layout &layout = inside<matrix_layout>(matLayout);
    switch (attr) {
    case CUBLASLT_MATRIX_LAYOUT_ORDER: return set(layout.order, buf, sizeInBytes);
    case CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT: return set(layout.batch, buf, sizeInBytes);
    case CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET: return set(layout.batch_stride, buf, sizeInBytes);
    default: die("layout attribute %d is not simulated", attr);
    }
}

cublasStatus_t cublasLtMatmulDescInit_internal(cublasLtMatmulDesc_t matmulDesc, size_t, cublasComputeType_t computeType,
                                               cudaDataType_t scaleType) {
    return initialise(matmulDesc, matmul_settings{computeType, scaleType});
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t *matmulDesc, cublasComputeType_t computeType,
                                        cudaDataType_t scaleType) {
    return create(__func__, matmulDesc, matmul_settings{computeType, scaleType});
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t matmulDesc) { return destroy(matmulDesc); }

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t matmulDesc, cublasLtMatmulDescAttributes_t attr,
                                              const void *buf, size_t sizeInBytes) {
    matmul_settings &s = inside<matmul_settings>(matmulDesc);
    switch (attr) {
    case CUBLASLT_MATMUL_DESC_TRANSA: return set(s.op_a, buf, sizeInBytes);
    case CUBLASLT_MATMUL_DESC_TRANSB: return set(s.op_b, buf, sizeInBytes);
    case CUBLASLT_MATMUL_DESC_EPILOGUE: return set(s.epilogue, buf, sizeInBytes);
    case CUBLASLT_MATMUL_DESC_BIAS_POINTER: return set(s.bias, buf, sizeInBytes);
    case CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE: return set(s.bias_type, buf, sizeInBytes);
    case CUBLASLT_MATMUL_DESC_A_SCALE_POINTER: return set(s.a_scale, buf, sizeInBytes);
    case CUBLASLT_MATMUL_DESC_B_SCALE_POINTER: return set(s.b_scale, buf, sizeInBytes);
    case CUBLASLT_MATMUL_DESC_A_SCALE_MODE: return set(s.a_scale_mode, buf, sizeInBytes);
    case CUBLASLT_MATMUL_DESC_B_SCALE_MODE: return set(s.b_scale_mode, buf, sizeInBytes);
    default: die("matmul attribute %d is not simulated", attr);
    }
}

cublasStatus_t cublasLtMatmulPreferenceInit_internal(cublasLtMatmulPreference_t pref, size_t) {
    return initialise(pref, search_limits{});
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t *pref) {
    return create(__func__, pref, search_limits{});
}

cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t pref) { return destroy(pref); }

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t pref,
                                                    cublasLtMatmulPreferenceAttributes_t attr, const void *buf,
                                                    size_t sizeInBytes) {
    search_limits &limits = inside<search_limits>(pref);
    switch (attr) {
    case CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES: return set(limits.workspace_bytes, buf, sizeInBytes);
    case CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK: return set(limits.reductions, buf, sizeInBytes);
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES: return set(limits.alignments[A], buf, sizeInBytes);
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES: return set(limits.alignments[B], buf, sizeInBytes);
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES: return set(limits.alignments[C], buf, sizeInBytes);
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES: return set(limits.alignments[D], buf, sizeInBytes);
    default: die("preference attribute %d is not simulated", attr);
    }
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t, cublasLtMatmulDesc_t operationDesc,
                                              cublasLtMatrixLayout_t Adesc, cublasLtMatrixLayout_t Bdesc,
                                              cublasLtMatrixLayout_t Cdesc, cublasLtMatrixLayout_t Ddesc,
                                              cublasLtMatmulPreference_t preference, int requestedAlgoCount,
                                              cublasLtMatmulHeuristicResult_t heuristicResultsArray[],
                                              int *returnAlgoCount) {
    std::lock_guard guard(driver().lock);
    *returnAlgoCount = 0;
    if (requestedAlgoCount < 1) return refuse(CUBLAS_STATUS_INVALID_VALUE, "asking for no algorithms");
    if (is_injected(__func__)) return CUBLAS_STATUS_NOT_SUPPORTED;
    const product p = describe(operationDesc, {Adesc, Bdesc, Cdesc, Ddesc});
    if (verdict found = judge(p, driver().capability); found.why) return refuse(found.status, found.why);
    const search_limits &limits = inside<search_limits>(preference);
    for (int matrix = A; matrix < MATRICES; matrix++)
        if (limits.alignments[matrix] < least_alignment(p, matrix))
            return refuse(CUBLAS_STATUS_NOT_SUPPORTED, "no algorithm takes matrices with so little alignment");
    const algorithm chosen = choose(p, limits);
    heuristicResultsArray[0] = {{}, chosen.workspace_bytes, CUBLAS_STATUS_SUCCESS, 1, {}};
    *returnAlgoCount = 1;
    return initialise(&heuristicResultsArray[0].algo, chosen);
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t lightHandle, cublasLtMatmulDesc_t computeDesc, const void *alpha,
                              const void *A, cublasLtMatrixLayout_t Adesc, const void *B, cublasLtMatrixLayout_t Bdesc,
                              const void *beta, const void *C, cublasLtMatrixLayout_t Cdesc, void *D,
                              cublasLtMatrixLayout_t Ddesc, const cublasLtMatmulAlgo_t *algo, void *workspace,
                              size_t workspaceSizeInBytes, cudaStream_t stream) {
    std::lock_guard guard(driver().lock);
    const int card = current_card();
    if (lightHandle->card != card) return refuse(CUBLAS_STATUS_INVALID_VALUE, "a cuBLASLt handle of another card");
    if (!algo) die("a product without an algorithm is not simulated");
    product p = describe(computeDesc, {Adesc, Bdesc, Cdesc, Ddesc});
    const void *const data[] = {A, B, C, D};
    memcpy(p.data, data, sizeof data);
    p.alpha = read_scalar(alpha, p.settings.scale_type);
    p.beta = read_scalar(beta, p.settings.scale_type);
    verdict found = judge_call(p, inside<const algorithm>(algo), workspace, workspaceSizeInBytes);
    if (found.why) return refuse(found.status, found.why);
    if (p.settings.a_scale && is_missing("scaled_products")) return CUBLAS_STATUS_INVALID_VALUE;
    cudaError_t error = call(
        __func__, USES, [&] { return enqueue_kernel(stream, [=] { run(card, p, workspace, workspaceSizeInBytes); }); });
    return error ? CUBLAS_STATUS_EXECUTION_FAILED : CUBLAS_STATUS_SUCCESS;
}
