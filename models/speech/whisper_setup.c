/* Whisper's marks, from its tokenizer, and its settings, from generation_config.json or else config.json. */
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

#include "models/speech/parts.h"

enum { FEWEST_POSITIONS = 16, LATEST_FIRST_FRAME = 50, ENGLISH_END_TOKEN = 50256 };

typedef struct {
    json_t *generation, *config;
} settings;

static const json_t *setting(const settings *files, const char *key) {
    const json_t *value = hg_json_member(files->generation, key);
    return value ? value : hg_json_member(files->config, key);
}

/* -1 unless the model has the token "<|name|>". */
static int32_t find_mark(const hg_whisper_setup *setup, const char *name) {
    char spelling[32];
    snprintf(spelling, sizeof spelling, "<|%s|>", name);
    const int32_t id = hg_tokenizer_find(setup->tokenizer, hg_span_of(spelling));
    return id < setup->traits.token_count ? id : -1;
}

static hg_status read_marks(hg_whisper_setup *setup, hg_error *err) {
    setup->end = find_mark(setup, "endoftext");
    setup->start = find_mark(setup, "startoftranscript");
    setup->previous = find_mark(setup, "startofprev");
    setup->transcribe = find_mark(setup, "transcribe");
    setup->translate = find_mark(setup, "translate");
    setup->no_speech = hg_max(find_mark(setup, "nospeech"), find_mark(setup, "nocaptions"));
    setup->no_times = find_mark(setup, "notimestamps");
    setup->first_time = setup->no_times + 1;
    if (setup->end <= 0 || setup->start < setup->end || setup->no_times < setup->start ||
        setup->first_time == setup->traits.token_count)
        return hg_fail(err, HG_INVALID,
                       "tokenizer.json lacks <|endoftext|>, <|startoftranscript|> and <|notimestamps|>, in that order "
                       "and before the times");
    for (int32_t id = 0; id < setup->end; id++)
        if (!hg_tokenizer_bytes(setup->tokenizer, id).data)
            return hg_fail(err, HG_INVALID, "tokenizer.json has no token %d", id);
    return HG_OK;
}

static hg_status read_languages(hg_whisper_setup *setup, const settings *files, hg_arena *arena, hg_error *err) {
    hg_text tokens = {.arena = arena, .err = err};
    int32_t highest = -1;
    for (const hg_language *each = hg_languages; each->code; each++) {
        const int32_t id = find_mark(setup, each->code);
        highest = hg_max(highest, id);
        hg_text_add(&tokens, &id, sizeof id);
    }
    setup->language_tokens = (const int32_t *)tokens.data;
    /* The English models list the languages too, but keep GPT-2's vocabulary. */
    const json_t *stated = setting(files, "is_multilingual");
    setup->is_multilingual = (stated ? json_is_true(stated) : setup->end != ENGLISH_END_TOKEN) && highest >= 0 &&
                             setup->transcribe >= 0 && setup->translate >= 0;
    return hg_text_status(&tokens);
}

static bool is_index(const json_t *value, int64_t count) {
    return json_is_number(value) && json_number_value(value) >= 0 && json_number_value(value) < (double)count;
}

static hg_status read_ids(const json_t *list, int64_t token_count, hg_text *out) {
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *id = json_array_get(list, i);
        if (is_index(id, token_count)) hg_text_add(out, &(int32_t){(int32_t)json_number_value(id)}, sizeof(int32_t));
    }
    return hg_text_status(out);
}

/* A model made from a deeper one may list heads that it no longer has. */
static hg_status read_heads(hg_whisper_setup *setup, const json_t *list, hg_arena *arena, hg_error *err) {
    hg_alignment_head *heads = hg_arena_array(arena, json_array_size(list), sizeof *heads, err);
    if (!heads) return HG_NO_MEMORY;
    setup->heads = heads;
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *layer = json_array_get(json_array_get(list, i), 0),
                     *head = json_array_get(json_array_get(list, i), 1);
        if (is_index(layer, setup->traits.layers) && is_index(head, setup->traits.heads))
            heads[setup->head_count++] =
                (hg_alignment_head){(int32_t)json_number_value(layer), (int32_t)json_number_value(head)};
    }
    return HG_OK;
}

static hg_status read_settings(hg_whisper_setup *setup, const char *folder, settings *files, hg_arena *arena,
                               hg_error *err) {
    HG_TRY(hg_json_file_load(folder, "generation_config.json", &files->generation, err));
    HG_TRY(hg_json_file_load(folder, "config.json", &files->config, err));
    HG_TRY(read_marks(setup, err));
    HG_TRY(read_languages(setup, files, arena, err));
    const json_t *latest = setting(files, "max_initial_timestamp_index");
    setup->latest_first_time =
        setup->first_time +
        (is_index(latest, setup->traits.token_count) ? (int32_t)json_number_value(latest) : LATEST_FIRST_FRAME);
    setup->suppressed = setup->suppressed_first = (hg_text){.arena = arena, .err = err};
    HG_TRY(read_ids(setting(files, "suppress_tokens"), setup->end, &setup->suppressed));
    HG_TRY(read_ids(setting(files, "begin_suppress_tokens"), setup->end + 1, &setup->suppressed_first));
    return read_heads(setup, setting(files, "alignment_heads"), arena, err);
}

hg_status hg_whisper_setup_load(hg_speech_model *speech, const char *folder, const hg_model *model, hg_error *err) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/tokenizer.json", folder);
    if (access(path, F_OK) != 0) return HG_OK;
    hg_whisper_setup *setup = speech->whisper = hg_arena_array(&speech->arena, 1, sizeof *setup, err);
    if (!setup) return HG_NO_MEMORY;
    setup->traits = *hg_model_whisper_traits(model);
    if (setup->traits.max_positions < FEWEST_POSITIONS)
        return hg_fail(err, HG_UNSUPPORTED, "the decoder has under %d positions", FEWEST_POSITIONS);
    speech->sample_rate = HG_WHISPER_SAMPLE_RATE;
    speech->window_samples = setup->traits.frames * HG_WHISPER_FRAME_SAMPLES;
    HG_TRY(hg_tokenizer_load(path, speech->arena.budget, &setup->tokenizer, err));
    settings files = {0};
    const hg_status status = read_settings(setup, folder, &files, &speech->arena, err);
    json_decref(files.generation);
    json_decref(files.config);
    return status;
}
