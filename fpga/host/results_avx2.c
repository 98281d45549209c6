#include "gemm/cpu/vec/avx2.h"

#include "fpga/host/results_kernel.h"

void hg_results_finish_fused(const hg_results *results) { finish_results(results); }
