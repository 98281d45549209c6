"""Plans five models, measures each plan on inputs that its search never saw, and draws energy against error."""

import argparse
import json
import math
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from options import add_choices, describe_machine, suite_parser, verdict
from report import Report

MAX_SECONDS = 300
LIMITS = {"kl": (0.002, 0.01, 0.05), "cosine": (0.0002, 0.002, 0.01), "l2": (0.01, 0.05, 0.15)}
MEASURES = {"kl": "mean KL", "cosine": "mean 1 - cosine", "l2": "relative L2"}
BUDGETS = ("high", "balanced", "economy")
# A text model is planned on the samples that helmgemm brings, so all of its data is unseen.
MODELS = {
    "minilm": ("hf:sentence-transformers/all-MiniLM-L6-v2", "text/*.csv"),
    "resnet-50": ("hf:microsoft/resnet-50", "images/*"),
    "whisper-tiny": ("hf:openai/whisper-tiny", "speech/*.[fw]*"),
    "smollm2": ("hf:HuggingFaceTB/SmolLM2-135M-Instruct", "text/*.txt"),
    "gpt2": ("hf:openai-community/gpt2", "text/*.txt"),
}
Book = dict[str, Any]


def link_files(files: list[Path], folder: Path) -> Path:
    folder.mkdir()
    for file in files:
        (folder / file.name).symlink_to(file.resolve())
    return folder


def run_plan(options: argparse.Namespace, model: str, out: Path, *more: str | Path) -> Book:
    command = [options.build / "helmgemm", "plan", model, "--device", "cpu", "--threads", str(options.threads)]
    command += ["--search-seconds", options.seconds, "--db", out.with_name("ledger.db"), "--export", out, *more]
    subprocess.run(command, check=True, stdout=sys.stderr)
    book: Book = json.loads(out.read_text())
    return book


def chosen_plan(book: Book, limit: float) -> Book | None:
    inside = [plan for plan in book["plans"] if plan["bound"] is not None and plan["bound"] <= limit]
    return min(inside, key=lambda plan: float(plan["joules"]), default=None)


def draw_curve(name: str, book: Book) -> str:
    """Error on a log scale, from a hundredth of the least budget to ten times the widest."""
    limits, chosen = LIMITS[book["measure"]], {plan["id"] for plan in book["plans"]}
    low, high = math.log10(limits[0] / 100), math.log10(limits[-1] * 10)

    def across(error: float) -> float:
        return 50 + 400 * min(max((math.log10(max(error, 1e-30)) - low) / (high - low), 0), 1)

    def label(x: float, y: float, words: str, anchor: str = "middle") -> str:
        return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{words}</text>'

    parts = ['<rect width="480" height="280" fill="white"/>', '<path d="M50 40V240H450" fill="none" stroke="black"/>']
    parts += [
        label(250, 16, f"{name}: predicted joules, as a share of f32's"),
        label(250, 274, MEASURES[book["measure"]]),
    ]
    parts += [label(44, 244 - 2 * share, f"{share}%", "end") for share in range(0, 101, 25)]
    parts += [label(across(10**power), 256, f"1e{power}") for power in range(math.ceil(low), math.floor(high) + 1)]
    for budget, limit in zip(BUDGETS, limits, strict=True):
        parts += [f'<path d="M{across(limit):.0f} 40V240" stroke="silver"/>', label(across(limit), 35, budget)]
    for point in book["curve"]:
        x, y = across(point["error"]), 240 - 200 * min(point["joules"] / book["exact"]["joules"], 1)
        size, colour = (5, "darkorange") if point["id"] in chosen else (3, "steelblue")
        parts.append(f'<circle cx="{x:.0f}" cy="{y:.0f}" r="{size}" fill="{colour}"/>')
        if not point["id"].startswith("mixed"):
            parts.append(label(x, y - 8, point["id"].split("-")[1]))
    head = '<svg xmlns="http://www.w3.org/2000/svg" width="480" height="280" font-family="sans-serif" font-size="11">'
    return "\n".join([head, *parts, "</svg>\n"])


def plan_model(options: argparse.Namespace, name: str, folder: Path) -> tuple[Book, Book, float]:
    """Gives the book, the same plans as measured on the unseen inputs, and the seconds that the search took."""
    model, pattern = MODELS[name]
    unseen = sorted(options.data.glob(pattern))
    samples: list[str | Path] = []
    if not pattern.startswith("text"):
        samples = ["--samples", link_files([file for at, file in enumerate(unseen) if at % 3], folder / "seen")]
        unseen = unseen[::3]
    subprocess.run([options.build / "helmgemm", "pull", model], check=True, stdout=sys.stderr)
    start = time.monotonic()
    book = run_plan(options, model, folder / "found.json", *samples)
    seconds = time.monotonic() - start
    more: list[str | Path] = ["--import", folder / "found.json", "--samples", link_files(unseen, folder / "unseen")]
    return book, run_plan(options, model, folder / "checked.json", *more) if book["plans"] else book, seconds


def main() -> int:
    parser = suite_parser("plans", __doc__, ["search"])
    add_choices(parser, "--models", list(MODELS))
    parser.add_argument("--seconds", default="200", help="each search's --search-seconds")
    parser.add_argument("--pictures", type=Path, help="a folder for each model's curve, as SVG")
    options, report = parser.parse_args(), Report()
    plans = report.table("Plans", "model", "budget", "held-out error", "bound", "unseen error", "predicted saving")
    times = report.table("Searches", "model", "seconds", "held-out samples")
    for name in options.models:
        with tempfile.TemporaryDirectory() as folder:
            book, checked, seconds = plan_model(options, name, Path(folder))
        times.add(name, f"{seconds:.0f}", str(max((plan["held_out"] for plan in book["plans"]), default=0)))
        report.require(seconds <= MAX_SECONDS, f"{name}: the time to plan")
        unseen = {plan["id"]: math.inf if plan["error"] is None else plan["error"] for plan in checked["plans"]}
        for budget, limit in zip(BUDGETS, LIMITS[book["measure"]], strict=True):
            if not (plan := chosen_plan(book, limit)):
                plans.add(name, budget, "stays exact", "", "", "")
                continue
            errors = (f"{error:.2g}" for error in (plan["error"], plan["bound"], unseen[plan["id"]]))
            plans.add(name, budget, *errors, f"{book['exact']['joules'] / plan['joules']:.2f}x")
            report.require(unseen[plan["id"]] <= limit, f"{name}, {budget}: the error on unseen inputs")
        if options.pictures:
            (options.pictures / f"curve-{name}.svg").write_text(draw_curve(name, book))
    print(f"{describe_machine(options)}\n\n{report}")
    return verdict(report)


if __name__ == "__main__":
    sys.exit(main())
