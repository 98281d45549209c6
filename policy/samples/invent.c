/* Samples for a text model that was given none. */
#include "models/text/generate/generator.h"
#include "models/text/tokenizer/characters.h"
#include "policy/samples/parts.h"

enum { WRITTEN_AT_ONCE = 16, STEP_TOKENS = 256, LEAST_ANSWER_TOKENS = 48 };

/* A reranker sees each question with its own passage, and with another. Any other encoder sees them one by one. */
static hg_status take_stock(hg_intake *intake, hg_error *err) {
    const hg_text_model *text = intake->subject->text;
    const bool takes_pairs = text->kind == HG_SEQUENCES_CLASSIFIER && hg_pooling_width(text->pooling) == 1;
    for (size_t i = 0; i < HG_STOCK_TEXTS; i++) {
        const hg_span question = hg_span_of(hg_stock_texts[i].question),
                      passage = hg_span_of(hg_stock_texts[i].passage);
        if (takes_pairs) {
            HG_TRY(hg_intake_passage(intake, question, passage, err));
            HG_TRY(hg_intake_passage(intake, question, hg_span_of(hg_stock_texts[i ^ 1].passage), err));
        } else {
            HG_TRY(hg_intake_passage(intake, question, (hg_span){0}, err));
            HG_TRY(hg_intake_passage(intake, passage, (hg_span){0}, err));
        }
    }
    return HG_OK;
}

typedef struct {
    int32_t ids[HG_PASSAGE_TOKENS];
    size_t count;
} writing;

static bool note_token(hg_sequence *sequence, const hg_token_event *event) {
    writing *text = sequence->context;
    text->ids[text->count++] = event->id;
    return true;
}

/* Every fourth is an answer in a chat, if the model has those. The others go on from the start of a passage: text that
 * a model did not expect shows more of its error. */
static hg_status encode_opening(const hg_text_model *text, size_t index, hg_arena *arena, hg_encoding *out,
                                hg_error *err) {
    const hg_stock_text *stock = &hg_stock_texts[index];
    const size_t most = hg_min(text->context_tokens, HG_PASSAGE_TOKENS) / 2;
    if (text->chat && index % 4 == 0) {
        json_t *messages = json_pack("[{ssss}]", "role", "user", "content", stock->question);
        const hg_status status = hg_encode_messages(text, messages, arena, out, err);
        json_decref(messages);
        if (status == HG_NO_MEMORY || (status == HG_OK && out->count && out->count <= most)) return status;
    }
    const hg_encode_request request = {hg_span_of(stock->passage), .truncate_to = hg_max(most, 1)};
    return hg_tokenizer_encode(text->tokenizer, &request, arena, out, err);
}

static hg_status prepare(const hg_text_model *text, hg_text_job *job, hg_arena *arena, hg_error *err) {
    writing *written = hg_arena_array(arena, job->count, sizeof *written, err);
    job->sequences = hg_arena_array(arena, job->count, sizeof *job->sequences, err);
    if (!written || !job->sequences) return HG_NO_MEMORY;
    for (size_t i = 0; i < job->count; i++) {
        hg_encoding opening;
        HG_TRY(encode_opening(text, i, arena, &opening, err));
        bool is_known = opening.count > 0;
        for (size_t at = 0; at < opening.count; at++) is_known &= (size_t)opening.ids[at] < text->token_count;
        if (!is_known) return hg_fail(err, HG_UNSUPPORTED, "the tokenizer gives ids that the model lacks");
        const size_t room = hg_max(hg_min(text->context_tokens, HG_PASSAGE_TOKENS) - (int64_t)opening.count, 0);
        job->sequences[i] =
            (hg_sequence){opening.ids,
                          opening.count,
                          room,
                          hg_min(room, LEAST_ANSWER_TOKENS),
                          .sampling = {.temperature = 1, .top_p = 1, .repetition_penalty = 1, .seed = i},
                          .on_token = note_token,
                          .context = &written[i]};
    }
    return HG_OK;
}

static hg_status run_job(hg_generator *generator, hg_text_job *job, hg_progress_listener *on_progress, void *context,
                         hg_error *err) {
    while (job->finished_count < job->count) {
        hg_forward_result run;
        HG_TRY(hg_generator_step(generator, &run, err));
        if (job->status != HG_OK) return hg_fail(err, job->status, "%s", job->error.text);
        double done = 0;
        for (const hg_sequence *each = job->sequences; each < job->sequences + job->count; each++)
            done += each->finish ? 1 : (double)each->generated_count / (double)hg_max(each->max_tokens, 1);
        if (!on_progress(context, "writing samples", done / (double)job->count, run.busy_ns))
            return hg_fail(err, HG_BUSY, "planning was cancelled");
    }
    return HG_OK;
}

static hg_status write_texts(hg_intake *intake, hg_engine *exact, hg_progress_listener *on_progress, void *context,
                             hg_error *err) {
    const hg_subject *subject = intake->subject;
    hg_text_job job = {.count = HG_STOCK_TEXTS, .budget = subject->memory};
    HG_TRY(prepare(subject->text, &job, &intake->scratch, err));
    const hg_generator_limits limits = {WRITTEN_AT_ONCE * HG_PASSAGE_TOKENS / HG_PAGE_TOKENS, WRITTEN_AT_ONCE,
                                        STEP_TOKENS};
    hg_generator *generator;
    HG_TRY(hg_generator_create(exact, subject->text, limits, subject->memory, &generator, err));
    hg_generator_add(generator, &job);
    const hg_status status = run_job(generator, &job, on_progress, context, err);
    hg_generator_remove(generator, &job);
    hg_text_job_fini(&job);
    hg_generator_destroy(generator);
    HG_TRY(status);
    for (const hg_sequence *each = job.sequences; each < job.sequences + job.count; each++) {
        const writing *written = each->context;
        hg_sample *sample;
        HG_TRY(hg_sample_from_generation(subject, each->prompt, each->prompt_count, written->ids, written->count,
                                         &sample, err));
        hg_intake_add(intake, sample);
    }
    return HG_OK;
}

hg_status hg_samples_invent(const hg_subject *subject, hg_engine *exact, hg_progress_listener *on_progress,
                            void *context, hg_sample_set *set, hg_error *err) {
    if (!subject->text) return HG_OK;
    hg_intake intake = {subject, set, {.budget = subject->memory}, .wanted = HG_MAX_SAMPLES};
    const hg_status status = subject->text->kind == HG_SEQUENCES_DECODER
                                 ? write_texts(&intake, exact, on_progress, context, err)
                                 : take_stock(&intake, err);
    hg_arena_fini(&intake.scratch);
    return status;
}
