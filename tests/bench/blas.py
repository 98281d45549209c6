"""Times 2048-cubed GEMMs through the BLAS drop-in beside OpenBLAS, and runs the reference BLAS's GEMM tests on it."""

import argparse
import math
import os
import re
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from options import add_choices, describe_machine, positive, verdict
from report import Report

ROOT = Path(__file__).parents[2]
FLAGS = set(Path("/proc/cpuinfo").read_text().split())
KERNELS = {"Haswell": "avx2", "Zen": "avx2", "SkylakeX": "avx512vl", "Cooperlake": "avx512_bf16"}
HAS_SHORT_PRODUCTS = bool(FLAGS & {"avx512_vnni", "avx_vnni", "avx512_bf16"})
# The most time beside OpenBLAS's, and the most error.
TARGETS = {
    "sgemm": {"exact": (1.1, 2e-6), "balanced": (0.6 if HAS_SHORT_PRODUCTS else math.inf, 0.05)},
    "dgemm": {"exact": (math.inf, 1e-14)},
}
SPIN_SECONDS = 0.1  # OpenBLAS's threads spin for a while after a call, which would slow the next engine
WARM_CALLS = 3
SIZE = 2048  # the only one that has a target for its time


@dataclass
class Engine:
    name: str
    process: subprocess.Popen[str]
    calls: int = 0
    error: float = 0

    def call(self, operands: str) -> float:
        assert self.process.stdin and self.process.stdout
        print(operands, file=self.process.stdin, flush=True)
        seconds, error = map(float, self.process.stdout.readline().split())
        self.calls += 1
        self.error = self.error if error <= self.error else error
        return seconds

    def turn(self, operands: str, count: int = 2) -> float:
        """The last of some calls, so that its threads are awake."""
        seconds = [self.call(operands) for _ in range(count)][-1]
        time.sleep(SPIN_SECONDS)
        return seconds


@contextmanager
def engine(name: str, library: str | Path, options: argparse.Namespace, **settings: str) -> Iterator[Engine]:
    command = [sys.executable, "-B", str(Path(__file__).with_name("blas_process.py")), str(library)]
    command += [options.routine, str(options.size)]
    environment = os.environ | {"OPENBLAS_NUM_THREADS": str(options.threads)} | settings
    with subprocess.Popen(
        command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as process:
        yield Engine(name, process)


@contextmanager
def server(folder: Path, options: argparse.Namespace) -> Iterator[None]:
    command = [str(options.build / "helmgemm"), "serve", "--gemm-socket", str(folder / "gemm.sock"), "--device", "cpu"]
    command += ["--listen", "127.0.0.1:0", "--db", str(folder / "ledger.db"), "--threads", str(options.threads)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert process.stderr and any("listening on http" in line for line in process.stderr)
            yield
        finally:
            process.terminate()


def best_peer(report: Report, stack: ExitStack, options: argparse.Namespace) -> Engine:
    """Debian's OpenBLAS on each kernel that the CPU can run, and the newer one in NumPy's wheel."""
    peers = [engine("NumPy's OpenBLAS", "numpy", options), engine("Debian's OpenBLAS", "libopenblas.so.0", options)]
    for kernel in (kernel for kernel, flag in KERNELS.items() if flag in FLAGS):
        peers.append(engine(f"Debian's OpenBLAS, {kernel}", "libopenblas.so.0", options, OPENBLAS_CORETYPE=kernel))
    started = [stack.enter_context(peer) for peer in peers]
    trials = [[peer.turn("repeated") for peer in started] for _ in range(2)]
    seconds = [min(column) for column in zip(*trials, strict=True)]
    table = report.table(f"The peer's settings for {options.routine}", "peer", "best ms")
    for peer, best in zip(started, seconds, strict=True):
        table.add(peer.name, f"{best * 1e3:.1f}")
    return started[seconds.index(min(seconds))]


def compare(report: Report, peer: Engine, ours: list[Engine], options: argparse.Namespace) -> None:
    table = report.table(f"{options.routine}, {options.size} cubed", "operands", "engine", "ms", "ratio", "error")
    for operands in "fresh", "repeated":
        for each in ours:
            each.turn(operands, WARM_CALLS)
        rounds = [[each.turn(operands) for each in [peer, *ours]] for _ in range(options.rounds)]
        peers, *columns = zip(*rounds, strict=True)
        table.add(operands, peer.name, f"{statistics.median(peers) * 1e3:.1f}", "", f"{peer.error:.1e}")
        for each, seconds in zip(ours, columns, strict=True):
            ratios = [own / other for own, other in zip(seconds, peers, strict=True)]
            ratio, spread = statistics.median(ratios), 1.25 * statistics.stdev(ratios) / len(ratios) ** 0.5
            cells = f"{statistics.median(seconds) * 1e3:.1f}", f"{ratio:.2f} ± {spread:.2f}", f"{each.error:.1e}"
            table.add(operands, f"helmgemm {each.name}", *cells)
            most_ratio, most_error = TARGETS[options.routine][each.name]
            is_fast = ratio <= most_ratio or options.size != SIZE
            report.require(is_fast, f"{each.name}, {operands}: {ratio:.2f} times OpenBLAS's time")
            report.require(each.error <= most_error, f"{each.name}, {operands}: an error of {each.error:.2g}")


def measure_speed(report: Report, options: argparse.Namespace) -> None:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        peer = best_peer(report, stack, options)
        stack.enter_context(server(folder, options))
        settings = {"HELMGEMM_SERVER": f"unix:{folder}/gemm.sock", "HELMGEMM_BLAS_THRESHOLD": "0"}
        library = options.build / "libhelmgemm-blas.so"
        ours = [
            stack.enter_context(engine(name, library, options, HELMGEMM_BUDGET=name, **settings))
            for name in TARGETS[options.routine]
        ]
        compare(report, peer, ours, options)
        with closing(sqlite3.connect(folder / "ledger.db")) as ledger:
            plans = dict(ledger.execute("SELECT plan, count(*) FROM requests WHERE status = 200 GROUP BY plan"))
        print("Calls in the ledger, by plan:", plans)
        report.require(sum(plans.values()) == sum(each.calls for each in ours), "some calls did not reach the server")


def run_reference_tests(report: Report, options: argparse.Namespace) -> None:
    command = [ROOT / "tests/clients/reference-blas", options.build]
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
    table = report.table("The reference BLAS's GEMM tests", "program", "calls passed, each with its row")
    for program, calls in re.findall(r"(\w+): (\d+) calls passed", done.stdout):
        table.add(program, calls)
    report.require(done.returncode == 0, "the reference BLAS's tests failed")


def main() -> int:
    parser = argparse.ArgumentParser("scripts/acceptance blas", description=__doc__)
    parser.add_argument("data", nargs="?", help="not used")
    add_choices(parser, "--parts", [*TARGETS, "reference"])
    parser.add_argument("--threads", type=positive, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--build", type=Path, default=ROOT / "build")
    parser.add_argument("--size", type=int, choices=[2**n for n in range(6, 14)], default=SIZE)
    parser.add_argument("--rounds", type=int, choices=range(2, 1000), metavar="N", default=15)
    options = parser.parse_args()
    report = Report()
    print(describe_machine(options))
    for part in options.parts:
        options.routine = part
        (measure_speed if part in TARGETS else run_reference_tests)(report, options)
    print(report)
    return verdict(report)


if __name__ == "__main__":
    sys.exit(main())
