/* One direction of an RNN, a GRU or an LSTM, as models/passes/layers/recurrent.c leaves it. Its inputs are a recurrence
 * step's. The weights, [size, gates * size], and the bias are its own; the others still hold all directions. */
#include <inttypes.h>
#include <math.h>
#include <strings.h>

#include "models/bind/chain.h"
#include "models/ops/matmul.h"
#include "models/ops/op.h"

/* In the table below, these stand for the function's parameters. */
enum { ALPHA = -2, BETA = -3, SCALAR = -1, FIRST_X = 0 };

typedef struct {
    const char *name;
    int parameter_count;
    float defaults[2];
    hg_gate_function function;
} activation;

static const activation activations[] = {
    {"Relu", .function = {1, {{HG_FN_RELU, .input = SCALAR}}}},
    {"Tanh", .function = {1, {{HG_FN_TANH, .input = SCALAR}}}},
    {"Sigmoid", .function = {1, {{HG_FN_SIGMOID, .input = SCALAR}}}},
    {"Softplus", .function = {1, {{HG_FN_SOFTPLUS, .input = SCALAR}}}},
    {"Softsign", .function = {3,
                              {{HG_FN_ABS, .input = SCALAR},
                               {HG_FN_ADD, SCALAR, .scalar = 1},
                               {HG_FN_DIV, FIRST_X, .is_swapped = true}}}},
    {"Affine", 2, {1, 0}, {2, {{HG_FN_MUL, .input = ALPHA}, {HG_FN_ADD, .input = BETA}}}},
    {"LeakyRelu", 1, {0.01f}, {1, {{HG_FN_PRELU, .input = ALPHA}}}},
    {"Elu", 1, {1}, {1, {{HG_FN_ELU, .input = ALPHA}}}},
    {"ThresholdedRelu", 1, {1}, {2, {{HG_FN_LESS, ALPHA, .is_swapped = true}, {HG_FN_MUL, .input = FIRST_X}}}},
    {"ScaledTanh",
     2,
     {1, 1},
     {3, {{HG_FN_MUL, .input = BETA}, {HG_FN_TANH, .input = SCALAR}, {HG_FN_MUL, .input = ALPHA}}}},
    {"HardSigmoid",
     2,
     {0.2f, 0.5f},
     {4,
      {{HG_FN_MUL, .input = ALPHA},
       {HG_FN_ADD, .input = BETA},
       {HG_FN_MAX, .input = SCALAR},
       {HG_FN_MIN, SCALAR, .scalar = 1}}}},
};

/* Only the functions that have a parameter use up an entry of its list. `used` counts them. */
static hg_status read_function(hg_lowering *at, const char *name, size_t used[2], hg_gate_function *out) {
    const activation *a = activations;
    while (a < activations + HG_COUNT(activations) && strcasecmp(a->name, name) != 0) a++;
    if (a == activations + HG_COUNT(activations))
        return hg_fail(at->err, HG_INVALID, "there is no activation \"%s\"", name);
    float parameters[2] = {0};
    for (int i = 0; i < a->parameter_count; i++) {
        const hg_attribute *list = hg_node_attribute(at->node, i ? "activation_beta" : "activation_alpha");
        parameters[i] = list && used[i] < list->count ? list->floats[used[i]++] : a->defaults[i];
    }
    *out = a->function;
    for (hg_link *link = out->links; link < out->links + out->link_count; link++)
        if (link->input < SCALAR) link->scalar = parameters[link->input == BETA], link->input = SCALAR;
    return HG_OK;
}

static hg_status read_functions(hg_lowering *at, int64_t direction, int64_t directions, hg_recurrence_step *r) {
    const int64_t count = r->cell == HG_RECURRENT_LSTM ? 3 : r->cell == HG_RECURRENT_GRU ? 2 : 1;
    const hg_attribute *names = hg_node_attribute(at->node, "activations");
    if (names && (int64_t)names->count < count * directions)
        return hg_fail(at->err, HG_INVALID, "activations has %zu entries; expected %" PRId64, names->count,
                       count * directions);
    size_t used[2] = {0};
    for (int64_t i = 0; i < (direction + 1) * count; i++) {
        const char *usual = i % count == 0 && count > 1 ? "Sigmoid" : "Tanh";
        HG_TRY(read_function(at, names ? names->texts[i] : usual, used, &r->functions[i % count]));
    }
    return HG_OK;
}

typedef struct {
    int64_t direction, directions;
    bool is_batch_first;
} setting;

/* Checks an optional input, takes its entry along `axis` if that is not -1, and makes it dense. */
static hg_status take(hg_lowering *at, const setting *s, int input, const char *name, hg_shape shape, int axis,
                      hg_traced *step) {
    if (!at->in[input].buffer) return HG_OK;
    HG_TRY(hg_check_has_shape(at, input, name, shape));
    hg_view *out = &step->in[input];
    *out = axis < 0 ? at->in[input] : hg_view_slice(&at->in[input], axis, s->direction, 1, 1);
    HG_TRY(hg_emit_cast(at, out, input == HG_RECURRENCE_LENGTHS ? HG_I64 : HG_F32, out));
    return hg_emit_dense(at, out, hg_order_row_major(), out);
}

