/* Spells out ONNX Runtime's fused operators in our own, so that the later rules and the recogniser need not know them.
 */
#include <math.h>
#include <string.h>

#include "models/ops/attention.h"
#include "models/ops/rotary.h"
#include "models/passes/rules.h"

enum { QUERY, KEY, VALUE };
enum { GROUPED_PAST = 3, SEQLENS = 5, TOTAL, COSINES, SINES, POSITIONS, GROUPED_INPUTS };
enum { MULTI_BIAS = 3, MULTI_PADDING, MULTI_MASK, MULTI_PAST, MULTI_INPUTS = MULTI_PAST + 2 };

/* Where the tokens of a batch are. The layers that share the lengths share this. */
typedef struct {
    hg_value_id seqlens, total;
    bool has_past;
    hg_value_id positions;          /* [B, S] */
    hg_value_id distances, is_seen; /* [B, 1, S, P + S]: from each query back to each key */
    hg_value_id sources, is_filled; /* [B, T, 1] and [B, T, 1, 1]: of a present's tokens, among those P + S */
    hg_value_id mask;
    int64_t window; /* of that mask */
} batch_places;

static void refuse(hg_editor *editor, const hg_node *node, hg_status status, const char *fault) {
    if (editor->status != HG_OK) return;
    editor->status = hg_fail(editor->err, status, "node %s (%s): %s", node->name, node->operation, fault);
}

static bool is_given(const hg_node *node, size_t index) { return hg_node_input(node, index) != HG_NO_VALUE; }

static bool is_used(const hg_editor *editor, const hg_node *node, size_t index) {
    return hg_node_has_output(node, index) && hg_edit_value(editor, node->outputs[index])->use_count > 0;
}

static hg_value_id integer(hg_editor *editor, int64_t value) {
    return hg_edit_constant(editor, (hg_tensor){.type = HG_I64, .data = &value});
}

static hg_value_id apply_three(hg_editor *editor, const char *op, hg_value_id a, hg_value_id b, hg_value_id c) {
    hg_node node = hg_edit_draft(editor, op, (hg_value_id[]){a, b, c}, 3);
    return hg_edit_add(editor, &node);
}

static hg_value_id add_if_given(hg_editor *editor, hg_value_id x, hg_value_id term) {
    return term == HG_NO_VALUE ? x : hg_edit_apply(editor, "Add", x, term);
}

static hg_value_id reshaped(hg_editor *editor, hg_value_id x, hg_shape shape) {
    return hg_edit_apply(editor, "Reshape", x, hg_edit_ints(editor, shape.dims, shape.rank));
}

static hg_value_id permuted(hg_editor *editor, hg_value_id x, const int64_t order[4]) {
    hg_node node = hg_edit_draft(editor, "Transpose", &x, 1);
    hg_edit_set_ints(editor, &node, "perm", order, 4);
    return hg_edit_add(editor, &node);
}

static hg_value_id swap_tokens_and_heads(hg_editor *editor, hg_value_id x) {
    return permuted(editor, x, (int64_t[]){0, 2, 1, 3});
}

static hg_value_id size_along(hg_editor *editor, hg_value_id x, int64_t axis) {
    return hg_edit_apply(editor, "Gather", hg_edit_apply(editor, "Shape", x, HG_NO_VALUE), integer(editor, axis));
}

static hg_value_id count_to(hg_editor *editor, hg_value_id end) {
    return apply_three(editor, "Range", integer(editor, 0), end, integer(editor, 1));
}

/* A copy of `value`, as one of the node's own outputs. */
static hg_node as_output(hg_editor *editor, const hg_node *node, size_t index, hg_value_id value) {
    hg_node copy = hg_edit_draft(editor, "Identity", &value, 1);
    copy.outputs = node->outputs + index;
    return copy;
}

static void give_output(hg_editor *editor, const hg_node *node, size_t index, hg_value_id value) {
    hg_node copy = as_output(editor, node, index, value);
    hg_edit_add(editor, &copy);
}

