"""Work that goes on beside a large store, most of which should not feel its size."""

import time
from collections.abc import Iterator
from dataclasses import replace

from harness.spillway import Spillway
from scale import measure
from scale.measure import ONCE, Figure, Per
from scale.numbered import KIB_BODY, NUMBER, Requests
from scale.rig import Rig, expect

# Keeps entries scheduled while the API is healthy. After an outage they would drain.
POLICY = {"rules": [{"status": 404, "then": "later", "wait": "1h"}]}
# The POSTs go where stored ones went, so each has to be told from a twin.
POST = Requests("POST", "/api/orders", KIB_BODY)
# Each has an order key, as have the stored PUTs.
PUT = Requests("PUT", f"/api/orders/{NUMBER}", KIB_BODY)
GET = Requests("GET", f"/api/orders/{NUMBER}")
TRICKLE = Per("second", 3)
# The first four are the dashboard's. A filter that matches nothing cannot end early.
QUERIES = [
    "/api/status",
    "/api/dead-letters?limit=50",
    "/api/dead-letters/stats",
    "/api/dead-letters/stats?path=/orders*",
    "/api/dead-letters?status=418",
    "/api/dead-letters?path=/absent/*",
    "/api/dead-letters?run_id=absent",
    "/metrics",
]
# The headers that leave a request in each state, and the status that it then gets.
STATES = {"pending": ({}, 404), "scheduled": ({"Prefer": "respond-async"}, 202)}


def beside(rig: Rig, size: int) -> Iterator[Figure]:
    each, quarter = Per("entry", size), size // 4
    with rig.api():
        if quarter:
            with rig.proxy(POLICY) as proxy:
                yield measure.serving("Fill", proxy, each, lambda: _fill(proxy, quarter))
        with measure.starting(rig.proxy(POLICY)) as (proxy, ready):
            yield ready
            for requests in (GET, POST, PUT):
                yield measure.traffic(f"Healthy {requests.method}", proxy, requests, rig.requests)
            yield measure.idle(proxy)
            yield measure.serving("Ten GETs a second", proxy, TRICKLE, lambda: _trickle(proxy))
            yield from (measure.admin(proxy, target) for target in QUERIES)
    for state in STATES:
        expect(proxy, state, 2 * quarter)

    yield _dlq(proxy, ONCE, "stats")
    yield _dlq(proxy, ONCE, "list", "--limit", "50")
    if quarter:
        yield _dlq(proxy, each, "list", "--path", "*absent")
        yield _dlq(proxy, each, "list", "--json")


def _fill(proxy: Spillway, quarter: int) -> None:
    """Entries in each state, with an order key and without."""
    for state, (headers, status) in STATES.items():
        for requests in (POST, replace(PUT, target=f"/api/orders/{state}-{NUMBER}")):
            missing = replace(requests, headers={"X-Missing": "1", **headers}, status=status)
            missing.send(proxy, quarter)


def _trickle(proxy: Spillway) -> None:
    """Shows the work that any success sets off, which full load spreads too thin to see."""
    for _ in range(10 * TRICKLE.count):
        GET.send(proxy, 1, connections=1)
        time.sleep(0.1)


def _dlq(stopped: Spillway, per: Per, *arguments: str) -> Figure:
    step, command = f"`dlq {' '.join(arguments)}`", stopped.dlq_command(*arguments)
    return measure.middle(lambda: measure.command(step, command, per))
