/* GroupQueryAttention. Row b of the batch has `kept` tokens at the start of its past, and its present has the new ones
 * right after them. */
#include <math.h>
#include <string.h>

#include "models/ops/rotary.h"
#include "models/passes/runtime/runtime.h"

enum { PAST_KEYS = HG_OPERANDS, PAST_VALUES, SEQLENS, TOTAL, COSINES, SINES, POSITIONS, SCORES_BIAS, SINK };
enum { KEY_SCALES = SINK + 1, VALUE_SCALES, QUERY_NORM, KEY_NORM, QUERY_LENGTHS };

/* Which keys a mask is for. */
typedef struct {
    bool is_causal;
    bool reads_present; /* and not the past and the new tokens end to end */
    int64_t window;
} sight;

/* Where the tokens of a batch are. The layers that share the lengths share this. */
typedef struct {
    hg_value_id seqlens, total, query_lengths;
    bool has_past;
    hg_value_id positions, ends;    /* [B, S] and [B, 1] */
    hg_value_id key_positions;      /* [B, P + S]: a slot of the past that holds no token is far in the future */
    hg_value_id key_count;          /* the total, as a scalar */
    hg_value_id sources, is_filled; /* [B, T, 1] and [B, T, 1, 1]: of a present's tokens, among those P + S */
    hg_value_id mask;
    sight sight; /* of that mask */
} batch_places;

static hg_value_id as_integers(hg_editor *editor, hg_value_id x, hg_shape shape) {
    return hg_spell_reshape(editor, hg_edit_apply(editor, "CastLike", x, hg_spell_integer(editor, 0)), shape);
}

static void find_places(hg_editor *e, const hg_node *node, batch_places *p) {
    *p = (batch_places){node->inputs[SEQLENS], node->inputs[TOTAL], hg_node_input(node, QUERY_LENGTHS),
                        hg_node_is_given(node, PAST_KEYS), .mask = HG_NO_VALUE};
    const hg_shape column = {2, {-1, 1}};
    const hg_value_id zero = hg_spell_integer(e, 0), count = hg_spell_size(e, node->inputs[HG_QUERIES], 1);
    const hg_value_id past = p->has_past ? hg_spell_size(e, node->inputs[PAST_KEYS], 2) : zero;
    const hg_value_id last = as_integers(e, p->seqlens, column);
    const hg_value_id fresh = p->query_lengths == HG_NO_VALUE ? count : as_integers(e, p->query_lengths, column);
    p->ends = hg_edit_apply(e, "Add", last, hg_spell_integer(e, 1));
    const hg_value_id kept = hg_edit_apply(e, "Max", hg_edit_apply(e, "Sub", p->ends, fresh), zero);
    const hg_value_id gap = hg_edit_apply(e, "Sub", past, kept);
    p->positions = hg_edit_apply(e, "Add", kept, hg_spell_count(e, count));
    if (p->query_lengths != HG_NO_VALUE) p->positions = hg_edit_apply(e, "Min", p->positions, last);

    hg_value_id slots = hg_spell_count(e, hg_edit_apply(e, "Add", past, count));
    const hg_value_id old =
        hg_spell_ternary(e, "Where", hg_edit_apply(e, "Less", slots, kept), slots, hg_spell_integer(e, INT32_MAX));
    p->key_positions =
        hg_spell_ternary(e, "Where", hg_edit_apply(e, "Less", slots, past), old, hg_edit_apply(e, "Sub", slots, gap));

    p->key_count = as_integers(e, p->total, (hg_shape){0});
    slots = hg_spell_count(e, hg_edit_apply(e, "Max", p->key_count, past));
    const hg_value_id is_filled = hg_edit_apply(e, "Less", slots, hg_edit_apply(e, "Add", kept, fresh));
    const hg_value_id sources =
        hg_spell_ternary(e, "Where", hg_edit_apply(e, "Less", slots, kept), slots, hg_edit_apply(e, "Add", slots, gap));
    p->sources = hg_spell_reshape(e, hg_spell_ternary(e, "Where", is_filled, sources, zero), (hg_shape){3, {0, -1, 1}});
    p->is_filled = hg_spell_reshape(e, is_filled, (hg_shape){4, {0, -1, 1, 1}});
}

