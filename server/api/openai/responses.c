/* POST /v1/responses, without state: each request brings the whole conversation. */
#include "server/api/openai/response_input.h"
#include "server/api/openai/response_output.h"
#include "server/api/openai/routes.h"

static void refuse_what_we_lack(hg_fields *body) {
    static const char stateless[] = "this server keeps no conversations, so send all of one as \"input\"";
    hg_field_forbid(body, "previous_response_id", NULL, stateless);
    hg_field_forbid(body, "conversation", NULL, stateless);
    hg_field_forbid(body, "prompt", NULL, stateless);
    hg_field_forbid(body, "background", "false", "this server keeps no responses");
    hg_field_forbid(body, "truncation", "\"disabled\"", "an input past the context is refused");
    hg_field_forbid(body, "n", "1", "a response is one answer");
    hg_fields reasoning = hg_field_object(body, "reasoning");
    hg_field_forbid(&reasoning, "effort", NULL, "give the template's own switch in \"chat_template_kwargs\"");
    hg_field_forbid(&reasoning, "summary", "\"auto\"", "the reasoning comes back whole");
    hg_fields_finish(&reasoning);
    hg_field(body, "max_tool_calls"); /* it counts built-in tools, and we have none */
}

/* What else can be included belongs to tools and to encrypted reasoning, so there is never any. */
static bool includes_logprobs(hg_fields *body) {
    const json_t *list = hg_field_typed(body, "include", JSON_ARRAY);
    bool is_included = false;
    for (size_t i = 0; i < json_array_size(list); i++) {
        const char *word = json_string_value(json_array_get(list, i));
        if (!word) hg_field_expected(body, "include", "an array of strings");
        is_included |= word && strcmp(word, "message.output_text.logprobs") == 0;
    }
    return is_included;
}

static int add_json(const char *json, size_t bytes, void *text) {
    hg_text_add(text, json, bytes);
    return 0;
}

static hg_status print_settings(hg_response *response, hg_fields *body) {
    static const struct {
        const char *name, *absent;
    } repeated[] = {{"instructions", "null"},
                    {"max_output_tokens", "null"},
                    {"metadata", "{}"},
                    {"parallel_tool_calls", "true"},
                    {"tool_choice", "\"auto\""},
                    {"tools", "[]"},
                    {"text", "{\"format\":{\"type\":\"text\"}}"}};
    const hg_generation *generation = &response->conversation.generation;
    const hg_sequence *sequence = &generation->settings.sequence;
    hg_text *text = &response->settings;
    *text = hg_openai_text(generation->call);
    for (size_t i = 0; i < HG_COUNT(repeated); i++) {
        const json_t *value = hg_field(body, repeated[i].name);
        hg_text_print(text, ",\"%s\":%s", repeated[i].name, value ? "" : repeated[i].absent);
        if (value && json_dump_callback(value, add_json, text, JSON_COMPACT | JSON_ENCODE_ANY) != 0)
            return hg_fail(text->err, HG_NO_MEMORY, "out of memory for the response");
    }
    hg_text_print(text, ",\"temperature\":%g,\"top_p\":%g,\"top_logprobs\":%d", sequence->sampling.temperature,
                  sequence->sampling.top_p, sequence->top_count);
    hg_text_print(text,
                  ",\"store\":false,\"background\":false,\"previous_response_id\":null,\"truncation\":\"disabled\"");
    return hg_text_status(text);
}

static hg_status read_request(hg_openai_call *call, hg_fields *body) {
    hg_response *response = call->state;
    response->conversation.generation = (hg_generation){.call = call, .listen = hg_response_listen};
    hg_generation_settings *settings = &response->conversation.generation.settings;
    refuse_what_we_lack(body);
    hg_openai_read_settings(call, body, (const char *[]){"max_output_tokens", NULL}, INT64_MAX, settings);
    settings->sequence.top_count = (int)hg_field_integer(body, "top_logprobs", 0, HG_MAX_TOP_LOGPROBS, 0);
    settings->sequence.wants_logprobs = includes_logprobs(body) || settings->sequence.top_count;

    json_t *chat = json_object();
    hg_response_translate(body, chat);
    const hg_chat_request request = {.messages = json_object_get(chat, "messages"),
                                     .tools = json_object_get(chat, "tools"),
                                     .tool_choice = json_object_get(chat, "tool_choice"),
                                     .response_format = json_object_get(chat, "response_format")};
    hg_status status =
        hg_conversation_begin(&response->conversation, body, request, (hg_conversation_names){"input", "text.format"});
    json_decref(chat);
    return status == HG_OK ? print_settings(response, body) : status;
}

void hg_openai_responses(hg_http_exchange *exchange) {
    static const hg_openai_route route = {"/v1/responses",     HG_SEQUENCES_DECODER,
                                          sizeof(hg_response), read_request,
                                          hg_response_write,   .write_failure = hg_response_write_failure};
    hg_openai_serve(exchange, &route);
}
