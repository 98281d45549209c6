/* Text that grows in an arena. A failure to grow is remembered, so that a writer checks once, at its end. */
#pragma once

#include <stdbool.h>
#include <string.h>

#include "base/arena.h"

/* Ready once `arena` and `err` are set and the rest is zero. `data` is not terminated. */
typedef struct {
    hg_arena *arena;
    hg_error *err;
    char *data;
    size_t bytes, capacity_bytes;
    bool has_failed; /* for want of memory; `err` says how much */
} hg_text;

/* Room for that many bytes more, at the returned end of the text, or NULL. The caller adds what it used to `bytes`. */
char *hg_text_reserve(hg_text *text, size_t bytes);
void hg_text_print(hg_text *text, const char *format, ...) HG_PRINTF(2, 3);
/* Prints `before` and then a JSON string. Bytes that are not UTF-8 become U+FFFD. */
void hg_text_quote(hg_text *text, const char *before, const char *string);
/* The same for bytes that are not terminated, and may hold NUL. */
void hg_text_quote_bytes(hg_text *text, const char *before, const char *string, size_t bytes);

static inline hg_status hg_text_status(const hg_text *text) { return text->has_failed ? HG_NO_MEMORY : HG_OK; }

static inline void hg_text_add(hg_text *text, const void *data, size_t bytes) {
    bool has_room = bytes < text->capacity_bytes - text->bytes;
    char *end = has_room ? text->data + text->bytes : hg_text_reserve(text, bytes);
    if (!end) return;
    memcpy(end, data, bytes);
    text->bytes += bytes;
}
