/* ConvTranspose and DeformConv, each as a plain Conv with something before or after it. */
#include "models/ops/window.h"
#include "models/passes/layers/layers.h"

/* 0 unless the attribute is a sane list for that many axes, or absent. The operator says later what is wrong. */
static int64_t setting(const hg_node *node, const char *name, int axis, int rank) {
    const hg_attribute *list = hg_node_attribute(node, name);
    if (!list || list->count == 0) return 1;
    return list->count == (size_t)rank && list->ints[axis] > 0 && list->ints[axis] <= INT16_MAX ? list->ints[axis] : 0;
}

/* Chooses the axes along which the Conv can sum taps with no waste, and gives it their window. */
static int64_t fold_axes(hg_editor *editor, const hg_node *node, hg_node *conv) {
    const hg_value weights = *hg_edit_value(editor, node->inputs[1]);
    const int rank = weights.shape.rank - 2;
    if (!weights.is_static || rank < 1 || rank > 2) return 0;
    int64_t folded = 0, pads[4] = {0}, dilations[2] = {1, 1};
    for (int i = 0; i < rank; i++) {
        const int64_t taps = weights.shape.dims[2 + i], stride = setting(node, "strides", i, rank);
        const int64_t dilation = setting(node, "dilations", i, rank);
        if (stride == 0 || dilation == 0 || taps % stride != 0 || (stride > 1 && dilation > 1)) continue;
        folded |= 1 << i;
        dilations[i] = dilation;
        pads[i] = pads[rank + i] = (taps / stride - 1) * dilation;
    }
    hg_edit_set_ints(editor, conv, "pads", pads, 2 * (size_t)rank);
    hg_edit_set_ints(editor, conv, "dilations", dilations, rank);
    return folded;
}

void hg_spell_transposed_conv(hg_editor *editor, hg_node *node) {
    const hg_value_id weights = node->inputs[1];
    hg_node filters = hg_spell_part(editor, node, "TransposedFilters", &weights, 1);
    if (editor->status != HG_OK) return;
    hg_node conv = hg_spell_layer(editor, node, "Conv", (hg_value_id[]){node->inputs[0], filters.outputs[0]}, 2);
    const int64_t folded = fold_axes(editor, node, &conv);
    hg_edit_set_int(editor, &filters, "folded_axes", folded);
    hg_edit_set_int(editor, node, "folded_axes", folded);
    hg_edit_set_int(editor, &conv, "group", hg_node_int(node, "group", 1));
    hg_edit_add(editor, &filters);
    const hg_value_id columns = hg_edit_add(editor, &conv), shape = hg_spell_unary(editor, "Shape", weights);
    hg_edit_become(editor, node, "OverlapAdd", (hg_value_id[]){columns, shape, hg_node_input(node, 2)}, 3);
}

void hg_spell_deformed_conv(hg_editor *editor, hg_node *node) {
    enum { X, WEIGHTS, OFFSETS, BIAS, MASK };
    const hg_value_id *in = node->inputs, shape = hg_spell_unary(editor, "Shape", in[WEIGHTS]);
    const hg_node sampling = hg_spell_part(editor, node, "DeformedSamples",
                                           (hg_value_id[]){in[X], in[OFFSETS], hg_node_input(node, MASK), shape}, 4);
    const hg_value_id samples = hg_edit_add(editor, &sampling);
    hg_value_id filters = hg_spell_reshape(editor, in[WEIGHTS], (hg_shape){3, {0, 0, -1}});
    filters = hg_spell_permute(editor, filters, (int64_t[]){0, 2, 1}, 3);
    filters = hg_spell_reshape(editor, filters, (hg_shape){3, {0, -1, 1}});
    hg_node conv =
        hg_spell_layer(editor, node, "Conv", (hg_value_id[]){samples, filters, hg_node_input(node, BIAS)}, 3);
    hg_edit_set_int(editor, &conv, "group", hg_node_int(node, "group", 1));
    const hg_value_id lines = hg_edit_add(editor, &conv), kept = hg_edit_ints(editor, (int64_t[]){0, 0}, 2);
    const hg_value_id sizes = hg_spell_with_int(editor, "Shape", in[OFFSETS], HG_NO_VALUE, "start", 2);
    const hg_value_id inputs[] = {lines, hg_spell_with_int(editor, "Concat", kept, sizes, "axis", 0)};
    hg_spell_finish(node, hg_spell_layer(editor, node, "Reshape", inputs, 2));
}
