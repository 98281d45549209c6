/* The operators on sequences and optionals. Each fills `out`, which its caller releases on failure. */
#include <assert.h>
#include <inttypes.h>

#include "models/control/parts.h"
#include "models/onnx/types.h"

typedef hg_status operation(hg_walker *walker, const hg_node *node, const hg_held *first, hg_held *out);

static hg_status make_empty(hg_walker *walker, const hg_node *node, const hg_held *first, hg_held *out) {
    enum { ONNX_FLOAT = 1 };
    (void)first;
    hg_type type;
    HG_TRY(hg_onnx_type(hg_node_int(node, "dtype", ONNX_FLOAT), &type, walker->err));
    hg_held_sequence(type, out);
    return HG_OK;
}

static hg_status construct(hg_walker *walker, const hg_node *node, const hg_held *first, hg_held *out) {
    hg_held_sequence(first->tensor.type, out);
    for (size_t i = 0; i < node->input_count; i++)
        HG_TRY(hg_held_append(&walker->holder, out, hg_walk_input(walker, node, i), walker->err));
    return HG_OK;
}

/* One of `count` places, of which the last is the default. A negative one counts from the sequence's end. */
static hg_status read_position(hg_walker *walker, const hg_held *given, int64_t length, int64_t count, int64_t *out) {
    *out = count - 1;
    if (given) HG_TRY(hg_held_integer(given, "the position", out, walker->err));
    if (*out < -length || *out >= count)
        return hg_fail(walker->err, HG_INVALID, "a sequence of %" PRId64 " has no position %" PRId64, length, *out);
    if (*out < 0) *out += length;
    return HG_OK;
}

/* Keeps the items before `position`, then adds `item` if there is one, and then those from `resumed` on. */
static hg_status splice(hg_walker *walker, const hg_held *sequence, int64_t position, const hg_held *item,
                        int64_t resumed, hg_held *out) {
    hg_held_share(out, sequence);
    out->length = position;
    if (item) HG_TRY(hg_held_append(&walker->holder, out, item, walker->err));
    for (int64_t i = resumed; i < sequence->length; i++)
        HG_TRY(hg_held_append(&walker->holder, out, hg_held_item(sequence, i), walker->err));
    return HG_OK;
}

static hg_status insert(hg_walker *walker, const hg_node *node, const hg_held *first, hg_held *out) {
    int64_t position;
    HG_TRY(read_position(walker, hg_walk_input(walker, node, 2), first->length, first->length + 1, &position));
    return splice(walker, first, position, hg_walk_input(walker, node, 1), position, out);
}

static hg_status erase(hg_walker *walker, const hg_node *node, const hg_held *first, hg_held *out) {
    int64_t position;
    HG_TRY(read_position(walker, hg_walk_input(walker, node, 1), first->length, first->length, &position));
    return splice(walker, first, position, NULL, position + 1, out);
}

static hg_status pick(hg_walker *walker, const hg_node *node, const hg_held *first, hg_held *out) {
    int64_t position;
    HG_TRY(read_position(walker, hg_walk_input(walker, node, 1), first->length, first->length, &position));
    hg_held_share(out, hg_held_item(first, position));
    return HG_OK;
}

static hg_status count(hg_walker *walker, const hg_node *node, const hg_held *first, hg_held *out) {
    (void)node;
    return hg_held_copy(&walker->holder, &(hg_tensor){HG_I64, .data = (void *)&first->length}, out, walker->err);
}

static hg_status append_part(hg_walker *walker, const hg_held *whole, int axis, int64_t first, int64_t size,
                             hg_held *sequence) {
    hg_held part = {0};
    hg_status status = hg_held_slice(&walker->holder, whole, axis, first, size, &part, walker->err);
    if (status == HG_OK) status = hg_held_append(&walker->holder, sequence, &part, walker->err);
    hg_held_release(&part);
    return status;
}

static hg_status split_by_list(hg_walker *walker, const hg_held *whole, int axis, const hg_held *sizes, hg_held *out) {
    const int64_t total = whole->tensor.shape.dims[axis], parts = hg_shape_elements(&sizes->tensor.shape);
    int64_t at = 0, i = 0;
    for (; i < parts; i++) {
        const int64_t size = hg_held_integer_at(sizes, i);
        if (size < 0 || size > total - at) break;
        HG_TRY(append_part(walker, whole, axis, at, size, out));
        at += size;
    }
    if (i == parts && at == total) return HG_OK;
    return hg_fail(walker->err, HG_INVALID, "split does not add up to the axis's %" PRId64, total);
}

