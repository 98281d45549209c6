/* Spells out ONNX Runtime's fused operators in our own, so that the later rules and the recogniser need not know them.
 * Here are its layers and activations. */
#include "models/passes/runtime/runtime.h"

#include <stdio.h>
#include <string.h>

#include "models/ops/runtime.h"
#include "models/passes/rules.h"

static void expand_gelu(hg_editor *editor, hg_node *node) {
    const hg_value_id x = hg_spell_sum(editor, node->inputs[0], hg_node_input(node, 1));
    if (node->op->variant) hg_edit_set_text(editor, node, "approximate", "tanh");
    hg_edit_become(editor, node, "Gelu", &x, 1);
}

static void expand_quick_gelu(hg_editor *editor, hg_node *node) {
    hg_edit_set_float(editor, node, "alpha", hg_node_float(node, "alpha", 1.702f));
    hg_edit_become(editor, node, "Swish", node->inputs, 1);
}

static void expand_product_gelu(hg_editor *editor, hg_node *node) {
    const hg_value_id product = hg_edit_apply(editor, "MatMul", node->inputs[0], node->inputs[1]);
    const hg_value_id x = hg_spell_sum(editor, product, hg_node_input(node, 2));
    hg_edit_set_text(editor, node, "approximate", "tanh");
    hg_edit_become(editor, node, "Gelu", &x, 1);
}

static void expand_split_gelu(hg_editor *editor, hg_node *node) {
    const hg_value_id x = hg_spell_sum(editor, node->inputs[0], node->inputs[1]);
    hg_value_id halves[2] = {0};
    hg_spell_split(editor, x, -1, NULL, halves, HG_COUNT(halves));
    halves[1] = hg_spell_unary(editor, "Gelu", halves[1]);
    hg_edit_become(editor, node, "Mul", halves, 2);
}

static void expand_bias_add(hg_editor *editor, hg_node *node) {
    const hg_value_id terms[] = {hg_spell_sum(editor, node->inputs[0], node->inputs[1]), node->inputs[2]};
    hg_edit_become(editor, node, "Add", terms, 2);
}

static void expand_matmul(hg_editor *editor, hg_node *node) {
    static const char *const batch_flags[] = {"transBatchA", "transBatchB"}, *const flags[] = {"transA", "transB"};
    hg_value_id operands[] = {node->inputs[0], node->inputs[1]};
    for (int i = 0; i < 2; i++) {
        if (hg_node_int(node, batch_flags[i], 0))
            operands[i] = hg_spell_unary(editor, HG_OP_TRANSPOSE_BATCH, operands[i]);
        if (hg_node_int(node, flags[i], 0)) operands[i] = hg_spell_unary(editor, "TransposeMatrices", operands[i]);
    }
    const float alpha = hg_node_float(node, "alpha", 1);
    if (alpha != 1 && hg_edit_is_static(editor, operands[1])) {
        const hg_value_id factor = hg_edit_real(editor, alpha);
        operands[1] = hg_edit_apply(editor, "Mul", hg_edit_apply(editor, "CastLike", operands[1], factor), factor);
    }
    hg_node result = hg_edit_draft(editor, "MatMul", operands, 2);
    if (alpha != 1 && !hg_edit_is_static(editor, operands[1])) {
        result = hg_edit_draft(editor, HG_OP_TIMES_FACTOR, (hg_value_id[]){hg_edit_add(editor, &result)}, 1);
        hg_edit_set_float(editor, &result, "factor", alpha);
    }
    hg_spell_finish(node, result);
}

/* The operator `op` with the node's own attributes. */
static hg_value_id bare_layer(hg_editor *editor, const hg_node *node, const char *op, const hg_value_id *inputs) {
    hg_node layer = hg_edit_draft(editor, op, inputs, hg_min((int64_t)node->input_count, 3));
    layer.attributes = node->attributes;
    layer.attribute_count = node->attribute_count;
    return hg_edit_add(editor, &layer);
}

