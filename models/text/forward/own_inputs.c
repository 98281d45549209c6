/* Runs an ONNX model that has no sequence form, one piece at a time, through its own inputs. A decoder's pages hold its
 * past tensors. If it cannot continue from those, they hold the ids, and each run starts from the first token. */
#include <stdlib.h>
#include <string.h>

#include "gemm/reference.h"
#include "models/text/forward/pages.h"
#include "models/text/forward/parts.h"

typedef struct {
    hg_forward base;
    const hg_model *model;
    hg_runner *runner;
    hg_page_store pages;
    const hg_page_store *cache; /* those, or a twin's first's */
    hg_arena rows, tensors;     /* of one call, and of one run */
} own_inputs;

/* A past as [outer][tokens][token_bytes]. A page holds each past in turn, in that form. */
typedef struct {
    int64_t outer;
    size_t token_bytes;
} past_layout;

static past_layout layout_of(const hg_model *model, size_t input) {
    const hg_token_port *port = &model->token_ports.inputs[input];
    if (port->role != HG_PORT_PAST) return (past_layout){0};
    const hg_shape shape = hg_past_shape(&model->graph, &model->token_ports, input, 1);
    return (past_layout){hg_shape_product(&shape, 0, port->token_axis),
                         hg_shape_product(&shape, port->token_axis, shape.rank) *
                             hg_type_bytes(model->graph.inputs[input].type)};
}

static void page_bytes(const hg_engine *engine, size_t bytes[HG_MAX_DEVICES]) {
    const hg_model *model = engine->model;
    for (size_t i = 0; i < model->graph.input_count && model->token_ports.continues; i++)
        bytes[0] += layout_of(model, i).outer * HG_PAGE_TOKENS * layout_of(model, i).token_bytes;
    bytes[0] = hg_max(bytes[0], HG_PAGE_TOKENS * sizeof(int32_t));
}

static hg_status create(hg_engine *engine, size_t max_pages, int64_t max_positions, hg_forward **out, hg_error *err) {
    (void)max_positions;
    own_inputs *self = malloc(sizeof *self);
    if (!self) return hg_fail(err, HG_NO_MEMORY, "out of memory for running sequences");
    const hg_arena empty = {.budget = engine->arena.budget};
    *self = (own_inputs){.model = engine->model, .cache = &self->pages, .rows = empty, .tensors = empty};
    *out = &self->base;
    size_t bytes[HG_MAX_DEVICES];
    hg_forward_page_bytes(engine, bytes);
    HG_TRY(hg_page_store_init(&self->pages, empty.budget, bytes[0], max_pages, err));
    return hg_runner_create(engine, &self->runner, err);
}

static hg_status create_twin(hg_forward *first, hg_forward **out, hg_error *err) {
    HG_TRY(create(first->engine, 0, 0, out, err));
    ((own_inputs *)*out)->cache = ((own_inputs *)first)->cache;
    return HG_OK;
}

static void trim(hg_forward *forward) {
    own_inputs *self = (own_inputs *)forward;
    if (self->runner) hg_runner_trim(self->runner);
    hg_arena_fini(&self->rows);
    hg_arena_fini(&self->tensors);
}

static void destroy(hg_forward *forward) {
    own_inputs *self = (own_inputs *)forward;
    trim(forward);
    hg_runner_destroy(self->runner);
    hg_page_store_fini(&self->pages);
    free(self);
}

static hg_status resize(hg_forward *forward, size_t page_count, hg_error *err) {
    return hg_page_store_resize(&((own_inputs *)forward)->pages, page_count, err);
}

/* Some tokens of a piece's sequence, in the part of each page that starts at `offset`. */
typedef struct {
    const int32_t *pages;
    size_t offset;
    past_layout layout;
    int64_t first, count;
} stretch;

