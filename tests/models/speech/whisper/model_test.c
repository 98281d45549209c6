#include <jansson.h>
#include <math.h>

#include "tests/models/allocation/failing.h"
#include "tests/models/speech/whisper/listener.h"

static json_t *recorded;

static void expect_samples(const json_t *samples, const float *actual, size_t bytes, double tolerance) {
    const size_t count = json_array_size(samples), elements = bytes / sizeof *actual;
    assert_true(count > 0);
    for (size_t i = 0; i < count; i++) {
        const double value = actual[(elements - 1) * (i + 1) / count];
        const double right = json_number_value(json_array_get(samples, i));
        if (!(fabs(value - right) <= tolerance)) fail_msg("sample %zu is %g, not %g", i, value, right);
    }
}

static void expect_dense_logits(listener *l, size_t count, const json_t *samples) {
    static float audio[WINDOW];
    int64_t ids[TOKENS], mask[TOKENS];
    for (size_t i = 0; i < WINDOW; i++) audio[i] = i < count ? listener_audio()[i] : 0;
    for (int i = 0; i < TOKENS; i++) ids[i] = listener_tokens()[i], mask[i] = 1;
    const hg_tensor inputs[] = {
        {HG_I64, {2, {1, TOKENS}}, ids}, {HG_I64, {2, {1, TOKENS}}, mask}, {HG_F32, {2, {1, WINDOW}}, audio}};
    expect_ok(hg_model_check_inputs(l->model, inputs, &l->err), &l->err);
    hg_runner *runner;
    hg_arena arena = {0};
    hg_job jobs[] = {{inputs, .arena = &arena}, {inputs, .arena = &arena}};
    expect_ok(hg_runner_create(l->engine, &runner, &l->err), &l->err);
    hg_runner_run(runner, (hg_job *[]){&jobs[0], &jobs[1]}, 2);
    expect_ok(jobs[1].status, &jobs[1].error);
    assert_int_equal(jobs[1].batch_jobs, 2);
    expect_samples(samples, jobs[1].outputs->data, hg_tensor_bytes(jobs[1].outputs), 1e-3);
    hg_runner_destroy(runner);
    hg_arena_fini(&arena);
}

static void answers_as_transformers_does(void **state) {
    assert_true(json_array_size(recorded) > 0);
    for (size_t i = 0; i < json_array_size(recorded); i++) {
        const json_t *one = json_array_get(recorded, i);
        const size_t count = json_integer_value(json_object_get(one, "count"));
        char *config = json_dumps(json_object_get(one, "config"), 0);
        listener_write(*state, config, i ? HG_F16 : HG_F32);
        free(config);
        listener l;
        hearing heard;
        listener_open(&l, *state, HG_PRECISION_F32);
        const hg_whisper_traits expected = {FRAMES, 64, TEST_VOCABULARY, 2 + (int64_t)i, 4};
        assert_memory_equal(hg_model_whisper_traits(l.model), &expected, sizeof expected);
        assert_int_equal(hg_model_sequence_traits(l.model)->kind, HG_SEQUENCES_NONE);
        expect_ok(listener_hear(&l, 1, count, &heard), &l.err);
        expect_samples(json_object_get(one, "logits"), heard.logits[0], sizeof heard.logits, 1e-3);
        expect_samples(json_object_get(one, "shares"), heard.shares[0][0], sizeof heard.shares, 1e-5);
        expect_dense_logits(&l, count, json_object_get(one, "logits"));
        listener_close(&l);
    }
}

/* Slot i takes i + 1 tokens at a time, and wants the last one's logits. */
static void expect_slots_apart(listener *l, const hearing *alone) {
    for (int32_t round = 0; round < TOKENS / SLOTS; round++) {
        hg_whisper_piece pieces[SLOTS];
        float shares[SLOTS][ALIGNMENT_HEADS * SLOTS][FRAMES];
        for (int32_t i = 0; i < SLOTS; i++) {
            const int32_t slot = (i + round) % SLOTS, first = round * (slot + 1);
            pieces[i] = (hg_whisper_piece){slot, listener_tokens() + first, slot + 1, first, 1, shares[i][0]};
        }
        hg_forward_result result;
        expect_ok(hg_whisper_decode(l->whisper, pieces, SLOTS, &result, &l->err), &l->err);
        for (size_t i = 0; i < SLOTS; i++) {
            const hg_whisper_piece *piece = &pieces[i];
            const hearing *expected = &alone[piece->slot];
            assert_memory_equal(result.rows + i * TEST_VOCABULARY,
                                expected->logits[piece->first_position + piece->count - 1], sizeof expected->logits[0]);
            for (size_t head = 0; head < ALIGNMENT_HEADS; head++)
                assert_memory_equal(shares[i][head * piece->count], expected->shares[head][piece->first_position],
                                    piece->count * sizeof(float[FRAMES]));
        }
    }
}

