/* Zones against the C library's, and times against what GNU date makes of them. */
#include <inttypes.h>
#include <stdio.h>
#include <time.h>

#include "base/mix.h"
#include "store/query/question.h"
#include "tests/check.h"

/* 2026-03-29 12:34:56 UTC */
#define NOW_S INT64_C(1774787696)

static hg_zone find_zone(const char *name) {
    hg_zone zone;
    hg_error err;
    expect_ok(hg_zone_find(name, &zone, &err), &err);
    return zone;
}

static struct tm library_time(int64_t at_s) {
    struct tm local;
    assert_non_null(localtime_r(&(time_t){at_s}, &local));
    return local;
}

static void expect_as_the_library(const hg_zone *zone, int64_t at_s) {
    struct tm local = library_time(at_s);
    if (hg_zone_offset_s(zone, at_s) != local.tm_gmtoff) fail_msg("%s at %" PRId64, getenv("TZ"), at_s);
    const int64_t day_s = hg_time_floor_us(zone, at_s * HG_SECOND_US, HG_DAY_US) / HG_SECOND_US;
    assert_int_equal(library_time(day_s).tm_yday, local.tm_yday);
    assert_int_not_equal(library_time(day_s - 1).tm_yday, local.tm_yday);
    const int64_t hour_s = hg_time_floor_us(zone, at_s * HG_SECOND_US, HG_HOUR_US) / HG_SECOND_US;
    const struct tm first = library_time(hour_s), before = library_time(hour_s - 1);
    assert_true(hour_s <= at_s && first.tm_hour == local.tm_hour && first.tm_gmtoff == local.tm_gmtoff);
    assert_true(before.tm_hour != local.tm_hour || before.tm_gmtoff != local.tm_gmtoff);
}

/* A file lists changes up to 2037 at most, so 2040 tests its rule. */
static void zones_agree_with_the_c_library(void **state) {
    (void)state;
    static const char *const names[] = {
        "Europe/Berlin",  "America/New_York",   "Asia/Kathmandu",  "Australia/Lord_Howe", "America/Santiago",
        "Europe/Dublin",  "America/Nuuk",       "Pacific/Chatham", "Africa/Casablanca",   "America/Havana",
        "Asia/Jerusalem", "Pacific/Kiritimati", "<+0330>-3:30",    "AAA3BBB,J60,J300/0",  "AAA-2BBB-4,59/1:30,280",
    };
    uint64_t seed = 1;
    for (size_t i = 0; i < HG_COUNT(names); i++) {
        setenv("TZ", names[i], 1);
        tzset();
        const hg_zone zone = find_zone(strchr(names[i], '/') && !strchr(names[i], ',') ? names[i] : "local");
        for (int year = 2026; year <= 2040; year += 14) {
            const int64_t first_s = hg_date_s(year, 1, 1);
            for (int64_t day_s = first_s; day_s < hg_date_s(year + 1, 1, 1); day_s += 86400) {
                expect_as_the_library(&zone, day_s + (int64_t)(hg_mix_bits(seed += HG_MIX_STEP) % 86400));
                if (library_time(day_s).tm_gmtoff == library_time(day_s + 86400).tm_gmtoff) continue;
                for (int64_t at_s = day_s; at_s <= day_s + 90000; at_s += 900) {
                    expect_as_the_library(&zone, at_s - 1);
                    expect_as_the_library(&zone, at_s);
                }
            }
        }
    }
    unsetenv("TZ");
}

static void times_are_read_in_every_form(void **state) {
    (void)state;
    static const struct {
        const char *zone, *text;
        double seconds;
    } cases[] = {
        {"UTC", "now", NOW_S},
        {"UTC", "90s", NOW_S - 90},
        {"UTC", "-2h", NOW_S - 7200},
        {"UTC", "1h30m", NOW_S - 5400},
        {"UTC", "30min", NOW_S - 1800},
        {"UTC", "1.5d", NOW_S - 129600},
        {"UTC", "2w", NOW_S - 1209600},
        {"UTC", "2mo", NOW_S - 62 * 86400},
        {"UTC", "1y", NOW_S - 366 * 86400},
        {"UTC", "1 hour 5 minutes ago", NOW_S - 3900},
        {"UTC", "99999999w", 0},
        {"UTC", "@1774787696.25", NOW_S + 0.25},
        {"UTC", "2026-03", 1772323200},
        {"UTC", "2024-02-29", 1709164800},
        {"UTC", "2026-03-01 14:05", 1772373900},
        {"UTC", "2026-03-01 14:05:30.500", 1772373930.5},
        {"UTC", "2026-03-01T24:00", 1772409600},
        {"UTC", "2026-03-01T14:05:30+05:30", 1772354130},
        {"UTC", "2026-03-01T14:05:30 05:30", 1772354130},
        {"UTC", "2026-03-01 14:05:30 -0800", 1772402730},
        {"+05:45", "2026-03-01", 1772302500},
        {"Europe/Berlin", "2026-03-01T14:05:30Z", 1772373930},
        {"Europe/Berlin", "today", 1774738800},
        {"Europe/Berlin", "yesterday", 1774652400},
        {"Europe/Berlin", "9:00", 1774767600},
        {"Europe/Berlin", "2026-03-29 02:30", 1774747800}, /* skipped, so 03:30 */
        {"Europe/Berlin", "2026-10-25 02:30", 1792888200}, /* the first of two */
        {"Pacific/Kiritimati", "today", 1774778400},
    };
    for (size_t i = 0; i < HG_COUNT(cases); i++) {
        const hg_zone zone = find_zone(cases[i].zone);
        int64_t at_us;
        hg_error err;
        expect_ok(hg_time_parse(cases[i].text, &zone, NOW_S * HG_SECOND_US, &at_us, &err), &err);
        if (at_us != (int64_t)(cases[i].seconds * 1e6)) fail_msg("%s is %" PRId64, cases[i].text, at_us);
    }
}

