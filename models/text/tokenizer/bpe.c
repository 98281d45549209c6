/* Byte-pair encoding: a word starts as its characters, and the neighbours whose merge is listed earliest are joined,
 * leftmost first, until no merge applies. */
#include <stdlib.h>

#include "models/text/tokenizer/parts.h"

enum { LONG_WORD_SYMBOLS = 32 };

typedef struct {
    int32_t left, right;
    uint32_t rank; /* from 1; zero marks an empty slot */
    int32_t merged;
} merge;

typedef struct hg_bpe {
    merge *merges; /* open addressing, at most half full */
    int hash_bits;
    bool fuses_unknown, prefers_whole_word;
    int32_t character_ids[HG_BYTE_CHARACTERS];
    uint64_t seams[256][4]; /* bit b of row a: some merge joins a token that ends in byte a to one that starts with b */
} hg_bpe;

typedef struct {
    int32_t id;
    int32_t previous, next;
    uint32_t rank; /* of its merge with the next, or zero */
    int32_t merged;
} symbol;

/* The least first. Each item is a rank above the index of a symbol. */
typedef struct {
    uint64_t *items;
    size_t count;
} heap;

static merge *slot_of(const hg_bpe *bpe, int32_t left, int32_t right) {
    const size_t mask = ((size_t)1 << bpe->hash_bits) - 1;
    size_t at = ((uint64_t)left << 32 | (uint32_t)right) * 0x9e3779b97f4a7c15u >> (64 - bpe->hash_bits);
    while (bpe->merges[at].rank && (bpe->merges[at].left != left || bpe->merges[at].right != right))
        at = (at + 1) & mask;
    return &bpe->merges[at];
}

static void push(heap *queue, uint64_t item) {
    size_t at = queue->count++;
    for (; at > 0 && queue->items[(at - 1) / 2] > item; at = (at - 1) / 2)
        queue->items[at] = queue->items[(at - 1) / 2];
    queue->items[at] = item;
}

static uint64_t pop(heap *queue) {
    uint64_t *items = queue->items;
    const uint64_t least = items[0], last = items[--queue->count];
    size_t at = 0;
    for (size_t child; (child = 2 * at + 1) < queue->count; at = child) {
        child += items[child + 1] < items[child]; /* `last` still stands past the end */
        if (items[child] >= last) break;
        items[at] = items[child];
    }
    items[at] = last;
    return least;
}

static void offer(const hg_bpe *bpe, symbol *symbols, int32_t at, int32_t count, heap *queue) {
    symbol *left = &symbols[at];
    left->rank = 0;
    if (left->next == count) return;
    const merge *found = slot_of(bpe, left->id, symbols[left->next].id);
    left->rank = found->rank;
    left->merged = found->merged;
    if (left->rank) push(queue, (uint64_t)left->rank << 32 | (uint32_t)at);
}

/* A merge takes one item from the heap and adds two at most, so `items` needs room for twice the count. */
static void merge_all(hg_encoder *encoder, symbol *symbols, int32_t count, uint64_t *items) {
    const hg_bpe *bpe = encoder->tokenizer->model.bpe;
    heap queue = {items, 0};
    for (int32_t at = 0; at < count; at++) {
        symbols[at].previous = at - 1;
        symbols[at].next = at + 1;
        offer(bpe, symbols, at, count, &queue);
    }
    while (queue.count) {
        const uint64_t item = pop(&queue);
        const int32_t at = (int32_t)(item & UINT32_MAX);
        symbol *left = &symbols[at];
        if (left->rank != item >> 32) continue;
        symbol *right = &symbols[left->next];
        right->rank = 0;
        left->id = left->merged;
        left->next = right->next;
        if (left->next < count) symbols[left->next].previous = at;
        offer(bpe, symbols, at, count, &queue);
        if (at > 0) offer(bpe, symbols, left->previous, count, &queue);
    }
    for (int32_t at = 0; at < count; at = symbols[at].next) hg_encoder_add(encoder, symbols[at].id);
}

/* Returns their count, which is at most the word's bytes. As in `tokenizers`, a character with no token is dropped if
 * there is no unknown token, and an unknown token comes after any bytes that directly follow it. */
static int32_t list_symbols(const hg_word_model *model, hg_span word, symbol *symbols) {
    int32_t count = 0;
    bool owes_unknown = false;
    for (size_t start = 0, end = 0; start < word.bytes; start = end) {
        const int32_t character = hg_character_next(word, &end);
        const hg_span text = hg_span_cut(word, start, end);
        const int32_t id = character < HG_BYTE_CHARACTERS ? model->bpe->character_ids[character]
                                                          : hg_trie_find(&model->vocabulary, text);
        if (id < 0 && hg_word_model_has_bytes(model, text)) {
            for (size_t at = start; at < end; at++) symbols[count++].id = model->byte_ids[(uint8_t)word.data[at]];
            continue;
        }
        if (owes_unknown && (id >= 0 || !model->bpe->fuses_unknown)) symbols[count++].id = model->unknown_id;
        owes_unknown = id < 0 && model->unknown_id >= 0;
        if (id >= 0) symbols[count++].id = id;
    }
    if (owes_unknown) symbols[count++].id = model->unknown_id;
    return count;
}

static bool may_join(const hg_tokenizer *tokenizer, int32_t left, int32_t right) {
    const hg_token *before = &tokenizer->tokens[left], *after = &tokenizer->tokens[right];
    if (!before->spelling_bytes || !after->spelling_bytes) return true;
    const uint8_t last = before->spelling[before->spelling_bytes - 1], first = after->spelling[0];
    return tokenizer->model.bpe->seams[last][first / 64] >> first % 64 & 1;
}

