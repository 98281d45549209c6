"""ONNX Runtime's own operators give its answers, also in a batch whose rows differ in length."""

import math

import numpy as np
import onnxruntime
import pytest
import tritonclient.http as triton
from conftest import serving
from onnx import TensorProto, helper, numpy_helper, save
from tritonclient.utils import np_to_triton_dtype

random = np.random.default_rng(1)
ANGLES = np.outer(np.arange(32), 0.7 ** np.arange(8))
TABLES = [np.cos(ANGLES).astype(np.float32), np.sin(ANGLES).astype(np.float32)]


def reals(*shape):
    return random.uniform(-1, 1, shape).astype(np.float32)


def integers(*rows):
    return np.array(rows, np.int32)


class Fixed:
    """An input that is a weight of the model."""

    def __init__(self, *shape):
        self.array = reals(*shape)


def grouped(lengths, count, past, packed=False, depth=16, later=None, outputs=(0, 1, 2), **attributes):
    """Each row has `lengths` tokens, of which the last `count` are new. `later` has more inputs, by their numbers."""
    batch = len(lengths)
    parts = [reals(batch, count, heads * depth) for heads in (4, 2, 2)]
    inputs = [np.concatenate(parts, axis=2), None, None] if packed else parts
    inputs += [reals(batch, 2, past, depth), reals(batch, 2, past, depth)]
    inputs += [integers(*lengths) - 1, integers(max(lengths))]
    inputs += TABLES if attributes.get("do_rotary") else []
    inputs += [later.get(i) for i in range(len(inputs), max(later) + 1)] if later else []
    return "GroupQueryAttention", inputs, outputs, {"num_heads": 4, "kv_num_heads": 2, **attributes}


def projected(*later, width=48, **attributes):
    """Two rows of three tokens."""
    outputs = [0, 1] if later[1:] and later[1] is not None else [0]
    return "Attention", [reals(2, 3, 8), Fixed(8, width), Fixed(width), *later], outputs, {"num_heads": 2, **attributes}


def multi_head(keys, values, *later, outputs=(0,), **attributes):
    """Two rows of three queries, in four heads of eight."""
    inputs = [reals(2, 3, 32), reals(*keys), reals(*values), *later]
    return "MultiHeadAttention", inputs, outputs, {"num_heads": 4, **attributes}


def embedding(segments, *later, outputs=(0, 1, 2)):
    ids = [integers([3, 1, 4], [1, 5, 9]), integers([0, 0, 1], [0, 1, 1]) if segments else None]
    tables = [Fixed(10, 8), Fixed(6, 8), Fixed(2, 8) if segments else None]
    return "EmbedLayerNormalization", [*ids, *tables, Fixed(8), Fixed(8), *later], outputs, {}


def convolution(*later, **attributes):
    inputs = [reals(2, 3, 5, 5), Fixed(4, 3, 3, 3), Fixed(4), *later]
    return "FusedConv", inputs, [0], {"pads": [1] * 4, "strides": [2, 2], **attributes}


def rotary(x, positions, **attributes):
    return "RotaryEmbedding", [x, np.array(positions), *TABLES], [0], attributes


