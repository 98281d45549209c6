/* Branches, loops, functions, sequences and old opsets: answers worked out by hand from the specification, and faults
 * refused by name. */
#include "tests/models/run/subject.h"
#include "tests/support/tensor_text.h"

typedef struct {
    const char *input, *body;
    const char *outcome; /* the output, or words of the error */
} example;

#define ROWS "FP32[3,2]{1,2,3,4,5,6}"
#define IF(condition, first, second)                                                                                   \
    "If<then_branch={a = " first "; output a}, else_branch={b = " second "; output b}>(" condition ")"
#define LOOP(body) "Loop<body={input i; input go; input s; " body "}>"
#define DOUBLING "t = Add(s, s); more = Less(ReduceSum<keepdims=0>(t), 20.0); output more; output t"
#define SUMS "body={input s; input e; t = Add(s, e); output t; output t FP32[2]}, num_scan_inputs=1"
#define IS_POSITIVE "Greater(ReduceSum<keepdims=0>(x), 0.0)"

static hg_job run(subject *s, const char *folder, const example *e, const char *output_type) {
    char text[2048];
    snprintf(text, sizeof text, "input x %.*s; %s; output y %.*s", (int)strcspn(e->input, "["), e->input, e->body,
             (int)strcspn(output_type, "["), output_type);
    const hg_status status = subject_open_text(s, folder, text, HG_PRECISION_F32);
    return status == HG_OK ? subject_run(s, subject_tensors(s, 0, e->input))
                           : (hg_job){.status = status, .error = s->err};
}

/* The second run finds its segments bound. */
static void expect_answers(const char *folder, const example *examples, size_t count) {
    for (const example *e = examples; e < examples + count; e++) {
        subject s;
        hg_job job = run(&s, folder, e, e->outcome);
        for (int round = 0; round < 2; round++) {
            if (job.status != HG_OK) fail_msg("%s\n%s", job.error.text, e->body);
            const double error = test_tensor_error(job.outputs, subject_tensors(&s, 0, e->outcome));
            if (!(error < 1e-6))
                fail_msg("%s is off by %g in\n%s", hg_shape_format(&job.outputs->shape).text, error, e->body);
            job = subject_run(&s, job.inputs);
        }
        subject_close(&s);
    }
}

static void expect_refusals(const char *folder, const example *examples, size_t count, hg_status status) {
    for (const example *e = examples; e < examples + count; e++) {
        subject s;
        const hg_job job = run(&s, folder, e, "FP32");
        expect_error(job.status, status, &job.error, e->outcome);
        subject_close(&s);
    }
}

static void branches(void **state) {
    static const example examples[] = {
        {"FP32[2]{1,2}", "y = " IF(IS_POSITIVE, "Neg(x)", "Concat<axis=0>(x, x)"), "FP32[2]{-1,-2}"},
        {"FP32[2]{1,-2}", "y = " IF(IS_POSITIVE, "Neg(x)", "Concat<axis=0>(x, x)"), "FP32[4]{1,-2,1,-2}"},
        {"FP32[1,2]{1,2}", "y = " IF("Equal(Gather(Shape(x), 0), 1)", "Squeeze(x, [0])", "Abs(x)"), "FP32[2]{1,2}"},
        {ROWS, "y = " IF("Equal(Gather(Shape(x), 0), 1)", "Squeeze(x, [0])", "Abs(x)"), ROWS},
        /* A branch that a constant rules out may be one that cannot be worked out. */
        {"FP32[2]{1,2}", "y = " IF("Less(2, 1)", "Reshape([1.0,2], [3])", "Mul(x, 3.0)"), "FP32[2]{3,6}"},
        {"FP32[2]{1,2}",
         "y = If<then_branch={c = " IF("Less(1, 2)", "Add(x, k)", "Neg(x)") "; output c},"
                                                                            "else_branch={output x}>(" IS_POSITIVE
                                                                            "); k = Mul(x, x)",
         "FP32[2]{2,6}"},
        {"FP32[1]{1}", "y = If<then_branch={x = FP32[1]{7}; output x}, else_branch={output x}>(" IS_POSITIVE ")",
         "FP32[1]{7}"},
        /* Each branch has its own layer on the same input. */
        {"FP32[1,2]{-1,-2}", "y = " IF(IS_POSITIVE, "MatMul(x, FP32[2,1]{1,1})", "MatMul(x, FP32[2,1]{1,10})"),
         "FP32[1,1]{-21}"},
    };
    expect_answers(*state, examples, HG_COUNT(examples));
}

