#include "tests/models/speech/recording.h"

#include "tests/support/checkpoint_text.h"

void recording_write_model(const char *folder) {
    static const char *const marks[] = {"<|endoftext|>", "<|startoftranscript|>", "<|en|>",         "<|de|>",
                                        "<|zh|>",        "<|translate|>",         "<|transcribe|>", "<|startofprev|>",
                                        "<|nospeech|>",  "<|notimestamps|>"};
    char config[32];
    snprintf(config, sizeof config, "{'vocab_size': %d}", VOCABULARY);
    listener_write(folder, config, HG_F32);
    json_t *vocabulary = json_object(), *added = json_array();
    for (int byte = 0; byte < END; byte++) {
        char spelling[4] = "";
        hg_character_put(spelling, hg_character_of_byte(byte));
        json_object_set_new(vocabulary, spelling, json_integer(byte));
    }
    for (size_t i = 0; i < HG_COUNT(marks); i++)
        json_array_append_new(added, json_pack("{ss sb}", "content", marks[i], "special", true));
    json_t *tokenizer =
        json_pack("{so s{ss so s[]}}", "added_tokens", added, "model", "type", "BPE", "vocab", vocabulary, "merges");
    test_json_override(
        tokenizer,
        "{'pre_tokenizer': {'type': 'ByteLevel', 'add_prefix_space': false}, 'decoder': {'type': 'ByteLevel'}}");
    test_json_write(folder, "tokenizer.json", tokenizer);
    scratch_write(folder, "generation_config.json",
                  "{\"suppress_tokens\": [35], \"begin_suppress_tokens\": [256], \"max_initial_timestamp_index\": 10,"
                  " \"alignment_heads\": [[1, 2], [9, 0]]}");
}

static void note(recording *r, char open, double start, double end, hg_span text) {
    const size_t used = strlen(r->told);
    snprintf(r->told + used, sizeof r->told - used, "%c%.2f-%.2f %.*s", open, start, end, (int)text.bytes, text.data);
}

static void close_note(recording *r, const char *close) {
    strncat(r->told, close, sizeof r->told - strlen(r->told) - 1);
}

static bool on_segment(hg_transcription *transcription, const hg_segment *segment) {
    recording *r = transcription->context;
    assert_int_equal(segment->index, *r->told ? r->last.index + 1 : 0);
    assert_true(r->last.end <= segment->start && segment->start <= segment->end &&
                segment->end <= transcription->seconds);
    note(r, '[', segment->start, segment->end, segment->text);
    for (const hg_spoken_word *word = segment->words; word && word < segment->words + segment->word_count; word++) {
        assert_true(segment->start <= word->start && word->start <= word->end && word->end <= segment->end);
        note(r, '(', word->start, word->end, word->text);
        close_note(r, ")");
    }
    close_note(r, "]");
    r->last = *segment;
    return !r->stops;
}

void recording_open(recording *r, const hg_speech_model *speech, double seconds, sound kind, hg_transcription asked) {
    enum { RATE = HG_WHISPER_SAMPLE_RATE, FLOATS = 3 };
    *r = (recording){.transcription = asked, .job.transcription = &r->transcription};
    r->transcription.on_segment = on_segment;
    r->transcription.context = r;
    hg_error err;
    const uint32_t count = (uint32_t)(seconds * RATE), bytes = count * sizeof(float);
    hg_text wave = {.arena = &r->arena, .err = &err};
    hg_text_add(&wave, "RIFF", 4);
    hg_text_add(&wave, &(uint32_t){36 + bytes}, 4);
    hg_text_add(&wave, "WAVEfmt ", 8);
    hg_text_add(&wave, (uint32_t[]){16, FLOATS | 1 << 16, RATE, RATE * sizeof(float), sizeof(float) | 32 << 16}, 20);
    hg_text_add(&wave, "data", 4);
    hg_text_add(&wave, &bytes, 4);
    for (uint32_t at = 0; at < count; at++) {
        const bool is_loud = kind == SOUND_STEADY || (kind == SOUND_BURSTS && at % (RATE / 5) < RATE / 20);
        hg_text_add(&wave, &(float){is_loud ? listener_audio()[at % WINDOW] : 0}, sizeof(float));
    }
    const char *field;
    const hg_audio_request request = {{wave.data, -1, 0, wave.bytes}, RATE, seconds + 1, NULL};
    expect_ok(hg_audio_open(&request, &r->transcription.audio, &err), &err);
    expect_ok(hg_transcription_prepare(&r->transcription, speech, &r->arena, &field, &err), &err);
}

void recording_close(recording *r) {
    hg_speech_job_fini(&r->job);
    hg_audio_close(r->transcription.audio);
    hg_arena_fini(&r->arena);
}