static void make_mask(hg_editor *e, batch_places *p) {
    const hg_shape down = {4, {0, 1, -1, 1}}, across = {4, {0, 1, 1, -1}};
    const hg_value_id keys =
        p->sight.reads_present ? hg_spell_count(e, p->key_count) : hg_spell_reshape(e, p->key_positions, across);
    const hg_value_id queries = hg_spell_reshape(e, p->positions, down);
    hg_value_id is_seen = p->sight.is_causal ? hg_edit_apply(e, "LessOrEqual", keys, queries)
                                             : hg_edit_apply(e, "Less", keys, hg_spell_reshape(e, p->ends, down));
    if (p->sight.window > 0) {
        const hg_value_id distances = hg_edit_apply(e, "Sub", queries, keys);
        is_seen =
            hg_edit_apply(e, "And", is_seen, hg_edit_apply(e, "Less", distances, hg_spell_integer(e, p->sight.window)));
    }
    p->mask = hg_spell_ternary(e, "Where", is_seen, hg_edit_real(e, 0), hg_edit_real(e, -INFINITY));
}

static batch_places *places_of(hg_editor *editor, const hg_node *node, sight wanted) {
    batch_places *p = editor->rule_state;
    if (!p) p = hg_edit_array(editor, 1, sizeof *p);
    if (!p) return NULL;
    if (!editor->rule_state || p->seqlens != node->inputs[SEQLENS] || p->total != node->inputs[TOTAL] ||
        p->query_lengths != hg_node_input(node, QUERY_LENGTHS) || p->has_past != hg_node_is_given(node, PAST_KEYS))
        find_places(editor, node, p);
    editor->rule_state = p;
    if (p->mask != HG_NO_VALUE && p->sight.window == wanted.window && p->sight.is_causal == wanted.is_causal &&
        p->sight.reads_present == wanted.reads_present)
        return p;
    p->sight = wanted;
    make_mask(editor, p);
    return p;
}

static hg_value_id normed(hg_editor *editor, const hg_node *node, int part, hg_value_id x) {
    if (part == HG_VALUES || !hg_node_is_given(node, QUERY_NORM + part)) return x;
    const float shared = hg_node_float(node, "qk_norm_epsilon", 1e-6f);
    hg_node norm = hg_edit_draft(editor, "RMSNormalization", (hg_value_id[]){x, node->inputs[QUERY_NORM + part]}, 2);
    hg_edit_set_float(editor, &norm, "epsilon",
                      hg_node_float(node, part == HG_KEYS ? "k_norm_epsilon" : "q_norm_epsilon", shared));
    return hg_edit_add(editor, &norm);
}

/* With no keys, all three lie side by side in the first input. */
static void split_heads(hg_editor *editor, const hg_node *node, hg_heads *heads) {
    const int64_t counts[] = {heads->heads, heads->key_heads, heads->key_heads};
    const bool is_packed = !hg_node_is_given(node, HG_KEYS);
    const hg_shape all = {4, {0, 0, heads->heads + 2 * heads->key_heads, -1}};
    const hg_value_id packed = is_packed ? hg_spell_reshape(editor, node->inputs[HG_QUERIES], all) : HG_NO_VALUE;
    for (int64_t i = 0, first = 0; i < HG_OPERANDS; first += counts[i++]) {
        const hg_value_id part = is_packed
                                     ? hg_spell_slice(editor, packed, 2, first, first + counts[i])
                                     : hg_spell_reshape(editor, node->inputs[i], (hg_shape){4, {0, 0, counts[i], -1}});
        heads->operands[i] = hg_heads_swap(editor, normed(editor, node, (int)i, part));
    }
}

static hg_value_id turned(hg_editor *editor, const hg_node *node, const batch_places *places, hg_value_id x) {
    const hg_value_id inputs[] = {x, hg_node_is_given(node, POSITIONS) ? node->inputs[POSITIONS] : places->positions,
                                  node->inputs[COSINES], node->inputs[SINES]};
    hg_node rotary = hg_edit_draft(editor, HG_OP_TABLE_ROTARY, inputs, HG_COUNT(inputs));
    hg_edit_set_int(editor, &rotary, "interleaved", hg_node_int(node, "rotary_interleaved", 0));
    return hg_edit_add(editor, &rotary);
}

