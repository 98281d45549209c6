/* Jobs run as one only where the graph keeps them apart, and either way each gets the bits that it gets alone. */
#include <math.h>

#include "tests/models/run/subject.h"

enum { JOBS = 3 };

typedef struct {
    const char *shape; /* of a job's input, past the first axis */
    const char *body;
} example;

static void expect_same_bits(const hg_tensor *actual, const hg_tensor *expected, const char *body) {
    if (!hg_shape_equal(&actual->shape, &expected->shape) ||
        memcmp(actual->data, expected->data, hg_tensor_bytes(actual)) != 0)
        fail_msg("the answer changes in a batch:\n%s", body);
}

/* The middle job holds NaN and huge values. The jobs have 4 rows in all, which is also a size of the examples. */
static void check(const char *folder, const example *e, hg_precision precision, size_t batch_jobs) {
    char text[1024];
    snprintf(text, sizeof text, "input x FP32; %s; output y FP32", e->body);
    subject s;
    expect_ok(subject_open_text(&s, folder, text, precision), &s.err);
    hg_job jobs[JOBS], *pointers[JOBS];
    for (int j = 0; j < JOBS; j++) {
        snprintf(text, sizeof text, "FP32[%d%s]~%s", j == 2 ? 2 : 1, e->shape, j == 1 ? "1e30" : "1");
        jobs[j] = (hg_job){.inputs = subject_tensors(&s, j, text), .arena = &s.arena};
        if (j == 1) *(float *)jobs[j].inputs->data = NAN;
        assert_true(hg_model_can_join(s.model, jobs[0].inputs, jobs[j].inputs));
        pointers[j] = &jobs[j];
    }
    hg_runner_run(s.runner, pointers, JOBS);
    for (int j = 0; j < JOBS; j += 2) {
        hg_job alone = subject_run(&s, jobs[j].inputs);
        expect_ok(alone.status, &alone.error);
        expect_ok(jobs[j].status, &jobs[j].error);
        expect_same_bits(jobs[j].outputs, alone.outputs, e->body);
        if (jobs[j].batch_jobs != batch_jobs) fail_msg("%zu jobs ran together:\n%s", jobs[j].batch_jobs, e->body);
    }
    subject_close(&s);
}

#define ROWS_OF_X "n = Slice(Shape(x), [0], [1]); "

