/* Loading a speech model, and checking a request against it. */
#include <stdio.h>

#include "models/speech/parts.h"

enum { PROMPT_BYTES_TO_A_TOKEN = 32 };

hg_status hg_speech_model_load(const char *folder, const hg_model *model, hg_memory_budget *budget,
                               hg_speech_model **out, hg_error *err) {
    *out = NULL;
    hg_arena arena = {.budget = budget};
    hg_speech_model *speech = hg_arena_array(&arena, 1, sizeof *speech, err);
    if (!speech) return HG_NO_MEMORY;
    speech->arena = arena;
    const hg_status status =
        (hg_model_whisper_traits(model) ? hg_whisper_setup_load : hg_ctc_setup_load)(speech, folder, model, err);
    if (status == HG_OK && (speech->whisper || speech->ctc))
        *out = speech;
    else
        hg_speech_model_destroy(speech);
    return status;
}

void hg_speech_model_destroy(hg_speech_model *speech) {
    if (!speech) return;
    if (speech->whisper) hg_tokenizer_destroy(speech->whisper->tokenizer);
    hg_arena arena = speech->arena; /* which holds the model itself */
    hg_arena_fini(&arena);
}

int hg_speech_sample_rate(const hg_speech_model *speech) { return speech->sample_rate; }

static hg_status choose_language(hg_transcription *transcription, const hg_whisper_setup *whisper, hg_error *err) {
    const bool is_english = whisper && !whisper->is_multilingual,
               is_given = transcription->language && *transcription->language;
    if (!is_given && !is_english) return HG_OK;
    const hg_language *language = hg_language_find(is_given ? transcription->language : "en");
    if (!language)
        return hg_fail(err, HG_INVALID, "\"%.40s\" is not the code of a language, such as \"en\"",
                       transcription->language);
    if (is_english ? strcmp(language->code, "en") != 0
                   : whisper && whisper->language_tokens[language - hg_languages] < 0)
        return hg_fail(err, HG_INVALID, "the model does not know %s", language->name);
    transcription->known_language = language;
    transcription->language_name = language->name;
    return HG_OK;
}

/* Only its end counts: Whisper leaves the prompt half of its positions. */
static hg_status encode_prompt(hg_transcription *transcription, const hg_whisper_setup *whisper, hg_arena *arena,
                               hg_error *err) {
    hg_span prompt = transcription->prompt;
    HG_TRY(hg_span_check(prompt, err));
    prompt = hg_span_from(prompt, hg_span_skip_space(prompt, 0));
    prompt.bytes = hg_span_skip_space_back(prompt, prompt.bytes);
    if (!prompt.bytes) return HG_OK;
    if (!whisper || whisper->previous < 0) return hg_fail(err, HG_INVALID, "the model takes no prompt");
    const int64_t most = whisper->traits.max_positions / 2 - 1;
    size_t start = hg_max(0, (int64_t)prompt.bytes - most * PROMPT_BYTES_TO_A_TOKEN);
    while (hg_byte_continues(prompt.data[start])) start--;
    hg_text text = {.arena = arena, .err = err};
    hg_text_add(&text, " ", 1);
    hg_text_add(&text, prompt.data + start, prompt.bytes - start);
    HG_TRY(hg_text_status(&text));
    const hg_encode_request request = {hg_text_span(&text), .omits_template = true, .ignores_special = true,
                                       .truncate_to = most, .truncates_start = true};
    HG_TRY(hg_tokenizer_encode(whisper->tokenizer, &request, arena, &transcription->prompt_ids, err));
    for (size_t i = 0; i < transcription->prompt_ids.count; i++)
        if (transcription->prompt_ids.ids[i] >= whisper->end)
            return hg_fail(err, HG_INVALID, "the prompt holds one of the model's own marks");
    return HG_OK;
}

hg_status hg_transcription_prepare(hg_transcription *transcription, const hg_speech_model *speech, hg_arena *arena,
                                   const char **field, hg_error *err) {
    const hg_whisper_setup *whisper = speech->whisper;
    *field = "model";
    if (transcription->translates && !(whisper && whisper->is_multilingual))
        return hg_fail(err, HG_INVALID, "the model cannot translate");
    *field = "temperature";
    if (!(transcription->temperature >= 0 && transcription->temperature <= 1))
        return hg_fail(err, HG_INVALID, "the temperature must be from 0 to 1");
    if (transcription->temperature > 0 && !whisper)
        return hg_fail(err, HG_INVALID, "the model takes no temperature but 0");
    *field = "timestamp_granularities";
    if (transcription->wants_words && whisper && !whisper->head_count)
        return hg_fail(err, HG_INVALID,
                       "the times of words need alignment_heads in the model's generation_config.json");
    *field = "language";
    HG_TRY(choose_language(transcription, whisper, err));
    *field = "prompt";
    return transcription->prompt.bytes ? encode_prompt(transcription, whisper, arena, err) : HG_OK;
}

size_t hg_speech_window_samples(const hg_speech_model *speech) { return speech->window_samples; }