SELF, CROSS = (2, 3, 32), (2, 5, 32)
KEPT = integers([1, 1, 0], [0, 1, 1])
CASES = {
    "prompt": grouped([5, 5], 5, 0, do_rotary=1),
    "uneven_step": grouped([7, 3], 1, 6, do_rotary=1, rotary_interleaved=1, scale=0.4),
    "later_prompt": grouped([9], 3, 6, packed=True, depth=32, do_rotary=1),
    "window": grouped([9], 4, 5, local_window_size=3),
    "softcap": grouped([7, 3], 1, 6, softcap=0.5),
    "smooth": grouped([9], 4, 5, smooth_softmax=1),
    "sink": grouped([7, 3], 1, 6, later={11: reals(4)}),
    "capped_bias": grouped([7, 3], 1, 6, later={10: reals(2, 1, 1, 7)}, softcap=0.5),
    "grouped_bias": grouped([9], 4, 5, later={10: reals(1, 4, 4, 9)}),
    "grouped_weights": grouped([9], 4, 5, outputs=range(4), qk_output=2),
    "both_ways": grouped([9], 4, 5, causal=0),
    "own_positions": grouped([7, 3], 1, 6, later={9: np.array([[20], [9]])}, do_rotary=1),
    "attention": projected(),
    "lengths": projected(integers(3, 1), scale=0.7),
    "ends_and_starts": projected(integers(3, 2, 1, 0)),
    "padding": projected(KEPT, mask_filter_value=-2.0),
    "mask_by_query": projected(random.integers(0, 2, (2, 3, 3), np.int32) | np.eye(3, dtype=np.int32)),
    "causal": projected(unidirectional=1),
    "causal_padding": projected(KEPT, unidirectional=1),
    "stacked_past": projected(np.tile(KEPT, 2), reals(2, 2, 2, 3, 8), unidirectional=1),
    "wide_values": projected(KEPT, None, reals(1, 2, 3, 3), width=56, qkv_hidden_sizes=[16, 16, 24]),
    "biased": multi_head(CROSS, (2, 5, 16), Fixed(80), integers(5, 2)),
    "multi_causal": multi_head(SELF, SELF, None, KEPT, unidirectional=1),
    "multi_past": multi_head(
        SELF, SELF, *[None] * 3, reals(2, 4, 2, 8), reals(2, 4, 2, 8), outputs=range(4), unidirectional=1
    ),
    "cached_cross": multi_head((2, 4, 5, 8), (2, 4, 5, 8), Fixed(96)),
    "embedding": embedding(True, integers([1, 1, 1], [1, 1, 0])),
    "embedding_positions": embedding(False, None, integers([5, 2, 0])),
    "product": ("FusedMatMul", [reals(2, 4, 3), reals(2, 5, 4)], [0], {"transA": 1, "transB": 1, "alpha": 0.3}),
    "product_weights": ("FusedMatMul", [reals(2, 3, 4), Fixed(5, 4)], [0], {"transB": 1, "alpha": 0.3}),
    "product_batches": (
        "FusedMatMul",
        [reals(3, 2, 6, 4), reals(5, 2, 6, 4)],
        [0],
        {"transBatchA": 1, "transBatchB": 1, "transB": 1},
    ),
    "gemm": (
        "FusedGemm",
        [reals(3, 4), Fixed(5, 4), Fixed(5)],
        [0],
        {"transB": 1, "alpha": 2.0, "activation": "LeakyRelu", "activation_alpha": 0.3},
    ),
    "conv_relu": convolution(reals(2, 4, 3, 3), activation="Relu"),
    "conv_clip": convolution(activation="Clip", activation_params=[-0.5, 1.0]),
    "conv_hard_sigmoid": convolution(activation="HardSigmoid", activation_params=[0.3, 0.4]),
    "multi_head": (
        "MultiHeadAttention",
        [*(reals(2, 3, 32) for _ in "qkv"), None, None, reals(2, 4, 3, 8), reals(2, 4, 5, 8), reals(2, 4, 5, 8)],
        [0, 1, 2],
        {"num_heads": 4},
    ),
    "rotary": rotary(reals(2, 3, 48), [[4, 5, 6], [0, 9, 2]]),
    "rotary_offset": rotary(reals(2, 2, 3, 16), [7], interleaved=1),
    "rotary_part": rotary(reals(1, 3, 64), [[1, 2, 3]], num_heads=2, rotary_embedding_dim=16),
    "rms": ("SimplifiedLayerNormalization", [reals(2, 3, 8), reals(8)], [0], {"epsilon": 0.01}),
    "rms_spread": ("SimplifiedLayerNormalization", [reals(2, 3, 8), reals(8)], [0, 1], {"epsilon": 0.01}),
    "skip_statistics": ("SkipLayerNormalization", [reals(2, 3, 8), reals(3, 8), reals(8)], range(4), {}),
    "skip_rms": ("SkipSimplifiedLayerNormalization", [reals(2, 3, 8), reals(2, 3, 8), reals(8), reals(8)], [0, 3], {}),
    "skip": ("SkipLayerNormalization", [reals(2, 3, 8), reals(3, 8), reals(8), reals(8), reals(8)], [0, 3], {}),
    "gelu": ("Gelu", [3 * reals(40)], [0], {}),
    "bias_gelu": ("BiasGelu", [3 * reals(5, 8), reals(8)], [0], {}),
    "fast_gelu": ("FastGelu", [3 * reals(5, 8), reals(8)], [0], {}),
    "quick_gelu": ("QuickGelu", [3 * reals(40)], [0], {}),
}


