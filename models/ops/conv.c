/* Convolutions. Inputs and outputs keep ONNX's axes, but lie in memory with their channels innermost. */
#include <inttypes.h>
#include <string.h>

#include "models/bind/chain.h"
#include "models/ops/matmul.h"
#include "models/ops/normalised_conv.h"
#include "models/ops/op.h"
#include "models/ops/splice.h"
#include "models/ops/window.h"

typedef struct {
    hg_slide slide;
    int64_t groups, outputs, channels, taps; /* the middle two are one group's */
} convolution;

static hg_status read_convolution(hg_lowering *at, const hg_shape *weights, convolution *out) {
    HG_TRY(hg_slide_read(at, weights->rank - 2, weights->dims + 2, &out->slide));
    out->groups = hg_node_int(at->node, "group", 1);
    if (out->groups < 1 || weights->dims[0] % out->groups != 0 || hg_shape_elements(weights) == 0)
        return hg_fail(at->err, HG_INVALID, "weights of shape %s do not make %" PRId64 " groups",
                       hg_shape_format(weights).text, out->groups);
    out->outputs = weights->dims[0] / out->groups;
    out->channels = weights->dims[1];
    out->taps = hg_shape_product(weights, 2, weights->rank);
    return HG_OK;
}

static bool is_depthwise(int64_t groups, const hg_shape *weights) {
    return groups > 1 && weights->dims[0] == groups && weights->dims[1] == 1;
}

/* One row for each pixel. */
static hg_view as_matrix(const hg_view *dense, int64_t channels) {
    hg_shape shape = {4, {1, 1, hg_view_elements(dense) / channels, channels}};
    hg_view matrix = hg_view_dense(dense->buffer, &shape, hg_order_row_major());
    matrix.offset = dense->offset;
    return matrix;
}

/* Gives the step its input and output, and emits it. */
static hg_status emit_windowed(hg_lowering *at, const convolution *conv, const hg_view *x, hg_traced *step) {
    hg_order order = hg_order_channels_last(x->shape.rank);
    hg_shape shape = hg_slide_output_shape(&conv->slide, x->shape.dims[0], conv->groups * conv->outputs);
    hg_view dense;
    HG_TRY(hg_emit_dense(at, x, order, &dense));
    HG_TRY(hg_new_view(at, HG_F32, &shape, order, &at->out[0]));
    step->in[0] = as_matrix(&dense, x->shape.dims[1]);
    step->out = as_matrix(&at->out[0], shape.dims[1]);
    if (step->is_packed) step->step.gemm.m = step->out.shape.dims[2];
    return hg_emit(at, step);
}

static hg_status lower_packed(hg_lowering *at, const convolution *conv, const hg_view *x) {
    hg_gemm_step gemm = {.batch = {1, 1},
                         .n = conv->groups * conv->outputs,
                         .k = conv->taps * conv->channels,
                         .groups = conv->groups,
                         .alpha = 1,
                         .is_windowed = true,
                         .window = hg_slide_window(&conv->slide, x->shape.dims[0])};
    return emit_windowed(at, conv, x, &(hg_traced){.step = {.kind = HG_STEP_GEMM, .gemm = gemm}, .is_packed = true});
}

/* A volume is convolved a plane at a time, with the taps of its first axis as further channels. */
static convolution over_planes(const convolution *conv) {
    convolution planar = *conv;
    hg_slide *s = &planar.slide;
    planar.channels *= s->kernel[0];
    planar.taps /= s->kernel[0];
    int64_t *lists[] = {s->kernel, s->stride, s->dilation, s->input, s->output, s->pad_before, s->pad_after};
    for (size_t i = 0; i < HG_COUNT(lists); i++) memmove(lists[i], lists[i] + 1, 2 * sizeof(int64_t));
    s->rank = 2;
    return planar;
}

