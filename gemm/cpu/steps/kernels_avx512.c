#include "gemm/cpu/vec/avx512.h"

#include "gemm/cpu/steps/all_kernels.h"

const hg_step_kernels hg_step_kernels_avx512 = {HG_ALL_STEP_KERNELS};
