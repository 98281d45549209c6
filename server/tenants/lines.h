/* The lines of a config file, through inih. The file must end with "[end]": one that is cut short at the end of a line
 * would otherwise read well, without its last limits or keys. */
#pragma once

#include "base/arena.h"

typedef struct {
    int number;
    const char *name;  /* NULL for a section's heading */
    const char *value; /* or the heading, without its brackets */
} hg_ini_line;

/* The text lasts only for the call. */
typedef hg_status hg_ini_visitor(void *context, const hg_ini_line *line, hg_error *err);

/* Stops at the first failure, and puts its line's number before the message. One thread at a time. */
HG_MUST_CHECK hg_status hg_ini_parse(const char *text, size_t bytes, hg_ini_visitor *visit, void *context,
                                     hg_error *err);

/* The whole file, in the arena. */
HG_MUST_CHECK hg_status hg_ini_load(const char *path, hg_arena *arena, const char **text, size_t *bytes, hg_error *err);
