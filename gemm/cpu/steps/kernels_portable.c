#include "gemm/cpu/vec/portable.h"

#include "gemm/cpu/steps/all_kernels.h"

const hg_step_kernels hg_step_kernels_portable = {HG_ALL_STEP_KERNELS};
