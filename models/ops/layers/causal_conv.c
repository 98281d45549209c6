/* A depthwise step over the past and the input, end to end. */
#include <inttypes.h>
#include <string.h>

#include "models/bind/chain.h"
#include "models/ops/matmul.h"
#include "models/ops/op.h"
#include "models/ops/window.h"

enum { X, WEIGHTS, BIAS, PAST };

static hg_status read_activation(hg_lowering *at, hg_function *out) {
    const char *name = hg_node_text(at->node, "activation", "none");
    *out = strcmp(name, "silu") == 0 || strcmp(name, "swish") == 0 ? HG_FN_SILU : HG_FN_IDENTITY;
    if (*out == HG_FN_SILU || strcmp(name, "none") == 0) return HG_OK;
    return hg_fail(at->err, HG_INVALID, "there is no activation \"%s\"", name);
}

static hg_status join_past(hg_lowering *at, int64_t kept, hg_view *out) {
    const int64_t *dims = at->in[X].shape.dims;
    const hg_shape shape = {3, {dims[0], dims[1], kept}};
    hg_view past = at->in[PAST];
    HG_TRY(past.buffer ? hg_check_has_shape(at, PAST, "past_state", shape)
                       : hg_new_filled(at, HG_F32, 0, &shape, &past));
    HG_TRY(hg_new_view(at, HG_F32, &(hg_shape){3, {dims[0], dims[1], kept + dims[2]}}, hg_order_channels_last(3), out));
    const hg_view head = hg_view_slice(out, 2, 0, kept, 1), tail = hg_view_slice(out, 2, kept, dims[2], 1);
    HG_TRY(hg_emit_copy_into(at, &past, &head));
    return hg_emit_copy_into(at, &at->in[X], &tail);
}

static hg_status lower_causal_conv(hg_lowering *at) {
    for (int i = X; i <= WEIGHTS; i++) HG_TRY(hg_check_rank(at, i, 3, 3));
    const hg_shape *x = &at->in[X].shape;
    hg_slide slide;
    HG_TRY(hg_slide_read(at, 1, at->in[WEIGHTS].shape.dims + 2, &slide));
    slide.dilation[0] = hg_node_int(at->node, "dilation", 1);
    HG_TRY(hg_slide_check(at, "dilation", slide.dilation[0], 1));
    HG_TRY(hg_check_has_shape(at, WEIGHTS, "the weight", (hg_shape){3, {x->dims[1], 1, slide.kernel[0]}}));
    if (at->in[BIAS].buffer) HG_TRY(hg_check_has_shape(at, BIAS, "the bias", (hg_shape){1, {x->dims[1]}}));
    const int64_t kept = (slide.kernel[0] - 1) * slide.dilation[0];
    slide.input[0] = kept + x->dims[2];
    slide.output[0] = x->dims[2];
    hg_traced conv = {
        .step = {HG_STEP_DEPTHWISE, .depthwise = {hg_slide_window(&slide, x->dims[0]), .channels = x->dims[1]}}};
    hg_view *joined = &conv.in[HG_DEPTHWISE_X];
    HG_TRY(read_activation(at, &conv.step.depthwise.activation));
    HG_TRY(join_past(at, kept, joined));
    for (int i = WEIGHTS; i <= BIAS && at->in[i].buffer; i++) {
        hg_view *parameter = &conv.in[i == BIAS ? HG_DEPTHWISE_BIAS : HG_DEPTHWISE_WEIGHTS];
        HG_TRY(hg_emit_f32(at, i, parameter));
        HG_TRY(hg_emit_dense(at, parameter, i == BIAS ? hg_order_row_major() : (hg_order){{2, 1, 0}}, parameter));
    }
    HG_TRY(hg_new_view(at, HG_F32, x, hg_order_channels_last(3), &conv.out));
    HG_TRY(hg_emit(at, &conv));
    HG_TRY(hg_emit_cast(at, &conv.out, hg_view_type(&at->in[X]), &at->out[0]));
    at->kept_rows = hg_input_bit(X) | hg_input_bit(PAST);
    if (!hg_node_has_output(at->node, 1)) return HG_OK;
    const hg_view present = hg_view_slice(joined, 2, x->dims[2], kept, 1);
    return hg_emit_cast(at, &present, hg_view_type(&at->in[X]), &at->out[1]);
}

static const hg_op ops[] = {
    {"CausalConvWithState",
     {2, 4},
     lower_causal_conv,
     "activation:s dilation:i",
     .flags = HG_OP_LAYER,
     .limits = "FP64"},
};

const hg_op_family hg_causal_conv_ops = {ops, HG_COUNT(ops), "layers"};
