#include "models/text/tokenizer/document.h"

#include <stdlib.h>

typedef struct {
    hg_arena *arena;
    /* By depth: the open array or object that holds values of that depth, and its newest child. */
    hg_json *parents[HG_JSON_MAX_DEPTH + 2], *newest[HG_JSON_MAX_DEPTH + 2];
} builder;

static hg_status add_value(void *context, const hg_json_token *token, hg_error *err) {
    builder *tree = context;
    if (token->kind == HG_JSON_END) return HG_OK;
    const bool is_parent = token->kind == HG_JSON_ARRAY || token->kind == HG_JSON_OBJECT;
    const size_t bytes = is_parent ? 0 : token->length;
    hg_json *value = hg_arena_bytes(tree->arena, offsetof(hg_json, text) + bytes + 1, err);
    if (!value) return HG_NO_MEMORY;
    value->next = value->first = NULL;
    value->size = bytes;
    value->kind = token->kind;
    if (bytes) memcpy(value->text, token->text, bytes);
    value->text[bytes] = '\0';
    if (hg_span_check(hg_json_span(value), err) != HG_OK) return hg_context(err, HG_INVALID, "a string");

    hg_json *parent = tree->parents[token->depth];
    *(parent->size++ ? &tree->newest[token->depth]->next : &parent->first) = value;
    tree->newest[token->depth] = tree->parents[token->depth + 1] = value;
    return HG_OK;
}

hg_status hg_json_parse(hg_span text, hg_arena *arena, const hg_json **out, hg_error *err) {
    hg_json top = {0};
    builder tree = {.arena = arena, .parents = {&top}};
    hg_status status = hg_json_scan(text.data, text.bytes, add_value, &tree, err);
    *out = top.first;
    return status;
}

static bool has_text(const hg_json *value, const char *string) {
    return value->size == strlen(string) && strcmp(value->text, string) == 0;
}

const hg_json *hg_json_get(const hg_json *object, const char *key) {
    if (!object || object->kind != HG_JSON_OBJECT) return NULL;
    for (const hg_json *name = object->first; name; name = name->next->next)
        if (has_text(name, key)) return name->next->kind == HG_JSON_NULL ? NULL : name->next;
    return NULL;
}

bool hg_json_is(const hg_json *value, const char *string) {
    return value && value->kind == HG_JSON_STRING && has_text(value, string);
}

bool hg_json_is_pair(const hg_json *value, hg_json_kind second) {
    return value && value->kind == HG_JSON_ARRAY && value->size == 2 && value->first->kind == HG_JSON_STRING &&
           value->first->next->kind == second;
}

hg_status hg_json_need(const hg_json *object, const char *key, hg_json_kind kind, const hg_json **out, hg_error *err) {
    static const char *const names[] = {[HG_JSON_STRING] = "a string",
                                        [HG_JSON_BOOL] = "true or false",
                                        [HG_JSON_ARRAY] = "an array",
                                        [HG_JSON_OBJECT] = "an object"};
    *out = hg_json_get(object, key);
    return *out && (*out)->kind == kind ? HG_OK : hg_fail(err, HG_INVALID, "\"%s\" must be %s", key, names[kind]);
}

hg_status hg_json_flag(const hg_json *object, const char *key, bool *out, hg_error *err) {
    const hg_json *value;
    if (!hg_json_get(object, key)) return HG_OK;
    HG_TRY(hg_json_need(object, key, HG_JSON_BOOL, &value, err));
    *out = value->text[0] == 't';
    return HG_OK;
}

hg_status hg_json_string(const hg_json *object, const char *key, hg_arena *arena, hg_span *out, hg_error *err) {
    const hg_json *value;
    HG_TRY(hg_json_need(object, key, HG_JSON_STRING, &value, err));
    *out = (hg_span){hg_arena_text(arena, value->text, value->size, err), value->size};
    return out->data ? HG_OK : HG_NO_MEMORY;
}

hg_status hg_json_whole(const hg_json *value, const char *name, int32_t most, int32_t *out, hg_error *err) {
    char *end = NULL;
    const long number = value && value->kind == HG_JSON_NUMBER ? strtol(value->text, &end, 10) : -1;
    if (number < 0 || number > most || *end)
        return hg_fail(err, HG_INVALID, "%s must be a whole number from 0 to %d", name, most);
    *out = (int32_t)number;
    return HG_OK;
}

hg_status hg_component_read(hg_tokenizer *tokenizer, const hg_json *component, const char *list_key,
                            const hg_component_kind *kinds, hg_error *err) {
    const hg_json *type, *list;
    if (!component) return HG_OK;
    HG_TRY(hg_json_need(component, "type", HG_JSON_STRING, &type, err));
    if (hg_json_is(type, "Sequence")) {
        HG_TRY(hg_json_need(component, list_key, HG_JSON_ARRAY, &list, err));
        for (const hg_json *each = list->first; each; each = each->next)
            HG_TRY(hg_component_read(tokenizer, each, list_key, kinds, err));
        return HG_OK;
    }
    while (kinds->type && !hg_json_is(type, kinds->type)) kinds++;
    if (!kinds->type) return hg_fail(err, HG_UNSUPPORTED, "%s is not supported", type->text);
    hg_status status = kinds->read(tokenizer, component, err);
    return status == HG_OK ? HG_OK : hg_context(err, status, "%s", kinds->type);
}
