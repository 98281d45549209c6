/* A Triton-style repository under the real program, with models whose answers can be worked out by hand. */
#include "tests/server/cli/shell.h"
#include "tests/support/onnx_writer.h"

#define X(shape, data) "'inputs':[{'name':'x','datatype':'FP32','shape':" shape ",'data':" data "}]"
#define BEST(count) "'outputs':[{'name':'y','parameters':{'classification':" #count "}}],"
#define NET "POST /v2/models/net/infer"
#define LOAD "POST /v2/repository/models/net/load"

typedef struct {
    const char *request, *body;
    int status;
    const char *words; /* in which ' stands for " too */
} exchange;

static void expect_exchanges(test_program *program, const exchange *cases, size_t count) {
    for (const exchange *each = cases; each < cases + count; each++) {
        char words[1024];
        snprintf(words, sizeof words, "%s", each->words);
        for (char *quote = words; (quote = strchr(quote, '\''));) *quote = '"';
        expect_reply(test_program_ask(program, each->request, "", each->body), each->status, words);
    }
}

static void add_model(test_program *program, const char *path, const char *text) {
    scratch_write(program->folder, path, "");
    test_onnx_write(scratch_join(program->folder, path).text, "%s", text);
}

static void start(test_program *program) {
    add_model(program, "models/net/1/net.onnx",
              "input x FP32[N,4]; y = Neg(x); z = Abs(x); output z FP32[N,4]; output y FP32[N,4]");
    add_model(program, "models/net/3/net.onnx",
              "input x FP32[N,4]; y = Add(x, 3.0); z = Abs(x); output z FP32[N,4]; output y FP32[N,4]");
    scratch_write(program->folder, "models/net/labels.txt",
                  "\xef\xbb\xbf"
                  "ant\r\nbee, \"busy\"\rcat");
    scratch_write(
        program->folder, "models/net/config.pbtxt",
        "platform: 'onnxruntime_onnx' max_batch_size: 2 default_model_filename: 'net.onnx' version_policy { all {} }\n"
        "input [{ name: 'x' data_type: TYPE_FP32 format: FORMAT_NCHW dims: [1,2,2] reshape { shape: [4] } }]\n"
        "output [{ name: 'y' dims: [2,2] reshape { shape: [4] } label_filename: 'labels.txt' }]\n"
        "instance_group [{ count: 2 }]");
    add_model(program, "models/bare/1/model.onnx", "input x FP32[N,T]; y = Neg(x); output y FP32[N,T]");
    add_model(program, "models/whole/1/model.onnx", "input x FP32[N,T]; y = Neg(x); output y FP32[N,T]");
    scratch_write(program->folder, "models/whole/config.pbtxt", "max_batch_size: 0 input { name: 'x' dims: [2,-1] }");
    add_model(program, "models/pair/1/model.onnx", "input x FP32[N]; input w FP32[N]; y = Add(x, w); output y FP32[N]");
    scratch_write(program->folder, "models/pair/config.pbtxt",
                  "max_batch_size: 8 input { name: 'x' dims: 1 reshape { shape: [] } }");
    add_model(program, "models/scalar/1/model.onnx", "input x FP32[]; y = Neg(x); output y FP32[]");
    scratch_write(program->folder, "models/scalar/config.pbtxt",
                  "input { name: 'x' dims: 1 } output { name: 'y' dims: 1 }");
    add_model(program, "models/grow/1/model.onnx",
              "input x INT64[2]; y = Exp(Expand(FP32[1]{1}, x)); output y FP32[A,B]");
    scratch_write(program->folder, "models/chain/1/.keep", "");
    scratch_write(program->folder, "models/chain/config.pbtxt",
                  "\nensemble_scheduling { step [{ model_name: 'net' }] }");
    test_program_start(program, (const char *[]){"--model-repository", "models", "--model-control-mode", "explicit",
                                                 "--load-model", "*", "--max-memory", "64M", NULL});
}

