#include "gemm/cpu/vec/portable.h"

#include "fpga/host/results_kernel.h"

void hg_results_finish_portable(const hg_results *results) { finish_results(results); }
