/* The commands, as a user types them. Serving itself is tested in ../end_to_end. */
#include <math.h>
#include <signal.h>
#include <unistd.h>

#include "tests/server/cli/shell.h"
#include "tests/support/tensor_text.h"

static void help_and_version_are_printed(void **state) {
    expect_match(run(*state, "--version", 0).text, "^helmgemm [0-9]+\\.[0-9]+\\.[0-9]+$");
    expect_match(run(*state, "--help", 0).text, "^  explain +MODEL ");
    expect_match(run(*state, "help serve", 0).text, "^  --listen ");
    expect_match(run(*state, "", 2).text, "^Usage: helmgemm COMMAND");
    expect_match(run(*state, "serve model.onnx -h", 0).text, "^  --listen HOST:PORT .*default");
    assert_null(strstr(run(*state, "energy --help", 0).text, "--listen"));
}

/* What bash offers for the last word, and any kind of path. */
static output complete(const test_program *program, const char *words) {
    char arguments[256];
    snprintf(arguments, sizeof arguments,
             "completion bash | bash -c 'source /dev/stdin; compopt() { echo $2; }; COMP_WORDS=(helmgemm %s);"
             "COMP_CWORD=$((${#COMP_WORDS[@]} - 1)); _helmgemm; echo \"${COMPREPLY[@]}\"'",
             words);
    return run(program, arguments, 0);
}

static void the_manual_and_the_completions_follow_the_flags(void **state) {
    static const char *const cases[][2] = {
        {"ex", "explain\n"},
        {"serve m --keep", "--keep-rows --keep-totals\n"},
        {"energy --keep", "\n"},
        {"serve --durability \"\"", "crash power\n"},
        {"plan --measure = c", "cosine\n"},
        {"serve --threads \"\"", "\n"},
        {"serve --db \"\"", "default\n\n"},
        {"serve --live-samples m", "default\n\n"},
        {"check \"\"", "dirnames\n\n"},
        {"energy req", "requests request\n"},
        {"key \"\"", "new\n"},
        {"key new \"\"", "\n"},
        {"config check \"\"", "default\n\n"},
        {"energy export \"\"", "default\n\n"},
        {"energy bill --mon", "--month\n"},
    };
    for (size_t i = 0; i < HG_COUNT(cases); i++) assert_string_equal(complete(*state, cases[i][0]).text, cases[i][1]);
    const output page =
        run(*state, "manual | groff -man -ww -Tascii -P-cbou 2>&1 | grep -A1 -e troff: -e --db -e 'helmgemm check'", 0);
    expect_match(page.text, "^ +--db FILE\n +the ledger; default: ~/.local");
    expect_match(page.text, "^ +helmgemm check DIR...\n +List all");
    assert_null(strstr(page.text, "troff:"));
}

static void mistakes_are_named(void **state) {
    static const char *const cases[][2] = {
        {"srve", "'srve' is not a command"},
        {"serve", "serve needs a model \\(see `helmgemm serve --help`\\)"},
        {"explain a b", "'b' is one word too many"},
        {"devices cpu", "one word too many"},
        {"serve m --port=80", "has no flag --port "},
        {"energy --threads 2", "has no flag --threads"},
        {"serve m --db", "--db needs a value: FILE"},
        {"serve m --db --threads 2", "--db needs a value"},
        {"serve m --threads 0", "--threads 0: expected a whole number from 1 to 1024"},
        {"serve m --keep-rows 13m", "--keep-rows 13m: expected forever, or an age such as"},
        {"serve m --keep-rows 30", "expected forever"},
        {"serve m --keep-totals 0d", "expected forever"},
        {"serve m --durability full", "expected crash or power"},
        {"serve m --threads 2x", "whole number"},
        {"serve m --max-batch 99999999999999999999", "from 1 to 256"},
        {"serve m --max-memory lots", "expected a size"},
        {"serve m --max-memory -1G", "expected a size"},
        {"serve m --max-memory 512", "at least 1M; a size with no unit is in bytes"},
        {"serve m --max-body 1e99", "expected a size"},
        {"serve m --cpu-watts 3:2", "IDLE < FULL"},
        {"serve m --cpu-watts 1:nan", "IDLE < FULL"},
        {"serve m --precision fp32", "'fp32' is not a precision; they are: f32 "},
        {"serve m --place cpu", "--place cpu: expected PATTERN=DEVICE"},
        {"explain m --all-steps=yes", "takes no value"},
        {"explain m --shape x=1x", "as in input_ids=1x128"},
    };
    for (size_t i = 0; i < HG_COUNT(cases); i++) expect_match(run(*state, cases[i][0], 2).text, cases[i][1]);
}