static void loops(void **state) {
    static const example examples[] = {
        {"FP32[1]{1}", "y = " LOOP(DOUBLING) "(7, _, x)", "FP32[1]{128}"},
        {"FP32[1]{1}", "y = " LOOP(DOUBLING) "(7, BOOL[]{1}, x)", "FP32[1]{32}"},
        {"FP32[1]{1}", "y = " LOOP(DOUBLING) "(3, BOOL[]{1}, x)", "FP32[1]{8}"},
        {"FP32[1]{1}", "y = " LOOP(DOUBLING) "(_, BOOL[1]{1}, x)", "FP32[1]{32}"},
        {"FP32[1]{1}", "y = " LOOP(DOUBLING) "(_, BOOL[]{0}, x)", "FP32[1]{1}"},
        {"FP32[1]{1}", "y = " LOOP(DOUBLING) "(-1, _, x)", "FP32[1]{1}"},
        {"FP32[1]{1}", "z, y = " LOOP(DOUBLING "; output s") "(_, BOOL[]{1}, x)", "FP32[5,1]{1,2,4,8,16}"},
        {"FP32[1]{1}", "z, y = " LOOP(DOUBLING "; output s FP32[1,N]") "(0, _, x)", "FP32[0,1,0]~1"},
        {"INT64[1]{9}", "y = " LOOP("t = Concat<axis=0>(s, Unsqueeze(i, [0])); output go; output t") "(3, _, x)",
         "INT64[4]{9,0,1,2}"},
        /* All carried values change at once. */
        {"INT64[]{1}", "z, y = " LOOP("input u; t = Add(s, u); output go; output u; output t") "(9, _, x, x)",
         "INT64[]{89}"},
        {ROWS,
         "y = " LOOP("j = Unsqueeze(i, [0]); t = Add(s, MatMul(Slice(x, j, Add(j, 1)), FP32[2,1]{1,10}));"
                     "output go; output t") "(3, _, FP32[1,1]{0})",
         "FP32[1,1]{129}"},
        /* The sum of i * j for j < i < 5. */
        {"INT64[]{5}",
         "y = " LOOP("t = Loop<body={input j; input on; input u; v = Add(u, Mul(i, j)); output on; output v}>"
                     "(i, _, s); output go; output t") "(x, _, 0)",
         "INT64[]{35}"},
        /* Collatz's sequence. */
        {"INT64[]{6}",
         "z, y = " LOOP("t = " IF(
             "Equal(Mod(s, 2), 0)", "Div(s, 2)",
             "Add(Mul(s, 3), 1)") "; more = Greater(t, 1); output more; output t; output t") "(_, BOOL[]{1}, x)",
         "INT64[8]{3,10,5,16,8,4,2,1}"},
        {"FP32[1]{2}", "y = ReduceSum(" LOOP("t = Mul(s, x); output go; output t") "(2, _, FP32[5000]{1}))",
         "FP32[1]{20000}"},
    };
    expect_answers(*state, examples, HG_COUNT(examples));
}

