#include "models/passes/statics.h"

#include <assert.h>

#include "models/bind/chain.h"

hg_status hg_statics_init(hg_statics *statics, const hg_graph *graph, hg_error *err) {
    hg_arena empty = {.budget = graph->arena.budget};
    *statics = (hg_statics){.trace = {.graph = graph, .arena = empty}, .tables = empty};
    statics->views = hg_arena_array(&statics->tables, graph->value_count, sizeof *statics->views, err);
    statics->stack = hg_arena_array(&statics->tables, graph->value_count, sizeof *statics->stack, err);
    statics->done = hg_arena_array(&statics->tables, graph->value_count, sizeof *statics->done, err);
    return statics->views && statics->stack && statics->done ? HG_OK : HG_NO_MEMORY;
}

void hg_statics_fini(hg_statics *statics) {
    hg_arena_fini(&statics->trace.arena);
    hg_arena_fini(&statics->tables);
}

void hg_statics_clear(hg_statics *statics) {
    while (statics->done_count > 0) statics->views[statics->done[--statics->done_count]].buffer = NULL;
    hg_arena_fini(&statics->trace.arena);
    statics->trace = (hg_trace){.graph = statics->trace.graph, .arena = statics->trace.arena};
}

static hg_status read_constant(hg_statics *statics, hg_value_id id, hg_error *err) {
    const hg_constant *constant = statics->trace.graph->values[id].constant;
    hg_buffer buffer = {.role = HG_BUFFER_KNOWN, .type = constant->tensor.type, .data = constant->tensor.data};
    if (!buffer.data) {
        size_t bytes = hg_tensor_bytes(&constant->tensor);
        buffer.data = hg_arena_bytes(&statics->trace.arena, bytes, err);
        if (!buffer.data) return HG_NO_MEMORY;
        HG_TRY(hg_constant_read(constant, buffer.data, err));
    }
    statics->done[statics->done_count++] = id;
    return hg_trace_buffer(&statics->trace, buffer, &constant->tensor.shape, hg_order_row_major(), &statics->views[id],
                           err);
}

static hg_status compute_node(hg_statics *statics, const hg_node *node, hg_error *err) {
    for (size_t i = 0; i < node->output_count; i++)
        if (hg_node_has_output(node, i) && !statics->views[node->outputs[i]].buffer)
            statics->done[statics->done_count++] = node->outputs[i];
    return hg_trace_node(&statics->trace, node, HG_FOLD_ALL, statics->views, NULL, err);
}

static hg_value_id missing_input(const hg_statics *statics, const hg_node *node) {
    for (size_t i = 0; i < node->input_count; i++)
        if (node->inputs[i] != HG_NO_VALUE && !statics->views[node->inputs[i]].buffer) return node->inputs[i];
    return HG_NO_VALUE;
}

hg_status hg_statics_view(hg_statics *statics, hg_value_id id, hg_view *out, hg_error *err) {
    const hg_graph *graph = statics->trace.graph;
    statics->stack[0] = id;
    for (size_t depth = !statics->views[id].buffer; depth > 0;) {
        const hg_value *value = &graph->values[statics->stack[depth - 1]];
        hg_value_id missing = value->constant ? HG_NO_VALUE : missing_input(statics, &graph->nodes[value->producer]);
        if (missing != HG_NO_VALUE) {
            statics->stack[depth++] = missing;
            continue;
        }
        depth--;
        HG_TRY(value->constant ? read_constant(statics, statics->stack[depth], err)
                               : compute_node(statics, &graph->nodes[value->producer], err));
    }
    *out = statics->views[id];
    return HG_OK;
}

hg_status hg_statics_tensor(hg_statics *statics, hg_value_id id, hg_type type, hg_tensor *out, hg_error *err) {
    hg_view view;
    HG_TRY(hg_statics_view(statics, id, &view, err));
    return hg_known_tensor(&statics->trace, &view, type, out, err);
}

hg_status hg_known_tensor(hg_trace *trace, const hg_view *view, hg_type type, hg_tensor *out, hg_error *err) {
    static const hg_node copying = {.name = "a copy of weights"};
    hg_lowering at = {.trace = trace, .node = &copying, .err = err};
    hg_traced *before = trace->last;
    hg_view dense;
    HG_TRY(hg_emit_cast(&at, view, type, &dense));
    HG_TRY(hg_emit_dense(&at, &dense, hg_order_row_major(), &dense));
    HG_TRY(hg_trace_fold(trace, before, HG_FOLD_ALL, err));
    assert(hg_view_is_known(&dense));
    *out = (hg_tensor){type, dense.shape, (void *)hg_view_address(&dense, 0)};
    return HG_OK;
}
