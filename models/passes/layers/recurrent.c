/* An RNN, a GRU or an LSTM becomes one MatMul over all moments and directions, and a Recurrence for each direction. */
#include <string.h>

#include "models/passes/layers/layers.h"

enum { X, INPUT_WEIGHTS, WEIGHTS, BIAS, LENGTHS, HIDDEN, CELL, PEEPHOLES };
enum { MOST_OUTPUTS = 3 };

/* [directions, gates * size], of the inputs or of the hidden state. */
static hg_value_id bias_half(hg_editor *editor, const hg_node *node, bool is_recurrent) {
    const hg_value_id halves = hg_spell_reshape(editor, node->inputs[BIAS], (hg_shape){3, {0, 2, -1}});
    return hg_spell_pick(editor, halves, 1, is_recurrent);
}

static hg_value_id project(hg_editor *editor, const hg_node *node) {
    const hg_value_id stacked =
        hg_spell_with_int(editor, "Flatten", node->inputs[INPUT_WEIGHTS], HG_NO_VALUE, "axis", 2);
    const hg_value_id inputs[] = {node->inputs[X], hg_spell_unary(editor, "Transpose", stacked)};
    hg_node product = hg_spell_layer(editor, node, "MatMul", inputs, 2);
    product.name = hg_spell_name(editor, node, "input");
    const hg_value_id sums = hg_edit_add(editor, &product);
    if (!hg_node_is_given(node, BIAS)) return sums;
    return hg_spell_sum(editor, sums, hg_spell_reshape(editor, bias_half(editor, node, false), (hg_shape){1, {-1}}));
}

static hg_node draft_direction(hg_editor *editor, const hg_node *node, hg_value_id sums, int index, bool is_reversed) {
    const hg_value_id weights =
        hg_spell_unary(editor, "Transpose", hg_spell_pick(editor, node->inputs[WEIGHTS], 0, index));
    const hg_value_id bias =
        hg_node_is_given(node, BIAS) ? hg_spell_pick(editor, bias_half(editor, node, true), 0, index) : HG_NO_VALUE;
    hg_value_id inputs[HG_STEP_INPUTS] = {sums, weights, bias};
    for (int i = LENGTHS; i <= PEEPHOLES; i++) inputs[HG_RECURRENCE_LENGTHS + i - LENGTHS] = hg_node_input(node, i);
    hg_node draft = hg_spell_part(editor, node, "Recurrence", inputs, HG_STEP_INPUTS);
    draft.name = hg_spell_name(editor, node, is_reversed ? "reverse" : "forward");
    hg_edit_set_int(editor, &draft, "cell", node->op->variant);
    hg_edit_set_int(editor, &draft, "index", index);
    hg_edit_set_int(editor, &draft, "is_reversed", is_reversed);
    draft.outputs = node->outputs;
    draft.output_count = node->output_count;
    return draft;
}

static void spell_both_directions(hg_editor *editor, hg_node *node, hg_value_id sums) {
    hg_value_id *halves = hg_edit_array(editor, 2 * MOST_OUTPUTS, sizeof *halves);
    if (!halves) return;
    for (int i = 0; i < 2 * MOST_OUTPUTS; i++) halves[i] = hg_edit_new_value(editor, node->name);
    for (int index = 0; index < 2; index++) {
        hg_node draft = draft_direction(editor, node, sums, index, index);
        draft.outputs = halves + index * MOST_OUTPUTS;
        hg_edit_set_int(editor, &draft, "directions", 2);
        hg_edit_add(editor, &draft);
    }
    const bool is_batch_first = hg_node_int(node, "layout", 0);
    for (size_t i = node->output_count; i-- > 0;) {
        hg_node join = hg_spell_layer(editor, node, "Concat", (hg_value_id[]){halves[i], halves[MOST_OUTPUTS + i]}, 2);
        hg_edit_set_int(editor, &join, "axis", is_batch_first + (i == 0));
        join.outputs = node->outputs + i;
        if (i > 0)
            hg_edit_add(editor, &join);
        else
            *node = join;
    }
}

void hg_spell_recurrent(hg_editor *editor, hg_node *node) {
    const char *direction = hg_node_text(node, "direction", "forward");
    const bool is_reversed = strcmp(direction, "reverse") == 0, is_both = strcmp(direction, "bidirectional") == 0;
    if (!is_reversed && !is_both && strcmp(direction, "forward") != 0)
        hg_spell_refuse(editor, node, HG_INVALID, "direction must be forward, reverse or bidirectional");
    const hg_value_id sums = project(editor, node);
    if (is_both)
        spell_both_directions(editor, node, sums);
    else
        *node = draft_direction(editor, node, sums, 0, is_reversed);
}
