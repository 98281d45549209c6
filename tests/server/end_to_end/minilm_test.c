/* The published MiniLM through the real program, against what ONNX Runtime gave tests/interop/record_minilm.py. */
#include "tests/server/end_to_end/program.h"
#include "tests/support/tensor_text.h"

enum { WIDTH = 384 };

typedef struct {
    const char *recording_path;
    json_t *recording;
    test_program *program;
} fixture;

static int set_up(void **state) {
    fixture *f = *state;
    char path[PATH_MAX], argument[sizeof "minilm=" + PATH_MAX];
    const char *model = getenv("HELMGEMM_TEST_MINILM");
    if (!model || !realpath(model, path))
        fail_msg("HELMGEMM_TEST_MINILM must name MiniLM's file; scripts/test sets it");
    snprintf(argument, sizeof argument, "minilm=%s", path);
    f->recording = json_load_file(f->recording_path, 0, NULL);
    if (!f->recording || test_program_create((void **)&f->program)) return -1;
    test_program_add_slow_model(f->program);
    test_program_start(f->program, (const char *[]){argument, "slow.onnx", NULL});
    return 0;
}

static int tear_down(void **state) {
    fixture *f = *state;
    json_decref(f->recording);
    return test_program_destroy((void **)&f->program);
}

static json_t *field_of(const fixture *f, size_t sentence, const char *key) {
    json_t *field = json_object_get(json_array_get(json_object_get(f->recording, "sentences"), sentence), key);
    assert_non_null(field);
    return field;
}

/* A row for each of `count` sentences from `first`, padded to `length`. */
static test_input *make_inputs(fixture *f, size_t first, size_t count, size_t length) {
    static const char *const names[] = {"input_ids", "attention_mask", "token_type_ids"};
    test_input *inputs = hg_arena_array(&f->program->arena, HG_COUNT(names) + 1, sizeof *inputs, &(hg_error){""});
    for (size_t i = 0; i < HG_COUNT(names); i++)
        inputs[i] = (test_input){names[i], test_tensor(&f->program->arena, 0, "INT64[%zu,%zu]{0}", count, length)};
    for (size_t row = 0; row < count; row++) {
        const json_t *ids = field_of(f, first + row, "ids");
        assert_true(json_array_size(ids) <= length);
        for (size_t token = 0; token < json_array_size(ids); token++) {
            ((int64_t *)inputs[0].tensor.data)[row * length + token] = json_integer_value(json_array_get(ids, token));
            ((int64_t *)inputs[1].tensor.data)[row * length + token] = 1;
        }
    }
    return inputs;
}

static void expect_recorded(const fixture *f, size_t sentence, const float *states) {
    const json_t *samples = field_of(f, sentence, "samples");
    const size_t stride = json_integer_value(json_object_get(f->recording, "stride"));
    double error = 0, size = 0;
    for (size_t i = 0; i < json_array_size(samples); i++) {
        double expected = json_number_value(json_array_get(samples, i)), difference = states[i * stride] - expected;
        error += difference * difference;
        size += expected * expected;
    }
    if (!(error < 1e-4 * 1e-4 * size))
        fail_msg("sentence %zu: the squared relative error is %g", sentence, error / size);
}

static void answers_are_onnx_runtimes_alone_and_padded_together(void **state) {
    fixture *f = *state;
    const size_t count = json_array_size(json_object_get(f->recording, "sentences"));
    size_t longest = 0;
    for (size_t i = 0; i < count; i++) {
        size_t length = json_array_size(field_of(f, i, "ids"));
        const test_reply reply = test_program_infer(f->program, "minilm", make_inputs(f, i, 1, length));
        const hg_tensor states = test_first_output(&reply);
        assert_true(hg_shape_equal(&states.shape, &(hg_shape){3, {1, length, WIDTH}}));
        expect_recorded(f, i, states.data);
        expect_row(f->program, &reply);
        longest = hg_max(longest, length);
    }
    const test_reply reply = test_program_infer(f->program, "minilm", make_inputs(f, 0, count, longest));
    const float *states = test_first_output(&reply).data;
    for (size_t i = 0; i < count; i++) expect_recorded(f, i, states + i * longest * WIDTH);
    assert_int_equal(test_program_query(f->program, "SELECT min(energy_uj > 0 AND compute_us > 0) FROM requests"), 1);
}

static void neighbours_change_no_bit(void **state) {
    fixture *f = *state;
    const size_t length = json_array_size(field_of(f, 1, "ids"));
    test_input *all_masked = make_inputs(f, 0, 1, length);
    memset(all_masked[1].tensor.data, 0, hg_tensor_bytes(&all_masked[1].tensor));
    const test_input *neighbours[] = {make_inputs(f, 0, 2, length), all_masked, make_inputs(f, 0, 1, length + 3)};
    const hg_tensor states =
        expect_same_in_a_batch(f->program, "minilm", make_inputs(f, 1, 1, length), neighbours, HG_COUNT(neighbours));
    expect_recorded(f, 1, states.data);
}

static void impossible_text_fails_only_its_own_request(void **state) {
    fixture *f = *state;
    const size_t length = json_array_size(field_of(f, 0, "ids"));
    test_input *outside = make_inputs(f, 0, 1, length), *uneven = make_inputs(f, 0, 1, length);
    ((int64_t *)outside[0].tensor.data)[1] = 30522; /* the size of the vocabulary */
    uneven[1] = make_inputs(f, 0, 1, length + 1)[1];
    const test_input *good = make_inputs(f, 0, 1, length);
    const test_input *requests[] = {good, outside, good, uneven, make_inputs(f, 0, 1, 513), good};
    int sockets[HG_COUNT(requests)];
    test_program_pause(f->program);
    for (size_t i = 0; i < HG_COUNT(requests); i++) sockets[i] = test_program_send(f->program, "minilm", requests[i]);
    test_program_resume(f->program);
    for (size_t i = 0; i < HG_COUNT(requests); i++) {
        const test_reply reply = test_program_receive(f->program, sockets[i]);
        if (requests[i] == good)
            expect_recorded(f, 0, test_first_output(&reply).data);
        else
            expect_reply(reply, 400,
                         requests[i] == outside  ? "30522"
                         : requests[i] == uneven ? "attention_mask [1,8]"
                                                 : "513");
    }
}

int main(int argc, char **argv) {
    fixture f = {.recording_path = argc > 1 ? argv[1] : "minilm.json"};
#define TEST(name) cmocka_unit_test_prestate_setup_teardown(name, set_up, tear_down, &f)
    const struct CMUnitTest tests[] = {TEST(answers_are_onnx_runtimes_alone_and_padded_together),
                                       TEST(neighbours_change_no_bit),
                                       TEST(impossible_text_fails_only_its_own_request)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
