/* A depth-first walk with its own stack, since a chain of nodes may be as long as the file. */
#include "models/onnx/order.h"

typedef struct visit {
    hg_node node;
    enum { UNSEEN, ON_PATH, PLACED } state;
    size_t next_input;
    struct visit *waiting; /* the node that needs this one */
} visit;

static hg_status place_with_ancestors(hg_graph *graph, visit *const *producers, visit *current, size_t *placed,
                                      hg_error *err) {
    while (current) {
        current->state = ON_PATH;
        if (current->next_input == current->node.input_count) {
            current->state = PLACED;
            graph->nodes[(*placed)++] = current->node;
            current = current->waiting;
            continue;
        }
        hg_value_id input = current->node.inputs[current->next_input++];
        visit *producer = input == HG_NO_VALUE ? NULL : producers[input];
        if (!producer || producer->state == PLACED) continue;
        if (producer->state == ON_PATH)
            return hg_fail(err, HG_INVALID, "the graph has a cycle: node %.150s reads %.150s, which depends on it",
                           current->node.name, graph->values[input].name);
        producer->waiting = current;
        current = producer;
    }
    return HG_OK;
}

hg_status hg_onnx_sort_nodes(hg_graph *graph, hg_arena *scratch, hg_error *err) {
    visit *visits = hg_arena_array(scratch, graph->node_count, sizeof *visits, err);
    visit **producers = hg_arena_array(scratch, graph->value_count, sizeof *producers, err);
    if (!visits || !producers) return HG_NO_MEMORY;
    for (size_t n = 0; n < graph->node_count; n++) {
        const hg_node *node = &graph->nodes[n];
        visits[n].node = *node;
        for (size_t i = 0; i < node->output_count; i++)
            if (node->outputs[i] != HG_NO_VALUE) producers[node->outputs[i]] = &visits[n];
    }
    size_t placed = 0;
    for (size_t n = 0; n < graph->node_count; n++)
        if (visits[n].state == UNSEEN) HG_TRY(place_with_ancestors(graph, producers, &visits[n], &placed, err));
    return HG_OK;
}