/* Row b of the batch has `kept` tokens at the start of its past, and its present has the new ones right after them. */
static void find_places(hg_editor *e, const hg_node *node, batch_places *p) {
    *p = (batch_places){node->inputs[SEQLENS], node->inputs[TOTAL], is_given(node, GROUPED_PAST), .mask = HG_NO_VALUE};
    const hg_value_id zero = integer(e, 0), count = size_along(e, node->inputs[QUERY], 1);
    const hg_value_id past = p->has_past ? size_along(e, node->inputs[GROUPED_PAST], 2) : zero;
    const hg_value_id last = reshaped(e, hg_edit_apply(e, "CastLike", p->seqlens, zero), (hg_shape){2, {-1, 1}});
    const hg_value_id end = hg_edit_apply(e, "Add", last, integer(e, 1));
    const hg_value_id kept = hg_edit_apply(e, "Max", hg_edit_apply(e, "Sub", end, count), zero);
    const hg_value_id gap = hg_edit_apply(e, "Sub", past, kept);
    p->positions = hg_edit_apply(e, "Add", kept, count_to(e, count));

    hg_value_id slots = count_to(e, hg_edit_apply(e, "Add", past, count));
    const hg_value_id is_new = hg_edit_apply(e, "GreaterOrEqual", slots, past);
    const hg_value_id is_key = hg_edit_apply(e, "Or", is_new, hg_edit_apply(e, "Less", slots, kept));
    const hg_value_id keys = apply_three(e, "Where", is_new, hg_edit_apply(e, "Sub", slots, gap), slots);
    const hg_shape down = {4, {0, 1, -1, 1}}, across = {4, {0, 1, 1, -1}};
    p->distances = hg_edit_apply(e, "Sub", reshaped(e, p->positions, down), reshaped(e, keys, across));
    p->is_seen =
        hg_edit_apply(e, "And", reshaped(e, is_key, across), hg_edit_apply(e, "GreaterOrEqual", p->distances, zero));

    const hg_value_id total = reshaped(e, hg_edit_apply(e, "CastLike", p->total, zero), (hg_shape){0});
    slots = count_to(e, hg_edit_apply(e, "Max", total, past));
    const hg_value_id is_filled = hg_edit_apply(e, "Less", slots, hg_edit_apply(e, "Add", kept, count));
    const hg_value_id sources =
        apply_three(e, "Where", hg_edit_apply(e, "Less", slots, kept), slots, hg_edit_apply(e, "Add", slots, gap));
    p->sources = reshaped(e, apply_three(e, "Where", is_filled, sources, zero), (hg_shape){3, {0, -1, 1}});
    p->is_filled = reshaped(e, is_filled, (hg_shape){4, {0, -1, 1, 1}});
}

static batch_places *places_of(hg_editor *editor, const hg_node *node) {
    batch_places *p = editor->rule_state;
    if (!p) p = hg_edit_array(editor, 1, sizeof *p);
    if (!p) return NULL;
    if (!editor->rule_state || p->seqlens != node->inputs[SEQLENS] || p->total != node->inputs[TOTAL] ||
        p->has_past != is_given(node, GROUPED_PAST))
        find_places(editor, node, p);
    editor->rule_state = p;
    const int64_t window = hg_node_int(node, "local_window_size", -1);
    if (p->mask != HG_NO_VALUE && p->window == window) return p;
    hg_value_id is_seen = p->is_seen;
    if (window > 0)
        is_seen =
            hg_edit_apply(editor, "And", is_seen, hg_edit_apply(editor, "Less", p->distances, integer(editor, window)));
    p->mask = apply_three(editor, "Where", is_seen, hg_edit_real(editor, 0), hg_edit_real(editor, -INFINITY));
    p->window = window;
    return p;
}

/* Q, K and V as [B, heads, S, depth]. With no KEY, they lie side by side in the first input. */
static void split_heads(hg_editor *editor, const hg_node *node, int64_t key_heads, hg_value_id parts[3]) {
    enum { MOST_HEADS = 1 << 16 };
    const int64_t heads = hg_node_int(node, "num_heads", 0), counts[] = {heads, key_heads, key_heads};
    if (key_heads < 1 || heads < 1 || heads > MOST_HEADS || heads % key_heads != 0) {
        refuse(editor, node, HG_INVALID, "num_heads must be a multiple of the keys' heads, and 1 to 65536");
        return;
    }
    const bool is_packed = !is_given(node, KEY);
    const hg_value_id packed =
        is_packed ? reshaped(editor, node->inputs[QUERY], (hg_shape){4, {0, 0, heads + 2 * key_heads, -1}})
                  : HG_NO_VALUE;
    for (int64_t i = QUERY, first = 0; i <= VALUE; first += counts[i++]) {
        if (is_packed) {
            hg_node slice = hg_edit_draft(editor, "Slice", &packed, 1);
            hg_edit_set_ints(editor, &slice, "starts", &first, 1);
            hg_edit_set_ints(editor, &slice, "ends", &(int64_t){first + counts[i]}, 1);
            hg_edit_set_ints(editor, &slice, "axes", &(int64_t){2}, 1);
            parts[i] = hg_edit_add(editor, &slice);
        } else {
            parts[i] = reshaped(editor, node->inputs[i], (hg_shape){4, {0, 0, counts[i], -1}});
        }
        parts[i] = swap_tokens_and_heads(editor, parts[i]);
    }
}

