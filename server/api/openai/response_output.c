#include "server/api/openai/response_output.h"

#include <inttypes.h>

#include "server/api/openai/logprobs.h"

/* The two kinds of item that hold one text. */
typedef struct {
    const char *type, *id_prefix, *own_members, *part_type;
    bool is_message;
} text_kind;

static const text_kind reasoning_kind = {"reasoning", "rs", "\"summary\":[]", "reasoning_text", false};
static const text_kind message_kind = {"message", "msg", "\"role\":\"assistant\"", "output_text", true};

static const hg_choice *choice_of(const hg_response *response) { return response->conversation.generation.choices; }
static const hg_openai_call *call_of(const hg_response *response) { return response->conversation.generation.call; }
static const hg_reply *reply_of(const hg_response *response) { return &response->conversation.turns->reply; }

static const hg_text *text_of(const hg_response *response, const text_kind *kind) {
    return kind->is_message ? &reply_of(response)->content : &reply_of(response)->reasoning;
}

static size_t index_of_text(const hg_response *response, const text_kind *kind) {
    return kind->is_message && reply_of(response)->reasoning.bytes;
}

static size_t index_of_call(const hg_response *response, size_t call_index) {
    return (reply_of(response)->reasoning.bytes > 0) + hg_reply_has_message(reply_of(response)) + call_index;
}

static void print_item_id(hg_text *text, const char *before, const hg_response *response, const char *prefix,
                          size_t index) {
    hg_text_print(text, "%s\"%s_%s_%zu\"", before, prefix, call_of(response)->request.row.id, index);
}

/* A text and, for a message, its logprobs. */
static void print_text(hg_text *text, const hg_response *response, const text_kind *kind, bool is_done) {
    const hg_text empty = {0}, *whole = is_done ? text_of(response, kind) : &empty;
    hg_text_quote_bytes(text, ",\"text\":", whole->data, whole->bytes);
    if (kind->is_message)
        hg_print_list(text, ",\"logprobs\":", is_done ? &response->conversation.turns->logprobs : &empty);
}

static void print_part(hg_text *text, const hg_response *response, const text_kind *kind, bool is_done) {
    hg_text_quote(text, "{\"type\":", kind->part_type);
    print_text(text, response, kind, is_done);
    hg_text_print(text, "%s}", kind->is_message ? ",\"annotations\":[]" : "");
}

static void print_text_item(hg_text *text, const hg_response *response, const text_kind *kind, bool is_done) {
    const hg_reply *reply = reply_of(response);
    const bool is_last = kind->is_message || !(reply->content.bytes || reply->call_count);
    const char *status = !is_done                                                  ? "in_progress"
                         : is_last && hg_choice_was_cut_short(choice_of(response)) ? "incomplete"
                                                                                   : "completed";
    print_item_id(text, "{\"id\":", response, kind->id_prefix, index_of_text(response, kind));
    hg_text_print(text, ",\"type\":\"%s\",\"status\":\"%s\",%s,\"content\":[", kind->type, status, kind->own_members);
    if (is_done) print_part(text, response, kind, true);
    hg_text_print(text, "]}");
}

static void print_call_item(hg_text *text, const hg_response *response, size_t call_index, bool is_done) {
    const hg_tool_call *call = &reply_of(response)->calls[call_index];
    print_item_id(text, "{\"id\":", response, "fc", index_of_call(response, call_index));
    hg_text_quote(text, ",\"type\":\"function_call\",\"status\":", is_done ? "completed" : "in_progress");
    hg_print_call_id(text, ",\"call_id\":", choice_of(response), call_index);
    hg_text_quote(text, ",\"name\":", call->name);
    hg_text_quote(text, ",\"arguments\":", is_done ? call->arguments : "");
    hg_text_print(text, "}");
}

/* Leaves the object open. */
static void print_response_start(hg_text *text, const hg_response *response, const char *status) {
    const hg_ledger_row *row = &call_of(response)->request.row;
    hg_text_print(text, "{\"id\":\"resp_%s\",\"object\":\"response\",\"created_at\":%" PRId64 ",\"status\":\"%s\"",
                  row->id, row->started_us / 1000000, status);
    hg_text_quote(text, ",\"model\":", call_of(response)->model_name);
    hg_text_add(text, response->settings.data, response->settings.bytes);
}

