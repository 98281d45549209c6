/* A program is a CUDA graph of its steps, so that all of it is one launch. These are the device's operations. */
#pragma once

#include "gemm/device.h"

hg_status hg_cuda_compile(hg_queue *queue, const hg_step *steps, size_t count, hg_program **out, hg_error *err);
void hg_cuda_program_destroy(hg_program *base);
hg_status hg_cuda_submit(hg_program *base, size_t first, size_t count, hg_error *err);
hg_status hg_cuda_profile(hg_program *base, uint64_t *step_ns, hg_error *err);
