/* Runs a graph in sequence form with all pieces as one row of tokens. A binding depends only on how many tokens there
 * are and how many are wanted; whose they are is run-time data. */
#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "models/ops/sequence.h"
#include "models/run/cache.h"
#include "models/run/profile.h"
#include "models/text/forward/kv_cache.h"
#include "models/text/forward/parts.h"

/* The CPU binds in a small part of a step's time, and a deep model's bindings are large, so it keeps few. */
enum { HOST_BINDING_STEPS = 4096, FEWEST_BINDINGS = 8, FEWEST_SEQUENCES = 64 };

/* Host memory that only grows. */
typedef struct {
    hg_arena arena;
    char *data;
    size_t bytes;
} host_buffer;

typedef struct {
    hg_forward base;
    hg_sequence_traits traits;
    bool uses_card;
    hg_kv_cache kv;
    hg_packing packing;
    hg_binding_cache cache;
    host_buffer staged, downloaded;

    /* The run in hand: */
    const hg_binding *binding;
    hg_tensor inputs[HG_MAX_PACKED_INPUTS];
    int64_t tokens, wanted; /* true counts; the inputs' shapes may be larger */
} packed_forward;

static hg_status reserve(host_buffer *buffer, size_t bytes, hg_error *err) {
    if (bytes <= buffer->bytes) return HG_OK;
    hg_arena_fini(&buffer->arena);
    buffer->data = hg_arena_bytes(&buffer->arena, bytes, err);
    buffer->bytes = buffer->data ? bytes : 0;
    return buffer->data ? HG_OK : HG_NO_MEMORY;
}

static hg_status create(hg_engine *engine, size_t max_pages, int64_t max_positions, hg_forward **out, hg_error *err) {
    const hg_model *model = engine->model;
    packed_forward *self = calloc(1, sizeof *self);
    if (!self) return hg_fail(err, HG_NO_MEMORY, "out of memory for a runner");
    *out = &self->base;
    self->traits = model->traits;
    self->staged.arena.budget = self->downloaded.arena.budget = engine->arena.budget;
    hg_cache_init(&self->cache, engine, hg_model_sequence_graph(model), &self->packing);
    for (size_t i = 0; i < model->layer_count; i++) self->uses_card |= engine->plan.layers[i].device != 0;
    const int64_t affordable = hg_max(HOST_BINDING_STEPS / (2 * model->layer_count + 1), FEWEST_BINDINGS);
    if (!self->uses_card) self->cache.capacity = hg_min(self->cache.capacity, affordable);
    HG_TRY(hg_kv_cache_init(&self->kv, engine, self->traits.kind == HG_SEQUENCES_DECODER ? max_pages : 0, err));
    self->packing = (hg_packing){max_positions, self->kv.layers};
    return HG_OK;
}

static void trim(hg_forward *forward) {
    packed_forward *self = (packed_forward *)forward;
    hg_cache_trim(&self->cache);
    hg_arena_fini(&self->staged.arena);
    hg_arena_fini(&self->downloaded.arena);
    self->staged.bytes = self->downloaded.bytes = 0;
}

static void destroy(hg_forward *forward) {
    packed_forward *self = (packed_forward *)forward;
    trim(forward);
    hg_cache_fini(&self->cache);
    hg_kv_cache_fini(&self->kv);
    free(self);
}

static hg_status resize(hg_forward *forward, size_t page_count, hg_error *err) {
    return hg_page_store_resize(&((packed_forward *)forward)->kv.host, page_count, err);
}

/* A card takes long to bind and little time for a spare row, so it gets few sizes: 1, 2, 4, 8, 16, 32, 48, 64, 96, ...
 */
static int64_t bound_size(const packed_forward *self, int64_t count) {
    if (!self->uses_card || count == 0) return count;
    int64_t power = 1;
    while (power < count) power *= 2;
    return power > 32 && count <= power / 4 * 3 ? power / 4 * 3 : power;
}

static int64_t pages_for(int64_t tokens) { return hg_divide_up(tokens, HG_PAGE_TOKENS); }

