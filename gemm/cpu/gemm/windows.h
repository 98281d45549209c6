/* Staging for an input that `is_by_window`. */
#pragma once

#include "gemm/cpu/gemm/input.h"

/* Stages the windows of output pixels, as many from `first` as `run` counts, where it says. `room` holds the floats of
 * one window. */
void hg_windows_stage(const hg_input *input, const float *source, float *room, int64_t first, hg_pixels run);
