/* Each spelling of a transformer is recognised, each near miss runs through its own inputs, and either way sequences
 * get the answers of the graph as it was written. */
#include <math.h>
#include <onnx.pb-c.h>

#include "models/ops/sequence.h"
#include "models/passes/editor.h"
#include "models/passes/sequences/check.h"
#include "models/run/parts.h"
#include "tests/models/passes/export.h"
#include "tests/models/passes/spellings.h"
#include "tests/support/tensor_text.h"

typedef struct {
    export_text text;
    const char *reason; /* a part of the slow reason, or NULL if it is recognised */
    int64_t max_positions, window;
} example;

static void expect_own_answers(exported *e, const char *name) {
    const int64_t counts[] = {EXPORT_TOKENS, 23};
    hg_tensor answers[2];
    expect_ok(export_answers(e, counts, answers), &e->err);
    for (int s = 0; s < 2; s++) {
        const hg_tensor expected = export_own_answer(e, s, counts[s]);
        const double error = test_tensor_error(&answers[s], &expected);
        if (!(error <= 2e-5)) fail_msg("%s: sequence %d is off by %g", name, s, error);
    }
}

static hg_node *first_node(const exported *e, const char *op) {
    const hg_graph *graph = &e->model->recognised;
    for (hg_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++)
        if (hg_node_is(node, op)) return node;
    return NULL;
}

static void open_text(exported *e, const char *folder, const export_text *text, hg_precision precision) {
    if (export_open(e, export_write(folder, text).text, precision) != HG_OK)
        fail_msg("%s: %s", text->name, e->err.text);
}

static void check_all(const char *folder, hg_sequence_kind kind, const example *examples, size_t count) {
    for (const example *x = examples; x < examples + count; x++) {
        exported e;
        open_text(&e, folder, &x->text, HG_PRECISION_F32);
        const hg_sequence_traits *traits = hg_model_sequence_traits(e.model);
        const char *reason = traits->slow_reason.text;
        if (traits->kind != kind || (x->reason ? !strstr(reason, x->reason) : *reason))
            fail_msg("%s is of kind %d: \"%s\"", x->text.name, traits->kind, reason);
        assert_int_equal(traits->max_positions, x->max_positions);
        if (kind != HG_SEQUENCES_NONE) assert_int_equal(traits->token_count, EXPORT_IDS);
        if (kind != HG_SEQUENCES_NONE && !x->reason)
            assert_int_equal(hg_node_int(first_node(&e, HG_OP_SELF_ATTENTION), "window", 0), x->window);
        if (kind != HG_SEQUENCES_NONE) expect_own_answers(&e, x->text.name);
        export_close(&e);
    }
}

#define ROTARY EMBED CAUSAL ANGLES(FREQUENCIES) BOTH_HALVES
#define LEARNED(positions) "x0 = Add(rows, Gather(FP32[66,32]~1, " positions "));"