static void configs_are_honoured(void **state) {
    start(*state);
    static const exchange cases[] = {
        {"GET /v2/models/net", "", 200,
         "'versions':['1','3'],'platform':'onnx_onnxv1','inputs':[{'name':'x','datatype':'FP32','shape':[-1,1,2,2]}],"
         "'outputs':[{'name':'y','datatype':'FP32','shape':[-1,2,2]}]}"},
        {"GET /v2/models/net/versions/1", "", 200, "'versions':['1'],"},
        {"GET /v2/models/net/config", "", 200,
         "'max_batch_size':2,'input':[{'name':'x','data_type':'TYPE_FP32','dims':[1,2,2],'reshape':{'shape':[4]},'"
         "optional':false,'format':'FORMAT_NCHW'"},
        {NET, "{" X("[1,1,2,2]", "[1,2,3,4]") "}", 200,
         "'3','outputs':[{'name':'y','datatype':'FP32','shape':[1,2,2],'data':[4.0,5.0,6.0,7.0]}]}"},
        {"POST /v2/models/net/versions/1/infer", "{" BEST(2) X("[2,1,2,2]", "[1,2,3,4,8,7,6,5]") "}", 200,
         "'shape':[2,2],'data':['-1.000000:0:ant','-2.000000:1:bee, \\'busy\\'','-5.000000:3','-6.000000:2:cat']"},
        {NET, "{" X("[1,4]", "[1,2,3,4]") "}", 400, "expected [-1,1,2,2]"},
        {NET, "{" X("[3,1,2,2]", "[1,2,3,4,1,2,3,4,1,2,3,4]") "}", 400, "max_batch_size, 2"},
        {NET, "{'outputs':[{'name':'z'}]," X("[1,1,2,2]", "[1,2,3,4]") "}", 400, "outputs are: y'"},
        {"GET /v2/models/bare/config", "", 200,
         "'max_batch_size':4,'input':[{'name':'x','data_type':'TYPE_FP32','dims':[-1],"},
        {"POST /v2/models/bare/infer", "{" BEST(9) X("[5,1]", "[1,2,3,4,5]") "}", 200, "'shape':[5,1],"},
        {"POST /v2/models/whole/infer", "{" BEST(1) X("[2,2]", "[4,3,2,5]") "}", 200,
         "'shape':[1],'data':['-2.000000:2']"},
        {"POST /v2/models/whole/infer", "{" X("[1,2]", "[1,2]") "}", 400, "expected [2,-1]"},
        {"POST /v2/models/pair/infer",
         "{'inputs':[{'name':'x','datatype':'FP32','shape':[2,1],'data':[1,2]},{'name':'w','datatype':'FP32','shape':["
         "2],'data':[5,7]}]}",
         200, "[6.0,9.0]"},
        {"POST /v2/models/pair/infer",
         "{'inputs':[{'name':'x','datatype':'FP32','shape':[2,1],'data':[1,2]},{'name':'w','datatype':'FP32','shape':["
         "1],'data':[5]}]}",
         400, "w has a batch of 1, but x has one of 2"},
        {"POST /v2/models/scalar/infer", "{" X("[1]", "[2]") "}", 200, "'shape':[1],'data':[-2.0]"},
        {"POST /v2/models/chain/infer", "{}", 400, "line 2: ensemble_scheduling is not supported"},
        {"POST /v2/systemsharedmemory/unregister", "", 404, "shared memory"},
    };
    expect_exchanges(*state, cases, HG_COUNT(cases));
    expect_reply(
        test_program_ask(*state, "POST /v2/models/bare/infer", "Inference-Header-Content-Length: 0\r\n", "12345678"),
        200, "[1,2]");
    expect_match(test_program_log(*state), "net.* ignored: instance_group");
}

