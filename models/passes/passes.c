#include "models/passes/passes.h"

#include <stdio.h>
#include <string.h>

#include "models/control/course.h"
#include "models/passes/quantised/quantised.h"
#include "models/passes/rules.h"

static bool is_missing(const hg_graph *graph, const hg_node *node) {
    if (!node->op) return true;
    /* The reader has refused a file that names one of its own. */
    return node->op->flags & HG_OP_INTERNAL && !(node->op->flags & HG_OP_CONTROL) && !graph->is_sequence_form;
}

/* Names the others that we lack too, so that nobody has to find them one at a time. */
static hg_status refuse_missing(const hg_graph *graph, const hg_node *first, hg_error *err) {
    const char *names[8] = {first->operation};
    char others[256] = "";
    size_t count = 1;
    for (const hg_node *node = first; node < graph->nodes + graph->node_count && count < HG_COUNT(names); node++) {
        bool is_new = is_missing(graph, node);
        for (size_t i = 0; i < count && is_new; i++) is_new = strcmp(names[i], node->operation) != 0;
        if (!is_new) continue;
        size_t used = strlen(others);
        snprintf(others + used, sizeof others - used, "%s%s", count == 1 ? "; nor is " : ", ", node->operation);
        names[count++] = node->operation;
    }
    hg_error_set(err, "operator %s is not supported%s", first->operation, others);
    return hg_context(err, HG_UNSUPPORTED, "node %s", first->name);
}

static hg_status find_operators(hg_graph *graph, hg_error *err) {
    for (size_t n = 0; n < graph->node_count; n++) graph->nodes[n].op = hg_op_find(graph->nodes[n].operation);
    for (const hg_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++) {
        if (is_missing(graph, node)) return refuse_missing(graph, node, err);
        graph->has_control |= (node->op->flags & HG_OP_CONTROL) != 0;
        hg_status status = hg_op_check_node(node, err);
        if (status != HG_OK) return hg_context(err, status, "node %s (%s)", node->name, node->operation);
    }
    return HG_OK;
}

static void mark_constants(hg_graph *graph) {
    for (hg_value *value = graph->values; value < graph->values + graph->value_count; value++) {
        if (!value->constant) continue;
        value->is_static = true;
        value->type = value->constant->tensor.type;
        value->shape = value->constant->tensor.shape;
    }
}

static void spell_out(hg_editor *editor, hg_node *node) {
    hg_upgrade_old_opset(editor, node);
    hg_bypass_sequence(editor, node);
    hg_spell_quantised_op(editor, node);
    hg_expand_layer(editor, node);
    hg_expand_runtime_op(editor, node);
}

static void fuse_patterns(hg_editor *editor, hg_node *node) {
    hg_fuse_activation(editor, node);
    hg_fuse_norm(editor, node);
    hg_fuse_softmax(editor, node);
    hg_fuse_attention(editor, node);
    hg_pad_in_conv(editor, node);
    hg_bias_before_reshape(editor, node);
}

static void fuse_weights(hg_editor *editor, hg_node *node) {
    hg_find_linear(editor, node);
    hg_keep_integers(editor, node);
    hg_fuse_normalised_conv(editor, node);
    hg_fold_into_layer(editor, node);
}

static void arrange_weights(hg_editor *editor, hg_node *node) {
    hg_merge_siblings(editor, node);
    hg_tie_embeddings(editor, node);
    hg_arrange_depthwise(editor, node);
}

static bool can_pack(const hg_graph *graph, const hg_node *node) {
    if (!node->op->can_pack) return false;
    const hg_value *weights = &graph->values[node->inputs[1]];
    hg_value_id bias = hg_node_input(node, 2);
    return weights->is_static && hg_type_is_float(weights->type) && weights->type != HG_F64 &&
           node->op->can_pack(node, &weights->shape) && (bias == HG_NO_VALUE || graph->values[bias].is_static);
}

static size_t number_layers(hg_graph *graph) {
    int32_t count = 0;
    for (hg_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++) {
        node->layer = !node->is_static && node->op->flags & HG_OP_LAYER ? count++ : -1;
        node->is_packed = node->layer >= 0 && can_pack(graph, node);
    }
    return (size_t)count;
}

/* A rule that spells a node out writes the outputs that its operator has, and a file may name more. */
static hg_status check_all_written(hg_graph *graph, hg_error *err) {
    enum { NOBODY = -1, THE_REQUEST = -2 };
    for (size_t i = 0; i < graph->input_count; i++) graph->values[graph->input_values[i]].producer = THE_REQUEST;
    for (hg_value *value = graph->values; value < graph->values + graph->value_count; value++) {
        if (value->use_count > 0 && value->producer == NOBODY && !value->constant)
            return hg_fail(err, HG_UNSUPPORTED, "%.300s is an output that its operator does not give", value->name);
        if (value->producer == THE_REQUEST) value->producer = NOBODY;
    }
    return HG_OK;
}

hg_status hg_graph_prepare(hg_graph *graph, size_t *layer_count, hg_error *err) {
    /* The first sweep fuses nothing: it folds constants, so that the rules find scalars. */
    static hg_rule *const sweeps[] = {spell_out,     hg_fuse_quantisers, hg_simplify,
                                      fuse_patterns, fuse_weights,       arrange_weights};
    mark_constants(graph);
    HG_TRY(hg_graph_tidy(graph, err));
    HG_TRY(find_operators(graph, err));
    for (size_t i = 0; i < HG_COUNT(sweeps); i++) {
        HG_TRY(hg_graph_rewrite(graph, sweeps[i], err));
        HG_TRY(check_all_written(graph, err));
    }
    *layer_count = number_layers(graph);
    return hg_graph_find_course(graph, err);
}
