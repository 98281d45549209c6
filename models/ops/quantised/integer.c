/* MatMulInteger and ConvInteger whose sums are wanted as integers, and so must be exact. Where a file only scales them
 * into reals, the passes make ordinary layers of them. */
#include <inttypes.h>
#include <string.h>

#include "models/bind/chain.h"
#include "models/bind/host.h"
#include "models/ops/matmul.h"
#include "models/ops/op.h"
#include "models/ops/window.h"

/* Operand `input` less its zero point, as INT16. A vector of zero points lies along the axis that `later` others
 * follow. */
static hg_status emit_centred(hg_lowering *at, int input, int later, hg_view *out) {
    const hg_view *x = &at->in[input];
    hg_view zero = at->in[input + 2];
    if (hg_view_type(x) != HG_U8 && hg_view_type(x) != HG_I8)
        return hg_fail(at->err, HG_INVALID, "input %d is %s; expected INT8 or UINT8", input,
                       hg_type_name(hg_view_type(x)));
    hg_chain chain = hg_chain_start(x);
    if (zero.buffer) {
        HG_TRY(hg_check_same_type(at, x, &zero));
        const bool is_vector = zero.shape.rank == 1;
        for (int i = 0; is_vector && i < hg_min(later, x->shape.rank - 1); i++) zero = hg_view_insert_axis(&zero, 1);
        HG_TRY(hg_broadcast(at, &zero, &x->shape, &zero));
        hg_chain_binary(&chain, HG_FN_SUB, &zero);
    }
    HG_TRY(hg_new_view(at, HG_I16, &x->shape, hg_order_row_major(), out));
    return hg_chain_emit_into(at, &chain, out);
}

static hg_status lower_matmul_integer(hg_lowering *at) {
    hg_view a, b, *out = &at->out[0];
    HG_TRY(emit_centred(at, 0, 1, &a));
    HG_TRY(emit_centred(at, 1, 0, &b));
    at->kept_rows = a.shape.rank >= 2 && a.shape.rank >= b.shape.rank;
    HG_TRY(hg_emit_matmul(at, &a, &b, 1, out));
    return hg_emit_cast(at, out, HG_I32, out);
}

typedef struct {
    hg_slide slide;
    int64_t groups, outputs, channels; /* the last two are one group's */
    int64_t taps, input_pixels, output_pixels;
} convolution;

/* The pixel that a tap of an output reads, or -1 for padding. */
static int64_t source_pixel(const hg_slide *s, int64_t pixel, int64_t tap) {
    int64_t source = 0, stride = 1;
    for (int axis = s->rank - 1; axis >= 0; axis--) {
        const int64_t place =
            pixel % s->output[axis] * s->stride[axis] + tap % s->kernel[axis] * s->dilation[axis] - s->pad_before[axis];
        if (place < 0 || place >= s->input[axis]) return -1;
        source += place * stride, stride *= s->input[axis];
        pixel /= s->output[axis], tap /= s->kernel[axis];
    }
    return source;
}

/* A unit is one output. */
static hg_status convolve_outputs(const hg_step *step, const hg_host_range *range, hg_error *err) {
    (void)err;
    convolution c;
    memcpy(&c, step->host.parameters, sizeof c);
    const int16_t *x = step->in[0].data, *weights = step->in[1].data;
    for (int64_t unit = range->first; unit < range->end; unit++) {
        const int64_t plane = unit / c.output_pixels, filter = plane % (c.groups * c.outputs);
        uint32_t sum = 0;
        for (int64_t tap = 0; tap < c.taps; tap++) {
            const int64_t pixel = source_pixel(&c.slide, unit % c.output_pixels, tap);
            for (int64_t i = 0; pixel >= 0 && i < c.channels; i++)
                sum += (uint32_t)(x[(plane / c.outputs * c.channels + i) * c.input_pixels + pixel] *
                                  weights[(filter * c.channels + i) * c.taps + tap]);
        }
        ((uint32_t *)step->out.data)[unit] = sum;
    }
    return HG_OK;
}