static void join_pasts(hg_editor *editor, const hg_node *node, size_t first_past, hg_value_id parts[3]) {
    if (is_given(node, first_past) != is_given(node, first_past + 1))
        refuse(editor, node, HG_INVALID, "it has only one of past_key and past_value");
    for (int i = KEY; i <= VALUE && is_given(node, first_past + i - KEY); i++) {
        hg_node concat =
            hg_edit_draft(editor, "Concat", (hg_value_id[]){node->inputs[first_past + i - KEY], parts[i]}, 2);
        hg_edit_set_int(editor, &concat, "axis", 2);
        parts[i] = hg_edit_add(editor, &concat);
    }
}

static void become_attention(hg_editor *editor, hg_node *node, const hg_value_id parts[3], hg_value_id mask) {
    const float scale = hg_node_float(node, "scale", 0);
    hg_value_id inputs[] = {parts[QUERY], permuted(editor, parts[KEY], (int64_t[]){0, 1, 3, 2}), parts[VALUE], mask,
                            HG_NO_VALUE};
    if (scale == 0) {
        hg_value_id depth =
            hg_edit_apply(editor, "CastLike", size_along(editor, parts[QUERY], 3), hg_edit_real(editor, 0));
        inputs[HG_FUSED_Q_FACTOR] =
            hg_edit_apply(editor, "Reciprocal", hg_edit_apply(editor, "Sqrt", depth, HG_NO_VALUE), HG_NO_VALUE);
    }
    hg_node fused = hg_edit_draft(editor, "FusedAttention", inputs, HG_COUNT(inputs));
    fused.operation = "Attention";
    hg_edit_set_float(editor, &fused, "scale", scale == 0 ? 1 : scale);
    hg_edit_set_int(editor, &fused, "groups_heads", true);
    hg_value_id heads = swap_tokens_and_heads(editor, hg_edit_add(editor, &fused));
    *node = as_output(editor, node, 0, reshaped(editor, heads, (hg_shape){3, {0, 0, -1}}));
}

static void refuse_later_ports(hg_editor *editor, const hg_node *node, size_t input_count) {
    for (size_t i = input_count; i < node->input_count; i++)
        if (is_given(node, i))
            refuse(editor, node, HG_UNSUPPORTED, "one of its last, optional inputs is not supported");
    for (size_t i = VALUE + 1; i < node->output_count; i++)
        if (is_used(editor, node, i)) refuse(editor, node, HG_UNSUPPORTED, "its scores are not supported as an output");
}

static void expand_grouped_attention(hg_editor *editor, hg_node *node) {
    const bool turns = hg_node_int(node, "do_rotary", 0);
    refuse_later_ports(editor, node, GROUPED_INPUTS);
    if (hg_node_float(node, "softcap", 0) != 0 || hg_node_int(node, "smooth_softmax", 0) == 1)
        refuse(editor, node, HG_UNSUPPORTED, "softcap and smooth_softmax are not supported");
    if (!is_given(node, SEQLENS) || !is_given(node, TOTAL) || is_given(node, KEY) != is_given(node, VALUE) ||
        (turns && !(is_given(node, COSINES) && is_given(node, SINES))))
        refuse(editor, node, HG_INVALID, "an input that it needs is missing");
    const batch_places *places = editor->status == HG_OK ? places_of(editor, node) : NULL;
    if (!places) return;
    hg_value_id parts[3] = {0};
    split_heads(editor, node, hg_node_int(node, "kv_num_heads", 0), parts);
    for (int i = QUERY; i <= KEY && turns; i++) {
        hg_value_id inputs[] = {parts[i], is_given(node, POSITIONS) ? node->inputs[POSITIONS] : places->positions,
                                node->inputs[COSINES], node->inputs[SINES]};
        hg_node rotary = hg_edit_draft(editor, HG_OP_TABLE_ROTARY, inputs, HG_COUNT(inputs));
        hg_edit_set_int(editor, &rotary, "interleaved", hg_node_int(node, "rotary_interleaved", 0));
        parts[i] = hg_edit_add(editor, &rotary);
    }
    join_pasts(editor, node, GROUPED_PAST, parts);
    for (int i = KEY; i <= VALUE; i++) {
        if (!is_used(editor, node, i)) continue;
        hg_node gather = hg_edit_draft(editor, "GatherND",
                                       (hg_value_id[]){swap_tokens_and_heads(editor, parts[i]), places->sources}, 2);
        hg_edit_set_int(editor, &gather, "batch_dims", 1);
        const hg_value_id zero = hg_edit_apply(editor, "CastLike", hg_edit_real(editor, 0), parts[i]);
        const hg_value_id present = apply_three(editor, "Where", places->is_filled, hg_edit_add(editor, &gather), zero);
        give_output(editor, node, i, swap_tokens_and_heads(editor, present));
    }
    become_attention(editor, node, parts, places->mask);
}