static void become_activation(hg_editor *editor, hg_node *node, hg_value_id x) {
    static const struct {
        const char *op, *parameters[2];
    } activations[] = {
        {.op = "Identity"},       {.op = "Relu"},
        {.op = "Tanh"},           {.op = "Sigmoid"},
        {.op = "Softplus"},       {.op = "Softsign"},
        {.op = "HardSwish"},      {"Elu", {"alpha"}},
        {"LeakyRelu", {"alpha"}}, {"Selu", {"alpha", "gamma"}},
        {"Clip", {"min", "max"}}, {"HardSigmoid", {"alpha", "beta"}},
    };
    const char *name = hg_node_text(node, "activation", "Identity");
    const hg_attribute *listed = hg_node_attribute(node, "activation_params");
    for (size_t a = 0; a < HG_COUNT(activations); a++) {
        if (strcmp(name, activations[a].op) != 0) continue;
        hg_node draft = hg_edit_draft(editor, activations[a].op, &x, 1);
        for (size_t i = 0; i < 2 && activations[a].parameters[i]; i++) {
            char own[32];
            snprintf(own, sizeof own, "activation_%s", activations[a].parameters[i]);
            const hg_attribute *named = hg_node_attribute(node, own);
            const float *value = named ? named->floats : listed && i < listed->count ? listed->floats + i : NULL;
            if (value) hg_edit_set_float(editor, &draft, activations[a].parameters[i], *value);
        }
        hg_spell_finish(node, draft);
        return;
    }
    hg_spell_refuse(editor, node, HG_UNSUPPORTED, "its activation is not supported");
}

static void expand_gemm(hg_editor *editor, hg_node *node) {
    become_activation(editor, node, bare_layer(editor, node, "Gemm", node->inputs));
}

static void expand_conv(hg_editor *editor, hg_node *node) {
    const hg_value_id result = bare_layer(editor, node, "Conv", node->inputs);
    become_activation(editor, node, hg_spell_sum(editor, result, hg_node_input(node, 3)));
}

/* Its weights have their channels last too. */
static void expand_channels_last_conv(hg_editor *editor, hg_node *node) {
    hg_value_id inputs[] = {node->inputs[0], node->inputs[1], hg_node_input(node, 2)};
    for (int i = 0; i < 2; i++) inputs[i] = hg_spell_permute(editor, inputs[i], (int64_t[]){0, 3, 1, 2}, 4);
    hg_node back = hg_edit_draft(editor, "Transpose", (hg_value_id[]){bare_layer(editor, node, "Conv", inputs)}, 1);
    hg_edit_set_ints(editor, &back, "perm", (int64_t[]){0, 2, 3, 1}, 4);
    hg_spell_finish(node, back);
}

void hg_expand_runtime_op(hg_editor *editor, hg_node *node) {
    static const struct {
        const char *op;
        hg_rule *expand;
    } rules[] = {
        {"com.microsoft.Attention", hg_expand_projected_attention},
        {"com.microsoft.MultiHeadAttention", hg_expand_multi_head_attention},
        {"com.microsoft.GroupQueryAttention", hg_expand_grouped_attention},
        {"SimplifiedLayerNormalization", hg_expand_rms_norm},
        {"com.microsoft.SkipSimplifiedLayerNormalization", hg_expand_skip_norm},
        {"com.microsoft.SkipLayerNormalization", hg_expand_skip_norm},
        {"com.microsoft.EmbedLayerNormalization", hg_expand_embedding_norm},
        {"com.microsoft.GroupNorm", hg_expand_group_norm},
        {"com.microsoft.SkipGroupNorm", hg_expand_group_norm},
        {"com.microsoft.Gelu", expand_gelu},
        {"com.microsoft.BiasGelu", expand_gelu},
        {"com.microsoft.FastGelu", expand_gelu},
        {"com.microsoft.QuickGelu", expand_quick_gelu},
        {"com.microsoft.GemmFastGelu", expand_product_gelu},
        {"com.microsoft.BiasSplitGelu", expand_split_gelu},
        {"com.microsoft.BiasAdd", expand_bias_add},
        {"com.microsoft.FusedMatMul", expand_matmul},
        {"com.microsoft.TransposeMatMul", expand_matmul},
        {"com.microsoft.FusedGemm", expand_gemm},
        {"com.microsoft.FusedConv", expand_conv},
        {"com.microsoft.NhwcConv", expand_channels_last_conv},
    };
    for (size_t i = 0; i < HG_COUNT(rules) && editor->status == HG_OK && !node->op->lower; i++)
        if (hg_node_is(node, rules[i].op)) rules[i].expand(editor, node);
}
