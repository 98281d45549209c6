#include "server/api/openai/conversation.h"

#include "server/api/openai/logprobs.h"

static hg_status render(hg_conversation *conversation, const hg_chat_request *request, hg_conversation_names names) {
    hg_openai_call *call = conversation->generation.call;
    const hg_chat *chat = conversation->generation.chat = call->served->text->chat;
    if (!chat)
        return hg_openai_refuse(&call->fault, "model_not_supported", "model",
                                "model \"%s\" has no chat template; its route is /v1/completions", call->served->name);
    hg_status status = hg_chat_render(chat, request, &call->request.arena, &conversation->prompt, &call->fault.error);
    const char *field = status == HG_OK ? NULL : conversation->prompt.refused_field;
    if (!field || strcmp(field, "messages") == 0) field = names.messages;
    if (strcmp(field, "response_format") == 0) field = names.response_format;
    return hg_openai_blame(&call->fault, status, field);
}

hg_status hg_conversation_begin(hg_conversation *conversation, hg_fields *body, hg_chat_request request,
                                hg_conversation_names names) {
    hg_generation *generation = &conversation->generation;
    hg_openai_call *call = generation->call;
    request.chat_template_kwargs = hg_field_typed(body, "chat_template_kwargs", JSON_OBJECT);
    request.forbids_parallel_calls = !hg_field_bool(body, "parallel_tool_calls", true);
    request.continues_final_message = hg_field_bool(body, "continue_final_message", false);
    request.omits_generation_prompt = !hg_field_bool(body, "add_generation_prompt", !request.continues_final_message);
    if (request.continues_final_message && !request.omits_generation_prompt)
        hg_field_expected(body, "add_generation_prompt", "false, with \"continue_final_message\"");
    HG_TRY(hg_fields_finish(body));
    HG_TRY(render(conversation, &request, names));
    generation->settings.sequence.grammar = conversation->prompt.grammar;

    const hg_prompt_rules rules = {.max_tokens = call->cache_tokens, .omits_template = true};
    hg_prompt prompt;
    HG_TRY(hg_openai_encode(call, names.messages, conversation->prompt.text, (hg_span){0}, &rules, &prompt));
    HG_TRY(hg_generation_begin(generation, names.messages, &prompt, 1));
    conversation->turns = hg_openai_allocate(call, generation->choice_count, sizeof *conversation->turns);
    if (!conversation->turns) return HG_NO_MEMORY;
    for (size_t i = 0; i < generation->choice_count; i++) {
        generation->choices[i].decoder.is_continuation = request.continues_final_message;
        conversation->turns[i].logprobs = hg_openai_text(call);
        HG_TRY(hg_reply_init(&conversation->turns[i].reply, &conversation->prompt, &call->request.arena,
                             &call->fault.error));
    }
    return HG_OK;
}

hg_status hg_turn_advance(const hg_choice *choice, const hg_token_event *token, hg_span text) {
    hg_turn *turn = hg_turn_of(choice);
    const size_t reasoning_bytes = turn->reply.reasoning.bytes;
    if (text.bytes) HG_TRY(hg_reply_push(&turn->reply, text));
    if (!token) HG_TRY(hg_reply_finish(&turn->reply));
    if (turn->reply.reasoning.bytes > reasoning_bytes) turn->reasoning_tokens = choice->token_count;
    if (token && !token->is_end && choice->generation->settings.sequence.wants_logprobs)
        hg_logprobs_add_entry(&turn->logprobs, choice->decoder.tokenizer, token);
    return hg_text_status(&turn->logprobs);
}

void hg_print_unsent(hg_text *events, const char *before, const hg_text *text, size_t *sent_bytes) {
    hg_text_quote_bytes(events, before, text->data + *sent_bytes, text->bytes - *sent_bytes);
    *sent_bytes = text->bytes;
}

/* Nine letters and digits, since Mistral's templates take no other id back. They come from the request's own id. */
void hg_print_call_id(hg_text *text, const char *before, const hg_choice *choice, size_t call_index) {
    static const char symbols[] = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
    uint64_t bits = 0;
    for (const char *at = choice->generation->call->request.row.id; *at; at++)
        bits = (bits ^ (uint8_t)*at) * UINT64_C(0x100000001b3);
    bits += call_index * HG_OPENAI_MAX_N + choice->index;
    char id[10] = "";
    for (size_t i = 0; i + 1 < sizeof id; i++, bits /= strlen(symbols)) id[i] = symbols[bits % strlen(symbols)];
    hg_text_quote(text, before, id);
}
