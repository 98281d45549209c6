/* The /v2 routes of the real program, on small models whose answers can be worked out by hand. */
#include <unistd.h>

#include "tests/server/end_to_end/program.h"
#include "tests/support/onnx_writer.h"
#include "tests/support/tensor_text.h"

#define INFER "POST /v2/models/affine/infer"
#define X(shape, data) "{'name':'x','datatype':'FP32','shape':" shape ",'data':" data "}"
#define GOOD_BODY "{'inputs':[" X("[1,2]", "[1,1]") "]}"
#define GOOD_ANSWER "\"shape\":[1,3],\"data\":[5.5,7.5,9.5]"
#define BINARY_X "{'inputs':[{'name':'x','datatype':'FP32','shape':[1,2],'parameters':{'binary_data_size':8}}]}"
#define JSON_LENGTH "Inference-Header-Content-Length: "

static void start(test_program *program) {
    test_program_add_model(program, "affine",
                           "input x FP32[N,2]; y = Add(MatMul(x, FP32[2,3]{1,2,3,4,5,6}), 0.5); minus = Neg(x);"
                           "output y FP32[N,3]; output minus FP32[N,2]");
    test_program_add_model(program, "lookup",
                           "input index INT64[N]; input offset INT64[N]; y = Add(Gather([10,20,30], index), offset);"
                           "output y INT64[N]");
    test_program_start(
        program, (const char *[]){"affine.onnx", "lookup.onnx", "caf\xc3\xa9 2=affine.onnx", "--max-body", "1M", NULL});
}

static void the_server_describes_itself_and_its_models(void **state) {
    test_program *program = *state;
    start(program);
    static const char metadata[] = "{\"name\":\"affine\",\"versions\":[\"1\"],\"platform\":\"onnx_onnxv1\","
                                   "\"inputs\":[{\"name\":\"x\",\"datatype\":\"FP32\",\"shape\":[-1,2]}],"
                                   "\"outputs\":[{\"name\":\"y\",\"datatype\":\"FP32\",\"shape\":[-1,3]},"
                                   "{\"name\":\"minus\",\"datatype\":\"FP32\",\"shape\":[-1,2]}]}";
    static const struct {
        const char *request;
        int status;
        const char *words;
    } cases[] = {
        {"GET /v2", 200, "\"binary_tensor_data\""},
        {"GET /v2/health/live", 200, "true"},
        {"GET /v2/health/ready", 200, "true"},
        {"GET /v2/models/affine", 200, metadata},
        {"GET /v2/models/affine/versions/1", 200, metadata},
        {"GET /v2/models/caf%C3%A9%202/ready", 200, "{\"name\":\"caf\xc3\xa9 2\",\"ready\":true}"},
        {"GET /v2/models/lookup/versions/1/config", 200, "\"data_type\":\"TYPE_INT64\",\"dims\":[-1]"},
        {"POST /v2/repository/index", 200, "{\"name\":\"lookup\",\"version\":\"1\",\"state\":\"READY\"}"},
        {"GET /v2/models/affine/versions/2/ready", 404, "the version served is 1"},
        {"GET /v2/models/%ff%22", 404, "the models served are: affine, lookup, caf\xc3\xa9 2"},
        {"POST /v2/models/owner/affine/infer", 404, "the models served are: affine"},
        {"GET /v2/models/affine/infer", 405, "takes POST"},
        {"GET /v3", 404, "no route"},
    };
    for (size_t i = 0; i < HG_COUNT(cases); i++) {
        const test_reply reply = test_program_ask(program, cases[i].request, "", "");
        expect_reply(reply, cases[i].status, cases[i].words);
        json_t *document = json_loads(reply.body, 0, NULL);
        assert_non_null(document);
        json_decref(document);
    }
    assert_int_equal(test_program_query(program, "SELECT count(*) FROM requests"), 0);
}

