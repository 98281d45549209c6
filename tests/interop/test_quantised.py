"""Quantised files give ONNX Runtime's answers on those same files, from layers that keep their integers."""

import os
import re
import subprocess
from functools import partial
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import pytest
import tritonclient.http as triton
from conftest import serving
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from onnxruntime.quantization import QuantFormat, QuantType, quantize_dynamic, quantize_static
from tritonclient.utils import np_to_triton_dtype

random = np.random.default_rng(2)
INT4, UINT4, FLOAT8 = map(
    helper.tensor_dtype_to_np_dtype, (TensorProto.INT4, TensorProto.UINT4, TensorProto.FLOAT8E4M3FN)
)


def reals(*shape, size=1.0, kind=np.float32):
    return random.uniform(-size, size, shape).astype(kind)


def scales(*shape, kind=np.float32):
    return random.uniform(0.005, 0.02, shape).astype(kind)


def integers(low, high, *shape, kind=np.uint8):
    return random.integers(low, high, shape).astype(kind)


def model_of(body, feed, weights, opset=21, output="float[]"):
    ports = ", ".join(f"{x.dtype.name.replace('float32', 'float')}{list(x.shape)} {port}" for port, x in feed.items())
    head = f'<ir_version: 10, opset_import: ["": {opset}, "com.microsoft": 1]>'
    model = onnx.parser.parse_model(f"{head} graph ({ports}) => ({output} y) {{ {body} }}")
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(x), name) for name, x in weights.items())
    return model


PICTURES = {"x": reals(12, 3, 16, 16)}
NETWORK = model_of(
    """stem = Conv<pads=[1,1,1,1]>(x, w0, b0) a = Relu(stem) pooled = MaxPool<kernel_shape=[2,2], strides=[2,2]>(a)
    inner = Conv<pads=[1,1,1,1]>(pooled, w1) b = LeakyRelu<alpha=0.1>(inner)
    apart = Conv<group=48, pads=[1,1,1,1]>(b, w2) gate = Sigmoid(apart) gated = Mul(apart, gate)
    outer = Conv(gated, w3, b0) sum = Add(outer, pooled) halved = AveragePool<kernel_shape=[2,2], strides=[2,2]>(sum)
    strided = Conv<strides=[2,2]>(sum, w4) both = Concat<axis=1>(halved, strided)
    means = GlobalAveragePool(both) rows = Flatten(means) y = Gemm<transB=1>(rows, w5, b5)""",
    PICTURES,
    {
        "w0": reals(48, 3, 3, 3, size=0.4),
        "b0": reals(48),
        "w1": reals(48, 48, 3, 3, size=0.1),
        "w2": reals(48, 1, 3, 3),
        "w3": reals(48, 48, 1, 1, size=0.2),
        "w4": reals(24, 48, 2, 2, size=0.1),
        "w5": reals(20, 72),
        "b5": reals(20),
    },
    opset=17,
    output="float[12,20]",
)
TOKENS = {"x": integers(0, 50, 8, 6, kind=np.int64)}
ENCODER = model_of(
    """rows = Gather(table, x) q = MatMul(rows, wq) k = MatMul(rows, wk) keys = Transpose<perm=[0,2,1]>(k)
    scores = MatMul(q, keys) shares = Softmax(scores) mixed = MatMul(shares, rows)
    wide = MatMul(mixed, wo) y = Add(wide, bias)""",
    TOKENS,
    {"table": reals(50, 40), "wq": reals(40, 32, size=0.3), "wk": reals(40, 32, size=0.3), "wo": reals(40, 70)}
    | {"bias": reals(70)},
    opset=17,
    output="float[8,6,70]",
)
STEPS = {"x": reals(4, 2, 24)}
RECURRENT = model_of(
    'y = LSTM<hidden_size=16, direction="bidirectional">(x, w, r)',
    STEPS,
    {"w": reals(2, 64, 24, size=0.3), "r": reals(2, 64, 16, size=0.3)},
    opset=17,
    output="float[4,2,2,16]",
)


