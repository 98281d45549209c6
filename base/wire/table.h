/* A table for the terminal, each column as wide as its widest cell. */
#pragma once

#include "base/wire/text.h"

enum { HG_TABLE_MAX_COLUMNS = 26 };

typedef struct {
    const char *alignments; /* an 'l' or an 'r' for each column */
    hg_text cells;          /* each is terminated */
    size_t cell_count;
    size_t widths[HG_TABLE_MAX_COLUMNS];
} hg_table;

/* `headings` has one for each column. A failure to grow is kept in `err`, for printing to return. */
void hg_table_init(hg_table *table, const char *alignments, const char *const *headings, hg_arena *arena,
                   hg_error *err);
/* Adds the next cell, with control characters escaped. */
void hg_table_add(hg_table *table, const char *format, ...) HG_PRINTF(2, 3);
/* Adds that many empty cells. */
void hg_table_skip(hg_table *table, int count);
HG_MUST_CHECK hg_status hg_table_print(const hg_table *table);
