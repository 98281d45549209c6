/* Whisper's decoding, with a script in the model's place. A window is one second: 50 frames. */
#include <math.h>

#include "tests/models/speech/recording.h"

static listener model;
static hg_speech_model *speech;
static recording tape;

static int set_up(void **state) {
    if (scratch_create(state)) return -1;
    recording_write_model(*state);
    expect_ok(listener_load(&model, *state, 0), &model.err);
    expect_ok(hg_speech_model_load(*state, model.model, &model.budget, &speech, &model.err), &model.err);
    return !speech;
}

static int tear_down(void **state) {
    hg_speech_model_destroy(speech);
    listener_close(&model);
    return scratch_remove(state);
}

/* A script is a reading's text, with times as <FRAME>. After a leading '~' the model hears no speech, after a '^' it
 * leans that way, and with a '?' it is unsure. It takes any speech for German, and each token's attention is five
 * frames on from the one before. */
static void play_piece(const hg_whisper_piece *piece, const char **script, float rows[][VOCABULARY]) {
    for (int32_t row = 0; piece->alignments && row < piece->count; row++)
        for (int frame = 0; frame < FRAMES; frame++)
            piece->alignments[row * FRAMES + frame] = frame / 5 == row - 3 ? 1 : 0.01f;
    if (!piece->wanted_count) return;
    rows[0][GERMAN] = 1;
    if (!*script) return; /* it is only asked for the language */
    if (**script == '~') rows[0][NO_SPEECH] = 50, ++*script;
    if (**script == '^') rows[0][NO_SPEECH] = 6.7f, ++*script;
    const bool is_unsure = strchr(*script, '?');
    char *end = (char *)*script;
    const long id = !*end || *end == '?' ? END : *end == '<' ? FIRST_TIME + strtol(end + 1, &end, 10) : (uint8_t)*end;
    rows[piece->wanted_count - 1][id] = is_unsure ? 4 : 40;
    *script = id == END ? NULL : end + 1;
}

/* Plays the scripts in turn, which must just suffice. */
static void play(double seconds, sound kind, hg_transcription asked, const char *const *scripts, const char *wanted) {
    recording_open(&tape, speech, seconds, kind, asked);
    hg_sampler sampler;
    hg_error *err = &tape.job.error;
    expect_ok(hg_sampler_init(&sampler, VOCABULARY, &tape.arena, err), err);
    for (const char *script = NULL; !tape.job.is_finished;) {
        expect_ok(hg_listener_fill(&tape.job, speech), err);
        hg_listener *ear = tape.job.listener;
        assert_false(hg_listener_hears_nothing(ear));
        for (expect_ok(hg_reading_begin(ear), err); ear->phase != HG_WAITING;) {
            if (ear->phase == HG_READING && !ear->reading.count) script = *scripts++;
            if (ear->phase == HG_READING && !script) abort(); /* they ran out */
            hg_whisper_piece piece;
            float rows[4][VOCABULARY] = {0};
            expect_ok(hg_reading_piece(ear, &piece), err);
            play_piece(&piece, &script, rows);
            expect_ok(hg_reading_use(ear, &sampler, rows[0]), err);
        }
    }
    assert_null(*scripts);
    assert_string_equal(tape.told, wanted);
}

#define SCRIPTS(...)                                                                                                   \
    (const char *const[]) { __VA_ARGS__, NULL }

static void expect_fed(const int32_t *ids, size_t count) {
    assert_int_equal(tape.job.listener->fed_count, count);
    assert_memory_equal(tape.job.listener->fed, ids, count * sizeof *ids);
    recording_close(&tape);
}

static void the_decoder_is_told_the_prompt_the_language_and_the_task(void **state) {
    (void)state;
    play(0.5, SOUND_BURSTS, (hg_transcription){0}, SCRIPTS(" ja"), "[0.00-0.50  ja]");
    assert_string_equal(tape.transcription.language_name, "german");
    expect_fed((int32_t[]){START, GERMAN, TRANSCRIBE, NO_TIMES}, 4);
    const hg_transcription asked = {
        .language = "zh-CN", .prompt = hg_span_of("\nab "), .translates = true, .wants_times = true};
    play(1, SOUND_BURSTS, asked, SCRIPTS("<5> yes<30>"), "[0.10-0.60  yes]");
    expect_fed((int32_t[]){PREVIOUS, ' ', 'a', 'b', START, CHINESE, TRANSLATE}, 7);
}

