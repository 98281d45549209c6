/* /v1/chat/completions */
#include "tests/server/openai/scripted.h"

#define CHAT(...) scripted_post("chat/completions", __VA_ARGS__)
#define HELLO "'messages':[{'role':'user','content':'hi'}]"
#define TOOLS "'tools':[{'type':'function','function':{'name':'f','parameters':{'type':'object'}}}]"
#define CALL(arguments) "<tool_call>\n{\"name\": \"f\", \"arguments\": " arguments "}\n</tool_call>"

static void expect_same_text(const json_t *deltas, const json_t *message, const char *name) {
    if (json_is_string(test_at(message, name)))
        expect_same_json(test_joined(deltas, name), test_at(message, name));
    else
        expect_json(test_each(deltas, name), "[]");
}

/* Gives the unstreamed choice, once the streamed one is found to be the same. */
static const json_t *chat_both_ways(const char *members) {
    const json_t *whole = test_at(test_answer(CHAT("%s", members)), "choices.0"), *message = test_at(whole, "message");
    const json_t *chunks = test_each(test_events(CHAT("'stream':true,%s", members)), "choices.0");
    const json_t *deltas = test_each(chunks, "delta");
    expect_json(test_at(deltas, "0.role"), "'assistant'");
    expect_json(test_each(deltas, "role"), "['assistant']");
    expect_same_text(deltas, message, "content");
    expect_same_text(deltas, message, "reasoning_content");
    expect_same_json(test_each(test_joined(deltas, "tool_calls"), "function"),
                     test_each(test_at(message, "tool_calls"), "function"));
    if (test_at(whole, "logprobs.content"))
        expect_same_json(test_joined(chunks, "logprobs.content"), test_at(whole, "logprobs.content"));
    assert_int_equal(json_array_size(test_each(chunks, "finish_reason")), 1);
    expect_same_json(test_at(chunks, "-1.finish_reason"), test_at(whole, "finish_reason"));
    return whole;
}

static void messages_go_through_the_template(void **state) {
    (void)state;
    script.text = "Hé" SAY_SPECIAL "!";
    expect_json(
        chat_both_ways(
            "'messages':[{'role':'system','content':'be'},{'role':'user','content':[{'type':'text','text':'hi'}]}]"),
        "{'index':0,'message':{'role':'assistant','content':'Hé!','refusal':null},'logprobs':null,'finish_reason':'"
        "stop'}");
    assert_string_equal(script.prompt,
                        "<|im_start|>system\nbe<|im_end|>\n<|im_start|>user\nhi<|im_end|>\n<|im_start|>assistant\n");
    assert_int_equal(script.sequence.prompt_count + script.sequence.max_tokens, 1024);
    assert_null(script.sequence.grammar);

    const json_t *answer =
        test_answer(CHAT(HELLO ",'n':2,'max_tokens':9,'max_completion_tokens':1,'modalities':['text']"));
    expect_json(test_at(answer, "object"), "'chat.completion'");
    expect_json(test_each(test_at(answer, "choices"), "message.content"), "['H','H']");
    expect_json(test_each(test_at(answer, "choices"), "finish_reason"), "['length','length']");
    expect_json(test_at(test_events(CHAT(HELLO ",'stream':true")), "0.object"), "'chat.completion.chunk'");

    test_answer(CHAT("'messages':[{'role':'assistant','content':'So'}],'continue_final_message':true"));
    assert_string_equal(script.prompt, "<|im_start|>assistant\nSo");
    test_answer(CHAT(HELLO ",'add_generation_prompt':false"));
    assert_string_equal(script.prompt, "<|im_start|>user\nhi<|im_end|>\n");
    test_answer(CHAT(HELLO ",'response_format':{'type':'json_object'}"));
    assert_non_null(script.sequence.grammar);
}

static void an_empty_answer_is_still_a_message(void **state) {
    (void)state;
    expect_json(test_at(chat_both_ways(HELLO), "message.content"), "''");
    script.text = "END";
    expect_json(test_at(chat_both_ways(HELLO ",'stop':'END'"), "message.content"), "''");
}

