/* The limits that control groups, of version 1 or 2, put on this process. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* The limit that one group's folder sets, or INT64_MAX. */
typedef int64_t hg_cgroup_reader(const char *folder, bool is_v2);

/* The smallest limit of the process's group and its ancestors, or INT64_MAX. `controller` is "cpu" or "memory".
 * `root` is put before /proc and /sys; it is "" outside tests. */
int64_t hg_cgroup_limit(const char *root, const char *controller, hg_cgroup_reader *read_limit);

/* The number at `position` in a file of one line; 0 if there is none, as for "max". */
int64_t hg_cgroup_number(const char *folder, const char *name, int position);
