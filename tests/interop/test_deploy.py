"""The files of clients/deploy, judged by the programs that read them, and the access log of a real server."""

import json
import os
import re
import shutil
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path
from urllib.request import Request, urlopen

from conftest import serving

DEPLOY = Path(__file__).parents[2] / "clients/deploy"
TRACE = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"


def test_the_server_takes_the_config_and_the_manifest_s_flags():
    subprocess.run([os.environ["HELMGEMM"], "config", "check", DEPLOY / "helmgemm.conf"], check=True)
    flags = re.findall(r"- (--\S+)", (DEPLOY / "kubernetes/replicas.yaml").read_text())
    assert flags
    subprocess.run([os.environ["HELMGEMM"], "serve", *flags, "--help"], check=True)


def test_prometheus_adds_up_a_fleet_and_counts_a_shared_meter_s_idle_draw_once(tmp_path):
    shutil.copy(DEPLOY / "prometheus/rules.yml", tmp_path)

    def counter(name, labels, watts):
        return {"series": f"helmgemm_{name}_energy_joules_total{{{labels}}}", "values": f"0+{60 * watts}x10"}

    def expectation(rule, labels, watts):
        return {"expr": f"round({rule})", "eval_time": "10m", "exp_samples": [{"labels": labels, "value": watts}]}

    series = []
    for instance, node in ["aN", "bN", "cM"]:
        place = f'instance="{instance}",node="{node}",source="rapl"'
        series.append(counter("request", f'{place},tenant="acme",model="net"', 10))
        parts = {"requests": 10, "server": 1, "idle": 100, "other": 1000}
        series += [counter("meter", f'{place},meter="rapl",part="{part}"', watts) for part, watts in parts.items()]
    expected = [
        expectation("tenant:helmgemm_watts", '{tenant="acme",source="rapl"}', 3 * 10),
        expectation("model:helmgemm_watts", '{model="net",source="rapl"}', 3 * 10),
        expectation("fleet:helmgemm_watts", "{}", 3 * (10 + 1) + 2 * 100),
    ]
    test = {
        "rule_files": ["rules.yml"],
        "tests": [{"interval": "1m", "input_series": series, "promql_expr_test": expected}],
    }
    (tmp_path / "test.yml").write_text(json.dumps(test))
    subprocess.run(["promtool", "test", "rules", tmp_path / "test.yml"], check=True)


def test_the_access_log_ties_a_trace_to_its_row(tmp_path):
    ledger, log = tmp_path / "ledger.db", tmp_path / "access.log"
    names = ["input_ids", "attention_mask", "token_type_ids"]
    body = json.dumps({"inputs": [{"name": name, "datatype": "INT64", "shape": [1, 1], "data": [1]} for name in names]})
    model = f"minilm={os.environ['HELMGEMM_TEST_MINILM']}"
    with serving(ledger, model, "--access-log", log, "--gateway", "127.0.0.1") as address:
        urlopen(f"http://{address}/health").close()
        headers = {"traceparent": TRACE, "Helmgemm-Tenant": "acme"}
        urlopen(Request(f"http://{address}/v2/models/minilm/infer", body.encode(), headers)).close()
    (line,) = map(json.loads, log.read_text().splitlines())
    with closing(sqlite3.connect(ledger)) as rows:
        (row,) = rows.execute("select id, tenant, model, plan, status, reply_uj / 1e6 from requests")
    assert tuple(line[name] for name in ["id", "tenant", "model", "plan", "status", "energy_joules"]) == row
    assert line["traceparent"] == TRACE
