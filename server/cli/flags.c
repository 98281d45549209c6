#include "server/cli/flags.h"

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

hg_status hg_flag_parse_int(const char *text, int most, int *out, hg_error *err) {
    int64_t count;
    HG_TRY(hg_parse_count(text, most, &count, err));
    *out = (int)count;
    return HG_OK;
}
