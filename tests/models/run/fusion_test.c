/* Each pattern takes the steps that it should, near misses are left alone, and the answer is the unfused graph's. */
#include "tests/models/run/subject.h"

typedef struct {
    const char *ports, *body, *steps;
} example;

static void check_all(const char *folder, const example *examples, size_t count) {
    for (const example *e = examples; e < examples + count; e++) {
        char body[2048];
        snprintf(body, sizeof body, "%s%s", e->body, strstr(e->body, "output") ? "" : "; output y FP32");
        expect_same_as_unfused(folder, e->ports, body, e->steps);
    }
}

#define ROWS "x FP32[2,5,48]~2"
#define LINEAR "h = Add(FP32[40]~1, MatMul(x, FP32[48,40]~0.3)); "
#define IMAGE "x FP32[2,8,9,7]~2"
#define CONV "h = Conv<pads=[1,1,1,1]>(x, FP32[16,8,3,3]~0.3, FP32[16]~1); "

static void activations_end_the_gemm(void **state) {
    static const example examples[] = {
        {ROWS, LINEAR "y = Mul(Mul(h, Add(Erf(Div(h, 1.41421356)), 1.0)), 0.5)", "gemm"},
        {ROWS, LINEAR "y = Mul(Mul(0.5, h), Add(1.0, Erf(Mul(h, 0.70710678))))", "gemm"},
        {ROWS, LINEAR "y = Mul(h, Div(Add(1.0, Erf(Mul(h, 0.70710678))), 2.0))", "gemm"},
        {ROWS, LINEAR "y = Mul(Mul(h, 0.5), Add(Tanh(Mul(Add(h, Mul(Pow(h, 3.0), 0.044715)), 0.797885)), 1.0))",
         "gemm"},
        {ROWS,
         LINEAR "y = Mul(Mul(h, 0.5), Add(Tanh(Mul(Mul(h, 0.7978845), Add(1.0, Mul(Mul(h, 0.044715), h)))), 1.0))",
         "gemm"},
        {ROWS, LINEAR "y = Mul(Sigmoid(h), h)", "gemm"},
        {ROWS, LINEAR "y = Mul(h, HardSigmoid<alpha=0.16666667>(h))", "gemm"},
        {ROWS, LINEAR "y = Div(Mul(h, Clip(Add(h, 3.0), 0.0, 6.0)), 6.0)", "gemm"},
        {ROWS, LINEAR "y = Mul(h, HardSigmoid(h))", "gemm map"},
        {ROWS, LINEAR "y = Mul(Sigmoid(h), Clip(h, -1000.0, 1000.0))", "gemm map map"},
        {ROWS, "y = Mul(RandomUniform<shape=[48], low=2.0, high=2.0>(), x)", NULL},
        {ROWS, LINEAR "y = Clip(h, 0.0, 6.0)", "gemm"},
        {ROWS, LINEAR "y = Clip(h, 0.0, 1.0)", "gemm map"},
        {ROWS, LINEAR "y = Mul(Mul(h, Add(Erf(Div(h, 1.415)), 1.0)), 0.5)", "gemm map"},
        {ROWS, LINEAR "y = Mul(Sigmoid(Mul(h, 1.702)), h)", "gemm map"},
        {ROWS, LINEAR "y = Tanh(Relu(h))", "gemm map"},
        {ROWS, LINEAR "y = Relu(h); output y FP32; output h FP32", "gemm map"},
    };
    check_all(*state, examples, HG_COUNT(examples));
}

static void residuals_end_the_gemm(void **state) {
    static const example examples[] = {
        {ROWS "; r FP32[2,5,40]~1", LINEAR "y = Relu(Add(r, h))", "gemm"},
        {ROWS "; r FP32[10,40]~1", LINEAR "y = Add(Reshape(h, [10,40]), r)", "gemm"},
        {ROWS "; r FP32[2,5,40]~1", LINEAR "y = Add(Relu(h), r)", "gemm map"},
        {ROWS "; r FP32[2,1,40]~1", LINEAR "y = Add(h, r)", "gemm map"},
        {ROWS "; r FP32[2,40,5]~1", LINEAR "y = Add(h, Transpose<perm=[0,2,1]>(r))", "gemm map"},
        {ROWS "; r FP32[2,5,40]~1", LINEAR "y = Sub(r, h)", "gemm map"},
        {ROWS, LINEAR "y = Add(h, h)", "gemm map"},
        {ROWS "; r FP32[3,5,40]~1", LINEAR "y = Add(h, Slice(r, [1], [3]))", "gemm"},
        {IMAGE, CONV "y = GlobalAveragePool(Relu(Add(Conv(h, FP32[16,16,1,1]~0.3), h)))", "copy conv conv reduce"},
    };
    check_all(*state, examples, HG_COUNT(examples));
}

