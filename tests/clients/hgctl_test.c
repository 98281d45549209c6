/* hgctl, from a shell. Its answers are held to those of plain HTTP requests and to the ledger. */
#include <math.h>

#include "tests/clients/rig.h"
#include "tests/server/cli/shell.h"

#define KEY_HEADER "Authorization: Bearer tenant-key\r\n"
#define EXPECT(exit_status, pattern, ...) expect_match(test_shell(*state, exit_status, __VA_ARGS__).text, pattern)

static int start(void **state) {
    if (test_start_with_models(state) != 0) return -1;
    return setenv("HELMGEMM_SERVER", test_url(*state).text, true) | setenv("HELMGEMM_KEY", "tenant-key", true);
}

static json_t *parse(const char *text) {
    json_t *document = json_loads(text, 0, NULL);
    if (!document) fail_msg("not JSON: %s", text);
    return document;
}

static void infer_takes_json_and_files_and_saves_arrays(void **state) {
    assert_string_equal(test_shell(*state, 0, "hgctl infer 'twice it' '[[1, -2, 0.25], [4, NaN, 6]]'").text,
                        "is_positive BOOL [2,3]\n[true,false,true]\n[true,false,true]\n"
                        "y FP32 [2,3]\n[2.0,-4.0,0.5]\n[8.0,NaN,12.0]\n");
    EXPECT(0, "^y FP32 \\[1,3\\] saved as y.npy$",
           "printf '\\357\\273\\277 [1,2,3]\\r\\n' | hgctl infer 'twice it' x=@- --output y=y.npy");
    EXPECT(0, "^12.0+:2$", "hgctl infer 'twice it' @y.npy --output y --classes 1");
    json_t *reply = parse(test_shell(*state, 0, "hgctl --json infer 'twice it' @y.npy --output y").text);
    const char *id;
    double joules, last;
    assert_int_equal(json_unpack(reply, "{s[{s[FFF!]}!] s{ss sF}}", "outputs", "data", &last, &last, &last, "helmgemm",
                                 "request_id", &id, "energy_joules", &joules),
                     0);
    assert_true(last == 12);
    assert_int_equal(test_program_query(*state, "SELECT reply_uj FROM requests WHERE id = '%s'", id),
                     llround(joules * 1e6));
    EXPECT(0, "^model +twice it$", "hgctl energy request %s", id);
    json_decref(reply);
    EXPECT(2, "input \"x\": .*inner array", "hgctl infer 'twice it' '[[1,2,3],[4,5],[6,7,8,9]]'");
    EXPECT(2, "model's inputs: x$", "hgctl infer 'twice it' z=1");
    EXPECT(1, "none.npy: No such file", "hgctl infer 'twice it' @none.npy");
    EXPECT(1, "/dev/full: No space", "hgctl infer 'twice it' @y.npy --output y=/dev/full");
}

static void chat_says_what_the_route_says(void **state) {
    json_t *plain =
        parse(test_program_ask(*state, "POST /v1/chat/completions", KEY_HEADER,
                               "{'model':'text','seed':7,'temperature':1,'max_tokens':9,'messages':["
                               "{'role':'system','content':'s'},{'role':'user','content':'a b\\n\\nc\\nd'}]}")
                  .body);
    const char *wanted, *content,
        *chat = "printf '\\357\\273\\277c\\r\\nd\\r\\n' | hgctl chat text --system s --seed 7"
                " --temperature 1 --max-tokens 9 a b -";
    assert_int_equal(json_unpack(plain, "{s[{s{ss}}]}", "choices", "message", "content", &wanted), 0);
    assert_true(*wanted);
    test_text streamed = test_shell(*state, 0, "%s", chat);
    *strrchr(streamed.text, '\n') = '\0';
    assert_string_equal(streamed.text, wanted);
    json_t *whole = parse(test_shell(*state, 0, "%s --json", chat).text);
    assert_int_equal(json_unpack(whole, "{s[{s{ss}}]}", "choices", "message", "content", &content), 0);
    assert_string_equal(content, wanted);
    json_decref(plain);
    json_decref(whole);
}

