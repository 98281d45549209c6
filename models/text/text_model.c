#include "models/text/text_model.h"

#include <limits.h>
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/wire/json_file.h"
#include "models/text/chat/chat.h"

enum { UNSTATED_CONTEXT_TOKENS = 2048, MAX_CONTEXT_TOKENS = 1 << 24 };

typedef struct hg_lazy_index {
    pthread_mutex_t mutex;
    hg_token_index *index;
} hg_lazy_index;

/* Each may be NULL. */
typedef struct {
    json_t *config, *generation, *tokenizer;
} settings;

/* Lowers `*limit`, which is 0 while there is none. Files write absurd lengths to mean that they state none. */
static void limit_to(size_t *limit, double tokens) {
    if (tokens >= 1 && tokens <= MAX_CONTEXT_TOKENS && (!*limit || (size_t)tokens < *limit)) *limit = (size_t)tokens;
}

static size_t find_context(const hg_sequence_traits *traits, const settings *files, size_t stated_tokens) {
    static const char *const keys[] = {"max_position_embeddings", "n_positions", "max_seq_len", "seq_length"};
    size_t limit = 0;
    limit_to(&limit, (double)hg_min(traits->max_positions, MAX_CONTEXT_TOKENS));
    for (size_t i = 0; i < HG_COUNT(keys) && !limit; i++)
        limit_to(&limit, json_number_value(json_object_get(files->config, keys[i])));
    if (!limit || traits->kind != HG_SEQUENCES_DECODER)
        limit_to(&limit, json_number_value(json_object_get(files->tokenizer, "model_max_length")));
    limit_to(&limit, (double)stated_tokens);
    return limit ? limit : UNSTATED_CONTEXT_TOKENS;
}

/* An id that the model has no logit for can never end a text, and is left out. */
static hg_status add_end_token(hg_text_model *text, double id, hg_error *err) {
    if (id < 0 || id >= (double)text->logit_count) return HG_OK;
    for (size_t i = 0; i < text->end_token_count; i++)
        if (text->end_tokens[i] == (int32_t)id) return HG_OK;
    if (text->end_token_count == HG_MAX_END_TOKENS)
        return hg_fail(err, HG_UNSUPPORTED, "eos_token_id lists more than %d tokens", HG_MAX_END_TOKENS);
    text->end_tokens[text->end_token_count++] = (int32_t)id;
    return HG_OK;
}

/* tokenizer_config.json spells a token as a string, or as an object with its `content`. */
static int32_t find_spelt(const hg_text_model *text, const json_t *token) {
    if (json_is_object(token)) token = json_object_get(token, "content");
    if (!json_is_string(token)) return -1;
    return hg_tokenizer_find(text->tokenizer, (hg_span){json_string_value(token), json_string_length(token)});
}

static const json_t *generation_setting(const settings *files, const char *key) {
    const json_t *value = hg_json_member(files->generation, key);
    return value ? value : hg_json_member(files->config, key);
}

static hg_status read_tokens(hg_text_model *text, const settings *files, hg_error *err) {
    const json_t *ends = generation_setting(files, "eos_token_id");
    for (size_t i = 0; i < (json_is_array(ends) ? json_array_size(ends) : ends != NULL); i++) {
        const json_t *end = json_is_array(ends) ? json_array_get(ends, i) : ends;
        if (!json_is_number(end)) return hg_fail(err, HG_INVALID, "eos_token_id is no token id, nor a list of them");
        HG_TRY(add_end_token(text, json_number_value(end), err));
    }
    const json_t *start = generation_setting(files, "bos_token_id");
    double id = json_is_number(start) ? json_number_value(start)
                                      : find_spelt(text, json_object_get(files->tokenizer, "bos_token"));
    text->start_token = id >= 0 && id < (double)text->token_count ? (int32_t)id : -1;
    /* A tuned model often ends its turn with this one, although it kept its base model's settings. */
    return add_end_token(text, find_spelt(text, json_object_get(files->tokenizer, "eos_token")), err);
}

static hg_status read_default(const settings *files, const char *key, double least, double most, float *out,
                              hg_error *err) {
    const json_t *value = hg_json_member(files->generation, key);
    if (!value) return HG_OK;
    if (!json_is_number(value) || json_number_value(value) < least || json_number_value(value) > most)
        return hg_fail(err, HG_INVALID, "generation_config.json: %s is not a number from %g to %g", key, least, most);
    *out = (float)json_number_value(value);
    return HG_OK;
}

