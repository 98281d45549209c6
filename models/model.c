#include "models/model.h"

#include <stdlib.h>

#include "models/bind/trace.h"
#include "models/checkpoint/reader.h"
#include "models/control/likeness.h"
#include "models/onnx/reader.h"
#include "models/ops/sequence.h"
#include "models/passes/editor.h"
#include "models/passes/passes.h"
#include "models/passes/sequences/recognise.h"
#include "models/port_check.h"
#include "models/text/forward/parts.h"

/* Values that are a part of a layer's outputs follow its queries and keys. */
static void mark_values(hg_model *model, const hg_graph *graph, const hg_node *attention) {
    const hg_node *source = attention;
    bool is_part = false;
    for (hg_value_id id = attention->inputs[2]; !source->is_packed; id = source->inputs[0]) {
        if (graph->values[id].producer < 0) return;
        source = &graph->nodes[graph->values[id].producer];
        if (source->input_count == 0) return;
        is_part |= hg_node_is(source, "Slice") || hg_node_is(source, "Split");
    }
    if (!hg_node_is(source, "Linear")) return;
    const int64_t outputs = graph->values[source->inputs[1]].shape.dims[1];
    const int64_t heads = hg_node_int(attention, "heads", 1), key_heads = hg_node_int(attention, "key_heads", heads);
    model->layers[source->layer].value_outputs = is_part ? outputs / (heads + 2 * key_heads) * key_heads : outputs;
}

static hg_status list_layers(hg_model *model, hg_error *err) {
    hg_graph *graph = &model->graph;
    model->layers = hg_arena_array(&graph->arena, model->layer_count, sizeof *model->layers, err);
    model->holdings = hg_arena_array(&graph->arena, 1, sizeof *model->holdings, err);
    model->paces = hg_arena_array(&graph->arena, 1, sizeof *model->paces, err);
    if (!model->layers || !model->holdings || !model->paces) return HG_NO_MEMORY;
    pthread_mutex_init(&model->paces->lock, NULL);
    pthread_mutex_init(&model->holdings->lock, NULL);
    for (const hg_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++) {
        if (node->layer < 0) continue;
        int64_t weight_count = node->is_packed ? hg_shape_elements(&graph->values[node->inputs[1]].shape) : 0;
        model->layers[node->layer] = (hg_layer){node->name, node->operation, weight_count, 0, node->layer};
    }
    if (graph->has_control) HG_TRY(hg_find_like_layers(graph, model->layers, err));
    const hg_graph *sequences = graph->is_sequence_form ? graph : &model->recognised;
    for (size_t n = 0; n < sequences->node_count; n++)
        if (hg_node_is(&sequences->nodes[n], HG_OP_SELF_ATTENTION)) mark_values(model, sequences, &sequences->nodes[n]);
    return HG_OK;
}

/* Finds at load the faults that every request would meet. Free sizes are guesses, which may well not fit together, so
 * with any of them only what we lack counts. */
static hg_status try_binding(const hg_graph *graph, hg_trace *trace, hg_error *err) {
    enum { GUESSED_SIZE = 32 };
    if (graph->course) return HG_OK;
    hg_tensor *inputs = hg_arena_array(&trace->arena, graph->input_count, sizeof *inputs, err);
    if (!inputs) return HG_NO_MEMORY;
    bool is_guessed = false;
    for (size_t i = 0; i < graph->input_count; i++) {
        if (!graph->inputs[i].has_shape) return HG_OK;
        inputs[i] = (hg_tensor){graph->inputs[i].type, graph->inputs[i].shape, NULL};
        for (int64_t *dim = inputs[i].shape.dims; dim < inputs[i].shape.dims + inputs[i].shape.rank; dim++) {
            is_guessed |= *dim < 0;
            if (*dim < 0) *dim = GUESSED_SIZE;
        }
    }
    hg_status status = hg_trace_graph(trace, inputs, err);
    return is_guessed && status != HG_UNSUPPORTED ? HG_OK : status;
}

static hg_status read_graph(hg_model *model, const char *path, hg_error *err) {
    if (hg_checkpoint_is(path)) return hg_checkpoint_read(path, &model->graph, err);
    return hg_onnx_read(path, &model->graph, err);
}

