/* The sliding window of a convolution or a pooling, from its node's attributes. */
#pragma once

#include "models/bind/lowering.h"

enum { HG_MAX_WINDOW_RANK = 3 };

typedef struct {
    int rank;
    int64_t kernel[HG_MAX_WINDOW_RANK], stride[HG_MAX_WINDOW_RANK], dilation[HG_MAX_WINDOW_RANK];
    /* From hg_slide_over: */
    int64_t input[HG_MAX_WINDOW_RANK], output[HG_MAX_WINDOW_RANK];
    int64_t pad_before[HG_MAX_WINDOW_RANK], pad_after[HG_MAX_WINDOW_RANK];
} hg_slide;

typedef enum { HG_PAD_GIVEN, HG_PAD_SAME_UPPER, HG_PAD_SAME_LOWER } hg_auto_pad;

/* Keeps a setting small enough for the window's arithmetic. */
HG_MUST_CHECK hg_status hg_slide_check(hg_lowering *at, const char *name, int64_t value, int64_t least);
/* An attribute of `count` settings. The least value is also the default. */
HG_MUST_CHECK hg_status hg_slide_read_list(hg_lowering *at, const char *name, int count, int64_t least, int64_t *out);
/* Gives 2 * `rank` pads, which are zero unless they are given. */
HG_MUST_CHECK hg_status hg_slide_read_pads(hg_lowering *at, int rank, hg_auto_pad *mode, int64_t *pads);

/* `rank` sizes of the kernel. */
HG_MUST_CHECK hg_status hg_slide_read(hg_lowering *at, int rank, const int64_t *kernel, hg_slide *out);
/* For input 0, whose axes are batch, channel, and then the window's. */
HG_MUST_CHECK hg_status hg_slide_over(hg_lowering *at, hg_slide *slide);

/* For a rank up to 2. One axis is the width of an image that is one pixel high. */
hg_window hg_slide_window(const hg_slide *slide, int64_t images);
hg_shape hg_slide_output_shape(const hg_slide *slide, int64_t images, int64_t channels);
