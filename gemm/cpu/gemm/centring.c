#include "gemm/cpu/gemm/centring.h"

#include <math.h>

/* Outputs are taken in runs, so that either layout of the weights is read by whole cache lines. */
enum { RUN = 32 };

static const float *channel_weights(const hg_weights *w, int64_t channel, int64_t first_output) {
    return w->data + channel * w->channel_stride + first_output * w->output_stride;
}

static float sum_of(const float *from, int64_t stride, int64_t count) {
    float sum = 0;
    for (int64_t i = 0; i < count; i++) sum += from[i * stride];
    return sum;
}

static float farthest_from(float mean, const float *from, int64_t stride, int64_t count) {
    float farthest = 0;
    for (int64_t i = 0; i < count; i++) {
        float distance = fabsf(from[i * stride] - mean);
        farthest = distance > farthest ? distance : farthest;
    }
    return farthest;
}

bool hg_centring_suits(const hg_weights *weights) {
    if (weights->is_windowed || weights->outputs < RUN) return false;
    for (int64_t c = 0; c < weights->channels; c++) {
        float mean = sum_of(channel_weights(weights, c, 0), weights->output_stride, RUN) / RUN;
        if (farthest_from(mean, channel_weights(weights, c, 0), weights->output_stride, RUN) < fabsf(mean) / 4)
            return true;
    }
    return false;
}

void hg_centring_measure(const hg_weights *weights, float *means, float *spreads) {
    const int64_t channels = weights->channels, outputs = weights->outputs, stride = weights->output_stride;
    /* Any value near the mean will do, so a sample gives it. The spreads have to cover every weight. */
    const int64_t sample = hg_min(outputs, RUN * RUN);
    for (int64_t c = 0; c < channels; c++) {
        float mean = sum_of(channel_weights(weights, c, 0), outputs / sample * stride, sample) / (float)sample;
        means[c] = isfinite(mean) ? mean : 0;
        spreads[c] = 0;
    }
    for (int64_t first = 0; first < outputs; first += RUN)
        for (int64_t c = 0; c < channels; c++)
            spreads[c] = fmaxf(spreads[c], farthest_from(means[c], channel_weights(weights, c, first), stride,
                                                         hg_min(RUN, outputs - first)));
    float usual = sum_of(spreads, 1, channels) / (float)channels;
    for (int64_t c = 0; c < channels; c++)
        spreads[c] = isnormal(usual) ? fminf(fmaxf(spreads[c] / usual, 0x1p-12f), 1) : 1;
}

void hg_centring_apply(const float *means, const float *spreads, float *panel, int64_t channels, int64_t columns,
                       int64_t width) {
    for (int64_t c = 0; c < channels; c++, panel += width) {
        const float mean = means[c], inverse = 1 / spreads[c];
        for (int64_t i = 0; i < columns; i++) panel[i] = (panel[i] - mean) * inverse;
    }
}
