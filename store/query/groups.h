/* Sums kept by key, in an arena. For store/query/ only. */
#pragma once

#include "base/arena.h"
#include "store/query/question.h"

enum { HG_GROUP_NAMES = 5 };

typedef struct {
    const char *names[HG_GROUP_NAMES]; /* any may be NULL */
    int64_t at_us;
} hg_group_key;

/* The first member of what is kept. */
typedef struct hg_group {
    struct hg_group *next; /* with the same hash */
    hg_group_key key;
    int64_t rank; /* the caller's, for sorting */
} hg_group;

/* Ready once the first three are set and the rest is zero. */
typedef struct {
    hg_arena *arena;
    size_t group_bytes, max_count;
    size_t count, capacity;
    hg_group **all, **chains; /* `all` is in the order of their making, until it is sorted */
} hg_groups;

/* A new one is zeroed, and has a copy of the key. `out` is the address of a pointer to what is kept. */
HG_MUST_CHECK hg_status hg_groups_add(hg_groups *groups, const hg_group_key *key, void *out, hg_error *err);
void *hg_groups_find(const hg_groups *groups, const hg_group_key *key);
/* By time if asked; then the highest rank first, and then by the key. */
void hg_groups_sort(hg_groups *groups, bool is_by_time);
