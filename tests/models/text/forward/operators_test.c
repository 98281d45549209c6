/* The dense lowerings of models/ops/sequence.h, against plain loops. */
#include <math.h>

#include "tests/models/run/subject.h"
#include "tests/models/text/forward/transformer.h"
#include "tests/support/tensor_text.h"

enum { BATCH = 2, TOKENS = 7, HEADS = 4, DEPTH = 8 };

static const char masks[] = "INT64[2,7]{1,1,1,1,1,0,0, 0,0,1,1,5,1,1}";

static const hg_tensor *run_text(subject *s, const char *folder, const char *text, const hg_tensor *inputs) {
    expect_ok(subject_open_text(s, folder, text, HG_PRECISION_F32), &s->err);
    hg_job job = subject_run(s, inputs);
    expect_ok(job.status, &job.error);
    return job.outputs;
}

static void positions_skip_padding(void **state) {
    hg_arena arena = {0};
    const hg_tensor mask = test_tensor(&arena, 1, masks);
    subject s;
    const hg_tensor *y = run_text(&s, *state, "input m INT64[B,S]; y = TokenPositions(m); output y INT64", &mask);
    const int64_t expected[] = {0, 1, 2, 3, 4, 0, 0, 0, 0, 0, 1, 2, 3, 4};
    assert_memory_equal(y->data, expected, sizeof expected);
    subject_close(&s);
    hg_arena_fini(&arena);
}

static void rotary_turns_pairs(void **state) {
    enum { PAIRS = 3 };
    const float frequencies[PAIRS] = {1, 0.25f, 0.01f};
    hg_arena arena = {0};
    const hg_tensor inputs[] = {test_tensor(&arena, 1, "FP32[2,7,32]~1"),
                                test_tensor(&arena, 2, "INT64[2,7]~(0,9000)")};
    for (int is_interleaved = 0; is_interleaved < 2; is_interleaved++) {
        char text[256];
        snprintf(text, sizeof text,
                 "input x FP32; input p INT64; y = Rotary<heads=4, interleaved=%d, scale=1.5>(x, p, [1.0,0.25,0.01]);"
                 "output y FP32",
                 is_interleaved);
        subject s;
        const float *y = run_text(&s, *state, text, inputs)->data, *x = inputs[0].data;
        for (int head = 0; head < BATCH * TOKENS * HEADS; head++, x += DEPTH, y += DEPTH) {
            for (int i = 0; i < PAIRS; i++) {
                const int token = head / HEADS, a = is_interleaved ? 2 * i : i, b = a + (is_interleaved ? 1 : PAIRS);
                const double angle = (float)test_tensor_value(&inputs[1], token) * frequencies[i];
                assert_true(fabs(y[a] - 1.5 * (x[a] * cos(angle) - x[b] * sin(angle))) < 1e-5);
                assert_true(fabs(y[b] - 1.5 * (x[b] * cos(angle) + x[a] * sin(angle))) < 1e-5);
            }
            assert_true(y[6] == x[6] && y[7] == x[7]);
        }
        subject_close(&s);
    }
    hg_arena_fini(&arena);
}

/* `token` counts through the batch. There are two key heads. */
static void expect_attended(const hg_tensor *in, const float *y, int token, int head, bool is_causal, int window) {
    const float *q = (const float *)in[0].data + (ptrdiff_t)(token * HEADS + head) * DEPTH;
    double total = 0, sums[DEPTH] = {0};
    for (int other = token - token % TOKENS, end = other + TOKENS; other < end; other++) {
        if (test_tensor_value(&in[3], other) == 0 || (is_causal && other > token) ||
            (window && token - other >= window))
            continue;
        const int first = (other * 2 + head / 2) * DEPTH;
        double score = 0;
        for (int i = 0; i < DEPTH; i++) score += q[i] * test_tensor_value(&in[1], first + i);
        total += exp(0.5 * score);
        for (int i = 0; i < DEPTH; i++) sums[i] += exp(0.5 * score) * test_tensor_value(&in[2], first + i);
    }
    for (int i = 0; i < DEPTH; i++) {
        const float actual = y[(token * HEADS + head) * DEPTH + i];
        assert_true(total > 0 ? fabs(actual - sums[i] / total) < 1e-5 : isfinite(actual));
    }
}

