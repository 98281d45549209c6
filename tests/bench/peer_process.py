"""One peer with one model, in a process of its own: peer_process.py LIBRARY FILE THREADS [KEY=VALUE...].

It answers each pickled (feed, seconds) on its standard input: with the outputs if `seconds` is None, and otherwise with
the best time of the runs that fill those seconds.
"""

import sys
import time
from collections.abc import Callable
from functools import cache
from typing import Any

from answering import answer_forever
from errors import Tensors

Run = Callable[[Tensors], Tensors]


def onnx_runtime(path: str, threads: int, settings: dict[str, str]) -> Run:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    for key, value in settings.items():
        options.add_session_config_entry(key, value)
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return lambda feed: dict(zip(names, session.run(names, feed), strict=True))


def open_vino(path: str, threads: int, settings: dict[str, str]) -> Run:
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # or it reports on its use
    import openvino

    @cache
    def compiled(shapes: tuple[tuple[str, tuple[int, ...]], ...]) -> Any:
        """It is fastest when it knows the shapes."""
        graph = openvino.Core().read_model(path)
        graph.reshape({name: list(shape) for name, shape in shapes})
        return openvino.compile_model(graph, "CPU", {"INFERENCE_NUM_THREADS": threads, **settings})

    def run(feed: Tensors) -> Tensors:
        outputs = compiled(tuple((name, tensor.shape) for name, tensor in feed.items()))(feed)
        return {port.any_name: tensor for port, tensor in outputs.items()}

    return run


def best_seconds(run: Run, feed: Tensors, seconds: float) -> float:
    best, deadline = float("inf"), time.perf_counter() + seconds
    while True:
        start = time.perf_counter()
        run(feed)
        best = min(best, time.perf_counter() - start)
        if time.perf_counter() >= deadline:
            return best


def start() -> Callable[[Tensors, float | None], Tensors | float]:
    library, path, threads, *settings = sys.argv[1:]
    load = {"ONNX Runtime": onnx_runtime, "OpenVINO": open_vino}[library]
    run = load(path, int(threads), dict(setting.split("=") for setting in settings))
    return lambda feed, seconds: run(feed) if seconds is None else best_seconds(run, feed, seconds)


if __name__ == "__main__":
    answer_forever(start)
