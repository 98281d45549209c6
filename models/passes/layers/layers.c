#include "models/passes/layers/layers.h"

#include "models/passes/rules.h"

hg_node hg_spell_layer(hg_editor *editor, const hg_node *node, const char *op, const hg_value_id *inputs,
                       size_t count) {
    hg_node draft = hg_edit_draft(editor, op, inputs, count);
    draft.operation = node->operation;
    return draft;
}

hg_node hg_spell_part(hg_editor *editor, const hg_node *node, const char *op, const hg_value_id *inputs, size_t count) {
    hg_node draft = hg_spell_layer(editor, node, op, inputs, count);
    draft.attributes = node->attributes;
    draft.attribute_count = node->attribute_count;
    return draft;
}

/* A packed layer's third input would be packed too, so the indices and the bias move up. */
void hg_spell_grouped(hg_editor *editor, hg_node *node) {
    const hg_value *weights = hg_edit_value(editor, node->inputs[1]);
    if (!weights->is_static || weights->type == HG_F64) return;
    const hg_value_id inputs[] = {node->inputs[0], node->inputs[1], HG_NO_VALUE, node->inputs[2],
                                  hg_node_input(node, 3)};
    hg_edit_become(editor, node, "ExpertsProduct", inputs, HG_COUNT(inputs));
}

void hg_expand_layer(hg_editor *editor, hg_node *node) {
    static const struct {
        const char *op;
        hg_rule *spell;
        size_t most_outputs;
    } rules[] = {
        {"Attention", hg_spell_attention, 4},
        {"ai.onnx.preview.FlexAttention", hg_spell_flex_attention, 1},
        {"RotaryEmbedding", hg_spell_rotary, 1},
        {"ConvTranspose", hg_spell_transposed_conv, 1},
        {"DeformConv", hg_spell_deformed_conv, 1},
        {"Einsum", hg_spell_einsum, 1},
        {"GroupedMatMul", hg_spell_grouped, 1},
        {"RNN", hg_spell_recurrent, 2},
        {"GRU", hg_spell_recurrent, 2},
        {"LSTM", hg_spell_recurrent, 3},
        {"STFT", hg_spell_stft, 1},
        {"DFT", hg_spell_dft, 1}, /* which an STFT has just become */
    };
    for (size_t i = 0; i < HG_COUNT(rules) && editor->status == HG_OK; i++) {
        if (!hg_node_is(node, rules[i].op)) continue;
        if (node->output_count > rules[i].most_outputs)
            hg_spell_refuse(editor, node, HG_INVALID, "it has too many outputs");
        else
            rules[i].spell(editor, node);
    }
}
