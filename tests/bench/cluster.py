"""The shipped gateway files, as they are, before two replicas. Each of those, and each tenant, is a host of its own."""

import argparse
import os
import re
import sqlite3
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import Any

from energy import MODELS, Call
from engines import Process
from hosts import Host

DEPLOY = Path(__file__).parents[2] / "clients/deploy"
GATEWAY, PORT = "10.0.0.1", 8000
REPLICAS = {"replica1": "10.0.0.11", "replica2": "10.0.0.12"}
TENANTS = {"search": "10.1.1.2", "chat": "10.1.2.2", "trial": "10.1.3.2"}
NO_REPLY = 0


@dataclass(frozen=True)
class Reply:
    status: int
    request_id: str | None
    seconds: float


def wait_for(condition: Callable[[], object], what: str) -> None:
    end = time.monotonic() + 600
    while not condition():
        if time.monotonic() > end:
            raise SystemExit(f"Waited in vain for {what}.")
        time.sleep(0.02)


class Replica:
    """It has one core to itself, as far as helmgemm goes."""

    def __init__(self, options: argparse.Namespace, host: Host, core: int, config: Path) -> None:
        self.ledger, self.log = config.with_name(f"{host.name}.db"), config.with_name(f"{host.name}.log")
        serve = [options.build / "helmgemm", "serve", *(f"{name}={source}" for name, source in self.files(options))]
        serve += ["--listen", f"0.0.0.0:{PORT}", "--config", config, "--db", self.ledger, "--device", "cpu"]
        self.command = host.command("taskset", "-c", str(core), *serve, "--drain-delay", "1")
        self.start()

    @staticmethod
    def files(options: argparse.Namespace) -> Iterator[tuple[str, Path]]:
        for name, source in MODELS.items():
            path = subprocess.check_output([options.build / "helmgemm", "pull", source], text=True)
            yield name, Path(path.strip()).parent

    def start(self) -> None:
        with self.log.open("wb") as log:
            self.server = Process(self.log.stem, self.command, log)
        wait_for(lambda: "listening on" in self.log.read_text() or self.server.process.poll() is not None, "a replica")
        if self.server.process.poll() is not None:
            raise SystemExit(self.log.read_text())

    def stop(self) -> None:
        self.server.process.terminate()
        self.server.process.communicate()

    def query(self, sql: str, *values: object) -> list[Any]:
        with closing(sqlite3.connect(self.ledger)) as ledger:
            return ledger.execute(sql, values).fetchall()


class Cluster(ExitStack):
    def __init__(self, options: argparse.Namespace, folder: Path, quota: str) -> None:
        super().__init__()
        self.replies: list[tuple[str, Reply]] = []
        self.hosts = {name: self.enter_context(closing(Host(name))) for name in ["gateway", *REPLICAS, *TENANTS]}
        gateway = self.hosts["gateway"]
        gateway.run(f"ip address add {GATEWAY} dev lo")
        for name, address in (REPLICAS | TENANTS).items():
            gateway.link(self.hosts[name])
            gateway.run(f"ip route add {address} dev {name} src {GATEWAY}")
            self.hosts[name].run(f"ip address add {address} peer {GATEWAY} dev gateway")

        new_key = subprocess.run([options.build / "helmgemm", "key", "new"], check=True, capture_output=True, text=True)
        key_line = new_key.stdout.splitlines()[1]
        settings = re.sub(r"joules = .*", f"joules = {quota}", (DEPLOY / "helmgemm.conf").read_text())
        config = folder / "helmgemm.conf"
        config.write_text(settings.replace("[end]", f"[operator prometheus]\n{key_line}\n[end]"))
        cores = sorted(os.sched_getaffinity(0))
        self.replicas = [Replica(options, self.hosts[name], cores[at], config) for at, name in enumerate(REPLICAS)]

        nginx = ["nginx", "-c", DEPLOY / "nginx/nginx.conf", "-g", f"daemon off; pid {folder}/nginx.pid;"]
        envoy = [options.envoy, "-c", DEPLOY / "envoy.yaml", "--disable-hot-restart"]
        with (folder / "gateway.log").open("wb") as log:
            proxy = Process("gateway", gateway.command(*(envoy if options.envoy else nginx)), log)
        self.callback(proxy.process.communicate)
        self.callback(proxy.process.terminate)
        probe = Call("", "", "/v2/repository/index", b"")
        wait_for(lambda: self.ask_once("search", probe).status == HTTPStatus.OK, "the gateway")

    def ask(self, tenant: str, connection: HTTPConnection, call: Call) -> Reply:
        """It never tries again, and claims to be somebody else, which the gateway must correct."""
        start = time.perf_counter()
        try:
            headers = {"Content-Type": call.content_type, "Helmgemm-Tenant": "impostor"}
            connection.request("POST", call.route, call.body, headers)
            answer = connection.getresponse()
            answer.read()
            request_id = answer.headers["X-Request-Id"] if "Helmgemm-Plan" in answer.headers else None
            reply = Reply(answer.status, request_id, time.perf_counter() - start)
        except (OSError, HTTPException):
            connection.close()
            reply = Reply(NO_REPLY, None, time.perf_counter() - start)
        self.replies.append((tenant, reply))
        return reply

    @contextmanager
    def load(self, tenant: str, calls: list[Call], pause: float = 0) -> Iterator[list[Reply]]:
        """A connection repeats each call, at least once, for as long as the context lasts."""
        replies: list[Reply] = []
        is_over = threading.Event()

        def repeat(call: Call) -> None:
            self.hosts[tenant].enter()
            with closing(HTTPConnection(GATEWAY, PORT)) as connection:
                replies.append(self.ask(tenant, connection, call))
                while not is_over.wait(pause):
                    replies.append(self.ask(tenant, connection, call))

        threads = [threading.Thread(target=repeat, args=[call]) for call in calls]
        for thread in threads:
            thread.start()
        try:
            yield replies
        finally:
            is_over.set()
            for thread in threads:
                thread.join()

    def ask_once(self, tenant: str, call: Call) -> Reply:
        with self.load(tenant, [call]) as replies:
            pass
        return replies[0]

    def query(self, sql: str, *values: object) -> list[Any]:
        return [row for replica in self.replicas for row in replica.query(sql, *values)]
