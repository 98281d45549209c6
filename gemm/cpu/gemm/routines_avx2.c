#include "gemm/cpu/vec/avx2.h"

#include "gemm/cpu/gemm/routines.h"

const hg_gemm_routines hg_gemm_routines_avx2 = GEMM_ROUTINES;