#define BATCH_NORM "BatchNormalization(h, FP32[16]~2, FP32[16]~1, FP32[16]~1, FP32[16]~(0.5,2))"

static void constants_fold_into_weights(void **state) {
    static const example examples[] = {
        {IMAGE, CONV "y = Relu(" BATCH_NORM ")", "copy conv copy"},
        {IMAGE, CONV "y = Sub(Div(Add(Mul(h, FP32[1,16,1,1]~2), FP32[16,1,1]~1), 3.0), 0.5)", "copy conv copy"},
        {"x FP32[2,8,9,16]~2", CONV "y = Mul(h, FP32[16]~2)", "copy conv map"},
        {IMAGE, CONV "y = Sub(2.0, h)", "copy conv map"},
        {"x FP32[2,16,9,7]~2", "h = Conv<group=16>(x, FP32[16,1,3,3]~1); y = Relu(" BATCH_NORM ")",
         "copy depthwise copy"},
        {"x FP32[1,200,9]~2", "y = Conv<group=200, pads=[3,3]>(x, FP32[200,1,7]~1, FP32[200]~1)",
         "copy depthwise copy"},
        {"x FP32[2,16,9,7]~2", "h = Relu(x); y = " BATCH_NORM, "map map"},
        {ROWS, LINEAR "y = Mul(Sub(h, FP32[40]~1), FP32[40]~2)", "gemm"},
        {ROWS, LINEAR "y = Add(h, FP32[1,1,1,40]~1)", "gemm map"},
        {"x FP32[5,48]~2", "y = Gemm<transB=1, alpha=0.5, beta=2.0>(x, FP32[40,48]~1, FP32[1,40]~1)", "gemm"},
        {"x FP32[48,5]~2", "y = Gemm<transA=1, beta=2.0>(x, FP32[48,40]~1, FP32[5,40]~1)", "copy gemm"},
        {"c FP32[3,4]~1", "y = Gemm(FP32[3,6]~1, FP32[6,4]~1, c)", "gemm"},
        {ROWS, "w = FP32[40,48]~1; y = MatMul(x, Transpose(Div(w, ReduceL2<axes=[1]>(w))))", "gemm"},
        {ROWS, "y = MatMul(x, Cast<to=1>(Slice(FP16[48,90]~1, [80], [0], [1], [-2])))", "gemm"},
        {"x FP16[2,5,48]~2", "y = Add(MatMul(x, FP16[48,40]~1), FP16[40]~1); output y FP16", "copy gemm copy"},
    };
    check_all(*state, examples, HG_COUNT(examples));
}

static void siblings_share_a_gemm(void **state) {
    static const example examples[] = {
        {ROWS, LINEAR "g = MatMul(x, FP32[48,40]~0.3); y = Mul(Mul(g, Sigmoid(g)), h)", "gemm map"},
        {ROWS, LINEAR "y = MatMul(x, FP32[48,7]~0.3); output y FP32; output h FP32", "gemm copy copy"},
    };
    check_all(*state, examples, HG_COUNT(examples));
}

#define CENTRED(axes) "d = Sub(x, ReduceMean<axes=" axes ">(x)); "
#define SPREAD(axes) "s = Sqrt(Add(ReduceMean<axes=" axes ">(Pow(d, 2.0)), 0.1)); "

static void norms_are_one_step(void **state) {
    static const example examples[] = {
        {ROWS, CENTRED("[-1]") SPREAD("[-1]") "y = Add(Mul(Div(d, s), FP32[48]~1), FP32[48]~1)", "norm"},
        {ROWS, CENTRED("[1]") SPREAD("[1]") "y = Add(Mul(FP32[5,1]~1, Div(d, s)), FP32[5,1]~1)", "norm"},
        {ROWS, CENTRED("[1]") SPREAD("[1]") "y = Mul(Div(d, s), FP32[48]~1)", "norm map"},
        {ROWS, CENTRED("[1]") SPREAD("[2]") "y = Div(d, s)", "reduce map norm"},
        {ROWS, CENTRED("[2]") SPREAD("[2]") "y = Mul(Add(Div(d, s), FP32[48]~1), FP32[48]~1)", "norm map"},
        {"d FP32[2,5,48]~2", SPREAD("[-1]") "y = Mul(FP32[48]~1, Mul(d, Div(1.0, s)))", "norm"},
        {"d FP32[2,5,48]~2", "opset 18; y = Mul(d, Reciprocal(Sqrt(Add(0.1, ReduceMean(Mul(d, d), [-1])))))", "norm"},
    };
    check_all(*state, examples, HG_COUNT(examples));
}

