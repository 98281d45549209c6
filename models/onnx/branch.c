#include "models/onnx/branch.h"

#include <string.h>

static const char switch_name[] = "use_cache_branch";

static bool is(const char *text, const char *expected) { return text && expected && strcmp(text, expected) == 0; }

/* A translator's decoder cannot start from its branch with a past, which lacks the encoder's keys. */
static bool is_merged_decoder(const Onnx__GraphProto *graph, bool with_past) {
    if (graph->n_node != 1) return false;
    const Onnx__NodeProto *node = graph->node[0];
    for (size_t i = 0; i < graph->n_input; i++)
        if (!graph->input[i]->name || (with_past && strstr(graph->input[i]->name, "encoder"))) return false;
    return is(node->op_type, "If") && node->n_input == 1 && is(node->input[0], switch_name);
}

/* Optimum gives the branches' outputs the names of the model's own. */
static Onnx__GraphProto *find_branch(const Onnx__NodeProto *node, const char *name) {
    Onnx__GraphProto *branch = NULL;
    for (size_t i = 0; i < node->n_attribute; i++)
        if (is(node->attribute[i]->name, name)) branch = node->attribute[i]->g;
    if (!branch || branch->n_output != node->n_output || branch->n_sparse_initializer) return NULL;
    for (size_t i = 0; i < node->n_output; i++)
        if (!is(branch->output[i]->name, node->output[i])) return NULL;
    return branch;
}

static bool is_past(const char *name) { return strncmp(name, "past", strlen("past")) == 0; }

hg_status hg_onnx_keep_branch(Onnx__GraphProto *graph, bool with_past, hg_arena *arena, bool *was_merged,
                              hg_error *err) {
    const Onnx__GraphProto *branch = is_merged_decoder(graph, with_past)
                                         ? find_branch(graph->node[0], with_past ? "then_branch" : "else_branch")
                                         : NULL;
    *was_merged = branch;
    if (!branch) return HG_OK;
    const size_t count = graph->n_initializer + branch->n_initializer;
    Onnx__TensorProto **initializers = hg_arena_array(arena, count, sizeof *initializers, err);
    if (!initializers) return HG_NO_MEMORY;
    for (size_t i = 0; i < count; i++)
        initializers[i] =
            i < graph->n_initializer ? graph->initializer[i] : branch->initializer[i - graph->n_initializer];
    graph->initializer = initializers;
    graph->n_initializer = count;
    graph->node = branch->node;
    graph->n_node = branch->n_node;
    size_t kept = 0;
    for (size_t i = 0; i < graph->n_input; i++) {
        const char *name = graph->input[i]->name;
        if (!is(name, switch_name) && (with_past || !is_past(name))) graph->input[kept++] = graph->input[i];
    }
    graph->n_input = kept;
    return HG_OK;
}
