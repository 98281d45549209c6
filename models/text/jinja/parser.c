/* From lexemes to statements. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "models/text/jinja/syntax.h"

enum { MOST_DEPTH = 200 };

void hg_parser_fail(hg_parser *parser, hg_status status, const char *format, ...) {
    if (parser->status != HG_OK) return;
    parser->status = status;
    va_list args;
    va_start(args, format);
    vsnprintf(parser->err->text, sizeof parser->err->text, format, args);
    va_end(args);
    hg_error_prefix(parser->err, "line %d", parser->at->line);
    while (parser->at->kind != HG_LEXEME_END) parser->at++;
}

bool hg_parser_descend(hg_parser *parser) {
    if (parser->depth == MOST_DEPTH) hg_parser_fail(parser, HG_UNSUPPORTED, "nesting is over %d deep", MOST_DEPTH);
    parser->depth += parser->status == HG_OK;
    return parser->status == HG_OK;
}

hg_syntax *hg_parser_node(hg_parser *parser, hg_syntax_kind kind, hg_syntax *a) {
    hg_error err;
    hg_syntax *node = parser->status == HG_OK ? hg_arena_bytes(parser->arena, sizeof *node, &err) : &parser->spare;
    if (!node) {
        hg_parser_fail(parser, HG_NO_MEMORY, "%s", err.text);
        node = &parser->spare;
    }
    *node = (hg_syntax){.kind = kind, .line = parser->at->line, .name = {"", 0}, .a = a};
    return node;
}

bool hg_parser_sees(const hg_parser *parser, const char *text) {
    return (parser->at->kind == HG_LEXEME_WORD || parser->at->kind == HG_LEXEME_MARK) &&
           hg_span_is(parser->at->text, text);
}

bool hg_parser_takes(hg_parser *parser, const char *text) {
    if (!hg_parser_sees(parser, text)) return false;
    parser->at++;
    return true;
}

void hg_parser_unexpected(hg_parser *parser, const char *expected) {
    const hg_span found = parser->at->text;
    hg_parser_fail(parser, HG_INVALID, "expected %s before %.*s", expected, (int)hg_min(found.bytes, 100), found.data);
}

void hg_parser_expect(hg_parser *parser, const char *text) {
    if (!hg_parser_takes(parser, text)) hg_parser_unexpected(parser, text);
}

hg_span hg_parser_word(hg_parser *parser) {
    if (parser->at->kind == HG_LEXEME_WORD) return parser->at++->text;
    hg_parser_unexpected(parser, "a name");
    return hg_span_of("");
}

static hg_syntax *parse_body(hg_parser *parser);

static hg_syntax *parse_block(hg_parser *parser) {
    hg_parser_takes(parser, ":");
    hg_parser_expect(parser, "%}");
    return parse_body(parser);
}

/* A block that no `break` can leave. */
static hg_syntax *parse_closed_block(hg_parser *parser, const char *end) {
    const bool was_in_loop = parser->is_in_loop;
    parser->is_in_loop = false;
    hg_syntax *body = parse_block(parser);
    parser->is_in_loop = was_in_loop;
    hg_parser_expect(parser, end);
    return body;
}

static hg_syntax *parse_targets(hg_parser *parser);

static hg_syntax *parse_target(hg_parser *parser) {
    if (hg_parser_takes(parser, "(")) {
        hg_syntax *targets = parse_targets(parser);
        hg_parser_expect(parser, ")");
        return targets;
    }
    hg_syntax *target = hg_parser_node(parser, HG_SYNTAX_NAME, NULL);
    target->name = hg_parser_word(parser);
    if (!hg_parser_takes(parser, ".")) return target;
    target = hg_parser_node(parser, HG_SYNTAX_ATTRIBUTE, target);
    target->name = hg_parser_word(parser);
    return target;
}

static hg_syntax *parse_targets(hg_parser *parser) {
    if (!hg_parser_descend(parser)) return &parser->spare;
    hg_syntax *last = parse_target(parser);
    hg_syntax *all = hg_parser_sees(parser, ",") ? hg_parser_node(parser, HG_SYNTAX_ITEMS, last) : last;
    while (hg_parser_takes(parser, ",") && !hg_parser_sees(parser, ")")) last = last->next = parse_target(parser);
    parser->depth--;
    return all;
}

