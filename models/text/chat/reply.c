/* Sorting a model's text into reasoning, content and calls. Text is passed on as soon as no marker can begin in it.
 * From the first call's marker on it is held to the end, when it is known which calls are sound. */
#include "models/text/chat/parts.h"

typedef enum { BEFORE_THOUGHT, IN_THOUGHT, BEFORE_ANSWER, IN_ANSWER, IN_CALLS, FINISHED } phase;

typedef struct hg_reply_parser {
    const hg_reply_rules *rules;
    phase phase;
    hg_text text, calls;
    size_t done;    /* the text before this is passed on or dropped */
    size_t scanned; /* from `done` to here is white space, which is dropped if a marker follows */
    bool has_thought;
} parser;

hg_status hg_reply_init(hg_reply *reply, const hg_chat_prompt *prompt, hg_arena *arena, hg_error *err) {
    const hg_text empty = {.arena = arena, .err = err};
    const hg_reply_rules *rules = prompt->rules;
    *reply = (hg_reply){.reasoning = empty, .content = empty, .parser = hg_arena_bytes(arena, sizeof(parser), err)};
    if (!reply->parser) return HG_NO_MEMORY;
    const phase first = rules->starts_thinking ? IN_THOUGHT : rules->thinking ? BEFORE_THOUGHT : BEFORE_ANSWER;
    *reply->parser = (parser){.rules = rules, .phase = first, .text = empty, .calls = empty};
    return HG_OK;
}

/* What follows the white space at `scanned`, which moves past it. */
static hg_span skip_blanks(parser *state) {
    while (state->scanned < state->text.bytes && hg_is_blank(state->text.data[state->scanned])) state->scanned++;
    return hg_span_from(hg_text_span(&state->text), state->scanned);
}

static bool may_become(hg_span text, hg_span marker) {
    return text.bytes < marker.bytes && hg_span_starts(marker, text);
}

static void pass_on(parser *state, size_t end, hg_text *out) {
    if (end > state->done) hg_text_add(out, state->text.data + state->done, end - state->done);
    state->done = state->scanned = end;
}

/* Passes text on up to the white space before `marker`, and says whether that is next, at `scanned`. */
static bool pass_until(parser *state, const char *marker, bool is_last, hg_text *out) {
    const hg_span sought = hg_span_of(marker);
    for (hg_span rest; (rest = skip_blanks(state)).bytes; pass_on(state, state->scanned + 1, out)) {
        if (hg_span_starts(rest, sought)) return true;
        if (!is_last && may_become(rest, sought)) break;
    }
    return false;
}

static void drop(parser *state, size_t bytes) { state->done = state->scanned += bytes; }

static void read_thought(hg_reply *reply, bool is_last) {
    parser *state = reply->parser;
    const hg_think_format *format = state->rules->thinking;
    if (state->phase == BEFORE_THOUGHT) {
        const hg_span rest = skip_blanks(state), open = hg_span_of(format->open);
        if (!is_last && may_become(rest, open)) return;
        state->phase = hg_span_starts(rest, open) ? IN_THOUGHT : BEFORE_ANSWER;
        if (state->phase == BEFORE_ANSWER) return;
        drop(state, open.bytes);
    }
    if (!reply->reasoning.bytes) skip_blanks(state), drop(state, 0);
    if (!pass_until(state, format->close, is_last, &reply->reasoning)) return;
    drop(state, strlen(format->close));
    state->has_thought = true;
    state->phase = BEFORE_ANSWER;
}

static void start_answer(parser *state) {
    const hg_span rest = skip_blanks(state);
    const hg_call_format *format = state->rules->calls;
    if (state->has_thought) drop(state, 0);
    if (!rest.bytes && (format || state->has_thought)) return;
    state->phase = format && format->may_start_bare && *rest.data == '{' ? IN_CALLS : IN_ANSWER;
}

static void read_calls(hg_reply *reply) {
    parser *state = reply->parser;
    const char *open = state->rules->calls->open;
    do {
        const hg_span rest = skip_blanks(state);
        const size_t marker_bytes = *rest.data == *open ? strlen(open) : 0;
        const size_t taken = hg_calls_read(state->rules, hg_span_from(rest, marker_bytes), &state->calls);
        if (!taken) {
            pass_on(state, state->scanned + marker_bytes, &reply->content);
            continue;
        }
        size_t end = state->scanned += marker_bytes + taken;
        while (hg_is_blank(state->text.data[end - 1])) end--;
        /* White space after a call stays only between two pieces of content. */
        state->done = skip_blanks(state).bytes && reply->content.bytes ? end : state->scanned;
    } while (pass_until(state, open, true, &reply->content));
    reply->calls = (const hg_tool_call *)state->calls.data;
    reply->call_count = state->calls.bytes / sizeof *reply->calls;
}

static hg_status advance(hg_reply *reply, bool is_last) {
    parser *state = reply->parser;
    const hg_call_format *format = state->rules->calls;
    if (state->phase <= IN_THOUGHT) read_thought(reply, is_last);
    if (state->phase == BEFORE_ANSWER) start_answer(state);
    if (state->phase == IN_ANSWER && !format) pass_on(state, state->text.bytes, &reply->content);
    if (state->phase == IN_ANSWER && format && pass_until(state, format->open, is_last, &reply->content))
        state->phase = IN_CALLS;
    if (state->phase == IN_CALLS && is_last) read_calls(reply);
    if (is_last && state->phase > IN_THOUGHT) pass_on(state, state->text.bytes, &reply->content);
    if (is_last) state->phase = FINISHED;
    const bool has_failed = state->text.has_failed || state->calls.has_failed || reply->content.has_failed;
    return has_failed ? HG_NO_MEMORY : hg_text_status(&reply->reasoning);
}

hg_status hg_reply_push(hg_reply *reply, hg_span text) {
    hg_text_add(&reply->parser->text, text.data, text.bytes);
    return advance(reply, false);
}

hg_status hg_reply_finish(hg_reply *reply) { return advance(reply, true); }
