/* What each tenant has used, by name. It outlives every reading of the config file. Nothing here locks. */
#pragma once

#include "server/tenants/quota.h"

typedef struct {
    hg_quota_use use;
    size_t holder_count; /* callers that point here, refused ones too */
    size_t report_count;
    char name[];
} hg_roster_entry;

/* Ready when zeroed. */
typedef struct {
    hg_roster_entry **entries; /* by name */
    size_t count, capacity;
} hg_roster;

void hg_roster_fini(hg_roster *roster);

hg_roster_entry *hg_roster_find(const hg_roster *roster, const char *name);
/* For a name that is not there. NULL if there is no memory. */
hg_roster_entry *hg_roster_add(hg_roster *roster, const char *name);
/* Frees the entries that nobody holds, and that `is_spare` gives up. */
void hg_roster_sweep(hg_roster *roster, bool (*is_spare)(void *context, hg_roster_entry *entry), void *context);
