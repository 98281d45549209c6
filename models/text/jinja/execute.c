/* Statements. A loop's round, a macro's call and a block each have a scope; an `if` has none. */
#include "models/text/jinja/syntax.h"

enum { FIXED_BYTES = 64 << 20 };

typedef enum { GO_ON, BREAK, CONTINUE } flow;

static flow execute(hg_render *render, const hg_syntax *node);

/* NULL after any failure. */
static hg_scope *open_scope(hg_render *render, hg_scope *parent) {
    hg_scope *scope = render->spare_scopes;
    if (scope) {
        render->spare_scopes = scope->parent;
    } else {
        scope = hg_render_array(render, 1, sizeof *scope);
        if (!scope) return NULL;
        *scope = (hg_scope){0};
    }
    scope->parent = parent;
    scope->count = 0;
    return scope;
}

static void close_scope(hg_render *render, hg_scope *scope, hg_scope *previous) {
    render->scope = previous;
    if (scope->is_captured) return;
    scope->parent = render->spare_scopes;
    render->spare_scopes = scope;
}

static void assign(hg_render *render, hg_scope *scope, const hg_syntax *target, hg_py value) {
    if (target->kind == HG_SYNTAX_NAME) {
        hg_scope_set(render, scope, target->name, value);
    } else if (target->kind == HG_SYNTAX_ATTRIBUTE) {
        const hg_py owner = hg_evaluate(render, target->a);
        if (owner.kind == HG_PY_NAMESPACE)
            hg_scope_set(render, owner.scope, target->name, value);
        else
            hg_render_refuse(render, "cannot set an attribute of", owner);
    } else {
        const hg_py values = hg_py_iterate(render, value);
        size_t count = 0;
        for (target = target->a; target && count < values.count; target = target->next)
            assign(render, scope, target, values.items[count++]);
        if (target || count < values.count)
            hg_render_fail(render, "the names do not match the %zu values", values.count);
    }
}

static flow execute_block(hg_render *render, const hg_syntax *sets, const hg_syntax *body) {
    hg_scope *outer = render->scope, *scope = open_scope(render, outer);
    if (!scope) return GO_ON;
    for (; sets; sets = sets->next) assign(render, scope, sets->a, hg_evaluate(render, sets->b));
    render->scope = scope;
    const flow result = execute(render, body);
    close_scope(render, scope, outer);
    return result;
}

hg_py hg_evaluate_capture(hg_render *render, const hg_syntax *node) {
    const size_t start = render->out.bytes;
    execute_block(render, NULL, node->a);
    return hg_evaluate_filters(render, node->b, hg_render_take(render, start));
}

static void bind_arguments(hg_render *render, const hg_syntax *macro, const hg_call *call) {
    size_t index = 0, used = 0;
    for (const hg_syntax *parameter = macro->a; parameter; parameter = parameter->next, index++) {
        hg_py value = index < call->count && !call->names[index].bytes ? call->values[index]
                                                                       : hg_call_keyword(call, parameter->name);
        used += value.kind != HG_PY_ABSENT;
        if (value.kind == HG_PY_ABSENT)
            value = parameter->a ? hg_evaluate(render, parameter->a) : hg_py_undefined(parameter->name);
        hg_scope_set(render, render->scope, parameter->name, value);
    }
    if (used != call->count)
        hg_render_fail(render, "the macro %.*s is given an argument that it does not take", (int)macro->name.bytes,
                       macro->name.data);
}

hg_py hg_macro_call(hg_render *render, hg_py macro, const hg_call *call) {
    hg_scope *caller = render->scope, *scope = open_scope(render, macro.macro.closure);
    if (!scope) return hg_py_of(HG_PY_UNDEFINED);
    const size_t start = render->out.bytes;
    render->scope = scope;
    bind_arguments(render, macro.macro.definition, call);
    execute(render, macro.macro.definition->b);
    close_scope(render, scope, caller);
    return hg_render_take(render, start);
}

