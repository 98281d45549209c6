/* /v1/responses */
#include "tests/server/openai/scripted.h"

#define RESPOND(...) scripted_post("responses", __VA_ARGS__)
#define TOOLS "'tools':[{'type':'function','name':'f','parameters':{'type':'object'}}]"
#define CALL "<tool_call>\n{\"name\": \"f\", \"arguments\": {}}\n</tool_call>"

static const json_t *without_ids(json_t *items) {
    for (size_t i = 0; i < json_array_size(items); i++) {
        assert_int_equal(json_object_del(json_array_get(items, i), "id"), 0);
        json_object_del(json_array_get(items, i), "call_id");
    }
    return items;
}

/* Gives the events, once they are found to build the unstreamed response. */
static const json_t *respond_both_ways(const char *members) {
    const json_t *events = test_events(RESPOND("'stream':true,%s", members));
    json_t *output = test_at(events, "-1.response.output");
    for (size_t i = 0; i < json_array_size(events); i++) {
        const json_t *event = json_array_get(events, i);
        const json_t *item = json_array_get(output, json_integer_value(test_at(event, "output_index")));
        assert_int_equal(json_integer_value(test_at(event, "sequence_number")), i);
        if (test_at(event, "item_id")) expect_same_json(test_at(event, "item_id"), test_at(item, "id"));
    }
    expect_same_json(test_each(test_those_with(events, "type", "'response.output_item.done'"), "item"), output);
    expect_same_json(test_joined(test_those_with(events, "type", "'response.output_text.delta'"), "delta"),
                     test_joined(test_those_with(output, "type", "'message'"), "content.0.text"));
    expect_same_json(without_ids(output), without_ids(test_at(test_answer(RESPOND("%s", members)), "output")));
    return events;
}

static void a_response_repeats_its_settings(void **state) {
    (void)state;
    script.text = "ok";
    json_t *response =
        test_answer(RESPOND("'input':'hi','instructions':'be','metadata':{'a':'b'},'top_p':0.9,'store':false"));
    assert_string_equal(script.prompt,
                        "<|im_start|>system\nbe<|im_end|>\n<|im_start|>user\nhi<|im_end|>\n<|im_start|>assistant\n");
    without_ids(test_at(response, "output"));
    assert_int_equal(json_object_del(response, "id") | json_object_del(response, "created_at"), 0);
    expect_json(
        response,
        "{'object':'response','status':'completed','model':'m','instructions':'be','max_output_tokens':null,"
        "'metadata':{'a':'b'},'parallel_tool_calls':true,'tool_choice':'auto','tools':[],'text':{'format':{'type':'"
        "text'}},"
        "'temperature':0.5,'top_p':0.9,'top_logprobs':0,'store':false,'background':false,'previous_response_id':null,"
        "'truncation':'disabled','error':null,'incomplete_details':null,'output':[{'type':'message','status':'"
        "completed',"
        "'role':'assistant','content':[{'type':'output_text','text':'ok','logprobs':[],'annotations':[]}]}],"
        "'usage':{'input_tokens':32,'output_tokens':3,'total_tokens':35,'output_tokens_details':{'reasoning_tokens':0},"
        "'input_tokens_details':{'cached_tokens':1,'cache_write_tokens':0}}}");
}

static void items_make_the_prompt_that_messages_do(void **state) {
    (void)state;
    test_answer(scripted_post(
        "chat/completions",
        "'tools':[{'type':'function','function':{'name':'f','parameters':{'type':'object'}}}],'messages':["
        "{'role':'developer','content':'be'},{'role':'user','content':'hi'},"
        "{'role':'assistant','reasoning_content':'hmm','content':'so','tool_calls':["
        "{'id':'1','type':'function','function':{'name':'f','arguments':'{}'}},"
        "{'id':'2','type':'function','function':{'name':'f','arguments':'{\\'a\\':1}'}}]},"
        "{'role':'tool','tool_call_id':'1','content':'x'},{'role':'tool','tool_call_id':'2','content':'y'},"
        "{'role':'assistant','content':'one'},{'role':'assistant','content':'two'}]"));
    const test_script chat = script;
    test_answer(RESPOND(TOOLS
                        ",'input':[{'role':'developer','content':'be'},"
                        "{'type':'message','role':'user','content':[{'type':'input_text','text':'hi'}]},"
                        "{'type':'reasoning','id':'r','summary':[],'content':[{'type':'reasoning_text','text':'hmm'}]},"
                        "{'type':'message','role':'assistant','status':'completed','content':[{'type':'output_text','"
                        "text':'so','annotations':[]}]},"
                        "{'type':'function_call','call_id':'1','name':'f','arguments':'{}'},"
                        "{'type':'function_call','call_id':'2','name':'f','arguments':'{\\'a\\':1}'},"
                        "{'type':'function_call_output','call_id':'1','output':'x'},"
                        "{'type':'function_call_output','call_id':'2','output':[{'type':'input_text','text':'y'}]},"
                        "{'role':'assistant','content':'one'},{'role':'assistant','content':'two'}]"));
    assert_string_equal(script.prompt, chat.prompt);
    assert_non_null(strstr(script.prompt, "<think>hmm</think>so<tool_call>"));
}

