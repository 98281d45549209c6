#include "store/query/zone.h"

#include <ctype.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { HOUR_S = 3600, DAY_S = 86400, QUARTER_HOUR_S = 900, MAX_FILE_BYTES = 16 << 10, MAX_RULE_BYTES = 128 };
enum { HEADER_BYTES = 44, TYPE_BYTES = 6 };

int64_t hg_date_s(int year, int month, int day) {
    return timegm(&(struct tm){.tm_year = year - 1900, .tm_mon = month - 1, .tm_mday = day});
}

bool hg_take_digits(const char **text, int least, int most, int *out) {
    int count = 0;
    for (*out = 0; count < most && isdigit((unsigned char)**text); count++) *out = *out * 10 + *(*text)++ - '0';
    return count >= least;
}

bool hg_zone_parse_offset(const char *text, int *offset_s) {
    const int sign = *text == '-' ? -1 : 1;
    int hours, minutes = 0;
    if (!*text || !strchr("+- ", *text++) || !hg_take_digits(&text, 1, 2, &hours)) return false;
    if ((hg_take_character(&text, ':') || *text) && !hg_take_digits(&text, 2, 2, &minutes)) return false;
    *offset_s = sign * (hours * HOUR_S + minutes * 60);
    return !*text && hours < 24 && minutes < 60;
}

static bool take_abbreviation(const char **text) {
    const char *start = *text;
    if (*start == '<' && strchr(start, '>')) *text = strchr(start, '>') + 1;
    while (*start != '<' && isalpha((unsigned char)**text)) ++*text;
    return *text - start >= 3;
}

static bool take_duration(const char **text, int most_hours, int *seconds) {
    const int sign = hg_take_character(text, '+') || !hg_take_character(text, '-') ? 1 : -1;
    int hours, minutes = 0, rest = 0;
    if (!hg_take_digits(text, 1, 3, &hours) || hours > most_hours) return false;
    if (hg_take_character(text, ':') && !hg_take_digits(text, 1, 2, &minutes)) return false;
    if (hg_take_character(text, ':') && !hg_take_digits(text, 1, 2, &rest)) return false;
    *seconds = sign * (hours * HOUR_S + minutes * 60 + rest);
    return true;
}

static bool take_date(const char **text, hg_zone_date *date) {
    if (!hg_take_character(text, ',')) return false;
    *date = (hg_zone_date){.form = 'n', .time_s = 2 * HOUR_S};
    if (**text == 'M' || **text == 'J') date->form = *(*text)++;
    if (date->form == 'M' && !(hg_take_digits(text, 1, 2, &date->month) && hg_take_character(text, '.') &&
                               hg_take_digits(text, 1, 1, &date->week) && hg_take_character(text, '.')))
        return false;
    return hg_take_digits(text, 1, 3, &date->day) &&
           (!hg_take_character(text, '/') || take_duration(text, 7 * 24, &date->time_s));
}

/* "CET-1CEST,M3.5.0,M10.5.0/3", in which offsets count westwards. */
static bool parse_rule(const char *text, hg_zone *zone) {
    int west_s;
    if (!take_abbreviation(&text) || !take_duration(&text, 22, &west_s)) return false;
    zone->standard_s = -west_s;
    zone->has_summer = *text;
    if (!zone->has_summer) return true;
    west_s -= HOUR_S;
    if (!take_abbreviation(&text) || (*text != ',' && !take_duration(&text, 22, &west_s))) return false;
    zone->summer_s = -west_s;
    return take_date(&text, &zone->summer_start) && take_date(&text, &zone->summer_end) && !*text;
}

static uint64_t read_big_endian(const unsigned char *at, int bytes) {
    uint64_t value = 0;
    while (bytes--) value = value << 8 | *at++;
    return value;
}

typedef struct {
    size_t leaps, changes, types, bytes;
} block_sizes;

static bool read_header(const unsigned char *data, size_t bytes, size_t time_bytes, block_sizes *out) {
    if (bytes < HEADER_BYTES || memcmp(data, "TZif", 4) != 0) return false;
    size_t counts[6];
    for (size_t i = 0; i < HG_COUNT(counts); i++) counts[i] = read_big_endian(data + 20 + 4 * i, 4);
    *out = (block_sizes){.leaps = counts[2], .changes = counts[3], .types = counts[4]};
    out->bytes = HEADER_BYTES + counts[0] + counts[1] + out->leaps * (time_bytes + 4) +
                 out->changes * (time_bytes + 1) + out->types * TYPE_BYTES + counts[5];
    return out->bytes <= bytes;
}