static void scans(void **state) {
    static const example examples[] = {
        {ROWS, "y, z = Scan<" SUMS ">(FP32[2]{0}, x)", "FP32[2]{9,12}"},
        {ROWS, "z, y = Scan<" SUMS ", scan_input_directions=[1]>(FP32[2]{0}, x)", "FP32[3,2]{5,6,8,10,9,12}"},
        {ROWS, "z, y = Scan<" SUMS ", scan_output_directions=[1], scan_output_axes=[-1]>(FP32[2]{0}, x)",
         "FP32[2,3]{9,4,1,12,6,2}"},
        {"FP32[2,3]{1,2,3,4,5,6}", "z, y = Scan<" SUMS ", scan_input_axes=[-1]>(FP32[2]{0}, x)",
         "FP32[3,2]{1,4,3,9,6,15}"},
        {"FP32[0,2]~1", "z, y = Scan<" SUMS ", scan_output_axes=[1]>(FP32[2]{0}, x)", "FP32[2,0]~1"},
        {"FP32[2,2,2]{1,2,3,4,5,6,7,8}",
         "opset 8; z, y = Scan<" SUMS ", directions=[1]>([2,1], FP32[2,2]{0,0,10,10}, x)",
         "FP32[2,2,2]{3,4,4,6,15,16,0,0}"},
        {"FP32[2,2,2]{1,2,3,4,5,6,7,8}", "opset 8; y, z = Scan<" SUMS ">([0,2], FP32[2,2]{1}, x)",
         "FP32[2,2]{1,1,13,15}"},
    };
    expect_answers(*state, examples, HG_COUNT(examples));
}

static void sequences_and_optionals(void **state) {
    static const example examples[] = {
        {ROWS, "y = SequenceAt(SplitToSequence(x, 2), 1)", "FP32[1,2]{5,6}"},
        {ROWS, "y = SequenceAt(SplitToSequence(x, 2), -1)", "FP32[1,2]{5,6}"},
        {ROWS, "y = SequenceAt(SplitToSequence(x, [1,0,2]), 2)", "FP32[2,2]{3,4,5,6}"},
        {ROWS, "y = SequenceAt(SplitToSequence(x, [1,0,2]), -1)", "FP32[2,2]{3,4,5,6}"},
        {ROWS, "y = SequenceAt(SplitToSequence<axis=1, keepdims=0>(x), 1)", "FP32[3]{2,4,6}"},
        {ROWS, "y = SequenceAt(SplitToSequence<axis=1>(x), 1)", "FP32[3,1]{2,4,6}"},
        {ROWS, "y = ConcatFromSequence<axis=-1, new_axis=1>(SplitToSequence<keepdims=0>(x))", "FP32[2,3]{1,3,5,2,4,6}"},
        {"FP32[2]{1,2}", "y = ConcatFromSequence<axis=1, new_axis=1>(SequenceInsert(SequenceConstruct(x), Neg(x)))",
         "FP32[2,2]{1,-1,2,-2}"},
        {"FP32[3]{1,2,3}",
         "y = ConcatFromSequence<axis=0>(SequenceInsert(SequenceErase(SplitToSequence(x), 0), x, -1))",
         "FP32[5]{2,1,2,3,3}"},
        /* Neither of two appends to one sequence shows in the other. */
        {"FP32[1]{1}",
         "q = SplitToSequence(x); a = SequenceInsert(q, [2.0]); b = SequenceInsert(q, [3.0]);"
         "y = Concat<axis=0>(ConcatFromSequence<axis=0>(a), ConcatFromSequence<axis=0>(b), SequenceAt(q, -1))",
         "FP32[5]{1,2,1,3,1}"},
        {"FP32[1]{3}",
         "y = ConcatFromSequence<axis=0>(" LOOP("t = Identity(SequenceInsert(s, Mul(x, Cast<to=1>(i))));"
                                                "output go; output t") "(3, _, SequenceEmpty()))",
         "FP32[3]{0,3,6}"},
        {ROWS,
         "y = ConcatFromSequence<axis=0>(SequenceMap<body={input e; input k; t = Mul(ReduceSum(e), k); output t}>("
         "SplitToSequence(x, [2,1]), 2.0))",
         "FP32[2,1]{20,22}"},
        {ROWS,
         "y = SequenceLength(OptionalGetElement(" IF(IS_POSITIVE, "Optional(SplitToSequence(x))", "Optional()") "))",
         "INT64[]{3}"},
        {"FP32[1]{-1}", "y = OptionalHasElement(" IF(IS_POSITIVE, "Optional(x)", "Optional()") ")", "BOOL[]{0}"},
    };
    expect_answers(*state, examples, HG_COUNT(examples));
}

#define LEAK "function own.Leak<slope=0.5>(p) { q = LeakyRelu<alpha=@slope>(p); output q }\n"

