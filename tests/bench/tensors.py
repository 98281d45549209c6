"""Measures each precision's error, time and memory beside ONNX Runtime in f32, and fails if a target is missed."""

import argparse
import re
import subprocess
import sys
from contextlib import ExitStack
from importlib.metadata import version

from catalog import MODELS, Model
from options import comma_list, describe_machine, positive, suite_parser, verdict
from report import Report
from trial import TensorReport, Trial

PARTS = ["accuracy", "speed", "gemm"]


def parse_options() -> argparse.Namespace:
    names = ", ".join(f"{model.name}:{model.cases[0]}" for model in MODELS)
    parser = suite_parser("tensors", __doc__, PARTS)
    parser.add_argument("only", nargs="*", help=f"models, each with or without a case of any size: {names}")
    parser.add_argument("--precisions", type=comma_list, default=["f32", "bf16", "int8", "w8"])
    parser.add_argument(
        "--peers", choices=("one", "all"), default="all", help="ONNX Runtime at its defaults, or its best"
    )
    parser.add_argument("--rounds", type=positive, default=5, help="turns for each engine in each timed case")
    parser.add_argument("--samples", type=int, help="photos, recordings or sentences for each model's accuracy")
    return parser.parse_intermixed_args()


def choose_cases(words: list[str]) -> dict[Model, list[str]]:
    chosen: dict[Model, list[str]] = {}
    for word in words or [model.name for model in MODELS]:
        name, _, case = word.partition(":")
        model = next((model for model in MODELS if model.name == name), None)
        if not model:
            raise SystemExit(f"no model {name}; there are {', '.join(model.name for model in MODELS)}")
        if case and not re.fullmatch(re.sub(r"\d+", r"\\d+", re.escape(model.cases[0])), case):
            raise SystemExit(f"a case of {name} looks like {name}:{model.cases[0]}")
        chosen.setdefault(model, []).extend([case] if case else model.cases)
    return chosen


def time_gemms(options: argparse.Namespace, report: Report) -> None:
    command = [options.build / "tests/bench/gemm/bench_gemm", str(options.threads)]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    print(f"### Large GEMMs\n\n```\n{result.stdout}```")
    report.require(result.returncode == 0, result.stderr.strip())


def main() -> int:
    options, report = parse_options(), TensorReport()
    chosen = choose_cases(options.only) if options.parts != ["gemm"] else {}
    for model, cases in chosen.items():
        print(f"Measuring {model.name}", file=sys.stderr)
        with ExitStack() as processes:
            trial = Trial(model, options, report, processes)
            trial.run(cases if "speed" in options.parts else [], "accuracy" in options.parts)
    print(describe_machine(options, f"onnxruntime {version('onnxruntime')}"), report, sep="\n\n")
    if "gemm" in options.parts and not options.only:
        time_gemms(options, report)
    return verdict(report)


if __name__ == "__main__":
    sys.exit(main())
