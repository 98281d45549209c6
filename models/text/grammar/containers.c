/* Arrays and objects. An object's properties come in the schema's order, and any others after them. */
#include "models/text/grammar/schema.h"

static const json_t *prefix_of(const json_t *schema) {
    const json_t *items = json_object_get(schema, "items");
    return json_is_array(items) ? items : json_object_get(schema, "prefixItems");
}

static hg_rule item_rule(hg_compiler *compiler, const hg_conjunction *array, size_t index) {
    hg_conjunction item = {.types = HG_TYPE_ANY};
    for (uint32_t i = 0; i < array->count; i++) {
        const json_t *schema = array->members[i].schema, *rest = json_object_get(schema, "items");
        if (json_is_array(rest)) rest = json_object_get(schema, "additionalItems");
        const json_t *listed = json_array_get(prefix_of(schema), index);
        hg_conjunction_add(compiler, &item, listed ? listed : rest);
    }
    return hg_rule_space(compiler->rules, hg_conjunction_rule(compiler, &item));
}

/* From `fewest` to `most` of ", item", less `done` each. */
static hg_rule more_items(hg_rules *rules, hg_rule item, uint32_t fewest, uint32_t most, uint32_t done) {
    return hg_rule_repeat(rules, hg_rule_text(rules, ",", item), fewest - hg_min(fewest, done),
                          most == HG_UNBOUNDED ? most : most - done);
}

static hg_rule enclose(hg_rules *rules, const char *open, hg_rule inside, const char *close) {
    const hg_rule end = hg_rule_space(rules, hg_rule_text(rules, close, HG_RULE_EMPTY));
    return hg_rule_text(rules, open, hg_rule_sequence(rules, inside, end));
}

hg_rule hg_array_rule(hg_compiler *compiler, const hg_conjunction *all) {
    hg_rules *rules = compiler->rules;
    uint32_t fewest, most;
    hg_conjunction_counts(all, "Items", &fewest, &most);
    size_t listed = 1; /* the first item is apart in any case, for it has no comma */
    for (uint32_t i = 0; i < all->count; i++) {
        const json_t *schema = all->members[i].schema;
        listed = hg_max(listed, json_array_size(prefix_of(schema)));
        if (most > 1 && json_is_true(json_object_get(schema, "uniqueItems")))
            return hg_schema_refuse(compiler, schema, "uniqueItems", "");
    }
    listed = hg_min(listed, most);
    hg_rule rest = more_items(rules, item_rule(compiler, all, listed), fewest, most, listed);
    for (size_t i = listed; i-- > 0 && rules->status == HG_OK;) {
        rest = hg_rule_text(rules, i ? "," : "", hg_rule_sequence(rules, item_rule(compiler, all, i), rest));
        if (i >= fewest) rest = hg_rule_choice(rules, rest, HG_RULE_EMPTY);
    }
    return enclose(rules, "[", rest, "]");
}

void hg_conjunction_add_property(hg_compiler *compiler, hg_conjunction *all, const hg_conjunction *object,
                                 const char *name) {
    for (uint32_t i = 0; i < object->count && hg_rules_spend(compiler->rules, name ? 1 + strlen(name) / 16 : 1); i++) {
        const json_t *schema = object->members[i].schema;
        const json_t *listed = name ? json_object_get(json_object_get(schema, "properties"), name) : NULL;
        hg_conjunction_add(compiler, all, listed ? listed : json_object_get(schema, "additionalProperties"));
    }
}

typedef struct {
    hg_compiler *compiler;
    const hg_conjunction *all;
    json_t *names;      /* each listed name, to whether it is required */
    hg_conjunction key; /* what "propertyNames" asks */
    bool is_open;       /* other names are offered too */
    uint32_t required_count, fewest, most;
} object;

static void add_name(object *of, const char *name, bool is_required) {
    if (!hg_rules_spend(of->compiler->rules, 64 + strlen(name))) return;
    of->required_count += is_required && !json_is_true(json_object_get(of->names, name));
    if (json_object_set_new_nocheck(of->names, name, json_boolean(is_required)) != 0)
        hg_rules_fail(of->compiler->rules, HG_NO_MEMORY, "out of memory for a schema's names");
}

