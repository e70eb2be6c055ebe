"""The CPU time and memory of a process and its descendants, from /proc."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

PROC = Path("/proc")


class CpuMeter:
    """User and system time from now on. schedstat counts nanoseconds, where stat counts 10 ms."""

    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._start = self._nanoseconds_by_thread()

    def seconds(self) -> float:
        # By thread, or an idle pool thread that exits would take its past time off the total.
        now = self._nanoseconds_by_thread()
        return sum(spent - self._start.get(thread, 0) for thread, spent in now.items()) / 1e9

    def _nanoseconds_by_thread(self) -> dict[Path, int]:
        spent = {}
        for pid in _family(self._pid):
            for thread in (PROC / str(pid) / "task").iterdir():
                with suppress(FileNotFoundError, ProcessLookupError):
                    spent[thread] = int((thread / "schedstat").read_text().split()[0])
        return spent


def peak_rss_mib(pid: int) -> float:
    """The sum of each process's peak, so pages that two of them share count twice."""
    return sum(int(_status(member)["VmHWM"].removesuffix("kB")) for member in _family(pid)) / 1024


def _family(pid: int) -> Iterator[int]:
    yield pid
    # Not every kernel has /proc/PID/task/TID/children.
    for entry in PROC.glob("[0-9]*"):
        with suppress(FileNotFoundError, ProcessLookupError):
            if int(_status(int(entry.name))["PPid"]) == pid:
                yield from _family(int(entry.name))


def _status(pid: int) -> dict[str, str]:
    lines = (PROC / str(pid) / "status").read_text(errors="replace").splitlines()
    return dict(line.split(":", 1) for line in lines)
