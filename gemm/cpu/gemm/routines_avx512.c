#include "gemm/cpu/vec/avx512.h"

#include "gemm/cpu/gemm/routines.h"

const hg_gemm_routines hg_gemm_routines_avx512 = GEMM_ROUTINES;
