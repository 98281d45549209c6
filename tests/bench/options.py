"""The command line that the suites share, and how each one ends."""

import argparse
import os
import re
from pathlib import Path

from report import Report


def comma_list(text: str) -> list[str]:
    return text.split(",")


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("it takes at least 1")
    return int(text)


def folder(text: str) -> Path:
    if not Path(text).is_dir():
        raise argparse.ArgumentTypeError(f"{text} is not a folder")
    return Path(text)


def add_choices(parser: argparse.ArgumentParser, flag: str, choices: list[str]) -> None:
    def some(text: str) -> list[str]:
        if not set(comma_list(text)) <= set(choices):
            raise argparse.ArgumentTypeError(f"it takes some of {','.join(choices)}")
        return comma_list(text)

    parser.add_argument(flag, type=some, default=choices, help=f"some of {','.join(choices)}")


def suite_parser(suite: str, description: str | None, parts: list[str]) -> argparse.ArgumentParser:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    parser = argparse.ArgumentParser(f"scripts/acceptance {suite}", description=description)
    parser.add_argument("data", type=folder, help="a folder with images/, speech/ and text/")
    add_choices(parser, "--parts", parts)
    parser.add_argument("--threads", type=positive, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--build", type=Path, default=Path(__file__).parents[2] / "build")
    parser.add_argument("--work", type=Path, default=cache / "helmgemm-bench", help="where models are kept")
    return parser


def cpu_has(feature: str) -> bool:
    return feature in Path("/proc/cpuinfo").read_text()


def describe_machine(options: argparse.Namespace, *peers: str) -> str:
    names = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return ", ".join([*names[:1], f"{options.threads} threads", *peers])


def verdict(report: Report) -> int:
    print("".join(f"\nMISSED: {miss}" for miss in report.misses) or "\nEvery target that was measured is met.")
    return bool(report.misses)
