#include "policy/cost/workload.h"

#include <assert.h>
#include <inttypes.h>

#include "models/bind/fuse_steps.h"
#include "models/bind/unread_rows.h"
#include "models/control/walk.h"
#include "models/run/given.h"
#include "models/run/tied.h"
#include "models/runner.h"
#include "models/text/forward/packed.h"

enum { MOST_TOKENS = 1 << 24 };

typedef struct {
    const hg_model *model;
    hg_workload *workload;
    hg_arena *arena;
    hg_phase phase;
    hg_error *err;
    const hg_packed *const *packed; /* stands for each layer that takes grids, so that it rounds as on the CPU */
} describer;

/* The layer that each node is or follows, as the engine places them. */
static int32_t *find_leaders(const describer *d, hg_trace *trace) {
    const hg_graph *graph = trace->graph;
    int32_t *leaders = hg_arena_array(&trace->arena, graph->node_count, sizeof *leaders, d->err);
    int32_t layer = d->model->layer_count ? 0 : -1;
    for (size_t n = 0; leaders && n < graph->node_count; n++)
        leaders[n] = layer = graph->nodes[n].layer >= 0 ? graph->nodes[n].layer : layer;
    return leaders;
}

static void note_layer(const describer *d, const hg_traced *traced, int32_t layer) {
    hg_workload_layer *out = &d->workload->layers[layer];
    out->stays_on_cpu |= traced->step.kind == HG_STEP_RECURRENCE || traced->step.kind == HG_STEP_EXPERTS;
    out->has_cache |= hg_traced_state(traced) && hg_traced_state(traced)->data;
    for (const hg_view *in = traced->in; in < traced->in + HG_STEP_INPUTS; in++) {
        if (!in->buffer || in->buffer->role != HG_BUFFER_RESIDENT || hg_tied_layer(d->model, in->buffer->source) >= 0)
            continue;
        const hg_node *scaled = hg_given_table_source(d->model, in->buffer->source);
        const double bytes = scaled ? (double)hg_given_bytes(&d->model->graph, scaled)
                                    : (double)in->buffer->elements * (double)hg_type_bytes(in->buffer->type);
        if (bytes > out->table_bytes) out->table_bytes = bytes;
    }
}

/* A trace that is not yet placed has no use for a buffer's `device`, so here it counts the tensors, from 1. */
static hg_workload_tensor *tensor_of(const describer *d, hg_workload_phase *phase, hg_buffer *buffer) {
    if (!buffer->device) {
        buffer->device = ++phase->tensor_count;
        phase->tensors[buffer->device - 1] =
            (hg_workload_tensor){(double)buffer->elements * (double)hg_type_bytes(buffer->type), .writer = -1,
                                 .is_output = buffer->is_output,
                                 .readers = hg_arena_array(d->arena, buffer->reader_count, sizeof(int32_t), d->err)};
    }
    hg_workload_tensor *tensor = &phase->tensors[buffer->device - 1];
    return tensor->readers ? tensor : NULL;
}

static hg_status add_tensors(const describer *d, hg_workload_phase *phase, const hg_traced *traced) {
    const int32_t step = (int32_t)phase->step_count;
    for (const hg_view *in = traced->in; in < traced->in + HG_STEP_INPUTS; in++) {
        if (!in->buffer || (in->buffer->role != HG_BUFFER_COMPUTED && in->buffer->role != HG_BUFFER_INPUT)) continue;
        hg_workload_tensor *read = tensor_of(d, phase, in->buffer);
        if (!read) return HG_NO_MEMORY;
        if (read->reader_count == 0 || read->readers[read->reader_count - 1] != step)
            read->readers[read->reader_count++] = step;
    }
    hg_workload_tensor *written = tensor_of(d, phase, traced->out.buffer);
    if (!written) return HG_NO_MEMORY;
    written->writer = step;
    return HG_OK;
}

