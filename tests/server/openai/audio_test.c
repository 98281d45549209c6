/* /v1/audio: forms in, and transcripts out. The subtitles' forms are SubRip's and WebVTT's. */
#include <stdio.h>

#include "tests/server/openai/scripted.h"

#define SPAN(text)                                                                                                     \
    { text, sizeof(text) - 1 }
#define PART(name, value) "--b\r\nContent-Disposition: form-data; name=\"" name "\"\r\n\r\n" value "\r\n"
#define EARS PART("model", "ears")
#define FORMAT(name) EARS PART("response_format", name)

enum { SAMPLE_RATE = 16000 };

static const hg_spoken_word words[] = {{SPAN("Grüß"), 0, 0.5, 0.25F}, {SPAN("dich."), 0.5, 1.25, 1}};
static const hg_segment segments[] = {
    {0, SPAN(" Grüß dich. "), 0, 1.25, 0, (const int32_t[]){7, 8}, 2, 0, -0.5F, 1.5F, 0.125F, words, 2},
    {1, SPAN(" a --> <b>\n\n&"), 3599.9996, 3723.004, .seek = 359900},
    {0},
};

/* The fields, and then a silent WAV file of so many seconds, unless that is 0. */
static test_reply post_form(const char *route, const char *fields, double seconds) {
    const uint32_t data_bytes = 2 * (uint32_t)(seconds * SAMPLE_RATE);
    const uint32_t header[] = {0x46464952,  36 + data_bytes, 0x45564157,   0x20746d66, 16,
                               1 | 1 << 16, /* PCM, mono */
                               SAMPLE_RATE, 2 * SAMPLE_RATE, 2 | 16 << 16, 0x61746164, data_bytes};
    char *body, path[64];
    size_t bytes;
    FILE *file = open_memstream(&body, &bytes);
    fputs(fields, file);
    if (data_bytes) {
        fputs("--b\r\nContent-Disposition: form-data; name=\"file\"; filename=\"blob\"\r\n\r\n", file);
        fwrite(header, sizeof header, 1, file);
        for (size_t i = 0; i < data_bytes; i++) fputc(0, file);
        fputs("\r\n", file);
    }
    fputs("--b--\r\n", file);
    fclose(file);
    snprintf(path, sizeof path, "POST /v1/audio/%s", route);
    const test_reply reply = scripted_send(path, "Content-Type: multipart/form-data; boundary=b\r\n", body, bytes);
    free(body);
    return reply;
}

static test_reply transcribe(const char *fields) { return post_form("transcriptions", fields, 1.5); }

static void expect_text(test_reply reply, const char *type, const char *text) {
    expect_reply(reply, 200, "");
    assert_string_equal(test_header(&reply, "Content-Type"), type);
    assert_string_equal(reply.body, text);
}

static void each_format_has_its_shape(void **state) {
    (void)state;
    script.segments = segments;
    expect_json(test_answer(transcribe(EARS PART("language", "") PART("temperature", "0.0") PART("stream", "False"))),
                "{'text':'Grüß dich.  a --> <b>\\n\\n&','usage':{'type':'duration','seconds':2}}");
    expect_text(transcribe(FORMAT("text")), "text/plain; charset=utf-8", "Grüß dich.  a --> <b>\n\n&\n");
    expect_text(transcribe(FORMAT("srt")), "text/plain; charset=utf-8",
                "1\n00:00:00,000 --> 00:00:01,250\nGrüß dich.\n\n2\n01:00:00,000 --> 01:02:03,004\na -- > <b>  &\n\n");
    expect_text(transcribe(FORMAT("vtt")), "text/vtt; charset=utf-8",
                "WEBVTT\n\n00:00:00.000 --> 00:00:01.250\nGrüß dich.\n\n01:00:00.000 --> 01:02:03.004\na --&gt; "
                "&lt;b&gt;  &amp;\n\n");
    assert_null(test_at(test_answer(transcribe(FORMAT("verbose_json"))), "words"));
    const json_t *answer = test_answer(transcribe(FORMAT("verbose_json") PART("timestamp_granularities[]", "word")
                                                      PART("timestamp_granularities[]", "segment")));
    expect_json(test_at(answer, "duration"), "1.5");
    expect_json(test_each(test_at(answer, "segments"), "seek"), "[0,359900]");
    expect_json(test_at(answer, "segments.0"),
                "{'id':0,'seek':0,'start':0.0,'end':1.25,'text':' Grüß dich. ','tokens':[7,8],"
                "'temperature':0,'avg_logprob':-0.5,'compression_ratio':1.5,'no_speech_prob':0.125}");
    expect_json(test_at(answer, "words"), "[{'word':'Grüß','start':0.0,'end':0.5,'probability':0.25},"
                                          "{'word':'dich.','start':0.5,'end':1.25,'probability':1}]");
}

