/* Loading templates, adapting messages, and parsing replies. In the JSON here, ` stands for ". */
#include "models/text/chat/chat.h"
#include "models/text/tokenizer/characters.h"
#include "tests/models/allocation/failing.h"
#include "tests/models/text/grammar/walk.h"
#include "tests/scratch.h"

#define USER "{`role`: `user`, `content`: `hi`}"
#define ASKS "`messages`: [" USER "]"
#define TOOLS                                                                                                          \
    "`tools`: [{`type`: `function`, `function`: {`name`: `f`, `parameters`: {`properties`: {`a`: {`pattern`: "         \
    "`^x+$`}}}}}]"
#define CALLS                                                                                                          \
    "{`role`: `assistant`, `tool_calls`: [{`id`: `call_1`, `function`: {`name`: `f`, `arguments`: `{\\`a\\`:1}`}}]}"
#define RESULT "{`role`: `tool`, `tool_call_id`: `call_1`, `content`: `r`}"
#define EACH(body) "{% for m in messages %}" body "{% endfor %}"
#define PLAIN EACH("{{ m.role }}:{{ m.content }};")
#define TAGGED                                                                                                         \
    "{% for t in tools or [] %}{{ t.function.name + t.function.description }};{% endfor %}" EACH(                      \
        "{{ '>' + m.content }}{% for c in m.tool_calls %}<tool_call>{{ c.function | tojson }}</tool_call>{% endfor "   \
        "%}") "{{ tail }}"
#define CALL "<tool_call>\n{\"name\": \"f\", \"arguments\": {\"a\": \"</tool_call>\"}}\n</tool_call>"
#define CALLED "|f{\"a\": \"</tool_call>\"}"

typedef struct {
    void *folder;
    hg_tokenizer *tokenizer;
    hg_memory_budget budget;
    hg_chat *chat;
    hg_arena arena;
    hg_chat_prompt prompt;
    hg_error err;
} rig;

static int set_up(void **state) {
    rig *r = *state = calloc(1, sizeof *r);
    if (!r) return 1;
    r->budget.limit_bytes = 64 << 20;
    r->arena.budget = &r->budget;
    expect_ok(walk_tokenizer_create(NULL, &r->tokenizer, &r->err), &r->err);
    return scratch_create(&r->folder);
}

static void release(rig *r) {
    hg_arena_fini(&r->arena);
    hg_chat_destroy(r->chat);
    r->chat = NULL;
    assert_int_equal(hg_memory_used_bytes(&r->budget), 0);
}

static int tear_down(void **state) {
    rig *r = *state;
    release(r);
    hg_tokenizer_destroy(r->tokenizer);
    const int result = scratch_remove(&r->folder);
    free(r);
    return result;
}

static const char *quoted(char out[1024], const char *text) {
    assert_true(snprintf(out, 1024, "%s", text) < 1024);
    for (char *at = out; (at = strchr(at, '`'));) *at = '"';
    return out;
}

static hg_status load(rig *r, const char *file, const char *text) {
    release(r);
    scratch_write(r->folder, file, quoted((char[1024]){0}, text));
    return hg_chat_load(r->folder, r->tokenizer, &r->budget, &r->chat, &r->err);
}

static void use(rig *r, const char *template) { expect_ok(load(r, "chat_template.jinja", template), &r->err); }

static hg_status render(rig *r, const char *text) {
    json_t *body = json_loads(quoted((char[1024]){0}, text), 0, NULL);
    assert_non_null(body);
    const hg_chat_request request = {json_object_get(body, "messages"),
                                     json_object_get(body, "tools"),
                                     json_object_get(body, "tool_choice"),
                                     json_object_get(body, "response_format"),
                                     json_object_get(body, "chat_template_kwargs"),
                                     .continues_final_message = json_object_get(body, "continues")};
    const hg_status status = hg_chat_render(r->chat, &request, &r->arena, &r->prompt, &r->err);
    json_decref(body);
    return status;
}