static void inference_answers_in_the_form_asked_for(void **state) {
    test_program *program = *state;
    start(program);
    test_reply reply = test_program_ask(program, "POST /v2/models/affine/versions/1/infer", "",
                                        "{'id':'mine','inputs':[" X("[2,2]", "[[1,1],[0,-2]]") "]}");
    assert_string_equal(reply.body,
                        "{\"model_name\":\"affine\",\"model_version\":\"1\",\"id\":\"mine\",\"outputs\":["
                        "{\"name\":\"y\",\"datatype\":\"FP32\",\"shape\":[2,3],\"data\":[5.5,7.5,9.5,-7.5,-9.5,-11.5]},"
                        "{\"name\":\"minus\",\"datatype\":\"FP32\",\"shape\":[2,2],\"data\":[-1.0,-1.0,-0.0,2.0]}]}");
    expect_row(program, &reply);
    assert_int_equal(test_program_query(program, "SELECT caller_id = 'mine' AND model = 'affine' FROM requests"), 1);

    reply = test_program_ask(program, INFER, "",
                             "{'outputs':[{'name':'minus'},{'name':'y','parameters':{'binary_data':true}}],"
                             "'inputs':[" X("[1,2]", "[1,1]") "]}");
    expect_reply(reply, 200,
                 "[{\"name\":\"minus\",\"datatype\":\"FP32\",\"shape\":[1,2],\"data\":[-1.0,-1.0]},{\"name\":\"y\"");
    const float y[] = {5.5f, 7.5f, 9.5f};
    assert_memory_equal(reply.body + reply.body_bytes - sizeof y, y, sizeof y);

    reply = test_program_ask(program, INFER, "",
                             "{'outputs':[{'name':'minus'}],'inputs':[" X("[1,2]", "[NaN,Infinity]") "]}");
    expect_reply(reply, 200, "\"data\":[NaN,-Infinity]}]}");
    expect_reply(test_program_ask(program, INFER, "", "{'inputs':[" X("[0,2]", "[]") "]}"), 200, "[0,3],\"data\":[]");
    expect_reply(
        test_program_ask(program, "POST /v2/models/lookup/infer", "",
                         "{'inputs':[{'name':'offset','datatype':'INT64','shape':[1],'data':[9007199254740993]},"
                         "{'name':'index','datatype':'INT64','shape':[1],'data':[1]}]}"),
        200, "[9007199254741013]");

    reply = test_program_ask(program, INFER, JSON_LENGTH "0\r\n", "AAAAAAAAAAAAAAAA");
    assert_string_equal(hg_shape_format((hg_shape[]){test_first_output(&reply).shape}).text, "[2,3]");
}

static void large_tensors_pass_through_the_workers(void **state) {
    test_program *program = *state;
    start(program);
    enum { ROWS = 20000 };
    char *body;
    size_t bytes;
    FILE *text = open_memstream(&body, &bytes);
    fprintf(text, "{'outputs':[{'name':'y'}],'inputs':[{'name':'x','datatype':'FP32','shape':[%d,2],'data':[", ROWS);
    for (int row = 0; row < ROWS; row++) fprintf(text, "%s[%d,0.25]", row ? "," : "", row);
    fputs("]}]}", text);
    fclose(text);
    const test_reply reply = test_program_ask(program, INFER, "", body);
    free(body);
    json_t *document = json_loads(reply.body, 0, NULL), *data;
    assert_int_equal(json_unpack(document, "{s[{so}]}", "outputs", "data", &data), 0);
    assert_int_equal(json_array_size(data), 3 * ROWS);
    for (int row = 0; row < ROWS; row++) assert_true(json_real_value(json_array_get(data, 3 * row + 2)) == 3 * row + 2);
    json_decref(document);
}

