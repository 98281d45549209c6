/* Files that the ffmpeg program writes, of tones and colours that a formula gives. */
#include "models/media/media.h"

#include <math.h>
#include <unistd.h>

#include "tests/check.h"
#include "tests/scratch.h"
#include "tests/support/files.h"

enum { RATE = 16000, SECONDS = 2, SAMPLES = RATE * SECONDS, ROOM = 3 * SAMPLES };

/* The channels' mean is 0.2 sin(440 Hz) + 0.1 sin(1 kHz). */
#define TONES "-f lavfi -i 'aevalsrc=0.4*sin(880*PI*t)|0.2*sin(2000*PI*t):s=48000:d=2'"

typedef struct {
    const char *options, *name;
    double most_error;
    bool states_length;
} recording;

static const recording recordings[] = {
    {"-c:a pcm_u8 -ar 8000", "u8.wav", 0.03, true},
    {"-c:a pcm_s16le -ar 16000", "s16.wav", 0.001, true},
    {"-c:a pcm_s24le -ar 96000 -af 'pan=7c|c0=c0|c1=c1|c2=c0|c3=c1|c4=c0|c5=c1|c6=0.5*c0+0.5*c1'", "s24.wav", 0.001,
     true},
    {"-c:a pcm_f64le -ar 22050", "f64.wav", 0.001, true},
    {"-c:a pcm_mulaw -ar 8000", "mulaw.wav", 0.03, true},
    {"-seekable 0 -f wav", "piped.wav", 0.001, false},
    {"-rf64 always", "wide.wav", 0.001, true},
    {"-seekable 0 -rf64 always -f wav", "piped_wide.wav", 0.001, false},
    {"", "a.w64", 0.001, true},
    {"", "a.caf", 0.001, true},
    {"-c:a g726 -ar 8000 -ac 1", "g726.wav", 0.1, true},
    {"-output_ts_offset 100 -c:a flac", "late.mka", 0.001, true},
    {"", "a.flac", 0.001, true},
    {"-ar 44100", "a.mp3", 0.1, true},
    {"", "a.opus", 0.1, true},
    {"", "a.ogg", 0.1, true},
    {"", "a.m4a", 0.1, true},
    {"-movflags faststart", "fast.m4a", 0.1, true},
    {"", "a.webm", 0.1, true},
    {"-live 1", "browser.webm", 0.1, false},
    {"-c:a libopus -movflags frag_keyframe+empty_moov", "browser.mp4", 0.1, false},
};

static void run_ffmpeg(const char *arguments) {
    char command[4096];
    snprintf(command, sizeof command, "ffmpeg -nostdin -v error %s", arguments);
    assert_int_equal(system(command), 0); /* NOLINT(cert-env33-c) */
}

static int write_files(void **state) {
    if (scratch_create(state) != 0 || chdir(*state) != 0) return -1;
    char arguments[3000] = TONES;
    for (const recording *each = recordings; each < recordings + HG_COUNT(recordings); each++) {
        size_t used = strlen(arguments);
        snprintf(arguments + used, sizeof arguments - used, " %s %s", each->options, each->name);
    }
    run_ffmpeg(arguments);
    run_ffmpeg(TONES " -ar 22050 -write_xing 0 low.mp3 -ac 1 -write_xing 0 -id3v2_version 0 high.mp3 -c:a ac3 ac3.mka");
    run_ffmpeg("-f lavfi -i testsrc=d=3:s=64x48:r=5 " TONES " film.mp4 -an mute.mp4");
    run_ffmpeg(
        "-f lavfi -i 'color=s=40x30:d=0.04,format=gbrp,geq=r=6*X:g=8*Y:b=100' -q:v 2 a.jpg -pix_fmt rgba64be a.png "
        "-c:v libwebp -quality 95 a.webp");
    return 0;
}

/* Reads in uneven parts. */
static hg_status decode(const char *file, size_t bytes, double max_seconds, float *samples, size_t *count,
                        hg_error *err) {
    hg_memory_budget budget = {.limit_bytes = 1 << 24};
    hg_audio *audio;
    hg_status status =
        hg_audio_open(&(hg_audio_request){{file, .bytes = bytes}, RATE, max_seconds, &budget}, &audio, err);
    *count = 0;
    for (size_t wanted = 1, added = 1; status == HG_OK && added; *count += added, wanted = wanted * 7 % 3001)
        status = hg_audio_read(audio, samples + *count, hg_min(wanted, ROOM - *count), &added, err);
    hg_audio_close(audio);
    assert_int_equal(hg_memory_used_bytes(&budget), 0);
    return status;
}

static hg_status decode_file(const char *name, double share, double max_seconds, float *samples, size_t *count,
                             hg_error *err) {
    size_t bytes;
    char *file = test_file_read(name, &bytes);
    hg_status status = decode(file, (size_t)((double)bytes * share), max_seconds, samples, count, err);
    free(file);
    return status;
}