static void functions_and_old_opsets(void **state) {
    static const example examples[] = {
        {"FP32[2]{-8,1}", LEAK "y = own.Leak(own.Leak<slope=0.25>(x))", "FP32[2]{-1,1}"},
        {"FP32[1]{-8}", LEAK "function own.F(p) { q = own.Leak<slope=@k>(p); output q }; y = own.F(own.F<k=2.0>(x))",
         "FP32[1]{-8}"},
        {"FP32[2]{-8,9}",
         "function own.F(p, low, high) { q = Clip(p, low, high); output q; output p; output q }\n"
         "a, b, c = own.F(x, _, 2.0); y = Concat<axis=0>(a, b, c)",
         "FP32[6]{-8,2,-8,9,-8,2}"},
        {"FP32[1]{2}", "function own.F() { q = Constant<value_float=@v>(); output q }; y = Mul(x, own.F<v=4.0>())",
         "FP32[1]{8}"},
        /* A graph that is passed in sees its own names, and not the function's. */
        {"FP32[1]{2}",
         "function own.F(c, x) { q = If<then_branch=@g, else_branch={output x}>(c); output q }\n"
         "y = own.F<g={a = Mul(x, x); output a}>(" IS_POSITIVE ", [5.0])",
         "FP32[1]{4}"},
        {ROWS, "opset 6; y = Add<broadcast=1, axis=0>(x, [10.0,20,30])", "FP32[3,2]{11,12,23,24,35,36}"},
        {"FP32[1,2,2]{-1}", "opset 6; y = PRelu(x, [2.0,3])", "FP32[1,2,2]{-2,-2,-3,-3}"},
        {"FP32[1,1]{-1}", "opset 1; y = Concat(x, Relu<consumed_inputs=[0]>(x))", "FP32[1,2]{-1,0}"},
    };
    expect_answers(*state, examples, HG_COUNT(examples));
}

static void shapes_follow_from_layers(void **state) {
#define COUNT "n = Cast<to=7>(Reshape(MatMul(x, FP32[2,1]{1,1}), [1])); "
    static const example examples[] = {
        {"FP32[1,2]{1,2}", COUNT "y = Range(0, Squeeze(n), 1)", "INT64[3]{0,1,2}"},
        {"FP32[1,2]{1,2}", COUNT "y = MatMul(Tile(x, Concat<axis=0>(Sub(n, 1), [1])), FP32[2,1]{1,10})",
         "FP32[2,1]{21}"},
        {"FP32[1,2]{1,2}",
         COUNT "a = ConstantOfShape<value=FP32[1]{2}>(n); m = Cast<to=7>(ReduceSum(a));"
               "y = Concat<axis=0>(a, Expand(7.0, Sub(m, n)), Expand(Cast<to=1>(m), Div(m, 6)))",
         "FP32[7]{2,2,2,7,7,7,6}"},
        {"FP32[1,2]{1,-1}", COUNT "y = Add(Expand(1.0, n), 1.0)", "FP32[0]~1"},
    };
    expect_answers(*state, examples, HG_COUNT(examples));
}

