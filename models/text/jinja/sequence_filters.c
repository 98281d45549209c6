/* The filters that go through a sequence. */
#include <ctype.h>
#include <stdlib.h>

#include "models/text/jinja/builtin.h"

/* Follows a path such as "function.name" or "0". */
static hg_py follow(hg_render *render, hg_py item, hg_py path) {
    if (path.kind != HG_PY_STRING) return hg_py_is_given(path) ? hg_py_item(render, item, path) : item;
    for (hg_span rest = path.text; hg_render_scan(render, rest.bytes);) {
        const char *dot = memchr(rest.data, '.', rest.bytes);
        const hg_span name = {rest.data, dot ? (size_t)(dot - rest.data) : rest.bytes};
        size_t digits = 0, index = 0;
        for (; digits < name.bytes && isdigit((uint8_t)name.data[digits]); digits++)
            index = index * 10 + name.data[digits] - '0';
        item =
            hg_py_item(render, item, digits && digits == name.bytes ? hg_py_int((int64_t)index) : hg_py_string(name));
        if (!dot) break;
        rest = hg_span_from(rest, name.bytes + 1);
    }
    return item;
}

/* What each item is compared by. NULL after a failure. */
static hg_py *keys_of(hg_render *render, hg_py list, hg_py path, hg_py is_case_sensitive) {
    hg_py *keys = hg_render_array(render, list.count, sizeof *keys);
    for (size_t i = 0; keys && i < list.count; i++) {
        keys[i] = follow(render, list.items[i], path);
        if (keys[i].kind == HG_PY_STRING && !hg_py_is_true(is_case_sensitive))
            keys[i] = hg_py_send(render, keys[i], "lower", hg_py_of(HG_PY_ABSENT));
    }
    return render->status == HG_OK ? keys : NULL;
}

typedef struct {
    hg_render *render;
    const hg_py *keys;
    bool is_reversed;
} ordering;

static int compare_places(const void *a, const void *b, void *context) {
    const ordering *by = context;
    const size_t left = *(const size_t *)a, right = *(const size_t *)b;
    const bool is_tied = hg_py_equal(by->render, by->keys[left], by->keys[right]) || by->render->status != HG_OK;
    const int order = is_tied ? 0 : hg_py_compare(by->render, by->keys[left], by->keys[right]);
    if (!order) return (left > right) - (left < right);
    return (order < 0) != by->is_reversed ? -1 : 1;
}

hg_py hg_py_sort(hg_render *render, hg_py list, const hg_py *keys, bool is_reversed) {
    size_t *places = hg_render_array(render, list.count, sizeof *places);
    hg_py *items = hg_render_array(render, list.count, sizeof *items);
    if (!places || !items) return list;
    for (size_t i = 0; i < list.count; i++) places[i] = i;
    qsort_r(places, list.count, sizeof *places, compare_places, &(ordering){render, keys, is_reversed});
    for (size_t i = 0; i < list.count; i++) items[i] = list.items[places[i]];
    return hg_py_list(HG_PY_LIST, items, list.count);
}

static hg_py sort(hg_render *render, const hg_call *call) {
    const hg_py list = hg_py_iterate(render, call->self);
    return hg_py_sort(render, list, keys_of(render, list, call->values[2], call->values[1]),
                      hg_py_is_true(call->values[0]));
}

static hg_py pairs_of(hg_render *render, hg_py dict) {
    if (dict.kind != HG_PY_DICT) hg_render_refuse(render, "expected a dict, not", dict);
    const hg_py pairs =
        hg_builtin_call(render, hg_method_find(HG_PY_DICT, hg_span_of("items")), (hg_call){.self = dict});
    return hg_py_iterate(render, pairs);
}

static hg_py sort_dict(hg_render *render, const hg_call *call) {
    const hg_py pairs = pairs_of(render, call->self);
    const bool is_by_value = hg_py_equal(render, call->values[1], hg_py_string(hg_span_of("value")));
    return hg_py_sort(render, pairs, keys_of(render, pairs, hg_py_int(is_by_value), call->values[0]),
                      hg_py_is_true(call->values[2]));
}

static hg_py list_items(hg_render *render, const hg_call *call) {
    const hg_py pairs =
        call->self.kind == HG_PY_UNDEFINED ? hg_py_list(HG_PY_LIST, NULL, 0) : pairs_of(render, call->self);
    return hg_py_list(HG_PY_GENERATOR, pairs.items, pairs.count);
}

static hg_py to_list(hg_render *render, const hg_call *call) { return hg_py_iterate(render, call->self); }

static hg_py take_end(hg_render *render, const hg_call *call) {
    const hg_py list = call->self.kind == HG_PY_STRING ? call->self : hg_py_iterate(render, call->self);
    return hg_py_item(render, list, hg_py_int(call->variant));
}

static hg_py reverse(hg_render *render, const hg_call *call) {
    const hg_py whole = call->self.kind == HG_PY_STRING ? call->self : hg_py_iterate(render, call->self);
    hg_py reversed = hg_py_slice(render, whole, hg_py_of(HG_PY_NONE), hg_py_of(HG_PY_NONE), hg_py_int(-1));
    if (reversed.kind == HG_PY_LIST && call->self.kind != HG_PY_GENERATOR) reversed.kind = HG_PY_GENERATOR;
    return reversed;
}

