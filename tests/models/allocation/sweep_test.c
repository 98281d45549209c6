/* Fails the Nth request for memory, for every N, from opening the device to a model's answers. Each time there must be
 * HG_NO_MEMORY or the right answer, and everything must be given back. LeakSanitizer sees what no budget is charged. */
#include <glob.h>
#include <unistd.h>

#include "gemm/cpu/device.h"
#include "models/onnx/reader.h"
#include "models/runner.h"
#include "tests/models/allocation/failing.h"
#include "tests/scratch.h"
#include "tests/support/onnx_writer.h"
#include "tests/support/tensor_text.h"

enum { MAX_INPUTS = 16, MAX_LAYERS = 16, JOBS = 2 };

typedef struct {
    const char *path;
    const hg_tensor *inputs;
    hg_precision precision;
} trial;

typedef struct {
    hg_memory_budget budget;
    hg_device_list devices;
    hg_model *model;
    hg_engine *engine;
    hg_runner *runner;
    hg_arena arena;
    hg_job jobs[JOBS];
    hg_error err;
} attempt;

static hg_status run_jobs(attempt *a, const trial *t) {
    for (int j = 0; j < JOBS; j++) a->jobs[j] = (hg_job){.inputs = t->inputs, .arena = &a->arena};
    bool can_join = hg_model_can_join(a->model, t->inputs, t->inputs);
    hg_runner_run(a->runner, (hg_job *[]){&a->jobs[0], &a->jobs[1]}, can_join ? JOBS : 1);
    for (int j = 0; j < JOBS; j++)
        if (a->jobs[j].status != HG_OK) return hg_fail(&a->err, a->jobs[j].status, "%s", a->jobs[j].error.text);
    return HG_OK;
}

static hg_status attempt_init(attempt *a, const trial *t) {
    *a = (attempt){.budget.limit_bytes = 1 << 30, .arena.budget = &a->budget, .devices.count = 1};
    HG_TRY(hg_cpu_open(&(hg_cpu_options){.threads = 1, .budget = &a->budget}, a->devices.devices, &a->err));
    HG_TRY(hg_model_load(t->path, &a->budget, &a->model, &a->err));
    HG_TRY(hg_model_check_inputs(a->model, t->inputs, &a->err));
    hg_placement layers[MAX_LAYERS];
    size_t count;
    hg_model_layers(a->model, &count);
    assert_true(count <= MAX_LAYERS);
    for (size_t i = 0; i < count; i++) layers[i] = (hg_placement){.precision = t->precision};
    HG_TRY(hg_engine_create(a->model, &(hg_plan){.layers = layers}, &a->devices, &a->engine, &a->err));
    HG_TRY(hg_runner_create(a->engine, &a->runner, &a->err));
    return run_jobs(a, t);
}

static void attempt_fini(attempt *a) {
    hg_runner_destroy(a->runner);
    hg_engine_destroy(a->engine);
    hg_model_destroy(a->model);
    if (a->devices.devices[0]) a->devices.devices[0]->ops->destroy(a->devices.devices[0]);
    hg_arena_fini(&a->arena);
}

static int first_free_descriptor(void) {
    int descriptor = dup(STDERR_FILENO);
    close(descriptor);
    return descriptor;
}

static bool has_same_answers(const attempt *a, const attempt *expected) {
    size_t count;
    hg_model_outputs(expected->model, &count);
    for (int j = 0; j < JOBS && a->jobs[j].outputs; j++)
        for (size_t i = 0; i < count; i++)
            if (!(test_tensor_error(&a->jobs[j].outputs[i], &expected->jobs[0].outputs[i]) <= 1e-6)) return false;
    return true;
}

/* Says whether there was an Nth request. */
static bool survives_failure(const trial *t, long nth, const attempt *expected) {
    const int descriptor = first_free_descriptor();
    attempt a;
    fail_allocation(nth);
    hg_status status = attempt_init(&a, t);
    const bool has_failed = stop_failing();
    if (status != HG_OK && (status != HG_NO_MEMORY || !strstr(a.err.text, "memory")))
        fail_msg("%s, request %ld: status %d, \"%s\"", t->path, nth, status, a.err.text);
    if (status != HG_OK && a.runner) expect_ok(run_jobs(&a, t), &a.err); /* the runner must still work */
    if (a.runner && !has_same_answers(&a, expected)) fail_msg("%s, request %ld: a wrong answer", t->path, nth);
    attempt_fini(&a);
    if (hg_memory_used_bytes(&a.budget) != 0 || first_free_descriptor() != descriptor)
        fail_msg("%s, request %ld: memory or a file is still held", t->path, nth);
    return has_failed;
}

/* How many requests there were; none if the model does not run even so. */
static long sweep(const trial *t) {
    attempt expected;
    long requests = 0;
    if (attempt_init(&expected, t) == HG_OK)
        while (survives_failure(t, requests + 1, &expected)) requests++;
    attempt_fini(&expected);
    return requests;
}

