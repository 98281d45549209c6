/* Protobuf's text format, and its JSON form, as a tree that knows no schema. */
#pragma once

#include "base/arena.h"

enum { HG_PBTXT_MAX_DEPTH = 16 };

typedef enum {
    HG_PBTXT_WORD /* a number, a truth value or an enum's name */,
    HG_PBTXT_STRING,
    HG_PBTXT_MESSAGE
} hg_pbtxt_kind;

/* Each item of a list is a field of its own, just as if the name had been repeated. */
typedef struct hg_pbtxt {
    struct hg_pbtxt *next;
    const char *name;
    hg_pbtxt_kind kind;
    int line;                /* from 1; 0 in JSON */
    const char *text;        /* decoded; empty for a message */
    struct hg_pbtxt *fields; /* of a message */
} hg_pbtxt;

/* Gives the first field, or NULL if there is none. HG_INVALID starts with "line N". */
HG_MUST_CHECK hg_status hg_pbtxt_parse(const char *text, size_t bytes, hg_arena *arena, hg_pbtxt **out, hg_error *err);
/* JSON gives enums and large numbers as strings. Names in camelCase become snake_case. */
HG_MUST_CHECK hg_status hg_pbtxt_parse_json(const char *text, size_t bytes, hg_arena *arena, hg_pbtxt **out,
                                            hg_error *err);
