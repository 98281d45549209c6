/* CTC's decoding, with a script in the model's place: a character to each frame of 20 ms. */
#include "gemm/cpu/pacer.h"
#include "tests/models/speech/recording.h"

enum { FRAME_SAMPLES = 320, WIDTH = 5 };
static const char alphabet[] = "_|ab";
static const hg_span letters[] = {{0}, {0}, {"a", 1}, {"b", 1}};

/* Frames at the edge of a window, but not of the recording, are misheard. */
static void play(recording *tape, const char *script, size_t window_frames, bool wants_words) {
    hg_ctc_setup setup = {.letters = letters, .letter_count = HG_COUNT(letters), .delimiter = 1};
    const hg_speech_model speech = {
        .sample_rate = 16000, .window_samples = window_frames * FRAME_SAMPLES, .ctc = &setup};
    recording_open(tape, &speech, ((double)strlen(script) + 0.25) / 50, SOUND_STEADY,
                   (hg_transcription){.wants_words = wants_words});
    hg_error *err = &tape->job.error;
    while (!tape->job.is_finished) {
        expect_ok(hg_listener_fill(&tape->job, &speech), err);
        hg_listener *ear = tape->job.listener;
        const size_t first = ear->offset / FRAME_SAMPLES, count = hg_window_count(ear) / FRAME_SAMPLES;
        float *logits = hg_arena_array(&tape->arena, count, WIDTH * sizeof *logits, err);
        for (size_t i = 0; i < count; i++) {
            const bool is_misheard = (first && i < 3) || (!hg_window_is_last(ear) && i + 3 >= count);
            logits[i * WIDTH + (is_misheard ? 3 : strcspn(alphabet, (char[]){script[first + i], 0}))] = 9;
        }
        expect_ok(hg_ctc_read(ear, logits, count, WIDTH), err);
    }
    recording_close(tape);
}

static void repeats_merge_unless_a_blank_parts_them(void **state) {
    (void)state;
    recording tape;
    play(&tape, "|_aa_abb?||_b|___________________________________ba", 100, true);
    assert_string_equal(tape.told, "[0.04-0.26  aab b(0.04-0.16 aab)(0.24-0.26 b)][0.98-1.02  ba(0.98-1.02 ba)]");
}

static void windows_hand_over_between_words(void **state) {
    (void)state;
    static const char *const words[] = {"aa_b|", "b_b__||_", "_abab_a|", "a|"};
    char script[1024] = "";
    for (size_t i = 0, used = 0; i < 70; i++)
        used += snprintf(script + used, sizeof script - used, "%s", words[i * i / 3 % 4]);
    recording whole, cut;
    play(&whole, script, 1000, true);
    play(&cut, script, 48, true);
    assert_true(cut.last.index > 8);
    const char *at = whole.told, *other = cut.told;
    for (int i = 0; i < 70; i++, at++, other++) {
        at = strchr(at, '(');
        other = strchr(other, '(');
        if (!at || !other) abort();
        assert_memory_equal(at, other, strcspn(at, ")") + 1);
    }
    assert_null(strchr(other, '('));
}

/* The seeded model's letters are nonsense, but all of them are spelt "X" here. */
static void a_checkpoint_with_a_vocabulary_transcribes(void **state) {
    test_checkpoint_write(*state, &(test_checkpoint){.architecture = "Wav2Vec2ForCTC",
                                                     .config = "{'vocab_size': 3, 'conv_stride': [20, 16]}"});
    listener model;
    hg_error *err = &model.err;
    hg_speech_model *speech;
    expect_ok(listener_load(&model, *state, 0), err);
    expect_ok(hg_speech_model_load(*state, model.model, &model.budget, &speech, err), err);
    assert_null(speech);
    scratch_write(*state, "vocab.json", "{\"X\": 0, \"XX\": 1, \"XXX\": 2, \"|\": 3}");
    scratch_write(*state, "tokenizer_config.json", "{\"do_lower_case\": true}");
    expect_ok(hg_speech_model_load(*state, model.model, &model.budget, &speech, err), err);
    expect_ok(hg_engine_create(model.model, &(hg_plan){.layers = model.layers}, &model.devices, &model.engine, err),
              err);
    hg_transcriber *transcriber;
    expect_ok(hg_transcriber_create(model.engine, speech, 1, &model.budget, &transcriber, err), err);
    for (int is_tiny = 0; is_tiny < 2; is_tiny++) {
        recording tape;
        recording_open(&tape, speech, is_tiny ? 0.001 : 0.5, SOUND_STEADY, (hg_transcription){0});
        hg_transcriber_add(transcriber, &tape.job);
        hg_cpu_pace(model.devices.devices[0], &(hg_pacer){.is_cancelled = true});
        expect_error(hg_transcriber_step(transcriber, &(hg_transcriber_report){0}, err), HG_BUSY, err, "cancelled");
        hg_cpu_pace(model.devices.devices[0], NULL);
        expect_ok(hg_transcriber_step(transcriber, &(hg_transcriber_report){0}, err), err);
        expect_ok(tape.job.status, &tape.job.error);
        assert_true(tape.job.is_finished);
        assert_non_null(strstr(tape.told, is_tiny ? "[0.00-0.00  x" : "[0.00-0.50  x"));
        hg_transcriber_remove(transcriber, &tape.job);
        recording_close(&tape);
    }
    hg_transcriber_destroy(transcriber);
    hg_speech_model_destroy(speech);
    listener_close(&model);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(repeats_merge_unless_a_blank_parts_them),
        cmocka_unit_test(windows_hand_over_between_words),
        scratch_test(a_checkpoint_with_a_vocabulary_transcribes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
