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

static hg_status start_tokens(hg_rehearsal *rehearsal, hg_engine *engine, const hg_typical_request *request,
                              hg_error *err) {
    const hg_model *model = engine->model;
    const bool is_whisper = model->whisper.frames;
    HG_TRY(hg_typical_sizes(model, request, rehearsal->sizes, err));
    const int64_t length = hg_max(rehearsal->sizes[HG_PHASE_PREFILL].rows, rehearsal->sizes[HG_PHASE_DECODE].past + 1);
    rehearsal->streams = hg_max(request->streams, 1);
    rehearsal->stream_pages = hg_pages_for(length);
    rehearsal->wants_all_rows = model->traits.kind == HG_SEQUENCES_ENCODER;
    const int64_t page_count =
        model->traits.kind == HG_SEQUENCES_DECODER ? rehearsal->streams * rehearsal->stream_pages : 0;
    rehearsal->tokens = hg_arena_array(&rehearsal->arena, length, sizeof *rehearsal->tokens, err);
    rehearsal->pages = hg_arena_array(&rehearsal->arena, page_count, sizeof *rehearsal->pages, err);
    rehearsal->pieces = hg_arena_array(&rehearsal->arena, rehearsal->streams, sizeof *rehearsal->pieces, err);
    rehearsal->whisper_pieces =
        hg_arena_array(&rehearsal->arena, rehearsal->streams, sizeof *rehearsal->whisper_pieces, err);
    if (!rehearsal->tokens || !rehearsal->pages || !rehearsal->pieces || !rehearsal->whisper_pieces)
        return HG_NO_MEMORY;
    for (int64_t i = 0; i < length; i++)
        rehearsal->tokens[i] =
            (int32_t)(i % hg_max(is_whisper ? model->whisper.token_count : model->traits.token_count, 1));
    for (int32_t i = 0; i < page_count; i++) rehearsal->pages[i] = i;
    if (page_count == 0) rehearsal->pages = NULL;
    if (is_whisper) {
        HG_TRY(hg_whisper_create(engine, rehearsal->streams, NULL, 0, &rehearsal->whisper, err));
        return hg_whisper_resize(rehearsal->whisper, rehearsal->streams, err);
    }
    HG_TRY(hg_forward_create(engine, page_count, length, &rehearsal->forward, err));
    return page_count ? hg_forward_resize(rehearsal->forward, page_count, err) : HG_OK;
}

hg_status hg_rehearsal_create(hg_engine *engine, const hg_typical_request *request, hg_memory_budget *budget,
                              hg_rehearsal **out, hg_error *err) {
    hg_arena arena = {.budget = budget};
    hg_rehearsal *rehearsal = *out = hg_arena_array(&arena, 1, sizeof *rehearsal, err);
    if (!rehearsal) return HG_NO_MEMORY;
    *rehearsal = (hg_rehearsal){arena, .inputs = request->inputs};
    return request->inputs ? hg_runner_create(engine, &rehearsal->runner, err)
                           : start_tokens(rehearsal, engine, request, err);
}

void hg_rehearsal_destroy(hg_rehearsal *rehearsal) {
    if (!rehearsal) return;
    if (rehearsal->runner) hg_runner_destroy(rehearsal->runner);
    if (rehearsal->forward) hg_forward_destroy(rehearsal->forward);
    hg_whisper_destroy(rehearsal->whisper);
    hg_arena arena = rehearsal->arena;
    hg_arena_fini(&arena);
}

static hg_status run_tensors(hg_rehearsal *rehearsal, hg_error *err) {
    hg_arena outputs = {.budget = rehearsal->arena.budget};
    hg_job job = {.inputs = rehearsal->inputs, .arena = &outputs};
    hg_runner_run(rehearsal->runner, &(hg_job *){&job}, 1);
    hg_arena_fini(&outputs);
    return job.status == HG_OK ? HG_OK : hg_fail(err, job.status, "%s", job.error.text);
}

