#include "base/utf8.h"

#include <stdbool.h>
#include <stdio.h>
#include <string.h>

/* By table 3-7 of the Unicode standard. */
size_t hg_utf8_character_bytes(const char *text) {
    const unsigned char *at = (const unsigned char *)text;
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

size_t hg_utf8_printable_bytes(const char *text) {
    const unsigned char *at = (const unsigned char *)text;
    const size_t bytes = hg_utf8_character_bytes(text);
    const bool is_control = at[0] < ' ' || at[0] == 0x7f || (bytes == 2 && at[0] == 0xc2 && at[1] < 0xa0);
    const unsigned code = bytes == 3 ? (at[0] & 0xfu) << 12 | (at[1] & 0x3fu) << 6 | (at[2] & 0x3fu) : 0;
    return is_control || (code >= 0x2028 && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069) ? 0 : bytes;
}

void hg_utf8_repair(char *text) {
    while (*text) {
        size_t bytes = hg_utf8_character_bytes(text);
        if (bytes)
            text += bytes;
        else
            *text++ = '?';
    }
}

char *hg_utf8_copy(char *out, const char *text, size_t max_bytes) {
    const size_t length = strnlen(text, max_bytes);
    memcpy(out, text, length);
    out[length] = '\0';
    hg_utf8_repair(out);
    return out;
}

void hg_escape_controls(char *out, const char *text) {
    while (*text) {
        const size_t bytes = hg_utf8_printable_bytes(text);
        out = bytes ? mempcpy(out, text, bytes) : out + sprintf(out, "\\x%02x", (unsigned char)*text);
        text += bytes ? bytes : 1;
    }
    *out = '\0';
}
