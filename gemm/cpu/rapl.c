/* Chooses the powercap zones that do not overlap, and sums them across wrap-arounds. */
#include "gemm/cpu/rapl.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"

enum {
    IMPOSSIBLE_WATTS = 2000,        /* no zone draws this much, so a counter that seems to was reset */
    STOPPED_NS = 500 * 1000 * 1000, /* a counter moves every millisecond, also at rest */
};

/* Opened each time, so that a driver's reload or a change of permissions is seen. Sets errno, to 0 for an empty file.
 */
static bool read_line(const char *folder, const char *field, char *line, size_t capacity) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", folder, field);
    errno = 0;
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0) return false;
    ssize_t length = read(file, line, capacity - 1);
    close(file);
    if (length <= 0) return false;
    line[length] = '\0';
    line[strcspn(line, "\n")] = '\0';
    return true;
}

static bool read_number(const char *folder, const char *field, uint64_t *out) {
    char line[32], *end;
    if (!read_line(folder, field, line, sizeof line)) return false;
    *out = strtoull(line, &end, 10);
    return isdigit((unsigned char)*line) && !*end;
}

static bool read_counter(const char *folder, uint64_t *out) { return read_number(folder, "energy_uj", out); }

/* Some parts show one socket's counter under each of its dies, as "package-0-die-1". Such a twin reads between two
 * readings of the first. */
static bool repeats_a_zone(const hg_rapl *rapl, const hg_rapl_zone *zone, const char *folder) {
    const char *die = strstr(zone->name, "-die-");
    for (int i = 0; die && i < rapl->zone_count; i++) {
        const hg_rapl_zone *first = &rapl->zones[i];
        if (strncmp(first->name, zone->name, (size_t)(die - zone->name) + 1) != 0) continue;
        uint64_t before, between, after;
        if (read_counter(first->folder, &before) && read_counter(folder, &between) &&
            read_counter(first->folder, &after) && before <= between && between <= after)
            return true;
    }
    return false;
}

/* "core" and "uncore" lie inside a package, and "psys" contains it. */
static hg_status add_zone(hg_rapl *rapl, const char *folder, hg_error *err) {
    hg_rapl_zone zone = {.moved_ns = hg_now_ns()};
    if (!read_line(folder, "name", zone.name, sizeof zone.name) ||
        !read_number(folder, "max_energy_range_uj", &zone.range_uj))
        return hg_fail(err, HG_IO, "%s lacks a name or a range", folder);
    if (strncmp(zone.name, "package-", 8) != 0 && strcmp(zone.name, "dram") != 0) return HG_OK;
    if (rapl->zone_count == HG_RAPL_ZONES) return hg_fail(err, HG_UNSUPPORTED, "over %d RAPL zones", HG_RAPL_ZONES);

    if (!read_counter(folder, &zone.last_uj)) {
        if (errno == EACCES)
            return hg_fail(err, HG_IO, "for RAPL, let this user read energy_uj in %s and its siblings", folder);
        return hg_fail(err, HG_IO, "%s/energy_uj gives no number", folder);
    }
    /* A hypervisor may offer a counter that stays at zero. */
    if (zone.last_uj == 0 || repeats_a_zone(rapl, &zone, folder)) return HG_OK;
    zone.folder = strdup(folder);
    if (!zone.folder) return hg_fail(err, HG_NO_MEMORY, "no memory for a RAPL zone");
    rapl->zones[rapl->zone_count++] = zone;
    return HG_OK;
}

/* Memory alone would pass for the whole host's energy. */
static bool has_package(const hg_rapl *rapl) {
    for (int i = 0; i < rapl->zone_count; i++)
        if (strcmp(rapl->zones[i].name, "dram") != 0) return true;
    return false;
}

hg_status hg_rapl_init(hg_rapl *rapl, const char *folder, hg_error *err) {
    *rapl = (hg_rapl){0};
    char pattern[PATH_MAX];
    /* The colon leaves out the intel-rapl-mmio twins. AMD's zones have these names too. */
    snprintf(pattern, sizeof pattern, "%s/intel-rapl:*", folder);
    glob_t found;
    hg_status status = HG_OK;
    if (glob(pattern, 0, NULL, &found) == 0)
        for (size_t i = 0; i < found.gl_pathc && status == HG_OK; i++) status = add_zone(rapl, found.gl_pathv[i], err);
    globfree(&found);
    if (status == HG_OK && !has_package(rapl))
        status = hg_fail(err, HG_NOT_FOUND, "there is no RAPL counter in %s", folder);
    if (status != HG_OK) hg_rapl_fini(rapl);
    return status;
}

static hg_status advance_zone(hg_rapl_zone *zone, uint64_t *total_uj, hg_error *err) {
    uint64_t reading_uj, now_ns = hg_now_ns();
    if (!read_counter(zone->folder, &reading_uj)) return hg_fail(err, HG_IO, "RAPL zone %s cannot be read", zone->name);
    uint64_t elapsed_ns = now_ns - zone->moved_ns;
    if (reading_uj == zone->last_uj)
        return elapsed_ns < STOPPED_NS ? HG_OK : hg_fail(err, HG_IO, "RAPL zone %s has stopped", zone->name);
    uint64_t used_uj = reading_uj - zone->last_uj + (reading_uj < zone->last_uj ? zone->range_uj : 0);
    zone->last_uj = reading_uj;
    zone->moved_ns = now_ns;
    if (used_uj > (elapsed_ns / 1000 + 1000000) * IMPOSSIBLE_WATTS)
        return hg_fail(err, HG_IO, "RAPL zone %s was reset", zone->name);
    *total_uj += used_uj;
    return HG_OK;
}

hg_status hg_rapl_read(hg_rapl *rapl, uint64_t *total_uj, hg_error *err) {
    hg_status status = HG_OK;
    for (int i = 0; i < rapl->zone_count; i++)
        if (advance_zone(&rapl->zones[i], &rapl->total_uj, err) != HG_OK) status = HG_IO;
    *total_uj = rapl->total_uj;
    return status;
}

void hg_rapl_fini(hg_rapl *rapl) {
    for (int i = 0; i < rapl->zone_count; i++) free(rapl->zones[i].folder);
    rapl->zone_count = 0;
}
