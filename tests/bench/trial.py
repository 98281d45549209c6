"""One model's measurements: its speed beside ONNX Runtime's, the memory that this took, and its accuracy."""

import re
from argparse import Namespace
from contextlib import ExitStack, closing
from dataclasses import dataclass
from itertools import islice

import numpy as np
from catalog import MINILM, RESNET, Model, empty_model, onnx_file
from engines import AnyEngine, Engine, Peer, Server, Timing, take_turns
from errors import Tensors, worst_relative_l2
from options import cpu_has
from report import Report
from rivals import ORT, Rivals

MAX_F32_DISTANCE, MAX_F32_RATIO, MAX_8_BIT_RATIO = 1e-4, 1.1, 0.5
TURN_SECONDS = 0.1


def best(turns: list[Timing]) -> float:
    return min(turn.compute_seconds for turn in turns)


class TensorReport(Report):
    def __init__(self) -> None:
        super().__init__()
        self.accuracy = self.table(
            "Accuracy", "model", "engine", "worst relative L2", "measure", "error", "within budget"
        )
        self.speed = self.table("Speed", "case", "engine", "ms", "ratio", "spread", "with HTTP, ms", "relative L2")
        self.memory = self.table("Memory", "model", "engine", "peak MB", "ratio", "afterwards, MB")


@dataclass
class Race:
    """A timed case: every engine's turns, one to a round."""

    name: str
    feed: Tensors
    turns: dict[Engine, list[Timing]]


class Trial:
    def __init__(self, model: Model, options: Namespace, report: TensorReport, processes: ExitStack) -> None:
        self.model, self.options, self.report, self.processes = model, options, report, processes
        self.path = onnx_file(model, options.work)
        # Apart from those that are timed, so that handing outputs back adds nothing to their memory.
        self.reference = self.keep(Peer(ORT, "f32", self.path, options.threads))
        self.inputs = model.inputs(options.data, options.work / model.name, lambda feed: self.expect([feed])[0])
        self.ours = [self.keep(Server(options.build, self.path, each, options.threads)) for each in options.precisions]
        self.outside_economy: set[Engine] = set()

    def keep(self, engine: AnyEngine) -> AnyEngine:
        return self.processes.enter_context(closing(engine))

    def expect(self, feeds: list[Tensors]) -> list[Tensors]:
        return self.reference.infer(feeds)

    def race(self, case: str, engines: list[Engine]) -> Race:
        feed = self.inputs.timed(*map(int, re.split("[x+]", case)))
        for engine in engines * 2:
            engine.time(feed, 0)
        return Race(f"{self.model.name}:{case}", feed, take_turns(engines, feed, self.options.rounds, TURN_SECONDS))

    def empty_bytes(self, engine: Engine) -> int:
        with closing(engine):
            engine.time({"x": np.ones(1, np.float32)}, 0)
            return engine.memory_bytes()[1]

    def report_memory(self, baselines: list[Peer]) -> None:
        empty, threads = empty_model(self.options.work), self.options.threads
        leanest = min(baselines, key=Engine.memory_bytes)
        floors: dict[Engine, int] = {leanest: self.empty_bytes(Peer(ORT, "empty", empty, threads))}
        floors |= dict.fromkeys(self.ours, self.empty_bytes(Server(self.options.build, empty, "f32", threads)))
        limit = leanest.memory_bytes()[0] - floors[leanest]
        for engine, floor in floors.items():
            peak, now = (size - floor for size in engine.memory_bytes())
            cells = (f"{peak / 1e6:.0f}", f"{peak / limit:.2f}", f"{now / 1e6:.0f}")
            self.report.memory.add(self.model.name, engine.name, *cells)
            self.report.require(peak <= limit, f"{self.model.name}, {engine.name}: more memory than {ORT}")

    def report_accuracy(self) -> None:
        feeds = self.inputs.varied(self.options.samples or self.model.samples)
        expected, measure = self.expect(feeds), self.model.measure
        for server in self.ours:
            actual = server.infer(feeds)
            distance = worst_relative_l2(expected, actual)
            error = measure.of(feeds, expected, actual)
            budget = measure.tightest_budget(error)
            if not budget:
                self.outside_economy.add(server)
            cells = (f"{distance:.1e}", measure.name, f"{error:.1e}", budget or "none")
            self.report.accuracy.add(self.model.name, server.name, *cells)
            if server.precision == "f32":
                self.report.require(distance < MAX_F32_DISTANCE, f"{self.model.name}: f32 is {distance:.1e} from {ORT}")

    def report_speed(self, race: Race, baselines: list[Peer]) -> None:
        fastest = min(baselines, key=lambda peer: best(race.turns[peer]))
        expected, ratios = self.expect([race.feed]), {}
        for engine in (fastest, *self.ours):
            turns = race.turns[engine]
            rounds = [a.compute_seconds / b.compute_seconds for a, b in zip(turns, race.turns[fastest], strict=True)]
            ratios[engine] = best(turns) / best(race.turns[fastest])
            distance = worst_relative_l2(expected, engine.infer([race.feed]))
            trips = [turn.round_trip_seconds for turn in turns if turn.round_trip_seconds]
            spread = "" if engine is fastest else f"{min(rounds):.2f}-{max(rounds):.2f}"
            times = (f"{best(turns) * 1e3:.2f}", f"{ratios[engine]:.2f}", spread)
            round_trip = f"{min(trips) * 1e3:.2f}" if trips else ""
            self.report.speed.add(race.name, engine.name, *times, round_trip, f"{distance:.1e}")
        self.judge_speed(race.name, ratios)

    def judge_speed(self, case: str, ratios: dict[Engine, float]) -> None:
        for server in self.ours:
            if server.precision == "f32":
                self.report.require(
                    ratios[server] <= MAX_F32_RATIO, f"{case}: f32 takes {ratios[server]:.2f}x {ORT}'s time"
                )
        eight_bit = [server for server in self.ours if server.precision in ("int8", "w8")]
        if eight_bit and self.model in (MINILM, RESNET) and cpu_has("vnni"):
            accurate = [server for server in eight_bit if server not in self.outside_economy]
            self.report.require(
                any(ratios[server] <= MAX_8_BIT_RATIO for server in accurate),
                f"{case}: no 8-bit precision is both inside `economy` and at most {MAX_8_BIT_RATIO}x {ORT}'s f32 time",
            )

    def run(self, cases: list[str], checks_accuracy: bool) -> None:
        peers = Rivals(self.model, self.options.work, self.options.threads).onnx_runtime_in_f32()
        baselines = (
            [self.keep(peer) for peer in islice(peers, 1 if self.options.peers == "one" else None)] if cases else []
        )
        races = [self.race(case, [*baselines, *self.ours]) for case in cases]
        if races:
            self.report_memory(baselines)
        if checks_accuracy:
            self.report_accuracy()
        for race in races:
            self.report_speed(race, baselines)
