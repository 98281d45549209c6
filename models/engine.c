#include "models/engine.h"

#include <inttypes.h>
#include <malloc.h>
#include <stdlib.h>
#include <string.h>

#include "models/bind/chain.h"
#include "models/ops/op.h"
#include "models/passes/statics.h"
#include "models/run/given.h"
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

static const hg_node *kept_integers(const hg_statics *statics, const hg_node *node, const hg_device *device) {
    return device->packs_integers ? hg_given_layer_source(statics->trace.graph, node) : NULL;
}

static hg_status read_weights(hg_statics *statics, const hg_node *node, const hg_device *device, hg_weights *out,
                              hg_error *err) {
    hg_lowering at = {.trace = &statics->trace, .node = node, .err = err};
    hg_view view;
    const hg_node *scaled = kept_integers(statics, node, device);
    HG_TRY(scaled ? hg_given_integers(statics, scaled, &view, err)
                  : hg_statics_view(statics, node->inputs[1], &view, err));
    if (!device->packs_halves || hg_view_type(&view) == HG_F64) HG_TRY(hg_emit_cast(&at, &view, HG_F32, &view));
    HG_TRY(node->op->describe_weights(&at, &view, out));
    HG_TRY(hg_trace_fold(at.trace, NULL, HG_FOLD_ALL, err));
    out->data = hg_view_address(&view, 0);
    out->type = hg_view_type(&view);
    if (scaled) HG_TRY(hg_given_scales(statics, node, scaled, out, err));
    if (hg_node_input(node, 2) == HG_NO_VALUE) return HG_OK;
    hg_tensor bias;
    HG_TRY(hg_statics_tensor(statics, node->inputs[2], HG_F32, &bias, err));
    if (!hg_shape_equal(&bias.shape, &(hg_shape){1, {out->groups * out->outputs}}))
        return hg_fail(err, HG_INVALID, "the bias has shape %s; expected [%" PRId64 "]",
                       hg_shape_format(&bias.shape).text, out->groups * out->outputs);
    out->bias = bias.data;
    return HG_OK;
}

/* NULL if the plan has none that this layer's precision could use. */
static const hg_moments *moments_of(const hg_plan *plan, int32_t layer) {
    const bool is_rounded = plan->layers[layer].precision >= HG_PRECISION_INT8;
    return is_rounded && plan->calibration && plan->calibration->layers[layer].channels
               ? &plan->calibration->layers[layer]
               : NULL;
}

static hg_holding_key layer_key(const hg_engine *engine, int32_t layer, size_t device) {
    const hg_plan *plan = &engine->plan;
    const uint64_t calibration_id = moments_of(plan, layer) ? plan->calibration->id : 0;
    return (hg_holding_key){engine->devices.devices[device], true,
                            calibration_id ? layer : engine->model->layers[layer].packed_as,
                            plan->layers[layer].precision, calibration_id};
}

static hg_status pack_weights(hg_engine *engine, hg_statics *statics, const hg_node *node, hg_holding_key key,
                              hg_holding **held, bool *is_declined, hg_error *err) {
    hg_weights weights;
    engine->has_read = true;
    HG_TRY(read_weights(statics, node, key.device, &weights, err));
    weights.value_outputs = engine->model->layers[node->layer].value_outputs;
    const hg_moments *moments = weights.moments = weights.given.scales ? NULL : moments_of(&engine->plan, node->layer);
    if (moments && (moments->channels != weights.channels || moments->taps != weights.kernel[0] * weights.kernel[1]))
        return hg_fail(err, HG_INVALID, "the calibration is for a layer of another shape");
    hg_packed *packed = NULL;
    hg_status status = key.device->ops->pack(key.device, &weights, key.precision, &packed, err);
    *is_declined = status == HG_UNSUPPORTED && key.device->only_layers;
    if (status != HG_OK) return status;
    return hg_holdings_add(engine->model->holdings, key, packed, packed->bytes, held, err);
}

static hg_status hold_layer(hg_engine *engine, hg_statics *statics, const hg_node *node, size_t device,
                            hg_holding **held, bool *is_declined, hg_error *err) {
    hg_holding_key key = layer_key(engine, node->layer, device);
    if (kept_integers(statics, node, key.device))
        key.precision = hg_given_precision(statics->trace.graph, node, key.precision), key.calibration_id = 0;
    *held = hg_holdings_share(engine->model->holdings, key);
    hg_status status = *held ? HG_OK : pack_weights(engine, statics, node, key, held, is_declined, err);
    hg_statics_clear(statics);
    if (status != HG_OK) return hg_context(err, status, "layer %s on %s", node->name, key.device->name);
    if (key.index == node->layer || engine->held[key.index] != *held) engine->resident_bytes[device] += (*held)->bytes;
    return HG_OK;
}

