#include "models/speech/whisper/attention_shares.h"

#include <math.h>

/* Separate sums, which the compiler keeps in vectors. */
enum { LANES = 16 };

static float dot(const float *a, const float *b, int64_t count) {
    float sums[LANES] = {0}, total = 0;
    int64_t at = 0;
    for (; at + LANES <= count; at += LANES)
        for (int i = 0; i < LANES; i++) sums[i] += a[at + i] * b[at + i];
    for (; at < count; at++) total += a[at] * b[at];
    for (int i = 0; i < LANES; i++) total += sums[i];
    return total;
}

void hg_attention_shares(const float *query, const float *keys, int64_t key_count, int64_t depth, float scale,
                         float *out) {
    float most = -INFINITY, total = 0;
    for (int64_t i = 0; i < key_count; i++) {
        out[i] = scale * dot(query, keys + i * depth, depth);
        if (out[i] > most) most = out[i];
    }
    for (int64_t i = 0; i < key_count; i++) total += out[i] = expf(out[i] - most);
    for (int64_t i = 0; i < key_count; i++) out[i] /= total;
}
