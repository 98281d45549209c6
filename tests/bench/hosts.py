"""Hosts that are network namespaces. They have no way out, and end with this process. Making them takes root."""

import ctypes
import os
import subprocess
from pathlib import Path

from engines import Process

CLONE_NEWNET = 0x40000000


class Host(Process):
    def __init__(self, name: str) -> None:
        super().__init__(name, ["unshare", "--net", "sh", "-c", "ip link set lo up && echo up && exec cat"])
        assert self.process.stdout
        if not self.process.stdout.readline():
            raise SystemExit("Cannot make a network namespace: this suite needs root and iproute2.")
        self.namespace = Path(f"/proc/{self.process.pid}/ns/net")

    def command(self, *words: str | Path) -> list[str | Path]:
        return ["nsenter", f"--net={self.namespace}", *words]

    def run(self, line: str) -> None:
        subprocess.run(self.command(*line.split()), check=True)

    def link(self, other: "Host") -> None:
        """Each end of the link is named after the host that it leads to."""
        self.run(f"ip link add name {other.name} type veth peer name {self.name} netns {other.process.pid}")
        self.run(f"ip link set dev {other.name} up")
        other.run(f"ip link set dev {self.name} up")

    def enter(self) -> None:
        """Moves the calling thread, and so the sockets that it makes from now on."""
        with self.namespace.open() as file:
            if ctypes.CDLL(None, use_errno=True).setns(file.fileno(), CLONE_NEWNET):
                raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
