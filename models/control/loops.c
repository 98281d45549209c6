/* Loop, Scan and SequenceMap. A trip sets the body's parameters and walks it; what is carried over is never copied. */
#include <inttypes.h>

#include "models/control/parts.h"

enum { MOST_RESERVED_BYTES = 4 << 20 };

typedef struct {
    hg_walker *walker;
    const hg_node *opener, *end;
    size_t result_count;
    hg_held *sources; /* the opener's inputs, which the body's end may outlive */
    hg_held *results; /* for each of the body's: the value carried, or the trips' values so far */
    hg_held *stacks;  /* for Scan's first form: the batch's carried values so far */
    hg_error *err;
} loop;

/* In opset 8 all has a batch axis, and each row a length of its own, past which its scan outputs are zero. */
static bool is_batched_scan(const hg_node *node) { return hg_node_control(node) == HG_CONTROL_SCAN && node->opset < 9; }

static void set_parameter(loop *l, size_t index, const hg_held *value) {
    hg_held_share(&l->walker->held[l->opener->outputs[1 + index]], value);
}

static const hg_held *result_of(loop *l, size_t index) { return hg_walk_input(l->walker, l->end, 1 + index); }

/* The first `carried` results are the parameters from `first` on. */
static hg_status make_trip(loop *l, size_t first, size_t carried) {
    hg_walker *walker = l->walker;
    for (size_t i = 0; i < carried; i++) set_parameter(l, first + i, &l->results[i]);
    HG_TRY(hg_walk_begin_trip(walker));
    HG_TRY(hg_walk_from(walker, l->opener - walker->graph->nodes + 1));
    for (size_t i = 0; i < carried; i++) hg_held_share(&l->results[i], result_of(l, i));
    return HG_OK;
}

/* Makes `item` one of the entries along a new axis. The first to come makes `length` of them. */
static hg_status stack(loop *l, hg_held *whole, const hg_held *item, int64_t wanted_axis, int64_t index,
                       int64_t length) {
    HG_TRY(hg_held_expect(item, HG_HELD_TENSOR, "a scan output", l->err));
    const hg_tensor *part = &item->tensor, *all = &whole->tensor;
    int axis;
    HG_TRY(hg_walk_axis(l->walker, wanted_axis, part->shape.rank + 1, &axis));
    const hg_shape shape = hg_shape_with_axis(&part->shape, axis, length);
    if (whole->kind == HG_HELD_NOTHING) {
        HG_TRY(hg_held_tensor(&l->walker->holder, part->type, &shape, whole, l->err));
        if (is_batched_scan(l->opener)) memset(all->data, 0, hg_tensor_bytes(all));
    }
    if (all->type != part->type || !hg_shape_equal(&all->shape, &shape))
        return hg_fail(l->err, HG_INVALID, "a scan output is %s%s in one trip, and not in an earlier one",
                       hg_type_name(part->type), hg_shape_format(&part->shape).text);
    hg_tensor_put(all, axis, index, part);
    return HG_OK;
}

/* What no trip has made takes its declared type and shape. */
static hg_status stack_nothing(loop *l, size_t result, int64_t wanted_axis, int64_t length) {
    hg_held *whole = &l->results[result];
    if (whole->kind != HG_HELD_NOTHING) return HG_OK;
    const int64_t *declared = hg_node_attribute(l->end, "declared")->ints + result * HG_DECLARED_INTS;
    if (declared[0] < 0)
        return hg_fail(l->err, HG_UNSUPPORTED, "it made no trip, and its body does not declare a scan output's type");
    hg_shape shape = {.rank = (int)declared[1]};
    memcpy(shape.dims, declared + 2, sizeof shape.dims);
    int axis;
    HG_TRY(hg_walk_axis(l->walker, wanted_axis, shape.rank + 1, &axis));
    shape = hg_shape_with_axis(&shape, axis, length);
    HG_TRY(hg_held_tensor(&l->walker->holder, (hg_type)declared[0], &shape, whole, l->err));
    memset(whole->tensor.data, 0, hg_tensor_bytes(&whole->tensor));
    return HG_OK;
}