static hg_py join(hg_render *render, const hg_call *call) {
    const hg_py list = hg_py_iterate(render, call->self);
    const size_t start = render->out.bytes;
    for (size_t i = 0; i < list.count && hg_render_spend(render, 1); i++) {
        if (i && call->values[0].kind != HG_PY_ABSENT) hg_py_write(render, call->values[0]);
        hg_py_write(render, follow(render, list.items[i], call->values[1]));
    }
    return hg_render_take(render, start);
}

static hg_py sum(hg_render *render, const hg_call *call) {
    const hg_py list = hg_py_iterate(render, call->self);
    hg_py total = call->values[1].kind == HG_PY_ABSENT ? hg_py_int(0) : call->values[1];
    for (size_t i = 0; i < list.count && hg_render_spend(render, 1); i++)
        total = hg_py_operate(render, HG_PY_ADD, total, follow(render, list.items[i], call->values[0]));
    return total;
}

static hg_py extreme(hg_render *render, const hg_call *call) {
    const hg_py list = hg_py_iterate(render, call->self),
                *keys = keys_of(render, list, call->values[1], call->values[0]);
    if (!keys || !list.count) return hg_py_of(HG_PY_UNDEFINED);
    size_t best = 0;
    for (size_t i = 1; i < list.count; i++)
        if (hg_py_relate(render, call->variant, keys[i], keys[best])) best = i;
    return list.items[best];
}

static hg_py unique(hg_render *render, const hg_call *call) {
    const hg_py list = hg_py_iterate(render, call->self);
    hg_py *keys = keys_of(render, list, call->values[1], call->values[0]);
    hg_py *items = hg_render_array(render, list.count, sizeof *items);
    size_t count = 0;
    for (size_t i = 0; keys && items && i < list.count; i++) {
        if (hg_py_contains(render, hg_py_list(HG_PY_LIST, keys, count), keys[i])) continue;
        keys[count] = keys[i];
        items[count++] = list.items[i];
    }
    return hg_py_list(HG_PY_GENERATOR, items, count);
}

/* Jinja's map and select take a false value, such as none, for an empty sequence. */
static hg_py sequence_of(hg_render *render, const hg_call *call) {
    return hg_py_is_true(call->self) ? hg_py_iterate(render, call->self) : hg_py_list(HG_PY_LIST, NULL, 0);
}

/* Calls on `item` the filter or the test that argument `at` names, with the arguments after that one. */
static hg_py call_named(hg_render *render, const hg_call *call, size_t at, bool is_test, hg_py item) {
    const hg_span name = hg_py_need_text(render, call->values[at]);
    const hg_builtin *builtin = is_test ? hg_builtin_find(hg_tests, name) : hg_filter_find(name);
    if (!builtin)
        return hg_render_fail(render, "the %s \"%.*s\" is not supported", is_test ? "test" : "filter",
                              (int)hg_min(name.bytes, 100), name.data);
    return hg_builtin_call(render, builtin,
                           (hg_call){item, call->values + at + 1, call->names + at + 1, call->count - at - 1, 0});
}

static hg_py map(hg_render *render, const hg_call *call) {
    const hg_py list = sequence_of(render, call), path = hg_call_keyword(call, hg_span_of("attribute"));
    const hg_py fallback = hg_call_keyword(call, hg_span_of("default"));
    if (!call->count) return hg_render_fail(render, "map needs a filter or an attribute");
    hg_py *items = hg_render_array(render, list.count, sizeof *items);
    for (size_t i = 0; items && i < list.count; i++) {
        items[i] = call->names[0].bytes ? follow(render, list.items[i], path)
                                        : call_named(render, call, 0, false, list.items[i]);
        if (items[i].kind == HG_PY_UNDEFINED && hg_py_is_given(fallback)) items[i] = fallback;
    }
    return hg_py_list(HG_PY_GENERATOR, items, list.count);
}

enum { KEEPS = 1, BY_ATTRIBUTE = 2 };

static hg_py choose(hg_render *render, const hg_call *call) {
    const hg_py list = sequence_of(render, call);
    const size_t test_at = call->variant & BY_ATTRIBUTE ? 1 : 0;
    if (call->count < test_at) return hg_render_fail(render, "an attribute's name is missing");
    hg_py *items = hg_render_array(render, list.count, sizeof *items);
    size_t count = 0;
    for (size_t i = 0; items && i < list.count; i++) {
        hg_py verdict = test_at ? follow(render, list.items[i], call->values[0]) : list.items[i];
        if (call->count > test_at) verdict = call_named(render, call, test_at, true, verdict);
        if (hg_py_is_true(verdict) == (call->variant & KEEPS)) items[count++] = list.items[i];
    }
    return hg_py_list(HG_PY_GENERATOR, items, count);
}

const hg_builtin hg_sequence_filters[] = {
    {"list", to_list, "", 0},
    {"items", list_items, "", 0},
    {"first", take_end, "", 0},
    {"last", take_end, "", -1},
    {"reverse", reverse, "", 0},
    {"join", join, "d attribute", 0},
    {"sum", sum, "attribute start", 0},
    {"min", extreme, "case_sensitive attribute", HG_BELOW},
    {"max", extreme, "case_sensitive attribute", HG_ABOVE},
    {"unique", unique, "case_sensitive attribute", 0},
    {"sort", sort, "reverse case_sensitive attribute", 0},
    {"dictsort", sort_dict, "case_sensitive by reverse", 0},
    {"map", map, NULL, 0},
    {"select", choose, NULL, KEEPS},
    {"reject", choose, NULL, 0},
    {"selectattr", choose, NULL, KEEPS | BY_ATTRIBUTE},
    {"rejectattr", choose, NULL, BY_ATTRIBUTE},
    {0},
};
