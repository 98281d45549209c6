/* Two real programs, one the other's device. */
#include <math.h>

#include "tests/server/cli/shell.h"
#include "tests/server/remote/pair.h"
#include "tests/server/tenants/keys.h"
#include "tests/support/checkpoint_writer.h"
#include "tests/support/tensor_text.h"

static void stop(test_program *program) {
    assert_int_equal(kill(program->pid, SIGTERM), 0);
    assert_true(test_program_wait(program));
    program->port = 0;
}

static void start_near(pair *self, const char *model, const char *options, const char *pin) {
    char remote[256];
    snprintf(remote, sizeof remote, "%s,patience=60%s", self->url, options);
    test_program_start(self->near, (const char *[]){model, "--remote", remote, "--place", pin, NULL});
}

static test_reply infer(pair *self, const char *name, const char *tensor) {
    return test_program_infer(self->near, "m",
                              (test_input[]){{name, test_tensor(&self->near->arena, 1, "%s", tensor)}, {0}});
}

static void expect_same(const test_reply *got, const test_reply *wanted) {
    const hg_tensor a = test_first_output(got), b = test_first_output(wanted);
    assert_memory_equal(a.data, b.data, hg_tensor_bytes(&b));
}

static void a_resnet_runs_far_and_its_joules_are_counted_once(void **state) {
    pair *self = *state;
    test_checkpoint_write(scratch_join(self->near->folder, "resnet").text,
                          &(test_checkpoint){"ResNetForImageClassification", .config = "{'hidden_sizes': [32, 80]}"});
    start_far(self, NULL);
    start_near(self, "m=resnet", "", "*=cpu");
    const test_reply wanted = infer(self, "pixel_values", "FP32[2,3,32,28]~1");
    assert_null(test_header(&wanted, "Helmgemm-Remote-Joules"));
    stop(self->near);
    start_near(self, "m=resnet", "", "*=remote");
    const test_reply got = infer(self, "pixel_values", "FP32[2,3,32,28]~1");
    expect_same(&got, &wanted);
    assert_string_equal(test_header(&got, "Helmgemm-Plan"), "remote:0-f32");
    assert_non_null(strstr(test_header(&got, "Helmgemm-Energy-Source"), "+remote"));
    const test_reply metrics = test_program_ask(self->near, "GET /metrics", "", "");
    expect_match(metrics.body, "^helmgemm_remote_local_steps_total\\{device=\"remote:0\"\\} 0$");
    expect_match(metrics.body,
                 "^helmgemm_remote_joules_total\\{device=\"remote:0\",source=\"[a-z]+\"\\} [0-9.e-]*[1-9]");
    stop(self->near);

    const int64_t far_uj =
        test_program_query(self->far, "SELECT sum(reply_uj) FROM requests WHERE route = '/api/remote/run'");
    const int64_t told_uj = test_program_query(self->near, "SELECT sum(remote_uj) FROM requests WHERE settled");
    assert_in_range(told_uj, far_uj / 2, 2 * far_uj);
    assert_int_equal(llround(1e6 * strtod(test_header(&got, "Helmgemm-Remote-Joules"), NULL)), told_uj);
    assert_int_equal(test_program_query(self->near, "SELECT sum(meter_uj) FROM balance WHERE device = 'remote:0'"), 0);
    assert_int_equal(test_program_query(self->near, "SELECT sum(energy_uj) FROM requests"),
                     test_program_query(self->near, "SELECT sum(energy_uj) FROM request_devices WHERE device = 'cpu'"));
}

static void a_language_model_generates_with_its_layers_far_or_split(void **state) {
    pair *self = *state;
    test_checkpoint_write(scratch_join(self->near->folder, "llama").text,
                          &(test_checkpoint){.config = "{'tie_word_embeddings': true}", .type = HG_BF16});
    start_far(self, NULL);
    static const char *const pins[] = {"*=cpu", "*=remote:0", "*=cpu+remote:0"};
    json_t *replies[HG_COUNT(pins)];
    for (size_t i = 0; i < HG_COUNT(pins); i++) {
        start_near(self, "m=llama", "", pins[i]);
        const test_reply reply =
            test_program_ask(self->near, "POST /v1/completions", "",
                             "{'model':'m','prompt':'Once upon','max_tokens':4,'temperature':0,'logprobs':2}");
        expect_reply(reply, 200, "choices");
        replies[i] = json_loads(reply.body, 0, NULL);
        assert_true(json_equal(json_object_get(replies[i], "choices"), json_object_get(replies[0], "choices")));
        assert_int_equal(far_calls(self, "run", 200) > 0, i > 0);
        if (i == 2)
            expect_reply(test_program_ask(self->near, "GET /api/models/m/plan", "", ""), 200,
                         "\"split\":\"cpu+remote:0\"");
        stop(self->near);
    }
    for (size_t i = 0; i < HG_COUNT(pins); i++) json_decref(replies[i]);
}