static hg_status lower_conv_integer(hg_lowering *at) {
    const hg_shape *x = &at->in[0].shape, *weights = &at->in[1].shape;
    convolution c = {.groups = hg_node_int(at->node, "group", 1)};
    HG_TRY(hg_slide_read(at, weights->rank - 2, weights->dims + 2, &c.slide));
    HG_TRY(hg_slide_over(at, &c.slide));
    if (c.groups < 1 || hg_shape_elements(weights) == 0 || weights->dims[0] % c.groups != 0 ||
        x->dims[1] != c.groups * weights->dims[1])
        return hg_fail(at->err, HG_INVALID, "weights of shape %s in %" PRId64 " groups do not fit shape %s",
                       hg_shape_format(weights).text, c.groups, hg_shape_format(x).text);
    const hg_shape shape = hg_slide_output_shape(&c.slide, x->dims[0], weights->dims[0]);
    HG_TRY(hg_check_shape(at, &shape));
    c.outputs = weights->dims[0] / c.groups, c.channels = weights->dims[1];
    c.taps = hg_shape_product(weights, 2, weights->rank);
    c.input_pixels = hg_shape_product(x, 2, x->rank), c.output_pixels = hg_shape_product(&shape, 2, shape.rank);
    hg_host_call call = {convolve_outputs, &c, sizeof c, .units = hg_shape_elements(&shape),
                         .unit_cost = c.taps * (64 + 2 * c.channels)};
    HG_TRY(emit_centred(at, 0, 0, &call.in[0]));
    HG_TRY(emit_centred(at, 1, weights->rank - 1, &call.in[1]));
    at->kept_rows = 1;
    return hg_emit_host(at, &call, HG_I32, &shape, &at->out[0]);
}

static const char conv_attributes[] = "auto_pad:s dilations:I group:i kernel_shape:I pads:I strides:I";

/* Those with no `lower` are spelt out by models/passes/quantised/. */
static const hg_op ops[] = {
    {"MatMulInteger", {2, 4}, lower_matmul_integer, .flags = HG_OP_LAYER},
    {"ConvInteger", {2, 4}, lower_conv_integer, .attributes = conv_attributes},
    {"QLinearMatMul", .inputs = {8, 8}},
    {"QLinearConv", {8, 9}, .attributes = conv_attributes},
};

const hg_op_family hg_integer_ops = {ops, HG_COUNT(ops), "types and quantisation"};

static const char no_channels_last[] = "`channels_last`";

static const hg_op runtime_ops[] = {
    {"com.microsoft.QuantizeLinear", {2, 3}, .attributes = "axis:i"},
    {"com.microsoft.DequantizeLinear", {2, 3}, .attributes = "axis:i"},
    {"com.microsoft.QLinearAdd", .inputs = {2, 8}},
    {"com.microsoft.QLinearMul", .inputs = {2, 8}},
    {"com.microsoft.QLinearWhere", .inputs = {9, 9}},
    {"com.microsoft.QLinearConcat", {5, HG_OP_ANY}, .attributes = "axis:i"},
    {"com.microsoft.QLinearSigmoid", .inputs = {2, 5}},
    {"com.microsoft.QLinearLeakyRelu", {2, 5}, .attributes = "alpha:f"},
    {"com.microsoft.QLinearSoftmax", {2, 5}, .attributes = "axis:i opset:i"},
    {"com.microsoft.QLinearGlobalAveragePool", {5, 5}, .attributes = "channels_last:i", .limits = no_channels_last},
    {"com.microsoft.QLinearAveragePool",
     {2, 5},
     .attributes = "auto_pad:s ceil_mode:i channels_last:i count_include_pad:i kernel_shape:I pads:I strides:I",
     .limits = no_channels_last},
    {"com.microsoft.QGemm", {6, 9}, .attributes = "alpha:f transA:i transB:i"},
    {"com.microsoft.DynamicQuantizeMatMul", .inputs = {3, 5}},
    {"com.microsoft.MatMulIntegerToFloat", .inputs = {4, 7}},
    {"com.microsoft.DynamicQuantizeLSTM",
     {3, 12},
     .attributes =
         "activation_alpha:F activation_beta:F activations:S clip:f direction:s hidden_size:i input_forget:i"},
    {"com.microsoft.QAttention",
     {5, 9},
     .attributes = "do_rotary:i mask_filter_value:f num_heads:i past_present_share_buffer:i scale:f unidirectional:i"},
    {"com.microsoft.QEmbedLayerNormalization", {1, 18}, .attributes = "epsilon:f"},
    {"com.microsoft.MatMulNBits",
     {3, 6},
     .attributes = "K:i N:i accuracy_level:i bits:i block_size:i weight_prepacked:i",
     .limits = "`g_idx`, prepacked weights, weights that come at run time"},
    {"com.microsoft.MatMulBnb4", {3, 3}, .attributes = "K:i N:i block_size:i quant_type:i training_mode:i transB:i"},
    {"com.microsoft.GatherBlockQuantized",
     {3, 4},
     .attributes = "bits:i block_size:i gather_axis:i quantize_axis:i",
     .limits = "a table that comes at run time"},
};

const hg_op_family hg_quantised_runtime_ops = {runtime_ops, HG_COUNT(runtime_ops), "ONNX Runtime's"};