static void graphs_that_keep_rows_apart_are_batched(void **state) {
    static const example examples[] = {
        {",4,64", "y = LayerNormalization(Add(x, Relu(MatMul(x, FP32[64,64]~1))), FP32[64]~1)"},
        {",16,6,6", "y = Flatten(GlobalAveragePool(MaxPool<kernel_shape=[2,2]>(Conv(x, FP32[32,16,3,3]~1))))"},
        {",4,4,16", "y = MatMul(Softmax(MatMul(x, Transpose<perm=[0,1,3,2]>(x))), x)"},
        {",4,8", ROWS_OF_X "y = Concat<axis=1>(Expand(FP32[1,1,8]~1, Concat<axis=0>(n, [1,8])), x)"},
        {",4,8", ROWS_OF_X "y = Reshape(Softmax(Reshape(x, [-1,8])), Concat<axis=0>(n, [32]))"},
        {",4,8", ROWS_OF_X "y = Slice(x, [0,1], Concat<axis=0>(n, [3]))"},
        {",600", "y = Add(x, Sin(Mul(ConstantOfShape<value=FP32[1]{0.3}>(Shape(x)), FP32[600]~9)))"},
        {",4,8", "y = Gather<axis=1>(x, [3,0])"},
        {",4,8", "y = Reshape(x, [-1,8])"},
        {",96,3,3", "y = ConvTranspose<strides=[2,2]>(x, FP32[96,4,4,3]~1)"},
        {",8,3,3,3", "y = Conv<pads=[1,1,1,1,1,1]>(x, FP32[4,8,3,3,3]~1)"},
        {",2,3,3", "y = DeformConv(x, FP32[4,2,1,1]~1, x)"},
        {",4,96", "y = Einsum<equation='bhd,hdk,bje->bkj'>(x, FP32[4,96,8]~1, x)"},
        {",4,32", "y = Attention<q_num_heads=2, kv_num_heads=2, is_causal=1>(x, x, x)"},
        {",4,8", "y, _ = LinearAttention<q_num_heads=2, kv_num_heads=2, update_rule='linear'>(x, x, x)"},
        {",128", "y = GroupedMatMul(x, FP32[3,128,9]~1, ArgMax<axis=1>(Slice(x, [0], [3], [1])))"},
        {",4,8", "y, _ = CausalConvWithState(x, FP32[4,1,3]~1)"},
        {",4,64", "y = GRU<layout=1, direction='bidirectional'>(x, FP32[2,192,64]~0.2, FP32[2,192,64]~0.2)"},
        {",2,8", "y = RotaryEmbedding<num_heads=2>(x, FP32[5,2]~1, FP32[5,2]~1, INT64[1,2]{3,4})"},
        {",64,1", "y = STFT(x, 8, HannWindow(16))"},
        {",9,16", "h = MatMul(Softmax(MatMul(x, Transpose<perm=[0,2,1]>(x))), x); "
                  "y = Gather<axis=1>(LayerNormalization(MatMul(h, FP32[16,16]~1), FP32[16]~1), 2)"},
        {",4,8", ROWS_OF_X "y = Resize<mode='cubic'>(x, _, _, Concat<axis=0>(n, [7,5]))"},
        {",40,8", ROWS_OF_X "opset 19; y = Resize<mode='linear', antialias=1>(x, _, _, Concat<axis=0>(n, [3,1]))"},
        {",4,8",
         "v, i = TopK(x, [3]); y = ScatterElements<axis=2, reduction='add'>(x, i, GatherElements<axis=2>(x, i))"},
        {",3,4,2", "y = LRN<size=3>(GridSample(x, x))"},
        {",2,3", ROWS_OF_X "opset 20; y = AffineGrid(x, Concat<axis=0>(n, [1,3,2]))"},
        {",2,4,4,4", "y = Det(LpPool<kernel_shape=[2,2,2]>(Atan(x)))"},
        {",4,8", "opset 29; y = Hardmax(LpNormalization(LogCumSumExp<axis=1>(CumProd(x, 2))))"},
    };
    static const hg_precision precisions[] = {HG_PRECISION_F32, HG_PRECISION_BF16, HG_PRECISION_INT8, HG_PRECISION_W8};
    for (size_t i = 0; i < HG_COUNT(examples); i++)
        for (size_t p = 0; p < HG_COUNT(precisions); p++) check(*state, &examples[i], precisions[p], JOBS);
}

static void graphs_that_mix_rows_run_in_turn(void **state) {
    static const example examples[] = {
        {",4", "y = Softmax<axis=0>(x)"},
        {",4", "y = Sub(x, ReduceMean(x))"},
        {",4", "y = CumSum(x, 0)"},
        {",4", "y = MatMul(MatMul(x, Transpose(x)), x)"},
        {",4", "y = Concat<axis=0>(x, x)"},
        {",4", "y = Tile(x, [2,1])"},
        {",4", "y = Slice(x, [-1], [-99], [0], [-1])"},
        {",4", "y = Reshape(Transpose(x), Shape(x))"},
        {",4", "y = Add(x, Gather(x, 0))"},
        {",4", "y = Trilu(x)"},
        {",4", "y = Einsum<equation='ai,bi->ai'>(x, x)"},
        {",4,2", "y = DFT<axis=0>(x)"},
        {",4,2", "y = RNN(x, FP32[1,3,2]~1, FP32[1,3,3]~1)"},
        {",4", "y = TopK<axis=0>(x, Slice(Shape(x), [0], [1]))"},
        {",4", "y = ScatterElements(x, INT64[1,4]{0}, FP32[1,4]~1)"},
        {",4", "y = Add(x, EyeLike(x))"},
        {",4", "y = Add(x, RandomNormalLike<seed=1.0>(x))"},
        {",4", "y = Add(x, RandomNormal<seed=1.0, shape=[4]>())"},
        {",1,4", "v, i = MaxPool<kernel_shape=[2]>(x); y = Cast<to=1>(i)"},
        {",2,2,2", "y = MeanVarianceNormalization(x)"},
        {",1", "y = BatchNormalization<training_mode=1>(x, [1.0], [0.0], [0.0], [1.0])"},
        {",4", "y = Resize<mode='linear'>(x, _, [2.0,1])"},
        {",4", "y = Slice(Pad(x, [1,0,0,0]), [0], [-1])"},
        {",4", "y = LayerNormalization<axis=0>(x, 2.0)"},
        {",4", ROWS_OF_X "y = Div(x, Cast<to=1>(n))"},
        {",4", ROWS_OF_X "y = Add(x, Slice(FP32[4,4]~1, [0], n))"},
        {",9", ROWS_OF_X "y = Slice(x, n, Add(n, 2), [1])"},
        {",4", ROWS_OF_X "y = Add(x, Unsqueeze(Cast<to=1>(Range(0, Squeeze(n), 1)), [1]))"},
        {",4", "y = FP32[4,4]~1"},
    };
    for (size_t i = 0; i < HG_COUNT(examples); i++) check(*state, &examples[i], HG_PRECISION_F32, 1);
}

