#include "models/text/grammar/rules.h"

#include <stdarg.h>
#include <stdio.h>

enum { MOST_RULES = 500000, MOST_WORK = 20000000, MOST_SCRATCH_BYTES = 96 << 20, MOST_INDENT = 40 };

static hg_rule_node *nodes_of(const hg_rules *rules) { return (hg_rule_node *)rules->nodes.data; }
static size_t count_of(const hg_rules *rules) { return rules->nodes.bytes / sizeof(hg_rule_node); }

void hg_rules_init(hg_rules *rules, hg_memory_budget *budget, hg_error *err) {
    *rules = (hg_rules){.arena.budget = budget, .err = err};
    rules->nodes = hg_rules_list(rules);
    rules->classes = hg_rules_interner(rules);
    hg_rule_declare(rules);
    hg_rule_add(rules, (hg_rule_node){.kind = HG_NODE_EMPTY});
}

hg_rule hg_rules_fail(hg_rules *rules, hg_status status, const char *format, ...) {
    if (rules->status != HG_OK) return HG_RULE_NEVER;
    rules->status = status;
    va_list args;
    va_start(args, format);
    vsnprintf(rules->err->text, sizeof rules->err->text, format, args);
    va_end(args);
    return HG_RULE_NEVER;
}

bool hg_rules_spend(hg_rules *rules, size_t steps) {
    rules->work += steps;
    if (rules->work > MOST_WORK || count_of(rules) >= MOST_RULES || rules->arena.held_bytes > MOST_SCRATCH_BYTES)
        hg_rules_fail(rules, HG_UNSUPPORTED, "the schema is too complex: it needs over %d rules or %d steps",
                      MOST_RULES, MOST_WORK);
    return rules->status == HG_OK;
}

int32_t hg_rules_intern(hg_rules *rules, hg_interner *interner, hg_words key) {
    if (!hg_rules_spend(rules, 1 + key.count)) return -1;
    const int32_t number = hg_intern(interner, key);
    if (number < 0) rules->status = HG_NO_MEMORY;
    return number;
}

void *hg_rules_array(hg_rules *rules, size_t count, size_t item_bytes) {
    if (!hg_rules_spend(rules, count)) return NULL;
    void *items = hg_arena_array(&rules->arena, count, item_bytes, rules->err);
    if (!items) rules->status = HG_NO_MEMORY;
    return items;
}

void hg_rules_append(hg_rules *rules, hg_text *list, const void *item, size_t bytes) {
    if (!hg_rules_spend(rules, 1)) return;
    hg_text_add(list, item, bytes);
    rules->status = hg_text_status(list);
}

hg_rule hg_rule_add(hg_rules *rules, hg_rule_node node) {
    hg_rules_append(rules, &rules->nodes, &node, sizeof node);
    return rules->status == HG_OK ? count_of(rules) - 1 : HG_RULE_NEVER;
}

hg_rule hg_rule_symbols(hg_rules *rules, uint32_t low, uint32_t high, hg_rule next) {
    if (next == HG_RULE_NEVER || low > high) return HG_RULE_NEVER;
    return hg_rule_add(rules, (hg_rule_node){.kind = HG_NODE_SYMBOLS, .first = next, .low = low, .high = high});
}

hg_rule hg_rule_bytes(hg_rules *rules, hg_span bytes, hg_rule next) {
    for (size_t at = bytes.bytes; at-- > 0 && next != HG_RULE_NEVER;)
        next = hg_rule_symbols(rules, (uint8_t)bytes.data[at], (uint8_t)bytes.data[at], next);
    return next;
}

hg_rule hg_rule_text(hg_rules *rules, const char *text, hg_rule next) {
    return hg_rule_bytes(rules, hg_span_of(text), next);
}

hg_rule hg_rule_sequence(hg_rules *rules, hg_rule first, hg_rule second) {
    if (first == HG_RULE_NEVER || second == HG_RULE_NEVER) return HG_RULE_NEVER;
    if (first == HG_RULE_EMPTY || second == HG_RULE_EMPTY) return first == HG_RULE_EMPTY ? second : first;
    return hg_rule_add(rules, (hg_rule_node){.kind = HG_NODE_SEQUENCE, .first = first, .second = second});
}

hg_rule hg_rule_choice(hg_rules *rules, hg_rule first, hg_rule second) {
    if (first == HG_RULE_NEVER || second == HG_RULE_NEVER) return first == HG_RULE_NEVER ? second : first;
    return hg_rule_add(rules, (hg_rule_node){.kind = HG_NODE_CHOICE, .first = first, .second = second});
}

