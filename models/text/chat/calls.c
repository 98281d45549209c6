/* Reading tool calls out of a model's text. Arguments in JSON are passed on as the model wrote them. */
#include "models/text/chat/parts.h"

const hg_call_format hg_call_formats[] = {
    {"<tool_call>", "</tool_call>", HG_CALLS_OBJECT, "arguments", false}, /* Hermes, Qwen */
    {"<tool_call>", "</tool_call>", HG_CALLS_XML, "arguments", false},    /* Qwen3-Coder */
    {"[TOOL_CALLS]", "", HG_CALLS_LIST, "arguments", false},              /* Mistral */
    {"[TOOL_CALLS]", "", HG_CALLS_NAMED, "arguments", false},             /* later Mistral */
    {"<TOOLCALL>", "</TOOLCALL>", HG_CALLS_LIST, "arguments", false},     /* Nemotron */
    {"<|python_tag|>", "", HG_CALLS_OBJECT, "parameters", true},          /* Llama 3 */
    {0},
};

enum { JSON_FLAGS = JSON_DECODE_ANY | JSON_DECODE_INT_AS_REAL | JSON_ALLOW_NUL };

typedef struct {
    const hg_reply_rules *rules;
    hg_span rest;
    hg_text *calls;
} reader;

static bool sees(reader *from, const char *text) {
    while (from->rest.bytes && hg_is_blank(*from->rest.data)) from->rest = hg_span_from(from->rest, 1);
    return hg_span_starts(from->rest, hg_span_of(text));
}

static bool takes(reader *from, const char *text) {
    if (!sees(from, text)) return false;
    from->rest = hg_span_from(from->rest, strlen(text));
    return true;
}

/* Takes the text up to `end`, and that too. */
static bool takes_until(reader *from, const char *end, hg_span *out) {
    *out = hg_span_cut(from->rest, 0, hg_span_find(from->rest, end));
    if (out->bytes == from->rest.bytes) return false;
    from->rest = hg_span_from(from->rest, out->bytes + strlen(end));
    return true;
}

/* One JSON value, and its text. NULL if there is none. */
static json_t *take_json(reader *from, hg_span *text) {
    json_error_t end;
    sees(from, "");
    json_t *value = json_loadb(from->rest.data, from->rest.bytes, JSON_FLAGS | JSON_DISABLE_EOF_CHECK, &end);
    *text = hg_span_cut(from->rest, 0, value ? end.position : 0);
    from->rest = hg_span_from(from->rest, text->bytes);
    return value;
}

static const hg_tool *find_tool(const reader *from, hg_span name) {
    for (size_t i = 0; i < from->rules->tool_count; i++)
        if (hg_span_is(name, from->rules->tools[i].name)) return &from->rules->tools[i];
    return NULL;
}

static bool is_json(hg_span text, bool must_be_object) {
    json_t *value = json_loadb(text.data, text.bytes, JSON_FLAGS, NULL);
    const bool fits = value && (!must_be_object || json_is_object(value));
    json_decref(value);
    return fits;
}

static bool add_call(reader *from, const hg_tool *tool, hg_span arguments) {
    if (!tool || !is_json(arguments, true)) return false;
    const hg_tool_call call = {tool->name,
                               hg_arena_text(from->calls->arena, arguments.data, arguments.bytes, from->calls->err)};
    hg_text_add(from->calls, &call, sizeof call);
    from->calls->has_failed |= !call.arguments;
    return !from->calls->has_failed;
}

static bool read_object(reader *from) {
    if (!takes(from, "{")) return false;
    const hg_tool *tool = NULL;
    json_t *arguments = NULL;
    hg_span written = hg_span_of("{}"), text;
    bool is_sound;
    do {
        json_t *key = take_json(from, &text),
               *value = json_is_string(key) && takes(from, ":") ? take_json(from, &text) : NULL;
        is_sound = value;
        if (hg_string_is(key, "name")) {
            tool = find_tool(from, hg_string_span(value));
        } else if (!arguments && (hg_string_is(key, "arguments") || hg_string_is(key, "parameters"))) {
            arguments = json_incref(value);
            written = json_is_string(value) ? hg_string_span(value) : text;
        } else {
            is_sound &= hg_string_is(key, "id") || hg_string_is(key, "type"); /* anything else would be lost */
        }
        json_decref(key);
        json_decref(value);
    } while (is_sound && takes(from, ","));
    is_sound = is_sound && takes(from, "}") && (arguments || !from->rules->calls->may_start_bare) &&
               add_call(from, tool, written);
    json_decref(arguments);
    return is_sound;
}

