/* Seeded checkpoints against transformers' answers, which tests/bench/record_checkpoints.py recorded. */
#include <jansson.h>
#include <math.h>

#include "models/text/forward.h"
#include "tests/models/run/subject.h"
#include "tests/support/checkpoint_writer.h"

enum { TOKENS = 40, PAGES = 4 };

static const double tolerance = 1e-4;
static json_t *recorded;

static int32_t token(size_t index) {
    return (int32_t)json_integer_value(json_array_get(json_object_get(recorded, "tokens"), index));
}

static void open_checkpoint(subject *s, const char *folder, const test_checkpoint *checkpoint) {
    static int serial;
    char name[16];
    snprintf(name, sizeof name, "%d", serial++);
    scratch_path path = scratch_join(folder, name);
    test_checkpoint_write(path.text, checkpoint);
    expect_ok(subject_open(s, path.text, HG_PRECISION_F32), &s->err);
}

/* The second half of the tokens is a second text. */
static const hg_tensor *run_dense(subject *s) {
    int64_t values[3][TOKENS];
    hg_tensor inputs[3];
    for (int i = 0; i < TOKENS; i++) values[0][i] = token(i), values[1][i] = 1, values[2][i] = i >= TOKENS / 2;
    for (int i = 0; i < 3; i++) inputs[i] = (hg_tensor){HG_I64, {2, {1, TOKENS}}, values[i]};
    hg_job job = subject_run(s, inputs);
    expect_ok(job.status, &job.error);
    return job.outputs;
}

/* A made-up picture or recording. */
static const hg_tensor *run_signal(subject *s, const json_t *dims) {
    hg_tensor input = {HG_F32, {.rank = (int)json_array_size(dims)}, NULL};
    for (int axis = 0; axis < input.shape.rank; axis++)
        input.shape.dims[axis] = json_integer_value(json_array_get(dims, axis));
    float *values = input.data = hg_arena_bytes(&s->arena, hg_tensor_bytes(&input), &s->err);
    for (int64_t i = 0; i < hg_shape_elements(&input.shape); i++)
        values[i] = (float)((i * i * 31 + i * 7) % 271) / 128 - 1;
    hg_job job = subject_run(s, &input);
    expect_ok(job.status, &job.error);
    return job.outputs;
}

static void expect_samples(const char *name, const json_t *wanted, const float *actual, int64_t elements) {
    const json_t *samples = json_object_get(wanted, "samples");
    int64_t count = (int64_t)json_array_size(samples);
    assert_true(count > 0);
    for (int64_t i = 0; i < count; i++) {
        double value = actual[(elements - 1) * (i + 1) / count], right = json_number_value(json_array_get(samples, i));
        if (!(fabs(value - right) <= tolerance)) fail_msg("%s: sample %d is %g, not %g", name, (int)i, value, right);
    }
}

static void expect_outputs(subject *s, const char *name, const hg_tensor *outputs, const json_t *wanted) {
    size_t count;
    const hg_port *ports = hg_model_outputs(s->model, &count);
    assert_int_equal(count, json_object_size(wanted));
    for (size_t i = 0; i < count; i++) {
        const json_t *output = json_object_get(wanted, ports[i].name), *dims = json_object_get(output, "shape");
        assert_int_equal(outputs[i].shape.rank, json_array_size(dims));
        assert_int_equal(ports[i].shape.rank, json_array_size(dims));
        for (int axis = 0; axis < outputs[i].shape.rank; axis++)
            assert_int_equal(outputs[i].shape.dims[axis], json_integer_value(json_array_get(dims, axis)));
        expect_samples(name, output, outputs[i].data, hg_shape_elements(&outputs[i].shape));
    }
}

static int32_t likeliest(const float *logits) {
    int32_t best = 0;
    for (int32_t id = 1; id < TEST_VOCABULARY; id++)
        if (logits[id] > logits[best]) best = id;
    return best;
}

static void expect_packed(subject *s, const char *name, const json_t *output, const json_t *greedy) {
    const hg_sequence_traits *traits = hg_model_sequence_traits(s->model);
    int32_t tokens[TOKENS], wanted = traits->kind == HG_SEQUENCES_CLASSIFIER ? 1 : TOKENS;
    uint8_t types[TOKENS];
    for (int i = 0; i < TOKENS; i++) tokens[i] = token(i), types[i] = i >= TOKENS / 2;
    hg_forward *forward;
    expect_ok(hg_forward_create(s->engine, greedy ? PAGES : 0, (int64_t)PAGES * HG_PAGE_TOKENS, &forward, &s->err),
              &s->err);
    if (greedy) expect_ok(hg_forward_resize(forward, PAGES, &s->err), &s->err);
    hg_piece piece = {tokens, types, TOKENS, 0, greedy ? (int32_t[PAGES]){2, 0, 3, 1} : NULL, .wanted_count = wanted};
    hg_forward_result result;
    expect_ok(hg_forward_run(forward, &piece, 1, &result, &s->err), &s->err);
    expect_samples(name, output, result.rows, wanted * traits->row_width);
    for (size_t i = 0; i < json_array_size(greedy); i++) {
        tokens[0] = likeliest(result.rows + (ptrdiff_t)(piece.wanted_count - 1) * TEST_VOCABULARY);
        if (tokens[0] != json_integer_value(json_array_get(greedy, i))) fail_msg("%s: greedy token %zu", name, i);
        piece = (hg_piece){tokens, NULL, 1, piece.first_position + piece.count, piece.pages, 1, HG_PHASE_DECODE};
        expect_ok(hg_forward_run(forward, &piece, 1, &result, &s->err), &s->err);
    }
    hg_forward_destroy(forward);
}

