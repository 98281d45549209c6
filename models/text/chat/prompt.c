/* From a request to its prompt, and to the rules for its reply. */
#include "models/text/chat/parts.h"

/* Added to a message that is to be continued, to find its end. A template that trims the message drops the space. */
#define CUT_HERE "<cut\x01here>"

static hg_status check_extras(const json_t *extras, hg_error *err) {
    static const char *const reserved[] = {"messages", "tools", "add_generation_prompt", "chat_template",
                                           "continue_final_message"};
    if (extras && !json_is_object(extras))
        return hg_fail(err, HG_INVALID, "\"chat_template_kwargs\" must be an object");
    for (size_t i = 0; i < HG_COUNT(reserved); i++)
        if (json_object_get(extras, reserved[i]))
            return hg_fail(err, HG_INVALID, "\"chat_template_kwargs\" may not set \"%s\"", reserved[i]);
    return HG_OK;
}

static hg_status check_tools(const hg_chat_template *template, hg_error *err) {
    if (!template->shows_tools) return hg_fail(err, HG_UNSUPPORTED, "the model's chat template has no place for tools");
    return template->calls ? HG_OK : hg_fail(err, HG_UNSUPPORTED, "the model's way of calling tools is not supported");
}

/* Puts in the member's place a shallow copy of it, or an empty object. NULL for want of memory. */
static json_t *own_member(json_t *object, const char *key) {
    json_t *given = json_object_get(object, key), *copy = json_is_object(given) ? json_copy(given) : json_object();
    return json_object_set_new(object, key, copy) == 0 ? copy : NULL;
}

static bool describe(json_t *object) {
    return hg_json_member(object, "description") || json_object_set_new(object, "description", json_string("")) == 0;
}

/* A copy with what OpenAI lets a tool leave out, and some templates need. NULL for want of memory. */
static json_t *complete_tools(const json_t *given) {
    json_t *tools = json_array();
    bool is_whole = true;
    for (size_t i = 0; i < json_array_size(given) && is_whole; i++) {
        json_t *tool = json_copy(json_array_get(given, i)), *property;
        json_t *function = json_array_append_new(tools, tool) == 0 ? own_member(tool, "function") : NULL;
        json_t *properties = own_member(own_member(function, "parameters"), "properties");
        is_whole = properties && describe(function);
        const char *name;
        json_object_foreach(properties, name, property) {
            if (json_is_object(property)) is_whole &= describe(own_member(properties, name));
        }
    }
    if (!is_whole) json_decref(tools);
    return is_whole ? tools : NULL;
}

static hg_status render(const hg_chat *chat, const hg_chat_template *template, const hg_chat_request *request,
                        const json_t *messages, const json_t *tools, hg_arena *arena, hg_span *out, hg_error *err) {
    const bool adds_prompt = !request->omits_generation_prompt && !request->continues_final_message;
    const json_t *extras = json_is_object(request->chat_template_kwargs) ? request->chat_template_kwargs : NULL;
    hg_status status = hg_chat_template_render(chat, template, messages, tools, extras, adds_prompt, arena, out, err);
    if (status == HG_INVALID && (tools || template->needs_tools)) {
        json_t *completed = complete_tools(tools);
        if (!completed) status = hg_chat_no_memory(err);
        if (completed && !json_equal(completed, tools))
            status = hg_chat_template_render(chat, template, messages, completed, extras, adds_prompt, arena, out, err);
        json_decref(completed);
    }
    return status == HG_INVALID ? hg_context(err, status, "the model's chat template") : status;
}

static hg_status cut_at_ending(hg_span *text, hg_error *err) {
    const size_t after = hg_span_after_last(*text, CUT_HERE);
    if (!after) return hg_fail(err, HG_INVALID, "the model's chat template leaves out the message to be continued");
    const bool is_trimmed = !hg_span_starts(hg_span_from(*text, after), hg_span_of(" "));
    text->bytes = after - strlen(CUT_HERE);
    if (is_trimmed) text->bytes = hg_span_skip_space_back(*text, text->bytes);
    return HG_OK;
}

static void find_thinking(const hg_think_format *format, const hg_chat_request *request, hg_span prompt,
                          hg_reply_rules *rules) {
    prompt.bytes = hg_span_skip_space_back(prompt, prompt.bytes);
    rules->starts_thinking = hg_span_ends(prompt, format->open);
    if (request->continues_final_message) {
        const json_t *last = json_array_get(request->messages, json_array_size(request->messages) - 1);
        const hg_span text = hg_string_span(json_object_get(last, "content"));
        rules->starts_thinking |= hg_span_after_last(text, format->open) > hg_span_after_last(text, format->close);
    }
    const bool is_past_it = request->continues_final_message || hg_span_ends(prompt, format->close);
    if (rules->starts_thinking || !is_past_it) rules->thinking = format;
}

hg_status hg_chat_render(const hg_chat *chat, const hg_chat_request *request, hg_arena *arena, hg_chat_prompt *out,
                         hg_error *err) {
    *out = (hg_chat_prompt){0};
    hg_chat_demands demands;
    HG_TRY(hg_demands_read(request, &demands, &out->refused_field, err));
    out->refused_field = "chat_template_kwargs";
    if (!json_is_null(request->chat_template_kwargs)) HG_TRY(check_extras(request->chat_template_kwargs, err));
    out->refused_field = "tools";
    const hg_chat_template *template = demands.tools ? &chat->with_tools : &chat->plain;
    if (demands.tools) HG_TRY(check_tools(template, err));
    out->refused_field = "messages";
    hg_messages messages = {.budget = arena->budget};
    const char *ending = request->continues_final_message ? CUT_HERE " " : "";
    hg_status status = hg_messages_adapt(template, request->messages, ending, &messages, err);
    if (status == HG_OK) status = render(chat, template, request, messages.list, demands.tools, arena, &out->text, err);
    hg_messages_fini(&messages);
    HG_TRY(status);
    if (request->continues_final_message) HG_TRY(cut_at_ending(&out->text, err));

    out->refused_field = NULL;
    hg_reply_rules *rules = hg_arena_array(arena, 1, sizeof *rules, err);
    if (!rules) return HG_NO_MEMORY;
    out->rules = rules;
    if (template->thinking) find_thinking(template->thinking, request, out->text, rules);
    if (demands.tools) rules->calls = template->calls;
    HG_TRY(hg_tools_list(demands.tools, arena, rules, err));
    return hg_demands_enforce(chat, template, &demands, arena, out, err);
}
