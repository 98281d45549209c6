/* Rotary position embeddings, with each of the ways that config.json can stretch them. */
#pragma once

#include "models/checkpoint/config.h"

typedef struct {
    hg_value_id frequencies;
    float scale;           /* of the sine and the cosine */
    int64_t max_positions; /* up to which they hold */
} hg_rope;

/* `depth` is a head's, and `max_positions` the config's. */
hg_rope hg_build_rope(hg_builder *b, int64_t depth, int64_t max_positions);
