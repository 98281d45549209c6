/* d / sqrt(mean(d * d) + epsilon) is an RMS norm of d, and a layer norm of x if d is x - mean(x). */
#include <string.h>

#include "models/passes/rules.h"

/* 1 / sqrt(variance + epsilon), perhaps times a static scale. */
typedef struct {
    hg_value_id variance, scale;
    double epsilon;
} factor;

static bool equals(const hg_editor *editor, hg_value_id id, double wanted) {
    double scalar;
    return hg_edit_scalar(editor, id, &scalar) && scalar == wanted;
}

hg_value_id hg_find_reduced(const hg_editor *editor, hg_value_id id, const char *op, hg_axis_list *axes) {
    *axes = (hg_axis_list){0};
    const hg_node *reduce = hg_edit_producer(editor, id, op);
    if (!reduce || !hg_node_int(reduce, "keepdims", 1)) return HG_NO_VALUE;
    hg_value_id listed = hg_node_input(reduce, 1);
    const hg_attribute *own = listed == HG_NO_VALUE ? hg_node_attribute(reduce, "axes") : NULL;
    if (own) *axes = (hg_axis_list){own->count, own->ints};
    const hg_value *value = hg_edit_is_static(editor, listed) ? hg_edit_value(editor, listed) : NULL;
    if (value && hg_static_is_known(value) && value->type == HG_I64)
        *axes = (hg_axis_list){hg_shape_elements(&value->shape), value->constant->tensor.data};
    return axes->count > 0 ? reduce->inputs[0] : HG_NO_VALUE;
}

/* The value that a mean is taken of. A global pool lists no axes. */
static hg_value_id averaged(const hg_editor *editor, hg_value_id id, hg_axis_list *axes) {
    const hg_node *pool = hg_edit_producer(editor, id, "GlobalAveragePool");
    const hg_value_id x = hg_find_reduced(editor, id, "ReduceMean", axes);
    return pool ? pool->inputs[0] : x;
}

/* The same, if those are its axes. */
static hg_value_id averaged_over(const hg_editor *editor, hg_value_id id, const hg_axis_list *axes) {
    hg_axis_list own;
    const hg_value_id x = averaged(editor, id, &own);
    if (x == HG_NO_VALUE || own.count != axes->count) return HG_NO_VALUE;
    return own.count == 0 || memcmp(own.items, axes->items, own.count * sizeof *own.items) == 0 ? x : HG_NO_VALUE;
}

static hg_value_id squared(const hg_editor *editor, hg_value_id id) {
    const hg_node *power = hg_edit_producer(editor, id, "Pow"), *product = hg_edit_producer(editor, id, "Mul");
    if (power) return equals(editor, power->inputs[1], 2) ? power->inputs[0] : HG_NO_VALUE;
    return product && product->inputs[0] == product->inputs[1] ? product->inputs[0] : HG_NO_VALUE;
}

/* x, if the value is x - mean(x). */
static hg_value_id centred(const hg_editor *editor, hg_value_id id, const hg_axis_list *axes) {
    const hg_node *difference = hg_edit_producer(editor, id, "Sub");
    const bool is_centred = difference && averaged_over(editor, difference->inputs[1], axes) == difference->inputs[0];
    return is_centred ? difference->inputs[0] : HG_NO_VALUE;
}

/* x, if the value is its variance: the mean square of x - mean(x), or mean(x * x) - mean(x) ** 2. */
static hg_value_id varying(const hg_editor *editor, hg_value_id id, hg_axis_list *axes) {
    const hg_node *floor = hg_edit_producer(editor, id, "Max");
    if (floor && floor->input_count == 2 && equals(editor, floor->inputs[1], 0)) id = floor->inputs[0];
    const hg_node *difference = hg_edit_producer(editor, id, "Sub");
    const hg_value_id root = squared(editor, averaged(editor, difference ? difference->inputs[0] : id, axes));
    const hg_value_id x = centred(editor, root, axes);
    if (!difference) return x;
    if (averaged_over(editor, squared(editor, difference->inputs[1]), axes) != root) return HG_NO_VALUE;
    return x != HG_NO_VALUE ? x : root;
}

