/* A URL's query as a question. One that is accepted has a range whose ends can be written and read back. */
#include <string.h>

#include "store/query/question.h"
#include "tests/fuzz/require.h"

static void check_end(const hg_question *question, int64_t at_us) {
    hg_error err;
    int64_t again_us;
    fuzz_require(hg_time_floor_us(&question->zone, at_us, HG_DAY_US) <= at_us, "a day starts before its times");
    /* Near the ends of time the local year may be out of range, and early offsets have seconds. */
    if (at_us < 1000 * HG_DAY_US || at_us > HG_END_OF_TIME_US - HG_DAY_US) return;
    const hg_time_text text = hg_time_write(&question->zone, at_us);
    fuzz_require(hg_time_parse(text.text, &question->zone, 0, &again_us, &err) == HG_OK && again_us == at_us,
                 "a time that is written is read back");
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes) {
    hg_arena arena = {0};
    hg_error err = {""};
    hg_question question = {0};
    char *query = hg_arena_text(&arena, (const char *)data, bytes, &err);
    const char *report = strsep(&query, "?");
    hg_status status = hg_question_set_from_url(&question, query ? query : "", &arena, &err);
    if (status == HG_OK) status = hg_question_finish(&question, *report ? report : NULL, NULL, 20000 * HG_DAY_US, &err);
    fuzz_require(status == HG_OK || *err.text, "a refusal is explained");
    if (status == HG_OK) {
        const hg_range range = question.range;
        fuzz_require(range.since_us >= 0 && range.since_us < range.until_us && range.until_us <= HG_END_OF_TIME_US,
                     "a range runs forwards, within time");
        check_end(&question, range.since_us);
        check_end(&question, range.until_us);
    }
    hg_arena_fini(&arena);
    return 0;
}
