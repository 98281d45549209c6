/* Checking a request's tools, tool_choice and response_format. */
#include "models/text/chat/parts.h"

enum { MOST_NAME_BYTES = 128 };

static const json_t *given(const json_t *value) { return json_is_null(value) ? NULL : value; }
static const json_t *name_of(const json_t *tool) { return json_object_get(json_object_get(tool, "function"), "name"); }

static const json_t *find_tool(const json_t *tools, const json_t *name) {
    for (size_t i = 0; i < json_array_size(tools); i++)
        if (json_equal(name_of(json_array_get(tools, i)), name)) return json_array_get(tools, i);
    return NULL;
}

static hg_status check_tool(const json_t *tools, const json_t *tool, hg_error *err) {
    static const char letters[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-.:";
    const json_t *function = json_object_get(tool, "function");
    const hg_span name = hg_string_span(name_of(tool));
    if (!hg_string_is(json_object_get(tool, "type"), "function") || !json_is_object(function))
        return hg_fail(err, HG_INVALID, "a tool must have the \"type\" \"function\", and a \"function\"");
    if (!name.bytes || name.bytes > MOST_NAME_BYTES || strspn(name.data, letters) != name.bytes)
        return hg_fail(err, HG_INVALID, "\"name\" must be 1 to %d letters, digits or any of _-.:", MOST_NAME_BYTES);
    if (find_tool(tools, name_of(tool)) != tool) return hg_fail(err, HG_INVALID, "the name \"%s\" is taken", name.data);
    const json_t *parameters = hg_json_member(function, "parameters"), *strict = hg_json_member(function, "strict");
    const json_t *description = hg_json_member(function, "description");
    if (parameters && !json_is_object(parameters))
        return hg_fail(err, HG_INVALID, "\"parameters\" must be a JSON schema");
    if (description && !json_is_string(description))
        return hg_fail(err, HG_INVALID, "\"description\" must be a string");
    return !strict || json_is_boolean(strict) ? HG_OK : hg_fail(err, HG_INVALID, "\"strict\" must be true or false");
}

static hg_status read_tools(const json_t *tools, hg_chat_demands *out, hg_error *err) {
    if (tools && (!json_is_array(tools) || json_array_size(tools) > HG_MOST_TOOLS))
        return hg_fail(err, HG_INVALID, "\"tools\" must be an array of at most %d", HG_MOST_TOOLS);
    for (size_t i = 0; i < json_array_size(tools); i++) {
        const json_t *tool = json_array_get(tools, i);
        if (check_tool(tools, tool, err) != HG_OK) return hg_context(err, HG_INVALID, "tools[%zu]", i);
        out->has_strict_tool |= json_is_true(json_object_get(json_object_get(tool, "function"), "strict"));
        out->tools = tools;
    }
    return HG_OK;
}

static hg_status read_choice(const json_t *choice, hg_chat_demands *out, hg_error *err) {
    if (hg_string_is(choice, "none")) out->tools = NULL;
    if (!choice || hg_string_is(choice, "none") || hg_string_is(choice, "auto")) return HG_OK;
    const bool is_named = hg_string_is(json_object_get(choice, "type"), "function") && json_is_string(name_of(choice));
    if (!is_named && !hg_string_is(choice, "required"))
        return hg_fail(err, HG_INVALID,
                       "\"tool_choice\" must be \"none\", \"auto\", \"required\" or a function with a name");
    if (!out->tools) return hg_fail(err, HG_INVALID, "this \"tool_choice\" needs \"tools\"");
    out->must_call = true;
    if (!is_named) return HG_OK;
    out->is_one_call = true;
    out->chosen_tool = find_tool(out->tools, name_of(choice));
    return out->chosen_tool
               ? HG_OK
               : hg_fail(err, HG_INVALID, "no tool is named \"%.128s\"", json_string_value(name_of(choice)));
}

static hg_status read_format(const json_t *format, hg_chat_demands *out, hg_error *err) {
    const json_t *type = json_object_get(format, "type");
    if (!format || hg_string_is(type, "text")) return HG_OK;
    out->must_be_json = true;
    if (hg_string_is(type, "json_object"))
        return hg_json_member(format, "schema")
                   ? hg_fail(err, HG_INVALID, "a \"schema\" needs the type \"json_schema\"")
                   : HG_OK;
    if (!hg_string_is(type, "json_schema"))
        return hg_fail(err, HG_INVALID, "\"response_format\" must have the \"type\" text, json_object or json_schema");
    out->schema = hg_json_member(json_object_get(format, "json_schema"), "schema");
    return json_is_object(out->schema) ? HG_OK
                                       : hg_fail(err, HG_INVALID, "\"json_schema\" must hold an object, \"schema\"");
}

hg_status hg_demands_read(const hg_chat_request *request, hg_chat_demands *out, const char **refused_field,
                          hg_error *err) {
    *out = (hg_chat_demands){.is_one_call = request->forbids_parallel_calls};
    *refused_field = "tools";
    HG_TRY(read_tools(given(request->tools), out, err));
    *refused_field = "tool_choice";
    HG_TRY(read_choice(given(request->tool_choice), out, err));
    *refused_field = "response_format";
    return read_format(given(request->response_format), out, err);
}

static bool takes_text(const json_t *schema) {
    const json_t *type = json_object_get(schema, "type"), *alternatives = json_object_get(schema, "anyOf");
    for (size_t i = 0; i < json_array_size(type); i++)
        if (hg_string_is(json_array_get(type, i), "string")) return true;
    for (size_t i = 0; i < json_array_size(alternatives); i++)
        if (takes_text(json_array_get(alternatives, i))) return true;
    return hg_string_is(type, "string");
}

hg_status hg_tools_list(const json_t *tools, hg_arena *arena, hg_reply_rules *out, hg_error *err) {
    out->tool_count = json_array_size(tools);
    hg_tool *list = hg_arena_array(arena, out->tool_count, sizeof *list, err);
    if (!list) return HG_NO_MEMORY;
    out->tools = list;
    for (size_t i = 0; i < out->tool_count; i++) {
        const json_t *tool = json_array_get(tools, i), *function = json_object_get(tool, "function");
        json_t *properties = json_object_get(json_object_get(function, "parameters"), "properties"), *schema;
        const char **names = hg_arena_array(arena, json_object_size(properties) + 1, sizeof *names, err), *key;
        list[i] = (hg_tool){
            hg_arena_text(arena, json_string_value(name_of(tool)), json_string_length(name_of(tool)), err), names};
        if (!names || !list[i].name) return HG_NO_MEMORY;
        json_object_foreach(properties, key, schema) {
            if (takes_text(schema)) *names = hg_arena_text(arena, key, strlen(key), err);
            if (takes_text(schema) && !*names++) return HG_NO_MEMORY;
        }
    }
    return HG_OK;
}
