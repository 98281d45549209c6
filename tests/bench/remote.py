"""Another server as a device: ResNet's layers over a slow link and on loopback, and a GEMM split between cores."""

import argparse
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np
from engines import Process, Server
from errors import Tensors, divergences, first_output, worst_relative_l2
from hosts import Host
from numpy.typing import NDArray
from options import describe_machine, positive, suite_parser, verdict
from report import Report

Array = NDArray[Any]

MAX_TRANSFER_SHARE = 0.25
MIN_SPEEDUP = 1.6
MAX_PREDICTION_MISS = 0.1
SHAPER = "root tbf rate 100mbit burst 8kb latency 200ms"
FAR_ADDRESS, NEAR_ADDRESS = "192.0.2.2", "192.0.2.1"
SIDE = 2048
PICTURES = 16
REPEATS = 6
# The stage, block and convolution of each.
LAYERS = [(0, 1, 1), (1, 1, 0), (2, 1, 1), (2, 1, 2)]


@dataclass
class Layer:
    label: str
    path: Path
    input: Array


def write_model(path: Path, body: str, shape: tuple[int, ...], **weights: Array) -> None:
    import onnx

    text = f'<ir_version: 8, opset_import: ["": 17]> layer (float{list(shape)} x) => (float[?] y) {{ {body} }}'
    model = onnx.parser.parse_model(text)
    model.graph.output[0].type.tensor_type.ClearField("shape")
    model.graph.initializer.extend(onnx.numpy_helper.from_array(value, name) for name, value in weights.items())
    onnx.save(model, path)


def read_pictures(options: argparse.Namespace, resnet: Path) -> Array:
    from PIL import Image
    from transformers import AutoImageProcessor

    pictures = [Image.open(file).convert("RGB") for file in sorted((options.data / "images").iterdir())[:PICTURES]]
    return np.asarray(AutoImageProcessor.from_pretrained(resnet)(pictures)["pixel_values"], np.float32)


def cut_out_layers(resnet: Path, picture: Array, folder: Path) -> list[Layer]:
    """Each as a model of its own, with its batch norm and activation, and with what a real picture gives it."""
    import torch
    from transformers import ResNetForImageClassification

    model = ResNetForImageClassification.from_pretrained(resnet).eval()
    layers: list[Layer] = []

    def keep(module: Any, inputs: tuple[Any, ...]) -> None:
        fused = torch.nn.utils.fusion.fuse_conv_bn_eval(module.convolution, module.normalization)
        outputs, channels, taps, _ = fused.weight.shape
        x, path = inputs[0].numpy().copy(), folder / f"layer{len(layers)}.onnx"
        body = (
            f"z = Conv<pads={[taps // 2] * 4}>(x, w, b) y = {type(module.activation).__name__.replace('LU', 'lu')}(z)"
        )
        write_model(path, body, x.shape, w=fused.weight.detach().numpy(), b=fused.bias.detach().numpy())
        layers.append(Layer(f"{taps}x{taps}, {channels} to {outputs}, {x.shape[2]} pixels square", path, x))

    for stage, block, index in LAYERS:
        model.resnet.encoder.stages[stage].layers[block].layer[index].register_forward_pre_hook(keep)
    with torch.no_grad():
        model(torch.from_numpy(picture))
    return layers


@contextmanager
def lend(options: argparse.Namespace, address: str, *wrapper: str | Path) -> Iterator[str]:
    """A far server with one thread. Gives its URL."""
    with tempfile.TemporaryDirectory() as folder, Path(folder, "log").open("wb") as log:
        flags = f"--lend --allow-no-keys --device cpu --threads 1 --listen {address}:0 --db {folder}/ledger.db"
        with closing(Process("far", [*wrapper, options.build / "helmgemm", "serve", *flags.split()], log)) as far:
            while not (url := re.search(r"listening on (http://\S+)\n", Path(log.name).read_text())):
                if far.process.poll() is not None:
                    raise SystemExit(f"The far server did not start:\n{Path(log.name).read_text()}")
                time.sleep(0.02)
            yield url[1]


