/* Bad input, limits, and memory that runs out. */
#include "tests/server/openai/scripted.h"

#define HELLO "'messages':[{'role':'user','content':'hi'}],"

typedef struct {
    const char *members, *param, *words;
} refusal;

static void expect_refusals(const char *route, const refusal *cases, size_t count) {
    for (size_t i = 0; i < count; i++) {
        const test_reply reply = scripted_post(route, "%s", cases[i].members);
        expect_refusal(reply, 400, cases[i].param, cases[i].words);
        assert_non_null(test_header(&reply, "X-Request-Id"));
        assert_int_equal(script.row_status, 400);
    }
}

/* ITEM,ITEM,... The next call replaces it, and a count of 0 frees it. */
static const char *repeated(const char *item, size_t count) {
    static char *text;
    free(text);
    char *end = text = count ? malloc(count * (strlen(item) + 1) + 1) : NULL;
    for (size_t i = 0; i < count; i++) end = stpcpy(stpcpy(end, i ? "," : ""), item);
    return text;
}

static void a_wrong_field_is_named(void **state) {
    (void)state;
    static const refusal cases[] = {
        {"'model':null,'prompt':'a'", "model", "is missing"},
        {"'model':7,'prompt':'a'", "model", "is 7: expected a string"},
        {"'model':'m\\u0000x','prompt':'a'", "model", "without NUL"},
        {"'model':'bert','prompt':'a'", "model", "its route is /v1/embeddings"},
        {"'model':'ears','prompt':'a'", "model", "its route is /v1/audio/transcriptions"},
        {"'max_tokens':1", "prompt", "is missing"},
        {"'prompt':[]", "prompt", "is an empty array"},
        {"'prompt':{}", "prompt", "is an object"},
        {"'prompt':[[1],[]]", "prompt[1]", "is an empty array"},
        {"'prompt':['a',1]", "prompt[1]", "is 1"},
        {"'prompt':[1,272]", "prompt", "\"prompt[1]\" is 272: expected a token id in the vocabulary, from 0 to 271"},
        {"'prompt':[[-1]]", "prompt[0]", "is -1"},
        {"'prompt':[4294967297]", "prompt", "is 4294967297"},
        {"'prompt':[1.5]", "prompt", "is 1.5"},
        {"'prompt':'a','max_tokens':-1", "max_tokens", "from 0"},
        {"'prompt':'a','max_tokens':1.5", "max_tokens", "an integer"},
        {"'prompt':'a','max_tokens':1e300", "max_tokens", "an integer"},
        {"'prompt':'a','max_tokens':2,'min_tokens':3", "min_tokens", "more than the 2"},
        {"'prompt':'a','temperature':'hot'", "temperature", "is \"hot\": expected a number from 0 to 2"},
        {"'prompt':'a','top_p':1.1", "top_p", "is 1.1:"},
        {"'prompt':'a','repetition_penalty':0", "repetition_penalty", "from 0.01"},
        {"'prompt':'a','n':0", "n", "from 1 to 128"},
        {"'prompt':'a','logprobs':true", "logprobs", "from 0 to 20"},
        {"'prompt':'a','stream':1", "stream", "true or false"},
        {"'prompt':'a','stream_options':{'x':1}", "stream_options.x", "not a field"},
        {"'prompt':'a','stop':''", "stop", "1 to 1024 bytes"},
        {"'prompt':'a','stop':[1]", "stop", "has 1"},
        {"'prompt':'a','logit_bias':{'272':1}", "logit_bias", "from 0 to 271"},
        {"'prompt':'a','logit_bias':{'':1}", "logit_bias", "from 0 to 271"},
        {"'prompt':'a','logit_bias':{'1':101}", "logit_bias", "from -100 to 100"},
        {"'prompt':'a','best_of':2", "best_of", "not supported"},
        {"'prompt':'a','suffix':'b'", "suffix", "not supported"},
        {"'prompt':'a','store':true", "store", "unless it is false"},
        {"'prompt':'a','typical_p':0.5", "typical_p", "not a field"},
    };
    expect_refusals("completions", cases, HG_COUNT(cases));
    expect_refusal(scripted_post("completions", "'model':'gpt'"), 404, "model", "the models served are: m, base, bert");
}

