#include "server/api/openai/envelope.h"

#include <inttypes.h>

static void print_start(hg_text *text, const hg_envelope *envelope, const hg_openai_call *call) {
    const hg_ledger_row *row = &call->request.row;
    hg_text_print(text, "%s{\"id\":\"%s%s\",\"object\":\"%s\",\"created\":%" PRId64, call->is_streamed ? "data: " : "",
                  envelope->id_prefix, row->id, call->is_streamed ? envelope->chunk_object : envelope->object,
                  row->started_us / 1000000);
    hg_text_quote(text, ",\"model\":", call->model_name);
    hg_text_print(text, ",\"choices\":[");
}

hg_text *hg_envelope_open_chunk(const hg_envelope *envelope, const hg_choice *choice) {
    hg_text *events = &choice->generation->events;
    print_start(events, envelope, choice->generation->call);
    hg_text_print(events, "{\"index\":%zu", choice->index);
    return events;
}

void hg_envelope_close_chunk(const hg_choice *choice) {
    hg_generation *generation = choice->generation;
    hg_text_print(&generation->events, "}]%s}\n\n", generation->settings.includes_usage ? ",\"usage\":null" : "");
}

void hg_envelope_finish_choice(const hg_envelope *envelope, const hg_choice *choice) {
    if (choice == choice->generation->last_finished && !choice->generation->settings.includes_usage) return;
    envelope->print_finish_chunk(hg_envelope_open_chunk(envelope, choice), choice);
    hg_envelope_close_chunk(choice);
}

static void print_choice(hg_text *text, const char *before, hg_choice_printer *print, const hg_choice *choice) {
    hg_text_print(text, "%s{\"index\":%zu", before, choice->index);
    print(text, choice);
    hg_text_print(text, "}");
}

static void print_usage(hg_text *text, const hg_ledger_row *row, size_t reasoning_tokens) {
    hg_text_print(text,
                  ",\"usage\":{\"prompt_tokens\":%" PRId64 ",\"completion_tokens\":%" PRId64
                  ",\"total_tokens\":%" PRId64 ",\"prompt_tokens_details\":{\"cached_tokens\":%" PRId64 "}"
                  ",\"completion_tokens_details\":{\"reasoning_tokens\":%zu}}",
                  row->tokens_in, row->tokens_out, row->tokens_in + row->tokens_out, row->tokens_cached,
                  reasoning_tokens);
}

void hg_envelope_write(const hg_envelope *envelope, const hg_generation *generation, size_t reasoning_tokens,
                       hg_text *reply) {
    const hg_openai_call *call = generation->call;
    const bool has_usage = !call->is_streamed || generation->settings.includes_usage;
    print_start(reply, envelope, call);
    for (size_t i = 0; i < generation->choice_count && !call->is_streamed; i++)
        print_choice(reply, i ? "," : "", envelope->print_whole, &generation->choices[i]);
    if (!has_usage) print_choice(reply, "", envelope->print_finish_chunk, generation->last_finished);
    hg_text_print(reply, "]");
    if (has_usage) print_usage(reply, &call->request.row, reasoning_tokens);
    if (call->is_streamed) hg_openai_print_energy(reply, call);
    hg_text_print(reply, "}%s", call->is_streamed ? "\n\ndata: [DONE]\n\n" : "");
}

void hg_envelope_write_failure(hg_openai_call *call, hg_text *events) {
    hg_text_print(events, "data: {");
    hg_openai_print_error(events, &call->fault);
    hg_openai_print_energy(events, call);
    hg_text_print(events, "}\n\ndata: [DONE]\n\n");
}
