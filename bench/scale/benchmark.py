"""Each cost at a usual size and at ten times it. Needs GNU time."""

import argparse
import resource
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import table
from harness import process
from options import positive, some_of
from scale import backlog, gate, policy, store, upstreams
from scale.measure import Figure
from scale.rig import Rig

REQUESTS = 30_000


class Case(NamedTuple):
    figures: Callable[[Rig, int], Iterator[Figure]]
    counted: str
    usual: int
    also_empty: bool = False


CASES = {
    "store": Case(store.entries, "Entries of 1 KiB", 10_000),
    "order": Case(store.one_order_key, "Entries with one order key", 500),
    "backlog": Case(backlog.beside, "Open entries in the store", 100_000, also_empty=True),
    "rules": Case(policy.rules, "Rules", 10),
    "checks": Case(policy.checks, "Records of 400 bytes in a body", 10),
    "upstreams": Case(upstreams.upstreams, "Upstreams", 500),
    "credentials": Case(gate.credentials, "Credentials with a quota", 10_000),
    "waiting": Case(gate.waiting, "Requests held by a hint", 1_000),
}


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--only", type=some_of(CASES), default=list(CASES), help=",".join(CASES))
    parser.add_argument("--shrink", type=positive, default=1, help="divide every size by this")


def run(options: argparse.Namespace, directory: Path) -> None:
    # Ten thousand connections need more files than the usual soft limit, in every child.
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    for name in options.only:
        case = CASES[name]
        usual = max(1, case.usual // options.shrink)
        sizes = [*([0] if case.also_empty else []), usual, 10 * usual]
        by_size = {size: _take(case, size, options, directory) for size in sizes}
        rows = [_row(case, step, by_size) for step in by_size[sizes[-1]]]
        print(table.markdown(rows), end="\n\n", flush=True)
    print(
        "Ratio, seconds and peak are of the last two sizes. A cost grows faster than its input if"
        " its ratio is above 1 where the unit is the thing counted, or above 10 elsewhere."
    )


def _take(case: Case, size: int, options: argparse.Namespace, directory: Path) -> dict[str, Figure]:
    figures = {}
    [port] = process.free_ports(1)
    with tempfile.TemporaryDirectory(dir=directory) as home:
        rig = Rig(options.binary, Path(home), port, max(4, REQUESTS // options.shrink))
        for figure in case.figures(rig, size):
            progress = f"{case.counted}, {size:,}: {figure.step}: {figure.cost:,.1f} {figure.unit}"
            print(progress, file=sys.stderr)
            figures[figure.step] = figure
    return figures


def _row(case: Case, step: str, by_size: Mapping[int, Mapping[str, Figure]]) -> dict[str, str]:
    taken = {size: figures[step] for size, figures in by_size.items() if step in figures}
    *_, usual, large = taken.values()
    return {
        case.counted: step,
        "Unit": large.unit,
        **{f"{size:,}": _cost(taken[size].cost) if size in taken else "" for size in by_size},
        "Ratio": f"{large.cost / usual.cost:.2f}",
        "Seconds": f"{usual.seconds:.3f}, {large.seconds:.3f}",
        "Peak MiB": f"{usual.peak_rss_mib:.0f}, {large.peak_rss_mib:.0f}",
    }


def _cost(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
