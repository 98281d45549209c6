/* Rules that change a layer's weights. They only add static nodes; the arithmetic waits until weights are packed. */
#include "models/passes/quantised/quantised.h"
#include "models/passes/rules.h"

static bool is_static_real(const hg_editor *editor, hg_value_id id) {
    if (!hg_edit_is_static(editor, id)) return false;
    const hg_value *value = hg_edit_value(editor, id);
    return hg_type_is_float(value->type) && value->type != HG_F64 && hg_shape_elements(&value->shape) > 0;
}

static hg_value_id as_f32(hg_editor *editor, hg_value_id id) {
    if (id == HG_NO_VALUE || hg_edit_value(editor, id)->type == HG_F32) return id;
    return hg_edit_apply(editor, "CastLike", id, hg_edit_real(editor, 0));
}

/* Whether it holds one number, or one for each of `channels` along the axis that `trailing` others follow. */
static bool is_per_channel(const hg_editor *editor, hg_value_id id, int64_t channels, int trailing, int most_rank) {
    if (!is_static_real(editor, id)) return false;
    const hg_shape *shape = &hg_edit_value(editor, id)->shape;
    int64_t count = hg_shape_elements(shape);
    int axis = shape->rank - 1 - trailing;
    return shape->rank <= most_rank && (count == 1 || (count == channels && axis >= 0 && shape->dims[axis] == count));
}

static hg_value_id as_vector(hg_editor *editor, hg_value_id id, int64_t channels) {
    hg_value_id flat = hg_edit_apply(editor, "Reshape", as_f32(editor, id), hg_edit_ints(editor, (int64_t[]){-1}, 1));
    return hg_edit_apply(editor, "Expand", flat, hg_edit_ints(editor, &channels, 1));
}

static hg_value_id times(hg_editor *editor, hg_value_id id, float factor) {
    return factor == 1 ? id : hg_edit_apply(editor, "Mul", as_f32(editor, id), hg_edit_real(editor, factor));
}

void hg_find_linear(hg_editor *editor, hg_node *node) {
    bool is_gemm = hg_node_is(node, "Gemm");
    if (!(is_gemm || hg_node_is(node, "MatMul")) || !is_static_real(editor, node->inputs[1])) return;
    hg_shape shape = hg_edit_value(editor, node->inputs[1])->shape;
    /* A product of two static values is itself static, and so is no layer. */
    if (shape.rank != 2 || hg_edit_is_static(editor, node->inputs[0])) return;
    bool is_transposed = hg_node_int(node, "transB", 0);
    int64_t outputs = shape.dims[!is_transposed];
    float beta = hg_node_float(node, "beta", 1);
    hg_value_id inputs[] = {node->inputs[0], node->inputs[1], HG_NO_VALUE};
    hg_value_id addend = beta != 0 ? hg_node_input(node, 2) : HG_NO_VALUE;
    if (hg_node_int(node, "transA", 0)) inputs[0] = hg_edit_apply(editor, "TransposeMatrices", inputs[0], HG_NO_VALUE);
    if (is_transposed) inputs[1] = hg_edit_apply(editor, "Transpose", inputs[1], HG_NO_VALUE);
    inputs[1] = times(editor, inputs[1], hg_node_float(node, "alpha", 1));
    if (is_per_channel(editor, addend, outputs, 0, 2)) {
        inputs[2] = times(editor, as_vector(editor, addend, outputs), beta);
    } else if (addend != HG_NO_VALUE) {
        hg_node product = hg_edit_draft(editor, "Linear", inputs, 2);
        product.operation = node->operation;
        hg_keep_integers(editor, &product);
        hg_value_id terms[] = {hg_edit_add(editor, &product), addend};
        hg_value_id factor = beta == 1 ? HG_NO_VALUE : hg_edit_real(editor, beta);
        if (beta != 1)
            terms[1] = hg_edit_apply(editor, "Mul", addend, hg_edit_apply(editor, "CastLike", factor, addend));
        hg_edit_become(editor, node, "Add", terms, 2);
        return;
    }
    hg_edit_become(editor, node, "Linear", inputs, 3);
}

/* A Linear or a Conv with static weights, on its way to new ones. */
typedef struct {
    hg_node node;
    hg_value_id inputs[4]; /* only a NormalisedConv has the last */
    int64_t channels;
    int trailing; /* how many axes of its output follow the channels' */
} layer;

static bool find_layer(const hg_editor *editor, hg_value_id id, layer *out) {
    const hg_node *node = hg_edit_sole_producer(editor, id, NULL);
    bool is_conv = node && (hg_node_is(node, "Conv") || hg_node_is(node, "NormalisedConv"));
    if (!(is_conv || (node && hg_node_is(node, "Linear"))) || !is_static_real(editor, node->inputs[1])) return false;
    const hg_shape *weights = &hg_edit_value(editor, node->inputs[1])->shape;
    if (is_conv && weights->rank < 3) return false;
    hg_value_id bias = hg_node_input(node, 2);
    *out = (layer){*node,
                   {node->inputs[0], node->inputs[1], bias, hg_node_input(node, 3)},
                   weights->dims[!is_conv],
                   weights->rank - 2};
    return bias == HG_NO_VALUE || (is_static_real(editor, bias) && hg_shape_equal(&hg_edit_value(editor, bias)->shape,
                                                                                  &(hg_shape){1, {out->channels}}));
}