static hg_status list_steps(const describer *d, hg_trace *trace, size_t input_count, hg_run_size size,
                            hg_workload_phase *phase) {
    size_t count = 0;
    for (const hg_traced *traced = trace->first; traced; traced = traced->next) count += !traced->is_dead;
    *phase =
        (hg_workload_phase){size.runs, .steps = hg_arena_array(d->arena, count, sizeof *phase->steps, d->err),
                            .tensors = hg_arena_array(d->arena, count + input_count, sizeof *phase->tensors, d->err)};
    const int32_t *leaders = find_leaders(d, trace);
    if (!phase->steps || !phase->tensors || !leaders) return HG_NO_MEMORY;
    int32_t layer = d->model->layer_count ? 0 : -1;
    for (const hg_traced *traced = trace->first; traced; traced = traced->next) {
        if (traced->is_dead) continue;
        if (traced->node->op) layer = leaders[traced->node - trace->graph->nodes];
        const bool has_halves = traced->is_packed && trace->graph->values[traced->node->inputs[1]].type == HG_BF16;
        const hg_step step = hg_traced_resolve(traced, NULL);
        if (layer >= 0) note_layer(d, traced, layer);
        HG_TRY(add_tensors(d, phase, traced));
        phase->steps[phase->step_count++] = (hg_workload_step){
            hg_work_of_step(&step, (hg_step_setting){has_halves, size.rows, size.past}), .layer = layer};
    }
    return HG_OK;
}

static hg_status trace_run(const describer *d, const hg_graph *graph, const hg_packing *packing,
                           const hg_tensor *inputs, hg_run_size size) {
    hg_trace trace = {graph, packing, .layers = d->packed, .arena.budget = d->arena->budget};
    hg_status status = hg_trace_graph(&trace, inputs, d->err);
    if (status == HG_OK) hg_trace_fuse(&trace);
    if (status == HG_OK) status = hg_trace_skip_unread_rows(&trace, d->err);
    if (status == HG_OK)
        status = list_steps(d, &trace, hg_input_count(graph, packing), size, &d->workload->phases[d->phase]);
    hg_arena_fini(&trace.arena);
    return status;
}

/* The segments of a walk that differ only in their sizes are all taken to be like the first. */
typedef struct leg {
    uint64_t route;
    hg_workload_phase steps;
    struct leg *next;
} leg;

typedef struct {
    const describer *describer;
    leg *legs;
} journey;

static leg **find_leg(journey *j, uint64_t route) {
    leg **link = &j->legs;
    while (*link && (*link)->route != route) link = &(*link)->next;
    return link;
}

static hg_status note_segment(void *context, const hg_segment *segment, hg_trace *trace, hg_error *err) {
    journey *j = context;
    leg **link = find_leg(j, segment->route);
    if (*link) return HG_OK;
    *link = hg_arena_array(j->describer->arena, 1, sizeof **link, err);
    if (!*link) return HG_NO_MEMORY;
    (*link)->route = segment->route;
    return list_steps(j->describer, trace, segment->need_count, (hg_run_size){0}, &(*link)->steps);
}

static hg_status count_segment(void *context, const hg_segment *segment, hg_workspace *workspace, hg_error *err) {
    leg *noted = *find_leg(context, segment->route);
    assert(noted);
    noted->steps.runs++;
    return hg_binding_start(&segment->binding, workspace, (uint64_t[HG_MAX_DEVICES]){0}, err);
}

/* A tensor between segments passes through the host, as a request's own do. */
static void append_leg(hg_workload_phase *phase, const hg_workload_phase *part) {
    const int32_t first = (int32_t)phase->step_count;
    for (size_t i = 0; i < part->step_count; i++) {
        phase->steps[phase->step_count] = part->steps[i];
        phase->steps[phase->step_count++].more_runs = (int64_t)part->runs - 1;
    }
    for (size_t i = 0; i < part->tensor_count; i++) {
        hg_workload_tensor *tensor = &phase->tensors[phase->tensor_count++];
        *tensor = part->tensors[i];
        if (tensor->writer >= 0) tensor->writer += first;
        for (size_t r = 0; r < tensor->reader_count; r++) tensor->readers[r] += first;
    }
}

