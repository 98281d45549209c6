/* The program with the CUDA stand-in as its module. */
#include "tests/server/cli/shell.h"
#include "tests/support/tensor_text.h"

static void devices_lists_each_card_or_why_there_is_none(void **state) {
    setenv("HELMGEMM_STANDIN_CARDS", "2", 1);
    output out = run(*state, "devices", 0);
    unsetenv("HELMGEMM_STANDIN_CARDS");
    expect_match(out.text, "^cuda:1 .*\n +precisions +f32 tf32 f16 bf16 fp8 int8 w8 w4\n.*GiB\n +meter +nvml: ");
    assert_null(strstr(out.text, "absent"));

    setenv("HELMGEMM_STANDIN_MISSING", "driver", 1);
    out = run(*state, "devices", 0);
    unsetenv("HELMGEMM_STANDIN_MISSING");
    expect_match(out.text, "^cuda +absent: .*driver");
}

static void a_card_that_does_not_open_is_named_beside_those_that_do(void **state) {
    test_program_add_model(*state, "small", small_model);
    setenv("HELMGEMM_STANDIN_CARDS", "3", 1);
    setenv("HELMGEMM_STANDIN_FAIL", "cublasLtCreate:2+", 1);
    output listed = run(*state, "devices", 0), pinned = run(*state, "explain small.onnx --device cuda:1", 1);
    unsetenv("HELMGEMM_STANDIN_FAIL");
    unsetenv("HELMGEMM_STANDIN_CARDS");
    expect_match(listed.text, "^cuda:0 +Simulated");
    expect_match(listed.text, "^cuda +absent: cuda:1: cuBLASLt: .*; cuda:2: cuBLASLt: ");
    expect_match(pinned.text, "warning: not every GPU is used: cuda:1: cuBLASLt: ");
}

static void a_fault_is_unseen_by_the_caller_but_for_the_plan(void **state) {
    test_program *program = *state;
    test_program_add_model(program, "small", small_model);
    setenv("HELMGEMM_STANDIN_FAULT_FILE", "fault", 1);
    test_program_start(program, (const char *[]){"small.onnx", "--device", "cuda:0", NULL});
    expect_match(test_program_log(program), "small runs on cuda:0 ");
    const test_input inputs[] = {{"x", test_tensor(&program->arena, 1, "FP32[4,64]~1")}, {0}};
    test_reply on_card = test_program_infer(program, "small", inputs);
    assert_string_equal(test_header(&on_card, "Helmgemm-Plan"), "cuda:0-f32");

    scratch_write(program->folder, "small.onnx", "overwritten");
    scratch_write(program->folder, "fault", "");
    test_reply rerun = test_program_infer(program, "small", inputs);
    assert_string_equal(test_header(&rerun, "Helmgemm-Plan"), "cpu-f32");
    hg_tensor wanted = test_first_output(&on_card), got = test_first_output(&rerun);
    assert_true(test_tensor_error(&got, &wanted) < 1e-5);
    expect_row(program, &on_card);
    expect_row(program, &rerun);
    expect_reply(test_program_ask(program, "GET /v2/models/small/ready", "", ""), 200, "");
}

static bool is_priced_by_nvml(test_program *program, const test_input *inputs) {
    test_reply reply = test_program_infer(program, "small", inputs);
    return strstr(test_header(&reply, "Helmgemm-Energy-Source"), "nvml");
}

static void a_busy_card_is_priced_by_its_counter(void **state) {
    test_program *program = *state;
    test_program_add_model(program, "small", small_model);
    test_program_start(program, (const char *[]){"small.onnx", "--device", "cuda:0", NULL});
    const test_input inputs[] = {{"x", test_tensor(&program->arena, 1, "FP32[512,64]~1")}, {0}};
    assert_false(is_priced_by_nvml(program, inputs));
    test_wait_until(is_priced_by_nvml(program, inputs));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        PROGRAM_TEST(devices_lists_each_card_or_why_there_is_none),
        PROGRAM_TEST(a_card_that_does_not_open_is_named_beside_those_that_do),
        PROGRAM_TEST(a_fault_is_unseen_by_the_caller_but_for_the_plan),
        PROGRAM_TEST(a_busy_card_is_priced_by_its_counter),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
