/* From a conjunction to its rule: by its alternatives, or its listed values, or its types. */
#include <stdio.h>

#include "models/text/grammar/schema.h"

static const char *const choice_keywords[] = {"anyOf", "oneOf"};

/* What a conjunction asks of strings and of numbers. */
typedef struct {
    uint32_t shortest, longest;
    hg_automaton automaton;
    hg_number_range range;
} scalar_limits;

static void want_pattern(hg_compiler *compiler, hg_regex *regex, const json_t *schema, const char *keyword,
                         hg_span text) {
    if (!text.bytes || compiler->rules->status != HG_OK) return;
    if (!regex->rules) *regex = hg_regex_make(compiler->rules);
    hg_regex_want(regex, text);
    if (compiler->rules->status != HG_OK) hg_schema_blame(compiler, schema, keyword);
}

static hg_automaton read_patterns(hg_compiler *compiler, const hg_conjunction *all) {
    hg_regex regex = {0};
    for (uint32_t i = 0; i < all->count; i++) {
        const json_t *schema = all->members[i].schema, *pattern = json_object_get(schema, "pattern");
        want_pattern(compiler, &regex, schema, "pattern",
                     (hg_span){json_string_value(pattern), json_string_length(pattern)});
        const char *format = json_string_value(json_object_get(schema, "format"));
        const char *known = format ? hg_format_pattern(format) : "";
        if (known) {
            want_pattern(compiler, &regex, schema, "format", hg_span_of(known));
        } else {
            char which[80];
            snprintf(which, sizeof which, "for \"%.64s\"", format);
            hg_schema_refuse(compiler, schema, "format", which);
        }
    }
    if (!regex.rules || compiler->rules->status != HG_OK) return (hg_automaton){0};
    const hg_automaton automaton = hg_automaton_make(&regex);
    const json_t *blamed = hg_conjunction_find(all, "pattern");
    if (!automaton.states && blamed) hg_schema_blame(compiler, blamed, "pattern");
    return automaton;
}

static hg_number_range read_range(hg_compiler *compiler, const hg_conjunction *all) {
    hg_number_range range = hg_number_range_all();
    for (uint32_t i = 0; i < all->count; i++) {
        const json_t *schema = all->members[i].schema, *step = json_object_get(schema, "multipleOf");
        for (int is_upper = 0; is_upper < 2; is_upper++) {
            const json_t *bound = json_object_get(schema, is_upper ? "maximum" : "minimum");
            const json_t *exclusive = json_object_get(schema, is_upper ? "exclusiveMaximum" : "exclusiveMinimum");
            if (bound) hg_number_range_bound(&range, bound, is_upper, json_is_true(exclusive));
            if (json_is_number(exclusive)) hg_number_range_bound(&range, exclusive, is_upper, true);
        }
        if (step && !hg_number_range_step(&range, step)) {
            hg_schema_refuse(compiler, schema, "multipleOf",
                             "unless it is positive, with at most 3 significant digits");
            break;
        }
    }
    return range;
}

static scalar_limits read_limits(hg_compiler *compiler, const hg_conjunction *all) {
    scalar_limits limits = {0};
    hg_conjunction_counts(all, "Length", &limits.shortest, &limits.longest);
    if (all->types & HG_TYPE_STRING) limits.automaton = read_patterns(compiler, all);
    if (all->types & HG_TYPE_NUMBER) limits.range = read_range(compiler, all);
    return limits;
}

static bool string_fits(hg_rules *rules, const scalar_limits *limits, hg_span text) {
    size_t length = 0;
    for (size_t at = 0; at < text.bytes; at++) length += !hg_byte_continues(text.data[at]);
    return hg_rules_spend(rules, text.bytes) && length >= limits->shortest && length <= limits->longest &&
           (!limits->automaton.states || hg_automaton_accepts(rules, &limits->automaton, text));
}

/* `source` is a schema whose own "enum" is known to hold the value, or NULL. */
static bool is_in_lists(hg_rules *rules, const hg_conjunction *all, const json_t *value, const json_t *source) {
    for (uint32_t i = 0; i < all->count && hg_rules_spend(rules, 1); i++) {
        const json_t *schema = all->members[i].schema;
        const json_t *only = json_object_get(schema, "const"), *list = json_object_get(schema, "enum");
        if (only && !hg_values_equal(rules, value, only)) return false;
        bool is_found = !list || (schema == source && !only);
        for (size_t j = 0; j < json_array_size(list) && !is_found; j++)
            is_found = hg_values_equal(rules, value, json_array_get(list, j));
        if (!is_found) return false;
    }
    return true;
}

static bool value_fits(hg_compiler *compiler, const hg_conjunction *all, const scalar_limits *limits,
                       const json_t *value) {
    static const char *const of_arrays[] = {"items", "prefixItems", "minItems", "maxItems", "uniqueItems", NULL};
    static const char *const of_objects[] = {
        "properties", "required", "additionalProperties", "propertyNames", "minProperties", "maxProperties", NULL};
    if (!(hg_type_of(value) & all->types)) return false;
    if (json_is_number(value)) return hg_number_range_has(&limits->range, value);
    if (json_is_string(value))
        return string_fits(compiler->rules, limits, (hg_span){json_string_value(value), json_string_length(value)});
    if (!json_is_array(value) && !json_is_object(value)) return true;
    for (const char *const *keyword = json_is_array(value) ? of_arrays : of_objects; *keyword; keyword++) {
        const json_t *schema = hg_conjunction_find(all, *keyword);
        if (schema) hg_schema_refuse(compiler, schema, *keyword, "together with \"enum\" or \"const\"");
    }
    return true;
}

