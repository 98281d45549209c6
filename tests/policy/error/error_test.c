/* The measures against their definitions, the bound against known means, and testers against the dense graph. */
#include <math.h>

#include "base/mix.h"
#include "policy/error/measures.h"
#include "policy/error/tester.h"
#include "tests/models/speech/recording.h"
#include "tests/policy/samples/bench.h"
#include "tests/support/tensor_text.h"

static void expect_near(double got, double wanted, double share) {
    if (!(got == wanted || fabs(got - wanted) <= share * fabs(wanted)) || isinf(got) != isinf(wanted))
        fail_msg("%g is not %g", got, wanted);
}

static void tensors_are_measured_by_the_definitions(void **state) {
    (void)state;
    const double skewed = 0.5 * log(0.5 / 0.25) + 0.5 * log(0.5 / 0.75);
    const struct {
        hg_measure measure;
        bool are_probabilities;
        const char *exact, *other;
        double error;
    } cases[] = {
        {HG_MEASURE_KL, false, "FP32[2,2]{0,0,1,2}", "FP32[2,2]{0,1.0986123,8,9}", skewed / 2},
        {HG_MEASURE_KL, true, "[0.5,0.5,0]", "[0.25,0.75,0]", skewed},
        {HG_MEASURE_KL, false, "[-11.0]", "[-10.5]", 0.03125},
        {HG_MEASURE_KL, false, "FP32[3]{-inf,0,0}", "FP32[3]{-inf,0,1.0986123}", skewed},
        {HG_MEASURE_KL, false, "[0.0,1]", "FP32[2]{nan,1}", INFINITY},
        {HG_MEASURE_COSINE, false, "FP32[2,2]{3,4,1,0}", "FP32[2,2]{6,8,1,1}", (1 - sqrt(0.5)) / 2},
        {HG_MEASURE_COSINE, false, "[1.0,0]", "[0.0,0]", 1},
        {HG_MEASURE_COSINE, false, "[1.0,0]", "FP32[2]{inf,0}", INFINITY},
        {HG_MEASURE_L2, false, "FP16[3]{3,4,inf}", "FP16[3]{3,5,inf}", 0.2},
        {HG_MEASURE_L2, false, "[0.0]", "[0.0]", 0},
        {HG_MEASURE_L2, false, "[3.0,4]", "FP32[2]{3,nan}", INFINITY},
        {HG_MEASURE_L2, false, "[3.0,4]", "[3.0,4,5]", INFINITY},
        {HG_MEASURE_L2, false, "[1,2,3,4]", "[1,2,3,900]", 0.25},
    };
    hg_arena arena = {0};
    for (size_t i = 0; i < HG_COUNT(cases); i++) {
        const hg_tensor exact = test_tensor(&arena, 0, "%s", cases[i].exact);
        const hg_tensor other = test_tensor(&arena, 0, "%s", cases[i].other);
        expect_near(hg_measure_tensors(cases[i].measure, cases[i].are_probabilities, &exact, &other), cases[i].error,
                    1e-6);
    }
    hg_arena_fini(&arena);
}

static double uniform(uint64_t *counter) { return ((hg_mix_bits(*counter += HG_MIX_STEP) >> 11) + 0.5) * 0x1p-53; }

static double normal(uint64_t *counter) {
    const double radius = sqrt(-2 * log(uniform(counter)));
    return radius * cos(2 * M_PI * uniform(counter));
}

static double plain_divergence(const float *p, const float *q, size_t count) {
    double p_total = 0, q_total = 0, sum = 0;
    for (size_t i = 0; i < count; i++) p_total += exp((double)p[i]), q_total += exp((double)q[i]);
    for (size_t i = 0; i < count; i++)
        sum += exp((double)p[i]) / p_total * ((double)p[i] - q[i] + log(q_total / p_total));
    return sum;
}

/* Flat and peaked rows, under slight and gross noise. With a `spike`, one unlikely token becomes a likely one. */
static void expect_kept_rows_agree(double spread, double noise, double spike, double tolerance) {
    enum { WIDTH = 8000, ROWS = 24 };
    static float exact[WIDTH], other[WIDTH], copy[WIDTH], spare[WIDTH];
    uint64_t counter = 1;
    double got = 0, wanted = 0;
    hg_arena arena = {0};
    hg_error err;
    for (int row = 0; row < ROWS; row++) {
        for (int i = 0; i < WIDTH; i++) {
            exact[i] = i ? (float)(spread * normal(&counter)) : -20;
            other[i] = (float)(exact[i] + 3 + noise * normal(&counter) + (i ? 0 : spike));
        }
        wanted += plain_divergence(exact, other, WIDTH);
        hg_score_row kept;
        expect_ok(hg_score_row_keep(memcpy(copy, exact, sizeof copy), WIDTH, spare, &arena, &kept, &err), &err);
        assert_true(kept.likely_count + kept.drawn_count <= 768);
        assert_true(hg_score_row_divergence(&kept, exact, WIDTH, spare) < 1e-14);
        got += hg_score_row_divergence(&kept, other, WIDTH, spare);
        other[0] = NAN;
        assert_true(isinf(hg_score_row_divergence(&kept, other, WIDTH, spare)));
    }
    expect_near(got, wanted, tolerance);
    hg_arena_fini(&arena);
}

