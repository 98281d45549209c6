/* Finds stop strings in text that arrives in pieces, in time linear in the text (Knuth, Morris and Pratt). The match
 * that ends first wins, and of those the longest, so the outcome does not depend on how the text was cut. */
#pragma once

#include "models/text/tokenizer/tokenizer.h"

enum { HG_MAX_STOPS = 32, HG_MAX_STOP_BYTES = 1024 };

/* Ready when zeroed. */
typedef struct {
    size_t count;
    hg_span texts[HG_MAX_STOPS];
    const uint16_t
        *borders[HG_MAX_STOPS]; /* for each start of a text, by length: its longest end that is a start too */
} hg_stops;

/* Ready when zeroed. */
typedef struct {
    uint16_t matched_bytes[HG_MAX_STOPS];
} hg_stop_search;

/* Copies a text that is not empty. The limits are the caller's to check. */
HG_MUST_CHECK hg_status hg_stops_add(hg_stops *stops, hg_span text, hg_arena *arena, hg_error *err);
/* Whether one of them is just this text. */
bool hg_stops_have(const hg_stops *stops, hg_span text);

/* Reads on, to the end of `text` or of the first match, and gives the bytes that it read. `*match_bytes` is that
 * match's length, or 0. */
size_t hg_stops_search(const hg_stops *stops, hg_stop_search *search, hg_span text, size_t *match_bytes);
/* How many of the last bytes read may yet be the start of a match. */
size_t hg_stops_open_bytes(const hg_stops *stops, const hg_stop_search *search);
