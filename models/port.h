/* A model's input or output, as its file declares it. */
#pragma once

#include "base/tensor.h"

typedef struct {
    const char *name;
    hg_type type;
    bool has_shape;                     /* if not, any rank will do */
    hg_shape shape;                     /* -1 where a dimension is free */
    const char *dim_names[HG_MAX_RANK]; /* a free dimension's symbol, or NULL */
} hg_port;