/* Leaves the object open. */
static void print_finished_response(hg_text *text, const hg_response *response, bool is_whole) {
    const hg_reply *reply = reply_of(response);
    const hg_ledger_row *row = &call_of(response)->request.row;
    print_response_start(text, response, is_whole ? "completed" : "incomplete");
    hg_text_print(text, ",\"error\":null,\"incomplete_details\":%s,\"output\":[",
                  is_whole ? "null" : "{\"reason\":\"max_output_tokens\"}");
    if (reply->reasoning.bytes) print_text_item(text, response, &reasoning_kind, true);
    if (reply->reasoning.bytes && hg_reply_has_message(reply)) hg_text_print(text, ",");
    if (hg_reply_has_message(reply)) print_text_item(text, response, &message_kind, true);
    for (size_t i = 0; i < reply->call_count; i++) {
        if (index_of_call(response, i)) hg_text_print(text, ",");
        print_call_item(text, response, i, true);
    }
    hg_text_print(text,
                  "],\"usage\":{\"input_tokens\":%" PRId64 ",\"output_tokens\":%" PRId64 ",\"total_tokens\":%" PRId64
                  ",\"input_tokens_details\":{\"cached_tokens\":%" PRId64 ",\"cache_write_tokens\":0}"
                  ",\"output_tokens_details\":{\"reasoning_tokens\":%zu}}",
                  row->tokens_in, row->tokens_out, row->tokens_in + row->tokens_out, row->tokens_cached,
                  response->conversation.turns->reasoning_tokens);
}

/* An event's type is its subject and what became of it. Its other members follow, and then `close_event`. */
static void print_event_start(hg_text *events, const char *subject, const char *news, size_t number) {
    const char *dot = *subject ? "." : "";
    hg_text_print(events, "event: response.%s%s%s\ndata: {\"type\":\"response.%s%s%s\",\"sequence_number\":%zu",
                  subject, dot, news, subject, dot, news, number);
}

static hg_text *open_event(hg_response *response, const char *subject, const char *news) {
    hg_text *events = &response->conversation.generation.events;
    print_event_start(events, subject, news, response->event_count++);
    return events;
}

static void close_event(hg_text *events) { hg_text_print(events, "}\n\n"); }

static hg_text *open_item_event(hg_response *response, size_t index, bool is_done) {
    hg_text *events = open_event(response, "output_item", is_done ? "done" : "added");
    hg_text_print(events, ",\"output_index\":%zu,\"item\":", index);
    return events;
}

static hg_text *open_inner_event(hg_response *response, const char *subject, const char *news, const char *id_prefix,
                                 size_t index) {
    hg_text *events = open_event(response, subject, news);
    print_item_id(events, ",\"item_id\":", response, id_prefix, index);
    hg_text_print(events, ",\"output_index\":%zu", index);
    return events;
}

static hg_text *open_part_event(hg_response *response, const char *subject, const char *news, const text_kind *kind) {
    hg_text *events = open_inner_event(response, subject, news, kind->id_prefix, index_of_text(response, kind));
    hg_text_print(events, ",\"content_index\":0");
    return events;
}

static void stream_start(hg_response *response, const char *news) {
    hg_text *events = open_event(response, "", news);
    hg_text_print(events, ",\"response\":");
    print_response_start(events, response, "in_progress");
    hg_text_print(events, ",\"error\":null,\"incomplete_details\":null,\"output\":[],\"usage\":null}");
    close_event(events);
}

static void stream_text_item(hg_response *response, const text_kind *kind, bool is_done) {
    hg_text *events = open_item_event(response, index_of_text(response, kind), is_done);
    print_text_item(events, response, kind, is_done);
    close_event(events);
}

static void stream_part(hg_response *response, const text_kind *kind, bool is_done) {
    hg_text *events = open_part_event(response, "content_part", is_done ? "done" : "added", kind);
    hg_text_print(events, ",\"part\":");
    print_part(events, response, kind, is_done);
    close_event(events);
}

static void begin_text(hg_response *response, const text_kind *kind) {
    stream_text_item(response, kind, false);
    stream_part(response, kind, false);
}

static void continue_text(hg_response *response, const text_kind *kind, size_t *sent_bytes) {
    if (text_of(response, kind)->bytes == *sent_bytes) return;
    if (!*sent_bytes) begin_text(response, kind);
    hg_text *events = open_part_event(response, kind->part_type, "delta", kind);
    hg_print_unsent(events, ",\"delta\":", text_of(response, kind), sent_bytes);
    if (kind->is_message) {
        const hg_text *all = &response->conversation.turns->logprobs;
        const size_t start =
            hg_min(response->sent_logprob_bytes + (response->sent_logprob_bytes > 0), all->bytes); /* past a comma */
        hg_print_list(events, ",\"logprobs\":",
                      &(hg_text){.data = all->bytes ? all->data + start : NULL, .bytes = all->bytes - start});
        response->sent_logprob_bytes = all->bytes;
    }
    close_event(events);
}

