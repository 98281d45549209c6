/* What follows the transformer in a sentence-transformers model. Only this folder includes it. */
#pragma once

#include "models/text/embed/embed.h"

enum { HG_MAX_POOLING_STAGES = 8 };

/* In the order in which sentence-transformers joins them, if a model asks for several. */
typedef enum {
    HG_POOL_FIRST,
    HG_POOL_MAX,
    HG_POOL_MEAN,
    HG_POOL_ROOT_MEAN,     /* the sum over the root of the length */
    HG_POOL_WEIGHTED_MEAN, /* by position, counted from 1 */
    HG_POOL_LAST,
    HG_POOL_MODE_COUNT
} hg_pool_mode;

/* A dense layer, or with no weights a scaling to unit length. */
typedef struct {
    size_t width;
    const float *weights, *bias; /* [width][the width before], and [width] or NULL */
    bool has_tanh;
} hg_pooling_stage;

struct hg_pooling {
    bool is_classifier, lowers_case;
    size_t row_width, width, widest;
    hg_pool_mode modes[HG_POOL_MODE_COUNT];
    hg_pooling_stage stages[HG_MAX_POOLING_STAGES];
    size_t mode_count, stage_count;
};
