#include "models/text/grammar/states.h"

#include <stdlib.h>

enum { MOST_WORK = 1 << 24, MOST_BYTES = 128 << 20 };
enum { BOTTOM = 0 }; /* the frame under every stack */
static const hg_rule FORK = UINT32_MAX;

typedef struct {
    hg_rule rule;
    uint32_t count; /* of a repeat's rounds so far; in a fork, the other parent */
    uint32_t parent;
} frame;

static frame frame_at(const hg_states *states, uint32_t number) {
    const uint32_t *words = states->frames.entries[number].key.data;
    return (frame){words[0], words[1], words[2]};
}

const hg_rule_node *hg_frame_node(const hg_states *states, uint32_t number) {
    return &states->grammar->nodes[frame_at(states, number).rule];
}

static bool spend(hg_states *states, size_t steps) {
    states->work += steps;
    if (states->status == HG_OK && (states->work > MOST_WORK || states->arena.held_bytes > MOST_BYTES))
        states->status = hg_fail(&states->err, HG_UNSUPPORTED, "the schema is too ambiguous to follow");
    return states->status == HG_OK;
}

static uint32_t add_frame(hg_states *states, hg_rule rule, uint32_t count, uint32_t parent) {
    const int32_t number = hg_intern(&states->frames, (hg_words){(uint32_t[]){rule, count, parent}, 3});
    if (number < 0) states->status = HG_NO_MEMORY;
    return number < 0 ? BOTTOM : number;
}

void hg_states_init(hg_states *states, const hg_grammar *grammar, hg_memory_budget *budget) {
    *states = (hg_states){.grammar = grammar, .arena.budget = budget};
    states->frames = states->keys = (hg_interner){.arena = &states->arena, .err = &states->err};
    states->states = (hg_text){.arena = &states->arena, .err = &states->err};
    states->pending = states->waiting = states->key = states->states;
    add_frame(states, HG_RULE_NEVER, 0, BOTTOM);
}

static void enter(hg_states *states, hg_rule rule, uint32_t parent) {
    if (!states->grammar->nodes[rule].is_possible) return;
    hg_words_add(&states->pending, rule == HG_RULE_EMPTY ? parent : add_frame(states, rule, 0, parent));
}

static void open_frame(hg_states *states, frame open, uint32_t *free_characters) {
    if (open.rule == FORK) {
        hg_words_add(&states->pending, open.count);
        hg_words_add(&states->pending, open.parent);
        return;
    }
    const hg_rule_node *node = &states->grammar->nodes[open.rule];
    if (node->kind == HG_NODE_SYMBOLS) {
        hg_text_add(&states->waiting, &open, sizeof open);
    } else if (node->kind == HG_NODE_SEQUENCE) {
        enter(states, node->first, add_frame(states, node->second, 0, open.parent));
    } else if (node->kind == HG_NODE_CHOICE) {
        enter(states, node->first, open.parent);
        enter(states, node->second, open.parent);
    } else {
        if (open.count >= node->low) hg_words_add(&states->pending, open.parent);
        if (open.count == node->high) return;
        const bool stops_counting = node->high == HG_UNBOUNDED && open.count == node->low;
        enter(states, node->first, add_frame(states, open.rule, open.count + !stops_counting, open.parent));
        if (node->is_free_text) *free_characters = hg_max(*free_characters, node->high - open.count);
    }
}

static int compare_frames(const void *a, const void *b) {
    const frame *left = a, *right = b;
    if (left->rule != right->rule) return left->rule < right->rule ? -1 : 1;
    return (left->parent > right->parent) - (left->parent < right->parent);
}

static void merge_waiting(hg_states *states) {
    frame *waiting = (frame *)states->waiting.data;
    const size_t count = states->waiting.bytes / sizeof *waiting;
    if (count) qsort(waiting, count, sizeof *waiting, compare_frames);
    states->key.bytes = 0;
    for (size_t i = 0; i < count; i++) {
        if (i + 1 < count && waiting[i + 1].rule == waiting[i].rule)
            waiting[i + 1].parent = add_frame(states, FORK, waiting[i].parent, waiting[i + 1].parent);
        else
            hg_words_add(&states->key, add_frame(states, waiting[i].rule, 0, waiting[i].parent));
    }
}

