/* The filters of single values and of text. */
#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "models/text/jinja/builtin.h"

enum { NUMBER_BYTES = 400 };

static hg_py or_else(hg_py given, hg_py otherwise) { return given.kind == HG_PY_ABSENT ? otherwise : given; }

static hg_py use_default(hg_render *render, const hg_call *call) {
    (void)render;
    const bool is_missing =
        call->self.kind == HG_PY_UNDEFINED || (hg_py_is_true(call->values[1]) && !hg_py_is_true(call->self));
    return is_missing ? or_else(call->values[0], hg_py_of(HG_PY_STRING)) : call->self;
}

/* An int, a float or none. */
static hg_py number_of(hg_render *render, hg_py value, int64_t base) {
    if (value.kind == HG_PY_UNDEFINED) return hg_render_refuse(render, "cannot make a number of", value);
    if (hg_py_is_number(value)) return value;
    if (value.kind != HG_PY_STRING || base < 2 || base > 36) return hg_py_of(HG_PY_NONE);
    const hg_span digits = hg_py_send(render, value, "strip", hg_py_of(HG_PY_ABSENT)).text;
    char text[NUMBER_BYTES] = "", *end;
    if (!digits.bytes || digits.bytes >= sizeof text || !hg_render_spend(render, 16)) return hg_py_of(HG_PY_NONE);
    memcpy(text, digits.data, digits.bytes);
    errno = 0;
    const long long whole = strtoll(text, &end, (int)base);
    if (end == text + digits.bytes && !errno) return hg_py_int(whole);
    const double real = strtod(text, &end);
    return end == text + digits.bytes && !strpbrk(text, "xX(") ? hg_py_float(real) : hg_py_of(HG_PY_NONE);
}

static hg_py to_int(hg_render *render, const hg_call *call) {
    const hg_py number = number_of(render, call->self, hg_py_need_int(render, call->values[1], 10));
    if (hg_py_is_whole(number)) return hg_py_int(number.integer);
    if (number.kind != HG_PY_FLOAT || !isfinite(number.real)) return or_else(call->values[0], hg_py_int(0));
    return fabs(number.real) < 0x1p63 ? hg_py_int((int64_t)number.real)
                                      : hg_render_fail(render, "an integer needs over 64 bits");
}

static hg_py to_float(hg_render *render, const hg_call *call) {
    const hg_py number = number_of(render, call->self, 10);
    return hg_py_is_number(number) ? hg_py_float(hg_py_real(number)) : or_else(call->values[0], hg_py_float(0));
}

static hg_py absolute(hg_render *render, const hg_call *call) {
    if (call->self.kind == HG_PY_FLOAT) return hg_py_float(fabs(call->self.real));
    if (!hg_py_is_whole(call->self)) return hg_render_refuse(render, "expected a number, not", call->self);
    return hg_py_operate(render, HG_PY_MULTIPLY, call->self, hg_py_int(call->self.integer < 0 ? -1 : 1));
}

static hg_py round_number(hg_render *render, const hg_call *call) {
    const int64_t places = hg_py_need_int(render, call->values[0], 0);
    const hg_span method = hg_py_need_text(render, or_else(call->values[1], hg_py_string(hg_span_of("common"))));
    if (!hg_py_is_number(call->self)) return hg_render_refuse(render, "expected a number, not", call->self);
    if (places < 0 || places > 20) return hg_render_fail(render, "round takes from 0 to 20 places");
    const double value = hg_py_real(call->self), scale = pow(10, (double)places);
    if (hg_span_is(method, "ceil")) return hg_py_float(ceil(value * scale) / scale + 0.0);
    if (hg_span_is(method, "floor")) return hg_py_float(floor(value * scale) / scale + 0.0);
    if (!hg_span_is(method, "common")) return hg_render_fail(render, "round's method is common, ceil or floor");
    if (hg_py_is_whole(call->self) || !hg_render_spend(render, 64)) return hg_py_int(call->self.integer);
    char text[NUMBER_BYTES];
    snprintf(text, sizeof text, "%.*f", (int)places, value);
    return hg_py_float(strtod(text, NULL));
}

