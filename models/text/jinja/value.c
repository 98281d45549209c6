#include "models/text/jinja/value.h"

/* A rendering may take this much memory for each byte that it is given, beside a fixed amount. */
enum { BYTES_TO_A_BYTE = 12 };

static hg_py container_from_json(hg_render *render, json_t *json) {
    const size_t count = json_array_size(json) + 2 * json_object_size(json);
    render->most_bytes += count * sizeof(hg_py);
    hg_py *items = hg_render_array(render, count, sizeof *items), *next = items;
    if (!items || !hg_render_descend(render)) return hg_py_of(HG_PY_UNDEFINED);
    for (size_t i = 0; i < json_array_size(json); i++) *next++ = hg_py_from_json(render, json_array_get(json, i));
    for (void *member = json_object_iter(json); member; member = json_object_iter_next(json, member)) {
        *next++ = hg_py_string((hg_span){json_object_iter_key(member), json_object_iter_key_len(member)});
        *next++ = hg_py_from_json(render, json_object_iter_value(member));
    }
    render->depth--;
    return hg_py_list(json_is_array(json) ? HG_PY_LIST : HG_PY_DICT, items, count);
}

hg_py hg_py_from_json(hg_render *render, const json_t *json) {
    switch (json_typeof(json)) {
    case JSON_STRING:
        render->most_bytes += BYTES_TO_A_BYTE * json_string_length(json);
        return hg_py_string((hg_span){json_string_value(json), json_string_length(json)});
    case JSON_INTEGER: return hg_py_int(json_integer_value(json));
    case JSON_REAL: return hg_py_float(json_real_value(json));
    case JSON_TRUE:
    case JSON_FALSE: return hg_py_bool(json_is_true(json));
    case JSON_NULL: return hg_py_of(HG_PY_NONE);
    default: return container_from_json(render, (json_t *)json);
    }
}

bool hg_py_is_true(hg_py value) {
    if (hg_py_is_number(value)) return hg_py_real(value) != 0;
    if (value.kind == HG_PY_STRING) return value.text.bytes;
    if (value.kind == HG_PY_GENERATOR) return true;
    return hg_py_is_sequence(value) || value.kind == HG_PY_DICT ? value.count > 0 : value.kind > HG_PY_NONE;
}

static bool items_equal(hg_render *render, hg_py a, hg_py b) {
    if (a.count != b.count || !hg_render_descend(render)) return false;
    bool is_equal = true;
    for (size_t i = 0; i < a.count && is_equal && a.items != b.items; i++) {
        const hg_py *other = a.kind == HG_PY_DICT ? hg_py_lookup(render, b, a.items[i++]) : &b.items[i];
        is_equal = other && hg_py_equal(render, a.items[i], *other);
    }
    render->depth--;
    return is_equal;
}

bool hg_py_equal(hg_render *render, hg_py a, hg_py b) {
    if (!hg_render_spend(render, 1)) return false;
    if (hg_py_is_whole(a) && hg_py_is_whole(b)) return a.integer == b.integer;
    if (hg_py_is_number(a) && hg_py_is_number(b)) return hg_py_real(a) == hg_py_real(b);
    if (a.kind != b.kind) return false;
    if (a.kind == HG_PY_STRING)
        return a.text.bytes == b.text.bytes && hg_render_spend(render, a.text.bytes / 64) &&
               hg_span_equal(a.text, b.text);
    if (hg_py_is_sequence(a) || a.kind == HG_PY_DICT) return items_equal(render, a, b);
    return a.kind <= HG_PY_NONE || a.scope == b.scope;
}

static int order_of(size_t a, size_t b) { return (a > b) - (a < b); }