static void end_text(hg_response *response, const text_kind *kind) {
    if (!text_of(response, kind)->bytes) begin_text(response, kind);
    hg_text *events = open_part_event(response, kind->part_type, "done", kind);
    print_text(events, response, kind, true);
    close_event(events);
    stream_part(response, kind, true);
    stream_text_item(response, kind, true);
}

static void stream_call(hg_response *response, size_t call_index) {
    const hg_tool_call *call = &reply_of(response)->calls[call_index];
    const size_t index = index_of_call(response, call_index);
    hg_text *events = open_item_event(response, index, false);
    print_call_item(events, response, call_index, false);
    close_event(events);
    hg_text_quote(open_inner_event(response, "function_call_arguments", "delta", "fc", index),
                  ",\"delta\":", call->arguments);
    close_event(events);
    hg_text_quote(open_inner_event(response, "function_call_arguments", "done", "fc", index), ",\"name\":", call->name);
    hg_text_quote(events, ",\"arguments\":", call->arguments);
    close_event(events);
    print_call_item(open_item_event(response, index, true), response, call_index, true);
    close_event(events);
}

/* Calls wait for the end, since text may follow them, and belongs to the item before. */
static void stream_news(hg_response *response, bool is_last) {
    hg_turn *turn = response->conversation.turns;
    const hg_reply *reply = &turn->reply;
    if (!turn->has_begun) {
        turn->has_begun = true;
        stream_start(response, "created");
        stream_start(response, "in_progress");
    }
    continue_text(response, &reasoning_kind, &turn->sent_reasoning_bytes);
    if (reply->reasoning.bytes && !response->has_ended_reasoning && (is_last || reply->content.bytes)) {
        response->has_ended_reasoning = true;
        end_text(response, &reasoning_kind);
    }
    continue_text(response, &message_kind, &turn->sent_content_bytes);
    if (!is_last) return;
    if (hg_reply_has_message(reply)) end_text(response, &message_kind);
    for (size_t i = 0; i < reply->call_count; i++) stream_call(response, i);
}

hg_status hg_response_listen(hg_choice *choice, const hg_token_event *token, size_t offset, hg_span text) {
    (void)offset;
    hg_turn *turn = hg_turn_of(choice);
    HG_TRY(hg_turn_advance(choice, token, text));
    /* Only the message has logprobs. */
    if (turn->reasoning_tokens == choice->token_count && !turn->reply.content.bytes) turn->logprobs.bytes = 0;
    if (choice->generation->call->is_streamed) stream_news((hg_response *)choice->generation, !token);
    return HG_OK;
}

static void close_last_event(hg_text *events, const hg_openai_call *call) {
    hg_openai_print_energy(events, call);
    hg_text_print(events, "}");
    close_event(events);
}

void hg_response_write(hg_openai_call *call, hg_text *reply) {
    const hg_response *response = call->state;
    const bool is_whole = !hg_choice_was_cut_short(choice_of(response));
    if (call->is_streamed) {
        print_event_start(reply, "", is_whole ? "completed" : "incomplete", response->event_count);
        hg_text_print(reply, ",\"response\":");
    }
    print_finished_response(reply, response, is_whole);
    if (call->is_streamed)
        close_last_event(reply, call);
    else
        hg_text_print(reply, "}");
}

/* The first event has the error both as the API describes it, and as the official client needs it to raise. */
void hg_response_write_failure(hg_openai_call *call, hg_text *events) {
    const hg_response *response = call->state;
    const char *message = hg_openai_fault_message(&call->fault);
    hg_text_print(events, "event: error\ndata: {\"type\":\"error\",\"sequence_number\":%zu", response->event_count);
    hg_text_quote(events, ",\"code\":\"server_error\",\"param\":null,\"message\":", message);
    hg_text_print(events, ",");
    hg_openai_print_error(events, &call->fault);
    close_event(events);
    print_event_start(events, "", "failed", response->event_count + 1);
    hg_text_print(events, ",\"response\":");
    print_response_start(events, response, "failed");
    hg_text_quote(events, ",\"output\":[],\"error\":{\"code\":\"server_error\",\"message\":", message);
    hg_text_print(events, "}");
    close_last_event(events, call);
}
