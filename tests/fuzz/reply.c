/* Any text as a model's reply, in each format. Its cuts change nothing, and without calls or thoughts nothing is lost.
 */
#include "models/text/chat/parts.h"
#include "tests/fuzz/require.h"

static hg_reply parse(const hg_reply_rules *rules, hg_span text, bool is_cut, hg_arena *arena, hg_error *err) {
    hg_reply reply;
    fuzz_require(hg_reply_init(&reply, &(hg_chat_prompt){.rules = rules}, arena, err) == HG_OK, err->text);
    for (size_t start = 0, end = is_cut ? 0 : text.bytes; start < text.bytes; start = end) {
        if (is_cut) hg_character_next(text, &end);
        const size_t bytes_before = reply.content.bytes;
        fuzz_require(hg_reply_push(&reply, hg_span_cut(text, start, end)) == HG_OK, err->text);
        fuzz_require(hg_span_check(hg_span_from(hg_text_span(&reply.content), bytes_before), err) == HG_OK,
                     "a piece is whole characters");
    }
    fuzz_require(hg_reply_finish(&reply) == HG_OK, err->text);
    return reply;
}

static void check(const hg_reply_rules *rules, hg_span text) {
    hg_arena arena = {0};
    hg_error err = {""};
    const hg_reply whole = parse(rules, text, false, &arena, &err), cut = parse(rules, text, true, &arena, &err);
    fuzz_require(hg_span_equal(hg_text_span(&whole.content), hg_text_span(&cut.content)) &&
                     hg_span_equal(hg_text_span(&whole.reasoning), hg_text_span(&cut.reasoning)) &&
                     whole.call_count == cut.call_count,
                 "cuts change nothing");
    for (size_t i = 0; i < whole.call_count; i++)
        fuzz_require(*whole.calls[i].arguments == '{' && strcmp(whole.calls[i].arguments, cut.calls[i].arguments) == 0,
                     "arguments are objects");
    if (!whole.call_count && !rules->starts_thinking && !hg_span_has(text, "<think>"))
        fuzz_require(hg_span_equal(hg_text_span(&whole.content), text), "nothing is lost");
    hg_arena_fini(&arena);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes) {
    const hg_span text = {(const char *)data, bytes};
    if (hg_span_check(text, &(hg_error){""}) != HG_OK) return 0;
    const hg_tool tool = {"f", (const char *[]){"s", NULL}};
    const hg_think_format thinking = {"<think>", "</think>"};
    for (const hg_call_format *format = hg_call_formats;; format++) {
        check(&(hg_reply_rules){bytes % 4 ? &thinking : NULL, bytes % 4 == 3, format->open ? format : NULL, &tool, 1},
              text);
        if (!format->open) return 0;
    }
}
