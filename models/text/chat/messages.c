/* OpenAI's messages, in the form that a template wants. Fields that we do not know are passed on, and null ones are
 * not. */
#include <ctype.h>

#include "models/text/chat/parts.h"

enum { SHORT_ID_BYTES = 9 };
enum { VALUE_BYTES = 256 }; /* the most that Jansson takes for a value, beside its text */

typedef struct {
    const hg_chat_template *template;
    hg_messages *out;
    hg_text text; /* the content of the message at hand */
    hg_error *err;
} adapter;

static hg_status charge(adapter *adapt, size_t value_count, size_t text_bytes) {
    HG_TRY(hg_memory_reserve(adapt->out->budget, value_count * VALUE_BYTES + text_bytes, adapt->err));
    adapt->out->charged_bytes += value_count * VALUE_BYTES + text_bytes;
    return HG_OK;
}

/* Takes `value`. */
static hg_status set(adapter *adapt, json_t *object, const char *key, json_t *value) {
    return json_object_set_new(object, key, value) == 0 ? HG_OK : hg_chat_no_memory(adapt->err);
}

static hg_status read_content(adapter *adapt, const json_t *content) {
    if (content && !json_is_string(content) && !json_is_array(content))
        return hg_fail(adapt->err, HG_INVALID, "\"content\" must be a string or an array of parts");
    hg_text_add(&adapt->text, hg_string_span(content).data, json_string_length(content));
    for (size_t i = 0; i < json_array_size(content); i++) {
        const json_t *part = json_array_get(content, i), *type = json_object_get(part, "type");
        const char *key = hg_string_is(type, "refusal") ? "refusal" : "text";
        const json_t *text = json_object_get(part, key);
        if (json_is_string(type) && !hg_string_is(type, key))
            return hg_fail(adapt->err, HG_UNSUPPORTED,
                           "content[%zu] is of type \"%.40s\", and the model takes only text", i,
                           json_string_value(type));
        if (!json_is_string(type) || !json_is_string(text))
            return hg_fail(adapt->err, HG_INVALID, "content[%zu] must have the strings \"type\" and \"%s\"", i, key);
        if (i) hg_text_add(&adapt->text, "\n", 1);
        hg_text_add(&adapt->text, json_string_value(text), json_string_length(text));
    }
    return hg_text_status(&adapt->text);
}

/* Mistral's templates take no id but nine letters and digits. */
static hg_status shorten_id(adapter *adapt, json_t *owner, const char *key) {
    const hg_span id = hg_string_span(json_object_get(owner, key));
    bool fits = id.bytes == SHORT_ID_BYTES;
    uint64_t hash = 0;
    for (size_t at = 0; at < id.bytes; at++) {
        fits &= isalnum((uint8_t)id.data[at]) != 0;
        hash = (hash ^ (uint8_t)id.data[at]) * UINT64_C(0x100000001b3);
    }
    if (fits || !adapt->template->wants_short_ids) return HG_OK;
    char letters[SHORT_ID_BYTES];
    for (size_t i = 0; i < sizeof letters; i++, hash /= 26) letters[i] = (char)('a' + hash % 26);
    return set(adapt, owner, key, json_stringn(letters, sizeof letters));
}

/* Arguments that are no JSON object stay a string: a model may have written them so. */
static json_t *adapt_arguments(const adapter *adapt, json_t *given) {
    if (!given || (json_is_string(given) && !json_string_length(given)))
        return adapt->template->wants_argument_text ? json_string("{}") : json_object();
    if (!json_is_string(given) || adapt->template->wants_argument_text) return json_incref(given);
    json_t *parsed = json_loadb(json_string_value(given), json_string_length(given), JSON_ALLOW_NUL, NULL);
    if (json_is_object(parsed)) return parsed;
    json_decref(parsed);
    return json_incref(given);
}

/* As the first of hg_call_formats has it. */
static hg_status write_call(adapter *adapt, const json_t *function) {
    json_t *call = json_pack("{s:O, s:O}", "name", json_object_get(function, "name"), "arguments",
                             json_object_get(function, "arguments"));
    const size_t bytes = call ? json_dumpb(call, NULL, 0, 0) : 0;
    hg_text_print(&adapt->text, "%s%s\n", adapt->text.bytes ? "\n" : "", hg_call_formats->open);
    char *end = hg_text_reserve(&adapt->text, bytes);
    const bool is_written = bytes && end && json_dumpb(call, end, bytes, 0) == bytes;
    json_decref(call);
    if (!is_written) return hg_chat_no_memory(adapt->err);
    adapt->text.bytes += bytes;
    hg_text_print(&adapt->text, "\n%s", hg_call_formats->close);
    return HG_OK;
}

static hg_status adapt_call(adapter *adapt, json_t *given, json_t *calls) {
    json_t *function = json_object_get(given, "function"), *arguments = hg_json_member(function, "arguments");
    if (!json_is_string(json_object_get(function, "name")))
        return hg_fail(adapt->err, HG_INVALID, "\"function\" must be an object with a \"name\"");
    if (arguments && !json_is_string(arguments) && !json_is_object(arguments))
        return hg_fail(adapt->err, HG_INVALID, "\"arguments\" must be a string of JSON");
    const hg_span text = hg_string_span(arguments);
    size_t value_count = 3 + json_object_size(given) + json_object_size(function);
    for (size_t at = 0; at < text.bytes; at++) value_count += strchr("[{,", text.data[at]) != NULL;
    HG_TRY(charge(adapt, value_count, text.bytes));
    json_t *call = json_copy(given);
    if (json_array_append_new(calls, call) != 0) return hg_chat_no_memory(adapt->err);
    HG_TRY(set(adapt, call, "function", function = json_copy(function)));
    HG_TRY(set(adapt, function, "arguments", adapt_arguments(adapt, arguments)));
    HG_TRY(shorten_id(adapt, call, "id"));
    return adapt->template->shows_calls ? HG_OK : write_call(adapt, function);
}

