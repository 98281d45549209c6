"""Plans five models, and measures the plans' error and their joules on inputs that the searches never saw."""

import argparse
import csv
import json
import math
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path
from typing import Any

from energy import Call, completion_call, picture_call, speech_call
from engines import Server
from options import add_choices, cpu_has, describe_machine, positive, suite_parser, verdict
from report import Report, Table
from tokenizers import Tokenizer

MAX_SECONDS = 300
TEXT_TOKENS = 128
HEADLINE = ("resnet-50", "whisper-tiny", "smollm2")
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
        if file.suffix == ".csv":
            rows = csv.reader(file.read_text().splitlines())
            (folder / f"{file.stem}.txt").write_text("".join(f"{row[0]}\n" for row in rows if row))
        else:
            (folder / file.name).symlink_to(file.resolve())
    return folder


def run_plan(options: argparse.Namespace, model: str, out: Path, *more: str | Path) -> Book:
    command = [options.build / "helmgemm", "plan", model, "--device", "cpu", "--threads", str(options.threads)]
    command += ["--search-seconds", options.seconds, "--db", out.with_suffix(".db"), "--export", out, *more]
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
            precision = point["id"].split("-")[1]
            parts.append(label(x, y + 16 if precision == "int8" else y - 8, precision))
    head = '<svg xmlns="http://www.w3.org/2000/svg" width="480" height="280" font-family="sans-serif" font-size="11">'
    return "\n".join([head, *parts, "</svg>\n"])


def make_calls(name: str, unseen: list[Path], model_file: Path, count: int) -> list[Call]:
    if MODELS[name][1].startswith("text"):
        tokenizer = Tokenizer.from_file(str(model_file.with_name("tokenizer.json")))
        ids = tokenizer.encode(unseen[0].read_text()).ids
        starts = range(0, count * TEXT_TOKENS, TEXT_TOKENS)
        return [completion_call("model", ids[start : start + TEXT_TOKENS], TEXT_TOKENS) for start in starts]
    return [(picture_call if name == "resnet-50" else speech_call)("model", file) for file in unseen[:count]]


def serve_calls(options: argparse.Namespace, name: str, ledger: Path, calls: list[Call], table: Table) -> float:
    """One client sends each input under both budgets in turn. The first input only warms them up."""
    more = ["--db", str(ledger), "--budget", "balanced", "--drift-share", "0", "--gateway", "127.0.0.1"]
    with closing(Server(options.build, MODELS[name][0], "f32", options.threads, *more)) as server:
        with server.connect() as connection:
            for at, call in enumerate(calls):
                for budget in ("exact", "balanced")[:: 1 if at % 2 else -1]:
                    headers = {"Content-Type": call.content_type, "Helmgemm-Budget": budget}
                    headers["Helmgemm-Tenant"] = budget if at else "warming"
                    connection.request("POST", call.route, call.body, headers)
                    server.read(connection)
        server.process.terminate()
        server.process.wait()
    query = "SELECT avg(energy_uj) / 1e6, group_concat(DISTINCT plan), energy_source FROM requests"
    with closing(sqlite3.connect(ledger)) as rows:
        (exact, _, source), (balanced, plan, _) = (
            rows.execute(f"{query} WHERE settled AND tenant = ?", [budget]).fetchone()
            for budget in ("exact", "balanced")
        )
    table.add(name, f"{exact:.4g}", f"{balanced:.4g}", f"{exact / balanced:.2f}x", plan, source)
    return float(exact / balanced)


