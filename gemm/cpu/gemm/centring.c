#include "gemm/cpu/gemm/centring.h"

#include <math.h>

#include "gemm/cpu/gemm/kernel.h"

/* Among fewer outputs, a channel may be even by chance. */
enum { FEWEST_OUTPUTS = 32 };

typedef struct {
    float mean, spread;
} split;

/* A channel is even if its weights have one sign and the largest is under three times the least. Its rests then reach
 * the size of that least weight, so none is larger than the weight that it replaces. */
static split split_channel(const hg_weights *w, int64_t channel) {
    const int64_t first = channel * w->channel_stride;
    const float sign = copysignf(1, hg_real_at(w->data, w->type, first));
    float least = INFINITY, largest = 0;
    for (int64_t i = 0; i < w->outputs; i++) {
        float size = sign * hg_real_at(w->data, w->type, first + i * w->output_stride);
        least = fminf(least, size), largest = fmaxf(largest, size);
        if (!isnormal(size) || largest / 3 >= least) return (split){0, 1};
    }
    float reach = (largest - least) / 2;
    return (split){sign * (least + reach), fmaxf(reach / least, 0x1p-12f)};
}

bool hg_centring_suits(const hg_weights *weights) {
    if (weights->is_windowed || weights->outputs < FEWEST_OUTPUTS) return false;
    for (int64_t c = 0; c < weights->channels; c++)
        if (split_channel(weights, c).mean != 0) return true;
    return false;
}

void hg_centring_measure(const hg_weights *weights, float *means, float *spreads) {
    for (int64_t c = 0; c < weights->channels; c++) {
        split each = split_channel(weights, c);
        means[c] = each.mean, spreads[c] = each.spread;
    }
}

void hg_centring_apply(const float *means, const float *spreads, float *panel, int64_t channels, int64_t columns,
                       int64_t width) {
    for (int64_t c = 0; c < channels; c++, panel += width) {
        const float mean = means[c], inverse = 1 / spreads[c];
        for (int64_t i = 0; i < columns; i++) panel[i] = (panel[i] - mean) * inverse;
    }
}
