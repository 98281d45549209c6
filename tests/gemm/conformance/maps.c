/* Cases of map steps: each function in each domain, chains of them, and copies and casts. */
#include <math.h>
#include <string.h>

#include "tests/gemm/conformance/trial.h"

/* Whether every correct device gives the same value. */
static bool is_exact(hg_function f) {
    return !(f >= HG_FN_GELU && f <= HG_FN_TANH) && !(f >= HG_FN_EXP && f <= HG_FN_COS) && f != HG_FN_POW &&
           f != HG_FN_ELU;
}

static bool needs_fractions(hg_function f) {
    return (!is_exact(f) && f != HG_FN_POW) || f == HG_FN_SQRT || (f >= HG_FN_FLOOR && f <= HG_FN_ROUND);
}

static hg_type draw_any_type(trial *t) { return (hg_type)draw_between(t, 0, HG_PLAIN_TYPE_COUNT - 1); }

static void begin_map(trial *t, hg_type domain) {
    t->step.kind = HG_STEP_MAP;
    t->step.map.domain = domain;
    hg_shape *shape = &t->step.map.shape;
    shape->rank = (int)draw_between(t, 1, draw_one_in(t, 8) ? HG_MAX_RANK : 4);
    int64_t room = t->is_full ? (draw_one_in(t, 6) ? 1 << 17 : 1 << 13) : 1 << 11;
    for (int axis = shape->rank - 1; axis >= 0; axis--) {
        int64_t size = shape->rank == 1  ? draw_size(t, room, room)
                       : shape->rank > 4 ? draw_between(t, 2, 3)
                                         : draw_size(t, 40, 140);
        shape->dims[axis] = hg_min(size, room);
        room /= shape->dims[axis];
    }
    trial_describe(t, "%s in %s", hg_shape_format(shape).text, hg_type_name(domain));
}

static void add_operand(trial *t, int which, hg_type type, int64_t *strides) {
    hg_shape shown = t->step.map.shape;
    trial_add(t, which, type, shown, strides);
    memcpy(shown.dims, strides, shown.rank * sizeof *strides);
    trial_describe(t, "%s %s%s", which == TRIAL_OUT ? "out" : "in", hg_type_name(type), hg_shape_format(&shown).text);
}

static void add_output(trial *t, hg_type type) {
    const hg_shape *shape = &t->step.map.shape;
    bool has_gaps = draw_one_in(t, 4);
    int64_t strides[HG_MAX_RANK], stride = draw_one_in(t, 10) ? 2 : 1;
    for (int axis = shape->rank - 1; axis >= 0; axis--) {
        strides[axis] = stride;
        stride = stride * shape->dims[axis] + (has_gaps ? draw_between(t, 0, 4) : 0);
    }
    add_operand(t, TRIAL_OUT, type, strides);
}

static void fill_input(trial *t, int which) {
    static const double specials[] = {0,   -0.0,     1,         -1,  2,    0.5,  -2.5,  3,
                                      NAN, INFINITY, -INFINITY, 100, -100, 1e20, -1e-20};
    hg_type type = t->step.in[which].type;
    trial_buffer *buffer = &t->buffers[which];
    if (!hg_type_is_float(type) && draw_one_in(t, 2)) {
        for (size_t i = 0; i < buffer->count * hg_type_bytes(type); i++) buffer->bytes[i] = (char)draw_bits(t);
        trial_sprinkle(t, which, 40, -0x1p63);
    } else {
        trial_fill(t, which, 0, draw_one_in(t, 2) ? 2 : 12);
    }
    for (size_t i = 0; i < HG_COUNT(specials); i++) trial_sprinkle(t, which, i ? 80 : 8, specials[i]);
}

/* Dense, transposed, broadcast, reversed or stepped. */
static void add_input(trial *t, int which, hg_type type) {
    const hg_shape *shape = &t->step.map.shape;
    int innermost = draw_one_in(t, t->step.map.link_count ? 6 : 2) ? (int)draw_between(t, 1, shape->rank) : shape->rank;
    bool is_broadcast = draw_one_in(t, which ? 2 : 6), is_sliced = draw_one_in(t, 6);
    int64_t strides[HG_MAX_RANK], stride = 1;
    for (int i = 1; i <= shape->rank; i++) {
        int axis = (innermost - i + shape->rank) % shape->rank;
        if (is_broadcast && draw_one_in(t, 2)) {
            strides[axis] = 0;
            continue;
        }
        if (is_sliced && i <= 2) stride *= draw_between(t, 1, 2);
        strides[axis] = is_sliced && draw_one_in(t, 2) ? -stride : stride;
        stride *= shape->dims[axis];
    }
    add_operand(t, which, type, strides);
    fill_input(t, which);
}

