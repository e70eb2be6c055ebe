"""What the gate keeps: a lane for each credential, and the requests that a hint holds."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from harness import HarnessError
from harness.spillway import Spillway
from scale import measure
from scale.measure import Figure, Per
from scale.numbered import NUMBER, Requests
from scale.rig import Rig, status

# Its short deadline brings the 429 back at once, and leaves the hold for the others.
HINTED = Requests("GET", "/api/hint", headers={"Spillway-Deadline": "1s"}, status=429)


def credentials(rig: Rig, size: int) -> Iterator[Figure]:
    headers = {"Authorization": f"Bearer {NUMBER}"}
    get = Requests("GET", "/api/quota", headers=headers, distinct=size)
    with rig.api(), rig.proxy() as proxy:
        for step in ("First GET with each", "Second GET with each"):
            yield measure.serving(step, proxy, Per("request", size), lambda: get.send(proxy, size))
        yield measure.idle(proxy)
        yield measure.admin(proxy, "/metrics")


def waiting(rig: Rig, size: int) -> Iterator[Figure]:
    get = Requests("GET", f"/api/{NUMBER}")
    with rig.api(), rig.proxy() as proxy, ThreadPoolExecutor(1) as pool:
        HINTED.send(proxy, 1)
        release = pool.submit(_release_time, proxy, size)
        step, each = "Connect, be held and be sent", Per("request", size)
        held = measure.serving(step, proxy, each, lambda: get.send(proxy, size, connections=size))
        seconds = time.monotonic() - release.result()
    yield held
    yield Figure("Drain", "wall µs/request", seconds * 1e6 / size, seconds, held.peak_rss_mib)


def _release_time(proxy: Spillway, size: int) -> float:
    """When the hold will end. Fails unless every request is waiting by then."""
    while (gate := status(proxy)["upstreams"][0]["gate"])["held_seconds"]:
        if gate["waiting"] == size:
            return time.monotonic() + float(gate["held_seconds"])
        time.sleep(0.25)
    raise HarnessError(f"the hold ended before all {size:,} requests were waiting")
