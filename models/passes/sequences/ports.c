#include "models/passes/sequences/ports.h"

#include <string.h>

#include "gemm/reference.h"
#include "models/ops/sequence.h"

static const char *after(const char *text, const char *prefix) {
    return text && strncmp(text, prefix, strlen(prefix)) == 0 ? text + strlen(prefix) : NULL;
}

/* ".0.key" of "past_key_values.0.key" or "present.0.key", or NULL if the name does not start with `word`. */
static const char *cache_name(const char *name, const char *word) {
    const char *rest = after(name, word), *shorter = after(rest, "_key_values");
    return shorter ? shorter : rest;
}

/* The search goes round from `first`, since presents come in the order of their pasts. */
static int find_present(const hg_graph *graph, const hg_port *past, size_t first) {
    for (size_t i = 0; i < graph->output_count; i++) {
        size_t index = (first + i) % graph->output_count;
        const char *name = cache_name(graph->outputs[index].name, "present");
        if (name && strcmp(name, cache_name(past->name, "past")) == 0 && graph->outputs[index].type == past->type)
            return (int)index;
    }
    return -1;
}

static bool is_named(const hg_port *port, int axis, const char *word) {
    return port->dim_names[axis] && strstr(port->dim_names[axis], word);
}

/* The free axis that is named for the sequence, or else the last one that is not the batch's. */
static int find_token_axis(const hg_port *past) {
    int found = -1;
    for (int axis = 1; axis < past->shape.rank; axis++)
        if (past->shape.dims[axis] < 0 && (found < 0 || !is_named(past, found, "seq"))) found = axis;
    return found;
}

/* As in "kv_cache_dim" or "batch_size x num_heads". */
static bool has_hidden_size(const hg_port *past, int axis, int token_axis) {
    return past->shape.dims[axis] < 0 && axis != token_axis &&
           (is_named(past, axis, "dim") || is_named(past, axis, "head"));
}

static bool find_role(const hg_port *port, hg_port_role *out) {
    static const char *const names[] = {[HG_PORT_TOKENS] = HG_INPUT_TOKENS,
                                        [HG_PORT_MASK] = HG_INPUT_MASK,
                                        [HG_PORT_TYPES] = HG_INPUT_TYPES,
                                        [HG_PORT_POSITIONS] = "position_ids"};
    const int64_t *dims = port->shape.dims;
    for (*out = 0; *out < HG_COUNT(names); ++*out)
        if (strcmp(port->name, names[*out]) == 0)
            return !port->has_shape || (port->shape.rank == 2 && dims[0] <= 1 && dims[1] <= 1);
    *out = HG_PORT_PAST;
    return port->has_shape && cache_name(port->name, "past");
}

hg_status hg_token_ports_find(const hg_graph *graph, hg_arena *arena, hg_token_ports *out, hg_error *err) {
    *out = (hg_token_ports){0};
    const hg_port *tokens = NULL;
    hg_port_role role;
    for (const hg_port *port = graph->inputs; port < graph->inputs + graph->input_count; port++) {
        if (!find_role(port, &role)) return HG_OK;
        if (role == HG_PORT_TOKENS) tokens = port;
    }
    if (!tokens || (tokens->type != HG_I64 && tokens->type != HG_I32)) return HG_OK;
    out->inputs = hg_arena_array(arena, graph->input_count, sizeof *out->inputs, err);
    if (!out->inputs) return HG_NO_MEMORY;
    out->takes_one_token = tokens->has_shape && tokens->shape.dims[1] == 1;
    bool is_stuck = false;
    for (size_t i = 0, next_output = 0; i < graph->input_count; i++) {
        hg_token_port *port = &out->inputs[i];
        find_role(&graph->inputs[i], &port->role);
        if (port->role != HG_PORT_PAST) continue;
        port->token_axis = find_token_axis(&graph->inputs[i]);
        port->present = is_stuck ? -1 : find_present(graph, &graph->inputs[i], next_output);
        next_output = port->present + 1;
        is_stuck |= port->token_axis < 0 || port->present < 0;
        out->has_past = true;
        for (int axis = 0; axis < graph->inputs[i].shape.rank; axis++)
            out->hidden_size |= has_hidden_size(&graph->inputs[i], axis, port->token_axis);
    }
    out->continues = out->has_past && !is_stuck;
    return HG_OK;
}

hg_shape hg_past_shape(const hg_graph *graph, const hg_token_ports *ports, size_t index, int64_t tokens) {
    hg_shape shape = graph->inputs[index].shape;
    const int token_axis = ports->inputs[index].token_axis;
    for (int axis = 0; axis < shape.rank; axis++) {
        if (has_hidden_size(&graph->inputs[index], axis, token_axis)) shape.dims[axis] = ports->hidden_size;
        if (shape.dims[axis] < 0) shape.dims[axis] = axis == token_axis ? tokens : 1;
    }
    return shape;
}

static int64_t element_of(hg_port_role role, const hg_token_run *run, int64_t index) {
    if (role == HG_PORT_TOKENS) return run->tokens[index];
    if (role == HG_PORT_TYPES) return run->type_ids ? run->type_ids[index] : 0;
    return role == HG_PORT_POSITIONS ? run->past + index : 1;
}

hg_status hg_token_inputs(const hg_graph *graph, const hg_token_ports *ports, const hg_token_run *run, hg_arena *arena,
                          hg_tensor **out, hg_error *err) {
    hg_tensor *inputs = *out = hg_arena_array(arena, graph->input_count, sizeof *inputs, err);
    if (!inputs) return HG_NO_MEMORY;
    for (size_t i = 0; i < graph->input_count; i++) {
        hg_port_role role = ports->inputs[i].role;
        hg_shape shape = {2, {1, run->count + (role == HG_PORT_MASK ? run->past : 0)}};
        if (role == HG_PORT_PAST) shape = hg_past_shape(graph, ports, i, run->past);
        if (hg_shape_elements(&shape) < 0)
            return hg_fail(err, HG_INVALID, "input %s: no tensor can have shape %s", graph->inputs[i].name,
                           hg_shape_format(&shape).text);
        inputs[i] = (hg_tensor){graph->inputs[i].type, shape, NULL};
        if (role == HG_PORT_PAST && run->past > 0) continue;
        inputs[i].data = hg_arena_array(arena, hg_tensor_bytes(&inputs[i]), 1, err);
        if (!inputs[i].data) return HG_NO_MEMORY;
        const hg_operand items = {.data = inputs[i].data, .type = inputs[i].type};
        for (int64_t at = 0; role != HG_PORT_PAST && at < shape.dims[1]; at++)
            hg_reference_set_integer(&items, at, element_of(role, run, at));
    }
    return HG_OK;
}