static bool read_divisor(const hg_editor *editor, hg_value_id id, factor *out) {
    const hg_node *root = hg_edit_producer(editor, id, "Sqrt");
    const hg_node *sum = root ? hg_edit_producer(editor, root->inputs[0], "Add") : NULL;
    if (!sum) return false;
    const bool is_epsilon_first = hg_edit_is_static(editor, sum->inputs[0]);
    *out = (factor){sum->inputs[is_epsilon_first], HG_NO_VALUE, 0};
    return hg_edit_scalar(editor, sum->inputs[!is_epsilon_first], &out->epsilon);
}

static hg_value_id inverted(const hg_editor *editor, hg_value_id id) {
    const hg_node *reciprocal = hg_edit_producer(editor, id, "Reciprocal"),
                  *quotient = hg_edit_producer(editor, id, "Div");
    if (reciprocal) return reciprocal->inputs[0];
    return quotient && equals(editor, quotient->inputs[0], 1) ? quotient->inputs[1] : HG_NO_VALUE;
}

static bool read_factor(const hg_editor *editor, hg_value_id id, factor *out) {
    const hg_node *product = hg_edit_producer(editor, id, "Mul");
    if (!product) return read_divisor(editor, inverted(editor, id), out);
    const bool is_scale_first = hg_edit_is_static(editor, product->inputs[0]);
    if (!read_divisor(editor, inverted(editor, product->inputs[is_scale_first]), out)) return false;
    out->scale = product->inputs[!is_scale_first];
    return hg_edit_is_static(editor, out->scale);
}

static void become_norm(hg_editor *editor, hg_node *node, const char *op, hg_value_id x, const factor *f,
                        const hg_axis_list *axes) {
    hg_edit_become(editor, node, op, (hg_value_id[]){x, f->scale}, f->scale == HG_NO_VALUE ? 1 : 2);
    if (axes->count > 0)
        hg_edit_set_ints(editor, node, "axes", axes->items, axes->count);
    else
        hg_edit_set_int(editor, node, "axis", 2);
    hg_edit_set_float(editor, node, "epsilon", (float)f->epsilon);
}

static bool fuse_quotient(hg_editor *editor, hg_node *node, hg_value_id deviation, const factor *f) {
    hg_axis_list axes;
    const hg_value_id x = varying(editor, f->variance, &axes);
    if (x != HG_NO_VALUE && centred(editor, deviation, &axes) == x)
        become_norm(editor, node, "Norm", x, f, &axes);
    else if (squared(editor, averaged(editor, f->variance, &axes)) == deviation)
        become_norm(editor, node, "RmsNorm", deviation, f, &axes);
    else
        return false;
    return true;
}

/* The other input of a node that has `one`. */
static hg_value_id beside(const hg_node *node, hg_value_id one) {
    return node->inputs[0] == one ? node->inputs[1] : node->inputs[1] == one ? node->inputs[0] : HG_NO_VALUE;
}

/* TensorFlow's x * factor + (shift - mean(x) * factor). */
static bool fuse_spread_out(hg_editor *editor, hg_node *node, hg_value_id scaled, hg_value_id rest) {
    const hg_node *product = hg_edit_producer(editor, scaled, "Mul"), *offset = hg_edit_producer(editor, rest, "Sub");
    const hg_node *centre = product && offset ? hg_edit_producer(editor, offset->inputs[1], "Mul") : NULL;
    for (int i = 0; i < 2 && centre && hg_edit_is_static(editor, offset->inputs[0]); i++) {
        const hg_value_id x = product->inputs[i], shared = product->inputs[!i], shift = offset->inputs[0];
        factor f;
        hg_axis_list axes;
        if (!read_factor(editor, shared, &f) || varying(editor, f.variance, &axes) != x ||
            averaged_over(editor, beside(centre, shared), &axes) != x)
            continue;
        become_norm(editor, node, "Norm", x, &f, &axes);
        hg_edit_become(editor, node, "Norm", (hg_value_id[]){x, f.scale, shift}, 3);
        return true;
    }
    return false;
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
    factor f;
    if (hg_node_is(node, "Div") && read_divisor(editor, node->inputs[1], &f))
        fuse_quotient(editor, node, node->inputs[0], &f);
    bool is_product = hg_node_is(node, "Mul");
    for (int i = 0; i < 2 && (is_product || hg_node_is(node, "Add")); i++) {
        hg_value_id one = node->inputs[i], other = node->inputs[!i];
        if (is_product ? read_factor(editor, other, &f) && fuse_quotient(editor, node, one, &f)
                       : fuse_spread_out(editor, node, one, other))
            return;
        if (fuse_parameter(editor, node, one, other, is_product ? 1 : 2)) return;
    }
}
