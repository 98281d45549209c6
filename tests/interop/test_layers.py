"""Operators with a GEMM inside give ONNX Runtime's answers on shapes and options that ONNX's own cases lack. Each runs
with its weights in the file, and with them as inputs. Where ONNX Runtime has no kernel, or a less exact one (for
transforms), ONNX's evaluator stands in."""

from dataclasses import dataclass, field

import numpy as np
import onnxruntime
import pytest
import tritonclient.http as triton
from conftest import serving
from onnx import helper, numpy_helper, save
from onnx.reference import ReferenceEvaluator
from tritonclient.utils import np_to_triton_dtype

random = np.random.default_rng(1)


@dataclass
class Case:
    operator: str
    inputs: list
    attributes: dict = field(default_factory=dict)
    weights: tuple = (1, 2)
    outputs: tuple = (0,)
    opset: int = 23
    needs_evaluator: bool = False


def reals(*shape, dtype=np.float32):
    return random.uniform(-1, 1, shape).astype(dtype)


def wholes(*shape, below=9, dtype=np.int64):
    return random.integers(0, below, shape).astype(dtype)


def transposed(x, w, **attributes):
    return Case("ConvTranspose", [reals(*x), reals(*w), reals(w[1] * attributes.get("group", 1))], attributes)


def deformed(x, w, out, **attributes):
    places = attributes.get("offset_group", 1) * int(np.prod(w[2:]))
    inputs = [reals(*x), reals(*w), 3 * reals(x[0], places * len(out), *out), reals(w[0]), reals(x[0], places, *out)]
    return Case("DeformConv", inputs, attributes, (1, 3))


def einsum(equation, *shapes, weights=(1, 2), dtype=np.float32):
    return Case("Einsum", [reals(*shape, dtype=dtype) for shape in shapes], {"equation": equation}, weights)


def recurrent(operator, lengths=None, length=7, size=20, peeps=False, **attributes):
    gates = {"RNN": 1, "GRU": 3, "LSTM": 4}[operator] * size
    ways = 1 + (attributes.get("direction") == "bidirectional")
    is_batch_first = attributes.get("layout", 0)
    state = (3, ways, size) if is_batch_first else (ways, 3, size)
    inputs = [reals(3, length, 5) if is_batch_first else reals(length, 3, 5), reals(ways, gates, 5)]
    inputs += [reals(ways, gates, size) / 4, reals(ways, 2 * gates), lengths and np.int32(lengths), reals(*state)]
    inputs += [reals(*state), reals(ways, 3 * size) if peeps else None] if operator == "LSTM" else []
    outputs = (0, 1, 2) if operator == "LSTM" else (0, 1)
    return Case(operator, inputs, {"hidden_size": size, **attributes}, (1, 2, 3, 7), outputs, 21, is_batch_first)


def attention(queries, keys, mask=None, past=0, lengths=None, outputs=(0,), **attributes):
    inputs = [reals(2, 6, queries, 16), reals(2, 2, keys, 16), reals(2, 2, keys, 24), mask]
    inputs += [reals(2, 2, past, 16), reals(2, 2, past, 24)] if past else [None, None]
    return Case("Attention", [*inputs, lengths and np.int64(lengths)], attributes, (3,), outputs, 25, True)


def dft(shape, length, axis, dtype=np.float32, **attributes):
    inputs = [reals(*shape, dtype=dtype), length and np.array(length), np.array(axis)]
    return Case("DFT", inputs, attributes, needs_evaluator=True)


def stft(shape, step, length, **attributes):
    inputs = [reals(*shape), np.array(step), reals(length), np.array(length)]
    return Case("STFT", inputs, attributes, (1, 2, 3), needs_evaluator=True)


def grouped(tokens, selections, groups):
    inputs = [reals(tokens, 12), reals(groups, 12, 20), wholes(tokens, selections, below=groups), reals(groups, 20)]
    return Case("GroupedMatMul", inputs, {}, (1, 3), opset=29, needs_evaluator=True)


