/* Comparisons, and the tests of `is`. */
#include "models/text/jinja/builtin.h"

bool hg_py_relate(hg_render *render, hg_relation relation, hg_py a, hg_py b) {
    switch (relation) {
    case HG_EQUAL: return hg_py_equal(render, a, b);
    case HG_UNEQUAL: return !hg_py_equal(render, a, b);
    case HG_BELOW: return hg_py_compare(render, a, b) < 0;
    case HG_AT_MOST: return hg_py_compare(render, a, b) <= 0;
    case HG_ABOVE: return hg_py_compare(render, a, b) > 0;
    case HG_AT_LEAST: return hg_py_compare(render, a, b) >= 0;
    case HG_IN: return hg_py_contains(render, b, a);
    default: return !hg_py_contains(render, b, a);
    }
}

static hg_py is_related(hg_render *render, const hg_call *call) {
    return hg_py_bool(hg_py_relate(render, call->variant, call->self, call->values[0]));
}

#define KIND(name) (1 << HG_PY_##name)
enum {
    SEQUENCES = KIND(UNDEFINED) | KIND(STRING) | KIND(LIST) | KIND(TUPLE) | KIND(DICT),
    ITERABLES = SEQUENCES | KIND(VIEW) | KIND(GENERATOR) | KIND(LOOP),
};

static hg_py is_of_kind(hg_render *render, const hg_call *call) {
    (void)render;
    return hg_py_bool(call->variant & 1 << call->self.kind);
}

static hg_py is_same(hg_render *render, const hg_call *call) {
    const hg_py a = call->self, b = call->count ? call->values[0] : hg_py_bool(call->variant);
    if (a.kind != b.kind || a.kind == HG_PY_UNDEFINED) return hg_py_bool(false);
    const bool is_container = hg_py_is_sequence(a) || a.kind == HG_PY_DICT;
    return hg_py_bool(is_container ? a.items == b.items && a.count == b.count : hg_py_equal(render, a, b));
}

static hg_py has_remainder(hg_render *render, const hg_call *call) {
    const hg_py remainder =
        hg_py_operate(render, HG_PY_MODULO, call->self, call->count ? call->values[0] : hg_py_int(2));
    return hg_py_bool(hg_py_equal(render, remainder, hg_py_int(call->variant)));
}

static hg_py has_case(hg_render *render, const hg_call *call) {
    return hg_py_send(render, hg_py_str(render, call->self), call->variant ? "isupper" : "islower",
                      hg_py_of(HG_PY_ABSENT));
}

const hg_builtin hg_tests[] = {
    {"defined", is_of_kind, "", ~KIND(UNDEFINED)},
    {"undefined", is_of_kind, "", KIND(UNDEFINED)},
    {"none", is_of_kind, "", KIND(NONE)},
    {"boolean", is_of_kind, "", KIND(BOOL)},
    {"integer", is_of_kind, "", KIND(INT)},
    {"float", is_of_kind, "", KIND(FLOAT)},
    {"number", is_of_kind, "", KIND(BOOL) | KIND(INT) | KIND(FLOAT)},
    {"string", is_of_kind, "", KIND(STRING)},
    {"mapping", is_of_kind, "", KIND(DICT)},
    {"sequence", is_of_kind, "", SEQUENCES},
    {"iterable", is_of_kind, "", ITERABLES},
    {"callable", is_of_kind, "", KIND(UNDEFINED) | KIND(LOOP) | KIND(MACRO) | KIND(BUILTIN)},
    {"true", is_same, "", true},
    {"false", is_same, "", false},
    {"sameas", is_same, "other", 0},
    {"even", has_remainder, "", 0},
    {"odd", has_remainder, "", 1},
    {"divisibleby", has_remainder, "num", 0},
    {"lower", has_case, "", false},
    {"upper", has_case, "", true},
    {"in", is_related, "seq", HG_IN},
    {"==", is_related, "other", HG_EQUAL},
    {"eq", is_related, "other", HG_EQUAL},
    {"equalto", is_related, "other", HG_EQUAL},
    {"!=", is_related, "other", HG_UNEQUAL},
    {"ne", is_related, "other", HG_UNEQUAL},
    {"<", is_related, "other", HG_BELOW},
    {"lt", is_related, "other", HG_BELOW},
    {"lessthan", is_related, "other", HG_BELOW},
    {"<=", is_related, "other", HG_AT_MOST},
    {"le", is_related, "other", HG_AT_MOST},
    {">", is_related, "other", HG_ABOVE},
    {"gt", is_related, "other", HG_ABOVE},
    {"greaterthan", is_related, "other", HG_ABOVE},
    {">=", is_related, "other", HG_AT_LEAST},
    {"ge", is_related, "other", HG_AT_LEAST},
    {0},
};
