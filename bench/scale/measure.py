"""The ways to take a figure."""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from datetime import datetime

from harness import timed, usage
from harness.process import Command
from harness.spillway import Spillway
from scale.numbered import Requests
from scale.rig import admin_get

ROUNDS = 3
IDLE_SECONDS = 3


@dataclass(frozen=True)
class Per:
    """What a step's CPU time is divided among."""

    noun: str
    count: int


ONCE = Per("call", 1)


@dataclass(frozen=True)
class Figure:
    step: str
    unit: str
    cost: float
    seconds: float
    peak_rss_mib: float

    @classmethod
    def of(cls, step: str, per: Per, spent: timed.Cost) -> "Figure":
        cost = spent.cpu_seconds * 1e6 / per.count
        return cls(step, f"CPU µs/{per.noun}", cost, spent.seconds, spent.peak_rss_mib)


def serving(step: str, proxy: Spillway, per: Per, work: Callable[[], object]) -> Figure:
    """What the proxy spends while `work` runs."""
    meter, started = usage.CpuMeter(proxy.process.pid), time.monotonic()
    work()
    seconds, cpu_seconds = time.monotonic() - started, meter.seconds()
    peak = usage.peak_rss_mib(proxy.process.pid)
    return Figure.of(step, per, timed.Cost(seconds, peak, cpu_seconds))


def command(step: str, words: Command, per: Per = ONCE) -> Figure:
    """What the command itself spends, which is everything if the proxy is stopped."""
    return Figure.of(step, per, timed.run(words))


def middle(take: Callable[[], Figure]) -> Figure:
    """The median round, which also drops a first one that pays for connections and caches."""
    return sorted((take() for _ in range(ROUNDS)), key=lambda figure: figure.cost)[ROUNDS // 2]


def traffic(step: str, proxy: Spillway, requests: Requests, count: int) -> Figure:
    per = Per("request", count)
    return middle(lambda: serving(step, proxy, per, lambda: requests.send(proxy, count)))


def admin(proxy: Spillway, target: str, per: Per = ONCE) -> Figure:
    return middle(lambda: serving(f"`GET {target}`", proxy, per, lambda: admin_get(proxy, target)))


def idle(proxy: Spillway) -> Figure:
    return serving("Idle", proxy, Per("second", IDLE_SECONDS), lambda: time.sleep(IDLE_SECONDS))


@contextmanager
def starting(start: AbstractContextManager[Spillway]) -> Iterator[tuple[Spillway, Figure]]:
    started = time.time()
    with start as proxy:
        # By the log's clock, since the harness looks only every 10 ms.
        [ready] = proxy.events("ready")
        seconds = datetime.fromisoformat(ready["timestamp"]).timestamp() - started
        peak = usage.peak_rss_mib(proxy.process.pid)
        yield proxy, Figure("Start to ready", "ms", seconds * 1e3, seconds, peak)
