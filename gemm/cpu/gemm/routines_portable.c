#include "gemm/cpu/vec/portable.h"

#include "gemm/cpu/gemm/routines.h"

const hg_gemm_routines hg_gemm_routines_portable = GEMM_ROUTINES;
