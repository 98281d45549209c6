/* Rendering a template, and learning its ways from trial conversations: what it leaves out, which form of a message it
 * takes, and how it writes a tool call. */
#include "models/text/chat/parts.h"

#define QUESTION "{\"role\": \"user\", \"content\": \"probe_question\"}"
#define CALL                                                                                                           \
    "{\"role\": \"assistant\", \"content\": null, \"tool_calls\": [{\"id\": \"probe_id\", \"type\": \"function\", "    \
    "\"function\": {\"name\": \"probe_tool\", \"arguments\": \"{\\\"key\\\": \\\"probe_value\\\"}\"}}]}"
#define RESULT "{\"role\": \"tool\", \"tool_call_id\": \"probe_id\", \"content\": \"probe_result\"}"
#define TOOLS                                                                                                          \
    "[{\"type\": \"function\", \"function\": {\"name\": \"probe_tool\", \"description\": \"Tries.\", \"parameters\": " \
    "{\"type\": \"object\", \"properties\": {\"key\": {\"type\": \"string\", \"description\": \"Any.\"}}, "            \
    "\"required\": [\"key\"]}}}]"

hg_status hg_chat_template_render(const hg_chat *chat, const hg_chat_template *template, const json_t *messages,
                                  const json_t *tools, const json_t *extras, bool adds_generation_prompt,
                                  hg_arena *arena, hg_span *out, hg_error *err) {
    json_t *variables = json_pack("{s:O, s:O?, s:n, s:b}", "messages", messages, "tools", tools, "documents",
                                  "add_generation_prompt", adds_generation_prompt);
    const bool is_whole = variables && json_object_update(variables, chat->special_tokens) == 0 &&
                          (!extras || json_object_update(variables, (json_t *)extras) == 0);
    const hg_status status =
        is_whole ? hg_jinja_render(template->jinja, variables, arena, out, err) : hg_chat_no_memory(err);
    json_decref(variables);
    return status;
}

typedef struct {
    const hg_chat *chat;
    hg_chat_template *template;
    json_t *tools;
    hg_arena arena;
    hg_error *err;
    bool lacks_memory;
} prober;

/* Empty if the template refuses. */
static hg_span try_out(prober *probe, const char *conversation, bool has_tools, bool adds_generation_prompt) {
    json_t *given = json_loads(conversation, 0, NULL);
    hg_messages messages = {.budget = probe->arena.budget};
    hg_span text;
    hg_error err;
    hg_status status = given ? hg_messages_adapt(probe->template, given, "", &messages, &err) : hg_chat_no_memory(&err);
    if (status == HG_OK)
        status = hg_chat_template_render(probe->chat, probe->template, messages.list, has_tools ? probe->tools : NULL,
                                         NULL, adds_generation_prompt, &probe->arena, &text, &err);
    json_decref(given);
    hg_messages_fini(&messages);
    if (status == HG_NO_MEMORY) *probe->err = err, probe->lacks_memory = true;
    return status == HG_OK ? text : hg_span_of("");
}

static bool is_probe_call(prober *probe, const hg_call_format *format, hg_span text) {
    const hg_tool tool = {"probe_tool", (const char *[]){"key", NULL}};
    hg_text calls = {.arena = &probe->arena, .err = probe->err};
    const hg_reply_rules rules = {.calls = format, .tools = &tool, .tool_count = 1};
    const bool is_read = hg_calls_read(&rules, text, &calls);
    probe->lacks_memory |= calls.has_failed;
    return is_read && strstr(((const hg_tool_call *)calls.data)->arguments, "\"probe_value\"");
}

/* The format that reads back the call which the template wrote in `turn`, given the `prompt` for that turn. */
static const hg_call_format *find_call_format(prober *probe, hg_span prompt, hg_span turn) {
    static const char leads[] = {
        [HG_CALLS_OBJECT] = '{', [HG_CALLS_LIST] = '[', [HG_CALLS_NAMED] = 'p', [HG_CALLS_XML] = '<'};
    size_t shared = 0;
    while (shared < prompt.bytes && shared < turn.bytes && prompt.data[shared] == turn.data[shared]) shared++;
    const hg_span before_value = hg_span_cut(turn, 0, hg_span_find(turn, "probe_value"));
    for (const hg_call_format *format = hg_call_formats; format->open; format++) {
        if (format->may_start_bare && is_probe_call(probe, format, hg_span_from(turn, shared))) return format;
        const size_t start = hg_span_after_last(before_value, format->open);
        const char *body = turn.data + start + strspn(turn.data + start, " \n");
        if (start && *body == leads[format->body] && is_probe_call(probe, format, hg_span_from(turn, start)))
            return format;
    }
    return NULL;
}

