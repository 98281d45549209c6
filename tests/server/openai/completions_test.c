/* /v1/completions and /v1/models, and what all routes that generate share. */
#include "tests/server/openai/scripted.h"

#define COMPLETE(...) scripted_post("completions", __VA_ARGS__)

/* Gives the unstreamed choice, once the streamed one is found to be the same. */
static const json_t *complete_both_ways(const char *members) {
    const json_t *whole = test_at(test_answer(COMPLETE("%s", members)), "choices.0");
    const json_t *chunks = test_each(test_events(COMPLETE("'stream':true,%s", members)), "choices.0");
    expect_same_json(test_joined(chunks, "text"), test_at(whole, "text"));
    assert_int_equal(json_array_size(test_each(chunks, "finish_reason")), 1);
    expect_same_json(test_at(chunks, "-1.finish_reason"), test_at(whole, "finish_reason"));
    const char *name;
    const json_t *column;
    json_object_foreach(test_at(whole, "logprobs"), name, column)
        expect_same_json(test_joined(test_each(chunks, "logprobs"), name), column);
    return whole;
}

static void a_completion_has_its_choices_usage_and_headers(void **state) {
    (void)state;
    script.text = "hi";
    const test_reply reply = COMPLETE("'prompt':['x','yz'],'n':2");
    const json_t *answer = test_answer(reply);
    expect_json(test_at(answer, "object"), "'text_completion'");
    expect_json(test_at(answer, "model"), "'m'");
    expect_json(test_each(test_at(answer, "choices"), "index"), "[0,1,2,3]");
    expect_json(test_at(answer, "choices.3"), "{'index':3,'text':'hi','logprobs':null,'finish_reason':'stop'}");
    expect_json(test_at(answer, "usage"),
                "{'prompt_tokens':3,'completion_tokens':12,'total_tokens':15,"
                "'prompt_tokens_details':{'cached_tokens':1},'completion_tokens_details':{'reasoning_tokens':0}}");
    assert_string_equal(test_string_at(answer, "id") + strlen("cmpl-"), test_header(&reply, "X-Request-Id"));
    assert_string_equal(test_header(&reply, "Helmgemm-Energy-Joules"), "1.500000");
}

static void a_prompt_takes_four_forms(void **state) {
    (void)state;
    static const char *const forms[] = {"'ab'", "['x','ab']", "[97,98]", "[[120],[97,98]]"};
    for (size_t i = 0; i < HG_COUNT(forms); i++) {
        assert_int_equal(json_array_size(test_at(test_answer(COMPLETE("'prompt':%s", forms[i])), "choices")),
                         1 + i % 2);
        assert_string_equal(script.prompt, "ab");
    }
    expect_json(test_at(complete_both_ways("'prompt':'','echo':true"), "text"), "''");
    assert_string_equal(script.prompt, "<|endoftext|>");
}

static void settings_reach_the_sampler_over_the_models_defaults(void **state) {
    (void)state;
    const hg_sampling *sampling = &script.sequence.sampling;
    test_answer(COMPLETE("'prompt':'a','temperature':null,'seed':null,'logprobs':null,'suffix':null,'novelty':null"));
    assert_true(sampling->temperature == 0.5F && sampling->top_k == 7 && sampling->top_p == 1);
    assert_int_equal(script.sequence.max_tokens, 16);
    const uint64_t drawn_seed = sampling->seed;
    test_answer(COMPLETE("'prompt':'a','user':'u','metadata':{'a':'b'},'store':false,'best_of':1,'suffix':''"));
    assert_true(sampling->seed != drawn_seed);

    test_answer(
        COMPLETE("'prompt':['a','b'],'temperature':2,'top_p':0.25,'top_k':-1,'min_p':0.125,'seed':-5,'max_tokens':9.0,"
                 "'repetition_penalty':1.5,'frequency_penalty':-2,'presence_penalty':0.75,'logit_bias':{'271':-100},"
                 "'min_tokens':3,'ignore_eos':true"));
    assert_true(sampling->temperature == 2 && sampling->top_p == 0.25F && sampling->top_k == 0 &&
                sampling->min_p == 0.125F);
    assert_true(sampling->repetition_penalty == 1.5F && sampling->frequency_penalty == -2 &&
                sampling->presence_penalty == 0.75F);
    assert_true(sampling->seed == (uint64_t)-5 && script.first_bias.id == 271 && script.first_bias.value == -100);
    assert_true(script.sequence.max_tokens == 9 && script.sequence.min_tokens == 3 && script.sequence.ignores_end);

    test_answer(COMPLETE("'prompt':'%01020d'", 0));
    assert_int_equal(script.sequence.max_tokens, 4);
}