static void sizes_are_read_as_people_write_them(void **state) {
    test_program_add_model(*state, "large", "input x FP32[1,1024]; y = MatMul(x, FP32[1024,1024]{1}); output y FP32");
    static const char *const spellings[] = {"2097152", "2048k", "2M", "2Mi", "2MiB", "2mb", "0.001953125G"};
    for (size_t i = 0; i < HG_COUNT(spellings); i++) {
        char arguments[128];
        snprintf(arguments, sizeof arguments, "explain large.onnx --max-memory=%s", spellings[i]);
        expect_match(run(*state, arguments, 1).text, "but 2.0 MiB are left");
    }
}

static void devices_lists_the_cpu_and_why_there_is_no_card(void **state) {
    output out = run(*state, "devices --threads 3", 0);
    expect_match(out.text, "^cpu .*3 threads");
    expect_match(out.text, "^ +precisions +f32 ");
    expect_match(out.text, "^ +meter +(model|rapl): ");
    expect_match(out.text, "^cuda +absent: HELMGEMM_CUDA_MODULE names no-module.so: No such file");
}

static void explain_gives_each_layer_and_the_other_steps(void **state) {
    test_program_add_model(*state, "small", small_model);
    output out = run(*state, "explain small.onnx --dim rows=300 --place down=cpu:bf16 --threads 1", 0);
    expect_match(out.text, "^x +FP32 +\\[300,64\\]$");
    expect_match(out.text, "^gemm +1 +300 +96 +64 +cpu +f32 +[0-9.]+ +[0-9.]+ +[0-9.]+% +up$");
    expect_match(out.text, "^gemm +1 +300 +32 +96 +cpu +bf16 .* down$");
    expect_match(out.text, "^softmax +1 +[0-9.]+ +[0-9.]+%$");
    expect_match(out.text, "Under plan mixed-");
    expect_match(out.text, "^device +bound by +f32 +bf16 .*w8 +w4 +layer$");
    expect_match(out.text, "^cpu +(compute|memory) +[0-9.]+ [0-9.]+ +\\*[0-9.]+ [0-9.]+ .* down$");
    expect_match(out.text, "cpu's times are measured, and its joules are modelled");

    /* The columns must agree with each other and with the peak, whatever the machine's speed. */
    char *at = strstr(strstr(out.text, "\ngemm"), "f32") + strlen("f32");
    double ms = strtod(at, &at), rate = strtod(at, &at), share = strtod(at, &at);
    double peak = strtod(strstr(out.text, "peak in f32 is") + strlen("peak in f32 is"), NULL);
    assert_true(fabs(rate * ms - 2 * 300 * 96 * 64 / 1e6) <= 0.05 * ms + 0.0005 * rate + 0.001);
    assert_true(fabs(share / 100 * peak - rate) <= 0.05 + 0.0005 * peak + 0.0005 * share + 0.001);

    expect_match(run(*state, "explain small.onnx --shape x=2,64 --all-steps", 0).text, "^softmax +cpu ");
}

