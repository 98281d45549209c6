#include "models/bind/trace.h"

#include <assert.h>
#include <string.h>

#include "gemm/reference.h"
#include "models/bind/chain.h"
#include "models/ops/control.h"
#include "models/ops/quantised/grid.h"
#include "models/port_check.h"

hg_status hg_trace_buffer(hg_trace *trace, hg_buffer buffer, const hg_shape *shape, hg_order order, hg_view *out,
                          hg_error *err) {
    buffer.elements = hg_shape_elements(shape);
    if (buffer.elements < 0)
        return hg_fail(err, HG_INVALID, "no tensor can have shape %s", hg_shape_format(shape).text);
    hg_buffer *added = hg_arena_bytes(&trace->arena, sizeof *added, err);
    if (!added) return HG_NO_MEMORY;
    *added = buffer;
    /* There is nothing left to learn about an empty tensor. */
    if (buffer.elements == 0) *added = (hg_buffer){.role = HG_BUFFER_KNOWN, .type = buffer.type, .data = added};
    *out = hg_view_dense(added, shape, order);
    return HG_OK;
}

bool hg_static_is_known(const hg_value *value) {
    return value->constant && value->constant->tensor.data &&
           (value->feeds_shapes || hg_shape_elements(&value->shape) <= HG_SMALL_ELEMENTS);
}

hg_status hg_trace_static(hg_trace *trace, hg_value_id id, hg_view *out, hg_error *err) {
    const hg_value *value = &trace->graph->values[id];
    hg_buffer buffer = {.role = HG_BUFFER_RESIDENT, .type = value->type, .source = id};
    if (hg_static_is_known(value))
        buffer = (hg_buffer){.role = HG_BUFFER_KNOWN, .type = value->type, .data = value->constant->tensor.data};
    return hg_trace_buffer(trace, buffer, &value->shape, hg_order_row_major(), out, err);
}

static const hg_view *view_of(const hg_traced *traced, int index) {
    return index < HG_STEP_INPUTS ? &traced->in[index] : &traced->out;
}

static hg_operand *operand_of(hg_step *step, int index) {
    return index < HG_STEP_INPUTS ? &step->in[index] : &step->out;
}

/* Gives a map its axes in the output's order, joining those that every operand steps through evenly. */
static void merge_axes(const hg_traced *traced, hg_step *step) {
    hg_order order = hg_view_order(&traced->out);
    hg_shape *shape = &step->map.shape;
    *shape = (hg_shape){.dims = {1}};
    for (int i = 0; i < traced->out.shape.rank; i++) {
        int axis = order.axes[i];
        int64_t dim = traced->out.shape.dims[axis];
        if (dim == 1) continue;
        bool joins = shape->rank > 0;
        for (int each = 0; joins && each <= HG_STEP_INPUTS; each++)
            joins = operand_of(step, each)->strides[shape->rank - 1] == view_of(traced, each)->strides[axis] * dim;
        if (!joins) shape->dims[shape->rank++] = 1;
        shape->dims[shape->rank - 1] *= dim;
        for (int each = 0; each <= HG_STEP_INPUTS; each++)
            operand_of(step, each)->strides[shape->rank - 1] = view_of(traced, each)->strides[axis];
    }
    if (shape->rank == 0) shape->rank = (int)(step->out.strides[0] = 1);
}

hg_step hg_traced_resolve(const hg_traced *traced, void *const *starts) {
    hg_step step = traced->step;
    step.name = traced->node->name;
    for (int i = 0; i <= HG_STEP_INPUTS; i++) {
        const hg_view *view = view_of(traced, i);
        if (!view->buffer) continue;
        hg_operand *operand = operand_of(&step, i);
        /* Other steps only move the small types. */
        const bool is_bytes = step.kind != HG_STEP_HOST && hg_type_is_small(hg_view_type(view));
        operand->type = is_bytes ? HG_U8 : hg_view_type(view);
        operand->data = starts ? (char *)starts[i] + view->offset * hg_type_bytes(operand->type) : (void *)view->buffer;
        if (step.kind != HG_STEP_MAP) memcpy(operand->strides, view->strides, sizeof operand->strides);
    }
    if (step.kind == HG_STEP_MAP) merge_axes(traced, &step);
    return step;
}

