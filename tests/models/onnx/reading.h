/* What the reader's tests share. Each has a scratch folder, whose model is model.onnx. */
#pragma once

#include <onnx.pb-c.h>

#include "models/onnx/reader.h"
#include "tests/scratch.h"
#include "tests/support/onnx_writer.h"
#include "tests/support/tensor_text.h"

#define READER_TEST(test) cmocka_unit_test_setup_teardown(test, scratch_create, scratch_remove)

static inline scratch_path model_path(void **state) { return scratch_join(*state, "model.onnx"); }

static inline test_onnx *model_of(const char *text) {
    test_onnx *model = test_onnx_create();
    test_onnx_add(model, "%s", text);
    return model;
}

/* Takes the model. */
static inline void save(void **state, test_onnx *model) {
    test_onnx_save(model, model_path(state).text);
    test_onnx_destroy(model);
}

static inline hg_graph read_saved(void **state) {
    hg_graph graph = {0};
    hg_error err;
    expect_ok(hg_onnx_read(model_path(state).text, &graph, &err), &err);
    return graph;
}

static inline void expect_refusal(void **state, hg_status wanted, const char *words) {
    hg_graph graph = {0};
    hg_error err;
    hg_status status = hg_onnx_read(model_path(state).text, &graph, &err);
    hg_graph_fini(&graph);
    expect_error(status, wanted, &err, words);
}

static inline const hg_constant *constant_named(const hg_graph *graph, const char *name) {
    for (size_t i = 0; i < graph->value_count; i++)
        if (strcmp(graph->values[i].name, name) == 0 && graph->values[i].constant) return graph->values[i].constant;
    fail_msg("no constant %s", name);
    abort();
}

/* Wherever the constant's bytes are. */
static inline void expect_constant(hg_graph *graph, const char *name, const char *tensor_text) {
    const hg_constant *constant = constant_named(graph, name);
    hg_tensor actual = constant->tensor, expected = test_tensor(&graph->arena, 0, "%s", tensor_text);
    hg_error err;
    if (!actual.data) {
        size_t bytes = hg_tensor_bytes(&actual);
        actual.data = hg_arena_bytes(&graph->arena, bytes, &err);
        expect_ok(hg_weight_file_read(constant->file, constant->file_offset, bytes, actual.data, &err), &err);
    }
    if (test_tensor_error(&actual, &expected) != 0) fail_msg("%s is not %s", name, tensor_text);
}
