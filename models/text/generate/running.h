/* The sequences that hold pages of the cache, and which of them give way when pages are short. */
#pragma once

#include "models/text/generate/continuation.h"

/* Ready when zeroed but for `pages`. */
typedef struct {
    hg_pages *pages;
    hg_continuation **items; /* oldest first */
    size_t count, capacity;
} hg_running;

/* Makes room for one more. */
HG_MUST_CHECK hg_status hg_running_reserve(hg_running *running, hg_arena *arena, hg_error *err);
void hg_running_add(hg_running *running, hg_continuation *continuation);
/* For one that may not have been added. */
void hg_running_leave_pages(hg_running *running, hg_continuation *continuation);
void hg_running_remove(hg_running *running, hg_continuation *continuation);
/* Removes it, and gives it back to its job, to be computed again. */
void hg_running_pause(hg_running *running, hg_continuation *continuation);

typedef struct {
    size_t sequences, pages;
} hg_holding;

hg_holding hg_running_held_by(const hg_running *running, const void *owner);
/* Of those in no step, the index of the newest one of the owner whose pages are the highest load, if that is above
 * `least_load`. Otherwise `count`. */
size_t hg_running_find_victim(const hg_running *running, double least_load);