static hg_status read_sampling(hg_sampling *sampling, const settings *files, hg_error *err) {
    *sampling = (hg_sampling){.temperature = 1, .top_p = 1, .repetition_penalty = 1};
    float top_k = 0;
    HG_TRY(read_default(files, "temperature", 0, 100, &sampling->temperature, err));
    HG_TRY(read_default(files, "top_k", -1, 1e9, &top_k, err));
    HG_TRY(read_default(files, "top_p", 0, 1, &sampling->top_p, err));
    HG_TRY(read_default(files, "min_p", 0, 1, &sampling->min_p, err));
    HG_TRY(read_default(files, "repetition_penalty", 0.01, 100, &sampling->repetition_penalty, err));
    sampling->top_k = (int32_t)fmaxf(top_k, 0);
    if (json_is_false(json_object_get(files->generation, "do_sample"))) sampling->temperature = 0;
    return HG_OK;
}

static hg_status read_decoder(hg_text_model *text, const char *folder, settings *files, hg_error *err) {
    text->drawable_count = hg_min(hg_min(text->logit_count, text->token_count), hg_tokenizer_size(text->tokenizer));
    text->lazy_index = hg_arena_array(&text->arena, 1, sizeof *text->lazy_index, err);
    if (!text->lazy_index) return HG_NO_MEMORY;
    pthread_mutex_init(&text->lazy_index->mutex, NULL);
    HG_TRY(hg_json_file_load(folder, "generation_config.json", &files->generation, err));
    HG_TRY(read_tokens(text, files, err));
    HG_TRY(read_sampling(&text->sampling, files, err));
    return hg_chat_load(folder, text->tokenizer, text->arena.budget, &text->chat, err);
}

static hg_status read_folder(hg_text_model *text, const char *folder, const hg_sequence_traits *traits, settings *files,
                             hg_error *err) {
    HG_TRY(hg_json_file_load(folder, "config.json", &files->config, err));
    HG_TRY(hg_json_file_load(folder, "tokenizer_config.json", &files->tokenizer, err));
    size_t stated_tokens = 0;
    if (traits->kind == HG_SEQUENCES_DECODER) {
        text->logit_count = traits->row_width;
        HG_TRY(read_decoder(text, folder, files, err));
    } else {
        HG_TRY(hg_pooling_load(folder, traits, &text->arena, &text->pooling, &stated_tokens, err));
        if (hg_pooling_lowers_case(text->pooling)) HG_TRY(hg_tokenizer_lower_case(text->tokenizer, err));
    }
    text->context_tokens = find_context(traits, files, stated_tokens);
    return HG_OK;
}

hg_status hg_text_model_load(const char *folder, const hg_model *model, hg_memory_budget *budget, hg_text_model **out,
                             hg_error *err) {
    *out = NULL;
    const hg_sequence_traits *traits = hg_model_sequence_traits(model);
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/tokenizer.json", folder);
    if (traits->kind == HG_SEQUENCES_NONE || access(path, F_OK) != 0) return HG_OK;

    hg_text_model *text = malloc(sizeof *text);
    if (!text) return hg_fail(err, HG_NO_MEMORY, "out of memory reading %s", folder);
    *text = (hg_text_model){.kind = traits->kind, .token_count = traits->token_count, .arena.budget = budget};
    settings files = {0};
    hg_status status = hg_tokenizer_load(path, budget, &text->tokenizer, err);
    if (status == HG_OK) status = read_folder(text, folder, traits, &files, err);
    json_decref(files.config);
    json_decref(files.generation);
    json_decref(files.tokenizer);
    if (status == HG_OK)
        *out = text;
    else
        hg_text_model_destroy(text);
    return status;
}

void hg_text_model_destroy(hg_text_model *text) {
    if (!text) return;
    if (text->lazy_index) hg_token_index_destroy(text->lazy_index->index);
    hg_chat_destroy(text->chat);
    hg_tokenizer_destroy(text->tokenizer);
    hg_arena_fini(&text->arena);
    free(text);
}

hg_status hg_text_model_token_index(const hg_text_model *text, const hg_token_index **out, hg_error *err) {
    hg_lazy_index *lazy = text->lazy_index;
    pthread_mutex_lock(&lazy->mutex);
    hg_status status =
        lazy->index ? HG_OK : hg_token_index_create(text->tokenizer, text->arena.budget, &lazy->index, err);
    *out = lazy->index;
    pthread_mutex_unlock(&lazy->mutex);
    return status;
}
