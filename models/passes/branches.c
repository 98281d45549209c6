#include "models/passes/branches.h"

#include "models/ops/control.h"

/* What stands in for the token of the branch that is kept. */
enum { DISSOLVED = -2 };

void hg_branch_sweep_begin(hg_branch_sweep *sweep, hg_editor *editor) {
    *sweep = (hg_branch_sweep){0};
    if (!editor->graph->has_control || editor->status != HG_OK) return;
    sweep->stand_ins = hg_arena_array(&editor->scratch, editor->graph->value_count, sizeof(hg_value_id), editor->err);
    if (!sweep->stand_ins) editor->status = HG_NO_MEMORY;
    for (; sweep->stand_ins && sweep->count < editor->graph->value_count; sweep->count++)
        sweep->stand_ins[sweep->count] = (hg_value_id)sweep->count;
}

static void choose_branch(hg_branch_sweep *sweep, hg_editor *editor, const hg_node *node) {
    bool is_true = false;
    hg_status status = hg_graph_settle(editor->graph, node->inputs[0], editor->err);
    if (status == HG_OK)
        status = hg_read_condition(&hg_edit_value(editor, node->inputs[0])->constant->tensor, &is_true, editor->err);
    if (status != HG_OK) editor->status = hg_context(editor->err, status, "node %s (If)", node->name);
    if (!is_true) editor->old_index += node->jump;
    sweep->stand_ins[editor->old_nodes[editor->old_index].outputs[0]] = DISSOLVED;
}

static void give_results(hg_editor *editor, const hg_node *end) {
    editor->old_index += end->jump;
    const hg_node *last = &editor->old_nodes[editor->old_index];
    for (size_t i = 0; i < last->output_count; i++) {
        if (!hg_node_has_output(last, i)) continue;
        hg_node copy = hg_edit_draft(editor, "Identity", &end->inputs[1 + i], 1);
        copy.outputs = &last->outputs[i];
        hg_edit_add(editor, &copy);
    }
}

bool hg_branch_sweep_takes(hg_branch_sweep *sweep, hg_editor *editor, hg_node *node) {
    if (!sweep->stand_ins) return false;
    for (hg_value_id *id = node->inputs; id < node->inputs + node->input_count; id++)
        if (*id != HG_NO_VALUE && (size_t)*id < sweep->count) *id = sweep->stand_ins[*id];
    const hg_control control = hg_node_control(node);
    if (control == HG_CONTROL_IF && hg_edit_is_static(editor, node->inputs[0])) {
        choose_branch(sweep, editor, node);
    } else if (control == HG_CONTROL_END && node->inputs[0] == DISSOLVED) {
        give_results(editor, node);
    } else if (control == HG_CONTROL_CAPTURE &&
               (node->inputs[1] == DISSOLVED || hg_edit_is_static(editor, node->inputs[0]))) {
        sweep->stand_ins[node->outputs[0]] = node->inputs[0];
        editor->graph->values[node->inputs[0]].use_count += hg_edit_value(editor, node->outputs[0])->use_count - 1;
    } else {
        return false;
    }
    return true;
}
