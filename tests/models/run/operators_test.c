/* What ONNX's test set leaves out: newer operators, edges, and the words of errors. Expected values are worked out
 * from the operators' definitions. */
#include <math.h>

#include "models/ops/op.h"
#include "tests/models/run/subject.h"
#include "tests/support/tensor_text.h"

typedef struct {
    const char *input, *body, *expected;
} example;

static hg_job run(subject *s, const char *folder, const example *e, const char *output_type) {
    char text[1024];
    snprintf(text, sizeof text, "input x %.*s; %s; output y %.*s", (int)strcspn(e->input, "["), e->input, e->body,
             (int)strcspn(output_type, "["), output_type);
    hg_status status = subject_open_text(s, folder, text, HG_PRECISION_F32);
    return status == HG_OK ? subject_run(s, subject_tensors(s, 0, e->input))
                           : (hg_job){.status = status, .error = s->err};
}

/* One branch: a row whose first feature is at most 0 scores 1 for target 0, and any other 2 for target 1. */
#define STUMP(more)                                                                                                    \
    "opset ai.onnx.ml 5; y = ai.onnx.ml.TreeEnsemble<n_targets=2, tree_roots=[0], nodes_modes=UINT8[1]{0}, "           \
    "nodes_splits=FP32[1]{0}, nodes_featureids=[0], nodes_truenodeids=[0], nodes_falseleafs=[1], "                     \
    "nodes_falsenodeids=[1], leaf_targetids=[0,1], leaf_weights=FP32[2]{1,2}, " more ">(x)"

