/* /v1 on the real program, with a tiny checkpoint that really generates. */
#include <math.h>
#include <signal.h>
#include <unistd.h>

#include "tests/server/end_to_end/program.h"
#include "tests/server/openai/replies.h"
#include "tests/support/checkpoint_writer.h"
#include "tests/support/format.h"

#define HELLO "'messages':[{'role':'user','content':'hi'}]"
#define ENDLESS "'prompt':'a','ignore_eos':true,'max_tokens':30000,'n':8,'logprobs':1"

static test_program *start(void **state) {
    test_program *program = *state;
    test_forget_replies();
    test_checkpoint_write(scratch_join(program->folder, "m").text,
                          &(test_checkpoint){.type = HG_F32, .config = "{'max_position_embeddings':32768}"});
    test_program_start(program, (const char *[]){"m", NULL});
    return program;
}

/* Gives the socket. */
static int post(test_program *program, const char *route, const char *headers, const char *format, ...) {
    va_list args;
    va_start(args, format);
    char *members = test_format(format, args);
    va_end(args);
    for (char *at = members; (at = strchr(at, '\''));) *at = '"';
    int socket = test_connect(program->port);
    test_send(socket, "POST /v1/%s HTTP/1.1\r\n%sContent-Length: %zu\r\n\r\n{\"model\":\"m\",%s}", route, headers,
              strlen("{'model':'m',}") + strlen(members), members);
    free(members);
    return socket;
}

#define ASK(route, ...) test_program_receive(program, post(program, route, "", __VA_ARGS__))

static void streams_side_by_side_equal_their_answers_alone(void **state) {
    test_program *program = start(state);
    enum { COUNT = 9 };
    static const char request[] =
        HELLO ",'seed':%d,'max_tokens':40,'min_tokens':9,'logprobs':true,'top_logprobs':2,'stream':%s";
    int sockets[COUNT];
    test_program_pause(program);
    for (int i = 0; i < COUNT; i++) sockets[i] = post(program, "chat/completions", "", request, i, "true");
    test_program_resume(program);
    for (int i = 0; i < COUNT; i++) {
        const test_reply stream = test_program_receive(program, sockets[i]),
                         whole = ASK("chat/completions", request, i, "false");
        const json_t *events = test_events(stream), *answer = test_answer(whole);
        expect_same_json(test_joined(events, "choices.0.delta.content"), test_at(answer, "choices.0.message.content"));
        expect_same_json(test_joined(events, "choices.0.logprobs.content"),
                         test_at(answer, "choices.0.logprobs.content"));
        expect_row(program, &whole);
        const long long energy_uj = llround(1e6 * json_real_value(test_at(events, "-1.helmgemm.energy_joules")));
        assert_true(energy_uj > 0);
        assert_int_equal(
            test_program_query(program,
                               "SELECT tokens_out FROM requests WHERE id = '%s' AND plan = '%s' AND reply_uj = %lld"
                               " AND status = 200 AND route = '/v1/chat/completions' AND model = 'm'",
                               test_header(&stream, "X-Request-Id"), test_header(&stream, "Helmgemm-Plan"), energy_uj),
            json_integer_value(test_at(answer, "usage.completion_tokens")));
    }
}

static void a_seed_repeats_and_choices_differ(void **state) {
    test_program *program = start(state);
    static const char request[] = "'prompt':%s,'n':2,'ignore_eos':true,'max_tokens':24,'seed':%s";
    const json_t *texts = test_each(test_at(test_answer(ASK("completions", request, "'a'", "5")), "choices"), "text");
    assert_false(json_equal(test_at(texts, "0"), test_at(texts, "1")));
    const json_t *in_a_list = test_answer(ASK("completions", request, "['b','a']", "5"));
    expect_same_json(test_at(in_a_list, "choices.2.text"), test_at(texts, "0"));
    expect_same_json(test_at(in_a_list, "choices.3.text"), test_at(texts, "1"));
    assert_false(json_equal(test_at(test_answer(ASK("completions", request, "'a'", "null")), "choices"),
                            test_at(test_answer(ASK("completions", request, "'a'", "null")), "choices")));
}

static void an_echo_scores_a_text_as_it_was_generated(void **state) {
    test_program *program = start(state);
    const json_t *made =
        test_answer(ASK("completions", "'prompt':'q','max_tokens':3,'logit_bias':{'120':100},'logprobs':3"));
    expect_json(test_at(made, "choices.0.text"), "'xxx'");
    const json_t *scored = test_answer(ASK("completions", "'prompt':'qxxx','max_tokens':0,'echo':true,'logprobs':3"));
    const json_t *generated = test_at(made, "choices.0.logprobs.token_logprobs"),
                 *echoed = test_at(scored, "choices.0.logprobs.token_logprobs");
    assert_int_equal(json_array_size(echoed), 4);
    for (size_t i = 0; i < 3; i++) {
        const double logprob = json_number_value(json_array_get(generated, i));
        assert_true(logprob < 0 && fabs(json_number_value(json_array_get(echoed, i + 1)) - logprob) < 1e-4);
    }
}

