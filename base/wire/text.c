#include "base/wire/text.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum { FIRST_BYTES = 512, ESCAPE_BYTES = sizeof "\\u0000" - 1 };

char *hg_text_reserve(hg_text *text, size_t bytes) {
    if (text->has_failed) return NULL;
    if (!text->data || bytes > text->capacity_bytes - text->bytes) {
        size_t capacity = 2 * text->bytes + bytes + FIRST_BYTES;
        char *grown = hg_arena_bytes(text->arena, capacity, text->err);
        text->has_failed = !grown;
        if (!grown) return NULL;
        if (text->data) memcpy(grown, text->data, text->bytes);
        text->data = grown;
        text->capacity_bytes = capacity;
    }
    return text->data + text->bytes;
}

void hg_text_print(hg_text *text, const char *format, ...) {
    size_t length = 0;
    for (char *at; (at = hg_text_reserve(text, length + 1));) {
        size_t room = text->capacity_bytes - text->bytes;
        va_list args;
        va_start(args, format);
        length = vsnprintf(at, room, format, args);
        va_end(args);
        if (length >= room) continue;
        text->bytes += length;
        return;
    }
}

/* The length of the well-formed character here, by table 3-7 of the Unicode standard, or zero. */
static size_t character_bytes(const unsigned char *at) {
    if (at[0] < 0x80) return 1;
    if (at[0] < 0xc2 || at[0] > 0xf4) return 0;
    unsigned low = at[0] == 0xe0 ? 0xa0 : at[0] == 0xf0 ? 0x90 : 0x80;
    unsigned high = at[0] == 0xed ? 0x9f : at[0] == 0xf4 ? 0x8f : 0xbf;
    if (at[1] < low || at[1] > high) return 0;
    size_t bytes = at[0] < 0xe0 ? 2 : at[0] < 0xf0 ? 3 : 4;
    for (size_t i = 2; i < bytes; i++)
        if ((at[i] & 0xc0) != 0x80) return 0;
    return bytes;
}

void hg_text_quote(hg_text *text, const char *before, const char *string) {
    char *at = hg_text_reserve(text, strlen(before) + ESCAPE_BYTES * strlen(string) + sizeof "\"\"");
    if (!at) return;
    at = stpcpy(at, before);
    *at++ = '"';
    for (const unsigned char *from = (const unsigned char *)string; *from;) {
        size_t bytes = character_bytes(from);
        if (*from == '"' || *from == '\\') *at++ = '\\';
        if (bytes && *from >= ' ')
            at = mempcpy(at, from, bytes);
        else
            at += snprintf(at, ESCAPE_BYTES + 1, "\\u%04x", bytes ? *from : 0xfffd);
        from += bytes ? bytes : 1;
    }
    *at++ = '"';
    text->bytes = at - text->data;
}
