/* ONNX's Attention is one FusedAttention, unless it caps its scores or gives them out. */
#include "models/ops/attention.h"

#include "models/ops/layers/heads.h"
#include "models/ops/rotary.h"
#include "models/passes/layers/layers.h"

enum { QUERY, KEY, VALUE, MASK, PAST_KEY, PAST_VALUE, LENGTHS };
enum { SCORES_OUTPUT = 3 };
enum { RAW, CAPPED, MASKED, WEIGHTS, STAGES };

/* Each as [B, heads, S, depth]; the mask is optional. */
typedef struct {
    hg_value_id parts[3], mask;
    bool can_hide_rows;
} attention;

static hg_value_id transposed_keys(hg_editor *editor, const attention *a) {
    return hg_spell_permute(editor, a->parts[KEY], (int64_t[]){0, 1, 3, 2}, 4);
}

static hg_value_id scale_of(hg_editor *editor, const hg_node *node, hg_value_id q) {
    if (hg_node_attribute(node, "scale")) return hg_edit_real(editor, hg_node_float(node, "scale", 1));
    const hg_value_id depth = hg_edit_apply(editor, "CastLike", hg_spell_size(editor, q, 3), hg_edit_real(editor, 0));
    return hg_spell_unary(editor, "Reciprocal", hg_spell_unary(editor, "Sqrt", depth));
}

static hg_node draft_fused(hg_editor *editor, const hg_node *node, const attention *a) {
    const hg_value_id keys = transposed_keys(editor, a), scale = scale_of(editor, node, a->parts[QUERY]);
    const hg_value_id inputs[] = {a->parts[QUERY], keys, a->parts[VALUE], a->mask, [HG_FUSED_Q_FACTOR] = scale};
    hg_node fused = hg_spell_layer(editor, node, "FusedAttention", inputs, HG_COUNT(inputs));
    hg_edit_set_int(editor, &fused, "groups_heads", true);
    hg_edit_set_int(editor, &fused, "zeroes_nan_rows", a->can_hide_rows);
    return fused;
}

static hg_value_id multiply_heads(hg_editor *editor, const hg_node *node, const char *part, hg_value_id a,
                                  hg_value_id b) {
    hg_node product = hg_spell_layer(editor, node, "HeadsProduct", (hg_value_id[]){a, b}, 2);
    product.name = hg_spell_name(editor, node, part);
    return hg_edit_add(editor, &product);
}

/* x op y, in x's type. */
static hg_value_id combine(hg_editor *editor, const char *op, hg_value_id x, hg_value_id y) {
    return hg_edit_apply(editor, op, x, hg_edit_apply(editor, "CastLike", y, x));
}

static hg_value_id raw_scores(hg_editor *editor, const hg_node *node, const attention *a) {
    const hg_value_id product = multiply_heads(editor, node, "scores", a->parts[QUERY], transposed_keys(editor, a));
    return combine(editor, "Mul", product, scale_of(editor, node, a->parts[QUERY]));
}

static hg_value_id attend_in_parts(hg_editor *editor, const hg_node *node, const attention *a) {
    const int64_t wanted = hg_node_int(node, "qk_matmul_output_mode", RAW);
    const float softcap = hg_node_float(node, "softcap", 0);
    hg_value_id stages[STAGES], x = stages[RAW] = raw_scores(editor, node, a);
    if (softcap != 0) {
        const hg_value_id cap = hg_edit_real(editor, softcap);
        x = combine(editor, "Mul", hg_spell_unary(editor, "Tanh", combine(editor, "Div", x, cap)), cap);
    }
    stages[CAPPED] = x;
    stages[MASKED] = a->mask == HG_NO_VALUE ? x : combine(editor, "Add", x, a->mask);
    x = hg_spell_unary(editor, "Softmax", stages[MASKED]);
    if (a->can_hide_rows) {
        const hg_value_id is_hidden = hg_spell_unary(editor, "IsNaN", x);
        x = hg_spell_ternary(editor, "Where", is_hidden, hg_spell_real_like(editor, 0, x), x);
    }
    stages[WEIGHTS] = x;
    if (wanted < RAW || wanted >= STAGES)
        hg_spell_refuse(editor, node, HG_INVALID, "qk_matmul_output_mode must be 0 to 3");
    else if (hg_spell_is_used(editor, node, SCORES_OUTPUT))
        hg_spell_output(editor, node, SCORES_OUTPUT,
                        hg_edit_apply(editor, "CastLike", stages[wanted], a->parts[QUERY]));
    return multiply_heads(editor, node, "values", x, a->parts[VALUE]);
}

