/* Spans of UTF-8, and the classes of characters that tokenizers tell apart. Text is checked once, where it comes in. */
#pragma once

#include <string.h>
#include <utf8proc.h>

#include "models/text/tokenizer/tokenizer.h"

static inline hg_span hg_span_of(const char *string) { return (hg_span){string, strlen(string)}; }
static inline hg_span hg_span_cut(hg_span span, size_t start, size_t end) {
    return (hg_span){span.data + start, end - start};
}
static inline hg_span hg_span_from(hg_span span, size_t start) { return hg_span_cut(span, start, span.bytes); }
static inline bool hg_span_starts(hg_span span, hg_span start) {
    return span.bytes >= start.bytes && memcmp(span.data, start.data, start.bytes) == 0;
}
static inline bool hg_span_equal(hg_span a, hg_span b) { return a.bytes == b.bytes && hg_span_starts(a, b); }
static inline bool hg_span_is(hg_span span, const char *text) { return hg_span_equal(span, hg_span_of(text)); }
static inline hg_span hg_text_span(const hg_text *text) { return (hg_span){text->data ? text->data : "", text->bytes}; }

static inline bool hg_byte_continues(char byte) { return (byte & 0xc0) == 0x80; }

/* The character at `*at`, which moves past it. */
static inline int32_t hg_character_next(hg_span text, size_t *at) {
    int32_t character = (uint8_t)text.data[(*at)++];
    if (character < 0x80) return character;
    int following = character < 0xe0 ? 1 : character < 0xf0 ? 2 : 3;
    character &= 0x3f >> following;
    while (following--) character = character << 6 | (text.data[(*at)++] & 0x3f);
    return character;
}

/* The character that ends at `*at`, which moves to its start. */
static inline int32_t hg_character_previous(hg_span text, size_t *at) {
    while (hg_byte_continues(text.data[--*at])) continue;
    size_t start = *at;
    return hg_character_next(text, &start);
}

/* Returns the end of what it wrote. */
static inline char *hg_character_put(char *to, int32_t character) {
    if (character >= 0x80) return to + utf8proc_encode_char(character, (utf8proc_uint8_t *)to);
    *to = (char)character;
    return to + 1;
}

/* HG_INVALID, with the offset, unless it is all UTF-8. */
HG_MUST_CHECK hg_status hg_span_check(hg_span text, hg_error *err);
/* Where the white space that starts at `at` ends, and where that which ends at `at` starts. */
size_t hg_span_skip_space(hg_span text, size_t at);
size_t hg_span_skip_space_back(hg_span text, size_t at);

typedef bool hg_character_class(int32_t character);
hg_character_class hg_is_space, hg_is_punctuation, hg_is_number, hg_is_mark, hg_is_word;

/* Byte-level vocabularies spell each byte as a visible character below HG_BYTE_CHARACTERS. */
enum { HG_BYTE_CHARACTERS = 0x144 };
static inline int32_t hg_character_of_byte(uint8_t byte) {
    if (byte <= ' ') return 0x100 + byte;
    if (byte >= 0x7f && byte <= 0xa0) return 0x121 + byte - 0x7f;
    return byte == 0xad ? 0x143 : byte;
}
/* -1 for a character that stands for no byte. */
int hg_byte_of_character(int32_t character);
