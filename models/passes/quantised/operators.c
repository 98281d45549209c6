/* The operators of QOperator files and of dynamically quantised ones. */
#include "models/passes/quantised/parts.h"

hg_value_id hg_spell_f32(hg_editor *editor, hg_value_id x) {
    if (x == HG_NO_VALUE || (hg_edit_is_static(editor, x) && hg_edit_value(editor, x)->type == HG_F32)) return x;
    const int32_t producer = hg_edit_value(editor, x)->producer;
    if (producer >= 0 && hg_node_is(&editor->graph->nodes[producer], "DynamicQuantizeLinear") &&
        hg_node_has_output(&editor->graph->nodes[producer], 1) && editor->graph->nodes[producer].outputs[1] == x)
        return x;
    return hg_edit_apply(editor, "CastLike", x, hg_edit_real(editor, 0));
}

/* A vector of scales lies along `axis`. */
static hg_value_id dequantised(hg_editor *editor, const hg_node *node, hg_value_id x, hg_value_id scale,
                               hg_value_id zero, int64_t axis) {
    if (x == HG_NO_VALUE || scale == HG_NO_VALUE) hg_spell_refuse(editor, node, HG_INVALID, "an input is missing");
    hg_node draft = hg_edit_draft(editor, "DequantizeLinear", (hg_value_id[]){x, hg_spell_f32(editor, scale), zero}, 3);
    draft.operation = node->operation;
    hg_edit_set_int(editor, &draft, "axis", axis);
    hg_edit_set_int(editor, &draft, "broadcasts", true);
    return hg_edit_add(editor, &draft);
}

static hg_value_id from_inputs(hg_editor *editor, const hg_node *node, size_t x, size_t scale, size_t zero,
                               int64_t axis) {
    return dequantised(editor, node, hg_node_input(node, x), hg_node_input(node, scale), hg_node_input(node, zero),
                       axis);
}

/* Its scale and zero point follow it. */
static hg_value_id operand(hg_editor *editor, const hg_node *node, size_t index, int64_t axis) {
    return from_inputs(editor, node, index, index + 1, index + 2, axis);
}

/* Another operator, with the node's name and attributes. */
static hg_node on_reals(hg_editor *editor, const hg_node *node, const char *op, const hg_value_id *inputs,
                        size_t count) {
    hg_node draft = hg_edit_draft(editor, op, inputs, count);
    draft.name = node->name, draft.operation = node->operation;
    draft.attributes = node->attributes, draft.attribute_count = node->attribute_count;
    return draft;
}

/* The node becomes the quantising of `reals`. Without a zero point its integers are like those of input `model`. */
static void finish_quantised(hg_editor *editor, hg_node *node, hg_node reals, size_t scale, size_t model) {
    if (!hg_node_is_given(node, scale)) hg_spell_refuse(editor, node, HG_INVALID, "its output has no scale");
    hg_value_id inputs[] = {hg_edit_add(editor, &reals), hg_spell_f32(editor, hg_node_input(node, scale)),
                            hg_node_input(node, scale + 1)};
    if (inputs[HG_QUANTISED_ZERO] == HG_NO_VALUE)
        inputs[HG_QUANTISED_ZERO] = hg_spell_real_like(editor, 0, node->inputs[model]);
    hg_spell_finish(node, hg_edit_draft(editor, "QuantizeLinear", inputs, HG_COUNT(inputs)));
}

static void spell_unary(hg_editor *editor, hg_node *node, const char *op) {
    if (hg_node_int(node, "channels_last", 0))
        hg_spell_refuse(editor, node, HG_UNSUPPORTED, "channels_last is not supported");
    hg_node reals = on_reals(editor, node, op, (hg_value_id[]){operand(editor, node, 0, 1)}, 1);
    reals.opset = hg_node_int(node, "opset", 13) < 13 ? 11 : 13;
    if (!hg_node_attribute(node, "axis")) hg_edit_set_int(editor, &reals, "axis", -1);
    finish_quantised(editor, node, reals, 3, 0);
}

