"""Measures helmgemm beside its peers, prints Markdown tables, and fails if a target is missed."""

import argparse
import os
import re
import subprocess
import sys
from contextlib import ExitStack
from importlib.metadata import version
from pathlib import Path

from catalog import MODELS, Model
from report import Report
from trial import Trial

PARTS = ["accuracy", "speed", "gemm"]


def comma_list(text: str) -> list[str]:
    return text.split(",")


def parse_options() -> argparse.Namespace:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    names = ", ".join(f"{model.name}:{model.cases[0]}" for model in MODELS)
    parser = argparse.ArgumentParser("scripts/acceptance", description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with images/, speech/ and text/")
    parser.add_argument("only", nargs="*", help=f"models, each with or without a case of any size: {names}")
    parser.add_argument("--parts", type=comma_list, default=PARTS, help=f"some of {','.join(PARTS)}; speed has memory")
    parser.add_argument("--precisions", type=comma_list, default=["f32", "bf16", "int8", "w8"])
    parser.add_argument(
        "--peers",
        choices=("one", "ort", "all"),
        default="all",
        help="ONNX Runtime at its defaults; at its best in f32; or also its int8, and OpenVINO",
    )
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=5, help="turns for each engine in each timed case")
    parser.add_argument("--samples", type=int, help="photos, recordings or sentences for each model's accuracy")
    parser.add_argument("--build", type=Path, default=Path(__file__).parents[2] / "build")
    parser.add_argument("--work", type=Path, default=cache / "helmgemm-bench", help="where models are kept")
    options = parser.parse_intermixed_args()
    options.server = options.build / "helmgemm"
    if not options.data.is_dir():
        parser.error(f"{options.data} is not a folder")
    if not set(options.parts) <= set(PARTS):
        parser.error(f"--parts takes some of {','.join(PARTS)}")
    if min(options.threads, options.rounds) < 1:
        parser.error("--threads and --rounds take at least 1")
    return options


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


def describe_machine(options: argparse.Namespace) -> str:
    names = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    peers = ("onnxruntime", "openvino") if options.peers == "all" else ("onnxruntime",)
    return ", ".join([*names[:1], f"{options.threads} threads", *(f"{peer} {version(peer)}" for peer in peers)])


def time_gemms(options: argparse.Namespace, report: Report) -> None:
    command = [options.build / "tests/bench/gemm/bench_gemm", str(options.threads)]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    print(f"### Large GEMMs\n\n```\n{result.stdout}```")
    report.require(result.returncode == 0, result.stderr.strip())


def main() -> int:
    options, report = parse_options(), Report()
    chosen = choose_cases(options.only) if options.parts != ["gemm"] else {}
    for model, cases in chosen.items():
        print(f"Measuring {model.name}", file=sys.stderr)
        with ExitStack() as processes:
            trial = Trial(model, options, report, processes)
            trial.run(cases if "speed" in options.parts else [], "accuracy" in options.parts)
    print(f"{describe_machine(options)}\n\n{report}")
    if "gemm" in options.parts and not options.only:
        time_gemms(options, report)
    print("".join(f"\nMISSED: {miss}" for miss in report.misses) or "\nEvery target that was measured is met.")
    return bool(report.misses)


if __name__ == "__main__":
    sys.exit(main())