static hg_py select_items(hg_render *render, const hg_syntax *node, hg_py list) {
    hg_py *items = hg_render_array(render, list.count, sizeof *items);
    size_t count = 0;
    for (size_t i = 0; items && i < list.count && render->status == HG_OK; i++) {
        assign(render, render->scope, node->a, list.items[i]);
        if (hg_py_is_true(hg_evaluate(render, node->c))) items[count++] = list.items[i];
    }
    return hg_py_list(HG_PY_LIST, items, count);
}

static flow execute_for(hg_render *render, const hg_syntax *node) {
    const hg_py list = hg_py_iterate(render, hg_evaluate(render, node->b));
    hg_scope *outer = render->scope, *scope = open_scope(render, outer);
    hg_loop *loop = hg_render_array(render, 1, sizeof *loop);
    if (!scope || !loop) return GO_ON;
    render->scope = scope;
    *loop = (hg_loop){node->c ? select_items(render, node, list) : list, 0};
    bool has_whole_round = false; /* Jinja runs `else` unless some round came to its end */
    for (size_t i = 0; i < loop->sequence.count && render->status == HG_OK; i++) {
        scope->count = 0;
        loop->index = i;
        assign(render, scope, node->a, loop->sequence.items[i]);
        hg_scope_set(render, scope, hg_span_of("loop"), (hg_py){.kind = HG_PY_LOOP, .loop = loop});
        const flow result = execute(render, node->d);
        if (result == BREAK) break;
        has_whole_round |= result == GO_ON;
    }
    close_scope(render, scope, outer);
    return has_whole_round ? GO_ON : execute_block(render, NULL, node->e);
}

static flow execute_if(hg_render *render, const hg_syntax *node) {
    for (; !hg_py_is_true(hg_evaluate(render, node->a)); node = node->c)
        if (!node->c || node->c->kind != HG_SYNTAX_IF || node->c->next) return execute(render, node->c);
    return execute(render, node->b);
}

static void define_macro(hg_render *render, const hg_syntax *node) {
    for (hg_scope *scope = render->scope; scope && !scope->is_captured; scope = scope->parent)
        scope->is_captured = true;
    hg_scope_set(render, render->scope, node->name, (hg_py){.kind = HG_PY_MACRO, .macro = {node, render->scope}});
}

static flow execute(hg_render *render, const hg_syntax *node) {
    if (!node || !hg_render_descend(render)) return GO_ON;
    flow result = GO_ON;
    for (; node && result == GO_ON && hg_render_spend(render, 1); node = node->next) {
        switch (node->kind) {
        case HG_SYNTAX_PRINT: hg_py_write(render, hg_evaluate(render, node->a)); break;
        case HG_SYNTAX_IF: result = execute_if(render, node); break;
        case HG_SYNTAX_FOR: result = execute_for(render, node); break;
        case HG_SYNTAX_SET: assign(render, render->scope, node->a, hg_evaluate(render, node->b)); break;
        case HG_SYNTAX_WITH: result = execute_block(render, node->a, node->b); break;
        case HG_SYNTAX_MACRO: define_macro(render, node); break;
        default: result = node->kind == HG_SYNTAX_BREAK ? BREAK : CONTINUE;
        }
    }
    render->depth--;
    return result;
}

hg_status hg_jinja_render(const hg_jinja *jinja, const json_t *variables, hg_arena *arena, hg_span *out,
                          hg_error *err) {
    hg_scope globals = {0};
    hg_render render = {.arena.budget = arena->budget, .err = err, .most_bytes = FIXED_BYTES, .scope = &globals};
    render.out = (hg_text){.arena = &render.arena, .err = err};
    const hg_py given = hg_py_from_json(&render, variables);
    for (size_t i = 0; render.status == HG_OK && i < given.count; i += 2)
        hg_scope_set(&render, &globals, given.items[i].text, given.items[i + 1]);
    execute(&render, jinja->body);
    *out = (hg_span){render.status == HG_OK ? hg_arena_text(arena, render.out.data, render.out.bytes, err) : NULL,
                     render.out.bytes};
    hg_arena_fini(&render.arena);
    return render.status == HG_OK && !out->data ? HG_NO_MEMORY : render.status;
}
