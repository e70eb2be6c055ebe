"""Sends an exact count of requests that differ by a number, with wrk."""

import subprocess
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from harness import HarnessError, process, wrk
from harness.spillway import Spillway

SCRIPT = Path(__file__).with_suffix(".lua")
# Stands for the request's number, in its target, headers or body.
NUMBER = "NNNNNNNN"
KIB_BODY = NUMBER.ljust(wrk.KIB, "x")
LONGEST_SECONDS = 900


@dataclass(frozen=True)
class Requests:
    method: str
    target: str
    body: str = ""
    headers: Mapping[str, str] = field(default_factory=dict)
    status: int = 200
    # The numbers start again after this many.
    distinct: int = 10 ** len(NUMBER)

    def send(self, proxy: Spillway, count: int, connections: int = 64) -> None:
        """Fails unless each is answered with `status`."""
        command = ["wrk", "--threads=1", f"--connections={connections}", f"--script={SCRIPT}"]
        command += [f"--header={name}: {value}" for name, value in self.headers.items()]
        command += [f"--duration={LONGEST_SECONDS}s", proxy.url(self.target), "--", NUMBER]
        command += [self.method, self.body, str(count), str(self.distinct), str(self.status)]
        done = subprocess.run(process.pinned(command, None), capture_output=True, text=True)
        if done.returncode != 0:
            raise HarnessError(f"{self.method} {self.target}: {done.stderr}")


def spelled(number: int) -> str:
    return str(number).zfill(len(NUMBER))