static void spell_binary(hg_editor *editor, hg_node *node, const char *op) {
    const hg_value_id a = operand(editor, node, 0, -2), b = operand(editor, node, 3, -1);
    finish_quantised(editor, node, on_reals(editor, node, op, (hg_value_id[]){a, b}, 2), 6, 0);
}

static void spell_where(hg_editor *editor, hg_node *node, const char *op) {
    const hg_value_id a = operand(editor, node, 1, 1), b = operand(editor, node, 4, 1);
    finish_quantised(editor, node, on_reals(editor, node, op, (hg_value_id[]){node->inputs[0], a, b}, 3), 7, 1);
}

static void spell_concat(hg_editor *editor, hg_node *node, const char *op) {
    const size_t count = (node->input_count - 2) / 3;
    if (node->input_count != 2 + 3 * count) hg_spell_refuse(editor, node, HG_INVALID, "its inputs are not in threes");
    hg_value_id *parts = hg_edit_array(editor, count, sizeof *parts);
    if (!parts) return;
    for (size_t i = 0; i < count; i++) parts[i] = operand(editor, node, 2 + 3 * i, 1);
    finish_quantised(editor, node, on_reals(editor, node, op, parts, count), 0, 2);
}

/* Such a bias counts in the product of both operands' scales. */
static hg_value_id real_bias(hg_editor *editor, const hg_node *node, size_t index, float alpha) {
    if (!hg_node_is_given(node, index)) return HG_NO_VALUE;
    hg_value_id unit = hg_edit_apply(editor, "Mul", hg_spell_f32(editor, node->inputs[1]), hg_edit_real(editor, alpha));
    unit = hg_edit_apply(editor, "Mul", unit, hg_spell_f32(editor, node->inputs[4]));
    return hg_edit_apply(editor, "Mul", hg_spell_f32(editor, node->inputs[index]), unit);
}

static void spell_conv(hg_editor *editor, hg_node *node, const char *op) {
    const hg_value_id x = operand(editor, node, 0, 1), weights = operand(editor, node, 3, 0);
    const hg_value_id inputs[] = {x, weights, real_bias(editor, node, 8, 1)};
    finish_quantised(editor, node, on_reals(editor, node, op, inputs, HG_COUNT(inputs)), 6, 0);
}

static void spell_gemm(hg_editor *editor, hg_node *node, const char *op) {
    enum { BIAS = 6, OUTPUT_SCALE };
    const hg_value_id a = operand(editor, node, 0, 0), b = operand(editor, node, 3, !hg_node_int(node, "transB", 0));
    const hg_value_id inputs[] = {a, b, real_bias(editor, node, BIAS, hg_node_float(node, "alpha", 1))};
    const hg_node gemm = on_reals(editor, node, op, inputs, HG_COUNT(inputs));
    if (hg_node_is_given(node, OUTPUT_SCALE))
        finish_quantised(editor, node, gemm, OUTPUT_SCALE, 0);
    else
        hg_spell_finish(node, gemm);
}

/* Its result has the type of the scales. */
static void finish_product(hg_editor *editor, hg_node *node, hg_node product, hg_value_id scale, hg_value_id bias) {
    if (!hg_edit_is_static(editor, scale) || hg_edit_value(editor, scale)->type != HG_F32)
        product = hg_edit_draft(editor, "CastLike", (hg_value_id[]){hg_edit_add(editor, &product), scale}, 2);
    if (bias != HG_NO_VALUE)
        product = hg_edit_draft(editor, "Add", (hg_value_id[]){hg_edit_add(editor, &product), bias}, 2);
    hg_spell_finish(node, product);
}

static void spell_dynamic_matmul(hg_editor *editor, hg_node *node, const char *op) {
    hg_node regrid = hg_edit_draft(editor, HG_OP_REGRID, node->inputs, 1);
    hg_set_grid(editor, &regrid, (hg_grid){.is_dynamic = true});
    const hg_value_id a = hg_edit_add(editor, &regrid), b = operand(editor, node, 1, -1);
    finish_product(editor, node, on_reals(editor, node, op, (hg_value_id[]){a, b}, 2), node->inputs[2],
                   hg_node_input(node, 4));
}

