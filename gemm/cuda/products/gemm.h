/* A GEMM step as a few launches: staging its operands, one way of multiplying, and perhaps a finishing pass. */
#pragma once

#include "gemm/cuda/card.h"

typedef struct hg_cuda_gemm hg_cuda_gemm;

bool hg_cuda_gemm_supports(const hg_step *step);
size_t hg_cuda_gemm_scratch_bytes(const hg_cuda_device *device, const hg_step *step);

HG_MUST_CHECK hg_status hg_cuda_gemm_create(const hg_cuda_device *device, const hg_step *step, hg_cuda_gemm **out,
                                            hg_error *err);
void hg_cuda_gemm_destroy(hg_cuda_gemm *gemm);
/* `workspace` is the stream's, for cuBLASLt. If the library refuses the first launch, the step is planned anew. */
HG_MUST_CHECK hg_status hg_cuda_gemm_launch(hg_cuda_gemm *gemm, const hg_cuda_target *target, void *workspace,
                                            hg_error *err);
