#include "server/cli/flags.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static const hg_flag common_flags[] = {{"--help", NULL, ~0u, STORED(wants_help), "print this"}, {0}};

static const hg_flag *const tables[] = {hg_serve_flags,    hg_explain_flags, hg_ledger_flags,
                                        hg_planning_flags, hg_models_flags,  common_flags};

const hg_flag *hg_flag_next(hg_flag_cursor *cursor, hg_command_id command) {
    while (cursor->table < HG_COUNT(tables)) {
        const hg_flag *flag = &tables[cursor->table][cursor->row++];
        if (flag->commands & command) return flag;
        if (!flag->name) *cursor = (hg_flag_cursor){cursor->table + 1, 0};
    }
    return NULL;
}

hg_status hg_flag_parse_count(const char *text, int64_t most, int64_t *out, hg_error *err) {
    char *end;
    *out = strtoll(text, &end, 10);
    if (isdigit((unsigned char)*text) && !*end && *out >= 1 && *out <= most) return HG_OK;
    return hg_fail(err, HG_INVALID, "expected a whole number from 1 to %" PRId64, most);
}

hg_status hg_flag_parse_int(const char *text, int most, int *out, hg_error *err) {
    int64_t count;
    HG_TRY(hg_flag_parse_count(text, most, &count, err));
    *out = (int)count;
    return HG_OK;
}

/* "512M", "1.5GiB", "2Gi" and "2gb" all count in powers of 1024. */
hg_status hg_flag_parse_bytes(const char *text, size_t *out, hg_error *err) {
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
