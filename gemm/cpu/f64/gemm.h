/* GEMM steps in f64 on the CPU. */
#pragma once

#include "gemm/check/parity.h"
#include "gemm/cpu/executor.h"

extern const hg_cpu_executor hg_cpu_f64_gemm;

/* Uses the pool. */
HG_MUST_CHECK hg_status hg_f64_pack(const hg_cpu *cpu, const hg_weights *weights, hg_memory_budget *budget,
                                    hg_packed **out, hg_error *err);
void hg_f64_release(hg_packed *packed, hg_memory_budget *budget);

/* For a packed step on a CPU that has `checks`: its s and then its t, mending its weights, and running it in scalar
 * loops. */
double *hg_f64_checksums(const hg_cpu *cpu, const hg_gemm_step *gemm);
hg_damage hg_f64_mend(const hg_cpu *cpu, const hg_gemm_step *gemm);
void hg_f64_run_spare(const hg_cpu *cpu, const hg_step *step);
