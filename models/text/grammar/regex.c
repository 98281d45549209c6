/* Thompson's construction. A counted repeat is made by reading its atom again. */
#include "models/text/grammar/regex.h"

#include <ctype.h>
#include <stdlib.h>

enum { MOST_DEPTH = 64, MOST_NODES = 100000 };

typedef struct {
    hg_regex *regex;
    hg_rules *rules;
    hg_span text;
    size_t at;
    int depth;
    hg_text ranges, class; /* of the class that is being read */
} reader;

typedef struct {
    uint32_t start, end; /* the end's `next` is still free */
} fragment;

typedef struct {
    uint32_t start, stop;
} range;

static hg_regex_node *node_at(hg_regex *regex, uint32_t node) { return (hg_regex_node *)regex->nodes.data + node; }

static fragment add_node(hg_regex *regex, hg_regex_kind kind, uint32_t other) {
    const uint32_t node = regex->nodes.bytes / sizeof(hg_regex_node);
    if (node > MOST_NODES) hg_rules_fail(regex->rules, HG_UNSUPPORTED, "it is too long, or repeats too often");
    hg_rules_append(regex->rules, &regex->nodes, &(hg_regex_node){kind, 0, other, 0}, sizeof(hg_regex_node));
    return (fragment){node, node};
}

static fragment join(hg_regex *regex, fragment first, fragment second) {
    if (regex->rules->status == HG_OK) node_at(regex, first.end)->next = second.start;
    return (fragment){first.start, second.end};
}

static fragment add_class(hg_regex *regex, hg_words class) {
    return add_node(regex, HG_REGEX_CHARACTER, hg_rules_intern(regex->rules, &regex->rules->classes, class));
}

static fragment add_loop(hg_regex *regex, fragment body) {
    const fragment loop = add_node(regex, HG_REGEX_PASS, body.start);
    join(regex, body, loop);
    return loop;
}

static fragment add_anything(hg_regex *regex) {
    return add_loop(regex, add_class(regex, (hg_words){(uint32_t[]){0, HG_CHARACTER_END}, 2}));
}

static void add_part(hg_regex *regex, fragment body, hg_regex_kind end) {
    join(regex, body, add_node(regex, end, 0));
    hg_rules_append(regex->rules, &regex->starts, &body.start, sizeof body.start);
    regex->wanted_count += end == HG_REGEX_WANTED;
}

hg_regex hg_regex_make(hg_rules *rules) {
    hg_regex regex = {rules, hg_rules_list(rules), hg_rules_list(rules), 0};
    add_node(&regex, HG_REGEX_PASS, 0);
    return regex;
}

static bool has_more(reader *from) { return hg_rules_spend(from->rules, 1) && from->at < from->text.bytes; }
static bool sees(const reader *from, const char *text) {
    return hg_span_starts(hg_span_from(from->text, from->at), hg_span_of(text));
}

static bool takes(reader *from, const char *text) {
    if (!sees(from, text)) return false;
    from->at += strlen(text);
    return true;
}

static void expect(reader *from, const char *text) {
    if (!takes(from, text)) hg_rules_fail(from->rules, HG_INVALID, "a \"%s\" is missing", text);
}

static void add_range(reader *from, uint32_t start, uint32_t stop) {
    if (start < stop) hg_rules_append(from->rules, &from->ranges, &(range){start, stop}, sizeof(range));
}

/* `name` is one of "dswDSW", or '.'. */
static void add_named_class(reader *from, char name) {
    static const range digits[] = {{'0', '9' + 1}, {0}};
    static const range words[] = {{'0', '9' + 1}, {'A', 'Z' + 1}, {'_', '_' + 1}, {'a', 'z' + 1}, {0}};
    static const range line_ends[] = {{'\n', '\n' + 1}, {'\r', '\r' + 1}, {0x2028, 0x202a}, {0}};
    static const range spaces[] = {{'\t', '\r' + 1},
                                   {' ', ' ' + 1},
                                   {0xa0, 0xa1},
                                   {0x1680, 0x1681},
                                   {0x2000, 0x200b},
                                   {0x2028, 0x202a},
                                   {0x202f, 0x2030},
                                   {0x205f, 0x2060},
                                   {0x3000, 0x3001},
                                   {0xfeff, 0xff00},
                                   {0}};
    const int lower = tolower(name);
    const bool is_inverted = !islower(name);
    const range *each = lower == 'd' ? digits : lower == 'w' ? words : lower == 's' ? spaces : line_ends;
    uint32_t gap = 0;
    for (; each->stop; gap = each++->stop)
        add_range(from, is_inverted ? gap : each->start, is_inverted ? each->start : each->stop);
    if (is_inverted) add_range(from, gap, HG_CHARACTER_END);
}

