/* Any bytes give either an error with a message, or a graph that keeps the reader's promises. */
#include "models/onnx/reader.h"
#include "tests/fuzz/model_file.h"

static void check_constant(const hg_constant *constant, hg_graph *graph) {
    fuzz_require(hg_shape_elements(&constant->tensor.shape) >= 0, "a constant's shape is valid");
    size_t bytes = hg_tensor_bytes(&constant->tensor);
    if (constant->tensor.data) return;
    hg_error err;
    void *data = hg_arena_bytes(&graph->arena, bytes, &err);
    fuzz_require(!data || hg_weight_file_read(constant->file, constant->file_offset, bytes, data, &err) == HG_OK,
                 "a constant is whole in its file");
}

static void check_graph(hg_graph *graph) {
    bool *is_defined = calloc(graph->value_count + 1, sizeof *is_defined);
    fuzz_require(is_defined != NULL, "there is memory");
    for (size_t i = 0; i < graph->value_count; i++) {
        is_defined[i] = graph->values[i].constant;
        if (is_defined[i]) check_constant(graph->values[i].constant, graph);
    }
    for (size_t i = 0; i < graph->input_count; i++) is_defined[graph->input_values[i]] = true;
    for (const hg_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++) {
        fuzz_require(*node->name && *node->operation, "a node has a name and an operation");
        for (size_t i = 0; i < node->input_count; i++)
            fuzz_require(node->inputs[i] == HG_NO_VALUE || is_defined[node->inputs[i]], "nodes are in running order");
        for (size_t i = 0; i < node->output_count; i++) {
            if (node->outputs[i] == HG_NO_VALUE) continue;
            fuzz_require(!is_defined[node->outputs[i]], "a value is written once");
            is_defined[node->outputs[i]] = true;
        }
    }
    for (size_t i = 0; i < graph->output_count; i++)
        fuzz_require(is_defined[graph->output_values[i]], "outputs are defined");
    free(is_defined);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes) {
    fuzz_write_model(data, bytes);
    hg_memory_budget budget = {.limit_bytes = 16 << 20};
    hg_graph graph = {.arena.budget = &budget};
    hg_error err = {""};
    if (hg_onnx_read(FUZZ_MODEL_PATH, &graph, &err) == HG_OK) {
        check_graph(&graph);
    } else {
        fuzz_require(*err.text, "a failure has a message");
    }
    hg_graph_fini(&graph);
    fuzz_require(hg_memory_used_bytes(&budget) == 0, "all memory is given back");
    return 0;
}