static void parse_if(hg_parser *parser, hg_syntax *node) {
    for (;; node = node->c = hg_parser_node(parser, HG_SYNTAX_IF, NULL)) {
        node->a = hg_parse_tuple(parser, false);
        node->b = parse_block(parser);
        if (!hg_parser_takes(parser, "elif")) break;
    }
    if (hg_parser_takes(parser, "else")) node->c = parse_block(parser);
    hg_parser_expect(parser, "endif");
}

static void parse_for(hg_parser *parser, hg_syntax *node) {
    node->a = parse_targets(parser);
    hg_parser_expect(parser, "in");
    node->b = hg_parse_tuple(parser, false);
    if (hg_parser_takes(parser, "if")) node->c = hg_parse_expression(parser);
    if (hg_parser_sees(parser, "recursive"))
        hg_parser_fail(parser, HG_UNSUPPORTED, "a recursive loop is not supported");
    const bool was_in_loop = parser->is_in_loop;
    parser->is_in_loop = true;
    node->d = parse_block(parser);
    parser->is_in_loop = was_in_loop;
    if (hg_parser_takes(parser, "else")) node->e = parse_block(parser);
    hg_parser_expect(parser, "endfor");
}

static hg_syntax *parse_capture(hg_parser *parser, hg_syntax *filters, const char *end) {
    hg_syntax *capture = hg_parser_node(parser, HG_SYNTAX_CAPTURE, NULL);
    while (hg_parser_takes(parser, "|")) filters = hg_parse_filter(parser, filters);
    capture->b = filters;
    capture->a = parse_closed_block(parser, end);
    return capture;
}

static void parse_set(hg_parser *parser, hg_syntax *node) {
    node->a = parse_targets(parser);
    node->b = hg_parser_takes(parser, "=") ? hg_parse_tuple(parser, true) : parse_capture(parser, NULL, "endset");
}

static void parse_filter(hg_parser *parser, hg_syntax *node) {
    node->a = parse_capture(parser, hg_parse_filter(parser, NULL), "endfilter");
}

static void parse_generation(hg_parser *parser, hg_syntax *node) {
    node->b = parse_closed_block(parser, "endgeneration");
}

static void parse_with(hg_parser *parser, hg_syntax *node) {
    for (hg_syntax **link = &node->a; parser->status == HG_OK && !hg_parser_sees(parser, "%}");) {
        if (node->a) hg_parser_expect(parser, ",");
        hg_syntax *set = *link = hg_parser_node(parser, HG_SYNTAX_SET, parse_targets(parser));
        hg_parser_expect(parser, "=");
        set->b = hg_parse_expression(parser);
        link = &set->next;
    }
    node->b = parse_block(parser);
    hg_parser_expect(parser, "endwith");
}

static void parse_macro(hg_parser *parser, hg_syntax *node) {
    node->name = hg_parser_word(parser);
    hg_parser_expect(parser, "(");
    int count = 0;
    for (hg_syntax **link = &node->a; parser->status == HG_OK && !hg_parser_takes(parser, ")"); count++) {
        if (count == HG_MOST_ARGUMENTS) hg_parser_fail(parser, HG_UNSUPPORTED, "a macro has over %d parameters", count);
        if (count) hg_parser_expect(parser, ",");
        hg_syntax *parameter = *link = hg_parser_node(parser, HG_SYNTAX_ARGUMENT, NULL);
        parameter->name = hg_parser_word(parser);
        if (hg_parser_takes(parser, "=")) parameter->a = hg_parse_expression(parser);
        link = &parameter->next;
    }
    const hg_syntax *outer = parser->macro;
    parser->macro = node;
    node->b = parse_closed_block(parser, "endmacro");
    parser->macro = outer;
}

static void parse_jump(hg_parser *parser, hg_syntax *node) {
    (void)node;
    if (!parser->is_in_loop) hg_parser_fail(parser, HG_INVALID, "there is no loop to break or continue here");
}