static hg_status follow_walk(const describer *d, const hg_typical_request *request) {
    journey j = {d, NULL};
    hg_runner *runner;
    HG_TRY(hg_runner_create(request->engine, &runner, d->err));
    const hg_status status =
        hg_runner_watch(runner, request->inputs, &(hg_walk_watcher){note_segment, count_segment, &j}, d->err);
    hg_runner_destroy(runner);
    HG_TRY(status);
    size_t steps = 0, tensors = 0;
    for (const leg *each = j.legs; each; each = each->next) {
        steps += each->steps.step_count;
        tensors += each->steps.tensor_count;
    }
    hg_workload_phase *phase = &d->workload->phases[HG_PHASE_PREFILL];
    *phase = (hg_workload_phase){1, .steps = hg_arena_array(d->arena, steps, sizeof *phase->steps, d->err),
                                 .tensors = hg_arena_array(d->arena, tensors, sizeof *phase->tensors, d->err)};
    if (!phase->steps || !phase->tensors) return HG_NO_MEMORY;
    for (const leg *each = j.legs; each; each = each->next) append_leg(phase, &each->steps);
    return HG_OK;
}

static hg_status trace_packed(const describer *d, hg_run_size size) {
    static char present;
    const hg_model *model = d->model;
    const int64_t frames = model->whisper.frames, tokens = size.streams * size.rows;
    const bool keeps_keys = frames || model->traits.kind == HG_SEQUENCES_DECODER;
    hg_layer_cache *caches = hg_arena_array(d->arena, model->layer_count, sizeof *caches, d->err);
    if (!caches) return HG_NO_MEMORY;
    for (size_t i = 0; i < model->layer_count; i++) {
        const hg_attention_size *heads = &model->attentions[i];
        caches[i] =
            (hg_layer_cache){0, HG_F32, keeps_keys ? &present : NULL, hg_page_elements(heads->key_heads, heads->depth)};
    }
    const hg_packing packing = {size.past + size.rows, caches, .stores_source = frames && d->phase != HG_PHASE_DECODE,
                                .source_pages = size.streams * hg_pages_for(frames)};
    const hg_packed_size shapes = {
        .tokens = tokens,
        .pages = size.streams * hg_pages_for(packing.max_positions),
        .picks = packing.stores_source                        ? 0
                 : model->traits.kind == HG_SEQUENCES_ENCODER ? tokens
                                                              : size.streams,
        .source_rows = packing.stores_source ? frames
                       : frames              ? tokens
                                             : 0,
    };
    hg_tensor inputs[HG_MAX_PACKED_INPUTS];
    hg_packed_shapes(hg_model_sequence_graph(model), shapes, inputs);
    return trace_run(d, hg_model_sequence_graph(model), &packing, inputs, size);
}

/* Such a model runs one sequence at a time, and perhaps one token, or all its tokens over again. */
static hg_status trace_own_inputs(const describer *d, hg_run_size size) {
    const hg_token_ports *ports = &d->model->token_ports;
    hg_token_run run = {.past = size.past, .count = size.rows};
    size.runs *= (double)size.streams;
    if (!ports->continues) {
        run = (hg_token_run){.count = size.past + size.rows};
    } else if (ports->takes_one_token) {
        run = (hg_token_run){.past = size.past + size.rows / 2, .count = 1};
        size.runs *= (double)size.rows;
    }
    hg_arena scratch = {.budget = d->arena->budget};
    hg_tensor *inputs = NULL;
    run.tokens = hg_arena_array(&scratch, run.count, sizeof *run.tokens, d->err);
    hg_status status =
        run.tokens ? hg_token_inputs(&d->model->graph, ports, &run, &scratch, &inputs, d->err) : HG_NO_MEMORY;
    if (status == HG_OK) status = trace_run(d, &d->model->graph, NULL, inputs, size);
    hg_arena_fini(&scratch);
    return status;
}