static void expand_multi_head_attention(hg_editor *editor, hg_node *node) {
    refuse_later_ports(editor, node, MULTI_INPUTS);
    if (is_given(node, MULTI_BIAS) || is_given(node, MULTI_PADDING) || hg_node_int(node, "unidirectional", 0))
        refuse(editor, node, HG_UNSUPPORTED, "bias, key_padding_mask and unidirectional are not supported");
    hg_value_id parts[3] = {0};
    split_heads(editor, node, hg_node_int(node, "num_heads", 0), parts);
    join_pasts(editor, node, MULTI_PAST, parts);
    for (int i = KEY; i <= VALUE; i++)
        if (is_used(editor, node, i)) give_output(editor, node, i, parts[i]);
    become_attention(editor, node, parts, hg_node_input(node, MULTI_MASK));
}

static void expand_skip_norm(hg_editor *editor, hg_node *node) {
    enum { SKIP = 1, SCALE, SHIFT };
    enum { MEAN = 1, SPREAD, SUM };
    const bool is_rms = strstr(node->op->name, "Simplified");
    if (is_used(editor, node, MEAN) || is_used(editor, node, SPREAD))
        refuse(editor, node, HG_UNSUPPORTED, "its statistics are not supported as outputs");
    const hg_value_id biased = add_if_given(editor, node->inputs[0], hg_node_input(node, is_rms ? SHIFT : SHIFT + 1));
    hg_node sum = hg_edit_draft(editor, "Add", (hg_value_id[]){biased, node->inputs[SKIP]}, 2);
    if (hg_node_has_output(node, SUM)) sum.outputs = node->outputs + SUM;
    const hg_value_id inputs[] = {hg_edit_add(editor, &sum), node->inputs[SCALE], hg_node_input(node, SHIFT)};
    hg_edit_set_float(editor, node, "epsilon", hg_node_float(node, "epsilon", 1e-12f));
    hg_edit_become(editor, node, is_rms ? "RMSNormalization" : "LayerNormalization", inputs, is_rms ? 2 : 3);
    node->output_count = 1;
}

static void expand_rms_norm(hg_editor *editor, hg_node *node) {
    if (is_used(editor, node, 1)) refuse(editor, node, HG_UNSUPPORTED, "its statistics are not supported as outputs");
    hg_edit_become(editor, node, "RMSNormalization", node->inputs, 2);
    node->output_count = 1;
}

static void expand_gelu(hg_editor *editor, hg_node *node) {
    const hg_value_id x = add_if_given(editor, node->inputs[0], hg_node_input(node, 1));
    const bool is_quick = strstr(node->op->name, "Quick");
    if (is_quick) hg_edit_set_float(editor, node, "alpha", hg_node_float(node, "alpha", 1.702f));
    if (strstr(node->op->name, "Fast")) hg_edit_set_text(editor, node, "approximate", "tanh");
    hg_edit_become(editor, node, is_quick ? "Swish" : "Gelu", &x, 1);
}

void hg_expand_runtime_op(hg_editor *editor, hg_node *node) {
    static const struct {
        const char *word;
        hg_rule *expand;
    } rules[] = {{"GroupQuery", expand_grouped_attention},
                 {"MultiHead", expand_multi_head_attention},
                 {"Skip", expand_skip_norm},
                 {"Simplified", expand_rms_norm},
                 {"Gelu", expand_gelu}};
    for (size_t i = 0; i < HG_COUNT(rules) && editor->status == HG_OK && !node->op->lower; i++)
        if (strstr(node->op->name, rules[i].word)) rules[i].expand(editor, node);
}
