#include "models/engine.h"

#include <inttypes.h>
#include <malloc.h>
#include <stdlib.h>
#include <string.h>

#include "models/bind/chain.h"
#include "models/ops/op.h"
#include "models/passes/statics.h"
#include "models/run/tied.h"

enum { CPU = 0 };

/* A node that is no layer runs where the layer before it does, or if there is none, where the first one does. The CPU
 * stands in for a device that runs only layers. */
static void place_nodes(const hg_engine *engine, const hg_graph *graph, size_t *node_devices) {
    size_t device = engine->model->layer_count ? engine->plan.layers[0].device : engine->plan.home_device;
    for (size_t n = 0; n < graph->node_count; n++) {
        if (graph->nodes[n].layer >= 0) device = engine->plan.layers[graph->nodes[n].layer].device;
        const bool is_lacking = engine->devices.devices[device]->only_layers && graph->nodes[n].layer < 0;
        node_devices[n] = is_lacking ? CPU : device;
    }
}

static hg_status upload(hg_device *device, void *memory, const hg_tensor *tensor, hg_error *err) {
    hg_queue *queue;
    uint64_t busy_ns = 0;
    HG_TRY(device->ops->queue_create(device, &queue, err));
    hg_status status = device->ops->upload(queue, memory, tensor->data, hg_tensor_bytes(tensor), err);
    if (status == HG_OK) status = device->ops->wait(queue, &busy_ns, err);
    device->ops->queue_destroy(queue);
    return status;
}

/* Has the table looked up in a layer's packed weights, if they are the same numbers and their device can. */
static bool try_to_tie(hg_engine *engine, hg_value_id id) {
    const int32_t layer = hg_tied_layer(engine->model, id);
    if (layer < 0) return false;
    const int64_t *dims = engine->model->graph.values[id].shape.dims;
    const size_t index = engine->plan.layers[layer].device;
    const hg_device *device = engine->devices.devices[index];
    static char present;
    const hg_step lookup = {HG_STEP_GATHER, .in[HG_GATHER_INDICES] = {&present, HG_I64, {1}},
                            .out = {&present, HG_F32, {dims[1], 1}},
                            .gather = {{1, dims[0], dims[1]}, 1, engine->packed[layer]}};
    if (!device->ops->supports(device, &lookup)) return false;
    engine->tied[id] = engine->packed[layer];
    engine->residents[id].device = index;
    return true;
}

static hg_status fill_resident(hg_device *device, hg_statics *statics, hg_value_id id, const hg_resident *resident,
                               hg_error *err) {
    const hg_value *value = &statics->trace.graph->values[id];
    const hg_constant *constant = value->constant;
    if (device->is_host && constant && !constant->tensor.data)
        return hg_weight_file_read(constant->file, constant->file_offset, resident->bytes, resident->data, err);
    hg_tensor tensor;
    hg_status status = hg_statics_tensor(statics, id, value->type, &tensor, err);
    if (status == HG_OK) status = upload(device, resident->data, &tensor, err);
    hg_statics_clear(statics);
    return status;
}

static hg_status hold_resident(hg_engine *engine, hg_statics *statics, hg_value_id id, size_t index, hg_error *err) {
    const hg_value *value = &statics->trace.graph->values[id];
    hg_resident *resident = &engine->residents[id];
    if (!value->is_static || hg_static_is_known(value) || resident->data || hg_shape_elements(&value->shape) == 0 ||
        try_to_tie(engine, id))
        return HG_OK;
    if (engine->devices.devices[index]->only_layers) index = CPU;
    hg_device *device = engine->devices.devices[index];
    const size_t bytes = hg_shape_elements(&value->shape) * hg_type_bytes(value->type);
    void *memory = NULL;
    hg_status status = device->ops->allocate(device, bytes, &memory, err);
    if (status == HG_OK) {
        *resident = (hg_resident){index, bytes, memory};
        engine->resident_bytes[index] += bytes;
        status = fill_resident(device, statics, id, resident, err);
    }
    return status == HG_OK ? HG_OK : hg_context(err, status, "%s on %s", value->name, device->name);
}

