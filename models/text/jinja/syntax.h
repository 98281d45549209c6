/* A template as lexemes, and then as a tree. */
#pragma once

#include "models/text/jinja/builtin.h"
#include "models/text/jinja/jinja.h"

typedef enum {
    HG_LEXEME_END,
    HG_LEXEME_TEXT,
    HG_LEXEME_WORD,  /* a name or a keyword */
    HG_LEXEME_MARK,  /* an operator, a bracket, or a tag's start or end: "{{", "}}", "{%", "%}" */
    HG_LEXEME_VALUE, /* a string or a number */
} hg_lexeme_kind;

typedef struct {
    hg_lexeme_kind kind;
    int line;
    hg_span text;
    hg_py value;
} hg_lexeme;

/* The list is in `scratch`, ends with HG_LEXEME_END, and points into `arena`. */
HG_MUST_CHECK hg_status hg_jinja_lex(hg_span source, hg_arena *arena, hg_arena *scratch, const hg_lexeme **out,
                                     hg_error *err);

/* After each kind, what its fields hold. Lists are linked by `next`. */
typedef enum {
    HG_SYNTAX_VALUE,
    HG_SYNTAX_NAME,
    HG_SYNTAX_ITEMS,     /* a list, tuple or dict, by `variant`: a = its items */
    HG_SYNTAX_ATTRIBUTE, /* a.name */
    HG_SYNTAX_ITEM,      /* a[b] */
    HG_SYNTAX_SLICE,     /* a[b:c:d] */
    HG_SYNTAX_CALL,      /* a(b...) */
    HG_SYNTAX_BUILTIN,   /* a | builtin(b...), or a is builtin(b...); a is NULL for the text of a block */
    HG_SYNTAX_ARGUMENT,  /* name = a; `variant` counts the stars before it */
    HG_SYNTAX_OPERATE,   /* a `variant` b */
    HG_SYNTAX_SIGN,      /* a times `variant` */
    HG_SYNTAX_COMPARE,   /* a b...: each is an argument whose `variant` is the relation */
    HG_SYNTAX_NOT,
    HG_SYNTAX_LOGIC,  /* a or b if `variant`, else a and b */
    HG_SYNTAX_CHOOSE, /* b if a else c */

    HG_SYNTAX_PRINT,   /* a */
    HG_SYNTAX_IF,      /* a: b... else c... */
    HG_SYNTAX_FOR,     /* a in b if c: d... else e... */
    HG_SYNTAX_SET,     /* a = b */
    HG_SYNTAX_CAPTURE, /* an expression: the text of a..., through the filters b */
    HG_SYNTAX_WITH,    /* sets a...: b... */
    HG_SYNTAX_MACRO,   /* name(a...): b... */
    HG_SYNTAX_BREAK,
    HG_SYNTAX_CONTINUE,
} hg_syntax_kind;

typedef struct hg_syntax {
    hg_syntax_kind kind;
    int line, variant;
    hg_span name;
    union {
        hg_py value;
        const hg_builtin *builtin;
    };
    struct hg_syntax *a, *b, *c, *d, *e, *next;
} hg_syntax;

struct hg_jinja {
    const hg_syntax *body;
    const hg_span *words; /* sorted; each word that is anywhere but before a "(", or is a macro's name */
    size_t word_count;
};

/* The first failure is remembered. From then on the parser is at the end, and new nodes are all `spare`. */
typedef struct {
    hg_jinja *jinja;
    const hg_lexeme *at;
    hg_arena *arena;
    hg_error *err;
    hg_status status;
    int depth;
    bool is_in_loop;
    const hg_syntax *macro; /* the one that is being read */
    hg_syntax spare;
} hg_parser;

bool hg_jinja_has_word(const hg_jinja *jinja, hg_span word);

void hg_parser_fail(hg_parser *parser, hg_status status, const char *format, ...) HG_PRINTF(3, 4);
/* False after any failure. A descent that succeeds is undone by `depth--`. */
bool hg_parser_descend(hg_parser *parser);
hg_syntax *hg_parser_node(hg_parser *parser, hg_syntax_kind kind, hg_syntax *a);
/* Of a word or a mark. */
bool hg_parser_sees(const hg_parser *parser, const char *text);
bool hg_parser_takes(hg_parser *parser, const char *text);
void hg_parser_expect(hg_parser *parser, const char *text);
void hg_parser_unexpected(hg_parser *parser, const char *expected);
hg_span hg_parser_word(hg_parser *parser);

hg_syntax *hg_parse_expression(hg_parser *parser);
/* An expression, or several with commas between them. One that may not choose stops before an `if`. */
hg_syntax *hg_parse_tuple(hg_parser *parser, bool may_choose);
hg_syntax *hg_parse_filter(hg_parser *parser, hg_syntax *input);

hg_py hg_evaluate(hg_render *render, const hg_syntax *node);
/* Applies a chain of filters whose first has no input of its own. */
hg_py hg_evaluate_filters(hg_render *render, const hg_syntax *chain, hg_py input);
hg_py hg_evaluate_capture(hg_render *render, const hg_syntax *node);
hg_py hg_macro_call(hg_render *render, hg_py macro, const hg_call *call);
