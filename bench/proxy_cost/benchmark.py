"""CPU time per request of Spillway, nginx, HAProxy and, if it is on PATH, Envoy."""

import argparse
import os
import resource
import sys
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from statistics import median
from typing import NamedTuple

import table
from harness import HarnessError, usage, wrk
from harness.wrk import Load
from options import add_rounds, some_of
from proxy_cost import origin, proxies
from proxy_cost.loads import LOADS

WARM_UP_SECONDS = 1


class Measurement(NamedTuple):
    # The figure to compare: the core that wrk and the origin share can cap the other two.
    cpu_us: float
    requests_per_second: float
    p99_ms: float
    peak_rss_mib: float


def add_options(parser: argparse.ArgumentParser) -> None:
    add_rounds(parser)
    parser.add_argument("--loads", type=some_of(LOADS), default=list(LOADS), help=",".join(LOADS))
    parser.add_argument(
        "--proxies",
        type=some_of(proxies.PROXIES),
        default=proxies.default_names(),
        help=",".join(proxies.PROXIES) + "; ratios are to the first",
    )


def run(options: argparse.Namespace, directory: Path) -> None:
    # A thousand connections need more files than the usual soft limit, in every child.
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    rows: list[dict[str, str]] = []
    for name in options.loads:
        rows += _rows(LOADS[name], _compare(LOADS[name], options, directory))
    print(table.markdown(rows))
    print(
        f"\nMedians, each proxy on one core. Rounds: {options.rounds}, of {options.seconds} s each."
    )


def _compare(load: Load, options: argparse.Namespace, directory: Path) -> dict[str, Measurement]:
    load_cpu, proxy_cpu = _two_cpus()
    rounds: dict[str, list[Measurement]] = {name: [] for name in options.proxies}
    with origin.start(load, Path(tempfile.mkdtemp(dir=directory)), load_cpu) as target:
        for name in _alternating(options.proxies, options.rounds):
            print(f"{load.title}, {name}: ", end="", file=sys.stderr, flush=True)
            home = Path(tempfile.mkdtemp(dir=directory))
            setup = proxies.Setup(target, home, proxy_cpu, options.binary)
            with proxies.PROXIES[name](setup) as proxy:
                measurement = _measure(proxy, load, options.seconds, load_cpu)
            print(f"{measurement.cpu_us:.1f} µs", file=sys.stderr)
            rounds[name].append(measurement)
    return {
        name: Measurement(*map(median, zip(*measurements, strict=True)))
        for name, measurements in rounds.items()
    }


def _two_cpus() -> tuple[int, int]:
    cpus = sorted(os.sched_getaffinity(0))
    if len(cpus) < 2:
        raise HarnessError("two CPUs are needed: one for the proxy, one for wrk and the origin")
    return cpus[0], cpus[1]


def _alternating(names: list[str], rounds: int) -> Iterator[str]:
    """Every other round runs backwards, so that a drift in the machine's speed favours nobody."""
    for number in range(rounds):
        yield from reversed(names) if number % 2 else names


def _measure(proxy: proxies.Proxy, load: Load, seconds: int, load_cpu: int) -> Measurement:
    wrk.send(load, proxy.url, WARM_UP_SECONDS, load_cpu)
    meter = usage.CpuMeter(proxy.pid)
    traffic = wrk.send(load, proxy.url, seconds, load_cpu)
    return Measurement(
        cpu_us=meter.seconds() * 1e6 / traffic.requests,
        requests_per_second=traffic.requests / traffic.seconds,
        p99_ms=traffic.p99_ms,
        peak_rss_mib=usage.peak_rss_mib(proxy.pid),
    )


def _rows(load: Load, results: Mapping[str, Measurement]) -> Iterator[dict[str, str]]:
    first_name, first = next(iter(results.items()))
    for name, result in results.items():
        yield {
            "Load": load.title if name == first_name else "",
            "Proxy": name,
            "CPU µs/request": f"{result.cpu_us:.1f}",
            f"CPU / {first_name}'s": f"{result.cpu_us / first.cpu_us:.2f}",
            "Requests/s": f"{result.requests_per_second:,.0f}",
            "p99 ms": f"{result.p99_ms:.2f}",
            "Peak RSS MiB": f"{result.peak_rss_mib:.1f}",
        }