static hg_sequence_kind kind_of(const char *class) {
    if (strstr(class, "LM") && !strstr(class, "XLM")) return HG_SEQUENCES_DECODER;
    if (strstr(class, "ForSequence")) return HG_SEQUENCES_CLASSIFIER;
    return strstr(class, "Model") ? HG_SEQUENCES_ENCODER : HG_SEQUENCES_NONE;
}

/* The ways of storing a checkpoint take turns. */
static void answers_as_transformers_does(void **state) {
    const json_t *cases = json_object_get(recorded, "cases");
    assert_true(json_array_size(cases) > 0);
    for (size_t i = 0; i < json_array_size(cases); i++) {
        const json_t *one = json_array_get(cases, i);
        json_t *outputs = json_object_get(one, "outputs");
        const char *name = json_string_value(json_object_get(one, "name"));
        char *config = json_dumps(json_object_get(one, "config"), 0);
        test_checkpoint checkpoint = {json_string_value(json_object_get(one, "class")),
                                      config,
                                      (hg_type)(i % 3),
                                      .shard_count = (int)i % 4,
                                      .omits_prefix = i % 5 < 2,
                                      .has_old_norm_names = i % 2};
        subject s;
        open_checkpoint(&s, *state, &checkpoint);
        const json_t *signal = json_object_get(one, "signal");
        expect_outputs(&s, name, signal ? run_signal(&s, signal) : run_dense(&s), outputs);
        const hg_sequence_traits *traits = hg_model_sequence_traits(s.model);
        assert_int_equal(traits->kind, signal ? HG_SEQUENCES_NONE : kind_of(checkpoint.architecture));
        if (traits->kind != HG_SEQUENCES_NONE) {
            assert_int_equal(traits->token_count, TEST_VOCABULARY);
            expect_packed(&s, name, json_object_iter_value(json_object_iter(outputs)), json_object_get(one, "greedy"));
        }
        subject_close(&s);
        free(config);
    }
}

static void spellings_agree(void **state) {
    static const char *const pairs[][2] = {
        {"{'rope_theta': 500}", "{'rope_parameters': {'rope_type': 'default', 'rope_theta': 500}}"},
        {"{'rope_theta': 500, 'rope_scaling': {'type': 'linear', 'factor': 3}}",
         "{'rope_scaling': null, 'rope_parameters': {'rope_type': 'linear', 'factor': 3, 'rope_theta': 500}}"},
        {"{'rope_scaling': {'type': 'yarn', 'factor': 4, 'original_max_position_embeddings': 64}}",
         "{'rope_parameters': {'rope_type': 'yarn', 'factor': null, 'original_max_position_embeddings': 64}}"},
        {"{'original_max_position_embeddings': 64, 'rope_scaling': {'type': 'longrope', 'short_factor': "
         "[1,2,3,4,5,6,7,8]}}",
         "{'rope_parameters': {'rope_type': 'longrope', 'original_max_position_embeddings': 64, 'short_factor': "
         "[1,2,3,4,5,6,7,8]}}"},
        {"{}", "{'architectures': ['LLaMAForCausalLM'], 'head_dim': null, 'pretraining_tp': 2}"},
        {"{}", "{'architectures': null}"},
    };
    for (size_t i = 0; i < HG_COUNT(pairs); i++) {
        subject s[2];
        for (int side = 0; side < 2; side++)
            open_checkpoint(&s[side], *state, &(test_checkpoint){.config = pairs[i][side]});
        assert_memory_equal(run_dense(&s[0])->data, run_dense(&s[1])->data, sizeof(float[TOKENS][TEST_VOCABULARY]));
        for (int side = 0; side < 2; side++) subject_close(&s[side]);
    }
}

static void expect_value_outputs(const char *folder, test_checkpoint checkpoint, int64_t wanted) {
    subject s;
    size_t count, marked = 0;
    open_checkpoint(&s, folder, &checkpoint);
    const hg_layer *layers = hg_model_layers(s.model, &count);
    for (size_t i = 0; i < count; i++) {
        if (layers[i].value_outputs) assert_int_equal(layers[i].value_outputs, wanted);
        marked += layers[i].value_outputs > 0;
    }
    assert_int_equal(marked, 2);
    subject_close(&s);
}

static void each_block_has_one_layer_of_values(void **state) {
    expect_value_outputs(*state, (test_checkpoint){.config = "{\"num_key_value_heads\": 1}"}, 16);
    expect_value_outputs(
        *state, (test_checkpoint){.architecture = "GPT2LMHeadModel", .config = "{\"n_embd\": 64, \"n_layer\": 2}"}, 64);
    expect_value_outputs(*state, (test_checkpoint){.architecture = "BertModel"}, 64);
}

int main(int count, char **words) {
    if (count != 2 || !(recorded = json_load_file(words[1], 0, NULL))) return 2;
    const struct CMUnitTest tests[] = {scratch_test(answers_as_transformers_does), scratch_test(spellings_agree),
                                       scratch_test(each_block_has_one_layer_of_values)};
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    json_decref(recorded);
    return failures;
}
