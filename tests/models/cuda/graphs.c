#include "tests/models/cuda/graphs.h"

#include <math.h>

#include "tests/support/onnx_writer.h"

/* Each part of a model gets a number, and its result is named `v` and that number. */
typedef struct {
    test_onnx *model;
    int parts;
} builder;

static void save(builder *b, const char *path) {
    test_onnx_save(b->model, path);
    test_onnx_destroy(b->model);
}

/* Uniform weights within this keep a signal's variance. */
static double weight_range(int fan_in) { return sqrt(3.0 / fan_in); }

static int add_convolution(builder *b, int x, int channels, int outputs, int kernel, int stride) {
    int pad = kernel / 2;
    test_onnx_add(b->model,
                  "v%1$d = BatchNormalization(Conv<pads=[%6$d,%6$d,%6$d,%6$d], strides=[%7$d,%7$d]>(v%2$d,"
                  " FP32[%4$d,%3$d,%5$d,%5$d]~%8$f), FP32[%4$d]~(1,1.5), FP32[%4$d]~0.2, FP32[%4$d]~0.2,"
                  " FP32[%4$d]~(0.5,1.5))",
                  ++b->parts, x, channels, outputs, kernel, pad, stride, weight_range(channels * kernel * kernel));
    return b->parts;
}

static int add_relu(builder *b, int x) {
    test_onnx_add(b->model, "v%d = Relu(v%d)", ++b->parts, x);
    return b->parts;
}

static int add_sum(builder *b, int x, int y) {
    test_onnx_add(b->model, "v%d = Add(v%d, v%d)", ++b->parts, x, y);
    return b->parts;
}

static int add_bottleneck(builder *b, int x, int channels, int outputs, int stride) {
    int narrow = outputs / 4;
    int y = add_relu(b, add_convolution(b, x, channels, narrow, 1, 1));
    y = add_relu(b, add_convolution(b, y, narrow, narrow, 3, stride));
    y = add_convolution(b, y, narrow, outputs, 1, 1);
    int shortcut = channels == outputs ? x : add_convolution(b, x, channels, outputs, 1, stride);
    return add_relu(b, add_sum(b, y, shortcut));
}

void write_resnet(const char *path) {
    builder b = {test_onnx_create(), 0};
    test_onnx_add(b.model, "input pixel_values FP32[N,3,H,W]; v0 = Identity(pixel_values)");
    int x = add_relu(&b, add_convolution(&b, 0, 3, 16, 7, 2));
    test_onnx_add(b.model, "v%d = MaxPool<kernel_shape=[3,3], pads=[1,1,1,1], strides=[2,2]>(v%d)", ++b.parts, x);
    x = add_bottleneck(&b, b.parts, 16, 64, 1);
    x = add_bottleneck(&b, x, 64, 64, 1);
    x = add_bottleneck(&b, x, 64, 128, 2);
    test_onnx_add(b.model,
                  "logits = Gemm<transB=1>(Flatten(GlobalAveragePool(v%d)), FP32[10,128]~0.15, FP32[10]~0.1)\n"
                  "output logits FP32[N,10]",
                  x);
    save(&b, path);
}

enum { HEADS = 4, HIDDEN = HEADS * LLAMA_DEPTH, INTERMEDIATE = 160 };

static int add_linear(builder *b, int x, int inputs, int outputs) {
    test_onnx_add(b->model, "v%d = MatMul(v%d, FP32[%d,%d]~%f)", ++b->parts, x, inputs, outputs, weight_range(inputs));
    return b->parts;
}

static int add_rms_norm(builder *b, int x) {
    test_onnx_add(b->model,
                  "v%1$d = Mul(FP32[%3$d]~(0.5,1.5),"
                  " Mul(v%2$d, Div(1.0, Sqrt(Add(ReduceMean<axes=[-1]>(Pow(v%2$d, 2.0)), 0.00001)))))",
                  ++b->parts, x, HIDDEN);
    return b->parts;
}

/* A projection, as [batch, head, token, depth]. */
static int add_heads(builder *b, int x, int heads) {
    int flat = add_linear(b, x, HIDDEN, heads * LLAMA_DEPTH);
    test_onnx_add(b->model, "v%d = Transpose<perm=[0,2,1,3]>(Reshape(v%d, Concat<axis=0>(batch, tokens, [-1], [%d])))",
                  ++b->parts, flat, LLAMA_DEPTH);
    return b->parts;
}

static int add_rotation(builder *b, int x) {
    test_onnx_add(b->model,
                  "v%1$d = Add(Mul(v%2$d, cos), Mul(Concat<axis=-1>(Neg(Slice(v%2$d, [%3$d], [%4$d], [3])),"
                  " Slice(v%2$d, [0], [%3$d], [3])), sin))",
                  ++b->parts, x, LLAMA_DEPTH / 2, LLAMA_DEPTH);
    return b->parts;
}