static void no_speech_is_an_empty_transcript(void **state) {
    (void)state;
    expect_json(test_at(test_answer(transcribe(EARS)), "text"), "''");
    expect_json(test_at(test_answer(transcribe(FORMAT("verbose_json"))), "segments"), "[]");
    expect_text(transcribe(FORMAT("srt")), "text/plain; charset=utf-8", "");
    expect_json(test_each(test_events(transcribe(EARS PART("stream", "true"))), "text"), "['']");
}

static void a_stream_adds_up_to_the_text(void **state) {
    (void)state;
    script.segments = segments;
    const json_t *events = test_events(transcribe(EARS PART("stream", "true")));
    expect_json(test_each(events, "type"), "['transcript.text.delta','transcript.text.delta','transcript.text.done']");
    expect_same_json(test_joined(events, "delta"), test_at(events, "-1.text"));
    expect_same_json(test_at(events, "-1.text"), test_at(test_answer(transcribe(EARS)), "text"));
    expect_json(test_at(events, "-1.helmgemm.energy_joules"), "1.5");

    script.failure = HG_INVALID;
    expect_refusal(transcribe(EARS PART("stream", "true")), 400, "file", "it is damaged");
    script.fails_after = 1;
    expect_json(test_at(test_events(transcribe(EARS PART("stream", "true"))), "-1.error.param"), "'file'");
}

static void a_large_upload_is_read_whole(void **state) {
    (void)state;
    expect_json(test_at(test_answer(post_form("transcriptions", FORMAT("verbose_json"), 100)), "duration"), "100.0");
}

static void a_wrong_form_is_named(void **state) {
    (void)state;
    static const char *const cases[][3] = {
        {"", "model", "is missing"},
        {PART("model", "m"), "model", "generates text"},
        {EARS EARS, "model", "more than once"},
        {EARS PART("file", "x"), "file", "more than once"},
        {EARS PART("prompt", "\xff"), "prompt", "not UTF-8"},
        {EARS PART("prompt", "1"), "prompt", "takes no prompt"},
        {EARS PART("temperature", "1.5"), "temperature", "from 0 to 1"},
        {EARS PART("temperature", "1e"), "temperature", "is \"1e\""},
        {EARS PART("stream", "yes"), "stream", "true or false"},
        {FORMAT("xml"), "response_format", "\"srt\" or \"vtt\""},
        {FORMAT("srt") PART("stream", "true"), "stream", "text alone"},
        {EARS PART("timestamp_granularities[]", "word"), "timestamp_granularities", "verbose_json"},
        {EARS PART("timestamp_granularities", "letter"), "timestamp_granularities", "or both"},
        {EARS PART("include[]", "logprobs"), "include", "not supported"},
        {EARS PART("keywords[]", "a"), "keywords", "not a field"},
    };
    for (size_t i = 0; i < HG_COUNT(cases); i++) expect_refusal(transcribe(cases[i][0]), 400, cases[i][1], cases[i][2]);
    expect_refusal(post_form("transcriptions", EARS, 0), 400, "file", "is missing");
    expect_refusal(post_form("transcriptions", EARS PART("file", ""), 0), 400, "file", "empty");
    expect_refusal(post_form("transcriptions", EARS PART("file", "@talk.mp3"), 0), 400, "file", "");
    expect_refusal(post_form("translations", EARS, 1), 400, "model", "cannot translate");
    expect_refusal(scripted_post("audio/transcriptions", "'file':'x'"), 400, NULL, "expected multipart/form-data");
    char *fields;
    assert_true(asprintf(&fields, EARS PART("prompt", "%65537d"), 0) > 0);
    expect_refusal(transcribe(fields), 400, "prompt", "the limit is 65536");
    free(fields);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCRIPTED_TEST(each_format_has_its_shape),    SCRIPTED_TEST(no_speech_is_an_empty_transcript),
        SCRIPTED_TEST(a_stream_adds_up_to_the_text), SCRIPTED_TEST(a_large_upload_is_read_whole),
        SCRIPTED_TEST(a_wrong_form_is_named),
    };
    return cmocka_run_group_tests(tests, scripted_start, scripted_stop);
}