static void faults_are_named(void **state) {
    static const example examples[] = {
        {ROWS, "y = " IF("Greater(x, 0.0)", "Neg(x)", "Abs(x)"), "the condition is BOOL[3,2]"},
        {ROWS, "y = " IF("1.0", "Neg(x)", "Abs(x)"), "the condition is FP32[]"},
        {ROWS, "y = " IF(IS_POSITIVE, "Neg(y)", "Abs(x)"), "a cycle"},
        {ROWS, "y = Add(a, " IF(IS_POSITIVE, "Neg(x)", "Abs(x)") ")", "input a is never defined"},
        {ROWS, "y, z = " IF(IS_POSITIVE, "Neg(x)", "Abs(x)"), "then_branch has 1 outputs; expected 2"},
        {ROWS, "y = If<then_branch={output x}>(" IS_POSITIVE ")", "lacks the graph else_branch"},
        {ROWS, "y = " LOOP(DOUBLING) "(2, _, x, x)", "body: it has 3 inputs; expected 4"},
        {ROWS, "y = " LOOP(DOUBLING) "(2, _, _)", "input 2 is missing"},
        {ROWS, "y = " LOOP("input u; output go; output s") "(2, _, x, x)", "expected at least 3"},
        {ROWS, "y = " LOOP(DOUBLING) "(2.0, _, x)", "the trip count is FP32"},
        {ROWS, "y = " LOOP("output s; output s") "(2, BOOL[]{1}, x)", "the condition is FP32[3,2]"},
        {ROWS, "z, y = " LOOP("t = Concat<axis=0>(s, s); output go; output t; output t") "(2, _, x)",
         "FP32[12,2] in one trip"},
        {ROWS, "y = " LOOP("t = Gather(x, i); output go; output t") "(4, _, x)", "index 3"},
        {ROWS, "y = Scan<num_scan_inputs=2, body={input a; input b; output a}>(x, [1.0])",
         "differs from another input's"},
        {ROWS, "y = Scan<num_scan_inputs=2, body={input a; output a}>(x)", "num_scan_inputs is 2"},
        {ROWS, "y, z = Scan<" SUMS ", scan_input_axes=[2]>(x, x)", "has no axis 2"},
        {ROWS, "y, z = Scan<" SUMS ", scan_output_axes=[0,0]>(x, x)", "has 2 entries; expected 1"},
        {ROWS, "opset 8; y, z = Scan<" SUMS ">([1,3,1], x, x)", "a length is 3"},
        {ROWS, "y = SequenceAt(SplitToSequence(x), -4)", "a sequence of 3 has no position -4"},
        {ROWS, "y = SequenceAt(SequenceErase(SequenceEmpty()), 0)", "a sequence of 0 has no position"},
        {ROWS, "y = SequenceAt(SplitToSequence(x, [1,1]), -1)", "does not add up"},
        {ROWS, "y = SequenceAt(SplitToSequence(x, [1,1]), 0)", "axis 0 of [3,2] cannot be split to give this part"},
        {ROWS, "y = SequenceAt(SplitToSequence(x, [2,2]), 1)", "cannot be split"},
        {ROWS, "y = SequenceAt(SplitToSequence<axis=1>(x, 2), 1)", "cannot be split"},
        {ROWS, "y = SequenceAt(SplitToSequence(x), 3)", "index 3"},
        {ROWS, "y = SequenceAt(SplitToSequence(x, 0), 0)", "split is 0"},
        {ROWS, "y = SequenceAt(SequenceInsert(SplitToSequence(x), 1), 0)", "a sequence of FP32 cannot take INT64"},
        {ROWS, "y = ConcatFromSequence<axis=1>(SplitToSequence(x, 2))", "cannot be joined"},
        {ROWS, "y = ConcatFromSequence<axis=0>(SequenceEmpty())", "the sequence is empty"},
        {ROWS, "y = Neg(Identity(SplitToSequence(x)))", "is a sequence; expected a tensor"},
        {ROWS, "y = SplitToSequence(x)", "y is a sequence; expected a tensor"},
        {ROWS, "y = SequenceAt(x, 0)", "is a tensor; expected a sequence"},
        {ROWS, "y = OptionalGetElement(Optional())", "the optional is empty"},
        {ROWS,
         "function own.F(p) { q = own.G(p); output q }; function own.G(p) { q = own.F(p); output q }; y = own.F(x)",
         "function F calls itself"},
        {ROWS, LEAK LEAK "y = own.Leak(x)", "function Leak is defined twice"},
        {ROWS, LEAK "y = own.Leak(x, x)", "it has 2 inputs"},
        {ROWS, "function own.F(p) { q = Neg(x); output q }; y = own.F(x)", "input x is never defined"},
        {ROWS, "function own.F(p) { output q }; y = own.F(x)", "output q of function F is never defined"},
        {ROWS, "y = Elu<alpha=@a>(x)", "outside any function"},
        {ROWS, "opset 6; y = Add<broadcast=1, axis=2>(x, [1.0,2])", "does not fit [3,2] from axis 2"},
    };
    expect_refusals(*state, examples, HG_COUNT(examples), HG_INVALID);
}

