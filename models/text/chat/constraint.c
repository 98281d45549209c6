/* The grammar of a reply: perhaps a thought, and then calls, JSON, or text that may lead to calls. */
#include "models/text/chat/parts.h"
#include "models/text/grammar/rules.h"

enum { CALL_ID_BYTES = 9 };

typedef struct {
    hg_rules rules;
    const hg_tokenizer *tokenizer;
    const hg_chat_template *template;
    const hg_chat_demands *demands;
} builder;

static hg_rule special_token(builder *build, const char *text, hg_rule next) {
    const int32_t id = hg_tokenizer_find(build->tokenizer, hg_span_of(text));
    if (!hg_tokenizer_is_special(build->tokenizer, id)) return HG_RULE_NEVER;
    return hg_rule_symbols(&build->rules, HG_FIRST_TOKEN_SYMBOL + id, HG_FIRST_TOKEN_SYMBOL + id, next);
}

static hg_rule marker(builder *build, const char *text, hg_rule next) {
    if (!*text) return next;
    return hg_rule_choice(&build->rules, special_token(build, text, next), hg_rule_text(&build->rules, text, next));
}

static hg_rule by_byte(hg_rules *rules, const hg_rule after[HG_FIRST_TOKEN_SYMBOL]) {
    hg_rule any = HG_RULE_NEVER;
    for (uint32_t low = 0, end = 0; low < HG_FIRST_TOKEN_SYMBOL; low = end) {
        while (end < HG_FIRST_TOKEN_SYMBOL && after[end] == after[low]) end++;
        any = hg_rule_choice(rules, any, hg_rule_symbols(rules, low, end - 1, after[low]));
    }
    return any;
}

/* Any text up to the first `end`, and then `next`. Before that it may stop with `otherwise`. */
static hg_rule text_until(builder *build, const char *end, hg_rule next, hg_rule otherwise, bool may_start_with_brace) {
    hg_rules *rules = &build->rules;
    const hg_rule unmatched = hg_rule_declare(rules), begun = hg_rule_declare(rules), start = hg_rule_declare(rules);
    otherwise = hg_rule_choice(rules, otherwise, special_token(build, end, next));
    hg_rule after[HG_FIRST_TOKEN_SYMBOL];
    for (size_t matched = strlen(end); matched-- > 0;) {
        for (size_t byte = 0; byte < HG_COUNT(after); byte++) after[byte] = byte == (uint8_t)*end ? begun : unmatched;
        after[(uint8_t)end[matched]] = next;
        next = hg_rule_choice(rules, otherwise, by_byte(rules, after));
        if (matched <= 1) hg_rule_define(rules, matched ? begun : unmatched, next);
    }
    if (may_start_with_brace) return unmatched;
    after[' '] = after['\n'] = after['\t'] = after['\r'] = start;
    after['{'] = HG_RULE_NEVER;
    hg_rule_define(rules, start, hg_rule_choice(rules, otherwise, by_byte(rules, after)));
    return start;
}

/* A tool that is not strict is held to its schema only if it must be called, and the schema can be enforced. */
static hg_rule arguments_rule(builder *build, const json_t *function, hg_rule any_object) {
    hg_rules *rules = &build->rules;
    const json_t *schema = hg_json_member(function, "parameters");
    const bool is_strict = json_is_true(json_object_get(function, "strict"));
    if (rules->status != HG_OK || (!is_strict && !build->demands->must_call)) return any_object;
    const hg_rule rule = schema ? hg_rule_schema(rules, schema, true) : hg_rule_text(rules, "{}", HG_RULE_EMPTY);
    if (rules->status == HG_OK) return rule;
    hg_error_prefix(rules->err, "the parameters of \"%s\"", json_string_value(json_object_get(function, "name")));
    if (!is_strict && rules->status != HG_NO_MEMORY) rules->status = HG_OK;
    return any_object;
}

static hg_rule spaced(hg_rules *rules, const char *text, hg_rule next) {
    return hg_rule_text(rules, text, hg_rule_space(rules, next));
}

static hg_rule call_id_rule(builder *build, hg_rule next) {
    hg_rules *rules = &build->rules;
    hg_rule symbol = hg_rule_symbols(rules, '0', '9', HG_RULE_EMPTY);
    symbol = hg_rule_choice(rules, symbol, hg_rule_symbols(rules, 'a', 'z', HG_RULE_EMPTY));
    symbol = hg_rule_choice(rules, symbol, hg_rule_symbols(rules, 'A', 'Z', HG_RULE_EMPTY));
    const hg_rule id = hg_rule_sequence(rules, hg_rule_repeat(rules, symbol, CALL_ID_BYTES, CALL_ID_BYTES), next);
    return hg_rule_choice(rules, next, marker(build, HG_MARKER_CALL_ID, id));
}

