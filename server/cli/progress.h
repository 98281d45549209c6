/* Progress on standard error: a bar on a terminal, and otherwise a line for each quarter. */
#pragma once

#include "base/arena.h"

typedef struct hg_progress hg_progress;

hg_progress *hg_progress_create(hg_arena *arena, hg_error *err);
/* An hg_download_progress, whose context is an hg_progress. */
void hg_progress_draw(void *context, const char *file, uint64_t done_bytes, uint64_t total_bytes);
/* A bar for each stage of some work. A new stage, or NULL, ends the one before. */
void hg_progress_stage(hg_progress *progress, const char *stage, double share);