static hg_status time_team(hg_engine *engine, hg_statics *statics, const hg_node *node, hg_team *team, hg_error *err) {
    hg_weights weights;
    engine->has_read = true;
    HG_TRY(read_weights(statics, node, engine->devices.devices[CPU], &weights, err));
    double cpu_threads = 1, threads;
    for (size_t i = 0; i < engine->devices.count; i++) {
        if (!team->packed[i]) continue;
        HG_TRY(hg_paces_find(engine->model->paces, engine->devices.devices[i], &weights, team->packed[i],
                             engine->arena.budget, &team->paces[i], i == CPU ? &cpu_threads : &threads, err));
        team->paces[i].host_row_ns /= cpu_threads;
    }
    return HG_OK;
}

/* A helper that cannot take the layer is left out. */
static hg_status add_helpers(hg_engine *engine, hg_statics *statics, const hg_node *node, hg_error *err) {
    hg_shared_layer *shared = engine->shared[node->layer] = hg_arena_array(&engine->arena, 1, sizeof *shared, err);
    if (!shared) return HG_NO_MEMORY;
    shared->team.packed[CPU] = engine->packed[node->layer];
    for (size_t i = CPU + 1; i < engine->devices.count; i++) {
        bool is_declined = false;
        if (!(engine->plan.helpers[node->layer] >> i & 1) ||
            !hg_device_has(engine->devices.devices[i], engine->plan.layers[node->layer].precision))
            continue;
        const hg_status status = hold_layer(engine, statics, node, i, &shared->held[i], &is_declined, err);
        if (is_declined) continue;
        HG_TRY(status);
        shared->team.packed[i] = shared->held[i]->data;
    }
    const hg_status status = time_team(engine, statics, node, &shared->team, err);
    hg_statics_clear(statics);
    return status == HG_OK ? HG_OK : hg_context(err, status, "timing layer %s", node->name);
}

static hg_status pack_layer(hg_engine *engine, hg_statics *statics, const hg_node *node, hg_error *err) {
    bool is_declined = false;
    size_t *device = &engine->plan.layers[node->layer].device;
    hg_holding **held = &engine->held[node->layer];
    hg_status status = hold_layer(engine, statics, node, *device, held, &is_declined, err);
    if (is_declined) status = hold_layer(engine, statics, node, *device = CPU, held, &is_declined, err);
    HG_TRY(status);
    engine->packed[node->layer] = (*held)->data;
    const bool has_helpers = *device == CPU && !engine->packed[node->layer]->keeps_integers &&
                             hg_plan_helpers(&engine->plan, HG_PHASE_PREFILL, node->layer);
    return has_helpers ? add_helpers(engine, statics, node, err) : HG_OK;
}

/* Has the table looked up in a layer's packed weights, if they are the same numbers and their device can. If that runs
 * only layers, the CPU packs them too. */
static hg_status try_to_tie(hg_engine *engine, hg_statics *statics, hg_value_id id, hg_error *err) {
    const int32_t layer = hg_tied_layer(engine->model, id);
    if (layer < 0) return HG_OK;
    const int64_t *dims = engine->model->graph.values[id].shape.dims;
    size_t index = engine->plan.layers[layer].device;
    const hg_packed *packed = engine->packed[layer];
    if (engine->devices.devices[index]->only_layers) {
        const hg_node *node = engine->model->graph.nodes;
        while (node->layer != layer) node++;
        hg_holding **held = &engine->held[engine->model->layer_count + id];
        HG_TRY(hold_layer(engine, statics, node, index = CPU, held, &(bool){false}, err));
        packed = (*held)->data;
    }
    const hg_device *device = engine->devices.devices[index];
    static char present;
    const hg_step lookup = {HG_STEP_GATHER, .in[HG_GATHER_INDICES] = {&present, HG_I64, {1}},
                            .out = {&present, HG_F32, {dims[1], 1}}, .gather = {{1, dims[0], dims[1]}, 1, packed}};
    if (!device->ops->supports(device, &lookup)) return HG_OK;
    engine->tied[id] = packed;
    engine->residents[id].device = index;
    return HG_OK;
}

