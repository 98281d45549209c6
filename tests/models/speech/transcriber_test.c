/* Many recordings through the seeded Whisper, whose words are nonsense but must not depend on their company. */
#include "tests/models/allocation/failing.h"
#include "tests/models/speech/recording.h"

enum { TAPES = 3 };

static listener model;
static hg_speech_model *speech;

static int set_up(void **state) {
    if (scratch_create(state)) return -1;
    recording_write_model(*state);
    expect_ok(listener_load(&model, *state, 0), &model.err);
    expect_ok(
        hg_engine_create(model.model, &(hg_plan){.layers = model.layers}, &model.devices, &model.engine, &model.err),
        &model.err);
    expect_ok(hg_speech_model_load(*state, model.model, &model.budget, &speech, &model.err), &model.err);
    return !speech;
}

static int tear_down(void **state) {
    hg_speech_model_destroy(speech);
    listener_close(&model);
    return scratch_remove(state);
}

static hg_transcriber *create(size_t windows) {
    hg_transcriber *transcriber;
    expect_ok(hg_transcriber_create(model.engine, speech, windows, &model.budget, &transcriber, &model.err),
              &model.err);
    return transcriber;
}

/* A temperature above zero is not tried again, which keeps these short. */
static void open_tape(recording *tape, int index) {
    const hg_transcription asked[TAPES] = {{.temperature = 0.5f, .wants_words = true},
                                           {.temperature = 1, .seed = 7, .prompt = {"abc", 3}},
                                           {.language = "en"}};
    recording_open(tape, speech, (double[]){3.3, 1.2, 0.3}[index], SOUND_BURSTS, asked[index]);
    tape->job.budget = &model.budget;
}

static void step(hg_transcriber *transcriber) {
    expect_ok(hg_transcriber_step(transcriber, &(hg_transcriber_report){0}, &model.err), &model.err);
}

static void finish(hg_transcriber *transcriber, recording *tape) {
    while (!tape->job.is_finished) {
        step(transcriber);
        expect_ok(tape->job.status, &tape->job.error);
    }
    hg_transcriber_remove(transcriber, &tape->job);
    recording_close(tape);
}

static const char *alone(int index) {
    static recording tapes[TAPES];
    if (!*tapes[index].told) {
        hg_transcriber *transcriber = create(1);
        open_tape(&tapes[index], index);
        hg_transcriber_add(transcriber, &tapes[index].job);
        finish(transcriber, &tapes[index]);
        hg_transcriber_destroy(transcriber);
    }
    assert_true(*tapes[index].told);
    return tapes[index].told;
}

static void company_changes_no_answer_and_a_short_clip_ends_first(void **state) {
    (void)state;
    for (size_t windows = 1; windows <= TAPES; windows += 2) {
        recording tapes[TAPES];
        hg_transcriber *transcriber = create(windows);
        for (int i = 0; i < TAPES; i++) {
            open_tape(&tapes[i], i);
            hg_transcriber_add(transcriber, &tapes[i].job);
            step(transcriber);
        }
        for (int i = TAPES; i-- > 0;) {
            if (windows == 1) assert_false(tapes[0].job.is_finished);
            finish(transcriber, &tapes[i]);
            assert_string_equal(tapes[i].told, alone(i));
        }
        hg_transcriber_destroy(transcriber);
    }
}

static void a_job_goes_on_in_another_transcriber(void **state) {
    (void)state;
    recording tape;
    open_tape(&tape, 0);
    hg_transcriber *first = create(1), *second = create(1);
    hg_transcriber_add(first, &tape.job);
    while (!*tape.told) step(first);
    for (int i = 0; i < 3; i++) step(first), hg_transcriber_trim(first);
    hg_transcriber_remove(first, &tape.job);
    hg_transcriber_destroy(first);
    hg_transcriber_add(second, &tape.job);
    finish(second, &tape);
    hg_transcriber_destroy(second);
    assert_string_equal(tape.told, alone(0));
}

static void silence_costs_no_token_and_the_caller_can_stop(void **state) {
    (void)state;
    recording tape;
    hg_transcriber *transcriber = create(1);
    recording_open(&tape, speech, 2.5, SOUND_SILENT, (hg_transcription){0});
    hg_transcriber_add(transcriber, &tape.job);
    finish(transcriber, &tape);
    assert_string_equal(tape.told, "");
    assert_int_equal(tape.transcription.generated_tokens, 0);
    assert_float_equal(tape.transcription.seconds, 2.5, 0);
    open_tape(&tape, 0);
    tape.stops = true;
    hg_transcriber_add(transcriber, &tape.job);
    finish(transcriber, &tape);
    assert_int_equal(tape.last.index, 0);
    assert_true(*tape.told && tape.transcription.seconds < 3);
    hg_transcriber_destroy(transcriber);
}

/* The job fails, or the step does and is tried again. The transcriber is warm, so the requests are its own. */
static void any_allocation_may_fail(void **state) {
    (void)state;
    hg_transcriber *transcriber = create(1);
    recording first, tape;
    long refusals = 0;
    for (long nth = 0, has_failed = true; has_failed; nth++) {
        recording *at = nth ? &tape : &first;
        recording_open(at, speech, 0.2, SOUND_BURSTS, (hg_transcription){.temperature = 0.5f, .wants_words = true});
        at->job.budget = &model.budget;
        hg_transcriber_add(transcriber, &at->job);
        fail_allocation(nth);
        while (!at->job.is_finished && at->job.status == HG_OK) {
            const hg_status status = hg_transcriber_step(transcriber, &(hg_transcriber_report){0}, &model.err);
            if (status != HG_NO_MEMORY) expect_ok(status, &model.err);
        }
        has_failed = stop_failing();
        refusals += at->job.status == HG_NO_MEMORY;
        if (at->job.status != HG_NO_MEMORY) assert_string_equal(at->told, first.told);
        hg_transcriber_remove(transcriber, &at->job);
        recording_close(at);
    }
    assert_true(refusals > 10);
    hg_transcriber_destroy(transcriber);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(company_changes_no_answer_and_a_short_clip_ends_first),
        cmocka_unit_test(a_job_goes_on_in_another_transcriber),
        cmocka_unit_test(silence_costs_no_token_and_the_caller_can_stop),
        cmocka_unit_test(any_allocation_may_fail),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
