#include "server/api/openai/generation.h"

#include "models/text/chat/chat.h"

size_t hg_count_characters(hg_span text) {
    size_t count = 0;
    for (size_t i = 0; i < text.bytes; i++) count += (text.data[i] & 0xc0) != 0x80;
    return count;
}

/* Searches what was decoded after the first `old_bytes`. Gives how many bytes are certain. */
static size_t search_held(hg_choice *choice, size_t old_bytes) {
    const hg_generation_settings *settings = &choice->generation->settings;
    hg_text *held = &choice->held;
    choice->character_count += hg_count_characters((hg_span){held->data + old_bytes, held->bytes - old_bytes});
    for (size_t at = old_bytes, match_bytes; at < held->bytes;) {
        at += hg_stops_search(&settings->stops, &choice->search, (hg_span){held->data + at, held->bytes - at},
                              &match_bytes);
        choice->has_met_stop = match_bytes && choice->token_count >= settings->sequence.min_tokens;
        if (choice->has_met_stop) return held->bytes = at - match_bytes;
    }
    return held->bytes - hg_stops_open_bytes(&settings->stops, &choice->search);
}

static hg_status decode(hg_choice *choice, const hg_token_event *token) {
    if (!token) return choice->has_met_stop ? HG_OK : hg_token_stream_finish(&choice->decoder, &choice->held);
    if (token->is_prompt) return HG_OK;
    choice->token_count++;
    const hg_generation *generation = choice->generation;
    const hg_span spelling = hg_tokenizer_bytes(choice->decoder.tokenizer, token->id);
    /* A model may have more logits than its tokenizer has tokens. */
    if (token->is_end || !spelling.data) return HG_OK;
    const bool is_hidden = hg_tokenizer_is_special(choice->decoder.tokenizer, token->id) &&
                           !(generation->chat && hg_chat_is_marker(generation->chat, token->id));
    if (is_hidden && choice->token_count >= generation->settings.sequence.min_tokens &&
        hg_stops_have(&generation->settings.stops, spelling)) {
        choice->has_met_stop = true;
        return hg_token_stream_finish(&choice->decoder, &choice->held);
    }
    choice->decoder.skips_special = is_hidden;
    return hg_token_stream_push(&choice->decoder, token->id, &choice->held);
}

static hg_status advance(hg_choice *choice, const hg_token_event *token) {
    hg_generation *generation = choice->generation;
    hg_text *held = &choice->held, *events = &generation->events;
    const size_t old_bytes = held->bytes, offset = choice->character_count;
    HG_TRY(decode(choice, token));
    size_t certain_bytes = choice->has_met_stop ? 0 : search_held(choice, old_bytes);
    if (!token) certain_bytes = held->bytes;
    HG_TRY(generation->listen(choice, token, offset, (hg_span){held->data, certain_bytes}));
    held->bytes -= certain_bytes;
    memmove(held->data, held->data + certain_bytes, held->bytes);
    HG_TRY(hg_text_status(events));
    hg_http_stream(generation->call->exchange, events->data, events->bytes);
    events->bytes = 0;
    return HG_OK;
}

/* One choice's failure ends them all. */
static bool try_to_advance(hg_choice *choice, const hg_token_event *token) {
    hg_openai_fault *fault = &choice->generation->call->fault;
    return fault->status == HG_OK && hg_openai_blame(fault, advance(choice, token), NULL) == HG_OK;
}

static bool on_token(hg_sequence *sequence, const hg_token_event *token) {
    hg_choice *choice = sequence->context;
    return try_to_advance(choice, token) && !choice->has_met_stop;
}

static void on_finish(hg_sequence *sequence) {
    hg_choice *choice = sequence->context;
    if (++choice->generation->finished_count == choice->generation->choice_count)
        choice->generation->last_finished = choice;
    try_to_advance(choice, NULL);
}

bool hg_choice_was_cut_short(const hg_choice *choice) {
    return !choice->has_met_stop &&
           choice->generation->call->request.sequences[choice->index].finish == HG_FINISH_LENGTH;
}