static bool is_exact(const hg_traced *traced) {
    static const bool is_approximate[HG_FN_COUNT] = {
        [HG_FN_GELU] = true,     [HG_FN_GELU_TANH] = true, [HG_FN_SILU] = true, [HG_FN_HARD_SWISH] = true,
        [HG_FN_SIGMOID] = true,  [HG_FN_TANH] = true,      [HG_FN_EXP] = true,  [HG_FN_LOG] = true,
        [HG_FN_ERF] = true,      [HG_FN_SIN] = true,       [HG_FN_COS] = true,  [HG_FN_POW] = true,
        [HG_FN_SOFTPLUS] = true, [HG_FN_ELU] = true,
    };
    const hg_step *step = &traced->step;
    if (step->kind == HG_STEP_HOST) return true;
    if (step->kind != HG_STEP_MAP) return step->kind == HG_STEP_GATHER || hg_view_type(&traced->in[0]) == HG_I64;
    for (int i = 0; i < step->map.link_count; i++)
        if (is_approximate[step->map.links[i].function]) return false;
    return true;
}

static bool can_fold(const hg_traced *traced, hg_folding folding) {
    if (traced->is_packed || (folding == HG_FOLD_EXACT && !is_exact(traced))) return false;
    if (traced->step.kind == HG_STEP_HOST && traced->step.host.varies) return false;
    for (int i = 0; i <= HG_STEP_INPUTS; i++) {
        const hg_view *view = view_of(traced, i);
        if (!view->buffer) continue;
        bool is_own = view->buffer->writer && view->buffer->writer->node == traced->node;
        if (!is_own && !hg_view_is_known(view)) return false;
        if (folding != HG_FOLD_ALL && (is_own ? view->buffer->elements : hg_view_elements(view)) > HG_SMALL_ELEMENTS)
            return false;
    }
    return true;
}

static hg_status compute(hg_trace *trace, const hg_traced *traced, hg_error *err) {
    hg_buffer *out = traced->out.buffer;
    if (!out->data) out->data = hg_arena_bytes(&trace->arena, out->elements * hg_type_bytes(out->type), err);
    if (!out->data) return HG_NO_MEMORY;
    out->role = HG_BUFFER_KNOWN;
    out->writer = NULL;
    void *starts[HG_STEP_INPUTS + 1] = {0};
    for (int i = 0; i <= HG_STEP_INPUTS; i++)
        if (view_of(traced, i)->buffer) starts[i] = view_of(traced, i)->buffer->data;
    hg_step step = hg_traced_resolve(traced, starts);
    if (step.kind == HG_STEP_HOST && step.host.thread_bytes > 0) {
        step.scratch = hg_arena_bytes(&trace->arena, step.host.thread_bytes, err);
        if (!step.scratch) return HG_NO_MEMORY;
    }
    return hg_reference_run(&step, NULL, err);
}

hg_status hg_trace_compute(hg_trace *trace, hg_traced *traced, hg_error *err) {
    *(traced->previous ? &traced->previous->next : &trace->first) = traced->next;
    *(traced->next ? &traced->next->previous : &trace->last) = traced->previous;
    return compute(trace, traced, err);
}

hg_status hg_trace_fold(hg_trace *trace, hg_traced *before, hg_folding folding, hg_error *err) {
    hg_traced **link = before ? &before->next : &trace->first;
    if (!*link) return HG_OK;
    for (const hg_traced *traced = *link; traced; traced = traced->next)
        if (!can_fold(traced, folding)) return HG_OK;
    for (const hg_traced *traced = *link; traced; traced = traced->next) HG_TRY(compute(trace, traced, err));
    trace->last->next = trace->spare;
    trace->spare = *link;
    *link = NULL;
    trace->last = before;
    return HG_OK;
}

/* An operator on reals sees one type alone. */
static hg_status widen_inputs(hg_lowering *at, hg_view *in) {
    const bool takes_f64 = at->node->op->flags & HG_OP_F64;
    const hg_type wide = takes_f64 && hg_view_type(&in[0]) == HG_F64 ? HG_F64 : HG_F32;
    for (size_t i = 0; i < (at->node->is_packed ? 1 : at->node->input_count); i++) {
        if (!in[i].buffer || hg_input_is_in(at->node->op->bind_inputs, i)) continue;
        hg_type type = hg_view_type(&in[i]);
        if (!hg_type_is_float(type) || (type == HG_F64 && !takes_f64))
            return hg_fail(at->err, HG_UNSUPPORTED, "input %zu is %s; expected %sFP32, FP16 or BF16", i,
                           hg_type_name(type), takes_f64 ? "FP64, " : "");
        hg_traced *before = at->trace->last;
        HG_TRY(hg_emit_cast(at, &in[i], wide, &in[i]));
        HG_TRY(hg_trace_fold(at->trace, before, HG_FOLD_EXACT, at->err));
    }
    return HG_OK;
}