static int32_t read_hex(reader *from, int fewest, int most) {
    int32_t value = 0, count = 0;
    for (; count < most && has_more(from) && isxdigit((uint8_t)from->text.data[from->at]); count++) {
        const int digit = tolower(from->text.data[from->at++]);
        value = value * 16 + (isdigit(digit) ? digit - '0' : digit - 'a' + 10);
    }
    if (count < fewest || value >= HG_CHARACTER_END) hg_rules_fail(from->rules, HG_INVALID, "an escape is broken");
    return value;
}

static int32_t read_code_point(reader *from) {
    if (takes(from, "{")) {
        const int32_t value = read_hex(from, 1, 6);
        expect(from, "}");
        return value;
    }
    const int32_t value = read_hex(from, 4, 4);
    if (value >> 10 != 0xd800 >> 10 || !takes(from, "\\u")) return value;
    return 0x10000 + ((value & 0x3ff) << 10) + (read_hex(from, 4, 4) & 0x3ff);
}

/* A character, or -1 after adding a named class. */
static int32_t read_character(reader *from) {
    static const char letters[] = "tnvfr0", meanings[] = "\t\n\v\f\r";
    const bool is_escaped = takes(from, "\\");
    if (!has_more(from)) return (int32_t)hg_rules_fail(from->rules, HG_INVALID, "it ends too soon");
    const int32_t character = hg_character_next(from->text, &from->at);
    if (!is_escaped || character >= 0x80 || !isalnum(character)) return character;
    const char *letter = strchr(letters, character);
    if (letter) return meanings[letter - letters];
    if (character == 'x') return read_hex(from, 2, 2);
    if (character == 'u') return read_code_point(from);
    if (strchr("dswDSW", character))
        add_named_class(from, (char)character);
    else
        hg_rules_fail(from->rules, HG_UNSUPPORTED, "\\%c cannot be enforced", character);
    return -1;
}

static int compare_ranges(const void *a, const void *b) {
    return (int32_t)((const range *)a)->start - (int32_t)((const range *)b)->start;
}

static fragment finish_class(reader *from, bool is_inverted) {
    range *ranges = (range *)from->ranges.data;
    const size_t count = from->ranges.bytes / sizeof *ranges;
    if (count) qsort(ranges, count, sizeof *ranges, compare_ranges);
    from->class.bytes = from->ranges.bytes = 0;
    if (is_inverted) hg_rules_append(from->rules, &from->class, &(uint32_t){0}, sizeof(uint32_t));
    for (size_t i = 0; i < count;) {
        range merged = ranges[i];
        while (++i < count && ranges[i].start <= merged.stop) merged.stop = hg_max(merged.stop, ranges[i].stop);
        hg_rules_append(from->rules, &from->class, &merged, sizeof merged);
    }
    if (is_inverted) hg_rules_append(from->rules, &from->class, &(uint32_t){HG_CHARACTER_END}, sizeof(uint32_t));
    return add_class(from->regex, hg_words_of(&from->class));
}

static fragment read_class(reader *from) {
    const bool is_inverted = takes(from, "^");
    while (has_more(from) && !sees(from, "]")) {
        const int32_t first = read_character(from);
        if (first < 0) continue;
        const int32_t last = !sees(from, "-]") && takes(from, "-") ? read_character(from) : first;
        if (last >= 0 && last < first) hg_rules_fail(from->rules, HG_INVALID, "a range is backwards");
        if (last < 0) add_range(from, '-', '-' + 1);
        add_range(from, first, hg_max(first, last) + 1);
    }
    expect(from, "]");
    return finish_class(from, is_inverted);
}

static fragment read_choice(reader *from);

static fragment read_group(reader *from) {
    if (sees(from, "?=") || sees(from, "?!") || sees(from, "?<=") || sees(from, "?<!"))
        hg_rules_fail(from->rules, HG_UNSUPPORTED, "only a lookahead right after the first ^ can be enforced");
    if (takes(from, "?<") || takes(from, "?P<"))
        while (has_more(from) && from->text.data[from->at++] != '>') continue;
    else if (!takes(from, "?:") && sees(from, "?"))
        hg_rules_fail(from->rules, HG_UNSUPPORTED, "flags cannot be enforced");
    if (++from->depth > MOST_DEPTH) hg_rules_fail(from->rules, HG_UNSUPPORTED, "groups are over %d deep", MOST_DEPTH);
    const fragment body = read_choice(from);
    from->depth--;
    expect(from, ")");
    return body;
}

static fragment read_atom(reader *from) {
    if (takes(from, "(")) return read_group(from);
    if (takes(from, "[")) return read_class(from);
    if (takes(from, "^")) return add_node(from->regex, HG_REGEX_AT_START, 0);
    if (takes(from, "$")) return add_node(from->regex, HG_REGEX_AT_END, 0);
    if (sees(from, "*") || sees(from, "+") || sees(from, "?"))
        hg_rules_fail(from->rules, HG_INVALID, "there is nothing to repeat at byte %zu", from->at);
    if (takes(from, ".")) {
        add_named_class(from, '.');
    } else {
        const int32_t character = read_character(from);
        if (character >= 0) add_range(from, character, character + 1);
    }
    return finish_class(from, false);
}

