#include "server/cli/progress.h"

#include <stdbool.h>
#include <stdio.h>
#include <unistd.h>

#include "server/log.h"

enum { NAME_BYTES = 32, TERMINAL_STEPS = 500, LOG_STEPS = 4 };

struct hg_progress {
    bool is_terminal;
    int drawn_step; /* -1 between files */
};

hg_progress *hg_progress_create(hg_arena *arena, hg_error *err) {
    hg_progress *progress = hg_arena_array(arena, 1, sizeof *progress, err);
    if (progress) *progress = (hg_progress){.is_terminal = isatty(STDERR_FILENO), .drawn_step = -1};
    return progress;
}

void hg_progress_draw(void *context, const char *file, uint64_t done_bytes, uint64_t total_bytes) {
    static const char bar[] = "########################";
    hg_progress *progress = context;
    bool is_done = done_bytes >= total_bytes;
    double share = is_done ? 1 : (double)done_bytes / (double)total_bytes;
    int step = (int)(share * (progress->is_terminal ? TERMINAL_STEPS : LOG_STEPS));
    if (step == progress->drawn_step) return;
    progress->drawn_step = is_done ? -1 : step;

    char name[NAME_BYTES], safe_name[NAME_BYTES * HG_ESCAPE_BYTES];
    snprintf(name, sizeof name, "%s", file);
    hg_escape_controls(safe_name, name);
    const int width = sizeof bar - 1;
    /* The cursor goes back to the line's start, so that an error would overwrite the bar, not trail it. */
    fprintf(stderr, "%s [%-*.*s] %3d%% of %.1f MB%c", safe_name, width, (int)(share * width), bar, (int)(share * 100),
            total_bytes / 1e6, progress->is_terminal && !is_done ? '\r' : '\n');
}