static void formats_and_tool_choices_bring_a_grammar(void **state) {
    (void)state;
    static const char *const cases[] = {
        "'text':{'format':{'type':'json_object'}}",
        "'text':{'format':{'type':'json_schema','name':'n','strict':true,'schema':{'type':'integer'}}}",
        TOOLS ",'tool_choice':'required'",
        TOOLS ",'tool_choice':{'type':'function','name':'f'}",
    };
    for (size_t i = 0; i < HG_COUNT(cases); i++) {
        test_answer(RESPOND("'input':'a',%s", cases[i]));
        assert_non_null(script.sequence.grammar);
    }
    test_answer(RESPOND("'input':'a','text':{'format':{'type':'text'}}"));
    assert_null(script.sequence.grammar);
}

static void events_build_each_item_in_turn(void **state) {
    (void)state;
    script.text = "<think>h</think>ok" CALL;
    const json_t *events = respond_both_ways("'input':'a','include':['message.output_text.logprobs']," TOOLS);
    expect_json(
        test_each(events, "type"),
        "['response.created','response.in_progress','response.output_item.added','response.content_part.added',"
        "'response.reasoning_text.delta','response.reasoning_text.done','response.content_part.done',"
        "'response.output_item.done','response.output_item.added','response.content_part.added',"
        "'response.output_text.delta','response.output_text.delta','response.output_text.done',"
        "'response.content_part.done','response.output_item.done','response.output_item.added',"
        "'response.function_call_arguments.delta','response.function_call_arguments.done','response.output_item.done',"
        "'response.completed']");
    expect_json(
        test_at(events, "-1.response.output.0"),
        "{'type':'reasoning','status':'completed','summary':[],'content':[{'type':'reasoning_text','text':'h'}]}");
    expect_json(test_at(events, "-1.response.output.2"),
                "{'type':'function_call','status':'completed','name':'f','arguments':'{}'}");
    expect_json(test_each(test_at(events, "11.logprobs"), "token"), "['k']");
    expect_json(test_at(events, "-1.response.helmgemm.energy_joules"), "1.5");

    script.text = CALL;
    expect_json(test_each(test_at(respond_both_ways("'input':'a'," TOOLS), "-1.response.output"), "type"),
                "['function_call']");
    script.text = "";
    expect_json(test_at(respond_both_ways("'input':'a'"), "-1.response.output.0.content.0.text"), "''");
}

static void a_response_may_be_incomplete_or_fail(void **state) {
    (void)state;
    script.text = "abc";
    const json_t *last = test_at(respond_both_ways("'input':'a','max_output_tokens':2"), "-1");
    expect_json(test_at(last, "type"), "'response.incomplete'");
    expect_json(test_at(last, "response.incomplete_details"), "{'reason':'max_output_tokens'}");
    expect_json(test_at(last, "response.output.0.status"), "'incomplete'");

    script.failure = HG_DEVICE;
    expect_refusal(RESPOND("'input':'a','stream':true"), 500, NULL, "the device failed");
    script.fails_after = 1;
    const json_t *events = test_events(RESPOND("'input':'a','stream':true"));
    expect_json(test_at(events, "-2.error.message"), "'the device failed'");
    expect_json(test_at(events, "-1.response.status"), "'failed'");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCRIPTED_TEST(a_response_repeats_its_settings),          SCRIPTED_TEST(items_make_the_prompt_that_messages_do),
        SCRIPTED_TEST(formats_and_tool_choices_bring_a_grammar), SCRIPTED_TEST(events_build_each_item_in_turn),
        SCRIPTED_TEST(a_response_may_be_incomplete_or_fail),
    };
    return cmocka_run_group_tests(tests, scripted_start, scripted_stop);
}