static const struct {
    const char *request, *headers, *body;
    int status;
    const char *words;
} bad_requests[] = {
    {"POST /v2/models/afine/infer", "", GOOD_BODY, 404, "the models served are: affine, lookup"},
    {"POST /v2/models/x');DROP%20VIEW%20requests;--/infer", "", GOOD_BODY, 404, "DROP VIEW"},
    {"POST /v2/models/affine/versions/7/infer", "", GOOD_BODY, 404, "no version \\\"7\\\""},
    {INFER, "", "", 400, "the body is empty"},
    {INFER, "", "{'inputs':[{'name':'x',", 400, "broken JSON"},
    {INFER, "", "{}", 400, "lacks \\\"x\\\": expected FP32 [-1,2]"},
    {INFER, "", "{'inputs':[{'name':'z','datatype':'FP32','shape':[],'data':[1]}]}", 400,
     "no input \\\"z\\\"; the model's inputs are: x"},
    {INFER, "", "{'inputs':[" X("[1,2]", "[1,1]") "," X("[1,2]", "[1,1]") "]}", 400, "\\\"x\\\" is listed twice"},
    {INFER, "", "{'inputs':[{'name':'x','datatype':'INT32','shape':[1,2],'data':[1,1]}]}", 400, "FP32"},
    {INFER, "", "{'inputs':[" X("[1,3]", "[1,1,1]") "]}", 400, "[1,3]"},
    {INFER, "", "{'inputs':[" X("[2]", "[1,1]") "]}", 400, "[2]"},
    {INFER, "", "{'inputs':[" X("[1,2]", "[1]") "]}", 400, "shape [1,2] needs 2"},
    {INFER, "", "{'outputs':[{'name':'w'}],'inputs':[" X("[1,2]", "[1,1]") "]}", 400, "outputs are: y, minus"},
    {INFER, JSON_LENGTH "93\r\n", BINARY_X "short", 400, "expected 8 bytes of binary data, but the body has 5"},
    {INFER, JSON_LENGTH "999\r\n", BINARY_X "12345678", 400, "at most the body's 101 bytes"},
    {INFER, JSON_LENGTH "-1\r\n", BINARY_X "12345678", 400, "expected the length of the JSON"},
    {INFER, "", BINARY_X "12345678", 400, "Inference-Header-Content-Length is missing"},
    {INFER, JSON_LENGTH "0\r\n", "123", 400, "needs a multiple of 8"},
    {INFER, "Content-Encoding: gzip\r\n", GOOD_BODY, 400, "Content-Encoding"},
    {"POST /v2/models/lookup/infer", JSON_LENGTH "0\r\n", "12345678", 400, "a model with one input"},
    {"POST /v2/models/lookup/infer", "",
     "{'inputs':[{'name':'index','datatype':'INT64','shape':[1],'data':[77]},"
     "{'name':'offset','datatype':'INT64','shape':[1],'data':[0]}]}",
     400, "index"},
};

static void bad_requests_are_explained_and_recorded(void **state) {
    test_program *program = *state;
    start(program);
    for (size_t i = 0; i < HG_COUNT(bad_requests); i++) {
        const test_reply reply =
            test_program_ask(program, bad_requests[i].request, bad_requests[i].headers, bad_requests[i].body);
        expect_reply(reply, bad_requests[i].status, bad_requests[i].words);
        expect_row(program, &reply);
    }
    int socket = test_connect(program->port);
    test_send(socket, INFER " HTTP/1.1\r\nX-Request-Id: gateway-7\r\nContent-Length: 1048577\r\n\r\n");
    const test_reply reply = test_program_receive(program, socket);
    expect_reply(reply, 413, "1048576");
    expect_row(program, &reply);
    assert_int_equal(test_program_query(program, "SELECT status FROM requests WHERE caller_id = 'gateway-7'"), 413);
    expect_reply(test_program_ask(program, INFER, "", GOOD_BODY), 200, GOOD_ANSWER);
    assert_int_equal(test_program_query(program, "SELECT count(*) FROM requests"), HG_COUNT(bad_requests) + 2);
}

