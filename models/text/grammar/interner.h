/* Numbers lists of words from zero up, in the order that they are first met. Going through the numbers while adding
 * more is a breadth-first search. */
#pragma once

#include "models/text/tokenizer/characters.h"

typedef struct {
    const uint32_t *data;
    size_t count;
} hg_words;

static inline hg_words hg_words_of(const hg_text *text) {
    return (hg_words){(const uint32_t *)text->data, text->bytes / sizeof(uint32_t)};
}
static inline void hg_words_add(hg_text *text, uint32_t word) { hg_text_add(text, &word, sizeof word); }
/* Sorts the words of `text` and drops repeats. */
void hg_words_sort(hg_text *text);

typedef struct {
    hg_words key;
    uint32_t hash;
    uint32_t value; /* the caller's; zero at first */
} hg_interned;

/* Ready once `arena` and `err` are set and the rest is zero. A key's words never move, but `entries` may. */
typedef struct {
    hg_arena *arena;
    hg_error *err;
    hg_interned *entries;
    uint32_t *slots; /* one more than an entry's number */
    uint32_t count, capacity;
} hg_interner;

/* The key's number, or -1 for want of memory. */
int32_t hg_intern(hg_interner *interner, hg_words key);
