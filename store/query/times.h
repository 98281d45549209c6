/* Times as people write and read them. They are held as microseconds since the Unix epoch. */
#pragma once

#include "store/query/zone.h"

#define HG_SECOND_US INT64_C(1000000)
#define HG_MINUTE_US (60 * HG_SECOND_US)
#define HG_HOUR_US (60 * HG_MINUTE_US)
#define HG_DAY_US (24 * HG_HOUR_US)
/* Every time is at least zero and less than this, the first day of the year 10000. */
#define HG_END_OF_TIME_US (INT64_C(2932897) * HG_DAY_US)

typedef struct {
    int64_t since_us, until_us; /* `until_us` is not in it */
} hg_range;

#define HG_ALL_TIME ((hg_range){0, HG_END_OF_TIME_US})

/* The message lists the forms. */
HG_MUST_CHECK hg_status hg_time_parse(const char *text, const hg_zone *zone, int64_t now_us, int64_t *out_us,
                                      hg_error *err);
/* "2026-03", "this" or "last". */
HG_MUST_CHECK hg_status hg_month_parse(const char *text, const hg_zone *zone, int64_t now_us, hg_range *out,
                                       hg_error *err);

/* The start of the minute, hour or day of the zone's clocks that holds the time. An hour that they repeat is two. */
int64_t hg_time_floor_us(const hg_zone *zone, int64_t at_us, int64_t unit_us);

typedef struct {
    char text[48];
} hg_time_text;

/* RFC 3339, with a fraction only if there is one: "2026-03-01T12:00:00+01:00", "2026-03-01T11:00:00.250Z". */
hg_time_text hg_time_write(const hg_zone *zone, int64_t at_us);
/* For a table: "2026-03-01 12:00", down to a unit from a day to a millisecond. The offset follows only if the clocks
 * show that time twice. */
hg_time_text hg_time_show(const hg_zone *zone, int64_t at_us, int64_t unit_us);
