/* The ordinary tokens, in tries by their bytes. Most are plain: whole characters that JSON need not escape. Inside a
 * string all of those fit, so they are kept apart, by length, and their tries need no walk there. */
#pragma once

#include "models/text/grammar/grammar.h"
#include "models/text/tokenizer/trie.h"

enum { HG_TOKEN_SLICES = 4 };

typedef struct {
    hg_trie trie;
    uint32_t most_characters; /* UINT32_MAX in the last slice, which holds every other token */
    uint64_t *members;        /* a bit to each id */
} hg_token_slice;

struct hg_token_index {
    hg_arena arena;
    const hg_tokenizer *tokenizer;
    size_t mask_words;
    hg_token_slice slices[HG_TOKEN_SLICES];
    struct hg_token_twin {
        int32_t id, in_trie;
    } * twins; /* tokens with the bytes of another */
    size_t twin_count;
};

static inline void hg_mask_set(uint64_t *mask, uint32_t id) { mask[id / 64] |= UINT64_C(1) << id % 64; }
static inline bool hg_mask_has(const uint64_t *mask, uint32_t id) { return mask[id / 64] >> id % 64 & 1; }