static hg_status run_tokens(hg_rehearsal *rehearsal, hg_phase phase, int64_t first_stream, hg_run_size size,
                            hg_error *err) {
    const int32_t rows = (int32_t)size.rows, past = (int32_t)size.past, wanted = rehearsal->wants_all_rows ? rows : 1;
    for (int64_t i = 0, stream = first_stream; i < size.streams; i++, stream++) {
        const int32_t *pages = rehearsal->pages ? rehearsal->pages + stream * rehearsal->stream_pages : NULL;
        rehearsal->pieces[i] = (hg_piece){rehearsal->tokens + past, NULL, rows, past, pages, wanted, phase};
        rehearsal->whisper_pieces[i] =
            (hg_whisper_piece){stream, rehearsal->tokens + past, rows, past, .wanted_count = wanted};
    }
    hg_forward_result result;
    return rehearsal->whisper
               ? hg_whisper_decode(rehearsal->whisper, rehearsal->whisper_pieces, size.streams, &result, err)
               : hg_forward_run(rehearsal->forward, rehearsal->pieces, size.streams, &result, err);
}

/* Silence takes as long as any other window. */
static hg_status encode(hg_rehearsal *rehearsal, int64_t stream, hg_error *err) {
    hg_forward_result result;
    return hg_whisper_encode(rehearsal->whisper, &(hg_whisper_window){.slot = stream}, &result, err);
}

static hg_status fill_caches(hg_rehearsal *rehearsal, hg_error *err) {
    const hg_run_size prompt = {.streams = 1, .rows = rehearsal->sizes[HG_PHASE_DECODE].past};
    for (int64_t stream = 0; stream < rehearsal->streams; stream++) {
        if (rehearsal->whisper) HG_TRY(encode(rehearsal, stream, err));
        if (prompt.rows > 0) HG_TRY(run_tokens(rehearsal, HG_PHASE_PREFILL, stream, prompt, err));
    }
    rehearsal->is_filled = true;
    return HG_OK;
}

hg_status hg_rehearsal_run(hg_rehearsal *rehearsal, hg_phase phase, uint64_t *elapsed_ns, hg_error *err) {
    if (phase == HG_PHASE_DECODE && !rehearsal->is_filled) HG_TRY(fill_caches(rehearsal, err));
    rehearsal->phase = phase;
    const uint64_t start_ns = hg_now_ns();
    const hg_status status = rehearsal->runner ? run_tensors(rehearsal, err)
                             : rehearsal->whisper && phase == HG_PHASE_PREFILL
                                 ? encode(rehearsal, 0, err)
                                 : run_tokens(rehearsal, phase, 0, rehearsal->sizes[phase], err);
    *elapsed_ns = hg_now_ns() - start_ns;
    return status;
}

hg_status hg_rehearsal_profile(hg_rehearsal *rehearsal, int repeats, hg_arena *arena, hg_step_report **reports,
                               size_t *count, hg_error *err) {
    const size_t streams = rehearsal->sizes[rehearsal->phase].streams;
    if (rehearsal->runner)
        return hg_runner_profile(rehearsal->runner, rehearsal->inputs, repeats, arena, reports, count, err);
    if (rehearsal->forward)
        return hg_forward_profile(rehearsal->forward, rehearsal->pieces, streams, repeats, arena, reports, count, err);
    return hg_whisper_profile(rehearsal->whisper, rehearsal->whisper_pieces,
                              rehearsal->phase == HG_PHASE_DECODE ? streams : 0, repeats, arena, reports, count, err);
}

static hg_status correct_phases(hg_rehearsal *rehearsal, hg_cost_table *host, const hg_engine *engine,
                                const hg_typical_request *request, hg_error *err) {
    hg_workload workload;
    HG_TRY(hg_workload_describe(engine->model, request, &rehearsal->arena, &workload, err));
    for (hg_phase phase = 0; phase < HG_PHASE_COUNT && workload.phases[phase].runs > 0; phase++) {
        uint64_t elapsed_ns;
        hg_step_report *reports;
        size_t count;
        HG_TRY(hg_rehearsal_run(rehearsal, phase, &elapsed_ns, err));
        HG_TRY(hg_rehearsal_profile(rehearsal, CORRECTING_REPEATS, &rehearsal->arena, &reports, &count, err));
        hg_costs_correct(host, &workload, phase, hg_engine_plan(engine), reports, count);
    }
    return HG_OK;
}

hg_status hg_rehearse_to_correct(hg_cost_table *host, hg_engine *engine, const hg_typical_request *request,
                                 hg_memory_budget *budget, hg_error *err) {
    hg_rehearsal *rehearsal;
    hg_typical_request runnable = *request;
    runnable.engine = engine;
    hg_status status = hg_rehearsal_create(engine, request, budget, &rehearsal, err);
    if (status == HG_OK) status = correct_phases(rehearsal, host, engine, &runnable, err);
    hg_rehearsal_destroy(rehearsal);
    return status;
}