static hg_status split(hg_walker *walker, const hg_node *node, const hg_held *first, hg_held *out) {
    const hg_held *sizes = hg_walk_input(walker, node, 1);
    int axis;
    HG_TRY(hg_walk_axis(walker, hg_node_int(node, "axis", 0), first->tensor.shape.rank, &axis));
    if (sizes) HG_TRY(hg_held_expect_integers(sizes, "split", walker->err));
    hg_held_sequence(first->tensor.type, out);
    if (sizes && sizes->tensor.shape.rank > 0) return split_by_list(walker, first, axis, sizes, out);
    const int64_t total = first->tensor.shape.dims[axis], size = sizes ? hg_held_integer_at(sizes, 0) : 1;
    if (size < 1) return hg_fail(walker->err, HG_INVALID, "split is %" PRId64 "; expected at least 1", size);
    if (total / size > walker->request->max_trips)
        return hg_fail(walker->err, HG_INVALID, "it would make more than %" PRId64 " parts",
                       walker->request->max_trips);
    const bool keeps_axis = sizes || hg_node_int(node, "keepdims", 1);
    for (int64_t at = 0; at < total; at += hg_min(size, total))
        HG_TRY(append_part(walker, first, axis, at, keeps_axis ? hg_min(size, total - at) : -1, out));
    return HG_OK;
}

static hg_status concat(hg_walker *walker, const hg_node *node, const hg_held *first, hg_held *out) {
    if (first->length == 0) return hg_fail(walker->err, HG_INVALID, "the sequence is empty");
    const bool stacks = hg_node_int(node, "new_axis", 0);
    const hg_shape *model = &hg_held_item(first, 0)->tensor.shape;
    int axis;
    HG_TRY(hg_walk_axis(walker, hg_node_int(node, "axis", 0), model->rank + stacks, &axis));
    hg_shape shape = stacks ? hg_shape_with_axis(model, axis, 0) : *model;
    int64_t total = 0;
    for (int64_t i = 0; i < first->length; i++) {
        hg_shape part = hg_held_item(first, i)->tensor.shape;
        total = hg_min(total + (stacks ? 1 : part.dims[axis]), INT64_MAX / 2);
        if (!stacks) part.dims[axis] = model->dims[axis];
        if (!hg_shape_equal(&part, model))
            return hg_fail(walker->err, HG_INVALID, "shapes %s and %s cannot be joined along axis %d",
                           hg_shape_format(model).text, hg_shape_format(&hg_held_item(first, i)->tensor.shape).text,
                           axis);
    }
    shape.dims[axis] = total;
    HG_TRY(hg_held_tensor(&walker->holder, first->tensor.type, &shape, out, walker->err));
    for (int64_t i = 0, at = 0; i < first->length; i++) {
        const hg_tensor *part = &hg_held_item(first, i)->tensor;
        hg_tensor_put(&out->tensor, axis, at, part);
        at += stacks ? 1 : part->shape.dims[axis];
    }
    return HG_OK;
}

static hg_status wrap(hg_walker *walker, const hg_node *node, const hg_held *first, hg_held *out) {
    if (hg_node_control(node) == HG_CONTROL_GET_ELEMENT && first->kind == HG_HELD_NOTHING)
        return hg_fail(walker->err, HG_INVALID, "the optional is empty");
    hg_held_share(out, first);
    return HG_OK;
}

static hg_status has_element(hg_walker *walker, const hg_node *node, const hg_held *first, hg_held *out) {
    (void)node;
    bool has = first->kind != HG_HELD_NOTHING;
    return hg_held_copy(&walker->holder, &(hg_tensor){HG_BOOL, .data = &has}, out, walker->err);
}

hg_status hg_walk_collection(hg_walker *walker, const hg_node *node) {
    static const hg_held nothing;
    static const struct {
        operation *run;
        hg_held_kind first; /* HG_HELD_NOTHING for any */
    } operations[HG_CONTROL_COUNT] = {
        [HG_CONTROL_EMPTY] = {.run = make_empty},
        [HG_CONTROL_CONSTRUCT] = {construct, HG_HELD_TENSOR},
        [HG_CONTROL_INSERT] = {insert, HG_HELD_SEQUENCE},
        [HG_CONTROL_ERASE] = {erase, HG_HELD_SEQUENCE},
        [HG_CONTROL_AT] = {pick, HG_HELD_SEQUENCE},
        [HG_CONTROL_LENGTH] = {count, HG_HELD_SEQUENCE},
        [HG_CONTROL_SPLIT] = {split, HG_HELD_TENSOR},
        [HG_CONTROL_CONCAT] = {concat, HG_HELD_SEQUENCE},
        [HG_CONTROL_OPTIONAL] = {.run = wrap},
        [HG_CONTROL_HAS_ELEMENT] = {.run = has_element},
        [HG_CONTROL_GET_ELEMENT] = {.run = wrap},
    };
    const hg_control control = hg_node_control(node);
    assert(operations[control].run);
    const hg_held *first = hg_walk_input(walker, node, 0);
    if (!first) first = &nothing;
    if (node->output_count > 1) return hg_fail(walker->err, HG_INVALID, "it has more than one output");
    if (operations[control].first != HG_HELD_NOTHING)
        HG_TRY(hg_held_expect(first, operations[control].first, "the first input", walker->err));
    hg_held out = {0};
    const hg_status status = operations[control].run(walker, node, first, &out);
    hg_walk_give(walker, node, 0, &out);
    return status;
}