/* A Loop may end early, so unless all its trips would take little room, its scan outputs double. */
static hg_status stack_more(loop *l, size_t result, int64_t trip, int64_t most_trips) {
    hg_held *whole = &l->results[result], grown = {0};
    if (trip > 0 && trip == whole->tensor.shape.dims[0]) {
        hg_shape shape = whole->tensor.shape;
        shape.dims[0] = hg_min(2 * trip, most_trips);
        HG_TRY(hg_held_tensor(&l->walker->holder, whole->tensor.type, &shape, &grown, l->err));
        hg_tensor_put(&grown.tensor, 0, 0, &whole->tensor);
        hg_held_move(whole, &grown);
    }
    const hg_held *item = result_of(l, result);
    HG_TRY(hg_held_expect(item, HG_HELD_TENSOR, "a scan output", l->err));
    const bool is_small = most_trips <= MOST_RESERVED_BYTES / hg_max(hg_tensor_bytes(&item->tensor), 1);
    return stack(l, whole, item, 0, trip, trip > 0 ? whole->tensor.shape.dims[0] : is_small ? most_trips : 1);
}

static hg_status goes_on(loop *l, bool *out) {
    *out = true;
    if (hg_node_input(l->opener, 1) == HG_NO_VALUE) return HG_OK;
    HG_TRY(hg_held_expect(&l->results[0], HG_HELD_TENSOR, "the condition", l->err));
    return hg_read_condition(&l->results[0].tensor, out, l->err);
}

static bool is_wanted(const loop *l, size_t output) {
    return hg_node_has_output(l->end, output) && l->walker->graph->values[l->end->outputs[output]].use_count > 0;
}

/* Its condition is the first value that it carries. */
static hg_status run_loop(loop *l) {
    static const bool yes = true;
    hg_holder *holder = &l->walker->holder;
    const size_t carried = l->opener->output_count - 2;
    if (l->result_count < carried)
        return hg_fail(l->err, HG_INVALID, "its body has %zu outputs; expected at least %zu", l->result_count, carried);
    int64_t most_trips = INT64_MAX, trip = 0;
    if (hg_node_input(l->opener, 0) != HG_NO_VALUE)
        HG_TRY(hg_held_integer(&l->sources[0], "the trip count", &most_trips, l->err));
    for (size_t i = 1; i < l->opener->input_count; i++) hg_held_move(&l->results[i - 1], &l->sources[i]);
    if (hg_node_input(l->opener, 1) == HG_NO_VALUE)
        hg_held_borrow(holder, &(hg_tensor){HG_BOOL, .data = (void *)&yes}, &l->results[0]);
    for (bool is_true; trip < most_trips; trip++) {
        HG_TRY(goes_on(l, &is_true));
        if (!is_true) break;
        HG_TRY(
            hg_held_copy(holder, &(hg_tensor){HG_I64, .data = &trip}, &l->walker->held[l->opener->outputs[1]], l->err));
        HG_TRY(make_trip(l, 1, carried));
        for (size_t i = carried; i < l->result_count; i++)
            if (is_wanted(l, i - 1)) HG_TRY(stack_more(l, i, trip, most_trips));
    }
    for (size_t i = carried; i < l->result_count; i++) {
        if (is_wanted(l, i - 1)) HG_TRY(stack_nothing(l, i, 0, 0));
        l->results[i].tensor.shape.dims[0] = trip;
    }
    return HG_OK;
}

/* Zero if the list is left out. */
static int64_t listed(const loop *l, const char *name, size_t index) {
    const hg_attribute *list = hg_node_attribute(l->opener, name);
    return list ? list->ints[index] : 0;
}

static hg_status count_carried(loop *l, size_t *out) {
    static const char *const lists[] = {"directions", "scan_input_axes", "scan_input_directions", "scan_output_axes",
                                        "scan_output_directions"};
    const int64_t parameters = (int64_t)l->opener->output_count - 1;
    const int64_t scanned = hg_node_int(l->opener, "num_scan_inputs", 0);
    if (scanned < 1 || scanned > parameters || parameters - scanned > (int64_t)l->result_count)
        return hg_fail(l->err, HG_INVALID,
                       "num_scan_inputs is %" PRId64 ", but its body has %" PRId64 " inputs and %zu outputs", scanned,
                       parameters, l->result_count);
    *out = parameters - scanned;
    for (size_t i = 0; i < HG_COUNT(lists); i++) {
        const hg_attribute *list = hg_node_attribute(l->opener, lists[i]);
        const size_t expected = strstr(lists[i], "output") ? l->result_count - *out : (size_t)scanned;
        if (list && (i == 0) != is_batched_scan(l->opener))
            return hg_fail(l->err, HG_INVALID, "opset %d has no %s", l->opener->opset, lists[i]);
        if (list && list->count != expected)
            return hg_fail(l->err, HG_INVALID, "%s has %zu entries; expected %zu", lists[i], list->count, expected);
    }
    return HG_OK;
}

