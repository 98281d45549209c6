/* A fixed map from byte strings to ids that is walked a byte at a time, so one pass finds every key that starts a text.
 */
#pragma once

#include "models/text/tokenizer/characters.h"

/* Nodes are numbered level by level from the root, 0, so a node's children end where the next node's begin. */
typedef struct {
    struct hg_trie_node {
        uint32_t first_child;
        int32_t id; /* -1 where no key ends */
    } * nodes;
    uint8_t *labels; /* the byte that leads to each node */
    uint16_t from_root[256];
} hg_trie;

typedef struct {
    const char *data;
    uint32_t bytes;
    int32_t id;
} hg_trie_key;

/* Reorders `keys` and keeps no pointer to them. Of equal keys, the last wins. */
HG_MUST_CHECK hg_status hg_trie_build(hg_trie *trie, hg_trie_key *keys, size_t count, hg_arena *arena, hg_error *err);

/* Zero if there is none. */
static inline uint32_t hg_trie_child(const hg_trie *trie, uint32_t node, char byte) {
    if (!node) return trie->from_root[(uint8_t)byte];
    const uint32_t first = trie->nodes[node].first_child, count = trie->nodes[node + 1].first_child - first;
    if (count == 1) return trie->labels[first] == (uint8_t)byte ? first : 0;
    const uint8_t *found = memchr(trie->labels + first, byte, count);
    return found ? found - trie->labels : 0;
}

/* Follows `text` from `*node`; false if no key goes that way. */
bool hg_trie_walk(const hg_trie *trie, uint32_t *node, hg_span text);
/* -1 if it is no key. */
int32_t hg_trie_find(const hg_trie *trie, hg_span key);
/* Going on from `node`, the id of the longest key that takes a byte or more from the start of `text`, or -1. */
int32_t hg_trie_longest(const hg_trie *trie, uint32_t node, hg_span text, size_t *taken_bytes);
