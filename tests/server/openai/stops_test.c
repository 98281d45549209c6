/* The search for stop strings, against trying every place. */
#include "server/api/openai/stops.h"
#include "tests/check.h"

enum { TEXT_BYTES = 40, MOST_STOPS = 4, LONGEST_STOP_BYTES = 7 };

/* From two letters, so that matches overlap and nearly-matches abound. */
static hg_span random_text(char *text, size_t bytes, unsigned *seed) {
    for (size_t i = 0; i < bytes; i++) text[i] = rand_r(seed) % 3 ? 'a' : '\0';
    return (hg_span){text, bytes};
}

/* The longest start of a stop that ends at `end`: whole stops, or else only the shorter starts. */
static size_t longest_ending_at(const hg_stops *stops, const char *text, size_t end, bool is_whole) {
    size_t longest = 0;
    for (size_t i = 0; i < stops->count; i++) {
        const hg_span stop = stops->texts[i];
        for (size_t bytes = 1; bytes <= stop.bytes && bytes <= end; bytes++)
            if ((bytes == stop.bytes) == is_whole && memcmp(text + end - bytes, stop.data, bytes) == 0)
                longest = hg_max(longest, bytes);
    }
    return longest;
}

static void every_match_is_found_however_the_text_is_cut(void **state) {
    (void)state;
    for (unsigned round = 0, seed = 1; round < 3000; round++) {
        hg_arena arena = {0};
        hg_error err;
        hg_stops stops = {0};
        char text[TEXT_BYTES];
        for (unsigned i = 0; i <= round % MOST_STOPS; i++)
            expect_ok(
                hg_stops_add(&stops, random_text(text, 1 + rand_r(&seed) % LONGEST_STOP_BYTES, &seed), &arena, &err),
                &err);
        random_text(text, sizeof text, &seed);
        hg_stop_search search = {0};
        for (size_t at = 0, match_bytes; at < sizeof text;) {
            const size_t offered = hg_min(1 + rand_r(&seed) % 6, sizeof text - at);
            const size_t taken = hg_stops_search(&stops, &search, (hg_span){text + at, offered}, &match_bytes);
            assert_in_range(taken, match_bytes ? 1 : offered, offered);
            for (size_t end = at + 1; end < at + taken; end++)
                assert_int_equal(longest_ending_at(&stops, text, end, true), 0);
            at += taken;
            assert_int_equal(match_bytes, longest_ending_at(&stops, text, at, true));
            assert_int_equal(hg_stops_open_bytes(&stops, &search), longest_ending_at(&stops, text, at, false));
        }
        hg_arena_fini(&arena);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_match_is_found_however_the_text_is_cut)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