/* `*size` is -1 for the first tensor, and the others must agree with it. */
static hg_status measure(loop *l, const hg_held *input, int64_t wanted_axis, int64_t *size) {
    int axis;
    HG_TRY(hg_held_expect(input, HG_HELD_TENSOR, "an input", l->err));
    HG_TRY(hg_walk_axis(l->walker, wanted_axis, input->tensor.shape.rank, &axis));
    if (*size < 0) *size = input->tensor.shape.dims[axis];
    if (*size == input->tensor.shape.dims[axis]) return HG_OK;
    return hg_fail(l->err, HG_INVALID, "axis %d of %s differs from another input's, which is %" PRId64, axis,
                   hg_shape_format(&input->tensor.shape).text, *size);
}

/* One sequence of `length` trips. They fill scan outputs from `first` on, of `total` entries. */
static hg_status scan(loop *l, const hg_held *inputs, size_t carried, int64_t length, int64_t first, int64_t total) {
    const char *directions = is_batched_scan(l->opener) ? "directions" : "scan_input_directions";
    for (int64_t trip = 0; trip < length; trip++) {
        for (size_t i = 0; carried + i + 1 < l->opener->output_count; i++) {
            int axis;
            HG_TRY(hg_walk_axis(l->walker, listed(l, "scan_input_axes", i), inputs[i].tensor.shape.rank, &axis));
            HG_TRY(hg_held_slice(&l->walker->holder, &inputs[i], axis,
                                 listed(l, directions, i) ? length - 1 - trip : trip, -1,
                                 &l->walker->held[l->opener->outputs[1 + carried + i]], l->err));
        }
        HG_TRY(make_trip(l, 0, carried));
        for (size_t i = carried; i < l->result_count; i++) {
            const int64_t index = listed(l, "scan_output_directions", i - carried) ? length - 1 - trip : trip;
            HG_TRY(stack(l, &l->results[i], result_of(l, i), listed(l, "scan_output_axes", i - carried), first + index,
                         total));
        }
    }
    return HG_OK;
}

static hg_status run_scan(loop *l) {
    size_t carried;
    int64_t length = -1;
    HG_TRY(count_carried(l, &carried));
    for (size_t i = carried; i < l->opener->input_count; i++)
        HG_TRY(measure(l, &l->sources[i], listed(l, "scan_input_axes", i - carried), &length));
    for (size_t i = 0; i < carried; i++) hg_held_move(&l->results[i], &l->sources[i]);
    HG_TRY(scan(l, l->sources + carried, carried, length, 0, length));
    for (size_t i = carried; i < l->result_count; i++)
        HG_TRY(stack_nothing(l, i, listed(l, "scan_output_axes", i - carried), 0));
    return HG_OK;
}

static hg_status scan_row(loop *l, size_t carried, int64_t row, int64_t rows, int64_t longest) {
    const size_t count = l->opener->input_count - 1;
    const int64_t length = l->sources[0].kind == HG_HELD_TENSOR ? hg_held_integer_at(&l->sources[0], row) : longest;
    if (length < 0 || length > longest)
        return hg_fail(l->err, HG_INVALID, "a length is %" PRId64 "; expected 0 to %" PRId64, length, longest);
    HG_TRY(hg_walk_begin_trip(l->walker));
    for (size_t i = 0; i < count; i++)
        HG_TRY(hg_held_slice(&l->walker->holder, &l->sources[1 + i], 0, row, -1,
                             i < carried ? &l->results[i] : &l->stacks[i], l->err));
    HG_TRY(scan(l, l->stacks + carried, carried, length, row * longest, rows * longest));
    for (size_t i = 0; i < carried; i++) HG_TRY(stack(l, &l->stacks[i], &l->results[i], 0, row, rows));
    return HG_OK;
}

