/* A JSON document as a tree in an arena, and checked access to it. Its strings are UTF-8. */
#pragma once

#include "base/wire/json_scan.h"
#include "models/text/tokenizer/characters.h"

enum { HG_MAX_TOKEN_ID = (1 << 22) - 1 };

/* An object's children are its keys and values in turn. */
typedef struct hg_json {
    const struct hg_json *next, *first;
    uint32_t size; /* the bytes of `text`, or the count of children */
    uint8_t kind;  /* an hg_json_kind */
    char text[];   /* terminated */
} hg_json;

HG_MUST_CHECK hg_status hg_json_parse(hg_span text, hg_arena *arena, const hg_json **out, hg_error *err);

static inline hg_span hg_json_span(const hg_json *string) { return (hg_span){string->text, string->size}; }
/* NULL if it is absent or null, or if `object` is NULL or no object. */
const hg_json *hg_json_get(const hg_json *object, const char *key);
bool hg_json_is(const hg_json *value, const char *string);
/* An array of two items, the first of them a string. */
bool hg_json_is_pair(const hg_json *value, hg_json_kind second);

/* Each fails with HG_INVALID, naming the key, on a value of another kind. An absent flag leaves `*out` as it is. */
HG_MUST_CHECK hg_status hg_json_need(const hg_json *object, const char *key, hg_json_kind kind, const hg_json **out,
                                     hg_error *err);
HG_MUST_CHECK hg_status hg_json_flag(const hg_json *object, const char *key, bool *out, hg_error *err);
/* A copy in `arena`. */
HG_MUST_CHECK hg_status hg_json_string(const hg_json *object, const char *key, hg_arena *arena, hg_span *out,
                                       hg_error *err);
/* A whole number from 0 to `most`. `value` may be NULL, and `name` is for the message. */
HG_MUST_CHECK hg_status hg_json_whole(const hg_json *value, const char *name, int32_t most, int32_t *out,
                                      hg_error *err);

/* One kind of component, by its "type". A table of them ends with a zeroed one. */
typedef struct {
    const char *type;
    hg_status (*read)(hg_tokenizer *tokenizer, const hg_json *component, hg_error *err);
} hg_component_kind;

/* Reads `component`, which may be NULL, or each in the `list_key` of a Sequence. */
HG_MUST_CHECK hg_status hg_component_read(hg_tokenizer *tokenizer, const hg_json *component, const char *list_key,
                                          const hg_component_kind *kinds, hg_error *err);
