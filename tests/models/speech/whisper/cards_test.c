/* Whisper with some or all layers on a card, against the same on the CPU. */
#include "tests/models/speech/whisper/listener.h"
#include "tests/support/module.h"
#include "tests/support/tensor_text.h"

static hg_device *card;

static double error_of(float *actual, float *expected, size_t bytes) {
    const hg_shape shape = {1, {(int64_t)(bytes / sizeof *actual)}};
    return test_tensor_error(&(hg_tensor){HG_F32, shape, actual}, &(hg_tensor){HG_F32, shape, expected});
}

static void whisper_runs_under_any_plan(void **state) {
    static const struct {
        size_t period; /* one layer in so many is on the card */
        hg_precision precision;
        double limit;
    } plans[] = {{1, HG_PRECISION_F16, 0.01}, {2, HG_PRECISION_F32, 1e-4}};
    listener_write(*state, "{'encoder_layers': 1, 'max_source_positions': 18}", HG_F16);
    static hearing expected, heard;
    listener l;
    listener_open(&l, *state, HG_PRECISION_F32);
    expect_ok(listener_hear(&l, 0, 4000, &expected), &l.err);
    listener_close(&l);
    for (size_t i = 0; i < HG_COUNT(plans); i++) {
        expect_ok(listener_load(&l, *state, HG_PRECISION_F32), &l.err);
        l.devices.devices[l.devices.count++] = card;
        for (size_t at = 0; at < HG_COUNT(l.layers); at += plans[i].period)
            l.layers[at] = (hg_placement){1, plans[i].precision};
        expect_ok(listener_place(&l), &l.err);
        expect_ok(listener_hear(&l, 2, 4000, &heard), &l.err);
        assert_true(error_of(heard.logits[0], expected.logits[0], sizeof heard.logits) < plans[i].limit);
        assert_true(error_of(heard.shares[0][0], expected.shares[0][0], sizeof heard.shares) < plans[i].limit);
        listener_close(&l);
    }
}

int main(void) {
    test_open_module(getenv("HELMGEMM_CUDA_MODULE"), &card, 1);
    const struct CMUnitTest tests[] = {scratch_test(whisper_runs_under_any_plan)};
    const int failures = cmocka_run_group_tests(tests, NULL, NULL);
    card->ops->destroy(card);
    return failures;
}