/* `op` is Mul or Div, and `factors` a vector. */
static void scale_layer(hg_editor *editor, layer *l, const char *op, hg_value_id factors) {
    int64_t dims[HG_MAX_RANK] = {l->channels, 1, 1, 1, 1, 1, 1, 1};
    hg_value_id shaped = factors;
    if (l->trailing > 0)
        shaped = hg_edit_apply(editor, "Reshape", factors, hg_edit_ints(editor, dims, l->trailing + 2));
    const hg_value_id scaled = hg_scaled_apply(editor, op, l->inputs[1], factors);
    l->inputs[1] = scaled != HG_NO_VALUE ? scaled : hg_edit_apply(editor, op, as_f32(editor, l->inputs[1]), shaped);
    if (l->inputs[2] != HG_NO_VALUE) l->inputs[2] = hg_edit_apply(editor, op, as_f32(editor, l->inputs[2]), factors);
}

/* `op` is Add or Sub, and `terms` a vector. */
static void shift_layer(hg_editor *editor, layer *l, const char *op, hg_value_id terms) {
    hg_value_id bias = l->inputs[2] == HG_NO_VALUE ? hg_edit_real(editor, 0) : as_f32(editor, l->inputs[2]);
    l->inputs[2] = hg_edit_apply(editor, op, bias, terms);
}

static void become_layer(hg_editor *editor, hg_node *node, layer *l) {
    l->node.outputs = node->outputs;
    l->node.output_count = node->output_count;
    *node = l->node;
    hg_edit_become(editor, node, node->op->name, l->inputs, hg_max((int64_t)node->input_count, 3));
}

static void fold_batch_norm(hg_editor *editor, hg_node *node) {
    enum { SCALE, SHIFT, MEAN, VARIANCE, COUNT };
    layer l;
    if (node->output_count > 1 || hg_node_int(node, "training_mode", 0) || !find_layer(editor, node->inputs[0], &l) ||
        l.trailing == 0)
        return;
    hg_value_id vectors[COUNT];
    for (int i = 0; i < COUNT; i++)
        if (!is_per_channel(editor, node->inputs[1 + i], l.channels, 0, 1)) return;
    for (int i = 0; i < COUNT; i++) vectors[i] = as_vector(editor, node->inputs[1 + i], l.channels);
    hg_value_id epsilon = hg_edit_real(editor, hg_node_float(node, "epsilon", 1e-5f));
    hg_value_id spread =
        hg_edit_apply(editor, "Sqrt", hg_edit_apply(editor, "Add", vectors[VARIANCE], epsilon), HG_NO_VALUE);
    shift_layer(editor, &l, "Sub", vectors[MEAN]);
    scale_layer(editor, &l, "Mul", hg_edit_apply(editor, "Div", vectors[SCALE], spread));
    shift_layer(editor, &l, "Add", vectors[SHIFT]);
    become_layer(editor, node, &l);
}

void hg_fold_into_layer(hg_editor *editor, hg_node *node) {
    if (hg_node_is(node, "BatchNormalization")) fold_batch_norm(editor, node);
    bool commutes = hg_node_is(node, "Add") || hg_node_is(node, "Mul");
    bool scales = hg_node_is(node, "Mul") || hg_node_is(node, "Div");
    if (!commutes && !scales && !hg_node_is(node, "Sub")) return;
    bool is_constant_first = commutes && hg_edit_is_static(editor, node->inputs[0]);
    hg_value_id constant = node->inputs[!is_constant_first];
    layer l;
    /* A constant of a higher rank than the layer's output would add axes to it. A Linear's may have just one. */
    if (!find_layer(editor, node->inputs[is_constant_first], &l) ||
        !is_per_channel(editor, constant, l.channels, l.trailing, l.trailing ? l.trailing + 2 : 1))
        return;
    (scales ? scale_layer : shift_layer)(editor, &l, node->op->name, as_vector(editor, constant, l.channels));
    become_layer(editor, node, &l);
}

void hg_arrange_depthwise(hg_editor *editor, hg_node *node) {
    if (!hg_node_is(node, "Conv") || !is_static_real(editor, node->inputs[1])) return;
    const hg_shape shape = hg_edit_value(editor, node->inputs[1])->shape;
    if (shape.rank < 3 || shape.rank > 4 || node->op->can_pack(node, &shape)) return;
    int64_t order[HG_MAX_RANK];
    for (int i = 0; i < shape.rank; i++) order[i] = (i + 1) % shape.rank;
    hg_node transpose = hg_edit_draft(editor, "Transpose", (hg_value_id[]){as_f32(editor, node->inputs[1])}, 1);
    hg_edit_set_ints(editor, &transpose, "perm", order, shape.rank);
    hg_value_id inputs[] = {node->inputs[0], hg_edit_add(editor, &transpose), hg_node_input(node, 2)};
    if (is_static_real(editor, inputs[2])) inputs[2] = as_f32(editor, inputs[2]);
    hg_edit_become(editor, node, "DepthwiseConv", inputs, 3);
}