static hg_value_id present_of(hg_editor *editor, const batch_places *places, hg_value_id joined) {
    const hg_value_id tokens =
        hg_spell_with_int(editor, "GatherND", hg_heads_swap(editor, joined), places->sources, "batch_dims", 1);
    const hg_value_id zero = hg_spell_real_like(editor, 0, joined);
    return hg_heads_swap(editor, hg_spell_ternary(editor, "Where", places->is_filled, tokens, zero));
}

/* The first `count` entries of an axis. */
static hg_value_id leading(hg_editor *editor, hg_value_id x, int64_t axis, hg_value_id count) {
    const hg_value_id inputs[] = {x, hg_edit_ints(editor, (int64_t[]){0}, 1),
                                  hg_spell_reshape(editor, count, (hg_shape){1, {1}}), hg_edit_ints(editor, &axis, 1)};
    hg_node slice = hg_edit_draft(editor, "Slice", inputs, HG_COUNT(inputs));
    return hg_edit_add(editor, &slice);
}

static void check_ports(hg_editor *editor, const hg_node *node) {
    if (strcmp(hg_node_text(node, "k_quant_type", "NONE"), "NONE") != 0 || hg_node_is_given(node, KEY_SCALES) ||
        strcmp(hg_node_text(node, "v_quant_type", "NONE"), "NONE") != 0 || hg_node_is_given(node, VALUE_SCALES) ||
        hg_node_int(node, "sliding_window_cache", 0))
        hg_spell_refuse(editor, node, HG_UNSUPPORTED, "a quantised cache and sliding_window_cache are not supported");
    const bool has_tables = hg_node_is_given(node, COSINES) && hg_node_is_given(node, SINES);
    if (!hg_node_is_given(node, SEQLENS) || !hg_node_is_given(node, TOTAL) ||
        hg_node_is_given(node, HG_KEYS) != hg_node_is_given(node, HG_VALUES) ||
        (hg_node_int(node, "do_rotary", 0) && !has_tables))
        hg_spell_refuse(editor, node, HG_INVALID, "an input that it needs is missing");
}

static void read_options(hg_editor *editor, const hg_node *node, hg_heads *heads) {
    heads->softcap = hg_node_float(node, "softcap", 0);
    heads->sink = hg_node_input(node, SINK);
    if (heads->sink == HG_NO_VALUE && hg_node_int(node, "smooth_softmax", 0) == 1)
        heads->sink = hg_edit_real(editor, 0);
    if (!hg_spell_is_used(editor, node, HG_OPERANDS)) return;
    heads->shows = HG_SHOWS_WEIGHTS;
    if (hg_node_int(node, "qk_output", 0) != 2)
        hg_spell_refuse(editor, node, HG_UNSUPPORTED, "its scores are an output only after the softmax");
}

void hg_expand_grouped_attention(hg_editor *editor, hg_node *node) {
    check_ports(editor, node);
    hg_heads heads = hg_heads_start(editor, node, "kv_num_heads");
    read_options(editor, node, &heads);
    /* A bias and shown scores have a column for each position, as only the present does. */
    const sight sees = {hg_node_int(node, "causal", 1), heads.shows || hg_node_is_given(node, SCORES_BIAS),
                        hg_node_int(node, "local_window_size", -1)};
    const batch_places *places = editor->status == HG_OK ? places_of(editor, node, sees) : NULL;
    if (!places) return;
    split_heads(editor, node, &heads);
    for (int i = HG_QUERIES; i <= HG_KEYS && hg_node_int(node, "do_rotary", 0); i++)
        heads.operands[i] = turned(editor, node, places, heads.operands[i]);
    hg_heads_join(editor, node, node->inputs + PAST_KEYS, &heads);
    for (int i = HG_KEYS; i <= HG_VALUES; i++) {
        const hg_value_id present = present_of(editor, places, heads.operands[i]);
        if (hg_spell_is_used(editor, node, i)) hg_spell_output(editor, node, i, present);
        if (sees.reads_present) heads.operands[i] = leading(editor, present, 2, places->key_count);
    }
    heads.mask = places->mask;
    if (hg_node_is_given(node, SCORES_BIAS))
        hg_heads_add_bias(editor, leading(editor, node->inputs[SCORES_BIAS], 3, places->key_count), &heads);
    hg_heads_attend(editor, node, &heads);
}
