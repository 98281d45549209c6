#include "models/text/generate/progress.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static void digest_page(hg_progress *progress, size_t page) {
    progress->digests[page + 1] = hg_digest_page(&progress->digests[page], progress->tokens + page * HG_PAGE_TOKENS);
}

static hg_status make_matcher(hg_progress *progress, const hg_text_model *text, hg_error *err) {
    const hg_token_index *index;
    HG_TRY(hg_text_model_token_index(text, &index, err));
    return hg_matcher_create(progress->sequence->grammar, index, progress->generation->budget, &progress->matcher, err);
}

hg_status hg_progress_create(hg_generation *generation, hg_sequence *sequence, const hg_text_model *text,
                             hg_progress **out, hg_error *err) {
    size_t tokens = sequence->prompt_count + sequence->max_tokens, pages = tokens / HG_PAGE_TOKENS + 1;
    size_t bytes = sizeof(hg_progress) + pages * sizeof(hg_digest) + (pages + tokens) * sizeof(int32_t);
    HG_TRY(hg_memory_reserve(generation->budget, bytes, err));
    hg_progress *progress = malloc(bytes);
    if (!progress) {
        hg_memory_release(generation->budget, bytes);
        return hg_fail(err, HG_NO_MEMORY, "no memory for a sequence of %zu tokens", tokens);
    }
    *progress = (hg_progress){.generation = generation,
                              .sequence = sequence,
                              .held_bytes = bytes,
                              .token_count = sequence->prompt_count,
                              .next_row = sequence->scores_prompt ? 0 : sequence->prompt_count - 1,
                              .digests = (hg_digest *)(progress + 1)};
    progress->pages = (int32_t *)(progress->digests + pages);
    progress->tokens = memcpy(progress->pages + pages, sequence->prompt, sequence->prompt_count * sizeof(int32_t));
    progress->digests[0] = hg_digest_scope(generation->scope);
    for (size_t page = 0; page < sequence->prompt_count / HG_PAGE_TOKENS; page++) digest_page(progress, page);

    hg_status status = sequence->grammar ? make_matcher(progress, text, err) : HG_OK;
    if (status == HG_OK)
        *out = progress;
    else
        hg_progress_destroy(progress);
    return status;
}

void hg_progress_destroy(hg_progress *progress) {
    hg_matcher_destroy(progress->matcher);
    hg_memory_release(progress->generation->budget, progress->held_bytes);
    free(progress);
}

static bool is_end_token(const hg_text_model *text, int32_t id) {
    for (size_t i = 0; i < text->end_token_count; i++)
        if (text->end_tokens[i] == id) return true;
    return false;
}

/* A grammar knows nothing of end tokens, which may come only where its text is complete. */
static hg_status forbid_tokens(hg_progress *progress, const hg_text_model *text, float *logits, hg_error *err) {
    const hg_sequence *sequence = progress->sequence;
    bool may_end = sequence->generated_count >= sequence->min_tokens &&
                   (!progress->matcher || hg_matcher_is_complete(progress->matcher));
    float ends[HG_MAX_END_TOKENS];
    for (size_t i = 0; i < text->end_token_count; i++) ends[i] = may_end ? logits[text->end_tokens[i]] : -INFINITY;
    if (progress->matcher) HG_TRY(hg_matcher_mask(progress->matcher, logits, text->logit_count, err));
    for (size_t i = 0; i < text->end_token_count; i++) logits[text->end_tokens[i]] = ends[i];
    /* A model may pad its logits out past its tokenizer. */
    for (size_t id = text->drawable_count; id < text->logit_count; id++) logits[id] = -INFINITY;
    return HG_OK;
}

static hg_status end_without_token(hg_progress *progress, const float *logits, size_t count, hg_error *err) {
    if (isnan(hg_logits_largest(logits, count)))
        return hg_fail(err, HG_DEVICE, "the model gave logits that are not numbers, after %zu tokens",
                       progress->token_count);
    if (!progress->matcher || !hg_matcher_is_complete(progress->matcher))
        return hg_fail(err, HG_INVALID, "after %zu tokens, none of the model's tokens may come next",
                       progress->sequence->generated_count);
    progress->sequence->finish = HG_FINISH_END_TOKEN;
    return HG_OK;
}

static hg_status draw(hg_progress *progress, const hg_text_model *text, hg_sampler *sampler, float *logits,
                      hg_token_event *event, hg_error *err) {
    hg_sequence *sequence = progress->sequence;
    hg_sampler_adjust(sampler, &sequence->sampling, progress->tokens, sequence->prompt_count, progress->token_count,
                      logits);
    HG_TRY(forbid_tokens(progress, text, logits, err));
    event->id = hg_sampler_draw(sampler, &sequence->sampling, sequence->generated_count, logits);
    if (event->id < 0) return end_without_token(progress, logits, text->logit_count, err);
    bool is_end = is_end_token(text, event->id);
    if (progress->matcher && !is_end) HG_TRY(hg_matcher_accept(progress->matcher, event->id, err));
    event->is_end = is_end && !sequence->ignores_end;
    sequence->generated_count++;
    progress->tokens[progress->token_count++] = event->id;
    if (progress->token_count % HG_PAGE_TOKENS == 0) digest_page(progress, progress->token_count / HG_PAGE_TOKENS - 1);
    return HG_OK;
}

hg_status hg_progress_use_row(hg_progress *progress, const hg_text_model *text, hg_sampler *sampler, float *logits,
                              float *copy, hg_error *err) {
    hg_sequence *sequence = progress->sequence;
    hg_token_event event = {.is_prompt = ++progress->next_row < sequence->prompt_count};
    if (event.is_prompt) {
        event.id = progress->tokens[progress->next_row];
    } else {
        float *changed = sequence->wants_logprobs ? memcpy(copy, logits, text->logit_count * sizeof *logits) : logits;
        HG_TRY(draw(progress, text, sampler, changed, &event, err));
        if (event.id < 0) return HG_OK;
    }
    hg_token_value top[HG_MAX_TOP_LOGPROBS];
    if (event.is_prompt || sequence->wants_logprobs) {
        event.top_count = sequence->top_count;
        hg_sampler_score(sampler, logits, &event, top);
    }
    bool goes_on = sequence->on_token(sequence, &event);
    if (event.is_end)
        sequence->finish = HG_FINISH_END_TOKEN;
    else if (!goes_on)
        sequence->finish = HG_FINISH_STOPPED;
    else if (progress->next_row + 1 == sequence->prompt_count + sequence->max_tokens)
        sequence->finish = HG_FINISH_LENGTH;
    return HG_OK;
}
