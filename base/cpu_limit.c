#include "base/cpu_limit.h"

#include <limits.h>
#include <sched.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/compiler.h"

enum { MAX_CPUS = 8192 };

static int64_t allowed_cpus(void) {
    cpu_set_t sets[MAX_CPUS / CPU_SETSIZE];
    return sched_getaffinity(0, sizeof sets, sets) == 0 ? CPU_COUNT_S(sizeof sets, sets) : 1;
}

/* The number at `position` in a file of one line; 0 if there is none, as for "max". */
static int64_t read_number(const char *folder, const char *name, int position) {
    char path[PATH_MAX], line[64];
    if (snprintf(path, sizeof path, "%s/%s", folder, name) >= (int)sizeof path) return 0;
    FILE *file = fopen(path, "re");
    if (!file) return 0;
    char *at = fgets(line, sizeof line, file);
    fclose(file);
    int64_t number = 0;
    for (int field = 0; at && field <= position; field++) number = strtoll(at, &at, 10);
    return number;
}

static int64_t folder_quota(const char *folder, bool is_v2) {
    int64_t quota = read_number(folder, is_v2 ? "cpu.max" : "cpu.cfs_quota_us", 0);
    int64_t period = read_number(folder, is_v2 ? "cpu.max" : "cpu.cfs_period_us", is_v2);
    return quota > 0 && period > 0 ? hg_divide_up(quota, period) : INT_MAX;
}

/* Inside a container the mount may start part of the way down `group`; the walk reaches it last. */
static int64_t group_quota(const char *root, const char *group, bool is_v2) {
    char folder[PATH_MAX];
    size_t mount_length = snprintf(folder, sizeof folder, "%s/sys/fs/cgroup%s", root, is_v2 ? "" : "/cpu");
    if (mount_length >= sizeof folder) return INT_MAX;
    snprintf(folder + mount_length, sizeof folder - mount_length, "%s", group);
    int64_t quota = INT_MAX;
    for (;;) {
        quota = hg_min(quota, folder_quota(folder, is_v2));
        char *slash = strrchr(folder + mount_length, '/');
        if (!slash) return quota;
        *slash = '\0';
    }
}

static bool lists_cpu(char *controllers) {
    for (char *name; (name = strsep(&controllers, ","));)
        if (strcmp(name, "cpu") == 0) return true;
    return false;
}

int hg_cpu_limit(const char *root) {
    int64_t limit = allowed_cpus();
    char line[PATH_MAX];
    snprintf(line, sizeof line, "%s/proc/self/cgroup", root);
    FILE *groups = fopen(line, "re");
    if (!groups) return (int)limit;
    while (fgets(line, sizeof line, groups)) { /* "id:controllers:path"; version 2 lists no controllers */
        char *rest = line;
        strsep(&rest, ":");
        char *controllers = strsep(&rest, ":"), *group = strsep(&rest, "\n");
        if (!group) continue;
        bool is_v2 = !*controllers;
        if (is_v2 || lists_cpu(controllers)) limit = hg_min(limit, group_quota(root, group, is_v2));
    }
    fclose(groups);
    return (int)limit;
}
