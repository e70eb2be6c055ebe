"""Proxies that share one Valkey, the API that they call, and a load to put on them."""

import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import urllib3

from harness import HarnessError, aws, process, scripted, spillway
from harness.spillway import Spillway

_POOL = urllib3.PoolManager(
    num_pools=32, maxsize=32, retries=False, timeout=process.PATIENCE_SECONDS
)


@dataclass(frozen=True)
class Call:
    at: float
    target: str


class Api:
    """Records each call. The first to `/hint/SECONDS` gets a 429 with that Retry-After."""

    def __init__(self) -> None:
        self.url = ""
        self.calls: list[Call] = []
        # When each hint was given, by target.
        self.hints: dict[str, float] = {}

    def answer(self, request: scripted.Request) -> scripted.Response:
        now = time.monotonic()
        self.calls.append(Call(now, request.target))
        if request.target.startswith("/hint/") and request.target not in self.hints:
            self.hints[request.target] = now
            return scripted.Response(429, headers={"Retry-After": request.target.split("/")[2]})
        return scripted.Response(200)

    def calls_over(self, seconds: float) -> tuple[list[Call], float]:
        """Waits, and returns the calls that came meanwhile and how long it really was."""
        started = time.monotonic()
        time.sleep(seconds)
        ended = time.monotonic()
        return [call for call in self.calls if started <= call.at < ended], ended - started


@contextmanager
def serve_api() -> Iterator[Api]:
    api = Api()
    with scripted.serve(api.answer) as port:
        api.url = f"http://127.0.0.1:{port}"
        yield api


@contextmanager
def start_proxy(
    binary: Path,
    redis_url: str,
    upstream: Mapping[str, object],
    directory: Path,
    env: Mapping[str, str] | None = None,
) -> Iterator[Spillway]:
    """Has one upstream, `api`, and may not have joined yet."""
    settings = {"fleet": {"redis": redis_url}, "upstreams": {"api": upstream}}
    env = {**aws.environment(), **(env or {})}
    with spillway.start(binary, settings, directory, env=env) as proxy:
        yield proxy


def gauge(proxy: Spillway, name: str) -> float | None:
    for line in _POOL.request("GET", proxy.url("/metrics", "admin")).data.decode().splitlines():
        if line.startswith((f"{name} ", f"{name}{{")):
            return float(line.split()[-1])
    return None


def wait_for_connection(proxy: Spillway, *, connected: bool = True) -> None:
    proxy.process.wait_until(
        lambda: gauge(proxy, "spillway_fleet_connected") == connected,
        "in the fleet" if connected else "out of the fleet",
        every=0.1,
    )


def get(proxy: Spillway, path: str, credential: str = "shared") -> int:
    headers = {"Authorization": f"Bearer {credential}"}
    return _POOL.request("GET", proxy.url("/api" + path), headers=headers).status


@dataclass(frozen=True)
class Demand:
    workers: int
    # The least time from the start of a worker's request to the start of its next.
    period: float = 0.0


@contextmanager
def load(proxies: Sequence[Spillway], demands: Sequence[Demand]) -> Iterator[None]:
    """Calls `/N` through proxy N. Fails, on leaving, if any answer was not a 200."""
    stop = threading.Event()

    def work(number: int, period: float) -> None:
        while not stop.is_set():
            due = time.monotonic() + period
            if (status := get(proxies[number], f"/{number}")) != 200:
                raise HarnessError(f"proxy {number} answered {status}")
            stop.wait(due - time.monotonic())

    with ThreadPoolExecutor(sum(demand.workers for demand in demands) or 1) as pool:
        workers = [
            pool.submit(work, number, demand.period)
            for number, demand in enumerate(demands)
            for _ in range(demand.workers)
        ]
        try:
            yield
        finally:
            stop.set()
    for worker in workers:
        worker.result()
