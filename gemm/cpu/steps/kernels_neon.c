#include "gemm/cpu/vec/neon.h"

#include "gemm/cpu/steps/all_kernels.h"

const hg_step_kernels hg_step_kernels_neon = {HG_ALL_STEP_KERNELS};