static hg_status lower_packed_volume(hg_lowering *at, const convolution *conv) {
    const hg_slide *s = &conv->slide;
    const convolution planar = over_planes(conv);
    const int64_t images = at->in[0].shape.dims[0];
    const int64_t before[HG_MAX_RANK] = {[2] = s->pad_before[0]}, after[HG_MAX_RANK] = {[2] = s->pad_after[0]};
    hg_view zero, x, *out = &at->out[0];
    HG_TRY(hg_new_filled(at, HG_F32, 0, &(hg_shape){0}, &zero));
    HG_TRY(hg_emit_pad(at, &at->in[0], &zero, before, after, &x));
    const int64_t *by = x.strides, plane_stride = hg_view_slice(&x, 2, 0, s->output[0], s->stride[0]).strides[2];
    const int64_t tap_stride = hg_view_slice(&x, 2, 0, s->kernel[0], s->dilation[0]).strides[2];
    hg_view stacked = {
        x.buffer,
        {7, {images, s->output[0], s->input[1], s->input[2], conv->groups, s->kernel[0], conv->channels}},
        x.offset,
        {by[0], plane_stride, by[3], by[4], by[1] * conv->channels, tap_stride, by[1]}};
    HG_TRY(hg_check_shape(at, &stacked.shape));
    const hg_shape planes = {4, {images * s->output[0], s->input[1], s->input[2], conv->groups * planar.channels}};
    HG_TRY(hg_emit_reshape(at, &stacked, &planes, &stacked));
    stacked = hg_view_permute(&stacked, (hg_order){{0, 3, 1, 2}});
    HG_TRY(lower_packed(at, &planar, &stacked));
    const hg_shape shape = hg_slide_output_shape(s, images, conv->groups * conv->outputs);
    *out = hg_view_dense(out->buffer, &shape, hg_order_channels_last(shape.rank));
    return HG_OK;
}

static hg_status lower_depthwise(hg_lowering *at, const convolution *conv, const hg_view *weights) {
    hg_depthwise_step depthwise = {hg_slide_window(&conv->slide, at->in[0].shape.dims[0]), .channels = conv->groups};
    hg_traced step = {.step = {.kind = HG_STEP_DEPTHWISE, .depthwise = depthwise}};
    hg_view *taps = &step.in[HG_DEPTHWISE_WEIGHTS];
    HG_TRY(hg_emit_reshape(at, weights, &(hg_shape){2, {conv->groups, conv->taps}}, taps));
    HG_TRY(hg_emit_dense(at, taps, (hg_order){{1, 0}}, taps));
    if (at->in[2].buffer) HG_TRY(hg_emit_dense(at, &at->in[2], hg_order_row_major(), &step.in[HG_DEPTHWISE_BIAS]));
    return emit_windowed(at, conv, &at->in[0], &step);
}

/* For weights that come at run time, and for f64: every window is copied out as a column. */
static hg_status lower_by_columns(hg_lowering *at, const convolution *conv, const hg_view *weights) {
    const hg_slide *slide = &conv->slide;
    int64_t before[HG_MAX_RANK] = {0}, after[HG_MAX_RANK] = {0}, images = at->in[0].shape.dims[0];
    memcpy(before + 2, slide->pad_before, sizeof slide->pad_before);
    memcpy(after + 2, slide->pad_after, sizeof slide->pad_after);
    hg_view zero, padded, filters, *out = &at->out[0];
    HG_TRY(hg_new_filled(at, HG_F32, 0, &(hg_shape){0}, &zero));
    HG_TRY(hg_emit_pad(at, &at->in[0], &zero, before, after, &padded));
    hg_view windows = padded;
    windows.shape.rank += slide->rank;
    for (int i = 0; i < slide->rank; i++) {
        hg_view outputs = hg_view_slice(&padded, 2 + i, 0, slide->output[i], slide->stride[i]);
        windows = hg_view_slice(&windows, 2 + i, 0, slide->kernel[i], slide->dilation[i]);
        windows.shape.dims[2 + slide->rank + i] = slide->output[i];
        windows.strides[2 + slide->rank + i] = outputs.strides[2 + i];
    }
    HG_TRY(hg_check_shape(at, &windows.shape));
    hg_shape shape = hg_slide_output_shape(slide, images, conv->groups * conv->outputs);
    int64_t depth = conv->channels * conv->taps, pixels = hg_shape_product(&shape, 2, shape.rank);
    HG_TRY(hg_emit_reshape(at, &windows, &(hg_shape){4, {images, conv->groups, depth, pixels}}, &windows));
    HG_TRY(hg_emit_reshape(at, weights, &(hg_shape){3, {conv->groups, conv->outputs, depth}}, &filters));
    HG_TRY(hg_emit_matmul(at, &filters, &windows, 1, out));
    HG_TRY(hg_emit_reshape(at, out, &shape, out));
    hg_view bias = at->in[2];
    for (int i = 0; i < slide->rank; i++) bias = hg_view_insert_axis(&bias, 1);
    return bias.buffer ? hg_emit_binary(at, HG_FN_ADD, out, &bias, out) : HG_OK;
}

