/* The definition of correct: each step as plain loops on the host, sharing no code with any device. It also computes
 * the values that are known before a run. */
#pragma once

#include "gemm/step.h"

/* Sums in double, whatever the step's precision. A packed GEMM takes its b and bias from `weights`, which is otherwise
 * NULL. Needs no scratch. Fails only on a gather's bad index. */
HG_MUST_CHECK hg_status hg_reference_run(const hg_step *step, const hg_weights *weights, hg_error *err);
