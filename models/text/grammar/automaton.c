/* The subset construction. */
#include "models/text/grammar/automaton.h"

typedef struct {
    hg_rules *rules;
    hg_regex_node *nodes;
    uint32_t round;
    hg_interner subsets;
    hg_text states, edges;
    hg_text pending, reached, cuts, targets, class; /* lists of words */
} builder;

static void add_word(builder *build, hg_text *list, uint32_t word) {
    hg_rules_append(build->rules, list, &word, sizeof word);
}

/* Follows the pending nodes as far as they go without a character. */
static hg_words reach(builder *build, bool is_at_start, bool is_at_end) {
    build->round++;
    build->reached.bytes = 0;
    while (build->pending.bytes) {
        build->pending.bytes -= sizeof(uint32_t);
        const uint32_t number = *(uint32_t *)(build->pending.data + build->pending.bytes);
        hg_regex_node *node = &build->nodes[number];
        if (node->round == build->round) continue;
        node->round = build->round;
        if (node->kind == HG_REGEX_PASS && node->other) add_word(build, &build->pending, node->other);
        if (node->kind == HG_REGEX_PASS || (node->kind == HG_REGEX_AT_START && is_at_start) ||
            (node->kind == HG_REGEX_AT_END && is_at_end))
            add_word(build, &build->pending, node->next);
        else if (node->kind != HG_REGEX_AT_START)
            add_word(build, &build->reached, number);
    }
    if (is_at_start) add_word(build, &build->reached, 0); /* so that no later state is taken for the first */
    hg_words_sort(&build->reached);
    return hg_words_of(&build->reached);
}

static bool is_accepting(builder *build, hg_words subset, bool is_at_start, uint32_t wanted_count) {
    for (size_t i = 0; i < subset.count; i++) add_word(build, &build->pending, subset.data[i]);
    const hg_words ends = reach(build, is_at_start, true);
    for (size_t i = 0; i < ends.count; i++) {
        if (build->nodes[ends.data[i]].kind == HG_REGEX_BARRED) return false;
        wanted_count -= build->nodes[ends.data[i]].kind == HG_REGEX_WANTED;
    }
    return wanted_count == 0;
}

static hg_words class_of(const builder *build, uint32_t number) {
    const hg_regex_node *node = &build->nodes[number];
    return node->kind == HG_REGEX_CHARACTER ? build->rules->classes.entries[node->other].key : (hg_words){0};
}

/* Cuts the characters into ranges that no node tells apart, and finds the state that each range leads to. */
static void find_targets(builder *build, hg_words subset) {
    build->cuts.bytes = build->targets.bytes = 0;
    add_word(build, &build->cuts, 0);
    add_word(build, &build->cuts, HG_CHARACTER_END);
    for (size_t i = 0; i < subset.count && build->rules->status == HG_OK; i++) {
        const hg_words class = class_of(build, subset.data[i]);
        for (size_t j = 0; j < class.count; j++) add_word(build, &build->cuts, class.data[j]);
    }
    hg_words_sort(&build->cuts);
    const hg_words cuts = hg_words_of(&build->cuts);
    for (size_t cut = 0; cut + 1 < cuts.count && hg_rules_spend(build->rules, subset.count); cut++) {
        for (size_t i = 0; i < subset.count; i++)
            if (hg_class_has(class_of(build, subset.data[i]), cuts.data[cut]))
                add_word(build, &build->pending, build->nodes[subset.data[i]].next);
        add_word(build, &build->targets, hg_rules_intern(build->rules, &build->subsets, reach(build, false, false)));
    }
}

/* One edge to each target. No edge leads to state 0, so that marks a range that is done. */
static void add_edges(builder *build) {
    const uint32_t *cuts = (uint32_t *)build->cuts.data;
    uint32_t *targets = (uint32_t *)build->targets.data;
    const size_t count = hg_words_of(&build->targets).count;
    for (size_t first = 0; first < count; first++) {
        const uint32_t to = targets[first];
        if (!to) continue;
        if (!hg_rules_spend(build->rules, count)) return;
        build->class.bytes = 0;
        for (size_t i = first; i < count; i++) {
            if (targets[i] != to) continue;
            add_word(build, &build->class, cuts[i]);
            while (i < count && targets[i] == to) targets[i++] = 0;
            add_word(build, &build->class, cuts[i]);
        }
        const int32_t class = hg_rules_intern(build->rules, &build->rules->classes, hg_words_of(&build->class));
        hg_rules_append(build->rules, &build->edges, &(hg_automaton_edge){class, to}, sizeof(hg_automaton_edge));
    }
}

static void mark_live_states(hg_rules *rules, const hg_automaton *automaton, size_t count) {
    for (bool has_changed = true; has_changed && hg_rules_spend(rules, count);) {
        has_changed = false;
        for (size_t i = count; i-- > 0;) {
            hg_automaton_state *state = &automaton->states[i];
            for (uint32_t edge = 0; edge < state->edge_count && !state->can_accept; edge++) {
                state->can_accept = automaton->states[automaton->edges[state->first_edge + edge].to].can_accept;
                has_changed |= state->can_accept;
            }
        }
    }
}

hg_automaton hg_automaton_make(hg_regex *regex) {
    hg_rules *rules = regex->rules;
    if (rules->status != HG_OK) return (hg_automaton){0};
    builder build = {.rules = rules, .nodes = (hg_regex_node *)regex->nodes.data, .subsets = hg_rules_interner(rules)};
    build.states = build.edges = build.reached = build.cuts = build.targets = build.class = hg_rules_list(rules);
    build.pending = regex->starts;
    hg_rules_intern(rules, &build.subsets, reach(&build, true, false));
    for (uint32_t i = 0; i < build.subsets.count && rules->status == HG_OK; i++) {
        const hg_words subset = build.subsets.entries[i].key;
        hg_automaton_state state = {.first_edge = build.edges.bytes / sizeof(hg_automaton_edge)};
        state.can_accept = state.is_accepting = is_accepting(&build, subset, i == 0, regex->wanted_count);
        find_targets(&build, subset);
        add_edges(&build);
        state.edge_count = build.edges.bytes / sizeof(hg_automaton_edge) - state.first_edge;
        hg_rules_append(rules, &build.states, &state, sizeof state);
    }
    const hg_automaton automaton = {(hg_automaton_state *)build.states.data, (hg_automaton_edge *)build.edges.data};
    mark_live_states(rules, &automaton, build.subsets.count);
    return rules->status == HG_OK ? automaton : (hg_automaton){0};
}

bool hg_automaton_accepts(hg_rules *rules, const hg_automaton *automaton, hg_span text) {
    const hg_automaton_state *state = automaton->states;
    for (size_t at = 0; at < text.bytes && hg_rules_spend(rules, state->edge_count);) {
        const uint32_t character = hg_character_next(text, &at);
        const hg_automaton_edge *edge = automaton->edges + state->first_edge;
        while (!hg_class_has(rules->classes.entries[edge->class].key, character)) edge++;
        state = &automaton->states[edge->to];
    }
    return state->is_accepting;
}