def serve(options: argparse.Namespace, path: Path, precision: str, remote: str = "") -> closing[Server]:
    flags = ["--remote", remote, "--place", "*=remote:0"] if remote else []
    return closing(Server(options.build, path, precision, 1, *flags))


def sum_metric(server: Server, name: str) -> float:
    with server.connect() as connection:
        connection.request("GET", "/metrics")
        text = server.read(connection)[1].decode()
    return sum(map(float, re.findall(rf"^helmgemm_remote_{name}{{.*}} (\S+)$", text, re.MULTILINE)))


def byte_share(server: Server) -> float:
    return sum_metric(server, "tensor_bytes_total") / sum_metric(server, "tensor_f32_bytes_total")


class Suite:
    def __init__(self, options: argparse.Namespace, folder: Path, resnet: Path) -> None:
        self.options, self.folder, self.resnet, self.report = options, folder, resnet, Report()
        self.pictures = read_pictures(options, resnet) if options.parts != ["split"] else np.empty(0, np.float32)
        self.layers = cut_out_layers(resnet, self.pictures[:1], folder) if self.pictures.size else []

    def expect_far(self, server: Server, is_compressing: bool) -> None:
        self.report.require(sum_metric(server, "local_steps_total") == 0, "the CPU stood in for the peer")
        miss = "compression is off on a slow link" if is_compressing else "compression is on where it should not be"
        self.report.require(sum_metric(server, "compressing") == 2 * is_compressing, miss)

    def time_layer(self, layer: Layer, url: str) -> tuple[str, ...]:
        """A transfer's time is all that the step takes beyond its time on the CPU: coding and round trips too."""
        feed: Tensors = {"x": layer.input}
        with ExitStack() as stack:
            ways = [("f32", ""), ("f32", f"{url},compress=no"), ("int8", ""), ("int8", url)]
            servers = [stack.enter_context(serve(self.options, layer.path, *way)) for way in ways]
            exact, _, local, far = (server.infer([feed]) for server in servers)
            times = [1000 * min(server.time(feed, 0).compute_seconds for _ in range(5)) for server in servers]
            self.expect_far(servers[1], False)
            self.expect_far(servers[3], True)
            share = byte_share(servers[3])
        raw_ms, narrow_ms = times[1] - times[0], times[3] - times[2]
        self.report.require(narrow_ms <= MAX_TRANSFER_SHARE * raw_ms, f"{layer.label}: its transfers")
        errors = (f"{worst_relative_l2(exact, each):.4f}" for each in (local, far))
        return layer.label, f"{raw_ms:.1f}", f"{narrow_ms:.1f}", f"{narrow_ms / raw_ms:.3f}", f"{share:.3f}", *errors

    def check_link(self, near: Host) -> None:
        columns = ("layer", "raw f32, ms", "int8, ms", "ratio", "of the bytes", "error in int8, local", "remote")
        table = self.report.table("Transfers of ResNet-50's layers, both ways, at 100 Mbit/s", *columns)
        with closing(Host("far")) as far:
            near.link(far)
            for host, other, address in [(near, far, NEAR_ADDRESS), (far, near, FAR_ADDRESS)]:
                host.run(f"ip address add {address}/24 dev {other.name}")
                host.run(f"tc qdisc add dev {other.name} {SHAPER}")
            with lend(self.options, FAR_ADDRESS, *far.command()) as url:
                for layer in self.layers:
                    table.add(*self.time_layer(layer, url))

    def check_loopback(self, _: Host) -> None:
        columns = ("precision", "compressed", "of the bytes", "KL from f32, local", "remote")
        table = self.report.table(f"All of ResNet-50 on a peer on loopback, {PICTURES} pictures", *columns)
        feed: Tensors = {"pixel_values": self.pictures}
        with serve(self.options, self.resnet, "f32") as server:
            exact = first_output(server.infer([feed])[0])
        with lend(self.options, "127.0.0.1") as url:
            for precision in ("f32", "bf16", "int8"):
                with (
                    serve(self.options, self.resnet, precision) as local,
                    serve(self.options, self.resnet, precision, url) as far,
                ):
                    answers = (first_output(server.infer([feed])[0]) for server in (local, far))
                    errors = [f"{divergences(feed, exact, answer).mean():.2g}" for answer in answers]
                    self.expect_far(far, False)
                    is_compressing = "yes" if sum_metric(far, "compressing") else "no"
                    table.add(precision, is_compressing, f"{byte_share(far):.3f}", *errors)

    def explain(self, core: int, *flags: str) -> str:
        """Up to the end of what it measures; its predictions of other placements are not waited for."""
        flags = (*f"--device cpu --threads 1 --repeats {REPEATS}".split(), *flags)
        wrapper = ["env", f"XDG_STATE_HOME={self.folder}", "taskset", "-c", str(core), "stdbuf", "-oL"]
        command: list[str | Path] = [self.options.build / "helmgemm", "explain", self.folder / "square.onnx", *flags]
        with closing(Process("explain", [*wrapper, *command])) as near:
            assert near.process.stdout
            lines = (line.decode() for line in near.process.stdout)
            return "".join(takewhile(lambda line: not line.startswith("Under plan"), lines))

    def check_split(self, _: Host) -> None:
        """The two take turns, and so share the machine's moods."""
        near_core, far_core = sorted(os.sched_getaffinity(0))[:2]
        weights = np.random.default_rng(0).standard_normal((SIDE, SIDE), np.float32)
        write_model(self.folder / "square.onnx", "y = MatMul(x, w)", (SIDE, SIDE), w=weights)
        columns = ("one core, ms", "split, ms", "predicted, ms", "rows", "speed-up", "against the prediction")
        table = self.report.table(f"An f32 GEMM of {SIDE} cubed, on a local and a remote core", *columns)
        alone_ms, split_ms, misses = list[float](), list[float](), list[float]()
        with lend(self.options, "127.0.0.1", "taskset", "-c", str(far_core)) as url:
            for _round in range(self.options.rounds):
                alone = re.search(r"^gemm .* f32 +([\d.]+) ", self.explain(near_core), re.MULTILINE)
                text = self.explain(near_core, "--remote", url, "--place", "*=cpu+remote:0")
                split = re.search(r"^ *([\d.]+) +([\d.]+) +(cpu \d+, remote:0 \d+)", text, re.MULTILINE)
                if not alone or not split:
                    raise SystemExit(f"The GEMM was not split:\n{text}")
                alone_ms.append(float(alone[1]))
                split_ms.append(float(split[2]))
                misses.append(float(split[2]) / float(split[1]) - 1)
                table.add(
                    alone[1], split[2], split[1], split[3], f"{alone_ms[-1] / split_ms[-1]:.2f}x", f"{misses[-1]:+.1%}"
                )
        speedup, miss = min(alone_ms) / min(split_ms), statistics.median(misses)
        table.add(
            f"{min(alone_ms)}", f"{min(split_ms)}", "", "the best of each", f"{speedup:.2f}x", f"median {miss:+.1%}"
        )
        self.report.require(speedup >= MIN_SPEEDUP, "the split GEMM's speed-up")
        self.report.require(abs(miss) <= MAX_PREDICTION_MISS, "the split GEMM's prediction")


def main() -> int:
    checks = {"link": Suite.check_link, "loopback": Suite.check_loopback, "split": Suite.check_split}
    parser = suite_parser("remote", __doc__, list(checks))
    parser.add_argument("--rounds", type=positive, default=7, help="of the split GEMM")
    options = parser.parse_args()
    pull = [options.build / "helmgemm", "pull", "hf:microsoft/resnet-50"]
    resnet = Path(subprocess.run(pull, check=True, stdout=subprocess.PIPE, text=True).stdout.strip())
    with tempfile.TemporaryDirectory() as folder, closing(Host("near")) as near:
        suite = Suite(options, Path(folder), resnet if resnet.is_dir() else resnet.parent)
        near.enter()
        for part in options.parts:
            checks[part](suite, near)
    options.threads = 1
    print(f"{describe_machine(options)}\n\n{suite.report}")
    return verdict(suite.report)


if __name__ == "__main__":
    sys.exit(main())
