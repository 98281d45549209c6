"""Branches, loops, functions, sequences and shapes that follow from layers give ONNX Runtime's answers."""

import itertools

import numpy as np
import onnxruntime
import pytest
import tritonclient.http as triton
from conftest import serving
from onnx import numpy_helper, parser, save

WIDTH = 8
HEAD = '<ir_version: 10, opset_import: ["": 18, "own": 1]>\n'

FUNCTIONS = """
model (float[N, 8] x) => (float[?, ?] y) {
    a = own.Block <slope = 0.5> (x, w0)
    b = own.Block (a, w1)
    y = own.Block:soft (b, w2)
}
<domain: "own", opset_import: ["": 18, "own": 1]>
Block <slope: float = 0.25> (p, w) => (q) { h = MatMul (p, w)  q = own.Leak <by: float = @slope> (h) }
<domain: "own", opset_import: ["": 18]>
Leak <by> (p) => (q) { q = LeakyRelu <alpha: float = @by> (p) }
<domain: "own", overload: "soft", opset_import: ["": 18]>
Block (p, w) => (q) { h = MatMul (p, w)  q = Softmax (h) }
"""

# Boxes are kept twice over, and a head runs on those that are left.
DETECTOR = """
model (float[N, 8] x) => (float[?, ?] y) <int64[1] zero = {0}, int64[1] one = {1}, int64[1] four = {4}, int64 two = {2},
        int64[1] most = {20}, float[1] overlap = {0.1}, float least = {0.5}> {
    h = MatMul (x, w0)
    corners = Slice (h, zero, four, one)
    boxes = Unsqueeze (corners, zero)
    logits = ReduceMax <keepdims = 0> (h, one)
    row = Unsqueeze (logits, zero)
    scores = Unsqueeze (row, zero)
    kept = NonMaxSuppression (boxes, scores, most, overlap)
    indices = Gather <axis = 1> (kept, two)
    picked = Gather (h, indices)
    g = MatMul (picked, w1)
    best = ReduceMax <keepdims = 0> (g, one)
    is_sure = Greater (best, least)
    found = NonZero (is_sure)
    rows = Squeeze (found, zero)
    sure = Gather (g, rows)
    y = MatMul (sure, w2)
}
"""


