#include "server/gemm/residents.h"

#include <pthread.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "store/row.h"

/* Each counts for at least this much, so that the limit bounds the table too. */
enum { LEAST_BYTES = 4 << 10 };

/* It exists while it has a resident. */
typedef struct hg_tenant_store {
    hg_residents *owner;
    struct hg_tenant_store *next;
    void *tree;
    hg_resident *newest, *oldest;
    size_t bytes, held_bytes;
    char name[];
} store;

struct hg_residents {
    pthread_mutex_t mutex;
    store *stores;
    hg_resident_counts counts;
};

static size_t counted_bytes(const hg_resident *resident) {
    return resident->bytes < LEAST_BYTES ? LEAST_BYTES : resident->bytes;
}

static int compare_keys(const void *a, const void *b) { return memcmp(a, b, sizeof(hg_resident_key)); }

static store *find_store(const hg_residents *residents, const char *tenant) {
    store *each = residents->stores;
    while (each && strcmp(each->name, tenant ? tenant : HG_DEFAULT_TENANT) != 0) each = each->next;
    return each;
}

static store *open_store(hg_residents *residents, const char *tenant) {
    store *found = find_store(residents, tenant);
    if (found) return found;
    const char *name = tenant ? tenant : HG_DEFAULT_TENANT;
    store *made = calloc(1, sizeof *made + strlen(name) + 1);
    if (!made) return NULL;
    *made = (store){.owner = residents, .next = residents->stores};
    memcpy(made->name, name, strlen(name) + 1);
    return residents->stores = made;
}

static void unlink_resident(hg_resident *resident) {
    *(resident->newer ? &resident->newer->older : &resident->store->newest) = resident->older;
    *(resident->older ? &resident->older->newer : &resident->store->oldest) = resident->newer;
}

static void link_as_newest(hg_resident *resident) {
    store *home = resident->store;
    resident->newer = NULL, resident->older = home->newest;
    *(home->newest ? &home->newest->newer : &home->oldest) = resident;
    home->newest = resident;
}

static hg_resident *hold(hg_resident *resident) {
    if (!resident->holders++) resident->store->held_bytes += counted_bytes(resident);
    return resident;
}

static hg_resident *look_up(store *home, const hg_resident_key *key) {
    hg_resident **found = home ? tfind(key, &home->tree, compare_keys) : NULL;
    return found ? hold(*found) : NULL;
}

/* Moves it to a list that is destroyed outside the lock, since unmapping takes long. */
static void take_out(hg_resident *resident, hg_resident **doomed) {
    store *home = resident->store;
    tdelete(resident, &home->tree, compare_keys);
    unlink_resident(resident);
    home->bytes -= counted_bytes(resident);
    home->owner->counts.bytes -= counted_bytes(resident);
    home->owner->counts.count--;
    resident->older = *doomed;
    *doomed = resident;
}

static void destroy_all(hg_resident *doomed) {
    for (hg_resident *next; doomed; doomed = next) {
        next = doomed->older;
        doomed->destroy(doomed);
    }
}

hg_status hg_residents_create(hg_residents **out, hg_error *err) {
    *out = malloc(sizeof **out);
    if (!*out) return hg_fail(err, HG_NO_MEMORY, "no memory for the table of resident operands");
    **out = (hg_residents){.mutex = PTHREAD_MUTEX_INITIALIZER};
    return HG_OK;
}

void hg_residents_destroy(hg_residents *residents) {
    if (!residents) return;
    hg_residents_expire(residents, UINT64_MAX);
    free(residents);
}

hg_resident *hg_residents_find(hg_residents *residents, const char *tenant, const hg_resident_key *key) {
    pthread_mutex_lock(&residents->mutex);
    hg_resident *found = look_up(find_store(residents, tenant), key);
    ++*(found ? &residents->counts.hits : &residents->counts.misses);
    pthread_mutex_unlock(&residents->mutex);
    return found;
}

static hg_resident *admit(store *home, size_t limit_bytes, hg_resident *made, hg_resident **doomed) {
    const size_t bytes = counted_bytes(made);
    if (bytes > limit_bytes || home->held_bytes > limit_bytes - bytes) return NULL;
    if (!tsearch(made, &home->tree, compare_keys)) return NULL;
    hg_resident_counts *counts = &home->owner->counts;
    for (hg_resident *each = home->oldest, *next; each && home->bytes > limit_bytes - bytes; each = next) {
        next = each->newer;
        if (!each->holders) take_out(each, doomed), counts->evictions++;
    }
    made->store = home, made->holders = 0;
    link_as_newest(made);
    home->bytes += bytes, counts->bytes += bytes, counts->count++;
    return hold(made);
}

hg_resident *hg_residents_add(hg_residents *residents, const char *tenant, size_t limit_bytes, hg_resident *made) {
    hg_resident *doomed = NULL;
    pthread_mutex_lock(&residents->mutex);
    store *home = open_store(residents, tenant);
    hg_resident *kept = look_up(home, &made->key);
    if (kept)
        doomed = made, made->older = NULL;
    else if (home)
        kept = admit(home, limit_bytes, made, &doomed);
    pthread_mutex_unlock(&residents->mutex);
    destroy_all(doomed);
    return kept;
}

static void link_as_oldest(hg_resident *resident) {
    store *home = resident->store;
    resident->older = NULL, resident->newer = home->oldest;
    *(home->oldest ? &home->oldest->older : &home->newest) = resident;
    home->oldest = resident;
}

static void release(hg_resident *resident, void (*link)(hg_resident *resident)) {
    if (!resident) return;
    store *home = resident->store;
    pthread_mutex_t *mutex = &home->owner->mutex;
    pthread_mutex_lock(mutex);
    if (!--resident->holders) home->held_bytes -= counted_bytes(resident);
    resident->used_ns = hg_now_ns();
    unlink_resident(resident);
    link(resident);
    pthread_mutex_unlock(mutex);
}

void hg_resident_release(hg_resident *resident) { release(resident, link_as_newest); }

void hg_resident_release_spent(hg_resident *resident) { release(resident, link_as_oldest); }

void hg_residents_expire(hg_residents *residents, uint64_t before_ns) {
    hg_resident *doomed = NULL;
    pthread_mutex_lock(&residents->mutex);
    for (store **link = &residents->stores, *home; (home = *link);) {
        for (hg_resident *each = home->oldest, *next; each && (each->holders || each->used_ns < before_ns);
             each = next) {
            next = each->newer;
            if (!each->holders && each->used_ns + each->grace_ns < before_ns) take_out(each, &doomed);
        }
        if (home->oldest) {
            link = &home->next;
        } else {
            *link = home->next;
            free(home);
        }
    }
    pthread_mutex_unlock(&residents->mutex);
    destroy_all(doomed);
}

hg_resident_counts hg_residents_count(hg_residents *residents) {
    pthread_mutex_lock(&residents->mutex);
    const hg_resident_counts counts = residents->counts;
    pthread_mutex_unlock(&residents->mutex);
    return counts;
}
