#include "models/text/forward/packed.h"

#include <assert.h>

#include "models/run/profile.h"

/* The CPU binds in a small part of a step's time, and a deep model's bindings are large, so it keeps few. */
enum { HOST_BINDING_STEPS = 4096, FEWEST_BINDINGS = 8, FEWEST_SEQUENCES = 64 };

void hg_packed_shapes(const hg_graph *graph, hg_packed_size size, hg_tensor *inputs) {
    const int64_t place_words = sizeof(hg_token_place) / sizeof(int32_t);
    hg_tensor *packed = inputs + graph->input_count;
    packed[HG_PACKED_POSITIONS] = (hg_tensor){HG_I64, {2, {1, size.tokens}}, NULL};
    packed[HG_PACKED_PLACES] = (hg_tensor){HG_I32, {2, {size.tokens, place_words}}, NULL};
    packed[HG_PACKED_PAGES] = (hg_tensor){HG_I32, {1, {size.pages}}, NULL};
    packed[HG_PACKED_PICKS] = (hg_tensor){HG_I32, {1, {size.picks}}, NULL};
    packed[HG_PACKED_SOURCES] = (hg_tensor){HG_I32, {2, {size.source_rows, place_words}}, NULL};
    for (size_t i = 0; i < graph->input_count; i++) {
        const hg_port *port = &graph->inputs[i];
        inputs[i] =
            hg_is_source(port) ? (hg_tensor){HG_F32, {2, {1, port->shape.dims[1]}}, NULL} : packed[HG_PACKED_POSITIONS];
    }
}

static hg_status reserve(hg_host_buffer *buffer, size_t bytes, hg_error *err) {
    if (bytes <= buffer->bytes) return HG_OK;
    hg_arena_fini(&buffer->arena);
    buffer->data = hg_arena_bytes(&buffer->arena, bytes, err);
    buffer->bytes = buffer->data ? bytes : 0;
    return buffer->data ? HG_OK : HG_NO_MEMORY;
}

hg_status hg_packed_init(hg_packed_runner *runner, const hg_engine *engine, size_t max_pages, size_t max_sources,
                         int64_t max_positions, hg_error *err) {
    const hg_model *model = engine->model;
    const int64_t frames = model->whisper.frames, source_pages = (int64_t)max_sources * hg_pages_for(frames);
    *runner = (hg_packed_runner){.kind = frames ? HG_SEQUENCES_DECODER : model->traits.kind,
                                 .row_width = frames ? model->whisper.token_count : model->traits.row_width,
                                 .frames = frames};
    runner->staged.arena.budget = runner->downloaded.arena.budget = engine->arena.budget;
    hg_cache_init(&runner->cache, engine, hg_model_sequence_graph(model), &runner->packing);
    runner->cache.can_run_again = runner->kind != HG_SEQUENCES_DECODER; /* which writes to its cache */
    for (size_t i = 0; i < model->layer_count; i++) {
        const hg_device *device = engine->devices.devices[engine->plan.layers[i].device];
        runner->uses_card |= !device->is_host && !device->only_layers;
    }
    const int64_t affordable = hg_max(HOST_BINDING_STEPS / (2 * model->layer_count + 1), FEWEST_BINDINGS);
    if (!runner->uses_card) runner->cache.capacity = hg_min(runner->cache.capacity, affordable);
    HG_TRY(
        hg_kv_cache_init(&runner->kv, engine, runner->kind == HG_SEQUENCES_DECODER ? max_pages : 0, source_pages, err));
    runner->packing = (hg_packing){max_positions, runner->kv.layers, .source_pages = source_pages};
    return HG_OK;
}

void hg_packed_trim(hg_packed_runner *runner) {
    hg_cache_trim(&runner->cache);
    hg_arena_fini(&runner->staged.arena);
    hg_arena_fini(&runner->downloaded.arena);
    runner->staged.bytes = runner->downloaded.bytes = 0;
}