def softmax(scores):
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def attend(q, k, v):
    """Each is [batch, tokens, heads, depth]."""
    weights = softmax(np.einsum("bqhd,bkhd->bhqk", q, k) / np.sqrt(q.shape[-1]))
    return [np.einsum("bhqk,bkhd->bqhd", weights, v).reshape(*q.shape[:2], -1)]


def grouped_norms(q, k, v, *later):
    """One token, which sees itself and a past of six."""
    q, k, v = (x.reshape(1, 1, -1, 16) for x in (q, k, v))
    q, k = (x / np.sqrt((x * x).mean(-1, keepdims=True) + 0.1) * w for x, w in zip((q, k), later[-2:], strict=True))
    k, v = (np.concatenate([old.swapaxes(1, 2), x], 1).repeat(2, 2) for x, old in zip((k, v), later, strict=False))
    return attend(q, k, v)


def group_norm(x, scale, shift):
    """Two groups, with channels last."""
    groups = x.reshape(len(x), -1, 2, x.shape[-1] // 2)
    groups = (groups - groups.mean((1, 3), keepdims=True)) / np.sqrt(groups.var((1, 3), keepdims=True) + 1e-5)
    return groups.reshape(x.shape) * scale + shift


def position_bias(table, queries, keys):
    """Eight buckets and a greatest distance of 12: each way, the edges fall at 1, 2 and 2 * sqrt(6)."""
    ahead = np.arange(keys) - np.arange(queries)[:, None]
    return [table.reshape(3, 8)[None, :, 4 * (ahead > 0) + np.digitize(abs(ahead), [1, 2, 2 * 6**0.5])]]


def gelu(x):
    return x * (1 + np.vectorize(math.erf)(x / 2**0.5)) / 2


def tanh_gelu(x):
    return x * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))) / 2


