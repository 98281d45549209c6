"""Checks that a request's energy in a mixed load is near its energy alone, and times the ledger's writes and reads."""

import argparse
import base64
import json
import os
import sqlite3
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from engines import Server
from options import describe_machine, positive, suite_parser, verdict
from report import Report

MAX_SHARE_ERROR = 0.15
MODELS = {
    "model": "hf:sentence-transformers/all-MiniLM-L6-v2",
    "resnet": "hf:microsoft/resnet-50",
    "whisper": "hf:openai/whisper-tiny",
    "smollm": "hf:HuggingFaceTB/SmolLM2-135M-Instruct",
}
JSON = "application/json"


@dataclass
class Call:
    model: str
    label: str
    route: str
    body: bytes
    content_type: str = JSON

    def repeat(self, server: Server, tenant: str, seconds: float) -> None:
        end = time.monotonic() + seconds
        with server.connect() as connection:
            while time.monotonic() < end:
                headers = {"Content-Type": self.content_type, "Helmgemm-Tenant": tenant}
                connection.request("POST", self.route, self.body, headers)
                server.read(connection)


def picture_call(model: str, file: Path) -> Call:
    picture = base64.b64encode(file.read_bytes()).decode()
    pixels = {"name": "pixel_values", "datatype": "BYTES", "shape": [1], "data": [picture]}
    return Call(model, "ResNet-50, a JPEG", f"/v2/models/{model}/infer", json.dumps({"inputs": [pixels]}).encode())


def speech_call(model: str, file: Path) -> Call:
    form = f'--edge\r\nContent-Disposition: form-data; name="model"\r\n\r\n{model}\r\n'.encode()
    form += b'--edge\r\nContent-Disposition: form-data; name="file"; filename="clip"\r\n\r\n'
    form += file.read_bytes() + b"\r\n--edge--\r\n"
    return Call(model, "whisper-tiny, a clip", "/v1/audio/transcriptions", form, "multipart/form-data; boundary=edge")


def completion_call(model: str, prompt: str | list[int], tokens: int) -> Call:
    completion = {"model": model, "prompt": prompt, "max_tokens": tokens, "temperature": 0, "ignore_eos": True}
    return Call(model, f"SmolLM2-135M, {tokens} tokens", "/v1/completions", json.dumps(completion).encode())


def make_calls(data: Path) -> list[Call]:
    text = " ".join((data / "text/wikitext2.txt").read_text().split()[:60])
    return [
        Call("model", "MiniLM, 60 words", "/v1/embeddings", json.dumps({"model": "model", "input": text}).encode()),
        picture_call("resnet", min((data / "images").iterdir())),
        speech_call("whisper", min((data / "speech").glob("*.flac"))),
        completion_call("smollm", "The sea", 16),
    ]


def compare_loads(options: argparse.Namespace, report: Report, precision: str) -> None:
    """Each model has one client, so nothing is batched. The two loads take turns, and so share the machine's moods."""
    calls = make_calls(options.data)
    others = [f"{name}={source}" for name, source in MODELS.items() if name != "model"]
    server = Server(options.build, MODELS["model"], precision, options.threads, *others, "--gateway", "127.0.0.1")
    with closing(server), ThreadPoolExecutor(len(calls)) as clients:
        for call in calls:
            call.repeat(server, "warming", 1)
        for _ in range(options.rounds):
            for call in calls:
                call.repeat(server, "alone", 2)
            list(clients.map(lambda call: call.repeat(server, "mixed", 6), calls))
        server.process.terminate()
        server.process.wait()
        with closing(sqlite3.connect(server.ledger)) as ledger:
            query = (
                "SELECT model, tenant, avg(energy_uj) / 1e6, energy_source FROM requests WHERE settled GROUP BY 1, 2"
            )
            rows = {(model, tenant): (joules, source) for model, tenant, joules, source in ledger.execute(query)}

    table = report.table(
        f"Joules a request, in {precision}", "request", "alone", "in a mixed load", "difference", "source"
    )
    for call in calls:
        (alone, source), (mixed, _) = rows[call.model, "alone"], rows[call.model, "mixed"]
        table.add(call.label, f"{alone:.4g}", f"{mixed:.4g}", f"{mixed / alone - 1:+.1%}", source)
        report.require(
            abs(mixed / alone - 1) <= MAX_SHARE_ERROR, f"{call.label}, {precision}: its share in a mixed load"
        )


def check_shares(options: argparse.Namespace, report: Report) -> None:
    for precision in ("f32", "w8"):
        compare_loads(options, report, precision)


def check_throughput(options: argparse.Namespace, report: Report) -> None:
    script = Path(__file__).parent / "ledger/throughput"
    run = subprocess.run([script], env=os.environ | {"BUILD": str(options.build.resolve())}, check=False)
    report.require(run.returncode == 0, "requests a second, beside nginx")


def check_reports(options: argparse.Namespace, report: Report) -> None:
    with tempfile.TemporaryDirectory() as folder:
        command = [options.build / "tests/bench/ledger/bench_query", Path(folder, "day.db")]
        subprocess.run(command, check=True)  # the first run makes the file
        run = subprocess.run(command, check=False)
    report.require(run.returncode == 0, "a day's totals by tenant")


def main() -> int:
    checks = {"shares": check_shares, "throughput": check_throughput, "reports": check_reports}
    parser = suite_parser("energy", __doc__, list(checks))
    parser.add_argument("--rounds", type=positive, default=3, help="of each load, for the shares")
    options, report = parser.parse_args(), Report()
    for part in options.parts:
        checks[part](options, report)
    print(f"{describe_machine(options)}\n\n{report}")
    return verdict(report)


if __name__ == "__main__":
    sys.exit(main())
