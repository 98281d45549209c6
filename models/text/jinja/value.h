/* Python's values, as far as a template can meet them. All live until the rendering ends, and only a namespace ever
 * changes. The first failure is remembered; from then on functions give harmless values and loops stop. */
#pragma once

#include <jansson.h>

#include "models/text/tokenizer/characters.h"

typedef enum {
    HG_PY_ABSENT, /* an argument that was not given */
    HG_PY_UNDEFINED,
    HG_PY_NONE,
    HG_PY_BOOL,
    HG_PY_INT,
    HG_PY_FLOAT,
    HG_PY_STRING,
    HG_PY_LIST,
    HG_PY_TUPLE,
    HG_PY_VIEW,      /* of a dict */
    HG_PY_GENERATOR, /* a list that is true even when empty */
    HG_PY_DICT,
    HG_PY_NAMESPACE,
    HG_PY_LOOP,
    HG_PY_MACRO,
    HG_PY_BUILTIN,
} hg_py_kind;

typedef struct hg_py {
    hg_py_kind kind;
    bool is_markup; /* a string that went through `safe`, and escapes what is added to it */
    union {
        int64_t integer; /* of a bool too */
        double real;
        hg_span text; /* UTF-8; of an undefined value, its name */
        struct {
            const struct hg_py *items; /* a dict's are its keys and values in turn */
            size_t count;
        };
        struct hg_scope *scope; /* a namespace */
        const struct hg_loop *loop;
        struct {
            const struct hg_syntax *definition;
            struct hg_scope *closure;
        } macro;
        const struct hg_builtin *builtin;
    };
    struct hg_room *room; /* where the result of a concatenation lies, which the next may extend in place */
} hg_py;

typedef struct hg_scope {
    struct hg_scope *parent;
    struct hg_binding {
        hg_span name;
        hg_py value;
    } * bindings;
    size_t count, capacity;
    bool is_captured; /* by a macro, so it cannot be used again */
} hg_scope;

typedef struct hg_loop {
    hg_py sequence;
    size_t index;
} hg_loop;

typedef struct {
    hg_arena arena;
    hg_error *err;
    hg_status status;
    size_t steps, most_bytes;
    int depth, line;
    hg_text out; /* its end is also where strings are put together */
    hg_scope *scope, *spare_scopes;
} hg_render;

static inline hg_py hg_py_of(hg_py_kind kind) { return (hg_py){.kind = kind, .text = {"", 0}}; }
static inline hg_py hg_py_undefined(hg_span name) { return (hg_py){.kind = HG_PY_UNDEFINED, .text = name}; }
static inline hg_py hg_py_bool(bool truth) { return (hg_py){.kind = HG_PY_BOOL, .integer = truth}; }
static inline hg_py hg_py_int(int64_t integer) { return (hg_py){.kind = HG_PY_INT, .integer = integer}; }
static inline hg_py hg_py_float(double real) { return (hg_py){.kind = HG_PY_FLOAT, .real = real}; }
static inline hg_py hg_py_string(hg_span text) { return (hg_py){.kind = HG_PY_STRING, .text = text}; }
static inline hg_py hg_py_list(hg_py_kind kind, const hg_py *items, size_t count) {
    return (hg_py){.kind = kind, .items = items, .count = items ? count : 0};
}
static inline bool hg_py_is_whole(hg_py value) { return value.kind == HG_PY_BOOL || value.kind == HG_PY_INT; }
static inline bool hg_py_is_number(hg_py value) { return hg_py_is_whole(value) || value.kind == HG_PY_FLOAT; }
static inline bool hg_py_is_sequence(hg_py value) { return value.kind >= HG_PY_LIST && value.kind <= HG_PY_GENERATOR; }
static inline bool hg_py_is_given(hg_py value) { return value.kind != HG_PY_ABSENT && value.kind != HG_PY_NONE; }
static inline double hg_py_real(hg_py number) {
    return number.kind == HG_PY_FLOAT ? number.real : (double)number.integer;
}
static inline bool hg_py_is_space(int32_t character) {
    return (character >= 0x1c && character <= 0x1f) || hg_is_space(character);
}

/* render.c: failure, limits and memory. */
hg_py hg_render_fail(hg_render *render, const char *format, ...) HG_PRINTF(2, 3);
/* "`what` a list", or that the value is undefined. */
hg_py hg_render_refuse(hg_render *render, const char *what, hg_py value);
/* These are false after any failure. A descent that succeeds is undone by `depth--`. */
bool hg_render_spend(hg_render *render, size_t steps);
bool hg_render_descend(hg_render *render);
static inline bool hg_render_scan(hg_render *render, size_t bytes) { return hg_render_spend(render, 1 + bytes / 8); }
/* Not zeroed. NULL after any failure. */
void *hg_render_array(hg_render *render, size_t count, size_t item_bytes);
void hg_render_write(hg_render *render, hg_span text);
static inline void hg_render_put(hg_render *render, const char *text) { hg_render_write(render, hg_span_of(text)); }
void hg_render_character(hg_render *render, int32_t character);
/* Takes what was written since `out.bytes` was `start` out of the output, as a string. */
hg_py hg_render_take(hg_render *render, size_t start);
const hg_py *hg_scope_find(hg_render *render, const hg_scope *scope, hg_span name);
void hg_scope_set(hg_render *render, hg_scope *scope, hg_span name, hg_py value);

/* value.c */
hg_py hg_py_from_json(hg_render *render, const json_t *json);
bool hg_py_is_true(hg_py value);
bool hg_py_equal(hg_render *render, hg_py a, hg_py b);
/* Negative, zero or positive. */
int hg_py_compare(hg_render *render, hg_py a, hg_py b);
bool hg_py_contains(hg_render *render, hg_py whole, hg_py part);
size_t hg_py_length(hg_render *render, hg_py value);
/* A list of what iterating over the value gives. */
hg_py hg_py_iterate(hg_render *render, hg_py value);
/* A dict's value, or NULL. */
const hg_py *hg_py_lookup(hg_render *render, hg_py dict, hg_py key);
/* The dict of `count` keys and values in turn, which are moved up where a key repeats. */
hg_py hg_py_dict(hg_render *render, hg_py *items, size_t count);
/* An argument of the right type, or a failure. */
hg_span hg_py_need_text(hg_render *render, hg_py value);
int64_t hg_py_need_int(hg_render *render, hg_py value, int64_t if_not_given);

/* access.c: `a.b`, `a[b]` and `a[b:c:d]`. */
hg_py hg_py_attribute(hg_render *render, hg_py owner, hg_span name);
hg_py hg_py_item(hg_render *render, hg_py owner, hg_py key);
hg_py hg_py_slice(hg_render *render, hg_py owner, hg_py start, hg_py stop, hg_py step);

/* arithmetic.c */
typedef enum {
    HG_PY_ADD,
    HG_PY_SUBTRACT,
    HG_PY_JOIN,
    HG_PY_MULTIPLY,
    HG_PY_DIVIDE,
    HG_PY_FLOOR_DIVIDE,
    HG_PY_MODULO,
    HG_PY_POWER,
} hg_py_operator;
hg_py hg_py_operate(hg_render *render, hg_py_operator operation, hg_py a, hg_py b);

/* print.c: str(), repr(), HTML's escapes, and the % of strings. */
void hg_py_write(hg_render *render, hg_py value);
void hg_py_write_repr(hg_render *render, hg_py value);
hg_py hg_py_str(hg_render *render, hg_py value);
hg_py hg_py_escape(hg_render *render, hg_py value);
hg_py hg_py_format(hg_render *render, hg_span format, hg_py values);
