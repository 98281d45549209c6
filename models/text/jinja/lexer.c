/* Cuts a template into lexemes, and trims the white space around its tags. */
#include <ctype.h>
#include <errno.h>
#include <stdlib.h>

#include "models/text/jinja/syntax.h"

typedef struct {
    hg_span source; /* terminated */
    size_t at, counted;
    int line; /* at `counted` */
    hg_arena *arena;
    hg_text lexemes;
    hg_error *err;
} lexer;

static const char *here(const lexer *from) { return from->source.data + from->at; }

static int line_of(lexer *from) {
    for (; from->counted < from->at; from->counted++) from->line += from->source.data[from->counted] == '\n';
    return from->line;
}

static hg_status fail(lexer *from, const char *why) {
    return hg_fail(from->err, HG_INVALID, "line %d: %s", line_of(from), why);
}

static void add(lexer *from, hg_lexeme_kind kind, hg_span text, hg_py value) {
    hg_text_add(&from->lexemes, &(hg_lexeme){kind, line_of(from), text, value}, sizeof(hg_lexeme));
}

static void add_mark(lexer *from, const char *mark) { add(from, HG_LEXEME_MARK, hg_span_of(mark), (hg_py){0}); }

static bool takes(lexer *from, const char *text) {
    if (!hg_span_starts(hg_span_from(from->source, from->at), hg_span_of(text))) return false;
    from->at += strlen(text);
    return true;
}

static void skip_space(lexer *from) {
    for (size_t end = from->at; end < from->source.bytes && hg_py_is_space(hg_character_next(from->source, &end));)
        from->at = end;
}

/* Takes a tag's end, such as "%}", with its sign and the white space that goes with it. */
static bool takes_end(lexer *from, const char *end, bool trims_newline) {
    const size_t start = from->at;
    const bool strips = takes(from, "-"), keeps = !strips && trims_newline && takes(from, "+");
    if (!takes(from, end)) {
        from->at = start;
        return false;
    }
    if (strips) skip_space(from);
    if (!strips && !keeps && trims_newline) takes(from, "\n");
    return true;
}

/* Adds the text up to the tag that starts at `tag`, and moves past that tag's opening and its sign. */
static void add_text(lexer *from, size_t tag) {
    const char *data = from->source.data, sign = data[tag + 2];
    size_t end = tag;
    for (size_t before = end; before > from->at; end = before) {
        const int32_t character = hg_character_previous(from->source, &before);
        if (!hg_py_is_space(character) || (character == '\n' && sign != '-')) break;
    }
    const bool starts_line = end == 0 || data[end - 1] == '\n';
    if (sign != '-' && (sign == '+' || data[tag + 1] == '{' || !starts_line)) end = tag;
    if (end > from->at) add(from, HG_LEXEME_TEXT, hg_span_cut(from->source, from->at, end), (hg_py){0});
    from->at = tag + 2 + (sign == '-' || sign == '+');
}

/* Moves past a backslash's escape, and gives its character, or -1 for none. */
static hg_status read_escape(lexer *from, int32_t *out) {
    static const char letters[] = "abfnrtv\\'\"", meanings[] = "\a\b\f\n\r\t\v\\'\"";
    const char letter = *here(from), *known = letter ? strchr(letters, letter) : NULL;
    const int hex_digits = letter == 'x' ? 2 : letter == 'u' ? 4 : letter == 'U' ? 8 : 0;
    if (letter == 'N') return fail(from, "the escape \\N is not supported");
    *out = known ? meanings[known - letters] : letter == '\n' ? -1 : '\\';
    from->at += known || letter == '\n' || hex_digits;
    if (!hex_digits && (letter < '0' || letter > '7')) return HG_OK;
    char digits[sizeof "0010ffff"] = "";
    int count = 0;
    while (hex_digits ? count < hex_digits && isxdigit((uint8_t)*here(from))
                      : count < 3 && *here(from) >= '0' && *here(from) <= '7')
        digits[count++] = from->source.data[from->at++];
    const long code = strtol(digits, NULL, hex_digits ? 16 : 8);
    *out = (int32_t)code;
    return count >= hex_digits && code <= INT32_MAX && utf8proc_codepoint_valid(*out)
               ? HG_OK
               : fail(from, "an escape is no character");
}

static hg_status read_string(lexer *from) {
    const char *data = from->source.data, quote = data[from->at];
    size_t end = from->at + 1;
    while (end < from->source.bytes && data[end] != quote) end += data[end] == '\\' ? 2 : 1;
    if (end >= from->source.bytes) return fail(from, "a string is not closed");
    char *text = hg_arena_bytes(from->arena, end - from->at, from->err), *to = text;
    if (!text) return HG_NO_MEMORY;
    for (from->at++; from->at < end;) {
        int32_t character = hg_character_next(from->source, &from->at);
        if (character == '\\') HG_TRY(read_escape(from, &character));
        if (character >= 0) to = hg_character_put(to, character);
    }
    from->at++;
    add(from, HG_LEXEME_VALUE, hg_span_of("a string"), hg_py_string((hg_span){text, to - text}));
    return HG_OK;
}

static size_t skip_digits(const char *text, size_t at) {
    while (isdigit((uint8_t)text[at]) || (text[at] == '_' && isdigit((uint8_t)text[at + 1]))) at++;
    return at;
}

