#include "policy/cost/rehearsal.h"

#include "base/clock.h"
#include "models/text/forward/packed.h"

enum { CORRECTING_REPEATS = 3 };

/* It has one of the three runners. Each stream has pages, or a slot, of its own. */
struct hg_rehearsal {
    hg_arena arena;
    hg_runner *runner;
    hg_forward *forward;
    hg_whisper *whisper;
    const hg_tensor *inputs;
    hg_run_size sizes[HG_PHASE_COUNT];
    hg_phase phase;
    bool is_filled, wants_all_rows;
    int32_t *tokens, *pages;
    int64_t streams, stream_pages;
    hg_piece *pieces;
    hg_whisper_piece *whisper_pieces;
};

static hg_status start_tokens(hg_rehearsal *self, hg_engine *engine, const hg_typical_request *request, hg_error *err) {
    const hg_model *model = engine->model;
    const bool is_whisper = model->whisper.frames;
    HG_TRY(hg_typical_sizes(model, request, self->sizes, err));
    const int64_t length = hg_max(self->sizes[HG_PHASE_PREFILL].rows, self->sizes[HG_PHASE_DECODE].past + 1);
    self->streams = hg_max(request->streams, 1);
    self->stream_pages = hg_pages_for(length);
    self->wants_all_rows = model->traits.kind == HG_SEQUENCES_ENCODER;
    const int64_t page_count = model->traits.kind == HG_SEQUENCES_DECODER ? self->streams * self->stream_pages : 0;
    self->tokens = hg_arena_array(&self->arena, length, sizeof *self->tokens, err);
    self->pages = hg_arena_array(&self->arena, page_count, sizeof *self->pages, err);
    self->pieces = hg_arena_array(&self->arena, self->streams, sizeof *self->pieces, err);
    self->whisper_pieces = hg_arena_array(&self->arena, self->streams, sizeof *self->whisper_pieces, err);
    if (!self->tokens || !self->pages || !self->pieces || !self->whisper_pieces) return HG_NO_MEMORY;
    for (int64_t i = 0; i < length; i++)
        self->tokens[i] = (int32_t)(i % hg_max(is_whisper ? model->whisper.token_count : model->traits.token_count, 1));
    for (int32_t i = 0; i < page_count; i++) self->pages[i] = i;
    if (page_count == 0) self->pages = NULL;
    if (is_whisper) {
        HG_TRY(hg_whisper_create(engine, self->streams, NULL, 0, &self->whisper, err));
        return hg_whisper_resize(self->whisper, self->streams, err);
    }
    HG_TRY(hg_forward_create(engine, page_count, length, &self->forward, err));
    return page_count ? hg_forward_resize(self->forward, page_count, err) : HG_OK;
}

hg_status hg_rehearsal_create(hg_engine *engine, const hg_typical_request *request, hg_memory_budget *budget,
                              hg_rehearsal **out, hg_error *err) {
    hg_arena arena = {.budget = budget};
    hg_rehearsal *self = *out = hg_arena_array(&arena, 1, sizeof *self, err);
    if (!self) return HG_NO_MEMORY;
    *self = (hg_rehearsal){arena, .inputs = request->inputs};
    return request->inputs ? hg_runner_create(engine, &self->runner, err) : start_tokens(self, engine, request, err);
}

void hg_rehearsal_destroy(hg_rehearsal *self) {
    if (!self) return;
    if (self->runner) hg_runner_destroy(self->runner);
    if (self->forward) hg_forward_destroy(self->forward);
    hg_whisper_destroy(self->whisper);
    hg_arena arena = self->arena;
    hg_arena_fini(&arena);
}

static hg_status run_tensors(hg_rehearsal *self, hg_error *err) {
    hg_arena outputs = {.budget = self->arena.budget};
    hg_job job = {.inputs = self->inputs, .arena = &outputs};
    hg_runner_run(self->runner, &(hg_job *){&job}, 1);
    hg_arena_fini(&outputs);
    return job.status == HG_OK ? HG_OK : hg_fail(err, job.status, "%s", job.error.text);
}