static hg_py length(hg_render *render, const hg_call *call) {
    return hg_py_int((int64_t)hg_py_length(render, call->self));
}

const hg_builtin hg_value_filters[] = {
    {"default", use_default, "default_value boolean", 0},
    {"d", use_default, "default_value boolean", 0},
    {"int", to_int, "default base", 0},
    {"float", to_float, "default", 0},
    {"abs", absolute, "", 0},
    {"round", round_number, "precision method", 0},
    {"length", length, "", 0},
    {"count", length, "", 0},
    {"tojson", hg_filter_tojson, "ensure_ascii indent separators sort_keys", 0},
    {0},
};

static hg_py to_string(hg_render *render, const hg_call *call) {
    hg_py string = hg_py_str(render, call->self);
    string.is_markup |= call->variant;
    return string;
}

static hg_py escape(hg_render *render, const hg_call *call) { return hg_py_escape(render, call->self); }

enum { STRIP, LOWER, UPPER, CAPITALIZE };

static hg_py by_method(hg_render *render, const hg_call *call) {
    static const char *const methods[] = {"strip", "lower", "upper", "capitalize"};
    const hg_py argument = call->count ? call->values[0] : hg_py_of(HG_PY_ABSENT);
    return hg_py_send(render, hg_py_str(render, call->self), methods[call->variant], argument);
}

static hg_py replace(hg_render *render, const hg_call *call) {
    const hg_py values[] = {hg_py_str(render, call->values[0]), hg_py_str(render, call->values[1]), call->values[2]};
    const hg_call of_strings = {hg_py_str(render, call->self), values, NULL, HG_COUNT(values), 0};
    return hg_method_find(HG_PY_STRING, hg_span_of("replace"))->run(render, &of_strings);
}

/* Unlike str.title, this starts a word only after a space, a hyphen or an opening bracket. */
static hg_py title(hg_render *render, const hg_call *call) {
    const hg_span text = hg_py_str(render, call->self).text;
    const size_t start = render->out.bytes;
    bool starts_word = true;
    for (size_t at = 0; at < text.bytes && render->status == HG_OK;) {
        const int32_t character = hg_character_next(text, &at);
        hg_render_character(render, starts_word ? utf8proc_toupper(character) : utf8proc_tolower(character));
        starts_word = hg_py_is_space(character) || (character && character < 0x80 && strchr("-({[<", character));
    }
    return hg_render_take(render, start);
}

static hg_py indent(hg_render *render, const hg_call *call) {
    hg_py margin = or_else(call->values[0], hg_py_int(4));
    if (margin.kind != HG_PY_STRING)
        margin = hg_py_operate(render, HG_PY_MULTIPLY, hg_py_string(hg_span_of(" ")), margin);
    const hg_py text = hg_py_string(hg_py_need_text(render, call->self)), newline = hg_py_string(hg_span_of("\n"));
    const hg_py lines =
        hg_py_send(render, hg_py_operate(render, HG_PY_JOIN, text, newline), "splitlines", hg_py_of(HG_PY_ABSENT));
    const size_t start = render->out.bytes;
    for (size_t i = 0; render->status == HG_OK && i < lines.count; i++) {
        if (i) hg_py_write(render, newline);
        if (i ? lines.items[i].text.bytes || hg_py_is_true(call->values[2]) : hg_py_is_true(call->values[1]))
            hg_py_write(render, margin);
        hg_py_write(render, lines.items[i]);
    }
    return hg_render_take(render, start);
}

static hg_py format(hg_render *render, const hg_call *call) {
    return hg_py_format(render, hg_py_str(render, call->self).text, hg_py_list(HG_PY_TUPLE, call->values, call->count));
}

const hg_builtin hg_text_filters[] = {
    {"string", to_string, "", false},
    {"safe", to_string, "", true},
    {"escape", escape, "", 0},
    {"e", escape, "", 0},
    {"trim", by_method, "chars", STRIP},
    {"lower", by_method, "", LOWER},
    {"upper", by_method, "", UPPER},
    {"capitalize", by_method, "", CAPITALIZE},
    {"title", title, "", 0},
    {"replace", replace, "old new count", 0},
    {"indent", indent, "width first blank", 0},
    {"format", format, NULL, 0},
    {0},
};
