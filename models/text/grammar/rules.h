/* A grammar as a graph of rules over bytes and special tokens, and the means to build one. Rules may form cycles, but
 * each cycle through the first half of a sequence, or through a repeat, must take a byte. */
#pragma once

#include "models/text/grammar/grammar.h"
#include "models/text/grammar/interner.h"

typedef uint32_t hg_rule; /* a place in the grammar */
enum { HG_RULE_NEVER, HG_RULE_EMPTY };
enum { HG_FIRST_TOKEN_SYMBOL = 256, HG_UNBOUNDED = INT32_MAX };

typedef enum {
    HG_NODE_CHOICE,
    HG_NODE_EMPTY,
    HG_NODE_SYMBOLS, /* one from `low` to `high`, and then `first` */
    HG_NODE_SEQUENCE,
    HG_NODE_REPEAT, /* `first`, from `low` to `high` times */
} hg_node_kind;

typedef struct {
    uint8_t kind;
    bool is_possible;  /* some finite text fits it; the matcher enters no other, and so meets no dead end */
    bool is_free_text; /* a repeat that takes any character that JSON need not escape */
    hg_rule first, second;
    uint32_t low, high;
} hg_rule_node;

struct hg_grammar {
    const hg_rule_node *nodes;
    hg_rule root;
};

/* The first failure is remembered, and from then on every rule is HG_RULE_NEVER. It must not be moved. */
typedef struct {
    hg_arena arena;
    hg_error *err;
    hg_status status;
    hg_text nodes;
    size_t work;
    hg_interner classes;                       /* sets of characters, each with its rule once that is made */
    hg_rule space, character, number, integer; /* JSON's, once they are made */
} hg_rules;

void hg_rules_init(hg_rules *rules, hg_memory_budget *budget, hg_error *err);
/* Copies the grammar to `arena`, and frees the rest, also on failure. HG_INVALID if no text fits. */
HG_MUST_CHECK hg_status hg_rules_finish(hg_rules *rules, hg_rule root, hg_arena *arena, const hg_grammar **out);

hg_rule hg_rules_fail(hg_rules *rules, hg_status status, const char *format, ...) HG_PRINTF(3, 4);
/* Counts steps against the limit on a grammar's cost. False after any failure. */
bool hg_rules_spend(hg_rules *rules, size_t steps);
/* These remember a want of memory. The number is -1 after any failure. */
int32_t hg_rules_intern(hg_rules *rules, hg_interner *interner, hg_words key);
void *hg_rules_array(hg_rules *rules, size_t count, size_t item_bytes);
void hg_rules_append(hg_rules *rules, hg_text *list, const void *item, size_t bytes);
static inline hg_text hg_rules_list(hg_rules *rules) { return (hg_text){.arena = &rules->arena, .err = rules->err}; }
static inline hg_interner hg_rules_interner(hg_rules *rules) {
    return (hg_interner){.arena = &rules->arena, .err = rules->err};
}

hg_rule hg_rule_add(hg_rules *rules, hg_rule_node node);
hg_rule hg_rule_symbols(hg_rules *rules, uint32_t low, uint32_t high, hg_rule next);
hg_rule hg_rule_bytes(hg_rules *rules, hg_span bytes, hg_rule next);
hg_rule hg_rule_text(hg_rules *rules, const char *text, hg_rule next);
hg_rule hg_rule_sequence(hg_rules *rules, hg_rule first, hg_rule second);
hg_rule hg_rule_choice(hg_rules *rules, hg_rule first, hg_rule second);
hg_rule hg_rule_repeat(hg_rules *rules, hg_rule body, uint32_t fewest, uint32_t most);
/* A rule that can be used before it is defined. */
hg_rule hg_rule_declare(hg_rules *rules);
void hg_rule_define(hg_rules *rules, hg_rule declared, hg_rule definition);
/* The declared rule of a key, which is made when the key is new. */
hg_rule hg_rule_of_key(hg_rules *rules, hg_interner *interner, hg_words key);

/* A little of JSON's white space, and then `next`. */
hg_rule hg_rule_space(hg_rules *rules, hg_rule next);
/* The JSON text of one value. */
hg_rule hg_rule_literal(hg_rules *rules, const json_t *value, hg_rule next);
/* The JSON texts that fit a schema. A NULL schema takes any object. */
hg_rule hg_rule_schema(hg_rules *rules, const json_t *schema, bool must_be_object);
