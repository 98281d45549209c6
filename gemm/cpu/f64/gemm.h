/* GEMM steps in f64 on the CPU. */
#pragma once

#include "gemm/cpu/executor.h"

extern const hg_cpu_executor hg_cpu_f64_gemm;

/* Uses the pool. */
HG_MUST_CHECK hg_status hg_f64_pack(const hg_cpu *cpu, const hg_weights *weights, hg_memory_budget *budget,
                                    hg_packed **out, hg_error *err);
void hg_f64_release(hg_packed *packed, hg_memory_budget *budget);
