"""At each limit on a count: a refusal that names its cause, then recovery."""

from collections import Counter

import pytest

from capped import (
    ID,
    LARGEST_IN_MEMORY,
    MEMORY_CAP,
    Start,
    accepted_client,
    ask,
    assert_overloaded,
    crowding,
    ids_listed,
    metric,
    spool_files,
    stall_upload,
    wait_until,
)
from crowd import Crowd, Http1

CONNECTIONS = 30_000
WAITING = 20_000
SPOOLED_BODIES = 1024
PACED_CREDENTIALS = 50_000
ADMIN_CONNECTIONS = 256

STREAMS_PER_CONNECTION = 1000
OK = b"ok\n"


def take_the_only_place(crowd: Crowd) -> Http1:
    """Under `limit.concurrency: 1`, all others wait until this client closes."""
    client = crowd.http1()
    client.begin("GET", "/api/endless")
    client.response().close()
    return client


def test_a_connection_past_the_limit_gets_503(start: Start, file_limit: int) -> None:
    if file_limit < CONNECTIONS + 1000:
        pytest.skip(f"a process may have only {file_limit} descriptors here")
    proxy = start(memory=2 * MEMORY_CAP)
    with crowding(proxy) as crowd:
        clients = [accepted_client(crowd) for _ in range(CONNECTIONS)]

        assert_overloaded(ask(proxy, "GET", "/api/ok"), b"too many connections")
        assert clients[0].ask("GET", "/api/ok").status == 200


def test_a_request_past_the_waiting_limit_gets_503_and_is_stored(start: Start) -> None:
    proxy = start(limit={"concurrency": 1})
    with crowding(proxy) as crowd:
        holder = take_the_only_place(crowd)
        waiting = [crowd.http2() for _ in range(WAITING // STREAMS_PER_CONNECTION)]
        for connection in waiting:
            connection.get("/api/ok", [{}] * STREAMS_PER_CONNECTION)
        wait_until(proxy, lambda: metric(proxy, "spillway_gate_waiting") == WAITING, "full")

        refused = ask(proxy, "POST", "/api/ok", b"one too many")
        assert_overloaded(refused, b"waiting")

        holder.socket.close()
        bodies = Counter(body for connection in waiting for body in connection.bodies())
        assert bodies == {OK: WAITING}
    assert ids_listed(proxy) == {refused.headers[ID]}


def test_a_body_past_the_spool_limit_gets_503(start: Start) -> None:
    proxy = start()
    body = bytes(LARGEST_IN_MEMORY + 2)
    with crowding(proxy) as crowd:
        uploads = [stall_upload(crowd, body) for _ in range(SPOOLED_BODIES)]
        wait_until(proxy, lambda: spool_files(proxy) == SPOOLED_BODIES, "spooling them all")

        assert_overloaded(ask(proxy, "POST", "/api/ok", body), b"too many large request bodies")
        assert ask(proxy, "POST", "/api/ok", b"small").status == 200

        uploads[0].send(body[-1:])
        assert uploads[0].reply().status == 200
        wait_until(proxy, lambda: spool_files(proxy) < SPOOLED_BODIES, "rid of one")
        assert ask(proxy, "POST", "/api/ok", body).status == 200


def test_a_credential_past_the_limit_is_served_but_not_paced(start: Start) -> None:
    proxy = start(limit={"concurrency": 16}, dead_letter={"enabled": False})

    def calls_made(credential: int) -> str:
        reply = ask(proxy, "GET", "/api/throttled", authorization=f"key {credential}")
        assert (reply.status, "retry-after" in reply.headers) == (429, True)
        return reply.headers["spillway-attempts"]

    with crowding(proxy) as crowd:
        connection = crowd.http2()
        for first in range(0, PACED_CREDENTIALS, STREAMS_PER_CONNECTION):
            batch = range(first, first + STREAMS_PER_CONNECTION)
            connection.get("/api/throttled", [{"authorization": f"key {n}"} for n in batch])
            assert set(connection.bodies()) == {b"slow down"}

        assert [calls_made(0), calls_made(PACED_CREDENTIALS - 1)] == ["0", "0"]
        assert [calls_made(PACED_CREDENTIALS), calls_made(PACED_CREDENTIALS)] == ["1", "1"]


def test_a_full_store_refuses_a_burst_with_no_false_receipt_until_there_is_room(
    start: Start,
) -> None:
    proxy = start(max_size="8MiB", breaker={"enabled": False}, dead_letter={"respond": "accepted"})
    body = bytes(64 << 10)
    with crowding(proxy) as crowd:
        clients = [crowd.http1() for _ in range(500)]
        for client in clients:
            client.begin("POST", "/api/ok", len(body), spillway_quarantine="to fill the store")
            client.send(body)
        replies = [client.reply() for client in clients]

        outcomes = {
            (reply.status, ID in reply.headers, reply.headers.get("spillway-store-error"))
            for reply in replies
        }
        assert outcomes == {(202, True, None), (422, False, "full")}
        assert ids_listed(proxy) == {reply.headers[ID] for reply in replies if ID in reply.headers}
        assert ask(proxy, "POST", "/api/ok", body).status == 200

    proxy.dlq("discard", "--all")
    assert ID in ask(proxy, "POST", "/api/failing", body).headers


def test_an_admin_connection_past_the_limit_is_answered(start: Start) -> None:
    proxy = start()
    with crowding(proxy), Crowd(proxy.addresses["admin"]) as crowd:
        for _ in range(ADMIN_CONNECTIONS):
            assert crowd.http1().ask("GET", "/healthz").status == 200

        # Idle ones are closed after 30 seconds, which must not be what lets this one in.
        late = crowd.http1()
        late.socket.settimeout(15)
        assert late.ask("GET", "/healthz").status in (200, 503)
