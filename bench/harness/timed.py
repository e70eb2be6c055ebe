"""The time and peak memory of a command that runs to its end."""

import resource
import subprocess
import tempfile
import time
from dataclasses import dataclass

from harness import HarnessError, process


@dataclass(frozen=True)
class Cost:
    seconds: float
    peak_rss_mib: float
    cpu_seconds: float


def run(command: process.Command) -> Cost:
    """Sends the output to /dev/null, and fails unless the command exits with 0."""
    # GNU time, because a direct child's peak would start from this interpreter's size.
    with tempfile.NamedTemporaryFile("r") as peak_kib:
        measured = process.pinned(["time", "-f", "%M", "-o", peak_kib.name, *command], None)
        started, spent = time.monotonic(), _children_cpu_seconds()
        done = subprocess.run(
            measured, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
        )
        seconds = time.monotonic() - started
        if done.returncode != 0:
            words = " ".join(map(str, command))
            raise HarnessError(f"`{words}` exited with {done.returncode}: {done.stderr}")
        return Cost(seconds, int(peak_kib.read()) / 1024, _children_cpu_seconds() - spent)


def _children_cpu_seconds() -> float:
    """Of those that have ended. This counts microseconds, where GNU time prints 10 ms."""
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return used.ru_utime + used.ru_stime
