/* POST /v1/audio/transcriptions and /v1/audio/translations */
#include "server/api/openai/envelope.h"
#include "server/api/openai/routes.h"
#include "server/api/openai/transcript.h"

enum { MAX_HOURS = 4 };

typedef struct {
    hg_transcription transcription;
    hg_transcript transcript;
    hg_text events;
    size_t sent_bytes; /* of the text */
} dictation;

static hg_status stream_news(hg_openai_call *call) {
    dictation *state = call->state;
    const hg_span text = hg_transcript_text(&state->transcript);
    state->events.bytes = 0;
    hg_text_quote_bytes(&state->events,
                        "data: {\"type\":\"transcript.text.delta\",\"delta\":", text.data + state->sent_bytes,
                        text.bytes - state->sent_bytes);
    hg_text_print(&state->events, "}\n\n");
    HG_TRY(hg_text_status(&state->events));
    hg_http_stream(call->exchange, state->events.data, state->events.bytes);
    state->sent_bytes = text.bytes;
    return HG_OK;
}

static bool on_segment(hg_transcription *transcription, const hg_segment *segment) {
    hg_openai_call *call = transcription->context;
    hg_status status = hg_transcript_add(&((dictation *)call->state)->transcript, segment);
    if (status == HG_OK && call->is_streamed) status = stream_news(call);
    return hg_openai_blame(&call->fault, status, NULL) == HG_OK;
}

static bool wants_words(hg_fields *body) {
    const json_t *value = hg_field(body, "timestamp_granularities");
    bool has_word = false;
    for (size_t i = 0; i < (json_is_array(value) ? json_array_size(value) : value != NULL); i++) {
        const char *word = json_string_value(json_is_array(value) ? json_array_get(value, i) : value);
        has_word |= word && strcmp(word, "word") == 0;
        if (!word || (strcmp(word, "word") != 0 && strcmp(word, "segment") != 0))
            hg_field_expected(body, "timestamp_granularities", "\"word\", \"segment\" or both");
    }
    return has_word;
}

static void read_format(hg_openai_call *call, hg_fields *body) {
    static const char *const formats[] = {
        [HG_TRANSCRIPT_JSON] = "json", [HG_TRANSCRIPT_TEXT] = "text", [HG_TRANSCRIPT_VERBOSE_JSON] = "verbose_json",
        [HG_TRANSCRIPT_SRT] = "srt",   [HG_TRANSCRIPT_VTT] = "vtt",   NULL};
    dictation *state = call->state;
    hg_transcription *transcription = &state->transcription;
    const hg_transcript_format format = hg_field_choice(body, "response_format", formats, HG_TRANSCRIPT_JSON);
    state->events = hg_openai_text(call);
    state->transcript = (hg_transcript){format, state->events, state->events, state->events};
    transcription->wants_times = format != HG_TRANSCRIPT_JSON && format != HG_TRANSCRIPT_TEXT;
    transcription->wants_words = wants_words(body);
    call->is_streamed = hg_field_bool(body, "stream", false);
    if (transcription->wants_words && format != HG_TRANSCRIPT_VERBOSE_JSON)
        hg_field_forbid(body, "timestamp_granularities", NULL, "the times of words need the format \"verbose_json\"");
    if (call->is_streamed && transcription->wants_times)
        hg_field_forbid(body, "stream", NULL, "a stream has text alone, so its format must be \"json\" or \"text\"");
}

static hg_status read_request(hg_openai_call *call, hg_fields *body, bool translates) {
    hg_transcription *transcription = &((dictation *)call->state)->transcription;
    hg_openai_fault *fault = &call->fault;
    hg_field_require(body, "file");
    *transcription = (hg_transcription){.translates = translates, .on_segment = on_segment, .context = call};
    transcription->language = hg_field_string(body, "language");
    transcription->prompt = hg_openai_span(hg_field_typed(body, "prompt", JSON_STRING));
    transcription->temperature = (float)hg_field_number(body, "temperature", 0, 1, 0);
    /* At 0 a window may still be drawn again, warmer, and the same request should get the same answer. */
    if (transcription->temperature > 0 || hg_field(body, "seed")) transcription->seed = hg_openai_read_seed(body);
    read_format(call, body);
    hg_field_forbid(body, "chunking_strategy", "\"auto\"", "the model cuts a recording in its own way");
    hg_field_forbid(body, "include", NULL, "\"verbose_json\" has the probabilities of segments and words");
    HG_TRY(hg_fields_finish(body));

    const char *field = NULL;
    hg_status status =
        hg_transcription_prepare(transcription, call->served->speech, &call->request.arena, &field, &fault->error);
    HG_TRY(hg_openai_blame(fault, status, field));
    const char *language = transcription->language;
    if (language)
        transcription->language = hg_arena_text(&call->request.arena, language, strlen(language), &fault->error);
    if (language && !transcription->language) return HG_NO_MEMORY;
    call->request.transcription = transcription;
    if (!call->file.bytes) return hg_openai_refuse(fault, "invalid_value", "file", "the file is empty");
    const hg_audio_request recording = {call->file, hg_speech_sample_rate(call->served->speech), MAX_HOURS * 3600.0,
                                        call->request.arena.budget};
    return hg_openai_blame(fault, hg_audio_open(&recording, &transcription->audio, &fault->error), "file");
}

static hg_status read_transcription(hg_openai_call *call, hg_fields *body) { return read_request(call, body, false); }
static hg_status read_translation(hg_openai_call *call, hg_fields *body) { return read_request(call, body, true); }

static void write_reply(hg_openai_call *call, hg_text *reply) {
    const dictation *state = call->state;
    if (!call->is_streamed) {
        call->content_type = hg_transcript_print(reply, &state->transcript, &state->transcription);
        return;
    }
    const hg_span text = hg_transcript_text(&state->transcript);
    hg_text_quote_bytes(reply, "data: {\"type\":\"transcript.text.done\",\"text\":", text.data, text.bytes);
    hg_openai_print_energy(reply, call);
    hg_text_print(reply, "}\n\ndata: [DONE]\n\n");
}

static void release(hg_openai_call *call) { hg_audio_close(((dictation *)call->state)->transcription.audio); }

void hg_openai_transcriptions(hg_http_exchange *exchange) {
    static const hg_openai_route route = {
        "/v1/audio/transcriptions", HG_OPENAI_SPEECH, sizeof(dictation), read_transcription, write_reply,
        hg_envelope_write_failure,  release};
    hg_openai_serve(exchange, &route);
}

void hg_openai_translations(hg_http_exchange *exchange) {
    static const hg_openai_route route = {
        "/v1/audio/translations",  HG_OPENAI_SPEECH, sizeof(dictation), read_translation, write_reply,
        hg_envelope_write_failure, release};
    hg_openai_serve(exchange, &route);
}
