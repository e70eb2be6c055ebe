"""One proxy after another on the same port and store: reloaded, stopped and killed."""

import json
import signal
import subprocess
import sys
import time
from collections import Counter
from contextlib import AbstractContextManager, suppress
from itertools import count
from pathlib import Path
from random import Random

from harness import fleet, spillway
from harness.spillway import Spillway
from soak import footprint

# Each is named for its `dead_letter.respond`.
UPSTREAMS = ("error", "accepted")
# Short waits, so that requests run out of retries and the breaker opens within one phase.
POLICY = {
    "timeouts": {"response": "1s", "idle": "1s", "connection_age": "10s"},
    "retry": {"base_delay": "50ms", "max_delay": "1s", "deadline": "3s"},
    "breaker": {"cooldown": "300ms", "hold": "500ms"},
}
RELOAD_SECONDS = 3
SHORT_LIFE_SECONDS = (2, 12)
KILLED_SHARE = 2 / 3


class _Killed(Exception):
    """Leaves `spillway.start` without its check for a clean exit."""


class Proxies:
    def __init__(self, binary: Path, port: int, origin_url: str, directory: Path) -> None:
        self._binary = binary
        self._directory = directory
        self._settings = {
            "listen": f"127.0.0.1:{port}",
            # A stop goes on redelivering for its whole grace, and meanwhile no client is served.
            "shutdown_grace": "3s",
            "defaults": POLICY,
            "upstreams": {
                name: {"url": origin_url, "dead_letter": {"respond": name}} for name in UPSTREAMS
            },
        }
        self.events: Counter[str] = Counter()

    def restart_often(self, seconds: float, random: Random) -> None:
        end = time.monotonic() + seconds
        while (left := end - time.monotonic()) > 0:
            life = min(left, random.uniform(*SHORT_LIFE_SECONDS))
            self.live(life, killed=random.random() < KILLED_SHARE)

    def live(self, seconds: float, *, killed: bool) -> list[footprint.Sample]:
        ending = "SIGKILL" if killed else "SIGTERM"
        print(f"A proxy for {seconds:.0f} s, then {ending}", file=sys.stderr)
        self.events[f"{ending}s"] += 1
        with suppress(_Killed), self._start() as proxy:
            samples = self._watch_and_reload(proxy, seconds)
            if killed:
                proxy.process.child.kill()
                raise _Killed
        return samples

    def settle(self) -> dict[str, str]:
        """Delivers all that is safe to, and returns the state of each entry that is still open."""
        print("Redelivering and replaying", file=sys.stderr)
        with self._start() as proxy:
            proxy.process.wait_until(
                lambda: not proxy.dlq("list", "--state", "scheduled", "--limit", "1"),
                "done redelivering",
                every=1,
            )
            # Not checked: what a replay leaves open is for the audit to judge.
            subprocess.run(proxy.dlq_command("replay"), stdout=subprocess.DEVNULL)
            return {entry["id"]: entry["state"] for entry in proxy.dlq("list")}

    def _start(self) -> AbstractContextManager[Spillway]:
        return spillway.start(self._binary, self._settings, self._directory)

    def _watch_and_reload(self, proxy: Spillway, seconds: float) -> list[footprint.Sample]:
        samples = []
        end = time.monotonic() + seconds
        for tick in count(1):
            time.sleep(footprint.SAMPLE_SECONDS)
            if proxy.process.child.poll() is not None:
                raise proxy.process.error(f"exited with {proxy.process.child.returncode}")
            samples.append(footprint.sample(proxy.process.pid))
            if time.monotonic() > end:
                break
            reloads, remainder = divmod(tick, round(RELOAD_SECONDS / footprint.SAMPLE_SECONDS))
            if remainder == 0:
                _reload(proxy, reloads)
        # The proxy's own count, so that a change which it missed or refused is not claimed.
        applied = fleet.gauge(proxy, 'spillway_config_reloads_total{result="applied"}')
        self.events["reloads"] += int(applied or 0)
        return samples


def _reload(proxy: Spillway, number: int) -> None:
    """By turns, a signal and a real change to the file."""
    if number % 2:
        proxy.process.child.send_signal(signal.SIGHUP)
        return
    settings = json.loads(proxy.config.read_text())
    settings["defaults"]["retry"]["max_retries"] = 2 if number % 4 else 3
    draft = proxy.config.with_suffix(".draft")
    draft.write_text(json.dumps(settings))
    draft.replace(proxy.config)
