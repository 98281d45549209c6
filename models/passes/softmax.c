/* Where d is x - max(x), exp(d) / sum(exp(d)) is a softmax of x, and d - log(sum(exp(d))) is its logarithm. */
#include "models/passes/rules.h"

/* From then on a softmax has one axis. */
enum { ONE_AXIS_OPSET = 13 };

void hg_fuse_softmax(hg_editor *editor, hg_node *node) {
    const hg_node *log = hg_node_is(node, "Sub") ? hg_edit_producer(editor, node->inputs[1], "Log") : NULL;
    if (!log && !hg_node_is(node, "Div")) return;
    hg_axis_list summed, searched;
    const hg_value_id terms = hg_find_reduced(editor, log ? log->inputs[0] : node->inputs[1], "ReduceSum", &summed);
    const hg_node *exp = hg_edit_producer(editor, terms, "Exp");
    const hg_node *lowered = exp ? hg_edit_producer(editor, exp->inputs[0], "Sub") : NULL;
    if (!lowered || node->inputs[0] != (log ? exp->inputs[0] : terms) ||
        hg_find_reduced(editor, lowered->inputs[1], "ReduceMax", &searched) != lowered->inputs[0] ||
        summed.count != 1 || searched.count != 1 || summed.items[0] != searched.items[0])
        return;
    hg_edit_become(editor, node, log ? "LogSoftmax" : "Softmax", lowered->inputs, 1);
    hg_edit_set_int(editor, node, "axis", summed.items[0]);
    node->opset = (int)hg_max(node->opset, ONE_AXIS_OPSET);
}