/* Copies them to or from the last tokens of a dense tensor that has `length`. */
static void exchange(const own_inputs *self, const stretch *s, char *tensor, int64_t length, bool stores) {
    const size_t token_bytes = s->layout.token_bytes;
    for (int64_t at = s->first, end = s->first + s->count, count; at < end; at += count) {
        const int64_t slot = at % HG_PAGE_TOKENS;
        count = hg_min(HG_PAGE_TOKENS - slot, end - at);
        char *page = self->cache->data + s->pages[at / HG_PAGE_TOKENS] * self->cache->page_bytes + s->offset;
        for (int64_t outer = 0; outer < s->layout.outer; outer++) {
            char *kept = page + (outer * HG_PAGE_TOKENS + slot) * token_bytes;
            char *dense = tensor + (outer * length + length - (end - at)) * token_bytes;
            memcpy(stores ? kept : dense, stores ? dense : kept, count * token_bytes);
        }
    }
}

static hg_status load_pasts(own_inputs *self, const hg_piece *piece, int64_t length, hg_tensor *inputs, hg_error *err) {
    stretch s = {piece->pages, .count = length};
    for (size_t i = 0; i < self->model->graph.input_count; i++) {
        if (inputs[i].data) continue;
        inputs[i].data = hg_arena_bytes(&self->tensors, hg_tensor_bytes(&inputs[i]), err);
        if (!inputs[i].data) return HG_NO_MEMORY;
        s.layout = layout_of(self->model, i);
        exchange(self, &s, inputs[i].data, length, false);
        s.offset += s.layout.outer * HG_PAGE_TOKENS * s.layout.token_bytes;
    }
    return HG_OK;
}

static hg_status store_presents(own_inputs *self, const hg_piece *piece, const hg_token_run *run,
                                const hg_tensor *outputs, hg_error *err) {
    const hg_graph *graph = &self->model->graph;
    stretch s = {piece->pages, .first = run->past, .count = run->count};
    for (size_t i = 0; i < graph->input_count; i++) {
        const hg_token_port *port = &self->model->token_ports.inputs[i];
        if (port->role != HG_PORT_PAST) continue;
        const hg_tensor *present = &outputs[port->present];
        const int64_t length = present->shape.dims[port->token_axis];
        const hg_shape expected = hg_past_shape(graph, &self->model->token_ports, i, hg_max(length, run->count));
        if (!hg_shape_equal(&present->shape, &expected))
            return hg_fail(err, HG_UNSUPPORTED, "output %s has shape %s; expected %s",
                           graph->outputs[port->present].name, hg_shape_format(&present->shape).text,
                           hg_shape_format(&expected).text);
        s.layout = layout_of(self->model, i);
        exchange(self, &s, present->data, length, true);
        s.offset += s.layout.outer * HG_PAGE_TOKENS * s.layout.token_bytes;
    }
    return HG_OK;
}

static hg_status make_inputs(own_inputs *self, const hg_piece *piece, const hg_token_run *run, hg_tensor **out,
                             hg_error *err) {
    HG_TRY(hg_token_inputs(&self->model->graph, &self->model->token_ports, run, &self->tensors, out, err));
    return load_pasts(self, piece, run->past, *out, err);
}

/* The first output's last `count` rows. */
static hg_status take_rows(const own_inputs *self, const hg_tensor *output, int64_t count, float *rows, hg_error *err) {
    const int64_t width = self->model->traits.row_width, first = hg_shape_elements(&output->shape) - count * width;
    if (first < 0 || first % width != 0)
        return hg_fail(err, HG_UNSUPPORTED, "output %s has shape %s", self->model->graph.outputs[0].name,
                       hg_shape_format(&output->shape).text);
    const hg_operand items = {.data = output->data, .type = output->type};
    for (int64_t i = 0; i < count * width; i++) rows[i] = (float)hg_reference_real(&items, first + i);
    return HG_OK;
}

