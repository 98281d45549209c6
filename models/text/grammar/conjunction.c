/* Gathering schemas, and checking their keywords. A word that JSON Schema does not define is a note, and is skipped. */
#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "models/text/grammar/schema.h"

enum { SCHEMA = HG_TYPE_OBJECT | HG_TYPE_BOOLEAN, REFUSED = 0, MOST_PLACE_BYTES = 200 };

typedef struct {
    const char *name;
    uint32_t types; /* of its value */
    bool is_flattened;
} keyword;

static const keyword *find_keyword(const char *name) {
    static const keyword keywords[] = {
        {"$ref", HG_TYPE_STRING, true},
        {"allOf", HG_TYPE_ARRAY, true},
        {"type", HG_TYPE_STRING | HG_TYPE_ARRAY, true},
        {"not", SCHEMA, true},
        {"anyOf", HG_TYPE_ARRAY, false},
        {"oneOf", HG_TYPE_ARRAY, false},
        {"enum", HG_TYPE_ARRAY, false},
        {"const", HG_TYPE_ANY, false},
        {"properties", HG_TYPE_OBJECT, false},
        {"required", HG_TYPE_ARRAY, false},
        {"additionalProperties", SCHEMA, false},
        {"propertyNames", SCHEMA, false},
        {"minProperties", HG_TYPE_INTEGER, false},
        {"maxProperties", HG_TYPE_INTEGER, false},
        {"items", SCHEMA | HG_TYPE_ARRAY, false},
        {"prefixItems", HG_TYPE_ARRAY, false},
        {"additionalItems", SCHEMA, false},
        {"minItems", HG_TYPE_INTEGER, false},
        {"maxItems", HG_TYPE_INTEGER, false},
        {"uniqueItems", HG_TYPE_BOOLEAN, false},
        {"minLength", HG_TYPE_INTEGER, false},
        {"maxLength", HG_TYPE_INTEGER, false},
        {"pattern", HG_TYPE_STRING, false},
        {"format", HG_TYPE_STRING, false},
        {"minimum", HG_TYPE_NUMBER, false},
        {"maximum", HG_TYPE_NUMBER, false},
        {"exclusiveMinimum", HG_TYPE_NUMBER | HG_TYPE_BOOLEAN, false},
        {"exclusiveMaximum", HG_TYPE_NUMBER | HG_TYPE_BOOLEAN, false},
        {"multipleOf", HG_TYPE_NUMBER, false},
        {"$dynamicRef", REFUSED, false},
        {"$recursiveRef", REFUSED, false},
        {"if", REFUSED, false},
        {"contains", REFUSED, false},
        {"patternProperties", REFUSED, false},
        {"dependencies", REFUSED, false},
        {"dependentRequired", REFUSED, false},
        {"dependentSchemas", REFUSED, false},
        {"unevaluatedItems", REFUSED, false},
        {"unevaluatedProperties", REFUSED, false},
    };
    for (size_t i = 0; i < HG_COUNT(keywords); i++)
        if (*name == *keywords[i].name && strcmp(name, keywords[i].name) == 0) return &keywords[i];
    return NULL;
}

/* Writes the path from `from` down to `sought`, cut short if it is long. */
static bool find_place(json_t *from, const json_t *sought, char *place, size_t used) {
    if (from == sought) return true;
    const char *key;
    json_t *child;
    json_object_foreach(from, key, child) {
        snprintf(place + used, MOST_PLACE_BYTES - used, "/%s", key);
        if (find_place(child, sought, place, strlen(place))) return true;
    }
    for (size_t i = 0; i < json_array_size(from); i++) {
        snprintf(place + used, MOST_PLACE_BYTES - used, "/%zu", i);
        if (find_place(json_array_get(from, i), sought, place, strlen(place))) return true;
    }
    return false;
}

void hg_schema_blame(hg_compiler *compiler, const json_t *schema, const char *name) {
    char place[MOST_PLACE_BYTES] = "#";
    find_place((json_t *)compiler->root, schema, place, 1);
    if (name)
        hg_error_prefix(compiler->rules->err, "\"%s\" at %s", name, place);
    else
        hg_error_prefix(compiler->rules->err, "%s", place);
}

static hg_rule fail_at(hg_compiler *compiler, hg_status status, const json_t *schema, const char *name,
                       const char *why) {
    if (compiler->rules->status != HG_OK) return HG_RULE_NEVER;
    hg_rules_fail(compiler->rules, status, "%s", why);
    hg_schema_blame(compiler, schema, name);
    return HG_RULE_NEVER;
}

hg_rule hg_schema_refuse(hg_compiler *compiler, const json_t *schema, const char *name, const char *condition) {
    char why[sizeof(hg_error)];
    snprintf(why, sizeof why, "it cannot be enforced%s%s", *condition ? " " : "", condition);
    return fail_at(compiler, HG_UNSUPPORTED, schema, name, why);
}