static hg_status hold_residents(hg_engine *engine, hg_statics *statics, size_t **node_devices, hg_error *err) {
    const hg_graph *graph = statics->trace.graph;
    *node_devices = hg_arena_array(&engine->arena, graph->node_count, sizeof **node_devices, err);
    if (!*node_devices) return HG_NO_MEMORY;
    place_nodes(engine, graph, *node_devices);
    for (size_t n = 0; n < graph->node_count; n++) {
        const hg_node *node = &graph->nodes[n];
        for (size_t i = 0; i < node->input_count && !node->is_static; i++)
            if (hg_op_reads_input(node, i))
                HG_TRY(hold_resident(engine, statics, node->inputs[i], (*node_devices)[n], err));
    }
    for (size_t i = 0; i < graph->output_count; i++)
        HG_TRY(hold_resident(engine, statics, graph->output_values[i], 0, err));
    return HG_OK;
}

static hg_status read_weights(hg_statics *statics, const hg_node *node, bool keeps_halves, hg_weights *out,
                              hg_error *err) {
    hg_lowering at = {.trace = &statics->trace, .node = node, .err = err};
    hg_view view;
    HG_TRY(hg_statics_view(statics, node->inputs[1], &view, err));
    if (!keeps_halves || hg_view_type(&view) == HG_F64) HG_TRY(hg_emit_cast(&at, &view, HG_F32, &view));
    HG_TRY(node->op->describe_weights(&at, &view, out));
    HG_TRY(hg_trace_fold(at.trace, NULL, HG_FOLD_ALL, err));
    out->data = hg_view_address(&view, 0);
    out->type = hg_view_type(&view);
    if (hg_node_input(node, 2) == HG_NO_VALUE) return HG_OK;
    hg_tensor bias;
    HG_TRY(hg_statics_tensor(statics, node->inputs[2], HG_F32, &bias, err));
    if (!hg_shape_equal(&bias.shape, &(hg_shape){1, {out->groups * out->outputs}}))
        return hg_fail(err, HG_INVALID, "the bias has shape %s; expected [%" PRId64 "]",
                       hg_shape_format(&bias.shape).text, out->groups * out->outputs);
    out->bias = bias.data;
    return HG_OK;
}

static hg_status pack_layer(hg_engine *engine, hg_statics *statics, const hg_node *node, hg_error *err) {
    hg_placement placement = engine->plan.layers[node->layer];
    hg_device *device = engine->devices.devices[placement.device];
    hg_weights weights;
    hg_packed *packed = NULL;
    hg_status status = read_weights(statics, node, device->packs_halves, &weights, err);
    const bool is_read = status == HG_OK;
    weights.value_outputs = engine->model->layers[node->layer].value_outputs;
    if (is_read) status = device->ops->pack(device, &weights, placement.precision, &packed, err);
    if (is_read && status == HG_UNSUPPORTED && device->only_layers) {
        placement.device = engine->plan.layers[node->layer].device = CPU;
        device = engine->devices.devices[CPU];
        status = device->ops->pack(device, &weights, placement.precision, &packed, err);
    }
    hg_statics_clear(statics);
    if (status != HG_OK) return hg_context(err, status, "layer %s on %s", node->name, device->name);
    engine->packed[node->layer] = packed;
    engine->resident_bytes[placement.device] += packed->bytes;
    return HG_OK;
}

static int larger_first(const void *a, const void *b, void *layers) {
    int32_t first = (*(const hg_node *const *)a)->layer, second = (*(const hg_node *const *)b)->layer;
    int64_t difference = ((hg_layer *)layers)[second].weight_count - ((hg_layer *)layers)[first].weight_count;
    return difference ? (difference > 0) - (difference < 0) : first - second;
}

