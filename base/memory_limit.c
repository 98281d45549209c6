#include "base/memory_limit.h"

#include <unistd.h>

#include "base/cgroup.h"
#include "base/compiler.h"

static int64_t read_limit(const char *folder, bool is_v2) {
    int64_t bytes = hg_cgroup_number(folder, is_v2 ? "memory.max" : "memory.limit_in_bytes", 0);
    return bytes > 0 ? bytes : INT64_MAX;
}

size_t hg_memory_limit_bytes(const char *root) {
    return hg_min(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE), hg_cgroup_limit(root, "memory", read_limit));
}