#define HEADS "q FP32[2,3,5,8]~1; k FP32[2,3,8,7]~1; v FP32[2,3,7,4]~1"

#define LOWERED "d = Sub(x, ReduceMax<axes=[1]>(x)); e = Exp(d); "

static void a_softmax_is_one_step(void **state) {
    static const example examples[] = {
        {ROWS, LOWERED "y = Div(e, ReduceSum(e, [1]))", "softmax"},
        {ROWS, "opset 11; " LOWERED "y = Sub(d, Log(ReduceSum<axes=[1]>(e)))", "softmax"},
        {ROWS, "y = Reshape(Softmax(Flatten<axis=3>(x)), Shape(x))", "softmax"},
        {ROWS, LOWERED "y = Div(e, ReduceSum(e, [2]))", "reduce map reduce map"},
        {ROWS, LOWERED "y = Sub(x, Log(ReduceSum(e, [1])))", "reduce map reduce map map"},
    };
    check_all(*state, examples, HG_COUNT(examples));
}

static void attention_is_one_step(void **state) {
    static const example examples[] = {
        {HEADS, "y = MatMul(Softmax(Div(MatMul(q, k), 2.8)), v)", "copy attention copy"},
        {HEADS "; m FP32[2,1,1,7]~9", "opset 11; y = MatMul(Softmax<axis=3>(Add(m, Mul(MatMul(q, k), 0.3))), v)",
         "copy attention copy"},
        {HEADS "; m FP32[5,7]~9", "y = MatMul(Softmax(Add(MatMul(Mul(q, 0.5), Mul([0.7], k)), m)), v)",
         "copy attention copy"},
        {HEADS "; m FP32[5,1]{0,-inf,0,0,-inf}",
         "p = Softmax(Add(MatMul(q, k), m)); y = MatMul(Where(IsNaN(p), 0.0, p), v)", "copy attention copy"},
        {"q FP32[6,5,8]~1; k FP32[6,7,8]~1; v FP32[6,7,4]~1",
         "y = MatMul(Softmax(MatMul(q, Transpose<perm=[0,2,1]>(k))), v)", "attention"},
        {"q FP32[2,3,5,8]~1; k FP32[2,1,8,7]~1; v FP32[2,1,7,4]~1", "y = MatMul(Softmax(MatMul(q, k)), v)",
         "copy attention copy"},
        {HEADS "; f FP32[5,1]~2", "y = MatMul(Softmax(MatMul(Mul(q, f), k)), v)", "map copy attention copy"},
        {HEADS, "y = MatMul(Softmax<axis=2>(MatMul(q, k)), v)", "gemm softmax gemm"},
        {HEADS, "opset 11; y = MatMul(Softmax(MatMul(q, k)), v)", "gemm softmax gemm"},
        {"q FP32[5,8]~1; k FP32[8,7]~1; v FP32[2,7,4]~1; m FP32[5,1]{0,-inf,0,0,-inf}",
         "p = Softmax(Add(Mul(MatMul(q, k), 0.3), m)); y = MatMul(Where(IsNaN(p), 0.0, p), v)",
         "gemm map softmax map gemm"},
        {HEADS, "p = Softmax(MatMul(q, k)); y = MatMul(p, v); output y FP32; output p FP32", "gemm softmax gemm"},
    };
    check_all(*state, examples, HG_COUNT(examples));
}

