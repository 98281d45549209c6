#include "server/repository/pbtxt.h"

#include <ctype.h>
#include <stdbool.h>
#include <string.h>

#include "base/wire/text.h"

typedef struct {
    const char *at, *end;
    int line;
    hg_arena *arena;
    hg_error *err;
} parser;

enum { END = -1 };

/* The next byte that is neither space nor comment. */
static int peek(parser *p) {
    for (bool in_comment = false; p->at < p->end; p->at++) {
        const bool ends_line = *p->at == '\n' || (*p->at == '\r' && (p->at + 1 == p->end || p->at[1] != '\n'));
        in_comment = (in_comment || *p->at == '#') && !ends_line;
        p->line += ends_line;
        if (!in_comment && !isspace((unsigned char)*p->at)) return (unsigned char)*p->at;
    }
    return END;
}

static bool take(parser *p, int byte) {
    if (peek(p) != byte) return false;
    p->at++;
    return true;
}

static hg_status expected(parser *p, const char *what) {
    const int found = peek(p);
    if (found == END) return hg_fail(p->err, HG_INVALID, "line %d: expected %s, but the file ends", p->line, what);
    if (found == '/')
        return hg_fail(p->err, HG_INVALID, "line %d: expected %s; a comment starts with #", p->line, what);
    if (isprint(found)) return hg_fail(p->err, HG_INVALID, "line %d: expected %s, not '%c'", p->line, what, found);
    return hg_fail(p->err, HG_INVALID, "line %d: expected %s, not the byte 0x%02x", p->line, what, found);
}

static hg_status read_word(parser *p, const char *what, const char **out) {
    peek(p);
    const char *start = p->at;
    while (p->at < p->end && *p->at && (isalnum((unsigned char)*p->at) || strchr("_+-.", *p->at))) p->at++;
    if (p->at == start) return expected(p, what);
    *out = hg_arena_text(p->arena, start, p->at - start, p->err);
    return *out ? HG_OK : HG_NO_MEMORY;
}

/* -1 unless there are at least `least` digits. */
static int64_t read_digits(parser *p, int base, int least, int most) {
    static const char digits[] = "0123456789abcdef";
    int64_t value = 0;
    int count = 0;
    for (const char *digit;
         count < most && p->at < p->end && (digit = memchr(digits, tolower((unsigned char)*p->at), base));
         count++, p->at++)
        value = value * base + (digit - digits);
    return count >= least ? value : -1;
}

static void add_character(hg_text *text, int64_t code) {
    const int trailing = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    static const unsigned char leads[] = {0, 0xc0, 0xe0, 0xf0};
    hg_text_add(text, &(unsigned char){leads[trailing] | code >> 6 * trailing}, 1);
    for (int i = trailing; i-- > 0;) hg_text_add(text, &(unsigned char){0x80 | (code >> 6 * i & 0x3f)}, 1);
}

/* What follows a backslash. NUL is no escape here, for it would cut a name short. */
static bool read_escape(parser *p, hg_text *text) {
    static const char letters[] = "abfnrtv?\\'\"", meanings[] = "\a\b\f\n\r\t\v?\\'\"";
    if (p->at == p->end) return false;
    const char letter = *p->at, *simple = memchr(letters, letter, sizeof letters - 1);
    p->at += !isdigit((unsigned char)letter);
    if (letter == 'u' || letter == 'U') {
        const int digits = letter == 'u' ? 4 : 8;
        const int64_t code = read_digits(p, 16, digits, digits);
        if (code <= 0 || code > 0x10ffff || (code >= 0xd800 && code < 0xe000)) return false;
        add_character(text, code);
        return true;
    }
    const int64_t byte = simple                           ? meanings[simple - letters]
                         : letter == 'x'                  ? read_digits(p, 16, 1, 2)
                         : isdigit((unsigned char)letter) ? read_digits(p, 8, 1, 3)
                                                          : -1;
    hg_text_add(text, &(unsigned char){byte}, 1);
    return byte > 0 && byte <= 0xff;
}

