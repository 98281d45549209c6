"""Three tenants behind a real gateway and two replicas: isolation, shares, a quota, a rolling restart, the ledgers."""

import argparse
import json
import statistics
import sys
import tempfile
import time
from collections import Counter
from http import HTTPStatus
from pathlib import Path

from cluster import Cluster, Reply, wait_for
from energy import Call, completion_call, make_calls
from options import describe_machine, positive, suite_parser, verdict
from report import Report

MAX_SLOWDOWN = 3
MAX_SHARE_GAP = 0.1
QUOTA_JOULES = 10
QUOTA_CONNECTIONS = 4
QUOTA_REFUSALS = 1200  # three seconds of them, in which the meter settles the last estimates
FLOOD_CONNECTIONS = 32
ROUNDS = 3


def p99_ms(replies: list[Reply]) -> float:
    return 1000 * statistics.quantiles([reply.seconds for reply in replies], n=100, method="inclusive")[-1]


def count_failures(replies: list[Reply]) -> int:
    return sum(reply.status != HTTPStatus.OK for reply in replies)


class Suite:
    def __init__(self, options: argparse.Namespace, cluster: Cluster) -> None:
        self.seconds, self.cluster, self.report = options.seconds, cluster, Report()
        self.embedding, self.picture, self.speech, self.text = make_calls(options.data)
        prompt = " ".join((options.data / "text/wikitext2.txt").read_text().split()[:200])
        self.long_text = completion_call("smollm", prompt, 32)
        question = json.dumps({"model": "model", "input": "Which of these pages says how tides are predicted?"})
        self.light = Call("model", "MiniLM, a question", "/v1/embeddings", question.encode())
        for call in (self.light, self.embedding, self.picture, self.speech, self.text):
            with cluster.load("search", [call] * 4):
                time.sleep(0.2)

    def sample_light_tenant(self) -> list[Reply]:
        with self.cluster.load("search", [self.light], pause=0.02) as replies:
            time.sleep(self.seconds / ROUNDS)
        return replies

    def check_isolation(self) -> None:
        """The two conditions take turns, and so share the machine's moods."""
        columns = ("the flood", "requests", "p99 alone, ms", "in the flood, ms", "ratio", "by round")
        table = self.report.table(f"A light tenant ({self.light.label}) beside a flood", *columns)
        for call, count in [
            (self.embedding, FLOOD_CONNECTIONS),
            (self.picture, 8),
            (self.long_text, 8),
            (self.speech, 4),
        ]:
            alone, beside, ratios = list[Reply](), list[Reply](), list[float]()
            for _ in range(ROUNDS):
                alone += (quiet := self.sample_light_tenant())
                with self.cluster.load("chat", [call] * count):
                    time.sleep(0.3)
                    beside += (crowded := self.sample_light_tenant())
                ratios.append(p99_ms(crowded) / p99_ms(quiet))
            ratio = p99_ms(beside) / p99_ms(alone)
            figures = (f"{p99_ms(alone):.1f}", f"{p99_ms(beside):.1f}", f"{ratio:.2f}")
            table.add(f"{count} x {call.label}", str(len(beside)), *figures, f"{min(ratios):.1f} to {max(ratios):.1f}")
            self.report.require(ratio <= MAX_SLOWDOWN and not count_failures(beside), f"isolation from {call.label}")

    def busy_seconds(self) -> Counter[str]:
        """Of finished requests, by the meters' own accounts."""
        busy = Counter[str]()
        query = "SELECT tenant, sum(busy_ns) FROM request_devices GROUP BY 1"
        for tenant, busy_ns in self.cluster.query(query):
            busy[tenant] += busy_ns
        return busy

    def check_shares(self) -> None:
        """Each tenant has enough connections to keep work waiting on both replicas."""
        table = self.report.table("Equal weights", "one tenant", "the other", "their compute, s", "gap")
        mixed = [self.embedding, self.picture] * 12
        for ours, theirs in [
            ([self.embedding] * 12, [self.embedding] * 48),
            ([self.light] * 16, mixed),
            ([self.text] * 8, [self.picture] * 12),
        ]:
            with self.cluster.load("search", ours), self.cluster.load("chat", theirs):
                time.sleep(3)
                before = self.busy_seconds()
                time.sleep(2 * self.seconds)
                used = self.busy_seconds() - before
            gap = abs(used["search"] - used["chat"]) / max(used["search"], used["chat"])
            labels = [
                f"{len(calls)} x {' or '.join(dict.fromkeys(call.label for call in calls))}" for calls in (ours, theirs)
            ]
            table.add(*labels, f"{used['search'] / 1e9:.2f} and {used['chat'] / 1e9:.2f}", f"{gap:.1%}")
            self.report.require(gap <= MAX_SHARE_GAP, f"shares of {' and '.join(labels)}")

    def restart_replicas(self) -> None:
        for replica in self.cluster.replicas:
            replica.stop()
            replica.start()
            time.sleep(2)

    def check_quota(self) -> None:
        with self.cluster.load("trial", [self.picture] * QUOTA_CONNECTIONS, pause=0.01) as replies:
            wait_for(lambda: count_failures(replies[-QUOTA_REFUSALS:]) == QUOTA_REFUSALS, "the quota to be spent")
        self.restart_replicas()
        later = self.cluster.ask_once("trial", self.picture)
        query = "SELECT sum(energy_uj) / 1e6, max(energy_uj) / 1e6 FROM requests WHERE tenant = 'trial' GROUP BY tenant"
        by_replica = self.cluster.query(query)
        used, in_flight = sum(row[0] for row in by_replica), QUOTA_CONNECTIONS * max(row[1] for row in by_replica)
        columns = ("quota, J", "used, J", "requests in flight, J", "replicas used", "status after a restart")
        figures = (f"{used:.3f}", f"{in_flight:.3f}", str(len(by_replica)), str(later.status))
        self.report.table("A quota of joules", *columns).add(str(QUOTA_JOULES), *figures)
        self.report.require(abs(used - QUOTA_JOULES) <= in_flight, "the quota's overshoot")
        self.report.require(len(by_replica) == 1, "a tenant with a quota was not pinned")
        self.report.require(later.status == HTTPStatus.TOO_MANY_REQUESTS, "a spent quota after a restart")

    def check_restart(self) -> None:
        streamed = json.dumps(json.loads(self.text.body) | {"stream": True}).encode()
        calls = [self.picture, self.speech, Call("smollm", "", self.text.route, streamed)]
        with self.cluster.load("search", [self.light] * 8) as short, self.cluster.load("chat", calls) as long:
            for _ in range(ROUNDS):
                self.restart_replicas()
        failures = count_failures(short + long)
        table = self.report.table("Rolling restarts", "restarts", "requests", "failed")
        table.add(str(ROUNDS * len(self.cluster.replicas)), str(len(short + long)), str(failures))
        self.report.require(not failures, f"a rolling restart: {Counter(reply.status for reply in short + long)}")

    def check_ledgers(self) -> None:
        answers = Counter(
            (reply.request_id, tenant, reply.status) for tenant, reply in self.cluster.replies if reply.request_id
        )
        rows = Counter(self.cluster.query("SELECT id, tenant, status FROM requests"))
        counts = (answers.total(), rows.total(), (answers - rows).total(), (rows - answers).total())
        self.report.table("The two ledgers", "answers", "rows", "answers with no row", "other rows").add(
            *map(str, counts)
        )
        self.report.require(answers == rows and max(rows.values()) == 1, "the ledgers do not hold every answer once")


def main() -> int:
    checks = {
        "isolation": Suite.check_isolation,
        "shares": Suite.check_shares,
        "quota": Suite.check_quota,
        "restart": Suite.check_restart,
    }
    parser = suite_parser("gateway", __doc__, list(checks))
    parser.add_argument("--seconds", type=positive, default=9, help="of each condition")
    parser.add_argument("--envoy", type=Path, help="that program, in place of nginx")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, Cluster(options, Path(folder), f"{QUOTA_JOULES}/month") as cluster:
        suite = Suite(options, cluster)
        for part in options.parts:
            checks[part](suite)
        for replica in cluster.replicas:
            replica.stop()
        suite.check_ledgers()
    print(f"{describe_machine(options, 'Envoy' if options.envoy else 'nginx')}\n\n{suite.report}")
    return verdict(suite.report)


if __name__ == "__main__":
    sys.exit(main())
