"""Spillway's memory and time for a large upload that fails once, and for a large download."""

import argparse
import hashlib
import random
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import closing
from http.client import HTTPConnection, HTTPResponse
from pathlib import Path

import table
from harness import HarnessError, scripted, spillway, usage
from options import positive

MEGABYTE = 1_000_000
TIMEOUT_SECONDS = 300


class Payload:
    """A body that is made as it is sent. Blocks are numbered, so any reordering shows."""

    def __init__(self, megabytes: int) -> None:
        self._megabytes = megabytes
        self._filler = random.randbytes(MEGABYTE - 8)
        self.length = megabytes * MEGABYTE
        self.digest = _digest(self)

    def __iter__(self) -> Iterator[bytes]:
        return (number.to_bytes(8) + self._filler for number in range(self._megabytes))


class Origin:
    """Serves the payload, and answers the first upload with 503 after reading all of it."""

    def __init__(self, payload: Payload) -> None:
        self.payload = payload
        self.upload_digests: list[str] = []

    def answer(self, request: scripted.Request) -> scripted.Response:
        if request.method == "GET":
            return scripted.Response(200, self.payload.length, self.payload)
        self.upload_digests.append(_digest(request.body))
        return scripted.Response(503 if len(self.upload_digests) == 1 else 200)


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--megabytes", type=positive, default=500, help="default: %(default)s")


def run(options: argparse.Namespace, directory: Path) -> None:
    origin = Origin(Payload(options.megabytes))
    rows = []
    with scripted.serve(origin.answer) as port:
        # A short backoff, or its random length would blur the time.
        upstream = {"url": f"http://127.0.0.1:{port}", "retry": {"base_delay": "1ms"}}
        settings = {"upstreams": {"api": upstream}}
        for title, transfer in {"PUT that fails once": _upload, "download": _download}.items():
            # A new process for each, because peak memory never goes down.
            home = Path(tempfile.mkdtemp(dir=directory))
            with (
                spillway.start(options.binary, settings, home) as proxy,
                closing(HTTPConnection(proxy.addresses["data"], timeout=TIMEOUT_SECONDS)) as client,
            ):
                started = time.monotonic()
                transfer(client, origin)
                rows.append(
                    {
                        "Transfer": f"{options.megabytes} MB {title}",
                        "Seconds": f"{time.monotonic() - started:.2f}",
                        "Peak RSS MiB": f"{usage.peak_rss_mib(proxy.process.pid):.1f}",
                    }
                )
    print(table.markdown(rows))


def _upload(client: HTTPConnection, origin: Origin) -> None:
    payload = origin.payload
    client.request("PUT", "/api/object", payload, {"Content-Length": str(payload.length)})
    _successful_response(client).read()
    _compare_digests(origin.upload_digests, [payload.digest] * 2)


def _download(client: HTTPConnection, origin: Origin) -> None:
    client.request("GET", "/api/object")
    response = _successful_response(client)
    received = _digest(iter(lambda: response.read(MEGABYTE), b""))
    _compare_digests([received], [origin.payload.digest])


def _successful_response(client: HTTPConnection) -> HTTPResponse:
    response = client.getresponse()
    if response.status != 200:
        raise HarnessError(f"the transfer was answered {response.status}: {response.read(500)!r}")
    return response


def _compare_digests(received: list[str], expected: list[str]) -> None:
    if received != expected:
        raise HarnessError(f"expected bodies with digests {expected}, but got {received}")


def _digest(chunks: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for chunk in chunks:
        digest.update(chunk)
    return digest.hexdigest()