static void statistics_count_rows_runs_and_failures(void **state) {
    start(*state);
    static const exchange cases[] = {
        {"GET /v2/models/net/versions/3/stats", "", 200, "'last_inference':0,'inference_count':0,'execution_count':0,"},
        {NET, "{" X("[2,1,2,2]", "[1,2,3,4,5,6,7,8]") "}", 200, ""},
        {NET, "{'parameters':{'priority':2,'timeout':18446744073709551615}," X("[1,1,2,2]", "[1,2,3,4]") "}", 200, ""},
        {NET, "{'parameters':{'timeout':1}," X("[1,1,2,2]", "[1,2,3,4]") "}", 503, "has expired"},
        {NET, "{'parameters':{'timeout':0.5}," X("[1,1,2,2]", "[1,2,3,4]") "}", 400, "microseconds"},
        {"GET /v2/models/net/versions/3/stats", "", 200,
         "'inference_count':3,'execution_count':2,'inference_stats':{'success':{'count':2,"},
        {"GET /v2/models/net/stats", "", 200, "{'name':'net','version':'1','last_inference':0,"},
        {"GET /v2/models/stats", "", 200, "'fail':{'count':2,"},
        {"GET /v2/models/none/stats", "", 404, "no model"},
    };
    expect_exchanges(*state, cases, HG_COUNT(cases));
    json_t *document =
        json_loads(test_program_ask(*state, "GET /v2/models/net/versions/3/stats", "", "").body, 0, NULL);
    json_int_t whole_ns, queue_ns, infer_ns;
    assert_int_equal(json_unpack(document, "{s[{s{s{sI}s{sI}s{sI}}}]}", "model_stats", "inference_stats", "success",
                                 "ns", &whole_ns, "queue", "ns", &queue_ns, "compute_infer", "ns", &infer_ns),
                     0);
    json_decref(document);
    assert_int_equal(infer_ns,
                     test_program_query(*state, "SELECT 1000 * sum(compute_us) FROM requests WHERE status = 200"));
    assert_true(whole_ns >= queue_ns + infer_ns);
}

static void models_are_loaded_and_unloaded_by_name(void **state) {
    start(*state);
    add_model(*state, "models/late/7/model.onnx", "input x FP32[N]; y = Neg(x); output y FP32[N]");
    add_model(*state, "outside/1/model.onnx", "input x FP32[N]; y = Neg(x); output y FP32[N]");
    static const exchange cases[] = {
        {"POST /v2/repository/index", "", 200, "{'name':'late','version':'7','state':'UNAVAILABLE'"},
        {"POST /v2/repository/models/late/load", "", 200, "{}"},
        {"POST /v2/models/late/infer", "{" X("[1]", "[2]") "}", 200, "[-2.0]"},
        {"POST /v2/repository/models/late/unload", "{'parameters':{'unload_dependents':false}}", 200, "{}"},
        {"GET /v2/models/late/ready", "", 400, "late"},
        {"POST /v2/repository/models/none/load", "{}", 404, "none"},
        {"POST /v2/repository/models/none/unload", "", 200, "{}"},
        {"POST /v2/repository/models/..%2Foutside/load", "", 400, "is a path"},
        {LOAD, "{'parameters':{'config':'{}','file:1/model.onnx':'AAAA'}}", 400,
         "file:1/model.onnx\\' is not supported"},
        {LOAD, "{'parameters':{'config':{}}}", 400, "inside a string"},
        {LOAD, "[]", 400, "expected an object"},
        {"POST /v2/repository/index", "{'ready':1}", 400, "true or false"},
        {LOAD, "{'parameters':{'config':'{\\'default_model_filename\\':\\'../../../outside/1/model.onnx\\'}'}}", 400,
         "inside the model"},
        {NET, "{" X("[1,1,2,2]", "[1,2,3,4]") "}", 200, "[4.0,5.0,6.0,7.0]"},
        {LOAD, "{'parameters':{'config':'{\\'default_model_filename\\':\\'net.onnx\\',\\'max_batch_size\\':\\'5\\'}'}}",
         200, "{}"},
        {"GET /v2/models/net/config", "", 200, "'max_batch_size':5,"},
        {NET, "{" X("[1,4]", "[1,2,3,4]") "}", 200, "{'name':'z'"},
        {LOAD, "", 200, "{}"},
        {"GET /v2/models/net/config", "", 200, "'max_batch_size':2,"},
    };
    expect_exchanges(*state, cases, HG_COUNT(cases));
}

