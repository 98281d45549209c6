/* Attention, which projects its own input, and MultiHeadAttention, which does not. */
#include "models/ops/runtime.h"
#include "models/passes/runtime/runtime.h"

/* `bias` may be HG_NO_VALUE. */
static hg_value_id by_heads(hg_editor *editor, const hg_heads *heads, hg_value_id x, hg_value_id bias, int part) {
    hg_node draft = hg_edit_draft(editor, HG_OP_TOKENS_BY_HEADS, (hg_value_id[]){x, bias}, bias == HG_NO_VALUE ? 1 : 2);
    hg_edit_set_int(editor, &draft, "heads", heads->heads);
    hg_edit_set_int(editor, &draft, "part", part);
    return hg_heads_swap(editor, hg_edit_add(editor, &draft));
}

static void join_and_mask(hg_editor *editor, const hg_node *node, const hg_value_id pasts[2], hg_value_id padding,
                          hg_heads *heads) {
    hg_heads_join(editor, node, pasts, heads);
    const bool is_causal = hg_node_int(node, "unidirectional", 0);
    if (!is_causal && padding == HG_NO_VALUE) return;
    const hg_value_id inputs[] = {
        hg_spell_size(editor, heads->operands[HG_QUERIES], 2),
        pasts[0] == HG_NO_VALUE ? hg_spell_integer(editor, 0) : hg_spell_size(editor, pasts[0], 2),
        padding,
        heads->operands[HG_KEYS],
    };
    hg_node mask = hg_edit_draft(editor, HG_OP_KEY_MASK, inputs, HG_MASK_INPUTS);
    hg_edit_set_float(editor, &mask, "hidden", hg_node_float(node, "mask_filter_value", -10000));
    hg_edit_set_int(editor, &mask, "causal", is_causal);
    heads->mask = hg_edit_add(editor, &mask);
}

void hg_expand_projected_attention(hg_editor *editor, hg_node *node) {
    enum { X, WEIGHTS, BIAS, PADDING, PAST, SCORES_BIAS };
    if (hg_node_int(node, "do_rotary", 0) || hg_node_int(node, "past_present_share_buffer", 0))
        hg_spell_refuse(editor, node, HG_UNSUPPORTED, "do_rotary and past_present_share_buffer are not supported");
    hg_heads heads = hg_heads_start(editor, node, "num_heads");
    hg_node projection = hg_edit_draft(editor, "MatMul", node->inputs, 2);
    projection.name = hg_spell_name(editor, node, "projection");
    const hg_value_id projected = hg_spell_sum(editor, hg_edit_add(editor, &projection), hg_node_input(node, BIAS));
    hg_spell_split(editor, projected, 2, hg_node_attribute(node, "qkv_hidden_sizes"), heads.operands, HG_OPERANDS);
    for (int i = 0; i < HG_OPERANDS; i++)
        heads.operands[i] = by_heads(editor, &heads, heads.operands[i], HG_NO_VALUE, i);

    hg_value_id pasts[] = {HG_NO_VALUE, HG_NO_VALUE}, presents[2];
    for (int i = 0; i < 2 && hg_node_is_given(node, PAST); i++)
        pasts[i] = hg_spell_pick(editor, node->inputs[PAST], 0, i);
    join_and_mask(editor, node, pasts, hg_node_input(node, PADDING), &heads);
    hg_heads_add_bias(editor, hg_node_input(node, SCORES_BIAS), &heads);
    if (hg_spell_is_used(editor, node, 1)) {
        const hg_value_id front = hg_edit_ints(editor, (int64_t[]){0}, 1);
        for (int i = 0; i < 2; i++)
            presents[i] = hg_edit_apply(editor, "Unsqueeze", heads.operands[HG_KEYS + i], front);
        hg_spell_output(editor, node, 1, hg_spell_with_int(editor, "Concat", presents[0], presents[1], "axis", 0));
    }
    hg_heads_attend(editor, node, &heads);
}

