/* Quantised graphs: the steps that they become, their batches, and the words of their errors. Scales here are powers of
 * two, so that the fused graph and the reference's, in which every quantiser stands, meet the same ties. */
#include <math.h>

#include "tests/models/run/subject.h"
#include "tests/support/tensor_text.h"

#define REGRID(x, scale, zero) "DequantizeLinear(QuantizeLinear(" x ", " scale ", " zero "), " scale ", " zero ")"
#define INPUT REGRID("x", "0.0078125", "UINT8[]{131}")
#define MATRIX "DequantizeLinear(INT8[48,40]~(-128,128), 0.00390625)"
#define FILTERS "DequantizeLinear<axis=0>(INT8[16,16,3,3]~(-128,128), FP32[16]{0.00390625})"
#define MICROSOFT "opset 21; opset com.microsoft 1; "
#define NBITS "com.microsoft.MatMulNBits"
#define DYNAMIC(weights, zero)                                                                                         \
    "q, s, z = DynamicQuantizeLinear(x); y = Mul(Cast<to=1>(MatMulInteger(q, " weights ", z, " zero ")), Mul(s, "      \
    "0.25))"

static void fused_graphs_round_as_the_file_does(void **state) {
    static const struct {
        const char *input, *body, *steps;
    } examples[] = {
        {"[7,48]", "y = MatMul(" INPUT ", " MATRIX ")", "gemm"},
        {"[7,48]", "p = Mul(MatMul(" INPUT ", " MATRIX "), FP32[40]{2}); y = " REGRID("p", "0.0625", "INT8[]{-5}"),
         "gemm"},
        {"[7,48]", "p = Tanh(MatMul(" INPUT ", " MATRIX ")); y = " REGRID("p", "1.0", "INT8[]{0}"), "gemm"},
        {"[7,48]", "r = " INPUT "; y = Sub(MatMul(r, " MATRIX "), MatMul(r, " MATRIX "))", "map gemm map"},
        {"[7,48]", "y = MatMul(" INPUT ", DequantizeLinear(UINT8[48,40]~(0,256), FP32[40]{0.5}, UINT8[40]~(0,256)))",
         "gemm map"},
        /* Without its zero point a DequantizeLinear undoes only a quantiser whose own is zero. */
        {"[7,48]", "y = MatMul(DequantizeLinear(QuantizeLinear(x, 0.0078125, INT8[]{0}), 0.0078125), " MATRIX ")",
         "gemm"},
        {"[7,48]", "y = DequantizeLinear(QuantizeLinear(x, 0.0078125, INT8[]{-128}), 0.0078125)", NULL},
        {"[7,48]", "y = Gemm(" INPUT ", " MATRIX ", FP32[7,40]~1)", "gemm"},
        {"[7,48]", "y = Gemm(" INPUT ", DequantizeLinear(UINT8[48,40]~(0,256), 0.5, UINT8[]{99}), FP32[7,1]~1)", NULL},
        {"[7,48]", DYNAMIC("INT8[48,40]~(-128,128)", "_"), "gemm"},
        {"[7,48]", DYNAMIC("UINT8[48,40]~(0,256)", "UINT8[]{99}"), "gemm map"},
        {"[7,48]",
         "opset 21; y = MatMul(x, DequantizeLinear<axis=0, block_size=16>(UINT8[48,40]~(0,256), FP32[3,40]~1))",
         "gemm"},
        {"[7,48]", "y = MatMul(x, DequantizeLinear<axis=0>(INT8[48,40]~(-128,128), FP32[48]~1))", "gemm"},
        {"[2,1,400]",
         "c = Conv<strides=[5]>(" INPUT ", DequantizeLinear(INT8[128,1,10]~99, 0.25));"
         "y = InstanceNormalization(c, FP32[128]~1, FP32[128]~1)",
         NULL},
        {"[2,16,5,5]",
         "c = Conv<pads=[1,1,1,1]>(" INPUT ", " FILTERS "); r = Relu(Add(" REGRID(
             "c", "0.0625",
             "UINT8[]{128}") ", Conv(x, "
                             "FP32[16,16,1,1]{0}))); y = ReduceMax<axes=[2,3]>(" REGRID("r", "0.125", "UINT8[]{0}") ")",
         "copy copy conv conv reduce"},
    };
    for (size_t i = 0; i < HG_COUNT(examples); i++) {
        char ports[32], body[1024];
        snprintf(ports, sizeof ports, "x FP32%s~1", examples[i].input);
        snprintf(body, sizeof body, "%s; output y FP32", examples[i].body);
        expect_same_as_unfused(*state, ports, body, examples[i].steps);
    }
}

