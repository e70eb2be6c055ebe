"""Child processes that are waited for by condition, and always stopped."""

import os
import shutil
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from harness import HarnessError

PATIENCE_SECONDS = 30
POLL_SECONDS = 0.01

Command = Sequence[str | Path]


@dataclass(frozen=True)
class Process:
    child: subprocess.Popen[bytes]
    log: Path

    @property
    def pid(self) -> int:
        return self.child.pid

    def wait_until(
        self, condition: Callable[[], bool], what: str, every: float = POLL_SECONDS
    ) -> None:
        """Fails, quoting the log, if the process exits or takes too long."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not condition():
            if self.child.poll() is not None:
                raise self.error(f"exited with {self.child.returncode} before it was {what}")
            if time.monotonic() > deadline:
                raise self.error(f"was not {what} after {PATIENCE_SECONDS} s")
            time.sleep(every)

    def wait_for_port(self, port: int) -> None:
        self.wait_until(lambda: _accepts(port), f"listening on port {port}")

    def stop(self) -> None:
        self.child.terminate()
        try:
            self.child.wait(PATIENCE_SECONDS)
        except subprocess.TimeoutExpired:
            os.killpg(self.pid, signal.SIGKILL)
            self.child.wait()
            raise self.error("ignored SIGTERM") from None

    def error(self, problem: str) -> HarnessError:
        return HarnessError(f"{self.log.stem} {problem}. Its log:\n{self.log.read_text()}")


@contextmanager
def start(
    command: Command,
    directory: Path,
    *,
    cpu: int | None = None,
    env: Mapping[str, str] | None = None,
) -> Iterator[Process]:
    """Runs `command` in `directory`, which also gets its log. `env` adds to the environment."""
    log = directory / f"{Path(command[0]).name}.log"
    with log.open("wb") as output:
        child = subprocess.Popen(
            pinned(command, cpu),
            cwd=directory,
            env={**os.environ, **(env or {})},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            process_group=0,
        )
    process = Process(child, log)
    try:
        yield process
    finally:
        process.stop()


def pinned(command: Command, cpu: int | None) -> Command:
    """Pins before the program starts, since servers size their thread pools from the mask."""
    resolved = [_find_program(command[0]), *command[1:]]
    return resolved if cpu is None else ["taskset", "--cpu-list", str(cpu), *resolved]


def free_ports(count: int) -> list[int]:
    """Distinct ports, for servers that cannot choose their own and report them."""
    # All are held until the last is chosen, or the kernel could give one out twice.
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [held.getsockname()[1] for held in sockets]
    for held in sockets:
        held.close()
    return ports


def _find_program(name: str | Path) -> str:
    # Debian puts servers in /usr/sbin, which only root has on PATH.
    found = shutil.which(name) or shutil.which(name, path="/usr/sbin")
    if found is None:
        raise HarnessError(f"cannot find the program {name}")
    return found


def _accepts(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
