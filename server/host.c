#include "server/host.h"

#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static bool read_first_line(const char *root, const char *name, char *line, int capacity) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/proc/%s", root, name);
    FILE *file = fopen(path, "re");
    if (!file) return false;
    bool is_read = fgets(line, capacity, file) != NULL;
    fclose(file);
    if (is_read) line[strcspn(line, "\n")] = '\0';
    return is_read;
}

void hg_host_identify(const char *root, hg_host *out) {
    *out = (hg_host){0};
    gethostname(out->name, sizeof out->name - 1);
    if (!read_first_line(root, "sys/kernel/random/boot_id", out->id, sizeof out->id))
        snprintf(out->id, sizeof out->id, "%.*s", (int)sizeof out->id - 1, out->name);
}

uint64_t hg_host_busy_ns(const char *root) {
    enum { IDLE = 3, WAITING_FOR_IO = 4, FIELDS = 7 }; /* of "cpu user nice system idle iowait irq softirq" */
    char line[256];
    char *at = read_first_line(root, "stat", line, sizeof line) ? strchr(line, ' ') : NULL;
    uint64_t ticks = 0;
    for (int field = 0; at && field < FIELDS; field++) {
        uint64_t number = strtoull(at, &at, 10);
        if (field != IDLE && field != WAITING_FOR_IO) ticks += number;
    }
    return ticks * (1000000000 / sysconf(_SC_CLK_TCK));
}
