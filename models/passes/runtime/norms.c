/* The normalisations that ONNX Runtime fuses with what comes before or after them. */
#include "models/passes/runtime/runtime.h"

/* The node becomes a norm over the last axis, which keeps those of its outputs that are used and listed. */
static void become_norm(hg_editor *editor, hg_node *node, const char *op, const hg_value_id inputs[3],
                        const int statistics[2]) {
    hg_value_id *outputs = hg_edit_array(editor, 3, sizeof *outputs);
    if (!outputs) return;
    size_t count = 1;
    outputs[0] = node->outputs[0];
    for (int i = 0; i < 2; i++) {
        const bool is_used = statistics[i] > 0 && hg_spell_is_used(editor, node, statistics[i]);
        outputs[1 + i] = is_used ? node->outputs[statistics[i]] : HG_NO_VALUE;
        if (is_used) count = 2 + i;
    }
    hg_edit_become(editor, node, op, inputs, inputs[2] == HG_NO_VALUE ? 2 : 3);
    node->outputs = outputs;
    node->output_count = count;
}

/* a + b, which is also the node's output `index` if it has that. */
static hg_value_id shown_sum(hg_editor *editor, const hg_node *node, size_t index, hg_value_id a, hg_value_id b) {
    hg_node sum = hg_edit_draft(editor, "Add", (hg_value_id[]){a, b}, 2);
    if (hg_node_has_output(node, index)) sum.outputs = node->outputs + index;
    return hg_edit_add(editor, &sum);
}

void hg_expand_skip_norm(hg_editor *editor, hg_node *node) {
    enum { X, SKIP, SCALE, SHIFT };
    enum { MEAN = 1, SPREAD, SUM };
    const bool is_rms = node->op->variant;
    const hg_value_id biased = hg_spell_sum(editor, node->inputs[X], hg_node_input(node, is_rms ? SHIFT : SHIFT + 1));
    const hg_value_id inputs[] = {shown_sum(editor, node, SUM, biased, node->inputs[SKIP]), node->inputs[SCALE],
                                  is_rms ? HG_NO_VALUE : hg_node_input(node, SHIFT)};
    hg_edit_set_float(editor, node, "epsilon", hg_node_float(node, "epsilon", 1e-12f));
    become_norm(editor, node, is_rms ? "RMSNormalization" : "LayerNormalization", inputs, (int[]){MEAN, SPREAD});
}

void hg_expand_rms_norm(hg_editor *editor, hg_node *node) {
    const hg_value_id inputs[] = {node->inputs[0], node->inputs[1], HG_NO_VALUE};
    become_norm(editor, node, "RMSNormalization", inputs, (int[]){0, 1});
}

/* As INT32 [B]: how many tokens of each row the mask keeps, or zeros if there is no mask. */
static hg_value_id count_kept(hg_editor *editor, hg_value_id ids, hg_value_id mask) {
    const hg_value_id zero = hg_edit_constant(editor, (hg_tensor){.type = HG_I32, .data = &(int32_t){0}});
    if (mask == HG_NO_VALUE)
        return hg_edit_apply(editor, "Expand", zero,
                             hg_spell_slice(editor, hg_spell_unary(editor, "Shape", ids), 0, 0, 1));
    const hg_value_id ones = hg_edit_apply(editor, "CastLike", mask, hg_spell_integer(editor, 0));
    const hg_value_id counts =
        hg_spell_with_int(editor, "ReduceSum", ones, hg_edit_ints(editor, (int64_t[]){1}, 1), "keepdims", 0);
    return hg_edit_apply(editor, "CastLike", counts, zero);
}

