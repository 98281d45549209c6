#include "store/query/times.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { HOUR_S = 3600, DAY_S = 86400, FIRST_YEAR = 1970 };

static struct tm read_clocks(const hg_zone *zone, int64_t at_us) {
    const int64_t at_s = at_us / HG_SECOND_US;
    const int offset_s = hg_zone_offset_s(zone, at_s);
    struct tm local = {0};
    gmtime_r(&(time_t){at_s + offset_s}, &local);
    local.tm_gmtoff = offset_s;
    return local;
}

static int64_t start_of_day_us(const hg_zone *zone, int year, int month, int day) {
    return hg_zone_instant_s(zone, hg_date_s(year, month, day)) * HG_SECOND_US;
}

static int64_t clamp_time(int64_t at_us) { return hg_min(hg_max(at_us, 0), HG_END_OF_TIME_US); }

/* Digits past the sixth are dropped. */
static int64_t take_fraction_us(const char **text) {
    int64_t fraction_us = 0;
    if (**text != '.' || !isdigit((unsigned char)(*text)[1])) return 0;
    for (int64_t place_us = HG_SECOND_US / 10; isdigit((unsigned char)*++*text); place_us /= 10)
        fraction_us += (**text - '0') * place_us;
    return fraction_us;
}

static bool take_number_us(const char **text, int64_t *out_us) {
    if (!isdigit((unsigned char)**text)) return false;
    const int64_t whole = strtoll(*text, (char **)text, 10);
    if (whole >= HG_END_OF_TIME_US / HG_SECOND_US) return false;
    *out_us = whole * HG_SECOND_US + take_fraction_us(text);
    return true;
}

/* Its seconds, or zero. Months and years are as long as retention's. */
static int take_unit_s(const char **text) {
    static const struct {
        const char *names[5];
        int seconds;
    } units[] = {
        {{"s", "sec", "second", "seconds"}, 1}, {{"m", "min", "mins", "minute", "minutes"}, 60},
        {{"h", "hour", "hours"}, HOUR_S},       {{"d", "day", "days"}, DAY_S},
        {{"w", "week", "weeks"}, 7 * DAY_S},    {{"mo", "month", "months"}, 31 * DAY_S},
        {{"y", "year", "years"}, 366 * DAY_S},
    };
    const char *word = *text + strspn(*text, " ");
    const size_t length = strspn(word, "abcdefghijklmnopqrstuvwxyz");
    *text = word + length + strspn(word + length, " ");
    for (size_t i = 0; i < HG_COUNT(units); i++)
        for (size_t k = 0; k < HG_COUNT(units[i].names) && units[i].names[k]; k++)
            if (strlen(units[i].names[k]) == length && memcmp(units[i].names[k], word, length) == 0)
                return units[i].seconds;
    return 0;
}

/* "2h", "1h30m", "1.5d", "2 hours ago". One that reaches back past the epoch stops there. */
static bool parse_age(const char *text, int64_t now_us, int64_t *out_us) {
    hg_take_character(&text, '-');
    *out_us = now_us;
    do {
        int64_t count_us;
        const int unit_s = take_number_us(&text, &count_us) ? take_unit_s(&text) : 0;
        if (!unit_s) return false;
        *out_us = count_us > *out_us / unit_s ? 0 : *out_us - count_us * unit_s;
    } while (*text && strcmp(text, "ago") != 0);
    return true;
}

static bool take_month(const char **text, int *year, int *month) {
    return hg_take_digits(text, 4, 4, year) && hg_take_character(text, '-') && hg_take_digits(text, 2, 2, month) &&
           *year >= FIRST_YEAR && *month >= 1 && *month <= 12;
}

/* "14:05", "14:05:30.25" and the like, on the day that starts at `date_s`, with an offset or in the zone. */
static bool parse_time_of_day(const char *text, int64_t date_s, const hg_zone *zone, int64_t *out_us) {
    int hour, minute, second = 0, offset_s = 0;
    if (!hg_take_digits(&text, 1, 2, &hour) || !hg_take_character(&text, ':') || !hg_take_digits(&text, 2, 2, &minute))
        return false;
    const bool has_seconds = hg_take_character(&text, ':');
    if (has_seconds && !hg_take_digits(&text, 2, 2, &second)) return false;
    const int64_t fraction_us = has_seconds ? take_fraction_us(&text) : 0;
    const int64_t local_s = date_s + hour * HOUR_S + minute * 60 + second;
    if (minute > 59 || second > 59 || local_s > date_s + DAY_S) return false;
    if (text[0] == ' ' && !isdigit((unsigned char)text[1])) text++;
    const bool is_utc = strcasecmp(text, "Z") == 0 || strcmp(text, "UTC") == 0;
    if (*text && !is_utc && !hg_zone_parse_offset(text, &offset_s)) return false;
    *out_us = (*text ? local_s - offset_s : hg_zone_instant_s(zone, local_s)) * HG_SECOND_US + fraction_us;
    return true;
}

static bool parse_date(const char *text, const hg_zone *zone, int64_t *out_us) {
    int year, month, day = 1;
    if (!take_month(&text, &year, &month)) return false;
    if (*text && !(hg_take_character(&text, '-') && hg_take_digits(&text, 2, 2, &day))) return false;
    if (day < 1 || hg_date_s(year, month, day) >= hg_date_s(year, month + 1, 1)) return false;
    *out_us = start_of_day_us(zone, year, month, day);
    return !*text || (strchr("Tt ", *text) && parse_time_of_day(text + 1, hg_date_s(year, month, day), zone, out_us));
}

