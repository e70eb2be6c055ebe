"""How often workers that share a rate limit run into it, and how long their job takes."""

import argparse
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from email.utils import formatdate
from pathlib import Path

import table
from drills import limits, senders, workers
from harness import scripted
from options import some_of

REQUESTS = 800
LATENCY_SECONDS = 0.02

# By option: the name in the table, and the limit.
APIS: Mapping[str, tuple[str, Callable[[], limits.Limit]]] = {
    "headers": (
        f"{limits.WINDOW_SECONDS} s window, quota headers",
        lambda: limits.FixedWindow(quota_headers=True),
    ),
    "retry-after": (
        f"{limits.WINDOW_SECONDS} s window, Retry-After only",
        lambda: limits.FixedWindow(quota_headers=False),
    ),
    "bare": ("token bucket, bare 429", limits.TokenBucket),
}
SENDERS = {"spillway": "Spillway", "urllib3": "urllib3 Retry"}


class Api:
    """Judges each call as it arrives, and answers `LATENCY_SECONDS` later."""

    def __init__(self, limit: limits.Limit) -> None:
        self._lock = threading.Lock()
        self._limit = limit
        self.throttles = 0

    def answer(self, _: scripted.Request) -> scripted.Response:
        with self._lock:
            now = time.time()
            verdict = self._limit.judge(now)
            self.throttles += not verdict.allowed
        time.sleep(LATENCY_SECONDS)
        headers = {"Date": formatdate(now, usegmt=True), **verdict.headers}
        return scripted.Response(200 if verdict.allowed else 429, headers=headers)


def add_options(parser: argparse.ArgumentParser) -> None:
    for option, choices in (("--apis", APIS), ("--senders", SENDERS)):
        parser.add_argument(
            option, type=some_of(choices), default=",".join(choices), help="default: %(default)s"
        )


def run(options: argparse.Namespace, directory: Path) -> None:
    def through_spillway(url: str) -> AbstractContextManager[senders.Sender]:
        own_directory = Path(tempfile.mkdtemp(dir=directory))
        return senders.through_spillway(options.binary, {"url": url}, own_directory)

    connect: Mapping[str, senders.Connect] = {
        "spillway": through_spillway,
        "urllib3": senders.with_urllib3_retry,
    }
    rows = [
        _drill(*APIS[api], SENDERS[sender], connect[sender])
        for api in options.apis
        for sender in options.senders
    ]
    print(table.markdown(rows))
    print(
        f"\n{workers.COUNT} workers make {REQUESTS} GETs. The API allows {limits.PER_SECOND}"
        f" a second, and answers in {LATENCY_SECONDS * 1000:.0f} ms."
    )


def _drill(
    api_name: str, limit: Callable[[], limits.Limit], sender_name: str, connect: senders.Connect
) -> dict[str, str]:
    print(f"Quota, {api_name}, {sender_name}", file=sys.stderr)
    api = Api(limit())
    with scripted.serve(api.answer) as port, connect(f"http://127.0.0.1:{port}") as sender:
        _wait_for_new_window()
        started = time.monotonic()
        statuses = workers.run(lambda number: sender.send("GET", f"/items/{number}", {}), REQUESTS)
        seconds = time.monotonic() - started
    return {
        "API": api_name,
        "Sender": sender_name,
        "429s": f"{api.throttles:,}",
        "Failed": f"{sum(status != 200 for status in statuses):,}",
        "Seconds": f"{seconds:.1f}",
    }


def _wait_for_new_window() -> None:
    """A sender that started late in a window would finish sooner than one that started early."""
    now = time.time()
    time.sleep(limits.window_end(now) - now)
