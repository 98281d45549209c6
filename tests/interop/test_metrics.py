"""Prometheus itself scrapes /metrics, and its figures are compared with the replies and the ledger."""

import json
import re
import socket
import sqlite3
import subprocess
from contextlib import closing, suppress
from urllib.parse import urlencode

import pytest
from traffic import HOSTILE, ask, complete, infer, serving_tiny_models, wait_for

GATEWAY_NAMES = {
    "vllm:num_requests_waiting",
    "vllm:num_requests_running",
    "vllm:kv_cache_usage_perc",
    "vllm:cache_config_info",
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("metrics")


@pytest.fixture(scope="module")
def address(folder):
    with serving_tiny_models(folder) as where:
        yield where


def read_ledger(folder, sql):
    with closing(sqlite3.connect(folder / "ledger.db")) as ledger:
        return ledger.execute(sql).fetchall()


@pytest.fixture(scope="module")
def usages(address, folder):
    """Sends the traffic, waits until it is settled, and gives the usage of each completion."""
    assert [infer(address, tenant) for tenant in ["acme", "acme", HOSTILE, None]] == [200] * 4
    assert [infer(address, "acme", f"absent-{i}") for i in range(3)] == [404] * 3
    found = [complete(address, "acme") for _ in range(2)]
    wait_for(lambda: not read_ledger(folder, "select id from requests where not settled"))
    return found


@pytest.fixture(scope="module")
def query(address, folder, usages):
    """Runs PromQL, and gives the value for each tuple of the labels asked for."""
    scrape = {"job_name": "helmgemm", "scrape_interval": "50ms", "static_configs": [{"targets": [address]}]}
    (folder / "prometheus.yml").write_text(json.dumps({"scrape_configs": [scrape]}))
    with socket.create_server(("127.0.0.1", 0)) as reserved:
        own_address = f"127.0.0.1:{reserved.getsockname()[1]}"

    def run(promql, *labels):
        results = json.loads(ask(own_address, f"/api/v1/query?{urlencode({'query': promql})}")[1])["data"]["result"]
        return {tuple(each["metric"][label] for label in labels): float(each["value"][1]) for each in results}

    def has_scraped():
        assert prometheus.poll() is None
        with suppress(ConnectionError):
            return ask(own_address, "/-/ready")[0] == 200 and run("count_over_time(up[1m]) >= 5")

    options = ["--config.file=prometheus.yml", "--storage.tsdb.path=data", f"--web.listen-address={own_address}"]
    with subprocess.Popen(["prometheus", *options], cwd=folder) as prometheus:
        try:
            wait_for(has_scraped)
            yield run
        finally:
            prometheus.terminate()


def promtool(text):
    done = subprocess.run(["promtool", "check", "metrics"], input=text, capture_output=True, text=True)
    return done.returncode, (done.stdout + done.stderr).splitlines()


def test_promtool_remarks_only_on_the_colons_that_gateways_demand(address, usages):
    text = ask(address, "/metrics")[1]
    assert set(promtool(text)[1]) == {f"{name} metric names should not contain ':'" for name in GATEWAY_NAMES}
    assert promtool(re.sub(r"^(# \w+ )?vllm:", r"\1vllm_", text, flags=re.MULTILINE)) == (0, [])


def test_no_sample_is_dropped_and_gateways_find_one_series_of_each_name(address, query):
    lines = [line for line in ask(address, "/metrics")[1].splitlines() if not line.startswith("#")]
    assert query("up") == {(): 1}
    assert query('count({__name__=~"helmgemm_.*|vllm:.*"})') == {(): len(lines)}
    assert query('count by (__name__) ({__name__=~"vllm:.*"})', "__name__") == {(name,): 1 for name in GATEWAY_NAMES}


def test_requests_and_tokens_are_those_of_the_replies(query, usages):
    assert query("helmgemm_requests_total", "tenant", "model", "status") == {
        ("acme", "net", "200"): 2,
        (HOSTILE, "net", "200"): 1,
        ("default", "net", "200"): 1,
        ("acme", "(unknown)", "404"): 3,
        ("acme", "llm", "200"): 2,
    }
    assert query("helmgemm_input_tokens_total") == {(): sum(usage["prompt_tokens"] for usage in usages)}
    assert query("helmgemm_output_tokens_total") == {(): sum(usage["completion_tokens"] for usage in usages)}
    assert query("helmgemm_first_token_seconds_count", "model") == {("llm",): 2}
    medians = query("histogram_quantile(0.5, helmgemm_request_duration_seconds_bucket) > 0", "model")
    assert set(medians) == {("net",), ("llm",)}


def test_joules_are_the_ledger_s_to_the_microjoule(query, folder):
    rows = read_ledger(folder, "select tenant, model, sum(energy_uj) from requests where status = 200 group by 1, 2")
    wanted = {(tenant, model): energy_uj for tenant, model, energy_uj in rows if energy_uj}
    found = query("round(1e6 * sum by (tenant, model) (helmgemm_request_energy_joules_total))", "tenant", "model")
    assert found == wanted
    parts = query("round(1e6 * sum by (part) (helmgemm_meter_energy_joules_total))", "part")
    assert parts["requests",] == sum(wanted.values()) > 0
    assert set(parts) == {("requests",), ("idle",), ("server",), ("other",)}


def test_a_locked_ledger_is_reported_and_holds_up_no_scrape(tmp_path):
    with serving_tiny_models(tmp_path) as address, closing(sqlite3.connect(tmp_path / "ledger.db")) as ledger:
        ledger.execute("begin immediate")
        assert infer(address, "acme") == 503
        text = ask(address, "/metrics")[1]
        assert "\nhelmgemm_ledger_up 0\n" in text
        assert re.findall(r'helmgemm_requests_total.*status="(\d+)"} (\d+)', text) == [("503", "1")]
        ledger.rollback()
        wait_for(lambda: "\nhelmgemm_ledger_up 1\n" in ask(address, "/metrics")[1])
