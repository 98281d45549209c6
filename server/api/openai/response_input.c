#include "server/api/openai/response_input.h"

static void check_memory(const hg_fields *fields, bool has_failed) {
    hg_openai_fault *fault = fields->fault;
    if (has_failed && fault->status == HG_OK)
        fault->status = hg_fail(&fault->error, HG_NO_MEMORY, "out of memory for the request");
}

/* Both take the value, and give it back, or NULL if it is lost. */
static json_t *put(const hg_fields *fields, json_t *object, const char *name, json_t *value) {
    const bool has_failed = json_object_set_new(object, name, value) != 0;
    check_memory(fields, has_failed);
    return has_failed ? NULL : value;
}

static json_t *append(const hg_fields *fields, json_t *array, json_t *value) {
    const bool has_failed = json_array_append_new(array, value) != 0;
    check_memory(fields, has_failed);
    return has_failed ? NULL : value;
}

static json_t *required(hg_fields *fields, const char *name, json_type type) {
    hg_field_require(fields, name);
    return hg_field_typed(fields, name, type);
}

/* A string, or parts that are all text. Gives a new reference. */
static json_t *translate_content(hg_fields *item, const char *name) {
    static const char *const types[] = {"refusal", "input_text", "output_text", NULL};
    hg_field_require(item, name);
    json_t *content = hg_field(item, name);
    if (json_is_string(content)) return json_incref(content);
    if (!json_is_array(content)) hg_field_expected(item, name, "a string, or an array of parts");
    json_t *parts = json_array();
    for (size_t i = 0; i < json_array_size(content) && item->fault->status == HG_OK; i++) {
        hg_fields part = hg_field_item(item, name, i);
        hg_field_require(&part, "type");
        json_t *text = required(&part, hg_field_choice(&part, "type", types, 1) ? "text" : "refusal", JSON_STRING);
        append(item, parts, json_pack("{ss sO}", "type", "text", "text", text));
    }
    return parts;
}

/* Reasoning, text and calls that follow one another are one turn of the assistant's. */
static json_t *assistant_turn(const hg_fields *item, json_t *messages, bool needs_empty_content) {
    json_t *last = json_array_get(messages, json_array_size(messages) - 1);
    const char *role = json_string_value(json_object_get(last, "role"));
    if (role && strcmp(role, "assistant") == 0 && !(needs_empty_content && json_object_get(last, "content")))
        return last;
    return append(item, messages, json_pack("{ss}", "role", "assistant"));
}

static void add_message(hg_fields *item, json_t *messages) {
    static const char *const roles[] = {"assistant", "user", "system", "developer", NULL};
    hg_field_require(item, "role");
    const int role = hg_field_choice(item, "role", roles, 0);
    json_t *message =
        role ? append(item, messages, json_pack("{ss}", "role", roles[role])) : assistant_turn(item, messages, true);
    put(item, message, "content", translate_content(item, "content"));
}

static void add_call(hg_fields *item, json_t *messages) {
    json_t *id = required(item, "call_id", JSON_STRING), *name = required(item, "name", JSON_STRING);
    json_t *arguments = required(item, "arguments", JSON_STRING), *turn = assistant_turn(item, messages, false);
    json_t *calls = json_object_get(turn, "tool_calls");
    if (!calls) calls = put(item, turn, "tool_calls", json_array());
    append(
        item, calls,
        json_pack("{sO ss s{sO sO}}", "id", id, "type", "function", "function", "name", name, "arguments", arguments));
}

static void add_call_output(hg_fields *item, json_t *messages) {
    json_t *id = required(item, "call_id", JSON_STRING);
    json_t *message = append(item, messages, json_pack("{ss sO}", "role", "tool", "tool_call_id", id));
    put(item, message, "content", translate_content(item, "output"));
}

