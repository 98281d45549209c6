"""Times each accuracy budget beside the fastest of ONNX Runtime and OpenVINO, and fails if a target is missed."""

import argparse
import statistics
import sys
import tempfile
from contextlib import ExitStack
from importlib.metadata import version
from pathlib import Path

from catalog import CONTESTED
from contest import BUDGETS, Contest, Match
from growth import measure_growth
from options import add_choices, comma_list, describe_machine, positive, suite_parser, verdict
from report import Report

TARGETS = {"exact": 1.15, "balanced": 1.15, "economy": 1.0}
LEAST_EXACT_RATIO, MAX_EXACT_ERROR = 0.95, 1e-4
COLOURS = {"exact": "steelblue", "balanced": "darkorange", "economy": "seagreen"}


def mean_ratio(matches: list[Match], budget: str) -> float:
    return statistics.geometric_mean(match.ratio for match in matches if match.budget == budget)


def draw_chart(matches: list[Match]) -> str:
    """A bar for each ratio, from the line at 1, so that a loss points left."""
    cases, budgets = list(dict.fromkeys(m.case for m in matches)), list(dict.fromkeys(m.budget for m in matches))
    low, high = min(0.75, *(m.ratio for m in matches)) - 0.1, max(1.5, *(m.ratio for m in matches)) + 0.15
    pitch = 12 * len(budgets) + 10
    bottom = 50 + pitch * len(cases)

    def across(ratio: float) -> float:
        return 110 + 510 * (ratio - low) / (high - low)

    parts = [f'<rect width="640" height="{bottom + 10}" fill="white"/>']
    parts.append('<text x="10" y="18" font-size="13">Speed over the fastest peer that each budget is held to</text>')
    for at, budget in enumerate(budgets):
        legend = f"&#9632; {budget}: {mean_ratio(matches, budget):.2f}x"
        parts.append(f'<text x="{110 + 140 * at}" y="38" fill="{COLOURS[budget]}">{legend}</text>')
    parts += [f'<text x="10" y="{50 + pitch * at + pitch / 2:.0f}">{case}</text>' for at, case in enumerate(cases)]
    for match in matches:
        y = 50 + pitch * cases.index(match.case) + 12 * budgets.index(match.budget)
        left, right = sorted((across(1), across(match.ratio)))
        parts.append(f'<path d="M{left:.0f} {y + 5}H{right:.0f}" stroke="{COLOURS[match.budget]}" stroke-width="10"/>')
        parts.append(f'<text x="{right + 4:.0f}" y="{y + 9}" font-size="10">{match.ratio:.2f}</text>')
    parts.append(f'<path d="M{across(1):.0f} 46V{bottom}" stroke="black"/>')
    size = f'width="640" height="{bottom + 10}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="11">'
    return "\n".join([head, *parts, "</svg>\n"])


def report_speed(matches: list[Match], report: Report) -> None:
    table = report.table("Speed", "case", "budget", "ms", "error", "peer", "its ms", "its error", "ratio", "by round")
    for m in matches:
        sides = [
            (f"{min(side.seconds) * 1e3:.4g}", f"{side.error:.2g}" if side.error and m.budget != "exact" else "")
            for side in (m.ours, m.peer)
        ]
        spread = f"{min(m.rounds):.2f} to {max(m.rounds):.2f}"
        table.add(m.case, m.budget, *sides[0], m.peer.name, *sides[1], f"{m.ratio:.2f}", spread)
        report.require(m.budget != "exact" or m.ratio >= LEAST_EXACT_RATIO, f"{m.case}: exact is {m.ratio:.2f}x")
    for budget in dict.fromkeys(match.budget for match in matches):
        mean = mean_ratio(matches, budget)
        rounds = zip(*(match.rounds for match in matches if match.budget == budget), strict=True)
        means = [statistics.geometric_mean(ratios) for ratios in rounds]
        table.add("geometric mean", budget, *[""] * 5, f"{mean:.2f}", f"{min(means):.2f} to {max(means):.2f}")
        report.require(mean >= TARGETS[budget], f"{budget} is {mean:.2f}x the peers' speed, under {TARGETS[budget]}x")


def run_contests(options: argparse.Namespace, plans: Path, report: Report) -> list[Match]:
    errors, matches = report.table("Errors on unseen inputs", "model", "measure", "engine", "error"), []
    for model in (model for model in CONTESTED if model.name in options.models):
        print(f"Measuring {model.name}", file=sys.stderr)
        with ExitStack() as processes:
            contest = Contest(model, options, plans, processes)
            for engine, error in contest.errors.items():
                errors.add(model.name, model.measure.name, engine.name, f"{error:.2g}")
            for budget, server in contest.ours.items():
                limit = model.measure.budgets.get(budget, MAX_EXACT_ERROR)
                report.require(contest.errors[server] <= limit, f"{model.name}, {budget}: the error is past the budget")
            matches += [match for batch in options.batches for match in contest.race(int(batch))]
    return matches


def main() -> int:
    parser = suite_parser("peers", __doc__, ["speed", "growth"])
    add_choices(parser, "--models", [model.name for model in CONTESTED])
    add_choices(parser, "--budgets", list(BUDGETS))
    parser.add_argument("--batches", type=comma_list, default=["1", "16"])
    parser.add_argument("--rounds", type=positive, default=5, help="turns for each engine in each case")
    parser.add_argument("--seconds", default="60", help="each search's --search-seconds")
    parser.add_argument("--plans", type=Path, help="a folder that keeps the searches' plans for the next run")
    parser.add_argument("--chart", type=Path, help="an SVG file to write")
    options, report = parser.parse_args(), Report()
    if "speed" in options.parts:
        with tempfile.TemporaryDirectory() as folder:
            matches = run_contests(options, options.plans or Path(folder), report)
        report_speed(matches, report)
        if options.chart:
            options.chart.write_text(draw_chart(matches))
    if "growth" in options.parts:
        measure_growth(options, report)
    print(f"{describe_machine(options, *(f'{p} {version(p)}' for p in ('onnxruntime', 'openvino')))}\n\n{report}")
    return verdict(report)


if __name__ == "__main__":
    sys.exit(main())
