/* Follows an attention from the product of its queries and keys to that of its weights and values. */
#include "models/ops/attention.h"

#include <float.h>
#include <math.h>

#include "models/ops/sequence.h"
#include "models/passes/sequences/rewrite.h"

typedef enum { QUERIES, KEYS, VALUES } operand_kind;

/* Gives [B, S, heads * depth] without its factors, and the size of a head. */
static hg_status read_operand(hg_rewriter *r, hg_value_id id, operand_kind kind, hg_counterpart *out, int64_t *depth) {
    HG_TRY(hg_rewrite_tokens(r, id, out));
    const hg_probe *probe = &r->survey->probes[1];
    const hg_shape *shape = &hg_probe_traced(probe, id)->shape;
    const int axis = shape->rank - (kind == KEYS ? 1 : 2);
    if (shape->rank < 2 || hg_survey_token_axis(r->survey, id) != axis || (kind == QUERIES && out->is_keys) ||
        shape->dims[axis] != probe->count + (kind == QUERIES ? 0 : probe->past))
        return hg_fail(r->err, HG_UNSUPPORTED, "%s is not laid out as an attention's", r->first->values[id].name);
    *depth = shape->dims[shape->rank - (kind == KEYS ? 2 : 1)];
    out->id = hg_rewrite_flatten(r, kind == VALUES ? out->id : out->unscaled, &out->tail);
    return HG_OK;
}

static hg_status start(hg_rewriter *r, const hg_node *node, hg_value_id q_id, hg_value_id k_id, hg_scores *out) {
    hg_counterpart q, k;
    int64_t depth;
    HG_TRY(read_operand(r, q_id, QUERIES, &q, &depth));
    HG_TRY(read_operand(r, k_id, KEYS, &k, &depth));
    *out = (hg_scores){q.id,
                       k.id,
                       hg_shape_elements(&q.tail) / depth,
                       hg_shape_elements(&k.tail) / depth,
                       depth,
                       q.scale * k.scale,
                       .layer = node};
    return HG_OK;
}

/* Exporters give q and k the root of the usual scale each. Rounding twice would make the answers differ in their last
 * bits from the checkpoint's, and in a low precision that soon changes a text. */
static float settled_scale(const hg_scores *s) {
    const double usual = 1 / sqrt((double)s->depth);
    return (float)(fabs(s->scale - usual) <= 4 * FLT_EPSILON * usual ? usual : s->scale);
}

static hg_status finish(hg_rewriter *r, const hg_scores *s, hg_value_id v_id, hg_value_id result) {
    hg_counterpart v;
    int64_t depth;
    HG_TRY(read_operand(r, v_id, VALUES, &v, &depth));
    if (depth != s->depth || hg_shape_elements(&v.tail) != s->key_heads * depth)
        return hg_fail(r->err, HG_UNSUPPORTED, "its keys and values differ in size");
    if (s->sight.is_causal != (r->kind == HG_SEQUENCES_DECODER))
        return hg_fail(r->err, HG_UNSUPPORTED, "its attention is %s", s->sight.is_causal ? "causal" : "not causal");
    if (s->sight.window && !s->sight.is_causal) return hg_fail(r->err, HG_UNSUPPORTED, "its attention has a window");
    hg_editor *editor = &r->editor;
    hg_node node = hg_edit_draft(editor, HG_OP_SELF_ATTENTION, (hg_value_id[]){s->q, s->k, v.id, r->mask}, 4);
    node.name = s->layer->name;
    node.layer = s->layer->layer;
    hg_edit_set_int(editor, &node, "heads", s->heads);
    hg_edit_set_int(editor, &node, "key_heads", s->key_heads);
    hg_edit_set_float(editor, &node, "scale", settled_scale(s));
    hg_edit_set_int(editor, &node, "causal", s->sight.is_causal);
    hg_edit_set_int(editor, &node, "window", s->sight.window);
    r->counterparts[result] = hg_counterpart_of(hg_edit_add(editor, &node), (hg_shape){1, {s->heads * depth}});
    r->attention_count++;
    return HG_OK;
}

static hg_status is_no_attention(const hg_rewriter *r) {
    return hg_fail(r->err, HG_UNSUPPORTED, "it is no part of a plain attention");
}

static hg_status add_mask(hg_rewriter *r, hg_scores *s, hg_value_id mask, hg_mask_form form) {
    s->is_masked = true;
    return hg_survey_mask(r->survey, mask, form, &s->sight, r->err);
}

