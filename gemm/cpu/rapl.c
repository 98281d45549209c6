/* Chooses the powercap zones that do not overlap, and sums them across wrap-arounds. */
#include "gemm/cpu/rapl.h"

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

/* No zone draws this much, so a counter that seems to was reset and has not wrapped. */
enum { IMPOSSIBLE_WATTS = 2000 };

static bool read_line(int file, char *line, size_t capacity) {
    ssize_t length = pread(file, line, capacity - 1, 0);
    if (length <= 0) return false;
    line[length] = '\0';
    line[strcspn(line, "\n")] = '\0';
    return true;
}

static bool read_number(int file, uint64_t *out) {
    char line[32], *end;
    if (!read_line(file, line, sizeof line)) return false;
    *out = strtoull(line, &end, 10);
    return end != line && !*end;
}

static int open_field(const char *zone_folder, const char *field) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", zone_folder, field);
    return open(path, O_RDONLY | O_CLOEXEC);
}

static bool describe_zone(const char *folder, hg_rapl_zone *zone) {
    int name = open_field(folder, "name"), range = open_field(folder, "max_energy_range_uj");
    bool is_read = read_line(name, zone->name, sizeof zone->name) && read_number(range, &zone->range_uj);
    if (name >= 0) close(name);
    if (range >= 0) close(range);
    return is_read;
}

/* Some parts show one socket's counter under each of its dies, as "package-0-die-1". Such a twin reads between two
 * readings of the first. */
static bool repeats_a_zone(const hg_rapl *rapl, const hg_rapl_zone *zone) {
    const char *die = strstr(zone->name, "-die-");
    for (int i = 0; die && i < rapl->zone_count; i++) {
        const hg_rapl_zone *first = &rapl->zones[i];
        if (strncmp(first->name, zone->name, (size_t)(die - zone->name) + 1) != 0) continue;
        uint64_t before, between, after;
        if (read_number(first->file, &before) && read_number(zone->file, &between) &&
            read_number(first->file, &after) && before <= between && between <= after)
            return true;
    }
    return false;
}

/* "core" and "uncore" lie inside a package, and "psys" contains it. */
static hg_status add_zone(hg_rapl *rapl, const char *folder, hg_error *err) {
    hg_rapl_zone zone = {.last_ns = hg_now_ns()};
    if (!describe_zone(folder, &zone)) return hg_fail(err, HG_IO, "%s lacks a name or a range", folder);
    if (strncmp(zone.name, "package-", 8) != 0 && strcmp(zone.name, "dram") != 0) return HG_OK;
    if (rapl->zone_count == HG_RAPL_ZONES) return hg_fail(err, HG_UNSUPPORTED, "over %d RAPL zones", HG_RAPL_ZONES);

    zone.file = open_field(folder, "energy_uj");
    if (zone.file < 0 && errno == EACCES)
        return hg_fail(err, HG_IO, "for RAPL, let this user read energy_uj in %s and its siblings", folder);
    if (zone.file < 0) return hg_fail(err, HG_IO, "%s/energy_uj: %s", folder, strerror(errno));
    bool is_read = read_number(zone.file, &zone.last_uj);
    /* A hypervisor may offer a counter that stays at zero. */
    if (is_read && zone.last_uj > 0 && !repeats_a_zone(rapl, &zone))
        rapl->zones[rapl->zone_count++] = zone;
    else
        close(zone.file);
    return is_read ? HG_OK : hg_fail(err, HG_IO, "%s/energy_uj gives no number", folder);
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
    if (status == HG_OK && !has_package(rapl)) status = hg_fail(err, HG_NOT_FOUND, "this host has no RAPL counter");
    if (status != HG_OK) hg_rapl_fini(rapl);
    return status;
}

static hg_status advance_zone(hg_rapl_zone *zone, uint64_t *total_uj, hg_error *err) {
    uint64_t reading_uj, now_ns = hg_now_ns();
    if (!read_number(zone->file, &reading_uj)) return hg_fail(err, HG_IO, "RAPL zone %s cannot be read", zone->name);
    bool has_fallen = reading_uj < zone->last_uj;
    uint64_t used_uj = reading_uj - zone->last_uj + (has_fallen ? zone->range_uj : 0);
    uint64_t possible_uj = ((now_ns - zone->last_ns) / 1000 + 1000000) * IMPOSSIBLE_WATTS;
    zone->last_uj = reading_uj;
    zone->last_ns = now_ns;
    if (has_fallen && used_uj > possible_uj) return hg_fail(err, HG_IO, "RAPL zone %s was reset", zone->name);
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
    for (int i = 0; i < rapl->zone_count; i++) close(rapl->zones[i].file);
    rapl->zone_count = 0;
}