static void logprobs_have_their_bytes(void **state) {
    (void)state;
    script.text = "é";
    expect_json(test_at(chat_both_ways(HELLO ",'logprobs':true,'top_logprobs':1"), "logprobs.content"),
                "[{'token':'bytes:\\\\xc3','logprob':-0.5,'bytes':[195],'top_logprobs':[{'token':'A','logprob':-1.0,'"
                "bytes':[65]}]},"
                " {'token':'bytes:\\\\xa9','logprob':-0.5,'bytes':[169],'top_logprobs':[{'token':'A','logprob':-1.0,'"
                "bytes':[65]}]}]");
    expect_json(test_at(chat_both_ways(HELLO ",'logprobs':true"), "logprobs.content.0.top_logprobs"), "[]");
}

static void tool_calls_come_back_parsed(void **state) {
    (void)state;
    script.text = CALL("{\"a\": 1}") "\n" CALL("{}");
    const json_t *choice = chat_both_ways(HELLO "," TOOLS), *calls = test_at(choice, "message.tool_calls");
    expect_json(test_at(choice, "message.content"), "null");
    expect_json(test_at(choice, "finish_reason"), "'tool_calls'");
    expect_json(test_each(calls, "type"), "['function','function']");
    expect_json(test_each(calls, "function"),
                "[{'name':'f','arguments':'{\\'a\\': 1}'},{'name':'f','arguments':'{}'}]");
    assert_int_equal(strlen(test_string_at(calls, "0.id")), 9);
    assert_string_not_equal(test_string_at(calls, "0.id"), test_string_at(calls, "1.id"));
    const json_t *streamed =
        test_joined(test_events(CHAT(HELLO "," TOOLS ",'stream':true")), "choices.0.delta.tool_calls");
    expect_json(test_each(streamed, "index"), "[0,1]");
    assert_string_not_equal(test_string_at(calls, "0.id"), test_string_at(streamed, "0.id"));

    choice = chat_both_ways(HELLO "," TOOLS ",'max_tokens':20");
    expect_json(test_at(choice, "message.content"), "'<tool_call>\\n{\\'name\\':'");
    expect_json(test_at(choice, "finish_reason"), "'length'");
    assert_null(test_at(chat_both_ways(HELLO), "message.tool_calls"));
}

static void a_marker_may_be_a_special_token(void **state) {
    (void)state;
    script.text = "On it." SAY_SPECIAL "[{\"name\": \"f\", \"arguments\": {}}]";
    const json_t *message = test_at(chat_both_ways("'model':'marked'," HELLO "," TOOLS), "message");
    expect_json(test_at(message, "content"), "'On it.'");
    expect_json(test_each(test_at(message, "tool_calls"), "function"), "[{'name':'f','arguments':'{}'}]");
    const test_reply response =
        scripted_post("responses", "'model':'marked','input':'hi','tools':[{'type':'function','name':'f'}]");
    expect_json(test_each(test_at(test_answer(response), "output"), "type"), "['message','function_call']");
    const test_reply plain = scripted_post("completions", "'model':'marked','prompt':'hi','max_tokens':8");
    expect_json(test_at(test_answer(plain), "choices.0.text"), "'On it.['");
}

static void thinking_comes_back_apart(void **state) {
    (void)state;
    script.text = "<think>hmm</think>Yes";
    expect_json(test_at(chat_both_ways(HELLO), "message"),
                "{'role':'assistant','reasoning_content':'hmm','content':'Yes','refusal':null}");
    expect_json(test_at(test_answer(CHAT(HELLO)), "usage.completion_tokens_details.reasoning_tokens"), "10");
    expect_json(test_at(chat_both_ways(HELLO ",'max_tokens':9"), "message"),
                "{'role':'assistant','reasoning_content':'hm','content':null,'refusal':null}");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCRIPTED_TEST(messages_go_through_the_template), SCRIPTED_TEST(an_empty_answer_is_still_a_message),
        SCRIPTED_TEST(logprobs_have_their_bytes),        SCRIPTED_TEST(tool_calls_come_back_parsed),
        SCRIPTED_TEST(a_marker_may_be_a_special_token),  SCRIPTED_TEST(thinking_comes_back_apart),
    };
    return cmocka_run_group_tests(tests, scripted_start, scripted_stop);
}