/* The CPU holds a table of integers packed, whichever device wants its rows. */
static hg_status hold_given_table(hg_engine *engine, hg_statics *statics, hg_value_id id, const hg_node *scaled,
                                  hg_error *err) {
    const size_t index = engine->model->layer_count + id;
    const hg_holding_key key = {engine->devices.devices[CPU], .is_layer = true, .index = (int32_t)index};
    hg_holding **held = &engine->held[index];
    *held = hg_holdings_share(engine->model->holdings, key);
    if (!*held) {
        hg_packed *packed;
        engine->has_read = true;
        const hg_status status = hg_given_pack_table(key.device, statics, scaled, &packed, err);
        hg_statics_clear(statics);
        HG_TRY(status);
        HG_TRY(hg_holdings_add(engine->model->holdings, key, packed, packed->bytes, held, err));
    }
    engine->tied[id] = (*held)->data;
    engine->resident_bytes[CPU] += (*held)->bytes;
    return HG_OK;
}

static hg_status fill_resident(hg_device *device, hg_statics *statics, hg_value_id id, void *memory, hg_error *err) {
    const hg_value *value = &statics->trace.graph->values[id];
    const hg_constant *constant = value->constant;
    if (device->is_host && constant && !constant->tensor.data) return hg_constant_read(constant, memory, err);
    hg_tensor tensor;
    hg_status status = hg_statics_tensor(statics, id, value->type, &tensor, err);
    if (status == HG_OK) status = upload(device, memory, &tensor, err);
    hg_statics_clear(statics);
    return status;
}

static hg_status make_resident(hg_engine *engine, hg_statics *statics, hg_holding_key key, hg_holding **out,
                               hg_error *err) {
    const hg_value *value = &statics->trace.graph->values[key.index];
    const size_t bytes = hg_shape_elements(&value->shape) * hg_type_bytes(value->type);
    void *memory = NULL;
    engine->has_read = true;
    HG_TRY(key.device->ops->allocate(key.device, bytes, &memory, err));
    hg_status status = fill_resident(key.device, statics, key.index, memory, err);
    if (status == HG_OK) return hg_holdings_add(engine->model->holdings, key, memory, bytes, out, err);
    key.device->ops->release(key.device, memory, bytes);
    return status;
}

