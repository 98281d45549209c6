/* Masks: each state's is found once, by walking the tries of tokens and the automaton together. */
#include <math.h>

#include "models/text/grammar/states.h"
#include "models/text/grammar/token_index.h"

enum { CACHE_BYTES = 8 << 20 };

struct hg_matcher {
    hg_arena arena;
    const hg_token_index *index;
    hg_states automata[2], *states; /* the other is empty, but for a moment when the cache is dropped */
    hg_state *state;
    size_t kept_bytes; /* what was left when it was last dropped */
};

static hg_status status_of(const hg_matcher *matcher, hg_error *err) {
    if (matcher->states->status != HG_OK) *err = matcher->states->err;
    return matcher->states->status;
}

hg_status hg_matcher_create(const hg_grammar *grammar, const hg_token_index *index, hg_memory_budget *budget,
                            hg_matcher **out, hg_error *err) {
    *out = NULL;
    hg_arena arena = {.budget = budget};
    hg_matcher *matcher = hg_arena_array(&arena, 1, sizeof *matcher, err);
    if (!matcher) return HG_NO_MEMORY;
    matcher->arena = arena;
    matcher->index = index;
    matcher->states = matcher->automata;
    hg_states_init(matcher->states, grammar, budget);
    matcher->state = hg_states_start(matcher->states);
    const hg_status status = status_of(matcher, err);
    if (status == HG_OK)
        *out = matcher;
    else
        hg_matcher_destroy(matcher);
    return status;
}

void hg_matcher_destroy(hg_matcher *matcher) {
    if (!matcher) return;
    hg_arena_fini(&matcher->states->arena);
    hg_arena arena = matcher->arena; /* which holds the matcher itself */
    hg_arena_fini(&arena);
}

bool hg_matcher_is_complete(const hg_matcher *matcher) { return matcher->state->is_complete; }

static hg_state *after_byte(hg_states *states, hg_state *from, uint8_t byte) {
    return from->after[byte] ? from->after[byte] : hg_states_step(states, from, byte);
}

static void walk(hg_states *states, const hg_trie *trie, uint32_t node, hg_state *from, uint64_t *mask) {
    for (uint32_t child = trie->nodes[node].first_child; child < trie->nodes[node + 1].first_child; child++) {
        hg_state *to = after_byte(states, from, trie->labels[child]);
        if (to == &states->dead) continue;
        if (trie->nodes[child].id >= 0) hg_mask_set(mask, trie->nodes[child].id);
        if (trie->nodes[child].first_child < trie->nodes[child + 1].first_child) walk(states, trie, child, to, mask);
    }
}

static hg_status find_mask(hg_matcher *matcher, hg_error *err) {
    const hg_token_index *index = matcher->index;
    hg_state *state = matcher->state;
    uint64_t *mask = hg_arena_array(&matcher->states->arena, index->mask_words, sizeof *mask, err), any = 0;
    if (!mask) return HG_NO_MEMORY;
    for (const hg_token_slice *slice = index->slices; slice < index->slices + HG_TOKEN_SLICES; slice++) {
        if (slice->most_characters > state->free_characters)
            walk(matcher->states, &slice->trie, 0, state, mask);
        else
            for (size_t i = 0; i < index->mask_words; i++) mask[i] |= slice->members[i];
    }
    HG_TRY(status_of(matcher, err));
    for (size_t i = 0; i < index->twin_count; i++)
        if (hg_mask_has(mask, index->twins[i].in_trie)) hg_mask_set(mask, index->twins[i].id);
    for (size_t i = 0; i < state->frames.count; i++) {
        const uint32_t symbol = hg_frame_node(matcher->states, state->frames.data[i])->low;
        if (symbol >= HG_FIRST_TOKEN_SYMBOL) hg_mask_set(mask, symbol - HG_FIRST_TOKEN_SYMBOL);
    }
    for (size_t i = 0; i < index->mask_words && !any; i++) any = mask[i];
    if (!any && !state->is_complete)
        return hg_fail(err, HG_UNSUPPORTED, "the model has no token for a character that the schema needs");
    state->mask = mask;
    return HG_OK;
}

hg_status hg_matcher_mask(hg_matcher *matcher, float *logits, size_t count, hg_error *err) {
    if (!matcher->state->mask) HG_TRY(find_mask(matcher, err));
    const uint64_t *mask = matcher->state->mask;
    const size_t whole_words = hg_min(count / 64, matcher->index->mask_words);
    for (size_t word = 0; word < whole_words; word++) {
        float *some = logits + word * 64;
        if (!mask[word])
            for (int i = 0; i < 64; i++) some[i] = -INFINITY;
        else
            for (uint64_t barred = ~mask[word]; barred; barred &= barred - 1) some[__builtin_ctzll(barred)] = -INFINITY;
    }
    for (size_t id = whole_words * 64; id < count; id++)
        if (id / 64 >= matcher->index->mask_words || !hg_mask_has(mask, id)) logits[id] = -INFINITY;
    return HG_OK;
}

static void drop_cache(hg_matcher *matcher) {
    hg_states *old = matcher->states;
    matcher->states = &matcher->automata[old == matcher->automata];
    hg_states_init(matcher->states, old->grammar, old->arena.budget);
    matcher->state = hg_states_copy(matcher->states, old, matcher->state);
    matcher->kept_bytes = matcher->states->arena.held_bytes;
    hg_arena_fini(&old->arena);
}

hg_status hg_matcher_accept(hg_matcher *matcher, int32_t id, hg_error *err) {
    hg_states *states = matcher->states;
    const hg_span token = hg_tokenizer_bytes(matcher->index->tokenizer, id);
    hg_state *state = token.data ? matcher->state : &states->dead;
    if (hg_tokenizer_is_special(matcher->index->tokenizer, id))
        state = hg_states_step(states, state, HG_FIRST_TOKEN_SYMBOL + id);
    else
        for (size_t at = 0; token.data && at < token.bytes; at++) state = after_byte(states, state, token.data[at]);
    states->work = 0;
    HG_TRY(status_of(matcher, err));
    if (state == &states->dead) return hg_fail(err, HG_INVALID, "token %d does not fit the grammar", id);
    matcher->state = state;
    if (states->arena.held_bytes > CACHE_BYTES + 2 * matcher->kept_bytes) drop_cache(matcher);
    return status_of(matcher, err);
}
