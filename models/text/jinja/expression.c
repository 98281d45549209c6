/* From lexemes to expressions, by Jinja's order of operators. */
#include "models/text/jinja/syntax.h"

static void refuse(hg_parser *parser, const char *what, hg_span name) {
    hg_parser_fail(parser, HG_UNSUPPORTED, "the %s \"%.*s\" is not supported", what, (int)name.bytes, name.data);
}

static hg_syntax *constant(hg_parser *parser, hg_py value) {
    hg_syntax *node = hg_parser_node(parser, HG_SYNTAX_VALUE, NULL);
    node->value = value;
    return node;
}

static hg_syntax *binary(hg_parser *parser, hg_syntax_kind kind, int variant, hg_syntax *a, hg_syntax *b) {
    hg_syntax *node = hg_parser_node(parser, kind, a);
    node->variant = variant;
    node->b = b;
    return node;
}

static hg_syntax *parse_items(hg_parser *parser, hg_py_kind kind, const char *close) {
    hg_syntax *node = binary(parser, HG_SYNTAX_ITEMS, kind, NULL, NULL);
    for (hg_syntax **link = &node->a; parser->status == HG_OK && !hg_parser_sees(parser, close);) {
        *link = hg_parse_expression(parser);
        link = &(*link)->next;
        if (kind == HG_PY_DICT) {
            hg_parser_expect(parser, ":");
            *link = hg_parse_expression(parser);
            link = &(*link)->next;
        }
        if (!hg_parser_takes(parser, ",")) break;
    }
    hg_parser_expect(parser, close);
    return node;
}

static hg_syntax *parse_name(hg_parser *parser) {
    if (hg_parser_takes(parser, "true") || hg_parser_takes(parser, "True")) return constant(parser, hg_py_bool(true));
    if (hg_parser_takes(parser, "false") || hg_parser_takes(parser, "False"))
        return constant(parser, hg_py_bool(false));
    if (hg_parser_takes(parser, "none") || hg_parser_takes(parser, "None"))
        return constant(parser, hg_py_of(HG_PY_NONE));
    const hg_span name = hg_parser_word(parser);
    if (parser->macro && (hg_span_is(name, "varargs") || hg_span_is(name, "kwargs"))) {
        const hg_syntax *parameter = parser->macro->a;
        while (parameter && !hg_span_equal(parameter->name, name)) parameter = parameter->next;
        if (!parameter) refuse(parser, "macro variable", name);
    }
    if (!hg_jinja_has_word(parser->jinja, name) && !hg_builtin_find(hg_functions, name))
        refuse(parser, "function", name);
    hg_syntax *node = hg_parser_node(parser, HG_SYNTAX_NAME, NULL);
    node->name = name;
    return node;
}

static bool sees_string(const hg_parser *parser) {
    return parser->at->kind == HG_LEXEME_VALUE && parser->at->value.kind == HG_PY_STRING;
}

static hg_syntax *parse_primary(hg_parser *parser) {
    if (parser->at->kind == HG_LEXEME_WORD) return parse_name(parser);
    if (parser->at->kind == HG_LEXEME_VALUE) {
        const bool is_string = sees_string(parser);
        hg_syntax *node = constant(parser, parser->at++->value);
        while (is_string && sees_string(parser))
            node = binary(parser, HG_SYNTAX_OPERATE, HG_PY_JOIN, node, constant(parser, parser->at++->value));
        return node;
    }
    if (hg_parser_takes(parser, "[")) return parse_items(parser, HG_PY_LIST, "]");
    if (hg_parser_takes(parser, "{")) return parse_items(parser, HG_PY_DICT, "}");
    if (!hg_parser_takes(parser, "(")) hg_parser_unexpected(parser, "a value");
    if (parser->status != HG_OK || hg_parser_sees(parser, ")")) return parse_items(parser, HG_PY_TUPLE, ")");
    hg_syntax *node = hg_parse_tuple(parser, true);
    hg_parser_expect(parser, ")");
    return node;
}

static hg_syntax *parse_arguments(hg_parser *parser) {
    hg_syntax *first = NULL, **link = &first;
    if (!hg_parser_takes(parser, "(")) return NULL;
    for (bool has_names = false; parser->status == HG_OK && !hg_parser_sees(parser, ")");) {
        const int stars = hg_parser_takes(parser, "**") ? 2 : hg_parser_takes(parser, "*");
        hg_syntax *argument = *link = binary(parser, HG_SYNTAX_ARGUMENT, stars, NULL, NULL);
        if (!stars && parser->at->kind == HG_LEXEME_WORD && parser->at[1].kind == HG_LEXEME_MARK &&
            hg_span_is(parser->at[1].text, "=")) {
            argument->name = hg_parser_word(parser);
            parser->at++;
        }
        if (has_names && !argument->name.bytes && stars < 2) hg_parser_unexpected(parser, "an argument's name");
        has_names = argument->name.bytes || stars == 2;
        argument->a = hg_parse_expression(parser);
        link = &argument->next;
        if (!hg_parser_takes(parser, ",")) break;
    }
    hg_parser_expect(parser, ")");
    return first;
}

