/* What an engine would take, from the shapes of its weights alone. */
#include "models/ops/quantised/scaled.h"
#include "models/passes/editor.h"
#include "models/run/given.h"
#include "models/run/tied.h"

enum { CPU = 0 };

/* With the scales of each block. */
static const double weight_bytes[HG_PRECISION_COUNT] = {
    [HG_PRECISION_F32] = 4, [HG_PRECISION_TF32] = 4, [HG_PRECISION_F16] = 2,        [HG_PRECISION_BF16] = 2,
    [HG_PRECISION_FP8] = 1, [HG_PRECISION_INT8] = 1, [HG_PRECISION_W8] = 33.0 / 32, [HG_PRECISION_W4] = 17.0 / 32,
};

static size_t value_bytes(const hg_value *value) {
    return hg_shape_elements(&value->shape) * hg_type_bytes(value->type);
}

static size_t packed_bytes(const hg_model *model, const hg_node *node, hg_placement placement) {
    const hg_value *weights = &model->graph.values[node->inputs[1]];
    if (placement.device != CPU) return 0;
    const hg_node *scaled = hg_given_layer_source(&model->graph, node);
    if (scaled) return hg_given_bytes(&model->graph, scaled);
    if (placement.precision == HG_PRECISION_F32 && weights->type == HG_BF16) return value_bytes(weights);
    double bytes = (double)hg_shape_elements(&weights->shape) * weight_bytes[placement.precision];
    if (placement.precision == HG_PRECISION_W4)
        bytes += (double)(model->layers[node->layer].value_outputs * weights->shape.dims[0]) *
                 (weight_bytes[HG_PRECISION_W8] - weight_bytes[HG_PRECISION_W4]);
    return (size_t)bytes;
}

/* What is in memory while a layer is packed: its source, and once more if that is put together from parts. */
static size_t source_bytes(const hg_graph *graph, hg_value_id id) {
    const hg_node *scaled = hg_scaled_source(graph, id);
    if (scaled) id = scaled->inputs[HG_SCALED_INTEGERS];
    while (graph->values[id].producer >= 0 && hg_node_is(&graph->nodes[graph->values[id].producer], "Transpose"))
        id = graph->nodes[graph->values[id].producer].inputs[0];
    return value_bytes(&graph->values[id]) * (graph->values[id].constant ? 1 : 2);
}

/* A value that several nodes read is shared out among them. */
static size_t resident_bytes(const hg_model *model, const hg_node *node) {
    size_t bytes = 0;
    for (size_t i = 0; i < node->input_count; i++) {
        if (!hg_op_reads_input(node, i)) continue;
        const hg_value *value = &model->graph.values[node->inputs[i]];
        const hg_node *scaled = hg_given_table_source(model, node->inputs[i]);
        if (scaled)
            bytes += hg_given_bytes(&model->graph, scaled);
        else if (value->is_static && !hg_static_is_known(value) && hg_tied_layer(model, node->inputs[i]) < 0)
            bytes += value_bytes(value) / value->use_count;
    }
    return bytes;
}

static bool shares_packing(const hg_model *model, const hg_plan *plan, int32_t layer) {
    const int32_t other = model->layers[layer].packed_as;
    return other != layer && !plan->calibration && plan->layers[other].device == plan->layers[layer].device &&
           plan->layers[other].precision == plan->layers[layer].precision;
}

/* The largest layer is packed first, beside nothing else. Any other's source may stand beside all the rest. */
hg_engine_size hg_engine_estimate(const hg_model *model, const hg_plan *plan) {
    const hg_graph *graph = &model->graph;
    const hg_node *largest = NULL;
    size_t held = 0, other_source = 0, device = model->layer_count ? plan->layers[0].device : plan->home_device;
    for (const hg_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++) {
        if (node->is_static) continue;
        if (node->layer >= 0) device = plan->layers[node->layer].device;
        if (device == CPU) held += resident_bytes(model, node);
        if (!node->is_packed || shares_packing(model, plan, node->layer)) continue;
        const hg_placement prefill = plan->layers[node->layer],
                           decode = hg_plan_placement(plan, HG_PHASE_DECODE, node->layer);
        held += packed_bytes(model, node, prefill);
        if (decode.device != prefill.device || decode.precision != prefill.precision)
            held += packed_bytes(model, node, decode);
        const hg_node *other = node;
        if (!largest || model->layers[node->layer].weight_count > model->layers[largest->layer].weight_count) {
            other = largest;
            largest = node;
        }
        if (other) other_source = hg_max(other_source, source_bytes(graph, other->inputs[1]));
    }
    const size_t first =
        largest ? source_bytes(graph, largest->inputs[1]) + packed_bytes(model, largest, plan->layers[largest->layer])
                : 0;
    return (hg_engine_size){held, hg_max(first, held + other_source)};
}
