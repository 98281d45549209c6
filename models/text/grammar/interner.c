#include "models/text/grammar/interner.h"

#include <stdlib.h>

enum { FIRST_CAPACITY = 32, SLOTS_TO_AN_ENTRY = 2 };

static int compare_words(const void *a, const void *b) {
    const uint32_t left = *(const uint32_t *)a, right = *(const uint32_t *)b;
    return (left > right) - (left < right);
}

void hg_words_sort(hg_text *text) {
    uint32_t *words = (uint32_t *)text->data;
    const size_t count = text->bytes / sizeof *words;
    if (!count) return;
    qsort(words, count, sizeof *words, compare_words);
    size_t kept = 1;
    for (size_t i = 1; i < count; i++)
        if (words[i] != words[kept - 1]) words[kept++] = words[i];
    text->bytes = kept * sizeof *words;
}

/* The slot that holds the key, or the free one where it belongs. */
static uint32_t *find_slot(const hg_interner *interner, hg_words key, uint32_t hash) {
    for (uint32_t at = hash;; at++) {
        uint32_t *slot = &interner->slots[at & (interner->capacity * SLOTS_TO_AN_ENTRY - 1)];
        if (!*slot) return slot;
        const hg_interned *entry = &interner->entries[*slot - 1];
        if (entry->hash != hash || entry->key.count != key.count) continue;
        if (!key.count || memcmp(entry->key.data, key.data, key.count * sizeof *key.data) == 0) return slot;
    }
}

static bool grow(hg_interner *interner) {
    const size_t capacity = interner->capacity ? 2 * (size_t)interner->capacity : FIRST_CAPACITY;
    hg_interned *entries = hg_arena_bytes(interner->arena, capacity * sizeof *entries, interner->err);
    uint32_t *slots = hg_arena_array(interner->arena, capacity * SLOTS_TO_AN_ENTRY, sizeof *slots, interner->err);
    if (!entries || !slots) return false;
    if (interner->count) memcpy(entries, interner->entries, interner->count * sizeof *entries);
    interner->entries = entries;
    interner->slots = slots;
    interner->capacity = capacity;
    for (uint32_t i = 0; i < interner->count; i++) *find_slot(interner, entries[i].key, entries[i].hash) = i + 1;
    return true;
}

int32_t hg_intern(hg_interner *interner, hg_words key) {
    if (interner->count == interner->capacity && !grow(interner)) return -1;
    uint64_t mixed = key.count;
    for (size_t i = 0; i < key.count; i++) mixed = (mixed ^ mixed >> 29 ^ key.data[i]) * 0x9e3779b97f4a7c15u;
    const uint32_t hash = mixed >> 32;
    uint32_t *slot = find_slot(interner, key, hash);
    if (*slot) return *slot - 1;
    uint32_t *copy = hg_arena_bytes(interner->arena, key.count * sizeof *copy, interner->err);
    if (!copy) return -1;
    if (key.count) memcpy(copy, key.data, key.count * sizeof *copy);
    interner->entries[interner->count] = (hg_interned){{copy, key.count}, hash, 0};
    *slot = ++interner->count;
    return *slot - 1;
}