static void answers_follow_the_definitions(void **state) {
    static const example examples[] = {
        {"FP32[2,1]{1,2}", "y = Einsum<equation='ij,jk->ik'>(x, FP32[3,2]{1,2,3,4,5,6})", "FP32[2,2]{9,12,18,24}"},
        {"FP32[1,2,2]{1,2,3,4}", "y = Einsum<equation='bij,bjk->bik'>(x, Slice(x, [1], [2], [1]))",
         "FP32[1,2,2]{9,12,21,28}"},
        {"INT32[1,2,2]{1,2,3,4}", "y = Einsum<equation='bij,bjk->bik'>(Slice(x, [1], [2], [2]), x)",
         "INT32[1,2,2]{8,12,16,24}"},
        {"FP32[1,2,2]{1,2,3,0}",
         "s = Softmax(Einsum<equation='bid,bjd->bij'>(Slice(x, [0], [1], [2]), x)); y = MatMul(s, x)",
         "FP32[1,2,2]{2,1,2,1}"},
        {"FP64[2,4]{0,8,16,40,8,8,8,8}", "opset 19; y = Resize<mode='linear', antialias=1>(x, _, _, [2,2])",
         "FP64[2,2]{5,27,8,8}"},
        {"FP32[4,2]{0,8,8,8,16,8,40,8}", "opset 19; y = Resize<mode='linear', antialias=1>(x, _, _, [2,2])",
         "FP32[2,2]{5,8,27,8}"},
        {"FP32[2,4]{0,8,16,40,8,8,8,8}", "opset 19; y = Resize<mode='linear', antialias=1>(Transpose(x), _, _, [2,2])",
         "FP32[2,2]{5,8,27,8}"},
        {"INT32[2,2]{5}", "y = EyeLike<dtype=0>(x)", "INT32[2,2]{1,0,0,1}"},
        {"FP32[2]{-3,3}", "opset 23; y = RMSNormalization<epsilon=0.0>(x, FP16[2]{2,5})", "FP16[2]{-2,5}"},
        {"FP16[2]{-3,3}", "y = SimplifiedLayerNormalization<epsilon=0.0>(x, FP32[2]{2,5})", "FP32[2]{-2,5}"},
        {"FP32[1,20,1]~1", "y = Sign(Gather<axis=1>(Slice(DFT<onesided=1>(x, 20), [1], [2], [2]), [0,10]))",
         "FP32[1,2,1]{0}"},
        {"FP32[3]{-1,0,2}", "opset 20; y = Gelu(x)", "FP32[3]{-0.15865525,0,1.95449974}"},
        {"FP32[3]{-1,0,2}", "opset 20; y = Gelu<approximate='tanh'>(x)", "FP32[3]{-0.15880801,0,1.95459769}"},
        {"FP32[2]{-1,2}", "opset 24; y = Swish(x)", "FP32[2]{-0.26894142,1.76159416}"},
        {"FP32[2]{-1,2}", "opset 24; y = Swish<alpha=2.0>(x)", "FP32[2]{-0.11920292,1.96402758}"},
        {"FP32[2]{-1,2}", "y = Softplus(x)", "FP32[2]{0.31326169,2.12692801}"},
        {"FP32[2]{-1,2}", "opset 18; y = Mish(x)", "FP32[2]{-0.30340146,1.94395896}"},
        {"FP32[1,2]{1,7}", "opset 23; y = RMSNormalization<epsilon=0.0>(x, [1.0,2])", "FP32[1,2]{0.2,2.8}"},
        {"FP32[1,4]{1,3,0,8}", "opset 18; y = GroupNormalization<num_groups=2, epsilon=0.0>(x, [2.0,3], [0.0,1])",
         "FP32[1,4]{-2,2,-2,4}"},
        {"FP32[1,4]{1,3,0,8}",
         "opset 21; y = GroupNormalization<num_groups=2, epsilon=0.0>(x, [1.0,2,3,4], [0.0,0,0,1])",
         "FP32[1,4]{-1,2,-3,5}"},
        {"INT32[1,3]{1,2,3}", "opset 19; y = Pad<mode='wrap'>(x, [4,1], _, [-1])", "INT32[1,8]{3,1,2,3,1,2,3,1}"},
        {"INT32[3]{1,2,3}", "y = Pad(x, [-1,2], INT32[]{9})", "INT32[4]{2,3,9,9}"},
        {"INT32[3]{1,2,3}", "y = Pad(x, [-4,2], INT32[]{9})", "INT32[1]{9}"},
        {"FP32[1,2,1]{1,2}", "opset 29; y = Gemm<transA=1>(x, FP32[2,2]{1,2,3,4}, 1.0)", "FP32[1,1,2]{8,11}"},
        {"INT32[2,2]{1,2,3,4}", "y = CumSum(x, 0)", "INT32[2,2]{1,2,4,6}"},
        {"FP32[3]{1,2,3}", "y = CumSum<reverse=1>(x, -1)", "FP32[3]{6,5,3}"},
        {"FP32[4]{1,2,3,4}", "y = Resize<mode='linear', coordinate_transformation_mode='align_corners'>(x, _, [0.6])",
         "FP32[2]{1,4}"},
        {"INT32[10]{0,1,2,3,4,5,6,7,8,9}",
         "y = Resize<nearest_mode='floor', coordinate_transformation_mode='asymmetric'>(x, _, [0.2])", "INT32[2]{0,5}"},
        {"FP32[2,1]{0,1}", STUMP("nodes_trueleafs=[1], post_transform=1"),
         "FP32[2,2]{0.73105858,0.26894142,0.11920292,0.88079708}"},
        {"FP32[2,1]{0,1}", STUMP("nodes_trueleafs=[1], post_transform=2"), "FP32[2,2]{0.73105858,0.5,0.5,0.88079708}"},
        {"FP32[2]{0,-20}", "y = Slice(LogSoftmax(x), [0], [1])", "FP32[1]{-2.0611536e-9}"},
        {"FP32[2,2]{0,0,-20,-20}", "y = Slice(LogSoftmax<axis=0>(x), [0], [1])", "FP32[1,2]{-2.0611536e-9}"},
        {"FP32[2]{-4,4}", "y = Sign(Reciprocal(Mod(x, [2.0,-2])))", "FP32[2]{1,-1}"},
        {"FP32[4]{1,nan,inf,2}", "v, y = TopK(x, [3])", "INT64[3]{1,2,3}"},
        {"FP32[3]{1,2,3}", "y = BatchNormalization<epsilon=0.0>(x, [6.0], [1.0], [2.0], [4.0])", "FP32[3]{-2,1,4}"},
        {"FP32[1,4]{1,2,3,4}", "y = LRN<size=2, alpha=2.0, beta=1.0, bias=0.0>(x)",
         "FP32[1,4]{0.2,0.15384615,0.12,0.25}"},
        {"INT8[2,0]~1", "y = ReduceMax<axes=[1], keepdims=0>(x)", "INT8[2]{-128}"},
        {"FP32[1,2,1,2]{1e30,0,nan,0}", "y = Add(GridSample(FP32[1,1,2,2]{7}, x), 1.0)", "FP32[1,1,2,1]{1}"},
        {"FP32[1,4]{-1e30,0,1e30,inf}", "y = Add(RoiAlign(FP32[1,1,2,2]{7}, x, [0]), 1.0)", "FP32[1,1,1,1]{1}"},
        {"INT64[5]{1,2,3,4,5}", "opset 18; a, y = Split<num_outputs=2>(x)", "INT64[2]{4,5}"},
        {"INT64[3]{1,2,3}", "y = Slice(x, [-1], [-9223372036854775807], [0], [-9223372036854775807])", "INT64[1]{3}"},
        {"INT64[1]{1073741825}", "y = Sub(Mul(x, x), 1152921506754330624)", "INT64[1]{1}"},
        {"FP32[2,0]~1", "y = ReduceSum<keepdims=0>(x, [1])", "FP32[2]{0,0}"},
        {"FP32[2,0]~1", "y = MatMul(x, Transpose(x))", "FP32[2,2]{0}"},
        {"FP32[0,3]~1", "y = Relu(MatMul(x, FP32[3,5]~1))", "FP32[0,5]~1"},
        {"FP32[3]{1,2,3}", "y = MatMul(x, x)", "FP32[]{14}"},
        {"FP32[2]{1,2}", "y = MatMul(x, FP32[2,2]{1,2,3,4})", "FP32[2]{7,10}"},
        {"FP32[1,1,5]{1,2,3,4,5}", "y = MaxPool<kernel_shape=[1], strides=[3], ceil_mode=1>(x)", "FP32[1,1,2]{1,4}"},
        {"FP32[1,1,4]{2,4,6,8}", "y = AveragePool<kernel_shape=[3], strides=[2], ceil_mode=1, count_include_pad=1>(x)",
         "FP32[1,1,2]{4,7}"},
        {"FP32[1,1,4]{2,4,6,8}",
         "opset 19; y = AveragePool<kernel_shape=[2], dilations=[2], strides=[2], ceil_mode=1, count_include_pad=1>(x)",
         "FP32[1,1,2]{4,3}"},
        {"INT64[2]{2,3}", "y = Reshape(Range(0, ReduceProd<keepdims=0>(x), 1), x)", "INT64[2,3]{0,1,2,3,4,5}"},
    };
    for (const example *e = examples; e < examples + HG_COUNT(examples); e++) {
        subject s;
        hg_job job = run(&s, *state, e, e->expected);
        expect_ok(job.status, &job.error);
        double error = test_tensor_error(job.outputs, subject_tensors(&s, 0, e->expected));
        if (!(error < 1e-6)) fail_msg("off by %g: %s", error, e->body);
        subject_close(&s);
    }
}