static void expect_prompt(rig *r, const char *request, const char *wanted) {
    expect_ok(render(r, request), &r->err);
    assert_string_equal(hg_arena_text(&r->arena, r->prompt.text.data, r->prompt.text.bytes, &r->err), wanted);
}

static void templates_are_found_where_transformers_looks(void **state) {
    rig *r = *state;
    expect_ok(load(r, "tokenizer_config.json", "{`chat_template`: null, `bos_token`: {`content`: `B`}}"), &r->err);
    assert_null(r->chat);
    expect_ok(load(r, "chat_template.json", "{`chat_template`: `old {{ bos_token }}{{ eos_token }}`}"), &r->err);
    expect_prompt(r, "{" ASKS "}", "old B");
    expect_ok(load(r, "special_tokens_map.json", "{`eos_token`: `E`}"), &r->err);
    expect_prompt(r, "{" ASKS "}", "old BE");
    expect_ok(load(r, "tokenizer_config.json",
                   "{`chat_template`: [{`name`: `tool_use`, `template`: `" TAGGED
                   "`}, {`name`: `default`, `template`: `plain`}]}"),
              &r->err);
    expect_prompt(r, "{" ASKS "}", "plain");
    expect_prompt(r, "{" ASKS "," TOOLS "}", "f;>hi");
    expect_prompt(r, "{" ASKS "," TOOLS ", `tool_choice`: `none`}", "plain");
    use(r, "\xef\xbb\xbf{% if 1 %}\r\nown\r\n{% endif %}{{ word }}\r\n");
    expect_prompt(r, "{" ASKS ", `chat_template_kwargs`: {`word`: 1}}", "own\n1");
    expect_error(load(r, "chat_template.jinja", "\n{{ a | b }}"), HG_UNSUPPORTED, &r->err,
                 "chat_template.jinja: line 2: the filter \"b\"");
}

static void messages_take_the_form_that_the_template_wants(void **state) {
    rig *r = *state;
    const char *const round_trip = "{`messages`: [" USER "," CALLS "," RESULT "]," TOOLS "}";
    use(r, PLAIN);
    expect_prompt(r,
                  "{`messages`: [{`role`: `developer`, `content`: [{`type`: `text`, `text`: `a`}, {`type`: `text`, "
                  "`text`: `b`}]},"
                  "{`role`: `assistant`, `content`: null, `tool_calls`: null}]}",
                  "system:a\nb;assistant:;");
    use(r, EACH("{{ m.content[0].text }}"));
    expect_prompt(r, "{" ASKS "}", "hi");
    use(r, TAGGED);
    expect_prompt(r, round_trip, "f;>hi><tool_call>{\"name\": \"f\", \"arguments\": {\"a\": 1}}</tool_call>>r");
    use(r, "{{ tools[0].function.name }} in <tool_call>;" PLAIN);
    expect_prompt(r, round_trip,
                  "f in <tool_call>;user:hi;assistant:<tool_call>\n{\"name\": \"f\", \"arguments\": {\"a\": "
                  "1}}\n</tool_call>;tool:r;");
    use(r, "{{ tools[0].function.name }};" EACH(
               "{{ m.content or '' }}{% for c in m.tool_calls %}{{ raise_exception('id') if c.id | length != 9 }}"
               "[TOOL_CALLS]{{ c.function.name + '[ARGS]' + c.function.arguments }}{% endfor %}{{ m.tool_call_id == "
               "messages[1].tool_calls[0].id if m.role == 'tool' }}"));
    expect_prompt(r, round_trip, "f;hi[TOOL_CALLS]f[ARGS]{\"a\":1}rTrue");
    assert_true(hg_chat_is_marker(r->chat, hg_tokenizer_find(r->tokenizer, hg_span_of("[ARGS]"))));
    assert_false(hg_chat_is_marker(r->chat, hg_tokenizer_find(r->tokenizer, hg_span_of("</s>"))));
    const char *const continued = "{`messages`: [{`role`: `assistant`, `content`: `So `}], `continues`: true}";
    use(r, PLAIN);
    expect_prompt(r, continued, "assistant:So ");
    use(r, EACH("{{ m.content | trim }};"));
    expect_prompt(r, continued, "So");
}