void hg_packed_fini(hg_packed_runner *runner) {
    hg_packed_trim(runner);
    hg_cache_fini(&runner->cache);
    hg_kv_cache_fini(&runner->kv);
}

/* A card binds slowly and hardly feels a spare row, so it gets few sizes: 1, 2, 4, 8, 16, 32, 48, 64, 96 and so on. */
static int64_t bound_size(const hg_packed_runner *runner, int64_t count) {
    if (!runner->uses_card || count == 0) return count;
    int64_t power = 1;
    while (power < count) power *= 2;
    return power > 32 && count <= power / 4 * 3 ? power / 4 * 3 : power;
}

static void choose_shapes(hg_packed_runner *runner, const hg_packed_batch *batch) {
    runner->tokens = runner->wanted = 0;
    for (const hg_piece *piece = batch->pieces; piece < batch->pieces + batch->count; piece++) {
        assert(piece->count > 0 && piece->wanted_count >= 0 && piece->wanted_count <= piece->count);
        assert(piece->first_position + piece->count <= runner->packing.max_positions);
        runner->tokens += piece->count;
        runner->wanted += piece->wanted_count;
    }
    hg_packed_size size = {bound_size(runner, runner->tokens), .picks = bound_size(runner, runner->wanted)};
    int64_t sequences = FEWEST_SEQUENCES;
    while (sequences < (int64_t)batch->count) sequences *= 2;
    sequences = hg_min(sequences, size.tokens);
    size.pages = runner->kind == HG_SEQUENCES_DECODER ? sequences * hg_pages_for(runner->packing.max_positions)
                                                      : sequences + size.tokens / HG_PAGE_TOKENS;
    /* A binding is known by its shapes, so these rows also tell the two kinds of run apart. */
    assert(!batch->stores_source || runner->frames != size.tokens);
    size.source_rows = batch->stores_source ? runner->frames : runner->frames ? size.tokens : 0;
    runner->packing.stores_source = batch->stores_source;
    hg_packed_shapes(runner->cache.graph, size, runner->inputs);
}

static hg_tensor *packed_input(hg_packed_runner *runner, int index) {
    return &runner->inputs[runner->cache.graph->input_count + index];
}

static void stage_graph_input(const hg_port *port, const hg_packed_batch *batch, const hg_tensor *input) {
    if (hg_is_source(port)) {
        const size_t count = hg_min(batch->sample_count, input->shape.dims[1]);
        if (count > 0) memcpy(input->data, batch->samples, count * sizeof *batch->samples);
        return;
    }
    const bool is_tokens = strcmp(port->name, HG_INPUT_TOKENS) == 0, is_mask = strcmp(port->name, HG_INPUT_MASK) == 0;
    int64_t *out = input->data;
    for (const hg_piece *piece = batch->pieces; piece < batch->pieces + batch->count; piece++)
        for (int32_t i = 0; i < piece->count; i++)
            *out++ = is_tokens ? piece->tokens[i] : is_mask ? 1 : piece->type_ids ? piece->type_ids[i] : 0;
}

static void stage_places(hg_packed_runner *runner, const hg_packed_batch *batch) {
    int64_t *positions = packed_input(runner, HG_PACKED_POSITIONS)->data;
    hg_token_place *places = packed_input(runner, HG_PACKED_PLACES)->data;
    int32_t *pages = packed_input(runner, HG_PACKED_PAGES)->data, *picks = packed_input(runner, HG_PACKED_PICKS)->data;
    int32_t row = 0, table = 0;
    for (const hg_piece *piece = batch->pieces; piece < batch->pieces + batch->count; piece++) {
        const int32_t first_pick = runner->kind == HG_SEQUENCES_CLASSIFIER ? 0 : piece->count - piece->wanted_count;
        for (int32_t i = 0; i < piece->wanted_count; i++) *picks++ = row + first_pick + i;
        for (int32_t i = 0; i < piece->count; i++, row++) {
            positions[row] = piece->first_position + i;
            places[row] = (hg_token_place){piece->first_position + i, piece->count, table};
        }
        /* A causal encoder's pages last only for a step, so it takes them in order. */
        for (int64_t i = 0; i < hg_pages_for(piece->first_position + piece->count); i++, table++)
            pages[table] = runner->kind == HG_SEQUENCES_DECODER ? piece->pages[i] : table;
    }
    for (; row < packed_input(runner, HG_PACKED_PLACES)->shape.dims[0]; row++) places[row].position = -1;
}

