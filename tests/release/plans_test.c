/* The plan file of each release is read whole, and can be imported. `--write FILE` makes this release's. */
#include "policy/plan_file.h"
#include "server/planning/archive.h"
#include "tests/policy/samples/bench.h"
#include "tests/release/stored.h"
#include "tests/server/cli/shell.h"
#include "tests/support/files.h"

#define PLAN "plan model.onnx --device cpu --db ledger.db "

/* The stored files hold the hash of this model, and the names of its layers. */
static const char model[] = "input x FP32[rows,64]; up: h = MatMul(x, FP32[64,64]~1); r = Relu(Add(h, FP32[64]~1));"
                            "down: y = Gemm(r, FP32[64,32]~1); output y FP32[rows,32]";

/* With a made-up cost table, so that no stopwatch has a say. */
static void prepare(bench *b, const char *folder) {
    bench_open_onnx(b, folder, model);
    samples_write_array(folder, "inputs.npy", 1, "FP32[32,64]~1");
    hg_cost_table *table = bench_cost_table(b);
    hg_shelf *shelf;
    expect_ok(hg_shelf_open(scratch_join(folder, "ledger.db").text, &shelf, &b->err), &b->err);
    expect_ok(hg_archive_save_tables(shelf, &table, 1, &b->err), &b->err);
    hg_shelf_close(shelf);
}

/* A later release may add members. */
static void expect_within(json_t *part, const json_t *whole, const char *name) {
    if (json_is_object(part)) {
        json_t *member;
        json_object_foreach(part, name, member) expect_within(member, json_object_get(whole, name), name);
    } else if (json_is_array(part) && json_array_size(part) == json_array_size(whole)) {
        for (size_t i = 0; i < json_array_size(part); i++)
            expect_within(json_array_get(part, i), json_array_get(whole, i), name);
    } else if (!json_equal(part, whole) && strcmp(name, "version") != 0) {
        fail_msg("\"%s\" is not as it was stored", name);
    }
}

/* On the device that wrote them, only a change of numerics keeps stored plans from being found. */
static void expect_same_key(const char *stored) {
    hg_device device = {0};
    const size_t length = strcspn(stored, "|") - 1;
    memcpy(device.description, stored, length);
    hg_book_key key;
    hg_book_key_fill_hardware(&key, &(hg_device_list){1, {&device}});
    assert_memory_equal(key.hardware.text, stored, length + strlen(" | numerics "));
}

/* As if on the machine and the kernels that wrote it, for elsewhere its claims are dropped. */
static void expect_read_whole(bench *b, const char *folder, const char *path) {
    size_t bytes;
    char *text = test_file_read(path, &bytes);
    json_t *stored = json_loads(text, 0, NULL);
    hg_book book = {0};
    expect_ok(hg_book_key_fill(&book.key, b->model, folder, &b->devices, &b->err), &b->err);
    const char *hardware = json_string_value(json_object_get(stored, "hardware"));
    expect_same_key(hardware);
    snprintf(book.key.hardware.text, sizeof book.key.hardware, "%s", hardware);
    expect_ok(hg_plan_file_read((hg_span){text, bytes}, b->model, &b->devices, &book, &b->err), &b->err);
    assert_true(book.plan_count && book.curve_count && book.alternative_count && book.calibration);
    hg_span again;
    expect_ok(hg_plan_file_write(&book, b->model, &b->devices, &b->arena, &again, &b->err), &b->err);
    json_t *written = json_loads(again.data, 0, NULL);
    expect_within(stored, written, "");
    json_decref(written);
    json_decref(stored);
    hg_book_fini(&book);
    free(text);
}

static output plan_with(const test_program *program, const char *flag, const char *path) {
    char arguments[PATH_MAX];
    snprintf(arguments, sizeof arguments, PLAN "--threads 1 %s '%s'", flag, path);
    return run(program, arguments, 0);
}

static void each_release_s_plans_are_read_whole_and_imported(void **state) {
    const test_program *program = *state;
    bench b;
    prepare(&b, program->folder);
    glob_t files = stored_files("plans.json");
    for (char **path = files.gl_pathv; *path; path++) {
        expect_read_whole(&b, program->folder, *path);
        expect_match(plan_with(program, "--import", *path).text, "^balanced +0.05 +cpu-w8");
    }
    globfree(&files);
    bench_close(&b);
}

static int write_plans(const char *path) {
    void *program;
    assert_int_equal(test_program_create(&program), 0);
    const char *folder = ((test_program *)program)->folder;
    bench b;
    prepare(&b, folder);
    plan_with(program, "--export", "plans.json");
    size_t bytes;
    char *text = test_file_read(scratch_join(folder, "plans.json").text, &bytes);
    test_file_write(path, text, bytes);
    free(text);
    bench_close(&b);
    return test_program_destroy(&program);
}

int main(int argc, char **argv) {
    if (argc == 3 && strcmp(argv[1], "--write") == 0) return write_plans(argv[2]);
    const struct CMUnitTest tests[] = {PROGRAM_TEST(each_release_s_plans_are_read_whole_and_imported)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
