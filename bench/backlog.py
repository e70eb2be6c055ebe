"""Time and memory to fill, open, search, export and replay a large store. Needs GNU time."""

import argparse
import json
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing
from http.client import HTTPConnection
from pathlib import Path
from statistics import median
from urllib.parse import urlencode

import table
from harness import HarnessError, nginx, process, spillway, timed, usage, wrk
from harness.spillway import Spillway
from options import positive

LOAD = wrk.Load("1 KiB POST", request_bytes=wrk.KIB, response_bytes=0)
LONGEST_BURST_SECONDS = 10
PAGE = 50
ROUNDS = 5
TIMEOUT_SECONDS = 300
# A filter, and whether it matches every entry or none. None is the worst case: no early end.
FILTERS = [
    ("category", "network", True),
    ("status", "418", False),
    ("path", "/absent/*", False),
    ("run_id", "absent", False),
]

Row = dict[str, str]


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--entries", type=positive, default=1_000_000, help="at least; default: %(default)s"
    )


def run(options: argparse.Namespace, directory: Path) -> None:
    # Nothing listens here until the replay.
    [port] = process.free_ports(1)
    upstream = {"url": f"http://127.0.0.1:{port}", "dead_letter": {"respond": "accepted"}}
    store = directory / "store"
    settings = {"store": {"dir": store}, "upstreams": {"api": upstream}}

    def start() -> AbstractContextManager[Spillway]:
        return spillway.start(options.binary, settings, Path(tempfile.mkdtemp(dir=directory)))

    with start() as proxy:
        receipts, filling = _fill(proxy, options.entries)
    stored = _count(proxy, "scheduled")
    # More is right: wrk does not count the requests that are under way when it stops.
    if stored < receipts:
        raise HarnessError(f"{receipts} requests were accepted, but {stored} are scheduled")
    store_mib = sum(file.stat().st_size for file in store.iterdir()) / wrk.MIB

    started = time.monotonic()
    with start() as proxy:
        seconds = time.monotonic() - started
        ready = _row("Start to ready", seconds, usage.peak_rss_mib(proxy.process.pid))
        rows = [filling, ready, *_searches(proxy)]
    rows += [_command(proxy, "list", "--json"), _command(proxy, "export")]
    rows.append(_replay(proxy, port, stored, directory))
    print(table.markdown(rows))
    print(
        f"\n{stored:,} entries in {store_mib:,.0f} MiB. Pages and stats are medians of {ROUNDS},"
        " with the proxy running; the last three commands ran once, with it stopped."
    )


def _fill(proxy: Spillway, entries: int) -> tuple[int, Row]:
    """wrk runs for a time, not for a count, so each burst is sized from the rate so far."""
    receipts, seconds, burst = 0, 0.0, 1
    while receipts < entries:
        traffic = wrk.send(LOAD, proxy.url("/api"), burst)
        receipts += traffic.requests
        seconds += traffic.seconds
        print(f"Accepted {receipts:,}", file=sys.stderr)
        burst = max(1, min(LONGEST_BURST_SECONDS, int((entries - receipts) * seconds / receipts)))
    step = f"Accept {LOAD.title}s, {receipts / seconds:,.0f} a second"
    return receipts, _row(step, seconds, usage.peak_rss_mib(proxy.process.pid))


def _searches(proxy: Spillway) -> Iterator[Row]:
    for name, value, matches in FILTERS:
        option = "--" + name.replace("_", "-")
        yield _command(proxy, "list", "--limit", str(PAGE), option, value, rounds=ROUNDS)
        target = "/api/dead-letters?" + urlencode({"limit": PAGE, name: value}, safe="/*")
        seconds = [_get_page(proxy, target, PAGE if matches else 0) for _ in range(ROUNDS)]
        yield _row(f"`GET {target}`", median(seconds), usage.peak_rss_mib(proxy.process.pid))
    yield _command(proxy, "stats", rounds=ROUNDS)


def _get_page(proxy: Spillway, target: str, expected: int) -> float:
    with closing(HTTPConnection(proxy.addresses["admin"], timeout=TIMEOUT_SECONDS)) as client:
        started = time.monotonic()
        client.request("GET", target)
        response = client.getresponse()
        body = response.read()
        seconds = time.monotonic() - started
    if response.status != 200 or len(json.loads(body)["entries"]) != expected:
        raise HarnessError(
            f"{target} gave {response.status}, not {expected} entries: {body[:500]!r}"
        )
    return seconds


def _replay(proxy: Spillway, port: int, stored: int, directory: Path) -> Row:
    origin = f"server {{ listen 127.0.0.1:{port} backlog=4096; location / {{ return 200; }} }}"
    with nginx.start(origin, directory, port=port):
        row = _command(proxy, "replay", "--state", "scheduled")
    if (resolved := _count(proxy, "resolved")) != stored:
        raise HarnessError(f"the replay resolved {resolved} of {stored} entries")
    return row


def _count(proxy: Spillway, state: str) -> int:
    [stats] = proxy.dlq("stats", "--state", state)
    return int(stats["count"])


def _command(proxy: Spillway, *arguments: str, rounds: int = 1) -> Row:
    costs = [timed.run(proxy.dlq_command(*arguments)) for _ in range(rounds)]
    return _row(
        f"`dlq {' '.join(arguments)}`",
        median(cost.seconds for cost in costs),
        max(cost.peak_rss_mib for cost in costs),
    )


def _row(step: str, seconds: float, peak_rss_mib: float) -> Row:
    print(f"{step}: {seconds:.3f} s, {peak_rss_mib:.1f} MiB", file=sys.stderr)
    return {"Step": step, "Seconds": f"{seconds:.3f}", "Peak RSS MiB": f"{peak_rss_mib:.1f}"}
