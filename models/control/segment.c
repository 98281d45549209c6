/* Held values enter a trace as run-time inputs, and their elements are looked at only when a node demands them. So a
 * segment is bound again only for a change in what it really depended on. */
#include "models/control/segment.h"

#include "base/mix.h"
#include "models/bind/fuse_steps.h"
#include "models/control/course.h"
#include "models/ops/control.h"
#include "models/passes/editor.h"

enum { MOST_SIZES = 2 * HG_MAX_RANK, MOST_DERIVING_STEPS = 64, MOST_KEPT_BYTES = 4096 };

typedef struct {
    hg_segment *segment;
    const hg_held *held;
    const hg_segment_tables *tables;
    hg_trace *trace;
    const hg_graph *graph;
    size_t defined_count;
    hg_error *err;
} tracer;

/* NULL unless the buffer stands for a held value. */
static const hg_held *held_of(const tracer *t, const hg_buffer *buffer) {
    const bool is_need =
        (size_t)buffer->source < t->segment->need_count && t->tables->buffers[buffer->source] == buffer;
    return is_need ? &t->held[t->tables->needed[buffer->source]] : NULL;
}

/* One that is no tensor has a scalar's view, which no step may read. */
static hg_status add_need(tracer *t, hg_value_id id) {
    const hg_held *held = &t->held[id];
    const size_t index = t->segment->need_count;
    const hg_buffer buffer = {.role = HG_BUFFER_INPUT, .type = held->tensor.type, .source = (int32_t)index};
    hg_view *view = &t->tables->views[id];
    HG_TRY(hg_trace_buffer(t->trace, buffer, held->kind == HG_HELD_TENSOR ? &held->tensor.shape : &(hg_shape){0},
                           hg_order_row_major(), view, t->err));
    t->tables->needed[index] = id;
    t->tables->buffers[t->segment->need_count++] = view->buffer;
    return HG_OK;
}

static hg_status bring_inputs(tracer *t, const hg_node *node) {
    for (size_t i = 0; i < node->input_count; i++) {
        const hg_value_id id = node->inputs[i];
        if (id == HG_NO_VALUE || hg_input_is_token(node, i)) continue;
        hg_view *view = &t->tables->views[id];
        if (!view->buffer && t->graph->values[id].is_static) {
            t->tables->defined[t->defined_count++] = id;
            HG_TRY(hg_trace_static(t->trace, id, view, t->err));
        }
        if (!view->buffer) HG_TRY(add_need(t, id));
        const hg_held *held = held_of(t, view->buffer);
        const bool takes_any =
            node->op->flags & HG_OP_CONTROL ? hg_node_control(node) != HG_CONTROL_IF : hg_node_is(node, "Identity");
        if (held && !takes_any && hg_held_expect(held, HG_HELD_TENSOR, "an input", t->err) != HG_OK)
            return hg_context(t->err, HG_INVALID, "node %s (%s)", node->name, node->operation);
    }
    return HG_OK;
}

/* Whether an input holds a few integers that will probably come again, as sizes do, and a loop's counter does not. */
static bool holds_sizes(const tracer *t, const hg_buffer *input, size_t n) {
    const int32_t loop = t->graph->course->loops[n];
    const int32_t producer = t->graph->values[t->tables->needed[input->source]].producer;
    const bool varies =
        loop >= 0 && producer >= loop && hg_node_control(&t->graph->nodes[producer]) != HG_CONTROL_CAPTURE;
    return !varies && !hg_type_is_float(input->type) && input->elements <= MOST_SIZES;
}

/* Whether a few small steps make the buffer from sizes. */
static bool follows_from_sizes(const tracer *t, const hg_buffer *buffer, size_t n, int *steps_left) {
    if (!buffer || buffer->role == HG_BUFFER_KNOWN) return true;
    if (buffer->role == HG_BUFFER_INPUT) return holds_sizes(t, buffer, n);
    if (buffer->role != HG_BUFFER_COMPUTED || buffer->elements > MOST_SIZES) return false;
    const hg_traced *step = buffer->writer;
    for (int found = 0; found < buffer->writer_count; step = step->previous) {
        if (--*steps_left < 0 || step->node->op->flags & (HG_OP_LAYER | HG_OP_RANDOM)) return false;
        if (step->out.buffer != buffer) continue;
        found++;
        for (const hg_view *in = step->in; in < step->in + HG_STEP_INPUTS; in++)
            if ((in->buffer && hg_view_elements(in) > HG_SMALL_ELEMENTS) ||
                !follows_from_sizes(t, in->buffer, n, steps_left))
                return false;
    }
    return buffer->writer_count > 0;
}