static void spell_matmul_to_float(hg_editor *editor, hg_node *node, const char *op) {
    const hg_value_id a = from_inputs(editor, node, 0, 2, 4, -2), b = from_inputs(editor, node, 1, 3, 5, -1);
    finish_product(editor, node, on_reals(editor, node, op, (hg_value_id[]){a, b}, 2), node->inputs[3],
                   hg_node_input(node, 6));
}

static void spell_attention(hg_editor *editor, hg_node *node, const char *op) {
    enum { X, WEIGHTS, BIAS, X_SCALE, WEIGHT_SCALE, MASK, X_ZERO, WEIGHT_ZERO, PAST };
    const hg_value_id x = from_inputs(editor, node, X, X_SCALE, X_ZERO, -1);
    const hg_value_id weights = from_inputs(editor, node, WEIGHTS, WEIGHT_SCALE, WEIGHT_ZERO, -1);
    const hg_value_id inputs[] = {x, weights, node->inputs[BIAS], hg_node_input(node, MASK), hg_node_input(node, PAST)};
    hg_edit_become(editor, node, op, inputs, HG_COUNT(inputs));
}

static void spell_embedding(hg_editor *editor, hg_node *node, const char *op) {
    enum { FIRST_TABLE = 2, MASK = 7, TO_SCALE = 6, TO_ZERO = 11 };
    hg_value_id inputs[MASK + 1];
    for (size_t i = 0; i < HG_COUNT(inputs); i++) {
        inputs[i] = hg_node_input(node, i);
        if (i >= FIRST_TABLE && i < MASK && inputs[i] != HG_NO_VALUE)
            inputs[i] = from_inputs(editor, node, i, i + TO_SCALE, i + TO_ZERO, 1);
    }
    hg_edit_become(editor, node, op, inputs, HG_COUNT(inputs));
}

/* Its weights are [directions, inputs, gates], with a scale to a direction or to a gate. Its inputs stay unrounded. */
static void spell_lstm(hg_editor *editor, hg_node *node, const char *op) {
    enum { WEIGHTS = 1, RECURRENT, SCALES = 8 };
    hg_value_id inputs[SCALES];
    for (size_t i = 0; i < SCALES; i++) inputs[i] = hg_node_input(node, i);
    for (size_t i = WEIGHTS; i <= RECURRENT; i++) {
        hg_value_id parameters[2];
        for (size_t is_zero = 0; is_zero < 2; is_zero++) {
            const hg_value_id given = hg_node_input(node, SCALES + 2 * (i - WEIGHTS) + is_zero);
            if (given == HG_NO_VALUE) hg_spell_refuse(editor, node, HG_INVALID, "an input is missing");
            parameters[is_zero] = hg_spell_reshape(editor, given, (hg_shape){3, {0, 1, -1}});
        }
        const hg_value_id reals = dequantised(editor, node, inputs[i], parameters[0], parameters[1], -1);
        inputs[i] = hg_spell_permute(editor, reals, (int64_t[]){0, 2, 1}, 3);
    }
    hg_edit_become(editor, node, op, inputs, SCALES);
}

static void rename_op(hg_editor *editor, hg_node *node, const char *op) {
    hg_edit_become(editor, node, op, node->inputs, node->input_count);
}

/* Whether `scale` can be that of the product's operand `index`: one number, or one for each column of a matrix. */
static bool scales_operand(const hg_editor *editor, const hg_node *product, size_t index, hg_value_id scale) {
    if (!hg_edit_is_static(editor, scale)) {
        const hg_node *quantiser = hg_edit_producer(editor, product->inputs[index], "DynamicQuantizeLinear");
        return quantiser && quantiser->output_count > 1 && quantiser->outputs[1] == scale;
    }
    const hg_value *value = hg_edit_value(editor, scale), *matrix = hg_edit_value(editor, product->inputs[index]);
    if (value->type != HG_F32 || value->shape.rank > 1) return false;
    return hg_shape_elements(&value->shape) == 1 ||
           (index == 1 && hg_node_is(product, "MatMulInteger") && matrix->is_static && matrix->shape.rank == 2 &&
            matrix->shape.dims[1] == value->shape.dims[0]);
}