static void attention_sees_what_it_should(void **state) {
    static const int forms[][2] = {{false, 0}, {true, 0}, {true, 1}, {true, 4}, {true, 100}};
    hg_arena arena = {0};
    const hg_tensor inputs[] = {test_tensor(&arena, 1, "FP32[2,7,32]~1"), test_tensor(&arena, 2, "FP32[2,7,16]~1"),
                                test_tensor(&arena, 3, "FP32[2,7,16]~1"), test_tensor(&arena, 4, masks)};
    for (size_t i = 0; i < HG_COUNT(forms); i++) {
        char text[256];
        snprintf(text, sizeof text,
                 "input q FP32; input k FP32; input v FP32; input m INT64; output z FP32;"
                 "z = SelfAttention<heads=4, key_heads=2, scale=0.5, causal=%d, window=%d>(q, k, v, m)",
                 forms[i][0], forms[i][1]);
        subject s;
        const float *z = run_text(&s, *state, text, inputs)->data;
        for (int head = 0; head < BATCH * TOKENS * HEADS; head++)
            expect_attended(inputs, z, head / HEADS, head % HEADS, forms[i][0], forms[i][1]);
        subject_close(&s);
    }
    hg_arena_fini(&arena);
}

static void sizes_that_do_not_fit_are_named(void **state) {
    static const char *const examples[][2] = {
        {"SelfAttention<heads=4, key_heads=0>(x, x, x, m)", "with 0 heads"},
        {"SelfAttention<heads=5, key_heads=5>(x, x, x, m)", "with 5 heads"},
        {"SelfAttention<heads=4, key_heads=2>(x, x, x, m)", "do not go together"},
        {"SelfAttention<heads=4, key_heads=4>(x, x, x, Transpose(m))", "[7,2] is not that of the tokens"},
        {"Rotary<heads=8>(x, m, [1.0,0.5,0.25])", "do not fit heads of 4 channels"},
        {"PickTokens(m)", "expected 3 axes"},
    };
    for (size_t i = 0; i < HG_COUNT(examples); i++) {
        char text[256];
        snprintf(text, sizeof text, "input x FP32[2,7,32]; input m INT64[2,7]; y = %s; output y FP32", examples[i][0]);
        subject s;
        expect_error(subject_open_text(&s, *state, text, HG_PRECISION_F32), HG_INVALID, &s.err, examples[i][1]);
        subject_close(&s);
    }
}

static void requests_are_batched_and_keep_their_answers(void **state) {
    const transformer_form *const forms[] = {&llama_form, &gpt_form, &bert_form, &classifier_form};
    const scratch_path path = scratch_join(*state, "model.onnx");
    for (size_t i = 0; i < HG_COUNT(forms); i++) {
        transformer_write(path.text, forms[i]);
        subject s;
        expect_ok(subject_open(&s, path.text, HG_PRECISION_F32), &s.err);
        hg_job jobs[3];
        for (int j = 0; j < 3; j++)
            jobs[j] = (hg_job){subject_tensors(&s, j, "INT64[1,9]~(0,96); INT64[1,9]~(0,4); INT64[1,9]~(0,2)"),
                               .arena = &s.arena};
        hg_runner_run(s.runner, (hg_job *[]){&jobs[0], &jobs[1], &jobs[2]}, 3);
        for (int j = 0; j < 3; j++) {
            expect_ok(jobs[j].status, &jobs[j].error);
            assert_int_equal(jobs[j].batch_jobs, 3);
            assert_true(test_tensor_error(jobs[j].outputs, subject_run(&s, jobs[j].inputs).outputs) == 0);
        }
        subject_close(&s);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {scratch_test(positions_skip_padding), scratch_test(rotary_turns_pairs),
                                       scratch_test(attention_sees_what_it_should),
                                       scratch_test(sizes_that_do_not_fit_are_named),
                                       scratch_test(requests_are_batched_and_keep_their_answers)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