static hg_status run_tokens(own_inputs *self, const hg_piece *piece, const hg_token_run *run, int64_t wanted_count,
                            float *rows, hg_forward_result *out, hg_error *err) {
    const hg_graph *graph = &self->model->graph;
    const bool continues = self->model->token_ports.continues;
    hg_tensor *inputs;
    HG_TRY(make_inputs(self, piece, run, &inputs, err));
    bool *wanted = hg_arena_array(&self->tensors, graph->output_count, sizeof *wanted, err);
    if (!wanted) return HG_NO_MEMORY;
    wanted[0] = wanted_count > 0;
    for (size_t i = 0; i < graph->input_count && continues; i++)
        if (self->model->token_ports.inputs[i].role == HG_PORT_PAST)
            wanted[self->model->token_ports.inputs[i].present] = true;
    hg_job job = {inputs, wanted, .arena = &self->tensors};
    hg_runner_run(self->runner, &(hg_job *){&job}, 1);
    for (size_t i = 0; i < HG_MAX_DEVICES; i++) out->busy_ns[i] += job.busy_ns[i];
    if (job.status != HG_OK) {
        out->failed_device = job.failed_device;
        *err = job.error;
        return job.status;
    }
    if (continues) HG_TRY(store_presents(self, piece, run, job.outputs, err));
    return take_rows(self, &job.outputs[0], wanted_count, rows, err);
}

/* The first run that a piece takes. Without a past, that is its whole sequence. */
static hg_status first_run(own_inputs *self, const hg_piece *piece, hg_token_run *out, hg_error *err) {
    const hg_token_ports *ports = &self->model->token_ports;
    *out = (hg_token_run){piece->tokens, piece->type_ids, piece->first_position,
                          ports->takes_one_token ? 1 : piece->count};
    if (ports->continues || self->model->traits.kind != HG_SEQUENCES_DECODER) return HG_OK;
    const int64_t length = piece->first_position + piece->count;
    int32_t *tokens = hg_arena_array(&self->tensors, length, sizeof *tokens, err);
    if (!tokens) return HG_NO_MEMORY;
    const past_layout ids = {1, sizeof *tokens};
    exchange(self, &(stretch){piece->pages, 0, ids, piece->first_position, piece->count}, (char *)piece->tokens,
             piece->count, true);
    exchange(self, &(stretch){piece->pages, 0, ids, 0, length}, (char *)tokens, length, false);
    *out = (hg_token_run){tokens, .count = length};
    return HG_OK;
}

static hg_status run_piece(own_inputs *self, const hg_piece *piece, float *rows, hg_forward_result *out,
                           hg_error *err) {
    const int64_t end = piece->first_position + piece->count;
    hg_token_run run;
    HG_TRY(first_run(self, piece, &run, err));
    if (!self->model->token_ports.continues && piece->wanted_count == 0) return HG_OK;
    for (; run.past < end; run.past += run.count, run.tokens += run.count) {
        const int64_t wanted_count = hg_min(hg_max(run.past + run.count - (end - piece->wanted_count), 0), run.count);
        HG_TRY(run_tokens(self, piece, &run, wanted_count, rows, out, err));
        hg_arena_fini(&self->tensors);
        rows += wanted_count * self->model->traits.row_width;
    }
    return HG_OK;
}

static hg_status run(hg_forward *forward, const hg_piece *pieces, size_t count, hg_forward_result *out, hg_error *err) {
    own_inputs *self = (own_inputs *)forward;
    const int64_t width = self->model->traits.row_width;
    size_t row_count = 0;
    for (size_t i = 0; i < count; i++) row_count += pieces[i].wanted_count;
    hg_arena_fini(&self->rows);
    float *rows = out->rows = hg_arena_array(&self->rows, row_count, width * sizeof *rows, err);
    hg_status status = rows ? HG_OK : HG_NO_MEMORY;
    for (size_t i = 0; i < count && status == HG_OK; rows += pieces[i++].wanted_count * width)
        status = run_piece(self, &pieces[i], rows, out, err);
    hg_arena_fini(&self->tensors);
    return status;
}

/* Of the first piece's first run. */
static hg_status profile(hg_forward *forward, const hg_piece *pieces, size_t count, int repeats, hg_arena *arena,
                         hg_step_report **reports, size_t *report_count, hg_error *err) {
    (void)count;
    own_inputs *self = (own_inputs *)forward;
    hg_token_run first;
    hg_tensor *inputs;
    HG_TRY(first_run(self, pieces, &first, err));
    HG_TRY(make_inputs(self, pieces, &first, &inputs, err));
    return hg_runner_profile(self->runner, inputs, repeats, arena, reports, report_count, err);
}

const hg_forward_ops hg_own_inputs_forward = {page_bytes, create, create_twin, destroy, resize, trim, run, profile};