static bool is_method(hg_span name) {
    return hg_method_find(HG_PY_STRING, name) || hg_method_find(HG_PY_LIST, name) || hg_method_find(HG_PY_DICT, name) ||
           hg_method_find(HG_PY_LOOP, name);
}

static hg_syntax *parse_attribute(hg_parser *parser, hg_syntax *owner) {
    if (parser->at->kind == HG_LEXEME_VALUE && parser->at->value.kind == HG_PY_INT)
        return binary(parser, HG_SYNTAX_ITEM, 0, owner, constant(parser, parser->at++->value));
    hg_syntax *node = hg_parser_node(parser, HG_SYNTAX_ATTRIBUTE, owner);
    node->name = hg_parser_word(parser);
    if (hg_parser_sees(parser, "(") && !is_method(node->name)) refuse(parser, "method", node->name);
    return node;
}

static hg_syntax *parse_bound(hg_parser *parser) {
    const bool is_absent = hg_parser_sees(parser, ":") || hg_parser_sees(parser, "]");
    return is_absent ? constant(parser, hg_py_of(HG_PY_NONE)) : hg_parse_expression(parser);
}

static hg_syntax *parse_subscript(hg_parser *parser, hg_syntax *owner) {
    hg_syntax *node = binary(parser, HG_SYNTAX_ITEM, 0, owner, parse_bound(parser));
    if (hg_parser_takes(parser, ":")) {
        node->kind = HG_SYNTAX_SLICE;
        node->c = parse_bound(parser);
        node->d = hg_parser_takes(parser, ":") ? parse_bound(parser) : constant(parser, hg_py_of(HG_PY_NONE));
    }
    hg_parser_expect(parser, "]");
    return node;
}

static hg_syntax *parse_postfix(hg_parser *parser, hg_syntax *node) {
    for (;;) {
        if (hg_parser_takes(parser, "."))
            node = parse_attribute(parser, node);
        else if (hg_parser_takes(parser, "["))
            node = parse_subscript(parser, node);
        else if (hg_parser_sees(parser, "("))
            node = binary(parser, HG_SYNTAX_CALL, 0, node, parse_arguments(parser));
        else
            return node;
    }
}

/* map and the selections name a filter or a test in a string. */
static void check_named(hg_parser *parser, hg_span filter, const hg_syntax *argument) {
    const bool is_map = hg_span_is(filter, "map");
    if (!is_map && !hg_span_starts(filter, hg_span_of("select")) && !hg_span_starts(filter, hg_span_of("reject")))
        return;
    if (argument && filter.bytes > strlen("select")) argument = argument->next;
    if (parser->status != HG_OK || !argument || argument->name.bytes || argument->a->kind != HG_SYNTAX_VALUE) return;
    const hg_py name = argument->a->value;
    if (name.kind == HG_PY_STRING && !(is_map ? hg_filter_find(name.text) : hg_builtin_find(hg_tests, name.text)))
        refuse(parser, is_map ? "filter" : "test", name.text);
}

hg_syntax *hg_parse_filter(hg_parser *parser, hg_syntax *input) {
    hg_syntax *node = hg_parser_node(parser, HG_SYNTAX_BUILTIN, input);
    const hg_span name = hg_parser_word(parser);
    node->builtin = hg_filter_find(name);
    if (!node->builtin) refuse(parser, "filter", name);
    node->b = parse_arguments(parser);
    check_named(parser, name, node->b);
    return node;
}

static hg_syntax *parse_test(hg_parser *parser, hg_syntax *input) {
    const bool is_negated = hg_parser_takes(parser, "not");
    hg_syntax *node = hg_parser_node(parser, HG_SYNTAX_BUILTIN, input);
    const hg_span name = hg_parser_word(parser);
    node->builtin = hg_builtin_find(hg_tests, name);
    if (!node->builtin) refuse(parser, "test", name);
    const bool is_keyword =
        hg_parser_sees(parser, "else") || hg_parser_sees(parser, "or") || hg_parser_sees(parser, "and");
    if (parser->at->kind == HG_LEXEME_VALUE || (parser->at->kind == HG_LEXEME_WORD && !is_keyword) ||
        hg_parser_sees(parser, "[") || hg_parser_sees(parser, "{"))
        node->b = hg_parser_node(parser, HG_SYNTAX_ARGUMENT, parse_postfix(parser, parse_primary(parser)));
    else
        node->b = parse_arguments(parser);
    return is_negated ? hg_parser_node(parser, HG_SYNTAX_NOT, node) : node;
}