static size_t jobs_in_a_batch(const char *folder, const char *body) {
    char text[1024];
    snprintf(text, sizeof text, "input x FP32[N,48]; %s; output y FP32", body);
    subject s;
    expect_ok(subject_open_text(&s, folder, text, HG_PRECISION_F32), &s.err);
    hg_job quiet = {.inputs = subject_tensors(&s, 1, "FP32[2,48]~1"), .arena = &s.arena};
    hg_job loud = {.inputs = subject_tensors(&s, 2, "FP32[5,48]~50"), .arena = &s.arena};
    hg_runner_run(s.runner, (hg_job *[]){&quiet, &loud}, 2);
    const hg_job alone = subject_run(&s, quiet.inputs);
    expect_ok(quiet.status, &quiet.error);
    expect_ok(alone.status, &alone.error);
    assert_memory_equal(quiet.outputs->data, alone.outputs->data, hg_tensor_bytes(alone.outputs));
    subject_close(&s);
    return quiet.batch_jobs;
}

static void only_a_dynamic_scale_keeps_jobs_apart(void **state) {
    assert_int_equal(jobs_in_a_batch(*state, "y = MatMul(" INPUT ", " MATRIX ")"), 2);
    assert_int_equal(jobs_in_a_batch(*state, "y = MatMul(x, " MATRIX ")"), 2);
    assert_int_equal(jobs_in_a_batch(*state, DYNAMIC("INT8[48,40]~(-128,128)", "_")), 1);
    assert_int_equal(jobs_in_a_batch(*state, "q, s, z = DynamicQuantizeLinear(x); y = DequantizeLinear(q, s, z)"), 1);
    assert_int_equal(jobs_in_a_batch(*state, "q, s, z = DynamicQuantizeLinear(x); y = Cast<to=1>(q)"), 1);
}

static void weights_and_tables_stay_narrow_under_any_plan(void **state) {
    static const struct {
        const char *text;
        size_t bytes;
    } examples[] = {
        {"input x FP32[1,512]; y = MatMul(" INPUT ", DequantizeLinear(INT8[512,256]~9, 0.5))", 512 * 256},
        {"input x FP32[1,512]; y = " NBITS "<K=512, N=256, block_size=128>(x, UINT8[256,4,64]~(0,256), FP32[1024]~1)",
         512 * 128},
        {"input x INT64[3]; y = DequantizeLinear(Gather(UINT8[512,256]~(0,256), x), 0.5, UINT8[]{7})", 512 * 256},
        {"input x INT64[3]; y = com.microsoft.GatherBlockQuantized(UINT8[512,128]~(0,256), x, FP32[512,2]~1)",
         512 * 128},
    };
    static const hg_precision precisions[] = {HG_PRECISION_F32, HG_PRECISION_BF16, HG_PRECISION_W4};
    for (size_t i = 0; i < HG_COUNT(examples) * HG_COUNT(precisions); i++) {
        char text[512];
        snprintf(text, sizeof text, MICROSOFT "%s; output y FP32", examples[i % HG_COUNT(examples)].text);
        subject s;
        expect_ok(subject_open_text(&s, *state, text, precisions[i / HG_COUNT(examples)]), &s.err);
        const size_t least = examples[i % HG_COUNT(examples)].bytes;
        assert_in_range(hg_engine_resident_bytes(s.engine, 0), least, least + least / 8);
        subject_close(&s);
    }
}

