"""What generates text for a benchmark: helmgemm's real server through /v1/completions, and llama.cpp."""

import json
import math
import re
import statistics
import sys
import time
import uuid
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from engines import Process, Server
from errors import Array

Settings = dict[str, Any]


@dataclass(frozen=True)
class Case:
    """Streams that start together, each with a prompt of its own."""

    streams: int
    prompt_tokens: int
    new_tokens: int

    def prompts(self, text: list[int], turn: int) -> list[list[int]]:
        starts = ((turn * self.streams + i) * 37 % (len(text) - self.prompt_tokens) for i in range(self.streams))
        return [text[start : start + self.prompt_tokens] for start in starts]

    @property
    def counted_tokens(self) -> int:
        return self.streams * (self.new_tokens if self.new_tokens > 1 else self.prompt_tokens)


class Generator(Protocol):
    def generate(self, prompts: list[list[int]], new_tokens: int) -> float:
        """Greedily, past any end token, and from nothing cached. Gives the seconds."""


class TextServer(Server):
    def complete(self, prompts: list[list[int]], new_tokens: int, **fields: Any) -> tuple[list[Any], float]:
        """One request for each prompt, all at once. Gives each one's choice, and the seconds until the last."""
        fields |= {"model": "model", "max_tokens": new_tokens, "temperature": 0, "ignore_eos": True}
        fields |= {"repetition_penalty": 1}
        bodies = [json.dumps({**fields, "prompt": prompt, "cache_salt": uuid.uuid4().hex}) for prompt in prompts]
        with ExitStack() as opened:
            connections = [opened.enter_context(self.connect()) for _ in prompts]
            start = time.perf_counter()
            for connection, body in zip(connections, bodies, strict=True):
                connection.request("POST", "/v1/completions", body, {"Content-Type": "application/json"})
            replies = [json.loads(self.read(connection)[1]) for connection in connections]
            seconds = time.perf_counter() - start
        for usage in (reply["usage"] for reply in replies):
            if usage["completion_tokens"] != new_tokens or usage["prompt_tokens_details"]["cached_tokens"]:
                raise SystemExit(f"{self.name} did not do the whole work: {usage}")
        return [reply["choices"][0] for reply in replies], seconds

    def generate(self, prompts: list[list[int]], new_tokens: int) -> float:
        return self.complete(prompts, new_tokens)[1]

    def logits(self, tokens: list[int]) -> Array:
        ids = np.array([tokens])
        rows: Array = self.infer([{"input_ids": ids, "attention_mask": np.ones_like(ids)}])[0]["logits"][0]
        return rows

    def weight_bytes(self) -> float:
        self.address()
        return 1e6 * float(re.findall(r"([\d.]+) MB of weights", self.log.read_text())[0])


class LlamaCpp(Process):
    def __init__(self, path: Path, threads: int) -> None:
        script = Path(__file__).with_name("llama_process.py")
        super().__init__(f"llama.cpp {path.stem}", [sys.executable, script, str(threads)])
        self.path, self.bytes_of_weights = path, 0
        self.description: str = self.ask(("describe", ()))

    def set_up(self, cases: Sequence[Case], settings: Settings) -> None:
        """Its cache is no larger than these cases need."""
        positions = max(case.streams * (case.prompt_tokens + case.new_tokens) for case in cases)
        streams = max(case.streams for case in cases)
        self.bytes_of_weights = self.ask(("set_up", (str(self.path), streams, positions, settings)))

    def generate(self, prompts: list[list[int]], new_tokens: int) -> float:
        return float(self.ask(("generate", (prompts, new_tokens))))

    def logits(self, tokens: list[int]) -> Array:
        return np.asarray(self.ask(("logits", (tokens,))))

    def weight_bytes(self) -> float:
        return self.bytes_of_weights


def race(case: Case, text: list[int], generators: Sequence[Generator], rounds: int) -> list[list[float]]:
    """Each one's tokens a second, round by round. They take turns, and the order is reversed each round."""
    for generator in generators:
        generator.generate(case.prompts(text, rounds), min(case.new_tokens, 8))
    rates: list[list[float]] = [[] for _ in generators]
    for turn in range(rounds):
        for i in range(len(generators))[:: -1 if turn % 2 else 1]:
            rates[i].append(case.counted_tokens / generators[i].generate(case.prompts(text, turn), case.new_tokens))
    return rates


def paired_ratio(rates: list[float], baseline: list[float]) -> tuple[float, str]:
    """The geometric mean of the rounds' ratios, and the same in words with two standard errors."""
    logs = [math.log(a / b) for a, b in zip(rates, baseline, strict=True)]
    ratio = math.exp(statistics.fmean(logs))
    if len(logs) < 2:
        return ratio, f"{ratio:.2f}"
    return ratio, f"{ratio:.2f} ± {2 * ratio * statistics.stdev(logs) / math.sqrt(len(logs)):.2f}"