def judge_plans(name: str, book: Book, checked: Book, table: Table, report: Report) -> None:
    """A uniform plan counts as fitting by its mean, unless held-out samples have put its bound past the limit."""
    unseen = {plan["id"]: math.inf if plan["error"] is None else plan["error"] for plan in checked["plans"]}
    exact = {"id": "cpu-f32", "error": 0, "bound": 0, **book["exact"]}
    uniform = [exact, *(point for point in book["curve"] if not point["id"].startswith("mixed"))]
    for budget, limit in zip(BUDGETS, LIMITS[book["measure"]], strict=True):
        plan = chosen_plan(book, limit) or exact
        fitting = [point for point in uniform if point["error"] <= limit and (point["bound"] or 0) <= limit]
        rival = min(fitting, key=lambda point: float(point["joules"]))
        errors = (f"{error:.2g}" for error in (plan["error"], plan["bound"], unseen.get(plan["id"], 0)))
        savings = [f"{exact['joules'] / each['joules']:.2f}x" for each in (plan, rival)]
        table.add(name, budget, plan["id"], *errors, savings[0], f"{rival['id'].split('-')[1]}, {savings[1]}")
        report.require(unseen.get(plan["id"], 0) <= limit, f"{name}, {budget}: the error on unseen inputs")
        report.require(plan["joules"] <= rival["joules"], f"{name}, {budget}: a uniform plan is cheaper")


class Suite:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options, self.report, self.savings = options, Report(), list[float]()
        columns = ("plan", "held-out error", "bound", "unseen error", "predicted saving", "best uniform plan")
        self.plans = self.report.table("Plans", "model", "budget", *columns)
        self.times = self.report.table("Searches", "model", "seconds", "held-out samples")
        self.joules = self.report.table("Joules a request", "model", "exact", "balanced", "saving", "plan", "source")

    def try_model(self, name: str, folder: Path) -> None:
        options, (model, pattern) = self.options, MODELS[name]
        unseen = sorted(options.data.glob(pattern))
        samples: list[str | Path] = []
        if not pattern.startswith("text"):
            samples = ["--samples", link_files([file for at, file in enumerate(unseen) if at % 3], folder / "seen")]
            unseen = unseen[::3]
        model_file = Path(subprocess.check_output([options.build / "helmgemm", "pull", model], text=True).strip())
        start = time.monotonic()
        book = checked = run_plan(options, model, folder / "found.json", *samples)
        seconds = time.monotonic() - start
        self.times.add(name, f"{seconds:.0f}", str(max((plan["held_out"] for plan in book["plans"]), default=0)))
        self.report.require(seconds <= MAX_SECONDS, f"{name}: the time to plan")
        if options.pictures:
            (options.pictures / f"curve-{name}.svg").write_text(draw_curve(name, book))
        if "errors" in options.parts:
            if book["plans"]:
                more = ["--import", folder / "found.json", "--samples", link_files(unseen, folder / "unseen")]
                checked = run_plan(options, model, folder / "checked.json", *map(str, more))
            judge_plans(name, book, checked, self.plans, self.report)
        if "joules" in options.parts and name in HEADLINE:
            calls = make_calls(name, unseen, model_file, options.requests + 1)
            self.savings.append(serve_calls(options, name, folder / "found.db", calls, self.joules))

    def judge_savings(self) -> None:
        if len(self.savings) == len(HEADLINE):
            mean = statistics.geometric_mean(self.savings)
            wanted = 2.3 if cpu_has("avx512_vnni") else 1.5
            self.joules.add("geometric mean", "", "", f"{mean:.2f}x", "", "")
            self.report.require(mean >= wanted, f"balanced saves less than {wanted}x")


def main() -> int:
    parser = suite_parser("plans", __doc__, ["errors", "joules"])
    add_choices(parser, "--models", list(MODELS))
    parser.add_argument("--seconds", default="200", help="each search's --search-seconds")
    parser.add_argument("--requests", type=positive, default=8, help="under each budget, for the joules")
    parser.add_argument("--pictures", type=Path, help="a folder for each model's curve, as SVG")
    suite = Suite(parser.parse_args())
    for name in suite.options.models:
        with tempfile.TemporaryDirectory() as folder:
            suite.try_model(name, Path(folder))
    suite.judge_savings()
    print(f"{describe_machine(suite.options)}\n\n{suite.report}")
    return verdict(suite.report)


if __name__ == "__main__":
    sys.exit(main())