/* With 4 rows in all, the shapes of one row and of the batch both bind, and look just like a batch's. */
static void rows_that_line_up_with_another_axis_run_in_turn(void **state) {
    subject s;
    const char *text = "input x FP32[N,4]; y = Add(x, ReduceSum<keepdims=0>(x, [1])); output y FP32";
    expect_ok(subject_open_text(&s, *state, text, HG_PRECISION_F32), &s.err);
    hg_job jobs[4], *pointers[4];
    for (int j = 0; j < 4; j++) {
        jobs[j] = (hg_job){.inputs = subject_tensors(&s, j, "FP32[1,4]~1"), .arena = &s.arena};
        pointers[j] = &jobs[j];
    }
    hg_runner_run(s.runner, pointers, 4);
    assert_int_equal(jobs[3].batch_jobs, 1);
    expect_same_bits(jobs[3].outputs, subject_run(&s, jobs[3].inputs).outputs, text);
    subject_close(&s);
}

static void a_bad_index_fails_only_its_own_job(void **state) {
    subject s;
    expect_ok(subject_open_text(&s, *state, "input i INT64[N,2]; words: y = Gather(FP32[3]{5,6,7}, i); output y FP32",
                                HG_PRECISION_F32),
              &s.err);
    hg_job good = {.inputs = subject_tensors(&s, 0, "INT64[1,2]{2,-3}"), .arena = &s.arena};
    hg_job bad = {.inputs = subject_tensors(&s, 0, "INT64[1,2]{0,3}"), .arena = &s.arena};
    hg_runner_run(s.runner, (hg_job *[]){&bad, &good}, 2);
    expect_error(bad.status, HG_INVALID, &bad.error, "words");
    expect_ok(good.status, &good.error);
    expect_same_bits(good.outputs, subject_tensors(&s, 0, "FP32[1,2]{7,5}"), "");
    subject_close(&s);
}

static void only_a_free_first_axis_may_differ(void **state) {
    subject s;
    expect_ok(subject_open_text(&s, *state, "input a FP32[N,S]; input b FP32[M,S]; y = Add(a, b); output y FP32",
                                HG_PRECISION_F32),
              &s.err);
    const hg_tensor *one = subject_tensors(&s, 0, "FP32[1,3]~1; FP32[1,3]~1");
    assert_true(hg_model_can_join(s.model, one, subject_tensors(&s, 0, "FP32[2,3]~1; FP32[2,3]~1")));
    assert_false(hg_model_can_join(s.model, one, subject_tensors(&s, 0, "FP32[1,4]~1; FP32[1,4]~1")));
    assert_false(hg_model_can_join(s.model, one, subject_tensors(&s, 0, "FP32[2,3]~1; FP32[1,3]~1")));
    assert_false(hg_model_can_join(s.model, one, subject_tensors(&s, 0, "FP32[0,3]~1; FP32[0,3]~1")));
    subject_close(&s);
}