static hg_status encode_word(hg_encoder *encoder, hg_span word) {
    const hg_word_model *model = &encoder->tokenizer->model;
    const int32_t whole = model->bpe->prefers_whole_word ? hg_trie_find(&model->vocabulary, word) : -1;
    if (whole >= 0) {
        hg_encoder_add(encoder, whole);
        return HG_OK;
    }
    uint64_t *items = hg_text_work_scratch(&encoder->work, word.bytes * (2 * sizeof *items + sizeof(symbol)));
    if (!items) return HG_NO_MEMORY;
    symbol *symbols = (symbol *)(items + 2 * word.bytes);
    const int32_t count = list_symbols(model, word, symbols);
    /* Without a pre-tokeniser a whole text is one word. Cutting it where no merge can reach keeps the heap small. */
    int32_t start = 0;
    for (int32_t at = 1; at < count && count > LONG_WORD_SYMBOLS; at++) {
        if (may_join(encoder->tokenizer, symbols[at - 1].id, symbols[at].id)) continue;
        merge_all(encoder, symbols + start, at - start, items);
        start = at;
    }
    merge_all(encoder, symbols + start, count - start, items);
    return HG_OK;
}

/* A merge is ["a", "b"], or in older files "a b". */
static bool split_merge(const hg_json *entry, hg_span *left, hg_span *right) {
    if (hg_json_is_pair(entry, HG_JSON_STRING)) {
        *left = hg_json_span(entry->first);
        *right = hg_json_span(entry->first->next);
        return true;
    }
    const char *space = entry->kind == HG_JSON_STRING ? memchr(entry->text, ' ', entry->size) : NULL;
    if (!space) return false;
    *left = (hg_span){entry->text, space - entry->text};
    *right = hg_span_from(hg_json_span(entry), left->bytes + 1);
    return true;
}

static hg_status add_merge(hg_bpe *bpe, const hg_trie *vocabulary, const hg_json *entry, uint32_t rank, hg_error *err) {
    hg_span left, right;
    if (!split_merge(entry, &left, &right) || !left.bytes || !right.bytes)
        return hg_fail(err, HG_INVALID, "merge %u must be two tokens", rank);
    merge added = {-1, hg_trie_find(vocabulary, right), rank, -1};
    uint32_t node = 0;
    if (hg_trie_walk(vocabulary, &node, left)) added.left = vocabulary->nodes[node].id;
    if (added.left >= 0 && hg_trie_walk(vocabulary, &node, right)) added.merged = vocabulary->nodes[node].id;
    if (added.right < 0 || added.merged < 0)
        return hg_fail(err, HG_INVALID, "merge %u, of \"%.*s\" and \"%.*s\", needs a token that the vocabulary lacks",
                       rank, (int)left.bytes, left.data, (int)right.bytes, right.data);
    *slot_of(bpe, added.left, added.right) = added;
    const uint8_t last = left.data[left.bytes - 1], first = right.data[0];
    bpe->seams[last][first / 64] |= (uint64_t)1 << first % 64;
    return HG_OK;
}

static hg_status refuse_variants(const hg_json *section, hg_error *err) {
    static const char *const affixes[] = {"continuing_subword_prefix", "end_of_word_suffix"};
    for (size_t i = 0; i < HG_COUNT(affixes); i++) {
        const hg_json *affix = hg_json_get(section, affixes[i]);
        if (affix && !hg_json_is(affix, ""))
            return hg_fail(err, HG_UNSUPPORTED, "BPE with \"%s\" is not supported", affixes[i]);
    }
    const hg_json *dropout = hg_json_get(section, "dropout");
    if (dropout && strtod(dropout->text, NULL) != 0)
        return hg_fail(err, HG_UNSUPPORTED, "BPE with \"dropout\" is not supported");
    return HG_OK;
}

hg_status hg_bpe_read(hg_tokenizer *tokenizer, const hg_json *section, hg_text_work *work) {
    hg_error *err = work->err;
    hg_word_model *model = &tokenizer->model;
    const hg_json *merges;
    HG_TRY(refuse_variants(section, err));
    HG_TRY(hg_json_need(section, "merges", HG_JSON_ARRAY, &merges, err));
    if (hg_json_get(section, "unk_token")) HG_TRY(hg_unknown_token_read(model, section, err));
    hg_bpe *bpe = hg_arena_array(&tokenizer->arena, 1, sizeof *bpe, err);
    if (!bpe) return HG_NO_MEMORY;
    HG_TRY(hg_json_flag(section, "fuse_unk", &bpe->fuses_unknown, err));
    HG_TRY(hg_json_flag(section, "ignore_merges", &bpe->prefers_whole_word, err));
    for (int32_t character = 0; character < HG_BYTE_CHARACTERS; character++) {
        char text[4];
        const hg_span spelling = {text, hg_character_put(text, character) - text};
        bpe->character_ids[character] = hg_trie_find(&model->vocabulary, spelling);
    }

    bpe->hash_bits = 1;
    while ((size_t)1 << bpe->hash_bits < 2 * (size_t)merges->size) bpe->hash_bits++;
    bpe->merges = hg_arena_array(&tokenizer->arena, (size_t)1 << bpe->hash_bits, sizeof *bpe->merges, err);
    if (!bpe->merges) return HG_NO_MEMORY;
    uint32_t rank = 1;
    for (const hg_json *entry = merges->first; entry; entry = entry->next, rank++) {
        const bool is_heading = entry->kind == HG_JSON_STRING && strncmp(entry->text, "#version", 8) == 0;
        if (!is_heading) HG_TRY(add_merge(bpe, &model->vocabulary, entry, rank, err));
    }
    model->bpe = bpe;
    model->encode_word = encode_word;
    return HG_OK;
}
