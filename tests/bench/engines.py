"""What is measured: helmgemm's real server, and the peers. Each runs one model in its own process."""

import json
import pickle
import re
import shutil
import signal
import sqlite3
import subprocess
import sys
import tempfile
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from http import HTTPStatus
from http.client import HTTPConnection, HTTPResponse
from pathlib import Path
from typing import IO, Any, TypeVar

import numpy as np
from errors import Tensors

WIRE_TYPES = {"float32": "FP32", "float16": "FP16", "int64": "INT64", "int32": "INT32", "bool": "BOOL"}
NUMPY_TYPES = {wire: name for name, wire in WIRE_TYPES.items()}
JSON_LENGTH = "Inference-Header-Content-Length"
PACKING_SECONDS = 120


@dataclass(frozen=True)
class Timing:
    compute_seconds: float
    round_trip_seconds: float | None = None


class Process:
    def __init__(self, name: str, command: list[str | Path], log: IO[bytes] | None = None) -> None:
        self.name = name
        guarded = ["setpriv", "--pdeathsig", "KILL", *command]
        self.process = subprocess.Popen(guarded, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log)

    def ask(self, question: object) -> Any:
        """For a peer, which answers in pickles. Between questions it is stopped, since its threads spin."""
        assert self.process.stdin and self.process.stdout
        self.process.send_signal(signal.SIGCONT)
        pickle.dump(question, self.process.stdin)
        self.process.stdin.flush()
        reply = pickle.load(self.process.stdout)
        self.process.send_signal(signal.SIGSTOP)
        return reply

    def memory_bytes(self) -> tuple[int, int]:
        """Resident at the peak, and now."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        peak, now = map(int, re.findall(r"Vm(?:HWM|RSS):\s*(\d+)", status))
        return peak * 1024, now * 1024

    def close(self) -> None:
        self.process.kill()
        self.process.communicate()


class Engine(Process, ABC):
    @abstractmethod
    def infer(self, feeds: list[Tensors]) -> list[Tensors]: ...

    @abstractmethod
    def time(self, feed: Tensors, seconds: float) -> Timing:
        """The best of the runs that fill `seconds`, which are at least one."""


AnyEngine = TypeVar("AnyEngine", bound=Engine)


def take_turns(engines: Iterable[Engine], feed: Tensors, rounds: int, seconds: float) -> dict[Engine, list[Timing]]:
    """Each engine's turns, one to a round, so that a drifting host slows all alike."""
    turns: dict[Engine, list[Timing]] = {engine: [] for engine in engines}
    for _ in range(rounds):
        for engine, timings in turns.items():
            timings.append(engine.time(feed, seconds))
    return turns


def compute_seconds(turns: dict[Engine, list[Timing]]) -> dict[Engine, list[float]]:
    return {engine: [timing.compute_seconds for timing in timings] for engine, timings in turns.items()}


class Peer(Engine):
    """Called in its own process, with no network in the way."""

    def __init__(self, library: str, variant: str, path: Path, threads: int, *settings: str) -> None:
        script = Path(__file__).with_name("peer_process.py")
        super().__init__(f"{library} {variant}", [sys.executable, script, library, path, str(threads), *settings])

    def infer(self, feeds: list[Tensors]) -> list[Tensors]:
        return [self.ask((feed, None)) for feed in feeds]

    def time(self, feed: Tensors, seconds: float) -> Timing:
        return Timing(self.ask((feed, seconds)))


def encode_request(feed: Tensors) -> tuple[bytes, dict[str, str]]:
    inputs = [
        {
            "name": name,
            "shape": tensor.shape,
            "datatype": WIRE_TYPES[tensor.dtype.name],
            "parameters": {"binary_data_size": tensor.nbytes},
        }
        for name, tensor in feed.items()
    ]
    head = json.dumps({"inputs": inputs, "parameters": {"binary_data_output": True}}).encode()
    return b"".join([head, *(tensor.tobytes() for tensor in feed.values())]), {JSON_LENGTH: str(len(head))}


