#include "models/text/tokenizer/pattern.h"

#include <ctype.h>

/* A search may backtrack this much, which the published patterns never approach. */
enum { STEPS_TO_START = 100000, STEPS_PER_BYTE = 64 };

static void *allocate(size_t bytes, void *arena) {
    hg_error unused;
    return hg_arena_bytes(arena, bytes, &unused);
}

static void leave_to_arena(void *memory, void *arena) { (void)memory, (void)arena; }

static hg_status fail_in_pcre2(int code, hg_status status, hg_error *err) {
    PCRE2_UCHAR reason[128];
    pcre2_get_error_message(code, reason, sizeof reason);
    if (code == PCRE2_ERROR_NOMEMORY || code == PCRE2_ERROR_HEAP_FAILED) status = HG_NO_MEMORY;
    return hg_fail(err, status, "regular expression: %s", (const char *)reason);
}

static bool is_one_of(char byte, const char *set) { return byte && strchr(set, byte); }

/* The length of a construct at the start of `rest` that the two dialects read differently, or zero. */
static int foreign_bytes(hg_span rest, bool is_in_class, bool is_in_property) {
    const char first = rest.data[0], second = rest.bytes > 1 ? rest.data[1] : '\0';
    if (first == '\\') return isalnum((uint8_t)second) && !is_one_of(second, "sSdDpPrntfAz") ? 2 : 0;
    if (is_in_class) return first == '[' ? 1 : first == '&' && second == '&' ? 2 : 0;
    if ((first == '{' && second == ',') || (first == '(' && second == '*')) return 2;
    if (first == '}' && second == '+' && !is_in_property) return 2;
    if (first != '(' || second != '?' || rest.bytes < 4) return 0;
    return is_one_of(rest.data[2], ":=!<>") || hg_span_starts(rest, hg_span_of("(?i:")) ? 0 : 3;
}

static hg_status translate(hg_span source, hg_text *out) {
    bool is_in_class = false, is_in_property = false;
    for (size_t at = 0; at < source.bytes;) {
        const hg_span rest = hg_span_from(source, at);
        const int foreign = foreign_bytes(rest, is_in_class, is_in_property);
        if (foreign)
            return hg_fail(out->err, HG_UNSUPPORTED, "regular expression: %.*s at byte %zu is not supported", foreign,
                           rest.data, at);
        const char byte = rest.data[0], escaped = byte == '\\' && rest.bytes > 1 ? rest.data[1] : '\0';
        const size_t bytes = escaped ? 2 : 1;
        if (is_one_of(escaped, "sS")) /* PCRE2's own takes U+180E too */
            hg_text_print(out, "\\%c{White_Space}", escaped == 's' ? 'p' : 'P');
        else
            hg_text_add(out, rest.data, bytes);
        if (byte == '[' || byte == ']') is_in_class = byte == '[';
        if (is_one_of(escaped, "pP") || byte == '}') is_in_property = byte != '}';
        at += bytes;
    }
    return hg_text_status(out);
}

hg_status hg_pattern_compile(hg_pattern *pattern, hg_span source, hg_arena *arena, hg_error *err) {
    hg_text translated = {.arena = arena, .err = err};
    HG_TRY(translate(source, &translated));
    pcre2_general_context *memory = pcre2_general_context_create(allocate, leave_to_arena, arena);
    pcre2_compile_context *context = memory ? pcre2_compile_context_create(memory) : NULL;
    if (!context) return fail_in_pcre2(PCRE2_ERROR_NOMEMORY, HG_NO_MEMORY, err);
    int code;
    size_t offset;
    pattern->regex = pcre2_compile((PCRE2_SPTR)hg_text_span(&translated).data, translated.bytes,
                                   PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE, &code, &offset, context);
    if (!pattern->regex) return fail_in_pcre2(code, HG_INVALID, err);
    pcre2_jit_compile(pattern->regex, PCRE2_JIT_COMPLETE); /* where it may not, PCRE2 interprets */
    return HG_OK;
}

void hg_pattern_fini(hg_pattern *pattern) { pcre2_code_free(pattern->regex); }

static hg_status prepare(hg_pattern_matcher *matcher) {
    pcre2_general_context *memory = pcre2_general_context_create(allocate, leave_to_arena, matcher->arena);
    matcher->limits = memory ? pcre2_match_context_create(memory) : NULL;
    matcher->match = matcher->limits ? pcre2_match_data_create(1, memory) : NULL;
    return matcher->match ? HG_OK : fail_in_pcre2(PCRE2_ERROR_NOMEMORY, HG_NO_MEMORY, matcher->err);
}

static hg_status next_by_regex(const pcre2_code *regex, hg_span text, hg_pattern_matcher *matcher, hg_match *match) {
    if (!matcher->match) HG_TRY(prepare(matcher));
    const hg_match previous = *match;
    if (!previous.is_found)
        pcre2_set_match_limit(matcher->limits, hg_min(STEPS_TO_START + STEPS_PER_BYTE * text.bytes, UINT32_MAX));
    for (size_t from = previous.end;; hg_character_next(text, &from)) {
        match->is_found = false;
        if (previous.is_found && previous.end == text.bytes) return HG_OK;
        const int code = pcre2_match(regex, (PCRE2_SPTR)text.data, text.bytes, from, PCRE2_NO_UTF_CHECK, matcher->match,
                                     matcher->limits);
        if (code == PCRE2_ERROR_NOMATCH) return HG_OK;
        if (code < 0) return fail_in_pcre2(code, HG_UNSUPPORTED, matcher->err);
        const size_t *ends = pcre2_get_ovector_pointer(matcher->match);
        *match = (hg_match){ends[0], ends[1], true};
        /* An empty match where the last one ended does not count. */
        if (!previous.is_found || match->end > previous.end) return HG_OK;
    }
}

/* Most literals are a character or two, and most texts a word, for which memmem is slow to start. */
static const char *find_literal(hg_span text, hg_span literal) {
    const char *first = memchr(text.data, literal.data[0], text.bytes);
    if (!first) return NULL;
    text = hg_span_from(text, first - text.data);
    return hg_span_starts(text, literal) ? first : memmem(text.data, text.bytes, literal.data, literal.bytes);
}

hg_status hg_pattern_next(const hg_pattern *pattern, hg_span text, hg_pattern_matcher *matcher, hg_match *match) {
    if (pattern->regex) return next_by_regex(pattern->regex, text, matcher, match);
    if (pattern->is_member) {
        for (match->is_found = false; !match->is_found && match->end < text.bytes;) {
            match->start = match->end;
            match->is_found = pattern->is_member(hg_character_next(text, &match->end));
        }
        return HG_OK;
    }
    const char *found = find_literal(hg_span_from(text, match->end), pattern->literal);
    match->is_found = found;
    if (found) *match = (hg_match){found - text.data, found - text.data + pattern->literal.bytes, true};
    return HG_OK;
}