static hg_syntax *parse_statement(hg_parser *parser) {
    static const struct {
        const char *word;
        hg_syntax_kind kind;
        void (*parse)(hg_parser *, hg_syntax *);
    } tags[] = {
        {"if", HG_SYNTAX_IF, parse_if},
        {"for", HG_SYNTAX_FOR, parse_for},
        {"set", HG_SYNTAX_SET, parse_set},
        {"macro", HG_SYNTAX_MACRO, parse_macro},
        {"filter", HG_SYNTAX_PRINT, parse_filter},
        {"with", HG_SYNTAX_WITH, parse_with},
        {"generation", HG_SYNTAX_WITH, parse_generation},
        {"break", HG_SYNTAX_BREAK, parse_jump},
        {"continue", HG_SYNTAX_CONTINUE, parse_jump},
    };
    for (size_t i = 0; i < HG_COUNT(tags); i++) {
        if (!hg_parser_takes(parser, tags[i].word)) continue;
        hg_syntax *node = hg_parser_node(parser, tags[i].kind, NULL);
        tags[i].parse(parser, node);
        hg_parser_expect(parser, "%}");
        return node;
    }
    const hg_span word = hg_parser_word(parser);
    hg_parser_fail(parser, HG_UNSUPPORTED, "the tag \"%.*s\" is not supported", (int)word.bytes, word.data);
    return &parser->spare;
}

/* Stops at the end, or at the word of a tag that ends or divides a block. */
static hg_syntax *parse_body(hg_parser *parser) {
    hg_syntax *first = NULL, **link = &first;
    if (!hg_parser_descend(parser)) return NULL;
    for (; parser->at->kind != HG_LEXEME_END; link = &(*link)->next) {
        if (hg_parser_takes(parser, "{%")) {
            if (hg_parser_sees(parser, "else") || hg_parser_sees(parser, "elif") ||
                hg_span_starts(parser->at->text, hg_span_of("end")))
                break;
            *link = parse_statement(parser);
        } else if (hg_parser_takes(parser, "{{")) {
            *link = hg_parser_node(parser, HG_SYNTAX_PRINT, hg_parse_tuple(parser, true));
            hg_parser_expect(parser, "}}");
        } else {
            const hg_span text = parser->at++->text;
            hg_syntax *constant = hg_parser_node(parser, HG_SYNTAX_VALUE, NULL);
            constant->value = hg_py_string(text);
            *link = hg_parser_node(parser, HG_SYNTAX_PRINT, constant);
        }
    }
    parser->depth--;
    return first;
}

static int compare_words(const void *a, const void *b) {
    const hg_span *left = a, *right = b;
    return left->bytes == right->bytes  ? memcmp(left->data, right->data, left->bytes)
           : left->bytes < right->bytes ? -1
                                        : 1;
}

bool hg_jinja_has_word(const hg_jinja *jinja, hg_span word) {
    return bsearch(&word, jinja->words, jinja->word_count, sizeof word, compare_words);
}

static hg_status list_words(hg_jinja *jinja, const hg_lexeme *lexemes, hg_arena *arena, hg_error *err) {
    size_t count = 0;
    for (const hg_lexeme *each = lexemes; each->kind != HG_LEXEME_END; each++) count += each->kind == HG_LEXEME_WORD;
    hg_span *words = hg_arena_array(arena, count, sizeof *words, err);
    if (!words) return HG_NO_MEMORY;
    for (const hg_lexeme *each = lexemes; each->kind != HG_LEXEME_END; each++)
        if (each->kind == HG_LEXEME_WORD && (!hg_span_is(each[1].text, "(") || hg_span_is(each[-1].text, "macro")))
            words[jinja->word_count++] = each->text;
    qsort(words, jinja->word_count, sizeof *words, compare_words);
    jinja->words = words;
    return HG_OK;
}

static hg_status parse(hg_parser *parser, hg_span source, hg_arena *scratch) {
    HG_TRY(hg_jinja_lex(source, parser->arena, scratch, &parser->at, parser->err));
    HG_TRY(list_words(parser->jinja, parser->at, parser->arena, parser->err));
    parser->jinja->body = parse_body(parser);
    if (parser->at->kind != HG_LEXEME_END) hg_parser_unexpected(parser, "the start of a block");
    return parser->status;
}

hg_status hg_jinja_parse(hg_span source, hg_arena *arena, const hg_jinja **out, hg_error *err) {
    *out = NULL;
    if (source.bytes > HG_JINJA_MOST_BYTES)
        return hg_fail(err, HG_UNSUPPORTED, "a template of over 1 MiB is not supported");
    hg_parser parser = {.jinja = hg_arena_array(arena, 1, sizeof(hg_jinja), err), .arena = arena, .err = err};
    if (!parser.jinja) return HG_NO_MEMORY;
    hg_arena scratch = {.budget = arena->budget};
    const hg_status status = parse(&parser, source, &scratch);
    hg_arena_fini(&scratch);
    if (status == HG_OK) *out = parser.jinja;
    return status;
}