static hg_status run_batched_scan(loop *l) {
    size_t carried;
    int64_t rows = -1, longest = -1;
    HG_TRY(count_carried(l, &carried));
    if (hg_node_input(l->opener, 0) != HG_NO_VALUE) {
        HG_TRY(hg_held_expect_integers(&l->sources[0], "sequence_lens", l->err));
        rows = hg_shape_elements(&l->sources[0].tensor.shape);
    }
    for (size_t i = 1; i < l->opener->input_count; i++) {
        HG_TRY(measure(l, &l->sources[i], 0, &rows));
        if (i > carried) HG_TRY(measure(l, &l->sources[i], 1, &longest));
    }
    for (int64_t row = 0; row < rows; row++) HG_TRY(scan_row(l, carried, row, rows, longest));
    for (size_t i = 0; i < carried; i++) hg_held_move(&l->results[i], rows ? &l->stacks[i] : &l->sources[1 + i]);
    for (size_t i = carried; i < l->result_count; i++) {
        int axis;
        hg_shape *shape = &l->results[i].tensor.shape;
        HG_TRY(stack_nothing(l, i, 0, rows * longest));
        HG_TRY(hg_walk_axis(l->walker, 0, shape->rank + 1, &axis));
        shape->dims[0] = longest;
        *shape = hg_shape_with_axis(shape, axis, rows);
        HG_TRY(hg_check_shape(&(hg_lowering){.err = l->err}, shape));
    }
    return HG_OK;
}

static hg_status run_map(loop *l) {
    HG_TRY(hg_held_expect(&l->sources[0], HG_HELD_SEQUENCE, "the first input", l->err));
    const int64_t length = l->sources[0].length, *declared = hg_node_attribute(l->end, "declared")->ints;
    for (size_t i = 1; i < l->opener->input_count; i++)
        if (l->sources[i].kind == HG_HELD_SEQUENCE && l->sources[i].length != length)
            return hg_fail(l->err, HG_INVALID, "its sequences differ in length");
    for (size_t i = 0; i < l->result_count; i++)
        hg_held_sequence((hg_type)hg_max(declared[i * HG_DECLARED_INTS], 0), &l->results[i]);
    for (int64_t trip = 0; trip < length; trip++) {
        for (size_t i = 0; i < l->opener->input_count; i++)
            set_parameter(l, i,
                          l->sources[i].kind == HG_HELD_SEQUENCE ? hg_held_item(&l->sources[i], trip) : &l->sources[i]);
        HG_TRY(make_trip(l, 0, 0));
        for (size_t i = 0; i < l->result_count; i++) {
            if (trip == 0) l->results[i].tensor.type = result_of(l, i)->tensor.type;
            HG_TRY(hg_held_append(&l->walker->holder, &l->results[i], result_of(l, i), l->err));
        }
    }
    return HG_OK;
}

hg_status hg_walk_loop(hg_walker *walker, const hg_node *opener) {
    const hg_node *end = opener + opener->jump;
    const size_t source_count = opener->input_count, count = 2 * source_count + end->input_count;
    hg_arena arena = {.budget = walker->arena.budget};
    hg_held *values = hg_arena_array(&arena, count, sizeof *values, walker->err);
    if (!values) return HG_NO_MEMORY;
    loop l = {walker,     opener, end, end->input_count - 1, values, values + 2 * source_count, values + source_count,
              walker->err};
    for (size_t i = 0; i < source_count; i++)
        if (opener->inputs[i] != HG_NO_VALUE) hg_held_share(&l.sources[i], hg_walk_input(walker, opener, i));
    const hg_control control = hg_node_control(opener);
    const hg_status status = control == HG_CONTROL_LOOP  ? run_loop(&l)
                             : control == HG_CONTROL_MAP ? run_map(&l)
                             : is_batched_scan(opener)   ? run_batched_scan(&l)
                                                         : run_scan(&l);
    for (size_t i = 0; status == HG_OK && i < end->output_count; i++)
        hg_walk_give(walker, end, i, &l.results[i + (control == HG_CONTROL_LOOP)]);
    for (size_t i = 0; i < count; i++) hg_held_release(&values[i]);
    hg_arena_fini(&arena);
    return status;
}