static void decoders_are_recognised(void **state) {
    static const example examples[] = {
        {{"no positions"}},
        {{"rotary", ROTARY, ROTATE_HALF}},
        {{"no past", ROTARY, ROTATE_HALF, .has_no_past = true}},
        {{"a free head size", ROTARY, ROTATE_HALF, .past_shape = "[B,2,past_sequence_length,head_dim]"}},
        {{"scaled rotary",
          EMBED CAUSAL ANGLES(FREQUENCIES) "both = Concat<axis=-1>(angles, angles);"
                                           "cos = Mul(Cos(both), 1.2); sin = Mul(Sin(both), 1.2)",
          ROTATE_HALF}},
        {{"a part of each head, in pairs", EMBED CAUSAL ANGLES("[0.7, 0.03]") "cos = Cos(angles); sin = Sin(angles)",
          "$x = Slice($, [0], [4], [3], [2]); $y = Slice($, [1], [4], [3], [2]);"
          "$p = Concat<axis=4>(Unsqueeze(Sub(Mul($x, cos), Mul($y, sin)), [4]),"
          " Unsqueeze(Add(Mul($y, cos), Mul($x, sin)), [4]));"
          "$turned = Concat<axis=3>(Reshape($p, [0,0,0,4]), Slice($, [4], [8], [3]))"}},
        {{"tables", EMBED CAUSAL TABLES(3000),
          "$turned = com.microsoft.RotaryEmbedding($, position_ids, cosines, sines)"},
         .max_positions = 3000},
        {{"norms of heads", ROTARY,
          "$n = RMSNormalization($, FP32[8]~(0.5,1.5));"
          "$turned = Add(Mul($n, cos), Mul(Concat<axis=3>(Neg(Slice($n, [4], [8], [3])), Slice($n, [0], [4], "
          "[3])), sin))"}},
        {{"learned positions", LEARNED("Add(position_ids, 2)") CAUSAL}, .max_positions = 64},
        {{"quantised", .layer = QUANTISED}},
        {{"a window", EMBED WINDOW(9)}, .window = 9},
        {{"a window that no short prompt shows", EMBED WINDOW(5000)}, .window = 5000},
        {{"a table for a mask",
          EMBED "first = Unsqueeze(Sub(total, Gather(Shape(input_ids), 1)), [0]); end = Unsqueeze(total, [0]);"
                "seen = Slice(Slice(Trilu<upper=0>(BOOL[48,48]{1}), first, end, [0]), [0], end, [1]);" PADDING,
          .weigh = "weights# = Cast<to=1>(Softmax(Add(Where(seen, Div(scores#, 2.8), -10000.0), mask)))"},
         .max_positions = 48},
        {{"a mask by assignment",
          EMBED "full = Where(Less(behind, 0), -1000000.0, 0.0); places = Reshape(Range(0, Size(full), 1), [-1,1]);"
                "mask = Reshape(ScatterND(ConstantOfShape(Shape(Squeeze(places, [1]))), places, Reshape(full, "
                "[-1])), Shape(full))"}},
        {{"factors and a guard", EMBED CAUSAL,
          "$turned = Mul($, Sqrt(Div(1.0, Sqrt(Cast<to=1>(Gather(Shape($), 3))))))",
          "p# = Softmax(Add(scores#, mask)); weights# = Where(IsNaN(p#), 0.0, p#)"}},
        {{"rows of a matrix",
          .layer = "g#, u# = Split<axis=1>(Gemm(Reshape(sum#, [-1,32]), FP32[32,48]~0.3, FP32[48]~1));"
                   "done# = Add(sum#, Reshape(MatMul(Mul(Sigmoid(g#), u#), FP32[24,32]~0.3), Shape(sum#)))"}},
        {{"grouped", EMBED LENGTHS TABLES(64), .attend = GROUPED(", do_rotary=1", "q#, k#, v#"),
          .layer = "n#2, _, _, s# = com.microsoft.SkipSimplifiedLayerNormalization(sum#, x#, FP32[32]~1);"
                   "done# = Add(s#, com.microsoft.FastGelu(n#2))"},
         .max_positions = 64},
        {{"grouped and packed", EMBED LENGTHS TABLES(64),
          .attend = GROUPED(", do_rotary=1, rotary_interleaved=1, local_window_size=12, scale=0.3",
                            "Concat<axis=2>(q#, k#, v#), _, _")},
         .max_positions = 64,
         .window = 12},
        {{"ONNX's own operators", EMBED TABLES(64),
          .attend =
              STANDARD(", left_window_size=40", "RotaryEmbedding<num_heads=4>(q#, cosines, sines, position_ids),"
                                                "RotaryEmbedding<num_heads=2>(k#, cosines, sines, position_ids), v#")},
         .max_positions = 64,
         .window = 41},
        {{"ONNX's own, with a far window", EMBED, .attend = STANDARD(", left_window_size=4999", "q#, k#, v#")},
         .window = 5000},
    };
    check_all(*state, HG_SEQUENCES_DECODER, examples, HG_COUNT(examples));
}