static hg_status make_known(tracer *t, hg_buffer *buffer) {
    if (!buffer || buffer->role == HG_BUFFER_KNOWN) return HG_OK;
    if (buffer->role == HG_BUFFER_INPUT) {
        buffer->role = HG_BUFFER_KNOWN;
        buffer->data = held_of(t, buffer)->tensor.data;
        return HG_OK;
    }
    hg_traced *step = buffer->writer;
    for (int found = step->out.buffer == buffer; found < buffer->writer_count; found += step->out.buffer == buffer)
        step = step->previous;
    for (; buffer->writer_count > 0; step = step->next) {
        if (step->out.buffer != buffer) continue;
        for (int i = 0; i < HG_STEP_INPUTS; i++) HG_TRY(make_known(t, step->in[i].buffer));
        buffer->writer_count--;
        const hg_status status = hg_trace_compute(t->trace, step, t->err);
        if (status != HG_OK) return hg_context(t->err, status, "node %s (%s)", step->node->name, step->node->operation);
    }
    return HG_OK;
}

typedef enum {
    GO_ON,
    END_AFTER,  /* the node depends on data, which nothing else should be bound by */
    END_BEFORE, /* the segment must run first */
} verdict;

static verdict judge_demand(const tracer *t, size_t n, const hg_view *view) {
    const hg_buffer *buffer = view->buffer;
    if (hg_view_is_known(view)) return GO_ON;
    const bool is_whole_input = buffer->role == HG_BUFFER_INPUT && hg_view_elements(view) >= buffer->elements;
    /* A condition has two values, however many its sources have. */
    if (hg_node_control(&t->graph->nodes[n]) == HG_CONTROL_IF) return is_whole_input ? GO_ON : END_BEFORE;
    if (follows_from_sizes(t, buffer, n, &(int){MOST_DERIVING_STEPS})) return GO_ON;
    return is_whole_input && !t->trace->first ? END_AFTER : END_BEFORE;
}

static hg_status trace_node(tracer *t, size_t *n, verdict *out) {
    const hg_node *node = &t->graph->nodes[*n];
    hg_view *views = t->tables->views;
    *out = hg_node_is_walked(t->graph, node) ? END_BEFORE : GO_ON;
    if (*out == END_BEFORE) return HG_OK;
    HG_TRY(bring_inputs(t, node));
    for (size_t i = 0; i < node->input_count; i++)
        if (node->inputs[i] != HG_NO_VALUE && hg_input_is_in(node->op->bind_inputs, i))
            *out = (verdict)hg_max(*out, judge_demand(t, *n, &views[node->inputs[i]]));
    if (*out == END_BEFORE) return HG_OK;
    for (size_t i = 0; i < node->input_count; i++)
        if (node->inputs[i] != HG_NO_VALUE && hg_input_is_in(node->op->bind_inputs, i))
            HG_TRY(make_known(t, views[node->inputs[i]].buffer));
    const hg_node *writer = hg_node_control(node) == HG_CONTROL_END ? hg_node_last_end(node) : node;
    for (size_t i = 0; i < writer->output_count; i++)
        if (hg_node_has_output(writer, i)) t->tables->defined[t->defined_count++] = writer->outputs[i];
    return hg_trace_advance(t->trace, n, HG_FOLD_EXACT, t->err);
}

static hg_status keep_elements(tracer *t, hg_tensor *tensor, const void *elements) {
    const size_t bytes = hg_tensor_bytes(tensor);
    tensor->data = hg_arena_bytes(&t->segment->arena, bytes, t->err);
    if (!tensor->data) return HG_NO_MEMORY;
    if (bytes && elements) memcpy(tensor->data, elements, bytes);
    return HG_OK;
}

static hg_status list_needs(tracer *t) {
    hg_segment *segment = t->segment;
    segment->needs = hg_arena_array(&segment->arena, segment->need_count, sizeof *segment->needs, t->err);
    if (!segment->needs) return HG_NO_MEMORY;
    for (size_t i = 0; i < segment->need_count; i++) {
        const hg_held *held = &t->held[t->tables->needed[i]];
        hg_need *need = &segment->needs[i];
        *need = (hg_need){t->tables->needed[i], held->kind, {held->tensor.type, held->tensor.shape, NULL}};
        if (t->tables->buffers[i]->role != HG_BUFFER_KNOWN || t->tables->buffers[i]->elements == 0) continue;
        segment->is_fleeting |= hg_tensor_bytes(&need->tensor) > MOST_KEPT_BYTES;
        if (!segment->is_fleeting) HG_TRY(keep_elements(t, &need->tensor, held->tensor.data));
    }
    return HG_OK;
}