/* Dynamo without its optimiser, and the casts that TorchScript leaves. */
static void idle_nodes_hide_nothing(void **state) {
    static const example examples[] = {
        {IMAGE, "y = Relu(Conv(x, FP32[16,8,3,3]~0.3, Expand(CastLike(0.5, x), [16])))", "copy conv copy"},
        {ROWS, LINEAR "g = Dropout(Identity(h)); y = Mul(Mul(h, Add(Erf(Div(g, CastLike(1.41421356, g))), 1.0)), 0.5)",
         "gemm"},
        {ROWS,
         CENTRED("[-1]") "y = Mul(Div(d, Sqrt(Add(ReduceMean<axes=[-1]>(Pow(Cast<to=1>(d), 2.0)), 0.1))), FP32[48]~1)",
         "norm"},
        {ROWS, "y = Neg(Cast<to=1>(Cast<to=10>(Abs(x))))", "map map"},
        {"x INT64[7]~(0,300)", "y = Cast<to=1>(Add(x, CastLike(2.5, x)))", NULL},
    };
    check_all(*state, examples, HG_COUNT(examples));
}

#define POOLED "m = GlobalAveragePool(x); d = Sub(x, m); "
#define FACTOR "f = Mul(Reciprocal(Sqrt(Add(v, 0.001))), FP32[48]~1); "
#define FLAT "h = MatMul(Reshape(x, [-1,48]), FP32[48,40]~0.3); "

static void tensorflows_spellings_fuse(void **state) {
    static const example examples[] = {
        {ROWS, POOLED "v = GlobalAveragePool(Mul(d, d)); " FACTOR "y = Add(Mul(x, f), Sub(FP32[48]~1, Mul(m, f)))",
         "norm"},
        {ROWS,
         POOLED "e = GlobalAveragePool(d); v = Max(Sub(GlobalAveragePool(Mul(d, d)), Mul(e, e)), 0.0); " FACTOR
                "y = Add(Mul(d, f), FP32[48]~1)",
         "norm"},
        {ROWS, POOLED "v = Sub(GlobalAveragePool(Mul(x, x)), Mul(m, m)); " FACTOR "y = Mul(f, d)", "norm"},
        {ROWS, POOLED "v = Sub(GlobalAveragePool(Mul(x, x)), Mul(m, m)); " FACTOR "y = Mul(f, x)", NULL},
        {ROWS, POOLED "v = GlobalAveragePool(Mul(d, d)); " FACTOR "y = Add(Mul(x, f), Sub(FP32[48]~1, Mul(v, f)))",
         NULL},
        {ROWS,
         FLAT
         "y = Relu(Add(Reshape(h, Cast<to=7>(Concat<axis=0>(Cast<to=6>(Shape<end=2>(x)), INT32[1]{40}))), FP32[40]~1))",
         "gemm"},
        {ROWS, FLAT "y = Add(Reshape(h, [10,40,1]), FP32[40]~1)", "gemm map"},
        {"x FP32[2,9,7,8]~2",
         "p = Pad(Transpose<perm=[0,3,1,2]>(x), [0,0,0,2,0,0,1,1]); y = Transpose<perm=[0,2,3,1]>(Conv<strides=[2,2], "
         "pads=[1,0,0,0]>(p, FP32[16,8,3,3]~0.3))",
         "conv"},
        {IMAGE, "y = Conv<group=8, auto_pad='VALID'>(Pad(x, [0,0,4,0,0,0,1,5], 0.0), FP32[8,1,3,3]~1)",
         "copy depthwise copy"},
        {IMAGE, "y = Conv(Pad(x, [0,0,1,1,0,0,1,1], 0.5), FP32[16,8,3,3]~0.3)", NULL},
        {IMAGE, "y = Conv(Pad<mode='edge'>(x, [0,0,1,1,0,0,1,1]), FP32[16,8,3,3]~0.3)", NULL},
        {IMAGE, "y = Conv(Pad(x, [0,1,1,1,0,0,1,-1]), FP32[16,9,3,3]~0.3)", NULL},
        {IMAGE, "y = Conv<auto_pad='SAME_UPPER'>(Pad(x, [0,0,1,1,0,0,1,1]), FP32[16,8,3,3]~0.3)", NULL},
    };
    check_all(*state, examples, HG_COUNT(examples));
}

#define STACKED "q FP32[6,5,8]~1; k FP32[6,7,8]~1; v FP32[6,7,4]~1; m FP32[2,1,1,7]~9"
#define SCORES "s = Reshape(MatMul(q, Transpose<perm=[0,2,1]>(k)), [2,3,5,7]); "

