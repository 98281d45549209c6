#include "gemm/cpu/vec/avx2.h"

#include "gemm/cpu/steps/all_kernels.h"

const hg_step_kernels hg_step_kernels_avx2 = {HG_ALL_STEP_KERNELS};