static hg_status take_inputs(hg_lowering *at, const setting *s, hg_traced *step) {
    const hg_recurrence_step *r = &step->step.recurrence;
    const int64_t width = hg_gate_count(r->cell) * r->size;
    const hg_shape state = {
        3, {s->is_batch_first ? r->rows : s->directions, s->is_batch_first ? s->directions : r->rows, r->size}};
    HG_TRY(take(at, s, HG_RECURRENCE_LENGTHS, "sequence_lens", (hg_shape){1, {r->rows}}, -1, step));
    HG_TRY(take(at, s, HG_RECURRENCE_HIDDEN, "initial_h", state, s->is_batch_first, step));
    HG_TRY(take(at, s, HG_RECURRENCE_CELL, "initial_c", state, s->is_batch_first, step));
    HG_TRY(take(at, s, HG_RECURRENCE_PEEPHOLES, "P", (hg_shape){2, {s->directions, 3 * r->size}}, 0, step));
    if (step->is_packed) return HG_OK;
    HG_TRY(take(at, s, HG_RECURRENCE_BIAS, "a half of B", (hg_shape){1, {width}}, -1, step));
    hg_view *weights = &step->in[HG_RECURRENCE_WEIGHTS];
    HG_TRY(hg_emit_cast(at, &at->in[HG_RECURRENCE_WEIGHTS], HG_F32, weights));
    return hg_emit_dense(at, weights, (hg_order){{1, 0}}, weights);
}

static hg_status describe_step(hg_lowering *at, const setting *s, hg_traced *step) {
    HG_TRY(hg_check_rank(at, HG_RECURRENCE_X, 3, 3));
    HG_TRY(hg_check_rank(at, HG_RECURRENCE_WEIGHTS, 2, 2));
    hg_view *x = &step->in[HG_RECURRENCE_X];
    HG_TRY(hg_emit_f32(at, HG_RECURRENCE_X, x));
    HG_TRY(hg_emit_rows(at, x, x));
    if (s->is_batch_first) *x = hg_view_permute(x, (hg_order){{1, 0, 2}});
    const int64_t *weights = at->in[HG_RECURRENCE_WEIGHTS].shape.dims;
    hg_recurrence_step *r = &step->step.recurrence;
    *r = (hg_recurrence_step){(hg_recurrent_cell)hg_node_int(at->node, "cell", 0),
                              x->shape.dims[0],
                              x->shape.dims[1],
                              weights[0],
                              .clip = hg_node_float(at->node, "clip", INFINITY),
                              .is_reversed = hg_node_int(at->node, "is_reversed", 0),
                              .couples_gates = hg_node_int(at->node, "input_forget", 0),
                              .resets_product = hg_node_int(at->node, "linear_before_reset", 0)};
    const int64_t size = hg_node_int(at->node, "hidden_size", r->size);
    if (size != r->size || size == 0 || weights[1] != hg_gate_count(r->cell) * size ||
        x->shape.dims[2] != s->directions * weights[1])
        return hg_fail(at->err, HG_INVALID, "W and R do not fit a hidden_size of %" PRId64 " in %" PRId64 " directions",
                       size, s->directions);
    if (!(r->clip > 0)) return hg_fail(at->err, HG_INVALID, "clip is %g; expected more than 0", r->clip);
    *x = hg_view_slice(x, 2, s->direction * weights[1], weights[1], 1);
    return read_functions(at, s->direction, s->directions, r);
}

static hg_status lower_recurrence(hg_lowering *at) {
    const setting s = {hg_node_int(at->node, "index", 0), hg_node_int(at->node, "directions", 1),
                       hg_node_int(at->node, "layout", 0)};
    hg_traced step = {.step.kind = HG_STEP_RECURRENCE, .is_packed = at->node->is_packed};
    const hg_recurrence_step *r = &step.step.recurrence;
    HG_TRY(describe_step(at, &s, &step));
    HG_TRY(take_inputs(at, &s, &step));
    const hg_shape shape = {4, {r->length + 2, 1, r->rows, r->size}};
    HG_TRY(r->length ? hg_new_view(at, HG_F32, &shape, hg_order_row_major(), &step.out)
                     : hg_new_filled(at, HG_F32, 0, &shape, &step.out));
    if (r->length) HG_TRY(hg_emit(at, &step));
    for (size_t i = 0; i < at->node->output_count; i++) {
        hg_view *out = &at->out[i];
        *out = hg_view_slice(&step.out, 0, i ? r->length + (int64_t)i - 1 : 0, i ? 1 : r->length, 1);
        if (s.is_batch_first) *out = hg_view_permute(out, (hg_order){{2, 0, 1, 3}});
        if (i) *out = hg_view_drop_axes(out, 1u << s.is_batch_first);
        HG_TRY(hg_emit_cast(at, out, hg_view_type(&at->in[HG_RECURRENCE_X]), out));
    }
    if (s.is_batch_first)
        at->kept_rows = hg_input_bit(HG_RECURRENCE_X) | hg_input_bit(HG_RECURRENCE_LENGTHS) |
                        hg_input_bit(HG_RECURRENCE_HIDDEN) | hg_input_bit(HG_RECURRENCE_CELL);
    return HG_OK;
}

#define SHARED_ATTRIBUTES "activation_alpha:F activation_beta:F activations:S clip:f direction:s hidden_size:i layout:i"

static const hg_op ops[] = {
    {"RNN", {3, 6}, .attributes = SHARED_ATTRIBUTES, .variant = HG_RECURRENT_PLAIN, .limits = "FP64"},
    {"GRU",
     {3, 6},
     .attributes = SHARED_ATTRIBUTES " linear_before_reset:i",
     .variant = HG_RECURRENT_GRU,
     .limits = "FP64"},
    {"LSTM", {3, 8}, .attributes = SHARED_ATTRIBUTES " input_forget:i", .variant = HG_RECURRENT_LSTM, .limits = "FP64"},
    {"Recurrence",
     {2, HG_STEP_INPUTS},
     lower_recurrence,
     .flags = HG_OP_LAYER | HG_OP_ON_CPU | HG_OP_INTERNAL,
     .can_pack = hg_can_pack_linear,
     .describe_weights = hg_describe_linear},
};

const hg_op_family hg_recurrent_ops = {ops, HG_COUNT(ops), "layers"};
