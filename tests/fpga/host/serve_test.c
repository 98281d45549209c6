/* The real program with layers on the simulated card, against itself with those layers on the CPU. */
#include <unistd.h>

#include "fpga/sim/card.h"
#include "tests/server/cli/shell.h"
#include "tests/support/checkpoint_writer.h"
#include "tests/support/tensor_text.h"

typedef struct {
    const char *model, *pattern, *precision;
    const test_input *inputs; /* of the model `m`, or NULL to complete a text */
} trial;

static void stop(test_program *program) {
    assert_int_equal(kill(program->pid, SIGTERM), 0);
    assert_true(test_program_wait(program));
    program->port = 0;
}

static test_reply ask(test_program *program, const trial *t) {
    if (t->inputs) return test_program_infer(program, "m", t->inputs);
    return test_program_ask(program, "POST /v1/completions", "",
                            "{'model':'m','prompt':'Once upon','max_tokens':5,'temperature':0,'logprobs':2}");
}

/* With no `xclbin` there is no --fpga. The server goes on running. */
static test_reply serve_and_ask(test_program *program, const trial *t, const char *device, const char *xclbin) {
    char model[2 * PATH_MAX], pin[256];
    snprintf(model, sizeof model, "m=%s", t->model);
    snprintf(pin, sizeof pin, "%s=%s:%s", t->pattern, device, t->precision);
    test_program_start(program, (const char *[]){model, "--place", pin, xclbin ? "--fpga" : NULL, xclbin, NULL});
    return ask(program, t);
}

static test_reply answer_on(test_program *program, const trial *t, const char *device, const char *xclbin) {
    const test_reply reply = serve_and_ask(program, t, device, xclbin);
    stop(program);
    return reply;
}

static void expect_same(const trial *t, const test_reply *got, const test_reply *wanted) {
    if (t->inputs) {
        const hg_tensor a = test_first_output(got), b = test_first_output(wanted);
        assert_true(hg_shape_equal(&a.shape, &b.shape));
        assert_memory_equal(a.data, b.data, hg_tensor_bytes(&a));
        return;
    }
    json_t *a = json_loads(got->body, 0, NULL), *b = json_loads(wanted->body, 0, NULL);
    if (!json_equal(json_object_get(a, "choices"), json_object_get(b, "choices")))
        fail_msg("%s\n%s", got->body, wanted->body);
    json_decref(a), json_decref(b);
}

static int64_t share_of(test_program *program, const test_reply *reply, const char *device, const char *what) {
    return test_program_query(program,
                              "SELECT coalesce(sum(%s), 0) FROM request_devices WHERE id = '%s' AND device = '%s'",
                              what, test_header(reply, "X-Request-Id"), device);
}

static void expect_cpus_answer_and_split_energy(test_program *program, const trial *t) {
    const test_reply wanted = answer_on(program, t, "cpu", NULL), got = answer_on(program, t, "fpga", "sim");
    expect_same(t, &got, &wanted);
    assert_non_null(strstr(test_header(&got, "Helmgemm-Energy-Source"), "simulated"));
    const int64_t card_uj = share_of(program, &got, "fpga:0", "energy_uj * (source = 'simulated')");
    const int64_t cpu_uj = share_of(program, &got, "cpu", "energy_uj");
    assert_true(card_uj > 0 && cpu_uj > 0);
    assert_in_range(share_of(program, &got, "fpga:0", "busy_ns") * HG_SIM_WATTS / 1000, card_uj - 20, card_uj + 20);
    const char *id = test_header(&got, "X-Request-Id");
    assert_int_equal(test_program_query(program, "SELECT simulated_uj FROM requests WHERE id = '%s'", id), card_uj);
    assert_int_equal(test_program_query(program, "SELECT energy_uj FROM requests WHERE id = '%s'", id),
                     card_uj + cpu_uj);
}

static void minilm_gives_the_cpus_answer(void **state) {
    test_program *program = *state;
    char path[PATH_MAX];
    const char *model = getenv("HELMGEMM_TEST_MINILM");
    if (!model || !realpath(model, path))
        fail_msg("HELMGEMM_TEST_MINILM must name MiniLM's file; scripts/test sets it");
    const test_input inputs[] = {{"input_ids", test_tensor(&program->arena, 0, "INT64[1,4]{101,7592,2088,102}")},
                                 {"attention_mask", test_tensor(&program->arena, 0, "INT64[1,4]{1}")},
                                 {"token_type_ids", test_tensor(&program->arena, 0, "INT64[1,4]{0}")},
                                 {0}};
    expect_cpus_answer_and_split_energy(program, &(trial){path, "*layer.2/*", "int8", .inputs = inputs});
}

static void a_resnet_gives_the_cpus_answer(void **state) {
    test_program *program = *state;
    test_checkpoint_write(scratch_join(program->folder, "resnet").text,
                          &(test_checkpoint){"ResNetForImageClassification", .config = "{'hidden_sizes': [32, 80]}"});
    const test_input inputs[] = {{"pixel_values", test_tensor(&program->arena, 1, "FP32[2,3,32,28]~1")}, {0}};
    expect_cpus_answer_and_split_energy(program, &(trial){"resnet", "*", "int8", .inputs = inputs});
    expect_cpus_answer_and_split_energy(program, &(trial){"resnet", "*", "w4", .inputs = inputs});
}

