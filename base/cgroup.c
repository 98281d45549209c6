#include "base/cgroup.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/compiler.h"

int64_t hg_cgroup_number(const char *folder, const char *name, int position) {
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

/* `mount` is NULL for version 2. Inside a container the mount may start part of the way down `group`; the walk
 * reaches it last. */
static int64_t group_limit(const char *root, const char *mount, const char *group, hg_cgroup_reader *read_limit) {
    char folder[PATH_MAX];
    size_t mount_length = snprintf(folder, sizeof folder, "%s/sys/fs/cgroup/%s", root, mount ? mount : "");
    if (mount_length >= sizeof folder) return INT64_MAX;
    snprintf(folder + mount_length, sizeof folder - mount_length, "%s", group);
    int64_t limit = INT64_MAX;
    for (;;) {
        limit = hg_min(limit, read_limit(folder, !mount));
        char *slash = strrchr(folder + mount_length, '/');
        if (!slash) return limit;
        *slash = '\0';
    }
}

static bool lists(char *controllers, const char *controller) {
    for (char *name; (name = strsep(&controllers, ","));)
        if (strcmp(name, controller) == 0) return true;
    return false;
}

int64_t hg_cgroup_limit(const char *root, const char *controller, hg_cgroup_reader *read_limit) {
    int64_t limit = INT64_MAX;
    char line[PATH_MAX];
    snprintf(line, sizeof line, "%s/proc/self/cgroup", root);
    FILE *groups = fopen(line, "re");
    if (!groups) return limit;
    while (fgets(line, sizeof line, groups)) { /* "id:controllers:path"; version 2 lists no controllers */
        char *rest = line;
        strsep(&rest, ":");
        char *controllers = strsep(&rest, ":"), *group = strsep(&rest, "\n");
        if (!group) continue;
        bool is_v2 = !*controllers;
        if (is_v2 || lists(controllers, controller))
            limit = hg_min(limit, group_limit(root, is_v2 ? NULL : controller, group, read_limit));
    }
    fclose(groups);
    return limit;
}
