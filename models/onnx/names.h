/* Names are looked up in sorted tables: unlike a hash table's, their cost does not depend on the names chosen. */
#pragma once

#include "base/arena.h"

typedef struct {
    const char *name;
    int32_t number;
} hg_name_entry;

typedef struct {
    size_t count;
    hg_name_entry *entries;
} hg_name_table;

HG_MUST_CHECK hg_status hg_name_table_init(hg_name_table *table, size_t capacity, hg_arena *arena, hg_error *err);
/* Gives a name that is there twice, or NULL. */
const char *hg_name_table_sort(hg_name_table *table);
hg_name_entry *hg_name_table_find(const hg_name_table *table, const char *name);
