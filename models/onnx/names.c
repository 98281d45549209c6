#include "models/onnx/names.h"

#include <stdlib.h>
#include <string.h>

static int compare_entries(const void *a, const void *b) {
    return strcmp(((const hg_name_entry *)a)->name, ((const hg_name_entry *)b)->name);
}

hg_status hg_name_table_init(hg_name_table *table, size_t capacity, hg_arena *arena, hg_error *err) {
    *table = (hg_name_table){.entries = hg_arena_array(arena, capacity, sizeof *table->entries, err)};
    return table->entries ? HG_OK : HG_NO_MEMORY;
}

const char *hg_name_table_sort(hg_name_table *table) {
    qsort(table->entries, table->count, sizeof *table->entries, compare_entries);
    for (size_t i = 1; i < table->count; i++)
        if (compare_entries(&table->entries[i - 1], &table->entries[i]) == 0) return table->entries[i].name;
    return NULL;
}

hg_name_entry *hg_name_table_find(const hg_name_table *table, const char *name) {
    return bsearch(&(hg_name_entry){.name = name}, table->entries, table->count, sizeof *table->entries,
                   compare_entries);
}