static void stage_sources(hg_packed_runner *runner, const hg_packed_batch *batch) {
    const hg_tensor *input = packed_input(runner, HG_PACKED_SOURCES);
    hg_token_place *place = input->data, *end = place + input->shape.dims[0];
    const int32_t frames = (int32_t)runner->frames;
    for (size_t p = 0; p < batch->count; p++) {
        const int32_t table = (int32_t)(batch->sources[p] * hg_pages_for(frames));
        for (int32_t i = 0; i < (batch->stores_source ? frames : batch->pieces[p].count); i++)
            *place++ = (hg_token_place){i, frames, table};
    }
    for (; place < end; place++) place->position = -1;
}

/* Fills the inputs on the host. Those that are read only in part, or not at all, shrink to that. */
static hg_status stage_inputs(hg_packed_runner *runner, const hg_packed_batch *batch, hg_error *err) {
    const hg_graph *graph = runner->cache.graph;
    const size_t input_count = hg_input_count(graph, &runner->packing);
    for (size_t i = 0; i < graph->input_count; i++)
        if (hg_is_source(&graph->inputs[i]) && !batch->stores_source) runner->inputs[i].shape.dims[1] = 0;
    size_t offsets[HG_MAX_PACKED_INPUTS + 1] = {0};
    for (size_t i = 0; i < input_count; i++)
        offsets[i + 1] = offsets[i] + hg_round_up(hg_tensor_bytes(&runner->inputs[i]), sizeof(int64_t));
    HG_TRY(reserve(&runner->staged, offsets[input_count], err));
    int64_t *pages = &packed_input(runner, HG_PACKED_PAGES)->shape.dims[0];
    *pages = 0;
    for (const hg_piece *piece = batch->pieces; piece < batch->pieces + batch->count; piece++)
        *pages += hg_pages_for(piece->first_position + piece->count);
    for (size_t i = 0; i < input_count; i++)
        runner->inputs[i].data = memset(runner->staged.data + offsets[i], 0, hg_tensor_bytes(&runner->inputs[i]));
    for (size_t i = 0; i < graph->input_count; i++) stage_graph_input(&graph->inputs[i], batch, &runner->inputs[i]);
    stage_places(runner, batch);
    if (runner->frames) stage_sources(runner, batch);
    return HG_OK;
}

static hg_status prepare(hg_packed_runner *runner, const hg_packed_batch *batch, hg_error *err) {
    choose_shapes(runner, batch);
    HG_TRY(hg_cache_bind(&runner->cache, runner->inputs, &runner->binding, err));
    runner->cache.workspace.last_device = 0;
    return stage_inputs(runner, batch, err);
}

/* NULL if nothing is wanted. */
static const hg_slot *output_of(const hg_packed_runner *runner) {
    return runner->wanted ? &runner->binding->outputs[runner->packing.tap_count] : NULL;
}

/* Whether the output has a row for every token, wanted or not. */
static bool has_all_rows(hg_packed_runner *runner, const hg_slot *output) {
    const int64_t rows = hg_shape_elements(&output->tensor.shape) / runner->row_width;
    return runner->kind != HG_SEQUENCES_CLASSIFIER && rows == packed_input(runner, HG_PACKED_PLACES)->shape.dims[0];
}

