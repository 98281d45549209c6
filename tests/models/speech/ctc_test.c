/* CTC's decoding, with a script in the model's place: a character to each frame of 20 ms. */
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

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(repeats_merge_unless_a_blank_parts_them),
        cmocka_unit_test(windows_hand_over_between_words),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