static void a_language_model_gives_the_cpus_answer(void **state) {
    test_program *program = *state;
    test_checkpoint_write(scratch_join(program->folder, "llama").text,
                          &(test_checkpoint){.config = "{'tie_word_embeddings': false}", .type = HG_BF16});
    test_checkpoint_write(scratch_join(program->folder, "tied").text,
                          &(test_checkpoint){.config = "{'tie_word_embeddings': true}"});
    expect_cpus_answer_and_split_energy(program, &(trial){"llama", "*", .precision = "int8"});
    expect_cpus_answer_and_split_energy(program, &(trial){"tied", "*", .precision = "w4"});
}

static trial small_trial(test_program *program, test_input inputs[2]) {
    test_program_add_model(program, "small", small_model);
    inputs[0] = (test_input){"x", test_tensor(&program->arena, 1, "FP32[3,64]~1")}, inputs[1] = (test_input){0};
    return (trial){"small.onnx", "*", "int8", .inputs = inputs};
}

static void the_cpu_finishes_what_a_hung_kernel_began(void **state) {
    test_program *program = *state;
    test_input inputs[2];
    const trial t = small_trial(program, inputs);
    const test_reply wanted = answer_on(program, &t, "cpu", NULL);
    setenv("HELMGEMM_FPGA_SIM_HANG_AFTER", "3", 1);
    test_reply replies[3] = {serve_and_ask(program, &t, "fpga", "sim")};
    unsetenv("HELMGEMM_FPGA_SIM_HANG_AFTER");
    for (int i = 1; i < 3; i++) replies[i] = ask(program, &t);
    stop(program);
    for (int i = 0; i < 3; i++) expect_same(&t, &replies[i], &wanted);
    expect_match(test_program_log(program), "fpga:0 is out of service.*step down: the kernel hangs");
    assert_true(share_of(program, &replies[0], "fpga:0", "energy_uj") > 0);
    assert_int_equal(share_of(program, &replies[2], "fpga:0", "energy_uj"), 0);
}

static void the_cpu_serves_when_there_is_no_card(void **state) {
    static const char *const cases[][2] = {{NULL, "there is no fpga:0 without --fpga"},
                                           {"missing.xclbin", "no FPGA: missing.xclbin: No such file"},
                                           {"empty.xclbin", "no FPGA: empty.xclbin: it is empty"},
                                           {"small.onnx", "no FPGA: small.onnx: it is not an xclbin"},
                                           {"sim", "no FPGA: .*small.onnx: invalid ELF header"}};
    test_program *program = *state;
    test_input inputs[2];
    const trial t = small_trial(program, inputs);
    const test_reply wanted = answer_on(program, &t, "cpu", NULL);
    scratch_write(program->folder, "empty.xclbin", "");
    for (size_t i = 0; i < HG_COUNT(cases); i++) {
        if (i + 1 == HG_COUNT(cases)) setenv("HELMGEMM_FPGA_MODULE", "small.onnx", 1);
        const test_reply got = answer_on(program, &t, "fpga", cases[i][0]);
        unsetenv("HELMGEMM_FPGA_MODULE");
        expect_same(&t, &got, &wanted);
        expect_match(test_program_log(program), cases[i][1]);
        expect_match(test_program_log(program), "the layers placed on it run on the CPU");
    }
}

static void the_commands_know_the_card_and_use_it_only_when_asked(void **state) {
    test_program *program = *state;
    test_program_add_model(program, "small", small_model);
    expect_match(run(program, "devices --fpga sim", 0).text,
                 "^fpga:0 +a simulated card, 16 x 16.*\n +precisions +bf16 int8 w8 w4\n.*\n +meter +simulated");
    expect_match(run(program, "devices --fpga small.onnx", 0).text, "^fpga +absent: small.onnx: it is not an xclbin");
    const output placed =
        run(program, "explain small.onnx --repeats 1 --fpga sim --device cpu --place up=fpga:bf16", 0);
    expect_match(placed.text, " fpga:0 +bf16 .* up$");
    expect_match(placed.text, " cpu +f32 .* down$");
    const output unasked = run(program, "explain small.onnx --repeats 1 --fpga sim --precision int8", 0);
    expect_match(unasked.text, "^Under plan cpu-int8 ");
    expect_match(unasked.text, "^  fpga:0's times are simulated");
    expect_match(run(program, "explain small.onnx --fpga sim --place up=fpga", 1).text,
                 "fpga:0 has no f32; it has: bf16");
}

static void the_cpu_keeps_int8_where_it_may_stand_in_for_a_card(void **state) {
    static const char *const cases[][2] = {{"--precision int8", "plain layers run in w8"},
                                           {"--place '*=cpu:int8'", ", true int8$"},
                                           {"--precision int8 --device fpga", ", true int8$"},
                                           {"--precision int8 --place up=fpga", ", true int8$"}};
    test_program *program = *state;
    test_program_add_model(program, "small", small_model);
    setenv("HELMGEMM_MAX_ISA", "avx2", 1);
    for (size_t i = 0; i < HG_COUNT(cases); i++) {
        char command[128];
        snprintf(command, sizeof command, "explain small.onnx --repeats 1 %s", cases[i][0]);
        expect_match(run(program, command, 0).text, cases[i][1]);
    }
    unsetenv("HELMGEMM_MAX_ISA");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        PROGRAM_TEST(minilm_gives_the_cpus_answer),
        PROGRAM_TEST(a_resnet_gives_the_cpus_answer),
        PROGRAM_TEST(a_language_model_gives_the_cpus_answer),
        PROGRAM_TEST(the_cpu_finishes_what_a_hung_kernel_began),
        PROGRAM_TEST(the_cpu_serves_when_there_is_no_card),
        PROGRAM_TEST(the_commands_know_the_card_and_use_it_only_when_asked),
        PROGRAM_TEST(the_cpu_keeps_int8_where_it_may_stand_in_for_a_card),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