static void stops_are_cut_across_tokens(void **state) {
    (void)state;
    static const char *const cases[][4] = {
        {"one STOP two", "'stop':'STOP'", "'one '", "'stop'"},
        {"STSTOSTOP", "'stop':['STOP']", "'STSTO'", "'stop'"},
        {"abcd", "'stop':['abcd','bc']", "'a'", "'stop'"},
        {"abc", "'stop':['c','abc']", "''", "'stop'"},
        {"one STO", "'stop':'STOP'", "'one STO'", "'stop'"},
        {"one STOP", "'stop':'STOP','max_tokens':7", "'one STO'", "'length'"},
        {"one STOP", "'stop':'STOP','max_tokens':8", "'one '", "'stop'"},
        {"a€b₭c", "'stop':'₭'", "'a€b'", "'stop'"},
        {"a.b.c.d", "'stop':'.','min_tokens':4", "'a.b'", "'stop'"},
        {"a" SAY_SPECIAL "b", "'stop':[]", "'ab'", "'stop'"},
        {"aST" SAY_SPECIAL "b", "'stop':['STOP','<|im_start|>']", "'aST'", "'stop'"},
        {"a" SAY_SPECIAL "b" SAY_SPECIAL "c", "'stop':'<|im_start|>','min_tokens':3", "'ab'", "'stop'"},
        {"a" SAY_SPECIAL "b", "'stop':'|'", "'ab'", "'stop'"},
        {"bc", "'stop':'xb','echo':true", "'xbc'", "'stop'"},
    };
    for (size_t i = 0; i < HG_COUNT(cases); i++) {
        char members[128];
        snprintf(members, sizeof members, "'prompt':'x',%s", cases[i][1]);
        script.text = cases[i][0];
        const json_t *choice = complete_both_ways(members);
        expect_json(test_at(choice, "text"), cases[i][2]);
        expect_json(test_at(choice, "finish_reason"), cases[i][3]);
    }
}

static void no_reply_holds_half_a_character(void **state) {
    (void)state;
    script.text = "é€\xff\"\n";
    expect_json(test_at(complete_both_ways("'prompt':'x'"), "text"), "'é€\\ufffd\\'\\n'");
    expect_json(test_each(test_events(COMPLETE("'prompt':'x','stream':true,'max_tokens':5")), "choices.0.text"),
                "['é','€','']");
    const json_t *cut = complete_both_ways("'prompt':'x','max_tokens':4,'logprobs':0");
    expect_json(test_at(cut, "text"), "'é\\ufffd'");
    expect_json(test_at(cut, "logprobs.tokens"), "['bytes:\\\\xc3','bytes:\\\\xa9','bytes:\\\\xe2','bytes:\\\\x82']");
    expect_json(test_at(cut, "logprobs.text_offset"), "[0,0,1,1]");
    script.text = "\xac!";
    expect_json(test_at(complete_both_ways("'prompt':[0,271],'echo':true"), "text"), "'\\u0000€!'");
}

static void an_echo_scores_the_prompt(void **state) {
    (void)state;
    script.text = "A";
    expect_json(
        complete_both_ways("'prompt':'é<|im_start|>b','echo':true,'logprobs':2"),
        "{'index':0,'text':'é<|im_start|>bA','finish_reason':'stop','logprobs':{"
        "'tokens':['é','<|im_start|>','b','A','<|im_end|>'],'token_logprobs':[null,-0.5,-0.5,-0.5,-0.5],"
        "'top_logprobs':[null,{'A':-1.0,'B':-2.0,'<|im_start|>':-0.5},{'A':-1.0,'B':-2.0,'b':-0.5},{'A':-1.0,'B':-2.0},"
        "{'A':-1.0,'B':-2.0,'<|im_end|>':-0.5}],'text_offset':[0,1,13,14,15]}}");
    expect_json(complete_both_ways("'prompt':[97],'echo':true,'logprobs':0,'max_tokens':0"),
                "{'index':0,'text':'a','finish_reason':'length','logprobs':{'tokens':['a'],'token_logprobs':[null],"
                "'top_logprobs':[null],'text_offset':[0]}}");
    expect_json(test_each(test_at(test_answer(COMPLETE("'prompt':['p','q'],'n':2,'echo':true")), "choices"), "text"),
                "['pA','pA','qA','qA']");
}

