/* The real server on a real card, over HTTP, against itself on the CPU. HELMGEMM_TEST_MINILM names MiniLM's graph,
 * with any weights. */
#include "base/clock.h"
#include "tests/server/end_to_end/program.h"
#include "tests/support/tensor_text.h"

enum { TOKENS = 128, CALLERS = 16, VOCABULARY = 30522, TIMED_REQUESTS = 200 };

static void serve_minilm(test_program *program, const char *device, const char *precision) {
    const char *path = getenv("HELMGEMM_TEST_MINILM");
    assert_non_null(path);
    char argument[PATH_MAX];
    snprintf(argument, sizeof argument, "minilm=%s", path);
    test_program_start(program, (const char *[]){argument, "--device", device, "--precision", precision, NULL});
}

static test_input *make_inputs(test_program *program, uint64_t seed) {
    hg_arena *arena = &program->arena;
    test_input *inputs = hg_arena_array(arena, 4, sizeof *inputs, &(hg_error){""});
    assert_non_null(inputs);
    inputs[0] = (test_input){"input_ids", test_tensor(arena, seed, "INT64[1,%d]~(0,%d)", TOKENS, VOCABULARY)};
    inputs[1] = (test_input){"attention_mask", test_tensor(arena, 0, "INT64[1,%d]{1}", TOKENS)};
    inputs[2] = (test_input){"token_type_ids", test_tensor(arena, 0, "INT64[1,%d]{0}", TOKENS)};
    return inputs;
}

static void callers_at_once_get_the_cpus_answers_and_a_bad_one_fails_alone(void **state) {
    test_program *program = *state;
    serve_minilm(program, "cuda:0", "f32");
    test_input *inputs[CALLERS];
    int sockets[CALLERS];
    for (int i = 0; i < CALLERS; i++) inputs[i] = make_inputs(program, i);
    test_input *bad = make_inputs(program, 0);
    ((int64_t *)bad[0].tensor.data)[1] = VOCABULARY;
    expect_reply(test_program_infer(program, "minilm", bad), 400, "30522");
    test_program_pause(program);
    for (int i = 0; i < CALLERS; i++) sockets[i] = test_program_send(program, "minilm", inputs[i]);
    test_program_resume(program);

    test_program *on_cpu;
    assert_int_equal(test_program_create((void **)&on_cpu), 0);
    serve_minilm(on_cpu, "cpu", "f32");
    for (int i = 0; i < CALLERS; i++) {
        const test_reply reply = test_program_receive(program, sockets[i]);
        const test_reply expected = test_program_infer(on_cpu, "minilm", inputs[i]);
        const hg_tensor found = test_first_output(&reply), wanted = test_first_output(&expected);
        assert_string_equal(test_header(&reply, "Helmgemm-Plan"), "cuda:0-f32");
        assert_true(test_tensor_error(&found, &wanted) < 1e-4);
        expect_row(program, &reply);
    }
    assert_int_equal(test_program_destroy((void **)&on_cpu), 0);
    assert_true(test_program_query(program, "SELECT max(batch_size) FROM requests") > 1);
}

static bool is_priced_by_nvml(test_program *program, const test_input *inputs) {
    const test_reply reply = test_program_infer(program, "minilm", inputs);
    expect_reply(reply, 200, "");
    return strstr(test_header(&reply, "Helmgemm-Energy-Source"), "nvml");
}

static void requests_are_priced_by_the_cards_counter(void **state) {
    test_program *program = *state;
    serve_minilm(program, "cuda:0", "bf16");
    const test_input *inputs = make_inputs(program, 0);
    test_wait_until(is_priced_by_nvml(program, inputs));
    const uint64_t start_ns = hg_now_ns();
    for (int i = 0; i < TIMED_REQUESTS; i++) assert_true(is_priced_by_nvml(program, inputs));
    printf("minilm in bf16 over HTTP, one caller, a new connection each time: %.2f ms a request\n",
           (double)(hg_now_ns() - start_ns) / 1e6 / TIMED_REQUESTS);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        PROGRAM_TEST(callers_at_once_get_the_cpus_answers_and_a_bad_one_fails_alone),
        PROGRAM_TEST(requests_are_priced_by_the_cards_counter),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
