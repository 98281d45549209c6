#include "models/control/likeness.h"

#include <string.h>

/* How far back from a layer the making of its weights is followed. */
enum { MOST_NODES = 64 };

static bool same_bytes(const void *a, const void *b, size_t bytes) { return bytes == 0 || memcmp(a, b, bytes) == 0; }

static bool same_attribute(const hg_attribute *a, const hg_attribute *b) {
    if (a->kind != b->kind || a->count != b->count || strcmp(a->name, b->name) != 0) return false;
    if (a->ints) return same_bytes(a->ints, b->ints, a->count * sizeof *a->ints);
    if (a->floats) return same_bytes(a->floats, b->floats, a->count * sizeof *a->floats);
    return a->text && strcmp(a->text, b->text) == 0;
}

static bool same_value(const hg_graph *graph, hg_value_id first, hg_value_id second, int *nodes_left);

static bool same_node(const hg_graph *graph, const hg_node *a, const hg_node *b, size_t first_input, int *nodes_left) {
    bool is_same = --*nodes_left >= 0 && a->op == b->op && a->opset == b->opset && a->input_count == b->input_count &&
                   a->output_count == b->output_count && a->attribute_count == b->attribute_count;
    for (size_t i = 0; is_same && i < a->attribute_count; i++)
        is_same = same_attribute(&a->attributes[i], &b->attributes[i]);
    for (size_t i = first_input; is_same && i < a->input_count; i++)
        is_same = same_value(graph, a->inputs[i], b->inputs[i], nodes_left);
    return is_same;
}

static bool same_value(const hg_graph *graph, hg_value_id first, hg_value_id second, int *nodes_left) {
    if (first == second || first == HG_NO_VALUE || second == HG_NO_VALUE) return first == second;
    const hg_value *a = &graph->values[first], *b = &graph->values[second];
    if (!a->is_static || !b->is_static || a->type != b->type || !hg_shape_equal(&a->shape, &b->shape)) return false;
    if (a->constant && b->constant && a->constant->tensor.data && b->constant->tensor.data)
        return same_bytes(a->constant->tensor.data, b->constant->tensor.data, hg_tensor_bytes(&a->constant->tensor));
    if (a->constant || b->constant) return false;
    const hg_node *of_a = &graph->nodes[a->producer], *of_b = &graph->nodes[b->producer];
    return of_a->outputs[0] == first && of_b->outputs[0] == second && same_node(graph, of_a, of_b, 0, nodes_left);
}

static hg_value_id source_of(const hg_graph *graph, hg_value_id id) {
    for (int i = 0; i < MOST_NODES && !graph->values[id].constant; i++) {
        const hg_node *node = &graph->nodes[graph->values[id].producer];
        if (node->input_count == 0 || node->inputs[0] == HG_NO_VALUE) break;
        id = node->inputs[0];
    }
    return id;
}

/* A layer is compared only with the first whose weights come from the same constant. */
hg_status hg_find_like_layers(const hg_graph *graph, hg_layer *layers, hg_error *err) {
    hg_arena scratch = {.budget = graph->arena.budget};
    const hg_node **firsts = hg_arena_array(&scratch, graph->value_count, sizeof *firsts, err);
    if (!firsts) return HG_NO_MEMORY;
    for (const hg_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++) {
        if (!node->is_packed) continue;
        const hg_node **first = &firsts[source_of(graph, node->inputs[1])];
        if (!*first) *first = node;
        if (same_node(graph, *first, node, 1, &(int){MOST_NODES})) layers[node->layer].packed_as = (*first)->layer;
    }
    hg_arena_fini(&scratch);
    return HG_OK;
}