static void a_kept_row_gives_the_whole_rows_divergence(void **state) {
    (void)state;
    expect_kept_rows_agree(0.5, 0.1, 0, 0.05);
    expect_kept_rows_agree(2, 0.001, 0, 0.05);
    expect_kept_rows_agree(4, 0.1, 0, 0.01);
    expect_kept_rows_agree(3, 1, 0, 0.05);
    expect_kept_rows_agree(2, 0.01, 29, 0.05);
}

static hg_evidence evidence_of(const double *errors, size_t count) {
    hg_evidence evidence = {0};
    for (size_t i = 0; i < count; i++) hg_evidence_add(&evidence, &(hg_deviation){{true}, {errors[i]}});
    return evidence;
}

static void the_bound_is_students_and_holds_under_skew(void **state) {
    (void)state;
    /* Tables give 2.998 for seven degrees of freedom. */
    hg_evidence evidence =
        evidence_of((double[]){1e4 + 1, 1e4 + 2, 1e4 + 3, 1e4 + 4, 1e4 + 5, 1e4 + 6, 1e4 + 7, 1e4 + 8}, 8);
    expect_near(hg_evidence_bound(&evidence) - 1e4, 4.5 + 2.998 * sqrt(6.0 / 8), 1e-3);
    for (int i = 0; i < 8; i++) hg_evidence_add(&evidence, &(hg_deviation){.has[1] = true, .errors[1] = 2e4});
    assert_true(hg_evidence_mean(&evidence) == 2e4 && hg_evidence_bound(&evidence) == 2e4);
    evidence = evidence_of((double[]){0, 0, 0}, 3);
    assert_true(isinf(hg_evidence_bound(&evidence)));
    evidence = evidence_of((double[]){0, 0, 0, NAN, 0}, 5);
    assert_true(isinf(hg_evidence_mean(&evidence)) && isinf(hg_evidence_bound(&evidence)));

    enum { TRIALS = 2000, COUNT = 32 };
    uint64_t counter = 0;
    int misses = 0;
    for (int trial = 0; trial < TRIALS; trial++) {
        double errors[COUNT];
        for (int i = 0; i < COUNT; i++) errors[i] = exp(normal(&counter));
        evidence = evidence_of(errors, COUNT);
        misses += hg_evidence_bound(&evidence) < exp(0.5);
    }
    assert_in_range(misses, 1, TRIALS / 25);
}

static hg_deviation deviation_of(bench *b, const hg_sample *sample, hg_precision prefill, hg_precision decode) {
    hg_engine *engine = bench_engine(b, prefill, decode);
    hg_tester *exact, *other;
    const hg_reference *reference;
    hg_deviation deviation;
    expect_ok(hg_tester_create(&b->subject, b->exact, &exact, &b->err), &b->err);
    expect_ok(hg_tester_create(&b->subject, engine, &other, &b->err), &b->err);
    expect_ok(hg_tester_record(exact, sample, &b->arena, &reference, &b->err), &b->err);
    expect_ok(hg_tester_compare(other, sample, reference, &deviation, &b->err), &b->err);
    uint64_t busy_ns[HG_MAX_DEVICES] = {0};
    hg_tester_take_busy(other, busy_ns);
    assert_true(busy_ns[0] > 0);
    hg_tester_destroy(exact);
    hg_tester_destroy(other);
    hg_engine_destroy(engine);
    return deviation;
}

/* A token at a time, as a request generates them. */
static const float *logits_in_turn(bench *b, hg_engine *engine, const hg_sample *sample) {
    float *logits = hg_arena_array(&b->arena, sample->token_count, TEST_VOCABULARY * sizeof(float), &b->err);
    int32_t pages[TEST_CONTEXT / HG_PAGE_TOKENS];
    for (size_t i = 0; i < HG_COUNT(pages); i++) pages[i] = (int32_t)i;
    hg_forward *forward;
    expect_ok(hg_forward_create(engine, HG_COUNT(pages), TEST_CONTEXT, &forward, &b->err), &b->err);
    expect_ok(hg_forward_resize(forward, HG_COUNT(pages), &b->err), &b->err);
    for (size_t at = 0; at < sample->token_count; at++) {
        const hg_piece piece = {sample->tokens + at,
                                NULL,
                                1,
                                (int32_t)at,
                                pages,
                                1,
                                at < sample->prompt_count ? HG_PHASE_PREFILL : HG_PHASE_DECODE};
        hg_forward_result result;
        expect_ok(hg_forward_run(forward, &piece, 1, &result, &b->err), &b->err);
        memcpy(logits + at * TEST_VOCABULARY, result.rows, TEST_VOCABULARY * sizeof(float));
    }
    hg_forward_destroy(forward);
    return logits;
}

