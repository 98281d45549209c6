#include "base/wire/table.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <utf8proc.h>

#include "base/utf8.h"

enum { MAX_CELL_BYTES = 512, GAP = 2 };

/* Of escaped text, which is UTF-8. */
static size_t count_columns(const char *text) {
    size_t count = 0;
    for (utf8proc_int32_t code; *text; count += utf8proc_charwidth(code))
        text += utf8proc_iterate((const utf8proc_uint8_t *)text, -1, &code);
    return count;
}

void hg_table_init(hg_table *table, const char *alignments, const char *const *headings, hg_arena *arena,
                   hg_error *err) {
    *table = (hg_table){.alignments = alignments, .cells = {.arena = arena, .err = err}};
    for (size_t column = 0; alignments[column]; column++) hg_table_add(table, "%s", headings[column]);
}

void hg_table_add(hg_table *table, const char *format, ...) {
    char text[MAX_CELL_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);

    char *cell = hg_text_reserve(&table->cells, strlen(text) * HG_ESCAPE_BYTES + 1);
    if (!cell) return;
    hg_escape_controls(cell, text);
    table->cells.bytes += strlen(cell) + 1;
    size_t *width = &table->widths[table->cell_count++ % strlen(table->alignments)];
    *width = hg_max(*width, count_columns(cell));
}

void hg_table_skip(hg_table *table, int count) {
    while (count-- > 0) hg_table_add(table, "%s", "");
}

hg_status hg_table_print(const hg_table *table) {
    if (table->cells.has_failed) return HG_NO_MEMORY;
    const size_t column_count = strlen(table->alignments);
    const char *cell = table->cells.data;
    size_t owed_spaces = 0; /* printed only before more text, so that no line ends in spaces */
    for (size_t i = 0; i < table->cell_count; i++, cell += strlen(cell) + 1) {
        size_t column = i % column_count, padding = table->widths[column] - count_columns(cell);
        bool is_left = table->alignments[column] == 'l';
        owed_spaces += is_left ? 0 : padding;
        if (*cell) {
            printf("%*s%s", (int)owed_spaces, "", cell);
            owed_spaces = 0;
        }
        owed_spaces += GAP + (is_left ? padding : 0);
        if (column + 1 < column_count) continue;
        putchar('\n');
        owed_spaces = 0;
    }
    return HG_OK;
}