static hg_status read_and_prepare(hg_model *model, const char *path, hg_error *err) {
    HG_TRY(read_graph(model, path, err));
    hg_status status = hg_graph_prepare(&model->graph, &model->layer_count, err);
    hg_trace trace = {.graph = &model->graph, .arena.budget = model->graph.arena.budget};
    if (status == HG_OK) status = try_binding(&model->graph, &trace, err);
    hg_arena_fini(&trace.arena);
    if (status == HG_OK)
        status =
            model->graph.is_sequence_form ? hg_model_measure_sequences(model, err) : hg_model_recognise(model, err);
    return status == HG_OK ? list_layers(model, err) : hg_context(err, status, "%s", path);
}

static hg_status load(const char *path, bool omits_past, hg_memory_budget *budget, hg_model **out, hg_error *err) {
    *out = NULL;
    hg_model *model = calloc(1, sizeof *model);
    if (!model) return hg_fail(err, HG_NO_MEMORY, "out of memory loading %s", path);
    model->graph.arena.budget = model->recognised.arena.budget = budget;
    model->graph.omits_past = omits_past;
    hg_status status = read_and_prepare(model, path, err);
    if (status == HG_OK)
        *out = model;
    else
        hg_model_destroy(model);
    return status;
}

hg_status hg_model_load(const char *path, hg_memory_budget *budget, hg_model **out, hg_error *err) {
    HG_TRY(load(path, false, budget, out, err));
    if (!(*out)->graph.was_merged || hg_model_sequence_graph(*out)) return HG_OK;
    /* The branch with a past may have been traced with one token, and then only the other has a mask. */
    hg_model *other, *first = *out;
    if (load(path, true, budget, &other, err) == HG_OK && hg_model_sequence_graph(other)) *out = other;
    hg_model_destroy(*out == first ? other : first);
    return HG_OK;
}

void hg_model_destroy(hg_model *model) {
    if (!model) return;
    if (model->paces) hg_paces_fini(model->paces);
    hg_graph_fini(&model->recognised);
    hg_graph_fini(&model->graph);
    free(model);
}

const hg_port *hg_model_inputs(const hg_model *model, size_t *count) {
    *count = model->graph.input_count;
    return model->graph.inputs;
}

const hg_port *hg_model_outputs(const hg_model *model, size_t *count) {
    *count = model->graph.output_count;
    return model->graph.outputs;
}

const char *hg_model_output_operation(const hg_model *model, size_t output) {
    const int32_t producer = model->graph.values[model->graph.output_values[output]].producer;
    return producer < 0 ? "" : model->graph.nodes[producer].operation;
}

const hg_weight_file *hg_model_files(const hg_model *model) { return model->graph.files; }

const hg_layer *hg_model_layers(const hg_model *model, size_t *count) {
    *count = model->layer_count;
    return model->layers;
}

bool hg_model_has_phases(const hg_model *model) {
    return model->traits.kind == HG_SEQUENCES_DECODER && hg_model_sequence_graph(model);
}

hg_status hg_model_check_inputs(const hg_model *model, const hg_tensor *inputs, hg_error *err) {
    for (size_t i = 0; i < model->graph.input_count; i++)
        HG_TRY(hg_port_check_input(&model->graph.inputs[i], &inputs[i], err));
    return HG_OK;
}

bool hg_model_can_join(const hg_model *model, const hg_tensor *inputs, const hg_tensor *other_inputs) {
    for (size_t i = 0; i < model->graph.input_count; i++) {
        const hg_port *port = &model->graph.inputs[i];
        hg_shape shape = inputs[i].shape;
        const hg_shape *other = &other_inputs[i].shape;
        if (shape.rank == 0 || (port->has_shape && port->shape.dims[0] >= 0) || shape.dims[0] == 0 ||
            shape.dims[0] != inputs[0].shape.dims[0])
            return false;
        shape.dims[0] = other_inputs[0].shape.dims[0];
        if (shape.dims[0] == 0 || !hg_shape_equal(&shape, other)) return false;
    }
    return model->graph.input_count > 0 && !model->graph.course;
}