int hg_py_compare(hg_render *render, hg_py a, hg_py b) {
    if (hg_py_is_whole(a) && hg_py_is_whole(b)) return (a.integer > b.integer) - (a.integer < b.integer);
    if (hg_py_is_number(a) && hg_py_is_number(b))
        return (hg_py_real(a) > hg_py_real(b)) - (hg_py_real(a) < hg_py_real(b));
    if (a.kind == HG_PY_STRING && b.kind == HG_PY_STRING) {
        const size_t shared = hg_min(a.text.bytes, b.text.bytes);
        const int order = hg_render_scan(render, shared) ? memcmp(a.text.data, b.text.data, shared) : 0;
        return order ? order : order_of(a.text.bytes, b.text.bytes);
    }
    if (a.kind != b.kind || (a.kind != HG_PY_LIST && a.kind != HG_PY_TUPLE)) {
        hg_render_refuse(render, "cannot compare this with", a.kind == HG_PY_UNDEFINED ? a : b);
        return 0;
    }
    for (size_t i = 0; i < a.count && i < b.count; i++) {
        if (hg_py_equal(render, a.items[i], b.items[i])) continue;
        if (!hg_render_descend(render)) return 0;
        const int order = hg_py_compare(render, a.items[i], b.items[i]);
        render->depth--;
        return order;
    }
    return order_of(a.count, b.count);
}

bool hg_py_contains(hg_render *render, hg_py whole, hg_py part) {
    if (whole.kind == HG_PY_DICT) return hg_py_lookup(render, whole, part);
    if (whole.kind == HG_PY_STRING) {
        const hg_span sought = hg_py_need_text(render, part);
        return hg_render_scan(render, whole.text.bytes) &&
               memmem(whole.text.data, whole.text.bytes, sought.data, sought.bytes);
    }
    whole = hg_py_iterate(render, whole);
    for (size_t i = 0; i < whole.count && render->status == HG_OK; i++)
        if (hg_py_equal(render, whole.items[i], part)) return true;
    return false;
}

size_t hg_py_length(hg_render *render, hg_py value) {
    size_t length = 0;
    if (value.kind == HG_PY_STRING && hg_render_scan(render, value.text.bytes))
        for (size_t at = 0; at < value.text.bytes; at++) length += !hg_byte_continues(value.text.data[at]);
    else if (hg_py_is_sequence(value) || value.kind == HG_PY_DICT)
        length = value.count / (value.kind == HG_PY_DICT ? 2 : 1);
    else if (value.kind != HG_PY_UNDEFINED)
        hg_render_refuse(render, "cannot take the length of", value);
    return length;
}

hg_py hg_py_iterate(hg_render *render, hg_py value) {
    if (hg_py_is_sequence(value)) return hg_py_list(HG_PY_LIST, value.items, value.count);
    if (value.kind != HG_PY_STRING && value.kind != HG_PY_DICT && value.kind != HG_PY_UNDEFINED)
        hg_render_refuse(render, "cannot iterate over", value);
    const size_t count = hg_py_length(render, value);
    hg_py *items = hg_render_array(render, count, sizeof *items);
    for (size_t i = 0, start = 0, end = 0; items && i < count; i++, start = end) {
        if (value.kind == HG_PY_STRING) hg_character_next(value.text, &end);
        items[i] = value.kind == HG_PY_DICT ? value.items[2 * i] : hg_py_string(hg_span_cut(value.text, start, end));
    }
    return hg_py_list(HG_PY_LIST, items, count);
}

const hg_py *hg_py_lookup(hg_render *render, hg_py dict, hg_py key) {
    for (size_t i = 0; i < dict.count && render->status == HG_OK; i += 2)
        if (hg_py_equal(render, dict.items[i], key)) return &dict.items[i + 1];
    return NULL;
}

hg_py hg_py_dict(hg_render *render, hg_py *items, size_t count) {
    hg_py dict = hg_py_list(HG_PY_DICT, items, 0);
    for (size_t i = 0; items && i < count; i += 2) {
        hg_py *value = (hg_py *)hg_py_lookup(render, dict, items[i]);
        if (!value) {
            items[dict.count] = items[i];
            value = &items[dict.count + 1];
            dict.count += 2;
        }
        *value = items[i + 1];
    }
    return dict;
}

hg_span hg_py_need_text(hg_render *render, hg_py value) {
    if (value.kind == HG_PY_STRING) return value.text;
    hg_render_refuse(render, "expected a string, not", value);
    return hg_span_of("");
}

int64_t hg_py_need_int(hg_render *render, hg_py value, int64_t if_not_given) {
    if (hg_py_is_whole(value)) return value.integer;
    if (hg_py_is_given(value)) hg_render_refuse(render, "expected an integer, not", value);
    return if_not_given;
}