static void what_could_never_fit_is_refused(void **state) {
    start(*state);
#define GROW(data)                                                                                                     \
    "POST /v2/models/grow/infer", "{'inputs':[{'name':'x','datatype':'INT64','shape':[2],'data':" data "}]}"
#define DEEP "[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[["
    static const exchange cases[] = {
        {NET, "{" X("[4294967296,4294967296]", "[]") "}", 400, "over 2^48 elements"},
        {NET, "{" X("[0,9223372036854775807,9223372036854775807]", "[]") "}", 400, "over 2^48 elements"},
        {NET, "{" X("[1000000,1000000]", "[1]") "}", 400, "has 1 elements"},
        {NET, "{" X("[1]", DEEP) "}", 400, "32"},
        {LOAD, "{'a':" DEEP, 400, "32"},
        {GROW("[100000,100000]"), 400, "can never give"},
        {GROW("[4294967296,4294967296]"), 400, "4294967296"},
        {GROW("[1,1]"), 200, "2.718281"},
    };
    expect_exchanges(*state, cases, HG_COUNT(cases));
}

static void check_lists_all_that_cannot_be_served(void **state) {
    test_program *program = *state;
    add_model(program, "good/net/2/model.onnx", "input x FP32[N]; y = Neg(x); output y FP32[N]");
    scratch_write(program->folder, "good/net/config.pbtxt", "optimization { graph { level: 1 } }");
    assert_string_equal(run(program, "check good", 0).text,
                        "net/2: ok\n  warning: these fields of its config are ignored: optimization\n");
    add_model(program, "bad/odd/1/model.onnx",
              "opset com.example 1; input x FP32[N]; y = A(B(C(D(E(F(G(H(I(J(J(Relu<slope=1>(x)))))))))))); output y "
              "FP32[N]");
    scratch_write(program->folder, "bad/odd/config.pbtxt", "sequence_batching {}\nmax_batchsize: 1");
    scratch_write(program->folder, "bad/engine/1/model.plan", "");
    scratch_write(program->folder, "bad/\x1b[2Jlfs/1/model.onnx", "version https://git-lfs.github.com/spec/v1\n");
    add_model(program, "bad/net.onnx", "input x FP32[N]; y = Neg(x); output y FP32[N]");
    const output out = run(program, "check good bad", 1);
    static const char *const lines[] = {
        "^net/2: ok$",
        "^odd/1: cannot be served\n  config.pbtxt, line 1: sequence_batching .*\n  config.pbtxt, line 2: "
        ".*max_batchsize\n  operator A is not",
        "^  operator I is not supported \\(1 node\\)\n  operator J is not supported \\(2 nodes\\)\n  operator Relu: "
        "attribute slope is not",
        "^engine/1: cannot be served\n  model.plan is for the backend tensorrt",
        "^\\\\x1b\\[2Jlfs/1: cannot be served\n.*Git LFS",
        "^net: cannot be served\n  good/net/2 has the same name",
        "4 of 5 cannot be served",
    };
    for (size_t i = 0; i < HG_COUNT(lines); i++) expect_match(out.text, lines[i]);
    expect_match(run(program, "check good/net", 1).text, "one model's folder");
    expect_match(run(program, "check", 2).text, "check needs");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        PROGRAM_TEST(configs_are_honoured),
        PROGRAM_TEST(statistics_count_rows_runs_and_failures),
        PROGRAM_TEST(models_are_loaded_and_unloaded_by_name),
        PROGRAM_TEST(what_could_never_fit_is_refused),
        PROGRAM_TEST(check_lists_all_that_cannot_be_served),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
