/* What a well-formed file's graph becomes, and which graphs are refused. */
#include <glob.h>

#include "models/onnx/reader.h"
#include "tests/models/onnx/reading.h"

#define TEST_DATA "/usr/share/libonnx-testdata/data"

static void keeps_ports_and_symbols(void **state) {
    save(state, model_of("input x FP16[batch,?,3,-1]; input any INT64; input w FP32[1]; w = [2.0]\n"
                         "y = Mul(x, w); output y BOOL[]"));
    hg_graph graph = read_saved(state);
    assert_int_equal(graph.input_count, 2);
    const hg_port *x = &graph.inputs[0];
    assert_string_equal(x->name, "x");
    assert_int_equal(x->type, HG_F16);
    assert_string_equal(hg_shape_format(&x->shape).text, "[-1,-1,3,-1]");
    assert_string_equal(x->dim_names[0], "batch");
    assert_null(x->dim_names[1]);
    assert_false(graph.inputs[1].has_shape);
    assert_true(graph.outputs[0].has_shape);
    assert_int_equal(graph.outputs[0].shape.rank, 0);
    assert_int_equal(graph.output_values[0], graph.nodes[0].outputs[0]);
    expect_constant(&graph, "w", "[2.0]");
    hg_graph_fini(&graph);
}

static void keeps_nodes_and_attributes(void **state) {
    save(state, model_of("opset 9; opset com.example 3; input x FP32\n"
                         "mine: _, y = com.example.Op<i=-7, f=0.5, s='text', is=[1,2], fs=[3.0], t=INT8[1]{-4}>(_, x)\n"
                         "z = ai.onnx.Relu(y); output z FP32"));
    hg_graph graph = read_saved(state);
    const hg_node *node = &graph.nodes[0];
    assert_string_equal(node->name, "mine");
    assert_string_equal(node->operation, "com.example.Op");
    assert_int_equal(node->opset, 3);
    assert_int_equal(node->inputs[0], HG_NO_VALUE);
    assert_int_equal(node->outputs[0], HG_NO_VALUE);
    assert_int_equal(node->attribute_count, 6);
    for (int i = 0; i < 6; i++) assert_int_equal(node->attributes[i].kind, i);
    assert_int_equal(node->attributes[0].ints[0], -7);
    assert_true(node->attributes[1].floats[0] == 0.5f);
    assert_string_equal(node->attributes[2].text, "text");
    assert_int_equal(node->attributes[3].count, 2);
    assert_true(node->attributes[4].floats[0] == 3);
    assert_true(test_tensor_value(&node->attributes[5].tensor->tensor, 0) == -4);
    assert_string_equal(graph.nodes[1].name, "z");
    assert_string_equal(graph.nodes[1].operation, "Relu");
    assert_int_equal(graph.nodes[1].opset, 9);
    hg_graph_fini(&graph);
}

static void turns_constant_nodes_into_values(void **state) {
    save(state, model_of("a = Constant<value=FP64[2]{1,2}>(); b = Constant<value_int=3>()\n"
                         "c = Constant<value_floats=[4.0,5]>(); output a FP64"));
    hg_graph graph = read_saved(state);
    assert_int_equal(graph.node_count, 0);
    expect_constant(&graph, "a", "FP64[2]{1,2}");
    expect_constant(&graph, "b", "3");
    expect_constant(&graph, "c", "[4.0,5]");
    hg_graph_fini(&graph);
}

static void sorts_a_long_chain_written_backwards(void **state) {
    enum { LENGTH = 50000 };
    test_onnx *model = test_onnx_create();
    test_onnx_add(model, "input v0 FP32; output v%d FP32", LENGTH);
    for (int i = LENGTH; i > 0; i--) test_onnx_add(model, "v%d = Neg(v%d)", i, i - 1);
    save(state, model);
    hg_graph graph = read_saved(state);
    assert_int_equal(graph.node_count, LENGTH);
    for (int i = 1; i < LENGTH; i++) assert_int_equal(graph.nodes[i].inputs[0], graph.nodes[i - 1].outputs[0]);
    hg_graph_fini(&graph);
}

