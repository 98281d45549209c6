/* write_seed_models FOLDER: small models with what ONNX's one-node tests lack: constant weights and shapes, free
 * dimensions, external data, and the patterns that get fused. */
#include <limits.h>
#include <stdio.h>

#include "tests/support/onnx_writer.h"

#define IMAGE "input x FP32[N,4,6,5]; output y FP32\n"
#define TOKENS "input x FP32[N,L,8]; output y FP32\n"
#define HEADS(order) "Transpose<perm=" order ">(Reshape(Add(MatMul(x, FP32[8,8]~1), FP32[8]~1), [0,0,2,4]))"
#define SCORES "MatMul(" HEADS("[0,2,1,3]") ", " HEADS("[0,2,3,1]") ")"
#define ATTEND "y = Reshape(Transpose<perm=[0,2,1,3]>(MatMul(Softmax<axis=-1>(s), " HEADS("[0,2,1,3]") ")), [0,0,8])"
#define IDS                                                                                                            \
    "opset com.microsoft 1; input input_ids INT64[N,L]; input attention_mask INT64[N,T]; output logits FP32\n"         \
    "table = FP32[9,8]~1; x = Gather(table, input_ids); total = Gather(Shape(attention_mask), 1)\n"
#define DECODER                                                                                                        \
    IDS "input past.k FP32[N,2,P,4]; input past.v FP32[N,2,P,4]; output present.k FP32; output present.v FP32\n"       \
        "logits = MatMul(Add(x, y), Transpose(table))\n"

