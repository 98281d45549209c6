/* For a few tasks that mostly wait, and so must each have a thread. */
#pragma once

#include <stddef.h>

enum { HG_MOST_TOGETHER = 17 };

/* Runs task 0 on the caller's thread and the others on new ones, and returns when all are done. A task for which no
 * thread can be started runs on the caller's, afterwards. */
void hg_run_together(size_t count, void (*task)(void *context, size_t index), void *context);
