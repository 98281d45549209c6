/* Operators with a GEMM inside: the layers and steps that they become, in each precision, and the words of their
 * errors. Their answers are checked by ONNX's cases, and against ONNX Runtime in tests/interop/test_layers.py. */
#include "gemm/check/record.h"
#include "gemm/cpu/device.h"
#include "gemm/cpu/gemm/layer.h"
#include "tests/models/run/subject.h"
#include "tests/support/onnx_writer.h"
#include "tests/support/tensor_text.h"

typedef struct {
    const char *input, *body;
    const char *layers; /* each one's name, and after a colon how many weights it has packed */
    const char *steps;
} example;

#define LSTM_WEIGHTS "FP32[2,256,64]~0.2, FP32[2,256,64]~0.2, FP32[2,512]~0.2"

static const example examples[] = {
    {"FP32[1,32,9]~1", "n: y = ConvTranspose<strides=[4], pads=[2,2]>(x, FP32[32,16,8]~1, FP32[16]~1)", "n:4096",
     "copy conv map copy"},
    {"FP32[1,96,4,5]~1", "n: y = ConvTranspose<strides=[2,2]>(x, FP32[96,4,3,3]~1)", "n:3456", "copy conv host copy"},
    {"FP32[1,8,4,5,6]~1", "n: y = Conv(x, FP32[4,8,3,3,3]~1)", "n:864", "copy conv copy"},
    {"FP32[1,16,5,5]~1", "n: y = DeformConv(x, FP32[4,16,3,3]~1, FP32[1,18,3,3]~2)", "n:576", "copy host conv copy"},
    {"FP32[2,3,64]~1", "n: y = Einsum<equation='abc,cde->abde'>(x, FP32[64,4,8]~1)", "n:2048", "gemm"},
    {"FP32[5,3,96]~1", "n: y = Einsum<equation='hdk,shd->shk'>(FP32[3,96,8]~1, x)", "n:2304", "conv"},
    {"FP32[5,64]~1", "n: y = Einsum<equation='bi,oij,bj->bo'>(x, FP32[3,64,64]~1, x)", "n/1:12288 n/2:0", NULL},
    {"FP32[2,9,3,16]~1",
     "s = Softmax(Einsum<equation='aecd,abcd->acbe'>(x, x)); n: y = Einsum<equation='acbe,aecd->abcd'>(s, x)", NULL,
     "attention"},
    {"FP32[1,9,64]~1", "opset 23; n: y = Attention<q_num_heads=4, kv_num_heads=4, is_causal=1>(x, x, x)", "n:0",
     "attention"},
    {"FP32[1,2,9,16]~1", "opset 23; n: y = Attention<softcap=2.0>(x, x, x)", "n/scores:0 n/values:0", NULL},
    {"FP32[6,7,64]~1", "n: y = LSTM<direction='bidirectional'>(x, " LSTM_WEIGHTS ")",
     "n/input:32768 n/forward:16384 n/reverse:16384", "gemm recurrence recurrence copy copy"},
    {"FP32[6,2,64]~1", "n: _, y = GRU(x, FP32[1,192,64]~0.2, FP32[1,192,64]~0.2)", "n/input:12288 n/forward:12288",
     "gemm recurrence copy"},
    {"FP32[9,128]~1", "n: y = GroupedMatMul(x, FP32[3,128,20]~1, INT64[9,2]~(0,3), FP32[3,20]~1)", "n:7680", NULL},
    {"FP32[600,64]~1", "n: y = GroupedMatMul<transB=1>(x, FP16[3,5,64]~1, INT32[600,2]{1})", "n:960", NULL},
    {"FP32[1,300,1]~1", "n: y = STFT(x, 16, HannWindow(64))", "n:4224", "map gemm"},
    {"FP32[1,3000,1]~1", "n: y = DFT<onesided=1>(x, 3000)", "", "host"},
};

static hg_status open_example(subject *s, const char *folder, const example *e, hg_precision precision) {
    char text[1024];
    snprintf(text, sizeof text, "input x %.4s; %s; output y %.4s", e->input, e->body, e->input);
    return subject_open_text(s, folder, text, precision);
}

static const hg_tensor *answer(subject *s, const example *e) {
    const hg_job job = subject_run(s, subject_tensors(s, 0, e->input));
    expect_ok(job.status, &job.error);
    return job.outputs;
}

