"""Just enough HTTP/1.1 for both ends. Libraries hide the resets and pauses that a soak needs."""

import asyncio
import socket
import struct
from collections.abc import Mapping
from dataclasses import dataclass
from random import Random

BROKEN = (ConnectionError, asyncio.IncompleteReadError)
SLOW_PIECES = 8
SLOW_PAUSE_SECONDS = 0.06


@dataclass(frozen=True)
class Head:
    # The method and target of a request, or the version and status of a response.
    words: list[str]
    headers: Mapping[str, str]


@dataclass(frozen=True)
class Connection:
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter

    async def read_head(self) -> Head:
        first, *lines = (await self.reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
        fields = (line.split(":", 1) for line in lines)
        return Head(first.split(), {name.lower(): value.strip() for name, value in fields})

    async def read_body(self, head: Head, *, slowly: bool = False) -> bytes:
        body = b""
        for end in _piece_ends(int(head.headers.get("content-length", 0)), slowly):
            await _pause(slowly)
            body += await self.reader.readexactly(end - len(body))
        return body

    async def send_head(self, first_line: str, headers: Mapping[str, str], length: int) -> None:
        fields = (f"{name}: {value}" for name, value in headers.items())
        lines = [first_line, *fields, f"content-length: {length}", "", ""]
        await self.send("\r\n".join(lines).encode())

    async def send(self, data: bytes, *, slowly: bool = False) -> None:
        start = 0
        for end in _piece_ends(len(data), slowly):
            await _pause(slowly)
            self.writer.write(data[start:end])
            await self.writer.drain()
            start = end

    def reset(self) -> None:
        if not self.writer.is_closing():
            # Lingering for no time makes the close an RST.
            linger = struct.pack("ii", 1, 0)
            self.writer.get_extra_info("socket").setsockopt(
                socket.SOL_SOCKET, socket.SO_LINGER, linger
            )
            self.writer.transport.abort()


def payload(headers: Mapping[str, str]) -> bytes:
    """The body of a write, or of the answer to a read. Either end can make it, and so check it."""
    return Random(headers["soak-name"]).randbytes(int(headers["soak-size"]))


def _piece_ends(length: int, slowly: bool) -> list[int]:
    pieces = SLOW_PIECES if slowly else 1
    return [length * (piece + 1) // pieces for piece in range(pieces)]


async def _pause(slowly: bool) -> None:
    if slowly:
        await asyncio.sleep(SLOW_PAUSE_SECONDS)