static void expect_refusals(const char *folder, const example *examples, size_t count, hg_status status) {
    for (const example *e = examples; e < examples + count; e++) {
        subject s;
        hg_job job = run(&s, folder, e, "FP32");
        expect_error(job.status, status, &job.error, e->expected);
        subject_close(&s);
    }
}

static void mistakes_are_named(void **state) {
    static const example examples[] = {
        {"FP32[2,3]~1", "sum: y = Add(x, FP32[4]~1)", "node sum (Add): shapes [2,3] and [4] do not broadcast"},
        {"FP32[2,3]~1", "y = Add(x, 1)", "FP32 and INT64"},
        {"FP32[2,3]~1", "y = Add(x)", "input 1 is missing"},
        {"FP32[2,3]~1", "y = Relu(x, x)", "expected at most 1"},
        {"FP32[2,3]~1", "y = Softmax<axis=1.0>(x)", "attribute axis should be an integer"},
        {"FP32[2,3]~1", "y = Softmax<axis=2>(x)", "rank 2 has no axis 2"},
        {"FP32[2,3]~1", "y = Reshape(x, [4,-1])", "shape [2,3] cannot become [4,-1]"},
        {"FP32[2,3]~1", "y = Transpose<perm=[0,0]>(x)", "axis 0 is named twice"},
        {"FP32[2,3]~1", "y = Expand(x, [2,4])", "does not broadcast to [2,4]"},
        {"FP32[2,3]~1", "y = Expand(x, [1099511627776,1099511627776,2,3])", "no tensor can have shape"},
        {"FP32[2,3]~1", "a, y = Split<axis=1>(x, [1,1])", "do not add up to axis 1 of [2,3]"},
        {"INT64[1,2]{1,-4}", "put: y = ScatterND(FP32[2,3]~1, x, [1.0])", "put: index -4 is outside an axis of 3"},
        {"INT64[1]{2}", "y = ScatterElements(FP32[2]~1, x, [1.0])", "index 2 is outside an axis of 2"},
        {"INT64[1,4]{0}", "y = ScatterElements(FP32[2,3]~1, x, FP32[1,4]~1)", "[1,4] reach past shape [2,3]"},
        {"INT64[1]{2}", "opset 24; y = TensorScatter(FP32[1,3,1]~1, FP32[1,2,1]~1, x)", "do not fit a cache of 3"},
        {"INT64[1]{3}", "y = ReverseSequence(FP32[2,1]~1, x)", "length is 3; expected 0 to 2"},
        {"INT64[1,1,1]{2}", "y = MaxUnpool<kernel_shape=[2]>(FP32[1,1,1]~1, x)", "index 2 is outside an axis of 2"},
        {"INT64[1]{-1}", "y = NegativeLogLikelihoodLoss(FP32[1,3]~1, x)", "label -1 is outside 3 classes"},
        {"INT64[1]{1}", "y = RoiAlign(FP32[1,1,2,2]~1, FP32[1,4]~1, x)", "a region is in image 1 of 1"},
        {"FP32[2,3]~1", "y = TopK(x, [4])", "k is 4; expected 0 to 3"},
        {"FP32[2,3]~1", "y = Compress(x, BOOL[7]{1})", "index 6"},
        {"FP32[2,3]~1", "y = Det(x)", "has shape [2,3]; expected [3,3]"},
        {"FP32[1,1,2,2]~1", "y = GridSample(x, FP32[2,1,1,2]~1)", "has shape [2,1,1,2]; expected [1,1,1,2]"},
        {"FP32[1,4,5]~1", "opset 18; y = Col2Im(x, [3,3], [2,2])", "has shape [1,4,5]; expected [1,4,4]"},
        {"FP32[1,2,4]~1", "y = Cast<to=1>(NonMaxSuppression(x, FP32[1,1,3]~1))", "expected [1,3,4]"},
        {"FP32[1,1]{0}", STUMP("nodes_trueleafs=[0]"), "tree 0 has a cycle"},
        {"FP32[1,1]{0}", "opset ai.onnx.ml 5; y = ai.onnx.ml.TreeEnsemble<n_targets=-1>(x)", "n_targets is -1"},
        {"FP32[1,1]{0}", STUMP("nodes_trueleafs=[1,1]"), "nodes_trueleafs has 2 entries; expected 1"},
        {"FP32[2,3]~1", "y = Gather(x, 2)", "index 2 is outside a table of 2"},
        {"FP32[2,3]~1", "fc: y = MatMul(x, FP32[4,5]~1)",
         "node fc (MatMul): the input has shape [2,3], but the weights expect 4"},
        {"FP32[1,4,5,5]~1", "y = Conv(x, FP32[2,3,3,3]~1)", "the weights expect 3 channels"},
        {"FP32[1,3,2,5]~1", "y = Conv(x, FP32[2,3,3,3]~1)", "too small: axis 2 needs at least 3"},
        {"FP32[1,3,5,5]~1", "y = Conv<strides=[0,1]>(x, FP32[2,3,3,3]~1)", "strides holds 0"},
        {"FP32[1,3,5,5]~1", "y = Conv(x, FP32[2,3,3,3]~1, FP32[3]~1)", "the bias has shape [3]; expected [2]"},
    };
    expect_refusals(*state, examples, HG_COUNT(examples), HG_INVALID);
}