/* The state of the frames in `states->key`. */
static hg_state *add_state(hg_states *states, bool is_complete, uint32_t free_characters) {
    hg_words_add(&states->key, is_complete);
    if (states->pending.has_failed || states->waiting.has_failed || states->key.has_failed)
        states->status = HG_NO_MEMORY;
    if (states->status != HG_OK) return &states->dead;
    const uint32_t known = states->keys.count;
    const int32_t number = hg_intern(&states->keys, hg_words_of(&states->key));
    if (number >= 0 && (uint32_t)number < known) return ((hg_state **)states->states.data)[number];
    hg_state *added = number < 0 ? NULL : hg_arena_array(&states->arena, 1, sizeof *added, &states->err);
    if (added) hg_text_add(&states->states, &added, sizeof added);
    if (!added || states->states.has_failed) {
        states->status = HG_NO_MEMORY;
        return &states->dead;
    }
    added->frames = states->keys.entries[number].key;
    added->frames.count--;
    added->is_complete = is_complete;
    added->free_characters = free_characters;
    return added;
}

/* Opens the pending frames until each waits for a symbol. */
static hg_state *settle(hg_states *states) {
    if (!states->pending.bytes && !states->pending.has_failed) return &states->dead;
    bool is_complete = false;
    uint32_t free_characters = 0;
    states->round++;
    states->waiting.bytes = 0;
    while (states->pending.bytes && spend(states, 4)) {
        states->pending.bytes -= sizeof(uint32_t);
        const uint32_t number = *(uint32_t *)(states->pending.data + states->pending.bytes);
        if (states->frames.entries[number].value == states->round) continue;
        states->frames.entries[number].value = states->round;
        if (number == BOTTOM)
            is_complete = true;
        else
            open_frame(states, frame_at(states, number), &free_characters);
    }
    merge_waiting(states);
    return add_state(states, is_complete, free_characters);
}

hg_state *hg_states_start(hg_states *states) {
    enter(states, states->grammar->root, BOTTOM);
    return settle(states);
}

hg_state *hg_states_step(hg_states *states, hg_state *from, uint32_t symbol) {
    if (!spend(states, from->frames.count)) return &states->dead;
    /* The bytes around this one that no rule tells from it. */
    uint32_t low = 0, high = HG_FIRST_TOKEN_SYMBOL - 1;
    for (size_t i = 0; i < from->frames.count; i++) {
        const frame waiting = frame_at(states, from->frames.data[i]);
        const hg_rule_node *node = &states->grammar->nodes[waiting.rule];
        const bool is_below = node->high<symbol, is_above = node->low> symbol;
        if (!is_below && !is_above) enter(states, node->first, waiting.parent);
        if (!is_above) low = hg_max(low, is_below ? node->high + 1 : node->low);
        if (!is_below) high = hg_min(high, is_above ? node->low - 1 : node->high);
    }
    hg_state *to = settle(states);
    if (symbol < HG_FIRST_TOKEN_SYMBOL)
        for (uint32_t byte = low; byte <= high; byte++) from->after[byte] = to;
    return to;
}

/* A frame is numbered after its parents, so one pass down finds those in use, and one pass up copies them. */
hg_state *hg_states_copy(hg_states *to, hg_states *from, const hg_state *state) {
    hg_interned *old = from->frames.entries;
    const uint32_t is_used = ++from->round;
    for (size_t i = 0; i < state->frames.count; i++) old[state->frames.data[i]].value = is_used;
    for (uint32_t number = from->frames.count - 1; number > BOTTOM; number--) {
        if (old[number].value != is_used) continue;
        const frame used = frame_at(from, number);
        old[used.parent].value = is_used;
        if (used.rule == FORK) old[used.count].value = is_used;
    }
    old[BOTTOM].value = BOTTOM;
    for (uint32_t number = BOTTOM + 1; number < from->frames.count; number++) {
        if (old[number].value != is_used) continue;
        const frame used = frame_at(from, number);
        const uint32_t count = used.rule == FORK ? old[used.count].value : used.count;
        old[number].value = add_frame(to, used.rule, count, old[used.parent].value);
    }
    to->key.bytes = 0;
    for (size_t i = 0; i < state->frames.count; i++) hg_words_add(&to->key, old[state->frames.data[i]].value);
    return add_state(to, state->is_complete, state->free_characters);
}
