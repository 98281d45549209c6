/* It works from the last step back. A step that then computes fewer rows reads fewer, which may spare the one before.
 */
#include "models/bind/unread_rows.h"

/* Readers are sought only so many steps after the writer, which keeps the pass linear. */
enum { FARTHEST_READER = 64 };
/* The CPU takes fewer in f32. Whether rows are left out can depend on the batch, so it must not change a precision. */
enum { FEWEST_QUERIES = 5 };

/* The elements from `first` up to `end` in each `period` of a buffer. */
typedef struct {
    int64_t period, first, end;
} footprint;

/* Every `step`th index of an axis. */
typedef struct {
    int64_t first, count, step;
} selection;

static footprint footprint_of(const hg_view *view) {
    const hg_order order = hg_view_order(view);
    footprint read = {view->buffer->elements, view->offset, view->offset + 1};
    for (int i = 0; i < view->shape.rank; i++) {
        const int64_t dim = view->shape.dims[order.axes[i]], stride = view->strides[order.axes[i]];
        if (dim > 1 && stride * dim == read.period)
            read.period = stride;
        else
            *(stride < 0 ? &read.first : &read.end) += (dim - 1) * stride;
    }
    return read;
}

/* False unless all who read what the step writes do so with one period. */
static bool find_footprint(const hg_traced *writer, footprint *out) {
    const hg_buffer *buffer = writer->out.buffer;
    const hg_traced *reader = writer->next;
    int found = 0;
    for (int i = 0; i < FARTHEST_READER && reader && found < buffer->reader_count; i++, reader = reader->next) {
        for (const hg_view *in = reader->in; in < reader->in + HG_STEP_INPUTS && !reader->is_dead; in++) {
            if (in->buffer != buffer) continue;
            const footprint read = footprint_of(in);
            if (found++ == 0) *out = read;
            if (read.period != out->period || read.first < 0 || read.end > read.period) return false;
            *out = (footprint){read.period, hg_min(read.first, out->first), hg_max(read.end, out->end)};
        }
    }
    return found > 0 && found == buffer->reader_count;
}

/* Whether the footprint lies within one index of the axis in each period, of several. `whole` is all of its buffer. */
static bool select_along(const hg_view *whole, int axis, footprint read, selection *out) {
    const int64_t dim = whole->shape.dims[axis], stride = whole->strides[axis];
    if (dim == 1 || stride <= 0 || read.period % stride != 0 || read.first / stride != (read.end - 1) / stride)
        return false;
    const int64_t step = read.period / stride;
    *out = (selection){read.first / stride, dim / step, step};
    return step > 1 && dim % step == 0;
}

static void narrow(hg_view *view, int axis, selection kept) {
    if (view->buffer) *view = hg_view_slice(view, axis, kept.first, kept.count, kept.step);
}

static void narrow_layer(hg_traced *layer, footprint read) {
    enum { ROWS = 2 };
    const bool is_gemm = layer->step.kind == HG_STEP_GEMM;
    const hg_gemm_step *gemm = &layer->step.gemm;
    selection kept;
    /* A dynamic grid spans all the rows. */
    if (is_gemm && (!layer->is_packed || gemm->is_windowed || gemm->input_grid.is_dynamic)) return;
    if (!select_along(&layer->out, ROWS, read, &kept)) return;
    if (!is_gemm && kept.count < FEWEST_QUERIES) {
        const int64_t spare = layer->step.attention.queries - FEWEST_QUERIES;
        if (kept.count > 1 || spare <= 0) return;
        kept = (selection){hg_min(kept.first, spare), FEWEST_QUERIES, 1};
    }
    *(is_gemm ? &layer->step.gemm.m : &layer->step.attention.queries) = kept.count;
    narrow(&layer->in[0], ROWS, kept);
    narrow(&layer->in[is_gemm ? HG_GEMM_RESIDUAL : HG_ATTENTION_MASK], ROWS, kept);
    narrow(&layer->out, ROWS, kept);
}

static void narrow_map(hg_traced *map, footprint read) {
    selection kept;
    for (int axis = 0; axis < map->out.shape.rank; axis++) {
        if (!select_along(&map->out, axis, read, &kept)) continue;
        for (int i = 0; i < HG_STEP_INPUTS; i++) narrow(&map->in[i], axis, kept);
        narrow(&map->out, axis, kept);
        return;
    }
}

static void insert_copy(hg_trace *trace, hg_traced *copy, hg_traced *previous, hg_traced *next, const hg_node *node) {
    copy->step = (hg_step){.kind = HG_STEP_MAP, .map.domain = HG_F32};
    copy->node = node, copy->previous = previous, copy->next = next;
    *(previous ? &previous->next : &trace->first) = *(next ? &next->previous : &trace->last) = copy;
    copy->out.buffer->writer = copy;
}

/* A norm has no strides, so its rows are copied together first, and back to their places afterwards. */
static hg_status narrow_norm(hg_trace *trace, hg_traced *norm, footprint read, hg_error *err) {
    hg_lanes *lanes = &norm->step.norm.lanes;
    const hg_shape shape = {2, {lanes->outer, lanes->length}};
    hg_view from = hg_view_dense(norm->in[HG_NORM_X].buffer, &shape, hg_order_row_major());
    hg_view to = hg_view_dense(norm->out.buffer, &shape, hg_order_row_major());
    selection kept;
    if (lanes->inner > 1 || !select_along(&to, 0, read, &kept)) return HG_OK;
    from.offset = norm->in[HG_NORM_X].offset;
    narrow(&from, 0, kept);
    narrow(&to, 0, kept);
    hg_traced *copies = hg_arena_array(&trace->arena, 2, sizeof *copies, err);
    if (!copies) return HG_NO_MEMORY;
    const hg_buffer own = {HG_BUFFER_COMPUTED, HG_F32, .writer = norm, .writer_count = 1, .reader_count = 1};
    HG_TRY(hg_trace_buffer(trace, own, &to.shape, hg_order_row_major(), &norm->in[HG_NORM_X], err));
    HG_TRY(hg_trace_buffer(trace, own, &to.shape, hg_order_row_major(), &norm->out, err));
    lanes->outer = kept.count;
    copies[0].in[0] = from, copies[0].out = norm->in[HG_NORM_X];
    copies[1].in[0] = norm->out, copies[1].out = to;
    insert_copy(trace, &copies[0], norm->previous, norm, norm->node);
    insert_copy(trace, &copies[1], norm, norm->next, norm->node);
    return HG_OK;
}

hg_status hg_trace_skip_unread_rows(hg_trace *trace, hg_error *err) {
    for (hg_traced *traced = trace->last; traced; traced = traced->previous) {
        const hg_buffer *out = traced->out.buffer;
        const hg_step_kind kind = traced->step.kind;
        footprint read;
        if (traced->is_dead || out->is_output || out->writer_count != 1 ||
            hg_view_elements(&traced->out) != out->elements || !find_footprint(traced, &read))
            continue;
        if (kind == HG_STEP_GEMM || kind == HG_STEP_ATTENTION) narrow_layer(traced, read);
        if (kind == HG_STEP_MAP) narrow_map(traced, read);
        if (kind == HG_STEP_NORM) HG_TRY(narrow_norm(trace, traced, read, err));
    }
    return HG_OK;
}