static void reads_values_from_typed_fields(void **state) {
    test_onnx *model = model_of("a = INT8[2]{0}; b = FP16[2]{0}; c = INT64[2]{0}; d = UINT32[2]{0}; e = FP64[2]{0}\n"
                                "f = FP32[2000]{0}; output a INT8");
    Onnx__TensorProto **tensors = test_onnx_proto(model)->graph->initializer;
    for (int i = 0; i < 6; i++) tensors[i]->has_raw_data = false;
    tensors[0]->n_int32_data = tensors[1]->n_int32_data = tensors[2]->n_int64_data = 2;
    tensors[3]->n_uint64_data = tensors[4]->n_double_data = 2;
    tensors[0]->int32_data = (int32_t[]){-128, 5};
    tensors[1]->int32_data = (int32_t[]){0x3c00, 0xc000};
    tensors[2]->int64_data = (int64_t[]){-1, INT64_C(1) << 40};
    tensors[3]->uint64_data = (uint64_t[]){4000000000, 1};
    tensors[4]->double_data = (double[]){0.25, -8};
    tensors[5]->n_float_data = 2000;
    tensors[5]->float_data = (float[2000]){1, 2};
    save(state, model);
    hg_graph graph = read_saved(state);
    expect_constant(&graph, "a", "INT8[2]{-128,5}");
    expect_constant(&graph, "b", "FP16[2]{1,-2}");
    expect_constant(&graph, "c", "[-1,1099511627776]");
    expect_constant(&graph, "d", "UINT32[2]{4000000000,1}");
    expect_constant(&graph, "e", "FP64[2]{0.25,-8}");
    expect_constant(&graph, "f", "FP32[2000]{1,2,0}");
    hg_graph_fini(&graph);
}

static void save_sparse(void **state, const char *indices, int64_t rows) {
    test_onnx *model = model_of("w = [5.0,7.0]; output w FP32");
    test_onnx_add(model, "indices = %s", indices);
    Onnx__GraphProto *graph = test_onnx_proto(model)->graph;
    Onnx__SparseTensorProto sparse = ONNX__SPARSE_TENSOR_PROTO__INIT, *list = &sparse;
    sparse.values = graph->initializer[0];
    sparse.indices = graph->initializer[1];
    sparse.n_dims = 2;
    sparse.dims = (int64_t[]){rows, 3};
    graph->n_initializer = 0;
    graph->n_sparse_initializer = 1;
    graph->sparse_initializer = &list;
    save(state, model);
}

static void makes_sparse_tensors_dense(void **state) {
    const char *const spellings[] = {"[1,5]", "INT64[2,2]{0,1,1,2}"};
    for (size_t i = 0; i < HG_COUNT(spellings); i++) {
        save_sparse(state, spellings[i], 2);
        hg_graph graph = read_saved(state);
        expect_constant(&graph, "w", "FP32[2,3]{0,5,0,0,0,7}");
        hg_graph_fini(&graph);
    }
    save_sparse(state, "[1,6]", 2);
    expect_refusal(state, HG_INVALID, "sparse index 6 is outside [6]");
    save_sparse(state, "[1,5]", INT64_C(1) << 36);
    expect_refusal(state, HG_UNSUPPORTED, "at most 256 MiB");
}

static void names_what_is_wrong_with_a_graph(void **state) {
    static const struct {
        const char *text;
        hg_status status;
        const char *words;
    } cases[] = {
        {"a = Neg(b); b = Neg(a); output a FP32", HG_INVALID, "cycle: node b reads a"},
        {"loop: a = Neg(a); output a FP32", HG_INVALID, "cycle: node loop"},
        {"n: y = Neg(ghost); output y FP32", HG_INVALID, "node n: input ghost is never defined"},
        {"output y FP32", HG_INVALID, "output y is never defined"},
        {"input x FP32", HG_INVALID, "no outputs"},
        {"input x FP32; x = Neg(x); output x FP32", HG_INVALID, "value x is defined twice"},
        {"w = 1; w = 2; output w INT64", HG_INVALID, "value w is defined twice"},
        {"input x FP32; output x FP32; output x FP32", HG_INVALID, "output x is listed twice"},
        {"input x; output x FP32", HG_INVALID, "input x: it has no type"},
        {"input x FP32[1,1,1,1,1,1,1,1,1]; output x FP32", HG_UNSUPPORTED, "input x: rank 9"},
        {"opset 0; input x FP32; output x FP32", HG_INVALID, "opset_import has the version 0"},
        {"y = other.Op(); output y FP32", HG_INVALID, "node y: opset_import lacks its domain, other"},
        {"y = Op<a=1, a=2>(); output y FP32", HG_INVALID, "node y: attribute a is given twice"},
        {"y = Constant<value=1>(); output y FP32", HG_INVALID, "node y: attribute value"},
        {"y = Constant<value_string='a'>(); output y FP32", HG_UNSUPPORTED, "STRING"},
    };
    for (size_t i = 0; i < HG_COUNT(cases); i++) {
        save(state, model_of(cases[i].text));
        expect_refusal(state, cases[i].status, cases[i].words);
    }
}