static void other_decoders_use_their_own_inputs(void **state) {
    static const example examples[] = {
        {{"ALiBi", EMBED ALIBI}, .reason = "adds a bias"},
        {{"ALiBi with no past", EMBED ALIBI, .has_no_past = true}, .reason = "adds a bias"},
        {{"capped scores", .weigh = "weights# = Softmax(Add(Mul(Tanh(Div(scores#, 500.0)), 500.0), mask))"},
         .reason = "(Tanh)"},
        {{"sinks beside a long window",
          EMBED HIDE("Or(Less(behind, 0), And(Greater(behind, 3000), Greater(Range(0, total, 1), 3)))")},
         .reason = "nor a sliding window"},
        {{"frequencies that change in a long sequence",
          EMBED CAUSAL ANGLES("Div(" FREQUENCIES ", Where(Greater(total, 4096), 4.0, 1.0))") BOTH_HALVES, ROTATE_HALF},
         .reason = "fixed frequencies"},
        {{"a scale that changes in a long sequence",
          .weigh = "weights# = Softmax(Add(Mul(scores#, Where(Greater(total, 700), 0.2, 0.35)), mask))"},
         .reason = "plain attention"},
        {{"positions that stop", "x0 = Add(rows, Gather(FP32[66,32]~1, Min(position_ids, 60)));" CAUSAL},
         "not the tokens' positions",
         .max_positions = 66},
        {{"a mask from the ids",
          EMBED "mask = Where(Or(Less(behind, 0), Unsqueeze(Equal(input_ids, 0), [1,3])), -10000.0, 0.0)"},
         .reason = "depends on the tokens"},
        {{"a sum over earlier tokens, which its past does not hold",
          .layer = "done# = Add(sum#, Mul(CumSum(sum#, 1), 0.05))"},
         .reason = "(CumSum)"},
        {{"a mask for a first prompt or one token", EMBED "own = Range(0, Gather(Shape(input_ids), 1), 1); mask = "
                                                          "Add(Where(Less(Unsqueeze(own, [1]), own), -10000.0, 0.0),"
                                                          "Mul(Cast<to=1>(behind), -0.1))"},
         .reason = "adds a bias"},
    };
    check_all(*state, HG_SEQUENCES_DECODER, examples, HG_COUNT(examples));
}

#define TYPED(positions)                                                                                               \
    "input token_type_ids INT64[B,S]; x0 = Add(Add(rows, Gather(FP32[2,32]~1, token_type_ids)),"                       \
    "Gather(FP32[66,32]~1, " positions "));" PADDING
#define BY_BUFFER "Slice(Unsqueeze(Range(0, 66, 1), [0]), [0], Unsqueeze(total, [0]), [1])"
#define ENCODER .has_no_past = true, .output = "last_hidden_state", .after = "last_hidden_state = Identity(last)"

static void encoders_are_packed_or_run_in_turn(void **state) {
    static const example examples[] = {
        {{"BERT", TYPED(BY_BUFFER), ENCODER}, .max_positions = 66},
        {{"RoBERTa",
          "real = Cast<to=7>(Not(Equal(input_ids, 1)));" LEARNED("Add(Mul(CumSum(real, 1), real), 1)") PADDING,
          ENCODER},
         .max_positions = 64},
        {{"one type", LEARNED("Mul(position_ids, 0)") PADDING, ENCODER}, .max_positions = 0},
        {{"rotary", EMBED PADDING ANGLES(FREQUENCIES) BOTH_HALVES, ROTATE_HALF, ENCODER}},
        {{"relative positions", EMBED "mask = Mul(Abs(Cast<to=1>(behind)), -0.1)", ENCODER}, .reason = "adds a bias"},
        {{"a band", EMBED HIDE("Greater(Abs(behind), 64)"), ENCODER}, .reason = "nor a sliding window"},
        {{"a softmax from the version converter", EMBED PADDING,
          .weigh = "m# = Add(scores#, mask); weights# = Reshape(Softmax(Flatten<axis=3>(m#)), Shape(m#))", ENCODER}},
        {{"quantised", "x0 = DequantizeLinear(Gather(INT8[50,32]~99, input_ids), 0.01);" PADDING, .layer = QUANTISED,
          ENCODER}},
        {{"dynamically quantised", EMBED PADDING,
          .layer = "done# = com.microsoft.DynamicQuantizeMatMul(sum#, INT8[32,32]~99, 0.003)", ENCODER},
         .reason = "with one scale"},
        {{"causal", ENCODER}, .reason = "is causal"},
    };
    check_all(*state, HG_SEQUENCES_ENCODER, examples, HG_COUNT(examples));
}

#define SCORE(pooled)                                                                                                  \
    .has_no_past = true, .after = "logits = Gemm(Tanh(Gemm(" pooled ", FP32[32,32]~0.3)), FP32[32,3]~1)"

