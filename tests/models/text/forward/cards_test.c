/* Packed runs with some or all layers on cards, against the same runs on the CPU. */
#include "tests/models/text/forward/transformer.h"
#include "tests/support/module.h"

static hg_device *cards[2];

/* Layer i is on device `pattern[i]`, over and over. */
static void open_placed(transformer *t, const char *folder, const char *pattern, hg_precision precision) {
    expect_ok(transformer_load(t, scratch_join(folder, "model.onnx").text, HG_PRECISION_F32), &t->err);
    for (size_t i = 0; i < HG_COUNT(cards); i++) t->devices.devices[t->devices.count++] = cards[i];
    for (size_t i = 0; i < HG_COUNT(t->layers); i++) {
        const size_t device = pattern[i % strlen(pattern)] - '0';
        if (device) t->layers[i] = (hg_placement){device, precision};
    }
    expect_ok(transformer_place(t), &t->err);
}

static void expect_alike(transformer *placed, transformer *plain, const hg_piece *pieces, size_t count, double limit) {
    const float *actual = transformer_run(placed, pieces, count), *expected = transformer_run(plain, pieces, count);
    const int64_t width = hg_model_sequence_traits(plain->model)->row_width;
    int64_t rows = 0;
    for (size_t i = 0; i < count; i++) rows += pieces[i].wanted_count;
    if (rows > 0) assert_true(rows_error(actual, expected, rows * width) < limit);
}

static void decoders_run_under_any_plan(void **state) {
    /* A block's layers are q/k/v, the attention, its output, gate/up and down. */
    static const struct {
        const char *pattern;
        hg_precision precision;
        bool caches[3];
    } plans[] = {
        {"1", HG_PRECISION_F32, {false, true}},
        {"1", HG_PRECISION_F16, {false, true}},
        {"01", HG_PRECISION_BF16, {true, true}},
        {"11111222220", HG_PRECISION_F32, {false, true, true}},
    };
    transformer plain, placed;
    transformer_open(&plain, *state, &llama_form, HG_PRECISION_F32);
    const sample a = sample_make(0, 30), b = sample_make(1, 30), c = sample_make(2, 30);
    for (size_t i = 0; i < HG_COUNT(plans); i++) {
        open_placed(&placed, *state, plans[i].pattern, plans[i].precision);
        size_t bytes[HG_MAX_DEVICES];
        hg_forward_page_bytes(placed.engine, bytes);
        for (int device = 0; device < 3; device++) assert_int_equal(bytes[device] > 0, plans[i].caches[device]);
        const double limit = plans[i].precision == HG_PRECISION_F32 ? 1e-5 : 0.05;
        expect_alike(&placed, &plain, (hg_piece[]){sample_piece(&a, 0, 15, 0)}, 1, limit);
        expect_alike(&placed, &plain, (hg_piece[]){sample_piece(&b, 0, 5, 2), sample_piece(&a, 15, 6, 1)}, 2, limit);
        /* Five wanted of seven are both bound as eight. */
        expect_alike(&placed, &plain, (hg_piece[]){sample_piece(&c, 0, 4, 3), sample_piece(&b, 5, 3, 2)}, 2, limit);
        const hg_piece step[] = {sample_piece(&a, 21, 1, 1), sample_piece(&b, 8, 1, 1), sample_piece(&c, 4, 1, 1)};
        expect_alike(&placed, &plain, step, 3, limit);
        transformer_close(&placed);
    }
    transformer_close(&plain);
}

static void encoders_run_on_a_card(void **state) {
    const transformer_form causal = {HG_SEQUENCES_ENCODER, true, 1, 2, .pairs = 8, .weight_type = "BF16"};
    const transformer_form *const forms[] = {&bert_form, &classifier_form, &causal};
    const sample a = sample_make(0, 18), b = sample_make(1, 2), c = sample_make(2, 1);
    for (size_t i = 0; i < HG_COUNT(forms); i++) {
        transformer plain, placed;
        transformer_open(&plain, *state, forms[i], HG_PRECISION_F32);
        open_placed(&placed, *state, "1", HG_PRECISION_F16);
        const hg_piece pieces[] = {sample_piece(&a, 0, 18, forms[i] == &classifier_form ? 1 : 18),
                                   sample_piece(&b, 0, 2, 1), sample_piece(&c, 0, 1, 1), sample_piece(&c, 0, 1, 1)};
        expect_alike(&placed, &plain, pieces, 3, 0.02);
        expect_alike(&placed, &plain, pieces + 1, 3, 0.02);
        transformer_close(&placed);
        transformer_close(&plain);
    }
}

int main(void) {
    setenv("HELMGEMM_STANDIN_CARDS", "2", true);
    if (test_open_module(getenv("HELMGEMM_CUDA_MODULE"), cards, HG_COUNT(cards)) != HG_COUNT(cards)) return 2;
    const struct CMUnitTest tests[] = {scratch_test(decoders_run_under_any_plan), scratch_test(encoders_run_on_a_card)};
    const int failures = cmocka_run_group_tests(tests, NULL, NULL);
    for (size_t i = 0; i < HG_COUNT(cards); i++) cards[i]->ops->destroy(cards[i]);
    return failures;
}