static void what_would_be_dropped_or_is_malformed_is_refused(void **state) {
    rig *r = *state;
    static const char *const cases[][3] = {
        {"{`messages`: []}", "messages", "one message or more"},
        {"{`messages`: [" USER ", {`role`: `user`}]}", "messages", "messages[1]: \"content\""},
        {"{`messages`: [{`role`: `boss`, `content`: ``}]}", "messages", "\"role\""},
        {"{`messages`: [{`role`: `user`, `content`: [{`type`: `image_url`}]}]}", "messages", "image_url"},
        {"{`messages`: [{`role`: `system`, `content`: ``}]}", "messages", "no place for the role \"system\""},
        {"{`messages`: [" RESULT "]}", "messages", "no place for the role \"tool\""},
        {"{`messages`: [" CALLS "]}", "messages", "no place for \"tool_calls\""},
        {"{" ASKS "," TOOLS "}", "tools", "no place for tools"},
        {"{" ASKS ", `tools`: [{`type`: `function`, `function`: {`name`: `a b`}}]}", "tools", "tools[0]: \"name\""},
        {"{" ASKS ", `tool_choice`: `required`}", "tool_choice", "needs \"tools\""},
        {"{" ASKS "," TOOLS ", `tool_choice`: {`type`: `function`, `function`: {`name`: `g`}}}", "tool_choice",
         "\"g\""},
        {"{" ASKS ", `response_format`: {`type`: `json_schema`, `json_schema`: {`schema`: {`if`: {}}}}}",
         "response_format", "\"if\""},
        {"{" ASKS ", `chat_template_kwargs`: {`messages`: 1}}", "chat_template_kwargs", "\"messages\""},
    };
    use(r, EACH("{{ m.content if m.role == 'user' }}"));
    for (size_t i = 0; i < HG_COUNT(cases); i++) {
        const hg_status status = render(r, cases[i][0]);
        expect_error(status, status == HG_UNSUPPORTED ? status : HG_INVALID, &r->err, cases[i][2]);
        assert_string_equal(r->prompt.refused_field, cases[i][1]);
    }
}

/* As "reasoning|content|call|call". */
static hg_status parse(rig *r, hg_span text, size_t piece_bytes, hg_text *out) {
    hg_reply reply;
    HG_TRY(hg_reply_init(&reply, &r->prompt, &r->arena, &r->err));
    for (size_t at = 0; at < text.bytes; at += piece_bytes)
        HG_TRY(hg_reply_push(&reply, hg_span_cut(text, at, hg_min(at + piece_bytes, text.bytes))));
    HG_TRY(hg_reply_finish(&reply));
    *out = (hg_text){.arena = &r->arena, .err = &r->err};
    hg_text_print(out, "%.*s|%.*s", (int)reply.reasoning.bytes, hg_text_span(&reply.reasoning).data,
                  (int)reply.content.bytes, hg_text_span(&reply.content).data);
    for (size_t i = 0; i < reply.call_count; i++)
        hg_text_print(out, "|%s%s", reply.calls[i].name, reply.calls[i].arguments);
    return hg_text_status(out);
}

static void expect_reply(rig *r, const char *text, const char *wanted) {
    for (size_t piece_bytes = 1; piece_bytes <= strlen(text); piece_bytes++) {
        hg_text parsed;
        expect_ok(parse(r, hg_span_of(text), piece_bytes, &parsed), &r->err);
        assert_string_equal(parsed.data, wanted);
    }
}

