#include "server/amounts.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

hg_status hg_parse_count(const char *text, int64_t most, int64_t *out, hg_error *err) {
    char *end;
    *out = strtoll(text, &end, 10);
    if (isdigit((unsigned char)*text) && !*end && *out >= 1 && *out <= most) return HG_OK;
    return hg_fail(err, HG_INVALID, "expected a whole number from 1 to %" PRId64, most);
}

hg_status hg_parse_bytes(const char *text, size_t *out, hg_error *err) {
    static const char units[] = "KMGT";
    char *end;
    double bytes = strtod(text, &end);
    const char *unit = *end ? strchr(units, toupper((unsigned char)*end)) : NULL;
    if (unit) {
        bytes *= (double)(INT64_C(1024) << 10 * (unit - units));
        end += 1 + (end[1] == 'i');
    }
    end += toupper((unsigned char)*end) == 'B';
    if (!isdigit((unsigned char)*text) || *end || bytes < 1 || bytes > 0x1p50)
        return hg_fail(err, HG_INVALID, "expected a size, such as 65536, 512M or 1.5G");
    *out = (size_t)bytes;
    return HG_OK;
}

hg_status hg_parse_yes_or_no(const char *text, bool *out, hg_error *err) {
    static const char *const words[] = {"no", "yes", "false", "true", "off", "on", "0", "1"};
    for (size_t i = 0; i < HG_COUNT(words); i++) {
        *out = i % 2;
        if (strcasecmp(text, words[i]) == 0) return HG_OK;
    }
    return hg_fail(err, HG_INVALID, "expected yes or no");
}
