/* Centring a layer's weights before they are rounded.
 *
 * A channel whose weight is nearly the same for every output acts as a bias, and training lets its activation grow
 * huge; rounding either then swamps the other channels. So the weights are split, exactly, into mean[c] + spread[c] *
 * rest[c][o]. Only the rest is rounded. It meets activations that are multiplied by the spreads, and each row's product
 * with the means is summed in f32 and added to all of that row's outputs. */
#pragma once

#include "gemm/step.h"

/* Whether this is a plain GEMM with such a channel, as the output layer of a language model often is. */
bool hg_centring_suits(const hg_weights *weights);

/* Fills one of each for every channel. Other channels than those get 0 and 1, and no weight or activation grows. */
void hg_centring_measure(const hg_weights *weights, float *means, float *spreads);

/* Likewise for any plain GEMM that has `moments`. Each spread makes its channel's activations and rests alike in size,
 * so that an outlier among either is shared with the other. Every channel gives up its mean weight, unless `means` is
 * NULL. */
void hg_centring_equalise(const hg_weights *weights, hg_precision precision, float *means, float *spreads);

/* Turns the first `columns` of a panel of [channels][width] weights into their rests. */
void hg_centring_apply(const float *means, const float *spreads, float *panel, int64_t channels, int64_t columns,
                       int64_t width);
