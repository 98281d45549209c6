#include "models/bind/lowering.h"

#include <inttypes.h>
#include <string.h>

#include "gemm/reference.h"
#include "models/ops/op.h"

hg_status hg_read_ints(hg_lowering *at, int input, const char *name, hg_int_list *out) {
    const hg_view *view = input >= 0 && at->in[input].buffer ? &at->in[input] : NULL;
    const hg_attribute *attribute = hg_node_attribute(at->node, name);
    int64_t count = view ? hg_view_elements(view) : attribute ? (int64_t)attribute->count : 0;
    if (view && hg_type_is_float(hg_view_type(view)))
        return hg_fail(at->err, HG_INVALID, "%s is %s; expected integers", name, hg_type_name(hg_view_type(view)));
    if (count > (int64_t)HG_COUNT(out->items))
        return hg_fail(at->err, HG_UNSUPPORTED, "%s has %" PRId64 " entries; a tensor has at most %d axes", name, count,
                       HG_MAX_RANK);
    *out = (hg_int_list){.is_given = view || attribute, .count = (int)count};
    for (int i = 0; i < count; i++) out->items[i] = view ? hg_view_integer(view, i) : attribute->ints[i];
    return HG_OK;
}

hg_status hg_read_shape(hg_lowering *at, int input, const char *name, hg_shape *out) {
    hg_int_list list;
    HG_TRY(hg_read_ints(at, input, name, &list));
    if (list.count > HG_MAX_RANK)
        return hg_fail(at->err, HG_UNSUPPORTED, "%s has %d axes; the limit is %d", name, list.count, HG_MAX_RANK);
    out->rank = list.count;
    memcpy(out->dims, list.items, sizeof out->dims);
    return HG_OK;
}

hg_status hg_read_one_int(hg_lowering *at, int input, const char *name, int64_t *value) {
    const hg_view *view = &at->in[input];
    if (!view->buffer) return HG_OK;
    if (hg_view_elements(view) != 1 || hg_type_is_float(hg_view_type(view)))
        return hg_fail(at->err, HG_INVALID, "%s must be one integer", name);
    *value = hg_view_integer(view, 0);
    return HG_OK;
}

hg_status hg_resolve_axis(hg_lowering *at, int64_t axis, int rank, int *out) {
    if (axis < -rank || axis >= rank)
        return hg_fail(at->err, HG_INVALID, "a tensor of rank %d has no axis %" PRId64, rank, axis);
    *out = (int)(axis < 0 ? axis + rank : axis);
    return HG_OK;
}

hg_status hg_resolve_axes(hg_lowering *at, const hg_int_list *list, int rank, unsigned *out) {
    *out = 0;
    for (int i = 0, axis; i < list->count; i++) {
        HG_TRY(hg_resolve_axis(at, list->items[i], rank, &axis));
        if (*out >> axis & 1) return hg_fail(at->err, HG_INVALID, "axis %d is named twice", axis);
        *out |= 1u << axis;
    }
    return HG_OK;
}

hg_status hg_check_shape(hg_lowering *at, const hg_shape *shape) {
    if (hg_shape_elements(shape) >= 0) return HG_OK;
    return hg_fail(at->err, HG_INVALID, "no tensor can have shape %s", hg_shape_format(shape).text);
}

hg_status hg_check_rank(hg_lowering *at, int input, int least, int most) {
    const hg_shape *shape = &at->in[input].shape;
    if (shape->rank >= least && shape->rank <= most) return HG_OK;
    return hg_fail(at->err, HG_INVALID, "input %d has shape %s; expected %s%d axes", input, hg_shape_format(shape).text,
                   least == most         ? ""
                   : shape->rank < least ? "at least "
                                         : "at most ",
                   shape->rank < least ? least : most);
}

hg_status hg_check_has_shape(hg_lowering *at, int input, const char *name, hg_shape shape) {
    if (hg_shape_equal(&at->in[input].shape, &shape)) return HG_OK;
    return hg_fail(at->err, HG_INVALID, "%s has shape %s; expected %s", name,
                   hg_shape_format(&at->in[input].shape).text, hg_shape_format(&shape).text);
}

