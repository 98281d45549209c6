/* Binary operators. Integers have 64 bits, and a result that needs more is an error. */
#include <math.h>
#include <stdalign.h>

#include "models/text/jinja/value.h"

typedef struct hg_room {
    size_t used_bytes, capacity_bytes;
    alignas(hg_py) char data[];
} room;

static hg_span bytes_of(hg_py value) {
    if (value.kind == HG_PY_STRING) return value.text;
    return (hg_span){value.count ? (const char *)value.items : "", value.count * sizeof(hg_py)};
}

static hg_py value_in(room *home, hg_py like) {
    hg_py value = hg_py_list(like.kind, (const hg_py *)home->data, home->used_bytes / sizeof(hg_py));
    if (like.kind == HG_PY_STRING) value = hg_py_string((hg_span){home->data, home->used_bytes});
    value.is_markup = like.is_markup;
    value.room = home;
    return value;
}

/* A template often builds its prompt by `all = all + part` in a loop. Extending in place keeps that linear. */
static hg_py concatenate(hg_render *render, hg_py a, hg_py b) {
    const hg_span head = bytes_of(a), tail = bytes_of(b);
    room *home = a.room;
    if (!home || home->used_bytes != head.bytes || tail.bytes > home->capacity_bytes - head.bytes) {
        const size_t capacity = (home ? 2 : 1) * head.bytes + tail.bytes + sizeof(hg_py);
        home = hg_render_array(render, sizeof *home + capacity, 1);
        if (!home) return a;
        home->capacity_bytes = capacity;
        memcpy(home->data, head.data, head.bytes);
    }
    memcpy(home->data + head.bytes, tail.data, tail.bytes);
    home->used_bytes = head.bytes + tail.bytes;
    return value_in(home, a);
}

static hg_py repeat(hg_render *render, hg_py value, int64_t times) {
    const hg_span once = bytes_of(value);
    times = once.bytes ? hg_min(hg_max(times, 0), INT32_MAX) : 0;
    room *home =
        hg_render_array(render, times + hg_divide_up(sizeof *home, hg_max(once.bytes, 1)), hg_max(once.bytes, 1));
    if (!home || !hg_render_spend(render, times / 4)) return value;
    home->used_bytes = home->capacity_bytes = times * once.bytes;
    for (int64_t i = 0; i < times; i++) memcpy(home->data + i * once.bytes, once.data, once.bytes);
    return value_in(home, value);
}

static hg_py operate_on_reals(hg_py_operator operation, double a, double b) {
    switch (operation) {
    case HG_PY_ADD: return hg_py_float(a + b);
    case HG_PY_SUBTRACT: return hg_py_float(a - b);
    case HG_PY_MULTIPLY: return hg_py_float(a * b);
    case HG_PY_DIVIDE: return hg_py_float(a / b);
    case HG_PY_POWER: return hg_py_float(pow(a, b));
    default: break;
    }
    double remainder = fmod(a, b);
    if (remainder != 0 && (remainder < 0) != (b < 0)) remainder += b;
    return hg_py_float(operation == HG_PY_MODULO ? copysign(remainder, b)
                                                 : copysign(round((a - remainder) / b), a / b));
}

static bool power_overflows(int64_t base, int64_t exponent, int64_t *result) {
    for (*result = 1; exponent; exponent /= 2) {
        if (exponent % 2 && __builtin_mul_overflow(*result, base, result)) return true;
        if (exponent > 1 && __builtin_mul_overflow(base, base, &base)) return true;
    }
    return false;
}

static bool integers_overflow(hg_py_operator operation, int64_t a, int64_t b, int64_t *result) {
    switch (operation) {
    case HG_PY_ADD: return __builtin_add_overflow(a, b, result);
    case HG_PY_SUBTRACT: return __builtin_sub_overflow(a, b, result);
    case HG_PY_MULTIPLY: return __builtin_mul_overflow(a, b, result);
    case HG_PY_POWER: return power_overflows(a, b, result);
    default: break;
    }
    if (!b || (a == INT64_MIN && b == -1)) return true;
    const bool rounds_down = a % b && (a < 0) != (b < 0);
    *result = operation == HG_PY_MODULO ? a % b + (rounds_down ? b : 0) : a / b - rounds_down;
    return false;
}

static hg_py operate_on_numbers(hg_render *render, hg_py_operator operation, hg_py a, hg_py b) {
    if (operation >= HG_PY_DIVIDE && operation <= HG_PY_MODULO && hg_py_real(b) == 0)
        return hg_render_fail(render, "division by zero");
    if (!hg_py_is_whole(a) || !hg_py_is_whole(b) || operation == HG_PY_DIVIDE ||
        (operation == HG_PY_POWER && b.integer < 0))
        return operate_on_reals(operation, hg_py_real(a), hg_py_real(b));
    int64_t result;
    if (integers_overflow(operation, a.integer, b.integer, &result))
        return hg_render_fail(render, "an integer needs over 64 bits");
    return hg_py_int(result);
}

static bool can_repeat(hg_py value) {
    return value.kind == HG_PY_STRING || value.kind == HG_PY_LIST || value.kind == HG_PY_TUPLE;
}

hg_py hg_py_operate(hg_render *render, hg_py_operator operation, hg_py a, hg_py b) {
    static const char *const refusals[] = {"cannot add",         "cannot subtract",  "",
                                           "cannot multiply by", "cannot divide by", "cannot divide by",
                                           "cannot divide by",   "cannot raise to"};
    if (operation == HG_PY_JOIN) {
        a = hg_py_str(render, a);
        a.is_markup = false;
        return concatenate(render, a, hg_py_str(render, b));
    }
    if (hg_py_is_number(a) && hg_py_is_number(b)) return operate_on_numbers(render, operation, a, b);
    if (operation == HG_PY_ADD && a.kind == b.kind && can_repeat(a)) {
        if (a.is_markup || b.is_markup) a = hg_py_escape(render, a), b = hg_py_escape(render, b);
        return concatenate(render, a, b);
    }
    if (operation == HG_PY_MULTIPLY && can_repeat(a) && hg_py_is_whole(b)) return repeat(render, a, b.integer);
    if (operation == HG_PY_MULTIPLY && can_repeat(b) && hg_py_is_whole(a)) return repeat(render, b, a.integer);
    if (operation == HG_PY_MODULO && a.kind == HG_PY_STRING) return hg_py_format(render, a.text, b);
    return hg_render_refuse(render, refusals[operation], a.kind <= HG_PY_NONE ? a : b);
}
