#include "gemm/cpu/gemm/windows.h"

#include <string.h>

/* The input pixel of a window's first tap, which may be outside the image. */
typedef struct {
    const float *image;
    int64_t y, x;
} corner;

static corner corner_of(const hg_input *in, const float *source, int64_t pixel) {
    const hg_window *w = &in->window;
    const int64_t line = pixel / w->output[1];
    return (corner){source + line / w->output[0] * w->input[0] * w->input[1] * in->source_stride,
                    line % w->output[0] * w->stride[0] - w->pad_before[0],
                    pixel % w->output[1] * w->stride[1] - w->pad_before[1]};
}

/* How many windows, from this one along its line, each lie in one piece in the source. */
static int64_t count_unbroken(const hg_input *in, corner c) {
    const hg_window *w = &in->window;
    const int64_t spare = w->input[1] - w->kernel[1] - c.x;
    const bool is_unbroken = w->kernel[0] == 1 && w->dilation[1] == 1 &&
                             hg_layer_padded_channels(in->layer) == in->source_stride && c.y >= 0 &&
                             c.y < w->input[0] && c.x >= 0 && spare >= 0;
    return is_unbroken ? spare / w->stride[1] + 1 : 0;
}

static void gather_window(const hg_input *in, corner c, float *to) {
    const hg_window *w = &in->window;
    const int64_t padded = hg_layer_padded_channels(in->layer);
    for (int64_t tap = 0; tap < in->layer->taps; tap++, to += padded) {
        const int64_t y = c.y + tap / w->kernel[1] * w->dilation[0], x = c.x + tap % w->kernel[1] * w->dilation[1];
        const int64_t count = y >= 0 && y < w->input[0] && x >= 0 && x < w->input[1] ? in->layer->channels : 0;
        if (count) memcpy(to, c.image + (y * w->input[1] + x) * in->source_stride, count * sizeof *to);
        memset(to + count, 0, (padded - count) * sizeof *to);
    }
}

void hg_windows_stage(const hg_input *input, const float *source, float *room, int64_t first, hg_pixels run) {
    const hg_window *w = &input->window;
    const hg_packed_layer *layer = input->layer;
    run.channels = layer->taps * hg_layer_padded_channels(layer);
    run.block_words = layer->taps * layer->block_words;
    for (int64_t pixel = first, end = first + run.count; pixel < end; pixel += run.count) {
        const corner c = corner_of(input, source, pixel);
        run.count = hg_min(count_unbroken(input, c), hg_min(end - pixel, w->output[1] - pixel % w->output[1]));
        if (run.count > 0) {
            run.from = c.image + (c.y * w->input[1] + c.x) * input->source_stride;
            run.from_stride = hg_min(w->stride[1], w->input[1]) * input->source_stride;
        } else {
            gather_window(input, c, room);
            run.from = room, run.from_stride = 0, run.count = 1;
        }
        layer->kernel->routines->stage[HG_PRECISION_INT8](&run);
        run.to += run.count * input->pixel_bytes, run.quanta += run.count;
    }
}