static hg_span try_call(prober *probe) {
    hg_chat_template *template = probe->template;
    for (int variant = 0; variant < 8; variant++) {
        template->takes_null_content = !(variant & 1);
        template->wants_short_ids = variant & 2;
        template->wants_argument_text = variant & 4;
        const hg_span text = try_out(probe, "[" QUESTION "," CALL "]", true, false);
        const hg_span turn = hg_span_from(text, hg_span_find(text, "probe_question"));
        const bool is_garbled =
            hg_span_has(turn, "{'key': ") || (template->takes_null_content && hg_span_has(turn, "None"));
        if (!hg_span_has(turn, "probe_value") || is_garbled) continue;
        if (!template->takes_null_content || try_out(probe, "[" QUESTION "," CALL "," RESULT "]", true, true).bytes)
            return text;
    }
    template->wants_short_ids = template->wants_argument_text = template->shows_calls = false;
    return hg_span_of("");
}

static void try_tools(prober *probe) {
    hg_chat_template *template = probe->template;
    const hg_span prompt = try_out(probe, "[" QUESTION "]", true, true);
    template->shows_tools = hg_span_has(prompt, "probe_tool");
    template->needs_tools = prompt.bytes && !try_out(probe, "[" QUESTION "]", false, true).bytes;
    template->shows_calls = true;
    const hg_span turn = try_call(probe);
    template->writes_call_ids = hg_span_has(turn, HG_MARKER_CALL_ID);
    if (template->shows_tools) template->calls = find_call_format(probe, prompt, turn);
    /* Some only ask for tagged calls, and expect to be given them back as text. */
    if (template->shows_tools && !template->shows_calls && hg_span_has(prompt, hg_call_formats->open))
        template->calls = hg_call_formats;
    const char *conversation = template->shows_calls ? "[" QUESTION "," CALL "," RESULT "]"
                                                     : "[" QUESTION ", {\"role\": \"assistant\"}," RESULT "]";
    const hg_span answered = try_out(probe, conversation, true, true);
    template->drops_results = answered.bytes && !hg_span_has(answered, "probe_result");
}

static void try_messages(prober *probe) {
    hg_chat_template *template = probe->template;
    if (!hg_span_has(try_out(probe, "[" QUESTION "]", false, true), "probe_question")) {
        template->wants_parts = true;
        const hg_span text = try_out(probe, "[" QUESTION "]", false, true);
        template->wants_parts = hg_span_has(text, "probe_question");
    }
    const hg_span text =
        try_out(probe, "[{\"role\": \"system\", \"content\": \"probe_rule\"}," QUESTION "]", false, true);
    template->drops_system = text.bytes && !hg_span_has(text, "probe_rule");
}

static const hg_think_format *find_think_format(const hg_tokenizer *tokenizer, hg_span source) {
    static const hg_think_format formats[] = {{"<think>", "</think>"}, {"[THINK]", "[/THINK]"}};
    for (size_t i = 0; i < HG_COUNT(formats); i++)
        if (hg_span_has(source, formats[i].open) || hg_span_has(source, formats[i].close) ||
            hg_tokenizer_find(tokenizer, hg_span_of(formats[i].close)) >= 0)
            return &formats[i];
    return NULL;
}

hg_status hg_chat_template_read(hg_chat *chat, hg_span source, hg_chat_template *out, hg_error *err) {
    *out = (hg_chat_template){.thinking = find_think_format(chat->tokenizer, source),
                              .knows_developer =
                                  hg_span_has(source, "'developer'") || hg_span_has(source, "\"developer\"")};
    HG_TRY(hg_jinja_parse(source, &chat->arena, &out->jinja, err));
    prober probe = {chat, out, json_loads(TOOLS, 0, NULL), {.budget = chat->arena.budget}, err, false};
    if (!probe.tools) return hg_chat_no_memory(err);
    try_messages(&probe);
    try_tools(&probe);
    json_decref(probe.tools);
    hg_arena_fini(&probe.arena);
    return probe.lacks_memory ? HG_NO_MEMORY : HG_OK;
}
