"""Loads that would take more memory than there is."""

import hashlib
import json
import os
import socket
import sqlite3
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import pytest
import requests

from capped import (
    BUFFER_RESPONSE,
    ERROR_PAGE,
    ID,
    LARGEST_IN_MEMORY,
    MIB,
    Start,
    ask,
    assert_overloaded,
    crowding,
    ids_listed,
    metric,
    spool_files,
    stall_upload,
    wait_until,
    wait_until_all_is_read,
)
from clients import TIMEOUT_SECONDS
from crowd import Crowd, Http1
from harness import process, scripted

BODIES_IN_MEMORY = 256 * MIB
SMALL_CAP = 256 * MIB
LARGE_VALUE = "x" * 60_000
HOGS = 5000


def test_past_the_memory_for_bodies_requests_spool_and_responses_stream(start: Start) -> None:
    head_arrived = threading.Event()

    def halves() -> Iterator[bytes]:
        yield bytes(BUFFER_RESPONSE - 1)
        # Longer than the client waits, so a response that is not streamed fails the test.
        head_arrived.wait(2 * TIMEOUT_SECONDS)
        yield b"!"

    def answer(request: scripted.Request) -> scripted.Response:
        if request.target == "/halves":
            return scripted.Response(200, BUFFER_RESPONSE, halves())
        digest = hashlib.sha256(b"".join(request.body)).digest()
        return scripted.Response(200, len(digest), [digest])

    body, fitting, extra = os.urandom(LARGEST_IN_MEMORY), BODIES_IN_MEMORY // LARGEST_IN_MEMORY, 16
    with scripted.serve(answer) as port:
        proxy = start(url=f"http://127.0.0.1:{port}")
        with crowding(proxy) as crowd:
            uploads = [stall_upload(crowd, body) for _ in range(fitting)]
            wait_until_all_is_read(proxy)
            assert spool_files(proxy) == 0

            uploads += [stall_upload(crowd, body) for _ in range(extra)]
            wait_until(proxy, lambda: spool_files(proxy) == extra, "spooling the rest")

            reader = crowd.http1()
            reader.begin("GET", "/api/halves")
            with reader.response() as response:
                head_arrived.set()
                assert response.read() == bytes(BUFFER_RESPONSE - 1) + b"!"

            for upload in uploads:
                upload.send(body[-1:])
                assert upload.reply().body == hashlib.sha256(body).digest()


def test_idle_connections_do_not_keep_the_memory_of_their_last_upload(start: Start) -> None:
    proxy = start()
    body = bytes(LARGEST_IN_MEMORY)
    with crowding(proxy) as crowd:
        for _ in range(1500):
            assert crowd.http1().ask("POST", "/api/ok", body).status == 200