static void fused_models_in_each_precision(void **state) {
    static const char *const examples[][2] = {
        {"FP32[1,16,8,8]~1",
         "c = Relu(BatchNormalization(Conv<pads=[1,1,1,1]>(x, FP32[16,16,3,3]~0.1), FP32[16]~1, FP32[16]~1, FP32[16]~1,"
         " FP32[16]~(1,2))); d = Add(c, Conv<group=16>(c, FP32[16,1,1,1]~1));"
         "y = Gemm(Flatten(GlobalAveragePool(MaxPool<kernel_shape=[2,2]>(d))), FP32[16,10]~1, FP32[10]~1)"},
        {"INT64[1,5]~(0,40)",
         "e = LayerNormalization(Gather(FP32[40,32]~1, x), FP32[32]~1); s = Concat<axis=0>(Shape(x), [2,16]);"
         "q = Transpose<perm=[0,2,1,3]>(Reshape(Add(MatMul(e, FP32[32,32]~0.2), FP32[32]~1), s));"
         "k = Transpose<perm=[0,2,3,1]>(Reshape(Add(MatMul(e, FP32[32,32]~0.2), FP32[32]~1), s));"
         "h = MatMul(MatMul(Softmax(Div(MatMul(q, k), 4.0)), q), Transpose(FP32[64,16]~0.2));"
         "y = Mul(Mul(h, 0.5), Add(Erf(Div(h, 1.4142135)), 1.0))"},
        {"INT64[1,5]~(0,9)",
         "opset com.microsoft 1; e, n = com.microsoft.EmbedLayerNormalization(x, _, FP32[9,8]~1, FP32[5,8]~1, _, "
         "FP32[8]~1, _, x);"
         "a = com.microsoft.Attention<num_heads=2, unidirectional=1>(e, FP32[8,24]~1, FP32[24]~1, n);"
         "y = com.microsoft.FusedGemm<activation='Relu'>(Flatten<axis=2>(Cast<to=1>(a)), FP32[8,4]~1)"},
        {"FP32[2,32]~1",
         "y = GroupedMatMul(x, FP32[3,32,16]~1, ArgMax<axis=1>(MatMul(x, FP32[32,3]~1)), FP32[3,16]~1)"},
    };
    const hg_precision precisions[] = {HG_PRECISION_F32, HG_PRECISION_BF16, HG_PRECISION_INT8, HG_PRECISION_W8};
    const scratch_path path = scratch_join(*state, "model.onnx");
    for (size_t i = 0; i < HG_COUNT(examples) * HG_COUNT(precisions); i++) {
        const char *const *example = examples[i % HG_COUNT(examples)];
        const hg_precision precision = precisions[i / HG_COUNT(examples)];
        hg_arena arena = {0};
        const hg_tensor input = test_tensor(&arena, 1, "%s", example[0]);
        test_onnx *model = test_onnx_create();
        test_onnx_add(model, "input x %s; %s; output y FP32", hg_type_name(input.type), example[1]);
        if (precision == HG_PRECISION_BF16) test_onnx_externalize(model, *state, "weights.bin");
        test_onnx_save(model, path.text);
        test_onnx_destroy(model);
        assert_true(sweep(&(trial){path.text, &input, precision}) > 100);
        hg_arena_fini(&arena);
    }
}

static void a_model_that_is_walked(void **state) {
    const scratch_path path = scratch_join(*state, "model.onnx");
    test_onnx_write(path.text, "%s",
                    "input x FP32[300,4]; function own.F<a=2.0>(p) { q = Elu<alpha=@a>(p); output q }\n"
                    "q, r = Loop<body={input i; input go; input s; e = MatMul(Gather(x, i), FP32[4,4]~1)\n"
                    "  f = If<then_branch={g = own.F(e); output g}, else_branch={output e}>(Less(i, 1))\n"
                    "  t = SequenceInsert(s, f); output go; output t; output f}>(3, _, SequenceEmpty())\n"
                    "y = Add(ConcatFromSequence<axis=0, new_axis=1>(q), r); output y FP32");
    hg_arena arena = {0};
    const hg_tensor input = test_tensor(&arena, 1, "FP32[300,4]~1");
    assert_true(sweep(&(trial){path.text, &input, HG_PRECISION_F32}) > 100);
    hg_arena_fini(&arena);
}

static bool sweep_onnx_case(const char *folder) {
    hg_arena arena = {0};
    hg_error err;
    hg_tensor inputs[MAX_INPUTS] = {0};
    bool is_readable = true;
    for (int i = 0; i < MAX_INPUTS && is_readable; i++) {
        char name[64];
        snprintf(name, sizeof name, "test_data_set_0/input_%d.pb", i);
        const scratch_path path = scratch_join(folder, name);
        if (access(path.text, F_OK) != 0) break;
        is_readable = hg_onnx_read_tensor(path.text, &arena, &inputs[i], &err) == HG_OK;
    }
    const scratch_path path = scratch_join(folder, "model.onnx");
    const bool has_run = is_readable && sweep(&(trial){path.text, inputs, HG_PRECISION_F32}) > 0;
    hg_arena_fini(&arena);
    return has_run;
}

/* Of the cases that ONNX names alike, such as test_add and test_add_bcast, the first that runs is enough. */
static void a_case_of_each_operator(void **state) {
    glob_t cases;
    const scratch_path prefix = scratch_join(*state, "node/test_");
    assert_int_equal(glob(scratch_join(*state, "node/test_*").text, 0, NULL, &cases), 0);
    const char *last = "";
    int swept = 0;
    for (size_t i = 0; i < cases.gl_pathc; i++) {
        const char *name = cases.gl_pathv[i] + strlen(prefix.text);
        const size_t length = strcspn(name, "_");
        if (length == strcspn(last, "_") && strncmp(name, last, length) == 0) continue;
        if (strstr(name, "bernoulli")) continue; /* it never gives the same answer twice */
        if (!sweep_onnx_case(cases.gl_pathv[i])) continue;
        last = name;
        swept++;
    }
    globfree(&cases);
    assert_true(swept > 60);
}

int main(int argc, char **argv) {
    if (argc != 2) return fputs("usage: test_models_allocation ONNX_TEST_DATA\n", stderr), 2;
    const struct CMUnitTest tests[] = {
        scratch_test(fused_models_in_each_precision),
        scratch_test(a_model_that_is_walked),
        cmocka_unit_test_prestate(a_case_of_each_operator, argv[1]),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