static double distance_from_tones(const float *samples) {
    double error = 0, size = 0;
    for (int i = RATE / 10; i < SAMPLES - RATE / 10; i++) {
        double expected = 0.2 * sin(880 * M_PI * i / RATE) + 0.1 * sin(2000 * M_PI * i / RATE);
        error += (samples[i] - expected) * (samples[i] - expected);
        size += expected * expected;
    }
    return sqrt(error / size);
}

static void every_container_gives_the_same_sound(void **state) {
    (void)state;
    static float samples[ROOM];
    size_t count;
    hg_error err;
    for (const recording *each = recordings; each < recordings + HG_COUNT(recordings); each++) {
        if (decode_file(each->name, 1, 10, samples, &count, &err) != HG_OK) fail_msg("%s: %s", each->name, err.text);
        if (count < SAMPLES || count > SAMPLES + RATE / 20 || distance_from_tones(samples) > each->most_error)
            fail_msg("%s: %zu samples, off by %g", each->name, count, distance_from_tones(samples));
        expect_error(decode_file(each->name, 1, 1.9, samples, &count, &err), HG_INVALID, &err, "limit of 1.9 seconds");
        for (int tenths = 3; each->states_length && tenths < 9; tenths += 4)
            if (decode_file(each->name, tenths / 10.0, 10, samples, &count, &err) != HG_INVALID ||
                !strstr(err.text, "truncated"))
                fail_msg("%s, cut to %d tenths: %s", each->name, tenths, err.text);
    }
    expect_ok(decode_file("film.mp4", 1, 10, samples, &count, &err), &err);
    assert_true(distance_from_tones(samples) < 0.1);
}

static void joined_files_may_change_their_form(void **state) {
    (void)state;
    static float samples[ROOM];
    size_t first_bytes, second_bytes, count;
    hg_error err;
    char *first = test_file_read("low.mp3", &first_bytes), *second = test_file_read("high.mp3", &second_bytes);
    char *both = test_malloc(first_bytes + second_bytes);
    memcpy(mempcpy(both, first, first_bytes), second, second_bytes);
    expect_ok(decode(both, first_bytes + second_bytes, 10, samples, &count, &err), &err);
    assert_in_range(count, 2 * SAMPLES, 2 * SAMPLES + RATE / 5);
    test_free(both);
    free(first);
    free(second);
}

static void put_little_endian(char *at, uint32_t value) { memcpy(at, &value, sizeof value); }

static void a_placeholder_length_loses_no_sound(void **state) {
    (void)state;
    /* Those of ffmpeg, LAME, SoX and arecord, some guesses, and the first block that Python's wave module was given. */
    static const uint32_t lengths[] = {0, UINT32_MAX, INT32_MAX, 0x7ffff000, 0x80000000, 2000000000, 0x3fffffff, 2048};
    static float samples[ROOM];
    size_t bytes, count;
    hg_error err;
    char *file = test_file_read("s16.wav", &bytes), *chunk = memmem(file, bytes, "data", 4);
    for (size_t i = 0; i < HG_COUNT(lengths); i++) {
        put_little_endian(file + 4, (uint32_t)(chunk - file) + lengths[i]);
        put_little_endian(chunk + 4, lengths[i]);
        expect_ok(decode(file, bytes, 10, samples, &count, &err), &err);
        assert_int_equal(count, SAMPLES);
    }
    free(file);
}

static void tags_and_chapters_are_neither_sound_nor_damage(void **state) {
    static const char *const names[] = {"s16.wav", "a.flac", "a.mp3", "a.ogg"};
    static const char tag[128] = "TAGA title";
    static float samples[ROOM];
    size_t bytes, count;
    hg_error err;
    for (size_t i = 0; i < HG_COUNT(names); i++) {
        char *file = test_file_read(names[i], &bytes), *tagged = test_malloc(bytes + sizeof tag);
        memcpy(mempcpy(tagged, file, bytes), tag, sizeof tag);
        expect_ok(decode(tagged, bytes + sizeof tag, 10, samples, &count, &err), &err);
        assert_in_range(count, SAMPLES, SAMPLES + 1);
        test_free(tagged);
        free(file);
    }
    scratch_write(*state, "chapters.txt", ";FFMETADATA1\n[CHAPTER]\nTIMEBASE=1/1\nSTART=0\nEND=60\ntitle=One\n");
    run_ffmpeg("-i a.m4a -i chapters.txt -c copy book.m4a");
    expect_ok(decode_file("book.m4a", 1, 10, samples, &count, &err), &err);
    assert_true(distance_from_tones(samples) < 0.1);
}