bool hg_conjunction_has_string(hg_compiler *compiler, const hg_conjunction *all, const json_t *string) {
    for (size_t i = 0; i < HG_COUNT(choice_keywords); i++) {
        const json_t *schema = hg_conjunction_find(all, choice_keywords[i]);
        if (schema) hg_schema_refuse(compiler, schema, choice_keywords[i], "on the names of listed properties");
    }
    const scalar_limits limits = read_limits(compiler, all);
    return value_fits(compiler, all, &limits, string) && is_in_lists(compiler->rules, all, string, NULL);
}

static hg_rule plain_rule(hg_compiler *compiler, const hg_conjunction *all) {
    hg_rules *rules = compiler->rules;
    const scalar_limits limits = read_limits(compiler, all);
    hg_rule any = HG_RULE_NEVER;
    size_t count;
    const json_t *list = hg_conjunction_list(all, &count);
    for (size_t i = 0; i < count && hg_rules_spend(rules, 16); i++) {
        const json_t *value = hg_listed_value(list, i);
        if (value_fits(compiler, all, &limits, value) && is_in_lists(rules, all, value, list))
            any = hg_rule_choice(rules, any, hg_rule_literal(rules, value, HG_RULE_EMPTY));
    }
    if (list || rules->status != HG_OK) return any;
    if (all->types & HG_TYPE_NULL) any = hg_rule_text(rules, "null", HG_RULE_EMPTY);
    if (all->types & HG_TYPE_BOOLEAN) {
        any = hg_rule_choice(rules, any, hg_rule_text(rules, "true", HG_RULE_EMPTY));
        any = hg_rule_choice(rules, any, hg_rule_text(rules, "false", HG_RULE_EMPTY));
    }
    if (all->types & HG_TYPE_NUMBER)
        any = hg_rule_choice(rules, any, hg_rule_number(rules, &limits.range, !(all->types & HG_TYPE_FRACTION)));
    if (all->types & HG_TYPE_STRING)
        any = hg_rule_choice(rules, any, hg_rule_string(rules, &limits.automaton, limits.shortest, limits.longest));
    if (all->types & HG_TYPE_ARRAY) any = hg_rule_choice(rules, any, hg_array_rule(compiler, all));
    if (all->types & HG_TYPE_OBJECT) any = hg_rule_choice(rules, any, hg_object_rule(compiler, all));
    return any;
}

static hg_rule choice_rule(hg_compiler *compiler, const hg_conjunction *all, const json_t *alternatives) {
    hg_rule any = HG_RULE_NEVER;
    for (size_t i = 0; i < json_array_size(alternatives) && hg_rules_spend(compiler->rules, 16); i++) {
        hg_conjunction chosen = *all;
        hg_conjunction_add(compiler, &chosen, json_array_get(alternatives, i));
        any = hg_rule_choice(compiler->rules, any, hg_conjunction_rule(compiler, &chosen));
    }
    return any;
}

static hg_rule compile(hg_compiler *compiler, hg_conjunction *all) {
    for (struct hg_conjunct *member = all->members; member < all->members + all->count; member++) {
        for (int is_exclusive = 0; is_exclusive < 2; is_exclusive++) {
            const json_t *alternatives = json_object_get(member->schema, choice_keywords[is_exclusive]);
            if (!alternatives || member->has_chosen[is_exclusive]) continue;
            member->has_chosen[is_exclusive] = true;
            if (is_exclusive && !hg_alternatives_are_apart(compiler, all, alternatives))
                return hg_schema_refuse(compiler, member->schema, "oneOf",
                                        "unless types or constants tell its alternatives apart; use \"anyOf\"");
            return choice_rule(compiler, all, alternatives);
        }
    }
    return plain_rule(compiler, all);
}

hg_rule hg_rule_schema(hg_rules *rules, const json_t *schema, bool must_be_object) {
    hg_compiler compiler = {rules, schema, hg_rules_interner(rules)};
    hg_conjunction all = {.types = must_be_object || !schema ? HG_TYPE_OBJECT : HG_TYPE_ANY};
    hg_conjunction_add(&compiler, &all, schema);
    const hg_rule root = hg_conjunction_rule(&compiler, &all);
    for (uint32_t i = 0; i < compiler.conjunctions.count && hg_rules_spend(rules, 64); i++) {
        const hg_interned entry = compiler.conjunctions.entries[i];
        memcpy(&all, entry.key.data, entry.key.count * sizeof *entry.key.data);
        hg_rule_define(rules, entry.value, compile(&compiler, &all));
    }
    return root;
}

hg_status hg_grammar_from_schema(const json_t *schema, hg_arena *arena, const hg_grammar **out, hg_error *err) {
    hg_rules rules;
    hg_rules_init(&rules, arena->budget, err);
    return hg_rules_finish(&rules, hg_rule_space(&rules, hg_rule_schema(&rules, schema, false)), arena, out);
}
