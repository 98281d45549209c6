#include "server/tenants/roster.h"

#include <stdlib.h>
#include <string.h>

void hg_roster_fini(hg_roster *roster) {
    for (size_t i = 0; i < roster->count; i++) free(roster->entries[i]);
    free(roster->entries);
}

/* Where the name is, or would be. */
static size_t find_place(const hg_roster *roster, const char *name) {
    size_t low = 0;
    for (size_t high = roster->count; low < high;) {
        const size_t middle = (low + high) / 2;
        if (strcmp(roster->entries[middle]->name, name) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

hg_roster_entry *hg_roster_find(const hg_roster *roster, const char *name) {
    const size_t place = find_place(roster, name);
    return place < roster->count && strcmp(roster->entries[place]->name, name) == 0 ? roster->entries[place] : NULL;
}

hg_roster_entry *hg_roster_add(hg_roster *roster, const char *name) {
    if (roster->count == roster->capacity) {
        const size_t capacity = hg_max(2 * roster->capacity, 16);
        hg_roster_entry **entries = reallocarray(roster->entries, capacity, sizeof(hg_roster_entry *));
        if (!entries) return NULL;
        roster->entries = entries;
        roster->capacity = capacity;
    }
    const size_t name_bytes = strlen(name) + 1, place = find_place(roster, name);
    hg_roster_entry *entry = calloc(1, sizeof *entry + name_bytes);
    if (!entry) return NULL;
    memcpy(entry->name, name, name_bytes);
    memmove(roster->entries + place + 1, roster->entries + place,
            (roster->count++ - place) * sizeof(hg_roster_entry *));
    return roster->entries[place] = entry;
}

void hg_roster_sweep(hg_roster *roster, bool (*is_spare)(void *context, hg_roster_entry *entry), void *context) {
    size_t kept_count = 0;
    for (size_t i = 0; i < roster->count; i++) {
        hg_roster_entry *entry = roster->entries[i];
        if (!entry->holder_count && is_spare(context, entry))
            free(entry);
        else
            roster->entries[kept_count++] = entry;
    }
    roster->count = kept_count;
}
