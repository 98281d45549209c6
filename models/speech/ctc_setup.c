/* A CTC model's letters, from vocab.json, and how it wants its samples. */
#include "models/speech/parts.h"

enum { WINDOW_SECONDS = 30, MOST_LETTERS = 1 << 20, LOWEST_RATE = 4000, HIGHEST_RATE = 192000 };

typedef struct {
    json_t *vocabulary, *features, *tokenizer, *config;
} settings;

static bool takes_samples(const hg_model *model, hg_ctc_setup *out) {
    size_t count, output_count;
    const hg_port *inputs = hg_model_inputs(model, &count), *logits = hg_model_outputs(model, &output_count);
    out->mask = count == 2 ? &inputs[1] : NULL;
    return (count == 1 || (count == 2 && (inputs[1].type == HG_I64 || inputs[1].type == HG_I32))) &&
           inputs->type == HG_F32 && inputs->shape.rank == 2 && inputs->shape.dims[1] < 0 && output_count &&
           logits->type == HG_F32 && (!logits->has_shape || logits->shape.rank == 3);
}

static const char *token_of(const settings *files, const char *key, const char *usual) {
    const json_t *token = json_object_get(files->tokenizer, key);
    if (json_is_object(token)) token = json_object_get(token, "content");
    return json_is_string(token) ? json_string_value(token) : usual;
}

static bool is_mark(const settings *files, const char *spelling) {
    static const char *const marks[][2] = {{"pad_token", "<pad>"},
                                           {"bos_token", "<s>"},
                                           {"eos_token", "</s>"},
                                           {"unk_token", "<unk>"},
                                           {"word_delimiter_token", "|"}};
    for (size_t i = 0; i < HG_COUNT(marks); i++)
        if (strcmp(spelling, token_of(files, marks[i][0], marks[i][1])) == 0) return true;
    const size_t bytes = strlen(spelling);
    return strcmp(spelling, " ") == 0 || (bytes > 2 && strchr("<[", *spelling) && strchr(">]", spelling[bytes - 1]));
}

static hg_status copy_letter(hg_span spelling, bool lowers_case, hg_arena *arena, hg_span *out, hg_error *err) {
    char *text = hg_arena_bytes(arena, 2 * spelling.bytes, err), *end = text;
    if (!text) return HG_NO_MEMORY;
    for (size_t at = 0; at < spelling.bytes;) {
        const int32_t character = hg_character_next(spelling, &at);
        end = hg_character_put(end, lowers_case ? utf8proc_tolower(character) : character);
    }
    *out = (hg_span){text, end - text};
    return HG_OK;
}

static hg_status read_letters(hg_ctc_setup *setup, const settings *files, hg_arena *arena, hg_error *err) {
    const char *language = json_string_value(json_object_get(files->tokenizer, "target_lang")), *spelling;
    json_t *vocabulary = language ? json_object_get(files->vocabulary, language) : NULL, *id;
    if (!json_is_object(vocabulary)) vocabulary = files->vocabulary;
    json_object_foreach(vocabulary, spelling, id) {
        if (!json_is_number(id) || json_number_value(id) < 0 || json_number_value(id) >= MOST_LETTERS)
            return hg_fail(err, HG_INVALID, "vocab.json: \"%.40s\" has no id below %d", spelling, MOST_LETTERS);
        setup->letter_count = hg_max(setup->letter_count, (int64_t)json_number_value(id) + 1);
    }
    hg_span *letters = hg_arena_array(arena, setup->letter_count, sizeof *letters, err);
    if (!letters) return HG_NO_MEMORY;
    setup->letters = letters;
    const bool lowers_case = json_is_true(json_object_get(files->tokenizer, "do_lower_case"));
    json_object_foreach(vocabulary, spelling, id) {
        if (!is_mark(files, spelling))
            HG_TRY(copy_letter(hg_span_of(spelling), lowers_case, arena, &letters[(size_t)json_number_value(id)], err));
    }
    id = json_object_get(vocabulary, token_of(files, "word_delimiter_token", "|"));
    if (!id) id = json_object_get(vocabulary, " ");
    setup->delimiter = id ? (int32_t)json_number_value(id) : -1;
    return HG_OK;
}

static hg_status read_folder(hg_speech_model *speech, const char *folder, hg_ctc_setup setup, settings *files,
                             hg_error *err) {
    HG_TRY(hg_json_file_load(folder, "vocab.json", &files->vocabulary, err));
    if (!json_object_size(files->vocabulary)) return HG_OK;
    HG_TRY(hg_json_file_load(folder, "config.json", &files->config, err));
    const char *architecture = json_string_value(json_array_get(json_object_get(files->config, "architectures"), 0));
    if (architecture && !strstr(architecture, "CTC")) return HG_OK;
    HG_TRY(hg_json_file_load(folder, "preprocessor_config.json", &files->features, err));
    HG_TRY(hg_json_file_load(folder, "tokenizer_config.json", &files->tokenizer, err));
    const json_t *stated = hg_json_member(files->features, "sampling_rate");
    const double rate = stated ? json_number_value(stated) : HG_WHISPER_SAMPLE_RATE;
    if (rate < LOWEST_RATE || rate > HIGHEST_RATE)
        return hg_fail(err, HG_INVALID, "preprocessor_config.json: sampling_rate is not from %d to %d", LOWEST_RATE,
                       HIGHEST_RATE);
    speech->sample_rate = (int)rate;
    speech->window_samples = WINDOW_SECONDS * speech->sample_rate;
    setup.normalises = !json_is_false(json_object_get(files->features, "do_normalize"));
    HG_TRY(read_letters(&setup, files, &speech->arena, err));
    speech->ctc = hg_arena_bytes(&speech->arena, sizeof setup, err);
    if (!speech->ctc) return HG_NO_MEMORY;
    *speech->ctc = setup;
    return HG_OK;
}

hg_status hg_ctc_setup_load(hg_speech_model *speech, const char *folder, const hg_model *model, hg_error *err) {
    hg_ctc_setup setup = {0};
    if (!takes_samples(model, &setup)) return HG_OK;
    settings files = {0};
    const hg_status status = read_folder(speech, folder, setup, &files, err);
    json_decref(files.vocabulary);
    json_decref(files.features);
    json_decref(files.tokenizer);
    json_decref(files.config);
    return status;
}