# ONNX Runtime has no CPU kernel for these, so each has its outputs as a formula of the inputs that it is given.
BY_FORMULA = {
    "packed_qkv": (
        ("MultiHeadAttention", [reals(2, 3, 4, 3, 8), None, None, Fixed(96)], [0], {"num_heads": 4}),
        lambda x, bias: attend(*(x[:, :, :, i] + bias.reshape(3, 4, 8)[i] for i in range(3))),
    ),
    "packed_kv": (
        ("MultiHeadAttention", [reals(2, 3, 32), reals(2, 5, 4, 2, 8)], [0], {"num_heads": 4}),
        lambda q, x: attend(q.reshape(2, 3, 4, 8), x[:, :, :, 0], x[:, :, :, 1]),
    ),
    "own_norms": (
        grouped([7], 1, 6, later={14: reals(16), 15: reals(16)}, outputs=[0], qk_norm_epsilon=0.1),
        grouped_norms,
    ),
    "position_bias": (
        (
            "RelativePositionBias",
            [Fixed(8, 3), np.array(15), np.array(15)],
            [0],
            {"max_distance": 12, "is_bidirectional": 1},
        ),
        position_bias,
    ),
    "group_norm": (
        ("GroupNorm", [reals(2, 3, 5, 6), Fixed(6), Fixed(6)], [0], {"groups": 2, "activation": 1}),
        lambda *inputs: [(y := group_norm(*inputs)) / (1 + np.exp(-y))],
    ),
    "skip_group_norm": (
        (
            "SkipGroupNorm",
            [reals(2, 3, 5, 6), Fixed(6), Fixed(6), reals(2, 6), Fixed(6)],
            [0, 1],
            {"groups": 2, "activation": 0},
        ),
        lambda x, scale, shift, skip, bias: [group_norm(s := x + skip[:, None, None] + bias, scale, shift), s],
    ),
    "channels_last": (
        ("NhwcConv", [reals(2, 3, 3, 4), Fixed(5, 3, 2, 4), Fixed(5)], [0], {}),
        lambda x, w, bias: [
            np.stack([np.tensordot(x[:, None, :, i : i + 2], w, [[2, 3, 4], [1, 2, 3]]) for i in (0, 1)], 2) + bias
        ],
    ),
    "bias_add": (("BiasAdd", [reals(2, 3, 4), Fixed(4), reals(2, 3, 4)], [0], {}), lambda *terms: [sum(terms)]),
    "split_gelu": (
        ("BiasSplitGelu", [reals(2, 3, 8), Fixed(8)], [0], {}),
        lambda x, bias: [(x + bias)[..., :4] * gelu((x + bias)[..., 4:])],
    ),
    "product_gelu": (
        ("GemmFastGelu", [reals(2, 3, 8), Fixed(8, 5), Fixed(5)], [0], {}),
        lambda x, w, bias: [tanh_gelu(x @ w + bias)],
    ),
}
CASES |= {name: case for name, (case, _) in BY_FORMULA.items()}


def feeds(name):
    return {f"in{i}": x for i, x in enumerate(CASES[name][1]) if isinstance(x, np.ndarray)}


def write(name, path):
    operator, inputs, outputs, attributes = CASES[name]
    node = helper.make_node(
        operator,
        ["" if x is None else f"in{i}" for i, x in enumerate(inputs)],
        [f"out{i}" if i in outputs else "" for i in range(max(outputs) + 1)],
        domain="" if operator == "SimplifiedLayerNormalization" else "com.microsoft",
        **attributes,
    )
    kinds = {1: TensorProto.INT32} if operator == "EmbedLayerNormalization" else {}
    graph = helper.make_graph(
        [node],
        name,
        [
            helper.make_tensor_value_info(port, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for port, x in feeds(name).items()
        ],
        [helper.make_tensor_value_info(f"out{i}", kinds.get(i, TensorProto.FLOAT), None) for i in outputs],
        [numpy_helper.from_array(x.array, f"in{i}") for i, x in enumerate(inputs) if isinstance(x, Fixed)],
    )
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
    save(helper.make_model(graph, opset_imports=opsets, ir_version=8), path)
    return path


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder = tmp_path_factory.mktemp("operators")
    paths = {name: write(name, folder / f"{name}.onnx") for name in CASES}
    with serving(folder / "ledger.db", *paths.values()) as where:
        yield triton.InferenceServerClient(where), paths


@pytest.mark.parametrize("name", CASES)
def test_answers_are_onnx_runtimes(served, name):
    client, paths = served
    inputs = [
        triton.InferInput(port, list(x.shape), np_to_triton_dtype(x.dtype)).set_data_from_numpy(x)
        for port, x in feeds(name).items()
    ]
    reply = client.infer(name, inputs)
    if name in BY_FORMULA:
        answers = BY_FORMULA[name][1](*(getattr(x, "array", x) for x in CASES[name][1] if x is not None))
    else:
        answers = onnxruntime.InferenceSession(paths[name]).run(None, feeds(name))
    for index, expected in zip(CASES[name][2], answers, strict=True):
        actual = reply.as_numpy(f"out{index}")
        assert actual.shape == expected.shape
        np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=1e-5, err_msg=f"output {index}")