static void gather_names(object *of) {
    bool asks_for_others = false;
    for (uint32_t i = 0; i < of->all->count; i++) {
        const json_t *schema = of->all->members[i].schema;
        const char *name;
        json_t *value;
        json_object_foreach(json_object_get(schema, "properties"), name, value) add_name(of, name, false);
        hg_conjunction_add(of->compiler, &of->key, json_object_get(schema, "propertyNames"));
        asks_for_others |= json_object_get(schema, "additionalProperties") != NULL;
    }
    of->is_open = asks_for_others || !hg_conjunction_find(of->all, "properties");
    for (uint32_t i = 0; i < of->all->count; i++) {
        const json_t *required = json_object_get(of->all->members[i].schema, "required");
        for (size_t r = 0; r < json_array_size(required); r++) {
            const json_t *name = json_array_get(required, r);
            if (json_is_string(name) && strlen(json_string_value(name)) == json_string_length(name))
                add_name(of, json_string_value(name), true);
            else
                hg_schema_refuse(of->compiler, of->all->members[i].schema, "required", "unless it lists names");
        }
    }
}

/* The colon and the value. */
static hg_rule value_rule(object *of, const char *name) {
    hg_conjunction value = {.types = HG_TYPE_ANY};
    hg_conjunction_add_property(of->compiler, &value, of->all, name);
    hg_rules *rules = of->compiler->rules;
    return hg_rule_text(rules, ":", hg_rule_space(rules, hg_conjunction_rule(of->compiler, &value)));
}

static hg_rule listed_member(object *of, const char *name) {
    hg_rules *rules = of->compiler->rules;
    json_t *key = json_string_nocheck(name);
    if (!key) return hg_rules_fail(rules, HG_NO_MEMORY, "out of memory for a schema's names");
    const bool fits = hg_conjunction_has_string(of->compiler, &of->key, key);
    const hg_rule member = fits ? hg_rule_literal(rules, key, value_rule(of, name)) : HG_RULE_NEVER;
    json_decref(key);
    return member;
}

static hg_rule other_member(object *of) {
    hg_rules *rules = of->compiler->rules;
    const hg_rule value = of->is_open ? value_rule(of, NULL) : HG_RULE_NEVER;
    if (!json_object_size(of->names))
        return hg_rule_sequence(rules, hg_conjunction_rule(of->compiler, &of->key), value);
    if (value == HG_RULE_NEVER || hg_conjunction_find(of->all, "propertyNames")) return HG_RULE_NEVER;
    hg_regex others = hg_regex_make(rules);
    const char *name;
    json_t *is_required;
    json_object_foreach(of->names, name, is_required) hg_regex_bar(&others, hg_span_of(name));
    const hg_automaton automaton = hg_automaton_make(&others);
    return hg_rule_sequence(rules, hg_rule_string(rules, &automaton, 0, HG_UNBOUNDED), value);
}

static hg_rule members_rule(object *of) {
    hg_rules *rules = of->compiler->rules;
    const size_t count = json_object_size(of->names);
    const char **names = hg_rules_array(rules, count, sizeof *names), *name;
    if (!names) return HG_RULE_NEVER;
    size_t left = 0;
    json_t *is_required;
    json_object_foreach(of->names, name, is_required) names[left++] = name;

    /* From each name on, backwards: the members if there is one, and whether there may be none. */
    const hg_rule other = of->most > count ? other_member(of) : HG_RULE_NEVER;
    const hg_rule others = more_items(rules, hg_rule_space(rules, other), 0, of->most, hg_min(count + 1, of->most));
    hg_rule some = hg_rule_sequence(rules, other, others), none = HG_RULE_EMPTY;
    while (left-- > 0 && rules->status == HG_OK) {
        const hg_rule rest = hg_rule_choice(rules, hg_rule_text(rules, ",", hg_rule_space(rules, some)), none);
        if (json_is_true(json_object_get(of->names, names[left]))) some = none = HG_RULE_NEVER;
        some = hg_rule_choice(rules, hg_rule_sequence(rules, listed_member(of, names[left]), rest), some);
    }
    return hg_rule_choice(rules, hg_rule_space(rules, some), of->fewest ? HG_RULE_NEVER : none);
}

hg_rule hg_object_rule(hg_compiler *compiler, const hg_conjunction *all) {
    object of = {.compiler = compiler, .all = all, .names = json_object(), .key.types = HG_TYPE_STRING};
    if (!of.names) return hg_rules_fail(compiler->rules, HG_NO_MEMORY, "out of memory for a schema's names");
    gather_names(&of);
    hg_conjunction_counts(all, "Properties", &of.fewest, &of.most);
    if (of.fewest > hg_max(of.required_count, 1))
        hg_schema_refuse(compiler, hg_conjunction_find(all, "minProperties"), "minProperties",
                         "above 1 and the count of required properties");
    if (of.most < json_object_size(of.names))
        hg_schema_refuse(compiler, hg_conjunction_find(all, "maxProperties"), "maxProperties",
                         "below the count of listed properties");
    const hg_rule members = members_rule(&of);
    json_decref(of.names);
    return enclose(compiler->rules, "{", members, "}");
}
