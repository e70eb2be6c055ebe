"""The writes and syncs of a process, as strace reports them."""

import re
from dataclasses import dataclass
from pathlib import Path

from harness import process

WRITES = ("write", "writev", "pwrite64", "pwritev", "sendto", "sendmsg")
SYNCS = ("fsync", "fdatasync")


@dataclass(frozen=True)
class Call:
    name: str
    # The path behind the file descriptor.
    file: bytes
    data: bytes
    succeeded: bool
    # Line numbers in the trace, which order the calls of all threads.
    began: int
    ended: int


def wrapper(trace: Path) -> process.Command:
    """With -D the program keeps the wrapper's process id, so signals reach it."""
    calls = "trace=" + ",".join(WRITES + SYNCS)
    return ["strace", "-D", "-f", "-y", "-xx", "-s", "65536", "-e", calls, "-o", trace]


def finished_calls(trace: Path) -> list[Call]:
    calls = []
    # By thread: a call that another thread's call interrupted takes two lines.
    unfinished: dict[str, tuple[int, str]] = {}
    # The last line may be half written.
    for number, line in enumerate(trace.read_text().split("\n")[:-1]):
        thread, text = line.split(maxsplit=1)
        if text.endswith("<unfinished ...>"):
            unfinished[thread] = number, text
            continue
        began, head = unfinished.pop(thread, (number, ""))
        if call := re.fullmatch(r"(\w+)\(\d+<(.*?)>(.*) = (\S+).*", head + text):
            name, file, arguments, result = call.groups()
            calls.append(
                Call(name, _bytes(file), _bytes(arguments), result.isdecimal(), began, number)
            )
    return calls


def _bytes(text: str) -> bytes:
    return bytes.fromhex("".join(re.findall(r"\\x(..)", text)))