/* A summary is for people, and the model never sees it. */
static void add_reasoning(hg_fields *item, json_t *messages) {
    hg_field_forbid(item, "encrypted_content", "\"\"", "this server gives reasoning as text");
    const size_t count = json_array_size(hg_field_typed(item, "content", JSON_ARRAY));
    if (count > 1) hg_field_expected(item, "content", "one part");
    if (!count) return;
    hg_fields part = hg_field_item(item, "content", 0);
    json_t *text = required(&part, "text", JSON_STRING);
    append(item, messages, json_pack("{ss sO}", "role", "assistant", "reasoning_content", text));
}

/* Items come back as a client's objects, with whatever those add, so their other fields are let be. */
static void translate_input(hg_fields *body, json_t *messages) {
    static const char *const types[] = {"message", "function_call", "function_call_output", "reasoning", NULL};
    static void (*const adders[])(hg_fields *, json_t *) = {add_message, add_call, add_call_output, add_reasoning};
    json_t *instructions = hg_field_typed(body, "instructions", JSON_STRING), *input = hg_field(body, "input");
    if (instructions) append(body, messages, json_pack("{ss sO}", "role", "system", "content", instructions));
    hg_field_require(body, "input");
    if (json_is_string(input))
        append(body, messages, json_pack("{ss sO}", "role", "user", "content", input));
    else if (!json_array_size(input))
        hg_field_expected(body, "input", "a string, or an array of at least one item");
    for (size_t i = 0; i < json_array_size(input) && body->fault->status == HG_OK; i++) {
        hg_fields item = hg_field_item(body, "input", i);
        adders[hg_field_choice(&item, "type", types, 0)](&item, messages);
    }
}

/* Gives a new reference. */
static json_t *translate_tool(hg_fields *tool) {
    hg_field_require(tool, "type");
    hg_field_choice(tool, "type", (const char *[]){"function", NULL}, 0);
    hg_field_forbid(tool, "defer_loading", "false", "every tool is shown to the model");
    json_t *name = required(tool, "name", JSON_STRING);
    json_t *result = json_pack("{ss s{sO sO* sO* sO*}}", "type", "function", "function", "name", name, "description",
                               hg_field(tool, "description"), "parameters", hg_field(tool, "parameters"), "strict",
                               hg_field(tool, "strict"));
    hg_fields_finish(tool);
    return result;
}

static void translate_tools(hg_fields *body, json_t *chat) {
    const size_t count = json_array_size(hg_field_typed(body, "tools", JSON_ARRAY));
    json_t *tools = count ? put(body, chat, "tools", json_array()) : NULL;
    for (size_t i = 0; i < count && body->fault->status == HG_OK; i++) {
        hg_fields tool = hg_field_item(body, "tools", i);
        append(body, tools, translate_tool(&tool));
    }
    json_t *choice = hg_field(body, "tool_choice");
    if (json_is_object(choice)) {
        hg_fields tool = hg_field_object(body, "tool_choice");
        put(body, chat, "tool_choice", translate_tool(&tool));
    } else if (choice) {
        put(body, chat, "tool_choice", json_incref(choice));
    }
}

static void translate_format(hg_fields *body, json_t *chat) {
    static const char *const types[] = {"json_schema", "json_object", "text", NULL};
    hg_fields text = hg_field_object(body, "text"), format = hg_field_object(&text, "format");
    hg_field_forbid(&text, "verbosity", "\"medium\"", "ask for it in the instructions");
    hg_fields_finish(&text);
    if (!format.object) return;
    hg_field_require(&format, "type");
    const int type = hg_field_choice(&format, "type", types, 0);
    json_t *result = put(body, chat, "response_format", json_pack("{ss}", "type", types[type]));
    if (type == 0) {
        json_t *schema = required(&format, "schema", JSON_OBJECT);
        put(body, result, "json_schema",
            json_pack("{sO sO* sO* sO*}", "schema", schema, "name", hg_field(&format, "name"), "description",
                      hg_field(&format, "description"), "strict", hg_field(&format, "strict")));
    }
    hg_fields_finish(&format);
}

void hg_response_translate(hg_fields *body, json_t *chat) {
    translate_input(body, put(body, chat, "messages", json_array()));
    translate_tools(body, chat);
    translate_format(body, chat);
}