/* Gives the link its operands, and returns how many inputs the step then has. */
static int add_link(trial *t, hg_function function, int inputs, bool has_any_types) {
    hg_map_step *map = &t->step.map;
    hg_link *link = &map->links[map->link_count++];
    *link = (hg_link){.function = function, .input = -1};
    int needed = function == HG_FN_SELECT ? 2 : function >= HG_FN_FIRST_BINARY;
    if (needed == 1) link->is_swapped = draw_one_in(t, 3);
    if (needed == 1 && map->domain != HG_I64 && draw_one_in(t, 3)) {
        link->scalar = draw_one_in(t, 2) ? (double)draw_between(t, -2, 6) / 2 : draw_real(t, 3);
    } else if (needed > 0) {
        bool is_reused = inputs + needed > HG_STEP_INPUTS || (inputs >= needed && draw_one_in(t, 5));
        link->input = is_reused ? (int)draw_between(t, 0, inputs - needed) : inputs;
        for (int i = 0; i < needed && !is_reused; i++)
            add_input(t, inputs++, has_any_types ? draw_any_type(t) : map->domain);
    }
    trial_describe(t, "fn %d(%s%d, %g)", function, link->is_swapped ? "swapped " : "", link->input, link->scalar);
    return inputs;
}

static void try_map(trial *t, bool is_exact_result) {
    if (!trial_run(t)) return;
    double unit = is_exact_result ? 0 : t->step.map.domain == HG_F32 ? 0x1p-23 : 0x1p-50;
    trial_judge(t, 8 * unit, 8 * unit);
    hg_step part = t->step;
    int axis = (int)draw_between(t, 0, part.map.shape.rank - 1);
    int64_t *size = &part.map.shape.dims[axis], first = draw_between(t, 0, *size - 1);
    *size = draw_between(t, 1, *size - first);
    for (int which = 0; which < TRIAL_OPERANDS; which++)
        trial_advance(&part, which, first * trial_operand(&part, which)->strides[axis]);
    trial_judge_part(t, &part);
}

void case_function(trial *t) {
    static const hg_type domains[] = {HG_F32, HG_I64, HG_F64, HG_F32};
    hg_function function = (hg_function)(t->number % HG_FN_COUNT);
    hg_type domain = domains[t->number / HG_FN_COUNT % HG_COUNT(domains)];
    if (domain == HG_I64 && needs_fractions(function)) domain = HG_F32;
    begin_map(t, domain);
    add_input(t, 0, domain);
    add_link(t, function, 1, false);
    add_output(t, domain);
    try_map(t, domain == HG_I64 || is_exact(function));
}

/* Only the last link may be inexact, as a later one could magnify its error without limit. */
void case_chain(trial *t) {
    hg_type domain = draw_one_in(t, 4) ? HG_I64 : draw_one_in(t, 5) ? HG_F64 : HG_F32;
    bool has_any_types = draw_one_in(t, 2), is_exact_result = true;
    begin_map(t, domain);
    hg_type out_type = has_any_types ? draw_any_type(t) : domain;
    add_input(t, 0, has_any_types ? draw_any_type(t) : domain);
    for (int left = (int)draw_between(t, 1, HG_MAP_LINKS), inputs = 1; left > 0;) {
        hg_function f = (hg_function)(draw_one_in(t, 2) ? draw_between(t, HG_FN_ADD, HG_FN_DIV)
                                                        : draw_between(t, 0, HG_FN_COUNT - 1));
        if (domain == HG_I64 ? needs_fractions(f) : !is_exact(f) && (left > 1 || out_type != domain)) continue;
        is_exact_result = domain == HG_I64 || is_exact(f);
        inputs = add_link(t, f, inputs, has_any_types);
        left--;
    }
    add_output(t, out_type);
    try_map(t, is_exact_result);
}

void case_copy(trial *t) {
    hg_type from = draw_one_in(t, 3) ? HG_F32 : draw_any_type(t), to = draw_one_in(t, 2) ? from : draw_any_type(t);
    begin_map(t, !hg_type_is_float(from) && !hg_type_is_float(to) ? HG_I64
                 : from == HG_F64 || to == HG_F64                 ? HG_F64
                                                                  : HG_F32);
    add_input(t, 0, from);
    add_output(t, to);
    try_map(t, true);
}

/* Planes large enough for a device to work in tiles, as when images change between channels first and last. */
void case_transpose(trial *t) {
    static const hg_type types[] = {HG_F32, HG_BF16, HG_F16};
    int64_t rows = draw_size(t, 70, 200), columns = hg_max(draw_size(t, 70, 200), 600 / rows);
    if (draw_one_in(t, 2)) columns = rows, rows = 3 * 600 / columns + 3;
    t->step.kind = HG_STEP_MAP;
    t->step.map = (hg_map_step){.shape = {3, {2, rows, columns}}, .domain = HG_F32};
    trial_describe(t, "%s", hg_shape_format(&t->step.map.shape).text);
    add_operand(t, 0, types[t->number % 3], (int64_t[]){rows * columns, 1, rows});
    fill_input(t, 0);
    add_operand(t, TRIAL_OUT, types[t->number / 3 % 3], (int64_t[]){rows * columns, columns, 1});
    try_map(t, true);
}
