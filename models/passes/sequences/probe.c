#include "models/passes/sequences/probe.h"

#include "gemm/reference.h"

/* Models keep the first few ids for padding and the like, and may treat them apart. */
enum { FIRST_ID = 5, ID_COUNT = 3 };

static hg_status make_inputs(hg_probe *probe, hg_error *err) {
    hg_arena *arena = &probe->trace.arena;
    int32_t *tokens = hg_arena_array(arena, probe->count, sizeof *tokens, err);
    uint8_t *type_ids = hg_arena_array(arena, probe->count, sizeof *type_ids, err);
    if (!tokens || !type_ids) return HG_NO_MEMORY;
    for (int64_t i = 0; i < probe->count; i++) {
        tokens[i] = FIRST_ID + (int32_t)((probe->past + i) % ID_COUNT);
        type_ids[i] = (probe->past + i) % 2;
    }
    hg_token_run run = {tokens, type_ids, probe->past, probe->count};
    return hg_token_inputs(probe->graph, probe->ports, &run, arena, &probe->inputs, err);
}

hg_status hg_probe_init(hg_probe *probe, const hg_graph *graph, const hg_token_ports *ports, int64_t past,
                        int64_t count, hg_error *err) {
    *probe = (hg_probe){graph, ports, past, count, .trace = {.graph = graph, .arena.budget = graph->arena.budget}};
    HG_TRY(hg_statics_init(&probe->elements, graph, err));
    HG_TRY(make_inputs(probe, err));
    for (size_t i = 0; i < graph->input_count; i++)
        if (!probe->inputs[i].data && graph->values[graph->input_values[i]].feeds_shapes)
            return hg_fail(err, HG_UNSUPPORTED, "a shape depends on the elements of %s", graph->inputs[i].name);
    HG_TRY(hg_trace_graph(&probe->trace, probe->inputs, err));
    hg_view *views = probe->elements.views;
    for (size_t id = 0; id < graph->value_count; id++)
        if (probe->trace.values[id].buffer && hg_view_is_known(&probe->trace.values[id]))
            views[id] = probe->trace.values[id];
    for (size_t i = 0; i < graph->input_count; i++) {
        const hg_tensor *input = &probe->inputs[i];
        hg_value_id id = graph->input_values[i];
        hg_buffer buffer = {.role = HG_BUFFER_KNOWN, .type = input->type, .data = input->data};
        views[id] = probe->trace.values[id];
        if (input->data)
            HG_TRY(hg_trace_buffer(&probe->trace, buffer, &input->shape, hg_order_row_major(), &views[id], err));
    }
    return HG_OK;
}

void hg_probe_fini(hg_probe *probe) {
    hg_statics_fini(&probe->elements);
    hg_arena_fini(&probe->trace.arena);
}

hg_status hg_probe_view(hg_probe *probe, hg_value_id id, hg_view *out, hg_error *err) {
    HG_TRY(hg_statics_view(&probe->elements, id, out, err));
    if (hg_view_is_known(out)) return HG_OK;
    return hg_fail(err, HG_UNSUPPORTED, "%s cannot be worked out at load", probe->graph->values[id].name);
}

hg_status hg_probe_fill(hg_probe *probe, hg_value_id id, hg_probe_filler *fill, const void *context, hg_error *err) {
    const hg_view *traced = hg_probe_traced(probe, id);
    const int64_t count = hg_view_elements(traced);
    hg_buffer buffer = {.role = HG_BUFFER_KNOWN, .type = hg_view_type(traced)};
    buffer.data = hg_arena_bytes(&probe->trace.arena, count * hg_type_bytes(buffer.type), err);
    if (!buffer.data) return HG_NO_MEMORY;
    const hg_operand items = {.data = buffer.data, .type = buffer.type};
    for (int64_t i = 0; i < count; i++) hg_reference_set_real(&items, i, fill(context, i));
    return hg_trace_buffer(&probe->trace, buffer, &traced->shape, hg_order_row_major(), &probe->elements.views[id],
                           err);
}

float hg_probe_noise(int64_t source, int64_t index) {
    uint64_t bits = (uint64_t)source << 40 ^ (uint64_t)index;
    for (int round = 0; round < 2; round++) bits = (bits ^ bits >> 29) * UINT64_C(0x9e3779b97f4a7c15) + 1;
    return (float)(bits >> 53) / 1024 - 1;
}
