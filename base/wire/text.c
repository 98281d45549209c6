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
    size_t length = strcspn(format, "%");
    if (length && !format[length]) {
        hg_text_add(text, format, length);
        return;
    }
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

static bool is_plain(unsigned char byte) { return byte >= ' ' && byte < 0x80 && byte != '"' && byte != '\\'; }

/* Writes a character that is not plain. */
static char *escape(char *at, const char *from, const char *end, size_t *taken) {
    static const char special[] = "\"\\\n\r\t", letters[] = "\"\\nrt";
    const char *found = *from ? strchr(special, *from) : NULL;
    char character[5] = "";
    memcpy(character, from, hg_min(end - from, 4));
    const size_t bytes = hg_utf8_character_bytes(character);
    *taken = hg_max(bytes, 1);
    if (found) return mempcpy(at, (char[]){'\\', letters[found - special]}, 2);
    if (bytes > 1) return mempcpy(at, from, bytes);
    return at + snprintf(at, ESCAPE_BYTES + 1, "\\u%04x", bytes ? *from : 0xfffd);
}

void hg_text_quote_bytes(hg_text *text, const char *before, const char *string, size_t bytes) {
    hg_text_add(text, before, strlen(before));
    hg_text_add(text, "\"", 1);
    for (size_t done = 0, taken; done < bytes; done += taken) {
        const unsigned char *from = (const unsigned char *)string + done;
        for (taken = 0; taken < bytes - done && is_plain(from[taken]);) taken++;
        char escaped[ESCAPE_BYTES + 1];
        if (taken)
            hg_text_add(text, from, taken);
        else
            hg_text_add(text, escaped, escape(escaped, string + done, string + bytes, &taken) - escaped);
    }
    hg_text_add(text, "\"", 1);
}

void hg_text_quote(hg_text *text, const char *before, const char *string) {
    hg_text_quote_bytes(text, before, string, strlen(string));
}
