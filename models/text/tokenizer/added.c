/* The file's "added_tokens", which are sought in a text before anything else: leftmost first, and there the longest. */
#include "models/text/tokenizer/parts.h"

typedef struct {
    hg_token token;
    bool is_normalised;
    int32_t id;
} entry;

static hg_status read_entry(const hg_json *item, hg_arena *arena, entry *out, hg_error *err) {
    hg_span content;
    HG_TRY(hg_json_string(item, "content", arena, &content, err));
    out->token = (hg_token){.spelling = content.data, .spelling_bytes = content.bytes};
    HG_TRY(hg_json_flag(item, "special", &out->token.is_special, err));
    HG_TRY(hg_json_flag(item, "single_word", &out->token.is_single_word, err));
    HG_TRY(hg_json_flag(item, "lstrip", &out->token.strips_left, err));
    HG_TRY(hg_json_flag(item, "rstrip", &out->token.strips_right, err));
    out->is_normalised = !out->token.is_special;
    return hg_json_flag(item, "normalized", &out->is_normalised, err);
}

/* Like `tokenizers`, this pays no heed to the ids in the file: a token has the model's id for it, or the next free one.
 * Returns the first that is still free. */
static int32_t assign_ids(const hg_word_model *model, entry *entries, size_t count, const hg_trie *first_entries) {
    int32_t next_id = model->count;
    for (entry *each = entries; each < entries + count; each++) {
        const hg_span spelling = hg_token_spelling(&each->token);
        const entry *first = &entries[hg_trie_find(first_entries, spelling)];
        each->id = first < each ? first->id : hg_trie_find(&model->vocabulary, spelling);
        if (each->id < 0) each->id = next_id;
        next_id = hg_max(next_id, each->id + 1);
    }
    return next_id;
}

static hg_status enter_tokens(hg_tokenizer *tokenizer, entry *entries, size_t count, hg_trie_key *keys,
                              hg_text_work *work) {
    hg_trie first_entries;
    for (size_t i = 0; i < count; i++)
        keys[count - 1 - i] = (hg_trie_key){entries[i].token.spelling, entries[i].token.spelling_bytes, (int32_t)i};
    HG_TRY(hg_trie_build(&first_entries, keys, count, &work->arena, work->err));
    HG_TRY(hg_tokens_grow(tokenizer, assign_ids(&tokenizer->model, entries, count, &first_entries), work->err));
    for (size_t i = 0; i < count; i++) {
        hg_token *token = &tokenizer->tokens[entries[i].id];
        const hg_span spelling = hg_token_spelling(&entries[i].token);
        if (token->spelling && hg_trie_find(&tokenizer->model.vocabulary, spelling) != entries[i].id &&
            hg_trie_find(&first_entries, spelling) == (int32_t)i)
            return hg_fail(work->err, HG_INVALID, "\"%s\" would have the id %d, which is taken", spelling.data,
                           entries[i].id);
        entries[i].token.is_special |= token->is_special;
        *token = entries[i].token;
        keys[i] = (hg_trie_key){token->spelling, token->spelling_bytes, entries[i].id};
    }
    return hg_trie_build(&tokenizer->added, keys, count, &tokenizer->arena, work->err);
}

/* Where two tokens normalise alike, a special one wins, and then the earlier. */
static hg_status build_search(hg_tokenizer *tokenizer, const entry *entries, size_t count, bool is_normalised,
                              hg_trie_key *keys, hg_text_work *work) {
    size_t key_count = 0;
    for (int is_special = 0; is_special < 2; is_special++) {
        for (size_t i = count; i-- > 0;) {
            if (entries[i].is_normalised != is_normalised || entries[i].token.is_special != is_special) continue;
            hg_text_piece piece = {.text = hg_token_spelling(&entries[i].token)};
            if (is_normalised) HG_TRY(hg_normalise(tokenizer, &piece, work));
            const char *copy = hg_arena_text(&work->arena, piece.text.data, piece.text.bytes, work->err);
            if (!copy) return HG_NO_MEMORY;
            keys[key_count++] = (hg_trie_key){copy, piece.text.bytes, entries[i].id};
        }
    }
    hg_trie *trie = is_normalised ? &tokenizer->added_normalised : &tokenizer->added_raw;
    return hg_trie_build(trie, keys, key_count, &tokenizer->arena, work->err);
}

hg_status hg_added_tokens_read(hg_tokenizer *tokenizer, const hg_json *section, hg_text_work *work) {
    if (section && section->kind != HG_JSON_ARRAY) return hg_fail(work->err, HG_INVALID, "must be an array");
    entry *entries = hg_arena_array(&work->arena, section ? section->size : 0, sizeof *entries, work->err);
    hg_trie_key *keys = hg_arena_array(&work->arena, section ? section->size : 0, sizeof *keys, work->err);
    if (!entries || !keys) return HG_NO_MEMORY;
    size_t count = 0;
    for (const hg_json *item = section ? section->first : NULL; item; item = item->next) {
        HG_TRY(read_entry(item, &tokenizer->arena, &entries[count], work->err));
        count += entries[count].token.spelling_bytes > 0;
    }
    HG_TRY(enter_tokens(tokenizer, entries, count, keys, work));
    HG_TRY(build_search(tokenizer, entries, count, false, keys, work));
    return build_search(tokenizer, entries, count, true, keys, work);
}

static bool touches_word(hg_span text, size_t start, size_t end) {
    return (start > 0 && hg_is_word(hg_character_previous(text, &start))) ||
           (end < text.bytes && hg_is_word(hg_character_next(text, &end)));
}

hg_status hg_added_tokens_encode(hg_encoder *encoder, const hg_trie *added, hg_text_piece piece,
                                 hg_piece_encoder *encode_rest) {
    const hg_span text = piece.text;
    size_t done = 0, space_end = 0;
    for (size_t at = 0, taken; at < text.bytes; at += taken) {
        taken = 1;
        if (!hg_trie_child(added, 0, text.data[at])) continue;
        const int32_t id = hg_trie_longest(added, 0, hg_span_from(text, at), &taken);
        if (id < 0) continue;
        const hg_token *token = &encoder->tokenizer->tokens[id];
        if (token->is_special && encoder->ignores_special) continue;
        if (token->is_single_word && touches_word(text, at, at + taken)) continue;

        hg_span before = hg_span_cut(text, done, hg_max(at, done));
        if (token->strips_left) before.bytes = hg_span_skip_space_back(before, before.bytes);
        if (before.bytes) HG_TRY(encode_rest(encoder, (hg_text_piece){before, piece.is_first && done == 0}));
        hg_encoder_add(encoder, id);
        /* The search goes on inside stripped white space, as in `tokenizers`, but that is measured only once. */
        done = at + taken;
        if (token->strips_right) done = space_end = hg_span_skip_space(text, hg_max(done, space_end));
    }
    if (done == text.bytes) return HG_OK;
    return encode_rest(encoder, (hg_text_piece){hg_span_from(text, done), piece.is_first && done == 0});
}