/* As GPUs, FPGAs and other servers do. */
static void a_device_that_widens_weights_rounds_inputs_alike(void **state) {
    static const char *const bodies[] = {
        "y = MatMul(" INPUT ", " MATRIX ")",
        "y = Conv<pads=[1,1,1,1]>(Reshape(" INPUT ", [1,16,7,3]), " FILTERS ")",
        DYNAMIC("UINT8[48,40]~(0,256)", "UINT8[]{99}"),
        "y = " NBITS "<K=48, N=40, block_size=16>(x, UINT8[40,3,8]~(0,256), FP32[120]~1)",
    };
    for (size_t i = 0; i < HG_COUNT(bodies); i++) {
        char text[1024];
        snprintf(text, sizeof text, MICROSOFT "input x FP32[7,48]; %s; output y FP32", bodies[i]);
        subject s;
        expect_ok(subject_open_text(&s, *state, text, HG_PRECISION_F32), &s.err);
        const hg_tensor *x = subject_tensors(&s, 0, "FP32[7,48]~1");
        const hg_job kept = subject_run(&s, x);
        const size_t kept_bytes = hg_engine_resident_bytes(s.engine, 0);
        hg_runner_destroy(s.runner);
        hg_engine_destroy(s.engine);

        s.devices.devices[0]->packs_integers = false;
        const hg_plan plan = {.layers = &(hg_placement){.precision = HG_PRECISION_F32}};
        expect_ok(hg_engine_create(s.model, &plan, &s.devices, &s.engine, &s.err), &s.err);
        expect_ok(hg_runner_create(s.engine, &s.runner, &s.err), &s.err);
        const hg_job widened = subject_run(&s, x);
        expect_ok(kept.status, &kept.error);
        expect_ok(widened.status, &widened.error);
        assert_true(hg_engine_resident_bytes(s.engine, 0) > kept_bytes);
        if (!(test_tensor_error(widened.outputs, kept.outputs) <= 2e-5)) fail_msg("%s", bodies[i]);
        subject_close(&s);
    }
}

static hg_job run_on_floats(subject *s, const char *folder, const char *body, const char *input) {
    char text[1024];
    snprintf(text, sizeof text, MICROSOFT "input x FP32; %s; output y FP32", body);
    const hg_status status = subject_open_text(s, folder, text, HG_PRECISION_F32);
    return status == HG_OK ? subject_run(s, subject_tensors(s, 0, input)) : (hg_job){.status = status, .error = s->err};
}

/* From the tables in ONNX's Cast, and the OCP's for six bits. */
static void small_types_round_and_move(void **state) {
    static const char *const examples[][3] = {
        {"y = Cast<to=1>(Cast<to=27>(x))", "FP32[4]{0.0625,0.1875,-7.3,inf}", "FP32[4]{0,0.25,-7.5,7.5}"},
        {"y = Cast<to=1>(Cast<to=28>(x))", "FP32[3]{0.0625,26,-99}", "FP32[3]{0.0625,24,-28}"},
        {"y = Cast<to=1>(Cast<to=24, round_mode='down'>(x))", "FP32[2]{3.9,0.7}", "FP32[2]{2,0.5}"},
        {"y = Cast<to=1>(Cast<to=24, round_mode='nearest'>(x))", "FP32[2]{2.9,3}", "FP32[2]{2,4}"},
        {"y = Cast<to=1>(BitCast<to=21>(Cast<to=22>(x)))", "FP32[2]{-1,7}", "FP32[2]{15,7}"},
        {"q = Cast<to=17>(x); y = Cast<to=1>(Concat<axis=0>(Transpose(q), Gather(q, [1])))", "FP32[2,2]{1,17,19,500}",
         "FP32[3,2]{1,20,16,448,20,448}"},
        {"y = Cast<to=1>(Pad(Cast<to=22>(x), [1,0]))", "FP32[1]{-3}", "FP32[2]{0,-3}"},
        /* Past 2^24, where floats have no odd numbers. */
        {"q = Expand(Cast<to=2>(x), [1001]); y = Cast<to=1>(Sub(MatMulInteger(q, q), INT32[]{65090000}))",
         "FP32[1]{255}", "FP32[]{25}"},
    };
    for (size_t i = 0; i < HG_COUNT(examples); i++) {
        subject s;
        const hg_job job = run_on_floats(&s, *state, examples[i][0], examples[i][1]);
        expect_ok(job.status, &job.error);
        if (test_tensor_error(job.outputs, subject_tensors(&s, 0, examples[i][2])) != 0) fail_msg("%s", examples[i][0]);
        subject_close(&s);
    }
}