class Program:
    """A random nest of bodies. Every value has WIDTH columns, and as many rows as comes about."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.numbers = itertools.count()

    def add(self, lines, text, outputs=1):
        names = [f"v{next(self.numbers)}" for _ in range(outputs)]
        lines.append(f"{', '.join(names)} = {text}")
        return names[0] if outputs == 1 else names

    def pick(self, items):
        return items[self.random.integers(len(items))]

    def block(self, lines, visible, depth):
        visible = list(visible)
        for _ in range(self.random.integers(2, 4)):
            kinds = [self.layer, self.mix, self.cut] + [self.branch, self.loop, self.scan, self.pieces] * (depth < 3)
            visible.append(self.pick(kinds)(lines, self.pick(visible[-2:]), visible, depth + 1))
        return self.add(lines, f"Identity ({visible[-1]})")

    def mean(self, lines, x):
        return self.add(lines, f"ReduceMean ({x}, zero)")

    def count(self, lines, x):
        """From 0 to 7, by the values."""
        return self.add(lines, f"ArgMax <axis = 1, keepdims = 0> ({self.mean(lines, x)})")

    def layer(self, lines, x, visible, depth):
        return self.add(lines, f"Tanh ({self.add(lines, f'MatMul ({x}, w{self.random.integers(3)})')})")

    def mix(self, lines, x, visible, depth):
        other = self.pick(visible)
        if self.random.integers(2):
            return self.add(lines, f"Concat <axis = 0> ({x}, {self.mean(lines, other)})")
        return self.add(lines, f"Add ({x}, {self.mean(lines, other)})")

    def cut(self, lines, x, visible, depth):
        return self.add(lines, f"Slice ({x}, zero, {self.add(lines, f'Add ({self.count(lines, x)}, one)')})")

    def branch(self, lines, x, visible, depth):
        number = self.count(lines, x) if self.random.integers(2) else self.add(lines, f"Shape <end = 1> ({x})")
        bodies = []
        for name in ("then_branch", "else_branch"):
            inner = []
            result = self.block(inner, visible, depth)
            bodies.append(f"{name} = g () => (float[?, ?] {result}) {{ {' '.join(inner)} }}")
        return self.add(lines, f"If <{', '.join(bodies)}> ({self.add(lines, f'Less ({number}, four)')})")

    def loop(self, lines, x, visible, depth):
        trip, go, state = (f"p{next(self.numbers)}" for _ in range(3))
        inner = []
        result = self.block(inner, [*visible, state], depth)
        more = self.add(inner, f"Squeeze ({self.add(inner, f'Less ({trip}, {self.count(inner, result)})')})")
        row = self.add(inner, f"Squeeze ({self.mean(inner, result)}, zero)")
        ports = f"(int64 {trip}, bool {go}, float[?, ?] {state}) => (bool {more}, float[?, ?] {result}, float[8] {row})"
        both = self.add(lines, f"Loop <body = g {ports} {{ {' '.join(inner)} }}> (three, yes, {x})", 2)
        return self.add(lines, f"Concat <axis = 0> ({', '.join(both)})")

    def scan(self, lines, x, visible, depth):
        state, entry = (f"p{next(self.numbers)}" for _ in range(2))
        inner = []
        result = self.mean(inner, self.block(inner, [*visible, self.add(inner, f"Add ({state}, {entry})")], depth + 1))
        row = self.add(inner, f"Squeeze ({result}, zero)")
        ports = f"(float[1, 8] {state}, float[8] {entry}) => (float[1, 8] {result}, float[8] {row})"
        settings = f"num_scan_inputs = 1, scan_input_directions = [{self.random.integers(2)}]"
        first = self.mean(lines, self.pick(visible))
        return self.add(lines, f"Scan <{settings}, body = g {ports} {{ {' '.join(inner)} }}> ({first}, {x})", 2)[1]

    def pieces(self, lines, x, visible, depth):
        parts = self.add(lines, f"SplitToSequence ({x}, three)")
        longer = self.add(lines, f"SequenceInsert ({parts}, {self.mean(lines, self.pick(visible))}, last)")
        return self.add(lines, f"ConcatFromSequence <axis = 0> ({longer})")

    def text(self):
        lines = []
        result = self.block(lines, ["x"], 0)
        constants = "int64[1] zero = {0}, int64[1] one = {1}, int64[1] four = {4}, int64 three = {3}, int64 last = {-1}"
        body = "\n".join([*lines, f"y = Identity ({result})"])
        return f"model (float[N, 8] x) => (float[?, ?] y) <{constants}, bool yes = {{1}}> {{ {body} }}"


TEXTS = {"functions": FUNCTIONS, "detector": DETECTOR} | {f"nest{seed}": Program(seed).text() for seed in range(24)}


def write(text, path):
    model = parser.parse_model(HEAD + text)
    weights = np.random.default_rng(0).uniform(-0.5, 0.5, (3, WIDTH, WIDTH)).astype(np.float32)
    model.graph.initializer.extend(numpy_helper.from_array(each, f"w{i}") for i, each in enumerate(weights))
    save(model, path)
    return path


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder = tmp_path_factory.mktemp("control")
    paths = {name: write(text, folder / f"{name}.onnx") for name, text in TEXTS.items()}
    with serving(folder / "ledger.db", *paths.values()) as where:
        yield triton.InferenceServerClient(where), paths


@pytest.mark.parametrize("name", TEXTS)
def test_answers_are_onnx_runtimes(served, name):
    client, paths = served
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    peer = onnxruntime.InferenceSession(paths[name], options)
    random = np.random.default_rng(1)
    for rows in (2, 2, 5, 2, 300 if name == "detector" else 1):
        x = random.uniform(-1, 1, (rows, WIDTH)).astype(np.float32)
        answer = client.infer(name, [triton.InferInput("x", list(x.shape), "FP32").set_data_from_numpy(x)])
        np.testing.assert_allclose(answer.as_numpy("y"), peer.run(None, {"x": x})[0], atol=1e-4, rtol=1e-4, strict=True)
