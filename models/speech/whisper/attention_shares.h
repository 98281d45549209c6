/* An attention's probabilities, which no step gives out, worked out again on the host. */
#pragma once

#include <stdint.h>

/* out[keys] = softmax(scale * keys query), where `keys` is dense [key_count][depth]. */
void hg_attention_shares(const float *query, const float *keys, int64_t key_count, int64_t depth, float scale,
                         float *out);
