#include "base/wire/text.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/utf8.h"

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

void hg_text_quote(hg_text *text, const char *before, const char *string) {
    char *at = hg_text_reserve(text, strlen(before) + ESCAPE_BYTES * strlen(string) + sizeof "\"\"");
    if (!at) return;
    at = stpcpy(at, before);
    *at++ = '"';
    for (const unsigned char *from = (const unsigned char *)string; *from;) {
        size_t bytes = hg_utf8_character_bytes((const char *)from);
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