static void a_random_model_keeps_to_a_format(void **state) {
    test_program *program = start(state);
    static const char schema[] =
        "{'type':'object','properties':{'a':{'enum':['é']}},'required':['a'],'additionalProperties':false}";
    const json_t *answer = test_answer(
        ASK("responses", "'input':'a','text':{'format':{'type':'json_schema','name':'n','schema':%s}}", schema));
    json_t *value = json_loads(test_string_at(answer, "output.0.content.0.text"), 0, NULL);
    expect_json(value, "{'a':'é'}");
    json_decref(value);
    answer = test_answer(ASK("chat/completions",
                             HELLO ",'tools':[{'type':'function','function':{'name':'f','parameters':%s}}],"
                                   "'tool_choice':'required','parallel_tool_calls':false",
                             schema));
    expect_json(test_each(test_at(answer, "choices.0.message.tool_calls"), "function.name"), "['f']");
    value = json_loads(test_string_at(answer, "choices.0.message.tool_calls.0.function.arguments"), 0, NULL);
    expect_json(value, "{'a':'é'}");
    json_decref(value);
}

static int64_t cached_tokens(test_program *program, const char *headers, const char *salt) {
    const int socket =
        post(program, "completions", headers, "'prompt':'%0200d','max_tokens':1,'cache_salt':%s", 0, salt);
    return json_integer_value(
        test_at(test_answer(test_program_receive(program, socket)), "usage.prompt_tokens_details.cached_tokens"));
}

static void prompts_are_reused_only_under_one_key_and_salt(void **state) {
    test_program *program = start(state);
    static const char *const callers[][2] = {{"", "null"},
                                             {"Authorization: Bearer a\r\n", "null"},
                                             {"Authorization: Bearer ab\r\n", "null"},
                                             {"Authorization: Bearer a\r\n", "'b'"}};
    for (size_t i = 0; i < HG_COUNT(callers); i++) {
        assert_int_equal(cached_tokens(program, callers[i][0], callers[i][1]), 0);
        assert_in_range(cached_tokens(program, callers[i][0], callers[i][1]), 100, 199);
    }
}

static void a_hang_up_stops_the_work_and_leaves_a_row(void **state) {
    test_program *program = start(state);
    int unstreamed = post(program, "completions", "", ENDLESS),
        streamed = post(program, "completions", "", ENDLESS ",'stream':true");
    test_receive_head(&program->arena, streamed);
    close(streamed);
    test_wait_until(
        test_program_query(program, "SELECT count(*) FROM requests WHERE status = 499 AND tokens_out > 0") == 1);
    close(unstreamed);
    test_wait_until(test_program_query(program, "SELECT count(*) FROM requests WHERE status = 499") == 2);
    assert_true(test_program_query(program, "SELECT max(tokens_out) FROM requests") < 8 * INT64_C(30000));
    test_answer(ASK("completions", "'prompt':'a'"));
}

static void a_timeout_ends_the_work_with_503(void **state) {
    test_program *program = start(state);
    test_reply reply =
        test_program_receive(program, post(program, "completions", "Helmgemm-Timeout: 0.05\r\n", ENDLESS));
    assert_int_equal(reply.status, 503);
    assert_non_null(test_header(&reply, "Retry-After"));
    assert_non_null(strstr(reply.body, "{\"error\":{"));
    assert_non_null(strstr(reply.body, "timeout of 0.05 s has expired"));
    expect_row(program, &reply);
    reply = test_program_receive(program, post(program, "completions", "Helmgemm-Timeout: 5s\r\n", ENDLESS));
    assert_int_equal(reply.status, 400);
}

static void a_stream_outlives_the_signal_to_stop(void **state) {
    test_program *program = start(state);
    int socket = post(program, "completions", "", "'prompt':'a','ignore_eos':true,'max_tokens':500,'stream':true");
    test_reply reply = test_receive_head(&program->arena, socket);
    assert_int_equal(kill(program->pid, SIGTERM), 0);
    test_receive_chunks(&reply, socket);
    expect_json(test_at(test_events(reply), "-1.choices.0.finish_reason"), "'length'");
    assert_true(test_program_wait(program));
    close(socket);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        PROGRAM_TEST(streams_side_by_side_equal_their_answers_alone),
        PROGRAM_TEST(a_seed_repeats_and_choices_differ),
        PROGRAM_TEST(an_echo_scores_a_text_as_it_was_generated),
        PROGRAM_TEST(a_random_model_keeps_to_a_format),
        PROGRAM_TEST(prompts_are_reused_only_under_one_key_and_salt),
        PROGRAM_TEST(a_hang_up_stops_the_work_and_leaves_a_row),
        PROGRAM_TEST(a_timeout_ends_the_work_with_503),
        PROGRAM_TEST(a_stream_outlives_the_signal_to_stop),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