/* As in BART and DETR, and in tf2onnx's Einsum. */
static void reshaped_scores_are_still_one_step(void **state) {
    static const example examples[] = {
        {STACKED, SCORES "y = MatMul(Softmax(Reshape(Add(Div(s, 3.0), m), [6,5,7])), v)", "attention"},
        {STACKED, SCORES "p = Softmax(Mul(s, 0.3)); y = MatMul(Reshape(p, Concat<axis=0>([6], Shape<start=2>(p))), v)",
         "attention"},
        {STACKED,
         SCORES "p = Softmax(Where(Expand(Less(m, 0.0), Shape(s)), -3e38, s)); y = MatMul(Reshape(p, [6,5,7]), v)",
         "map attention"},
        {STACKED,
         SCORES "p = Softmax(Add(Where(Trilu<upper=0>(BOOL[5,7]{1}), Div(s, 3.0), -3e38), m)); y = MatMul(Reshape(p, "
                "[6,5,7]), v)",
         "map map attention"},
        {STACKED, SCORES "p = Softmax(Where(Less(m, 0.0), -2.0, s)); y = MatMul(Reshape(p, [6,5,7]), v)",
         "gemm map map softmax gemm"},
        {STACKED, SCORES "y = MatMul(Softmax(Reshape(Mul(Add(s, m), 0.3), [6,5,7])), v)", "gemm map softmax gemm"},
        {STACKED, SCORES "y = MatMul(Reshape(Mul(Softmax(s), 0.3), [6,5,7]), v)", "gemm softmax map gemm"},
        {STACKED, SCORES "y = MatMul(Reshape(Softmax<axis=1>(s), [6,5,7]), v)", "gemm softmax gemm"},
        {STACKED, SCORES "y = MatMul(Reshape(Softmax(Reshape(s, [6,7,5])), [6,5,7]), v)", "gemm softmax gemm"},
        {STACKED, SCORES "p = Softmax(s); y = MatMul(Reshape(p, [6,5,7]), v); output y FP32; output p FP32",
         "gemm softmax gemm"},
    };
    check_all(*state, examples, HG_COUNT(examples));
}

/* With four queries or fewer the kernel is another. */
#define SPOILT(queries) "q FP32[2," queries ",1]~1; k FP32[2,1,3]{1,nan,2,3,inf,4}; v FP32[2,3,4]~1"

static void a_mask_hides_any_score(void **state) {
    static const example examples[] = {
        {SPOILT("2"), "y = MatMul(Softmax(Where(BOOL[3]{0,1,0}, -3e38, MatMul(q, k))), v)", "map attention"},
        {SPOILT("9"), "y = MatMul(Softmax(Where(BOOL[3]{0,1,0}, -3e38, MatMul(q, k))), v)", "map attention"},
        {HEADS, "y = MatMul(Softmax(Add(MatMul(q, k), FP32[7]{0,0,3e38,0,0,0,0})), v)", "copy attention copy"},
    };
    check_all(*state, examples, HG_COUNT(examples));
}

static void halves_are_rounded_only_at_the_ends_and_by_casts(void **state) {
    static const example examples[] = {
        {HEADS, "y = MatMul(Softmax(Cast<to=1>(Cast<to=16>(MatMul(q, k)))), v)", "gemm copy copy softmax gemm"},
        {HEADS, "y = MatMul(Cast<to=1>(Cast<to=16>(Softmax(MatMul(q, k)))), v)", "gemm softmax copy copy gemm"},
        {"q FP16[2,5,8]~1; k FP16[2,8,7]~1; v FP16[2,7,4]~1",
         "y = MatMul(Cast<to=10>(Softmax(Cast<to=1>(MatMul(q, k)))), v); output y FP16",
         "copy copy copy copy attention copy"},
        {"x FP16[2,5,48]~1",
         "h = MatMul(x, FP16[48,48]~0.1); g = Mul(Mul(h, Add(Erf(Div(h, FP16[]{1.4142})), FP16[]{1})), FP16[]{0.5}); "
         "y = LayerNormalization(Add(MatMul(g, FP16[48,48]~0.1), x), FP16[48]~1); output y FP16",
         "copy gemm gemm map norm copy"},
    };
    check_all(*state, examples, HG_COUNT(examples));
}

