"""An API that misbehaves by a script, and records every write that it applies."""

import asyncio
import socket
import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count

from soak import background, wire
from soak.faults import Fault, Script

REFUSALS: dict[Fault | None, tuple[int, dict[str, str]]] = {
    Fault.BARE_429: (429, {}),
    Fault.HINTED_429: (429, {"retry-after": "0.5"}),
    Fault.BARE_503: (503, {}),
    Fault.HINTED_503: (503, {"retry-after": "0.1"}),
}


class Origin:
    def __init__(self, script: Script) -> None:
        self._script = script
        self._turns = count()
        self._keys: set[str] = set()
        # By a write's name, the turn of each call that applied it.
        self.applied: defaultdict[str, list[int]] = defaultdict(list)
        self.altered: list[str] = []

    async def converse(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        connection = wire.Connection(reader, writer)
        with suppress(*wire.BROKEN):
            while await self._exchange(connection):
                pass
        connection.reset()

    async def _exchange(self, connection: wire.Connection) -> bool:
        """Whether the connection lives on."""
        head = await connection.read_head()
        # Taken before a slow read, since no proxy can stop the API itself from reordering calls.
        turn = next(self._turns)
        fault = self._script.next_fault()
        if fault is Fault.RESET_BEFORE:
            return False
        body = await connection.read_body(head, slowly=fault is Fault.SLOW_READ)
        if fault in REFUSALS:
            status, headers = REFUSALS[fault]
            await connection.send_head(f"HTTP/1.1 {status} Not Now", headers, 0)
            return True

        is_read = head.words[0] == "GET"
        if not is_read and fault is not Fault.HANG_BEFORE:
            self._apply(head, body, turn)
        if fault in (Fault.HANG_BEFORE, Fault.HANG_AFTER):
            await connection.reader.read()  # Until the proxy hangs up.
            return False
        if fault is Fault.RESET_AFTER:
            return False

        answer = wire.payload(head.headers) if is_read else b'{"applied": true}'
        await connection.send_head("HTTP/1.1 200 OK", {}, len(answer))
        if fault is Fault.RESET_WITHIN:
            await connection.send(answer[: len(answer) // 2])
            return False
        await connection.send(answer, slowly=fault is Fault.SLOW_ANSWER)
        return True

    def _apply(self, head: wire.Head, body: bytes, turn: int) -> None:
        name = head.headers["soak-name"]
        if body != wire.payload(head.headers):
            self.altered.append(name)
        if key := head.headers.get("idempotency-key"):
            if key in self._keys:
                return
            self._keys.add(key)
        self.applied[name].append(turn)


@contextmanager
def serve(origin: Origin) -> Iterator[str]:
    """Yields the URL."""

    async def listen(stop: threading.Event) -> None:
        async with await asyncio.start_server(origin.converse, sock=listener, backlog=1024):
            await asyncio.to_thread(stop.wait)

    with socket.create_server(("127.0.0.1", 0)) as listener, background.running(listen):
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