static hg_status run_tokens(hg_rehearsal *self, hg_phase phase, int64_t first_stream, hg_run_size size, hg_error *err) {
    const int32_t rows = (int32_t)size.rows, past = (int32_t)size.past, wanted = self->wants_all_rows ? rows : 1;
    for (int64_t i = 0, stream = first_stream; i < size.streams; i++, stream++) {
        const int32_t *pages = self->pages ? self->pages + stream * self->stream_pages : NULL;
        self->pieces[i] = (hg_piece){self->tokens + past, NULL, rows, past, pages, wanted, phase};
        self->whisper_pieces[i] = (hg_whisper_piece){stream, self->tokens + past, rows, past, .wanted_count = wanted};
    }
    hg_forward_result result;
    return self->whisper ? hg_whisper_decode(self->whisper, self->whisper_pieces, size.streams, &result, err)
                         : hg_forward_run(self->forward, self->pieces, size.streams, &result, err);
}

/* Silence takes as long as any other window. */
static hg_status encode(hg_rehearsal *self, int64_t stream, hg_error *err) {
    hg_forward_result result;
    return hg_whisper_encode(self->whisper, &(hg_whisper_window){.slot = stream}, &result, err);
}

static hg_status fill_caches(hg_rehearsal *self, hg_error *err) {
    const hg_run_size prompt = {.streams = 1, .rows = self->sizes[HG_PHASE_DECODE].past};
    for (int64_t stream = 0; stream < self->streams; stream++) {
        if (self->whisper) HG_TRY(encode(self, stream, err));
        if (prompt.rows > 0) HG_TRY(run_tokens(self, HG_PHASE_PREFILL, stream, prompt, err));
    }
    self->is_filled = true;
    return HG_OK;
}

hg_status hg_rehearsal_run(hg_rehearsal *self, hg_phase phase, uint64_t *elapsed_ns, hg_error *err) {
    if (phase == HG_PHASE_DECODE && !self->is_filled) HG_TRY(fill_caches(self, err));
    self->phase = phase;
    const uint64_t start_ns = hg_now_ns();
    const hg_status status = self->runner ? run_tensors(self, err)
                             : self->whisper && phase == HG_PHASE_PREFILL
                                 ? encode(self, 0, err)
                                 : run_tokens(self, phase, 0, self->sizes[phase], err);
    *elapsed_ns = hg_now_ns() - start_ns;
    return status;
}

hg_status hg_rehearsal_profile(hg_rehearsal *self, int repeats, hg_arena *arena, hg_step_report **reports,
                               size_t *count, hg_error *err) {
    const size_t streams = self->sizes[self->phase].streams;
    if (self->runner) return hg_runner_profile(self->runner, self->inputs, repeats, arena, reports, count, err);
    if (self->forward)
        return hg_forward_profile(self->forward, self->pieces, streams, repeats, arena, reports, count, err);
    return hg_whisper_profile(self->whisper, self->whisper_pieces, self->phase == HG_PHASE_DECODE ? streams : 0,
                              repeats, arena, reports, count, err);
}

static hg_status correct_phases(hg_rehearsal *self, hg_cost_table *host, const hg_engine *engine,
                                const hg_typical_request *request, hg_error *err) {
    hg_workload workload;
    HG_TRY(hg_workload_describe(engine->model, request, &self->arena, &workload, err));
    for (hg_phase phase = 0; phase < HG_PHASE_COUNT && workload.phases[phase].runs > 0; phase++) {
        uint64_t elapsed_ns;
        hg_step_report *reports;
        size_t count;
        HG_TRY(hg_rehearsal_run(self, phase, &elapsed_ns, err));
        HG_TRY(hg_rehearsal_profile(self, CORRECTING_REPEATS, &self->arena, &reports, &count, err));
        hg_costs_correct(host, &workload, phase, hg_engine_plan(engine), reports, count);
    }
    return HG_OK;
}

hg_status hg_rehearse_to_correct(hg_cost_table *host, hg_engine *engine, const hg_typical_request *request,
                                 hg_memory_budget *budget, hg_error *err) {
    hg_rehearsal *self;
    hg_status status = hg_rehearsal_create(engine, request, budget, &self, err);
    if (status == HG_OK) status = correct_phases(self, host, engine, request, err);
    hg_rehearsal_destroy(self);
    return status;
}
