#include "models/text/generate/continuation.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static void digest_page(hg_continuation *continuation, size_t page) {
    continuation->digests[page + 1] =
        hg_digest_page(&continuation->digests[page], continuation->tokens + page * HG_PAGE_TOKENS);
}

static hg_status make_matcher(hg_continuation *continuation, const hg_text_model *text, hg_error *err) {
    const hg_token_index *index;
    HG_TRY(hg_text_model_token_index(text, &index, err));
    return hg_matcher_create(continuation->sequence->grammar, index, continuation->job->budget, &continuation->matcher,
                             err);
}

hg_status hg_continuation_create(hg_text_job *job, hg_sequence *sequence, const hg_text_model *text,
                                 hg_continuation **out, hg_error *err) {
    size_t tokens = sequence->prompt_count + sequence->max_tokens, pages = tokens / HG_PAGE_TOKENS + 1;
    size_t bytes = sizeof(hg_continuation) + pages * sizeof(hg_digest) + (pages + tokens) * sizeof(int32_t);
    HG_TRY(hg_memory_reserve(job->budget, bytes, err));
    hg_continuation *continuation = malloc(bytes);
    if (!continuation) {
        hg_memory_release(job->budget, bytes);
        return hg_fail(err, HG_NO_MEMORY, "no memory for a sequence of %zu tokens", tokens);
    }
    *continuation = (hg_continuation){.job = job,
                                      .sequence = sequence,
                                      .held_bytes = bytes,
                                      .token_count = sequence->prompt_count,
                                      .next_row = sequence->scores_prompt ? 0 : sequence->prompt_count - 1,
                                      .digests = (hg_digest *)(continuation + 1)};
    continuation->pages = (int32_t *)(continuation->digests + pages);
    continuation->tokens =
        memcpy(continuation->pages + pages, sequence->prompt, sequence->prompt_count * sizeof(int32_t));
    continuation->digests[0] = hg_digest_scope(job->scope);
    for (size_t page = 0; page < sequence->prompt_count / HG_PAGE_TOKENS; page++) digest_page(continuation, page);

    hg_status status = sequence->grammar ? make_matcher(continuation, text, err) : HG_OK;
    if (status == HG_OK)
        *out = continuation;
    else
        hg_continuation_destroy(continuation);
    return status;
}

void hg_continuation_destroy(hg_continuation *continuation) {
    hg_matcher_destroy(continuation->matcher);
    hg_memory_release(continuation->job->budget, continuation->held_bytes);
    free(continuation);
}

static bool is_end_token(const hg_text_model *text, int32_t id) {
    for (size_t i = 0; i < text->end_token_count; i++)
        if (text->end_tokens[i] == id) return true;
    return false;
}

/* A grammar knows nothing of end tokens, which may come only where its text is complete. */
static hg_status forbid_tokens(hg_continuation *continuation, const hg_text_model *text, float *logits, hg_error *err) {
    const hg_sequence *sequence = continuation->sequence;
    bool may_end = sequence->generated_count >= sequence->min_tokens &&
                   (!continuation->matcher || hg_matcher_is_complete(continuation->matcher));
    float ends[HG_MAX_END_TOKENS];
    for (size_t i = 0; i < text->end_token_count; i++) ends[i] = may_end ? logits[text->end_tokens[i]] : -INFINITY;
    if (continuation->matcher) HG_TRY(hg_matcher_mask(continuation->matcher, logits, text->logit_count, err));
    for (size_t i = 0; i < text->end_token_count; i++) logits[text->end_tokens[i]] = ends[i];
    /* A model may pad its logits out past its tokenizer. */
    for (size_t id = text->drawable_count; id < text->logit_count; id++) logits[id] = -INFINITY;
    return HG_OK;
}

static hg_status end_without_token(hg_continuation *continuation, const float *logits, size_t count, hg_error *err) {
    if (isnan(hg_logits_largest(logits, count)))
        return hg_fail(err, HG_DEVICE, "the model gave logits that are not numbers, after %zu tokens",
                       continuation->token_count);
    if (!continuation->matcher || !hg_matcher_is_complete(continuation->matcher))
        return hg_fail(err, HG_INVALID, "after %zu tokens, none of the model's tokens may come next",
                       continuation->sequence->generated_count);
    continuation->sequence->finish = HG_FINISH_END_TOKEN;
    return HG_OK;
}

static hg_status draw(hg_continuation *continuation, const hg_text_model *text, hg_sampler *sampler, float *logits,
                      hg_token_event *event, hg_error *err) {
    hg_sequence *sequence = continuation->sequence;
    hg_sampler_adjust(sampler, &sequence->sampling, continuation->tokens, sequence->prompt_count,
                      continuation->token_count, logits);
    HG_TRY(forbid_tokens(continuation, text, logits, err));
    event->id = hg_sampler_draw(sampler, &sequence->sampling, sequence->generated_count, logits);
    if (event->id < 0) return end_without_token(continuation, logits, text->logit_count, err);
    bool is_end = is_end_token(text, event->id);
    if (continuation->matcher && !is_end) HG_TRY(hg_matcher_accept(continuation->matcher, event->id, err));
    event->is_end = is_end && !sequence->ignores_end;
    sequence->generated_count++;
    continuation->tokens[continuation->token_count++] = event->id;
    if (continuation->token_count % HG_PAGE_TOKENS == 0)
        digest_page(continuation, continuation->token_count / HG_PAGE_TOKENS - 1);
    return HG_OK;
}

hg_status hg_continuation_use_row(hg_continuation *continuation, const hg_text_model *text, hg_sampler *sampler,
                                  float *logits, float *copy, hg_error *err) {
    hg_sequence *sequence = continuation->sequence;
    hg_token_event event = {.is_prompt = ++continuation->next_row < sequence->prompt_count};
    if (event.is_prompt) {
        event.id = continuation->tokens[continuation->next_row];
    } else {
        float *changed = sequence->wants_logprobs ? memcpy(copy, logits, text->logit_count * sizeof *logits) : logits;
        HG_TRY(draw(continuation, text, sampler, changed, &event, err));
        if (event.id < 0) return HG_OK;
        size_t place = continuation->next_row - sequence->prompt_count;
        if (place < sequence->kept_capacity) sequence->kept_tokens[place] = event.id;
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
    else if (continuation->next_row + 1 == sequence->prompt_count + sequence->max_tokens)
        sequence->finish = HG_FINISH_LENGTH;
    return HG_OK;
}
