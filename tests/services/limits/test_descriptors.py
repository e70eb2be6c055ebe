"""When file descriptors run out: a quick refusal, nothing lost, then recovery."""

import json
import resource
import select
from collections.abc import Iterator
from contextlib import contextmanager

import requests

from capped import (
    ID,
    LARGEST_IN_MEMORY,
    Start,
    accepted_client,
    ask,
    assert_overloaded,
    crowding,
    descriptors,
    ids_listed,
    metric,
    wait_until,
)
from clients import TIMEOUT_SECONDS
from crowd import Crowd
from harness.spillway import Spillway

FEW_FILES = 128
NO_FILES = b"Too many open files"


@contextmanager
def no_descriptors(proxy: Spillway) -> Iterator[None]:
    """What is open stays open, and nothing more can be opened."""
    soft, hard = resource.prlimit(proxy.process.pid, resource.RLIMIT_NOFILE)
    resource.prlimit(proxy.process.pid, resource.RLIMIT_NOFILE, (0, hard))
    yield
    resource.prlimit(proxy.process.pid, resource.RLIMIT_NOFILE, (soft, hard))


def take_every_descriptor(proxy: Spillway, crowd: Crowd) -> None:
    """Connects more clients than Spillway has descriptors for."""
    clients = [crowd.http1() for _ in range(FEW_FILES)]

    def is_full() -> bool:
        refusals = select.poll()
        for client in clients:
            refusals.register(client.socket, select.POLLIN)
        return bool(refusals.poll(0)) or len(descriptors(proxy)) == FEW_FILES

    wait_until(proxy, is_full, "out of descriptors")


def test_out_of_descriptors_a_new_client_gets_503(start: Start) -> None:
    proxy = start(files=FEW_FILES)
    with crowding(proxy) as crowd:
        take_every_descriptor(proxy, crowd)

        for _ in range(3):
            assert_overloaded(ask(proxy, "GET", "/api/ok"), b"open")


def test_out_of_descriptors_the_admin_port_still_answers(start: Start) -> None:
    proxy = start(files=FEW_FILES)
    stored = ask(proxy, "POST", "/api/failing", b"kept").headers[ID]
    with crowding(proxy) as crowd:
        take_every_descriptor(proxy, crowd)

        # A liveness probe that went unanswered would have the proxy killed.
        assert requests.get(proxy.url("/healthz", "admin"), timeout=TIMEOUT_SECONDS).ok
        assert ids_listed(proxy) == {stored}
        assert requests.get(proxy.url("/api/status", "admin"), timeout=TIMEOUT_SECONDS).ok


def test_idle_connections_to_the_api_do_not_keep_clients_out(start: Start) -> None:
    proxy = start(files=FEW_FILES, timeouts={"connection_age": "10m"}, breaker={"enabled": False})
    with Crowd(proxy.addresses["data"]) as crowd:
        burst = crowd.http2()
        burst.get("/api/ok", [{}] * 2 * FEW_FILES)
        burst.bodies()

        for _ in range(FEW_FILES // 8):
            assert crowd.http1().ask("GET", "/api/ok").status == 200


def test_out_of_descriptors_a_write_that_cannot_connect_is_stored(start: Start) -> None:
    proxy = start()
    with crowding(proxy) as crowd:
        client = accepted_client(crowd)
        with no_descriptors(proxy):
            reply = client.ask("POST", "/api/ok", bytes(LARGEST_IN_MEMORY))

    assert reply.status in (502, 503)
    assert NO_FILES in reply.body
    [entry] = proxy.dlq("list")
    assert (entry["id"], entry["outcome"]) == (reply.headers[ID], "not-sent")
    proxy.dlq("replay")
    assert not ids_listed(proxy)


def test_out_of_descriptors_the_breaker_does_not_blame_the_api(start: Start) -> None:
    proxy = start(breaker={"consecutive_failures": 3, "cooldown": "10m", "hold": "0s"})
    with crowding(proxy) as crowd:
        client = accepted_client(crowd)
        with no_descriptors(proxy):
            replies = [client.ask("GET", f"/api/ok?{n}") for n in range(5)]

        assert [reply.body for reply in replies if NO_FILES not in reply.body] == []


def test_out_of_descriptors_a_body_that_needs_spooling_gets_503(start: Start) -> None:
    proxy = start()
    with crowding(proxy) as crowd:
        client = accepted_client(crowd)
        with no_descriptors(proxy):
            reply = client.ask("POST", "/api/ok", bytes(LARGEST_IN_MEMORY + 1))

        assert_overloaded(reply, NO_FILES)


def test_out_of_descriptors_a_retry_that_succeeds_still_resolves_its_entry(start: Start) -> None:
    """Left open, the entry would be replayed, and the write applied twice."""
    proxy = start(timeouts={"connection_age": "10m"})
    with Crowd(proxy.addresses["data"]) as crowd:
        client = accepted_client(crowd)
        with no_descriptors(proxy):
            assert ID in client.ask("POST", "/api/ok", b"once").headers
        assert client.ask("GET", "/api/ok").status == 200
        with no_descriptors(proxy):
            assert client.ask("POST", "/api/ok", b"once").status == 200

    wait_until(proxy, lambda: not ids_listed(proxy), "rid of the entry")


def test_out_of_descriptors_a_reload_is_refused_and_then_applied(start: Start) -> None:
    proxy = start()
    settings = json.loads(proxy.config.read_text())
    settings["upstreams"]["added"] = settings["upstreams"]["api"]

    def is_refused() -> bool:
        lines = proxy.process.log.read_bytes().splitlines()
        return any(b"cannot reload" in line and NO_FILES in line for line in lines)

    with crowding(proxy) as crowd:
        client = accepted_client(crowd)
        with no_descriptors(proxy):
            proxy.config.write_text(json.dumps(settings))
            wait_until(proxy, is_refused, "refusing the reload")
            assert client.ask("GET", "/added/ok").status == 404

        wait_until(proxy, lambda: client.ask("GET", "/added/ok").status == 200, "reloaded")
    assert metric(proxy, "spillway_config_last_reload_successful") == 1