/* The largest goes first, while there is most room for its source. */
static hg_status pack_layers(hg_engine *engine, hg_statics *statics, hg_error *err) {
    const hg_model *model = engine->model;
    const hg_node **order = hg_arena_array(&statics->tables, model->layer_count, sizeof *order, err);
    if (!order) return HG_NO_MEMORY;
    size_t count = 0;
    for (size_t n = 0; n < model->graph.node_count; n++)
        if (model->graph.nodes[n].is_packed) order[count++] = &model->graph.nodes[n];
    qsort_r(order, count, sizeof *order, larger_first, model->layers);
    for (size_t i = 0; i < count; i++) HG_TRY(pack_layer(engine, statics, order[i], err));
    return HG_OK;
}

static hg_status fill(hg_engine *engine, const hg_plan *plan, hg_statics *statics, hg_error *err) {
    const hg_model *model = engine->model;
    hg_arena *arena = &engine->arena;
    HG_TRY(hg_statics_init(statics, &model->graph, err));
    HG_TRY(hg_tally_create(model->layer_count, &engine->tally, err));
    engine->plan.layers = hg_arena_array(arena, model->layer_count, sizeof *plan->layers, err);
    engine->packed = hg_arena_array(arena, model->layer_count, sizeof *engine->packed, err);
    engine->resident_count = hg_max(model->graph.value_count, model->recognised.value_count);
    engine->residents = hg_arena_array(arena, engine->resident_count, sizeof *engine->residents, err);
    engine->tied = hg_arena_array(arena, engine->resident_count, sizeof *engine->tied, err);
    if (!engine->plan.layers || !engine->packed || !engine->residents || !engine->tied) return HG_NO_MEMORY;
    for (size_t i = 0; i < model->layer_count; i++) engine->plan.layers[i] = plan->layers[i];
    for (const hg_node *node = model->graph.nodes; node < model->graph.nodes + model->graph.node_count; node++)
        if (node->stays_f32 && node->layer >= 0) engine->plan.layers[node->layer].precision = HG_PRECISION_F32;
    HG_TRY(pack_layers(engine, statics, err));
    for (size_t i = 0; i < model->layer_count; i++)
        if (!engine->packed[i] && engine->devices.devices[engine->plan.layers[i].device]->only_layers)
            engine->plan.layers[i].device = CPU;
    HG_TRY(hold_residents(engine, statics, &engine->node_devices[0], err));
    hg_statics_fini(statics);
    HG_TRY(hg_statics_init(statics, &model->recognised, err));
    return hold_residents(engine, statics, &engine->node_devices[1], err);
}

hg_status hg_engine_create(const hg_model *model, const hg_plan *plan, const hg_device_list *devices, hg_engine **out,
                           hg_error *err) {
    *out = NULL;
    hg_engine *engine = malloc(sizeof *engine);
    if (!engine) return hg_fail(err, HG_NO_MEMORY, "out of memory for an engine");
    *engine =
        (hg_engine){.model = model, .arena.budget = model->graph.arena.budget, .plan = *plan, .devices = *devices};
    hg_statics statics;
    hg_status status = fill(engine, plan, &statics, err);
    hg_statics_fini(&statics);
    /* Or the allocator would keep the pages that the source weights passed through. */
    malloc_trim(0);
    if (status == HG_OK)
        *out = engine;
    else
        hg_engine_destroy(engine);
    return status;
}

void hg_engine_destroy(hg_engine *engine) {
    if (!engine) return;
    for (size_t i = 0; engine->packed && i < engine->model->layer_count; i++) {
        if (!engine->packed[i]) continue;
        hg_device *device = engine->devices.devices[engine->plan.layers[i].device];
        device->ops->release_packed(device, engine->packed[i]);
    }
    for (size_t i = 0; engine->residents && i < engine->resident_count; i++) {
        const hg_resident *resident = &engine->residents[i];
        hg_device *device = engine->devices.devices[resident->device];
        if (resident->data) device->ops->release(device, resident->data, resident->bytes);
    }
    hg_tally_destroy(engine->tally);
    hg_arena_fini(&engine->arena);
    free(engine);
}

const hg_plan *hg_engine_plan(const hg_engine *engine) { return &engine->plan; }

hg_tally *hg_engine_tally(const hg_engine *engine) { return engine->tally; }

size_t hg_engine_resident_bytes(const hg_engine *engine, size_t device) { return engine->resident_bytes[device]; }