static void embed_keeps_lines_in_step_across_batches(void **state) {
    json_t *plain = parse(
        test_program_ask(*state, "POST /v1/embeddings", KEY_HEADER, "{'model':'encoder','input':'70','dimensions':2}")
            .body);
    double wanted[2];
    assert_int_equal(json_unpack(plain, "{s[{s[FF]}]}", "data", "embedding", &wanted[0], &wanted[1]), 0);
    json_decref(plain);
    const test_text out = test_shell(
        *state, 0, "{ seq 68; printf '\\r\\n70\\r\\n70'; } | hgctl embed encoder --dimensions 2 | tail -n +69");
    char *at = (char *)out.text;
    assert_int_equal(*at, '\n');
    for (int i = 0; i < 4; i++) assert_true(strtof(at, &at) == (float)wanted[i % 2]);
    assert_string_equal(at, "\n");
    EXPECT(0, "^\\{\"index\":1,\"embedding\":\\[[^,]+\\],\"helmgemm\":\\{.*\\}\\}$",
           "hgctl embed encoder --json --dimensions 1 a b");
}

static void models_are_listed_unloaded_and_loaded(void **state) {
    EXPECT(0, "^twice it +input +x +FP32 +\\[-1,3\\]$", "hgctl models show 'twice it'");
    EXPECT(4, "admin", "hgctl models unload encoder");
    EXPECT(0, "^encoder +1 +UNAVAILABLE",
           "printf 'admin-key\\r\\n' >key && hgctl models unload encoder --key-file key && hgctl models");
    EXPECT(0, "^encoder +1 +READY", "hgctl models load encoder --key-file key && hgctl models list");
}

static void energy_shows_the_ledgers_counts(void **state) {
    test_shell(*state, 0, "hgctl infer 'twice it' [1,2,3]");
    char row[64];
    snprintf(row, sizeof row, "^twice it +%d ",
             (int)test_program_query(*state, "SELECT count(*) FROM requests WHERE model = 'twice it'"));
    EXPECT(0, row, "hgctl energy --model 'twice it' --since '2 hours ago' --tz +05:45");
    EXPECT(0, "^tenant,requests,", "hgctl energy totals --by tenant --csv");
    EXPECT(0, "^Nothing was recorded", "hgctl energy requests --model 'a&b=%%s'");
    EXPECT(1, "soon", "hgctl energy --since soon");
}

static void each_kind_of_failure_has_its_exit_status(void **state) {
    EXPECT(1, "absent", "hgctl chat absent hello");
    EXPECT(1, "cannot be written", "hgctl models >/dev/full");
    EXPECT(2, "--seed is not a flag of embed", "hgctl embed encoder --seed 1 a");
    EXPECT(2, "--max-tokens is '1.5'", "hgctl chat text --max-tokens 1.5 a");
    EXPECT(2, "the question is empty", "hgctl chat text");
    EXPECT(3, "unix:none.sock", "hgctl models --server unix:none.sock");
    EXPECT(4, "key", "HELMGEMM_KEY= hgctl models");
    EXPECT(5, "try again in [0-9]+ s", "for i in 1 2 3; do HELMGEMM_KEY=scarce-key hgctl embed encoder a; done");
    test_program_pause(*state);
    EXPECT(3, "timed out", "hgctl models --timeout 0.05");
    test_program_resume(*state);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(infer_takes_json_and_files_and_saves_arrays),
        cmocka_unit_test(chat_says_what_the_route_says),
        cmocka_unit_test(embed_keeps_lines_in_step_across_batches),
        cmocka_unit_test(energy_shows_the_ledgers_counts),
        cmocka_unit_test(each_kind_of_failure_has_its_exit_status),
        cmocka_unit_test(models_are_listed_unloaded_and_loaded),
    };
    return cmocka_run_group_tests(tests, start, test_program_destroy);
}
