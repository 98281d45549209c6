/* POST /v1/completions */
#include "server/api/openai/envelope.h"
#include "server/api/openai/logprobs.h"
#include "server/api/openai/routes.h"

enum { DEFAULT_MAX_TOKENS = 16, MAX_ECHOED_ENTRIES = 1 << 22 };

/* A prompt as the start of its choices' text. */
typedef struct {
    hg_text text;
    size_t *offsets; /* of each token, in characters */
} echo;

/* A choice's whole answer, or in a stream what has not been sent. */
typedef struct {
    hg_text text;
    hg_logprob_columns logprobs;
    size_t scored_count; /* of the prompt's tokens */
    bool has_begun;
} answer;

typedef struct {
    hg_generation generation; /* first, so that a choice leads back here */
    echo *echoes;             /* one for each prompt, or NULL */
    answer *answers;
} completion;

static answer *answer_of(const hg_choice *choice) {
    return &((completion *)choice->generation)->answers[choice->index];
}

static void print_answer(hg_text *text, const hg_choice *choice) {
    const answer *so_far = answer_of(choice);
    hg_text_quote_bytes(text, ",\"text\":", so_far->text.data, so_far->text.bytes);
    hg_text_print(text, ",\"logprobs\":");
    if (choice->generation->settings.sequence.wants_logprobs)
        hg_logprob_columns_print(text, &so_far->logprobs);
    else
        hg_text_print(text, "null");
}

static void print_finished(hg_text *text, const hg_choice *choice) {
    print_answer(text, choice);
    hg_text_quote(text, ",\"finish_reason\":", hg_choice_was_cut_short(choice) ? "length" : "stop");
}

static const hg_envelope envelope = {"cmpl-", "text_completion", "text_completion", print_finished, print_finished};

static hg_status begin_with_echo(const hg_choice *choice, const echo *prompt) {
    answer *so_far = answer_of(choice);
    const hg_sequence *sequence = &choice->generation->call->request.sequences[choice->index];
    so_far->has_begun = true;
    hg_text_add(&so_far->text, prompt->text.data, prompt->text.bytes);
    if (!sequence->wants_logprobs) return HG_OK;
    const hg_token_event first = {.id = sequence->prompt[0]};
    return hg_logprob_columns_add(&so_far->logprobs, choice->decoder.tokenizer, &first, false, 0);
}

static hg_status listen(hg_choice *choice, const hg_token_event *token, size_t offset, hg_span text) {
    const hg_generation *generation = choice->generation;
    const echo *echoes = ((const completion *)generation)->echoes;
    const echo *prompt = echoes ? &echoes[choice->index / generation->settings.n] : NULL;
    answer *so_far = answer_of(choice);
    if (prompt && !so_far->has_begun) HG_TRY(begin_with_echo(choice, prompt));
    if (prompt && token && token->is_prompt) offset = prompt->offsets[++so_far->scored_count];
    /* An end token is listed too: lm-eval drops the last one unseen. */
    if (token && generation->settings.sequence.wants_logprobs)
        HG_TRY(hg_logprob_columns_add(&so_far->logprobs, choice->decoder.tokenizer, token, true, offset));
    hg_text_add(&so_far->text, text.data, text.bytes);
    HG_TRY(hg_text_status(&so_far->text));
    if (!generation->call->is_streamed) return HG_OK;
    if (!token) {
        hg_envelope_finish_choice(&envelope, choice);
    } else if (so_far->text.bytes && !token->is_prompt) {
        hg_text *chunk = hg_envelope_open_chunk(&envelope, choice);
        print_answer(chunk, choice);
        hg_text_print(chunk, ",\"finish_reason\":null");
        hg_envelope_close_chunk(choice);
        so_far->text.bytes = 0;
        hg_logprob_columns_clear(&so_far->logprobs);
    }
    return HG_OK;
}

/* A special token that a text does not have at its place was added by the tokenizer. */
static bool is_shown(const hg_prompt *prompt, const hg_tokenizer *tokenizer, int32_t id, size_t at) {
    const hg_span spelling = hg_tokenizer_bytes(tokenizer, id), text = prompt->text;
    if (!spelling.data || !text.data || !hg_tokenizer_is_special(tokenizer, id)) return spelling.data != NULL;
    return at + spelling.bytes <= text.bytes && memcmp(text.data + at, spelling.data, spelling.bytes) == 0;
}

/* A text is echoed as it came, whatever the tokenizer makes of it. Ids may end inside a character, so the choices go on
 * with the same decoder. */
