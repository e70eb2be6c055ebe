"""Rewrites src/layout.txt, the functions that a healthy proxy runs. Needs valgrind."""

import argparse
import os
import re
import subprocess
import tempfile
import urllib.request
from pathlib import Path

from harness import REPOSITORY, HarnessError, spillway, wrk
from proxy_cost import origin
from proxy_cost.loads import LOADS

LIST = REPOSITORY / "src" / "layout.txt"
HEADING = "# Written by `bench/run layout`, for build.rs. A stale name costs only a little memory."
# Each load's functions come after those of the loads before it, which need not map them.
IN_ORDER = ["get", "post", "download", "https"]
# Long enough for each periodic task to have had its turn.
SECONDS = 6


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Run it with CARGO_PROFILE_RELEASE_STRIP=false, as it needs symbols."


def run(options: argparse.Namespace, directory: Path) -> None:
    symbols = subprocess.check_output(["nm", "--defined-only", "-j", options.binary], text=True)
    if not symbols:
        raise HarnessError("the binary has no symbols; set CARGO_PROFILE_RELEASE_STRIP=false")
    names: dict[str, None] = {}
    for load in IN_ORDER:
        ran = _functions_run(options.binary, LOADS[load], Path(tempfile.mkdtemp(dir=directory)))
        names |= dict.fromkeys(sorted(map(_pattern, ran & set(symbols.split()))))
    LIST.write_text("\n".join([HEADING, *names, ""]))
    print(f"{len(names):,} names")


def _functions_run(binary: Path, load: wrk.Load, directory: Path) -> set[str]:
    profile = directory / "callgrind.out"
    wrapper = ["valgrind", "--quiet", "--tool=callgrind", f"--callgrind-out-file={profile}"]
    wrapper += ["--demangle=no", "--compress-strings=no", "--separate-recs=1"]
    with origin.start(load, directory, cpu=min(os.sched_getaffinity(0))) as api:
        settings = {"upstreams": {"api": api.as_upstream()}}
        with spillway.start(binary, settings, directory, wrapper=wrapper) as proxy:
            # Under valgrind, the first TLS handshake alone can outlast the load.
            urllib.request.urlopen(proxy.url(f"/api{load.path}")).close()
            wrk.send(load, proxy.url("/api"), SECONDS)
            for path in ["/healthz", "/readyz", "/metrics"]:
                urllib.request.urlopen(proxy.url(path, "admin")).close()
    return set(re.findall(r"^fn=(.+)$", profile.read_text(), re.MULTILINE))


def _pattern(symbol: str) -> str:
    """The start of a symbol's name, less the hashes and suffixes that change with each build."""
    symbol = re.sub(r"17h[0-9a-f]{16}E.*|(\.(llvm|part|isra|constprop|cold|\d+))+$", "", symbol)
    return re.sub(r"Cs[0-9A-Za-z]+_", "Cs*_", symbol) if symbol.startswith("_R") else symbol