static void a_repeated_hour_is_told_apart(void **state) {
    (void)state;
    const hg_zone zone = find_zone("Europe/Berlin");
    const int64_t first_us = 1792886400 * HG_SECOND_US;
    assert_string_equal(hg_time_show(&zone, first_us - HG_HOUR_US, HG_HOUR_US).text, "2026-10-25 01:00");
    assert_string_equal(hg_time_show(&zone, first_us, HG_HOUR_US).text, "2026-10-25 02:00+02:00");
    assert_string_equal(hg_time_show(&zone, first_us + HG_HOUR_US, HG_HOUR_US).text, "2026-10-25 02:00+01:00");
    assert_string_equal(hg_time_write(&zone, first_us + 250000).text, "2026-10-25T02:00:00.250+02:00");
}

static void mistakes_get_the_valid_forms(void **state) {
    (void)state;
    static const char *const cases[][3] = {
        {NULL, "since=2x", "since '2x': expected an age (90s"},
        {NULL, "since=2ms", "expected an age"},
        {NULL, "since=2M", "expected an age"},
        {NULL, "since=5", "2026-03-01T14:05"},
        {NULL, "until=2026-02-30", "until '2026-02-30': expected"},
        {NULL, "since=2026-03-01T25:00", "expected an age"},
        {NULL, "since=1969-12-31", "from 1970 on"},
        {NULL, "since=@99999999999999999999", "expected an age"},
        {NULL, "since=1h&until=2h", "the range is empty"},
        {NULL, "month=2026-13", "such as 2026-03"},
        {NULL, "month=2026-03&since=1h", "not both"},
        {NULL, "tz=Mars/Olympus", "such as Europe/Berlin"},
        {NULL, "tz=../zoneinfo/UTC", "such as Europe/Berlin"},
        {NULL, "tz=Europe", "such as Europe/Berlin"},
        {NULL, "tz=%2B05:20", "whole quarter hours"},
        {NULL, "by=colour", "tenant, model, device and plan"},
        {NULL, "by=hour,day", "at most one of minute"},
        {NULL, "by=tenant,", "joined by commas"},
        {NULL, "top=0", "from 1 to"},
        {NULL, "top=1&top=2", "given twice"},
        {NULL, "tenant=", "needs a value"},
        {NULL, "tenant=%00", "two hex digits"},
        {NULL, "price_per_kwh=nan", "such as 0.25"},
        {NULL, "colour=red", "there are: since, until"},
        {"power", "tenant=acme", "the power report has no option 'tenant'; it has: since"},
        {"bill", "by=model", "a bill is by tenant"},
        {"requests", "top=1&last=1", "not both"},
    };
    for (size_t i = 0; i < HG_COUNT(cases); i++) {
        hg_arena arena = {0};
        hg_question question = {0};
        hg_error err;
        hg_status status = hg_question_set_from_url(&question, cases[i][1], &arena, &err);
        if (status == HG_OK) status = hg_question_finish(&question, cases[i][0], NULL, NOW_S * HG_SECOND_US, &err);
        expect_error(status, HG_INVALID, &err, cases[i][2]);
        hg_arena_fini(&arena);
    }
}

static void a_filter_takes_a_limited_number_of_names(void **state) {
    (void)state;
    char names[HG_NAME_FILTER_MAX_NAMES][8];
    hg_question question = {0};
    hg_error err;
    for (int i = 0; i < HG_NAME_FILTER_MAX_NAMES; i++) {
        snprintf(names[i], sizeof names[i], "t%d", i);
        expect_ok(hg_question_set(&question, "tenant", names[i], &err), &err);
    }
    expect_ok(hg_question_set(&question, "tenant", "t0", &err), &err);
    expect_error(hg_question_set(&question, "tenant", "another", &err), HG_INVALID, &err, "at most 64 names");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(zones_agree_with_the_c_library),
        cmocka_unit_test(times_are_read_in_every_form),
        cmocka_unit_test(a_repeated_hour_is_told_apart),
        cmocka_unit_test(mistakes_get_the_valid_forms),
        cmocka_unit_test(a_filter_takes_a_limited_number_of_names),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