static void a_wrong_conversation_is_named(void **state) {
    (void)state;
    static const refusal chats[] = {
        {"'prompt':'a'", "messages", "is missing"},
        {"'messages':[]", "messages", "messages"},
        {"'messages':[{'role':'user','content':[{'type':'image_url','image_url':{'url':'x'}}]}]", "messages",
         "image_url"},
        {HELLO "'model':'base'", "model", "no chat template; its route is /v1/completions"},
        {HELLO "'top_logprobs':2", "top_logprobs", "unless \"logprobs\" is true"},
        {HELLO "'max_completion_tokens':1024", "max_completion_tokens", "maximum context length is 1024"},
        {HELLO "'tool_choice':'required'", "tool_choice", "tool"},
        {HELLO "'response_format':{'type':'yaml'}", "response_format", "response_format"},
        {HELLO "'response_format':{'type':'json_object'},'ignore_eos':true", "ignore_eos", "where the text ends"},
        {HELLO "'modalities':['text','audio']", "modalities", "not supported"},
        {HELLO "'reasoning_effort':'low'", "reasoning_effort", "chat_template_kwargs"},
        {HELLO "'functions':[{'name':'f'}]", "functions", "use \"tools\""},
        {HELLO "'continue_final_message':true,'add_generation_prompt':true", "add_generation_prompt", "expected false"},
    };
    expect_refusals("chat/completions", chats, HG_COUNT(chats));
    static const refusal responses[] = {
        {"'instructions':'a'", "input", "is missing"},
        {"'input':[]", "input", "at least one item"},
        {"'input':['a']", "input[0]", "expected an object"},
        {"'input':[{'content':'a'}]", "input[0].role", "is missing"},
        {"'input':[{'role':'tool','content':'a'}]", "input[0].role", "\"system\" or \"developer\""},
        {"'input':[{'type':'item_reference','id':'a'}]", "input[0].type", "expected \"message\""},
        {"'input':[{'role':'user','content':[{'type':'input_image'}]}]", "input[0].content[0].type", "input_text"},
        {"'input':[{'type':'function_call','name':'f','arguments':'{}'}]", "input[0].call_id", "is missing"},
        {"'input':'a','previous_response_id':'r'", "previous_response_id", "keeps no conversations"},
        {"'input':'a','background':true", "background", "not supported"},
        {"'input':'a','truncation':'auto'", "truncation", "not supported"},
        {"'input':'a','n':2", "n", "not supported"},
        {"'input':'a','reasoning':{'effort':'high'}", "reasoning.effort", "not supported"},
        {"'input':'a','tools':[{'type':'web_search'}]", "tools[0].type", "expected \"function\""},
        {"'input':'a','text':{'format':{'type':'json_schema','name':'n'}}", "text.format.schema", "is missing"},
        {"'input':'a','text':{'format':{'type':'json_schema','name':'n','schema':{'type':'colour'}}}", "text.format",
         "type"},
    };
    expect_refusals("responses", responses, HG_COUNT(responses));
}

static void broken_json_is_placed(void **state) {
    (void)state;
    static const refusal cases[] = {
        {"'prompt':'a\xff'", "prompt", "UTF8"},
        {"'prompt':'a\xc0\xaf','n':1", "prompt", "0xc0"},
        {"'prompt':'\\ud800','n':1", "prompt", "invalid Unicode"},
        {"'prompt':'a','n':1,'n':2", "n", "duplicate"},
        {"'prompt':'a','temperature':NaN", "temperature", "broken JSON at byte"},
        {"'prompt':'a','seed':99999999999999999999,'n':1", "seed", "too big"},
        {"'prompt':[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[", "prompt", "more than 32 deep"},
    };
    expect_refusals("completions", cases, HG_COUNT(cases));
    expect_refusal(scripted_send("POST /v1/completions", "", "", 0), 400, NULL, "broken JSON");
    expect_refusal(scripted_send("POST /v1/completions", "", "[]", 2), 400, NULL, "the body is an array");
    expect_refusal(scripted_send("POST /v1/completions", "Content-Encoding: gzip\r\n", "{}", 2), 400, NULL,
                   "Content-Encoding");
    static const char marked[] = "\xef\xbb\xbf{\"model\":\"m\",\r\n\"prompt\":\"a\"}\r\n";
    test_answer(scripted_send("POST /v1/completions", "", marked, strlen(marked)));
}