static void explain_refuses_what_does_not_fit_the_model(void **state) {
    test_program_add_model(*state, "small", small_model);
    expect_match(run(*state, "explain small.onnx --dim batch=2", 1).text, "its inputs are: x\\[rows,64\\]");
    expect_match(run(*state, "explain small.onnx --shape x=2x63", 1).text, "error: .*x.*63");
    expect_match(run(*state, "explain small.onnx --dim rows=2000000000", 1).text, "input x: .*memory budget");
    expect_match(run(*state, "explain small.onnx --place 'side*=cpu'", 1).text, "matches no layer");
    expect_match(run(*state, "explain small.onnx --device cuda:0", 1).text, "no GPU: .*\n.*no device 'cuda:0'");
    expect_match(run(*state, "explain small.onnx --budget high --precision w8", 1).text, "does not go with");
    expect_match(run(*state, "explain small.onnx --db absent.db", 1).text, "no ledger at absent.db");
    expect_match(run(*state, "explain absent.onnx", 1).text, "absent.onnx: no such file");
}

static void pull_prints_only_the_path(void **state) {
    test_program *program = *state;
    scratch_write(program->folder, "-folder/onnx/model.onnx", "");
    assert_string_equal(run(program, "pull -- -folder", 0).text, "-folder/onnx/model.onnx\n");
    expect_match(run(program, "pull -- -folder >/dev/full", 1).text, "the output cannot be written");
    expect_match(run(program, "pull owner/name", 1).text, "write hf:owner/name");
}

static void serve_says_why_it_cannot_start(void **state) {
    test_program *program = *state;
    test_program_add_model(program, "small", small_model);
    expect_match(run(program, "serve --listen 127.0.0.1:0 absent.onnx", 1).text, "no model loaded");
    assert_int_equal(access(scratch_join(program->folder, "state/helmgemm/ledger.db").text, F_OK), 0);
    expect_match(run(program, "serve --listen 127.0.0.1:0 small.onnx --db small.onnx", 1).text,
                 "not a helmgemm ledger");

    test_program_start(program, (const char *[]){"small.onnx", NULL});
    expect_match(run(program, "serve --listen 127.0.0.1:0 small.onnx --db ledger.db", 1).text, "another server");
    char arguments[64];
    snprintf(arguments, sizeof arguments, "serve --listen 127.0.0.1:%d small.onnx", program->port);
    expect_match(run(program, arguments, 1).text, "in use");
}

static void a_second_signal_cuts_the_drain_short(void **state) {
    test_program *program = *state;
    test_program_add_model(program, "small", small_model);
    test_program_start(program, (const char *[]){"small.onnx", NULL});
    int socket = test_connect(program->port), ending;
    test_send(socket, "POST /v2/models/small/infer HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 9\r\n\r\n");
    assert_int_equal(test_receive_head(&program->arena, socket).status, 100);
    kill(program->pid, SIGINT);
    test_wait_until(strstr(test_program_log(program), "stopping"));
    kill(program->pid, SIGINT);
    waitpid(program->pid, &ending, 0);
    program->pid = 0;
    close(socket);
    assert_int_equal(WEXITSTATUS(ending), 128 + SIGINT);
}

int main(void) {
    setenv("HELMGEMM_CUDA_MODULE", "no-module.so", 1);
    const struct CMUnitTest tests[] = {
        PROGRAM_TEST(help_and_version_are_printed),
        PROGRAM_TEST(the_manual_and_the_completions_follow_the_flags),
        PROGRAM_TEST(mistakes_are_named),
        PROGRAM_TEST(sizes_are_read_as_people_write_them),
        PROGRAM_TEST(devices_lists_the_cpu_and_why_there_is_no_card),
        PROGRAM_TEST(explain_gives_each_layer_and_the_other_steps),
        PROGRAM_TEST(explain_refuses_what_does_not_fit_the_model),
        PROGRAM_TEST(pull_prints_only_the_path),
        PROGRAM_TEST(serve_says_why_it_cannot_start),
        PROGRAM_TEST(a_second_signal_cuts_the_drain_short),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
