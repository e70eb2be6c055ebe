"""Whether anything is lost, doubled or leaked through faults, reloads and kills."""

import argparse
import sys
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from random import Random

import table
from harness import HarnessError, process
from soak import audit, clients, footprint, origin
from soak.faults import Fault, Script
from soak.proxies import Proxies
from soak.tally import Kind, Tally

EXAMPLES = 5


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--minutes", type=_minutes, default=20, help="default: %(default)s")
    parser.add_argument(
        "--seed", type=int, default=1, help="of faults and kills, not timing; default: %(default)s"
    )


def run(options: argparse.Namespace, directory: Path) -> None:
    fifth = options.minutes * 60 / 5
    script, restarts = Script(Random(options.seed)), Random(options.seed)
    api, tally = origin.Origin(script), Tally()
    with origin.serve(api) as url:
        [port] = process.free_ports(1)
        proxies = Proxies(options.binary, port, url, directory)
        with clients.load(port, options.seed, tally):
            proxies.restart_often(fifth, restarts)
            # A restart would hide a leak, so one process serves the middle three fifths.
            trends = footprint.trends(proxies.live(3 * fifth, killed=False))
            proxies.restart_often(fifth, restarts)
        script.heal()
        still_open = proxies.settle()
    violations = audit.violations(tally, api, still_open)

    print(table.markdown([_tally_row(kind, tally, violations) for kind in Kind]), end="\n\n")
    print(table.markdown([_trend_row(trend) for trend in trends]))
    print(
        f"\n{options.minutes:g} minutes, seed {options.seed}: {_listed(proxies.events)}."
        f" The origin dealt {_listed({fault.value: script.dealt[fault] for fault in Fault})}."
        f" Entries left open: {_listed(Counter(still_open.values())) or 'none'}."
    )

    problems = [
        f"{violation}: {len(names):,}, such as {', '.join(sorted(names)[:EXAMPLES])}"
        for violation, names in violations.items()
        if names
    ]
    if 3 * fifth >= footprint.LEAST_SECONDS_TO_JUDGE:
        problems += [f"{trend.measure} grew" for trend in trends if trend.late > trend.limit]
    else:
        print("The run was too short to judge memory and file descriptors.")
    if problems:
        sys.exit("\n".join(["The soak failed.", *problems]))
    if not any(call.status == 200 for call in tally.calls) or not proxies.events["reloads"]:
        raise HarnessError("no call or no reload succeeded, so the soak shows nothing")


def _tally_row(kind: Kind, tally: Tally, violations: Mapping[str, set[str]]) -> dict[str, str]:
    calls = [call for call in tally.calls if call.kind is kind]
    counts = {
        "Sent": len(calls),
        "Answered 200": sum(call.status == 200 for call in calls),
        "Stored": sum(call.dead_letter is not None for call in calls),
        **{title: sum(call.name in names for call in calls) for title, names in violations.items()},
    }
    return {"Request": kind.value, **{title: f"{count:,}" for title, count in counts.items()}}


def _trend_row(trend: footprint.Trend) -> dict[str, str]:
    figures = {"Early": trend.early, "Late": trend.late, "Limit": trend.limit, "Peak": trend.peak}
    return {"One process": trend.measure, **{title: f"{n:.1f}" for title, n in figures.items()}}


def _listed(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {what}" for what, count in counts.items())


def _minutes(text: str) -> float:
    if not 0 < float(text) < float("inf"):
        raise argparse.ArgumentTypeError(f"{text!r} is not a number above zero")
    return float(text)
