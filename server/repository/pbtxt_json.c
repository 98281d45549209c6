/* The JSON form of a message, as the same tree that its text gives. */
#include <ctype.h>
#include <stdbool.h>
#include <string.h>

#include "base/wire/json_scan.h"
#include "server/repository/pbtxt.h"

/* An open object or array. An array adds to the fields of the object that it is in. */
typedef struct level {
    struct level *object;
    hg_pbtxt **tail;
    const char *key;
} level;

typedef struct {
    hg_arena *arena;
    hg_pbtxt **out;
    level levels[HG_JSON_MAX_DEPTH + 1];
} builder;

static const char *snake_case(const hg_json_token *key, hg_arena *arena, hg_error *err) {
    char *name = hg_arena_array(arena, 2 * key->length + 1, 1, err), *end = name;
    for (size_t i = 0; name && i < key->length; i++) {
        if (isupper((unsigned char)key->text[i])) *end++ = '_';
        *end++ = (char)tolower((unsigned char)key->text[i]);
    }
    return name;
}

static hg_status add_token(void *context, const hg_json_token *token, hg_error *err) {
    builder *b = context;
    if (token->kind == HG_JSON_END) return HG_OK;
    level *opened = &b->levels[token->depth];
    if (token->depth == 0) {
        *opened = (level){opened, b->out, NULL};
        return token->kind == HG_JSON_OBJECT ? HG_OK : hg_fail(err, HG_INVALID, "expected a JSON object");
    }
    level *object = opened[-1].object;
    if (token->kind == HG_JSON_KEY) return (object->key = snake_case(token, b->arena, err)) ? HG_OK : HG_NO_MEMORY;
    *opened = (level){.object = object};
    if (token->kind == HG_JSON_ARRAY || token->kind == HG_JSON_NULL) return HG_OK;
    hg_pbtxt *field = *object->tail = hg_arena_array(b->arena, 1, sizeof *field, err);
    if (!field) return HG_NO_MEMORY;
    object->tail = &field->next;
    *field = (hg_pbtxt){.name = object->key, .kind = HG_PBTXT_MESSAGE, .text = ""};
    if (token->kind == HG_JSON_OBJECT) {
        *opened = (level){opened, &field->fields, NULL};
        return HG_OK;
    }
    if (memchr(token->text, 0, token->length)) return hg_fail(err, HG_INVALID, "%.60s holds a NUL", field->name);
    field->kind = token->kind == HG_JSON_STRING ? HG_PBTXT_STRING : HG_PBTXT_WORD;
    field->text = hg_arena_text(b->arena, token->text, token->length, err);
    return field->text ? HG_OK : HG_NO_MEMORY;
}

hg_status hg_pbtxt_parse_json(const char *text, size_t bytes, hg_arena *arena, hg_pbtxt **out, hg_error *err) {
    *out = NULL;
    builder b = {.arena = arena, .out = out};
    return hg_json_scan(text, bytes, add_token, &b, err);
}
