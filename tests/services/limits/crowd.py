"""Clients on bare sockets, for holding thousands of requests open from one thread."""

import http.client
import select
import socket
import struct
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Self

from clients import TIMEOUT_SECONDS, Reply

# One source address has about 28,000 ports, and finding a free one slows as they run out.
CONNECTIONS_PER_ADDRESS = 4000
# Leaves the choice of port to `connect`, which can use one port from several addresses.
IP_BIND_ADDRESS_NO_PORT = 24

PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
DATA, HEADERS, RST_STREAM, SETTINGS, GOAWAY, WINDOW_UPDATE = 0, 1, 3, 4, 7, 8
END_STREAM, ACK, END_HEADERS = 1, 1, 4
INITIAL_WINDOW_SIZE = 4
WIDE_WINDOW = 1 << 30


class Http1:
    """A kept-alive connection, whose request can be sent in parts."""

    def __init__(self, connected: socket.socket) -> None:
        self.socket = connected

    def send(self, data: bytes) -> None:
        # A server that refuses early may close before it has taken everything.
        with suppress(BrokenPipeError, ConnectionResetError):
            self.socket.sendall(data)

    def begin(self, method: str, path: str, length: int = 0, **headers: str) -> None:
        fields = {"host": "localhost", "content-length": length, **headers}
        lines = [f"{name.replace('_', '-')}: {value}\r\n" for name, value in fields.items()]
        self.send(f"{method} {path} HTTP/1.1\r\n{''.join(lines)}\r\n".encode())

    def is_refused(self) -> bool:
        """Whether a 503 is waiting to be read."""
        arrived, status = select.poll(), b"HTTP/1.1 503"
        arrived.register(self.socket, select.POLLIN)
        return bool(arrived.poll(0)) and self.socket.recv(len(status), socket.MSG_PEEK) == status

    def response(self) -> http.client.HTTPResponse:
        """Reads the head only."""
        response = http.client.HTTPResponse(self.socket)
        response.begin()
        return response

    def reply(self) -> Reply:
        with self.response() as response:
            headers = {name.lower(): value for name, value in response.getheaders()}
            return Reply(response.status, headers, response.read())

    def ask(self, method: str, path: str, body: bytes = b"", **headers: str) -> Reply:
        self.begin(method, path, len(body), **headers)
        self.send(body)
        return self.reply()


class Http2:
    """Enough HTTP/2 to send GETs and read their bodies. Response headers are not decoded."""

    def __init__(self, connected: socket.socket, window: int) -> None:
        self.socket = connected
        self._next_stream = 1
        self._unanswered = 0
        settings = _frame(SETTINGS, 0, 0, struct.pack("!HI", INITIAL_WINDOW_SIZE, window))
        widen = _frame(WINDOW_UPDATE, 0, 0, struct.pack("!I", WIDE_WINDOW))
        self.socket.sendall(PREFACE + settings + widen)
        self._received = bytearray()

    def get(self, path: str, headers: list[Mapping[str, str]]) -> None:
        """Opens a stream for each set of headers, which must fit in one frame."""
        start = {":method": "GET", ":scheme": "http", ":authority": "localhost", ":path": path}
        frames = []
        for fields in headers:
            pairs = {**start, **fields}.items()
            block = b"".join(b"\0" + _literal(name) + _literal(value) for name, value in pairs)
            frames.append(_frame(HEADERS, END_STREAM | END_HEADERS, self._next_stream, block))
            self._next_stream += 2
        self._unanswered += len(frames)
        self.socket.sendall(b"".join(frames))

    def await_heads(self) -> None:
        """For a window of 0, under which no body can follow."""
        for _ in range(self._unanswered):
            next(kind for kind, *_ in self._frames() if kind == HEADERS)

    def bodies(self) -> list[bytes]:
        """Waits for every open stream to end."""
        bodies: dict[int, bytes] = defaultdict(bytes)
        frames = self._frames()
        while self._unanswered:
            kind, flags, stream, payload = next(frames)
            bodies[stream] += payload if kind == DATA else b""
            self._unanswered -= flags & END_STREAM
        return list(bodies.values())

    def _frames(self) -> Iterator[tuple[int, int, int, bytes]]:
        while True:
            length, kind, flags, stream = struct.unpack("!3sBBI", self._read(9))
            payload = self._read(int.from_bytes(length))
            assert kind not in (RST_STREAM, GOAWAY), f"frame {kind} on stream {stream}: {payload!r}"
            if kind == SETTINGS and not flags & ACK:
                self.socket.sendall(_frame(SETTINGS, ACK, 0, b""))
            elif kind in (DATA, HEADERS):
                yield kind, flags, stream, payload

    def _read(self, count: int) -> bytes:
        while len(self._received) < count:
            more = self.socket.recv(1 << 16)
            assert more, "the connection was closed"
            self._received += more
        taken = bytes(self._received[:count])
        del self._received[:count]
        return taken


class Crowd:
    """Connections to one address on loopback, which all leave together."""

    def __init__(self, address: str) -> None:
        host, port = address.rsplit(":", 1)
        self._address = (host, int(port))
        self._sockets: list[socket.socket] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        while self._sockets:
            self._sockets.pop().close()

    def http1(self) -> Http1:
        return Http1(self._connect())

    def http2(self, window: int = WIDE_WINDOW) -> Http2:
        return Http2(self._connect(), window)

    def _connect(self) -> socket.socket:
        source = f"127.0.0.{2 + len(self._sockets) // CONNECTIONS_PER_ADDRESS}"
        connected = socket.socket()
        self._sockets.append(connected)
        connected.settimeout(TIMEOUT_SECONDS)
        connected.setsockopt(socket.IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, 1)
        connected.bind((source, 0))
        connected.connect(self._address)
        connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        # Closes with a reset, which leaves no port in TIME_WAIT.
        connected.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        return connected


def _frame(kind: int, flags: int, stream: int, payload: bytes) -> bytes:
    return len(payload).to_bytes(3) + struct.pack("!BBI", kind, flags, stream) + payload


def _literal(text: str) -> bytes:
    """An HPACK string, without Huffman coding."""
    if len(text) < 127:
        return bytes([len(text)]) + text.encode()
    length, rest = [127], len(text) - 127
    while rest >= 128:
        length.append(rest % 128 + 128)
        rest //= 128
    return bytes([*length, rest]) + text.encode()