def test_responses_that_nobody_reads_count_as_bodies_in_memory(start: Start) -> None:
    proxy = start()
    with crowding(proxy) as crowd:
        for _ in range(BODIES_IN_MEMORY // BUFFER_RESPONSE // 64):
            connection = crowd.http2(window=0)
            connection.get("/api/buffered", [{}] * 64)
            connection.await_heads()

        stall_upload(crowd, bytes(64 << 10))
        wait_until(proxy, lambda: spool_files(proxy) == 1, "spooling a small body")


def test_past_the_memory_for_bodies_a_long_error_is_passed_on_and_not_retried(start: Start) -> None:
    streams, connections = 960, 5
    assert streams * connections * ERROR_PAGE > BODIES_IN_MEMORY
    proxy = start(
        retry={"max_retries": 1, "base_delay": "1m", "jitter": "none"},
        limit={"concurrency": 16},
        breaker={"enabled": False},
        dead_letter={"enabled": False},
    )
    with crowding(proxy) as crowd:
        for _ in range(connections):
            crowd.http2().get("/api/long-error", [{}] * streams)
        attempts = streams * connections
        wait_until(proxy, lambda: metric(proxy, "spillway_attempts_total") == attempts, "waiting")

        reply = ask(proxy, "GET", "/api/long-error")
        assert (reply.headers["spillway-reason"], len(reply.body)) == ("overloaded", ERROR_PAGE)


def test_data_checks_of_large_bodies_stay_under_the_cap(start: Start) -> None:
    proxy = start(validate={"schema": {"type": "array"}})
    record = {"id": 1, "email": "someone@example.com", "amount": 12.5, "currency": "USD"}
    body = json.dumps([record] * 100_000).encode()
    with crowding(proxy) as crowd:
        uploads = [stall_upload(crowd, body) for _ in range(8)]
        for upload in uploads:
            upload.send(body[-1:])

        assert {upload.reply().status for upload in uploads} == {200}


def unfinished_head(client: Http1) -> None:
    client.send(b"GET /api/ok HTTP/1.1\r\nhost: localhost\r\nx-large: " + LARGE_VALUE.encode())


def large_head(client: Http1) -> None:
    client.begin("GET", "/api/ok", x_large=LARGE_VALUE)


def unread_download(client: Http1) -> None:
    client.begin("GET", "/api/endless")


@pytest.mark.parametrize("hog", [unfinished_head, large_head, unread_download])
@pytest.mark.parametrize("connect_first", [False, True])
def test_connections_that_would_fill_the_memory_get_503(
    start: Start, hog: Callable[[Http1], None], connect_first: bool
) -> None:
    proxy = start(cgroup=SMALL_CAP)
    with crowding(proxy) as crowd:
        connecting = (crowd.http1() for _ in range(HOGS))
        clients = []
        for client in list(connecting) if connect_first else connecting:
            hog(client)
            clients.append(client)
            if len(clients) % 100 == 0:
                wait_until_all_is_read(proxy)

        # Not always the last: each refusal frees memory.
        refused = next(client for client in reversed(clients) if client.is_refused())
        assert_overloaded(refused.reply(), b"memory")
        assert requests.get(proxy.url("/healthz", "admin"), timeout=TIMEOUT_SECONDS).ok

    def serves_a_crowd() -> bool:
        with Crowd(proxy.addresses["data"]) as crowd:
            return all(crowd.http1().ask("GET", "/api/ok").status == 200 for _ in range(1000))

    wait_until(proxy, serves_a_crowd, "serving many clients again")


def test_downloads_that_were_all_taken_are_cut_before_they_fill_the_memory(start: Start) -> None:
    downloads = 1500
    with socket.create_server(("127.0.0.1", 0), backlog=downloads) as api, ExitStack() as calls:
        api.settimeout(TIMEOUT_SECONDS)
        proxy = start(cgroup=SMALL_CAP, url=f"http://127.0.0.1:{api.getsockname()[1]}")
        with Crowd(proxy.addresses["data"]) as crowd:
            for _ in range(downloads):
                unread_download(crowd.http1())
            taken = [calls.enter_context(api.accept()[0]) for _ in range(downloads)]
            for call in taken:
                call.sendall(b"HTTP/1.1 200 OK\r\ncontent-length: 1000000000\r\n\r\n")
                call.setblocking(False)

            def has_cut() -> bool:
                for call in taken:
                    with suppress(OSError):
                        call.send(bytes(MIB))
                return b"cutting a response" in proxy.process.log.read_bytes()

            wait_until(proxy, has_cut, "cutting responses")
            assert requests.get(proxy.url("/healthz", "admin"), timeout=TIMEOUT_SECONDS).ok


def test_large_requests_that_fail_together_are_stored_within_the_memory(
    start: Start, tmp_path: Path
) -> None:
    [closed_port] = process.free_ports(1)
    proxy = start(cgroup=SMALL_CAP, url=f"http://127.0.0.1:{closed_port}", breaker={"hold": "0s"})
    body = bytes(250_000)
    with Crowd(proxy.addresses["data"]) as crowd:
        writers = [crowd.http1() for _ in range(520)]
        for number, writer in enumerate(writers):
            writer.begin("POST", f"/api/{number}", len(body))
            writer.send(body[:-1])
        wait_until_all_is_read(proxy)

        # As a slow disk would, this keeps them all waiting for the store.
        with closing(sqlite3.connect(next(tmp_path.rglob("dead-letters.db")))) as lock:
            lock.execute("BEGIN IMMEDIATE")
            for writer in writers:
                writer.send(body[-1:])
            wait_until_all_is_read(proxy)

        replies = [writer.reply().headers for writer in writers]

    # On a slow machine, the lock outlasts the patience of the first.
    assert all(ID in headers or "spillway-store-error" in headers for headers in replies)
    assert ID in replies[-1]
    assert ids_listed(proxy) == {headers[ID] for headers in replies if ID in headers}


def test_bodies_get_half_of_a_small_memory_limit(start: Start) -> None:
    proxy = start(cgroup=SMALL_CAP)
    body, extra = bytes(LARGEST_IN_MEMORY), 16
    with crowding(proxy) as crowd:
        uploads = [stall_upload(crowd, body) for _ in range(SMALL_CAP // 2 // len(body))]
        wait_until_all_is_read(proxy)
        uploads += [stall_upload(crowd, body) for _ in range(extra)]
        wait_until(proxy, lambda: spool_files(proxy) == extra, "spooling the rest")

        for upload in uploads:
            upload.send(body[-1:])
            assert upload.reply().status == 200
