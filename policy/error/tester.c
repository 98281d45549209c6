#include "policy/error/tester.h"

#include <math.h>
#include <stdlib.h>

#include "models/speech/trial.h"
#include "models/speech/whisper.h"
#include "policy/error/measures.h"

/* A piece's rows of logits are in memory at once. */
enum { PIECE_TOKENS = 64, MOST_TOKENS = HG_SAMPLE_PROMPT_TOKENS + HG_SAMPLE_NEW_TOKENS };

struct hg_reference {
    const hg_tensor *outputs;
    hg_score_row *rows;    /* for each token */
    const int32_t *tokens; /* Whisper's task, and its own transcript */
    size_t token_count, prompt_count;
};

struct hg_tester {
    const hg_subject *subject;
    hg_subject_kind kind;
    hg_arena arena;
    hg_runner *runner; /* one of these three is set */
    hg_forward *forward;
    hg_whisper *whisper;
    int32_t pages[MOST_TOKENS / HG_PAGE_TOKENS];
    size_t row_width;
    float *spare; /* a row */
    uint64_t busy_ns[HG_MAX_DEVICES];
};

static hg_status prepare(hg_tester *self, hg_engine *engine, hg_error *err) {
    const hg_subject *subject = self->subject;
    if (self->kind == HG_SUBJECT_TENSORS) return hg_runner_create(engine, &self->runner, err);
    if (self->kind == HG_SUBJECT_ENCODER)
        return hg_forward_create(engine, 0, (int64_t)subject->text->context_tokens, &self->forward, err);
    if (self->kind == HG_SUBJECT_WHISPER) {
        self->row_width = hg_model_whisper_traits(subject->model)->token_count;
        HG_TRY(hg_whisper_create(engine, 1, NULL, 0, &self->whisper, err));
        HG_TRY(hg_whisper_resize(self->whisper, 1, err));
    } else {
        self->row_width = subject->text->logit_count;
        for (size_t i = 0; i < HG_COUNT(self->pages); i++) self->pages[i] = (int32_t)i;
        HG_TRY(hg_forward_create(engine, HG_COUNT(self->pages), hg_min(MOST_TOKENS, subject->text->context_tokens),
                                 &self->forward, err));
    }
    self->spare = hg_arena_bytes(&self->arena, self->row_width * sizeof(float), err);
    return self->spare ? HG_OK : HG_NO_MEMORY;
}

hg_status hg_tester_create(const hg_subject *subject, hg_engine *engine, hg_tester **out, hg_error *err) {
    *out = NULL;
    hg_tester *self = calloc(1, sizeof *self);
    if (!self) return hg_fail(err, HG_NO_MEMORY, "out of memory for measuring a plan's error");
    self->subject = subject;
    self->kind = hg_subject_kind_of(subject);
    self->arena.budget = subject->memory;
    const hg_status status = prepare(self, engine, err);
    if (status == HG_OK)
        *out = self;
    else
        hg_tester_destroy(self);
    return status;
}

void hg_tester_destroy(hg_tester *tester) {
    if (!tester) return;
    hg_runner_destroy(tester->runner);
    hg_forward_destroy(tester->forward);
    hg_whisper_destroy(tester->whisper);
    hg_arena_fini(&tester->arena);
    free(tester);
}

void hg_tester_take_busy(hg_tester *tester, uint64_t busy_ns[HG_MAX_DEVICES]) {
    for (size_t device = 0; device < HG_MAX_DEVICES; device++) busy_ns[device] += tester->busy_ns[device];
    memset(tester->busy_ns, 0, sizeof tester->busy_ns);
}

size_t hg_reference_token_count(const hg_reference *reference) { return reference->token_count; }

static hg_status noted(hg_tester *self, hg_status status, const uint64_t *busy_ns) {
    for (size_t device = 0; device < HG_MAX_DEVICES; device++) self->busy_ns[device] += busy_ns[device];
    return status;
}

static size_t output_count(const hg_tester *self) {
    size_t count = 1;
    /* A CTC model's transcript comes from its first alone. */
    if (self->runner && !self->subject->speech) hg_model_outputs(self->subject->model, &count);
    return count;
}

