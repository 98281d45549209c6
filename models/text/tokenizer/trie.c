#include "models/text/tokenizer/trie.h"

enum { FEW_KEYS = 24, RANKS = 257 };

/* The keys that pass through a node. */
typedef struct {
    uint32_t start, end;
} key_range;

/* Keys that end at this depth come first. */
static int rank_at(const hg_trie_key *key, size_t depth) {
    return depth < key->bytes ? (uint8_t)key->data[depth] + 1 : 0;
}

/* Stable, by one byte. */
static void sort_keys(hg_trie_key *keys, size_t count, size_t depth, hg_trie_key *spare) {
    if (count <= FEW_KEYS) {
        for (size_t i = 1, to; i < count; i++) {
            const hg_trie_key key = keys[i];
            for (to = i; to > 0 && rank_at(&keys[to - 1], depth) > rank_at(&key, depth); to--) keys[to] = keys[to - 1];
            keys[to] = key;
        }
        return;
    }
    uint32_t starts[RANKS + 1] = {0};
    for (size_t i = 0; i < count; i++) starts[rank_at(&keys[i], depth) + 1]++;
    for (int rank = 1; rank < RANKS; rank++) starts[rank] += starts[rank - 1];
    for (size_t i = 0; i < count; i++) spare[starts[rank_at(&keys[i], depth)]++] = keys[i];
    memcpy(keys, spare, count * sizeof *keys);
}

/* Returns the count of nodes. `level` and `below` each have room for a range to a key. */
static uint32_t add_nodes(hg_trie *trie, hg_trie_key *keys, hg_trie_key *spare, key_range *level, key_range *below) {
    uint32_t node = 0, count = 1;
    trie->labels[0] = 0;
    for (size_t depth = 0; node < count; depth++) {
        const uint32_t level_start = node, level_end = count;
        for (; node < level_end; node++) {
            key_range range = level[node - level_start];
            sort_keys(keys + range.start, range.end - range.start, depth, spare);
            trie->nodes[node] = (struct hg_trie_node){count, -1};
            for (uint32_t start = range.start, end = start; start < range.end; start = end) {
                const int rank = rank_at(&keys[start], depth);
                while (++end < range.end && rank_at(&keys[end], depth) == rank) continue;
                if (rank == 0) {
                    trie->nodes[node].id = keys[end - 1].id;
                    continue;
                }
                if (node == 0) trie->from_root[rank - 1] = count;
                below[count - level_end] = (key_range){start, end};
                trie->labels[count++] = rank - 1;
            }
        }
        memcpy(level, below, (count - level_end) * sizeof *level);
    }
    trie->nodes[count] = (struct hg_trie_node){count, -1};
    return count;
}

static hg_status build(hg_trie *trie, hg_trie_key *keys, size_t count, hg_arena *scratch, hg_arena *arena,
                       hg_error *err) {
    size_t most_nodes = 2;
    for (size_t i = 0; i < count; i++) most_nodes += keys[i].bytes;
    if (most_nodes > UINT32_MAX) return hg_fail(err, HG_UNSUPPORTED, "the tokens hold over 4 GiB of text");
    hg_trie draft = {.nodes = hg_arena_bytes(scratch, most_nodes * sizeof *draft.nodes, err),
                     .labels = hg_arena_bytes(scratch, most_nodes, err)};
    hg_trie_key *spare = hg_arena_bytes(scratch, count * sizeof *spare, err);
    key_range *ranges = hg_arena_bytes(scratch, 2 * (count + 1) * sizeof *ranges, err);
    if (!draft.nodes || !draft.labels || !spare || !ranges) return HG_NO_MEMORY;
    ranges[0] = (key_range){0, count};
    const size_t nodes = add_nodes(&draft, keys, spare, ranges, ranges + count + 1);

    *trie = draft;
    trie->nodes = hg_arena_bytes(arena, (nodes + 1) * sizeof *trie->nodes, err);
    trie->labels = hg_arena_bytes(arena, nodes, err);
    if (!trie->nodes || !trie->labels) return HG_NO_MEMORY;
    memcpy(trie->nodes, draft.nodes, (nodes + 1) * sizeof *trie->nodes);
    memcpy(trie->labels, draft.labels, nodes);
    return HG_OK;
}

hg_status hg_trie_build(hg_trie *trie, hg_trie_key *keys, size_t count, hg_arena *arena, hg_error *err) {
    hg_arena scratch = {.budget = arena->budget};
    hg_status status = build(trie, keys, count, &scratch, arena, err);
    hg_arena_fini(&scratch);
    return status;
}

bool hg_trie_walk(const hg_trie *trie, uint32_t *node, hg_span text) {
    for (size_t at = 0; at < text.bytes; at++) {
        *node = hg_trie_child(trie, *node, text.data[at]);
        if (!*node) return false;
    }
    return true;
}

int32_t hg_trie_find(const hg_trie *trie, hg_span key) {
    uint32_t node = 0;
    return hg_trie_walk(trie, &node, key) ? trie->nodes[node].id : -1;
}

int32_t hg_trie_longest(const hg_trie *trie, uint32_t node, hg_span text, size_t *taken_bytes) {
    int32_t id = -1;
    for (size_t at = 0; at < text.bytes && (node = hg_trie_child(trie, node, text.data[at])); at++) {
        if (trie->nodes[node].id < 0) continue;
        id = trie->nodes[node].id;
        *taken_bytes = at + 1;
    }
    return id;
}