static void each_product_is_a_layer(void **state) {
    for (const example *e = examples; e < examples + HG_COUNT(examples); e++) {
        subject s;
        expect_ok(open_example(&s, *state, e, HG_PRECISION_F32), &s.err);
        char names[256] = "", *end = names, text[1024], ports[64];
        size_t count;
        const hg_layer *layers = hg_model_layers(s.model, &count);
        for (size_t i = 0; i < count; i++)
            end += sprintf(end, "%s%s:%d", i ? " " : "", layers[i].name, (int)layers[i].weight_count);
        if (e->layers) assert_string_equal(names, e->layers);
        subject_close(&s);
        snprintf(ports, sizeof ports, "x %s", e->input);
        snprintf(text, sizeof text, "%s; output y FP32", e->body);
        expect_same_as_unfused(*state, ports, text, e->steps);
    }
}

static void narrow_weights_round_and_no_more(void **state) {
    static const double limits[HG_PRECISION_COUNT] = {
        [HG_PRECISION_BF16] = 0.01, [HG_PRECISION_INT8] = 0.04, [HG_PRECISION_W8] = 0.04, [HG_PRECISION_W4] = 0.25};
    for (const example *e = examples; e < examples + HG_COUNT(examples); e++) {
        subject exact, narrow;
        expect_ok(open_example(&exact, *state, e, HG_PRECISION_F32), &exact.err);
        const hg_tensor *expected = answer(&exact, e);
        size_t count;
        const hg_layer *layers = hg_model_layers(exact.model, &count);
        const bool is_spectrum = strstr(e->body, "FT"), has_weights = count > 0 && layers->weight_count > 0;
        for (hg_precision precision = 0; precision < HG_PRECISION_COUNT; precision++) {
            if (limits[precision] == 0) continue;
            expect_ok(open_example(&narrow, *state, e, precision), &narrow.err);
            const double error = test_tensor_error(answer(&narrow, e), expected);
            if (is_spectrum ? error != 0 : !(error < limits[precision]) || (has_weights && error == 0))
                fail_msg("off by %g in %s: %s", error, hg_precision_name(precision), e->body);
            subject_close(&narrow);
        }
        subject_close(&exact);
    }
}

static void a_recurrence_stays_on_the_cpu(void **state) {
    static const example e = {"FP32[6,1,8]~1", .body = "y = RNN(x, FP32[1,8,8]~1, FP32[1,8,8]~1)"};
    subject s;
    expect_ok(open_example(&s, *state, &e, HG_PRECISION_F32), &s.err);
    const hg_tensor *expected = answer(&s, &e);
    hg_runner_destroy(s.runner);
    hg_engine_destroy(s.engine);
    hg_device **other = &s.devices.devices[s.devices.count++];
    expect_ok(hg_cpu_open(&(hg_cpu_options){.threads = 1}, other, &s.err), &s.err);
    hg_placement placements[] = {{1, HG_PRECISION_F32}, {1, HG_PRECISION_TF32}};
    expect_ok(hg_engine_create(s.model, &(hg_plan){.layers = placements}, &s.devices, &s.engine, &s.err), &s.err);
    expect_ok(hg_runner_create(s.engine, &s.runner, &s.err), &s.err);
    assert_int_equal(hg_engine_plan(s.engine)->layers[0].device, 1);
    assert_int_equal(hg_engine_plan(s.engine)->layers[1].device, 0);
    assert_true(test_tensor_error(answer(&s, &e), expected) == 0);
    subject_close(&s);
    (*other)->ops->destroy(*other);
}

/* Of a subject that has up to two layers, in f32. */
static void start_checking(subject *s, hg_checks *checks) {
    hg_runner_destroy(s->runner);
    hg_engine_destroy(s->engine);
    hg_cpu_set_checks(s->devices.devices[0], checks);
    expect_ok(
        hg_engine_create(s->model, &(hg_plan){.layers = (hg_placement[2]){{0}}}, &s->devices, &s->engine, &s->err),
        &s->err);
    expect_ok(hg_runner_create(s->engine, &s->runner, &s->err), &s->err);
}

