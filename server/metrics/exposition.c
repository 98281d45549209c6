#include "server/metrics/exposition.h"

#include "base/utf8.h"

void hg_expose_family(hg_text *text, const char *name, const char *type, const char *help) {
    hg_text_print(text, "# HELP %s %s\n# TYPE %s %s\n", name, help, name, type);
}

void hg_expose_label(hg_text *text, const char *before, const char *value) {
    hg_text_add(text, before, strlen(before));
    hg_text_add(text, "\"", 1);
    for (size_t bytes; *value; value += hg_max(bytes, 1)) {
        bytes = hg_utf8_character_bytes(value);
        if (*value == '\\' || *value == '"' || *value == '\n')
            hg_text_add(text, (char[]){'\\', *value == '\n' ? 'n' : *value}, 2);
        else
            hg_text_add(text, bytes ? value : "?", hg_max(bytes, 1));
    }
    hg_text_add(text, "\"", 1);
}

/* A scrape has thousands of these, and printf would take most of its time. */
static void end_sample(hg_text *text, uint64_t value, int decimals) {
    char digits[32], *end = digits + sizeof digits, *at = end;
    *--at = '\n';
    for (int place = 0; value || place <= decimals; place++, value /= 10) {
        if (decimals && place == decimals) *--at = '.';
        *--at = (char)('0' + value % 10);
    }
    *--at = ' ';
    hg_text_add(text, at, end - at);
}

void hg_expose_count(hg_text *text, int64_t count) { end_sample(text, count, 0); }

void hg_expose_millionths(hg_text *text, int64_t millionths) { end_sample(text, millionths, 6); }