static hg_status convolve(hg_lowering *at, const hg_view *weights) {
    convolution conv;
    HG_TRY(read_convolution(at, &weights->shape, &conv));
    HG_TRY(hg_slide_over(at, &conv.slide));
    if (at->in[0].shape.dims[1] != conv.groups * conv.channels)
        return hg_fail(at->err, HG_INVALID, "the input has shape %s, but the weights expect %" PRId64 " channels",
                       hg_shape_format(&at->in[0].shape).text, conv.groups * conv.channels);
    if (at->in[2].buffer && !hg_shape_equal(&at->in[2].shape, &(hg_shape){1, {weights->shape.dims[0]}}))
        return hg_fail(at->err, HG_INVALID, "the bias has shape %s; expected [%" PRId64 "]",
                       hg_shape_format(&at->in[2].shape).text, weights->shape.dims[0]);
    at->kept_rows = 1;
    if (at->node->is_packed) {
        HG_TRY(hg_emit_f32(at, 0, &(hg_view){0}));
        return conv.slide.rank > 2 ? lower_packed_volume(at, &conv) : lower_packed(at, &conv, &at->in[0]);
    }
    if (conv.slide.rank <= 2 && hg_view_type(weights) == HG_F32 && is_depthwise(conv.groups, &weights->shape))
        return lower_depthwise(at, &conv, weights);
    return lower_by_columns(at, &conv, weights);
}

static hg_status lower_conv(hg_lowering *at) { return convolve(at, &at->in[1]); }

static hg_status lower_channels_last_weights(hg_lowering *at) {
    int rank = at->in[1].shape.rank;
    hg_order order = hg_order_row_major();
    for (int i = 0; i < rank; i++) order.axes[i] = (i + rank - 1) % rank;
    hg_view weights = hg_view_permute(&at->in[1], order);
    return convolve(at, &weights);
}

static bool can_pack_conv(const hg_node *node, const hg_shape *weights) {
    return weights->rank >= 3 && weights->rank <= 5 && !is_depthwise(hg_node_int(node, "group", 1), weights);
}

static hg_status describe_conv(hg_lowering *at, hg_view *weights, hg_weights *out) {
    convolution conv;
    HG_TRY(read_convolution(at, &weights->shape, &conv));
    const bool is_volume = conv.slide.rank > 2;
    HG_TRY(hg_emit_dense(at, weights, is_volume ? (hg_order){{0, 2, 1, 3, 4}} : hg_order_row_major(), weights));
    if (is_volume) conv = over_planes(&conv);
    hg_window window = hg_slide_window(&conv.slide, 1);
    *out = (hg_weights){
        .groups = conv.groups,
        .outputs = conv.outputs,
        .channels = conv.channels,
        .output_stride = conv.channels * conv.taps,
        .channel_stride = conv.taps,
        .tap_stride = 1,
        .is_windowed = true,
        .kernel = {window.kernel[0], window.kernel[1]},
        .stride = {window.stride[0], window.stride[1]},
        .dilation = {window.dilation[0], window.dilation[1]},
    };
    return HG_OK;
}

static const char attributes[] = "auto_pad:s dilations:I group:i kernel_shape:I pads:I strides:I";

static const hg_op ops[] = {
    {"Conv",
     {2, 3},
     lower_conv,
     attributes,
     .flags = HG_OP_REAL | HG_OP_F64 | HG_OP_LAYER,
     .can_pack = can_pack_conv,
     .describe_weights = describe_conv},
    {"NormalisedConv", {4, 4}, hg_lower_normalised_conv, .flags = HG_OP_REAL | HG_OP_LAYER | HG_OP_INTERNAL},
    /* A Conv whose weights have their first axis moved last, which is how a depthwise step reads them. */
    {"DepthwiseConv", {2, 3}, lower_channels_last_weights, attributes, .flags = HG_OP_REAL | HG_OP_INTERNAL},
};

const hg_op_family hg_conv_ops = {ops, HG_COUNT(ops), "layers"};
