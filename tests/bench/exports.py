"""Runs real models, as each exporter and optimiser writes them, through the server and through ONNX Runtime."""

import argparse
import sys
from contextlib import ExitStack, closing
from fnmatch import fnmatch

from engines import Engine, Peer, Server, compute_seconds, take_turns
from errors import first_output, worst_relative_l2
from exports_catalog import MODELS, Catalog, Export
from exports_inputs import Requests
from options import describe_machine, suite_parser, verdict
from report import Report

MOST_RELATIVE_L2 = 1e-3


def compare(options: argparse.Namespace, export: Export) -> tuple[float, list[float]]:
    """The error, and the best times of helmgemm and of the peer, which take turns."""
    with ExitStack() as stack:
        engines: list[Engine] = [
            stack.enter_context(closing(Server(options.build, export.path, "f32", options.threads))),
            stack.enter_context(closing(Peer("ONNX Runtime", "f32", export.peer_path or export.path, options.threads))),
        ]
        actual, expected = (engine.infer(export.feeds) for engine in engines)
        if not all(first_output(outputs).std() > 0 for outputs in expected):
            raise SystemExit("the peer's answer is all one number, so agreeing would show nothing")
        turns = compute_seconds(take_turns(engines, export.feeds[0], options.rounds, options.seconds))
    return worst_relative_l2(expected, actual), [min(seconds) for seconds in turns.values() if seconds]


def main() -> int:
    parser = suite_parser("exports", __doc__, list(MODELS))
    parser.add_argument("--files", default="*", help="a shell pattern for the table's second column")
    parser.add_argument("--rounds", type=int, default=3, help="turns that each engine is timed for; 0 for none")
    parser.add_argument("--seconds", type=float, default=0.3, help="of each turn")
    options = parser.parse_args()
    catalog, report = Catalog(options.work / "exports", Requests(options.data)), Report()
    title = f"Exports: {describe_machine(options)}"
    table = report.table(title, "model", "file", "relative L2", "helmgemm, ms", "ONNX Runtime, ms", "speed-up")
    for model in options.parts:
        for export in MODELS[model](catalog):
            if not fnmatch(export.way, options.files):
                continue
            try:
                error, times = compare(options, export)
            except SystemExit as refusal:
                report.require(False, f"{model} {export.way}: {refusal}")
                continue
            timings = [*(f"{1e3 * time:.1f}" for time in times), f"{times[1] / times[0]:.2f}x"] if times else [""] * 3
            table.add(model, export.way, f"{error:.1e}", *timings)
            print(*table.rows[-1], file=sys.stderr)
            report.require(error < MOST_RELATIVE_L2, f"{model} {export.way}: relative L2 {error:.1e}")
    print(report)
    return verdict(report)


if __name__ == "__main__":
    sys.exit(main())
