"""Watching and crowding a Spillway that runs under limits."""

import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import requests

from clients import TIMEOUT_SECONDS, Reply
from crowd import Crowd, Http1
from harness.spillway import Spillway

MIB = 1 << 20
# What the manifests in deploy/ give a sidecar. A shared proxy gets twice this.
MEMORY_CAP = 512 * MIB
LARGEST_IN_MEMORY = MIB
BUFFER_RESPONSE = 256 << 10
ERROR_PAGE = 60_000
ID = "spillway-dead-letter"

Start = Callable[..., Spillway]


def descriptors(proxy: Spillway) -> list[str]:
    targets = []
    for link in Path(f"/proc/{proxy.process.pid}/fd").iterdir():
        with suppress(FileNotFoundError):
            targets.append(str(link.readlink()))
    return targets


def sockets(proxy: Spillway) -> int:
    return sum(target.startswith("socket:") for target in descriptors(proxy))


def spool_files(proxy: Spillway) -> int:
    return sum(target.endswith("(deleted)") for target in descriptors(proxy))


def metric(proxy: Spillway, name: str) -> float:
    lines = requests.get(proxy.url("/metrics", "admin"), timeout=TIMEOUT_SECONDS).text.splitlines()
    return sum(float(line.split()[-1]) for line in lines if line.startswith(name))


def wait_until(proxy: Spillway, condition: Callable[[], bool], what: str) -> None:
    proxy.process.wait_until(condition, what, every=0.05)


def wait_until_all_is_read(proxy: Spillway) -> None:
    """Until no byte, and no connection, is queued in the kernel on its way to the data port."""
    port = proxy.addresses["data"].rsplit(":", 1)[1]

    def queued(side: str, column: int) -> int:
        command = ["ss", "--tcp", "--numeric", "--all", "--no-header", side, "=", f":{port}"]
        rows = map(str.split, subprocess.check_output(command, text=True).splitlines())
        return sum(int(row[column]) for row in rows)

    wait_until(proxy, lambda: queued("dport", 2) + queued("sport", 1) == 0, "done reading")


def ask(proxy: Spillway, method: str, path: str, body: bytes = b"", **headers: str) -> Reply:
    """On a new connection."""
    with Crowd(proxy.addresses["data"]) as crowd:
        return crowd.http1().ask(method, path, body, **headers)


@contextmanager
def crowding(proxy: Spillway) -> Iterator[Crowd]:
    """Once the crowd has left, its descriptors must be given back and requests succeed."""
    idle = sockets(proxy)
    with Crowd(proxy.addresses["data"]) as crowd:
        yield crowd
    wait_until(proxy, lambda: sockets(proxy) <= idle and not spool_files(proxy), "idle again")
    assert ask(proxy, "GET", "/api/ok").status == 200
    assert ask(proxy, "POST", "/api/ok", b" " * LARGEST_IN_MEMORY + b"[]").status == 200


def accepted_client(crowd: Crowd) -> Http1:
    """One that Spillway has answered, with no call to the API."""
    client = crowd.http1()
    assert client.ask("GET", "/nowhere").status == 404
    return client


def stall_upload(crowd: Crowd, body: bytes) -> Http1:
    """Sends all but the last byte."""
    client = crowd.http1()
    client.begin("POST", "/api/ok", len(body))
    client.send(body[:-1])
    return client


def assert_overloaded(reply: Reply, cause: bytes) -> None:
    assert (reply.status, reply.headers.get("spillway-reason")) == (503, "overloaded"), reply
    assert "retry-after" in reply.headers
    assert cause in reply.body


def ids_listed(proxy: Spillway) -> set[str]:
    return {entry["id"] for entry in proxy.dlq("list")}