static const char *const seeds[] = {
    IMAGE "c = Conv<pads=[1,1,1,1], strides=[1,1], dilations=[1,1]>(x, FP32[4,4,3,3]~1, FP32[4]~1)\n"
          "y = Relu(Add(BatchNormalization(c, FP32[4]~1, FP32[4]~1, FP32[4]~1, FP32[4]~(1,2)), x))",
    IMAGE "y = Clip(Conv<group=4, strides=[2,2], auto_pad='SAME_UPPER'>(x, FP32[4,1,3,3]~1), 0.0, 6.0)",
    IMAGE "c = Conv<group=2>(Pad(x, [0,0,1,1,0,0,1,1]), FP32[6,2,1,1]~1); y = Mul(c, Sigmoid(c))",
    IMAGE "p = MaxPool<kernel_shape=[3,3], pads=[1,1,1,1], strides=[2,2], ceil_mode=1>(x)\n"
          "y = Gemm<transB=1, alpha=0.5>(Flatten(GlobalAveragePool(p)), FP32[3,4]~1, FP32[3]~1)",
    IMAGE "y = AveragePool<kernel_shape=[2,2], count_include_pad=1>(Concat<axis=1>(x, Tanh(x)))",
    IMAGE "a, b = Split<axis=1>(x, [1,3]); y = Add(Tile(a, [1,3,1,1]), Slice(b, [-1], [-9], [3], [-1]))",
    IMAGE "y = DepthToSpace<blocksize=2>(InstanceNormalization(x, FP32[4]~1, FP32[4]~1))",
    TOKENS "y = Conv<strides=[2]>(Transpose<perm=[0,2,1]>(x), FP32[3,8,1]~1)",
    TOKENS "d = Sub(x, ReduceMean<axes=[-1]>(x)); v = Sqrt(Add(ReduceMean<axes=[-1]>(Pow(d, 2.0)), 1e-5))\n"
           "y = Add(Mul(Div(d, v), FP32[8]~1), FP32[8]~1)",
    TOKENS "y = Mul(Div(x, Sqrt(Add(ReduceMean<axes=[-1]>(Pow(x, 2.0)), 1e-5))), FP32[8]~1)",
    TOKENS "h = Add(MatMul(x, FP32[8,8]~1), FP32[8]~1); g = Mul(Mul(h, Add(Erf(Div(h, 1.4142135)), 1.0)), 0.5)\n"
           "y = LayerNormalization(Add(g, x), FP32[8]~1, FP32[8]~1)",
    TOKENS "input m INT64[N,L]; bias = Mul(Sub(1.0, Cast<to=1>(Unsqueeze(m, [1,2]))), -1e4)\n"
           "s = Add(Div(" SCORES ", 2.0), bias); " ATTEND,
    TOKENS "r = Range(0, Gather(Shape(x), 1), 1)\n"
           "s = Where(Less(Unsqueeze(r, [1]), r), -1e30, Mul(" SCORES ", 0.5)); " ATTEND,
    TOKENS "y = Reshape(x, Concat<axis=0>(Slice(Shape(x), [0], [1]), [-1], Unsqueeze(Gather(Shape(x), 2), [0])))",
    TOKENS "y = Mul(Expand(CumSum(ReduceSum(x, [2]), 1), Shape(x)), ConstantOfShape<value=FP32[1]{2}>(Shape(x)))",
    TOKENS "y = LogSoftmax(Trilu(MatMul(x, Transpose<perm=[0,2,1]>(x)), 1))",
    IMAGE
    "q = QLinearConv<pads=[1,1,1,1]>(QuantizeLinear(x, 0.1), 0.1, UINT8[]{0}, UINT8[32,4,3,3]~(0,256), FP32[32]~1,"
    " UINT8[32]~(0,256), 0.5, UINT8[]{9}, INT32[32]~9); y = DequantizeLinear(Flatten(q), 0.5, UINT8[]{9})",
    TOKENS "q, s, z = DynamicQuantizeLinear(x); y = Mul(Cast<to=1>(MatMulInteger(q, INT8[8,130]~9, z)), Mul(s, 0.1))",
    TOKENS "opset com.microsoft 1\n"
           "y = com.microsoft.MatMulNBits<K=8, N=130, block_size=16>(x, UINT8[130,1,8]{7}, FP32[130]~1, UINT8[130]{3})",
    "opset com.microsoft 1; input i INT64[N,L]; output y FP32\n"
    "y = com.microsoft.GatherBlockQuantized<block_size=16>(UINT8[40,16]{7}, i, FP32[40,2]~1)",
    TOKENS "y = DequantizePacked<format='gguf:q4_k', shape=[256]>(Pack<bits=3>(Unpack<bits=3>(UINT8[144]{5}, 384)))",
    "input c FP32[3,4]; output y FP32; y = Gemm(FP32[3,6]~1, FP32[6,4]~1, c)",
    IMAGE "y = Concat<axis=2>(Resize<mode='linear'>(x, _, [1.0,1,2,2]), Resize(x, _, [1.0,1,0.5,2]))",
    "input i INT64[N,L]; output y INT64; y = ArgMax<axis=2>(Gather(FP32[5,4]~1, i))",
    DECODER
    "input position_ids INT64[N,L]; p = Unsqueeze(position_ids, [1,3]); a = Mul(Cast<to=1>(p), [1.0,0.1,1,0.1])\n"
    "k = " HEADS(
        "[0,2,1,3]") "; r = Concat<axis=3>(Neg(Slice(k, [2], [4], [3])), Slice(k, [0], [2], [3]))\n"
                     "t = Add(Mul(k, Cos(a)), Mul(r, Sin(a))); present.k = Concat<axis=2>(past.k, t); present.v = "
                     "Concat<axis=2>(past.v, k)\n"
                     "s = Where(Less(p, Range(0, total, 1)), -1e4, MatMul(t, Transpose<perm=[0,1,3,2]>(present.k)))\n"
                     "y = Reshape(Transpose<perm=[0,2,1,3]>(MatMul(Softmax(s), present.v)), [0,0,8])",
    DECODER "a = Mul(Unsqueeze(Range(0.0, 12.0, 1.0), [1]), [1.0,0.1]); n = Cast<to=6>(Sub(ReduceSum(attention_mask, "
            "[1]), 1))\n"
            "y, present.k, present.v = com.microsoft.GroupQueryAttention<num_heads=2, kv_num_heads=2, do_rotary=1, "
            "local_window_size=3>("
            "MatMul(SimplifiedLayerNormalization(x, FP32[8]~1), FP32[8,24]~1), _, _, past.k, past.v, n, "
            "Cast<to=6>(total), Cos(a), Sin(a))",
    IDS "s = Add(" SCORES ", Mul(Sub(1.0, Cast<to=1>(Unsqueeze(attention_mask, [1,2]))), -1e4)); " ATTEND "\n"
        "z = com.microsoft.SkipLayerNormalization(y, Add(x, Gather(FP32[9,8]~1, Range(0, total, 1))), FP32[8]~1)\n"
        "logits = Gemm(Gather<axis=1>(z, 0), FP32[8,2]~1)",
    IDS "e, n = com.microsoft.EmbedLayerNormalization(input_ids, _, table, table, _, FP32[8]~1, _, attention_mask)\n"
        "a, p = com.microsoft.Attention<num_heads=2, unidirectional=1>(e, FP32[8,24]~1, FP32[24]~1, n)\n"
        "b = com.microsoft.RelativePositionBias<max_distance=9>(FP32[8,2]~1, total, total)\n"
        "logits = com.microsoft.MultiHeadAttention<num_heads=2>(a, Gather(p, 0), x, FP32[24]~1, attention_mask, b)",
    IMAGE "opset com.microsoft 1; c = com.microsoft.FusedConv<activation='Clip', activation_params=[0.0,6.0]>("
          "x, FP32[4,4,1,1]~1, _, x); g = com.microsoft.SkipGroupNorm<groups=1>(c, FP32[5]~1, FP32[5]~1, x)\n"
          "y = com.microsoft.FusedMatMul<transB=1, alpha=0.5>(com.microsoft.NhwcConv(g, FP32[5,1,1,5]~1), x)",
    TOKENS "h = Cast<to=10>(x); s = MatMul(h, Transpose<perm=[0,2,1]>(h)); p = Softmax(Unsqueeze(Add(s, s), [1]))\n"
           "y = Cast<to=1>(MatMul(Reshape(p, Shape(s)), h))",
    TOKENS "y = If<then_branch={a = MatMul(x, FP32[8,3]~1); output a}, else_branch={b = Neg(x); output b}>("
           "Greater(ReduceSum<keepdims=0>(x), 0.0))",
    TOKENS "y = If<then_branch={a = Relu(x); output a}, else_branch={b = If<then_branch={output x}, "
           "else_branch={c = Abs(x); output c}>(BOOL[]{0}); output b}>(Equal(Gather(Shape(x), 1), 3))",
    TOKENS "h, y = Loop<body={input i; input go; input s; t = Concat<axis=1>(s, MatMul(x, FP32[8,8]~1))\n"
           "more = Less(i, 2); r = Gather<axis=1>(t, i); output more; output t; output r FP32}>(5, BOOL[]{1}, x)",
    TOKENS "h, y = Scan<num_scan_inputs=1, scan_input_axes=[1], scan_output_axes=[-1], scan_output_directions=[1], "
           "body={input s; input e; t = Add(s, e); output t; output t FP32}>(FP32[8]~1, x)",
    TOKENS "opset 8; input n INT64[N]; h, y = Scan<num_scan_inputs=1, directions=[1], "
           "body={input s; input e; t = Add(s, e); output t; output e FP32[8]}>(n, x, x)",
    TOKENS "q = SequenceErase(SequenceInsert(SplitToSequence<axis=2>(x, 3), x, 1), -1)\n"
           "m = SequenceMap<body={input e; input f; t = Mul(e, f); output t}>(q, Cast<to=1>(SequenceLength(q)))\n"
           "y = ConcatFromSequence<axis=2>(SequenceInsert(m, SequenceAt(OptionalGetElement(Optional(q)), 0)))",
    TOKENS "n = ArgMax(Flatten<axis=3>(MatMul(x, FP32[8,2]~1))); y = Tile(x, Concat<axis=0>([1,1], Reshape(n, [1])))",
    TOKENS
    "function own.Inner<a=0.5>(p, q) { r = Elu<alpha=@a>(Clip(p, q)); output r; output p }\n"
    "function own.Outer(p) { r, s = own.Inner<a=@b>(p); t = Add(r, s); output t }; y = own.Outer<b=2.0>(own.Outer(x))",
    IMAGE "opset 6; y = PRelu(Add<broadcast=1, axis=1>(x, FP32[4,6]~1), FP32[4]~1)",
};

int main(int argc, char **argv) {
    if (argc != 2) return 2;
    for (size_t i = 0; i <= HG_COUNT(seeds); i++) {
        char path[PATH_MAX];
        snprintf(path, sizeof path, "%s/seed_%zu.onnx", argv[1], i);
        test_onnx *model = test_onnx_create();
        test_onnx_add(model, "%s", seeds[i % HG_COUNT(seeds)]);
        /* The last takes its weights from the file that the fuzzers write models to, so they are always there. */
        if (i == HG_COUNT(seeds)) test_onnx_externalize(model, argv[1], "fuzzed.onnx");
        test_onnx_save(model, path);
        test_onnx_destroy(model);
    }
    return 0;
}