static void what_we_lack_is_named(void **state) {
    static const example examples[] = {
        {"FP32[2]~1", "odd: y = ImageDecoder(x)", "node odd: operator ImageDecoder is not supported"},
        {"FP32[2]~1", "y = Odd(Odd(Rare(New(x))))", "operator New is not supported; nor is Rare, Odd"},
        {"FP32[2]~1", "y = Linear(x, x)", "operator Linear is not supported"},
        {"FP32[2]~1", "y = Relu<leak=0.5>(x)", "attribute leak is not supported"},
        {"FP32[2]~1", "a, y = Relu(x)", "output 1 is not supported"},
        {"INT64[1]{0}", "a, y = Gather(DequantizeLinear(INT8[64,64]{1}, 0.5), x)", "output 1 is not supported"},
        {"FP32[2]~1", "y = Cast<to=7>(x)", "declares output y as FP32 but computes INT64"},
    };
    expect_refusals(*state, examples, HG_COUNT(examples), HG_UNSUPPORTED);
}

/* The mean and the variance of two runs' draws, and whether the second repeats the first. */
static void expect_draws(const char *folder, const char *body, double mean, double variance, bool repeats) {
    subject s;
    const hg_job first = run(&s, folder, &(example){"FP32[1,20001]{0.3}", body, NULL}, "FP32");
    expect_ok(first.status, &first.error);
    const hg_job second = subject_run(&s, subject_tensors(&s, 0, "FP32[1,20001]{0.3}"));
    expect_ok(second.status, &second.error);
    const int64_t count = hg_shape_elements(&first.outputs->shape);
    double sum = 0, squares = 0, neighbours = 0;
    for (int64_t i = 0; i < count; i++) {
        const double x = test_tensor_value(first.outputs, i) - mean;
        sum += x / (double)count;
        squares += x * x / (double)count;
        neighbours += x * (test_tensor_value(first.outputs, (i + 1) % count) - mean) / (double)count;
    }
    /* Eight standard errors, or more. */
    if (fabs(sum) > 0.06 * sqrt(variance) || fabs(squares - variance) > 0.1 * variance ||
        fabs(neighbours) > 0.06 * variance)
        fail_msg("the mean is off by %g, the variance is %g and the covariance %g: %s", sum, squares, neighbours, body);
    assert_int_equal(test_tensor_error(first.outputs, second.outputs) == 0, repeats);
    subject_close(&s);
}