static bool read_list(reader *from) {
    do {
        if (!read_object(from)) return false;
    } while (takes(from, ","));
    return takes(from, "]");
}

static hg_span take_word(reader *from) {
    sees(from, "");
    size_t bytes = 0;
    while (bytes < from->rest.bytes && !strchr("[{< \n", from->rest.data[bytes])) bytes++;
    from->rest = hg_span_from(from->rest, bytes);
    return (hg_span){from->rest.data - bytes, bytes};
}

static bool read_named(reader *from) {
    const hg_tool *tool = find_tool(from, take_word(from));
    if (takes(from, HG_MARKER_CALL_ID)) take_word(from);
    takes(from, HG_MARKER_ARGUMENTS);
    hg_span text;
    json_decref(take_json(from, &text));
    return add_call(from, tool, text);
}

/* The schema says whether "1" is a number or a string. */
static void write_parameter(hg_text *out, const hg_tool *tool, hg_span key, hg_span value) {
    static const char *const spellings[][2] = {{"True", "true"}, {"False", "false"}, {"None", "null"}};
    if (hg_span_starts(value, hg_span_of("\n"))) value = hg_span_from(value, 1);
    value.bytes -= hg_span_ends(value, "\n");
    const char *const *text_name = tool->text_parameters;
    while (*text_name && !hg_span_is(key, *text_name)) text_name++;
    for (size_t i = 0; i < HG_COUNT(spellings) && !*text_name; i++)
        if (hg_span_is(value, spellings[i][0])) value = hg_span_of(spellings[i][1]);
    hg_text_quote_bytes(out, out->bytes > 1 ? ", " : "", key.data, key.bytes);
    hg_text_print(out, ": ");
    if (*text_name || !is_json(value, false))
        hg_text_quote_bytes(out, "", value.data, value.bytes);
    else
        hg_text_add(out, value.data, value.bytes);
}

static bool read_xml(reader *whole) {
    /* It ends before the next call, so that many broken ones are not each read to the text's end. */
    reader from = *whole;
    from.rest.bytes = hg_span_find(from.rest, from.rules->calls->open);
    hg_span name, key, value;
    const hg_tool *tool = takes_until(&from, ">", &name) ? find_tool(&from, name) : NULL;
    if (!tool) return false;
    hg_text arguments = {.arena = from.calls->arena, .err = from.calls->err};
    hg_text_print(&arguments, "{");
    while (takes(&from, "<parameter=")) {
        if (!takes_until(&from, ">", &key) || !takes_until(&from, "</parameter>", &value)) return false;
        write_parameter(&arguments, tool, key, value);
    }
    hg_text_print(&arguments, "}");
    from.calls->has_failed |= arguments.has_failed;
    if (!takes(&from, "</function>")) return false;
    whole->rest = hg_span_from(whole->rest, from.rest.data - whole->rest.data);
    return add_call(whole, tool, hg_text_span(&arguments));
}

static bool read_body(reader *from) {
    if (takes(from, "<function=")) return read_xml(from);
    if (takes(from, "[")) return read_list(from);
    if (!sees(from, "{")) return from->rules->calls->body == HG_CALLS_NAMED && read_named(from);
    if (!read_object(from)) return false;
    for (reader ahead = *from; takes(&ahead, ";"), read_object(&ahead);) *from = ahead;
    return true;
}

size_t hg_calls_read(const hg_reply_rules *rules, hg_span text, hg_text *calls) {
    reader from = {rules, text, calls};
    const size_t bytes_before = calls->bytes;
    if (read_body(&from) && (takes(&from, rules->calls->close) || !from.rest.bytes || sees(&from, rules->calls->open)))
        return text.bytes - from.rest.bytes;
    calls->bytes = bytes_before;
    return 0;
}