/* Settles `max_tokens`, and refuses what could never fit. */
static hg_status fit_context(const hg_generation *generation, const char *param, hg_sequence *sequence) {
    const hg_served_model *served = generation->call->served;
    hg_openai_fault *fault = &generation->call->fault;
    const char *field = generation->settings.max_tokens_field;
    const size_t cache_tokens = generation->call->cache_tokens, room = cache_tokens - sequence->prompt_count;
    const size_t needed = field ? sequence->max_tokens : (size_t)hg_max(sequence->min_tokens, 1);
    if (needed > room)
        return hg_openai_refuse(
            fault, "context_length_exceeded", field && room ? field : param,
            "this model's maximum context length is %zu tokens%s, but the request needs %zu: %zu for "
            "\"%s\" and %zu to generate",
            cache_tokens, cache_tokens < served->text->context_tokens ? " as it is served" : "",
            sequence->prompt_count + needed, sequence->prompt_count, param, needed);
    if (!field) sequence->max_tokens = hg_min(room, hg_max(sequence->max_tokens, sequence->min_tokens));
    if (sequence->min_tokens <= sequence->max_tokens) return HG_OK;
    return hg_openai_refuse(fault, "invalid_value", "min_tokens",
                            "\"min_tokens\" is %zu, which is more than the %zu of \"%s\"", sequence->min_tokens,
                            sequence->max_tokens, field ? field : "max_tokens");
}

static hg_status add_choice(hg_generation *generation, const char *param, const hg_prompt *prompt) {
    hg_openai_call *call = generation->call;
    const size_t index = generation->choice_count++;
    hg_choice *choice = &generation->choices[index];
    *choice = (hg_choice){.generation = generation, .index = index, .held = hg_openai_text(call)};
    choice->decoder =
        (hg_token_stream){.tokenizer = call->served->text->tokenizer, .is_continuation = !generation->chat};
    if (!hg_text_reserve(&choice->held, 0)) return HG_NO_MEMORY;

    hg_sequence *sequence = &call->request.sequences[index];
    *sequence = generation->settings.sequence;
    sequence->prompt = prompt->ids;
    sequence->prompt_count = prompt->count;
    /* By its place among its prompt's choices, so that a prompt in a list is answered as it is alone. */
    sequence->sampling.seed ^= index % generation->settings.n * UINT64_C(0xd1342543de82ef95);
    sequence->on_token = on_token;
    sequence->on_finish = on_finish;
    sequence->context = choice;
    if (!prompt->count) return hg_openai_refuse(&call->fault, "invalid_value", param, "\"%s\" has no tokens", param);
    return fit_context(generation, param, sequence);
}

hg_status hg_generation_begin(hg_generation *generation, const char *param, const hg_prompt *prompts,
                              size_t prompt_count) {
    hg_openai_call *call = generation->call;
    const hg_sequence *shared = &generation->settings.sequence;
    const size_t n = generation->settings.n, count = prompt_count * n;
    if (count > HG_OPENAI_MAX_CHOICES)
        return hg_openai_refuse(&call->fault, "invalid_value", "n",
                                "%zu prompts with \"n\" of %zu make %zu choices, but the limit is %d", prompt_count, n,
                                count, HG_OPENAI_MAX_CHOICES);
    const char *lengthener = shared->ignores_end ? "ignore_eos" : shared->min_tokens ? "min_tokens" : NULL;
    if (shared->grammar && lengthener)
        return hg_openai_refuse(&call->fault, "unsupported_parameter", lengthener,
                                "\"%s\" cannot be honoured when a format or a tool call decides where the text ends",
                                lengthener);
    generation->events = hg_openai_text(call);
    generation->choices = hg_openai_allocate(call, count, sizeof *generation->choices);
    call->request.sequences = hg_openai_allocate(call, count, sizeof *call->request.sequences);
    call->request.sequence_count = count;
    if (!generation->choices || !call->request.sequences) return HG_NO_MEMORY;
    for (size_t i = 0; i < count; i++) HG_TRY(add_choice(generation, param, &prompts[i / n]));
    return HG_OK;
}
