/* Layers compute only the rows that are read, and the answer is that of the whole graph on the reference. */
#include "tests/models/run/subject.h"

#define PORTS "x FP32[3,7,16]~1; m FP32[7,7]~2"
#define BLOCK                                                                                                          \
    "q = MatMul(x, FP32[16,16]~0.5); "                                                                                 \
    "a = MatMul(Softmax(Add(MatMul(q, Transpose<perm=[0,2,1]>(x)), m)), x); "                                          \
    "r = LayerNormalization(Add(x, MatMul(a, FP32[16,16]~0.5)), FP32[16]~1); "                                         \
    "h = Mul(Add(r, MatMul(Relu(MatMul(r, FP32[16,24]~0.5)), FP32[24,16]~0.5)), x); "

/* `rows` has each layer's in turn; an attention's are those of one head, and it keeps five. */
static void expect_rows(const char *folder, const char *ending, const char *rows) {
    char text[1024], found[64] = "";
    snprintf(text, sizeof text, BLOCK "%s; output y FP32", ending);
    expect_same_as_unfused(folder, PORTS, text, NULL);
    subject s;
    hg_step_report *reports;
    size_t count;
    snprintf(text, sizeof text, "input x FP32; input m FP32; " BLOCK "%s; output y FP32", ending);
    expect_ok(subject_open_text(&s, folder, text, HG_PRECISION_F32), &s.err);
    const hg_tensor *inputs = subject_tensors(&s, 1, "FP32[3,7,16]~1; FP32[7,7]~2");
    expect_ok(hg_runner_profile(s.runner, inputs, 1, &s.arena, &reports, &count, &s.err), &s.err);
    for (size_t i = 0, used = 0; i < count; i++)
        if (reports[i].is_layer) used += snprintf(found + used, sizeof found - used, " %d", (int)reports[i].m);
    assert_string_equal(found + 1, rows);
    subject_close(&s);
}

static void one_token_takes_one_row(void **state) {
    expect_rows(*state, "y = Gather<axis=1>(h, 0)", "21 5 3 3 3");
    expect_rows(*state, "y = MatMul(Gather<axis=1>(h, -1), FP32[16,2]~1)", "21 5 3 3 3 3");
    expect_rows(*state, "y = Slice(h, [4,9], [5,2], [1,2], [1,-1])", "21 5 3 3 3");
}

static void rows_that_another_step_reads_are_kept(void **state) {
    expect_rows(*state, "y = Add(Gather<axis=1>(h, 0), Gather<axis=1>(h, 1))", "21 7 21 21 21");
    expect_rows(*state, "y = Add(Gather<axis=1>(h, 0), Gather<axis=1>(r, 1))", "21 7 21 3 3");
    expect_rows(*state, "y = Gather<axis=1>(h, 0); output a FP32", "21 7 3 3 3");
    expect_rows(*state, "y = Gather<axis=2>(h, 0)", "21 7 21 21 21");
    expect_rows(*state, "y = Gather(h, 1)", "21 7 21 21 21");
}

/* With the tokens outermost, the first is one row only in a batch of one. */
static void leaving_rows_out_changes_no_bit(void **state) {
    subject s;
    const char *text = "input x FP32; a = MatMul(Softmax(MatMul(x, Transpose<perm=[0,2,1]>(x))), x); "
                       "y = Gather(MatMul(Transpose<perm=[1,0,2]>(a), FP32[32,16]~1), 8); output y FP32";
    expect_ok(subject_open_text(&s, *state, text, HG_PRECISION_INT8), &s.err);
    hg_tensor *x = subject_tensors(&s, 1, "FP32[2,9,32]~0.5");
    const hg_job batch = subject_run(&s, x);
    x->shape.dims[0] = 1;
    const hg_job alone = subject_run(&s, x);
    expect_ok(batch.status, &batch.error);
    expect_ok(alone.status, &alone.error);
    assert_memory_equal(alone.outputs->data, batch.outputs->data, hg_tensor_bytes(alone.outputs));
    subject_close(&s);
}

/* As in ONNX. Were it skipped, its reach would depend on how the queries are dealt to the threads. */
static void a_hidden_nan_value_reaches_every_query(void **state) {
    expect_same_as_unfused(
        *state, "x FP32[1,60,4]~1; n FP32[1,1,4]{1,nan,1,1}",
        "v = Concat<axis=1>(Slice(x, [1], [60], [1]), n); s = MatMul(x, Transpose<perm=[0,2,1]>(x)); "
        "y = MatMul(Softmax(Add(s, Trilu(FP32[60,60]{-inf}, 1))), v); output y FP32",
        "copy copy attention");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(one_token_takes_one_row), scratch_test(rows_that_another_step_reads_are_kept),
        scratch_test(leaving_rows_out_changes_no_bit), scratch_test(a_hidden_nan_value_reaches_every_query)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