static void classifiers_keep_their_first_token(void **state) {
    static const example examples[] = {
        {{"gathered", TYPED(BY_BUFFER), SCORE("Gather<axis=1>(last, 0)")}, .max_positions = 66},
        {{"sliced", EMBED PADDING, SCORE("Squeeze(Slice(last, [0], [1], [1]), [1])")}},
        {{"the last", EMBED PADDING, SCORE("Gather<axis=1>(last, -1)")}, .reason = "each token alone"},
        {{"the mean", EMBED PADDING, SCORE("ReduceMean<axes=[1], keepdims=0>(last)")}, .reason = "each token alone"},
    };
    check_all(*state, HG_SEQUENCES_CLASSIFIER, examples, HG_COUNT(examples));
}

static void other_models_take_only_tensors(void **state) {
    static const example examples[] = {
        {{"masked words", EMBED PADDING, .has_no_past = true}},
        {{"labels for each token", EMBED PADDING, .has_no_past = true, .after = "logits = MatMul(last, FP32[32,9]~1)"}},
        {{"another input", EMBED CAUSAL "input encoder_hidden_states FP32[B,E,32]"}},
    };
    check_all(*state, HG_SEQUENCES_NONE, examples, HG_COUNT(examples));
}

static void pages_hold_the_past_if_it_can_be_continued(void **state) {
    const export_text texts[] = {{"ALiBi", EMBED ALIBI}, {"no past", EMBED ALIBI, .has_no_past = true}};
    const size_t token_bytes[] = {2 * 2 * 16 * sizeof(float), sizeof(int32_t)};
    for (size_t i = 0; i < HG_COUNT(texts); i++) {
        exported e;
        size_t bytes[HG_MAX_DEVICES];
        open_text(&e, *state, &texts[i], HG_PRECISION_F32);
        hg_forward_page_bytes(e.engine, bytes);
        assert_int_equal(bytes[0], HG_PAGE_TOKENS * token_bytes[i]);
        export_close(&e);
    }
}

static void expect_frequencies(const char *folder, const export_text *text, const float expected[4]) {
    exported e;
    open_text(&e, folder, text, HG_PRECISION_F32);
    const hg_value *frequencies = &e.model->recognised.values[first_node(&e, HG_OP_ROTARY)->inputs[2]];
    assert_memory_equal(frequencies->constant->tensor.data, expected, 4 * sizeof *expected);
    export_close(&e);
}

static void frequencies_are_measured_exactly(void **state) {
    expect_frequencies(
        *state, &(export_text){"tables", EMBED LENGTHS TABLES(3000), .attend = GROUPED(", do_rotary=1", "q#, k#, v#")},
        (float[]){1, 0.1f, 0.01f, 0.001f});
    for (int first = 0; first < 64; first += 4) {
        float f[4];
        char before[512];
        for (int i = 0; i < 4; i++) f[i] = powf(1e5f, (float)(first + i) / -64);
        snprintf(before, sizeof before, EMBED CAUSAL ANGLES("FP32[4]{%.15f,%.15f,%.15f,%.15f}") BOTH_HALVES, f[0], f[1],
                 f[2], f[3]);
        expect_frequencies(*state, &(export_text){"computed", before, ROTATE_HALF, .layer_count = 1}, f);
    }
}

static void a_scale_in_two_roots_is_the_usual_one(void **state) {
    exported e;
    open_text(&e, *state,
              &(export_text){"roots", .turn = "$turned = Mul($, 0.5946036)",
                             .weigh = "weights# = Softmax(Add(scores#, mask))"},
              HG_PRECISION_F32);
    assert_true(hg_node_float(first_node(&e, HG_OP_SELF_ATTENTION), "scale", 0) == 0.35355339f);
    export_close(&e);
}

static bool passes_check(exported *e) {
    hg_survey survey;
    bool agrees = false;
    expect_ok(hg_survey_init(&survey, &e->model->graph, &e->model->token_ports, &e->err), &e->err);
    expect_ok(hg_check_prompt(&survey, HG_CHECKED_TOKENS - 1, true, &e->model->recognised, &agrees, &e->err), &e->err);
    hg_survey_fini(&survey);
    return agrees;
}

