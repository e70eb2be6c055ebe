"""An HTTP/1.1 server inside this process, for an origin whose answers need logic."""

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import chain

from harness.process import POLL_SECONDS

CHUNK_BYTES = 1 << 20


@dataclass(frozen=True)
class Request:
    method: str
    target: str
    headers: Message
    # Read on demand, so that a body need not fit in memory.
    body: Iterator[bytes]


@dataclass(frozen=True)
class Response:
    status: int
    # With None, each piece of the body is sent as a chunk.
    length: int | None = 0
    body: Iterable[bytes] = ()
    headers: Mapping[str, str] = field(default_factory=dict)


class _Server(ThreadingHTTPServer):
    # With the default of 5, workers that connect together wait a second for a resent SYN.
    request_queue_size = 1024


@contextmanager
def serve(answer: Callable[[Request], Response]) -> Iterator[int]:
    """Yields the port. `answer` runs on a thread for each connection."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def exchange(self) -> None:
            if "Transfer-Encoding" in self.headers:
                self.send_error(411)
                return
            body = self.read_body()
            response = answer(Request(self.command, self.path, self.headers, body))
            for _ in body:  # What is left unread would be taken for the next request.
                pass
            self.send_response_only(response.status)
            framing, pieces = _framed(response)
            for name, value in {**framing, **response.headers}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.writelines(pieces)

        def read_body(self) -> Iterator[bytes]:
            remaining = int(self.headers.get("Content-Length", 0))
            while chunk := self.rfile.read(min(remaining, CHUNK_BYTES)):
                remaining -= len(chunk)
                yield chunk

        do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = exchange

    with _Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[POLL_SECONDS]).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


def _framed(response: Response) -> tuple[Mapping[str, str], Iterable[bytes]]:
    """The header that says where the body ends, and the body as it is sent."""
    if response.length is not None:
        return {"Content-Length": str(response.length)}, response.body
    pieces = chain(filter(None, response.body), [b""])
    chunks = (b"%x\r\n%b\r\n" % (len(piece), piece) for piece in pieces)
    return {"Transfer-Encoding": "chunked"}, chunks
