/* Files that ONNX Runtime optimised. tests/interop compares their operators with its own; here are what it cannot see:
 * the steps that they take, their batches, their recognition, and the words of errors. */
#include "models/ops/op.h"
#include "models/text/forward.h"
#include "tests/models/run/subject.h"
#include "tests/support/tensor_text.h"

#define TABLES "FP32[40,16]~1, FP32[12,16]~1, _, FP32[16]~1, FP32[16]~1"
#define PROJECTED "MatMul(e, FP32[16,16]~0.3)"
#define HEADS "Transpose<perm=[0,2,1,3]>(Reshape(" PROJECTED ", [0,0,2,8]))"

static const char encoder[] =
    "opset com.microsoft 1; input input_ids INT64[B,S]; input attention_mask INT64[B,S]; output y FP32[B,S,16]\n"
    "mask = Cast<to=6>(attention_mask)\n"
    "e, lengths = com.microsoft.EmbedLayerNormalization(Cast<to=6>(input_ids), _, " TABLES ", mask); %s\n"
    "h = com.microsoft.BiasGelu(MatMul(a, FP32[16,16]~0.3), FP32[16]~1)\n"
    "y = com.microsoft.SkipLayerNormalization(MatMul(h, FP32[16,16]~0.3), e, FP32[16]~1, FP32[16]~1, FP32[16]~1)";

static void expect_batched_alike(subject *s, const hg_tensor *first) {
    hg_job jobs[] = {{.inputs = first, .arena = &s->arena},
                     {.inputs = subject_tensors(s, 1, "INT64[1,5]~(0,40); INT64[1,5]{1}"), .arena = &s->arena}};
    hg_runner_run(s->runner, (hg_job *[]){&jobs[0], &jobs[1]}, HG_COUNT(jobs));
    for (const hg_job *job = jobs; job < jobs + HG_COUNT(jobs); job++) {
        expect_ok(job->status, &job->error);
        assert_int_equal(job->batch_jobs, HG_COUNT(jobs));
        assert_true(test_tensor_error(job->outputs, subject_run(s, job->inputs).outputs) == 0);
    }
}

static void encoders_are_fused_batched_and_recognised(void **state) {
    static const char *const attentions[] = {
        "a = com.microsoft.Attention<num_heads=2>(e, FP32[16,48]~0.3, FP32[48]~1, lengths)",
        "a = com.microsoft.Attention<num_heads=2, mask_filter_value=-3e38>(e, FP32[16,48]~0.3, FP32[48]~1, mask)",
        "a = com.microsoft.MultiHeadAttention<num_heads=2>(" PROJECTED ", " PROJECTED ", " PROJECTED
        ", FP32[48]~1, mask)",
        "s = com.microsoft.FusedMatMul<transB=1, alpha=0.35>(" HEADS ", " HEADS ")\n"
        "p = Softmax(Add(s, Mul(Sub(1.0, Cast<to=1>(Unsqueeze(mask, [1,2]))), -1e4)))\n"
        "a = Reshape(Transpose<perm=[0,2,1,3]>(MatMul(p, " HEADS ")), [0,0,16])",
    };
    for (size_t i = 0; i < HG_COUNT(attentions); i++) {
        char text[2048];
        snprintf(text, sizeof text, encoder, attentions[i]);
        subject s;
        expect_ok(subject_open_text(&s, *state, text, HG_PRECISION_F32), &s.err);
        const hg_sequence_traits *traits = hg_model_sequence_traits(s.model);
        assert_string_equal(traits->slow_reason.text, "");
        assert_int_equal(traits->kind, HG_SEQUENCES_ENCODER);
        assert_int_equal(traits->max_positions, 12);
        const hg_tensor *inputs = subject_tensors(&s, 0, "INT64[1,5]~(0,40); INT64[1,5]{1,1,1,0,0}");
        const char *steps = strstr(subject_steps(&s, inputs), "gemm");
        /* Only the mask may come between the one projection and the attention. */
        assert_string_equal(strstr(steps + 1, "gemm") - strlen("attention "), "attention gemm gemm norm");
        expect_batched_alike(&s, inputs);
        subject_close(&s);
    }
}

#define ATTENTION(attributes, rest) "Attention<num_heads=2" attributes ">(x, FP32[8,24]~1, _" rest ")"
#define GROUPED(attributes)                                                                                            \
    "GroupQueryAttention<num_heads=2, kv_num_heads=2" attributes ">(x, x, x, _, _, INT32[2]{2}, INT32[]{3})"

