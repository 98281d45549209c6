/* What the files of this folder share. */
#pragma once

#include "base/wire/json_file.h"
#include "models/text/chat/chat.h"
#include "models/text/jinja/jinja.h"
#include "models/text/tokenizer/characters.h"

enum { HG_MOST_MESSAGES = 32768, HG_MOST_TOOLS = 512 };

typedef enum {
    HG_CALLS_OBJECT, /* {"name": ..., "arguments": {...}} */
    HG_CALLS_LIST,   /* a JSON list of those */
    HG_CALLS_NAMED,  /* name[ARGS]{...} */
    HG_CALLS_XML,    /* <function=name><parameter=key>value</parameter></function> */
} hg_call_body;

/* How a family of models writes tool calls. No marker holds its own first byte again. */
typedef struct {
    const char *open, *close; /* the second may be "" */
    hg_call_body body;
    const char *arguments_key;
    bool may_start_bare; /* a reply that starts with a call needs no marker */
} hg_call_format;

/* It ends with a zeroed one. */
extern const hg_call_format hg_call_formats[];
#define HG_MARKER_ARGUMENTS "[ARGS]"
#define HG_MARKER_CALL_ID "[CALL_ID]"

typedef struct {
    const char *open, *close;
} hg_think_format;

/* A template, and what trial conversations showed of it. */
typedef struct {
    const hg_jinja *jinja;
    const hg_call_format *calls;     /* NULL if it hides tools, or we cannot read its calls */
    const hg_think_format *thinking; /* or NULL */
    bool needs_tools;                /* it fails without a list of them, if only an empty one */
    bool shows_tools, shows_calls, drops_system, drops_results;
    bool knows_developer, writes_call_ids;
    bool wants_parts, wants_argument_text, wants_short_ids, takes_null_content;
} hg_chat_template;

struct hg_chat {
    hg_arena arena;
    const hg_tokenizer *tokenizer;
    json_t *special_tokens;             /* the variables that name them */
    hg_chat_template plain, with_tools; /* often the same */
};

typedef struct {
    const char *name;
    const char *const *text_parameters; /* the names of those that are strings, and then NULL */
} hg_tool;

typedef struct hg_reply_rules {
    const hg_think_format *thinking; /* NULL if the reply cannot think */
    bool starts_thinking;
    const hg_call_format *calls; /* NULL if it cannot call */
    const hg_tool *tools;
    size_t tool_count;
} hg_reply_rules;

/* What a request asks of its reply. The values are the request's. */
typedef struct {
    const json_t *tools; /* NULL if none may be called */
    const json_t *chosen_tool;
    bool must_call, is_one_call, has_strict_tool;
    bool must_be_json;
    const json_t *schema;
} hg_chat_demands;

/* Parses the source, and tries it out. */
HG_MUST_CHECK hg_status hg_chat_template_read(hg_chat *chat, hg_span source, hg_chat_template *out, hg_error *err);
/* `tools` and `extras`, an object of further variables, may be NULL. */
HG_MUST_CHECK hg_status hg_chat_template_render(const hg_chat *chat, const hg_chat_template *template,
                                                const json_t *messages, const json_t *tools, const json_t *extras,
                                                bool adds_generation_prompt, hg_arena *arena, hg_span *out,
                                                hg_error *err);

/* Messages in the form that a template wants. Ready once `budget` is set and the rest is zero. */
typedef struct {
    hg_memory_budget *budget;
    json_t *list;
    size_t charged_bytes;
} hg_messages;

/* Checks OpenAI's messages, and adapts them. `ending` is added to the last one's text. Finalise after a failure too. */
HG_MUST_CHECK hg_status hg_messages_adapt(const hg_chat_template *template, const json_t *given, const char *ending,
                                          hg_messages *out, hg_error *err);
void hg_messages_fini(hg_messages *messages);

HG_MUST_CHECK hg_status hg_demands_read(const hg_chat_request *request, hg_chat_demands *out,
                                        const char **refused_field, hg_error *err);
HG_MUST_CHECK hg_status hg_tools_list(const json_t *tools, hg_arena *arena, hg_reply_rules *out, hg_error *err);
/* Sets the prompt's grammar, if the demands need one, or its refused field. */
HG_MUST_CHECK hg_status hg_demands_enforce(const hg_chat *chat, const hg_chat_template *template,
                                           const hg_chat_demands *demands, hg_arena *arena, hg_chat_prompt *prompt,
                                           hg_error *err);

/* Reads the calls at the start of `text`, which follows an opening marker, up to the end of any closing one. Adds them
 * to `calls`, of hg_tool_call, and returns the bytes taken. If they are malformed it adds none, and returns zero. */
size_t hg_calls_read(const hg_reply_rules *rules, hg_span text, hg_text *calls);

static inline bool hg_is_blank(char byte) { return byte == ' ' || byte == '\n' || byte == '\t' || byte == '\r'; }
static inline hg_span hg_string_span(const json_t *string) {
    return (hg_span){json_is_string(string) ? json_string_value(string) : "", json_string_length(string)};
}
static inline bool hg_string_is(const json_t *string, const char *text) {
    return hg_span_is(hg_string_span(string), text);
}
/* The offset of the first `sought`, or the span's length. */
static inline size_t hg_span_find(hg_span span, const char *sought) {
    const char *found = memmem(span.data, span.bytes, sought, strlen(sought));
    return found ? (size_t)(found - span.data) : span.bytes;
}
static inline bool hg_span_has(hg_span span, const char *sought) { return hg_span_find(span, sought) < span.bytes; }
static inline bool hg_span_ends(hg_span span, const char *end) {
    return span.bytes >= strlen(end) && hg_span_is(hg_span_from(span, span.bytes - strlen(end)), end);
}
/* The offset after the last `sought`, or zero. */
static inline size_t hg_span_after_last(hg_span span, const char *sought) {
    size_t after = 0;
    for (size_t at; (at = after + hg_span_find(hg_span_from(span, after), sought)) < span.bytes;)
        after = at + strlen(sought);
    return after;
}
static inline hg_status hg_chat_no_memory(hg_error *err) {
    return hg_fail(err, HG_NO_MEMORY, "out of memory for a conversation");
}
