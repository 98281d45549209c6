/* A TZif file. One that is accepted gives an offset of less than a day at any time. */
#include "store/query/times.h"
#include "tests/fuzz/require.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes) {
    hg_zone zone;
    if (!hg_zone_read(data, bytes, &zone)) return 0;
    for (int64_t at_us = 0; at_us < HG_END_OF_TIME_US; at_us = 3 * at_us + 100 * HG_DAY_US) {
        fuzz_require(abs(hg_zone_offset_s(&zone, at_us / HG_SECOND_US)) < 86400, "an offset is less than a day");
        fuzz_require(*hg_time_show(&zone, hg_time_floor_us(&zone, at_us, HG_HOUR_US), HG_HOUR_US).text,
                     "an hour has a name");
    }
    return 0;
}
