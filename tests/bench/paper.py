"""The HelmGemm paper's experiment: speech, language and DNN tenants together, with the policy on and all in f32."""

import argparse
import sqlite3
import statistics
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

from energy import Call, completion_call, picture_call, speech_call
from engines import Server
from options import describe_machine, positive, suite_parser, verdict
from plans import MODELS, link_files
from report import Report

BUDGETS = ("exact", "balanced")
TEXT_TOKENS = 32
MARGIN_SECONDS = 2


@dataclass
class Tenant:
    name: str
    period_seconds: float
    calls: list[Call]
    sent: Counter[str] = field(default_factory=Counter)  # by budget; a repeated prompt would come from the cache

    def send(self, server: Server, budget: str, seconds: float) -> None:
        """The same requests at the same times under either budget, so both do the same work in the same time."""
        start = time.monotonic()
        with server.connect() as connection:
            for at in range(round(seconds / self.period_seconds)):
                time.sleep(max(start + at * self.period_seconds - time.monotonic(), 0))
                call = self.calls[self.sent[budget] % len(self.calls)]
                self.sent[budget] += 1
                headers = {"Content-Type": call.content_type, "Helmgemm-Budget": budget, "Helmgemm-Tenant": self.name}
                connection.request("POST", call.route, call.body, headers)
                server.read(connection)


def plan_model(options: argparse.Namespace, name: str, ledger: Path) -> list[Path]:
    """Returns the files that its search did not see. Plans that an earlier run stored are kept."""
    files = sorted(options.data.glob(MODELS[name][1]))
    command = [options.build / "helmgemm", "plan", MODELS[name][0], "--budget", "balanced", "--db", ledger]
    command += ["--device", "cpu", "--threads", str(options.threads)]
    with TemporaryDirectory() as folder:
        if name != "smollm2":
            command += ["--samples", link_files(files[1::3] + files[2::3], Path(folder, "samples"))]
        subprocess.run(command, check=True, stdout=sys.stderr)
    return files[::3]


def make_tenants(options: argparse.Namespace, ledger: Path) -> list[Tenant]:
    clips, texts, pictures = (plan_model(options, name, ledger) for name in ("whisper-tiny", "smollm2", "resnet-50"))
    words = texts[0].read_text().split()
    prompts = [" ".join(words[start : start + 50]) for start in range(0, 5000, 50)]
    completions = [completion_call("smollm2", prompt, TEXT_TOKENS) for prompt in prompts]
    return [
        Tenant("speech", 3, [speech_call("model", clip) for clip in clips]),
        Tenant("language", 3, completions),
        Tenant("dnn", 0.25, [picture_call("resnet-50", picture) for picture in pictures]),
    ]


def run_round(server: Server, tenants: list[Tenant], budget: str, seconds: float) -> tuple[int, int]:
    """Returns its span in the ledger's time, with a margin in which the last requests end."""
    start = time.time()
    time.sleep(MARGIN_SECONDS / 2)
    with ThreadPoolExecutor(len(tenants)) as clients:
        list(clients.map(lambda tenant: tenant.send(server, budget, seconds), tenants))
    end = start + seconds + MARGIN_SECONDS
    if time.time() > end:
        raise SystemExit("This machine cannot keep up with the load: raise --slowdown.")
    time.sleep(end - time.time())
    return round(start * 1e6), round(end * 1e6)


def read_joules(ledger: sqlite3.Connection, span: tuple[int, int]) -> dict[str, float]:
    """Idle energy is spread evenly over a window; the rest is counted where its window ends."""
    overlap = "max(min(started_us + duration_us, ?2) - max(started_us, ?1), 0)"
    ends_inside = "(started_us + duration_us BETWEEN ?1 AND ?2)"
    query = f"SELECT sum(server_uj * {ends_inside}), sum(1.0 * idle_uj * {overlap} / duration_us) FROM balance"
    microjoules = dict(zip(("server", "idle"), ledger.execute(query, span).fetchone(), strict=True))
    query = "SELECT tenant, sum(energy_uj) FROM requests WHERE started_us BETWEEN ? AND ? GROUP BY 1"
    microjoules |= dict(ledger.execute(query, span).fetchall())
    return {part: amount / 1e6 for part, amount in (microjoules | {"total": sum(microjoules.values())}).items()}


def write_report(ledger: sqlite3.Connection, tenants: list[Tenant], spans: dict[str, list[tuple[int, int]]]) -> Report:
    report = Report()
    exact, planned = ([read_joules(ledger, span) for span in spans[budget]] for budget in BUDGETS)
    (source,) = ledger.execute("SELECT group_concat(DISTINCT source) FROM balance").fetchone()
    table = report.table(f"Joules a round (source: {source})", "part", "all f32", "policy on", "saving", "by round")
    for part in [*(tenant.name for tenant in tenants), "server", "idle", "total"]:
        before, after = (statistics.mean(each[part] for each in rounds) for rounds in (exact, planned))
        savings = [one[part] / other[part] for one, other in zip(exact, planned, strict=True)]
        table.add(
            part, f"{before:.1f}", f"{after:.1f}", f"{before / after:.2f}x", f"{min(savings):.2f} to {max(savings):.2f}"
        )
    report.require(after < before, "the policy saves nothing")
    table = report.table("Plans", "tenant", "plan", "requests", "mean latency, ms")
    query = "SELECT tenant, plan, count(*), round(avg(queue_us + compute_us) / 1e3) FROM requests WHERE started_us > ?"
    for row in ledger.execute(f"{query} GROUP BY 1, 2", [min(min(each) for each in spans.values())[0]]):
        table.add(*map(str, row))
    return report


def main() -> int:
    parser = suite_parser("paper", __doc__, ["joules"])
    parser.add_argument("--seconds", type=positive, default=15, help="of requests, in each round")
    parser.add_argument("--rounds", type=positive, default=3, help="under each budget")
    parser.add_argument("--slowdown", type=positive, default=1, help="so many times fewer requests a second")
    options = parser.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    path = options.work / "paper.db"
    tenants = make_tenants(options, path)
    for tenant in tenants:
        tenant.period_seconds *= options.slowdown
    more = [f"{name}={MODELS[name][0]}" for name in ("smollm2", "resnet-50")]
    more += ["--db", str(path), "--budget", "balanced", "--gateway", "127.0.0.1"]
    spans: dict[str, list[tuple[int, int]]] = {budget: [] for budget in BUDGETS}
    with closing(Server(options.build, MODELS["whisper-tiny"][0], "f32", options.threads, *more)) as server:
        for budget in BUDGETS:
            for tenant in tenants:
                tenant.send(server, budget, tenant.period_seconds)
        time.sleep(5 * options.slowdown)  # for the drift guard, which checks each tenant's first request
        for at in range(options.rounds):
            for budget in BUDGETS[:: 1 if at % 2 else -1]:
                spans[budget].append(run_round(server, tenants, budget, options.seconds * options.slowdown))
        server.process.terminate()
        server.process.wait()
    with closing(sqlite3.connect(path)) as ledger:
        report = write_report(ledger, tenants, spans)
    print(f"{describe_machine(options)}\n\n{report}")
    return verdict(report)


if __name__ == "__main__":
    sys.exit(main())
