/* Makes one request for memory fail: of the heap, of a mapping, of a budget or of an arena. For one thread. */
#pragma once

#include <stdbool.h>

/* The `nth` request from now on will fail. */
void fail_allocation(long nth);
/* Says whether it came to that, and lets all further requests succeed. */
bool stop_failing(void);