/* An encoder's one output is its pooled vector. */
static hg_status run_whole(hg_tester *self, const hg_sample *sample, hg_arena *arena, const hg_tensor **out,
                           hg_error *err) {
    if (self->runner) {
        hg_job job = {.inputs = sample->inputs, .arena = arena};
        hg_runner_run(self->runner, &(hg_job *){&job}, 1);
        if (job.status != HG_OK) *err = job.error;
        *out = job.outputs;
        return noted(self, job.status, job.busy_ns);
    }
    const hg_pooling *pooling = self->subject->text->pooling;
    hg_tensor *vector = hg_arena_bytes(arena, sizeof *vector, err);
    float *values = hg_arena_array(arena, hg_pooling_width(pooling), sizeof *values, err);
    if (!vector || !values) return HG_NO_MEMORY;
    *vector = (hg_tensor){HG_F32, {1, {(int64_t)hg_pooling_width(pooling)}}, values};
    *out = vector;
    const hg_passage passage = {sample->tokens, sample->type_ids, sample->token_count, values};
    hg_forward_result result;
    return noted(self, hg_embed(self->forward, pooling, &passage, 1, &result, err), result.busy_ns);
}

static double worst_output(const hg_tester *self, const hg_tensor *exact, const hg_tensor *other) {
    const hg_subject *subject = self->subject;
    double worst = 0;
    for (size_t i = 0; i < output_count(self); i++) {
        /* A label beside its scores says no more than they do. */
        if (subject->measure != HG_MEASURE_L2 && !hg_type_is_float(exact[i].type)) continue;
        const bool is_softmax = self->runner && strcmp(hg_model_output_operation(subject->model, i), "Softmax") == 0;
        worst = fmax(worst, hg_measure_tensors(subject->measure, is_softmax, &exact[i], &other[i]));
    }
    return worst;
}

static hg_status run_piece(hg_tester *self, const int32_t *tokens, size_t first, size_t count, hg_phase phase,
                           float **rows, hg_error *err) {
    const hg_piece piece = {tokens + first,       .count = (int32_t)count,        .first_position = (int32_t)first,
                            .pages = self->pages, .wanted_count = (int32_t)count, .phase = phase};
    const hg_whisper_piece heard = {0, piece.tokens, piece.count, piece.first_position, piece.count, NULL};
    hg_forward_result result;
    const hg_status status = self->whisper ? hg_whisper_decode(self->whisper, &heard, 1, &result, err)
                                           : hg_forward_run(self->forward, &piece, 1, &result, err);
    *rows = result.rows;
    return noted(self, status, result.busy_ns);
}

static hg_status make_room(hg_tester *self, const hg_sample *sample, hg_error *err) {
    if (self->forward) return hg_forward_resize(self->forward, hg_divide_up(sample->token_count, HG_PAGE_TOKENS), err);
    hg_forward_result result;
    const hg_whisper_window window = {.samples = sample->audio, .count = sample->audio_count};
    return noted(self, hg_whisper_encode(self->whisper, &window, &result, err), result.busy_ns);
}

static hg_status transcribe(hg_tester *self, hg_arena *arena, hg_reference *reference, hg_error *err) {
    const hg_speech_model *speech = self->subject->speech;
    const size_t most = hg_min(hg_model_whisper_traits(self->subject->model)->max_positions, HG_SAMPLE_NEW_TOKENS);
    int32_t *tokens = hg_arena_array(arena, HG_SAMPLE_NEW_TOKENS, sizeof *tokens, err);
    if (!tokens) return HG_NO_MEMORY;
    float *rows;
    tokens[0] = hg_whisper_start_token(speech);
    HG_TRY(run_piece(self, tokens, 0, 1, HG_PHASE_PREFILL, &rows, err));
    size_t count = reference->prompt_count = hg_whisper_task_tokens(speech, rows, tokens);
    if (count > most) return hg_fail(err, HG_UNSUPPORTED, "the model has no room for a transcript");
    HG_TRY(run_piece(self, tokens, 0, count, HG_PHASE_PREFILL, &rows, err));
    for (rows += (count - 1) * self->row_width; count < most; count++) {
        tokens[count] = hg_whisper_next_token(speech, count - reference->prompt_count, rows);
        if (tokens[count] < 0) break;
        HG_TRY(run_piece(self, tokens, count, 1, HG_PHASE_DECODE, &rows, err));
    }
    reference->tokens = tokens;
    reference->token_count = count;
    return HG_OK;
}

