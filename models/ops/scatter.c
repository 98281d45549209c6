/* Each scatter first works out which row every update goes to. Updates are applied in order, whatever the threads. */
#include "models/ops/scatter.h"

#include <math.h>
#include <string.h>

#include "gemm/reference.h"
#include "models/ops/compose.h"
#include "models/ops/functions.h"
#include "models/ops/op.h"

enum { DATA, INDICES, UPDATES };
enum { STRIP = 256, INDEX_COST = 16 };

typedef struct {
    int64_t rows, count, width;
    hg_function combine;
} scatter;

static inline void combine_floats(hg_function combine, float *restrict to, const float *restrict from, int64_t count) {
    if (combine == HG_FN_ADD)
        for (int64_t i = 0; i < count; i++) to[i] += from[i];
    else if (combine == HG_FN_MUL)
        for (int64_t i = 0; i < count; i++) to[i] *= from[i];
    else if (combine == HG_FN_MAX)
        for (int64_t i = 0; i < count; i++) to[i] = from[i] > to[i] || isnan(from[i]) ? from[i] : to[i];
    else if (combine == HG_FN_MIN)
        for (int64_t i = 0; i < count; i++) to[i] = from[i] < to[i] || isnan(from[i]) ? from[i] : to[i];
    else
        for (int64_t i = 0; i < count; i++) to[i] = from[i];
}

static void combine_any(hg_function combine, const hg_operand *out, int64_t to, const hg_operand *updates,
                        int64_t from) {
    if (hg_type_is_float(out->type)) {
        const double x = hg_reference_real(out, to), y = hg_reference_real(updates, from);
        hg_reference_set_real(out, to, hg_reference_real_function(combine, x, y));
    } else {
        const int64_t x = hg_reference_integer(out, to), y = hg_reference_integer(updates, from);
        hg_reference_set_integer(out, to, hg_integer_function(combine, out->type, x, y));
    }
}

/* A unit is a strip of columns. */
static hg_status apply_updates(const hg_step *step, const hg_host_range *range, hg_error *err) {
    scatter s;
    memcpy(&s, step->host.parameters, sizeof s);
    const hg_operand *out = &step->out, *updates = &step->in[UPDATES];
    const int64_t first = range->first * STRIP, columns = hg_min(range->end * STRIP, s.width) - first;
    const size_t bytes = hg_type_bytes(out->type);
    for (int64_t update = 0, row; update < s.count; update++) {
        HG_TRY(hg_resolve_index(((const int64_t *)step->in[INDICES].data)[update], s.rows, &row, err));
        const int64_t to = row * s.width + first, from = update * s.width + first;
        /* With a constant count there is no vector loop to set up. */
        if (out->type == HG_F32 && columns == 1)
            combine_floats(s.combine, (float *)out->data + to, (const float *)updates->data + from, 1);
        else if (out->type == HG_F32)
            combine_floats(s.combine, (float *)out->data + to, (const float *)updates->data + from, columns);
        else if (s.combine == HG_FN_IDENTITY)
            memcpy((char *)out->data + to * bytes, (const char *)updates->data + from * bytes, columns * bytes);
        else
            for (int64_t i = 0; i < columns; i++) combine_any(s.combine, out, to + i, updates, from + i);
    }
    return HG_OK;
}

hg_status hg_emit_scatter(hg_lowering *at, const hg_view *data, const hg_view *indices, const hg_view *updates,
                          hg_function combine, hg_view *out) {
    if (hg_view_elements(updates) == 0) {
        *out = *data;
        return HG_OK;
    }
    if (hg_view_elements(data) == 0) return hg_fail(at->err, HG_INVALID, "there are updates to an empty tensor");
    const int64_t count = hg_view_elements(indices), width = hg_view_elements(updates) / count;
    const scatter s = {hg_view_elements(data) / width, count, width, combine};
    const hg_host_call call = {apply_updates, &s,
                               sizeof s,      hg_divide_up(width, STRIP),
                               count * STRIP, .in = {[INDICES] = *indices, [UPDATES] = *updates}};
    HG_TRY(hg_emit_copy(at, data, hg_order_row_major(), out));
    return hg_emit_host_into(at, &call, out);
}

