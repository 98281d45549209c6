"""NVIDIA's perf_analyzer against a repository. `tests/bench/triton` runs these; `run` leaves them out."""

import csv
import hashlib
import os
import shlex
import sqlite3
import subprocess
from contextlib import closing

import pytest
from triton_repository import serving_repository

TOKENS = " ".join(f"--shape {name}:32" for name in ("input_ids", "attention_mask", "token_type_ids"))


@pytest.mark.parametrize(
    "flags",
    [
        "-m classifier --concurrency-range 1:4:3",
        "-m classifier -x 2 -b 8 --async --input-tensor-format json --output-tensor-format json",
        "-m unconfigured -b 4 --request-rate-range 200 -H 'Authorization:Bearer secret'",
        f"-m minilm -b 2 --input-data zero {TOKENS} --concurrency-range 4",
    ],
)
def test_it_measures_what_the_ledger_holds(tmp_path, flags):
    # Any three windows count as steady: the figures are not what is tested.
    settings = f"--measurement-interval 500 --stability-percentage 999 -f {tmp_path}/report.csv"
    admin = f"[admin bench]\nkey = sha256:{hashlib.sha256(b'secret').hexdigest()}\n"
    (tmp_path / "keys.conf").write_text(f"{admin if 'Bearer' in flags else '[tenant default]'}\n[end]\n")
    with serving_repository(tmp_path, f"--config={tmp_path}/keys.conf") as address:
        command = shlex.split(f"{os.environ['PERF_ANALYZER']} -u {address} {flags} {settings}")
        printed = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, timeout=120).stdout
    print(printed)
    assert "Successful request count" in printed
    with closing(sqlite3.connect(tmp_path / "ledger.db")) as db:
        statuses, least_us, most_us = db.execute(
            "SELECT group_concat(DISTINCT status), min(compute_us), max(compute_us) FROM requests"
        ).fetchone()
    assert statuses == "200"
    rows = list(csv.DictReader((tmp_path / "report.csv").read_text().splitlines()))
    assert rows
    for row in rows:
        assert float(row["Inferences/Second"]) > 0
        assert least_us <= int(row["Server Compute Infer"]) <= most_us
