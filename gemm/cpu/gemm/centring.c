#include "gemm/cpu/gemm/centring.h"

#include <math.h>

#include "gemm/cpu/gemm/kernel.h"

/* Among fewer outputs, a channel may be even by chance. */
enum { FEWEST_OUTPUTS = 32, MOST_MEASURED_OUTPUTS = 1024 };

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

/* The spread is the root mean square of the rests. An even choice of the outputs is enough, since the split is exact
 * whatever it finds. */
static split measure_channel(const hg_weights *w, int64_t channel, bool gives_up_mean) {
    const int64_t stride = hg_divide_up(w->outputs, MOST_MEASURED_OUTPUTS), count = hg_divide_up(w->outputs, stride);
    double sum = 0, squares = 0;
    for (int64_t i = 0; i < w->outputs; i += stride) {
        const double weight = hg_real_at(w->data, w->type, channel * w->channel_stride + i * w->output_stride);
        sum += weight, squares += weight * weight;
    }
    if (!isfinite(squares)) return (split){0, 0};
    const double mean = gives_up_mean ? sum / (double)count : 0;
    return (split){(float)mean, (float)sqrt(fmax(squares / (double)count - mean * mean, 0))};
}

/* A size as a share of the typical one. A channel that seemed idle may not always be. */
static double share_of(double size, double typical) { return typical > 0 ? size / typical + 0.1 : 1; }

/* In w4 nearly all the error is the weights', and compensation undoes that along the directions. */
static double input_size(const hg_moments *moments, hg_precision precision, int64_t channel) {
    return moments->sizes[channel] * (precision == HG_PRECISION_W4 ? sqrt(hg_moments_rest(moments, channel)) : 1);
}

void hg_centring_equalise(const hg_weights *weights, hg_precision precision, float *means, float *spreads) {
    double weight = 0, input = 0;
    for (int64_t c = 0; c < weights->channels; c++) {
        const split each = measure_channel(weights, c, means != NULL);
        if (means) means[c] = each.mean;
        spreads[c] = each.spread;
        weight += spreads[c] / (double)weights->channels;
        input += input_size(weights->moments, precision, c) / (double)weights->channels;
    }
    for (int64_t c = 0; c < weights->channels; c++)
        spreads[c] =
            (float)sqrt(share_of(spreads[c], weight) / share_of(input_size(weights->moments, precision, c), input));
}

void hg_centring_apply(const float *means, const float *spreads, float *panel, int64_t channels, int64_t columns,
                       int64_t width) {
    for (int64_t c = 0; c < channels; c++, panel += width) {
        const float mean = means[c], inverse = 1 / spreads[c];
        for (int64_t i = 0; i < columns; i++) panel[i] = (panel[i] - mean) * inverse;
    }
}
