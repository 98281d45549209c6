/* How much memory this process can hold. */
#pragma once

#include <stddef.h>

/* The machine's memory, cut to the smallest limit of the process's cgroup and its ancestors. `root` is put before
 * /proc and /sys; it is "" outside tests. */
size_t hg_memory_limit_bytes(const char *root);