static hg_status adapt_calls(adapter *adapt, const json_t *given, json_t *message) {
    const json_t *list = hg_json_member(given, "tool_calls");
    if (hg_json_member(given, "function_call"))
        return hg_fail(adapt->err, HG_UNSUPPORTED, "\"function_call\" is not supported; use \"tool_calls\"");
    if (list && !json_is_array(list)) return hg_fail(adapt->err, HG_INVALID, "\"tool_calls\" must be an array");
    if (json_array_size(list) && !adapt->template->shows_calls && !adapt->template->calls)
        return hg_fail(adapt->err, HG_UNSUPPORTED, "the model's chat template has no place for \"tool_calls\"");
    json_t *calls = json_array();
    HG_TRY(set(adapt, message, "tool_calls", calls));
    for (size_t i = 0; i < json_array_size(list); i++) {
        const hg_status status = adapt_call(adapt, json_array_get(list, i), calls);
        if (status != HG_OK) return hg_context(adapt->err, status, "tool_calls[%zu]", i);
    }
    if (!json_array_size(list) || !adapt->template->shows_calls) json_object_del(message, "tool_calls");
    return HG_OK;
}

static hg_status adapt_role(adapter *adapt, json_t *message) {
    const hg_chat_template *template = adapt->template;
    const json_t *role = json_object_get(message, "role");
    const bool is_developer = hg_string_is(role, "developer"), is_tool = hg_string_is(role, "tool");
    const bool is_system = is_developer || hg_string_is(role, "system");
    if (!is_system && !is_tool && !hg_string_is(role, "user") && !hg_string_is(role, "assistant"))
        return hg_fail(adapt->err, HG_INVALID, "\"role\" must be system, developer, user, assistant or tool");
    if ((is_system && template->drops_system) || (is_tool && template->drops_results))
        return hg_fail(adapt->err, HG_UNSUPPORTED, "the model's chat template has no place for the role \"%s\"",
                       json_string_value(role));
    if (is_tool) return shorten_id(adapt, message, "tool_call_id");
    return is_developer && !template->knows_developer ? set(adapt, message, "role", json_string("system")) : HG_OK;
}

static hg_status adapt_message(adapter *adapt, json_t *given, const char *ending, json_t *message) {
    if (!json_is_object(given)) return hg_fail(adapt->err, HG_INVALID, "a message must be an object");
    HG_TRY(charge(adapt, 1 + json_object_size(given), 0));
    const char *key;
    json_t *value;
    json_object_foreach(given, key, value) {
        if (!json_is_null(value) || strcmp(key, "content") == 0) HG_TRY(set(adapt, message, key, json_incref(value)));
    }
    HG_TRY(adapt_role(adapt, message));
    const json_t *content = hg_json_member(given, "content");
    if (!content && !hg_string_is(json_object_get(given, "role"), "assistant"))
        return hg_fail(adapt->err, HG_INVALID, "\"content\" is missing");
    adapt->text.bytes = 0;
    HG_TRY(read_content(adapt, content));
    HG_TRY(adapt_calls(adapt, given, message));
    hg_text_add(&adapt->text, ending, strlen(ending));
    HG_TRY(hg_text_status(&adapt->text));
    const hg_span text = hg_text_span(&adapt->text);
    if (!content && !text.bytes && adapt->template->takes_null_content && json_object_get(message, "tool_calls"))
        return set(adapt, message, "content", json_null());
    HG_TRY(charge(adapt, 1, text.bytes));
    value = json_stringn_nocheck(text.data, text.bytes);
    return set(adapt, message, "content",
               adapt->template->wants_parts ? json_pack("[{s:s, s:o}]", "type", "text", "text", value) : value);
}

hg_status hg_messages_adapt(const hg_chat_template *template, const json_t *given, const char *ending, hg_messages *out,
                            hg_error *err) {
    const size_t count = json_array_size(given);
    if (!count) return hg_fail(err, HG_INVALID, "\"messages\" must be an array of one message or more");
    if (count > HG_MOST_MESSAGES) return hg_fail(err, HG_INVALID, "there are over %d messages", HG_MOST_MESSAGES);
    hg_arena scratch = {.budget = out->budget};
    adapter adapt = {template, out, {.arena = &scratch, .err = err}, err};
    out->list = json_array();
    hg_status status = HG_OK;
    for (size_t i = 0; i < count && status == HG_OK; i++) {
        json_t *message = json_object();
        status = json_array_append_new(out->list, message) != 0
                     ? hg_chat_no_memory(err)
                     : adapt_message(&adapt, json_array_get(given, i), i + 1 == count ? ending : "", message);
        if (status != HG_OK) hg_error_prefix(err, "messages[%zu]", i);
    }
    hg_arena_fini(&scratch);
    return status;
}

void hg_messages_fini(hg_messages *messages) {
    json_decref(messages->list);
    hg_memory_release(messages->budget, messages->charged_bytes);
}
