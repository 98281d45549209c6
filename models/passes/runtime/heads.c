#include "models/ops/attention.h"
#include "models/passes/runtime/runtime.h"

hg_heads hg_heads_start(hg_editor *editor, const hg_node *node, const char *key_heads_attribute) {
    enum { MOST_HEADS = 1 << 16 };
    const int64_t heads = hg_node_int(node, "num_heads", 0), key_heads = hg_node_int(node, key_heads_attribute, 0);
    const bool fits = key_heads >= 1 && heads >= 1 && heads <= MOST_HEADS && heads % key_heads == 0;
    if (!fits)
        hg_spell_refuse(editor, node, HG_INVALID, "num_heads must be a multiple of the keys' heads, and 1 to 65536");
    return (hg_heads){
        .heads = fits ? heads : 1, .key_heads = fits ? key_heads : 1, .mask = HG_NO_VALUE, .sink = HG_NO_VALUE};
}

hg_value_id hg_heads_swap(hg_editor *editor, hg_value_id x) {
    return hg_spell_permute(editor, x, (int64_t[]){0, 2, 1, 3}, 4);
}

void hg_heads_join(hg_editor *editor, const hg_node *node, const hg_value_id pasts[2], hg_heads *heads) {
    if ((pasts[0] == HG_NO_VALUE) != (pasts[1] == HG_NO_VALUE))
        hg_spell_refuse(editor, node, HG_INVALID, "it has only one of past_key and past_value");
    for (int i = 0; i < 2 && pasts[i] != HG_NO_VALUE; i++)
        heads->operands[HG_KEYS + i] =
            hg_spell_with_int(editor, "Concat", pasts[i], heads->operands[HG_KEYS + i], "axis", 2);
}

static hg_value_id as_f32(hg_editor *editor, hg_value_id x) {
    return hg_edit_apply(editor, "CastLike", x, hg_edit_real(editor, 0));
}

void hg_heads_add_bias(hg_editor *editor, hg_value_id bias, hg_heads *heads) {
    if (bias != HG_NO_VALUE) heads->mask = hg_spell_sum(editor, heads->mask, as_f32(editor, bias));
}

static hg_value_id usual_scale(hg_editor *editor, hg_value_id queries) {
    const hg_value_id depth = as_f32(editor, hg_spell_size(editor, queries, 3));
    return hg_spell_unary(editor, "Reciprocal", hg_spell_unary(editor, "Sqrt", depth));
}

static hg_value_id attend_fused(hg_editor *editor, const hg_heads *h, hg_value_id keys, float scale) {
    const hg_value_id queries = h->operands[HG_QUERIES];
    const hg_value_id inputs[] = {queries, keys, h->operands[HG_VALUES], h->mask,
                                  scale == 0 ? usual_scale(editor, queries) : HG_NO_VALUE};
    hg_node fused = hg_edit_draft(editor, "FusedAttention", inputs, HG_COUNT(inputs));
    fused.operation = "Attention";
    hg_edit_set_float(editor, &fused, "scale", scale == 0 ? 1 : scale);
    hg_edit_set_int(editor, &fused, "groups_heads", true);
    return hg_edit_add(editor, &fused);
}

/* The same rows, dealt out among another number of heads. */
static hg_value_id regrouped(hg_editor *editor, hg_value_id x, int64_t heads) {
    const hg_value_id columns = hg_spell_slice(editor, hg_spell_unary(editor, "Shape", x), 0, 3, 4);
    const hg_value_id rest = hg_edit_ints(editor, (int64_t[]){0, heads, -1}, 3);
    return hg_edit_apply(editor, "Reshape", x, hg_spell_with_int(editor, "Concat", rest, columns, "axis", 0));
}

/* Heads that share keys make one tall matrix. */
static hg_value_id product(hg_editor *editor, const hg_node *node, const hg_heads *h, hg_value_id rows,
                           hg_value_id shared, const char *name) {
    hg_node draft = hg_edit_draft(editor, "MatMul", (hg_value_id[]){regrouped(editor, rows, h->key_heads), shared}, 2);
    draft.name = hg_spell_name(editor, node, name);
    return regrouped(editor, hg_edit_add(editor, &draft), h->heads);
}

static hg_value_id softmax_beside(hg_editor *editor, hg_value_id scores, hg_value_id sink) {
    if (sink == HG_NO_VALUE) return hg_spell_unary(editor, "Softmax", scores);
    const hg_value_id column = hg_spell_unary(editor, "Shape", hg_spell_slice(editor, scores, 3, 0, 1));
    sink = hg_spell_reshape(editor, as_f32(editor, sink), (hg_shape){3, {-1, 1, 1}});
    scores = hg_spell_with_int(editor, "Concat", scores, hg_edit_apply(editor, "Expand", sink, column), "axis", 3);
    return hg_spell_slice(editor, hg_spell_unary(editor, "Softmax", scores), 3, 0, -1);
}

static hg_value_id attend_in_parts(hg_editor *e, const hg_node *node, const hg_heads *h, hg_value_id keys,
                                   float scale) {
    enum { SHOWN = 3 };
    const hg_value_id queries = h->operands[HG_QUERIES];
    hg_value_id scores = product(e, node, h, as_f32(e, queries), keys, "scores");
    scores = hg_edit_apply(e, "Mul", scores, scale == 0 ? usual_scale(e, queries) : hg_edit_real(e, scale));
    if (h->softcap > 0) {
        const hg_value_id cap = hg_edit_real(e, h->softcap);
        scores = hg_edit_apply(e, "Mul", hg_spell_unary(e, "Tanh", hg_edit_apply(e, "Div", scores, cap)), cap);
    }
    scores = hg_spell_sum(e, scores, h->mask);
    const hg_value_id weights = softmax_beside(e, scores, h->sink);
    if (h->shows)
        hg_spell_output(e, node, SHOWN,
                        hg_edit_apply(e, "CastLike", h->shows == HG_SHOWS_SCORES ? scores : weights, queries));
    return hg_edit_apply(e, "CastLike", product(e, node, h, weights, h->operands[HG_VALUES], "values"), queries);
}

void hg_heads_attend(hg_editor *editor, hg_node *node, const hg_heads *heads) {
    const float scale = hg_node_float(node, "scale", 0);
    const hg_value_id keys = hg_spell_permute(editor, heads->operands[HG_KEYS], (int64_t[]){0, 1, 3, 2}, 4);
    const bool is_plain = !(heads->softcap > 0) && heads->sink == HG_NO_VALUE && !heads->shows;
    const hg_value_id result =
        is_plain ? attend_fused(editor, heads, keys, scale) : attend_in_parts(editor, node, heads, keys, scale);
    const hg_value_id inputs[] = {hg_heads_swap(editor, result), hg_edit_ints(editor, (int64_t[]){0, 0, -1}, 3)};
    hg_spell_finish(node, hg_edit_draft(editor, "Reshape", inputs, HG_COUNT(inputs)));
}
