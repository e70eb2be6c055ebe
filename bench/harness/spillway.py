"""`spillway run`, on ports of its own choosing."""

import json
import os
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness import process
from harness.process import Command


@dataclass(frozen=True)
class Spillway:
    process: process.Process
    binary: Path
    config: Path
    # By listener: `data`, `admin` or `upstream:NAME`.
    addresses: Mapping[str, str]
    # What it adds to the environment, for `dlq` too.
    env: Mapping[str, str]

    def url(self, path: str = "", listener: str = "data") -> str:
        return f"http://{self.addresses[listener]}{path}"

    def events(self, message: str) -> list[dict[str, Any]]:
        return _events(self.process.log, message)

    def dlq_command(self, *arguments: str) -> Command:
        """A `spillway dlq` command for this store, good after the proxy has stopped too."""
        return [self.binary, "--config", self.config, "dlq", *arguments]

    def dlq(self, *arguments: str) -> list[dict[str, Any]]:
        """The objects that a `spillway dlq` command prints with `--json`."""
        command = self.dlq_command(*arguments, "--json")
        output = subprocess.check_output(command, env={**os.environ, **self.env})
        return [json.loads(line) for line in output.splitlines()]

    def count(self, state: str) -> int:
        [stats] = self.dlq("stats", "--state", state)
        return int(stats["count"])


@contextmanager
def start(
    binary: Path,
    settings: Mapping[str, Any],
    directory: Path,
    *,
    cpu: int | None = None,
    env: Mapping[str, str] | None = None,
    wrapper: Command = (),
) -> Iterator[Spillway]:
    """Serves `settings`, the contents of a configuration file, and checks for a clean exit.

    `wrapper` is a command that replaces itself with the one that follows it.
    """
    config = directory / "spillway.yaml"
    listeners = {"listen": "127.0.0.1:0", "admin": {"listen": "127.0.0.1:0"}}
    # JSON is YAML, and needs no package to write.
    config.write_text(json.dumps({**listeners, **settings}, indent=2, default=str))
    command: Command = [binary, "run", "--config", config, "--log-format", "json"]
    with process.start([*wrapper, *command], directory, cpu=cpu, env=env) as running:
        running.wait_until(lambda: bool(_events(running.log, "ready")), "ready")
        listening = _events(running.log, "listening")
        addresses = {line["listener"]: line["address"] for line in listening}
        yield Spillway(running, binary, config, addresses, env or {})
    if running.child.returncode != 0:
        raise running.error(f"exited with {running.child.returncode}")


def _events(log: Path, message: str) -> list[dict[str, Any]]:
    # The last line may be half written, and a refusal to start is plain text.
    lines = log.read_text().split("\n")[:-1]
    events = (json.loads(line) for line in lines if line.startswith("{"))
    return [event for event in events if event.get("message") == message]
