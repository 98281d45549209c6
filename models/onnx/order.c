/* A depth-first walk with its own stack, since a chain of nodes may be as long as the file. */
#include "models/onnx/order.h"

#include "models/graph/bodies.h"

/* A node with its bodies. */
typedef struct visit {
    const hg_node *first, *last, *reader;
    size_t next_input; /* of `reader` */
    enum { UNSEEN, ON_PATH, PLACED } state;
    struct visit *waiting; /* the one that needs this one */
} visit;

typedef struct {
    visit *visit;
    const hg_node *node;
} producer;

typedef struct {
    hg_graph *graph;
    hg_value_id first_value;
    producer *producers; /* for each value from that one on */
    size_t placed;
} sorter;

static hg_status place_with_ancestors(sorter *s, visit *current, hg_error *err) {
    while (current) {
        current->state = ON_PATH;
        if (current->reader > current->last) {
            current->state = PLACED;
            for (const hg_node *node = current->first; node <= current->last; node++)
                s->graph->nodes[s->placed++] = *node;
            current = current->waiting;
            continue;
        }
        if (current->next_input == current->reader->input_count) {
            current->reader++;
            current->next_input = 0;
            continue;
        }
        const hg_value_id input = current->reader->inputs[current->next_input++];
        const producer from = input < s->first_value ? (producer){0} : s->producers[input - s->first_value];
        if (!from.visit || from.visit->state == PLACED || (from.visit == current && from.node < current->reader))
            continue;
        if (from.visit->state == ON_PATH)
            return hg_fail(err, HG_INVALID, "the graph has a cycle: node %.150s reads %.150s, which depends on it",
                           current->reader->name, s->graph->values[input].name);
        from.visit->waiting = current;
        current = from.visit;
    }
    return HG_OK;
}

static hg_status sort(sorter *s, hg_arena *scratch, hg_error *err) {
    const size_t count = s->graph->node_count - s->placed;
    hg_node *nodes = hg_arena_array(scratch, count, sizeof *nodes, err);
    visit *visits = hg_arena_array(scratch, count, sizeof *visits, err), *end = visits;
    s->producers = hg_arena_array(scratch, s->graph->value_count - s->first_value, sizeof *s->producers, err);
    if (!nodes || !visits || !s->producers) return HG_NO_MEMORY;
    memcpy(nodes, s->graph->nodes + s->placed, count * sizeof *nodes);
    for (const hg_node *node = nodes; node < nodes + count; end++) {
        *end = (visit){node, hg_node_last_end(node), .reader = node};
        for (; node <= end->last; node++)
            for (size_t i = 0; i < node->output_count; i++)
                if (node->outputs[i] != HG_NO_VALUE)
                    s->producers[node->outputs[i] - s->first_value] = (producer){end, node};
    }
    for (visit *each = visits; each < end; each++)
        if (each->state == UNSEEN) HG_TRY(place_with_ancestors(s, each, err));
    return HG_OK;
}

hg_status hg_onnx_sort_nodes(hg_graph *graph, size_t first_node, size_t first_value, hg_error *err) {
    hg_arena scratch = {.budget = graph->arena.budget};
    const hg_status status = sort(&(sorter){graph, (hg_value_id)first_value, .placed = first_node}, &scratch, err);
    hg_arena_fini(&scratch);
    return status;
}
