/* What opsets before 7 mean otherwise. The few operators that changed more are refused for their attributes. */
#include "models/passes/rules.h"
#include "models/passes/spell.h"

/* The second input's axes are the first's from `axis` on, and not its last ones. */
static void align_second(hg_editor *editor, hg_node *node, int64_t axis) {
    const hg_value_id aligned = hg_spell_with_int(editor, "AlignAxes", node->inputs[1], node->inputs[0], "axis", axis);
    hg_edit_become(editor, node, node->op->name, (hg_value_id[]){node->inputs[0], aligned}, 2);
}

static void set_default(hg_editor *editor, hg_node *node, const char *name, float value) {
    hg_edit_set_float(editor, node, name, hg_node_float(node, name, value));
}

void hg_upgrade_old_opset(hg_editor *editor, hg_node *node) {
    if (!hg_node_is_old(node)) return;
    const bool has_modes = hg_node_is(node, "BatchNormalization") || hg_node_is(node, "Dropout");
    if (has_modes && !hg_node_int(node, "is_test", 0))
        hg_spell_refuse(editor, node, HG_UNSUPPORTED, "without is_test it trains, which is not supported");
    if (hg_node_int(node, "broadcast", 0) && hg_node_attribute(node, "axis") && node->input_count == 2)
        align_second(editor, node, hg_node_int(node, "axis", 0));
    if (hg_node_is(node, "PRelu")) align_second(editor, node, 1);
    if (hg_node_is(node, "Concat")) hg_edit_set_int(editor, node, "axis", hg_node_int(node, "axis", 1));
    if (hg_node_is(node, "Selu") && node->opset < 6) {
        set_default(editor, node, "alpha", 1.6732f);
        set_default(editor, node, "gamma", 1.0507f);
    }
}