static hg_status make_echo(hg_openai_call *call, const hg_prompt *prompt, echo *out, hg_choice *choices, size_t count) {
    hg_token_stream decoder = {.tokenizer = call->served->text->tokenizer};
    const size_t given_count = prompt->text.data ? hg_count_characters(prompt->text) : INT64_MAX;
    *out = (echo){hg_openai_text(call), hg_openai_allocate(call, prompt->count, sizeof *out->offsets)};
    if (!out->offsets || !hg_text_reserve(&out->text, 0)) return HG_NO_MEMORY;
    size_t character_count = 0;
    for (size_t i = 0; i < prompt->count; i++) {
        const size_t at = out->text.bytes;
        out->offsets[i] = hg_min(character_count, given_count);
        if (!is_shown(prompt, decoder.tokenizer, prompt->ids[i], at)) continue;
        HG_TRY(hg_token_stream_push(&decoder, prompt->ids[i], &out->text));
        character_count += hg_count_characters((hg_span){out->text.data + at, out->text.bytes - at});
    }
    if (prompt->text.data) {
        out->text.bytes = 0;
        hg_text_add(&out->text, prompt->text.data, prompt->text.bytes);
    }
    decoder.is_continuation = true;
    for (size_t i = 0; i < count; i++) {
        choices[i].decoder = decoder;
        choices[i].character_count = prompt->text.data ? given_count : character_count;
    }
    return hg_text_status(&out->text);
}

/* An echo costs little to compute, so only this bounds the reply. */
static hg_status check_echo_size(const hg_generation *generation) {
    const hg_request *request = &generation->call->request;
    size_t entry_count = 0;
    for (size_t i = 0; i < request->sequence_count; i++)
        entry_count += request->sequences[i].prompt_count * (1 + request->sequences[i].top_count);
    if (entry_count <= MAX_ECHOED_ENTRIES) return HG_OK;
    return hg_openai_refuse(&generation->call->fault, "invalid_value", "echo",
                            "the prompts' tokens, times \"n\", times one more than \"logprobs\", make %zu entries to "
                            "echo, but the limit is %d",
                            entry_count, MAX_ECHOED_ENTRIES);
}

static hg_status prepare_answers(completion *state, const hg_prompt *prompts, size_t prompt_count, bool echoes) {
    hg_generation *generation = &state->generation;
    hg_openai_call *call = generation->call;
    const hg_text empty = hg_openai_text(call);
    const size_t n = generation->settings.n;
    state->answers = hg_openai_allocate(call, generation->choice_count, sizeof *state->answers);
    if (!state->answers) return HG_NO_MEMORY;
    for (size_t i = 0; i < generation->choice_count; i++)
        state->answers[i] = (answer){.text = empty, .logprobs = {empty, empty, empty, empty}};
    if (!echoes) return HG_OK;
    HG_TRY(check_echo_size(generation));
    state->echoes = hg_openai_allocate(call, prompt_count, sizeof *state->echoes);
    if (!state->echoes) return HG_NO_MEMORY;
    for (size_t i = 0; i < prompt_count; i++)
        HG_TRY(make_echo(call, &prompts[i], &state->echoes[i], &generation->choices[i * n], n));
    return HG_OK;
}

static hg_status read_request(hg_openai_call *call, hg_fields *body) {
    completion *state = call->state;
    state->generation = (hg_generation){.call = call, .listen = listen};
    hg_generation_settings *settings = &state->generation.settings;
    hg_openai_read_settings(call, body, (const char *[]){"max_completion_tokens", "max_tokens", NULL},
                            DEFAULT_MAX_TOKENS, settings);
    const bool echoes = hg_field_bool(body, "echo", false);
    const int64_t top_count = hg_field_integer(body, "logprobs", 0, HG_MAX_TOP_LOGPROBS, -1);
    settings->sequence.wants_logprobs = top_count >= 0;
    settings->sequence.top_count = (int)hg_max(top_count, 0);
    settings->sequence.scores_prompt = echoes && top_count >= 0;
    if (hg_field_integer(body, "best_of", 1, INT32_MAX, (int64_t)settings->n) != (int64_t)settings->n)
        hg_field_forbid(body, "best_of", NULL, "it must equal \"n\"");
    hg_field_forbid(body, "suffix", "\"\"", "text can only be continued");

    const hg_prompt_rules rules = {.max_count = HG_OPENAI_MAX_CHOICES, .max_tokens = call->cache_tokens};
    hg_prompt *prompts;
    size_t count;
    HG_TRY(hg_openai_read_prompts(call, body, "prompt", &rules, &prompts, &count));
    const int32_t start_token = call->served->text->start_token;
    for (size_t i = 0; i < count && start_token >= 0; i++) {
        if (prompts[i].count) continue;
        int32_t *start = hg_openai_allocate(call, 1, sizeof *start);
        if (!start) return HG_NO_MEMORY;
        *start = start_token;
        prompts[i] = (hg_prompt){.ids = start, .count = 1, .text = prompts[i].text};
    }
    HG_TRY(hg_generation_begin(&state->generation, "prompt", prompts, count));
    return prepare_answers(state, prompts, count, echoes);
}

static void write_reply(hg_openai_call *call, hg_text *reply) { hg_envelope_write(&envelope, call->state, 0, reply); }

void hg_openai_completions(hg_http_exchange *exchange) {
    static const hg_openai_route route = {"/v1/completions",  HG_SEQUENCES_DECODER,
                                          sizeof(completion), read_request,
                                          write_reply,        .write_failure = hg_envelope_write_failure};
    hg_openai_serve(exchange, &route);
}