static void the_check_finds_a_wrong_graph(void **state) {
    exported e;
    open_text(&e, *state, &(export_text){"rotary", ROTARY, ROTATE_HALF}, HG_PRECISION_F32);
    const hg_node *attention = first_node(&e, HG_OP_SELF_ATTENTION);
    float *scale = (float *)hg_node_attribute(attention, "scale")->floats;
    int64_t *window = (int64_t *)hg_node_attribute(attention, "window")->ints;
    assert_true(passes_check(&e));
    *window = HG_CHECKED_TOKENS - 1;
    assert_false(passes_check(&e));
    assert_non_null(strstr(e.err.text, "a cached step"));
    *window = 0;
    *scale *= 1.01f;
    assert_false(passes_check(&e));
    assert_non_null(strstr(e.err.text, "a short prompt"));
    export_close(&e);

    /* These heads of keys take turns, where ours come in groups. */
    open_text(
        &e, *state,
        &(export_text){
            "heads in another order",
            .attend =
                "present.#.key = Concat<axis=2>(past_key_values.#.key, Transpose<perm=[0,2,1,3]>(Reshape(k#, "
                "[0,0,2,8])));"
                "present.#.value = Concat<axis=2>(past_key_values.#.value, Transpose<perm=[0,2,1,3]>(Reshape(v#, "
                "[0,0,2,8])));"
                "keys# = Reshape(Expand(Unsqueeze(present.#.key, [1]), [1,2,1,1,1]), [0,4,-1,8]);"
                "values# = Reshape(Expand(Unsqueeze(present.#.value, [1]), [1,2,1,1,1]), [0,4,-1,8]);"
                "scores# = MatMul(Transpose<perm=[0,2,1,3]>(Reshape(q#, [0,0,4,8])), Transpose<perm=[0,1,3,2]>(keys#));"
                "mixed# = Reshape(Transpose<perm=[0,2,1,3]>(MatMul(Softmax(Add(scores#, mask)), values#)), [0,0,-1])"},
        HG_PRECISION_F32);
    assert_non_null(strstr(hg_model_sequence_traits(e.model)->slow_reason.text, "failed its check"));
    expect_own_answers(&e, "heads in another order");
    export_close(&e);
}

static Onnx__TensorProto *initializer(test_onnx *model, const char *name) {
    const Onnx__GraphProto *graph = test_onnx_proto(model)->graph;
    for (size_t i = 0; i < graph->n_initializer; i++)
        if (strcmp(graph->initializer[i]->name, name) == 0) return graph->initializer[i];
    abort();
}

/* Of a model whose head is a transposed copy of its table, with `change` added to its last weight. */
static size_t resident_bytes(const char *folder, export_text text, float change) {
    test_onnx *model = export_create(&text);
    test_onnx_add(model, "head = FP32[32,50]{0}");
    const float *table = (float *)initializer(model, "table")->raw_data.data;
    float *head = (float *)initializer(model, "head")->raw_data.data;
    for (int i = 0; i < 32 * EXPORT_IDS; i++) head[i % 32 * EXPORT_IDS + i / 32] = table[i];
    head[32 * EXPORT_IDS - 1] += change;
    const scratch_path path = scratch_join(folder, "tied.onnx");
    test_onnx_save(model, path.text);
    test_onnx_destroy(model);
    exported e;
    expect_ok(export_open(&e, path.text, HG_PRECISION_F32), &e.err);
    expect_own_answers(&e, text.name);
    const size_t bytes = hg_engine_resident_bytes(e.engine, 0);
    export_close(&e);
    return bytes;
}

static void tied_embeddings_are_held_once(void **state) {
    const export_text twice = {"stored twice", .after = "logits = MatMul(last, head)"};
    const export_text backwards = {"stored as the head", "x0 = Gather(Transpose(head), input_ids);" CAUSAL,
                                   .after = twice.after};
    const size_t once = resident_bytes(*state, (export_text){"stored once"}, 0);
    assert_int_equal(resident_bytes(*state, twice, 0), once);
    assert_int_equal(resident_bytes(*state, backwards, 0), once);
    assert_int_equal(resident_bytes(*state, twice, 0.001f), once + 32 * EXPORT_IDS * sizeof(float));
}

