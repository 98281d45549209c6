#include "store/query/groups.h"

#include <stdlib.h>
#include <string.h>

#include "base/mix.h"

enum { FIRST_CAPACITY = 16 };

/* No name sorts last. */
static int compare_keys(const hg_group_key *a, const hg_group_key *b) {
    if (a->at_us != b->at_us) return a->at_us < b->at_us ? -1 : 1;
    for (size_t i = 0; i < HG_GROUP_NAMES; i++) {
        const char *left = a->names[i], *right = b->names[i];
        const int order = left && right ? strcmp(left, right) : !left - !right;
        if (order) return order;
    }
    return 0;
}

static hg_group **chain_of(const hg_groups *groups, const hg_group_key *key) {
    uint64_t hash = key->at_us;
    for (size_t i = 0; i < HG_GROUP_NAMES; i++) {
        for (const char *at = key->names[i]; at && *at; at++) hash = (hash ^ (unsigned char)*at) * HG_MIX_STEP;
        hash = hg_mix_bits(hash);
    }
    return &groups->chains[hash & (groups->capacity - 1)];
}

void *hg_groups_find(const hg_groups *groups, const hg_group_key *key) {
    hg_group *group = groups->count ? *chain_of(groups, key) : NULL;
    while (group && compare_keys(&group->key, key) != 0) group = group->next;
    return group;
}

static void insert(hg_groups *groups, hg_group *group) {
    hg_group **chain = chain_of(groups, &group->key);
    group->next = *chain;
    *chain = groups->all[groups->count++] = group;
}

static hg_status grow(hg_groups *groups, hg_error *err) {
    const hg_groups old = *groups;
    const size_t capacity = hg_max(2 * old.capacity, FIRST_CAPACITY);
    hg_group **both = hg_arena_array(groups->arena, 2 * capacity, sizeof *both, err);
    if (!both) return HG_NO_MEMORY;
    *groups = (hg_groups){old.arena, old.group_bytes, old.max_count, 0, capacity, both, both + capacity};
    for (size_t i = 0; i < old.count; i++) insert(groups, old.all[i]);
    return HG_OK;
}

hg_status hg_groups_add(hg_groups *groups, const hg_group_key *key, void *out, hg_error *err) {
    hg_group *group = hg_groups_find(groups, key);
    if (!group) {
        if (groups->count == groups->max_count)
            return hg_fail(err, HG_INVALID,
                           "the report needs more than %zu sums: ask for a shorter range, a filter, or fewer or "
                           "coarser groups",
                           groups->max_count);
        if (groups->count == groups->capacity) HG_TRY(grow(groups, err));
        group = hg_arena_array(groups->arena, 1, groups->group_bytes, err);
        if (!group) return HG_NO_MEMORY;
        group->key.at_us = key->at_us;
        for (size_t i = 0; i < HG_GROUP_NAMES; i++) {
            if (!key->names[i]) continue;
            group->key.names[i] = hg_arena_text(groups->arena, key->names[i], strlen(key->names[i]), err);
            if (!group->key.names[i]) return HG_NO_MEMORY;
        }
        insert(groups, group);
    }
    memcpy(out, &group, sizeof group);
    return HG_OK;
}

static int compare_groups(const void *left, const void *right, void *is_by_time) {
    const hg_group *a = *(hg_group *const *)left, *b = *(hg_group *const *)right;
    const bool is_apart_in_time = *(bool *)is_by_time && a->key.at_us != b->key.at_us;
    if (a->rank != b->rank && !is_apart_in_time) return a->rank > b->rank ? -1 : 1;
    return compare_keys(&a->key, &b->key);
}

void hg_groups_sort(hg_groups *groups, bool is_by_time) {
    if (groups->count) qsort_r(groups->all, groups->count, sizeof *groups->all, compare_groups, &is_by_time);
}
