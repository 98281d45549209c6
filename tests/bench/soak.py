"""Mixed traffic on many connections while models come and go: no 500, and memory, descriptors and threads end level."""

import argparse
import asyncio
import json
import random
import re
import resource
import subprocess
import sys
import tempfile
import time
from collections import Counter
from dataclasses import dataclass, replace
from http import HTTPStatus
from pathlib import Path

from energy import JSON, MODELS, Call, make_calls
from options import describe_machine, positive, suite_parser, verdict
from report import Report

MAX_MEMORY = "1500M"  # room for the models in steady use, and for only some of the spare ones
SPARES = [f"spare-{number}" for number in range(10)]
CYCLED = ["tiny", *MODELS]
PHASES = (0.2, 0.4, 0.4)  # of the time; the first warms the allocator and the ledger
MEAN_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 10, 30
HANG_UP_SHARE = 0.05
MAX_GROWTH_MB = 16
HUNG_UP, CUT_OFF = "hung up", "cut off"


@dataclass(frozen=True)
class Level:
    resident_mb: float
    anonymous_mb: float
    budget_bytes: int
    descriptors: int
    threads: int


class Connection:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.reader, self.writer = reader, writer

    def send(self, method: str, route: str, body: bytes = b"", content_type: str = JSON) -> None:
        head = f"{method} {route} HTTP/1.1\r\nHost: soak\r\nContent-Type: {content_type}\r\nContent-Length: {len(body)}"
        self.writer.write(f"{head}\r\n\r\n".encode() + body)

    async def receive(self) -> tuple[int, bytes]:
        head = await self.reader.readuntil(b"\r\n\r\n")
        status, body = int(head.split()[1]), b""
        if length := re.search(rb"(?i)\ncontent-length: *(\d+)", head):
            return status, await self.reader.readexactly(int(length[1]))
        while size := int(await self.reader.readline(), 16):
            body += (await self.reader.readexactly(size + 2))[:-2]
        await self.reader.readline()
        return status, body


def weighted_calls(data: Path) -> list[tuple[Call, float]]:
    """The weights are about requests a second, at 1,000 connections."""
    embedding, picture, speech, _ = make_calls(data)
    row = json.dumps({"inputs": [{"name": "x", "datatype": "FP32", "shape": [1, 4], "data": [1, 2, 3, 4]}]}).encode()
    chat = {
        "model": "smollm",
        "messages": [{"role": "user", "content": "Why tides?"}],
        "max_tokens": 16,
        "stream": True,
    }
    calls: list[tuple[Call, float]] = [
        (Call("tiny", "tensors", "/v2/models/tiny/infer", row), 45),
        (Call("swapped", "tensors, during swaps", "/v2/models/swapped/infer", row), 45),
        (embedding, 6),
        (picture, 1),
        (speech, 0.2),
        (Call("smollm", "SmolLM2-135M, a chat stream", "/v1/chat/completions", json.dumps(chat).encode()), 0.5),
    ]
    for name in SPARES:
        body = json.dumps({"model": name, "input": "Which pages say how tides are predicted?"}).encode()
        calls.append((replace(embedding, model=name, label="MiniLM, on demand", body=body), 0.03))
    return calls


