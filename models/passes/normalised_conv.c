/* Finds a shallow 1-D convolution whose channels are each normalised alone. */
#include <string.h>

#include "models/ops/normalised_conv.h"
#include "models/ops/quantised/grid.h"
#include "models/passes/rules.h"

/* With fewer outputs for each weight of one, measuring the windows costs more than measuring the outputs. */
enum { FEWEST_OUTPUTS_FOR_A_WEIGHT = 8 };

static bool is_static_f32(const hg_editor *editor, hg_value_id id, int rank) {
    return hg_edit_is_static(editor, id) && hg_edit_value(editor, id)->type == HG_F32 &&
           hg_edit_value(editor, id)->shape.rank == rank;
}

static bool is_vector_of(const hg_editor *editor, hg_value_id id, int64_t length) {
    return is_static_f32(editor, id, 1) && hg_edit_value(editor, id)->shape.dims[0] == length;
}

/* Or 0 if it does not suit. */
static int64_t count_outputs(const hg_editor *editor, const hg_node *conv) {
    if (!conv || hg_node_int(conv, "group", 1) != 1 || hg_grid_rounds(hg_node_grid(conv)) ||
        !is_static_f32(editor, conv->inputs[1], 3))
        return 0;
    const int64_t *dims = hg_edit_value(editor, conv->inputs[1])->shape.dims, depth = dims[1] * dims[2];
    const hg_value_id bias = hg_node_input(conv, 2);
    const bool suits = depth > 0 && depth <= HG_DEEPEST_NORMALISED && dims[0] >= FEWEST_OUTPUTS_FOR_A_WEIGHT * depth;
    return suits && (bias == HG_NO_VALUE || is_vector_of(editor, bias, dims[0])) ? dims[0] : 0;
}

/* PyTorch spells a group norm as a reshape to [0, groups, -1], an instance norm, and a reshape to the first shape. */
static const hg_node *conv_within_reshapes(const hg_editor *editor, const hg_node *last, const hg_node *norm) {
    const hg_node *first = hg_edit_sole_producer(editor, norm->inputs[0], "Reshape");
    const hg_node *shape = hg_edit_sole_producer(editor, hg_node_input(last, 1), "Shape");
    if (!first || !shape || shape->attribute_count || shape->inputs[0] != first->inputs[0] ||
        hg_edit_value(editor, first->inputs[0])->use_count != 2 || hg_node_int(first, "allowzero", 0) ||
        !hg_edit_is_static(editor, hg_node_input(first, 1)))
        return NULL;
    const hg_node *conv = hg_edit_producer(editor, first->inputs[0], "Conv");
    const hg_value *sizes = hg_edit_value(editor, first->inputs[1]);
    const int64_t wanted[] = {0, count_outputs(editor, conv), -1};
    const bool keeps_shape = hg_static_is_known(sizes) && sizes->type == HG_I64 &&
                             hg_shape_equal(&sizes->shape, &(hg_shape){1, {3}}) &&
                             memcmp(sizes->constant->tensor.data, wanted, sizeof wanted) == 0;
    return keeps_shape ? conv : NULL;
}

void hg_fuse_normalised_conv(hg_editor *editor, hg_node *node) {
    const bool is_reshape = hg_node_is(node, "Reshape");
    const hg_node *norm = is_reshape ? hg_edit_sole_producer(editor, node->inputs[0], NULL) : node;
    const bool has_groups = norm && hg_node_is(norm, "GroupNormalization");
    if (!norm || !(has_groups || hg_node_is(norm, "InstanceNormalization"))) return;
    const hg_node *conv =
        is_reshape ? conv_within_reshapes(editor, node, norm) : hg_edit_sole_producer(editor, norm->inputs[0], "Conv");
    const int64_t outputs = count_outputs(editor, conv);
    if (outputs == 0 || (has_groups && hg_node_int(norm, "num_groups", 0) != outputs) ||
        !is_vector_of(editor, norm->inputs[1], outputs) || !is_vector_of(editor, norm->inputs[2], outputs))
        return;
    /* The norm takes the convolution's bias away again. */
    hg_node fused = *conv;
    hg_value_id inputs[] = {conv->inputs[0], norm->inputs[1], norm->inputs[2], conv->inputs[1]};
    hg_edit_set_float(editor, &fused, "epsilon", hg_node_float(norm, "epsilon", 1e-5f));
    inputs[HG_NORMALISED_SCALE] = hg_edit_apply(editor, "Reshape", inputs[HG_NORMALISED_SCALE],
                                                hg_edit_ints(editor, (int64_t[]){outputs, 1, 1}, 3));
    fused.outputs = node->outputs;
    fused.output_count = node->output_count;
    *node = fused;
    hg_edit_become(editor, node, "NormalisedConv", inputs, HG_NORMALISED_INPUTS);
}
