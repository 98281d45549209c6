/* JSON Schema's patterns, as one nondeterministic automaton over characters. It has several parts, and a text fits if
 * each wanted part matches it and no barred one does. */
#pragma once

#include "models/text/grammar/rules.h"

enum { HG_CHARACTER_END = 0x110000 };

typedef enum {
    HG_REGEX_PASS,      /* to `next`, and to `other` unless that is zero */
    HG_REGEX_CHARACTER, /* of the class numbered `other` */
    HG_REGEX_AT_START,
    HG_REGEX_AT_END,
    HG_REGEX_WANTED, /* the end of a part */
    HG_REGEX_BARRED,
} hg_regex_kind;

typedef struct {
    hg_regex_kind kind;
    uint32_t next, other;
    uint32_t round; /* for those who search it */
} hg_regex_node;

/* Node 0 leads nowhere. A class, in `rules->classes`, is the rising list of the characters where it starts and stops.
 */
typedef struct {
    hg_rules *rules;
    hg_text nodes, starts;
    uint32_t wanted_count;
} hg_regex;

hg_regex hg_regex_make(hg_rules *rules);
/* A text must hold a match of this ECMA-262 pattern, which is UTF-8. */
void hg_regex_want(hg_regex *regex, hg_span pattern);
/* A text must not be this one. */
void hg_regex_bar(hg_regex *regex, hg_span text);
/* The pattern of a "format"; "" if it says nothing of the text, and NULL if we do not know it. */
const char *hg_format_pattern(const char *format);

static inline bool hg_class_has(hg_words class, uint32_t character) {
    size_t low = 0, high = class.count;
    while (low < high) {
        const size_t middle = (low + high) / 2;
        if (class.data[middle] <= character)
            low = middle + 1;
        else
            high = middle;
    }
    return low % 2;
}
