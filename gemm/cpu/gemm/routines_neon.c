#include "gemm/cpu/vec/neon.h"

#include "gemm/cpu/gemm/routines.h"

const hg_gemm_routines hg_gemm_routines_neon = GEMM_ROUTINES;