static void the_next_window_starts_after_the_last_whole_segment(void **state) {
    (void)state;
    play(2.5, SOUND_BURSTS, (hg_transcription){0}, SCRIPTS("<0>a<10><15>b<35><40>cut", "<5>c<20>", "<0>d"),
         "[0.00-0.20 a][0.30-0.70 b][0.80-1.10 c][1.70-2.50 d]");
    assert_int_equal(tape.last.seek, 170);
    recording_close(&tape);
}

static void a_reading_that_repeats_or_is_unsure_is_tried_warmer(void **state) {
    (void)state;
    const char *loop = "lalalalalalalalalalalalalalalalalalalalalalalala";
    play(1, SOUND_BURSTS, (hg_transcription){0}, SCRIPTS("hm?", loop, "fine"), "[0.00-1.00 fine]");
    assert_float_equal(tape.last.temperature, 0.4, 1e-6);
    recording_close(&tape);
    play(1, SOUND_BURSTS, (hg_transcription){0}, SCRIPTS("hm?", loop, loop, loop, loop, loop), "[0.00-1.00 hm]");
    recording_close(&tape);
}

static void no_speech_gives_no_words(void **state) {
    (void)state;
    play(2, SOUND_BURSTS, (hg_transcription){0}, SCRIPTS("^<0>you?", "~<0>so"), "[1.00-2.00 so]");
    recording_close(&tape);
    play(2, SOUND_STEADY, (hg_transcription){0}, SCRIPTS("^<0>you", "<0>so"), "[1.00-2.00 so]");
    recording_close(&tape);
}

static void a_brief_clip_keeps_its_words_unless_it_is_plainly_no_speech(void **state) {
    (void)state;
    play(0.7, SOUND_BURSTS, (hg_transcription){0}, SCRIPTS("^hm?", "^no"), "[0.00-0.70 no]");
    recording_close(&tape);
    play(0.1, SOUND_BURSTS, (hg_transcription){0}, SCRIPTS("^yes"), "[0.00-0.10 yes]"); /* half of it is loud */
    recording_close(&tape);
    play(0.7, SOUND_BURSTS, (hg_transcription){0}, SCRIPTS("~you"), "");
    recording_close(&tape);
    play(0.7, SOUND_STEADY, (hg_transcription){0}, SCRIPTS("^you"), "");
    recording_close(&tape);
}

/* Ten seconds of hiss, the duller the more of each sample stays in the next. A syllable is a tone as loud, of 0.2 s. */
static bool passes_for_nothing(float stays, size_t muted_count, bool has_syllable) {
    enum { HERTZ = 16000, COUNT = 10 * HERTZ };
    static float samples[COUNT];
    srand48(1);
    float hiss = 0;
    for (size_t at = 0; at < COUNT; at++) {
        hiss = stays * hiss + sqrtf(1 - stays * stays) * 0.1f * (float)(drand48() - 0.5);
        samples[at] = at < muted_count ? 0 : hiss;
        if (has_syllable && at / (HERTZ / 5) == 40) samples[at] += 0.04f * sinf((float)at * 0.2f);
    }
    const hg_speech_model long_windows = {.sample_rate = HERTZ, .window_samples = COUNT};
    return hg_listener_hears_nothing(&(hg_listener){.speech = &long_windows, .samples = samples, .held_count = COUNT});
}

static void hiss_alone_never_reaches_the_model(void **state) {
    (void)state;
    for (size_t muted_count = 0; muted_count <= 100000; muted_count += 100000)
        for (int kind = 0; kind < 4; kind++)
            assert_int_equal(passes_for_nothing(kind / 2 ? 0.99f : 0, muted_count, kind % 2), kind % 2 == 0);
}