static hg_status lower(hg_lowering *at, hg_view *in, hg_view *values) {
    const hg_node *node = at->node;
    for (size_t i = 0; i < node->input_count; i++) {
        if (node->inputs[i] == HG_NO_VALUE) continue;
        in[i] = values[node->inputs[i]];
        if (hg_input_is_in(node->op->bind_inputs, i) && !hg_view_is_known(&in[i]))
            return hg_fail(at->err, HG_UNSUPPORTED, "input %zu is not known before the run", i);
    }
    bool is_real = node->op->flags & HG_OP_REAL;
    assert(in[0].buffer || !is_real);
    hg_type type = is_real ? hg_view_type(&in[0]) : HG_F32;
    if (is_real) HG_TRY(widen_inputs(at, in));
    HG_TRY(node->is_packed ? hg_lower_packed_layer(at, &in[0]) : node->op->lower(at));
    for (size_t i = 0; i < node->output_count; i++) {
        if (node->outputs[i] == HG_NO_VALUE) continue;
        if (!at->out[i].buffer) return hg_fail(at->err, HG_UNSUPPORTED, "output %zu is not supported", i);
        HG_TRY(hg_check_shape(at, &at->out[i].shape));
        if (is_real && i == 0) HG_TRY(hg_emit_cast(at, &at->out[i], type, &at->out[i]));
        values[node->outputs[i]] = at->out[i];
    }
    return HG_OK;
}

hg_status hg_trace_node(hg_trace *trace, const hg_node *node, hg_folding folding, hg_view *values, uint32_t *kept_rows,
                        hg_error *err) {
    hg_view few[HG_OP_FIXED_INPUTS + 1] = {0}, *in = few;
    size_t input_count = hg_max(node->input_count, HG_OP_FIXED_INPUTS), count = input_count + node->output_count;
    if (count > HG_COUNT(few)) in = hg_arena_array(&trace->arena, count, sizeof *in, err);
    if (!in) return HG_NO_MEMORY;
    hg_lowering at = {.trace = trace, .node = node, .in = in, .out = in + input_count, .err = err};
    hg_traced *before = trace->last;
    hg_status status = lower(&at, in, values);
    if (status == HG_OK) status = hg_trace_fold(trace, before, folding, err);
    if (kept_rows) *kept_rows = at.kept_rows;
    return status == HG_OK ? HG_OK : hg_context(err, status, "node %s (%s)", node->name, node->operation);
}

static hg_status trace_inputs(hg_trace *trace, const hg_tensor *inputs, hg_error *err) {
    for (size_t i = 0; i < trace->graph->input_count; i++) {
        hg_value_id id = trace->graph->input_values[i];
        hg_buffer buffer = {.role = HG_BUFFER_INPUT, .type = inputs[i].type, .source = (int32_t)i};
        if (trace->graph->values[id].feeds_shapes)
            buffer = (hg_buffer){.role = HG_BUFFER_KNOWN, .type = inputs[i].type, .data = inputs[i].data};
        HG_TRY(hg_trace_buffer(trace, buffer, &inputs[i].shape, hg_order_row_major(), &trace->values[id], err));
    }
    for (size_t i = trace->graph->input_count; i < hg_input_count(trace->graph, trace->packing); i++) {
        hg_buffer buffer = {.role = HG_BUFFER_INPUT, .type = inputs[i].type, .source = (int32_t)i};
        hg_view *view = &trace->packed[i - trace->graph->input_count];
        HG_TRY(hg_trace_buffer(trace, buffer, &inputs[i].shape, hg_order_row_major(), view, err));
    }
    return HG_OK;
}

/* Static values get their views when they are first used. */
static hg_status ensure_view(hg_trace *trace, hg_value_id id, hg_error *err) {
    return id == HG_NO_VALUE || trace->values[id].buffer ? HG_OK : hg_trace_static(trace, id, &trace->values[id], err);
}

static hg_status choose_branch(hg_trace *trace, size_t *index, hg_error *err) {
    const hg_node *node = &trace->graph->nodes[*index];
    const hg_view *view = &trace->values[node->inputs[0]];
    bool is_true = false;
    const hg_status status =
        hg_view_is_known(view)
            ? hg_read_condition(&(hg_tensor){hg_view_type(view), view->shape, (void *)hg_view_address(view, 0)},
                                &is_true, err)
            : hg_fail(err, HG_UNSUPPORTED, "the condition is not known before the run");
    *index += is_true ? 1 : 1 + node->jump;
    return status == HG_OK ? HG_OK : hg_context(err, status, "node %s (If)", node->name);
}