#define SIGNAL "x FP32[2,2,90]~(1,3)"
#define STEM "h = Conv<strides=[2], pads=[1,2], dilations=[2]>(x, FP32[48,2,3]~1, FP32[48]~1); "
#define CHANNEL_NORM "InstanceNormalization<epsilon=0.1>(h, FP32[48]~2, FP32[48]~1)"
#define IN_RESHAPES(sizes, groups)                                                                                     \
    "g = InstanceNormalization(Reshape(h, " sizes "), FP32[" groups "]~2, FP32[" groups "]~1); "                       \
    "y = Relu(Add(Mul(Reshape(g, Shape(h)), FP32[48,1]~2), FP32[48,1]~1))"
#define FOLDED "copy copy copy copy copy host gemm copy"

static void a_shallow_convolution_takes_in_its_norm(void **state) {
    static const example examples[] = {
        {SIGNAL, STEM "y = " CHANNEL_NORM, FOLDED},
        {SIGNAL, STEM IN_RESHAPES("[0,48,-1]", "48"), FOLDED},
        {SIGNAL, "opset 21; " STEM "y = GroupNormalization<num_groups=48>(h, FP32[48]~2, FP32[48]~1)", FOLDED},
        {"x FP32[1,1,5]~1", "h = Conv(x, FP32[48,1,5]~1); y = " CHANNEL_NORM, "copy copy host gemm"},
        {SIGNAL, STEM IN_RESHAPES("[0,24,-1]", "24"), NULL},
        {SIGNAL, "opset 21; " STEM "y = GroupNormalization<num_groups=24>(h, FP32[48]~2, FP32[48]~1)", NULL},
        {SIGNAL, STEM "y = Add(h, " CHANNEL_NORM ")", "copy conv norm map"},
    };
    check_all(*state, examples, HG_COUNT(examples));
}

static void shapes_cost_no_steps(void **state) {
    static const example examples[] = {
        {ROWS, "s = Shape(Exp(x)); y = Relu(Reshape(x, Concat<axis=0>(Unsqueeze(Gather(s, 0), [0]), [-1])))", "map"},
        {ROWS, "a, b = Split<axis=2>(Transpose<perm=[1,0,2]>(x)); y = Sub(Neg(a), Abs(b))", "map map"},
        {ROWS, "y = Where(Not(Less(x, 0.0)), x, 0.5)", NULL},
        {"x INT64[7]~(0,300)", "y = Cast<to=1>(Cast<to=2>(Add(x, 1)))", NULL},
    };
    check_all(*state, examples, HG_COUNT(examples));
}

#define NEXT "g = Add(h, MatMul(Relu(MatMul(h, FP32[40,24]~0.3)), FP32[24,40]~0.3)); "

static void residuals_are_overwritten_only_when_nothing_needs_them(void **state) {
    static const example examples[] = {
        {ROWS, LINEAR NEXT "y = Add(g, MatMul(Relu(MatMul(g, FP32[40,8]~0.3)), FP32[8,40]~0.3))", NULL},
        {ROWS, LINEAR NEXT "y = Mul(g, h)", NULL},
        {ROWS, LINEAR NEXT "y = Neg(g); output y FP32; output h FP32", NULL},
        {"x FP32[9,48]~2", "h = MatMul(x, FP32[48,130]~0.3); y = Add(h, MatMul(h, FP32[130,130]~0.1))", NULL},
        /* So deep a layer keeps its sums so far in its output. */
        {"x FP32[2,9000]~1", "h = MatMul(x, FP32[9000,17]~0.01); y = Add(h, MatMul(Neg(x), FP32[9000,17]~0.02))", NULL},
        {IMAGE, CONV "y = Add(h, Conv<pads=[1,1,1,1]>(Neg(h), FP32[16,16,3,3]~0.1))", NULL},
    };
    check_all(*state, examples, HG_COUNT(examples));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(activations_end_the_gemm),
        scratch_test(residuals_end_the_gemm),
        scratch_test(residuals_are_overwritten_only_when_nothing_needs_them),
        scratch_test(constants_fold_into_weights),
        scratch_test(siblings_share_a_gemm),
        scratch_test(norms_are_one_step),
        scratch_test(a_softmax_is_one_step),
        scratch_test(attention_is_one_step),
        scratch_test(a_shallow_convolution_takes_in_its_norm),
        scratch_test(shapes_cost_no_steps),
        scratch_test(idle_nodes_hide_nothing),
        scratch_test(tensorflows_spellings_fuse),
        scratch_test(reshaped_scores_are_still_one_step),
        scratch_test(a_mask_hides_any_score),
        scratch_test(halves_are_rounded_only_at_the_ends_and_by_casts),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
