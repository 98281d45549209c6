/* Rules that bring next to a layer, or into it, what an exporter wrote apart from it. */
#include <string.h>

#include "gemm/reference.h"
#include "models/passes/rules.h"
#include "models/passes/spell.h"

/* NULL unless its elements are in memory. */
static const hg_tensor *constant_of(const hg_editor *editor, hg_value_id id) {
    const bool is_known = hg_edit_is_static(editor, id) && hg_static_is_known(hg_edit_value(editor, id));
    return is_known ? &hg_edit_value(editor, id)->constant->tensor : NULL;
}

/* The amounts, before and then after each of `rank` axes, if the node pads with zeros and names no axes. */
static const int64_t *zero_padding(const hg_editor *editor, const hg_node *pad, int rank) {
    if (strcmp(hg_node_text(pad, "mode", "constant"), "constant") != 0 || hg_node_float(pad, "value", 0) != 0 ||
        hg_node_is_given(pad, 3))
        return NULL;
    const hg_tensor *amounts = constant_of(editor, hg_node_input(pad, 1)),
                    *fill = constant_of(editor, hg_node_input(pad, 2));
    if (hg_node_is_given(pad, 2) && (!fill || hg_shape_elements(&fill->shape) != 1 ||
                                     hg_reference_real(&(hg_operand){.data = fill->data, .type = fill->type}, 0) != 0))
        return NULL;
    if (amounts)
        return amounts->type == HG_I64 && hg_shape_equal(&amounts->shape, &(hg_shape){1, {2L * rank}}) ? amounts->data
                                                                                                       : NULL;
    const hg_attribute *listed = hg_node_is_given(pad, 1) ? NULL : hg_node_attribute(pad, "pads");
    return listed && listed->count == 2 * (size_t)rank ? listed->ints : NULL;
}

void hg_pad_in_conv(hg_editor *editor, hg_node *node) {
    enum { MOST_PADDING = 1 << 10 };
    const hg_node *pad = hg_node_is(node, "Conv") ? hg_edit_producer(editor, node->inputs[0], "Pad") : NULL;
    if (!pad || !hg_edit_is_static(editor, node->inputs[1])) return;
    const int rank = hg_edit_value(editor, node->inputs[1])->shape.rank, axes = rank - 2;
    const char *mode = hg_node_text(node, "auto_pad", "NOTSET");
    const bool is_listed = strcmp(mode, "NOTSET") == 0;
    const hg_attribute *own = is_listed ? hg_node_attribute(node, "pads") : NULL;
    const int64_t *amounts = axes > 0 ? zero_padding(editor, pad, rank) : NULL;
    if (!amounts || !(is_listed || strcmp(mode, "VALID") == 0) || (own && own->count != 2 * (size_t)axes)) return;
    int64_t pads[2 * HG_MAX_RANK];
    for (int i = 0, next = 0; i < 2 * rank; i++) {
        const bool is_spatial = i % rank >= 2;
        const int64_t inner = own && is_spatial ? own->ints[next] : 0;
        if (amounts[i] < 0 || amounts[i] > (is_spatial ? MOST_PADDING : 0) || inner < 0 || inner > MOST_PADDING) return;
        if (is_spatial) pads[next++] = amounts[i] + inner;
    }
    hg_edit_become(editor, node, "Conv", (hg_value_id[]){pad->inputs[0], node->inputs[1], hg_node_input(node, 2)}, 3);
    hg_edit_set_ints(editor, node, "pads", pads, 2 * (size_t)axes);
    hg_edit_set_text(editor, node, "auto_pad", "NOTSET");
}

/* The last of the sizes that a Reshape is asked for, where the others may follow the request. 0 if it is not known. */
static int64_t last_size(const hg_editor *editor, hg_value_id sizes) {
    const hg_node *cast = hg_edit_producer(editor, sizes, "Cast");
    const hg_node *concat = hg_edit_producer(editor, cast ? cast->inputs[0] : sizes, "Concat");
    const hg_tensor *tail = constant_of(editor, concat ? concat->inputs[concat->input_count - 1] : sizes);
    if (!tail || tail->shape.rank != 1 || tail->shape.dims[0] == 0 || (tail->type != HG_I64 && tail->type != HG_I32))
        return 0;
    return hg_reference_integer(&(hg_operand){.data = tail->data, .type = tail->type}, tail->shape.dims[0] - 1);
}

void hg_bias_before_reshape(hg_editor *editor, hg_node *node) {
    if (!hg_node_is(node, "Add")) return;
    const bool is_bias_first = hg_edit_is_static(editor, node->inputs[0]);
    const hg_value_id bias = node->inputs[!is_bias_first];
    const hg_node *found = hg_edit_sole_producer(editor, node->inputs[is_bias_first], "Reshape");
    const hg_node *product = found ? hg_edit_sole_producer(editor, found->inputs[0], "MatMul") : NULL;
    if (!product || !hg_edit_is_static(editor, bias) || !hg_edit_is_static(editor, product->inputs[1])) return;
    const hg_shape *weights = &hg_edit_value(editor, product->inputs[1])->shape;
    const int64_t width = last_size(editor, found->inputs[1]);
    if (weights->rank != 2 || width == 0 || weights->dims[1] != width ||
        !hg_shape_equal(&hg_edit_value(editor, bias)->shape, &(hg_shape){1, {width}}))
        return;
    hg_node reshape = *found;
    const hg_value_id inputs[] = {hg_edit_apply(editor, "Add", reshape.inputs[0], bias), reshape.inputs[1]};
    hg_edit_become(editor, &reshape, "Reshape", inputs, HG_COUNT(inputs));
    hg_spell_finish(node, reshape);
}