/* The width of the static weights that the value is a product with, or 0. */
static int64_t projected_width(const hg_editor *editor, hg_value_id id) {
    const hg_node *product = hg_edit_producer(editor, id, "MatMul");
    if (!product || !hg_edit_is_static(editor, product->inputs[1])) return 0;
    const hg_shape *weights = &hg_edit_value(editor, product->inputs[1])->shape;
    return weights->rank == 2 ? weights->dims[1] : 0;
}

/* Adds each part of the bias to its own projection, where it can join the weights. Gives what is left to add. */
static hg_value_id return_bias(hg_editor *editor, hg_value_id bias, hg_value_id operands[HG_OPERANDS]) {
    int64_t ends[HG_OPERANDS + 1] = {0};
    for (int i = 0; i < HG_OPERANDS; i++) {
        ends[i + 1] = ends[i] + projected_width(editor, operands[i]);
        if (ends[i + 1] == ends[i]) return bias;
    }
    if (!hg_edit_is_static(editor, bias) ||
        !hg_shape_equal(&hg_edit_value(editor, bias)->shape, &(hg_shape){1, {ends[HG_OPERANDS]}}))
        return bias;
    for (int i = 0; i < HG_OPERANDS; i++)
        operands[i] = hg_spell_sum(editor, operands[i], hg_spell_slice(editor, bias, 0, ends[i], ends[i + 1]));
    return HG_NO_VALUE;
}

/* The last operand that is given may hold the later ones too, as [B, tokens, heads, operands, depth]. */
static void read_operands(hg_editor *editor, const hg_node *node, hg_value_id bias, hg_heads *heads) {
    const int last = hg_node_is_given(node, HG_VALUES) ? HG_VALUES : hg_node_is_given(node, HG_KEYS);
    if (last == HG_VALUES && !hg_node_is_given(node, HG_KEYS))
        hg_spell_refuse(editor, node, HG_INVALID, "it has values but no keys");
    hg_value_id *operands = heads->operands;
    for (int i = 0; i < HG_OPERANDS; i++) {
        operands[i] = hg_node_input(node, i);
        if (last == HG_VALUES || i < last) continue;
        operands[i] = hg_spell_pick(editor, node->inputs[last], 3, i - last);
        if (bias == HG_NO_VALUE)
            operands[i] = hg_heads_swap(editor, operands[i]);
        else
            operands[i] = hg_spell_reshape(editor, operands[i], (hg_shape){3, {0, 0, -1}});
    }
    bias = return_bias(editor, bias, operands);
    for (int i = 0; i < HG_OPERANDS; i++) operands[i] = by_heads(editor, heads, operands[i], bias, i);
}

void hg_expand_multi_head_attention(hg_editor *editor, hg_node *node) {
    enum { BIAS = HG_OPERANDS, PADDING, SCORES_BIAS, PAST_KEYS, PAST_VALUES, PAST_LENGTH, INDIRECTION };
    if (hg_node_is_given(node, PAST_LENGTH) || hg_node_is_given(node, INDIRECTION))
        hg_spell_refuse(editor, node, HG_UNSUPPORTED, "past_sequence_length and cache_indirection are not supported");
    hg_heads heads = hg_heads_start(editor, node, "num_heads");
    read_operands(editor, node, hg_node_input(node, BIAS), &heads);
    const hg_value_id pasts[] = {hg_node_input(node, PAST_KEYS), hg_node_input(node, PAST_VALUES)};
    join_and_mask(editor, node, pasts, hg_node_input(node, PADDING), &heads);
    hg_heads_add_bias(editor, hg_node_input(node, SCORES_BIAS), &heads);
    for (int i = HG_KEYS; i <= HG_VALUES; i++)
        if (hg_spell_is_used(editor, node, i)) hg_spell_output(editor, node, i, heads.operands[i]);
    if (hg_spell_is_used(editor, node, HG_OPERANDS)) heads.shows = HG_SHOWS_SCORES;
    hg_heads_attend(editor, node, &heads);
}