hg_status hg_trace_advance(hg_trace *trace, size_t *index, hg_folding folding, hg_error *err) {
    const hg_node *node = &trace->graph->nodes[*index];
    for (size_t i = 0; i < node->input_count; i++)
        if (!hg_input_is_token(node, i)) HG_TRY(ensure_view(trace, node->inputs[i], err));
    const hg_control control = hg_node_control(node);
    if (control == HG_CONTROL_IF) return choose_branch(trace, index, err);
    if (control != HG_CONTROL_END && control != HG_CONTROL_CAPTURE) {
        uint32_t *kept_rows = trace->kept_rows ? &trace->kept_rows[*index] : NULL;
        ++*index;
        return hg_trace_node(trace, node, folding, trace->values, kept_rows, err);
    }
    const hg_node *last = hg_node_last_end(node);
    for (size_t i = 0; i < last->output_count; i++)
        if (hg_node_has_output(last, i))
            trace->values[last->outputs[i]] = trace->values[node->inputs[i + (control == HG_CONTROL_END)]];
    *index = last - trace->graph->nodes + 1;
    return HG_OK;
}

static hg_status trace_nodes(hg_trace *trace, hg_error *err) {
    const hg_graph *graph = trace->graph;
    for (size_t n = 0; n < graph->node_count;) {
        const hg_node *node = &graph->nodes[n];
        if (node->is_static) {
            n++;
            continue;
        }
        hg_folding folding = HG_FOLD_EXACT;
        for (size_t i = 0; i < node->output_count && !(node->op->flags & HG_OP_LAYER); i++)
            if (hg_node_has_output(node, i) && graph->values[node->outputs[i]].feeds_shapes) folding = HG_FOLD_ALL;
        HG_TRY(hg_trace_advance(trace, &n, folding, err));
    }
    return HG_OK;
}

hg_status hg_trace_fetch(hg_trace *trace, const char *name, hg_view *view, hg_error *err) {
    if (view->buffer->role != HG_BUFFER_COMPUTED || view->offset != 0 ||
        view->buffer->elements != hg_view_elements(view) || !hg_view_is_dense(view, hg_order_row_major())) {
        hg_node *copy = hg_arena_array(&trace->arena, 1, sizeof *copy, err);
        if (!copy) return HG_NO_MEMORY;
        *copy = (hg_node){.name = name, .layer = -1};
        hg_lowering at = {.trace = trace, .node = copy, .err = err};
        HG_TRY(hg_emit_copy(&at, view, hg_order_row_major(), view));
    }
    view->buffer->is_output = true;
    return HG_OK;
}

static hg_status trace_output(hg_trace *trace, size_t index, hg_view *out, hg_error *err) {
    const hg_port *port = &trace->graph->outputs[index];
    hg_value_id id = trace->graph->output_values[index];
    HG_TRY(ensure_view(trace, id, err));
    *out = trace->values[id];
    HG_TRY(hg_port_check_computed(port, hg_view_type(out), err));
    return hg_trace_fetch(trace, port->name, out, err);
}

hg_status hg_trace_graph(hg_trace *trace, const hg_tensor *inputs, hg_error *err) {
    const hg_graph *graph = trace->graph;
    trace->values = hg_arena_array(&trace->arena, graph->value_count, sizeof *trace->values, err);
    trace->kept_rows = hg_arena_array(&trace->arena, graph->node_count, sizeof *trace->kept_rows, err);
    const size_t tap_count = trace->packing ? trace->packing->tap_count : 0;
    trace->outputs = hg_arena_array(&trace->arena, tap_count + graph->output_count, sizeof *trace->outputs, err);
    if (!trace->values || !trace->kept_rows || !trace->outputs) return HG_NO_MEMORY;
    HG_TRY(trace_inputs(trace, inputs, err));
    HG_TRY(trace_nodes(trace, err));
    const size_t count = trace->packing ? trace->packed[HG_PACKED_PICKS].shape.dims[0] > 0 : graph->output_count;
    trace->output_count = tap_count + count;
    for (size_t i = 0; i < count; i++) HG_TRY(trace_output(trace, i, &trace->outputs[tap_count + i], err));
    return HG_OK;
}
