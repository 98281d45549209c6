"""Times single operators that have a GEMM inside, and small networks of them, beside ONNX Runtime."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from exports import MOST_RELATIVE_L2, compare
from exports_catalog import Export
from onnx import NodeProto, TensorProto, helper, numpy_helper, save
from options import describe_machine, suite_parser, verdict
from report import Report

LEAST_SPEED_UP = 0.95


class Graph:
    """A chain of nodes from the input x, with seeded weights."""

    def __init__(self, *shape: int) -> None:
        self.random = np.random.default_rng(1)
        self.x = self.random.standard_normal(shape, np.float32)
        self.last = "x"
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []

    def constant(self, array: Any) -> str:
        name = f"w{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(array), name))
        return name

    def weights(self, *shape: int) -> str:
        return self.constant(self.random.standard_normal(shape, np.float32) / 32)

    def then(self, operator: str, *inputs: str, **attributes: Any) -> "Graph":
        self.nodes.append(helper.make_node(operator, [self.last, *inputs], [f"y{len(self.nodes)}"], **attributes))
        self.last = self.nodes[-1].output[0]
        return self

    def write(self, path: Path) -> None:
        x = helper.make_tensor_value_info("x", TensorProto.FLOAT, self.x.shape)
        y = helper.make_tensor_value_info(self.last, TensorProto.FLOAT, None)
        graph = helper.make_graph(self.nodes, path.stem, [x], [y], self.constants)
        save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 23)], ir_version=10), path)


def upsampler(size: tuple[int, ...], channels: int, stages: list[tuple[int, int]]) -> Graph:
    """Each stage has a kernel and a stride, and halves the channels."""
    g, rank = Graph(1, channels, *size), len(size)
    for kernel, stride in stages:
        cut, odd = divmod(kernel - stride + 1, 2)
        weights, channels = g.weights(channels, channels // 2, *[kernel] * rank), channels // 2
        window = {"strides": [stride] * rank, "pads": [cut] * 2 * rank, "output_padding": [1 - odd] * rank}
        g.then("ConvTranspose", weights, g.weights(channels), **window).then("LeakyRelu")
    return g.then("Conv", g.weights(1, channels, *[1] * rank))


def recurrent(operator: str, length: int, rows: int, size: int, ways: int = 1, **attributes: int) -> Graph:
    g, gates = Graph(length, rows, size), (4 if operator == "LSTM" else 3) * size
    inputs = [g.weights(ways, gates, size), g.weights(ways, gates, size), g.weights(ways, 2 * gates)]
    return g.then(operator, *inputs, hidden_size=size, direction=["forward", "bidirectional"][ways - 1], **attributes)


def spectrogram(length: int, step: int) -> Graph:
    g = Graph(1, 160_000, 1)
    return g.then("STFT", g.constant(step), g.constant(np.hanning(length).astype(np.float32)), g.constant(length))


def volume() -> Graph:
    g = Graph(1, 32, 16, 32, 32)
    return g.then("Conv", g.weights(32, 32, 3, 3, 3), pads=[1] * 6)


def deformed() -> Graph:
    g = Graph(1, 128, 40, 40)
    return g.then("DeformConv", g.weights(128, 128, 3, 3), g.weights(1, 18, 40, 40), pads=[1] * 4)


def shrunk(mode: str, size: tuple[int, ...], to: tuple[int, ...]) -> Graph:
    g = Graph(*size)
    return g.then("Resize", "", "", g.constant(to), mode=mode, antialias=1)


def einsum() -> Graph:
    g = Graph(4, 128, 768)
    return g.then("Einsum", g.weights(768, 12, 64), equation="abc,cde->abde")


CASES: dict[str, Callable[[], Graph]] = {
    "vocoder": lambda: upsampler((200,), 512, [(16, 8), (16, 8), (4, 2), (4, 2)]),
    "unet": lambda: upsampler((16, 16), 512, [(2, 2)] * 4),
    "overlapping": lambda: upsampler((16, 16), 256, [(3, 2)] * 3),
    "volume": volume,
    "deformed": deformed,
    "einsum": einsum,
    "causal": lambda: Graph(1, 12, 512, 64).then("Attention", "x", "x", is_causal=1),
    "lstm-64": lambda: recurrent("LSTM", 10_000, 1, 64),
    "lstm-256": lambda: recurrent("LSTM", 300, 1, 256, 2),
    "lstm-batch": lambda: recurrent("LSTM", 50, 32, 512),
    "gru": lambda: recurrent("GRU", 500, 1, 256, linear_before_reset=1),
    "gru-reset-first": lambda: recurrent("GRU", 500, 1, 256),
    "stft-400": lambda: spectrogram(400, 160),
    "stft-1024": lambda: spectrogram(1024, 256),
    "stft-2048": lambda: spectrogram(2048, 512),
    "resize-linear": lambda: shrunk("linear", (1, 3, 1080, 1920), (1, 3, 224, 224)),
    "resize-cubic": lambda: shrunk("cubic", (4, 3, 480, 640), (4, 3, 256, 341)),
    "resize-features": lambda: shrunk("linear", (1, 256, 96, 96), (1, 256, 48, 48)),
}


def main() -> int:
    parser = suite_parser("layers", __doc__, list(CASES))
    parser.add_argument("--rounds", type=int, default=5, help="turns that each engine is timed for")
    parser.add_argument("--seconds", type=float, default=0.2, help="of each turn")
    options = parser.parse_args()
    report, folder = Report(), options.work / "layers"
    folder.mkdir(parents=True, exist_ok=True)
    title = f"Layers: {describe_machine(options)}"
    table = report.table(title, "case", "relative L2", "helmgemm, ms", "ONNX Runtime, ms", "speed-up")
    for name in options.parts:
        graph, path = CASES[name](), folder / f"{name}.onnx"
        graph.write(path)
        error, (ours, theirs) = compare(options, Export(name, path, [{"x": graph.x}]))
        table.add(name, f"{error:.1e}", f"{1e3 * ours:.1f}", f"{1e3 * theirs:.1f}", f"{theirs / ours:.2f}x")
        report.require(error < MOST_RELATIVE_L2, f"{name}: relative L2 {error:.1e}")
        report.require(theirs / ours >= LEAST_SPEED_UP, f"{name}: {theirs / ours:.2f}x")
    print(report)
    return verdict(report)


if __name__ == "__main__":
    sys.exit(main())