static void bad_models_leave_the_good_one_serving(void **state) {
    test_program *program = *state;
    test_program_add_model(program, "good", "input x FP32[N,2]; y = Relu(x); output y FP32[N,2]");
    test_program_add_model(program, "odd", "input x FP32[N,2]; step7: y = Teleport(x); output y FP32[N,2]");
    test_program_add_model(program, "loop", "input x FP32[N,2]; a = Add(x, y); y = Relu(a); output y FP32[N,2]");
    test_program_add_model(program, "cut", "input x FP32[N,2]; y = MatMul(x, FP32[2,500]~1); output y FP32[N,500]");
    assert_int_equal(truncate(scratch_join(program->folder, "cut.onnx").text, 1000), 0);
    scratch_write(program->folder, "pointer.onnx",
                  "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n");
    test_program_start(program,
                       (const char *[]){"odd.onnx", "loop.onnx", "good.onnx", "cut.onnx", "pointer.onnx", NULL});

    static const char *const cases[][2] = {
        {"odd", "Teleport"}, {"loop", "cycle"}, {"cut", "truncated"}, {"pointer", "Git LFS"}};
    for (size_t i = 0; i < HG_COUNT(cases); i++) {
        char request[64];
        snprintf(request, sizeof request, "POST /v2/models/%s/infer", cases[i][0]);
        expect_reply(test_program_ask(program, request, "", GOOD_BODY), 400, cases[i][1]);
        expect_reply(test_program_ask(program, "POST /v2/repository/index", "", ""), 200, cases[i][1]);
        assert_non_null(strstr(test_program_log(program), cases[i][1]));
    }
    expect_reply(test_program_ask(program, "GET /v2/models/odd/ready", "", ""), 400, "step7");
    assert_string_equal(test_program_ask(program, "POST /v2/repository/index", "", "{'ready':true}").body,
                        "[{\"name\":\"good\",\"version\":\"1\",\"state\":\"READY\"}]");
    expect_reply(test_program_ask(program, "GET /v2/health/ready", "", ""), 200, "true");
    expect_reply(test_program_ask(program, "POST /v2/models/good/infer", "", GOOD_BODY), 200, "[1.0,1.0]");
}

static void a_loaded_model_outlives_its_files(void **state) {
    test_program *program = *state;
    const char *text = "input ids INT64[N]; rows = Gather(FP32[900,64]~1, ids);"
                       "y = Mul(MatMul(rows, FP32[64,2048]~0.1), FP32[2048]~1); output y FP32[N,2048]";
    test_program_add_model(program, "inner", text);
    test_program_add_model(program, "control", text);
    test_onnx *model = test_onnx_create();
    test_onnx_add(model, "%s", text);
    test_onnx_externalize(model, program->folder, "weights.bin");
    test_onnx_save(model, scratch_join(program->folder, "outer.onnx").text);
    test_onnx_destroy(model);
    test_program_start(program, (const char *[]){"inner.onnx", "outer.onnx", "control.onnx", NULL});

    /* Each round brings a new shape, and the first comes before the models have ever run. */
    static const char *const files[] = {"inner.onnx", "outer.onnx", "weights.bin"}, *const names[] = {"inner", "outer"};
    for (int round = 0; round < 3; round++) {
        for (size_t i = 0; i < HG_COUNT(files); i++) {
            const scratch_path path = scratch_join(program->folder, files[i]);
            if (round == 0) scratch_write(program->folder, files[i], "other bytes");
            assert_int_equal(round < 2 ? truncate(path.text, round ? 0 : 4 << 20) : unlink(path.text), 0);
        }
        const test_input inputs[] = {{"ids", test_tensor(&program->arena, round, "INT64[%d]~(0,900)", 1 + 20 * round)},
                                     {0}};
        test_reply reply = test_program_infer(program, "control", inputs);
        const hg_tensor expected = test_first_output(&reply);
        for (size_t i = 0; i < HG_COUNT(names); i++) {
            reply = test_program_infer(program, names[i], inputs);
            assert_memory_equal(test_first_output(&reply).data, expected.data, hg_tensor_bytes(&expected));
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        PROGRAM_TEST(the_server_describes_itself_and_its_models), PROGRAM_TEST(inference_answers_in_the_form_asked_for),
        PROGRAM_TEST(large_tensors_pass_through_the_workers),     PROGRAM_TEST(bad_requests_are_explained_and_recorded),
        PROGRAM_TEST(bad_models_leave_the_good_one_serving),      PROGRAM_TEST(a_loaded_model_outlives_its_files),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