/* With an arena it keeps the rows in the reference, and otherwise compares with them. Whisper's few prompt tokens are
 * no part of their own. */
static hg_status run_tokens(hg_tester *self, const hg_sample *sample, const hg_reference *reference, hg_arena *arena,
                            hg_deviation *out, hg_error *err) {
    const int32_t *tokens = self->whisper ? reference->tokens : sample->tokens;
    const size_t count = self->whisper ? reference->token_count : sample->token_count;
    const size_t prompt_count = self->whisper ? reference->prompt_count : sample->prompt_count;
    for (size_t first = 0, end; first < count; first = end) {
        const bool is_prompt = first < prompt_count;
        const hg_part part = is_prompt || self->whisper ? HG_PART_FIRST : HG_PART_GENERATED;
        const size_t part_count = self->whisper ? count : is_prompt ? prompt_count : count - prompt_count;
        end = hg_min(first + PIECE_TOKENS, is_prompt ? prompt_count : count);
        float *row;
        HG_TRY(run_piece(self, tokens, first, end - first, is_prompt ? HG_PHASE_PREFILL : HG_PHASE_DECODE, &row, err));
        out->has[part] = true;
        for (hg_score_row *kept = reference->rows + first; kept < reference->rows + end; kept++) {
            if (arena)
                HG_TRY(hg_score_row_keep(row, self->row_width, self->spare, arena, kept, err));
            else
                out->errors[part] +=
                    hg_score_row_divergence(kept, row, self->row_width, self->spare) / (double)part_count;
            row += self->row_width;
        }
    }
    return HG_OK;
}

hg_status hg_tester_record(hg_tester *self, const hg_sample *sample, hg_arena *arena, const hg_reference **out,
                           hg_error *err) {
    hg_reference *reference = hg_arena_array(arena, 1, sizeof *reference, err);
    *out = reference;
    if (!reference) return HG_NO_MEMORY;
    if (!self->row_width) {
        HG_TRY(run_whole(self, sample, arena, &reference->outputs, err));
        if (isfinite(worst_output(self, reference->outputs, reference->outputs))) return HG_OK;
        return hg_fail(err, HG_INVALID, "the model's f32 answer to it is not a number");
    }
    HG_TRY(make_room(self, sample, err));
    if (self->whisper) HG_TRY(transcribe(self, arena, reference, err));
    reference->rows = hg_arena_array(arena, sample->token_count + reference->token_count, sizeof(hg_score_row), err);
    if (!reference->rows) return HG_NO_MEMORY;
    return run_tokens(self, sample, reference, arena, &(hg_deviation){0}, err);
}

hg_status hg_tester_compare(hg_tester *self, const hg_sample *sample, const hg_reference *reference, hg_deviation *out,
                            hg_error *err) {
    *out = (hg_deviation){.has[HG_PART_FIRST] = true};
    hg_status status;
    if (self->row_width) {
        status = make_room(self, sample, err);
        if (status == HG_OK) status = run_tokens(self, sample, reference, NULL, out, err);
    } else {
        hg_arena scratch = {.budget = self->arena.budget};
        const hg_tensor *outputs;
        status = run_whole(self, sample, &scratch, &outputs, err);
        if (status == HG_OK) out->errors[HG_PART_FIRST] = worst_output(self, reference->outputs, outputs);
        hg_arena_fini(&scratch);
    }
    if (status != HG_INVALID) return status;
    out->errors[HG_PART_FIRST] = INFINITY;
    return HG_OK;
}
