/* How many threads this process can keep busy. */
#pragma once

/* The CPUs of the affinity mask, cut to the smallest quota of the process's cgroup and its ancestors, rounded up.
 * `root` is put before /proc and /sys; it is "" outside tests. */
int hg_cpu_limit(const char *root);
