#include "models/run/tied.h"

#include "models/ops/quantised/scaled.h"
#include "models/passes/editor.h"

static bool is_only_looked_up(const hg_graph *graph, hg_value_id table) {
    for (size_t i = 0; i < graph->output_count; i++)
        if (graph->output_values[i] == table) return false;
    for (size_t n = 0; n < graph->node_count; n++) {
        const hg_node *node = &graph->nodes[n];
        for (size_t i = 0; i < node->input_count && !node->is_static; i++)
            if (node->inputs[i] == table && hg_op_reads_input(node, i) &&
                !(i == 0 && hg_node_is(node, "Gather") && hg_node_int(node, "axis", 0) == 0))
                return false;
    }
    return true;
}

/* Whether the weights are the table transposed, and at most widened. */
static bool is_transposed_from(const hg_graph *graph, hg_value_id weights, hg_value_id table) {
    bool is_transposed = false;
    while (weights != table && graph->values[weights].producer >= 0) {
        const hg_value *value = &graph->values[weights];
        const hg_node *node = &graph->nodes[value->producer];
        const hg_attribute *order = hg_node_attribute(node, "perm");
        if (hg_node_is(node, "Transpose"))
            is_transposed ^= !order || order->ints[0] == 1;
        else if (!(hg_node_is(node, "Cast") || hg_node_is(node, "CastLike")) || value->type != HG_F32)
            return false;
        weights = node->inputs[0];
    }
    return weights == table && is_transposed;
}

int32_t hg_tied_layer(const hg_model *model, hg_value_id table) {
    const hg_graph *graph = &model->graph;
    if ((size_t)table >= graph->value_count) return -1;
    const hg_value *value = &graph->values[table];
    if (value->shape.rank != 2 || !hg_type_is_float(value->type) || value->type == HG_F64) return -1;
    for (const hg_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++)
        if (node->is_packed && hg_node_is(node, "Linear") && is_transposed_from(graph, node->inputs[1], table))
            return is_only_looked_up(graph, table) && is_only_looked_up(&model->recognised, table) ? node->layer : -1;
    return -1;
}

const hg_node *hg_given_table_source(const hg_model *model, hg_value_id table) {
    const hg_graph *graph = &model->graph;
    const hg_node *scaled = (size_t)table < graph->value_count ? hg_scaled_source(graph, table) : NULL;
    const bool is_table = scaled && graph->values[table].shape.rank == 2 && !hg_node_int(scaled, "is_transposed", 0);
    return is_table && is_only_looked_up(graph, table) && is_only_looked_up(&model->recognised, table) ? scaled : NULL;
}