hg_status hg_typical_sizes(const hg_model *model, const hg_typical_request *request, hg_run_size sizes[HG_PHASE_COUNT],
                           hg_error *err) {
    const bool is_whisper = model->whisper.frames, decodes = is_whisper || model->traits.kind == HG_SEQUENCES_DECODER;
    const int64_t streams = hg_max(request->streams, 1), prompt = request->prompt_tokens;
    const int64_t generated = decodes ? request->generated_tokens : 0;
    if (!is_whisper && model->traits.kind == HG_SEQUENCES_NONE)
        return hg_fail(err, HG_INVALID, "the model takes tensors, and the request has none");
    if (prompt < !is_whisper || generated < 0 || hg_max(hg_max(prompt, generated), streams) > MOST_TOKENS)
        return hg_fail(err, HG_INVALID, "%" PRId64 " tokens in and %" PRId64 " out are no request", prompt, generated);
    /* A decoder's first token comes from its prompt's run. */
    const int64_t steps = hg_max(generated - !is_whisper, 0);
    sizes[HG_PHASE_PREFILL] =
        decodes ? (hg_run_size){(double)streams, 1, is_whisper ? 1 : prompt, 0} : (hg_run_size){1, streams, prompt, 0};
    sizes[HG_PHASE_DECODE] = steps ? (hg_run_size){(double)steps, streams, 1, prompt + steps / 2} : (hg_run_size){0};
    return HG_OK;
}

static void note_precisions(const hg_graph *graph, const hg_node *node, hg_workload_layer *out,
                            const hg_packed **packed) {
    static const hg_packed takes_grids = {.precision = HG_PRECISION_INT8, .keeps_integers = true};
    const hg_node *scaled = node->is_packed ? hg_given_layer_source(graph, node) : NULL;
    out->stays_f32 = node->stays_f32;
    out->keeps_integers = scaled;
    if (!scaled) return;
    out->costs_like[false] = hg_given_precision(graph, node, HG_PRECISION_F32);
    out->costs_like[true] = hg_given_precision(graph, node, HG_PRECISION_INT8);
    if (out->costs_like[true] == HG_PRECISION_INT8) *packed = &takes_grids;
}

hg_status hg_workload_describe(const hg_model *model, const hg_typical_request *request, hg_arena *arena,
                               hg_workload *out, hg_error *err) {
    *out = (hg_workload){model->layer_count,
                         .layers = hg_arena_array(arena, model->layer_count, sizeof *out->layers, err)};
    const hg_packed **packed = hg_arena_array(arena, model->layer_count, sizeof *packed, err);
    if (!out->layers || !packed) return HG_NO_MEMORY;
    for (size_t i = 0; i < model->layer_count; i++) out->layers[i].weight_count = model->layers[i].weight_count;
    for (const hg_node *node = model->graph.nodes; node < model->graph.nodes + model->graph.node_count; node++)
        if (node->layer >= 0) note_precisions(&model->graph, node, &out->layers[node->layer], &packed[node->layer]);
    out->has_phases = hg_model_has_phases(model);
    describer d = {model, out, arena, HG_PHASE_PREFILL, err, packed};
    if (request->inputs && request->engine && model->graph.course) return follow_walk(&d, request);
    if (request->inputs) return trace_run(&d, &model->graph, NULL, request->inputs, (hg_run_size){.runs = 1});
    hg_run_size sizes[HG_PHASE_COUNT];
    HG_TRY(hg_typical_sizes(model, request, sizes, err));
    for (; d.phase < HG_PHASE_COUNT && sizes[d.phase].runs > 0; d.phase++)
        HG_TRY((hg_model_sequence_graph(model) ? trace_packed : trace_own_inputs)(&d, sizes[d.phase]));
    return HG_OK;
}

uint32_t hg_workload_kinds(const hg_workload *workload) {
    uint32_t kinds = 1u << HG_WORK_UPLOAD | 1u << HG_WORK_DOWNLOAD;
    for (const hg_workload_phase *phase = workload->phases; phase < workload->phases + HG_PHASE_COUNT; phase++)
        for (size_t i = 0; i < phase->step_count; i++) kinds |= 1u << phase->steps[i].work.kind;
    return kinds;
}