static hg_status hold_resident(hg_engine *engine, hg_statics *statics, hg_value_id id, size_t index, hg_error *err) {
    const hg_value *value = &statics->trace.graph->values[id];
    hg_resident *resident = &engine->residents[id];
    if (!value->is_static || hg_static_is_known(value) || resident->data || hg_shape_elements(&value->shape) == 0 ||
        engine->tied[id])
        return HG_OK;
    const hg_node *scaled = hg_given_table_source(engine->model, id);
    if (scaled && engine->devices.devices[CPU]->packs_integers)
        return hold_given_table(engine, statics, id, scaled, err);
    HG_TRY(try_to_tie(engine, statics, id, err));
    if (engine->tied[id]) return HG_OK;
    if (engine->devices.devices[index]->only_layers) index = CPU;
    const hg_holding_key key = {engine->devices.devices[index], .index = id};
    hg_holding **held = &engine->held[engine->model->layer_count + id];
    *held = hg_holdings_share(engine->model->holdings, key);
    hg_status status = *held ? HG_OK : make_resident(engine, statics, key, held, err);
    if (status != HG_OK) return hg_context(err, status, "%s on %s", value->name, key.device->name);
    *resident = (hg_resident){index, (*held)->bytes, (*held)->data};
    engine->resident_bytes[index] += resident->bytes;
    return HG_OK;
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

static void overrule_plan(hg_engine *engine, const hg_node *layer) {
    hg_placement *placement = &engine->plan.layers[layer->layer];
    if (layer->stays_f32) placement->precision = HG_PRECISION_F32;
    if (!(layer->op->flags & HG_OP_ON_CPU)) return;
    placement->device = CPU;
    if (!hg_device_has(engine->devices.devices[CPU], placement->precision)) placement->precision = HG_PRECISION_F32;
    if (engine->plan.helpers) engine->plan.helpers[layer->layer] = 0;
}

static hg_status fill(hg_engine *engine, const hg_plan *plan, hg_statics *statics, hg_error *err) {
    const hg_model *model = engine->model;
    hg_arena *arena = &engine->arena;
    HG_TRY(hg_statics_init(statics, &model->graph, err));
    HG_TRY(hg_plan_copy(plan, model->layer_count, arena, &engine->plan, err));
    engine->packed = hg_arena_array(arena, model->layer_count, sizeof *engine->packed, err);
    engine->shared = hg_arena_array(arena, model->layer_count, sizeof(hg_shared_layer *), err);
    engine->resident_count = hg_max(model->graph.value_count, model->recognised.value_count);
    engine->residents = hg_arena_array(arena, engine->resident_count, sizeof *engine->residents, err);
    engine->tied = hg_arena_array(arena, engine->resident_count, sizeof *engine->tied, err);
    engine->held = hg_arena_array(arena, model->layer_count + engine->resident_count, sizeof(hg_holding *), err);
    if (!engine->packed || !engine->shared || !engine->residents || !engine->tied || !engine->held) return HG_NO_MEMORY;
    for (const hg_node *node = model->graph.nodes; node < model->graph.nodes + model->graph.node_count; node++)
        if (node->layer >= 0) overrule_plan(engine, node);
    HG_TRY(pack_layers(engine, statics, err));
    for (size_t i = 0; i < model->layer_count; i++)
        if (!engine->packed[i] && engine->devices.devices[engine->plan.layers[i].device]->only_layers)
            engine->plan.layers[i].device = CPU;
    HG_TRY(hold_residents(engine, statics, &engine->node_devices[0], err));
    hg_statics_fini(statics);
    HG_TRY(hg_statics_init(statics, &model->recognised, err));
    return hold_residents(engine, statics, &engine->node_devices[1], err);
}

/* Makes one phase's engine. Sets `*out` as soon as there is something to destroy. */
static hg_status create_phase(const hg_model *model, const hg_plan *plan, const hg_device_list *devices,
                              hg_engine **out, hg_error *err) {
    hg_engine *engine = *out = malloc(sizeof *engine);
    if (!engine) return hg_fail(err, HG_NO_MEMORY, "out of memory for an engine");
    *engine = (hg_engine){.model = model, .arena.budget = model->graph.arena.budget, .devices = *devices};
    hg_statics statics;
    hg_status status = fill(engine, plan, &statics, err);
    hg_statics_fini(&statics);
    /* Or the allocator would keep the pages that the source weights passed through. */
    if (engine->has_read) malloc_trim(0);
    return status;
}

static void destroy_phase(hg_engine *engine) {
    if (!engine) return;
    for (size_t i = 0; engine->held && i < engine->model->layer_count + engine->resident_count; i++)
        hg_holdings_leave(engine->model->holdings, engine->held[i]);
    for (size_t i = 0; engine->shared && i < engine->model->layer_count; i++)
        for (size_t device = 0; engine->shared[i] && device < engine->devices.count; device++)
            hg_holdings_leave(engine->model->holdings, engine->shared[i]->held[device]);
    hg_arena_fini(&engine->arena);
    free(engine);
}

static hg_status add_decode(hg_engine *engine, hg_error *err) {
    const hg_model *model = engine->model;
    hg_plan *plan = &engine->plan;
    if (!hg_model_has_phases(model))
        return hg_fail(err, HG_INVALID, "the plan places decoding apart, which only a packed text decoder can do");
    for (size_t i = 0; i < model->layer_count; i++)
        if (model->attentions[i].heads) plan->decode_layers[i] = plan->layers[i];
    const hg_plan alone = {.layers = plan->decode_layers, .calibration = plan->calibration};
    HG_TRY(create_phase(model, &alone, &engine->devices, &engine->decode, err));
    hg_engine *decode = engine->decode;
    decode->tally = engine->tally;
    plan->decode_layers = decode->plan.layers;
    for (size_t i = 0; i < model->layer_count + engine->resident_count; i++) {
        if (!decode->held[i] || decode->held[i] == engine->held[i]) continue;
        const size_t device =
            i < model->layer_count ? decode->plan.layers[i].device : decode->residents[i - model->layer_count].device;
        engine->resident_bytes[device] += decode->held[i]->bytes;
    }
    return HG_OK;
}

hg_status hg_engine_create(const hg_model *model, const hg_plan *plan, const hg_device_list *devices, hg_engine **out,
                           hg_error *err) {
    hg_status status = create_phase(model, plan, devices, out, err);
    if (status == HG_OK) status = hg_tally_create(model->layer_count, &(*out)->tally, err);
    if (status == HG_OK && plan->decode_layers) status = add_decode(*out, err);
    if (status == HG_OK) return HG_OK;
    hg_engine_destroy(*out);
    *out = NULL;
    return status;
}

void hg_engine_destroy(hg_engine *engine) {
    if (!engine) return;
    hg_tally_destroy(engine->tally);
    destroy_phase(engine->decode);
    destroy_phase(engine);
}

const hg_packed *hg_engine_packed(const hg_engine *engine, hg_phase phase, size_t layer) {
    return (phase == HG_PHASE_DECODE && engine->decode ? engine->decode : engine)->packed[layer];
}

void hg_engine_observe(hg_engine *engine, hg_observer observer) {
    engine->observer = observer;
    if (engine->decode) engine->decode->observer = observer;
}

const hg_plan *hg_engine_plan(const hg_engine *engine) { return &engine->plan; }

hg_tally *hg_engine_tally(const hg_engine *engine) { return engine->tally; }

size_t hg_engine_resident_bytes(const hg_engine *engine, size_t device) { return engine->resident_bytes[device]; }
