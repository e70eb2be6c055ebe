"""How closely five proxies keep to one rate and one hint, and what they cost Redis and a bucket."""

import argparse
import secrets
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import urllib3

import table
from harness import HarnessError, aws, fleet, scripted, spillway, usage, valkey
from harness.fleet import Demand
from harness.spillway import Spillway
from options import positive

PROXIES = 5
RATE = 200
SETTLE_SECONDS = 4
HINTS = 5
HINT_SECONDS = 1
HINT_DEMAND = Demand(1, period=0.01)
ENTRIES = 200
BODY_BYTES = 1024

HUNGRY, LIGHT, IDLE = Demand(8), Demand(1, period=0.1), Demand(0)
LOADS = {
    "idle": [IDLE] * PROXIES,
    "even": [HUNGRY] * PROXIES,
    "one busy, four at 10/s": [HUNGRY, *[LIGHT] * (PROXIES - 1)],
    "one busy, four idle": [HUNGRY, *[IDLE] * (PROXIES - 1)],
}


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--seconds", type=positive, default=10, help="for each load; default: %(default)s"
    )


def run(options: argparse.Namespace, directory: Path) -> None:
    limit = {"rate": f"{RATE}/s"}
    with _fleet(options.binary, limit, directory) as (server, api, proxies):
        rows = [_rate(name, server, api, proxies, options.seconds) for name in LOADS]
    # With no pacing, so that nothing but the hold stops a call.
    with _fleet(options.binary, {"adaptive": False}, directory) as (_, api, proxies):
        delays = _hint_delays_ms(api, proxies)
    shipped = _bytes_per_shipped_entry(options.binary, directory)
    print(table.markdown(rows))
    print(
        f"\n{PROXIES} proxies share a limit of {RATE} a second. Redis's figures are for each proxy,"
        " and its commands include those that scripts run."
        f"\nFrom a hint to the last call through any proxy: median {statistics.median(delays):.0f}"
        f" ms, at most {max(delays):.0f} ms, over {HINTS} hints."
        f" Each proxy is called every {HINT_DEMAND.period * 1000:.0f} ms."
        f"\nA shipped entry with a body of {BODY_BYTES:,} bytes takes {shipped:,.0f} bytes."
    )


@contextmanager
def _fleet(
    binary: Path, limit: object, directory: Path
) -> Iterator[tuple[valkey.Valkey, fleet.Api, list[Spillway]]]:
    with valkey.start(directory) as server, fleet.serve_api() as api, ExitStack() as running:
        upstream = {"url": api.url, "limit": limit}
        homes = [Path(tempfile.mkdtemp(dir=directory)) for _ in range(PROXIES)]
        proxies = [
            running.enter_context(fleet.start_proxy(binary, server.url, upstream, home))
            for home in homes
        ]
        for proxy in proxies:
            fleet.wait_for_connection(proxy)
        yield server, api, proxies


def _rate(
    name: str, server: valkey.Valkey, api: fleet.Api, proxies: Sequence[Spillway], seconds: int
) -> dict[str, str]:
    print(f"Fleet, {name}", file=sys.stderr)
    with fleet.load(proxies, LOADS[name]):
        time.sleep(SETTLE_SECONDS)
        before, cpu = server.info(), usage.CpuMeter(server.process.pid)
        calls, elapsed = api.calls_over(seconds)
        cpu_seconds, after = cpu.seconds(), server.info()

    def each(counter: str) -> float:
        return (int(after[counter]) - int(before[counter])) / elapsed / PROXIES

    return {
        "Load": name,
        "Calls/s": f"{len(calls) / elapsed:.1f}",
        "Of the limit": f"{len(calls) / elapsed / RATE:.1%}",
        "Redis commands/s": f"{each('total_commands_processed'):.1f}",
        "In commands, µs/s": (
            f"{(_command_micros(after) - _command_micros(before)) / elapsed / PROXIES:.0f}"
        ),
        "Redis CPU, µs/s": f"{cpu_seconds * 1e6 / elapsed / PROXIES:.0f}",
    }


def _command_micros(info: dict[str, str]) -> int:
    """Leaves out what Redis spends with no client at all. A script's time includes its commands."""
    sent = (info.get(f"cmdstat_{name}", "usec=0") for name in ("evalsha", "xread"))
    return sum(int(dict(pair.split("=") for pair in line.split(","))["usec"]) for line in sent)


def _hint_delays_ms(api: fleet.Api, proxies: Sequence[Spillway]) -> list[float]:
    print("Fleet, hints", file=sys.stderr)
    with fleet.load(proxies, [HINT_DEMAND] * PROXIES):
        for number in range(HINTS):
            time.sleep(1)
            fleet.get(proxies[number % PROXIES], f"/hint/{HINT_SECONDS}/{number}")
    # A proxy that never heard would show as most of the hold.
    held = HINT_SECONDS * 0.9
    return [
        1000 * max(call.at - given for call in api.calls if given <= call.at < given + held)
        for given in api.hints.values()
    ]


def _bytes_per_shipped_entry(binary: Path, directory: Path) -> float:
    print("Fleet, shipping", file=sys.stderr)
    key, folder = directory / "key", directory / "shipped"
    key.write_text(secrets.token_hex(32))
    with scripted.serve(lambda _: scripted.Response(503)) as port:
        upstream = {
            "url": f"http://127.0.0.1:{port}",
            "retry": {"max_retries": 0},
            "breaker": {"enabled": False},
            "limit": {"adaptive": False},
        }
        store = {"key_file": key, "ship": {"to": folder}}
        settings = {"store": store, "upstreams": {"api": upstream}}
        with spillway.start(binary, settings, directory, env=aws.environment()) as proxy:
            for number in range(ENTRIES):
                body = secrets.token_hex(BODY_BYTES // 2)
                urllib3.request("POST", proxy.url(f"/api/{number}"), body=body, retries=False)
    shipped = len(proxy.dlq("list", "--state", "shipped", "--limit", str(ENTRIES)))
    if shipped != ENTRIES:
        raise HarnessError(f"{shipped} of {ENTRIES} entries were shipped")
    return sum(file.stat().st_size for file in folder.glob("*/*.jsonl")) / ENTRIES
