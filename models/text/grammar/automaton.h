/* A regular expression made deterministic, so that its parts can be intersected with each other and with a length. */
#pragma once

#include "models/text/grammar/regex.h"

typedef struct {
    uint32_t class, to;
} hg_automaton_edge;

typedef struct {
    uint32_t first_edge, edge_count;
    bool is_accepting, can_accept;
} hg_automaton_state;

/* In the arena of the rules. State 0 is the start, and there is none after a failure. */
typedef struct {
    hg_automaton_state *states;
    const hg_automaton_edge *edges;
} hg_automaton;

hg_automaton hg_automaton_make(hg_regex *regex);
bool hg_automaton_accepts(hg_rules *rules, const hg_automaton *automaton, hg_span text);