static void choose_shapes(packed_forward *self, const hg_piece *pieces, size_t count) {
    self->tokens = self->wanted = 0;
    for (const hg_piece *piece = pieces; piece < pieces + count; piece++) {
        assert(piece->count > 0 && piece->wanted_count >= 0 && piece->wanted_count <= piece->count);
        assert(piece->first_position + piece->count <= self->packing.max_positions);
        self->tokens += piece->count;
        self->wanted += piece->wanted_count;
    }
    const int64_t tokens = bound_size(self, self->tokens);
    int64_t sequences = FEWEST_SEQUENCES;
    while (sequences < (int64_t)count) sequences *= 2;
    sequences = hg_min(sequences, tokens);
    const int64_t pages = self->traits.kind == HG_SEQUENCES_DECODER ? sequences * pages_for(self->packing.max_positions)
                                                                    : sequences + tokens / HG_PAGE_TOKENS;
    hg_packed_shapes(self->cache.graph, tokens, pages, bound_size(self, self->wanted), self->inputs);
}

static hg_tensor *packed_input(packed_forward *self, int index) {
    return &self->inputs[self->cache.graph->input_count + index];
}

static void stage_graph_input(const char *name, const hg_piece *pieces, size_t count, int64_t *out) {
    const bool is_tokens = strcmp(name, HG_INPUT_TOKENS) == 0, is_mask = strcmp(name, HG_INPUT_MASK) == 0;
    for (const hg_piece *piece = pieces; piece < pieces + count; piece++)
        for (int32_t i = 0; i < piece->count; i++)
            *out++ = is_tokens ? piece->tokens[i] : is_mask ? 1 : piece->type_ids ? piece->type_ids[i] : 0;
}

static void stage_places(packed_forward *self, const hg_piece *pieces, size_t count) {
    int64_t *positions = packed_input(self, HG_PACKED_POSITIONS)->data;
    hg_token_place *places = packed_input(self, HG_PACKED_PLACES)->data;
    int32_t *pages = packed_input(self, HG_PACKED_PAGES)->data, *picks = packed_input(self, HG_PACKED_PICKS)->data;
    int32_t row = 0, table = 0;
    for (const hg_piece *piece = pieces; piece < pieces + count; piece++) {
        const int32_t first_pick =
            self->traits.kind == HG_SEQUENCES_CLASSIFIER ? 0 : piece->count - piece->wanted_count;
        for (int32_t i = 0; i < piece->wanted_count; i++) *picks++ = row + first_pick + i;
        for (int32_t i = 0; i < piece->count; i++, row++) {
            positions[row] = piece->first_position + i;
            places[row] = (hg_token_place){piece->first_position + i, piece->count, table};
        }
        /* A causal encoder's pages last only for a step, so it takes them in order. */
        for (int64_t i = 0; i < pages_for(piece->first_position + piece->count); i++, table++)
            pages[table] = self->traits.kind == HG_SEQUENCES_DECODER ? piece->pages[i] : table;
    }
    for (; row < packed_input(self, HG_PACKED_PLACES)->shape.dims[0]; row++) places[row].position = -1;
}

/* Fills the inputs on the host. The list of pages shrinks to its true length, since no more of it is read. */
static hg_status stage_inputs(packed_forward *self, const hg_piece *pieces, size_t count, hg_error *err) {
    const hg_graph *graph = self->cache.graph;
    const size_t input_count = hg_input_count(graph, &self->packing);
    int64_t *pages = &packed_input(self, HG_PACKED_PAGES)->shape.dims[0];
    size_t offsets[HG_MAX_PACKED_INPUTS + 1] = {0};
    for (size_t i = 0; i < input_count; i++)
        offsets[i + 1] = offsets[i] + hg_round_up(hg_tensor_bytes(&self->inputs[i]), sizeof(int64_t));
    HG_TRY(reserve(&self->staged, offsets[input_count], err));
    *pages = 0;
    for (size_t i = 0; i < count; i++) *pages += pages_for(pieces[i].first_position + pieces[i].count);
    for (size_t i = 0; i < input_count; i++)
        self->inputs[i].data = memset(self->staged.data + offsets[i], 0, hg_tensor_bytes(&self->inputs[i]));
    for (size_t i = 0; i < graph->input_count; i++)
        stage_graph_input(graph->inputs[i].name, pieces, count, self->inputs[i].data);
    stage_places(self, pieces, count);
    return HG_OK;
}

