/* The CUDA device's own type, which its parts share. CUDA's current card belongs to the calling thread, so every entry
 * point selects its own first. */
#pragma once

#include "gemm/cuda/copier.h"
#include "gemm/cuda/executor.h"
#include "gemm/cuda/products/blas.h"
#include "gemm/device.h"

typedef struct {
    hg_device base;
    int ordinal;
    hg_cuda_card card;
    hg_blas *blas;
    hg_copier *copier;
} hg_cuda_device;

/* The status and message of a runtime call's result. `doing` is like "copying to the card". */
HG_MUST_CHECK static inline hg_status hg_cuda_check(cudaError_t result, const char *doing, hg_error *err) {
    if (result == cudaSuccess) return HG_OK;
    (void)cudaGetLastError(); /* or a library would take the error for its own */
    hg_error_set(err, "%s: %s", doing, cudaGetErrorString(result));
    if (result == cudaErrorMemoryAllocation) return HG_NO_MEMORY;
    /* A launch that is refused leaves the card as it was. */
    const bool is_refusal = result == cudaErrorInvalidValue || result == cudaErrorInvalidConfiguration ||
                            result == cudaErrorLaunchOutOfResources;
    return is_refusal ? HG_UNSUPPORTED : HG_DEVICE;
}

HG_MUST_CHECK static inline hg_status hg_cuda_select(const hg_device *device, hg_error *err) {
    return hg_cuda_check(cudaSetDevice(((const hg_cuda_device *)device)->ordinal), "selecting the card", err);
}

/* For giving things back, which has nobody to tell of a failure. */
static inline void hg_cuda_select_quietly(const hg_device *device) {
    (void)cudaSetDevice(((const hg_cuda_device *)device)->ordinal);
}