CASES = {
    "vocoder": transposed((2, 16, 150), (16, 8, 16), strides=[8], pads=[4, 4]),
    "unet": transposed((2, 16, 5, 6), (16, 12, 2, 2), strides=[2, 2]),
    "generator": transposed((1, 12, 5, 6), (12, 5, 4, 4), strides=[2, 2], pads=[1, 1, 1, 1], group=3),
    "overlaps": transposed(
        (2, 4, 3, 150), (4, 5, 3, 3), strides=[2, 2], pads=[1, 0, 2, 1], output_padding=[1, 1], group=2
    ),
    "one_axis_folds": transposed((1, 4, 5, 6), (4, 9, 4, 3), strides=[2, 2], dilations=[1, 2]),
    "gaps": transposed((1, 4, 5, 6), (4, 3, 1, 2), strides=[3, 4], output_padding=[2, 0]),
    "unstrided": transposed((1, 4, 5, 6), (4, 3, 3, 2), dilations=[2, 3], pads=[1, 2, 0, 1]),
    "padded_past_shares": transposed((1, 4, 5), (4, 3, 4), strides=[2], output_padding=[1]),
    "same_lower": transposed((1, 4, 5, 6), (4, 3, 3, 6), strides=[2, 3], auto_pad="SAME_LOWER"),
    "same_upper": transposed((1, 4, 5, 6), (4, 3, 3, 6), strides=[2, 3], auto_pad="SAME_UPPER"),
    "output_shape": transposed((1, 4, 5, 6), (4, 3, 4, 5), strides=[2, 2], output_shape=[9, 14]),
    "depthwise_transposed": transposed((2, 6, 9), (6, 1, 12), strides=[2], group=6),
    "volume_transposed": transposed(
        (2, 4, 3, 4, 5), (4, 3, 2, 3, 2), strides=[2, 1, 3], pads=[0, 1, 1, 1, 0, 0], group=2
    ),
    "volume": Case(
        "Conv",
        [reals(2, 6, 9, 6, 7), reals(8, 3, 3, 2, 3), reals(8)],
        {"strides": [2, 1, 2], "dilations": [2, 1, 1], "pads": [2, 0, 1, 1, 1, 0], "group": 2},
    ),
    "conv_f64": Case(
        "Conv", [reals(*shape, dtype=np.float64) for shape in ((2, 8, 9, 9), (4, 8, 3, 3), (4,))], needs_evaluator=True
    ),
    "deformed": deformed(
        (2, 12, 7, 8),
        (4, 6, 3, 2),
        (4, 6),
        group=2,
        offset_group=3,
        strides=[2, 1],
        dilations=[1, 2],
        pads=[1, 0, 1, 0],
    ),
    "dense": einsum("abc,cde->abde", (2, 3, 8), (8, 4, 5)),
    "dense_back": einsum("abcd,cde->abe", (2, 3, 4, 5), (4, 5, 6)),
    "linear": einsum("...k, nk -> ...n", (2, 3, 8), (5, 8)),
    "weights_first": einsum("hdk,bshd->bksh", (3, 8, 5), (2, 4, 3, 8), weights=(0,)),
    "scores": einsum("aecd,abcd->acbe", (2, 5, 3, 8), (2, 4, 3, 8)),
    "values": einsum("acbe,aecd->abcd", (2, 3, 4, 5), (2, 5, 3, 8)),
    "bilinear": einsum("bi,oij,bj->bo", (2, 4), (3, 4, 5), (2, 5), weights=(1,)),
    "implied": einsum("cb,ba", (2, 3), (3, 5)),
    "outer": einsum("Ab,Ca->aCbA", (2, 3), (4, 5)),
    "diagonals": einsum("iij,jkjl->ki", (3, 3, 4), (4, 2, 4, 5)),
    "broadcast": einsum("...ij,...jk->...ki", (2, 1, 3, 4), (1, 5, 4, 6)),
    "depth_of_one": einsum("ij,jk->ik", (2, 1), (3, 4)),
    "depths_of_one": einsum("bij,bjk->bik", (2, 3, 4), (2, 1, 5)),
    "einsum_f64": einsum("bij,bjk->bki", (2, 3, 40), (2, 40, 30), dtype=np.float64),
    "matmul_f64": Case("MatMul", [reals(2, 3, 5, 40, dtype=np.float64), reals(3, 40, 30, dtype=np.float64)]),
    "gemm_f64": Case(
        "Gemm",
        [reals(*shape, dtype=np.float64) for shape in ((40, 3), (50, 40), (50,))],
        {"transA": 1, "transB": 1, "alpha": 0.5, "beta": 3.0},
    ),
    "linear_f64": Case("MatMul", [reals(2, 3, 40, dtype=np.float64), reals(1, 1, 40, 30, dtype=np.float64)]),
    "matmul_i32": Case("MatMul", [wholes(2, 3, 4, dtype=np.int32) - 4, wholes(4, 5, dtype=np.int32)]),
    "matmul_i64": Case("MatMul", [wholes(3, 4, below=1 << 30), wholes(2, 4, 5, below=1 << 30)]),
    "gemm_i32": Case(
        "Gemm",
        [wholes(*shape, dtype=np.int32) for shape in ((3, 4), (4, 5), (5,))],
        {"alpha": 2.0},
        needs_evaluator=True,
    ),
    "lstm": recurrent("LSTM", [7, 0, 3], peeps=True, direction="bidirectional"),
    "lstm_clipped": recurrent("LSTM", clip=0.5, input_forget=1, direction="reverse"),
    "lstm_long": recurrent("LSTM", length=10_000, size=4),
    "lstm_wide": recurrent("LSTM", size=130),
    "lstm_batch_first": recurrent("LSTM", layout=1, direction="bidirectional"),
    "lstm_functions": recurrent(
        "LSTM",
        direction="bidirectional",
        activations=["HardSigmoid", "Softsign", "ScaledTanh", "Sigmoid", "Elu", "Affine"],
        activation_alpha=[0.3, 0.8, 0.5, 0.4],
        activation_beta=[0.4, 0.7, 0.1],
    ),
    "gru": recurrent("GRU", [2, 7, 5], direction="bidirectional"),
    "gru_reset_last": recurrent("GRU", [2, 7, 0], direction="reverse", linear_before_reset=1, clip=0.8),
    "gru_functions": recurrent("GRU", activations=["Sigmoid", "LeakyRelu"], activation_alpha=[0.2]),
    "rnn": recurrent("RNN", [7, 1, 4], direction="bidirectional", activations=["Relu", "Softplus"]),
    "rnn_threshold": recurrent("RNN", activations=["ThresholdedRelu"], activation_alpha=[0.3], activation_beta=[0.0]),
    "long_causal": attention(300, 300, is_causal=1),
    "window_past": attention(5, 5, past=280, outputs=(0, 1, 2), left_window_size=270, right_window_size=2),
    "short_mask": attention(4, 9, mask=reals(2, 1, 4, 7) > 0, lengths=[7, 3], is_causal=1),
    "capped": attention(4, 9, mask=reals(6, 4, 9), outputs=(0, 3), softcap=0.7, qk_matmul_output_mode=3),
    "rotary": Case(
        "RotaryEmbedding",
        [reals(2, 3, 32), reals(2, 3, 4), reals(2, 3, 4)],
        {"num_heads": 2, "rotary_embedding_dim": 8},
    ),
    "rfft": dft((3, 90, 2, 1), 100, 1, onesided=1),
    "irfft": dft((3, 2, 40, 2), 75, -2, onesided=1, inverse=1),
    "rfft_f64": dft((3, 70, 1), 64, 1, np.float64, onesided=1),
    "prime_inverse": dft((97, 3, 2), None, 0, inverse=1),
    "long_fft": dft((1, 50_001, 1), None, 1, onesided=1),
    "stft": stft((2, 2000, 1), 160, 400),
    "stft_long": stft((1, 5000, 1), 1000, 2048),
    "stft_complex": stft((2, 100, 2), 7, 16, onesided=0),
    "mel": Case(
        "MelWeightMatrix", [*map(np.array, (80, 400, 16000)), *map(np.array, np.float32([20, 8000]))], {}, (0, 1, 2, 3)
    ),
    "linear_in_three_steps": Case(
        "LinearAttention",
        [*(reals(2, 150, 128) / 8 for _ in range(3)), reals(2, 1, 128, 128), reals(2, 150, 1) / 9, reals(2, 150, 1)],
        {"q_num_heads": 1, "kv_num_heads": 1},
        (3,),
        (0, 1),
        27,
        True,
    ),
    "many_tokens": grouped(41, 2, 5),
    "few_tokens": grouped(2, 2, 7),
}


