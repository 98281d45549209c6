/* What the reference's files share, with each other and with tests. No device includes this. */
#pragma once

#include "gemm/reference.h"

void hg_reference_map(const hg_step *step);
void hg_reference_norm(const hg_step *step);
void hg_reference_softmax(const hg_step *step);
void hg_reference_reduce(const hg_step *step);
hg_status hg_reference_gather(const hg_step *step, hg_error *err);
hg_status hg_reference_recurrence(const hg_step *step, const hg_weights *weights, hg_error *err);
