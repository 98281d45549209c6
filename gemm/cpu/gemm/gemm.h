/* The GEMM executor's part in a checked step. */
#pragma once

#include "gemm/check/threshold.h"
#include "gemm/cpu/executor.h"

/* Runs a step that hg_cpu_gemm has prepared, and judges its rows if its layer has checksums. With `is_spare` scalar
 * loops stand in for the kernel. */
hg_row_verdict hg_gemm_attempt(const hg_cpu *cpu, const hg_step *step, void *state, bool is_spare);

/* Tunes a prepared step of one group, on a CPU without `checks`, for running again and again with few rows. Two that
 * take turns, one of them backwards, each start on the weights that the other has left in the cache. */
void hg_gemm_expect_repeats(const hg_cpu *cpu, const hg_step *step, void *state, bool is_backwards);

/* Whether hg_cpu_gemm reads each residual before it first writes that output. Then the two may be one operand, which
 * only the CPU device allows. With checks, see hg_checks_ask_again. */
bool hg_gemm_can_overwrite_residual(const hg_cpu *cpu, const hg_step *step);

/* Stands for hg_cpu_gemm and hg_cpu_f64_gemm on a CPU that has `checks`. */
extern const hg_cpu_executor hg_cpu_checked_gemm;

/* For a step that makes products of its own. */
static inline const hg_cpu_executor *hg_cpu_multiplier(const hg_cpu *cpu) {
    return cpu->checks ? &hg_cpu_checked_gemm : &hg_cpu_gemm;
}
