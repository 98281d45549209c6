/* JSON as a stream of tokens, through YAJL, so that a large tensor never becomes a tree. Beyond the standard it takes
 * a byte order mark, and NaN, Infinity and -Infinity as numbers. */
#pragma once

#include "base/status.h"

enum { HG_JSON_MAX_DEPTH = 32 };

typedef enum {
    HG_JSON_NUMBER,
    HG_JSON_STRING,
    HG_JSON_BOOL,
    HG_JSON_NULL,
    HG_JSON_ARRAY, /* its start */
    HG_JSON_OBJECT,
    HG_JSON_KEY,
    HG_JSON_END, /* of an array or an object */
} hg_json_kind;

typedef struct {
    hg_json_kind kind;
    int depth;        /* how many arrays and objects are around it; an end has the depth of its start */
    const char *text; /* as written, or a string's decoded content; not terminated, and gone after the call */
    size_t length;
} hg_json_token;

typedef hg_status hg_json_visitor(void *context, const hg_json_token *token, hg_error *err);

/* Visits each token of one document, and stops at the first failure. Broken JSON is HG_INVALID, with its place. */
HG_MUST_CHECK hg_status hg_json_scan(const char *text, size_t bytes, hg_json_visitor *visit, void *context,
                                     hg_error *err);

/* For messages: `1.5`, `"abc"`, `an array`. Long text is cut. */
typedef struct {
    char text[56];
} hg_json_description;
hg_json_description hg_json_describe(const hg_json_token *token);
