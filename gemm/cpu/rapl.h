/* The host's RAPL counters, through Linux's powercap folder: each package and its memory, counted once. */
#pragma once

#include "base/status.h"

enum { HG_RAPL_ZONES = 64 };

typedef struct {
    char name[32];
    char *folder;
    uint64_t range_uj, last_uj;
    uint64_t moved_ns; /* when it was last seen to change */
} hg_rapl_zone;

typedef struct {
    hg_rapl_zone zones[HG_RAPL_ZONES];
    int zone_count;
    uint64_t total_uj;
} hg_rapl;

/* Fails unless every zone that counts can be read, and says why in words for the operator. */
HG_MUST_CHECK hg_status hg_rapl_init(hg_rapl *rapl, const char *folder, hg_error *err);
/* Microjoules since init. Counters wrap within minutes, so call it every few seconds. It fails while any counter is
 * unreadable or stands still. One that was reset fails one call, and counts on from its new value. */
HG_MUST_CHECK hg_status hg_rapl_read(hg_rapl *rapl, uint64_t *total_uj, hg_error *err);
void hg_rapl_fini(hg_rapl *rapl);