static hg_status prepare(packed_forward *self, const hg_piece *pieces, size_t count, hg_error *err) {
    choose_shapes(self, pieces, count);
    HG_TRY(hg_cache_bind(&self->cache, self->inputs, &self->binding, err));
    self->cache.workspace.last_device = 0;
    return stage_inputs(self, pieces, count, err);
}

/* Whether the output has a row for every token, wanted or not. */
static bool has_all_rows(packed_forward *self) {
    const int64_t rows = hg_shape_elements(&self->binding->outputs[0].tensor.shape) / self->traits.row_width;
    return self->traits.kind != HG_SEQUENCES_CLASSIFIER && rows == packed_input(self, HG_PACKED_PLACES)->shape.dims[0];
}

static hg_status start(packed_forward *self, hg_forward_result *out, hg_error *err) {
    hg_workspace *workspace = &self->cache.workspace;
    const hg_binding *binding = self->binding;
    const hg_slot *output = self->wanted ? &binding->outputs[0] : NULL;
    size_t bytes = 0;
    if (output && output->device != 0) {
        bytes = (has_all_rows(self) ? self->tokens : self->wanted) * self->traits.row_width * sizeof(float);
        HG_TRY(reserve(&self->downloaded, bytes, err));
    }
    HG_TRY(hg_binding_upload(binding, workspace, self->inputs, err));
    for (size_t i = 0; i < binding->stage_count; i++)
        HG_TRY(hg_stage_start(&binding->stages[i], workspace, out->busy_ns, err));
    if (!output) return HG_OK;
    out->rows = bytes ? (float *)self->downloaded.data : output->tensor.data;
    if (!bytes) return HG_OK;
    const hg_device_ops *ops = hg_workspace_use(workspace, output->device)->ops;
    return ops->download(workspace->queues[output->device], out->rows, output->tensor.data, bytes, err);
}

static void keep_wanted_rows(packed_forward *self, float *rows) {
    const int32_t *picks = packed_input(self, HG_PACKED_PICKS)->data;
    const int64_t width = self->traits.row_width;
    for (int64_t i = 0; i < self->wanted; i++)
        if (picks[i] != i) memcpy(rows + i * width, rows + picks[i] * width, width * sizeof *rows);
}

static hg_status run(hg_forward *forward, const hg_piece *pieces, size_t count, hg_forward_result *out, hg_error *err) {
    packed_forward *self = (packed_forward *)forward;
    hg_workspace *workspace = &self->cache.workspace;
    hg_status status = prepare(self, pieces, count, err);
    if (status == HG_OK) status = start(self, out, err);
    status = hg_workspace_finish(workspace, status, out->busy_ns, err);
    out->failed_device = workspace->last_device;
    if (status == HG_OK && self->wanted && has_all_rows(self)) keep_wanted_rows(self, out->rows);
    return status;
}

static hg_status profile(hg_forward *forward, const hg_piece *pieces, size_t count, int repeats, hg_arena *arena,
                         hg_step_report **reports, size_t *report_count, hg_error *err) {
    packed_forward *self = (packed_forward *)forward;
    HG_TRY(prepare(self, pieces, count, err));
    hg_profiled_run timed = {self->binding, &self->cache.workspace, self->inputs, .repeats = repeats};
    for (size_t i = 0; i < count; i++)
        timed.sequence_tokens = hg_max(timed.sequence_tokens, pieces[i].first_position + pieces[i].count);
    return hg_profile_binding(&timed, arena, reports, report_count, err);
}

const hg_forward_ops hg_packed_forward = {hg_kv_page_bytes, create, destroy, resize, trim, run, profile};