static void mistakes_and_gaps_are_named(void **state) {
    static const struct {
        hg_status status;
        const char *body, *words;
    } examples[] = {
        {HG_UNSUPPORTED, "q = Cast<to=17>(x); y = Cast<to=1>(Add(q, q))", "cannot compute in FLOAT8E4M3FN"},
        {HG_INVALID, "y = BitCast<to=10>(x)", "FP32 has 32 bits, but FP16 has 16"},
        {HG_UNSUPPORTED, "y = Cast<to=24, round_mode='odd'>(x)", "round_mode \"odd\" is not"},
        {HG_INVALID, "y = QuantizeLinear(x, FP32[3]~1)", "the scale has shape [3]; expected one number, or [32]"},
        {HG_INVALID, "y = QuantizeLinear<block_size=8>(x, FP32[2,3]~1)", "or [2,4] for blocks of 8"},
        {HG_INVALID, "y = DequantizeLinear(Cast<to=2>(x), 1.0, INT8[]{0})", "the zero point is INT8; expected UINT8"},
        {HG_INVALID, "y = MatMul(x, DequantizeLinear(INT8[32,64]~9, FP32[63]~1))", "the scale has shape [63]"},
        {HG_INVALID, "y = Pack<radix=3, group_size=40>(Cast<to=2>(x))", "power is an INT64"},
        {HG_INVALID, "y = Unpack<bits=3>(Cast<to=2>(x), 99)", "99 codes take 38 words"},
        {HG_INVALID, "y = Unpack<bits=3>(Cast<to=2>(x), -1)", "no tensor can have shape [-1]"},
        {HG_INVALID, "y = DequantizePacked<format='gguf:q4_0', shape=[64]>(UINT8[18]{0})", "expected UINT8 [36]"},
        {HG_UNSUPPORTED, "y = DequantizePacked<format='gguf:iq1_s', shape=[256]>(UINT8[50]{0})", "\"gguf:iq1_s\""},
        {HG_INVALID, "y = ConvInteger(UINT8[1,2,3]{0}, UINT8[1,3,1]{0})", "do not fit shape [1,2,3]"},
        {HG_INVALID, "y = " NBITS "<K=32, N=4, block_size=24>(x, UINT8[4,2,12]{0}, FP32[8]{1})", "a power of two"},
        {HG_INVALID, "y = " NBITS "<K=32, N=4, block_size=16>(x, UINT8[4,2,7]{0}, FP32[8]{1})", "[4,2,7]"},
        {HG_INVALID, "y = " NBITS "<K=32, N=4, block_size=16>(x, UINT8[4,2,8]{0}, FP32[7]{1})", "[7]"},
        {HG_UNSUPPORTED, "y = " NBITS "<K=32, N=4, block_size=16>(x, UINT8[4,2,8]{0}, FP32[8]{1}, _, INT32[32]{0})",
         "g_idx"},
        {HG_INVALID, "y = com.microsoft.QLinearAdd(Cast<to=2>(x), 1.0)", "an input is missing"},
        {HG_INVALID, "y = com.microsoft.QLinearSigmoid(Cast<to=2>(x), 1.0)", "its output has no scale"},
    };
    for (size_t i = 0; i < HG_COUNT(examples); i++) {
        subject s;
        const hg_job job = run_on_floats(&s, *state, examples[i].body, "FP32[2,32]~1");
        expect_error(job.status, examples[i].status, &job.error, examples[i].words);
        subject_close(&s);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(fused_graphs_round_as_the_file_does),
        scratch_test(only_a_dynamic_scale_keeps_jobs_apart),
        scratch_test(weights_and_tables_stay_narrow_under_any_plan),
        scratch_test(a_device_that_widens_weights_rounds_inputs_alike),
        scratch_test(small_types_round_and_move),
        scratch_test(mistakes_and_gaps_are_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