void hg_expand_embedding_norm(hg_editor *editor, hg_node *node) {
    enum { IDS, SEGMENT_IDS, WORDS, POSITIONS, SEGMENTS, SCALE, SHIFT, MASK, POSITION_IDS };
    enum { MASK_INDEX = 1, SUM };
    if (!hg_node_is_given(node, WORDS) || !hg_node_is_given(node, POSITIONS) || !hg_node_is_given(node, SCALE) ||
        hg_node_is_given(node, SEGMENT_IDS) != hg_node_is_given(node, SEGMENTS)) {
        hg_spell_refuse(editor, node, HG_INVALID, "an input that it needs is missing");
        return;
    }
    const hg_value_id *in = node->inputs;
    hg_value_id positions = hg_node_input(node, POSITION_IDS),
                sum = hg_edit_apply(editor, "Gather", in[WORDS], in[IDS]);
    if (positions == HG_NO_VALUE) positions = hg_spell_count(editor, hg_spell_size(editor, in[IDS], 1));
    if (hg_node_is_given(node, SEGMENTS))
        sum = hg_spell_sum(editor, sum, hg_edit_apply(editor, "Gather", in[SEGMENTS], in[SEGMENT_IDS]));
    sum = shown_sum(editor, node, SUM, sum, hg_edit_apply(editor, "Gather", in[POSITIONS], positions));
    if (hg_spell_is_used(editor, node, MASK_INDEX))
        hg_spell_output(editor, node, MASK_INDEX, count_kept(editor, in[IDS], hg_node_input(node, MASK)));
    hg_edit_set_float(editor, node, "epsilon", hg_node_float(node, "epsilon", 1e-12f));
    const hg_value_id inputs[] = {sum, in[SCALE], hg_node_input(node, SHIFT)};
    become_norm(editor, node, "LayerNormalization", inputs, (int[]){0, 0});
}

/* [N, C, H, W], from that or from [N, H, W, C]. */
static hg_value_id channels_second(hg_editor *editor, const hg_node *node, hg_value_id x) {
    return hg_node_int(node, "channels_last", 1) ? hg_spell_permute(editor, x, (int64_t[]){0, 3, 1, 2}, 4) : x;
}

static hg_value_id as_it_came(hg_editor *editor, const hg_node *node, hg_value_id x) {
    return hg_node_int(node, "channels_last", 1) ? hg_spell_permute(editor, x, (int64_t[]){0, 2, 3, 1}, 4) : x;
}

/* The skip may have one pixel, or be [N, C]. So the sum is taken with all the pixels in one axis. */
static hg_value_id add_skip(hg_editor *editor, const hg_node *node) {
    enum { X, SCALE, SKIP = 3, BIAS };
    const bool is_last = hg_node_int(node, "channels_last", 1);
    const hg_value_id channels = hg_spell_unary(editor, "Shape", node->inputs[SCALE]);
    const hg_value_id images = hg_edit_ints(editor, (int64_t[]){0}, 1),
                      pixels = hg_edit_ints(editor, (int64_t[]){-1}, 1);
    hg_node concat = hg_edit_draft(
        editor, "Concat", (hg_value_id[]){images, is_last ? pixels : channels, is_last ? channels : pixels}, 3);
    const hg_value_id shape = hg_edit_add(editor, &concat);
    hg_value_id sum = hg_edit_apply(editor, "Reshape", node->inputs[SKIP], shape), bias = hg_node_input(node, BIAS);
    if (bias != HG_NO_VALUE && !is_last) bias = hg_spell_reshape(editor, bias, (hg_shape){2, {-1, 1}});
    sum =
        hg_spell_sum(editor, hg_edit_apply(editor, "Reshape", node->inputs[X], shape), hg_spell_sum(editor, sum, bias));
    sum = hg_edit_apply(editor, "Reshape", sum, hg_spell_unary(editor, "Shape", node->inputs[X]));
    if (hg_spell_is_used(editor, node, 1)) hg_spell_output(editor, node, 1, sum);
    return sum;
}

void hg_expand_group_norm(hg_editor *editor, hg_node *node) {
    const int64_t activation = hg_node_int(node, "activation", 0);
    if (activation != 0 && activation != 1) hg_spell_refuse(editor, node, HG_INVALID, "activation should be 0 or 1");
    const hg_value_id x = node->op->variant ? add_skip(editor, node) : node->inputs[0];
    const hg_value_id inputs[] = {channels_second(editor, node, x), node->inputs[1], node->inputs[2]};
    hg_node norm = hg_edit_draft(editor, "GroupNormalization", inputs, HG_COUNT(inputs));
    hg_edit_set_int(editor, &norm, "num_groups", hg_node_int(node, "groups", 0));
    hg_edit_set_float(editor, &norm, "epsilon", hg_node_float(node, "epsilon", 1e-5f));
    const hg_value_id result = as_it_came(editor, node, hg_edit_add(editor, &norm));
    hg_spell_finish(node, hg_edit_draft(editor, activation ? "Swish" : "Identity", &result, 1));
}