/* The sums are wide, and integers are rounded down. */
static hg_status scatter_mean(hg_lowering *at, const hg_view *rows) {
    const hg_type type = hg_view_type(&at->in[DATA]);
    const hg_type wide = type == HG_F64 || type == HG_U64 ? type : hg_type_is_float(type) ? HG_F32 : HG_I64;
    hg_view sums, counts, updates, rests;
    HG_TRY(hg_emit_cast(at, &at->in[DATA], wide, &sums));
    HG_TRY(hg_emit_cast(at, &at->in[UPDATES], wide, &updates));
    HG_TRY(hg_emit_scatter(at, &sums, rows, &updates, HG_FN_ADD, &sums));
    HG_TRY(hg_new_filled(at, wide, 1, &at->in[DATA].shape, &counts));
    HG_TRY(hg_new_filled(at, wide, 1, &at->in[UPDATES].shape, &updates));
    HG_TRY(hg_emit_scatter(at, &counts, rows, &updates, HG_FN_ADD, &counts));
    if (wide == HG_U64) return hg_emit_integer_function(at, HG_FN_DIV, &sums, &counts, type, &at->out[0]);
    if (wide == HG_I64) {
        HG_TRY(hg_emit_binary(at, HG_FN_MOD, &sums, &counts, &rests));
        HG_TRY(hg_emit_binary(at, HG_FN_SUB, &sums, &rests, &sums));
    }
    HG_TRY(hg_emit_binary(at, HG_FN_DIV, &sums, &counts, &sums));
    return hg_emit_cast(at, &sums, type, &at->out[0]);
}

static hg_status scatter_to_rows(hg_lowering *at, const hg_view *rows) {
    static const char *const names[] = {"none", "add", "mul", "max", "min", "mean", NULL};
    static const hg_function functions[] = {HG_FN_IDENTITY, HG_FN_ADD, HG_FN_MUL, HG_FN_MAX, HG_FN_MIN};
    int reduction;
    HG_TRY(hg_read_choice(at, "reduction", names, 0, &reduction));
    HG_TRY(hg_check_same_type(at, &at->in[DATA], &at->in[UPDATES]));
    if (reduction == HG_COUNT(functions)) return scatter_mean(at, rows);
    return hg_emit_scatter(at, &at->in[DATA], rows, &at->in[UPDATES], functions[reduction], &at->out[0]);
}

/* The parameter is the shape of the axes that a tuple indexes. */
static hg_status find_tuples(const hg_step *step, const hg_host_range *range, hg_error *err) {
    hg_shape shape;
    memcpy(&shape, step->host.parameters, sizeof shape);
    const int64_t *tuples = step->in[0].data;
    for (int64_t update = range->first; update < range->end; update++) {
        int64_t row = 0, index;
        for (int axis = 0; axis < shape.rank; axis++) {
            HG_TRY(hg_resolve_index(tuples[update * shape.rank + axis], shape.dims[axis], &index, err));
            row = row * shape.dims[axis] + index;
        }
        ((int64_t *)step->out.data)[update] = row;
    }
    return HG_OK;
}

static hg_status lower_scatter_nd(hg_lowering *at) {
    const hg_shape *data = &at->in[DATA].shape, *indices = &at->in[INDICES].shape, *updates = &at->in[UPDATES].shape;
    HG_TRY(hg_check_rank(at, INDICES, 1, HG_MAX_RANK));
    const int lists = indices->rank - 1;
    const int64_t depth = indices->dims[lists], count = hg_shape_product(indices, 0, lists);
    bool fits = depth <= data->rank && updates->rank == lists + data->rank - depth;
    for (int axis = 0; fits && axis < updates->rank; axis++)
        fits = updates->dims[axis] == (axis < lists ? indices->dims[axis] : data->dims[axis - lists + depth]);
    if (!fits)
        return hg_fail(at->err, HG_INVALID, "indices of shape %s and updates of shape %s do not fit shape %s",
                       hg_shape_format(indices).text, hg_shape_format(updates).text, hg_shape_format(data).text);
    hg_shape indexed = *data;
    indexed.rank = (int)depth;
    hg_host_call call = {find_tuples, &indexed, sizeof indexed, count, .unit_cost = INDEX_COST * depth};
    hg_view rows;
    HG_TRY(hg_emit_indices(at, INDICES, &call.in[0]));
    HG_TRY(hg_emit_host(at, &call, HG_I64, &(hg_shape){1, {count}}, &rows));
    return scatter_to_rows(at, &rows);
}

