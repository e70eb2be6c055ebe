"""Workers that never retry, and write down each answer."""

import asyncio
import threading
from contextlib import AbstractContextManager, closing, suppress
from dataclasses import dataclass
from itertools import product
from random import Random

from harness.process import PATIENCE_SECONDS
from harness.wrk import KIB, MIB
from soak import background, wire
from soak.proxies import UPSTREAMS
from soak.tally import Call, Kind, Tally

WORKERS_OF_A_KIND = 6
MEAN_PAUSE_SECONDS = 0.1
# Writes to one target are redelivered one at a time. Any faster, and its queue would never empty.
MEAN_ORDERED_PAUSE_SECONDS = 0.6
# By weight. The second is too large a response to buffer, and the third a request that spools.
SIZES = {KIB: 985, 300 * KIB: 10, 2 * MIB: 5}
SLOW_SHARE = 0.02
ABANDONED_SHARE = 0.02
ABANDON_WITHIN_SECONDS = 0.05


@dataclass
class Worker:
    name: str
    upstream: str
    kind: Kind
    random: Random
    tally: Tally

    async def work(self, port: int, stop: threading.Event) -> None:
        while not stop.is_set():
            await self._pause()
            with suppress(*wire.BROKEN, TimeoutError):
                connection = wire.Connection(*await asyncio.open_connection("127.0.0.1", port))
                with closing(connection.writer):
                    while not stop.is_set():
                        await self._call(connection)
                        await self._pause()

    async def _pause(self) -> None:
        mean = MEAN_ORDERED_PAUSE_SECONDS if self.kind is Kind.ORDERED_PUT else MEAN_PAUSE_SECONDS
        await asyncio.sleep(self.random.uniform(0, 2 * mean))

    async def _call(self, connection: wire.Connection) -> None:
        name = f"{self.name}-{len(self.tally.calls)}"
        # One worker to a target, which waits for each answer, so that "newer" has one meaning.
        ordered = self.kind is Kind.ORDERED_PUT
        call = Call(self.kind, name, f"/{self.upstream}/{self.name if ordered else name}")
        self.tally.calls.append(call)
        if not ordered and self.random.random() < ABANDONED_SHARE:
            async with asyncio.timeout(self.random.uniform(0, ABANDON_WITHIN_SECONDS)):
                await self._exchange(connection, call, slowly=True)
            return
        try:
            async with asyncio.timeout(PATIENCE_SECONDS):
                await self._exchange(connection, call, slowly=self.random.random() < SLOW_SHARE)
        except TimeoutError:
            self.tally.hung.append(name)
            raise

    async def _exchange(self, connection: wire.Connection, call: Call, *, slowly: bool) -> None:
        [size] = self.random.choices(list(SIZES), list(SIZES.values()))
        headers = {"host": "127.0.0.1", "soak-name": call.name, "soak-size": str(size)}
        if call.kind.keyed:
            headers["idempotency-key"] = call.name
        body = b"" if call.kind is Kind.GET else wire.payload(headers)
        await connection.send_head(f"{call.kind.method} {call.target} HTTP/1.1", headers, len(body))
        await connection.send(body)

        head = await connection.read_head()
        call.dead_letter = head.headers.get("spillway-dead-letter")
        answer = await connection.read_body(head, slowly=slowly)
        call.status = int(head.words[1])
        if call.kind is Kind.GET and call.status == 200 and answer != wire.payload(headers):
            self.tally.altered.append(call.name)


def load(port: int, seed: int, tally: Tally) -> AbstractContextManager[None]:
    """Leaving waits for the calls under way."""

    async def work(stop: threading.Event) -> None:
        async with asyncio.TaskGroup() as group:
            for upstream, kind, number in product(UPSTREAMS, Kind, range(WORKERS_OF_A_KIND)):
                name = f"{upstream}-{kind.name.lower()}-{number}"
                worker = Worker(name, upstream, kind, Random(f"{seed} {name}"), tally)
                group.create_task(worker.work(port, stop))

    return background.running(work)
