/* "oneOf" is "anyOf" where its alternatives cannot overlap, as in a tagged union. */
#include "models/text/grammar/schema.h"

static bool differ_in_kind(hg_compiler *compiler, const hg_conjunction *a, const hg_conjunction *b) {
    const uint32_t shared = a->types & b->types;
    size_t a_count, b_count;
    const json_t *a_list = hg_conjunction_list(a, &a_count), *b_list = hg_conjunction_list(b, &b_count);
    if (!a_list) return b_list ? differ_in_kind(compiler, b, a) : !shared;
    for (size_t i = 0; i < a_count && hg_rules_spend(compiler->rules, 1 + b_count); i++) {
        const json_t *value = hg_listed_value(a_list, i);
        if (!(hg_type_of(value) & shared)) continue;
        if (!b_list) return false;
        for (size_t j = 0; j < b_count; j++)
            if (hg_values_equal(compiler->rules, value, hg_listed_value(b_list, j))) return false;
    }
    return true;
}

/* Whether every object that we write for `written` has a property whose value `other` forbids. */
static bool differ_in_tag(hg_compiler *compiler, const hg_conjunction *written, const hg_conjunction *other) {
    if ((written->types & other->types) != HG_TYPE_OBJECT) return false;
    for (uint32_t i = 0; i < written->count; i++) {
        const json_t *required = json_object_get(written->members[i].schema, "required");
        for (size_t r = 0; r < json_array_size(required) && hg_rules_spend(compiler->rules, 16); r++) {
            const json_t *name = json_array_get(required, r);
            hg_conjunction ours = {.types = HG_TYPE_ANY}, theirs = ours;
            if (!json_is_string(name)) continue;
            hg_conjunction_add_property(compiler, &ours, written, json_string_value(name));
            hg_conjunction_add_property(compiler, &theirs, other, json_string_value(name));
            if (differ_in_kind(compiler, &ours, &theirs)) return true;
        }
    }
    return false;
}

bool hg_alternatives_are_apart(hg_compiler *compiler, const hg_conjunction *all, const json_t *alternatives) {
    for (size_t i = 1; i < json_array_size(alternatives); i++) {
        hg_conjunction a = *all;
        hg_conjunction_add(compiler, &a, json_array_get(alternatives, i));
        for (size_t j = 0; j < i; j++) {
            hg_conjunction b = *all;
            hg_conjunction_add(compiler, &b, json_array_get(alternatives, j));
            if (!hg_rules_spend(compiler->rules, 16)) return false;
            if (!differ_in_kind(compiler, &a, &b) && !differ_in_tag(compiler, &a, &b) &&
                !differ_in_tag(compiler, &b, &a))
                return false;
        }
    }
    return true;
}