typedef struct {
    hg_shape data, indices;
    int axis;
} element_places;

/* A unit is a row along the indices' last axis. */
static hg_status find_elements(const hg_step *step, const hg_host_range *range, hg_error *err) {
    element_places p;
    memcpy(&p, step->host.parameters, sizeof p);
    const int last = p.data.rank - 1;
    const int64_t width = p.indices.dims[last], stride = hg_shape_product(&p.data, p.axis + 1, p.data.rank);
    for (int64_t row = range->first; row < range->end; row++) {
        int64_t start = 0, index;
        for (int64_t axis = last - 1, rest = row, span = p.data.dims[last]; axis >= 0; span *= p.data.dims[axis--]) {
            if (axis != p.axis) start += rest % p.indices.dims[axis] * span;
            rest /= p.indices.dims[axis];
        }
        for (int64_t i = 0, at = row * width; i < width; i++, at++) {
            HG_TRY(hg_resolve_index(((const int64_t *)step->in[0].data)[at], p.data.dims[p.axis], &index, err));
            ((int64_t *)step->out.data)[at] = start + index * stride + (p.axis == last ? 0 : i);
        }
    }
    return HG_OK;
}

static hg_status lower_scatter_elements(hg_lowering *at) {
    element_places p = {.data = at->in[DATA].shape, .indices = at->in[INDICES].shape};
    const int rank = p.data.rank;
    HG_TRY(hg_resolve_axis(at, hg_node_int(at->node, "axis", 0), rank, &p.axis));
    HG_TRY(hg_check_rank(at, INDICES, rank, rank));
    HG_TRY(hg_check_has_shape(at, UPDATES, "updates", p.indices));
    for (int axis = 0; axis < rank; axis++)
        if (axis != p.axis && p.indices.dims[axis] > p.data.dims[axis])
            return hg_fail(at->err, HG_INVALID, "indices of shape %s reach past shape %s",
                           hg_shape_format(&p.indices).text, hg_shape_format(&p.data).text);
    hg_host_call call = {find_elements, &p, sizeof p, hg_shape_product(&p.indices, 0, rank - 1),
                         .unit_cost = INDEX_COST * (rank + p.indices.dims[rank - 1])};
    hg_view rows;
    HG_TRY(hg_emit_indices(at, INDICES, &call.in[0]));
    HG_TRY(hg_emit_host(at, &call, HG_I64, &p.indices, &rows));
    if (p.axis != 0 && p.indices.dims[0] == p.data.dims[0]) at->kept_rows = HG_ALL_INPUTS;
    return scatter_to_rows(at, &rows);
}

/* Some sequences of `length` rows for each of a batch, and `count` rows to be placed in each. */
typedef struct {
    int64_t sequences, length, count;
    bool is_circular;
} cache_places;

static hg_status find_in_cache(const hg_step *step, const hg_host_range *range, hg_error *err) {
    cache_places p;
    memcpy(&p, step->host.parameters, sizeof p);
    for (int64_t sequence = range->first; sequence < range->end; sequence++) {
        const int64_t first = step->in[0].data ? ((const int64_t *)step->in[0].data)[sequence / p.sequences] : 0;
        if (first < 0 || (!p.is_circular && first > p.length - p.count))
            return hg_fail(err, HG_INVALID, "%" PRId64 " rows from index %" PRId64 " do not fit a cache of %" PRId64,
                           p.count, first, p.length);
        for (int64_t i = 0; i < p.count; i++)
            ((int64_t *)step->out.data)[sequence * p.count + i] =
                sequence * p.length + (first % p.length + i) % p.length;
    }
    return HG_OK;
}

