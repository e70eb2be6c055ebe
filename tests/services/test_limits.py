"""At each process-wide limit, under a memory cap: a refusal that names its cause, then recovery.

The cap is RLIMIT_DATA, which needs no privilege. It counts every private writable page, touched or
not, so it is stricter than a cgroup on the heap, and leaves out the kernel's socket buffers.
"""

import hashlib
import json
import os
import resource
import select
import subprocess
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import pytest
import requests

from clients import TIMEOUT_SECONDS, Reply
from crowd import Crowd, Http1
from harness import nginx, process, scripted, spillway
from harness.spillway import Spillway

MIB = 1 << 20
# What the manifests in deploy/ give a sidecar. A shared proxy gets twice this.
MEMORY_CAP = 512 * MIB

CONNECTIONS = 30_000
WAITING = 20_000
BODIES_IN_MEMORY = 256 * MIB
SPOOLED_BODIES = 1024
PACED_CREDENTIALS = 50_000
ADMIN_CONNECTIONS = 256

LARGEST_IN_MEMORY = MIB
BUFFER_RESPONSE = 256 << 10
ERROR_PAGE = 60_000
STREAMS_PER_CONNECTION = 1000
FEW_FILES = 128
NO_FILES = b"Too many open files"
OK = b"ok\n"
ID = "spillway-dead-letter"

Start = Callable[..., Spillway]


@pytest.fixture(scope="module", autouse=True)
def file_limit() -> Iterator[int]:
    """The most descriptors that one process may have here, which this one now has."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    yield hard
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


@pytest.fixture(scope="module")
def api_url(tmp_path_factory: pytest.TempPathFactory) -> Iterator[str]:
    directory = tmp_path_factory.mktemp("nginx")
    sizes = {"endless": 1 << 40, "buffered": BUFFER_RESPONSE, "page": ERROR_PAGE}
    for name, size in sizes.items():
        (directory / name).touch()
        os.truncate(directory / name, size)
    [port] = process.free_ports(1)
    server = f"""
        server {{
            listen 127.0.0.1:{port} backlog=4096;
            sendfile on;
            root {directory};
            client_max_body_size 0;
            large_client_header_buffers 4 64k;
            location /ok {{ return 200 "ok\\n"; }}
            location /failing {{ return 503; }}
            location /long-error {{ error_page 503 /page; return 503; }}
            location /throttled {{ add_header Retry-After 600 always; return 429 "slow down"; }}
        }}
    """
    with nginx.start(server, directory, port=port):
        yield f"http://127.0.0.1:{port}"


@pytest.fixture
def start(spillway_binary: Path, api_url: str, tmp_path: Path) -> Iterator[Start]:
    """Starts Spillway under the cap, and fails the test if it dies. Keywords set up `api`."""
    with ExitStack() as running:

        def start(
            memory: int | None = None,
            files: int | None = None,
            max_size: str = "4GiB",
            **upstream: object,
        ) -> Spillway:
            settings = {
                "client_timeout": "10m",
                "store": {"max_size": max_size},
                "defaults": {
                    "retry": {"max_retries": 0},
                    # So that the pool gives its descriptors back soon.
                    "timeouts": {"connection_age": "500ms"},
                },
                "upstreams": {"api": {"url": api_url, **upstream}},
            }
            limits = ["prlimit", "--core=0", f"--data={memory or MEMORY_CAP}"]
            limits += [f"--nofile={files}"] if files else []
            # One CPU means one worker, so the cap covers the same stacks on every machine.
            cpu = max(os.sched_getaffinity(0))
            return running.enter_context(
                spillway.start(spillway_binary, settings, tmp_path, cpu=cpu, wrapper=limits)
            )

        yield start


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


@contextmanager
def no_descriptors(proxy: Spillway) -> Iterator[None]:
    """What is open stays open, and nothing more can be opened."""
    soft, hard = resource.prlimit(proxy.process.pid, resource.RLIMIT_NOFILE)
    resource.prlimit(proxy.process.pid, resource.RLIMIT_NOFILE, (0, hard))
    yield
    resource.prlimit(proxy.process.pid, resource.RLIMIT_NOFILE, (soft, hard))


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


def take_the_only_place(crowd: Crowd) -> Http1:
    """Under `limit.concurrency: 1`, all others wait until this client closes."""
    client = crowd.http1()
    client.begin("GET", "/api/endless")
    client.response().close()
    return client


def assert_overloaded(reply: Reply, cause: bytes) -> None:
    assert (reply.status, reply.headers.get("spillway-reason")) == (503, "overloaded"), reply
    assert "retry-after" in reply.headers
    assert cause in reply.body


def ids_listed(proxy: Spillway) -> set[str]:
    return {entry["id"] for entry in proxy.dlq("list")}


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
