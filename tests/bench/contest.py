"""One model's budgets beside the peers: each engine's error on unseen inputs, and its time at each batch size."""

import json
import subprocess
import sys
from argparse import Namespace
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

from catalog import Model, made_once, onnx_file
from engines import AnyEngine, BudgetServer, Engine, compute_seconds, take_turns
from errors import Tensors
from inputs import rows_of
from rivals import Rivals

BUDGETS = ("exact", "balanced", "economy")
TURN_SECONDS = 0.2
# A peer's set-up that starts this far behind the fastest of its kind takes no further turns.
BEHIND = 1.25


@dataclass
class Entry:
    name: str
    error: float
    seconds: list[float]


@dataclass
class Match:
    """A budget against the fastest peer that it is held to. Their turns are one to a round."""

    case: str
    budget: str
    ours: Entry
    peer: Entry

    @property
    def ratio(self) -> float:
        return min(self.peer.seconds) / min(self.ours.seconds)

    @property
    def rounds(self) -> list[float]:
        return [peer / ours for peer, ours in zip(self.peer.seconds, self.ours.seconds, strict=True)]


class Contest:
    def __init__(self, model: Model, options: Namespace, plans: Path, processes: ExitStack) -> None:
        self.model, self.options, self.processes = model, options, processes
        self.path = onnx_file(model, options.work)
        self.inputs = model.inputs(options.data, options.work / model.name, lambda feed: feed)
        samples = rows_of(self.inputs.timed(self.inputs.distinct(), model.size))
        self.seen, self.unseen = [each for at, each in enumerate(samples) if at % 3], samples[::3]
        ledger = made_once(plans / model.name, self.search) / "ledger.db"
        rivals = Rivals(model, options.work, options.threads)
        self.in_f32: list[Engine] = [self.keep(peer) for peer in rivals.in_f32()]
        self.openvino_int8 = self.keep(rivals.openvino_in_int8(self.seen))
        self.narrow = [self.openvino_int8, *(self.keep(peer) for peer in rivals.otherwise_narrow(self.seen))]
        self.ours = {
            budget: self.keep(BudgetServer(options.build, self.path, budget, options.threads, ledger))
            for budget in options.budgets
        }
        self.expected = self.in_f32[0].infer(self.unseen)
        for server in self.ours.values():
            server.await_plan(self.unseen[0], self.plan_for(server.budget, ledger.with_name("plans.json")))
        self.errors = {
            engine: model.measure.of(self.unseen, self.expected, engine.infer(self.unseen))
            for engine in (*self.narrow, *self.ours.values())
        }

    def keep(self, engine: AnyEngine) -> AnyEngine:
        return self.processes.enter_context(closing(engine))

    def search(self, folder: Path) -> None:
        (folder / "samples").mkdir(parents=True)
        self.inputs.save(self.seen, folder / "samples")
        command = [self.options.build / "helmgemm", "plan", self.path, "--samples", folder / "samples"]
        command += ["--device", "cpu", "--threads", str(self.options.threads), "--search-seconds", self.options.seconds]
        command += ["--db", folder / "ledger.db", "--export", folder / "plans.json"]
        subprocess.run(command, check=True, stdout=sys.stderr)

    def plan_for(self, budget: str, book: Path) -> str:
        limit = self.model.measure.budgets.get(budget, 0)
        plans = [plan for plan in json.loads(book.read_text())["plans"] if (plan["bound"] or float("inf")) <= limit]
        return str(min(plans, key=lambda plan: float(plan["joules"]))["id"]) if plans else "cpu-f32"

    def field(self, budget: str) -> list[Engine]:
        """The peers that a budget is held to."""
        if budget == "economy":
            return [self.openvino_int8]
        limit = self.model.measure.budgets.get(budget, 0)
        return [*self.in_f32, *(peer for peer in self.narrow if self.errors[peer] <= limit)]

    def finalists(self, feed: Tensors) -> dict[str, list[Engine]]:
        """An engine's first run binds the shapes, so it is not the one that counts."""
        engines = dict.fromkeys(peer for budget in self.ours for peer in self.field(budget))
        seconds = {peer: min(peer.time(feed, span).compute_seconds for span in (0, TURN_SECONDS)) for peer in engines}
        best = {budget: min(seconds[peer] for peer in self.field(budget)) for budget in self.ours}
        return {budget: [p for p in self.field(budget) if seconds[p] <= BEHIND * best[budget]] for budget in self.ours}

    def race(self, batch: int) -> list[Match]:
        feed = self.inputs.timed(batch, self.model.size)
        finalists = self.finalists(feed)
        for server in self.ours.values():
            server.time(feed, 0)
        engines = (engine for budget, server in self.ours.items() for engine in (server, *finalists[budget]))
        turns = compute_seconds(take_turns(engines, feed, self.options.rounds, TURN_SECONDS))
        entries = {engine: Entry(engine.name, self.errors.get(engine, 0), seconds) for engine, seconds in turns.items()}
        fastest = {budget: min(peers, key=lambda peer: min(turns[peer])) for budget, peers in finalists.items()}
        case = f"{self.model.name} x{batch}"
        return [Match(case, budget, entries[server], entries[fastest[budget]]) for budget, server in self.ours.items()]
