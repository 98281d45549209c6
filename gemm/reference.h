/* The definition of correct: each step as plain loops on the host, sharing no code with any device. It also computes
 * the values that are known before a run. */
#pragma once

#include "gemm/step.h"

/* Sums in double, whatever the step's precision. A packed GEMM takes its b and bias from `weights`, which is otherwise
 * NULL. Needs no scratch. Fails only on a gather's bad index. */
HG_MUST_CHECK hg_status hg_reference_run(const hg_step *step, const hg_weights *weights, hg_error *err);

/* Element `at` of an operand of any type, converted as a map converts it. */
double hg_reference_real(const hg_operand *operand, int64_t at);
int64_t hg_reference_integer(const hg_operand *operand, int64_t at);
void hg_reference_set_real(const hg_operand *operand, int64_t at, double value);
void hg_reference_set_integer(const hg_operand *operand, int64_t at, int64_t value);

/* Any function but HG_FN_SELECT. One of x alone ignores y. */
double hg_reference_real_function(hg_function function, double x, double y);
int64_t hg_reference_integer_function(hg_function function, int64_t x, int64_t y);
