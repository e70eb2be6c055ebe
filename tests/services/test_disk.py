"""An id is given out only for an entry that is on the disk, even when the disk is full."""

import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from uuid import UUID, uuid4

import pytest
import requests

import strace
from clients import TIMEOUT_SECONDS
from harness import scripted, spillway
from harness.spillway import Spillway

DISK_BYTES = 4 << 20
BODY = b"x" * 8192
ID = "Spillway-Dead-Letter"
STORE_ERROR = "Spillway-Store-Error"


@pytest.fixture
def api_url() -> Iterator[str]:
    """An API that fails at /failing, and nowhere else."""

    def answer(request: scripted.Request) -> scripted.Response:
        return scripted.Response(503 if request.target == "/failing" else 200)

    with scripted.serve(answer) as port:
        yield f"http://127.0.0.1:{port}"


@pytest.fixture
def small_disk(tmp_path: Path) -> Iterator[Path]:
    disk = tmp_path / "disk"
    disk.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", f"size={DISK_BYTES}", "tmpfs", str(disk)]
    mounted = subprocess.run(mount, capture_output=True, text=True)
    if mounted.returncode != 0:
        pytest.skip(f"cannot mount a tmpfs, which needs root: {mounted.stderr.strip()}")
    yield disk
    # Lazy, so that the mount goes even if a failed test left a file open.
    subprocess.run(["umount", "--lazy", disk], check=True)


def settings(api_url: str, respond: str, store: Path) -> dict[str, Any]:
    upstream = {
        "url": api_url,
        "retry": {"max_retries": 0},
        # An open breaker would stop the healthy requests too.
        "breaker": {"enabled": False},
        "dead_letter": {"respond": respond},
    }
    return {"store": {"dir": store}, "upstreams": {"api": upstream}}


def post(proxy: Spillway, path: str) -> requests.Response:
    """The key makes it safe to resend, and an entry of its own."""
    headers = {"Idempotency-Key": str(uuid4())}
    return requests.post(proxy.url("/api" + path), BODY, headers=headers, timeout=TIMEOUT_SECONDS)


def post_until_refused(proxy: Spillway) -> list[requests.Response]:
    replies = []
    for _ in range(DISK_BYTES // len(BODY)):
        replies.append(post(proxy, "/failing"))
        if ID not in replies[-1].headers:
            return replies
    pytest.fail("more was accepted than the disk can hold")


def ids_given(replies: list[requests.Response]) -> set[str]:
    return {reply.headers[ID] for reply in replies if ID in reply.headers}


def ids_listed(proxy: Spillway) -> set[str]:
    return {entry["id"] for entry in proxy.dlq("list")}


@pytest.mark.parametrize(("respond", "status"), [("error", 503), ("accepted", 202)])
def test_an_entry_is_synced_before_its_id_is_sent(
    respond: str, status: int, spillway_binary: Path, api_url: str, tmp_path: Path
) -> None:
    trace = tmp_path / "trace"
    config = settings(api_url, respond, tmp_path / "store")
    with spillway.start(spillway_binary, config, tmp_path, wrapper=strace.wrapper(trace)) as proxy:
        reply = post(proxy, "/failing")
        assert reply.status_code == status
        header = f"{ID}: {reply.headers[ID]}".lower().encode()

        def answers() -> list[strace.Call]:
            return [call for call in strace.finished_calls(trace) if header in call.data.lower()]

        proxy.process.wait_until(lambda: bool(answers()), "seen to answer")

    [answer] = answers()
    wal = [
        call
        for call in strace.finished_calls(trace)
        if call.file.endswith(b"-wal") and call.succeeded and call.ended < answer.began
    ]
    writes = [call for call in wal if UUID(reply.headers[ID]).bytes in call.data]
    assert writes, "the entry was not in the WAL before the answer"
    syncs = [call for call in wal if call.name in strace.SYNCS and call.began > writes[0].ended]
    assert syncs, "the WAL was not synced between the entry's write and the answer"


def test_a_full_disk_gives_no_false_receipt_and_recovers(
    spillway_binary: Path, api_url: str, small_disk: Path, tmp_path: Path
) -> None:
    ballast = small_disk / "ballast"
    ballast.write_bytes(bytes(DISK_BYTES // 2))
    config = settings(api_url, "accepted", small_disk / "store")
    with spillway.start(spillway_binary, config, tmp_path) as proxy:
        replies = post_until_refused(proxy)
        replies += [post(proxy, "/failing") for _ in range(20)]

        outcomes = {
            (reply.status_code, ID in reply.headers, reply.headers.get(STORE_ERROR))
            for reply in replies
        }
        assert outcomes == {(202, True, None), (503, False, "full")}
        assert ids_listed(proxy) == ids_given(replies)
        assert post(proxy, "/healthy").status_code == 200

        ballast.unlink()
        replies.append(post(proxy, "/failing"))

        assert (replies[-1].status_code, ID in replies[-1].headers) == (202, True)

    assert ids_listed(proxy) == ids_given(replies)