/* Gives the memory that the run holds. */
static size_t run_with_cache(subject *s, const hg_tensor *inputs, size_t cache_bytes, const hg_tensor **output,
                             const char **steps) {
    hg_runner_trim(s->runner);
    s->devices.devices[0]->cache_bytes = cache_bytes;
    const hg_job job = subject_run(s, inputs);
    expect_ok(job.status, &job.error);
    *output = job.outputs, *steps = subject_steps(s, inputs);
    return hg_memory_used_bytes(&s->budget);
}

#define BLOCK                                                                                                          \
    "a = Relu(Conv(x, FP32[64,8,1,1]~1)); b = Conv<group=64, pads=[1,1,1,1]>(a, FP32[64,1,3,3]~1);"                    \
    "c = Relu(Add(a, Conv(Mul(b, Sigmoid(GlobalAveragePool(b))), FP32[64,64,1,1]~0.1))); "
#define POOL(x) "y = MaxPool<kernel_shape=[4,4], strides=[4,4]>(" x ")"

static void slices_of_a_batch_give_its_bits_in_less_memory(void **state) {
    static const struct {
        const char *body;
        bool saves_memory;
    } cases[] = {
        {BLOCK POOL("c"), true},
        {BLOCK POOL("Conv<pads=[1,1,1,1]>(Concat<axis=1>(c, x), FP32[16,72,3,3]~0.1)"), true},
        {BLOCK "r = LayerNormalization(Transpose<perm=[0,2,3,1]>(c), FP32[64]~1); y = MatMul(r, FP32[64,4]~1)", true},
        {"r = Relu(Reshape(x, [7,256,32])); h = MatMul(r, FP32[32,96]~0.2); q, k, v = Split<axis=2>(h); "
         "s = Add(MatMul(q, Transpose<perm=[0,2,1]>(k)), Transpose<perm=[0,2,1]>(Slice(r, [0], [1], [2]))); "
         "n = LayerNormalization(Add(r, MatMul(Softmax(s), v)), FP32[32]~1); "
         "y = MatMul(Relu(MatMul(n, FP32[32,256]~0.2)), FP32[256,4]~0.2)",
         true},
        /* In these, images meet. */
        {BLOCK POOL("Add(c, Slice(c, [-1], [-99], [0], [-1]))"), false},
        {BLOCK POOL("Add(a, Slice(c, [6], [7], [0]))"), false},
        {BLOCK POOL("Sub(c, ReduceMean<axes=[0]>(b))"), false},
    };
    for (size_t i = 0; i < 2 * HG_COUNT(cases); i++) {
        char text[1024];
        snprintf(text, sizeof text, "input x FP32; %s; output y FP32", cases[i / 2].body);
        subject s;
        expect_ok(subject_open_text(&s, *state, text, i % 2 ? HG_PRECISION_INT8 : HG_PRECISION_F32), &s.err);
        const hg_tensor *inputs = subject_tensors(&s, i, "FP32[7,8,32,32]~1"), *whole, *sliced;
        const char *whole_steps, *sliced_steps;
        const size_t whole_bytes = run_with_cache(&s, inputs, (size_t)1 << 40, &whole, &whole_steps);
        const size_t sliced_bytes = run_with_cache(&s, inputs, i % 2 ? 1 : 1600000, &sliced, &sliced_steps);
        expect_same_bits(sliced, whole, text);
        assert_string_equal(sliced_steps, whole_steps);
        if (cases[i / 2].saves_memory) assert_in_range(sliced_bytes, 0, whole_bytes * 3 / 4);
        subject_close(&s);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(graphs_that_keep_rows_apart_are_batched),
        scratch_test(graphs_that_mix_rows_run_in_turn),
        scratch_test(rows_that_line_up_with_another_axis_run_in_turn),
        scratch_test(slices_of_a_batch_give_its_bits_in_less_memory),
        scratch_test(a_bad_index_fails_only_its_own_job),
        scratch_test(only_a_free_first_axis_may_differ),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
