/* Operators whose outputs are as large as their inputs' values make them, so that they work while shapes are bound. */
#include "models/ops/compose.h"
#include "models/ops/gather.h"
#include "models/ops/op.h"
#include "models/ops/selection/ranking.h"
#include "models/passes/statics.h"

static inline bool is_set(const hg_tensor *x, int64_t at) {
    if (x->type == HG_BOOL) return ((const uint8_t *)x->data)[at];
    return x->type == HG_F32 ? ((const float *)x->data)[at] != 0 : hg_tensor_value(x, at) != 0;
}

/* [rows, count], whose first row holds the flat positions of the elements that are not zero. */
static hg_status find_set(hg_lowering *at, const hg_view *view, int rows, hg_view *out) {
    hg_tensor x;
    HG_TRY(hg_known_tensor(at->trace, view, hg_view_type(view), &x, at->err));
    const int64_t elements = hg_view_elements(view);
    int64_t count = 0;
    for (int64_t i = 0; i < elements; i++) count += is_set(&x, i);
    HG_TRY(hg_new_known(at, HG_I64, &(hg_shape){2, {rows, count}}, out));
    int64_t *positions = out->buffer->data;
    for (int64_t i = 0, found = 0; rows > 0 && found < count; found += is_set(&x, i++)) positions[found] = i;
    return HG_OK;
}

static hg_status lower_non_zero(hg_lowering *at) {
    const hg_shape *shape = &at->in[0].shape;
    HG_TRY(find_set(at, &at->in[0], shape->rank, &at->out[0]));
    const int64_t count = at->out[0].shape.dims[1];
    int64_t *places = at->out[0].buffer->data;
    for (int axis = shape->rank - 1; axis > 0; axis--) {
        for (int64_t i = 0, size = shape->dims[axis]; i < count; i++) {
            const int64_t position = places[i];
            places[i] = position / size;
            places[axis * count + i] = position % size;
        }
    }
    return HG_OK;
}

/* Without an `axis` the first input is flattened. */
static hg_status read_subject(hg_lowering *at, hg_view *x, int *axis) {
    *x = at->in[0];
    *axis = 0;
    if (!hg_node_attribute(at->node, "axis")) return hg_emit_reshape(at, x, &(hg_shape){1, {hg_view_elements(x)}}, x);
    return hg_resolve_axis(at, hg_node_int(at->node, "axis", 0), x->shape.rank, axis);
}

static hg_status lower_compress(hg_lowering *at) {
    hg_view x, kept;
    int axis;
    HG_TRY(hg_check_rank(at, 1, 1, 1));
    HG_TRY(find_set(at, &at->in[1], 1, &kept));
    kept = hg_view_drop_axes(&kept, 1);
    HG_TRY(read_subject(at, &x, &axis));
    return hg_emit_gather(at, &x, axis, &kept, &at->out[0]);
}

/* Slices of a tensor along one axis. */
typedef struct {
    hg_operand x;
    hg_lanes lanes;
    hg_ranked *sorted;
    int64_t *leaders; /* for each slice, the first that equals it */
} slices;

static uint64_t key_of(const slices *s, int64_t slice, int64_t column) {
    return hg_element_key(&s->x, hg_lane_start(&s->lanes, column) + slice * s->lanes.inner);
}

/* Returns how many differ. A stable sort on each column, from the last, orders them as a dictionary does. */
static int64_t sort_slices(const slices *s, hg_pulse *pulse) {
    const int64_t count = s->lanes.length, columns = count > 1 ? s->lanes.outer * s->lanes.inner : 0;
    for (int64_t i = 0; i < count; i++) s->sorted[i].index = i;
    for (int64_t column = columns - 1; column >= 0 && hg_pulse_spend(pulse, 0); column--) {
        for (int64_t i = 0; i < count; i++) s->sorted[i].key = key_of(s, s->sorted[i].index, column);
        hg_ranked_sort(s->sorted, count, pulse);
    }
    int64_t distinct = 0;
    for (int64_t i = 0, leader = 0; i < count; i++) {
        const int64_t slice = s->sorted[i].index;
        bool is_new = i == 0;
        for (int64_t column = 0; column < columns && !is_new; column++)
            is_new = key_of(s, slice, column) != key_of(s, leader, column);
        if (is_new) leader = slice, distinct++;
        s->leaders[slice] = leader;
    }
    return distinct;
}

static hg_status find_unique(hg_lowering *at, slices *s, hg_arena *scratch, hg_view *firsts) {
    const int64_t count = s->lanes.length;
    s->sorted = hg_arena_array(scratch, 2 * count, sizeof *s->sorted, at->err);
    s->leaders = hg_arena_array(scratch, count, sizeof *s->leaders, at->err);
    if (!s->sorted || !s->leaders) return HG_NO_MEMORY;
    const int64_t distinct = sort_slices(s, at->trace->pulse);
    HG_TRY(hg_check_wanted(at));
    hg_view lists[3];
    for (size_t i = 0; i < HG_COUNT(lists); i++) {
        HG_TRY(hg_new_range(at, HG_I64, 0, i == 1 ? count : distinct, 0, &lists[i]));
        if (hg_node_has_output(at->node, 1 + i)) at->out[1 + i] = lists[i];
    }
    int64_t *indices = lists[0].buffer->data, *places = lists[1].buffer->data, *counts = lists[2].buffer->data;
    const bool is_sorted = hg_node_int(at->node, "sorted", 1);
    for (int64_t i = 0, next = 0; i < count; i++) {
        const int64_t slice = is_sorted ? s->sorted[i].index : i, leader = s->leaders[slice];
        if (slice == leader) indices[next] = slice;
        places[slice] = slice == leader ? next++ : places[leader];
        counts[places[slice]]++;
    }
    *firsts = lists[0];
    return HG_OK;
}

static hg_status lower_unique(hg_lowering *at) {
    hg_view x, firsts;
    hg_tensor dense;
    int axis;
    HG_TRY(hg_known_tensor(at->trace, &at->in[0], hg_view_type(&at->in[0]), &dense, at->err));
    HG_TRY(read_subject(at, &x, &axis));
    slices s = {.x = {.data = dense.data, .type = dense.type}, .lanes = hg_lanes_along(&x.shape, axis)};
    hg_arena scratch = {.budget = at->trace->arena.budget};
    const hg_status status = find_unique(at, &s, &scratch, &firsts);
    hg_arena_fini(&scratch);
    return status == HG_OK ? hg_emit_gather(at, &x, axis, &firsts, &at->out[0]) : status;
}

static const hg_op ops[] = {
    {"NonZero", {1, 1}, lower_non_zero, .bind_inputs = 1},
    {"Compress", {2, 2}, lower_compress, "axis:i", .bind_inputs = 1 << 1},
    {"Unique", {1, 1}, lower_unique, "axis:i sorted:i", .bind_inputs = 1},
};

const hg_op_family hg_subset_ops = {ops, HG_COUNT(ops), "selection"};
