/* Depthwise convolutions and pools. Channels are the lanes, and every pixel takes its taps in row-major order. Pixels
 * whose windows lie across the image's width go a few at a time, sharing each weight. */
#pragma once

#include <math.h>

#include "gemm/cpu/steps/depthwise_kernel.h"
#include "gemm/cpu/steps/kernels.h"
#include "gemm/cpu/steps/map_kernel.h"

enum { SLIDE_PIXELS = 6 };

typedef enum { SLIDE_DEPTHWISE, SLIDE_MEAN, SLIDE_MAX } slide_kind;

/* Along one axis, the taps that fall inside the image. */
typedef struct {
    int64_t first, count, coordinate, with_padding;
} tap_range;

/* Neighbouring output pixels that have the same taps, from the first tap inside the image. */
typedef struct {
    const float *x, *weights, *bias;
    float *out;
    int64_t channels, taps[2], tap_strides[2], pixel_stride, weight_row_stride;
    float divisor;
} window_tile;

static HG_INLINE int64_t taps_below(const hg_window *w, int axis, int64_t distance) {
    if (distance <= 0) return 0;
    return hg_min(w->kernel[axis], w->dilation[axis] == 1 ? distance : hg_divide_up(distance, w->dilation[axis]));
}

static HG_INLINE tap_range find_taps(const hg_window *w, int axis, int64_t output, int64_t pad_after) {
    int64_t start = output * w->stride[axis] - w->pad_before[axis], first = taps_below(w, axis, -start);
    return (tap_range){first, taps_below(w, axis, w->input[axis] - start) - first, start + first * w->dilation[axis],
                       taps_below(w, axis, w->input[axis] + pad_after - start)};
}

static HG_INLINE void slide_vector(const window_tile *t, const slide_kind kind, const int pixels, int64_t channel,
                                   int64_t left) {
    vf totals[SLIDE_PIXELS], start = vf_splat(kind == SLIDE_MAX ? -INFINITY : 0);
    if (kind == SLIDE_DEPTHWISE && t->bias) start = vf_load_upto(t->bias + channel, left);
    HG_UNROLL for (int p = 0; p < pixels; p++) totals[p] = start;
    for (int64_t row = 0; row < t->taps[0]; row++) {
        for (int64_t column = 0; column < t->taps[1]; column++) {
            const float *x = t->x + row * t->tap_strides[0] + column * t->tap_strides[1] + channel;
            vf weight =
                kind == SLIDE_DEPTHWISE
                    ? vf_load_upto(t->weights + row * t->weight_row_stride + column * t->channels + channel, left)
                    : start;
            HG_UNROLL for (int p = 0; p < pixels; p++) {
                vf value = vf_load_upto(x + p * t->pixel_stride, left);
                totals[p] = kind == SLIDE_DEPTHWISE ? vf_fma(value, weight, totals[p])
                            : kind == SLIDE_MEAN    ? totals[p] + value
                                                    : vf_max_or_nan(totals[p], value);
            }
        }
    }
    HG_UNROLL for (int p = 0; p < pixels; p++) vf_store_upto(
        t->out + p * t->channels + channel, kind == SLIDE_MEAN ? totals[p] / t->divisor : totals[p], left);
}

static HG_INLINE void slide_channels(const window_tile t, const slide_kind kind, const int pixels) {
    int64_t channel = 0;
    for (; channel + VF_LANES <= t.channels; channel += VF_LANES) slide_vector(&t, kind, pixels, channel, VF_LANES);
    if (channel < t.channels) slide_vector(&t, kind, pixels, channel, t.channels - channel);
}

static HG_INLINE void slide_pixels(const window_tile *t, slide_kind kind, const int pixels) {
    if (kind == SLIDE_DEPTHWISE)
        slide_channels(*t, SLIDE_DEPTHWISE, pixels);
    else if (kind == SLIDE_MEAN)
        slide_channels(*t, SLIDE_MEAN, pixels);
    else
        slide_channels(*t, SLIDE_MAX, pixels);
}

static HG_INLINE void activate_pixels(hg_function activation, float *out, int64_t count) {
    if (activation == HG_FN_IDENTITY) return;
    const hg_tile_view sums = {out, 0, 1};
    link_tile(&(hg_link_tile){activation, 1, count, .out = sums, .x = sums});
}

