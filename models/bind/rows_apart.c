/* The graph is traced for the whole batch and for one row, and each value is compared between the two. */
#include "models/bind/rows_apart.h"

#include <string.h>

#include "models/ops/control.h"

typedef enum {
    SHARED, /* the same for any batch */
    ROWS,   /* the single rows' values, one after another along the first axis */
    MIXED,
} relation;

typedef struct {
    hg_trace batch, single;
    int64_t rows;
    relation *relations;
} proof;

static relation relate_shapes(const proof *p, hg_value_id id) {
    const hg_shape *batch = &p->batch.values[id].shape;
    hg_shape single = p->single.values[id].shape;
    if (hg_shape_equal(batch, &single)) return SHARED;
    if (single.rank == 0 || __builtin_mul_overflow(single.dims[0], p->rows, &single.dims[0])) return MIXED;
    return hg_shape_equal(batch, &single) ? ROWS : MIXED;
}

static relation relate_elements(const proof *p, hg_value_id id) {
    const hg_view *batch = &p->batch.values[id], *single = &p->single.values[id];
    relation shapes = relate_shapes(p, id);
    int64_t count = hg_view_elements(batch), period = hg_view_elements(single);
    if (shapes == MIXED || !hg_view_is_known(batch) || !hg_view_is_known(single) || count > batch->buffer->elements)
        return MIXED;
    size_t bytes = hg_type_bytes(hg_view_type(batch));
    for (int64_t i = 0; i < count; i++)
        if (memcmp(hg_view_address(batch, i), hg_view_address(single, i % period), bytes) != 0) return MIXED;
    return shapes;
}

/* What the node's outputs are, provided that their shapes agree. */
static relation relate_inputs(const proof *p, size_t index) {
    const hg_node *node = &p->batch.graph->nodes[index];
    uint32_t kept = p->batch.kept_rows[index] & p->single.kept_rows[index] & ~node->op->bind_inputs;
    relation result = SHARED;
    for (size_t i = 0; i < node->input_count; i++) {
        if (node->inputs[i] == HG_NO_VALUE || hg_input_is_in(node->op->size_inputs, i)) continue;
        relation input = p->relations[node->inputs[i]];
        if (input == MIXED || (input == ROWS && !hg_input_is_in(kept, i))) return MIXED;
        if (input == ROWS) result = ROWS;
    }
    return result;
}

/* Moves `*index` past a branch that is not taken. False if the two traces take different ones. */
static bool relate_control(proof *p, size_t *index) {
    const hg_node *node = &p->batch.graph->nodes[*index], *last = hg_node_last_end(node);
    if (hg_node_control(node) == HG_CONTROL_IF) {
        if (!hg_view_integer(&p->batch.values[node->inputs[0]], 0)) *index += node->jump;
        return relate_elements(p, node->inputs[0]) == SHARED;
    }
    for (size_t i = 0; i < last->output_count; i++)
        if (hg_node_has_output(last, i))
            p->relations[last->outputs[i]] = p->relations[node->inputs[i + hg_node_ends_body(node)]];
    *index += last - node;
    return true;
}

static bool relate_graph(proof *p) {
    const hg_graph *graph = p->batch.graph;
    for (size_t i = 0; i < graph->input_count; i++) p->relations[graph->input_values[i]] = ROWS;
    for (size_t n = 0; n < graph->node_count; n++) {
        const hg_node *node = &graph->nodes[n];
        if (node->is_static) continue;
        if (node->op->flags & HG_OP_RANDOM) return false;
        if (node->op->flags & HG_OP_CONTROL) {
            if (!relate_control(p, &n)) return false;
            continue;
        }
        relation inputs = relate_inputs(p, n);
        for (size_t i = 0; i < node->output_count; i++) {
            if (!hg_node_has_output(node, i)) continue;
            relation shapes = relate_shapes(p, node->outputs[i]);
            bool follows = inputs == shapes || (inputs == SHARED && node->op->flags & HG_OP_REPEATS);
            p->relations[node->outputs[i]] = follows && shapes != MIXED ? shapes : relate_elements(p, node->outputs[i]);
        }
    }
    for (size_t i = 0; i < graph->output_count; i++)
        if (p->relations[graph->output_values[i]] != ROWS) return false;
    return true;
}

static bool prove(proof *p, const hg_tensor *inputs) {
    const hg_graph *graph = p->batch.graph;
    hg_error ignored;
    hg_tensor *row = hg_arena_array(&p->single.arena, graph->input_count, sizeof *row, &ignored);
    p->relations = hg_arena_array(&p->single.arena, graph->value_count, sizeof *p->relations, &ignored);
    if (!row || !p->relations) return false;
    for (size_t i = 0; i < graph->input_count; i++) {
        row[i] = inputs[i];
        row[i].shape.dims[0] = 1;
    }
    return hg_trace_graph(&p->batch, inputs, &ignored) == HG_OK && hg_trace_graph(&p->single, row, &ignored) == HG_OK &&
           relate_graph(p);
}

bool hg_keeps_rows_apart(const hg_graph *graph, const hg_tensor *inputs) {
    hg_trace empty = {.graph = graph, .arena.budget = graph->arena.budget};
    proof p = {.batch = empty, .single = empty, .rows = inputs[0].shape.dims[0]};
    bool is_proved = p.rows == 1 || prove(&p, inputs);
    hg_arena_fini(&p.batch.arena);
    hg_arena_fini(&p.single.arena);
    return is_proved;
}