static hg_status download(hg_workspace *workspace, const hg_slot *slot, int64_t first, int64_t count, float *host,
                          hg_error *err) {
    const hg_device_ops *ops = hg_workspace_use(workspace, slot->device)->ops;
    return ops->download(workspace->queues[slot->device], host, (float *)slot->tensor.data + first,
                         count * sizeof *host, err);
}

static hg_status start(hg_packed_runner *runner, hg_forward_result *out, hg_error *err) {
    hg_workspace *workspace = &runner->cache.workspace;
    const hg_binding *binding = runner->binding;
    const hg_slot *output = output_of(runner);
    int64_t far_count = 0;
    if (output && output->device != 0) {
        far_count = (has_all_rows(runner, output) ? runner->tokens : runner->wanted) * runner->row_width;
        HG_TRY(reserve(&runner->downloaded, far_count * sizeof(float), err));
    }
    HG_TRY(hg_binding_upload(binding, workspace, runner->inputs, err));
    for (size_t i = 0; i < binding->stage_count; i++)
        HG_TRY(hg_stage_start(&binding->stages[i], workspace, out->busy_ns, err));
    if (!output) return HG_OK;
    out->rows = far_count ? (float *)runner->downloaded.data : output->tensor.data;
    return far_count ? download(workspace, output, 0, far_count, out->rows, err) : HG_OK;
}

static hg_status finish(hg_packed_runner *runner, hg_status started, hg_forward_result *out, hg_error *err) {
    const hg_status status = hg_workspace_finish(&runner->cache.workspace, started, out->busy_ns, err);
    out->failed_device = runner->cache.workspace.last_device;
    return status;
}

hg_status hg_packed_run(hg_packed_runner *runner, const hg_packed_batch *batch, hg_forward_result *out, hg_error *err) {
    hg_status status;
    do {
        status = prepare(runner, batch, err);
        if (status == HG_OK) status = start(runner, out, err);
        status = finish(runner, status, out, err);
    } while (hg_cache_must_run_again(&runner->cache, status, err));
    if (status != HG_OK || !out->rows || !has_all_rows(runner, output_of(runner))) return status;
    const int32_t *picks = packed_input(runner, HG_PACKED_PICKS)->data;
    const int64_t width = runner->row_width;
    for (int64_t i = 0; i < runner->wanted; i++)
        if (picks[i] != i) memcpy(out->rows + i * width, out->rows + picks[i] * width, width * sizeof(float));
    return HG_OK;
}

hg_status hg_packed_fetch_taps(hg_packed_runner *runner, int64_t first_row, int64_t rows, float *taps,
                               hg_forward_result *out, hg_error *err) {
    hg_status status = HG_OK;
    for (size_t i = 0; i < runner->packing.tap_count && status == HG_OK; i++) {
        const hg_slot *tap = &runner->binding->outputs[i];
        const int64_t depth = tap->tensor.shape.dims[1];
        status = download(&runner->cache.workspace, tap, first_row * depth, rows * depth, taps, err);
        taps += rows * depth;
    }
    return finish(runner, status, out, err);
}

hg_status hg_packed_profile(hg_packed_runner *runner, const hg_packed_batch *batch, int repeats, hg_arena *arena,
                            hg_step_report **reports, size_t *report_count, hg_error *err) {
    hg_profiled_run timed = {NULL, &runner->cache.workspace, runner->inputs, .repeats = repeats};
    for (const hg_piece *piece = batch->pieces; piece < batch->pieces + batch->count; piece++)
        timed.sequence_tokens = hg_max(timed.sequence_tokens, piece->first_position + piece->count);
    hg_status status;
    do {
        HG_TRY(prepare(runner, batch, err));
        timed.binding = runner->binding;
        status = hg_profile_binding(&timed, arena, reports, report_count, err);
    } while (hg_cache_must_run_again(&runner->cache, status, err));
    return status;
}
