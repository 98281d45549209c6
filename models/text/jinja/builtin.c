/* Finding and calling what is built in, and the global functions and the methods of containers. */
#include "models/text/jinja/builtin.h"

#include <time.h>

enum { MOST_PARAMETERS = 4, MOST_RANGE = 100000 };

const hg_builtin *hg_builtin_find(const hg_builtin *table, hg_span name) {
    for (; table->name && name.bytes; table++)
        if (*table->name == *name.data && hg_span_is(name, table->name)) return table;
    return NULL;
}

const hg_builtin *hg_filter_find(hg_span name) {
    const hg_builtin *found = hg_builtin_find(hg_value_filters, name);
    if (!found) found = hg_builtin_find(hg_text_filters, name);
    return found ? found : hg_builtin_find(hg_sequence_filters, name);
}

const hg_builtin *hg_method_find(hg_py_kind owner, hg_span name) {
    switch (owner) {
    case HG_PY_STRING: return hg_builtin_find(hg_string_methods, name);
    case HG_PY_LIST:
    case HG_PY_TUPLE: return hg_builtin_find(hg_list_methods, name);
    case HG_PY_DICT: return hg_builtin_find(hg_dict_methods, name);
    case HG_PY_LOOP: return hg_builtin_find(hg_loop_methods, name);
    default: return NULL;
    }
}

hg_py hg_call_keyword(const hg_call *call, hg_span name) {
    for (size_t i = 0; i < call->count; i++)
        if (hg_span_equal(call->names[i], name)) return call->values[i];
    return hg_py_of(HG_PY_ABSENT);
}

static hg_py call_in_order(hg_render *render, const hg_builtin *builtin, hg_call call) {
    hg_py values[MOST_PARAMETERS];
    size_t count = 0, used = 0;
    for (const char *at = builtin->parameters; *at; count++) {
        const hg_span name = {at, strcspn(at, " ")};
        values[count] =
            count < call.count && !call.names[count].bytes ? call.values[count] : hg_call_keyword(&call, name);
        used += values[count].kind != HG_PY_ABSENT;
        at += name.bytes + (at[name.bytes] == ' ');
    }
    if (used != call.count)
        return hg_render_fail(render, "%s takes the arguments (%s)", builtin->name, builtin->parameters);
    return builtin->run(render, &(hg_call){call.self, values, NULL, count, call.variant});
}

hg_py hg_builtin_call(hg_render *render, const hg_builtin *builtin, hg_call call) {
    if (!builtin->run)
        return hg_render_fail(render, "a template may not change a list or a dict, as %s would", builtin->name);
    if (!hg_render_descend(render)) return hg_py_of(HG_PY_UNDEFINED);
    call.variant = builtin->variant;
    const hg_py result = builtin->parameters ? call_in_order(render, builtin, call) : builtin->run(render, &call);
    render->depth--;
    return result;
}

hg_py hg_py_send(hg_render *render, hg_py string, const char *method, hg_py argument) {
    const hg_call call = {string, &argument, &(hg_span){"", 0}, argument.kind != HG_PY_ABSENT, 0};
    return hg_builtin_call(render, hg_builtin_find(hg_string_methods, hg_span_of(method)), call);
}

static hg_py make_range(hg_render *render, const hg_call *call) {
    const bool has_start = call->values[1].kind != HG_PY_ABSENT;
    const int64_t start = has_start ? hg_py_need_int(render, call->values[0], 0) : 0;
    const int64_t stop = hg_py_need_int(render, call->values[has_start], 0),
                  step = hg_py_need_int(render, call->values[2], 1);
    if (!step) return hg_render_fail(render, "a range's step is zero");
    const __int128 count = ((__int128)stop - start + step + (step < 0 ? 1 : -1)) / step;
    if (count > MOST_RANGE) return hg_render_fail(render, "a range has over %d items", MOST_RANGE);
    hg_py *items = count > 0 ? hg_render_array(render, count, sizeof *items) : NULL;
    for (__int128 i = 0; items && i < count; i++) items[i] = hg_py_int((int64_t)(start + i * step));
    return hg_py_list(HG_PY_LIST, items, count);
}

static hg_py make_dict(hg_render *render, const hg_call *call) {
    const size_t has_base = call->count && !call->names[0].bytes;
    hg_py base = has_base ? call->values[0] : hg_py_list(HG_PY_DICT, NULL, 0);
    if (base.kind != HG_PY_DICT) base = hg_py_iterate(render, base);
    hg_py *items = hg_render_array(render, base.count + call->count, 2 * sizeof *items);
    if (!items) return base;
    size_t count = 0;
    for (size_t i = 0; i < base.count; i++) {
        const hg_py part = base.kind == HG_PY_DICT ? hg_py_list(HG_PY_LIST, &base.items[i++], 2)
                                                   : hg_py_iterate(render, base.items[i]);
        if (part.count != 2) return hg_render_fail(render, "a dict is made of pairs");
        items[count++] = part.items[0];
        items[count++] = part.items[1];
    }
    for (size_t i = has_base; i < call->count; i++) {
        items[count++] = hg_py_string(call->names[i]);
        items[count++] = call->values[i];
    }
    return hg_py_dict(render, items, count);
}

