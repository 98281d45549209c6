/* The flags, in a table for each topic. The parser, the help, the man page and the completions all read these. */
#pragma once

#include "server/amounts.h"
#include "server/cli/options.h"

/* With no `parse`, the text itself is stored at `offset`; or true is, if the flag takes no value. */
typedef struct {
    const char *name, *value_name; /* a shell completes FILE, DIR and one|of|these */
    unsigned commands;
    hg_status (*parse)(hg_options *options, const char *text, hg_error *err);
    size_t offset;
    const char *help;
} hg_flag;

enum {
    SERVE = HG_COMMAND_SERVE,
    EXPLAIN = HG_COMMAND_EXPLAIN,
    ENERGY = HG_COMMAND_ENERGY,
    PLAN = HG_COMMAND_PLAN,
    DEVICES = HG_COMMAND_DEVICES,
    RUN_MODELS = SERVE | EXPLAIN,
    PLANNING = SERVE | PLAN,
};

#define STORED(member) NULL, offsetof(hg_options, member)

/* Each ends with a zeroed entry. */
extern const hg_flag hg_serve_flags[], hg_models_flags[], hg_planning_flags[], hg_explain_flags[], hg_ledger_flags[];

/* Zeroed to begin with. */
typedef struct {
    size_t table, row;
} hg_flag_cursor;

/* The command's next flag, or NULL. */
const hg_flag *hg_flag_next(hg_flag_cursor *cursor, hg_command_id command);

/* From 1 to `most`. */
HG_MUST_CHECK hg_status hg_flag_parse_int(const char *text, int most, int *out, hg_error *err);