static uint32_t read_count(reader *from, uint32_t if_absent) {
    const size_t start = from->at;
    uint32_t count = 0;
    while (has_more(from) && isdigit((uint8_t)from->text.data[from->at]))
        count = hg_min(count * 10 + from->text.data[from->at++] - '0', MOST_NODES);
    return from->at > start ? count : if_absent;
}

static bool read_quantifier(reader *from, uint32_t *fewest, uint32_t *most) {
    const size_t start = from->at;
    *fewest = sees(from, "+");
    *most = sees(from, "?") ? 1 : HG_UNBOUNDED;
    if (takes(from, "*") || takes(from, "+") || takes(from, "?")) return true;
    if (!takes(from, "{")) return false;
    *fewest = read_count(from, HG_UNBOUNDED);
    *most = takes(from, ",") ? read_count(from, HG_UNBOUNDED) : *fewest;
    if (*fewest != HG_UNBOUNDED && takes(from, "}")) return true;
    from->at = start; /* the brace is an ordinary character */
    return false;
}

static fragment read_repeat(reader *from) {
    hg_regex *regex = from->regex;
    const size_t start = from->at;
    fragment atom = read_atom(from);
    uint32_t fewest, most;
    if (!read_quantifier(from, &fewest, &most)) return atom;
    if (fewest > most) hg_rules_fail(from->rules, HG_INVALID, "a count is backwards");
    takes(from, "?"); /* laziness changes no verdict */
    const size_t end = from->at;
    const fragment exit = add_node(regex, HG_REGEX_PASS, 0);
    fragment whole = add_node(regex, HG_REGEX_PASS, 0);
    const uint32_t copies = most == HG_UNBOUNDED ? hg_max(fewest, 1) : most;
    for (uint32_t i = 0; i < copies && from->rules->status == HG_OK; i++) {
        from->at = start;
        if (i) atom = read_atom(from);
        if (i >= fewest) whole = join(regex, whole, add_node(regex, HG_REGEX_PASS, exit.start));
        whole = join(regex, whole, atom);
    }
    if (most == HG_UNBOUNDED) whole.end = add_loop(regex, atom).end;
    from->at = end;
    return join(regex, whole, exit);
}

static fragment read_sequence(reader *from) {
    fragment whole = add_node(from->regex, HG_REGEX_PASS, 0);
    while (has_more(from) && !sees(from, "|") && !sees(from, ")")) whole = join(from->regex, whole, read_repeat(from));
    return whole;
}

static fragment read_choice(reader *from) {
    fragment whole = read_sequence(from);
    if (!sees(from, "|")) return whole;
    const fragment exit = add_node(from->regex, HG_REGEX_PASS, 0);
    whole = join(from->regex, whole, exit);
    while (takes(from, "|")) {
        const fragment fork = add_node(from->regex, HG_REGEX_PASS, whole.start);
        whole = join(from->regex, join(from->regex, fork, read_sequence(from)), exit);
    }
    return whole;
}

void hg_regex_want(hg_regex *regex, hg_span pattern) {
    hg_rules *rules = regex->rules;
    reader from = {regex, rules, pattern, 0, 0, hg_rules_list(rules), hg_rules_list(rules)};
    const bool looks_ahead = sees(&from, "^(?=") || sees(&from, "^(?!");
    from.at += looks_ahead;
    for (bool is_wanted; looks_ahead && ((is_wanted = takes(&from, "(?=")) || takes(&from, "(?!"));) {
        const fragment ahead = read_choice(&from);
        expect(&from, ")");
        add_part(regex, join(regex, ahead, add_anything(regex)), is_wanted ? HG_REGEX_WANTED : HG_REGEX_BARRED);
    }
    fragment body = looks_ahead ? read_sequence(&from) : read_choice(&from);
    if (sees(&from, "|")) hg_rules_fail(rules, HG_UNSUPPORTED, "a lookahead in one alternative cannot be enforced");
    if (has_more(&from)) hg_rules_fail(rules, HG_INVALID, "a \"(\" is missing");
    if (!looks_ahead) body = join(regex, add_anything(regex), body);
    add_part(regex, join(regex, body, add_anything(regex)), HG_REGEX_WANTED);
}

void hg_regex_bar(hg_regex *regex, hg_span text) {
    fragment whole = add_node(regex, HG_REGEX_PASS, 0);
    for (size_t at = 0; at < text.bytes && regex->rules->status == HG_OK;) {
        const uint32_t character = hg_character_next(text, &at);
        whole = join(regex, whole, add_class(regex, (hg_words){(uint32_t[]){character, character + 1}, 2}));
    }
    add_part(regex, whole, HG_REGEX_BARRED);
}
