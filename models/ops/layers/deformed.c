/* A DeformConv's samples, which models/passes/layers/convolutions.c gives to a Conv of one tap. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "models/bind/host.h"
#include "models/ops/layers/rows.h"
#include "models/ops/op.h"
#include "models/ops/window.h"

enum { X, OFFSETS, MASK, WEIGHT_SHAPE };

typedef struct {
    hg_slide slide;
    int64_t channels, group_channels, offset_groups, taps, input_pixels, output_pixels;
} deformation;

/* Where one tap of one output pixel falls. */
typedef struct {
    int64_t starts[HG_MAX_WINDOW_RANK];
    float fractions[HG_MAX_WINDOW_RANK];
} place;

/* False if it is too far outside the image to touch it. */
static bool find_place(const deformation *d, int64_t pixel, int64_t tap, const float *offsets, place *out) {
    const hg_slide *s = &d->slide;
    for (int i = s->rank - 1; i >= 0; pixel /= s->output[i], tap /= s->kernel[i], i--) {
        const int64_t regular =
            pixel % s->output[i] * s->stride[i] + tap % s->kernel[i] * s->dilation[i] - s->pad_before[i];
        const double at = (double)regular + offsets[i * d->output_pixels];
        if (!(at > -1 && at < (double)s->input[i])) return false;
        out->starts[i] = (int64_t)(at + 1) - 1;
        out->fractions[i] = (float)(at - (double)out->starts[i]);
    }
    return true;
}

/* Adds one offset group's channels of the pixels around the place. `out` is the tap's in the first group. */
static void sample(const deformation *d, const place *p, const float *image, int64_t offset_group, float factor,
                   float *out) {
    const int64_t width = d->channels / d->offset_groups, end = (offset_group + 1) * width;
    for (int corner = 0; corner < 1 << d->slide.rank; corner++) {
        int64_t pixel = 0;
        float weight = factor;
        bool is_inside = true;
        for (int i = 0; i < d->slide.rank; i++) {
            const int64_t along = p->starts[i] + (corner >> i & 1);
            is_inside &= along >= 0 && along < d->slide.input[i];
            pixel = pixel * d->slide.input[i] + along;
            weight *= corner >> i & 1 ? p->fractions[i] : 1 - p->fractions[i];
        }
        for (int64_t channel = end - width, count; channel < end && is_inside; channel += count) {
            const int64_t within = channel % d->group_channels;
            count = hg_min(end - channel, d->group_channels - within);
            hg_row_add(out + (channel - within) * d->taps + within, image + pixel * d->channels + channel, weight,
                       count);
        }
    }
}

static hg_status sample_pixels(const hg_step *step, const hg_host_range *range, hg_error *err) {
    (void)err;
    deformation d;
    memcpy(&d, step->host.parameters, sizeof d);
    const float *offsets = step->in[OFFSETS].data, *mask = step->in[MASK].data;
    const int64_t places = d.offset_groups * d.taps;
    for (int64_t unit = range->first; unit < range->end; unit++) {
        const int64_t image = unit / d.output_pixels, pixel = unit % d.output_pixels;
        const float *x = (const float *)step->in[X].data + image * d.input_pixels * d.channels;
        float *out = (float *)step->out.data + unit * d.taps * d.channels;
        memset(out, 0, d.taps * d.channels * sizeof *out);
        for (int64_t i = 0; i < places; i++) {
            const int64_t plane = (image * places + i) * d.output_pixels;
            place p = {0};
            if (find_place(&d, pixel, i % d.taps, offsets + plane * d.slide.rank + pixel, &p))
                sample(&d, &p, x, i / d.taps, mask ? mask[plane + pixel] : 1, out + i % d.taps * d.group_channels);
        }
    }
    return HG_OK;
}

static hg_status read_deformation(hg_lowering *at, deformation *d) {
    const hg_shape *x = &at->in[X].shape;
    hg_shape weights;
    HG_TRY(hg_read_shape(at, WEIGHT_SHAPE, "the weights' shape", &weights));
    HG_TRY(hg_slide_read(at, weights.rank - 2, weights.dims + 2, &d->slide));
    HG_TRY(hg_slide_over(at, &d->slide));
    d->channels = x->dims[1];
    d->group_channels = weights.dims[1];
    d->offset_groups = hg_node_int(at->node, "offset_group", 1);
    d->taps = hg_shape_product(&weights, 2, weights.rank);
    d->input_pixels = hg_shape_product(x, 2, x->rank);
    if (d->channels == 0 || d->group_channels == 0 || d->channels % d->group_channels != 0 ||
        d->channels / d->group_channels != hg_node_int(at->node, "group", 1) || d->offset_groups < 1 ||
        d->channels % d->offset_groups != 0 || hg_shape_elements(&(hg_shape){2, {d->channels, d->taps}}) < 0)
        return hg_fail(at->err, HG_INVALID,
                       "%" PRId64 " channels do not fit group, offset_group and weights of shape %s", d->channels,
                       hg_shape_format(&weights).text);
    hg_shape shape = hg_slide_output_shape(&d->slide, x->dims[0], d->offset_groups * d->taps);
    if (at->in[MASK].buffer) HG_TRY(hg_check_has_shape(at, MASK, "the mask", shape));
    shape.dims[1] *= d->slide.rank;
    HG_TRY(hg_check_has_shape(at, OFFSETS, "the offset", shape));
    d->output_pixels = hg_shape_product(&shape, 2, shape.rank);
    return HG_OK;
}

/* [images, groups * taps * a group's channels, output pixels] */
static hg_status lower_samples(hg_lowering *at) {
    deformation d;
    HG_TRY(read_deformation(at, &d));
    const hg_view *x = &at->in[X];
    const int64_t images = x->shape.dims[0], depth = d.taps * d.channels;
    const hg_host_call call = {
        sample_pixels,
        &d,
        sizeof d,
        images * d.output_pixels,
        (depth + 16 * d.offset_groups * d.taps) << (d.slide.rank + 1),
        .in = {hg_view_permute(x, hg_order_channels_last(x->shape.rank)), at->in[OFFSETS], at->in[MASK]}};
    HG_TRY(hg_emit_host(at, &call, HG_F32, &(hg_shape){3, {images, d.output_pixels, depth}}, &at->out[0]));
    at->out[0] = hg_view_swap_last(&at->out[0]);
    at->kept_rows = HG_ALL_INPUTS;
    return HG_OK;
}

static const hg_op ops[] = {
    {"DeformConv",
     {3, 5},
     .attributes = "dilations:I group:i kernel_shape:I offset_group:i pads:I strides:I",
     .limits = "FP64, and more than three axes"},
    {"DeformedSamples", {2, 4}, lower_samples, .flags = HG_OP_REAL | HG_OP_INTERNAL, .bind_inputs = 1 << WEIGHT_SHAPE},
};

const hg_op_family hg_deformed_ops = {ops, HG_COUNT(ops), "layers"};