static hg_status lower_tensor_scatter(hg_lowering *at) {
    static const char *const modes[] = {"linear", "circular", NULL};
    const hg_view *cache = &at->in[0], *update = &at->in[1];
    hg_shape shape = cache->shape;
    int axis, mode;
    HG_TRY(hg_read_choice(at, "mode", modes, 0, &mode));
    HG_TRY(hg_resolve_axis(at, hg_node_int(at->node, "axis", -2), shape.rank, &axis));
    if (axis == 0) return hg_fail(at->err, HG_INVALID, "axis 0 is the batch's");
    HG_TRY(hg_check_same_type(at, cache, update));
    shape.dims[axis] = hg_min(update->shape.dims[axis], shape.dims[axis]);
    HG_TRY(hg_check_has_shape(at, 1, "update", shape));
    const cache_places p = {hg_shape_product(&shape, 1, axis), cache->shape.dims[axis], shape.dims[axis], mode == 1};
    hg_host_call call = {find_in_cache, &p, sizeof p, shape.dims[0] * p.sequences, .unit_cost = INDEX_COST * p.count};
    if (at->in[2].buffer) {
        HG_TRY(hg_check_has_shape(at, 2, "write_indices", (hg_shape){1, {shape.dims[0]}}));
        HG_TRY(hg_emit_indices(at, 2, &call.in[0]));
    }
    hg_view rows;
    HG_TRY(hg_emit_host(at, &call, HG_I64, &(hg_shape){2, {call.units, p.count}}, &rows));
    at->kept_rows = HG_ALL_INPUTS;
    return hg_emit_scatter(at, cache, &rows, update, HG_FN_IDENTITY, &at->out[0]);
}

typedef struct {
    int64_t batch, length;
    bool is_batch_first;
} reversal;

static hg_status find_reversed(const hg_step *step, const hg_host_range *range, hg_error *err) {
    reversal r;
    memcpy(&r, step->host.parameters, sizeof r);
    for (int64_t row = range->first; row < range->end; row++) {
        const int64_t used = ((const int64_t *)step->in[0].data)[row];
        const int64_t start = r.is_batch_first ? row * r.length : row, stride = r.is_batch_first ? 1 : r.batch;
        if (used < 0 || used > r.length)
            return hg_fail(err, HG_INVALID, "a sequence's length is %" PRId64 "; expected 0 to %" PRId64, used,
                           r.length);
        for (int64_t t = 0; t < r.length; t++)
            ((int64_t *)step->out.data)[start + t * stride] = start + (t < used ? used - 1 - t : t) * stride;
    }
    return HG_OK;
}

static hg_status lower_reverse_sequence(hg_lowering *at) {
    const hg_view *x = &at->in[0];
    const int64_t batch_axis = hg_node_int(at->node, "batch_axis", 1),
                  time_axis = hg_node_int(at->node, "time_axis", 0);
    HG_TRY(hg_check_rank(at, 0, 2, HG_MAX_RANK));
    if (!(batch_axis == 0 && time_axis == 1) && !(batch_axis == 1 && time_axis == 0))
        return hg_fail(at->err, HG_INVALID, "batch_axis and time_axis should be 0 and 1, in either order");
    const reversal r = {x->shape.dims[batch_axis], x->shape.dims[time_axis], batch_axis == 0};
    hg_host_call call = {find_reversed, &r, sizeof r, r.batch, .unit_cost = INDEX_COST * r.length};
    hg_view rows;
    HG_TRY(hg_check_has_shape(at, 1, "sequence_lens", (hg_shape){1, {r.batch}}));
    HG_TRY(hg_emit_indices(at, 1, &call.in[0]));
    HG_TRY(hg_emit_host(at, &call, HG_I64, &(hg_shape){2, {r.batch, r.length}}, &rows));
    at->kept_rows = r.is_batch_first ? HG_ALL_INPUTS : 0;
    return hg_emit_scatter(at, x, &rows, x, HG_FN_IDENTITY, &at->out[0]);
}

static const hg_op ops[] = {
    {"ScatterND", {3, 3}, lower_scatter_nd, .attributes = "reduction:s"},
    {"ScatterElements", {3, 3}, lower_scatter_elements, .attributes = "axis:i reduction:s"},
    {"Scatter", {3, 3}, lower_scatter_elements, .attributes = "axis:i"},
    {"TensorScatter", {2, 3}, lower_tensor_scatter, .attributes = "axis:i mode:s"},
    {"ReverseSequence", {2, 2}, lower_reverse_sequence, .attributes = "batch_axis:i time_axis:i"},
};

const hg_op_family hg_scatter_ops = {ops, HG_COUNT(ops), "indexing"};
