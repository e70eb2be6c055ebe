"""Sends a load with wrk."""

import json
import subprocess
from dataclasses import dataclass
from pathlib import Path

from harness import HarnessError, process

SCRIPT = Path(__file__).with_suffix(".lua")
KIB = 1024
MIB = 1024 * KIB


@dataclass(frozen=True)
class Load:
    title: str
    connections: int = 64
    request_bytes: int = 0
    response_bytes: int = KIB
    https_origin: bool = False

    @property
    def method(self) -> str:
        return "POST" if self.request_bytes else "GET"

    @property
    def path(self) -> str:
        return f"/{self.response_bytes}"


@dataclass(frozen=True)
class Traffic:
    requests: int
    seconds: float
    p99_ms: float


def send(load: Load, base_url: str, seconds: int, cpu: int | None = None) -> Traffic:
    """Fails on any error, since an error is cheaper to serve than the real answer."""
    command = ["wrk", "--threads=1", f"--connections={load.connections}", f"--duration={seconds}s"]
    command += ["--timeout=10s", f"--script={SCRIPT}", base_url + load.path]
    command += ["--", load.method, str(load.request_bytes)]
    output = subprocess.check_output(process.pinned(command, cpu), text=True)
    report = json.loads(output.splitlines()[-1])
    requests = report["requests"]
    if any(report["errors"].values()):
        raise HarnessError(f"errors among {requests} requests: {report['errors']}")
    if requests == 0 or report["bytes"] < requests * load.response_bytes:
        raise HarnessError(f"responses are missing or short: {report}")
    return Traffic(requests, report["duration_us"] / 1e6, report["p99_us"] / 1e3)