static hg_status describe_gift(tracer *t, hg_value_id id, hg_gift *gift) {
    hg_view view = t->tables->views[id];
    *gift = (hg_gift){id, HG_GIFT_COMPUTED, .tensor = {hg_view_type(&view), view.shape, NULL}};
    const bool is_dense = hg_view_is_dense(&view, hg_order_row_major()), is_empty = hg_view_elements(&view) == 0;
    if (!is_empty && is_dense && held_of(t, view.buffer)) {
        gift->kind = HG_GIFT_SHARED;
        gift->source = view.buffer->source;
        gift->offset = view.offset * hg_type_bytes(gift->tensor.type);
        return HG_OK;
    }
    if (is_empty || (is_dense && hg_view_is_known(&view))) {
        gift->kind = HG_GIFT_KNOWN;
        return keep_elements(t, &gift->tensor, is_empty ? NULL : hg_view_address(&view, 0));
    }
    HG_TRY(hg_trace_fetch(t->trace, t->graph->values[id].name, &view, t->err));
    gift->source = t->trace->output_count++;
    t->trace->outputs[gift->source] = view;
    return HG_OK;
}

static bool is_gift(const tracer *t, hg_value_id id) {
    return t->tables->views[id].buffer && !t->graph->values[id].is_static &&
           (size_t)t->graph->course->last_uses[id] >= t->segment->end;
}

static hg_status list_gifts(tracer *t) {
    hg_segment *segment = t->segment;
    const hg_value_id *defined = t->tables->defined;
    size_t count = 0;
    for (size_t i = 0; i < t->defined_count; i++) count += is_gift(t, defined[i]);
    segment->gifts = hg_arena_array(&segment->arena, count, sizeof *segment->gifts, t->err);
    t->trace->outputs = hg_arena_array(&t->trace->arena, count, sizeof *t->trace->outputs, t->err);
    if (!segment->gifts || !t->trace->outputs) return HG_NO_MEMORY;
    for (size_t i = 0; i < t->defined_count; i++)
        if (is_gift(t, defined[i])) HG_TRY(describe_gift(t, defined[i], &segment->gifts[segment->gift_count++]));
    return HG_OK;
}

static hg_status trace_segment(tracer *t) {
    hg_segment *segment = t->segment;
    segment->end = segment->start;
    for (verdict last = GO_ON; last == GO_ON && segment->end < t->graph->node_count;)
        HG_TRY(trace_node(t, &segment->end, &last));
    HG_TRY(list_needs(t));
    HG_TRY(list_gifts(t));
    hg_trace_fuse(t->trace);
    segment->route = segment->start;
    for (const hg_traced *step = t->trace->first; step; step = step->next)
        if (!step->is_dead)
            segment->route = hg_mix_bits(segment->route + (uintptr_t)step->node->name + step->step.kind);
    return HG_OK;
}

hg_status hg_segment_trace(hg_segment *segment, const hg_held *held, const hg_segment_tables *tables, hg_trace *trace,
                           hg_error *err) {
    tracer t = {segment, held, tables, trace, trace->graph, .err = err};
    trace->values = tables->views;
    const hg_status status = trace_segment(&t);
    for (size_t i = 0; i < segment->need_count; i++) tables->views[tables->needed[i]].buffer = NULL;
    for (size_t i = 0; i < t.defined_count; i++) tables->views[tables->defined[i]].buffer = NULL;
    return status;
}

bool hg_segment_fits(const hg_segment *segment, const hg_held *held) {
    for (const hg_need *need = segment->needs; need < segment->needs + segment->need_count; need++) {
        const hg_tensor *tensor = &held[need->id].tensor;
        if (held[need->id].kind != need->kind) return false;
        if (need->kind != HG_HELD_TENSOR) continue;
        if (tensor->type != need->tensor.type || !hg_shape_equal(&tensor->shape, &need->tensor.shape)) return false;
        if (need->tensor.data && memcmp(tensor->data, need->tensor.data, hg_tensor_bytes(tensor)) != 0) return false;
    }
    return true;
}
