/* From a picture's file to a model's input, as the model's preprocessor_config.json says. Read-only once loaded. */
#pragma once

#include "models/model.h"
#include "models/vision/resize.h"

enum { HG_MAX_PICTURE_PIXELS = 1 << 27 };

typedef struct {
    size_t input; /* which of the model's it fills: FP32 [pictures, 3, height, width] */
    int64_t height, width;

    hg_filter filter;
    int64_t resized_height, resized_width;            /* before the centre is cut out */
    bool keeps_aspect;                                /* if so, that height is the shorter side's */
    float levels[HG_PICTURE_CHANNELS][UINT8_MAX + 1]; /* what each byte becomes */
} hg_preprocessor;

/* Leaves `*out` NULL if the model has no input for pictures, or the folder no such file. It lives in `arena`. */
HG_MUST_CHECK hg_status hg_preprocessor_load(const char *folder, const hg_model *model, hg_arena *arena,
                                             const hg_preprocessor **out, hg_error *err);

/* Writes one picture's floats. The memory that it needs meanwhile is charged to `budget`. */
HG_MUST_CHECK hg_status hg_preprocessor_run(const hg_preprocessor *preprocessor, const void *file, size_t file_bytes,
                                            hg_memory_budget *budget, float *out, hg_error *err);
