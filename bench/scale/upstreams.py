"""A configuration with many upstreams, all of them in use."""

import signal
from collections.abc import Iterator

from harness.spillway import Spillway
from scale import measure
from scale.measure import Figure, Per
from scale.numbered import NUMBER, Requests, spelled
from scale.rig import Rig


def upstreams(rig: Rig, size: int) -> Iterator[Figure]:
    each = Per("upstream", size)
    names = [f"api-{spelled(number)}" for number in range(size)]
    with rig.api(), measure.starting(rig.proxy(names=names)) as (proxy, ready):
        yield ready
        in_turn = Requests("GET", f"/api-{NUMBER}/", distinct=size)
        yield measure.traffic("GET, of each in turn", proxy, in_turn, rig.requests)
        yield measure.idle(proxy)
        yield measure.admin(proxy, "/metrics", each)
        yield measure.admin(proxy, "/api/status", each)
        for name in ("status", "check"):
            yield measure.command(f"`{name}`", [rig.binary, "--config", proxy.config, name], each)
        yield measure.middle(lambda: measure.serving("Reload", proxy, each, lambda: _reload(proxy)))


def _reload(proxy: Spillway) -> None:
    def reloads() -> int:
        return len(proxy.events("reloaded the configuration"))

    before = reloads()
    proxy.process.child.send_signal(signal.SIGHUP)
    proxy.process.wait_until(lambda: reloads() > before, "reloaded")