static bool is_over_keys(const hg_rewriter *r, const hg_node *softmax) {
    int64_t axis = hg_node_int(softmax, "axis", softmax->opset < 13 ? 1 : -1);
    return axis == -1 || axis == hg_survey_shape(r->survey, softmax->outputs[0])->rank - 1;
}

static hg_status rewrite_fused(hg_rewriter *r, const hg_node *node) {
    hg_value_id operands[2];
    double scale = hg_node_float(node, "scale", 1);
    for (int i = 0; i < 2; i++) {
        hg_value_id pair[] = {node->inputs[HG_FUSED_Q + i], hg_node_input(node, HG_FUSED_Q_FACTOR + i)};
        const bool is_swapped = hg_rewrite_has_tokens(r, pair[1]);
        double factor = 1;
        if (pair[1] != HG_NO_VALUE) HG_TRY(hg_survey_scalar(r->survey, pair[!is_swapped], &factor, r->err));
        operands[i] = pair[is_swapped];
        scale *= factor;
    }
    if (isnan(scale) || !is_over_keys(r, node)) return is_no_attention(r);
    hg_scores s;
    HG_TRY(start(r, node, operands[0], operands[1], &s));
    s.scale *= scale;
    if (hg_node_input(node, HG_FUSED_MASK) != HG_NO_VALUE)
        HG_TRY(add_mask(r, &s, node->inputs[HG_FUSED_MASK], HG_MASK_ADDED));
    return finish(r, &s, node->inputs[HG_FUSED_V], node->outputs[0]);
}

/* Input number `at` is the scores, and `s` is the output's. */
static hg_status change_scores(hg_rewriter *r, const hg_node *node, size_t at, hg_scores *s) {
    const bool is_where = hg_node_is(node, "Where");
    if (node->input_count != 2u + is_where || (is_where && at == 0)) return is_no_attention(r);
    const hg_value_id other = node->inputs[is_where ? 3 - at : !at];
    if (hg_node_is(node, "Add")) return add_mask(r, s, other, HG_MASK_ADDED);
    double scalar;
    HG_TRY(hg_survey_scalar(r->survey, other, &scalar, r->err));
    if (is_where && scalar <= HG_HIDDEN_SCORE)
        return add_mask(r, s, node->inputs[0], at == 1 ? HG_MASK_KEEPS : HG_MASK_HIDES);
    if (hg_node_is(node, "Max") && scalar <= HG_HIDDEN_SCORE) return HG_OK;
    const bool divides = hg_node_is(node, "Div") && at == 0;
    if (s->is_masked || isnan(scalar) || !(divides || hg_node_is(node, "Mul"))) return is_no_attention(r);
    s->scale *= divides ? 1 / scalar : scalar;
    return HG_OK;
}

/* A cast between reals, or a reshape of the heads. */
static bool keeps_matrices(const hg_rewriter *r, const hg_node *node) {
    if (!hg_node_is(node, "Cast") && !hg_node_is(node, "Reshape")) return false;
    const hg_probe *probe = &r->survey->probes[1];
    const hg_view *out = hg_probe_traced(probe, node->outputs[0]);
    const int rank = out->shape.rank;
    return hg_type_is_float(hg_view_type(out)) && rank >= 2 && out->shape.dims[rank - 2] == probe->count &&
           out->shape.dims[rank - 1] == probe->past + probe->count;
}

hg_status hg_rewrite_attention(hg_rewriter *r, const hg_node *node) {
    if (hg_node_is(node, "FusedAttention")) return rewrite_fused(r, node);
    size_t at = 0;
    while (at < node->input_count &&
           (node->inputs[at] == HG_NO_VALUE || r->counterparts[node->inputs[at]].meaning < HG_MEANS_SCORES))
        at++;
    const bool is_product = hg_node_is(node, "MatMul");
    hg_counterpart *result = &r->counterparts[node->outputs[0]];
    if (at == node->input_count) {
        result->meaning = HG_MEANS_SCORES;
        return is_product ? start(r, node, node->inputs[0], node->inputs[1], &result->scores) : is_no_attention(r);
    }
    const hg_counterpart *operand = &r->counterparts[node->inputs[at]];
    *result = *operand;
    if (keeps_matrices(r, node)) return HG_OK;
    if (operand->meaning == HG_MEANS_WEIGHTS)
        return is_product && at == 0 ? finish(r, &operand->scores, node->inputs[1], node->outputs[0])
                                     : is_no_attention(r);
    if (!hg_node_is(node, "Softmax")) return change_scores(r, node, at, &result->scores);
    result->meaning = HG_MEANS_WEIGHTS;
    return is_over_keys(r, node) ? HG_OK : is_no_attention(r);
}
