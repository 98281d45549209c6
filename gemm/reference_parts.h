/* What the reference's files share, with each other and with tests. No device includes this. */
#pragma once

#include "gemm/step.h"

/* Element `at` of an operand of any type, converted as a map converts it. */
double hg_reference_real(const hg_operand *operand, int64_t at);
int64_t hg_reference_integer(const hg_operand *operand, int64_t at);
void hg_reference_set_real(const hg_operand *operand, int64_t at, double value);
void hg_reference_set_integer(const hg_operand *operand, int64_t at, int64_t value);

/* Any function but HG_FN_SELECT. One of x alone ignores y. */
double hg_reference_real_function(hg_function function, double x, double y);
int64_t hg_reference_integer_function(hg_function function, int64_t x, int64_t y);

void hg_reference_map(const hg_step *step);
void hg_reference_norm(const hg_step *step);
void hg_reference_softmax(const hg_step *step);
void hg_reference_reduce(const hg_step *step);
hg_status hg_reference_gather(const hg_step *step, hg_error *err);