/* The second layer writes over its residual, so both layers run twice. */
static void a_checked_run_outlives_the_loss_of_a_residual(void **state) {
    const example e = {"FP32[30,40]~1",
                       .body = "h = MatMul(x, FP32[40,64]~0.3); y = Add(MatMul(Neg(x), FP32[40,64]~0.3), h)"};
    subject s;
    hg_checks checks = {0};
    expect_ok(open_example(&s, *state, &e, HG_PRECISION_F32), &s.err);
    const hg_tensor *expected = answer(&s, &e);
    start_checking(&s, &checks);
    const hg_packed_layer *second = (const hg_packed_layer *)hg_engine_packed(s.engine, HG_PHASE_PREFILL, 1);
    for (uint64_t round = 1; round <= 2; round++) {
        second->panels[3] ^= 0x40;
        assert_memory_equal(answer(&s, &e)->data, expected->data, hg_tensor_bytes(expected));
        assert_int_equal(checks.faults, round);
        assert_int_equal(checks.steps, 4 * round);
    }
    second->panels[3] ^= 0x40;
    assert_non_null(strstr(subject_steps(&s, subject_tensors(&s, 0, e.input)), "gemm"));
    assert_int_equal(checks.faults, 3);
    subject_close(&s);
}

/* Small whole numbers, so that any order of summation is exact. Expert 1 has no rows. */
static void experts_give_the_plain_sums(void **state) {
    enum { TOKENS = 30, DEPTH = 70, OUTPUTS = 33 };
    hg_arena arena = {0};
    const hg_tensor weights = test_tensor(&arena, 1, "INT8[4,%d,%d]~(-9,9)", DEPTH, OUTPUTS);
    const scratch_path path = scratch_join(*state, "experts.onnx");
    test_onnx *file = test_onnx_create();
    test_onnx_add_initializer(file, "w", &weights);
    test_onnx_add(file,
                  "input x INT8; input e INT64; y = GroupedMatMul(Cast<to=1>(x), Cast<to=1>(w), e); output y FP32");
    test_onnx_save(file, path.text);
    test_onnx_destroy(file);
    for (int is_checked = 0; is_checked < 2; is_checked++) {
        subject s;
        hg_checks checks = {0};
        expect_ok(subject_open(&s, path.text, HG_PRECISION_F32), &s.err);
        if (is_checked) start_checking(&s, &checks);
        const hg_tensor *inputs = subject_tensors(&s, 0, "INT8[30,70]~(-9,9); INT64[30,2]~(0,4)");
        int64_t *experts = inputs[1].data;
        for (int i = 0; i < 2 * TOKENS; i++) experts[i] += experts[i] == 1;
        hg_job job = subject_run(&s, inputs);
        expect_ok(job.status, &job.error);
        for (int i = 0; i < 2 * TOKENS * OUTPUTS; i++) {
            double sum = 0;
            for (int k = 0; k < DEPTH; k++)
                sum += test_tensor_value(inputs, i / OUTPUTS / 2 * DEPTH + k) *
                       test_tensor_value(&weights, (experts[i / OUTPUTS] * DEPTH + k) * OUTPUTS + i % OUTPUTS);
            assert_true(test_tensor_value(job.outputs, i) == sum);
        }
        assert_int_equal(checks.steps, is_checked ? 3 : 0);
        assert_non_null(strstr(subject_steps(&s, inputs), "experts"));
        subject_close(&s);
    }
    hg_arena_fini(&arena);
}

/* A matrix for such a signal or for each row, or a step for each of its moments, would take far more. */
static void long_inputs_need_no_square(void **state) {
    static const example long_ones[] = {
        {"FP32[1,30001,1]~1", .body = "y = DFT<inverse=1>(DFT(x))"},
        {"FP32[20000,1,2]~1", .body = "y = RNN(x, FP32[1,2,2]~1, FP32[1,2,2]~1)"},
        {"FP64[9000,1,30]~1", .body = "y = MatMul(x, FP64[30,30]~1)"},
    };
    for (const example *e = long_ones; e < long_ones + HG_COUNT(long_ones); e++) {
        subject s;
        expect_ok(open_example(&s, *state, e, HG_PRECISION_F32), &s.err);
        answer(&s, e);
        assert_true(hg_memory_used_bytes(&s.budget) < 32 << 20);
        subject_close(&s);
    }
}

