/* What tenants keep on the server between calls, known by content. Each tenant has a store of its own, with its own
 * table, order of eviction and limit, so nothing that one keeps can be found, or pushed out, by another.
 * Safe from any thread. */
#pragma once

#include <stdbool.h>

#include "base/status.h"

enum { HG_DIGEST_BYTES = 32, HG_RESIDENT_FORM_WORDS = 6 };

typedef struct hg_residents hg_residents;

typedef struct {
    uint8_t digest[HG_DIGEST_BYTES];       /* a SHA-256 that this server took, of its own copy of the content */
    uint64_t form[HG_RESIDENT_FORM_WORDS]; /* what was made of the content; the first is an hg_resident_kind */
} hg_resident_key;

typedef enum { HG_RESIDENT_MATRIX, HG_RESIDENT_PACKED_MATRIX, HG_RESIDENT_LAYER } hg_resident_kind;

/* The first member of its maker's own type. The maker fills the first three. */
typedef struct hg_resident hg_resident;
struct hg_resident {
    hg_resident_key key;
    size_t bytes;
    void (*destroy)(hg_resident *resident); /* on any thread, once it is out of the store and nobody holds it */
    uint64_t grace_ns;                      /* by which it outlasts an expiry; the maker may set it */

    struct hg_tenant_store *store;
    hg_resident *newer, *older;
    size_t holders;
    uint64_t used_ns;
};

typedef struct {
    size_t bytes, count;
    uint64_t hits, misses, evictions;
} hg_resident_counts;

HG_MUST_CHECK hg_status hg_residents_create(hg_residents **out, hg_error *err);
/* Nothing is held any more. */
void hg_residents_destroy(hg_residents *residents);

/* Holds what it finds, or gives NULL. A NULL tenant is the default one. */
hg_resident *hg_residents_find(hg_residents *residents, const char *tenant, const hg_resident_key *key);
/* Takes `made`, and pushes out the tenant's least recently used until it fits in `limit_bytes`. Returns what is now
 * under that key, held: `made`, or an earlier one, in which case `made` is destroyed. NULL if there is no room, for
 * what is held is never pushed out; `made` is then still the caller's. */
hg_resident *hg_residents_add(hg_residents *residents, const char *tenant, size_t limit_bytes, hg_resident *made);
/* Ends a hold. NULL is fine. */
void hg_resident_release(hg_resident *resident);
/* The same for one that has served its purpose, and is the next to be pushed out. */
void hg_resident_release_spent(hg_resident *resident);

/* Drops whatever nobody has held since `before_ns`, by hg_now_ns. */
void hg_residents_expire(hg_residents *residents, uint64_t before_ns);
/* Of all tenants together, for the operator. */
hg_resident_counts hg_residents_count(hg_residents *residents);
