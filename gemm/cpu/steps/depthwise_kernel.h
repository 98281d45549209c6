/* Depthwise convolutions of the usual widths and strides. A few neighbouring outputs stay in registers, at an image's
 * edges too, and each input is loaded once for all that it meets. Include a vec header first. */
#pragma once

#include "gemm/step.h"

/* Most networks' images are a multiple of this wide. With a line of weights it fits in sixteen registers. */
enum { FILTER_PIXELS = 7, WIDEST_FILTER = 7 };

/* Up to FILTER_PIXELS outputs, and those `lines` of their window that lie inside the image. */
typedef struct {
    const float *line, *weights, *bias;
    float *out;
    int64_t channels, lines, line_stride, pixels;
    int64_t first_column; /* of the window, which may be outside the image */
} filter_tile;

static HG_INLINE bool suits_filter(const hg_depthwise_step *step) {
    const hg_window *w = &step->window;
    return step->channels >= VF_LANES && w->dilation[1] == 1 && w->stride[1] <= 2 &&
           (w->kernel[1] == 3 || w->kernel[1] == 5 || w->kernel[1] == WIDEST_FILTER);
}

/* `inside` has a bit for each of the windows' columns that is not padding. */
static HG_INLINE void filter_vector(const filter_tile *t, int64_t channel, uint32_t inside, const int width,
                                    const int stride) {
    const int columns = (FILTER_PIXELS - 1) * stride + width;
    vf totals[FILTER_PIXELS], weights[WIDEST_FILTER];
    HG_UNROLL for (int p = 0; p < FILTER_PIXELS; p++) totals[p] = t->bias ? vf_load(t->bias + channel) : vf_zero();
    const float *tap = t->weights + channel;
    for (int64_t line = 0; line < t->lines; line++) {
        HG_UNROLL for (int i = 0; i < width; i++, tap += t->channels) weights[i] = vf_load(tap);
        int64_t at = line * t->line_stride + t->first_column * t->channels + channel;
        HG_UNROLL for (int column = 0; column < columns; column++, at += t->channels) {
            if (!(inside >> column & 1)) continue;
            const vf x = vf_load(t->line + at);
            HG_UNROLL for (int p = 0; p < FILTER_PIXELS; p++) {
                const int i = column - p * stride;
                if (i >= 0 && i < width) totals[p] = vf_fma(x, weights[i], totals[p]);
            }
        }
    }
    HG_UNROLL for (int p = 0; p < FILTER_PIXELS; p++) {
        if (p < t->pixels) vf_store(t->out + p * t->channels + channel, totals[p]);
    }
}

/* The last vector of channels may overlap the one before it. */
static HG_INLINE void filter_channels(const filter_tile t, uint32_t inside, const int width, const int stride) {
    for (int64_t channel = 0; channel < t.channels; channel += VF_LANES)
        filter_vector(&t, hg_min(channel, t.channels - VF_LANES), inside, width, stride);
}

static HG_INLINE void filter_of_width(const filter_tile *t, const hg_window *w, const int width) {
    const int64_t columns = (t->pixels - 1) * w->stride[1] + width;
    const int64_t first = hg_min(hg_max(-t->first_column, 0), columns);
    const int64_t end = hg_min(hg_max(w->input[1] - t->first_column, first), columns);
    const uint32_t inside = (1u << end) - (1u << first);
    if (w->stride[1] == 2)
        filter_channels(*t, inside, width, 2);
    else if (end - first == FILTER_PIXELS - 1 + width)
        filter_channels(*t, UINT32_MAX, width, 1);
    else
        filter_channels(*t, inside, width, 1);
}

static void filter_pixels(const filter_tile *t, const hg_window *w) {
    if (w->kernel[1] == 3)
        filter_of_width(t, w, 3);
    else if (w->kernel[1] == 5)
        filter_of_width(t, w, 5);
    else
        filter_of_width(t, w, WIDEST_FILTER);
}