def write(name, is_constant, folder):
    """Gives the file and its inputs."""
    case = CASES[name]
    given = {f"in{i}": (i, x) for i, x in enumerate(case.inputs) if x is not None}
    feeds = {port: x for port, (i, x) in given.items() if not (is_constant and i in case.weights)}
    node = helper.make_node(
        case.operator,
        ["" if x is None else f"in{i}" for i, x in enumerate(case.inputs)],
        [f"out{i}" if i in case.outputs else "" for i in range(max(case.outputs) + 1)],
        **case.attributes,
    )
    kind = helper.np_dtype_to_tensor_dtype
    out_type = np.dtype(np.float32) if case.operator == "MelWeightMatrix" else case.inputs[0].dtype
    graph = helper.make_graph(
        [node],
        name,
        [helper.make_tensor_value_info(port, kind(x.dtype), x.shape) for port, x in feeds.items()],
        [helper.make_tensor_value_info(f"out{i}", kind(out_type), None) for i in case.outputs],
        [numpy_helper.from_array(x, port) for port, (_, x) in given.items() if port not in feeds],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", case.opset)], ir_version=10)
    path = folder / f"{name}_{'packed' if is_constant else 'given'}.onnx"
    save(model, path)
    return path, feeds


def peer(name, path):
    if CASES[name].needs_evaluator:
        return ReferenceEvaluator(str(path))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, options)


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder = tmp_path_factory.mktemp("layers")
    models = {(name, is_constant): write(name, is_constant, folder) for name in CASES for is_constant in (False, True)}
    with serving(folder / "ledger.db", *(path for path, _ in models.values())) as where:
        yield triton.InferenceServerClient(where), models


@pytest.mark.parametrize("name", CASES)
def test_answers_are_the_peers(served, name):
    client, models = served
    path, feeds = models[name, False]
    answers = peer(name, path).run(None, feeds)
    for path, feeds in (models[name, False], models[name, True]):
        inputs = [
            triton.InferInput(port, list(x.shape), np_to_triton_dtype(x.dtype)).set_data_from_numpy(x)
            for port, x in feeds.items()
        ]
        reply = client.infer(path.stem, inputs)
        for index, expected in zip(CASES[name].outputs, answers, strict=True):
            actual = reply.as_numpy(f"out{index}")
            assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), path.stem
            share = {np.float32: 1e-5, np.float64: 1e-13}.get(expected.dtype.type, 0)
            assert np.abs(actual - expected).max() <= share * np.abs(expected).max(), (path.stem, index)