static void add_mask(hg_editor *editor, const hg_node *node, attention *a) {
    const int64_t reach[] = {hg_node_int(node, "left_window_size", -1),
                             hg_node_int(node, "is_causal", 0) ? 0 : hg_node_int(node, "right_window_size", -1)};
    a->can_hide_rows = hg_node_is_given(node, MASK) || hg_node_is_given(node, LENGTHS) || reach[0] >= 0;
    if (!a->can_hide_rows && reach[1] < 0) return;
    hg_value_id inputs[HG_MASK_INPUTS];
    inputs[HG_MASK_QUERIES] = hg_spell_size(editor, a->parts[QUERY], 2);
    inputs[HG_MASK_KEYS] = hg_spell_size(editor, a->parts[KEY], 2);
    inputs[HG_MASK_PAST] = hg_node_is_given(node, PAST_KEY) ? hg_spell_size(editor, node->inputs[PAST_KEY], 2)
                                                            : hg_spell_integer(editor, 0);
    inputs[HG_MASK_REACH] = hg_edit_ints(editor, reach, 2);
    inputs[HG_MASK_GIVEN] = hg_node_input(node, MASK);
    inputs[HG_MASK_LENGTHS] = hg_node_input(node, LENGTHS);
    const hg_node mask = hg_spell_layer(editor, node, "ScoreMask", inputs, HG_MASK_INPUTS);
    a->mask = hg_edit_add(editor, &mask);
}

void hg_spell_attention(hg_editor *editor, hg_node *node) {
    const bool has_past = hg_node_is_given(node, PAST_KEY);
    if (has_past != hg_node_is_given(node, PAST_VALUE) || (has_past && hg_node_is_given(node, LENGTHS)))
        hg_spell_refuse(editor, node, HG_INVALID, "past_key and past_value go together, and not with nonpad_kv_seqlen");
    attention a = {.mask = HG_NO_VALUE};
    for (int i = QUERY; i <= VALUE; i++) {
        hg_node split = hg_spell_layer(editor, node, "SplitHeads", &node->inputs[i], 1);
        hg_edit_set_int(editor, &split, "heads", hg_node_int(node, i == QUERY ? "q_num_heads" : "kv_num_heads", 0));
        a.parts[i] = hg_edit_add(editor, &split);
        if (i == QUERY) continue;
        if (has_past)
            a.parts[i] = hg_spell_with_int(editor, "Concat", hg_node_input(node, MASK + i), a.parts[i], "axis", 2);
        if (hg_spell_is_used(editor, node, i)) hg_spell_output(editor, node, i, a.parts[i]);
    }
    add_mask(editor, node, &a);
    hg_value_id heads;
    if (hg_node_float(node, "softcap", 0) != 0 || hg_spell_is_used(editor, node, SCORES_OUTPUT)) {
        heads = hg_edit_apply(editor, "CastLike", attend_in_parts(editor, node, &a), a.parts[QUERY]);
    } else {
        const hg_node fused = draft_fused(editor, node, &a);
        heads = hg_edit_add(editor, &fused);
    }
    hg_spell_finish(node, hg_spell_layer(editor, node, "JoinHeads", (hg_value_id[]){heads, node->inputs[QUERY]}, 2));
}

/* The reader cuts one that has subgraphs into its two products. The second's first input is the probabilities. */
void hg_spell_flex_attention(hg_editor *editor, hg_node *node) {
    enum { WHOLE, FIRST_PRODUCT };
    const attention a = {{node->inputs[QUERY], node->inputs[KEY], node->inputs[VALUE]}, .mask = HG_NO_VALUE};
    const int64_t part = hg_node_int(node, "part", WHOLE);
    hg_node last;
    if (part == WHOLE) {
        last = draft_fused(editor, node, &a);
    } else if (part == FIRST_PRODUCT) {
        const hg_value_id scores = raw_scores(editor, node, &a);
        last = hg_spell_layer(editor, node, hg_node_attribute(node, "softmax_precision") ? "Cast" : "Identity", &scores,
                              1);
        hg_edit_set_int(editor, &last, "to", hg_node_int(node, "softmax_precision", 0));
    } else {
        const hg_value_id weights = hg_edit_apply(editor, "CastLike", a.parts[QUERY], a.parts[VALUE]);
        const hg_value_id inputs[] = {multiply_heads(editor, node, "values", weights, a.parts[VALUE]), a.parts[VALUE]};
        last = hg_spell_layer(editor, node, "CastLike", inputs, 2);
    }
    hg_spell_finish(node, last);
}

void hg_spell_rotary(hg_editor *editor, hg_node *node) {
    enum { X, COSINES, SINES, POSITIONS };
    const hg_value_id *in = node->inputs;
    if (hg_node_is_given(node, POSITIONS))
        hg_edit_become(editor, node, HG_OP_TABLE_ROTARY, (hg_value_id[]){in[X], in[POSITIONS], in[COSINES], in[SINES]},
                       4);
    else
        hg_edit_become(editor, node, "RotaryOfTokens", in, 3);
}