static void a_peer_that_is_away_at_the_start_is_used_when_it_comes(void **state) {
    pair *self = *state;
    test_program_add_model(self->near, "m", small_model);
    start_far(self, NULL);
    kill_far(self);
    start_near(self, "m.onnx", "", "*=remote:0");
    const test_reply local = infer(self, "x", "FP32[3,64]~1");
    assert_null(strstr(test_header(&local, "Helmgemm-Energy-Source"), "remote"));
    test_wait_until(test_program_query(self->near, "SELECT count(*) FROM events WHERE kind = 'remote_away'"));
    start_far(self, NULL);
    test_wait_until(strstr(test_program_log(self->near), "remote:0 is back"));
    const test_reply far = infer(self, "x", "FP32[3,64]~1");
    assert_non_null(test_header(&far, "Helmgemm-Remote-Joules"));
    expect_same(&far, &local);
}

static output list_devices(pair *self, const char *options, int exit_status) {
    char arguments[256];
    snprintf(arguments, sizeof arguments, "devices --remote %s,patience=60%s", self->url, options);
    return run(self->near, arguments, exit_status);
}

static void the_far_side_passes_keys_and_limits_and_keeps_tenants_apart(void **state) {
    pair *self = *state;
    scratch_write(self->far->folder, "config",
                  "[tenant ada]\n" ADA_LINE "[tenant bob]\n" BOB_LINE "max_resident = 20K\n"
                  "[tenant eve]\n" WATCHER_LINE "models = other\n[end]\n");
    scratch_write(self->near->folder, "ada", "\xef\xbb\xbf" ADA_KEY "\r\n");
    scratch_write(self->near->folder, "bob", BOB_KEY);
    scratch_write(self->near->folder, "eve", WATCHER_KEY "\n");
    test_program_add_model(self->near, "m", small_model);
    start_far(self, "--config=config");
    expect_match(list_devices(self, "", 1).text, "--remote http://.*key");
    expect_match(list_devices(self, ",key-file=eve", 1).text, "among the tenant's models");
    expect_match(list_devices(self, ",key-file=ada,device=cuda:7", 1).text, "no device 'cuda:7'");
    expect_match(list_devices(self, ",key-file=ada", 0).text, "^ +link +[0-9]+ Mbit/s out");
    expect_reply(test_program_ask(self->far, "POST /api/remote/run", "", "HGR1"), 401, "key");
    expect_reply(test_program_ask(self->far, "POST /api/remote/run", "Authorization: Bearer " ADA_KEY "\r\n", "HGR1"),
                 400, "head of");

    start_near(self, "m.onnx", ",key-file=ada", "*=remote:0");
    const test_reply wanted = infer(self, "x", "FP32[3,64]~1");
    stop(self->near);
    start_near(self, "m.onnx", ",key-file=bob", "up=remote:0");
    expect_match(test_program_log(self->near), "1 of its 2 layers moved to the CPU");
    stop(self->near);
    start_near(self, "m.onnx", ",key-file=bob", "down=remote:0");
    const test_reply got = infer(self, "x", "FP32[3,64]~1");
    expect_same(&got, &wanted);
    static const char count[] = "SELECT count(*) FROM requests WHERE tenant = '%s' AND route LIKE '%%piece'";
    assert_int_equal(test_program_query(self->far, count, "ada"), 2);
    assert_int_equal(test_program_query(self->far, count, "bob"), 1);
}

static void a_near_side_that_verifies_uses_only_a_peer_that_does(void **state) {
    pair *self = *state;
    test_program_add_model(self->near, "m", small_model);
    start_far(self, "--verify");
    char remote[128], command[256];
    snprintf(remote, sizeof remote, "--remote=%s,patience=60", self->url);
    test_program_start(self->near, (const char *[]){"m.onnx", remote, "--place=*=remote:0:int8", "--verify", NULL});
    assert_int_equal(infer(self, "x", "FP32[3,64]~1").status, 200);
    assert_int_equal(far_calls(self, "run", 200), 2);

    stop(self->far);
    start_far(self, NULL);
    assert_int_equal(infer(self, "x", "FP32[3,64]~1").status, 200);
    assert_int_equal(far_calls(self, "run", 200), 2);
    test_wait_until(strstr(test_program_log(self->near), "stays away: it does not check its GEMMs"));
    const test_reply metrics = test_program_ask(self->near, "GET /metrics", "", "");
    expect_match(metrics.body, "^helmgemm_remote_up\\{device=\"remote:0\"\\} 0$");
    expect_match(metrics.body, "^helmgemm_verify_steps_total\\{device=\"remote:0\"\\} 2$");
    expect_match(metrics.body, "^helmgemm_verify_steps_total\\{device=\"cpu\"\\} 2$");
    snprintf(command, sizeof command, "explain m.onnx --verify %s", remote);
    expect_match(run(self->near, command, 1).text, "--remote http://.*start it with --verify too");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        PAIR_TEST(a_resnet_runs_far_and_its_joules_are_counted_once),
        PAIR_TEST(a_language_model_generates_with_its_layers_far_or_split),
        PAIR_TEST(a_peer_that_is_away_at_the_start_is_used_when_it_comes),
        PAIR_TEST(the_far_side_passes_keys_and_limits_and_keeps_tenants_apart),
        PAIR_TEST(a_near_side_that_verifies_uses_only_a_peer_that_does),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