hg_status hg_check_same_type(hg_lowering *at, const hg_view *a, const hg_view *b) {
    if (hg_view_type(a) == hg_view_type(b)) return HG_OK;
    return hg_fail(at->err, HG_INVALID, "inputs are %s and %s; expected one type", hg_type_name(hg_view_type(a)),
                   hg_type_name(hg_view_type(b)));
}

hg_status hg_broadcast(hg_lowering *at, const hg_view *view, const hg_shape *shape, hg_view *out) {
    HG_TRY(hg_check_shape(at, shape));
    if (hg_view_try_broadcast(view, shape, out)) return HG_OK;
    return hg_fail(at->err, HG_INVALID, "shape %s does not broadcast to %s", hg_shape_format(&view->shape).text,
                   hg_shape_format(shape).text);
}

hg_status hg_new_view(hg_lowering *at, hg_type type, const hg_shape *shape, hg_order order, hg_view *out) {
    return hg_trace_buffer(at->trace, (hg_buffer){.type = type}, shape, order, out, at->err);
}

hg_status hg_new_known(hg_lowering *at, hg_type type, const hg_shape *shape, hg_view *out) {
    HG_TRY(hg_new_view(at, type, shape, hg_order_row_major(), out));
    out->buffer->role = HG_BUFFER_KNOWN;
    out->buffer->data = hg_arena_bytes(&at->trace->arena, out->buffer->elements * hg_type_bytes(type), at->err);
    return out->buffer->data ? HG_OK : HG_NO_MEMORY;
}

hg_status hg_new_filled(hg_lowering *at, hg_type type, double value, const hg_shape *shape, hg_view *out) {
    hg_view one;
    HG_TRY(hg_new_known(at, type, &(hg_shape){0}, &one));
    hg_reference_set_real(&(hg_operand){.data = one.buffer->data, .type = type}, 0, value);
    return hg_broadcast(at, &one, shape, out);
}

hg_status hg_new_range(hg_lowering *at, hg_type type, int64_t start, int64_t count, int64_t delta, hg_view *out) {
    HG_TRY(hg_new_known(at, type, &(hg_shape){1, {count}}, out));
    const hg_operand items = {.data = out->buffer->data, .type = type};
    for (int64_t i = 0; i < count; i++) hg_reference_set_integer(&items, i, (int64_t)(start + (uint64_t)i * delta));
    return HG_OK;
}

static hg_status check_small_types(hg_lowering *at, const hg_traced *traced) {
    const hg_step *step = &traced->step;
    if (step->kind == HG_STEP_HOST && at->node->op && at->node->op->flags & HG_OP_SMALL_TYPES) return HG_OK;
    const bool may_move = step->kind == HG_STEP_GATHER || (step->kind == HG_STEP_MAP && step->map.link_count == 0);
    const bool moves = may_move && traced->in[0].buffer && hg_view_type(&traced->in[0]) == hg_view_type(&traced->out);
    for (int i = moves; i < HG_STEP_INPUTS + !moves; i++) {
        const hg_view *view = i < HG_STEP_INPUTS ? &traced->in[i] : &traced->out;
        if (view->buffer && hg_type_is_small(hg_view_type(view)))
            return hg_fail(at->err, HG_UNSUPPORTED, "it cannot compute in %s; cast or dequantise that first",
                           hg_type_name(hg_view_type(view)));
    }
    return HG_OK;
}

hg_status hg_emit(hg_lowering *at, const hg_traced *step) {
    HG_TRY(check_small_types(at, step));
    if (hg_view_elements(&step->out) == 0) return HG_OK;
    hg_trace *trace = at->trace;
    hg_traced *added = trace->spare ? trace->spare : hg_arena_bytes(&trace->arena, sizeof *added, at->err);
    if (!added) return HG_NO_MEMORY;
    if (trace->spare) trace->spare = added->next;
    *added = *step;
    added->node = at->node;
    added->previous = trace->last;
    *(trace->last ? &trace->last->next : &trace->first) = added;
    trace->last = added;
    added->out.buffer->writer = added;
    added->out.buffer->writer_count++;
    return HG_OK;
}