/* Where the family writes XML, which no schema describes, this asks for an object all the same. */
static hg_rule call_rule(builder *build) {
    hg_rules *rules = &build->rules;
    const hg_call_format *format = build->template->calls;
    const hg_rule any_object = hg_rule_schema(rules, NULL, true);
    hg_rule any = HG_RULE_NEVER;
    for (size_t i = 0; i < json_array_size(build->demands->tools); i++) {
        const json_t *tool = json_array_get(build->demands->tools, i), *function = json_object_get(tool, "function");
        const json_t *name = json_object_get(function, "name");
        if (build->demands->chosen_tool && build->demands->chosen_tool != tool) continue;
        hg_rule call = arguments_rule(build, function, any_object);
        if (format->body == HG_CALLS_NAMED) {
            call = marker(build, HG_MARKER_ARGUMENTS, call);
            call = hg_rule_text(rules, json_string_value(name),
                                build->template->writes_call_ids ? call_id_rule(build, call) : call);
        } else {
            call = hg_rule_text(rules, "\"", hg_rule_text(rules, format->arguments_key, spaced(rules, "\":", call)));
            call = hg_rule_literal(rules, name, spaced(rules, ",", call));
        }
        any = hg_rule_choice(rules, any, call);
    }
    if (format->body == HG_CALLS_NAMED) return any;
    any = hg_rule_sequence(rules, any, hg_rule_space(rules, hg_rule_text(rules, "}", HG_RULE_EMPTY)));
    return spaced(rules, "{", spaced(rules, "\"name\":", any));
}

/* All the calls, from after the first opening marker. */
static hg_rule calls_rule(builder *build) {
    hg_rules *rules = &build->rules;
    const hg_call_format *format = build->template->calls;
    const uint32_t most_others = build->demands->is_one_call || format->may_start_bare ? 0 : HG_UNBOUNDED;
    const hg_rule close =
        *format->close ? hg_rule_space(rules, marker(build, format->close, HG_RULE_EMPTY)) : HG_RULE_EMPTY;
    const hg_rule call = hg_rule_space(rules, call_rule(build));
    if (format->body == HG_CALLS_LIST) {
        const hg_rule others = hg_rule_repeat(rules, hg_rule_text(rules, ",", call), 0, most_others);
        const hg_rule end = hg_rule_sequence(rules, others, hg_rule_space(rules, hg_rule_text(rules, "]", close)));
        return hg_rule_space(rules, hg_rule_text(rules, "[", hg_rule_sequence(rules, call, end)));
    }
    const hg_rule closed = hg_rule_sequence(rules, call, close);
    return hg_rule_sequence(
        rules, closed,
        hg_rule_repeat(rules, hg_rule_space(rules, marker(build, format->open, closed)), 0, most_others));
}

static hg_rule answer_rule(builder *build, const char **refused_field) {
    hg_rules *rules = &build->rules;
    const hg_chat_demands *demands = build->demands;
    *refused_field = "response_format";
    const hg_rule space = hg_rule_space(rules, HG_RULE_EMPTY);
    hg_rule answer =
        demands->must_be_json && !demands->must_call ? hg_rule_schema(rules, demands->schema, false) : HG_RULE_NEVER;
    if (!demands->tools || rules->status != HG_OK) return hg_rule_sequence(rules, space, answer);
    *refused_field = "tools";
    const hg_call_format *format = build->template->calls;
    const hg_rule calls = calls_rule(build);
    answer = hg_rule_sequence(rules, space, hg_rule_choice(rules, answer, marker(build, format->open, calls)));
    if (format->may_start_bare) answer = hg_rule_choice(rules, answer, calls);
    if (demands->must_be_json || demands->must_call) return answer;
    return hg_rule_choice(rules, answer,
                          text_until(build, format->open, calls, HG_RULE_EMPTY, !format->may_start_bare));
}

hg_status hg_demands_enforce(const hg_chat *chat, const hg_chat_template *template, const hg_chat_demands *demands,
                             hg_arena *arena, hg_chat_prompt *prompt, hg_error *err) {
    const bool binds_calls = demands->tools && (demands->must_call || demands->is_one_call || demands->has_strict_tool);
    if (!binds_calls && !demands->must_be_json) return HG_OK;
    builder build = {.tokenizer = chat->tokenizer, .template = template, .demands = demands};
    hg_rules *rules = &build.rules;
    hg_rules_init(rules, arena->budget, err);
    const char *field;
    hg_rule root = answer_rule(&build, &field);
    const hg_think_format *thinking = prompt->rules->thinking;
    if (thinking) {
        const hg_rule after = hg_rule_choice(rules, root, hg_rule_text(rules, "\n", root));
        const hg_rule thought = text_until(&build, thinking->close, after, HG_RULE_NEVER, true);
        root = prompt->rules->starts_thinking ? thought
                                              : hg_rule_choice(rules, root, marker(&build, thinking->open, thought));
    }
    const hg_status status = hg_rules_finish(rules, root, arena, &prompt->grammar);
    if (status != HG_OK) prompt->refused_field = field;
    return status;
}
