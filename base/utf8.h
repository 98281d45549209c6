/* Telling UTF-8 from other bytes. */
#pragma once

#include <stddef.h>

/* The length of the well-formed character at the start of terminated `text`, or zero. */
size_t hg_utf8_character_bytes(const char *text);
/* The same, but zero too for a character that would command a terminal, or turn the text after it around. */
size_t hg_utf8_printable_bytes(const char *text);
/* Overwrites with '?' each byte that is not part of a well-formed character. */
void hg_utf8_repair(char *text);
/* Copies at most `max_bytes` of the text, and terminates and repairs that. Gives `out`. */
char *hg_utf8_copy(char *out, const char *text, size_t max_bytes);

/* Makes text safe for a terminal. `out` has HG_ESCAPE_BYTES for each byte of `text`, and one more. */
enum { HG_ESCAPE_BYTES = 4 };
void hg_escape_controls(char *out, const char *text);