uint32_t hg_type_of(const json_t *value) {
    switch (json_typeof(value)) {
    case JSON_OBJECT: return HG_TYPE_OBJECT;
    case JSON_ARRAY: return HG_TYPE_ARRAY;
    case JSON_STRING: return HG_TYPE_STRING;
    case JSON_INTEGER: return HG_TYPE_INTEGER;
    case JSON_REAL: return json_real_value(value) == floor(json_real_value(value)) ? HG_TYPE_INTEGER : HG_TYPE_FRACTION;
    case JSON_NULL: return HG_TYPE_NULL;
    default: return HG_TYPE_BOOLEAN;
    }
}

static uint32_t read_type(hg_compiler *compiler, const json_t *schema, const json_t *name) {
    static const char *const names[] = {"null", "boolean", "integer", "number", "string", "array", "object"};
    for (size_t i = 0; i < HG_COUNT(names) && json_is_string(name); i++)
        if (strcmp(json_string_value(name), names[i]) == 0)
            return 1u << i == HG_TYPE_FRACTION ? HG_TYPE_NUMBER : 1u << i;
    return fail_at(compiler, HG_INVALID, schema, "type", "it is not the name of a JSON type");
}

static uint32_t read_types(hg_compiler *compiler, const json_t *schema) {
    const json_t *names = json_object_get(schema, "type");
    if (!names) return HG_TYPE_ANY;
    uint32_t types = json_is_true(json_object_get(schema, "nullable")) ? HG_TYPE_NULL : 0;
    for (size_t i = 0; i < json_array_size(names) && hg_rules_spend(compiler->rules, 1); i++)
        types |= read_type(compiler, schema, json_array_get(names, i));
    return json_is_array(names) ? types : types | read_type(compiler, schema, names);
}

/* Follows a JSON pointer that is written as a URI's fragment. */
static const json_t *follow(const json_t *from, const char *at) {
    while (from && *at == '/') {
        char key[1024], *end;
        size_t bytes = 0;
        for (at++; *at && *at != '/' && bytes < sizeof key - 1; at++) {
            key[bytes++] = *at;
            if (*at == '~' && (at[1] == '0' || at[1] == '1')) {
                key[bytes - 1] = *++at == '0' ? '~' : '/';
            } else if (*at == '%' && isxdigit((uint8_t)at[1]) && isxdigit((uint8_t)at[2])) {
                key[bytes - 1] = (char)strtol((char[]){at[1], at[2], '\0'}, NULL, 16);
                at += 2;
            }
        }
        key[bytes] = '\0';
        const size_t index = strtoul(key, &end, 10);
        from = json_is_array(from) && bytes && !*end ? json_array_get(from, index) : json_object_getn(from, key, bytes);
    }
    return *at ? NULL : from;
}

static void add_reference(hg_compiler *compiler, hg_conjunction *all, const json_t *schema) {
    const char *reference = json_string_value(json_object_get(schema, "$ref"));
    if (!reference || !hg_rules_spend(compiler->rules, strlen(reference))) return;
    if (reference[0] != '#' || (reference[1] && reference[1] != '/')) {
        hg_schema_refuse(compiler, schema, "$ref", "unless it is a path that starts with #/");
        return;
    }
    const json_t *target = follow(compiler->root, reference + 1);
    if (!target) fail_at(compiler, HG_INVALID, schema, "$ref", "it leads to nothing");
    hg_conjunction_add(compiler, all, target);
}

static bool check_keywords(hg_compiler *compiler, const json_t *schema) {
    const char *name;
    json_t *value;
    json_object_foreach((json_t *)schema, name, value) {
        if (!hg_rules_spend(compiler->rules, 4)) break;
        const keyword *known = find_keyword(name);
        if (!known) continue;
        if (known->types == REFUSED) hg_schema_refuse(compiler, schema, name, "");
        if (!(known->types & hg_type_of(value)) || (known->types == HG_TYPE_INTEGER && json_number_value(value) < 0))
            fail_at(compiler, HG_INVALID, schema, name, "its value is of the wrong kind");
    }
    if (schema != compiler->root && json_object_get(schema, "$id") &&
        (json_object_get(schema, "$defs") || json_object_get(schema, "definitions")))
        hg_schema_refuse(compiler, schema, "$id", "in an inner schema with definitions of its own");
    return compiler->rules->status == HG_OK;
}

