/* The values of expressions. */
#include <stdio.h>

#include "models/text/jinja/syntax.h"

static hg_py look_up(hg_render *render, hg_span name) {
    for (const hg_scope *scope = render->scope; scope; scope = scope->parent) {
        const hg_py *found = hg_scope_find(render, scope, name);
        if (found) return *found;
    }
    const hg_builtin *function = hg_builtin_find(hg_functions, name);
    return function ? (hg_py){.kind = HG_PY_BUILTIN, .builtin = function} : hg_py_undefined(name);
}

static hg_py evaluate_items(hg_render *render, const hg_syntax *node) {
    size_t count = 0;
    for (const hg_syntax *item = node->a; item; item = item->next) count++;
    hg_py *items = hg_render_array(render, count, sizeof *items), *next = items;
    for (const hg_syntax *item = node->a; items && item; item = item->next) *next++ = hg_evaluate(render, item);
    return node->variant == HG_PY_DICT ? hg_py_dict(render, items, count) : hg_py_list(node->variant, items, count);
}

typedef struct {
    hg_py values[HG_MOST_ARGUMENTS];
    hg_span names[HG_MOST_ARGUMENTS];
    size_t count;
} arguments;

static void add_argument(hg_render *render, arguments *all, hg_span name, hg_py value) {
    if (all->count == HG_MOST_ARGUMENTS) {
        hg_render_fail(render, "a call has over %d arguments", HG_MOST_ARGUMENTS);
        return;
    }
    all->names[all->count] = name;
    all->values[all->count++] = value;
}

static void spread(hg_render *render, arguments *all, hg_py whole, bool is_by_name) {
    if (is_by_name && whole.kind != HG_PY_DICT) hg_render_refuse(render, "expected a dict, not", whole);
    if (!is_by_name) whole = hg_py_iterate(render, whole);
    for (size_t i = 0; render->status == HG_OK && i < whole.count; i++) {
        const hg_span name = is_by_name ? hg_py_need_text(render, whole.items[i++]) : hg_span_of("");
        add_argument(render, all, name, whole.items[i]);
    }
}

/* Not inlined, so that only calls pay for the arguments' room on the stack. */
__attribute__((noinline)) static hg_py call(hg_render *render, const hg_syntax *node, hg_py callee, hg_py self) {
    arguments all;
    all.count = 0;
    for (const hg_syntax *argument = node->b; argument && render->status == HG_OK; argument = argument->next) {
        const hg_py value = hg_evaluate(render, argument->a);
        if (argument->variant)
            spread(render, &all, value, argument->variant == 2);
        else
            add_argument(render, &all, argument->name, value);
    }
    const hg_call given = {self, all.values, all.names, all.count, 0};
    render->line = node->line;
    if (callee.kind == HG_PY_BUILTIN) return hg_builtin_call(render, callee.builtin, given);
    return callee.kind == HG_PY_MACRO ? hg_macro_call(render, callee, &given)
                                      : hg_render_refuse(render, "cannot call", callee);
}

static hg_py evaluate_call(hg_render *render, const hg_syntax *node) {
    if (node->a->kind == HG_SYNTAX_ATTRIBUTE) {
        const hg_py owner = hg_evaluate(render, node->a->a);
        const hg_builtin *method = hg_method_find(owner.kind, node->a->name);
        if (method) return call(render, node, (hg_py){.kind = HG_PY_BUILTIN, .builtin = method}, owner);
        char what[64];
        snprintf(what, sizeof what, "there is no method %.*s of", (int)node->a->name.bytes, node->a->name.data);
        return hg_render_refuse(render, what, owner);
    }
    const hg_py callee = hg_evaluate(render, node->a);
    if (callee.kind == HG_PY_BUILTIN &&
        hg_builtin_find(hg_functions, hg_span_of(callee.builtin->name)) != callee.builtin)
        return hg_render_fail(render, "a method can be called only right after its dot");
    return call(render, node, callee, hg_py_of(HG_PY_NONE));
}

static hg_py apply(hg_render *render, const hg_syntax *node, hg_py input) {
    return call(render, node, (hg_py){.kind = HG_PY_BUILTIN, .builtin = node->builtin}, input);
}

hg_py hg_evaluate_filters(hg_render *render, const hg_syntax *chain, hg_py input) {
    if (!chain || !hg_render_descend(render)) return input;
    input = apply(render, chain, hg_evaluate_filters(render, chain->a, input));
    render->depth--;
    return input;
}

static hg_py evaluate_comparison(hg_render *render, const hg_syntax *node, hg_py left) {
    for (const hg_syntax *each = node->b; each; each = each->next) {
        const hg_py right = hg_evaluate(render, each->a);
        if (!hg_py_relate(render, each->variant, left, right)) return hg_py_bool(false);
        left = right;
    }
    return hg_py_bool(true);
}

static hg_py evaluate_slice(hg_render *render, const hg_syntax *node, hg_py owner) {
    const hg_py start = hg_evaluate(render, node->b), stop = hg_evaluate(render, node->c);
    return hg_py_slice(render, owner, start, stop, hg_evaluate(render, node->d));
}

/* `a` is the value of the node's first operand. */
static hg_py evaluate_with(hg_render *render, const hg_syntax *node, hg_py a) {
    switch (node->kind) {
    case HG_SYNTAX_ATTRIBUTE: return hg_py_attribute(render, a, node->name);
    case HG_SYNTAX_ITEM: return hg_py_item(render, a, hg_evaluate(render, node->b));
    case HG_SYNTAX_SLICE: return evaluate_slice(render, node, a);
    case HG_SYNTAX_BUILTIN: return apply(render, node, a);
    case HG_SYNTAX_OPERATE: return hg_py_operate(render, node->variant, a, hg_evaluate(render, node->b));
    case HG_SYNTAX_COMPARE: return evaluate_comparison(render, node, a);
    case HG_SYNTAX_NOT: return hg_py_bool(!hg_py_is_true(a));
    case HG_SYNTAX_LOGIC: return hg_py_is_true(a) == node->variant ? a : hg_evaluate(render, node->b);
    case HG_SYNTAX_CHOOSE: return hg_evaluate(render, hg_py_is_true(a) ? node->b : node->c);
    default:
        if (!hg_py_is_number(a)) return hg_render_refuse(render, "cannot put a sign before", a);
        return hg_py_operate(render, HG_PY_MULTIPLY, a, hg_py_int(node->variant));
    }
}

hg_py hg_evaluate(hg_render *render, const hg_syntax *node) {
    if (!hg_render_descend(render)) return hg_py_of(HG_PY_UNDEFINED);
    render->line = node->line;
    hg_py value;
    switch (node->kind) {
    case HG_SYNTAX_VALUE: value = node->value; break;
    case HG_SYNTAX_NAME: value = look_up(render, node->name); break;
    case HG_SYNTAX_ITEMS: value = evaluate_items(render, node); break;
    case HG_SYNTAX_CALL: value = evaluate_call(render, node); break;
    case HG_SYNTAX_CAPTURE: value = hg_evaluate_capture(render, node); break;
    default: value = evaluate_with(render, node, hg_evaluate(render, node->a));
    }
    render->depth--;
    return render->status == HG_OK ? value : hg_py_of(HG_PY_UNDEFINED);
}