static hg_py make_namespace(hg_render *render, const hg_call *call) {
    const hg_py dict = make_dict(render, call);
    hg_scope *scope = hg_render_array(render, 1, sizeof *scope);
    if (!scope) return dict;
    *scope = (hg_scope){0};
    for (size_t i = 0; i < dict.count; i += 2)
        hg_scope_set(render, scope, hg_py_need_text(render, dict.items[i]), dict.items[i + 1]);
    return (hg_py){.kind = HG_PY_NAMESPACE, .scope = scope};
}

static hg_py raise_exception(hg_render *render, const hg_call *call) {
    const hg_span message = hg_py_str(render, call->values[0]).text;
    render->line = 0; /* the message is for the caller, who does not see the template */
    return hg_render_fail(render, "%.*s", (int)hg_min(message.bytes, sizeof(hg_error)), message.data);
}

static hg_py strftime_now(hg_render *render, const hg_call *call) {
    const hg_span given = hg_py_need_text(render, call->values[0]);
    char format[256] = "", text[16 * sizeof format];
    if (given.bytes >= sizeof format) return hg_render_fail(render, "a time's format is too long");
    for (size_t at = 0, used = 0; at < given.bytes; at++) {
        format[used++] = given.data[at];
        if (given.data[at] != '%' || at + 1 == given.bytes) continue;
        format[used++] = given.data[++at];
        if (given.data[at] == 'z' || given.data[at] == 'Z') memset(&format[used -= 2], 0, 2); /* Python's has no zone */
    }
    struct tm now;
    if (!hg_render_spend(render, 256) || !localtime_r(&(time_t){time(NULL)}, &now)) return hg_py_of(HG_PY_STRING);
    const size_t start = render->out.bytes;
    hg_render_write(render, (hg_span){text, strftime(text, sizeof text, format, &now)});
    return hg_render_take(render, start);
}

const hg_builtin hg_functions[] = {
    {"range", make_range, "start stop step", 0}, {"dict", make_dict, NULL, 0},
    {"namespace", make_namespace, NULL, 0},      {"raise_exception", raise_exception, "message", 0},
    {"strftime_now", strftime_now, "format", 0}, {0},
};

static hg_py dict_get(hg_render *render, const hg_call *call) {
    const hg_py *found = hg_py_lookup(render, call->self, call->values[0]);
    return found ? *found : call->values[1].kind == HG_PY_ABSENT ? hg_py_of(HG_PY_NONE) : call->values[1];
}

enum { KEYS, VALUES, PAIRS };

static hg_py dict_view(hg_render *render, const hg_call *call) {
    const size_t count = call->self.count / 2;
    hg_py *items = hg_render_array(render, count, sizeof *items);
    for (size_t i = 0; items && i < count; i++) {
        const hg_py *pair = call->self.items + 2 * i;
        items[i] = call->variant == PAIRS ? hg_py_list(HG_PY_TUPLE, pair, 2) : pair[call->variant];
    }
    return hg_py_list(HG_PY_VIEW, items, count);
}

static hg_py copy(hg_render *render, const hg_call *call) {
    (void)render;
    return call->self;
}

const hg_builtin hg_dict_methods[] = {
    {"get", dict_get, "key default", 0},
    {"keys", dict_view, "", KEYS},
    {"values", dict_view, "", VALUES},
    {"items", dict_view, "", PAIRS},
    {"copy", copy, "", 0},
    {.name = "pop"},
    {.name = "update"},
    {.name = "setdefault"},
    {0},
};

static hg_py list_search(hg_render *render, const hg_call *call) {
    const bool counts = call->variant;
    int64_t count = 0;
    for (size_t i = 0; i < call->self.count && render->status == HG_OK; i++) {
        count += hg_py_equal(render, call->self.items[i], call->values[0]);
        if (count && !counts) return hg_py_int((int64_t)i);
    }
    return counts ? hg_py_int(count) : hg_render_fail(render, "the item is not in the list");
}

const hg_builtin hg_list_methods[] = {
    {"index", list_search, "value", false},
    {"count", list_search, "value", true},
    {"copy", copy, "", 0},
    {.name = "append"},
    {.name = "extend"},
    {.name = "insert"},
    {.name = "pop"},
    {.name = "remove"},
    {0},
};

static hg_py loop_cycle(hg_render *render, const hg_call *call) {
    if (!call->count) return hg_render_fail(render, "there is nothing to cycle through");
    return call->values[call->self.loop->index % call->count];
}

const hg_builtin hg_loop_methods[] = {{"cycle", loop_cycle, NULL, 0}, {0}};
