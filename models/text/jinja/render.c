/* What every part of a rendering shares: its failure, its limits, its memory and its output. */
#include <stdarg.h>
#include <stdio.h>

#include "models/text/jinja/value.h"

enum { MOST_STEPS = 50000000, MOST_DEPTH = 500, FIRST_BINDINGS = 8 };

hg_py hg_render_fail(hg_render *render, const char *format, ...) {
    if (render->status != HG_OK) return hg_py_of(HG_PY_UNDEFINED);
    render->status = HG_INVALID;
    va_list args;
    va_start(args, format);
    vsnprintf(render->err->text, sizeof render->err->text, format, args);
    va_end(args);
    if (render->line) hg_error_prefix(render->err, "line %d", render->line);
    return hg_py_of(HG_PY_UNDEFINED);
}

hg_py hg_render_refuse(hg_render *render, const char *what, hg_py value) {
    static const char *const names[] = {
        "a missing argument", "",       "none",    "a boolean",   "an integer",  "a float",
        "a string",           "a list", "a tuple", "a dict view", "a generator", "a dict",
        "a namespace",        "a loop", "a macro", "a function"};
    if (value.kind != HG_PY_UNDEFINED) return hg_render_fail(render, "%s %s", what, names[value.kind]);
    if (!value.text.bytes) return hg_render_fail(render, "%s an undefined value", what);
    return hg_render_fail(render, "'%.*s' is undefined", (int)hg_min(value.text.bytes, 100), value.text.data);
}

bool hg_render_spend(hg_render *render, size_t steps) {
    render->steps += steps;
    if (render->steps > MOST_STEPS) hg_render_fail(render, "rendering takes over %d steps", MOST_STEPS);
    return render->status == HG_OK;
}

bool hg_render_descend(hg_render *render) {
    if (render->depth == MOST_DEPTH) hg_render_fail(render, "calls or values are nested over %d deep", MOST_DEPTH);
    if (!hg_render_spend(render, 1)) return false;
    render->depth++;
    return true;
}

static bool may_take(hg_render *render, size_t count, size_t item_bytes) {
    size_t bytes;
    if (__builtin_mul_overflow(count, item_bytes, &bytes) || bytes > render->most_bytes ||
        render->arena.held_bytes > render->most_bytes - bytes)
        hg_render_fail(render, "rendering takes over %zu MiB", render->most_bytes >> 20);
    return hg_render_spend(render, 1 + bytes / 64);
}

void *hg_render_array(hg_render *render, size_t count, size_t item_bytes) {
    if (!may_take(render, count, item_bytes)) return NULL;
    void *items = hg_arena_bytes(&render->arena, count * item_bytes, render->err);
    if (!items) render->status = HG_NO_MEMORY;
    return items;
}

void hg_render_write(hg_render *render, hg_span text) {
    if (!may_take(render, text.bytes, 1)) return;
    hg_text_add(&render->out, text.data, text.bytes);
    render->status = hg_text_status(&render->out);
}

void hg_render_character(hg_render *render, int32_t character) {
    char text[4];
    hg_render_write(render, (hg_span){text, hg_character_put(text, character) - text});
}

hg_py hg_render_take(hg_render *render, size_t start) {
    const hg_span written = hg_span_from(hg_text_span(&render->out), start);
    render->out.bytes = start;
    char *copy = hg_render_array(render, written.bytes, 1);
    if (!copy) return hg_py_of(HG_PY_STRING);
    return hg_py_string((hg_span){memcpy(copy, written.data, written.bytes), written.bytes});
}

const hg_py *hg_scope_find(hg_render *render, const hg_scope *scope, hg_span name) {
    if (!hg_render_spend(render, (1 + scope->count / 8) * (1 + name.bytes / 64))) return NULL;
    for (size_t i = 0; i < scope->count; i++)
        if (hg_span_equal(scope->bindings[i].name, name)) return &scope->bindings[i].value;
    return NULL;
}

void hg_scope_set(hg_render *render, hg_scope *scope, hg_span name, hg_py value) {
    hg_py *bound = (hg_py *)hg_scope_find(render, scope, name);
    if (bound) {
        *bound = value;
        return;
    }
    if (scope->count == scope->capacity) {
        const size_t capacity = 2 * scope->count + FIRST_BINDINGS;
        struct hg_binding *grown = hg_render_array(render, capacity, sizeof *grown);
        if (!grown) return;
        if (scope->count) memcpy(grown, scope->bindings, scope->count * sizeof *grown);
        scope->bindings = grown;
        scope->capacity = capacity;
    }
    scope->bindings[scope->count++] = (struct hg_binding){name, value};
}
