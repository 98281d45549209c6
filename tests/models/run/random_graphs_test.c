/* Seeded graphs of layers, views and maps in any order, which meet the fusions and the memory plan in ways that nobody
 * wrote down. Every value has shape [4,4,8,8], so any two can be combined. */
#include "tests/models/run/subject.h"

enum { GRAPHS = 300, NODES = 14 };

/* A and B stand for earlier values. */
static const char *const pieces[] = {
    "Add(A, B)",
    "Add(A, B)",
    "Sub(A, B)",
    "Mul(A, Tanh(B))",
    "Relu(A)",
    "Mul(A, Sigmoid(A))",
    "Max(A, B, -0.5)",
    "Mul(A, FP32[8]~1)",
    "Add(FP32[4,1,1]~1, A)",
    "Div(A, 1.5)",
    "Where(Less(FP32[8,8]~1, 0.0), A, B)",
    "MatMul(A, FP32[8,8]~0.5)",
    "Add(MatMul(A, FP32[8,8]~0.5), FP32[8]~1)",
    "MatMul(A, Tanh(B))",
    "MatMul(Softmax(MatMul(Tanh(A), Transpose<perm=[0,1,3,2]>(B))), A)",
    "Conv<pads=[1,1,1,1]>(A, FP32[4,4,3,3]~0.3, FP32[4]~1)",
    "Conv<group=2>(A, FP32[4,2,1,1]~1)",
    "Conv<group=4, auto_pad='SAME_UPPER'>(A, FP32[4,1,2,3]~0.6)",
    "AveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>(A)",
    "Softmax<axis=1>(A)",
    "LayerNormalization<epsilon=0.1>(A, FP32[8]~1)",
    "InstanceNormalization<epsilon=0.1>(A, FP32[4]~1, FP32[4]~1)",
    "Sub(A, ReduceMean<axes=[0,2]>(B))",
    "Transpose<perm=[1,0,2,3]>(A)",
    "Transpose<perm=[0,1,3,2]>(A)",
    "Reshape(Transpose<perm=[2,0,3,1]>(A), [4,4,8,8])",
    "Slice(A, [-1], [-9], [3], [-1])",
    "Concat<axis=1>(Slice(A, [1], [4], [1]), Slice(B, [0], [1], [1]))",
    "Expand(Slice(A, [2], [3], [2]), Shape(B))",
    "Pad(Slice(A, [0], [8], [3], [2]), [0,0,0,1,0,0,0,3])",
    "Resize<mode='linear'>(Slice(A, [1,2], [6,8], [2,3]), _, _, [4,4,8,8])",
    "GatherElements<axis=2>(A, INT64[4,4,8,8]~(-8,8))",
    "Gather<axis=1>(A, [3,3,0,1])",
};

static unsigned draw(uint64_t *state, unsigned count) {
    *state = *state * 6364136223846793005u + 1442695040888963407u;
    return (unsigned)(*state >> 33) % count;
}

static void write_graph(uint64_t seed, char *text) {
    for (unsigned node = 2; node < NODES; node++) {
        /* A is mostly the newest value, so that long chains form. */
        unsigned a = draw(&seed, 4) ? node - 1 : draw(&seed, node), b = draw(&seed, node);
        text += sprintf(text, "v%u = ", node);
        for (const char *c = pieces[draw(&seed, HG_COUNT(pieces))]; *c; c++) {
            bool is_operand = (*c == 'A' || *c == 'B') && strchr(",)", c[1]);
            text += is_operand ? sprintf(text, "v%u", *c == 'A' ? a : b) : sprintf(text, "%c", *c);
        }
        *text++ = '\n';
    }
    sprintf(text, "output v%u FP32; output v%u FP32", NODES - 1, draw(&seed, NODES - 1));
}

static void any_graph_gives_its_unfused_answer(void **state) {
    for (uint64_t seed = 0; seed < GRAPHS; seed++) {
        char text[NODES * 128];
        write_graph(seed, text);
        expect_same_as_unfused(*state, "v0 FP32[4,4,8,8]~1; v1 FP32[4,4,8,8]~1", text, NULL);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {scratch_test(any_graph_gives_its_unfused_answer)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