def decode_reply(body: bytes, offset: int) -> Tensors:
    outputs: Tensors = {}
    for output in json.loads(body[:offset])["outputs"]:
        shape, kind = output["shape"], NUMPY_TYPES[output["datatype"]]
        outputs[output["name"]] = np.ndarray(shape, kind, body, offset)
        offset += output["parameters"]["binary_data_size"]
    return outputs


class Server(Engine):
    """Its compute time is its ledger's: the clock around one whole run, from input tensors to output tensors."""

    def __init__(
        self, build: Path, path: Path | str, precision: str, threads: int, *more: str, plans: Path | None = None
    ) -> None:
        self.precision = precision
        self.folder = tempfile.TemporaryDirectory()
        self.ledger, self.log = Path(self.folder.name, "ledger.db"), Path(self.folder.name, "log")
        if plans:
            shutil.copy(plans, self.ledger)
        options = ["--listen", "127.0.0.1:0", "--db", str(self.ledger), "--max-body", "1G", *more]
        plan = ["--device", "cpu", "--precision", precision, "--threads", str(threads)]
        with self.log.open("wb") as log:
            super().__init__(
                f"helmgemm {precision}", [build / "helmgemm", "serve", f"model={path}", *options, *plan], log
            )

    def address(self) -> str:
        """Waits until it listens."""
        while not (address := re.search(r"listening on http://([\d.]+:\d+)", self.log.read_text())):
            if self.process.poll() is not None:
                raise SystemExit(f"{self.name} did not start:\n{self.log.read_text()}")
            time.sleep(0.02)
        return address[1]

    def connect(self) -> closing[HTTPConnection]:
        return closing(HTTPConnection(self.address()))

    def read(self, connection: HTTPConnection) -> tuple[HTTPResponse, bytes]:
        reply = connection.getresponse()
        body = reply.read()
        if reply.status != HTTPStatus.OK:
            raise SystemExit(f"{self.name} answered {reply.status}: {body.decode()}")
        return reply, body

    def post(self, connection: HTTPConnection, request: tuple[bytes, dict[str, str]]) -> tuple[str, Tensors]:
        connection.request("POST", "/v2/models/model/infer", *request)
        reply, body = self.read(connection)
        return reply.headers["X-Request-Id"], decode_reply(body, int(reply.headers[JSON_LENGTH]))

    def infer(self, feeds: list[Tensors]) -> list[Tensors]:
        """Several at once, so that the server may batch them."""

        def send(feed: Tensors) -> Tensors:
            with self.connect() as connection:
                return self.post(connection, encode_request(feed))[1]

        with ThreadPoolExecutor(4) as clients:
            return list(clients.map(send, feeds))

    def time(self, feed: Tensors, seconds: float) -> Timing:
        request = encode_request(feed)
        round_trips: dict[str, float] = {}
        with self.connect() as connection:
            while not round_trips or sum(round_trips.values()) < seconds:
                start = time.perf_counter()
                request_id, _ = self.post(connection, request)
                round_trips[request_id] = time.perf_counter() - start
        with closing(sqlite3.connect(self.ledger)) as ledger:
            query = "SELECT compute_us FROM requests WHERE id = ?"
            compute_us = min(ledger.execute(query, [request_id]).fetchone()[0] for request_id in round_trips)
        return Timing(compute_us / 1e6, min(round_trips.values()))

    def close(self) -> None:
        super().close()
        self.folder.cleanup()


class BudgetServer(Server):
    """It starts from a ledger with stored plans. The drift guard is off, since it would compute in others' turns."""

    def __init__(self, build: Path, path: Path, budget: str, threads: int, plans: Path) -> None:
        super().__init__(build, path, "f32", threads, "--budget", budget, "--drift-share", "0", plans=plans)
        self.budget, self.name = budget, f"helmgemm {budget}"

    def await_plan(self, feed: Tensors, plan: str) -> None:
        """Requests run exact while a plan's weights are being packed."""
        deadline = time.monotonic() + PACKING_SECONDS
        with self.connect() as connection:
            while True:
                connection.request("POST", "/v2/models/model/infer", *encode_request(feed))
                if self.read(connection)[0].headers["Helmgemm-Plan"] == plan:
                    return
                if time.monotonic() > deadline:
                    raise SystemExit(f"{self.name} never ran {plan}:\n{self.log.read_text()}")