hg_rule hg_rule_repeat(hg_rules *rules, hg_rule body, uint32_t fewest, uint32_t most) {
    if (fewest > most) return HG_RULE_NEVER;
    const bool is_free_text = body != HG_RULE_NEVER && body == rules->character;
    return hg_rule_add(rules, (hg_rule_node){HG_NODE_REPEAT, false, is_free_text, body, HG_RULE_NEVER, fewest, most});
}

hg_rule hg_rule_declare(hg_rules *rules) { return hg_rule_add(rules, (hg_rule_node){.kind = HG_NODE_CHOICE}); }

void hg_rule_define(hg_rules *rules, hg_rule declared, hg_rule definition) {
    if (rules->status == HG_OK) nodes_of(rules)[declared].first = definition;
}

hg_rule hg_rule_of_key(hg_rules *rules, hg_interner *interner, hg_words key) {
    const int32_t number = hg_rules_intern(rules, interner, key);
    if (number < 0) return HG_RULE_NEVER;
    hg_interned *entry = &interner->entries[number];
    if (!entry->value) entry->value = hg_rule_declare(rules);
    return entry->value;
}

hg_rule hg_rule_space(hg_rules *rules, hg_rule next) {
    if (!rules->space) {
        const hg_rule blank = hg_rule_text(rules, " ", HG_RULE_EMPTY), tab = hg_rule_text(rules, "\t", HG_RULE_EMPTY);
        const hg_rule indent = hg_rule_repeat(rules, hg_rule_choice(rules, blank, tab), 0, MOST_INDENT);
        const hg_rule line = hg_rule_text(rules, "\n", indent);
        rules->space = hg_rule_choice(rules, HG_RULE_EMPTY, hg_rule_choice(rules, blank, line));
    }
    return hg_rule_sequence(rules, rules->space, next);
}

static bool is_possible(const hg_rule_node *nodes, const hg_rule_node *node) {
    const bool first = nodes[node->first].is_possible, second = nodes[node->second].is_possible;
    switch (node->kind) {
    case HG_NODE_EMPTY: return true;
    case HG_NODE_SEQUENCE: return first && second;
    case HG_NODE_REPEAT: return first || node->low == 0;
    default: return first || second;
    }
}

/* Spreads from each possible rule to those that use it. Use 2r is rule r's of its first, and 2r + 1 of its second. */
static void mark_possible(hg_rules *rules) {
    const size_t count = count_of(rules);
    hg_rule_node *nodes = nodes_of(rules);
    uint32_t *last_use = hg_rules_array(rules, count, sizeof *last_use);
    uint32_t *use_before = hg_rules_array(rules, count, 2 * sizeof *use_before);
    hg_rule *found = hg_rules_array(rules, count, sizeof *found);
    if (!last_use || !use_before || !found) return;
    size_t found_count = 0;
    for (uint32_t use = 2; use < 2 * count; use++) {
        const hg_rule used = use % 2 ? nodes[use / 2].second : nodes[use / 2].first;
        use_before[use] = last_use[used];
        last_use[used] = use;
    }
    for (hg_rule rule = 0; rule < count; rule++)
        if ((nodes[rule].is_possible = is_possible(nodes, &nodes[rule]))) found[found_count++] = rule;
    for (size_t i = 0; i < found_count; i++) {
        for (uint32_t use = last_use[found[i]]; use; use = use_before[use]) {
            hg_rule_node *user = &nodes[use / 2];
            if (!user->is_possible && (user->is_possible = is_possible(nodes, user))) found[found_count++] = use / 2;
        }
    }
}

static hg_status copy_grammar(hg_rules *rules, hg_rule root, hg_arena *arena, const hg_grammar **out) {
    mark_possible(rules);
    HG_TRY(rules->status);
    if (!nodes_of(rules)[root].is_possible) return hg_fail(rules->err, HG_INVALID, "no value fits the schema");
    hg_grammar *grammar = hg_arena_bytes(arena, sizeof *grammar, rules->err);
    hg_rule_node *nodes = hg_arena_bytes(arena, rules->nodes.bytes, rules->err);
    if (!grammar || !nodes) return HG_NO_MEMORY;
    *grammar = (hg_grammar){memcpy(nodes, rules->nodes.data, rules->nodes.bytes), root};
    *out = grammar;
    return HG_OK;
}

hg_status hg_rules_finish(hg_rules *rules, hg_rule root, hg_arena *arena, const hg_grammar **out) {
    *out = NULL;
    const hg_status status = copy_grammar(rules, root, arena, out);
    hg_arena_fini(&rules->arena);
    return status;
}