/* Appends to a layer's past keys or values, and repeats each head for the queries that share it. */
static int add_cache(builder *b, int x, int layer, const char *what) {
    test_onnx_add(b->model,
                  "input past_%3$s%4$d FP32[N,%5$d,P,%6$d]; output present_%3$s%4$d FP32[N,%5$d,T,%6$d]\n"
                  "present_%3$s%4$d = Concat<axis=-2>(past_%3$s%4$d, v%2$d)\n"
                  "v%1$d = Reshape(Expand(Unsqueeze(present_%3$s%4$d, [2]), Concat<axis=0>(batch, [%5$d,%7$d], keys,"
                  " [%6$d])), Concat<axis=0>(batch, [%8$d], keys, [%6$d]))",
                  ++b->parts, x, what, layer, LLAMA_KEY_HEADS, LLAMA_DEPTH, HEADS / LLAMA_KEY_HEADS, HEADS);
    return b->parts;
}

static int add_attention(builder *b, int x, int layer) {
    int q = add_rotation(b, add_heads(b, x, HEADS));
    int k = add_cache(b, add_rotation(b, add_heads(b, x, LLAMA_KEY_HEADS)), layer, "key");
    int v = add_cache(b, add_heads(b, x, LLAMA_KEY_HEADS), layer, "value");
    test_onnx_add(b->model,
                  "scores%1$d = MatMul(Mul(v%2$d, %5$f), Mul(Transpose<perm=[0,1,3,2]>(v%3$d), %5$f))\n"
                  "weights%1$d = Softmax<axis=-1>(Add(scores%1$d, mask))\n"
                  "mixed%1$d = MatMul(Where(IsNaN(weights%1$d), 0.0, weights%1$d), v%4$d)\n"
                  "v%1$d = Reshape(Transpose<perm=[0,2,1,3]>(mixed%1$d), Concat<axis=0>(batch, tokens, [-1]))",
                  ++b->parts, q, k, v, pow(LLAMA_DEPTH, -0.25));
    return add_linear(b, b->parts, HIDDEN, HIDDEN);
}

static int add_swiglu(builder *b, int x) {
    int gate = add_linear(b, x, HIDDEN, INTERMEDIATE), up = add_linear(b, x, HIDDEN, INTERMEDIATE);
    test_onnx_add(b->model, "v%1$d = Mul(Mul(v%2$d, Sigmoid(v%2$d)), v%3$d)", ++b->parts, gate, up);
    return add_linear(b, b->parts, INTERMEDIATE, HIDDEN);
}

/* What all layers share: sizes, the rotation's angles, and a mask that hides padding and the future. */
static const char llama_preamble[] =
    "input input_ids INT64[N,S]; input attention_mask INT64[N,T]; input position_ids INT64[N,S]\n"
    "token_count = Gather(Shape(input_ids), 1); key_count = Gather(Shape(attention_mask), 1)\n"
    "batch = Unsqueeze(Gather(Shape(input_ids), 0), [0])\n"
    "tokens = Unsqueeze(token_count, [0]); keys = Unsqueeze(key_count, [0])\n"
    "rates = Expand(FP32[1,8,1]{1,0.3162,0.1,0.03162,0.01,0.003162,0.001,0.0003162}, Concat<axis=0>(batch, [1,1]))\n"
    "turns = Transpose<perm=[0,2,1]>(MatMul(rates, Cast<to=1>(Unsqueeze(position_ids, [1]))))\n"
    "angles = Concat<axis=-1>(turns, turns); cos = Unsqueeze(Cos(angles), [1]); sin = Unsqueeze(Sin(angles), [1])\n"
    "is_past = LessOrEqual(Range(0, key_count, 1), Unsqueeze(Range(Sub(key_count, token_count), key_count, 1), [1]))\n"
    "is_seen = And(is_past, Cast<to=9>(Unsqueeze(attention_mask, [1,2])))\n"
    "mask = Where(is_seen, 0.0, FP32[1]{-3.4028234e38})";

void write_llama(const char *path) {
    builder b = {test_onnx_create(), 0};
    test_onnx_add(b.model, "%s\noutput logits FP32[N,S,%d]", llama_preamble, LLAMA_TOKENS);
    test_onnx_add(b.model, "v0 = Gather(FP32[%d,%d]~1.5, input_ids)", LLAMA_TOKENS, HIDDEN);
    int x = 0;
    for (int layer = 0; layer < LLAMA_LAYERS; layer++) {
        x = add_sum(&b, x, add_attention(&b, add_rms_norm(&b, x), layer));
        x = add_sum(&b, x, add_swiglu(&b, add_rms_norm(&b, x)));
    }
    test_onnx_add(b.model, "logits = Identity(v%d)", add_linear(&b, add_rms_norm(&b, x), HIDDEN, LLAMA_TOKENS));
    save(&b, path);
}