#define RNN_WEIGHTS "FP32[1,4,3]~1, FP32[1,4,4]~1"

static void mistakes_are_named(void **state) {
    static const struct {
        const char *input, *body, *words;
    } mistakes[] = {
        {"FP32[1,4,5]~1", "y = ConvTranspose(x, FP32[3,2,2]~1)", "the weights expect 3 channels"},
        {"FP32[1,4,5]~1", "y = ConvTranspose<group=3>(x, FP32[4,2,2]~1)", "do not make 3 groups"},
        {"FP32[1,4,5]~1", "y = ConvTranspose<strides=[0]>(x, FP32[4,2,2]~1)", "strides holds 0"},
        {"FP32[1,4,5]~1", "y = ConvTranspose<pads=[3,3]>(x, FP32[4,2,2]~1)", "axis 2 would have size 0"},
        {"FP32[1,4,5]~1", "y = ConvTranspose<output_shape=[7,7]>(x, FP32[4,2,2]~1)", "output_shape has 2 entries"},
        {"FP32[1,4,5]~1", "y = ConvTranspose<output_shape=[9223372036854775807]>(x, FP32[4,2,2]~1)", "no tensor can"},
        {"FP32[1,4,5]~1", "y = ConvTranspose(x, FP32[4,2,2]~1, FP32[4]~1)", "the bias has shape [4]; expected [2]"},
        {"FP32[1,4,5]~1", "y = ConvTranspose(x, 1.0)", "the window has -2 axes"},
        {"FP32[1,2,3,3]~1", "y = DeformConv(x, FP32[1,2,2,2]~1, FP32[1,8,3,3]~1)", "expected [1,8,2,2]"},
        {"FP32[1,2,3,3]~1", "y = DeformConv<offset_group=0>(x, FP32[1,2,2,2]~1, x)", "do not fit group, offset_group"},
        {"FP32[1,2,3]~1", "y, _ = CausalConvWithState(x, FP32[2,1,3]~1, _, x)", "past_state has shape [1,2,3]"},
        {"FP32[1,2,3]~1", "y = CausalConvWithState<dilation=0>(x, FP32[2,1,3]~1)", "dilation holds 0"},
        {"FP32[2,3]~1", "_, y = Einsum<equation='ij,ij'>(x, x)", "too many outputs"},
        {"FP32[2,3]~1", "y = Einsum<equation='ij'>(x, x)", "no term for input 1"},
        {"FP32[2,3]~1", "y = Einsum<equation='ij,jk->ik'>(x)", "should end before \",jk->ik\""},
        {"FP32[2,3]~1", "y = Einsum<equation='i..j'>(x)", "should end before \"..j\""},
        {"FP32[2,3]~1", "y = Einsum<equation='ij->ik'>(x)", "label k must be an input's"},
        {"FP32[2,3]~1", "y = Einsum<equation='ij->ii'>(x)", "and stand once"},
        {"FP32[2,3]~1", "y = Einsum<equation='ijk...'>(x)", "does not fit the term"},
        {"FP32[2,3]~1", "y = Einsum<equation='ii'>(x)", "differs in size"},
        {"FP32[2,3]~1", "y = Einsum<equation='ij,ji'>(x, x)", "differs in size"},
        {"FP32[2,3]~1", "y = Einsum<equation='abcdefghi'>(x)", "more than 8 axes"},
        {"FP32[1,2,6]~1", "y = Attention(x, x, x)", "does not hold 0 heads"},
        {"FP32[1,2,6]~1", "y = Attention<q_num_heads=3, kv_num_heads=2>(x, x, x)", "are not heads that can be"},
        {"FP32[1,1,2,6]~1", "y = Attention(x, x, x, _, x)", "past_key and past_value go together"},
        {"FP32[1,1,2,6]~1", "y = Attention(x, x, x, FP32[2,3]~1)", "do not broadcast"},
        {"FP32[1,1,2,6]~1", "y = Attention(x, x, x, _, _, _, [3])", "nonpad_kv_seqlen holds 3; expected 0 to 2"},
        {"FP32[1,1,2,6]~1", "y = RotaryEmbedding<rotary_embedding_dim=8>(x, x, x)", "cannot turn 8"},
        {"FP32[1,2,6]~1", "y = LinearAttention<q_num_heads=4, kv_num_heads=2>(x, x, x)", "heads do not fit"},
        {"FP32[1,2,6]~1", "y = LinearAttention<q_num_heads=2, kv_num_heads=2>(x, x, x)", "are those of \"linear\""},
        {"FP32[2,3]~1", "y = GroupedMatMul(x, FP32[2,3,4]~1, INT64[2,1]{0,-1})", "index -1 is outside 2 groups"},
        {"FP32[2,3]~1", "y = GroupedMatMul(x, FP32[2,4,4]~1, INT64[2,1]{0})", "the input has shape [2,3]"},
        {"FP32[5,2,3]~1", "y = RNN(x, " RNN_WEIGHTS ", _, INT32[2]{5,6})", "length is 6; expected 0 to 5"},
        {"FP32[5,2,3]~1", "y = RNN(x, " RNN_WEIGHTS ", _, _, FP32[1,1,4]~1)", "initial_h has shape [1,1,4]"},
        {"FP32[5,2,3]~1", "y = RNN<hidden_size=5>(x, " RNN_WEIGHTS ")", "do not fit a hidden_size of 5"},
        {"FP32[5,2,3]~1", "y = RNN<direction='up'>(x, " RNN_WEIGHTS ")", "direction must be"},
        {"FP32[5,2,3]~1", "y = RNN<direction='bidirectional'>(x, " RNN_WEIGHTS ")", "outside a table of 1"},
        {"FP32[5,2,3]~1", "y, a, b = RNN(x, " RNN_WEIGHTS ")", "too many outputs"},
        {"FP32[5,2,3]~1", "y = GRU(x, " RNN_WEIGHTS ")", "do not fit a hidden_size of 4"},
        {"FP32[1,8,3]~1", "y = DFT(x)", "has no signal along axis 1"},
        {"FP32[1,8,2]~1", "y = DFT<onesided=1>(x, 8)", "has no real signal"},
        {"FP32[1,8,1]~1", "y = DFT(x, 0)", "length is 0"},
        {"FP32[1,8,1]~1", "y = DFT(x, 1099511627776)", "expected 1 to 16777216"},
        {"FP32[1,8,1]~1", "y = STFT(x, 0)", "that are 0 apart"},
        {"FP32[1,8,1]~1", "y = STFT(x, 1, FP32[9]~1)", "8 samples hold no frames of 9"},
        {"FP32[1,8,1]~1", "y = STFT(x, 1, FP32[3]~1, 4)", "the window has shape [3]; expected [4]"},
        {"FP32[1]~1", "y = HannWindow(-1)", "no tensor can have shape [-1]"},
        {"FP32[1]~1", "y = MelWeightMatrix(8, 16, 8000, 0.0, 9000.0)", "to half the sample rate"},
        {"FP64[1,4,5]~1", "y = ConvTranspose(x, FP64[4,2,2]~1)", "input 0 is FP64"},
        {"FP64[1,4,5]~1", "y = Conv(x, FP32[2,4,2]~1)", "input 0 is FP64"},
        {"FP64[5,2,3]~1", "y = RNN(x, FP64[1,4,3]~1, FP64[1,4,4]~1)", "input 0 is FP64"},
    };
    for (size_t i = 0; i < HG_COUNT(mistakes); i++) {
        const example e = {mistakes[i].input, .body = mistakes[i].body};
        subject s;
        hg_job job = {.status = open_example(&s, *state, &e, HG_PRECISION_F32)};
        job.error = s.err;
        if (job.status == HG_OK) job = subject_run(&s, subject_tensors(&s, 0, e.input));
        if (job.status == HG_OK || !strstr(job.error.text, mistakes[i].words))
            fail_msg("%s gives \"%s\"", e.body, job.status == HG_OK ? "" : job.error.text);
        subject_close(&s);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {scratch_test(each_product_is_a_layer),
                                       scratch_test(narrow_weights_round_and_no_more),
                                       scratch_test(a_recurrence_stays_on_the_cpu),
                                       scratch_test(experts_give_the_plain_sums),
                                       scratch_test(long_inputs_need_no_square),
                                       scratch_test(mistakes_are_named),
                                       scratch_test(a_checked_run_outlives_the_loss_of_a_residual)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
