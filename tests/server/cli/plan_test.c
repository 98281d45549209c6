/* `helmgemm plan`, with a made-up cost table stored for it. */
#include "server/planning/archive.h"
#include "tests/policy/samples/bench.h"
#include "tests/server/cli/shell.h"

#define PLAN "plan --device cpu --threads 1 --search-seconds 1 "

static void store_cost_table(const char *folder) {
    bench b;
    bench_open(&b, folder);
    hg_cost_table *table = bench_cost_table(&b);
    hg_shelf *shelf;
    expect_ok(hg_shelf_open(scratch_join(folder, "state/helmgemm/ledger.db").text, &shelf, &b.err), &b.err);
    expect_ok(hg_archive_save_tables(shelf, &table, 1, &b.err), &b.err);
    hg_shelf_close(shelf);
    bench_close(&b);
}

static void plans_are_found_stored_and_moved(void **state) {
    test_program *program = *state;
    test_program_add_model(program, "model",
                           "input x FP32[rows,64]; y = MatMul(x, FP32[64,64]~1); output y FP32[rows,64]");
    store_cost_table(program->folder);
    samples_write_array(program->folder, "inputs.npy", 1, "FP32[16,64]~1");
    samples_write_bytes(program->folder, "notes.txt", "?", 1);
    const output first = run(program, PLAN "m=model.onnx --budget 1e-12 --export plans.json", 0);
    expect_match(first.text, "m skips notes.txt: ");
    expect_match(first.text, "^verifying plans +\\[#+\\] 100%");
    expect_match(first.text, "^economy +0.15 +cpu-w4-[0-9a-f]+ +0.0[0-9]+ +0.[0-9]+ +0.002 +4.92e-06 +3.33x$");
    expect_match(first.text, "relative L2 on 8 held-out samples");
    expect_match(first.text, "^1e-12 stays exact: no cheaper plan meets it");
    const char *table = strstr(first.text, "budget  ");

    const output explained = run(program, "explain model.onnx --threads 1 --dim rows=1000 --budget economy", 0);
    expect_match(explained.text, "^Plan cpu-w4-[0-9a-f]+ has a relative L2 of 0.0[0-9]+ on held-out samples");

    expect_match(explained.text, "^gemm +1 +1000 +64 +64 +cpu +w4 ");
    expect_match(explained.text,
                 "^cpu +compute +8.192 16.384 +4.096 8.192 \\([0-9.]+e-0[23]\\) +\\*2.458 4.915 \\([0-9.]+e-02\\) +y$");
    expect_match(run(program, "explain model.onnx --threads 1 --budget 1e-12", 0).text, "no stored plan meets 1e-12");

    output again = run(program, PLAN "m=model.onnx --budget balanced", 0);
    expect_match(again.text, "stored before");
    assert_string_equal(strstr(again.text, "budget  "), table);

    assert_int_equal(rename(scratch_join(program->folder, "samples").text, scratch_join(program->folder, "kept").text),
                     0);
    again = run(program, PLAN "m=model.onnx --import plans.json --db other.db", 0);
    assert_string_equal(strstr(again.text, "budget  "), table);
    expect_match(run(program, PLAN "m=model.onnx --db other.db", 0).text, "stored before");

    /* With another thread count, it is other hardware. */
    expect_match(run(program, PLAN "m=model.onnx --import plans.json --threads 2", 1).text,
                 "plans.json is not imported: no plan could be verified: there are 0 usable samples");
    expect_match(run(program, PLAN "m=model.onnx --import plans.json --threads 2 --samples kept", 0).text,
                 "measured here");

    test_program_add_model(program, "small", small_model);
    expect_match(run(program, PLAN "small.onnx --import plans.json", 1).text, "for another model file");
    expect_match(run(program, PLAN "small.onnx --import small.onnx", 1).text, "it is not JSON");
}

static void without_samples_it_says_so_and_stays_exact(void **state) {
    test_program_add_model(*state, "small", small_model);
    const output out = run(*state, PLAN "small.onnx --budget balanced", 0);
    expect_match(out.text, "give real inputs with --samples");
    expect_match(out.text, "^balanced +0.05 +cpu-f32 +0 +0 *$");
    expect_match(out.text, "^balanced stays exact: there are 0 usable samples, and a bound needs 16$");
    assert_null(strstr(out.text, "stored"));
}

static void mistakes_are_named(void **state) {
    test_program_add_model(*state, "small", small_model);
    expect_match(run(*state, "plan m --budget cheap", 2).text, "--budget cheap: a budget is exact, high");
    expect_match(run(*state, "plan m --samples nowhere", 2).text, "cannot read nowhere");
    expect_match(run(*state, "plan m --max-latency 40", 2).text, "a time with its unit");
    expect_match(run(*state, "plan m --objective cost", 2).text, "energy or latency");
    expect_match(run(*state, PLAN "small.onnx --budget big=high", 1).text, "is named small, not big");
    expect_match(run(*state, PLAN "small.onnx --export no/such.json", 1).text, "cannot write no/such.json");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        PROGRAM_TEST(plans_are_found_stored_and_moved),
        PROGRAM_TEST(without_samples_it_says_so_and_stays_exact),
        PROGRAM_TEST(mistakes_are_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
