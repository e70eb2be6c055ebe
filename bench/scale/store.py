"""Work that touches every entry: storing, exporting, closing and delivering them."""

import shutil
import time
from collections.abc import Iterator
from dataclasses import replace

from harness.spillway import Spillway
from scale import measure
from scale.measure import Figure, Per
from scale.numbered import KIB_BODY, Requests
from scale.rig import TIMEOUT_SECONDS, Rig, expect, status

ACCEPTED = Requests("POST", "/api/orders", KIB_BODY, {"Prefer": "respond-async"}, status=202)
# A short backoff, or the first entry of an order key could hold up the rest for a minute.
POLICY = {"retry": {"base_delay": "100ms", "max_delay": "100ms"}}


def entries(rig: Rig, size: int) -> Iterator[Figure]:
    each = Per("entry", size)

    def dlq(stopped: Spillway, name: str, *arguments: str) -> Figure:
        return measure.command(f"`dlq {name}`", stopped.dlq_command(name, *arguments), each)

    proxy, accepting = _accept(rig, ACCEPTED, size)
    yield accepting
    exported = str(rig.directory / "exported.jsonl")
    yield dlq(proxy, "export", "--output", exported)

    imported = _stopped_on(rig, "imported")
    yield dlq(imported, "import", exported, "--key-file", str(rig.directory / "store" / "key"))
    expect(imported, "open", size)
    yield dlq(imported, "discard", "--all")
    expect(imported, "discarded", size)
    yield dlq(imported, "purge")
    expect(imported, "all", 0)

    shutil.copytree(rig.directory / "store", rig.directory / "copy")
    copy = _stopped_on(rig, "copy")
    with rig.api():
        yield dlq(copy, "replay", "--state", "scheduled")
    expect(copy, "resolved", size)
    yield _redeliver(rig, size)


def one_order_key(rig: Rig, size: int) -> Iterator[Figure]:
    _, accepting = _accept(rig, replace(ACCEPTED, method="PUT"), size)
    yield accepting
    yield _redeliver(rig, size)


def _accept(rig: Rig, requests: Requests, size: int) -> tuple[Spillway, Figure]:
    each = Per("entry", size)
    with rig.proxy(POLICY) as proxy:
        figure = measure.serving("Accept", proxy, each, lambda: requests.send(proxy, size))
    expect(proxy, "scheduled", size)
    return proxy, figure


def _redeliver(rig: Rig, size: int) -> Figure:
    each = Per("entry", size)
    with rig.proxy(POLICY) as proxy, rig.api():
        figure = measure.serving("Redeliver", proxy, each, lambda: _wait_until_empty(proxy))
    expect(proxy, "resolved", size)
    return figure


def _stopped_on(rig: Rig, store: str) -> Spillway:
    with rig.proxy(store=store) as proxy:
        return proxy


def _wait_until_empty(proxy: Spillway) -> None:
    deadline = time.monotonic() + TIMEOUT_SECONDS
    # Seldom, since the proxy pays for each look.
    while status(proxy)["store"]["open"] and time.monotonic() < deadline:
        time.sleep(0.25)
