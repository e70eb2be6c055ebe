"""Rewrites src/layout.txt, the functions that a healthy proxy runs. Needs valgrind."""

import argparse
import os
import re
import subprocess
import tempfile
import urllib.request
from collections.abc import Callable
from functools import partial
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
CALLGRIND = ["valgrind", "--quiet", "--tool=callgrind"]
CALLGRIND += ["--demangle=no", "--compress-strings=no", "--separate-recs=1"]
TYPED = """
listen: 127.0.0.1:0
admin:
  listen: 127.0.0.1:0
upstreams:
  api:
    url: http://127.0.0.1:1
    retry: {max_retries: 5, deadline: 1m}
"""


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Run it with CARGO_PROFILE_RELEASE_STRIP=false, as it needs symbols."


def run(options: argparse.Namespace, directory: Path) -> None:
    symbols = subprocess.check_output(["nm", "--defined-only", "-j", options.binary], text=True)
    if not symbols:
        raise HarnessError("the binary has no symbols; set CARGO_PROFILE_RELEASE_STRIP=false")
    runs: list[Callable[[list[str], Path, Path], None]]
    runs = [_start_by_hand, *(partial(_serve, LOADS[load]) for load in IN_ORDER)]
    names: dict[str, None] = {}
    for traced_run in runs:
        home = Path(tempfile.mkdtemp(dir=directory))
        profile = home / "callgrind.out"
        traced_run([*CALLGRIND, f"--callgrind-out-file={profile}"], options.binary, home)
        ran = set(re.findall(r"^fn=(.+)$", profile.read_text(), re.MULTILINE))
        names |= dict.fromkeys(sorted(map(_pattern, ran & set(symbols.split()))))
    LIST.write_text("\n".join([HEADING, *names, ""]))
    print(f"{len(names):,} names")


def _start_by_hand(tracer: list[str], binary: Path, directory: Path) -> None:
    """With YAML and logs as people have them, where the harness uses JSON for both."""
    (directory / "spillway.yaml").write_text(TYPED)
    command = [*tracer, str(binary), "exec", "--", "true"]
    subprocess.run(command, cwd=directory, check=True, capture_output=True)


def _serve(load: wrk.Load, tracer: list[str], binary: Path, directory: Path) -> None:
    with origin.start(load, directory, cpu=min(os.sched_getaffinity(0))) as api:
        settings = {"upstreams": {"api": api.as_upstream()}}
        with spillway.start(binary, settings, directory, wrapper=tracer) as proxy:
            # Under valgrind, the first TLS handshake alone can outlast the load.
            urllib.request.urlopen(proxy.url(f"/api{load.path}")).close()
            wrk.send(load, proxy.url("/api"), SECONDS)
            for path in ["/healthz", "/readyz", "/metrics"]:
                urllib.request.urlopen(proxy.url(path, "admin")).close()


def _pattern(symbol: str) -> str:
    """The start of a symbol's name, less the hashes and suffixes that change with each build."""
    symbol = re.sub(r"17h[0-9a-f]{16}E.*|(\.(llvm|part|isra|constprop|cold|\d+))+$", "", symbol)
    return re.sub(r"Cs[0-9A-Za-z]+_", "Cs*_", symbol) if symbol.startswith("_R") else symbol