static bool parse_any(const char *text, const hg_zone *zone, int64_t now_us, int64_t *out_us) {
    const struct tm now = read_clocks(zone, now_us);
    const int year = now.tm_year + 1900, month = now.tm_mon + 1;
    if (strcmp(text, "now") == 0)
        *out_us = now_us;
    else if (strcmp(text, "today") == 0 || strcmp(text, "yesterday") == 0)
        *out_us = start_of_day_us(zone, year, month, now.tm_mday - (*text == 'y'));
    else if (hg_take_character(&text, '@'))
        return take_number_us(&text, out_us) && !*text;
    else
        return parse_date(text, zone, out_us) || parse_age(text, now_us, out_us) ||
               parse_time_of_day(text, hg_date_s(year, month, now.tm_mday), zone, out_us);
    return true;
}

hg_status hg_time_parse(const char *text, const hg_zone *zone, int64_t now_us, int64_t *out_us, hg_error *err) {
    if (!parse_any(text, zone, now_us, out_us))
        return hg_fail(
            err, HG_INVALID,
            "expected an age (90s, 15m, 2h, 7d, 2w, 3mo, 1h30m), now, today, yesterday, a time today (14:05), a "
            "real date from 1970 on (2026-03, 2026-03-01, 2026-03-01T14:05, 2026-03-01T14:05:30+01:00), or "
            "@ and Unix seconds");
    *out_us = clamp_time(*out_us);
    return HG_OK;
}

hg_status hg_month_parse(const char *text, const hg_zone *zone, int64_t now_us, hg_range *out, hg_error *err) {
    const struct tm now = read_clocks(zone, now_us);
    int year = now.tm_year + 1900, month = now.tm_mon + 1;
    if (strcmp(text, "last") == 0)
        month--;
    else if (strcmp(text, "this") != 0 && (!take_month(&text, &year, &month) || *text))
        return hg_fail(err, HG_INVALID, "expected a month such as 2026-03, or this, or last");
    *out = (hg_range){clamp_time(start_of_day_us(zone, year, month, 1)),
                      clamp_time(start_of_day_us(zone, year, month + 1, 1))};
    return HG_OK;
}

int64_t hg_time_floor_us(const hg_zone *zone, int64_t at_us, int64_t unit_us) {
    if (unit_us <= HG_MINUTE_US) return at_us - at_us % unit_us;
    const struct tm local = read_clocks(zone, at_us);
    if (unit_us == HG_DAY_US)
        return clamp_time(start_of_day_us(zone, local.tm_year + 1900, local.tm_mon + 1, local.tm_mday));
    const int64_t at_s = at_us / HG_SECOND_US;
    int64_t start_s = at_s - local.tm_min * 60 - local.tm_sec;
    /* Where the clocks move by half an hour, an hour may begin at the move. */
    while (start_s + 60 <= at_s && hg_zone_offset_s(zone, start_s) != local.tm_gmtoff) start_s += 60;
    return clamp_time(start_s * HG_SECOND_US);
}

static void append_offset(hg_time_text *time, long offset_s) {
    const size_t used = strlen(time->text);
    snprintf(time->text + used, sizeof time->text - used, offset_s ? "%c%02ld:%02ld" : "Z", offset_s < 0 ? '-' : '+',
             labs(offset_s) / HOUR_S, labs(offset_s) / 60 % 60);
}

hg_time_text hg_time_write(const hg_zone *zone, int64_t at_us) {
    const struct tm local = read_clocks(zone, at_us);
    hg_time_text time;
    const size_t used = strftime(time.text, sizeof time.text, "%Y-%m-%dT%H:%M:%S", &local);
    const int fraction_us = (int)(at_us % HG_SECOND_US);
    if (fraction_us) snprintf(time.text + used, sizeof time.text - used, ".%06d", fraction_us);
    if (fraction_us && fraction_us % 1000 == 0) time.text[used + sizeof ".000" - 1] = '\0';
    append_offset(&time, local.tm_gmtoff);
    return time;
}

static bool is_shown_twice(const hg_zone *zone, int64_t at_s) {
    const int offset_s = hg_zone_offset_s(zone, at_s);
    for (int side = -1; side <= 1; side += 2) {
        const int other_s = hg_zone_offset_s(zone, at_s + side * DAY_S);
        if (other_s != offset_s && hg_zone_offset_s(zone, at_s + offset_s - other_s) == other_s) return true;
    }
    return false;
}

hg_time_text hg_time_show(const hg_zone *zone, int64_t at_us, int64_t unit_us) {
    const struct tm local = read_clocks(zone, at_us);
    hg_time_text time;
    const char *format = unit_us >= HG_DAY_US ? "%F" : unit_us >= HG_MINUTE_US ? "%F %R" : "%F %T";
    const size_t used = strftime(time.text, sizeof time.text, format, &local);
    if (unit_us < HG_SECOND_US)
        snprintf(time.text + used, sizeof time.text - used, ".%03d", (int)(at_us % HG_SECOND_US / 1000));
    if (unit_us < HG_DAY_US && is_shown_twice(zone, at_us / HG_SECOND_US)) append_offset(&time, local.tm_gmtoff);
    return time;
}
