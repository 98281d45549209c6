/* POST /v1/chat/completions */
#include "server/api/openai/conversation.h"
#include "server/api/openai/envelope.h"
#include "server/api/openai/logprobs.h"
#include "server/api/openai/routes.h"

static void print_logprobs(hg_text *text, const hg_choice *choice) {
    if (!choice->generation->settings.sequence.wants_logprobs) {
        hg_text_print(text, ",\"logprobs\":null");
        return;
    }
    hg_print_list(text, ",\"logprobs\":{\"refusal\":null,\"content\":", &hg_turn_of(choice)->logprobs);
    hg_text_print(text, "}");
}

static void print_finish(hg_text *text, const hg_choice *choice) {
    const char *reason = hg_turn_of(choice)->reply.call_count ? "tool_calls" : "stop";
    print_logprobs(text, choice);
    hg_text_quote(text, ",\"finish_reason\":", hg_choice_was_cut_short(choice) ? "length" : reason);
}

/* From the call `first` on, of which there is at least one. */
static void print_calls(hg_text *text, const char *before, const hg_choice *choice, size_t first) {
    const hg_reply *reply = &hg_turn_of(choice)->reply;
    hg_text_print(text, "%s\"tool_calls\":[", before);
    for (size_t i = first; i < reply->call_count; i++) {
        hg_print_call_id(text, i > first ? ",{\"id\":" : "{\"id\":", choice, i);
        if (choice->generation->call->is_streamed) hg_text_print(text, ",\"index\":%zu", i);
        hg_text_quote(text, ",\"type\":\"function\",\"function\":{\"name\":", reply->calls[i].name);
        hg_text_quote(text, ",\"arguments\":", reply->calls[i].arguments);
        hg_text_print(text, "}}");
    }
    hg_text_print(text, "]");
}

static void print_whole(hg_text *text, const hg_choice *choice) {
    const hg_reply *reply = &hg_turn_of(choice)->reply;
    hg_text_print(text, ",\"message\":{\"role\":\"assistant\",\"refusal\":null");
    if (hg_reply_has_message(reply))
        hg_text_quote_bytes(text, ",\"content\":", reply->content.data, reply->content.bytes);
    else
        hg_text_print(text, ",\"content\":null");
    if (reply->reasoning.bytes)
        hg_text_quote_bytes(text, ",\"reasoning_content\":", reply->reasoning.data, reply->reasoning.bytes);
    if (reply->call_count) print_calls(text, ",", choice, 0);
    hg_text_print(text, "}");
    print_finish(text, choice);
}

static void print_finish_chunk(hg_text *text, const hg_choice *choice) {
    hg_text_print(text, ",\"delta\":{}");
    print_finish(text, choice);
}

static const hg_envelope envelope = {"chatcmpl-", "chat.completion", "chat.completion.chunk", print_whole,
                                     print_finish_chunk};

/* It goes with the first text, and not before: clients time the first token by the first chunk. */
static void stream_role(const hg_choice *choice) {
    hg_turn *turn = hg_turn_of(choice);
    turn->has_begun = true;
    hg_text_print(hg_envelope_open_chunk(&envelope, choice),
                  ",\"delta\":{\"role\":\"assistant\",\"content\":%s},\"logprobs\":null,\"finish_reason\":null",
                  hg_reply_has_message(&turn->reply) ? "\"\"" : "null");
    hg_envelope_close_chunk(choice);
}

