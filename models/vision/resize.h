/* Resizes a picture as Pillow does, since that is what models were trained and measured with: each axis in turn, by a
 * filter that widens as the picture shrinks, rounding to bytes after each. */
#pragma once

#include "models/media/media.h"

/* Pillow's numbers, which preprocessor_config.json uses. */
typedef enum { HG_FILTER_LANCZOS = 1, HG_FILTER_BILINEAR, HG_FILTER_BICUBIC } hg_filter;

/* An axis is resized to `size`, of which only `count` pixels from `first` are made. */
typedef struct {
    int64_t size, first, count;
} hg_resized_axis;

/* `out` is [channel][row][column]. Working memory comes from `arena`. */
HG_MUST_CHECK hg_status hg_picture_resize(const hg_picture *picture, hg_filter filter, hg_resized_axis columns,
                                          hg_resized_axis rows, hg_arena *arena, uint8_t *out, hg_error *err);
