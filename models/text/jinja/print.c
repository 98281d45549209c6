/* Values as text, the way Python writes them. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/wire/real.h"
#include "models/text/jinja/value.h"

static bool is_printable(int32_t character) {
    const utf8proc_category_t category = utf8proc_category(character);
    return character == ' ' || (category != UTF8PROC_CATEGORY_CN && category < UTF8PROC_CATEGORY_ZS);
}

static void write_quoted(hg_render *render, hg_span text) {
    if (!hg_render_scan(render, text.bytes)) return;
    const char quote = memchr(text.data, '\'', text.bytes) && !memchr(text.data, '"', text.bytes) ? '"' : '\'';
    hg_render_character(render, quote);
    size_t done = 0;
    for (size_t start = 0, end = 0; start < text.bytes && render->status == HG_OK; start = end) {
        const int32_t character = hg_character_next(text, &end);
        const int letter = character == '\n' ? 'n' : character == '\r' ? 'r' : character == '\t' ? 't' : character;
        char escape[sizeof "\\U00000000"];
        if (letter != character || character == quote || character == '\\')
            sprintf(escape, "\\%c", letter);
        else if (!is_printable(character))
            sprintf(escape, character < 0x100 ? "\\x%02x" : character < 0x10000 ? "\\u%04x" : "\\U%08x", character);
        else
            continue;
        hg_render_write(render, hg_span_cut(text, done, start));
        hg_render_put(render, escape);
        done = end;
    }
    hg_render_write(render, hg_span_from(text, done));
    hg_render_character(render, quote);
}

static void write_items(hg_render *render, hg_py value, const char *open, const char *close) {
    if (!hg_render_descend(render)) return;
    hg_render_put(render, open);
    for (size_t i = 0; i < value.count && render->status == HG_OK; i++) {
        if (i) hg_render_put(render, value.kind == HG_PY_DICT && i % 2 ? ": " : ", ");
        hg_py_write_repr(render, value.items[i]);
    }
    hg_render_put(render, close);
    render->depth--;
}

void hg_py_write_repr(hg_render *render, hg_py value) {
    char number[HG_REAL_BYTES] = "";
    switch (value.kind) {
    case HG_PY_UNDEFINED: hg_render_put(render, "Undefined"); break;
    case HG_PY_NONE: hg_render_put(render, "None"); break;
    case HG_PY_BOOL: hg_render_put(render, value.integer ? "True" : "False"); break;
    case HG_PY_INT: sprintf(number, "%lld", (long long)value.integer); break;
    case HG_PY_FLOAT: hg_real_write(number, value.real); break;
    case HG_PY_STRING: write_quoted(render, value.text); break;
    case HG_PY_LIST: write_items(render, value, "[", "]"); break;
    case HG_PY_TUPLE: write_items(render, value, "(", value.count == 1 ? ",)" : ")"); break;
    case HG_PY_DICT: write_items(render, value, "{", "}"); break;
    default: hg_render_refuse(render, "cannot print", value);
    }
    if (*number && hg_render_spend(render, value.kind == HG_PY_FLOAT ? 64 : 4)) hg_render_put(render, number);
}

void hg_py_write(hg_render *render, hg_py value) {
    if (value.kind == HG_PY_STRING)
        hg_render_write(render, value.text);
    else if (value.kind != HG_PY_UNDEFINED)
        hg_py_write_repr(render, value);
}

hg_py hg_py_str(hg_render *render, hg_py value) {
    if (value.kind == HG_PY_STRING) return value;
    const size_t start = render->out.bytes;
    hg_py_write(render, value);
    return hg_render_take(render, start);
}

hg_py hg_py_escape(hg_render *render, hg_py value) {
    static const char marks[] = "&<>\"'", *const entities[] = {"&amp;", "&lt;", "&gt;", "&#34;", "&#39;"};
    if (value.is_markup) return value;
    const hg_span text = hg_py_str(render, value).text;
    const size_t start = render->out.bytes;
    for (size_t at = 0; at < text.bytes && render->status == HG_OK; at++) {
        const char *mark = text.data[at] ? strchr(marks, text.data[at]) : NULL;
        hg_render_write(render, mark ? hg_span_of(entities[mark - marks]) : hg_span_cut(text, at, at + 1));
    }
    value = hg_render_take(render, start);
    value.is_markup = true;
    return value;
}

/* `options` are the flags, the width and the precision, of at most two digits each. */
static void write_field(hg_render *render, const char *options, char conversion, hg_py value) {
    char format[32], text[512];
    if ((conversion == 's' || conversion == 'r') && !*options) {
        (conversion == 's' ? hg_py_write : hg_py_write_repr)(render, value);
    } else if (!conversion || !strchr("difeg", conversion)) {
        hg_render_fail(render, "the format %%%s%c is not supported", options, conversion & 0x7f);
    } else if (!hg_py_is_number(value) || (strchr("di", conversion) && !(fabs(hg_py_real(value)) < 0x1p63))) {
        hg_render_refuse(render, "cannot format as a number", value);
    } else if (hg_render_spend(render, 64)) {
        const bool is_whole = strchr("di", conversion);
        snprintf(format, sizeof format, "%%%s%s%c", options, is_whole ? "ll" : "", conversion);
        if (is_whole)
            snprintf(text, sizeof text, format, hg_py_is_whole(value) ? value.integer : (long long)value.real);
        else
            snprintf(text, sizeof text, format, hg_py_real(value));
        hg_render_put(render, text);
    }
}

static void take_options(hg_span format, size_t *at, const char *allowed, int most, char *options) {
    for (; most > 0 && *at < format.bytes && format.data[*at] && strchr(allowed, format.data[*at]); most--)
        options[strlen(options)] = format.data[(*at)++];
}

hg_py hg_py_format(hg_render *render, hg_span format, hg_py values) {
    const hg_py only = values;
    if (values.kind != HG_PY_TUPLE) values = hg_py_list(HG_PY_TUPLE, &only, 1);
    const size_t start = render->out.bytes;
    size_t used = 0;
    for (size_t at = 0; at < format.bytes && render->status == HG_OK; at++) {
        if (format.data[at] != '%' || (++at < format.bytes && format.data[at] == '%')) {
            hg_render_write(render, hg_span_cut(format, at, at + 1));
            continue;
        }
        char options[16] = "";
        take_options(format, &at, "+- 0", 3, options);
        take_options(format, &at, "0123456789", 2, options);
        take_options(format, &at, ".", 1, options);
        if (strchr(options, '.')) take_options(format, &at, "0123456789", 2, options);
        if (used++ == values.count) break;
        write_field(render, options, at < format.bytes ? format.data[at] : '\0', values.items[used - 1]);
    }
    if (used != values.count) hg_render_fail(render, "a format's fields and values do not match in number");
    return hg_render_take(render, start);
}