static void filter_row(const hg_step *step, int64_t row, int64_t first, int64_t end) {
    const hg_window *w = &step->depthwise.window;
    const int64_t channels = step->depthwise.channels;
    const tap_range down = find_taps(w, 0, row % w->output[0], 0);
    const int64_t line = row / w->output[0] * w->input[0] + (down.count > 0 ? down.coordinate : 0);
    filter_tile t = {
        .line = (const float *)step->in[HG_DEPTHWISE_X].data + line * w->input[1] * channels,
        .weights = (const float *)step->in[HG_DEPTHWISE_WEIGHTS].data + down.first * w->kernel[1] * channels,
        .bias = step->in[HG_DEPTHWISE_BIAS].data,
        .channels = channels,
        .lines = down.count,
        .line_stride = w->dilation[0] * w->input[1] * channels,
    };
    for (int64_t column = first; column < end; column += FILTER_PIXELS) {
        t.first_column = column * w->stride[1] - w->pad_before[1];
        t.pixels = hg_min(FILTER_PIXELS, end - column);
        t.out = (float *)step->out.data + (row * w->output[1] + column) * channels;
        filter_pixels(&t, w);
        activate_pixels(step->depthwise.activation, t.out, t.pixels * channels);
    }
}

/* Columns `first` to `end` of an output row, which is counted through all images. */
static void slide_row(const hg_step *step, int64_t row, int64_t first, int64_t end) {
    const hg_pool_step *pool = step->kind == HG_STEP_POOL ? &step->pool : NULL;
    const hg_window *w = pool ? &pool->window : &step->depthwise.window;
    slide_kind kind = !pool ? SLIDE_DEPTHWISE : pool->is_mean ? SLIDE_MEAN : SLIDE_MAX;
    int64_t channels = pool ? pool->channels : step->depthwise.channels, image = row / w->output[0];
    tap_range down = find_taps(w, 0, row % w->output[0], pool ? pool->pad_after[0] : 0);
    window_tile t = {.bias = pool ? NULL : step->in[HG_DEPTHWISE_BIAS].data,
                     .channels = channels,
                     .tap_strides = {w->dilation[0] * w->input[1] * channels, w->dilation[1] * channels},
                     .pixel_stride = w->stride[1] * channels,
                     .weight_row_stride = w->kernel[1] * channels};
    for (int64_t column = first, pixels; column < end; column += pixels) {
        tap_range across = find_taps(w, 1, column, pool ? pool->pad_after[1] : 0);
        bool is_tile = column + SLIDE_PIXELS <= end && across.count == w->kernel[1] &&
                       find_taps(w, 1, column + SLIDE_PIXELS - 1, 0).count == w->kernel[1];
        int64_t inside = down.count * across.count;
        int64_t source = (image * w->input[0] + down.coordinate) * w->input[1] + across.coordinate;
        t.taps[0] = inside ? down.count : 0;
        t.taps[1] = across.count;
        t.x = (const float *)step->in[0].data + (inside ? source * channels : 0);
        t.out = (float *)step->out.data + (row * w->output[1] + column) * channels;
        if (pool)
            t.divisor = (float)hg_max(1, pool->counts_padding ? down.with_padding * across.with_padding : inside);
        else if (inside)
            t.weights = (const float *)step->in[HG_DEPTHWISE_WEIGHTS].data + down.first * t.weight_row_stride +
                        across.first * channels;
        pixels = is_tile ? SLIDE_PIXELS : 1;
        if (is_tile)
            slide_pixels(&t, kind, SLIDE_PIXELS);
        else
            slide_pixels(&t, kind, 1);
        if (!pool) activate_pixels(step->depthwise.activation, t.out, pixels * channels);
    }
}

static void slide(const hg_step *step, int64_t first, int64_t end) {
    int64_t width = (step->kind == HG_STEP_POOL ? &step->pool.window : &step->depthwise.window)->output[1];
    const bool is_filter = step->kind == HG_STEP_DEPTHWISE && suits_filter(&step->depthwise);
    for (int64_t row = first / width; row * width < end; row++)
        (is_filter ? filter_row : slide_row)(step, row, hg_max(0, first - row * width),
                                             hg_min(width, end - row * width));
}