static void a_streams_last_event_has_the_energy(void **state) {
    (void)state;
    script.text = "ab";
    const test_reply reply = COMPLETE("'prompt':'x','stream':true,'n':2");
    const json_t *events = test_events(reply);
    assert_non_null(test_header(&reply, "X-Request-Id"));
    assert_string_not_equal(test_header(&reply, "Helmgemm-Plan"), "none");
    expect_json(test_each(events, "choices.0.index"), "[0,0,0,1,1,1]");
    expect_json(test_each(events, "usage"), "[]");
    expect_json(test_each(events, "helmgemm.energy_joules"), "[1.5]");
    expect_json(test_at(events, "-1.helmgemm.energy_source"), "'model'");

    events = test_events(COMPLETE("'prompt':'x','stream':true,'stream_options':{'include_usage':true}"));
    expect_json(test_at(events, "0.usage"), "null");
    expect_json(test_at(events, "-2.choices.0.finish_reason"), "'stop'");
    expect_json(test_at(events, "-1.choices"), "[]");
    expect_json(test_at(events, "-1.usage.completion_tokens"), "3");
    expect_json(test_at(events, "-1.helmgemm.energy_joules"), "1.5");
}

static void a_failure_is_a_status_until_a_stream_begins(void **state) {
    (void)state;
    script = (test_script){.text = "abc", .failure = HG_BUSY};
    test_reply reply = COMPLETE("'prompt':'x','stream':true");
    expect_refusal(reply, 503, NULL, "the queue is full");
    assert_string_equal(test_header(&reply, "Helmgemm-Plan"), "none");
    script.failure = HG_DEVICE;
    expect_refusal(COMPLETE("'prompt':'x','stream':true"), 500, NULL, "the device failed");
    script.fails_after = 2;
    expect_refusal(COMPLETE("'prompt':'x'"), 500, NULL, "the device failed");
    const json_t *events = test_events(COMPLETE("'prompt':'x','stream':true"));
    expect_json(test_joined(events, "choices.0.text"), "'ab'");
    expect_json(test_at(events, "-1.error.message"), "'the device failed'");
    assert_int_equal(script.row_status, 500);

    script = (test_script){.text = "abc", .refuses_row = true};
    expect_refusal(COMPLETE("'prompt':'x'"), 503, NULL, "the ledger is locked");
    events = test_events(COMPLETE("'prompt':'x','stream':true"));
    expect_json(test_each(events, "choices.0.finish_reason"), "[]");
    expect_json(test_at(events, "-1.error.message"), "'the ledger is locked'");
}

static void models_are_listed(void **state) {
    (void)state;
    expect_json(test_each(test_at(test_answer(scripted_send("GET /v1/models", "", "", 0)), "data"), "id"),
                "['m','base','bert','ears','marked']");
    expect_json(test_answer(scripted_send("GET /v1/models/base", "", "", 0)),
                "{'id':'base','object':'model','created':0,'owned_by':'helmgemm','max_model_len':256}");
    expect_refusal(scripted_send("GET /v1/models/a/b", "", "", 0), 404, "model",
                   "no model \"a/b\"; the models served are: m,");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCRIPTED_TEST(a_completion_has_its_choices_usage_and_headers),
        SCRIPTED_TEST(a_prompt_takes_four_forms),
        SCRIPTED_TEST(settings_reach_the_sampler_over_the_models_defaults),
        SCRIPTED_TEST(stops_are_cut_across_tokens),
        SCRIPTED_TEST(no_reply_holds_half_a_character),
        SCRIPTED_TEST(an_echo_scores_the_prompt),
        SCRIPTED_TEST(a_streams_last_event_has_the_energy),
        SCRIPTED_TEST(a_failure_is_a_status_until_a_stream_begins),
        SCRIPTED_TEST(models_are_listed),
    };
    return cmocka_run_group_tests(tests, scripted_start, scripted_stop);
}
