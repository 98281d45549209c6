"""ONNX Runtime's own operators give its answers, also in a batch whose rows differ in length."""

import numpy as np
import onnxruntime
import pytest
import tritonclient.http as triton
from conftest import serving
from onnx import TensorProto, helper, save
from tritonclient.utils import np_to_triton_dtype

random = np.random.default_rng(1)
ANGLES = np.outer(np.arange(32), 0.7 ** np.arange(8))
TABLES = [np.cos(ANGLES).astype(np.float32), np.sin(ANGLES).astype(np.float32)]


def reals(*shape):
    return random.uniform(-1, 1, shape).astype(np.float32)


def grouped(lengths, count, past, packed=False, depth=16, **attributes):
    """Each row has `lengths` tokens, of which the last `count` are new."""
    batch = len(lengths)
    parts = [reals(batch, count, heads * depth) for heads in (4, 2, 2)]
    inputs = [np.concatenate(parts, axis=2), None, None] if packed else parts
    inputs += [reals(batch, 2, past, depth), reals(batch, 2, past, depth)]
    inputs += [np.array(lengths, np.int32) - 1, np.array([max(lengths)], np.int32)]
    inputs += TABLES if attributes.get("do_rotary") else []
    return "GroupQueryAttention", inputs, [0, 1, 2], {"num_heads": 4, "kv_num_heads": 2, **attributes}


def rotary(x, positions, **attributes):
    return "RotaryEmbedding", [x, np.array(positions), *TABLES], [0], attributes


CASES = {
    "prompt": grouped([5, 5], 5, 0, do_rotary=1),
    "uneven_step": grouped([7, 3], 1, 6, do_rotary=1, rotary_interleaved=1, scale=0.4),
    "later_prompt": grouped([9], 3, 6, packed=True, depth=32, do_rotary=1),
    "window": grouped([9], 4, 5, local_window_size=3),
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
    "skip_rms": ("SkipSimplifiedLayerNormalization", [reals(2, 3, 8), reals(2, 3, 8), reals(8), reals(8)], [0, 3], {}),
    "skip": ("SkipLayerNormalization", [reals(2, 3, 8), reals(3, 8), reals(8), reals(8), reals(8)], [0, 3], {}),
    "gelu": ("Gelu", [3 * reals(40)], [0], {}),
    "bias_gelu": ("BiasGelu", [3 * reals(5, 8), reals(8)], [0], {}),
    "fast_gelu": ("FastGelu", [3 * reals(5, 8), reals(8)], [0], {}),
    "quick_gelu": ("QuickGelu", [3 * reals(40)], [0], {}),
}


def feeds(name):
    return {f"in{i}": x for i, x in enumerate(CASES[name][1]) if x is not None}


def write(name, path):
    operator, inputs, outputs, attributes = CASES[name]
    node = helper.make_node(
        operator,
        ["" if x is None else f"in{i}" for i, x in enumerate(inputs)],
        [f"out{i}" if i in outputs else "" for i in range(max(outputs) + 1)],
        domain="" if operator == "SimplifiedLayerNormalization" else "com.microsoft",
        **attributes,
    )
    graph = helper.make_graph(
        [node],
        name,
        [
            helper.make_tensor_value_info(port, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for port, x in feeds(name).items()
        ],
        [helper.make_tensor_value_info(f"out{i}", TensorProto.FLOAT, None) for i in outputs],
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
    session = onnxruntime.InferenceSession(paths[name])
    for port, expected in zip(session.get_outputs(), session.run(None, feeds(name)), strict=True):
        np.testing.assert_allclose(reply.as_numpy(port.name), expected, atol=1e-5, err_msg=port.name)
