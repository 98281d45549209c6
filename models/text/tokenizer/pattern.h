/* What a text is searched for: a string, any one character of a class, or a regular expression. */
#pragma once

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "models/text/tokenizer/characters.h"

/* One field is set. */
typedef struct {
    hg_span literal; /* not empty */
    hg_character_class *is_member;
    pcre2_code *regex;
} hg_pattern;

/* What one thread needs to search. Ready once `arena` and `err` are set and the rest is zero. */
typedef struct {
    hg_arena *arena;
    hg_error *err;
    pcre2_match_data *match;
    pcre2_match_context *limits;
} hg_pattern_matcher;

/* The bytes from `start` to `end` match. Start a search with a zeroed one. */
typedef struct {
    size_t start, end;
    bool is_found;
} hg_match;

/* `source` is in Oniguruma's dialect. What PCRE2 would read otherwise is translated, or is HG_UNSUPPORTED. `arena` must
 * stay where it is until hg_pattern_fini. */
HG_MUST_CHECK hg_status hg_pattern_compile(hg_pattern *pattern, hg_span source, hg_arena *arena, hg_error *err);
void hg_pattern_fini(hg_pattern *pattern);
/* Moves `match` on to the next one. */
HG_MUST_CHECK hg_status hg_pattern_next(const hg_pattern *pattern, hg_span text, hg_pattern_matcher *matcher,
                                        hg_match *match);