/* A block with 32-bit times, one with 64-bit times, and a line with the rule for what comes after them. */
bool hg_zone_read(const unsigned char *data, size_t bytes, hg_zone *out) {
    block_sizes old, block;
    if (!read_header(data, bytes, 4, &old) || !read_header(data + old.bytes, bytes - old.bytes, 8, &block))
        return false;
    if (block.leaps || block.changes > HG_ZONE_MAX_CHANGES) return false;
    const unsigned char *times = data + old.bytes + HEADER_BYTES, *indices = times + 8 * block.changes;
    *out = (hg_zone){.change_count = block.changes};
    for (size_t i = 0; i <= block.changes; i++) {
        const size_t type = i ? indices[i - 1] : 0;
        if (type >= block.types) return false;
        out->standard_s = (int32_t)read_big_endian(indices + block.changes + type * TYPE_BYTES, 4);
        if (out->standard_s <= -DAY_S || out->standard_s >= DAY_S) return false;
        if (i == block.changes) break;
        out->changes_s[i] = (int64_t)read_big_endian(times + 8 * i, 8);
        out->offsets_s[i] = out->standard_s;
    }
    const size_t line_bytes = bytes - old.bytes - block.bytes;
    char rule[MAX_RULE_BYTES] = "";
    if (line_bytes < 2 || line_bytes > sizeof rule) return false;
    memcpy(rule, data + bytes - line_bytes + 1, line_bytes - 2);
    return !*rule || parse_rule(rule, out);
}

static bool read_file(const char *path, hg_zone *out) {
    FILE *file = fopen(path, "re");
    if (!file) return false;
    unsigned char data[MAX_FILE_BYTES];
    const size_t bytes = fread(data, 1, sizeof data, file);
    fclose(file);
    return hg_zone_read(data, bytes, out);
}

/* With no dot in it, a name cannot leave the folder. */
static bool read_named(const char *name, hg_zone *out) {
    for (const char *at = name; *at; at++)
        if (!isalnum((unsigned char)*at) && !strchr("/_+-", *at)) return false;
    const char *folder = getenv("TZDIR");
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", folder && *folder ? folder : "/usr/share/zoneinfo", name);
    return read_file(path, out);
}

static bool read_local(hg_zone *out) {
    const char *setting = getenv("TZ");
    if (!setting) return read_file("/etc/localtime", out);
    hg_take_character(&setting, ':');
    if (!*setting || strcmp(setting, "UTC") == 0) return true;
    return *setting == '/' ? read_file(setting, out) : read_named(setting, out) || parse_rule(setting, out);
}

hg_status hg_zone_find(const char *name, hg_zone *out, hg_error *err) {
    *out = (hg_zone){0};
    bool is_found = strlen(name) < sizeof out->name;
    if (strcasecmp(name, "UTC") == 0 || strcmp(name, "Z") == 0)
        name = "UTC";
    else if (strcmp(name, "local") == 0)
        is_found = read_local(out);
    else if (!hg_zone_parse_offset(name, &out->standard_s))
        is_found = is_found && read_named(name, out);
    else if (out->standard_s % QUARTER_HOUR_S)
        return hg_fail(err, HG_INVALID, "expected an offset of whole quarter hours, such as +05:45");
    if (!is_found)
        return hg_fail(err, HG_INVALID,
                       "expected UTC, local, an offset such as +05:30, or a name from the tzdata package such as "
                       "Europe/Berlin");
    snprintf(out->name, sizeof out->name, "%s", name);
    if (*name == ' ') *out->name = '+';
    return HG_OK;
}

static int64_t date_in_year_s(const hg_zone_date *date, int year) {
    if (date->form == 'n') return hg_date_s(year, 1, date->day + 1);
    if (date->form == 'J') return date->day < 60 ? hg_date_s(year, 1, date->day) : hg_date_s(year, 3, date->day - 59);
    const int64_t first_s = hg_date_s(year, date->month, 1);
    const int first_weekday = (int)((first_s / DAY_S % 7 + 11) % 7); /* the epoch was a Thursday */
    const int64_t day_s = first_s + ((date->day - first_weekday + 7) % 7 + 7 * (date->week - 1)) * DAY_S;
    return day_s < hg_date_s(year, date->month + 1, 1) ? day_s : day_s - 7 * DAY_S;
}

int hg_zone_offset_s(const hg_zone *zone, int64_t at_s) {
    size_t passed = zone->change_count;
    while (passed && zone->changes_s[passed - 1] > at_s) passed--;
    if (passed < zone->change_count) return zone->offsets_s[passed];
    struct tm local;
    if (!zone->has_summer || !gmtime_r(&(time_t){at_s + zone->standard_s}, &local)) return zone->standard_s;
    const int year = local.tm_year + 1900;
    const int64_t start_s = date_in_year_s(&zone->summer_start, year) + zone->summer_start.time_s - zone->standard_s;
    const int64_t end_s = date_in_year_s(&zone->summer_end, year) + zone->summer_end.time_s - zone->summer_s;
    const bool is_summer = start_s < end_s ? at_s >= start_s && at_s < end_s : at_s >= start_s || at_s < end_s;
    return is_summer ? zone->summer_s : zone->standard_s;
}

int64_t hg_zone_instant_s(const hg_zone *zone, int64_t local_s) {
    const int before_s = hg_zone_offset_s(zone, local_s - DAY_S), after_s = hg_zone_offset_s(zone, local_s + DAY_S);
    const bool is_after =
        hg_zone_offset_s(zone, local_s - before_s) != before_s && hg_zone_offset_s(zone, local_s - after_s) == after_s;
    return local_s - (is_after ? after_s : before_s);
}