# Signed weights keep to seven bits, since without VNNI ONNX Runtime's sums of eight saturate.
def static(model, feed, form, activations, weights, per_channel=True):
    def write(path):
        feeds = iter([feed])
        onnx.save(model, source := path.with_suffix(".source"))
        reader = SimpleNamespace(get_next=lambda: next(feeds, None))
        kinds = {"activation_type": QuantType[activations], "weight_type": QuantType[weights]}
        quantize_static(source, path, reader, QuantFormat[form], per_channel=per_channel, reduce_range=True, **kinds)

    return write, feed


def dynamic(model, feed, weights, optimised=False, **options):
    def write(path):
        onnx.save(model, source := path.with_suffix(".source"))
        quantize_dynamic(source, path, weight_type=QuantType[weights], reduce_range=True, **options)
        if optimised:
            settings = onnxruntime.SessionOptions()
            settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
            settings.optimized_model_filepath = str(path)
            onnxruntime.InferenceSession(path.read_bytes(), settings)

    return write, feed


def node(operator, feed, weights, output="float[]", unused_outputs=(), **attributes):
    """Its inputs are in the order of `weights`, where None leaves one out and "x" stands for that of the feed."""
    names = ['""' if x is None else x if isinstance(x, str) else f"w{i}" for i, x in enumerate(weights)]
    model = model_of(
        f"{', '.join(['y', *unused_outputs])} = {operator}({', '.join(names)})",
        feed,
        {name: x for name, x in zip(names, weights, strict=True) if not (x is None or isinstance(x, str))},
        output=output,
    )
    model.graph.node[0].attribute.extend(helper.make_attribute(*each) for each in attributes.items())
    return partial(onnx.save, model), feed