static void neither_cuts_nor_neighbours_nor_slots_change_a_bit(void **state) {
    static const hg_precision precisions[] = {HG_PRECISION_F32, HG_PRECISION_INT8, HG_PRECISION_W8, HG_PRECISION_W4};
    static const size_t counts[SLOTS] = {WINDOW, 0, 3000};
    listener_write(*state, NULL, HG_BF16);
    for (size_t p = 0; p < HG_COUNT(precisions); p++) {
        listener l;
        listener_open(&l, *state, precisions[p]);
        static hearing alone[SLOTS];
        for (size_t i = 0; i < SLOTS; i++) expect_ok(listener_hear(&l, 0, counts[i], &alone[i]), &l.err);
        assert_memory_not_equal(alone[0].logits, alone[2].logits, sizeof alone->logits);
        hg_forward_result result;
        for (size_t i = 0; i < SLOTS; i++) {
            const hg_whisper_window window = {i, listener_audio(), counts[i], true};
            expect_ok(hg_whisper_encode(l.whisper, &window, &result, &l.err), &l.err);
        }
        expect_slots_apart(&l, alone);
        hg_whisper_trim(l.whisper);
        expect_slots_apart(&l, alone);
        listener_close(&l);
    }
}

/* How many of the steps are layers whose names have that start, and are in that precision. */
static size_t count_layers(listener *l, const hg_whisper_piece *piece, const char *start, hg_precision precision) {
    hg_arena arena = {0};
    hg_step_report *steps;
    size_t step_count, count = 0;
    expect_ok(hg_whisper_profile(l->whisper, piece, piece != NULL, 1, &arena, &steps, &step_count, &l->err), &l->err);
    for (size_t i = 0; i < step_count; i++)
        count += steps[i].is_layer && strncmp(steps[i].name, start, strlen(start)) == 0 &&
                 (precision == HG_PRECISION_COUNT || steps[i].placement.precision == precision);
    hg_arena_fini(&arena);
    return count;
}

static void each_phase_runs_only_its_own_layers(void **state) {
    const hg_precision any = HG_PRECISION_COUNT;
    listener_write(*state, "{'decoder_layers': 3}", HG_F32);
    listener l;
    listener_open(&l, *state, HG_PRECISION_W8);
    assert_int_equal(count_layers(&l, NULL, "log_mel", HG_PRECISION_F32), 3);
    assert_int_equal(count_layers(&l, NULL, "encoder.", any), 2 + 2 * 5);
    assert_int_equal(count_layers(&l, NULL, "decoder.", any), 3 * 3);
    const hg_whisper_piece piece = {0, listener_tokens(), 1, .wanted_count = 1};
    assert_int_equal(count_layers(&l, &piece, "decoder.", any), 3 * 8);
    assert_int_equal(count_layers(&l, &piece, "", any), 3 * 8 + 1);
    listener_close(&l);
}

static void slots_are_charged_and_heads_are_checked(void **state) {
    listener_write(*state, NULL, HG_F32);
    listener l;
    listener_open(&l, *state, HG_PRECISION_F32);
    size_t bytes[HG_MAX_DEVICES];
    hg_whisper_slot_bytes(l.engine, bytes);
    const size_t full = hg_memory_used_bytes(&l.budget);
    expect_ok(hg_whisper_resize(l.whisper, 1, &l.err), &l.err);
    l.budget.limit_bytes = full - 1;
    expect_error(hg_whisper_resize(l.whisper, SLOTS, &l.err), HG_NO_MEMORY, &l.err, "memory");
    assert_int_equal(hg_memory_used_bytes(&l.budget), full - (SLOTS - 1) * bytes[0]);
    static const hg_alignment_head absent[] = {{2, 0}, {0, 4}, {-1, 0}, {0, -1}};
    for (size_t i = 0; i < HG_COUNT(absent); i++) {
        hg_whisper *other;
        expect_error(hg_whisper_create(l.engine, 1, &absent[i], 1, &other, &l.err), HG_INVALID, &l.err,
                     "outside a decoder of 2 layers with 4 heads");
    }
    listener_close(&l);
}

static void each_request_for_memory_may_fail(void **state) {
    listener_write(*state, "{'encoder_layers': 1, 'max_source_positions': 4, 'num_mel_bins': 8}", HG_F32);
    listener l;
    static hearing expected, heard;
    listener_open(&l, *state, HG_PRECISION_W8);
    expect_ok(listener_hear(&l, 0, WINDOW, &expected), &l.err);
    long nth = 0;
    for (bool has_failed = true; has_failed;) {
        hg_whisper_trim(l.whisper);
        expect_ok(hg_whisper_resize(l.whisper, 0, &l.err), &l.err);
        fail_allocation(nth += 1 + nth / 50);
        hg_status status = hg_whisper_resize(l.whisper, 1, &l.err);
        if (status == HG_OK) status = listener_hear(&l, 0, WINDOW, &heard);
        has_failed = stop_failing();
        if (status == HG_OK)
            assert_memory_equal(&heard, &expected, sizeof heard);
        else
            expect_error(status, HG_NO_MEMORY, &l.err, "memory");
    }
    assert_true(nth > 100);
    listener_close(&l);
}

int main(int count, char **words) {
    if (count != 2 || !(recorded = json_load_file(words[1], 0, NULL))) return 2;
    const struct CMUnitTest tests[] = {
        scratch_test(answers_as_transformers_does),
        scratch_test(neither_cuts_nor_neighbours_nor_slots_change_a_bit),
        scratch_test(each_phase_runs_only_its_own_layers),
        scratch_test(slots_are_charged_and_heads_are_checked),
        scratch_test(each_request_for_memory_may_fail),
    };
    const int failures = cmocka_run_group_tests(tests, NULL, NULL);
    json_decref(recorded);
    return failures;
}
