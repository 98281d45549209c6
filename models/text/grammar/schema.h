/* The parts of the JSON Schema compiler. Its unit is a conjunction: the schemas that one value must fit all at once,
 * with each "$ref" and "allOf" laid flat. Equal conjunctions share a rule, which is how recursion ends. */
#pragma once

#include "models/text/grammar/scalars.h"

enum {
    HG_TYPE_NULL = 1,
    HG_TYPE_BOOLEAN = 2,
    HG_TYPE_INTEGER = 4,
    HG_TYPE_FRACTION = 8,
    HG_TYPE_NUMBER = HG_TYPE_INTEGER | HG_TYPE_FRACTION,
    HG_TYPE_STRING = 16,
    HG_TYPE_ARRAY = 32,
    HG_TYPE_OBJECT = 64,
    HG_TYPE_ANY = 127,
};
enum { HG_MOST_CONJUNCTS = 64 };

typedef struct {
    hg_rules *rules;
    const json_t *root;
    hg_interner conjunctions;
} hg_compiler;

/* Has no padding, since its bytes up to `count` members are its key. */
typedef struct {
    uint32_t types, count;
    struct hg_conjunct {
        const json_t *schema;   /* an object whose keywords have values of the right types */
        uint32_t has_chosen[2]; /* of "anyOf" and of "oneOf": the alternative is among the members */
    } members[HG_MOST_CONJUNCTS];
} hg_conjunction;

/* `schema` may be NULL. */
void hg_conjunction_add(hg_compiler *compiler, hg_conjunction *all, const json_t *schema);
/* Adds what `object` says of the value of one property, or with a NULL name of any that it does not list. */
void hg_conjunction_add_property(hg_compiler *compiler, hg_conjunction *all, const hg_conjunction *object,
                                 const char *name);
/* A declared rule, which is defined later. */
hg_rule hg_conjunction_rule(hg_compiler *compiler, const hg_conjunction *all);
/* The first member that has this keyword, or NULL. */
const json_t *hg_conjunction_find(const hg_conjunction *all, const char *name);
/* The tightest of a pair of keywords such as "minItems" and "maxItems". */
void hg_conjunction_counts(const hg_conjunction *all, const char *noun, uint32_t *fewest, uint32_t *most);
/* The first "const" or "enum", as `count` values for hg_listed_value; NULL if there is none. */
const json_t *hg_conjunction_list(const hg_conjunction *all, size_t *count);
const json_t *hg_listed_value(const json_t *schema, size_t index);
uint32_t hg_type_of(const json_t *value);
bool hg_values_equal(hg_rules *rules, const json_t *a, const json_t *b);

/* Fails, saying that the keyword of `schema` cannot be enforced. `condition` ends the sentence. */
hg_rule hg_schema_refuse(hg_compiler *compiler, const json_t *schema, const char *name, const char *condition);
/* Puts the keyword and its place before the message of the failure. */
void hg_schema_blame(hg_compiler *compiler, const json_t *schema, const char *name);

/* Whether a string fits a conjunction that has no alternatives. */
bool hg_conjunction_has_string(hg_compiler *compiler, const hg_conjunction *all, const json_t *string);
hg_rule hg_array_rule(hg_compiler *compiler, const hg_conjunction *all);
hg_rule hg_object_rule(hg_compiler *compiler, const hg_conjunction *all);
/* Whether no value can fit two alternatives of a "oneOf", as far as types and constants show. */
bool hg_alternatives_are_apart(hg_compiler *compiler, const hg_conjunction *all, const json_t *alternatives);