static void a_decoders_phases_are_measured_apart(void **state) {
    test_checkpoint_write(*state, &(test_checkpoint){0});
    bench b;
    bench_open(&b, *state);
    const hg_tensor ids = test_tensor(&b.arena, 1, "INT32[150]~(0,256)");
    hg_sample *sample;
    expect_ok(hg_sample_from_generation(&b.subject, ids.data, 70, (int32_t *)ids.data + 70, 80, &sample, &b.err),
              &b.err);
    hg_engine *engine = bench_engine(&b, HG_PRECISION_W8, HG_PRECISION_W4);
    const float *exact = logits_in_turn(&b, b.exact, sample), *other = logits_in_turn(&b, engine, sample);
    hg_engine_destroy(engine);
    double wanted[HG_PART_COUNT] = {0};
    for (size_t at = 0; at < 150; at++)
        wanted[at >= 70] +=
            plain_divergence(exact + at * TEST_VOCABULARY, other + at * TEST_VOCABULARY, TEST_VOCABULARY) /
            (at >= 70 ? 80 : 70);
    hg_deviation got = deviation_of(&b, sample, HG_PRECISION_W8, HG_PRECISION_W4);
    for (hg_part part = 0; part < HG_PART_COUNT; part++) expect_near(got.errors[part], wanted[part], 0.01);
    assert_true(wanted[0] > 0 && wanted[1] > 10 * wanted[0]);
    got = deviation_of(&b, sample, HG_PRECISION_F32, HG_PRECISION_W4);
    assert_true(got.errors[HG_PART_FIRST] < 1e-14 && got.errors[HG_PART_GENERATED] > 10 * wanted[0]);
    hg_sample_destroy(sample);
    bench_close(&b);
}

static void expect_error_to_follow_precision(bench *b) {
    double none = 0, fine = 0, coarse = 0;
    for (size_t i = 0; i < b->set.count && i < 6; i++) {
        none += deviation_of(b, b->set.items[i], HG_PRECISION_F32, HG_PRECISION_F32).errors[0];
        fine += deviation_of(b, b->set.items[i], HG_PRECISION_W8, HG_PRECISION_W8).errors[0];
        coarse += deviation_of(b, b->set.items[i], HG_PRECISION_W4, HG_PRECISION_W4).errors[0];
    }
    if (!(none < 1e-14 && fine > 1e-12 && coarse > 5 * fine && coarse < 10)) fail_msg("%g %g %g", none, fine, coarse);
    bench_close(b);
}

static void encoders_are_measured(void **state) {
    static const char *const architectures[] = {"BertModel", "BertForSequenceClassification"};
    for (size_t i = 0; i < HG_COUNT(architectures); i++) {
        test_checkpoint_write(*state, &(test_checkpoint){.architecture = architectures[i]});
        bench b;
        bench_open(&b, *state);
        assert_int_equal(b.subject.measure, i ? HG_MEASURE_KL : HG_MEASURE_COSINE);
        bench_invent(&b);
        expect_error_to_follow_precision(&b);
    }
}

static void speech_models_are_measured(void **state) {
    const scratch_path folders[] = {scratch_join(*state, "whisper"), scratch_join(*state, "ctc")};
    recording_write_model(folders[0].text);
    test_checkpoint_write(folders[1].text, &(test_checkpoint){.architecture = "Wav2Vec2ForCTC",
                                                              .config = "{'vocab_size': 3, 'conv_stride': [20, 16]}"});
    scratch_write(folders[1].text, "vocab.json", "{\"A\": 0, \"B\": 1, \"|\": 2}");
    samples_write_noise(*state, "noise.wav", 1, 0.9);
    for (size_t i = 0; i < HG_COUNT(folders); i++) {
        bench b;
        bench_open(&b, folders[i].text);
        bench_read(&b, *state);
        expect_error_to_follow_precision(&b);
    }
}

static void a_sample_that_gives_nan_in_f32_is_refused(void **state) {
    bench b;
    bench_open_onnx(&b, *state, "input x FP32[2]; y = Sqrt(x); output y FP32[2]");
    samples_write_array(*state, "a.npy", 0, "[1.0,-1]");
    bench_read(&b, *state);
    hg_tester *tester;
    const hg_reference *reference;
    expect_ok(hg_tester_create(&b.subject, b.exact, &tester, &b.err), &b.err);
    expect_error(hg_tester_record(tester, b.set.items[0], &b.arena, &reference, &b.err), HG_INVALID, &b.err,
                 "not a number");
    hg_tester_destroy(tester);
    bench_close(&b);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(tensors_are_measured_by_the_definitions),
        cmocka_unit_test(a_kept_row_gives_the_whole_rows_divergence),
        cmocka_unit_test(the_bound_is_students_and_holds_under_skew),
        scratch_test(a_decoders_phases_are_measured_apart),
        scratch_test(encoders_are_measured),
        scratch_test(speech_models_are_measured),
        scratch_test(a_sample_that_gives_nan_in_f32_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