void hg_conjunction_add(hg_compiler *compiler, hg_conjunction *all, const json_t *schema) {
    if (json_is_false(schema)) all->types = 0;
    if (!schema || json_is_boolean(schema) || !hg_rules_spend(compiler->rules, 1 + all->count)) return;
    for (uint32_t i = 0; i < all->count; i++)
        if (all->members[i].schema == schema) return;
    if (!json_is_object(schema))
        fail_at(compiler, HG_INVALID, schema, NULL, "a schema must be an object, true or false");
    if (all->count == HG_MOST_CONJUNCTS)
        fail_at(compiler, HG_UNSUPPORTED, schema, NULL, "over 64 schemas apply to one value");
    if (!check_keywords(compiler, schema)) return;
    all->members[all->count++] = (struct hg_conjunct){.schema = schema};
    all->types &= read_types(compiler, schema);
    const json_t *barred = json_object_get(schema, "not"), *parts = json_object_get(schema, "allOf");
    if (json_object_size(barred)) hg_schema_refuse(compiler, schema, "not", "");
    if (barred && !json_is_false(barred)) all->types = 0;
    add_reference(compiler, all, schema);
    for (size_t i = 0; i < json_array_size(parts) && hg_rules_spend(compiler->rules, 1); i++)
        hg_conjunction_add(compiler, all, json_array_get(parts, i));
}

static bool says_more(hg_rules *rules, const json_t *schema) {
    const char *name;
    json_t *value;
    hg_rules_spend(rules, 4 * json_object_size(schema));
    json_object_foreach((json_t *)schema, name, value) {
        const keyword *known = find_keyword(name);
        if (known && !known->is_flattened) return true;
    }
    return false;
}

hg_rule hg_conjunction_rule(hg_compiler *compiler, const hg_conjunction *all) {
    if (!all->types || compiler->rules->status != HG_OK) return HG_RULE_NEVER;
    hg_conjunction kept = {.types = all->types};
    for (uint32_t i = 0; i < all->count; i++)
        if (says_more(compiler->rules, all->members[i].schema)) kept.members[kept.count++] = all->members[i];
    uint32_t key[sizeof kept / sizeof(uint32_t)];
    const size_t bytes = offsetof(hg_conjunction, members) + kept.count * sizeof *kept.members;
    memcpy(key, &kept, bytes);
    return hg_rule_of_key(compiler->rules, &compiler->conjunctions, (hg_words){key, bytes / sizeof *key});
}

const json_t *hg_conjunction_find(const hg_conjunction *all, const char *name) {
    for (uint32_t i = 0; i < all->count; i++)
        if (json_object_get(all->members[i].schema, name)) return all->members[i].schema;
    return NULL;
}

void hg_conjunction_counts(const hg_conjunction *all, const char *noun, uint32_t *fewest, uint32_t *most) {
    char low_name[sizeof "minProperties"], high_name[sizeof low_name];
    snprintf(low_name, sizeof low_name, "min%s", noun);
    snprintf(high_name, sizeof high_name, "max%s", noun);
    double low = 0, high = HG_UNBOUNDED;
    for (uint32_t i = 0; i < all->count; i++) {
        const json_t *limit = json_object_get(all->members[i].schema, high_name);
        if (limit) high = fmin(high, json_number_value(limit));
        low = fmax(low, json_number_value(json_object_get(all->members[i].schema, low_name)));
    }
    *fewest = fmin(low, HG_UNBOUNDED - 1);
    *most = high;
}

const json_t *hg_conjunction_list(const hg_conjunction *all, size_t *count) {
    const json_t *schema = hg_conjunction_find(all, "const");
    *count = 1;
    if (schema) return schema;
    schema = hg_conjunction_find(all, "enum");
    *count = json_array_size(json_object_get(schema, "enum"));
    return schema;
}

const json_t *hg_listed_value(const json_t *schema, size_t index) {
    const json_t *only = json_object_get(schema, "const");
    return only ? only : json_array_get(json_object_get(schema, "enum"), index);
}

/* Unlike json_equal, this takes 1.0 for 1. */
bool hg_values_equal(hg_rules *rules, const json_t *a, const json_t *b) {
    if (!b || !hg_rules_spend(rules, 1 + json_string_length(a) / 64)) return false;
    if (json_typeof(a) != json_typeof(b))
        return json_is_number(a) && json_is_number(b) && json_number_value(a) == json_number_value(b);
    if (!json_is_array(a) && !json_is_object(a)) return json_equal(a, b);
    if (json_array_size(a) != json_array_size(b) || json_object_size(a) != json_object_size(b)) return false;
    for (size_t i = 0; i < json_array_size(a); i++)
        if (!hg_values_equal(rules, json_array_get(a, i), json_array_get(b, i))) return false;
    const char *key;
    json_t *value;
    json_object_foreach((json_t *)a, key, value) {
        if (!hg_values_equal(rules, value, json_object_get(b, key))) return false;
    }
    return true;
}