/* An integer product, cast, times the product of its operands' scales. */
static bool fuse_scaled_product(hg_editor *editor, hg_node *node, hg_value_id sums, hg_value_id factor) {
    const hg_node *cast = hg_edit_sole_producer(editor, sums, "Cast"),
                  *scales = hg_edit_producer(editor, factor, "Mul");
    const hg_node *found = cast && scales ? hg_edit_sole_producer(editor, cast->inputs[0], NULL) : NULL;
    const bool is_conv = found && hg_node_is(found, "ConvInteger");
    if (!found || !(is_conv || hg_node_is(found, "MatMulInteger"))) return false;
    const hg_node product = *found;
    const bool is_swapped = !scales_operand(editor, &product, 0, scales->inputs[0]) ||
                            !scales_operand(editor, &product, 1, scales->inputs[1]);
    const hg_value_id scale[] = {scales->inputs[is_swapped], scales->inputs[!is_swapped]};
    if (!scales_operand(editor, &product, 0, scale[0]) || !scales_operand(editor, &product, 1, scale[1])) return false;
    const int64_t axes[] = {is_conv ? 1 : -2, is_conv ? 0 : -1};
    hg_value_id inputs[2];
    for (size_t i = 0; i < 2; i++)
        inputs[i] = dequantised(editor, &product, product.inputs[i], scale[i], hg_node_input(&product, i + 2), axes[i]);
    hg_spell_finish(node, on_reals(editor, &product, is_conv ? "Conv" : "MatMul", inputs, 2));
    return true;
}

void hg_spell_quantised_op(hg_editor *editor, hg_node *node) {
    static const struct {
        const char *name, *on_reals;
        void (*spell)(hg_editor *editor, hg_node *node, const char *op);
    } ways[] = {
        {"QLinearMatMul", "MatMul", spell_binary},
        {"QLinearConv", "Conv", spell_conv},
        {"com.microsoft.QuantizeLinear", "QuantizeLinear", rename_op},
        {"com.microsoft.DequantizeLinear", "DequantizeLinear", rename_op},
        {"com.microsoft.QLinearAdd", "Add", spell_binary},
        {"com.microsoft.QLinearMul", "Mul", spell_binary},
        {"com.microsoft.QLinearWhere", "Where", spell_where},
        {"com.microsoft.QLinearConcat", "Concat", spell_concat},
        {"com.microsoft.QLinearSigmoid", "Sigmoid", spell_unary},
        {"com.microsoft.QLinearLeakyRelu", "LeakyRelu", spell_unary},
        {"com.microsoft.QLinearSoftmax", "Softmax", spell_unary},
        {"com.microsoft.QLinearGlobalAveragePool", "GlobalAveragePool", spell_unary},
        {"com.microsoft.QLinearAveragePool", "AveragePool", spell_unary},
        {"com.microsoft.QGemm", "Gemm", spell_gemm},
        {"com.microsoft.DynamicQuantizeMatMul", "MatMul", spell_dynamic_matmul},
        {"com.microsoft.MatMulIntegerToFloat", "MatMul", spell_matmul_to_float},
        {"com.microsoft.DynamicQuantizeLSTM", "LSTM", spell_lstm},
        {"com.microsoft.QAttention", "com.microsoft.Attention", spell_attention},
        {"com.microsoft.QEmbedLayerNormalization", "com.microsoft.EmbedLayerNormalization", spell_embedding},
    };
    if (hg_node_is(node, "Mul") && !fuse_scaled_product(editor, node, node->inputs[0], node->inputs[1]))
        fuse_scaled_product(editor, node, node->inputs[1], node->inputs[0]);
    if (editor->status != HG_OK || node->op->lower) return;
    if (hg_node_is(node, "com.microsoft.MatMulNBits"))
        hg_spell_packed_matmul(editor, node);
    else if (hg_node_is(node, "com.microsoft.GatherBlockQuantized"))
        hg_spell_packed_gather(editor, node);
    else if (hg_node_is(node, "com.microsoft.MatMulBnb4"))
        hg_spell_levelled_matmul(editor, node);
    for (size_t i = 0; i < HG_COUNT(ways) && editor->status == HG_OK; i++)
        if (hg_node_is(node, ways[i].name)) ways[i].spell(editor, node, ways[i].on_reals);
}