static hg_status read_number(lexer *from) {
    const char *text = here(from);
    const size_t whole_bytes = skip_digits(text, 0);
    size_t bytes = whole_bytes, used = 0;
    if (text[-1] != '.') { /* as in `pair.0.1` */
        if (text[bytes] == '.' && isdigit((uint8_t)text[bytes + 1])) bytes = skip_digits(text, bytes + 1);
        const size_t sign = text[bytes] && (text[bytes + 1] == '+' || text[bytes + 1] == '-');
        if (tolower((uint8_t)text[bytes]) == 'e' && isdigit((uint8_t)text[bytes + sign + 1]))
            bytes = skip_digits(text, bytes + sign + 1);
    }
    char digits[128] = "";
    if (bytes >= sizeof digits) return fail(from, "a number is too long");
    for (size_t i = 0; i < bytes; i++)
        if (text[i] != '_') digits[used++] = text[i];
    errno = 0;
    const hg_py value = bytes > whole_bytes ? hg_py_float(strtod(digits, NULL)) : hg_py_int(strtoll(digits, NULL, 10));
    if (errno && value.kind == HG_PY_INT) return fail(from, "an integer needs over 64 bits");
    add(from, HG_LEXEME_VALUE, hg_span_of("a number"), value);
    from->at += bytes;
    return HG_OK;
}

static bool read_word(lexer *from) {
    const size_t start = from->at;
    for (size_t end = start; end < from->source.bytes && hg_is_word(hg_character_next(from->source, &end));)
        from->at = end;
    if (from->at > start) add(from, HG_LEXEME_WORD, hg_span_cut(from->source, start, from->at), (hg_py){0});
    return from->at > start;
}

static hg_status read_mark(lexer *from, int *open_brackets) {
    static const char *const marks[] = {"//", "**", "==", "!=", "<=", ">=", "+", "-", "*", "/", "%", "~", "<",
                                        ">",  "=",  ".",  ":",  "|",  ",",  "(", ")", "[", "]", "{", "}"};
    for (size_t i = 0; i < HG_COUNT(marks); i++) {
        if (!takes(from, marks[i])) continue;
        add_mark(from, marks[i]);
        *open_brackets += strchr("([{", *marks[i]) ? 1 : strchr(")]}", *marks[i]) ? -1 : 0;
        return *open_brackets < 0 ? fail(from, "a bracket is closed that was not opened") : HG_OK;
    }
    return fail(from,
                from->at < from->source.bytes ? "a tag holds a character that has no meaning" : "a tag is not closed");
}

static hg_status read_tag(lexer *from, bool is_block) {
    const char *end = is_block ? "%}" : "}}";
    add_mark(from, is_block ? "{%" : "{{");
    for (int open_brackets = 0; skip_space(from), open_brackets || !takes_end(from, end, is_block);) {
        if (*here(from) == '"' || *here(from) == '\'')
            HG_TRY(read_string(from));
        else if (isdigit((uint8_t)*here(from)))
            HG_TRY(read_number(from));
        else if (!read_word(from))
            HG_TRY(read_mark(from, &open_brackets));
    }
    add_mark(from, end);
    return HG_OK;
}

/* Takes the rest of a block tag, if that is only this word. */
static bool takes_block(lexer *from, const char *word, bool trims_newline) {
    lexer ahead = *from;
    skip_space(&ahead);
    if (!takes(&ahead, word)) return false;
    skip_space(&ahead);
    if (!takes_end(&ahead, "%}", trims_newline)) return false;
    from->at = ahead.at;
    return true;
}

static hg_status read_raw(lexer *from) {
    for (lexer end = *from; end.at < from->source.bytes;) {
        const size_t tag = end.at;
        if (!takes(&end, "{%-") && !takes(&end, "{%+") && !takes(&end, "{%")) {
            end.at++;
        } else if (takes_block(&end, "endraw", true)) {
            add_text(from, tag);
            from->at = end.at;
            return HG_OK;
        }
    }
    return fail(from, "a raw block is not closed");
}

static hg_status skip_comment(lexer *from) {
    line_of(from);
    while (!takes_end(from, "#}", true))
        if (from->at++ == from->source.bytes)
            return hg_fail(from->err, HG_INVALID, "line %d: a comment is not closed", from->line);
    return HG_OK;
}

static hg_status read_all(lexer *from) {
    for (size_t tag = 0; tag + 1 < from->source.bytes; tag++) {
        const char kind = from->source.data[tag + 1];
        if (from->source.data[tag] != '{' || (kind != '{' && kind != '%' && kind != '#')) continue;
        add_text(from, tag);
        if (kind == '#')
            HG_TRY(skip_comment(from));
        else if (kind == '%' && takes_block(from, "raw", false))
            HG_TRY(read_raw(from));
        else
            HG_TRY(read_tag(from, kind == '%'));
        tag = from->at - 1;
    }
    if (from->at < from->source.bytes) add(from, HG_LEXEME_TEXT, hg_span_from(from->source, from->at), (hg_py){0});
    from->at = from->source.bytes;
    add(from, HG_LEXEME_END, hg_span_of("the end"), (hg_py){0});
    return hg_text_status(&from->lexemes);
}

hg_status hg_jinja_lex(hg_span source, hg_arena *arena, hg_arena *scratch, const hg_lexeme **out, hg_error *err) {
    HG_TRY(hg_span_check(source, err));
    char *text = hg_arena_array(arena, source.bytes + 1, 1, err);
    if (!text) return HG_NO_MEMORY;
    /* Every line ends in "\n", but the last. */
    size_t bytes = 0;
    for (size_t at = 0; at < source.bytes; at++) {
        if (source.data[at] == '\n' && at && source.data[at - 1] == '\r') continue;
        text[bytes++] = source.data[at] == '\r' ? '\n' : source.data[at];
    }
    if (bytes && text[bytes - 1] == '\n') text[--bytes] = '\0';
    lexer from = {
        .source = {text, bytes}, .line = 1, .arena = arena, .lexemes = {.arena = scratch, .err = err}, .err = err};
    HG_TRY(read_all(&from));
    *out = (const hg_lexeme *)from.lexemes.data;
    return HG_OK;
}