static void words_take_their_times_from_the_attention(void **state) {
    (void)state;
    play(1, SOUND_BURSTS, (hg_transcription){.wants_words = true}, SCRIPTS("<0>ab, c<25><25> d<50>"),
         "[0.00-0.50 ab, c(0.00-0.20 ab,)(0.30-0.50 c)][0.50-0.70  d(0.50-0.70 d)]");
    recording_close(&tape);
    play(1, SOUND_BURSTS, (hg_transcription){.language = "Chinese", .wants_words = true},
         SCRIPTS("<0>\xe4\xbd\xa0\xe5\xa5\xbd<50>"),
         "[0.00-0.60 \xe4\xbd\xa0\xe5\xa5\xbd(0.00-0.30 \xe4\xbd\xa0)(0.30-0.60 \xe5\xa5\xbd)]");
    recording_close(&tape);
}

/* Which of some tokens may follow, when all but the times are equally likely. */
static void expect_allowed(const int32_t *tokens, size_t count, float time_logit, const char *wanted) {
    static const int32_t probes[] = {
        'a', '#', END, GERMAN, FIRST_TIME + 4, FIRST_TIME + 5, FIRST_TIME + 10, FIRST_TIME + 11};
    float logits[VOCABULARY], spare[VOCABULARY];
    for (int id = 0; id < VOCABULARY; id++) logits[id] = id < FIRST_TIME ? 0 : time_logit;
    hg_reading_mask(speech->whisper, &(hg_reading){(int32_t *)tokens, .count = count}, true, logits, spare);
    for (size_t i = 0; i < HG_COUNT(probes); i++) assert_int_equal(isinf(logits[probes[i]]) ? '-' : '+', wanted[i]);
}

static void times_come_in_pairs_and_never_go_back(void **state) {
    (void)state;
    const int32_t tokens[] = {FIRST_TIME + 4, 'a', FIRST_TIME + 5, FIRST_TIME + 10, 'a'};
    expect_allowed(tokens, 0, -9, "----+++-");
    expect_allowed(tokens, 1, -9, "+-+-----");
    expect_allowed(tokens, 2, -9, "+-+--+++");
    expect_allowed(tokens, 2, -3, "-----+++");
    expect_allowed(tokens, 3, -9, "--+--+++");
    expect_allowed(tokens, 4, -9, "+-+-----");
    expect_allowed(tokens, 5, -9, "+-+----+");
}

static void what_the_model_cannot_do_is_refused(void **state) {
    const hg_transcription asked[] = {{.language = "xx"},      {.language = "fr"}, {.temperature = 1.5f},
                                      {.prompt = {"\xff", 1}}, {.language = "de"}, {.translates = true},
                                      {.wants_words = true}};
    static const char *const fields[] = {
        "language", "language", "temperature", "prompt", "language", "model", "timestamp_granularities"};
    hg_speech_model *english;
    scratch_write(*state, "generation_config.json", "{\"is_multilingual\": false}");
    expect_ok(hg_speech_model_load(*state, model.model, NULL, &english, &model.err), &model.err);
    for (size_t i = 0; i < HG_COUNT(asked); i++) {
        hg_transcription transcription = asked[i];
        const char *field;
        assert_int_equal(
            hg_transcription_prepare(&transcription, i < 4 ? speech : english, &(hg_arena){0}, &field, &model.err),
            HG_INVALID);
        assert_string_equal(field, fields[i]);
    }
    hg_speech_model *multilingual = speech;
    speech = english;
    play(1, SOUND_BURSTS, (hg_transcription){0}, SCRIPTS("so"), "[0.00-1.00 so]");
    expect_fed((int32_t[]){START, NO_TIMES}, 2);
    speech = multilingual;
    hg_speech_model_destroy(english);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_decoder_is_told_the_prompt_the_language_and_the_task),
        cmocka_unit_test(the_next_window_starts_after_the_last_whole_segment),
        cmocka_unit_test(a_reading_that_repeats_or_is_unsure_is_tried_warmer),
        cmocka_unit_test(no_speech_gives_no_words),
        cmocka_unit_test(a_brief_clip_keeps_its_words_unless_it_is_plainly_no_speech),
        cmocka_unit_test(hiss_alone_never_reaches_the_model),
        cmocka_unit_test(words_take_their_times_from_the_attention),
        cmocka_unit_test(times_come_in_pairs_and_never_go_back),
        cmocka_unit_test(what_the_model_cannot_do_is_refused),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
