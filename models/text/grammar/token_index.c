#include "models/text/grammar/token_index.h"

#include "base/utf8.h"

/* A longer token is never offered, which bounds the depth of a walk. */
enum { MOST_TOKEN_BYTES = 512 };
static const uint32_t slice_characters[HG_TOKEN_SLICES] = {8, 16, 32, UINT32_MAX};

/* -1 for a token that is never offered. */
static int slice_of(const hg_tokenizer *tokenizer, int32_t id) {
    const hg_span token = hg_tokenizer_bytes(tokenizer, id);
    if (!token.bytes || token.bytes > MOST_TOKEN_BYTES || hg_tokenizer_is_special(tokenizer, id)) return -1;
    char text[MOST_TOKEN_BYTES + 1];
    *(char *)mempcpy(text, token.data, token.bytes) = '\0';
    int slice = 0;
    for (size_t at = 0, characters = 1, bytes; at < token.bytes; at += bytes, characters++) {
        bytes = hg_utf8_character_bytes(text + at);
        if (!bytes || (uint8_t)text[at] < ' ' || text[at] == '"' || text[at] == '\\') return HG_TOKEN_SLICES - 1;
        slice += characters > slice_characters[slice];
    }
    return slice;
}

static hg_status build_slice(hg_token_index *index, hg_token_slice *slice, hg_trie_key *keys, hg_text *twins) {
    size_t count = 0;
    for (int32_t id = 0; id < hg_tokenizer_size(index->tokenizer); id++) {
        const hg_span token = hg_tokenizer_bytes(index->tokenizer, id);
        if (hg_mask_has(slice->members, id)) keys[count++] = (hg_trie_key){token.data, token.bytes, id};
    }
    HG_TRY(hg_trie_build(&slice->trie, keys, count, &index->arena, twins->err));
    for (size_t i = 0; i < count; i++) {
        const struct hg_token_twin twin = {keys[i].id,
                                           hg_trie_find(&slice->trie, (hg_span){keys[i].data, keys[i].bytes})};
        if (twin.id != twin.in_trie) hg_text_add(twins, &twin, sizeof twin);
    }
    return hg_text_status(twins);
}

static hg_status build(hg_token_index *index, hg_arena *scratch, hg_error *err) {
    const int32_t size = hg_tokenizer_size(index->tokenizer);
    index->mask_words = hg_divide_up(size, 64);
    hg_trie_key *keys = hg_arena_bytes(scratch, size * sizeof *keys, err);
    uint64_t *members = hg_arena_array(&index->arena, index->mask_words, HG_TOKEN_SLICES * sizeof *members, err);
    if (!keys || !members) return HG_NO_MEMORY;
    for (int32_t id = 0; id < size; id++) {
        const int slice = slice_of(index->tokenizer, id);
        if (slice >= 0) hg_mask_set(members + slice * index->mask_words, id);
    }
    hg_text twins = {.arena = &index->arena, .err = err};
    for (int i = 0; i < HG_TOKEN_SLICES; i++) {
        index->slices[i].most_characters = slice_characters[i];
        index->slices[i].members = members + i * index->mask_words;
        HG_TRY(build_slice(index, &index->slices[i], keys, &twins));
    }
    index->twins = (struct hg_token_twin *)twins.data;
    index->twin_count = twins.bytes / sizeof *index->twins;
    return HG_OK;
}

hg_status hg_token_index_create(const hg_tokenizer *tokenizer, hg_memory_budget *budget, hg_token_index **out,
                                hg_error *err) {
    *out = NULL;
    hg_arena arena = {.budget = budget}, scratch = arena;
    hg_token_index *index = hg_arena_array(&arena, 1, sizeof *index, err);
    if (!index) return HG_NO_MEMORY;
    index->arena = arena;
    index->tokenizer = tokenizer;
    const hg_status status = build(index, &scratch, err);
    hg_arena_fini(&scratch);
    if (status == HG_OK)
        *out = index;
    else
        hg_token_index_destroy(index);
    return status;
}

void hg_token_index_destroy(hg_token_index *index) {
    if (!index) return;
    hg_arena arena = index->arena; /* which holds the index itself */
    hg_arena_fini(&arena);
}