static void no_index_is_made_for_samples_that_a_file_cannot_hold(void **state) {
    (void)state;
    static const char one_byte_each[] = {0, 0, 0, 1, 1, 0, 0, 0}; /* of 2^24 */
    static float samples[ROOM];
    size_t bytes, count;
    hg_error err;
    char *file = test_file_read("fast.m4a", &bytes);
    memcpy((char *)memmem(file, bytes, "stsz", 4) + 8, one_byte_each, sizeof one_byte_each);
    expect_error(decode(file, bytes, 10, samples, &count, &err), HG_INVALID, &err, "cannot hold its 16777216 samples");
    free(file);
}

static void what_is_no_recording_is_called_so_and_opens_nothing(void **state) {
    (void)state;
    static const char *const texts[] = {"<html>Not found</html>", "ffconcat version 1.0\nfile s16.wav\n",
                                        "#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\na.mp3\n#EXT-X-ENDLIST\n"};
    static float samples[ROOM];
    size_t count;
    hg_error err;
    for (size_t i = 0; i < HG_COUNT(texts); i++)
        expect_error(decode(texts[i], strlen(texts[i]), 10, samples, &count, &err), HG_INVALID, &err, "no recording");
    expect_error(decode("", 0, 10, samples, &count, &err), HG_INVALID, &err, "empty");
    expect_error(decode_file("a.png", 1, 10, samples, &count, &err), HG_INVALID, &err, "no recording");
    expect_error(decode_file("mute.mp4", 1, 10, samples, &count, &err), HG_INVALID, &err, "no sound");
    expect_error(decode_file("ac3.mka", 1, 10, samples, &count, &err), HG_INVALID, &err, "ac3, is not supported");
}

static const char *const pictures[] = {"a.jpg", "a.png", "a.webp"};

static void pictures_have_their_colours_unless_cut_or_too_large(void **state) {
    (void)state;
    for (size_t i = 0; i < HG_COUNT(pictures); i++) {
        hg_memory_budget budget = {.limit_bytes = 1 << 20};
        hg_arena arena = {.budget = &budget};
        hg_picture picture;
        hg_error err;
        size_t bytes;
        char *file = test_file_read(pictures[i], &bytes);
        expect_ok(hg_picture_decode(file, bytes, 1200, &arena, &picture, &err), &err);
        assert_true(picture.width == 40 && picture.height == 30);
        for (int y = 1; y < 29; y++)
            for (int x = 1; x < 39; x++)
                for (int channel = 0; channel < HG_PICTURE_CHANNELS; channel++)
                    assert_in_range(picture.top_left[y * picture.row_stride + x * picture.column_stride + channel] + 8 -
                                        (channel == 0   ? 6 * x
                                         : channel == 1 ? 8 * y
                                                        : 100),
                                    0, 16);
        expect_error(hg_picture_decode(file, bytes, 1199, &arena, &picture, &err), HG_INVALID, &err, "40 x 30, over");
        for (size_t cut = 12; cut < bytes; cut += 7)
            expect_error(hg_picture_decode(file, cut, 1200, &arena, &picture, &err), HG_INVALID, &err, "truncated");
        hg_arena_fini(&arena);
        budget.limit_bytes = 8000;
        assert_int_equal(hg_picture_decode(file, bytes, 1200, &arena, &picture, &err), HG_NO_MEMORY);
        assert_int_equal(hg_memory_used_bytes(&budget), 0);
        free(file);
    }
}

static void damaged_files_are_read_or_refused(void **state) {
    (void)state;
    static float samples[ROOM];
    srand48(1);
    for (size_t trial = 0; trial < 360; trial++) {
        size_t which = trial % (HG_COUNT(pictures) + HG_COUNT(recordings)), bytes, count;
        bool is_picture = which < HG_COUNT(pictures);
        char *file = test_file_read(is_picture ? pictures[which] : recordings[which - HG_COUNT(pictures)].name, &bytes);
        for (int i = 0; i < 3; i++) file[lrand48() % (i ? hg_min(bytes, 150) : (int64_t)bytes)] = (char)lrand48();
        hg_arena arena = {0};
        hg_picture picture;
        hg_error err = {""};
        hg_status status = is_picture ? hg_picture_decode(file, bytes, 1 << 20, &arena, &picture, &err)
                                      : decode(file, bytes, 5, samples, &count, &err);
        assert_true(status == HG_OK || (status == HG_INVALID && err.text[0]));
        hg_arena_fini(&arena);
        free(file);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_container_gives_the_same_sound),
        cmocka_unit_test(joined_files_may_change_their_form),
        cmocka_unit_test(a_placeholder_length_loses_no_sound),
        cmocka_unit_test(tags_and_chapters_are_neither_sound_nor_damage),
        cmocka_unit_test(no_index_is_made_for_samples_that_a_file_cannot_hold),
        cmocka_unit_test(what_is_no_recording_is_called_so_and_opens_nothing),
        cmocka_unit_test(pictures_have_their_colours_unless_cut_or_too_large),
        cmocka_unit_test(damaged_files_are_read_or_refused),
    };
    return cmocka_run_group_tests(tests, write_files, scratch_remove);
}
