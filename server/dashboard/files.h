/* The files that the build embeds. */
#pragma once

typedef struct {
    const char *name, *start, *end;
} hg_dashboard_file;

/* It ends with a zeroed entry. */
extern const hg_dashboard_file hg_dashboard_files[];
