/* GEMM steps in f64: one call of cuBLASLt on the operands as they lie. */
#pragma once

#include "gemm/cuda/products/plan.h"

typedef struct {
    hg_cuda_weights base;
    bool is_depth_major;
} hg_cuda_f64_weights;

/* Uploads the matrix as it is stored, less its gaps. hg_cuda_release_packed frees it. */
HG_MUST_CHECK hg_status hg_cuda_pack_f64(hg_device *device, const hg_weights *weights, hg_packed **out, hg_error *err);

hg_cuda_plan hg_cuda_plan_f64(const hg_step *step);
