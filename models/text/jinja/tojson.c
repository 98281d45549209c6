/* The tojson of `transformers`, which is Python's json.dumps with no escaping of HTML. */
#include <math.h>
#include <stdio.h>

#include "models/text/jinja/builtin.h"

typedef struct {
    hg_render *render;
    bool is_ascii, sorts_keys;
    hg_py indent; /* a string if there are lines */
    hg_span comma, colon;
} style;

static void write_string(const style *as, hg_span text) {
    static const char meanings[] = "\"\\\b\f\n\r\t", letters[] = "\"\\bfnrt";
    if (!hg_render_scan(as->render, text.bytes)) return;
    hg_render_put(as->render, "\"");
    size_t done = 0;
    for (size_t start = 0, end = 0; start < text.bytes && as->render->status == HG_OK; start = end) {
        const int32_t code = hg_character_next(text, &end);
        if (code >= ' ' && code != '"' && code != '\\' && (code <= '~' || !as->is_ascii)) continue;
        const char *meaning = code && code < 0x80 ? strchr(meanings, code) : NULL;
        char escape[32];
        if (meaning)
            sprintf(escape, "\\%c", letters[meaning - meanings]);
        else if (code < 0x10000)
            sprintf(escape, "\\u%04x", code);
        else
            sprintf(escape, "\\u%04x\\u%04x", 0xd800 + ((code - 0x10000) >> 10), 0xdc00 + (code & 0x3ff));
        hg_render_write(as->render, hg_span_cut(text, done, start));
        hg_render_put(as->render, escape);
        done = end;
    }
    hg_render_write(as->render, hg_span_from(text, done));
    hg_render_put(as->render, "\"");
}

static void start_line(const style *as, int level) {
    if (as->indent.kind != HG_PY_STRING) return;
    hg_render_put(as->render, "\n");
    while (level--) hg_render_write(as->render, as->indent.text);
}

static void write_value(const style *as, hg_py value, int level);

static void write_member(const style *as, hg_py pair, int level) {
    const hg_py key = pair.items[0];
    if (key.kind > HG_PY_STRING) hg_render_refuse(as->render, "a key in JSON cannot be", key);
    if (key.kind != HG_PY_STRING) hg_render_put(as->render, "\"");
    write_value(as, key, level);
    if (key.kind != HG_PY_STRING) hg_render_put(as->render, "\"");
    hg_render_write(as->render, as->colon);
    write_value(as, pair.items[1], level);
}

static void write_container(const style *as, hg_py value, int level) {
    hg_render *render = as->render;
    const bool is_dict = value.kind == HG_PY_DICT;
    if (is_dict) {
        const hg_py pairs =
            hg_builtin_call(render, hg_method_find(HG_PY_DICT, hg_span_of("items")), (hg_call){.self = value});
        value = as->sorts_keys ? hg_py_sort(render, pairs, hg_py_iterate(render, value).items, false) : pairs;
    }
    if (!hg_render_descend(render)) return;
    hg_render_put(render, is_dict ? "{" : "[");
    for (size_t i = 0; i < value.count && render->status == HG_OK; i++) {
        if (i) hg_render_write(render, as->comma);
        start_line(as, level + 1);
        (is_dict ? write_member : write_value)(as, value.items[i], level + 1);
    }
    if (value.count) start_line(as, level);
    hg_render_put(render, is_dict ? "}" : "]");
    render->depth--;
}

static void write_value(const style *as, hg_py value, int level) {
    if (value.kind == HG_PY_STRING)
        write_string(as, value.text);
    else if (value.kind == HG_PY_LIST || value.kind == HG_PY_TUPLE || value.kind == HG_PY_DICT)
        write_container(as, value, level);
    else if (value.kind == HG_PY_NONE || value.kind == HG_PY_BOOL)
        hg_render_put(as->render, value.kind == HG_PY_NONE ? "null" : value.integer ? "true" : "false");
    else if (value.kind == HG_PY_FLOAT && !isfinite(value.real))
        hg_render_put(as->render, isnan(value.real) ? "NaN" : value.real < 0 ? "-Infinity" : "Infinity");
    else if (hg_py_is_number(value))
        hg_py_write(as->render, value);
    else
        hg_render_refuse(as->render, "JSON cannot hold", value);
}

hg_py hg_filter_tojson(hg_render *render, const hg_call *call) {
    style as = {render,
                hg_py_is_true(call->values[0]),
                hg_py_is_true(call->values[3]),
                call->values[1],
                hg_span_of(", "),
                hg_span_of(": ")};
    if (hg_py_is_given(as.indent)) {
        if (as.indent.kind != HG_PY_STRING)
            as.indent = hg_py_operate(render, HG_PY_MULTIPLY, hg_py_string(hg_span_of(" ")), as.indent);
        as.comma = hg_span_of(",");
    }
    if (hg_py_is_given(call->values[2])) {
        const hg_py separators = hg_py_iterate(render, call->values[2]);
        if (separators.count != 2) return hg_render_fail(render, "tojson takes two separators");
        as.comma = hg_py_need_text(render, separators.items[0]);
        as.colon = hg_py_need_text(render, separators.items[1]);
    }
    const size_t start = render->out.bytes;
    write_value(&as, call->self, 0);
    return hg_render_take(render, start);
}
