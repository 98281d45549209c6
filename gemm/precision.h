/* The number formats that a layer can compute in. Sums are f32 or int32 in all of them, with no saturation. */
#pragma once

#include <stdbool.h>

typedef enum {
    HG_PRECISION_F32,
    HG_PRECISION_TF32,
    HG_PRECISION_F16,
    HG_PRECISION_BF16,
    HG_PRECISION_FP8,  /* E4M3; one scale to an output channel and one to an activation row */
    HG_PRECISION_INT8, /* one scale to an output channel, and one to an activation row or a convolution's image */
    HG_PRECISION_W8,   /* 8-bit weights scaled in blocks of K; activations at least as fine */
    HG_PRECISION_W4,   /* likewise with 4-bit weights */
    HG_PRECISION_COUNT
} hg_precision;

/* The names that users type: "f32", "int8". */
const char *hg_precision_name(hg_precision precision);
bool hg_precision_parse(const char *name, hg_precision *out);