def n_bits(bits, block, zeros=None, rows=9, k=96, level=0, kind=np.float32):
    n, blocks = 70, -(-k // block)
    points = {"packed": integers(0, 256, n, -(-blocks * bits // 8)), "real": 5 + reals(n, blocks), None: None}[zeros]
    packed = integers(0, 256, n, blocks, block * bits // 8)
    return node(
        "com.microsoft.MatMulNBits",
        {"x": reals(2, rows, k, kind=kind)},
        ["x", packed, scales(n, blocks, kind=kind), points, None, reals(n, kind=kind)],
        "float[]" if kind == np.float32 else "float16[]",
        **{"K": k, "N": n, "bits": bits, "block_size": block, "accuracy_level": level},
    )


def bitsandbytes(kind):
    inputs = ["x", integers(0, 256, 25 * 37 // 2 + 1), scales(15)]
    return node("com.microsoft.MatMulBnb4", {"x": reals(3, 37)}, inputs, K=37, N=25, block_size=64, quant_type=kind)


def weights_only(body, *parameters):
    feed = {"x": reals(5, 64)}
    return partial(onnx.save, model_of(body, feed, dict(zip("qsz", parameters, strict=False)))), feed


def table(*inputs, **attributes):
    ids = {"x": integers(-40, 40, 3, 5, kind=np.int64)}
    return node("com.microsoft.GatherBlockQuantized", ids, [inputs[0], "x", *inputs[1:]], block_size=16, **attributes)


def grid(zero=120):
    return scales(), np.uint8(zero)


BYTES = {"x": integers(0, 256, 2, 6, 48)}
BLOCKED = "w = DequantizeLinear<axis=0, block_size=16>(q, s, z) y = MatMul(x, w)"
CASES = {
    "qdq": static(NETWORK, PICTURES, "QDQ", "QUInt8", "QInt8"),
    "qdq_signed": static(NETWORK, PICTURES, "QDQ", "QInt8", "QInt8", per_channel=False),
    "qdq_unsigned": static(NETWORK, PICTURES, "QDQ", "QUInt8", "QUInt8", per_channel=False),
    "qdq_encoder": static(ENCODER, TOKENS, "QDQ", "QUInt8", "QInt8"),
    "qdq_16_bits": static(ENCODER, TOKENS, "QDQ", "QUInt16", "QInt8"),
    "qoperator": static(NETWORK, PICTURES, "QOperator", "QUInt8", "QInt8"),
    "qoperator_encoder": static(ENCODER, TOKENS, "QOperator", "QUInt8", "QUInt8", per_channel=False),
    "dynamic": dynamic(ENCODER, TOKENS, "QInt8", per_channel=True),
    "dynamic_unsigned": dynamic(ENCODER, TOKENS, "QUInt8", extra_options={"MatMulConstBOnly": False}),
    "dynamic_optimised": dynamic(ENCODER, TOKENS, "QInt8", optimised=True),
    "dynamic_network": dynamic(NETWORK, PICTURES, "QUInt8"),
    "lstm": dynamic(RECURRENT, STEPS, "QInt8", per_channel=True),
    "four_bits": n_bits(4, 32),
    "four_bits_zeros": n_bits(4, 16, "packed", rows=1, k=75),
    "four_bits_real_zeros": n_bits(4, 128, "real", k=300),
    "four_bits_level_4": n_bits(4, 32, "packed", level=4),
    "four_bits_f16": n_bits(4, 32, kind=np.float16),
    "two_bits": n_bits(2, 32),
    "eight_bits": n_bits(8, 32, "packed"),
    "int4": weights_only(BLOCKED, *(integers(-8, 8, n, 33, kind=INT4) if n else scales(4, 33) for n in (64, 0, 4))),
    "uint4_transposed": weights_only(
        "w = DequantizeLinear<axis=1, block_size=32>(q, s) y = Gemm<transB=1>(x, w)",
        integers(0, 16, 33, 64, kind=UINT4),
        scales(33, 2),
    ),
    "fp4": bitsandbytes(0),
    "nf4": bitsandbytes(1),
    "float8": weights_only("w = DequantizeLinear(q, s) y = MatMul(x, w)", reals(64, 33, kind=FLOAT8), scales()),
    "table_int4": table(integers(-8, 8, 40, 48, kind=INT4), scales(40, 3), integers(-8, 8, 40, 3, kind=INT4)),
    "table_uint4": table(integers(0, 16, 40, 48, kind=UINT4), scales(40, 3)),
    "table_packed": table(integers(0, 256, 40, 24), scales(40, 3), integers(0, 256, 40, 2)),
    "table_bytes": table(integers(0, 256, 40, 48), scales(40, 3), bits=8),
    "table_down": table(integers(-8, 8, 48, 40, kind=INT4), scales(3, 40), gather_axis=1, quantize_axis=0),
    "attention": node(
        "com.microsoft.QAttention",
        BYTES | {"mask": np.int32([6, 4])},
        ["x", integers(-64, 64, 48, 144, kind=np.int8), reals(144), scales(), scales(144), "mask", np.uint8(120)],
        num_heads=4,
    ),
    "embedding": node(
        "com.microsoft.QEmbedLayerNormalization",
        {"x": integers(0, 40, 2, 6, kind=np.int32), "types": integers(0, 2, 2, 6, kind=np.int32)},
        [
            "x",
            "types",
            *(integers(0, 256, *shape) for shape in ([40, 32], [9, 32], [2, 32], [32], [32])),
            None,
            *scales(5),
            *integers(99, 150, 5),
        ],
        unused_outputs=["lengths"],
    ),
    "where": node(
        "com.microsoft.QLinearWhere",
        BYTES,
        [reals(6, 48) > 0, "x", *grid(), integers(0, 256, 48), *grid(99), *grid(140)],
        output="uint8[]",
    ),
    "integer_product": node(
        "MatMulInteger", BYTES, ["x", integers(0, 256, 48, 300), np.uint8(3), integers(0, 256, 300)], "int32[]"
    ),
    "integer_convolution": node(
        "ConvInteger",
        {"x": integers(0, 256, 2, 4, 7, 6)},
        ["x", integers(0, 256, 6, 2, 3, 2), np.uint8(9), np.uint8(200)],
        output="int32[]",
        **{"group": 2, "pads": [1, 0, 2, 1], "strides": [2, 1], "dilations": [1, 2]},
    ),
}
# The elements and bytes of a block.
GGUF = {"q4_0": (32, 18), "q4_1": (32, 20), "q5_0": (32, 22), "q5_1": (32, 24), "q8_0": (32, 34), "q8_1": (32, 36)}
GGUF |= {"q2_k": (256, 84), "q3_k": (256, 110), "q4_k": (256, 144), "q5_k": (256, 176), "q6_k": (256, 210)}
GGUF |= {"q8_k": (256, 292), "iq4_nl": (32, 18), "iq4_xs": (256, 136), "tq1_0": (256, 54), "tq2_0": (256, 66)}
GGUF |= {"mxfp4": (32, 17), "nvfp4": (64, 36), "q1_0": (128, 18), "q2_0": (64, 18)}


def gguf_model():
    nodes = [
        helper.make_node("DequantizePacked", [name], [f"{name}_reals"], format=f"gguf:{name}", shape=[16 * elements])
        for name, (elements, _) in GGUF.items()
    ]
    inputs = [helper.make_tensor_value_info(name, TensorProto.UINT8, [None]) for name in GGUF]
    outputs = [helper.make_tensor_value_info(f"{name}_reals", TensorProto.FLOAT, [None]) for name in GGUF]
    return helper.make_model(
        helper.make_graph(nodes, "gguf", inputs, outputs), opset_imports=[helper.make_opsetid("", 29)]
    )


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("quantised")
    for name, (write, _) in CASES.items():
        write(folder / f"{name}.onnx")
    onnx.save(gguf_model(), folder / "gguf.onnx")
    return folder


@pytest.fixture(scope="module")
def client(folder):
    with serving(folder / "ledger.db", *folder.glob("*.onnx")) as where:
        yield triton.InferenceServerClient(where)


def infer(client, name, feed):
    inputs = [
        triton.InferInput(port, list(x.shape), np_to_triton_dtype(x.dtype)).set_data_from_numpy(x)
        for port, x in feed.items()
    ]
    return client.infer(name, inputs)


@pytest.mark.parametrize("name", CASES)
def test_answers_are_onnx_runtimes_but_for_ties(folder, client, name):
    """With its optimiser off, which would round the inputs of layers whose weights alone are quantised."""
    _, feed = CASES[name]
    settings = onnxruntime.SessionOptions()
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    (expected,) = onnxruntime.InferenceSession(folder / f"{name}.onnx", settings).run(["y"], feed)
    actual = infer(client, name, feed).as_numpy("y")
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    error = np.abs(actual.astype(np.float64) - expected) / np.abs(expected).max()
    rounding = {"float16": 2e-3, "int32": 0}.get(expected.dtype.name, 1e-4)
    if name != "lstm":  # whose inputs ONNX Runtime rounds, and we do not
        assert np.mean(error <= rounding) >= (0.7 if re.match("qdq|qoperator|dynamic|where", name) else 1)
    assert error.max() < 0.02


@pytest.mark.parametrize(
    ("name", "precision"),
    [("qdq", "int8"), ("qoperator_encoder", "int8"), ("dynamic_optimised", "int8"), ("int4", "w4")],
)
def test_layers_keep_the_files_integers(folder, name, precision):
    command = [os.environ["HELMGEMM"], "explain", folder / f"{name}.onnx", "--device", "cpu", "--repeats", "1"]
    table = subprocess.check_output(command, text=True)
    assert set(re.findall(r"\d +cpu +(\w+)", table)) - {"f32"} == {precision}, table


def test_gguf_blocks_are_decoded_as_by_onnxs_reference(client):
    feed = {name: integers(0, 256, 16 * size) for name, (_, size) in GGUF.items()}
    reply = infer(client, "gguf", feed)
    with np.errstate(all="ignore"):
        answers = ReferenceEvaluator(gguf_model()).run(None, feed)
    for name, expected in zip(GGUF, answers, strict=True):
        np.testing.assert_array_equal(reply.as_numpy(f"{name}_reals"), expected, err_msg=name)


def test_a_port_of_a_small_type_is_refused_at_load(tmp_path):
    onnx.save(model_of("y = Cast<to=22>(x)", {"x": reals(2)}, {}, output="int4[2]"), tmp_path / "small.onnx")
    command = [os.environ["HELMGEMM"], "serve", tmp_path / "small.onnx", "--listen", "127.0.0.1:0"]
    ended = subprocess.run([*command, "--db", tmp_path / "ledger.db"], capture_output=True, text=True, timeout=60)
    assert ended.returncode != 0
    assert "y is INT4, which no protocol carries" in ended.stderr