static void what_we_lack_is_named(void **state) {
    static const example examples[] = {
        {ROWS, "y = " IF(IS_POSITIVE, "Neg(x)", "Unheard(x)"), "operator Unheard is not supported"},
        {ROWS, "opset com.microsoft 1; h, y = com.microsoft.GroupNorm<groups=1>(x, x, x)", "y is an output that its"},
        {ROWS, "y = EndBody(x, x)", "operator EndBody is not supported"},
        {ROWS, "y = Capture(x, x)", "operator Capture is not supported"},
        {ROWS, "z, y = " LOOP(DOUBLING "; output s") "(0, _, x)", "does not declare a scan output's type"},
        {ROWS, "opset 6; y = Dropout(x)", "without is_test it trains"},
        {ROWS,
         "function own.F<g={a = If<then_branch=@g, else_branch=@g>(c); output a}>(c) {"
         "q = If<then_branch=@g, else_branch=@g>(c); output q }; y = own.F(x)",
         "nested more than 32 deep"},
    };
    expect_refusals(*state, examples, HG_COUNT(examples), HG_UNSUPPORTED);
}

/* Function n calls function n - 1 `calls` times. */
static hg_job run_tower(subject *s, const char *folder, int height, int calls) {
    char text[8192], *end = text;
    end += sprintf(end, "input x INT64; output y INT64; function own.F0(p, k) { q = Add(p, k); output q }\n");
    for (int n = 1; n <= height; n++) {
        end += sprintf(end, "function own.F%d(q0, k) { output q%d", n, calls);
        for (int call = 0; call < calls; call++) end += sprintf(end, "; q%d = own.F%d(q%d, k)", call + 1, n - 1, call);
        end += sprintf(end, " }\n");
    }
    sprintf(end, "y = own.F%d(x, 1)", height);
    const hg_status status = subject_open_text(s, folder, text, HG_PRECISION_F32);
    return status == HG_OK ? subject_run(s, subject_tensors(s, 0, "0")) : (hg_job){.status = status, .error = s->err};
}

static void functions_expand_within_limits(void **state) {
    subject s;
    hg_job job = run_tower(&s, *state, 8, 2);
    expect_ok(job.status, &job.error);
    assert_int_equal(*(int64_t *)job.outputs->data, 256);
    subject_close(&s);
    job = run_tower(&s, *state, 40, 2);
    expect_error(job.status, HG_UNSUPPORTED, &job.error, "its functions expand to more than");
    subject_close(&s);
    job = run_tower(&s, *state, 64, 1);
    expect_error(job.status, HG_UNSUPPORTED, &job.error, "nested more than 64 deep");
    subject_close(&s);
}

static void loops_nest_to_the_limit(void **state) {
    for (int depth = 32; depth <= 33; depth++) {
        char text[8192], *end = text + sprintf(text, "input x INT64; output y INT64; ");
        for (int i = 0; i < depth; i++)
            end += sprintf(end, "y = Loop<body={input i; input go; output go; output y; input s; ");
        end += sprintf(end, "y = Add(s, x)");
        for (int i = depth - 1; i >= 0; i--) end += sprintf(end, "}>(%d, _, %s)", 1 + (i % 8 == 0), i ? "s" : "0");
        subject s;
        const hg_status status = subject_open_text(&s, *state, text, HG_PRECISION_F32);
        if (depth == 32) {
            expect_ok(status, &s.err);
            const hg_job job = subject_run(&s, subject_tensors(&s, 0, "3"));
            expect_ok(job.status, &job.error);
            assert_int_equal(*(int64_t *)job.outputs->data, 3 * 16);
        } else {
            expect_error(status, HG_UNSUPPORTED, &s.err, "nested more than 32 deep");
        }
        subject_close(&s);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(branches),
        scratch_test(loops),
        scratch_test(scans),
        scratch_test(sequences_and_optionals),
        scratch_test(functions_and_old_opsets),
        scratch_test(shapes_follow_from_layers),
        scratch_test(faults_are_named),
        scratch_test(what_we_lack_is_named),
        scratch_test(functions_expand_within_limits),
        scratch_test(loops_nest_to_the_limit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
