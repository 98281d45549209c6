/* Where a kernel finds its activations.
 *
 * Every GEMM is seen as a convolution; a plain one has one image, one pixel high. Each output pixel has one pointer,
 * and its taps lie at the same offsets from it as every other pixel's, so there is no im2col buffer. f32 is read in
 * place unless a tap falls on padding. Otherwise the input is staged once in scratch, padded and in the kernel's words.
 */
#pragma once

#include "gemm/cpu/gemm/layer.h"

typedef struct {
    const hg_packed_layer *layer;
    hg_window window;
    int64_t source_stride; /* from pixel to pixel of the operand */
    bool is_staged;
    hg_grid grid;       /* of a layer that takes grids, as it is settled for each run */
    bool shares_quanta; /* int8 with several taps has one quantum to an image, and otherwise one to a pixel */
    bool is_by_window;  /* or else each output's whole window is staged as one pixel, and so has a quantum of its own */

    /* Staging holds [image][group][extent 0][extent 1] pixels. An axis that is `unrolled` holds each output's taps
     * one after another, which skips the pixels that no tap reads. */
    int64_t extent[2];
    bool is_unrolled[2];

    int64_t pixel_bytes, block_bytes;
    int64_t image_bytes, group_bytes, output_bytes[2], tap_bytes[2]; /* the strides that kernels follow */

    /* If above zero, each thread has room for so many pixels in place of all, and stages those that it needs. */
    int64_t thread_pixels, threads;

    int64_t slices; /* of an image, while its range is measured */
    /* Staged pixels come first. A centred layer adds some rows for each thread, and all rows' products with the means.
     */
    size_t quanta_offset, ranges_offset, zeros_offset, centred_offset, products_offset, held_offset, scratch_bytes;
} hg_input;

hg_input hg_input_describe(const hg_packed_layer *layer, const hg_step *step, int threads);

/* Whether each output has one pixel, which needs no other to be staged. */
bool hg_input_can_stage_apart(const hg_input *input);
void hg_input_stage_apart(hg_input *input, int64_t thread_pixels);

/* Fills the scratch, using the pool, or readies it for hg_input_take. Only for an input that `is_staged`. */
void hg_input_stage(const hg_input *input, const float *source, char *scratch, hg_pool *pool);

/* The pointers of `count` output pixels from `first`, and their quanta in int8. `data` is the scratch or the source. */
void hg_input_locate(const hg_input *input, const char *data, int64_t group, int64_t first, int64_t count,
                     const char **starts, hg_quantum *quanta);

/* Likewise with `thread_pixels`. It stages them, unless they are what this thread took last, and returns where they lie
 * among the staged pixels. */
int64_t hg_input_take(const hg_input *input, const float *source, char *scratch, int thread, int64_t first,
                      int64_t count, const char **starts, hg_quantum *quanta);