class Soak:
    def __init__(self, options: argparse.Namespace, folder: Path) -> None:
        self.options, self.repository, self.log = options, folder / "models", folder / "log"
        self.tiny, self.version, self.cycle_count = folder / "tiny.onnx", 0, 0
        self.calls, self.weights = zip(*weighted_calls(options.data), strict=True)
        self.outcomes = Counter[tuple[str, str]]()
        self.faults = Counter[str]()
        self.fill_repository()
        flags = ["--listen", "127.0.0.1:0", "--db", str(folder / "ledger.db"), "--threads", str(options.threads)]
        flags += ["--model-repository", str(self.repository), "--follow-links", "--max-memory", MAX_MEMORY]
        with self.log.open("wb") as log:
            self.process = subprocess.Popen(
                [options.build / "helmgemm", "serve", "--device", "cpu", *flags], stderr=log
            )
        while not (address := re.search(r"listening on http://[\d.]+:(\d+)", self.log.read_text())):
            if self.process.poll() is not None:
                raise SystemExit(f"the server did not start:\n{self.log.read_text()}")
            time.sleep(0.05)
        self.port = int(address[1])

    def fill_repository(self) -> None:
        self.repository.mkdir()
        for name, source in (MODELS | dict.fromkeys(SPARES, MODELS["model"])).items():
            path = subprocess.check_output([self.options.build / "helmgemm", "pull", source], text=True)
            (self.repository / name).symlink_to(Path(path.strip()).parent)
        subprocess.run([self.options.build / "tests/bench/ledger/write_tiny_model", self.tiny], check=True)
        self.add_version("tiny")
        self.add_version("swapped")

    def add_version(self, name: str) -> None:
        self.version += 1
        staged = self.repository / name / ".staged"
        staged.mkdir(parents=True)
        (staged / "model.onnx").symlink_to(self.tiny)
        staged.rename(staged.with_name(str(self.version)))

    async def connect(self) -> Connection:
        return Connection(*await asyncio.open_connection("127.0.0.1", self.port))

    async def ask(self, method: str, route: str) -> str:
        connection = await self.connect()
        connection.send(method, route)
        status, body = await connection.receive()
        connection.writer.close()
        if status != HTTPStatus.OK:
            self.faults[f"{route}: {status} {body.decode()}"] += 1
        return body.decode()

    async def order(self, name: str, verb: str) -> None:
        await self.ask("POST", f"/v2/repository/models/{name}/{verb}")

    def judge(self, call: Call, status: int, body: bytes) -> None:
        """A model that is unloaded is not found, and one that is busy may say so. A swap excuses nothing."""
        self.outcomes[call.label, str(status)] += 1
        is_unloaded = status == HTTPStatus.NOT_FOUND and call.model in CYCLED
        is_shed = status == HTTPStatus.SERVICE_UNAVAILABLE and call.model != "swapped"
        is_whole = not body.startswith(b"data:") or (b"[DONE]" in body and b'"error"' not in body)
        if not (is_whole if status == HTTPStatus.OK else is_unloaded or is_shed):
            self.faults[f"{call.label}: {status} {body[-200:].decode(errors='replace')}"] += 1

    async def make_call(self, connection: Connection, chance: random.Random) -> bool:
        """False if the connection is spent."""
        call = chance.choices(self.calls, self.weights)[0]
        patience = chance.uniform(0, 0.1) if chance.random() < HANG_UP_SHARE else None
        connection.send("POST", call.route, call.body, call.content_type)
        try:
            self.judge(call, *await asyncio.wait_for(connection.receive(), patience))
        except TimeoutError:
            self.outcomes[call.label, HUNG_UP] += 1
        except (asyncio.IncompleteReadError, ConnectionError, ValueError):
            self.outcomes[call.label, CUT_OFF] += 1
            self.faults[f"{call.label}: {CUT_OFF}"] += 1
        else:
            return True
        return False

    async def keep_calling(self, seed: str, is_over: asyncio.Event) -> None:
        chance, connection = random.Random(seed), await self.connect()
        while not is_over.is_set():
            try:
                pause = min(chance.expovariate(1 / MEAN_PAUSE_SECONDS), LONGEST_PAUSE_SECONDS)
                await asyncio.wait_for(is_over.wait(), pause)
            except TimeoutError:
                if not await self.make_call(connection, chance):
                    connection.writer.transport.abort()
                    connection = await self.connect()
        connection.writer.close()

    async def cycle(self, count: int, seconds: float) -> None:
        start = time.monotonic()
        for done in range(1, count + 1):
            name = CYCLED[self.cycle_count % len(CYCLED)]
            await self.order(name, "unload")
            await self.order(name, "load")
            self.add_version("swapped")
            await self.order("swapped", "load")
            await self.ask("GET", "/metrics")
            self.cycle_count += 1
            await asyncio.sleep(start + seconds * done / count - time.monotonic())

    async def metric(self, pattern: str) -> int:
        values = re.findall(rf"(?m)^helmgemm_{pattern} (\S+)$", await self.ask("GET", "/metrics"))
        return round(sum(map(float, values)))

    def status(self, field: str) -> int:
        return int(re.findall(rf"{field}:\s*(\d+)", Path(f"/proc/{self.process.pid}/status").read_text())[0])

    async def level(self) -> Level:
        """With every model unloaded, so that all that is left is what they left behind."""
        for name in (*CYCLED, *SPARES, "swapped"):
            await self.order(name, "unload")
        await asyncio.sleep(3)  # for the requests whose callers hung up, and for the meters' windows
        descriptors = len(list(Path(f"/proc/{self.process.pid}/fd").iterdir()))
        budget_bytes = await self.metric("memory_used_bytes")
        return Level(
            self.status("VmRSS") / 1000,
            self.status("RssAnon") / 1000,
            budget_bytes,
            descriptors,
            self.status("Threads"),
        )

    async def run_phase(self, number: int, share: float) -> Level:
        for name in (*SPARES, *CYCLED, "swapped"):
            await self.order(name, "load")
        is_over = asyncio.Event()
        seeds = [f"{number} {each}" for each in range(self.options.connections)]
        callers = asyncio.gather(*(self.keep_calling(seed, is_over) for seed in seeds))
        await self.cycle(max(round(share * self.options.cycles), 1), share * self.options.seconds)
        is_over.set()
        await callers
        return await self.level()

    async def run(self, report: Report) -> None:
        columns = ("after cycles", "resident MB", "of it anonymous", "the budget's bytes", "descriptors", "threads")
        table, levels = report.table("With every model unloaded", *columns), list[Level]()
        for number, share in enumerate(PHASES):
            levels.append(level := await self.run_phase(number, share))
            figures = (
                self.cycle_count,
                round(level.resident_mb),
                round(level.anonymous_mb),
                level.budget_bytes,
                level.descriptors,
                level.threads,
            )
            table.add(*map(str, figures))
        first, last = levels[0], levels[-1]
        report.require(last.resident_mb <= first.resident_mb + MAX_GROWTH_MB, "resident memory grows")
        report.require(last.budget_bytes == 0, "memory is left in the budget")
        report.require(last.descriptors <= first.descriptors, "descriptors are left open")
        report.require(last.threads <= first.threads, "threads are left running")
        await self.report_traffic(report)

    async def report_traffic(self, report: Report) -> None:
        kinds = sorted({kind for _, kind in self.outcomes})
        table = report.table("Requests", "request", *kinds)
        for label in dict.fromkeys(call.label for call in self.calls):
            table.add(label, *(str(self.outcomes[label, kind]) for kind in kinds))
            report.require(self.outcomes[label, "200"] > 0, f"no answer to {label}")
        events = ("load", "unload", "evict", "load_failed")
        counts = [await self.metric(f'model_events_total{{.*kind="{kind}"}}') for kind in events]
        peak_mb = round(self.status("VmHWM") / 1000)
        report.table("The server", *events, "peak MB").add(*map(str, (*counts, peak_mb)))
        report.require(await self.metric('requests_total{.*status="500"}') == 0, "the server counted a 500")
        for fault, count in self.faults.most_common(10):
            report.require(False, f"{count} x {fault}")


def main() -> int:
    parser = suite_parser("soak", __doc__, ["soak"])
    parser.add_argument("--seconds", type=positive, default=600, help="of traffic")
    parser.add_argument("--connections", type=positive, default=1000)
    parser.add_argument("--cycles", type=positive, help="of unloading and loading; default: one in three seconds")
    options, report = parser.parse_args(), Report()
    options.cycles = options.cycles or options.seconds / 3
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with tempfile.TemporaryDirectory() as folder:
        soak = Soak(options, Path(folder))
        try:
            asyncio.run(soak.run(report))
        finally:
            soak.process.terminate()
            report.require(soak.process.wait() == 0, "the server did not end well")
            if report.misses or not report.tables[-1].rows:
                print(soak.log.read_text()[-2000:], file=sys.stderr)
    print(f"{describe_machine(options)}\n\n{report}")
    return verdict(report)


if __name__ == "__main__":
    sys.exit(main())
