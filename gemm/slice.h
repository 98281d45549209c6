/* Some of the rows of a GEMM that has packed weights and f32 operands, as a step of their own. A slice of a convolution
 * reads the pixels that its windows overlap, so neighbours share some. An absent operand stays absent. */
#pragma once

#include "gemm/step.h"

/* Cuts that are so many lines apart leave Winograd's patches, and so the bits of the answer, as they were. */
enum { HG_BAND_LINES = 4 };

/* Whether it is such a GEMM, with no gate. */
bool hg_step_is_f32_layer(const hg_step *step);

/* A plain layer's rows, or a convolution's images. */
static inline int64_t hg_slice_units(const hg_step *step) {
    return step->gemm.is_windowed ? step->gemm.window.images : step->gemm.m;
}

hg_step hg_slice_of_units(const hg_step *step, int64_t first, int64_t count);

/* How many lines one unit's output can be cut into: an image's height, or a signal's length. It is 1 for a plain layer,
 * and where some window lies wholly in the padding. */
int64_t hg_slice_lines(const hg_step *step);
/* The step has one unit. */
hg_step hg_slice_of_lines(const hg_step *step, int64_t first, int64_t count);

/* The input as a matrix, in which a convolution has a row for each pixel. */
typedef struct {
    int64_t rows, columns, stride;
} hg_matrix_size;

hg_matrix_size hg_gemm_input_size(const hg_step *step);

/* A step of a layer with these weights, with dense operands that have no addresses yet. `window` counts only if the
 * weights are windowed, and then only its images, sizes and padding do. */
hg_step hg_gemm_step_for(const hg_weights *weights, const hg_packed *packed, int64_t rows, const hg_window *window);
