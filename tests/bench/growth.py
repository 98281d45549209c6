"""How time and memory grow with ten times the batch, or ten times the recording."""

import re
import subprocess
from argparse import Namespace
from contextlib import ExitStack, closing
from pathlib import Path

from catalog import CONTESTED, Model, onnx_file
from engines import Server
from errors import Tensors
from report import Report, Table

# The batch and the size of each pair of requests.
PAIRS = {
    "resnet": (((2, 224), (20, 224)),),
    "minilm": (((8, 128), (80, 128)),),
    "vit": (((1, 224), (10, 224)),),
    "wav2vec2": (((1, 2), (10, 2)), ((1, 5), (1, 50))),
    "whisper": (((1, 30), (10, 30)),),
}
# A shared machine's timings drift by this much between two turns.
NOISE = 1.1


def count_operations(options: Namespace, path: Path, feed: Tensors) -> float:
    shapes = [f"--shape={name}={'x'.join(map(str, tensor.shape))}" for name, tensor in feed.items()]
    command = [options.build / "helmgemm", "explain", path, "--device", "cpu", "--repeats", "1", *shapes]
    line = re.search(r"^all +\d+ +([\d.]+) +\S+ +([\d.]+)", subprocess.check_output(command, text=True), re.MULTILINE)
    assert line
    return float(line[1]) * float(line[2])


def measure_pair(options: Namespace, model: Model, feeds: list[Tensors], precision: str) -> tuple[float, float]:
    """The growth of time, and of the resident memory that a fresh server gains by answering."""
    with ExitStack() as stack:
        path = onnx_file(model, options.work)
        servers = [stack.enter_context(closing(Server(options.build, path, precision, options.threads))) for _ in feeds]
        for server in servers:
            server.address()
        idle = [server.memory_bytes()[1] for server in servers]
        rounds = [
            [server.time(feed, 0).compute_seconds for server, feed in zip(servers, feeds, strict=True)]
            for _ in range(1 + options.rounds)
        ]
        small, large = (min(turns) for turns in zip(*rounds, strict=True))
        less, more = (server.memory_bytes()[1] - floor for server, floor in zip(servers, idle, strict=True))
        return large / small, more / less


def measure_model(options: Namespace, model: Model, table: Table, report: Report) -> None:
    inputs = model.inputs(options.data, options.work / model.name, lambda feed: feed)
    for pair in PAIRS[model.name]:
        feeds = [inputs.timed(*sizes) for sizes in pair]
        small, large = (count_operations(options, onnx_file(model, options.work), feed) for feed in feeds)
        case = f"{model.name}, " + " to ".join(f"{batch}x{size}" for batch, size in pair)
        for precision in ("f32", "int8"):
            time, memory = measure_pair(options, model, feeds, precision)
            table.add(case, precision, f"{large / small:.1f}", f"{time:.1f}", f"{memory:.1f}")
            report.require(time <= NOISE * large / small, f"{case}, {precision}: time grows faster than arithmetic")
            report.require(memory <= large / small, f"{case}, {precision}: memory grows faster than arithmetic")


def measure_growth(options: Namespace, report: Report) -> None:
    table = report.table("Growth", "case", "precision", "arithmetic", "time", "memory")
    for model in (model for model in CONTESTED if model.name in options.models):
        measure_model(options, model, table, report)
