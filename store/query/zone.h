/* A time zone as a value. The C library keeps one zone for the whole process, which a threaded server cannot change
 * for one caller. Times are seconds since the Unix epoch. */
#pragma once

#include <stdbool.h>

#include "base/status.h"

enum { HG_ZONE_MAX_CHANGES = 512, HG_ZONE_NAME_BYTES = 64 };

/* A day of each year, and a local time on it, as POSIX writes them: "M3.5.0/2", "J60" or "59". */
typedef struct {
    char form; /* 'M', 'J' or 'n' */
    int month, week, day, time_s;
} hg_zone_date;

/* Offsets are seconds east of Greenwich. Zeroed, it is UTC without a name. */
typedef struct {
    char name[HG_ZONE_NAME_BYTES];
    size_t change_count;
    int64_t changes_s[HG_ZONE_MAX_CHANGES];
    int32_t offsets_s[HG_ZONE_MAX_CHANGES]; /* each before its change */

    /* From the last change on: */
    int standard_s, summer_s;
    bool has_summer;
    hg_zone_date summer_start, summer_end;
} hg_zone;

/* "UTC", an offset such as "+05:30", a name such as "Europe/Berlin", or "local" for this process's own. */
HG_MUST_CHECK hg_status hg_zone_find(const char *name, hg_zone *out, hg_error *err);
/* A TZif file (RFC 8536). False if it is none, or counts leap seconds. */
bool hg_zone_read(const unsigned char *data, size_t bytes, hg_zone *out);
/* "+05:30", "-0800" or "+02", and nothing after it. A space is taken for the '+' that a URL's query turns into one. */
bool hg_zone_parse_offset(const char *text, int *offset_s);

int hg_zone_offset_s(const hg_zone *zone, int64_t at_s);
/* When the zone's clocks show `local_s`: the first time if they do twice. If they skip it, as long after the jump as
 * it lies after the last time shown. */
int64_t hg_zone_instant_s(const hg_zone *zone, int64_t local_s);

/* Midnight UTC of a date. A month or day past its end runs on into the next. */
int64_t hg_date_s(int year, int month, int day);
/* Takes `least` to `most` digits off the text. */
bool hg_take_digits(const char **text, int least, int most, int *out);

static inline bool hg_take_character(const char **text, char wanted) {
    const bool is_there = **text == wanted;
    *text += is_there;
    return is_there;
}