static void stream_news(const hg_choice *choice) {
    hg_turn *turn = hg_turn_of(choice);
    const hg_reply *reply = &turn->reply;
    const bool has_reasoning = reply->reasoning.bytes > turn->sent_reasoning_bytes;
    const bool has_text = reply->content.bytes > turn->sent_content_bytes;
    const bool has_calls = reply->call_count > turn->sent_call_count;
    if (!has_reasoning && !has_text && !has_calls) return;
    if (!turn->has_begun) stream_role(choice);
    hg_text *chunk = hg_envelope_open_chunk(&envelope, choice);
    hg_text_print(chunk, ",\"delta\":{");
    if (has_reasoning) hg_print_unsent(chunk, "\"reasoning_content\":", &reply->reasoning, &turn->sent_reasoning_bytes);
    if (has_text)
        hg_print_unsent(chunk, has_reasoning ? ",\"content\":" : "\"content\":", &reply->content,
                        &turn->sent_content_bytes);
    if (has_calls) print_calls(chunk, has_reasoning || has_text ? "," : "", choice, turn->sent_call_count);
    hg_text_print(chunk, "}");
    print_logprobs(chunk, choice);
    hg_text_print(chunk, ",\"finish_reason\":null");
    hg_envelope_close_chunk(choice);
    turn->sent_call_count = reply->call_count;
    turn->logprobs.bytes = 0;
}

static hg_status listen(hg_choice *choice, const hg_token_event *token, size_t offset, hg_span text) {
    (void)offset;
    HG_TRY(hg_turn_advance(choice, token, text));
    if (!choice->generation->call->is_streamed) return HG_OK;
    stream_news(choice);
    if (token) return HG_OK;
    if (!hg_turn_of(choice)->has_begun) stream_role(choice);
    hg_envelope_finish_choice(&envelope, choice);
    return HG_OK;
}

static void refuse_what_we_lack(hg_fields *body) {
    hg_field_forbid(body, "functions", "[]", "use \"tools\"");
    hg_field_forbid(body, "function_call", NULL, "use \"tool_choice\"");
    hg_field_forbid(body, "modalities", "[\"text\"]", "replies are text");
    hg_field_forbid(body, "audio", NULL, "replies are text");
    hg_field_forbid(body, "reasoning_effort", NULL, "give the template's own switch in \"chat_template_kwargs\"");
    hg_field_forbid(body, "verbosity", "\"medium\"", "ask for it in a message");
    hg_field_forbid(body, "web_search_options", NULL, "this server runs no tools");
}

static hg_status read_request(hg_openai_call *call, hg_fields *body) {
    hg_conversation *conversation = call->state;
    conversation->generation = (hg_generation){.call = call, .listen = listen};
    hg_generation_settings *settings = &conversation->generation.settings;
    hg_field_require(body, "messages");
    hg_openai_read_settings(call, body, (const char *[]){"max_completion_tokens", "max_tokens", NULL}, INT64_MAX,
                            settings);
    settings->sequence.wants_logprobs = hg_field_bool(body, "logprobs", false);
    settings->sequence.top_count = (int)hg_field_integer(body, "top_logprobs", 0, HG_MAX_TOP_LOGPROBS, 0);
    if (settings->sequence.top_count && !settings->sequence.wants_logprobs)
        hg_field_expected(body, "top_logprobs", "none, unless \"logprobs\" is true");
    hg_field(body, "prediction"); /* a hint, for speed */
    refuse_what_we_lack(body);
    const hg_chat_request request = {.messages = hg_field(body, "messages"),
                                     .tools = hg_field(body, "tools"),
                                     .tool_choice = hg_field(body, "tool_choice"),
                                     .response_format = hg_field(body, "response_format")};
    return hg_conversation_begin(conversation, body, request, (hg_conversation_names){"messages", "response_format"});
}

static void write_reply(hg_openai_call *call, hg_text *reply) {
    const hg_conversation *conversation = call->state;
    size_t reasoning_tokens = 0;
    for (size_t i = 0; i < conversation->generation.choice_count; i++)
        reasoning_tokens += conversation->turns[i].reasoning_tokens;
    hg_envelope_write(&envelope, &conversation->generation, reasoning_tokens, reply);
}

void hg_openai_chat_completions(hg_http_exchange *exchange) {
    static const hg_openai_route route = {
        "/v1/chat/completions", HG_SEQUENCES_DECODER, sizeof(hg_conversation),
        read_request,           write_reply,          .write_failure = hg_envelope_write_failure};
    hg_openai_serve(exchange, &route);
}