static void limits_are_stated(void **state) {
    (void)state;
    test_answer(scripted_post("completions", "'prompt':[%s],'max_tokens':0", repeated("1", 1024)));
    test_answer(scripted_post("completions", "'prompt':[%s],'max_tokens':24", repeated("1", 1000)));
    const test_reply reply = scripted_post("completions", "'prompt':[%s],'max_tokens':25", repeated("1", 1000));
    expect_refusal(reply, 400, "max_tokens", "is 1024 tokens, but the request needs 1025");
    expect_json(test_at(test_document(reply), "error.code"), "'context_length_exceeded'");
    expect_refusal(scripted_post("completions", "'prompt':[%s]", repeated("1", 1024)), 400, "prompt", "needs 1025");
    expect_refusal(scripted_post("completions", "'prompt':[%s]", repeated("1", 1025)), 400, "prompt",
                   "has 1025 tokens");
    expect_refusal(scripted_post("completions", "'prompt':'%02000d'", 0), 400, "prompt", "has 2000 tokens");
    expect_refusal(scripted_post("completions", "'prompt':'%s'", repeated("ab", 300000)), 400, "prompt",
                   "length is 1024");
    expect_refusal(scripted_post("responses", "'input':'%02000d'", 0), 400, "input", "length is 1024");
    expect_refusal(scripted_post("completions", "'prompt':'a','max_tokens':9223372036854775807"), 400, "max_tokens",
                   "1024");

    expect_refusal(scripted_post("completions", "'prompt':[%s]", repeated("'a'", 1025)), 400, "prompt",
                   "the limit is 1024");
    expect_refusal(scripted_post("completions", "'prompt':[%s],'n':128", repeated("'a'", 9)), 400, "n", "1152 choices");
    expect_refusal(scripted_post("completions", "'prompt':'a','stop':[%s]", repeated("'a'", 33)), 400, "stop",
                   "the limit is 32");
    expect_refusal(scripted_post("completions", "'prompt':'a','stop':'%01025d'", 0), 400, "stop", "1024 bytes");
    expect_refusal(
        scripted_post("completions", "'prompt':['%01000d','%01000d'],'n':128,'echo':true,'logprobs':20", 0, 0), 400,
        "echo", "5376000 entries");
    expect_refusal(scripted_post("completions", "'user':[%s]", repeated("0", 1 << 20)), 400, "user",
                   "1048576 JSON values");
    expect_refusal(scripted_post("completions", "'user':'%*d'", 16 << 20, 0), 413, NULL, "16777216 bytes");
    repeated("", 0);
}

static void other_paths_and_methods_are_refused_in_the_same_shape(void **state) {
    (void)state;
    expect_refusal(scripted_send("POST /v1/images/generations", "", "{}", 2), 404, NULL,
                   "no route POST /v1/images/generations");
    expect_refusal(scripted_send("GET /v1/responses/resp_1", "", "", 0), 404, NULL, "no route");
    const test_reply reply = scripted_send("GET /v1/completions", "", "", 0);
    expect_refusal(reply, 405, NULL, "takes POST");
    assert_string_equal(test_header(&reply, "Allow"), "POST");
}

/* With ever more memory to spare, a request is a 503 until it is whole. */
static void memory_may_run_out_anywhere(void **state) {
    (void)state;
    static const char *const cases[][3] = {
        {"completions", "'prompt':['abc','d'],'echo':true,'logprobs':5,'n':2,'stop':'zz','logit_bias':{'1':1}",
         "choices"},
        {"chat/completions", HELLO "'logprobs':true,'top_logprobs':5", "choices"},
        {"responses", "'input':'hi','top_logprobs':5,'text':{'format':{'type':'json_object'}}", "output.0.content"},
    };
    hg_memory_budget *budget = scripted_budget();
    script.text = "some words";
    for (size_t i = 0; i < HG_COUNT(cases); i++) {
        const json_t *whole = test_answer(scripted_post(cases[i][0], "%s", cases[i][1]));
        test_reply reply = {.status = 503};
        size_t spare_bytes = 0;
        for (; reply.status != 200; spare_bytes += 256 + spare_bytes / 50) {
            hg_error err;
            const size_t taken_bytes = budget->limit_bytes - hg_memory_used_bytes(budget) - spare_bytes;
            expect_ok(hg_memory_reserve(budget, taken_bytes, &err), &err);
            reply = scripted_post(cases[i][0], "%s", cases[i][1]);
            hg_memory_release(budget, taken_bytes);
            if (reply.status != 200) expect_refusal(reply, 503, NULL, "memory");
        }
        assert_true(spare_bytes > 4096);
        expect_same_json(test_at(test_answer(reply), cases[i][2]), test_at(whole, cases[i][2]));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCRIPTED_TEST(a_wrong_field_is_named),
        SCRIPTED_TEST(a_wrong_conversation_is_named),
        SCRIPTED_TEST(broken_json_is_placed),
        SCRIPTED_TEST(limits_are_stated),
        SCRIPTED_TEST(other_paths_and_methods_are_refused_in_the_same_shape),
        SCRIPTED_TEST(memory_may_run_out_anywhere),
    };
    return cmocka_run_group_tests(tests, scripted_start, scripted_stop);
}
