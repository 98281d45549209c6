/* The file's "model": which kind it is, and the vocabulary that every kind has. */
#include <stdio.h>

#include "models/text/tokenizer/parts.h"

hg_status hg_tokens_grow(hg_tokenizer *tokenizer, int32_t size, hg_error *err) {
    if (size <= tokenizer->size) return HG_OK;
    hg_token *tokens = hg_arena_array(&tokenizer->arena, size, sizeof *tokens, err);
    if (!tokens) return HG_NO_MEMORY;
    if (tokenizer->size) memcpy(tokens, tokenizer->tokens, tokenizer->size * sizeof *tokens);
    tokenizer->tokens = tokens;
    tokenizer->size = size;
    return HG_OK;
}

/* From an object of ids by spelling, or an array of [spelling, score]. */
static hg_status list_keys(const hg_json *vocabulary, hg_trie_key *keys, int32_t count, hg_error *err) {
    const hg_json *entry = vocabulary->first;
    for (int32_t i = 0; i < count; i++, entry = entry->next) {
        if (vocabulary->kind == HG_JSON_ARRAY) {
            if (!hg_json_is_pair(entry, HG_JSON_NUMBER))
                return hg_fail(err, HG_INVALID, "entry %d of \"vocab\" must be a token and its score", i);
            keys[i] = (hg_trie_key){entry->first->text, entry->first->size, i};
            continue;
        }
        keys[i] = (hg_trie_key){entry->text, entry->size, 0};
        entry = entry->next;
        if (hg_json_whole(entry, "its id", HG_MAX_TOKEN_ID, &keys[i].id, err) != HG_OK)
            return hg_context(err, HG_INVALID, "the token \"%s\"", keys[i].data);
    }
    return HG_OK;
}

static hg_status read_vocabulary(hg_tokenizer *tokenizer, const hg_json *vocabulary, hg_text_work *work) {
    hg_error *err = work->err;
    const size_t count = vocabulary->size / (vocabulary->kind == HG_JSON_OBJECT ? 2 : 1);
    if (count == 0) return hg_fail(err, HG_INVALID, "\"vocab\" is empty");
    if (count > HG_MAX_TOKEN_ID) return hg_fail(err, HG_UNSUPPORTED, "over %d tokens", HG_MAX_TOKEN_ID);
    hg_trie_key *keys = hg_arena_array(&work->arena, count, sizeof *keys, err);
    if (!keys) return HG_NO_MEMORY;
    HG_TRY(list_keys(vocabulary, keys, (int32_t)count, err));
    size_t size = 0, bytes = 0;
    for (size_t i = 0; i < count; i++) size = hg_max(size, keys[i].id + 1), bytes += keys[i].bytes;
    HG_TRY(hg_tokens_grow(tokenizer, (int32_t)size, err));
    char *spellings = hg_arena_bytes(&tokenizer->arena, bytes, err);
    if (!spellings) return HG_NO_MEMORY;
    for (hg_trie_key *key = keys; key < keys + count; key++) {
        hg_token *token = &tokenizer->tokens[key->id];
        if (token->spelling) return hg_fail(err, HG_INVALID, "two tokens have the id %d", key->id);
        token->spelling = key->data = memcpy(spellings, key->data, key->bytes);
        token->spelling_bytes = key->bytes;
        spellings += key->bytes;
        tokenizer->model.longest_token_bytes = hg_max(tokenizer->model.longest_token_bytes, key->bytes);
    }
    tokenizer->model.count = (int32_t)count;
    return hg_trie_build(&tokenizer->model.vocabulary, keys, count, &tokenizer->arena, err);
}

static hg_status read_byte_fallback(hg_word_model *model, const hg_json *section, hg_error *err) {
    bool falls_back = false;
    HG_TRY(hg_json_flag(section, "byte_fallback", &falls_back, err));
    for (unsigned byte = 0; byte < HG_COUNT(model->byte_ids); byte++) {
        char spelling[sizeof "<0x00>"];
        snprintf(spelling, sizeof spelling, "<0x%02X>", byte);
        model->byte_ids[byte] = falls_back ? hg_trie_find(&model->vocabulary, hg_span_of(spelling)) : -1;
    }
    return HG_OK;
}

bool hg_word_model_has_bytes(const hg_word_model *model, hg_span text) {
    for (size_t at = 0; at < text.bytes; at++)
        if (model->byte_ids[(uint8_t)text.data[at]] < 0) return false;
    return true;
}

hg_status hg_unknown_token_read(hg_word_model *model, const hg_json *section, hg_error *err) {
    const hg_json *spelling;
    HG_TRY(hg_json_need(section, "unk_token", HG_JSON_STRING, &spelling, err));
    model->unknown_id = hg_trie_find(&model->vocabulary, hg_json_span(spelling));
    if (model->unknown_id >= 0) return HG_OK;
    return hg_fail(err, HG_INVALID, "the unk_token \"%s\" is not in the vocabulary", spelling->text);
}

hg_status hg_word_model_read(hg_tokenizer *tokenizer, const hg_json *section, hg_text_work *work) {
    static const struct {
        const char *type, *telling_key; /* older files have no "type" */
        hg_json_kind vocabulary_kind;
        hg_section_reader *read;
    } kinds[] = {
        {"BPE", "merges", HG_JSON_OBJECT, hg_bpe_read},
        {"WordPiece", "max_input_chars_per_word", HG_JSON_OBJECT, hg_wordpiece_read},
        {"Unigram", "unk_id", HG_JSON_ARRAY, hg_unigram_read},
    };
    const hg_json *type = hg_json_get(section, "type"), *vocabulary;
    for (size_t i = 0; i < HG_COUNT(kinds); i++) {
        if (type ? !hg_json_is(type, kinds[i].type) : !hg_json_get(section, kinds[i].telling_key)) continue;
        tokenizer->model.unknown_id = -1;
        HG_TRY(hg_json_need(section, "vocab", kinds[i].vocabulary_kind, &vocabulary, work->err));
        HG_TRY(read_vocabulary(tokenizer, vocabulary, work));
        HG_TRY(read_byte_fallback(&tokenizer->model, section, work->err));
        return kinds[i].read(tokenizer, section, work);
    }
    HG_TRY(hg_json_need(section, "type", HG_JSON_STRING, &type, work->err));
    return hg_fail(work->err, HG_UNSUPPORTED, "%s is not supported", type->text);
}
