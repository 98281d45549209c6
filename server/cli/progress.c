#include "server/cli/progress.h"

#include <math.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/utf8.h"

enum { NAME_BYTES = 32, STAGE_COLUMNS = 20, TERMINAL_STEPS = 500, LOG_STEPS = 4 };

struct hg_progress {
    bool is_terminal;
    int drawn_step; /* -1 between files */
    const char *stage;
    uint64_t stage_start_ns;
};

hg_progress *hg_progress_create(hg_arena *arena, hg_error *err) {
    hg_progress *progress = hg_arena_array(arena, 1, sizeof *progress, err);
    if (progress) *progress = (hg_progress){.is_terminal = isatty(STDERR_FILENO), .drawn_step = -1};
    return progress;
}

static void draw(hg_progress *progress, const char *label, double share, const char *ending) {
    static const char bar[] = "########################";
    bool is_done = share >= 1;
    int step = (int)(share * (progress->is_terminal ? TERMINAL_STEPS : LOG_STEPS));
    if (step == progress->drawn_step) return;
    progress->drawn_step = is_done ? -1 : step;

    char name[NAME_BYTES], safe_name[NAME_BYTES * HG_ESCAPE_BYTES];
    snprintf(name, sizeof name, "%s", label);
    hg_escape_controls(safe_name, name);
    const int width = sizeof bar - 1;
    /* The cursor goes back to the line's start, so that an error would overwrite the bar, not trail it. */
    fprintf(stderr, "%s [%-*.*s] %3d%%%s%c", safe_name, width, (int)(share * width), bar, (int)(share * 100), ending,
            progress->is_terminal && !is_done ? '\r' : '\n');
}

void hg_progress_draw(void *context, const char *file, uint64_t done_bytes, uint64_t total_bytes) {
    char ending[48];
    snprintf(ending, sizeof ending, " of %.1f MB", total_bytes / 1e6);
    draw(context, file, done_bytes >= total_bytes ? 1 : (double)done_bytes / (double)total_bytes, ending);
}

static void draw_stage(hg_progress *progress, double share) {
    char label[NAME_BYTES], ending[32];
    snprintf(label, sizeof label, "%-*s", STAGE_COLUMNS, progress->stage);
    snprintf(ending, sizeof ending, " %4.0f s", (double)(hg_now_ns() - progress->stage_start_ns) / 1e9);
    draw(progress, label, share, ending);
}

void hg_progress_stage(hg_progress *progress, const char *stage, double share) {
    if (!stage || !progress->stage || strcmp(stage, progress->stage) != 0) {
        if (progress->stage) draw_stage(progress, 1);
        progress->stage = stage;
        progress->stage_start_ns = hg_now_ns();
    }
    if (stage) draw_stage(progress, fmin(share, 0.99));
}
