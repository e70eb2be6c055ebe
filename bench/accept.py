"""The cost of a synced write: Spillway's dead letters beside Valkey's XADD, on one disk."""

import argparse
import csv
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median
from typing import NamedTuple

import table
from harness import HarnessError, process, spillway, usage, valkey, wrk
from options import add_rounds

LOAD = wrk.Load("1 KiB POST", connections=64, request_bytes=wrk.KIB, response_bytes=0)
# No rewrites of the log: they would cost Valkey time, in a child that the meter misses.
SYNCED = ["--appendonly", "yes", "--appendfsync", "always", "--auto-aof-rewrite-percentage", "0"]
STREAM = "letters"
BATCH = 20_000


class Measurement(NamedTuple):
    per_second: float
    cpu_us: float
    peak_rss_mib: float


add_options = add_rounds


def run(options: argparse.Namespace, directory: Path) -> None:
    sides = {"Spillway": _spillway, "Valkey": _valkey}
    rounds: dict[str, list[Measurement]] = {name: [] for name in sides}
    for number in range(options.rounds):
        # Every other round runs backwards, so that a drift in the disk's speed favours nobody.
        for name in reversed(sides) if number % 2 else sides:
            with tempfile.TemporaryDirectory(dir=directory) as home:
                result = sides[name](options, Path(home))
            print(f"{name}: {result.per_second:,.0f}/s, {result.cpu_us:.1f} µs", file=sys.stderr)
            rounds[name].append(result)
    ours, theirs = (Measurement(*map(median, zip(*rounds[name], strict=True))) for name in sides)
    ratios = Measurement(*(mine / other for mine, other in zip(ours, theirs, strict=True)))
    rows = [
        _row("Spillway, 202 once synced", ours, ",.1f"),
        _row("Valkey, XADD with `appendfsync always`", theirs, ",.1f"),
        _row("Spillway / Valkey", ratios, ".2f"),
    ]
    print(table.markdown(rows))
    print(f"\nMedians. Rounds: {options.rounds}, of {options.seconds} s, each on an empty store.")


def _spillway(options: argparse.Namespace, directory: Path) -> Measurement:
    [closed_port] = process.free_ports(1)
    upstream = {"url": f"http://127.0.0.1:{closed_port}", "dead_letter": {"respond": "accepted"}}
    # A stop would spend the whole default grace waiting for an API that is down.
    settings = {
        "shutdown_grace": "2s",
        "store": {"dir": directory / "store"},
        "upstreams": {"api": upstream},
    }
    with spillway.start(options.binary, settings, directory) as proxy:
        meter = usage.CpuMeter(proxy.process.pid)
        # The API is down, so a 202 is the only answer that wrk does not count as an error.
        traffic = wrk.send(LOAD, proxy.url("/api"), options.seconds)
        result = _measurement(proxy.process, meter, traffic.requests, traffic.seconds)
    _check(answered=traffic.requests, stored=proxy.count("scheduled"), stops=1)
    return result


def _valkey(options: argparse.Namespace, directory: Path) -> Measurement:
    with valkey.start(directory, arguments=SYNCED) as server:
        meter = usage.CpuMeter(server.process.pid)
        # valkey-benchmark runs for a count, not for a time.
        batches: list[float] = []
        while sum(batches) < options.seconds:
            batches.append(_add_batch(server))
        answered = len(batches) * BATCH
        result = _measurement(server.process, meter, answered, sum(batches))
        _check(answered=answered, stored=int(server.ask("XLEN", STREAM)), stops=len(batches))
    return result


def _add_batch(server: valkey.Valkey) -> float:
    """Returns the seconds that it took, by the client's own clock, which leaves out its start."""
    command = ["valkey-benchmark", "-h", "127.0.0.1", "-p", str(server.port), "-a", valkey.PASSWORD]
    command += ["--csv", "-c", str(LOAD.connections), "-n", str(BATCH)]
    command += ["XADD", STREAM, "*", "body", "x" * LOAD.request_bytes]
    output = subprocess.check_output(process.pinned(command, None), text=True)
    [report] = csv.DictReader(output.splitlines())
    return BATCH / float(report["rps"])


def _measurement(
    server: process.Process, meter: usage.CpuMeter, writes: int, seconds: float
) -> Measurement:
    cpu_us = meter.seconds() * 1e6 / writes
    return Measurement(writes / seconds, cpu_us, usage.peak_rss_mib(server.pid))


def _check(*, answered: int, stored: int, stops: int) -> None:
    # Each time that the clients stop, each may have a write under way that it does not count.
    if not answered <= stored <= answered + stops * LOAD.connections:
        raise HarnessError(f"{answered:,} writes were answered, but {stored:,} are stored")


def _row(title: str, result: Measurement, digits: str) -> dict[str, str]:
    cells = (f"{value:{digits}}" for value in result)
    headings = ("Writes a second", "CPU µs each", "Peak MiB")
    return {"1 KiB from 64 clients": title, **dict(zip(headings, cells, strict=True))}
