/* Finds MatMul, scale, mask, Softmax, MatMul; see models/ops/attention.h. */
#include "models/ops/attention.h"

#include "models/ops/matmul.h"
#include "models/ops/runtime.h"
#include "models/passes/rules.h"

/* Where(IsNaN(p), 0, p), which exporters add so that a fully masked row gives zeros: gives p. */
static hg_value_id before_nan_guard(const hg_editor *editor, hg_value_id id) {
    const hg_node *where = hg_edit_sole_producer(editor, id, "Where");
    const hg_node *test = where ? hg_edit_sole_producer(editor, where->inputs[0], "IsNaN") : NULL;
    if (!test || test->inputs[0] != where->inputs[2] || !hg_edit_is_static(editor, where->inputs[1])) return id;
    const hg_value *fill = hg_edit_value(editor, where->inputs[1]);
    bool is_zero = hg_static_is_known(fill) && fill->type == HG_F32 && fill->shape.rank <= 1 &&
                   hg_shape_elements(&fill->shape) == 1 && *(const float *)fill->constant->tensor.data == 0;
    return is_zero ? where->inputs[2] : id;
}

/* The MatMul behind any scalar factors, which are multiplied into `scale`. */
static const hg_node *find_scores(const hg_editor *editor, hg_value_id id, double *scale) {
    enum { MOST_FACTORS = 4 };
    *scale = 1;
    for (int i = 0; i < MOST_FACTORS; i++) {
        const hg_node *node = hg_edit_sole_producer(editor, id, NULL);
        if (!node || hg_node_is(node, "MatMul")) return node;
        if (hg_node_is(node, HG_OP_TIMES_FACTOR)) {
            *scale *= hg_node_float(node, "factor", 1);
            id = node->inputs[0];
            continue;
        }
        bool is_product = hg_node_is(node, "Mul");
        if (!is_product && !hg_node_is(node, "Div")) return NULL;
        bool is_factor_first = is_product && hg_edit_is_static(editor, node->inputs[0]);
        double factor;
        if (!hg_edit_scalar(editor, node->inputs[!is_factor_first], &factor)) return NULL;
        *scale *= is_product ? factor : 1 / factor;
        id = node->inputs[is_factor_first];
    }
    return NULL;
}

static void take_factor(const hg_editor *editor, hg_value_id *operand, hg_value_id *factor) {
    const hg_node *product = hg_edit_sole_producer(editor, *operand, "Mul");
    if (!product) return;
    bool is_factor_first = hg_edit_is_static(editor, product->inputs[0]);
    *operand = product->inputs[is_factor_first];
    *factor = product->inputs[!is_factor_first];
}

void hg_fuse_attention(hg_editor *editor, hg_node *node) {
    if (!hg_node_is(node, "MatMul") || hg_edit_is_static(editor, node->inputs[1])) return;
    hg_value_id weights = before_nan_guard(editor, node->inputs[0]);
    bool is_guarded = weights != node->inputs[0];
    const hg_node *softmax = hg_edit_producer(editor, weights, "Softmax");
    if (!softmax || hg_edit_value(editor, weights)->use_count != 1 + is_guarded) return;
    hg_value_id inputs[HG_FUSED_INPUTS] = {0, 0, node->inputs[1], HG_NO_VALUE, HG_NO_VALUE, HG_NO_VALUE};
    double scale;
    const hg_node *scores = find_scores(editor, softmax->inputs[0], &scale);
    const hg_node *sum = hg_edit_sole_producer(editor, softmax->inputs[0], "Add");
    for (int i = 0; sum && !scores && i < 2; i++) {
        scores = find_scores(editor, sum->inputs[i], &scale);
        inputs[HG_FUSED_MASK] = sum->inputs[!i];
    }
    if (!scores || hg_edit_is_static(editor, scores->inputs[1])) return;
    inputs[HG_FUSED_Q] = scores->inputs[0];
    inputs[HG_FUSED_KEYS] = scores->inputs[1];
    take_factor(editor, &inputs[HG_FUSED_Q], &inputs[HG_FUSED_Q_FACTOR]);
    take_factor(editor, &inputs[HG_FUSED_KEYS], &inputs[HG_FUSED_KEYS_FACTOR]);
    const bool spreads_depth = hg_node_int(node, HG_SPREADS_DEPTH, 0) || hg_node_int(scores, HG_SPREADS_DEPTH, 0);
    node->name = scores->name;
    node->operation = "Attention";
    node->opset = softmax->opset;
    node->attributes = softmax->attributes;
    node->attribute_count = softmax->attribute_count;
    hg_edit_become(editor, node, "FusedAttention", inputs, HG_FUSED_INPUTS);
    hg_edit_set_float(editor, node, "scale", (float)scale);
    hg_edit_set_int(editor, node, "zeroes_nan_rows", is_guarded);
    if (spreads_depth) hg_edit_set_int(editor, node, HG_SPREADS_DEPTH, true);
}
