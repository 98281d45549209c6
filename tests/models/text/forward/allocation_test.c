#include "tests/models/allocation/failing.h"
#include "tests/models/text/forward/transformer.h"

enum { PROMPT = 19 };

/* A prompt in two pieces. A run that fails is tried again, and must then succeed. */
static void prefill_with_retries(transformer *t, const sample *s, float *logits, bool *has_failed) {
    hg_piece pieces[] = {sample_piece(s, 0, PROMPT - 2, 0), sample_piece(s, PROMPT - 2, 2, 1)};
    pieces[1].phase = HG_PHASE_DECODE;
    hg_forward_result result;
    for (size_t i = 0; i < HG_COUNT(pieces); i++) {
        hg_status status = hg_forward_run(t->forward, &pieces[i], 1, &result, &t->err);
        if (status == HG_OK) continue;
        *has_failed = stop_failing();
        expect_error(status, HG_NO_MEMORY, &t->err, "memory");
        assert_int_equal(result.failed_device, 0);
        expect_ok(hg_forward_run(t->forward, &pieces[i], 1, &result, &t->err), &t->err);
    }
    memcpy(logits, result.rows, VOCABULARY * sizeof *logits);
}

static void each_request_for_memory_may_fail(void **state) {
    transformer_form form = llama_form;
    form.layers = 1;
    transformer t;
    transformer_open(&t, *state, &form, HG_PRECISION_W8);
    const sample s = sample_make(0, PROMPT);
    float expected[VOCABULARY], actual[VOCABULARY];
    bool has_failed = true;
    prefill_with_retries(&t, &s, expected, &has_failed);
    transformer_close(&t);
    long nth = 0;
    while (has_failed) {
        has_failed = false;
        fail_allocation(++nth);
        hg_status status = transformer_load(&t, scratch_join(*state, "model.onnx").text, HG_PRECISION_W8);
        t.decode_layers = t.layers;
        if (status == HG_OK) status = transformer_place(&t);
        if (status == HG_OK) prefill_with_retries(&t, &s, actual, &has_failed);
        has_failed |= stop_failing();
        if (status == HG_OK)
            assert_memory_equal(actual, expected, sizeof expected);
        else
            expect_error(status, HG_NO_MEMORY, &t.err, "memory");
        transformer_close(&t);
    }
    assert_true(nth > 300);
}

static void a_steady_step_asks_for_no_memory(void **state) {
    transformer t;
    transformer_open(&t, *state, &llama_form, HG_PRECISION_W8);
    const sample samples[] = {sample_make(0, MAX_TOKENS), sample_make(1, MAX_TOKENS)};
    hg_forward_result result;
    for (int32_t at = 0; at < MAX_TOKENS; at++) {
        const hg_piece pieces[] = {sample_piece(&samples[0], at, 1, 1), sample_piece(&samples[1], at, 1, 1)};
        if (at == 1) fail_allocation(1);
        expect_ok(hg_forward_run(t.forward, pieces, 2, &result, &t.err), &t.err);
    }
    assert_false(stop_failing());
    transformer_close(&t);
}

int main(void) {
    const struct CMUnitTest tests[] = {scratch_test(each_request_for_memory_may_fail),
                                       scratch_test(a_steady_step_asks_for_no_memory)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