static void draws_are_fresh_unless_seeded(void **state) {
    expect_draws(*state, "y = RandomNormalLike<mean=5.0, scale=2.0>(x)", 5, 4, false);
    expect_draws(*state, "y = RandomNormal<shape=[20001], seed=3.0>()", 0, 1, true);
    expect_draws(*state, "y = RandomUniform<shape=[20001], low=-1.0, high=5.0>()", 2, 3, false);
    expect_draws(*state, "y = Cast<to=1>(RandomUniformLike<dtype=10>(FP32[20001]~1))", 0.5, 1.0 / 12, false);
    expect_draws(*state, "y = Mul(RandomNormal<shape=[20001]>(), 2.0)", 0, 4, false);
    expect_draws(*state, "y = Bernoulli(x)", 0.3, 0.21, false);
    expect_draws(*state, "y = Cast<to=1>(Multinomial<sample_size=20001>(Log(FP32[1,4]{3,0,1,0})))", 0.5, 0.75, false);
    expect_draws(*state, "u = RandomUniform<shape=[40000]>(); y = Compress(u, Less(u, 0.5))", 0.25, 1.0 / 48, false);
}

/* A second entry of one name would never be found, and a family that is listed twice has displaced another. */
static void each_name_is_listed_once(void **state) {
    (void)state;
    for (const hg_op_family *const *family = hg_op_families; *family; family++) {
        for (const hg_op_family *const *other = hg_op_families; other < family; other++)
            assert_ptr_not_equal(*other, *family);
        for (const hg_op *op = (*family)->ops; op < (*family)->ops + (*family)->count; op++)
            if (hg_op_find(op->name) != op) fail_msg("%s is listed twice", op->name);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {scratch_test(answers_follow_the_definitions), scratch_test(mistakes_are_named),
                                       scratch_test(what_we_lack_is_named), scratch_test(draws_are_fresh_unless_seeded),
                                       cmocka_unit_test(each_name_is_listed_once)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