static void names_what_is_wrong_with_a_tensor(void **state) {
    static const struct {
        int64_t rows;
        int32_t data_type;
        bool is_raw;
        hg_status status;
        const char *words;
    } cases[] = {
        {3, 1, true, HG_INVALID, "initializer w: FP32 [3,2] needs 24 bytes, but has 16"},
        {2, 1, false, HG_INVALID, "initializer w: FP32 [2,2] needs 4 values, but float_data has 0"},
        {-2, 1, true, HG_INVALID, "shape [-2,2] is negative"},
        {INT64_MAX, 1, true, HG_INVALID, "too large"},
        {2, 14, true, HG_UNSUPPORTED, "COMPLEX64"},
        {2, 99, true, HG_UNSUPPORTED, "element type 99"},
    };
    for (size_t i = 0; i < HG_COUNT(cases); i++) {
        test_onnx *model = model_of("w = FP32[2,2]{0}; output w FP32");
        Onnx__TensorProto *tensor = test_onnx_proto(model)->graph->initializer[0];
        tensor->dims[0] = cases[i].rows;
        tensor->data_type = cases[i].data_type;
        tensor->has_raw_data = cases[i].is_raw;
        save(state, model);
        expect_refusal(state, cases[i].status, cases[i].words);
    }
}

/* They were written by ONNX's own library. Those refused have sequences, optionals, strings or an opset before 7. */
static void reads_the_models_of_onnx_test_data(void **state) {
    (void)state;
    glob_t found;
    assert_int_equal(glob(TEST_DATA "/node/*/model.onnx", 0, NULL, &found), 0);
    size_t read = 0;
    for (size_t i = 0; i < found.gl_pathc; i++) {
        hg_graph graph = {0};
        hg_error err;
        hg_status status = hg_onnx_read(found.gl_pathv[i], &graph, &err);
        hg_graph_fini(&graph);
        if (status != HG_OK && status != HG_UNSUPPORTED) fail_msg("%s: %s", found.gl_pathv[i], err.text);
        read += status == HG_OK;
    }
    assert_true(read * 10 > found.gl_pathc * 9);
    globfree(&found);
}

/* ONNX's test data draws from NumPy's generator seeded with 0, whose first normal value is well known. */
static void reads_a_tensor_file(void **state) {
    (void)state;
    hg_arena arena = {0};
    hg_error err;
    hg_tensor tensor;
    expect_ok(hg_onnx_read_tensor(TEST_DATA "/node/test_abs/test_data_set_0/input_0.pb", &arena, &tensor, &err), &err);
    assert_string_equal(hg_shape_format(&tensor.shape).text, "[3,4,5]");
    assert_float_equal(test_tensor_value(&tensor, 0), 1.7640524f, 1e-7f);
    hg_arena_fini(&arena);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        READER_TEST(keeps_ports_and_symbols),
        READER_TEST(keeps_nodes_and_attributes),
        READER_TEST(turns_constant_nodes_into_values),
        READER_TEST(sorts_a_long_chain_written_backwards),
        READER_TEST(reads_values_from_typed_fields),
        READER_TEST(makes_sparse_tensors_dense),
        READER_TEST(names_what_is_wrong_with_a_graph),
        READER_TEST(names_what_is_wrong_with_a_tensor),
        cmocka_unit_test(reads_the_models_of_onnx_test_data),
        cmocka_unit_test(reads_a_tensor_file),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