static void a_reply_is_the_same_however_it_is_cut(void **state) {
    rig *r = *state;
    use(r, TAGGED);
    expect_ok(render(r, "{" ASKS "," TOOLS "}"), &r->err);
    expect_reply(r, " <thin <tool_ a \n", "| <thin <tool_ a \n");
    expect_reply(r, "\n<think>\n a </thin\n</think>\n\nb <think>", "a </thin|b <think>");
    expect_reply(r, "<think>cut short </th", "cut short </th|");
    expect_reply(r, "<think></think>So:\n" CALL "\n" CALL "\n", "|So:" CALLED CALLED);
    expect_reply(r, "a " CALL " b <tool_call>{\"name\": ", "|a b <tool_call>{\"name\": " CALLED);
    expect_reply(r, "<tool_call>{\"name\": \"f\"} x</tool_call>" CALL,
                 "|<tool_call>{\"name\": \"f\"} x</tool_call>" CALLED);
    expect_reply(r, "<tool_call>{\"arguments\": \"{\\\"n\\\": 123456789012345678901}\", \"name\": \"f\"}",
                 "||f{\"n\": 123456789012345678901}");
    expect_ok(render(r, "{" ASKS ", `chat_template_kwargs`: {`tail`: `<think>\\n`}}"), &r->err);
    expect_reply(r, "a\n</think> " CALL, "a|" CALL);
    expect_ok(render(r, "{" ASKS ", `chat_template_kwargs`: {`tail`: `<think></think>\\n`}}"), &r->err);
    expect_reply(r, "<think>a", "|<think>a");
}

static void text_is_passed_on_as_soon_as_it_is_certain(void **state) {
    rig *r = *state;
    use(r, TAGGED);
    expect_ok(render(r, "{" ASKS "," TOOLS "}"), &r->err);
    hg_reply reply;
    expect_ok(hg_reply_init(&reply, &r->prompt, &r->arena, &r->err), &r->err);
    expect_ok(hg_reply_push(&reply, hg_span_of("<think>ab")), &r->err);
    assert_int_equal(reply.reasoning.bytes, 2);
    expect_ok(hg_reply_push(&reply, hg_span_of("</think>c <to")), &r->err);
    assert_int_equal(reply.content.bytes, 1);
    expect_ok(hg_reply_push(&reply, hg_span_of("p")), &r->err);
    assert_int_equal(reply.content.bytes, 6);
}

static void any_allocation_may_fail(void **state) {
    rig *r = *state;
    use(r, TAGGED);
    hg_token_index *index;
    expect_ok(hg_token_index_create(r->tokenizer, NULL, &index, &r->err), &r->err);
    long nth = 1;
    for (bool has_failed = true; has_failed; nth++) {
        release(r);
        hg_text parsed;
        bool fits = false;
        fail_allocation(nth);
        hg_status status = hg_chat_load(r->folder, r->tokenizer, &r->budget, &r->chat, &r->err);
        if (status == HG_OK)
            status = render(r, "{`messages`: [" USER "," CALLS "]," TOOLS ", `tool_choice`: `required`}");
        if (status == HG_OK) status = parse(r, hg_span_of("a" CALL), 9, &parsed);
        const hg_span call = hg_span_of("<tool_call>{\"name\":\"f\",\"arguments\":{\"a\":\"x\"}}</tool_call>");
        if (status == HG_OK)
            status = walk_along(&(walker){r->tokenizer, index, r->prompt.grammar, 0}, call, &r->arena, &fits, &r->err);
        has_failed = stop_failing();
        if (status == HG_NO_MEMORY && has_failed) continue;
        expect_ok(status, &r->err);
        assert_string_equal(parsed.data, "|a" CALLED);
        assert_true(fits);
    }
    assert_true(nth > 100);
    hg_token_index_destroy(index);
}

#define rig_test(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        rig_test(templates_are_found_where_transformers_looks),
        rig_test(messages_take_the_form_that_the_template_wants),
        rig_test(what_would_be_dropped_or_is_malformed_is_refused),
        rig_test(a_reply_is_the_same_however_it_is_cut),
        rig_test(text_is_passed_on_as_soon_as_it_is_certain),
        rig_test(any_allocation_may_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