/* As Optimum merges them. Both branches draw the same weights, which here stay inside them. */
static scratch_path write_merged(const char *folder, const export_text *with_past, const export_text *without) {
    test_onnx *branches[] = {export_create(with_past), export_create(without)}, *merged = test_onnx_create();
    test_onnx_add(merged, "opset com.microsoft 1; input use_cache_branch BOOL[1]; y = If<then_branch=0, "
                          "else_branch=0>(use_cache_branch)");
    Onnx__GraphProto *graph = test_onnx_proto(merged)->graph, *first = test_onnx_proto(branches[0])->graph;
    Onnx__ValueInfoProto *inputs[8] = {graph->input[0]};
    char *outputs[8];
    for (size_t i = 0; i < first->n_input; i++) inputs[1 + i] = first->input[i];
    for (size_t i = 0; i < first->n_output; i++) outputs[i] = first->output[i]->name;
    graph->input = inputs, graph->n_input += first->n_input;
    graph->output = first->output, graph->node[0]->output = outputs;
    graph->n_output = graph->node[0]->n_output = first->n_output;
    for (int i = 0; i < 2; i++) {
        Onnx__AttributeProto *attribute = graph->node[0]->attribute[i];
        attribute->type = ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__GRAPH;
        attribute->g = test_onnx_proto(branches[i])->graph;
        attribute->g->n_input = 0, attribute->g->output = graph->output, attribute->g->n_output = graph->n_output;
    }
    const scratch_path path = scratch_join(folder, "merged.onnx");
    test_onnx_save(merged, path.text);
    test_onnx_destroy(merged), test_onnx_destroy(branches[0]), test_onnx_destroy(branches[1]);
    return path;
}

static void a_merged_decoder_is_the_branch_that_is_recognised(void **state) {
    static const struct {
        export_text with_past, without;
        size_t input_count;
        bool is_slow;
    } examples[] = {
        {{"plain"}, {.has_no_past = true}, 7, false},
        {{"traced with one token", EMBED PADDING}, {.has_no_past = true}, 3, false},
        {{"ALiBi", EMBED ALIBI}, {.before = EMBED ALIBI, .has_no_past = true}, 7, true},
    };
    for (size_t i = 0; i < HG_COUNT(examples); i++) {
        exported e;
        const scratch_path path = write_merged(*state, &examples[i].with_past, &examples[i].without);
        expect_ok(export_open(&e, path.text, HG_PRECISION_F32), &e.err);
        assert_int_equal(e.model->graph.input_count, examples[i].input_count);
        assert_int_equal(e.model->traits.slow_reason.text[0] != 0, examples[i].is_slow);
        expect_own_answers(&e, examples[i].with_past.name);
        export_close(&e);
    }
}

/* Such a graph has no causal mask, so it is right only for one token at a time. */
static void an_unmasked_decoder_gets_one_token_at_a_time(void **state) {
    exported unmasked, masked;
    open_text(&unmasked, *state, &(export_text){"unmasked", EMBED HIDE("Less(behind, -100000)")}, HG_PRECISION_F32);
    open_text(&masked, *state, &(export_text){"masked"}, HG_PRECISION_F32);
    assert_non_null(strstr(unmasked.model->traits.slow_reason.text, "not causal"));
    hg_tensor answers[2];
    expect_ok(export_answers(&unmasked, (int64_t[]){20, 7}, answers), &unmasked.err);
    const hg_tensor expected = export_own_answer(&masked, 0, 20);
    assert_true(test_tensor_error(&answers[0], &expected) <= 2e-5);
    export_close(&unmasked);
    export_close(&masked);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(decoders_are_recognised),
        scratch_test(other_decoders_use_their_own_inputs),
        scratch_test(encoders_are_packed_or_run_in_turn),
        scratch_test(classifiers_keep_their_first_token),
        scratch_test(other_models_take_only_tensors),
        scratch_test(pages_hold_the_past_if_it_can_be_continued),
        scratch_test(frequencies_are_measured_exactly),
        scratch_test(a_scale_in_two_roots_is_the_usual_one),
        scratch_test(the_check_finds_a_wrong_graph),
        scratch_test(tied_embeddings_are_held_once),
        scratch_test(a_merged_decoder_is_the_branch_that_is_recognised),
        scratch_test(an_unmasked_decoder_gets_one_token_at_a_time),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