/* Neighbouring strings are one. */
static hg_status read_string(parser *p, hg_text *text) {
    for (int quote; (quote = peek(p)) == '"' || quote == '\''; p->at++) {
        for (p->at++; p->at < p->end && *p->at && *p->at != '\n' && *p->at != quote;) {
            const char byte = *p->at++;
            if (byte != '\\')
                hg_text_add(text, &byte, 1);
            else if (!read_escape(p, text))
                return hg_fail(p->err, HG_INVALID, "line %d: a string has a bad escape; write \\\\ for a backslash",
                               p->line);
        }
        if (p->at == p->end || *p->at != quote)
            return hg_fail(p->err, HG_INVALID, "line %d: a string lacks its closing %c", p->line, quote);
    }
    hg_text_add(text, "", 1);
    return hg_text_status(text);
}

static hg_status read_fields(parser *p, int depth, int closer, hg_pbtxt **tail);

static hg_status read_value(parser *p, int depth, hg_pbtxt *field) {
    const int first = peek(p);
    field->line = p->line;
    field->text = "";
    if (first == '{' || first == '<') {
        if (depth == HG_PBTXT_MAX_DEPTH)
            return hg_fail(p->err, HG_INVALID, "line %d: it is nested over %d deep", p->line, HG_PBTXT_MAX_DEPTH);
        p->at++;
        field->kind = HG_PBTXT_MESSAGE;
        const int closer = first == '{' ? '}' : '>';
        HG_TRY(read_fields(p, depth + 1, closer, &field->fields));
        if (take(p, closer)) return HG_OK;
        return hg_fail(p->err, HG_INVALID, "line %d: the %c of %.60s is never closed", field->line, first, field->name);
    }
    if (first != '"' && first != '\'') return read_word(p, "a value", &field->text);
    field->kind = HG_PBTXT_STRING;
    hg_arena scratch = {0};
    hg_text text = {.arena = &scratch, .err = p->err};
    hg_status status = read_string(p, &text);
    if (status == HG_OK && !(field->text = hg_arena_text(p->arena, text.data, text.bytes - 1, p->err)))
        status = HG_NO_MEMORY;
    hg_arena_fini(&scratch);
    return status;
}

/* One name, with its value or its list. Moves `*tail` past what it adds. */
static hg_status read_field(parser *p, int depth, hg_pbtxt ***tail) {
    const char *name;
    if (!isalpha(peek(p)) && peek(p) != '_') return expected(p, "a field's name");
    HG_TRY(read_word(p, "a field's name", &name));
    const bool has_colon = take(p, ':'), is_list = take(p, '[');
    if (!has_colon && !is_list && peek(p) != '{' && peek(p) != '<') return expected(p, "':' after a field's name");
    while (!is_list || !take(p, ']')) {
        hg_pbtxt *field = **tail = hg_arena_array(p->arena, 1, sizeof *field, p->err);
        if (!field) return HG_NO_MEMORY;
        field->name = name;
        *tail = &field->next;
        HG_TRY(read_value(p, depth, field));
        if (!is_list) break;
        if (!take(p, ',') && peek(p) != ']') return expected(p, "',' or ']'");
    }
    if (!take(p, ',')) take(p, ';');
    return HG_OK;
}

static hg_status read_fields(parser *p, int depth, int closer, hg_pbtxt **tail) {
    while (peek(p) != closer && peek(p) != END) HG_TRY(read_field(p, depth, &tail));
    return HG_OK;
}

hg_status hg_pbtxt_parse(const char *text, size_t bytes, hg_arena *arena, hg_pbtxt **out, hg_error *err) {
    *out = NULL;
    if (bytes >= 2 && (memcmp(text, "\xff\xfe", 2) == 0 || memcmp(text, "\xfe\xff", 2) == 0))
        return hg_fail(err, HG_INVALID, "line 1: it is in UTF-16; save it as UTF-8");
    const size_t mark_bytes = bytes >= 3 && memcmp(text, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
    parser p = {text + mark_bytes, text + bytes, 1, arena, err};
    return read_fields(&p, 0, END, out);
}