static void faults_are_named(void **state) {
    static const struct {
        const char *node;
        hg_status status;
        const char *words;
    } examples[] = {
        {"Attention(x, FP32[8,24]~1)", HG_INVALID, "num_heads must be"},
        {"Attention<num_heads=3>(x, FP32[8,24]~1)", HG_INVALID, "shape [2,3,8] has no 3 heads"},
        {ATTENTION(", qkv_hidden_sizes=[8,8,10]", ""), HG_INVALID, "do not add up"},
        {ATTENTION(", qkv_hidden_sizes=[8,16]", ""), HG_INVALID, "each of the 3 outputs"},
        {ATTENTION("", ", INT32[3]{1}"), HG_INVALID, "a mask of shape [3] does not fit 2 rows of 3 queries and 3 keys"},
        {ATTENTION("", ", INT32[2,4]{1}"), HG_INVALID, "a mask of shape [2,4] does not fit"},
        {ATTENTION("", ", INT32[2,1,2,9]{1}"), HG_INVALID, "a mask of shape [2,1,2,9] does not fit"},
        {ATTENTION("", ", _, FP32[1,2,2,5,4]~1"), HG_INVALID, "index 1 is outside a table of 1"},
        {ATTENTION(", do_rotary=1", ""), HG_UNSUPPORTED, "do_rotary"},
        {"MultiHeadAttention<num_heads=2>(x, _, x)", HG_INVALID, "values but no keys"},
        {"MultiHeadAttention<num_heads=2>(x, x, x, FP32[12]~1)", HG_INVALID, "a bias of 12 numbers is too short"},
        {"MultiHeadAttention<num_heads=2>(x, x, x, _, _, _, FP32[2,2,1,4]~1)", HG_INVALID, "only one of past_key"},
        {"MultiHeadAttention<num_heads=2>(x, x, x, _, _, _, _, _, INT32[]{0})", HG_UNSUPPORTED, "past_sequence_length"},
        {"GroupQueryAttention<num_heads=2, kv_num_heads=2>(x)", HG_INVALID, "an input that it needs is missing"},
        {GROUPED(", do_rotary=1"), HG_INVALID, "an input that it needs is missing"},
        {GROUPED(", k_quant_type='PER_TENSOR'"), HG_UNSUPPORTED, "a quantised cache"},
        {"EmbedLayerNormalization(x, x)", HG_INVALID, "an input that it needs is missing"},
        {"RelativePositionBias<max_distance=2>(FP32[8,2]~1, 3, 3)", HG_INVALID, "8 buckets do not suit"},
        {"RelativePositionBias<max_distance=9>(FP32[8,2]~1, -3, 3)", HG_INVALID, "no tensor can have shape"},
        {"FusedGemm<activation='Linear'>(x, FP32[8,2]~1)", HG_UNSUPPORTED, "its activation is not supported"},
        {"FusedMatMul<transBatchB=1>(x, FP32[8,2]~1)", HG_INVALID, "[8,2]"},
        {"GroupNorm<groups=2, activation=7>(x, FP32[8]~1, FP32[8]~1)", HG_INVALID, "activation should be 0 or 1"},
    };
    for (size_t i = 0; i < HG_COUNT(examples); i++) {
        char text[512];
        snprintf(text, sizeof text, "opset com.microsoft 1; input x FP32[2,3,8]; output y FP32; y = com.microsoft.%s",
                 examples[i].node);
        subject s;
        expect_error(subject_open_text(&s, *state, text, HG_PRECISION_F32), examples[i].status, &s.err,
                     examples[i].words);
        subject_close(&s);
    }
}

/* The passes name their own operators, and would get another family's of the same name. */
static void no_two_operators_share_a_name(void **state) {
    (void)state;
    for (const hg_op_family *const *family = hg_op_families; *family; family++)
        for (const hg_op *op = (*family)->ops; op < (*family)->ops + (*family)->count; op++)
            if (hg_op_find(op->name) != op) fail_msg("there are two of %s", op->name);
}

int main(void) {
    const struct CMUnitTest tests[] = {scratch_test(encoders_are_fused_batched_and_recognised),
                                       scratch_test(faults_are_named), cmocka_unit_test(no_two_operators_share_a_name)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
