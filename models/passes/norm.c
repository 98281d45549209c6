/* d / sqrt(mean(d * d) + epsilon) is an RMS norm of d, and a layer norm of x if d is x - mean(x). */
#include <string.h>

#include "models/passes/rules.h"

static bool equals(const hg_editor *editor, hg_value_id id, double wanted) {
    double scalar;
    return hg_edit_scalar(editor, id, &scalar) && scalar == wanted;
}

/* The value that a mean with fixed axes, which it keeps, is taken of. */
static hg_value_id averaged(const hg_editor *editor, hg_value_id id, hg_attribute *axes) {
    const hg_node *mean = hg_edit_producer(editor, id, "ReduceMean");
    if (!mean || !hg_node_int(mean, "keepdims", 1)) return HG_NO_VALUE;
    hg_value_id listed = hg_node_input(mean, 1);
    if (listed == HG_NO_VALUE && hg_node_attribute(mean, "axes")) *axes = *hg_node_attribute(mean, "axes");
    const hg_value *value = hg_edit_is_static(editor, listed) ? hg_edit_value(editor, listed) : NULL;
    if (value && hg_static_is_known(value) && value->type == HG_I64)
        *axes = (hg_attribute){.count = hg_shape_elements(&value->shape), .ints = value->constant->tensor.data};
    return axes->count > 0 ? mean->inputs[0] : HG_NO_VALUE;
}

static bool is_square(const hg_editor *editor, hg_value_id id, hg_value_id root) {
    const hg_node *power = hg_edit_producer(editor, id, "Pow"), *product = hg_edit_producer(editor, id, "Mul");
    if (power) return power->inputs[0] == root && equals(editor, power->inputs[1], 2);
    return product && product->inputs[0] == root && product->inputs[1] == root;
}

static bool are_same_axes(const hg_attribute *a, const hg_attribute *b) {
    return a->count == b->count && a->ints && b->ints && memcmp(a->ints, b->ints, a->count * sizeof *a->ints) == 0;
}

static bool fuse_quotient(hg_editor *editor, hg_node *node, hg_value_id deviation, hg_value_id divisor) {
    const hg_node *root = hg_edit_producer(editor, divisor, "Sqrt");
    const hg_node *sum = root ? hg_edit_producer(editor, root->inputs[0], "Add") : NULL;
    if (!sum) return false;
    bool is_epsilon_first = hg_edit_is_static(editor, sum->inputs[0]);
    double epsilon;
    hg_attribute axes = {0}, centre_axes = {0};
    if (!hg_edit_scalar(editor, sum->inputs[!is_epsilon_first], &epsilon) ||
        !is_square(editor, averaged(editor, sum->inputs[is_epsilon_first], &axes), deviation))
        return false;
    const hg_node *difference = hg_edit_producer(editor, deviation, "Sub");
    bool is_centred = difference && averaged(editor, difference->inputs[1], &centre_axes) == difference->inputs[0] &&
                      are_same_axes(&centre_axes, &axes);
    hg_edit_become(editor, node, is_centred ? "Norm" : "RmsNorm", is_centred ? difference->inputs : &deviation, 1);
    hg_edit_set_ints(editor, node, "axes", axes.ints, axes.count);
    hg_edit_set_float(editor, node, "epsilon", (float)epsilon);
    return true;
}

static hg_value_id inverted(const hg_editor *editor, hg_value_id id) {
    const hg_node *reciprocal = hg_edit_producer(editor, id, "Reciprocal"),
                  *quotient = hg_edit_producer(editor, id, "Div");
    if (reciprocal) return reciprocal->inputs[0];
    return quotient && equals(editor, quotient->inputs[0], 1) ? quotient->inputs[1] : HG_NO_VALUE;
}

/* `slot` is 1 for the scale and 2 for the shift. */
static bool fuse_parameter(hg_editor *editor, hg_node *node, hg_value_id normed, hg_value_id parameter, size_t slot) {
    const hg_node *norm = hg_edit_sole_producer(editor, normed, NULL);
    if (!norm || !(hg_node_is(norm, "Norm") || hg_node_is(norm, "RmsNorm")) || norm->input_count > slot ||
        !hg_edit_is_static(editor, parameter))
        return false;
    hg_value_id inputs[] = {norm->inputs[0], hg_node_input(norm, 1), HG_NO_VALUE};
    inputs[slot] = parameter;
    node->attributes = norm->attributes;
    node->attribute_count = norm->attribute_count;
    hg_edit_become(editor, node, norm->op->name, inputs, slot + 1);
    return true;
}

void hg_fuse_norm(hg_editor *editor, hg_node *node) {
    if (hg_node_is(node, "Div")) fuse_quotient(editor, node, node->inputs[0], node->inputs[1]);
    bool is_product = hg_node_is(node, "Mul");
    for (int i = 0; i < 2 && (is_product || hg_node_is(node, "Add")); i++) {
        hg_value_id one = node->inputs[i], other = node->inputs[!i];
        if (is_product && fuse_quotient(editor, node, one, inverted(editor, other))) return;
        if (fuse_parameter(editor, node, one, other, is_product ? 1 : 2)) return;
    }
}