static hg_syntax *parse_signed(hg_parser *parser) {
    const int sign = hg_parser_takes(parser, "-") ? -1 : hg_parser_takes(parser, "+");
    if (!sign) return parse_postfix(parser, parse_primary(parser));
    if (!hg_parser_descend(parser)) return &parser->spare;
    hg_syntax *node = binary(parser, HG_SYNTAX_SIGN, sign, parse_signed(parser), NULL);
    parser->depth--;
    return node;
}

static hg_syntax *parse_filtered(hg_parser *parser) {
    for (hg_syntax *node = parse_signed(parser);;) {
        if (hg_parser_takes(parser, "|"))
            node = hg_parse_filter(parser, node);
        else if (hg_parser_takes(parser, "is"))
            node = parse_test(parser, node);
        else
            return node;
    }
}

/* Takes the operators that bind more tightly than `level`. */
static hg_syntax *parse_arithmetic(hg_parser *parser, int level) {
    static const struct {
        const char *mark;
        int level;
    } operators[] = {[HG_PY_ADD] = {"+", 1},      [HG_PY_SUBTRACT] = {"-", 1}, [HG_PY_JOIN] = {"~", 2},
                     [HG_PY_MULTIPLY] = {"*", 3}, [HG_PY_DIVIDE] = {"/", 3},   [HG_PY_FLOOR_DIVIDE] = {"//", 3},
                     [HG_PY_MODULO] = {"%", 3},   [HG_PY_POWER] = {"**", 4}};
    for (hg_syntax *node = parse_filtered(parser);;) {
        size_t i = 0;
        while (i < HG_COUNT(operators) && !(operators[i].level > level && hg_parser_takes(parser, operators[i].mark)))
            i++;
        if (i == HG_COUNT(operators)) return node;
        node = binary(parser, HG_SYNTAX_OPERATE, (int)i, node, parse_arithmetic(parser, operators[i].level));
    }
}

static int take_relation(hg_parser *parser) {
    static const char *const marks[] = {"==", "!=", "<", "<=", ">", ">=", "in", "not"};
    for (int relation = HG_EQUAL; relation <= HG_NOT_IN; relation++) {
        if (!hg_parser_takes(parser, marks[relation])) continue;
        if (relation == HG_NOT_IN) hg_parser_expect(parser, "in");
        return relation;
    }
    return -1;
}

static hg_syntax *parse_comparison(hg_parser *parser) {
    hg_syntax *first = parse_arithmetic(parser, 0), *others = NULL, **link = &others;
    for (int relation; (relation = take_relation(parser)) >= 0; link = &(*link)->next)
        *link = binary(parser, HG_SYNTAX_ARGUMENT, relation, parse_arithmetic(parser, 0), NULL);
    return others ? binary(parser, HG_SYNTAX_COMPARE, 0, first, others) : first;
}

static hg_syntax *parse_not(hg_parser *parser) {
    size_t count = 0;
    while (hg_parser_takes(parser, "not")) count++;
    hg_syntax *node = parse_comparison(parser);
    while (count--) node = hg_parser_node(parser, HG_SYNTAX_NOT, node);
    return node;
}

static hg_syntax *parse_and(hg_parser *parser) {
    hg_syntax *node = parse_not(parser);
    while (hg_parser_takes(parser, "and")) node = binary(parser, HG_SYNTAX_LOGIC, false, node, parse_not(parser));
    return node;
}

static hg_syntax *parse_or(hg_parser *parser) {
    if (!hg_parser_descend(parser)) return &parser->spare;
    hg_syntax *node = parse_and(parser);
    while (hg_parser_takes(parser, "or")) node = binary(parser, HG_SYNTAX_LOGIC, true, node, parse_and(parser));
    parser->depth--;
    return node;
}

hg_syntax *hg_parse_expression(hg_parser *parser) {
    hg_syntax *node = parse_or(parser);
    while (hg_parser_takes(parser, "if") && hg_parser_descend(parser)) {
        node = binary(parser, HG_SYNTAX_CHOOSE, 0, parse_or(parser), node);
        node->c =
            hg_parser_takes(parser, "else") ? hg_parse_expression(parser) : constant(parser, hg_py_of(HG_PY_UNDEFINED));
        parser->depth--;
    }
    return node;
}

hg_syntax *hg_parse_tuple(hg_parser *parser, bool may_choose) {
    hg_syntax *(*const parse)(hg_parser *) = may_choose ? hg_parse_expression : parse_or;
    hg_syntax *last = parse(parser);
    if (!hg_parser_sees(parser, ",")) return last;
    hg_syntax *tuple = binary(parser, HG_SYNTAX_ITEMS, HG_PY_TUPLE, last, NULL);
    while (hg_parser_takes(parser, ",") && !hg_parser_sees(parser, ")") && !hg_parser_sees(parser, "%}") &&
           !hg_parser_sees(parser, "}}"))
        last = last->next = parse(parser);
    return tuple;
}
