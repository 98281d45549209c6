#include "base/cpu_limit.h"

#include <sched.h>

#include "base/cgroup.h"
#include "base/compiler.h"

enum { MAX_CPUS = 8192 };

static int64_t allowed_cpus(void) {
    cpu_set_t sets[MAX_CPUS / CPU_SETSIZE];
    return sched_getaffinity(0, sizeof sets, sets) == 0 ? CPU_COUNT_S(sizeof sets, sets) : 1;
}

static int64_t read_quota(const char *folder, bool is_v2) {
    int64_t quota = hg_cgroup_number(folder, is_v2 ? "cpu.max" : "cpu.cfs_quota_us", 0);
    int64_t period = hg_cgroup_number(folder, is_v2 ? "cpu.max" : "cpu.cfs_period_us", is_v2);
    return quota > 0 && period > 0 ? hg_divide_up(quota, period) : INT64_MAX;
}

int hg_cpu_limit(const char *root) { return (int)hg_min(allowed_cpus(), hg_cgroup_limit(root, "cpu", read_quota)); }
