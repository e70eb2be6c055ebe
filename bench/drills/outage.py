"""What becomes of a steady stream of events when their API is down for most of it."""

import argparse
import sys
import threading
import time
from collections import Counter
from contextlib import AbstractContextManager
from pathlib import Path

import table
from drills import senders, workers
from harness import scripted
from options import positive

SECONDS = 20
DOWN_AT = 2.5
BACK_AT = 17.5


class Api:
    """Answers 503 from `DOWN_AT` to `BACK_AT`, in seconds from its first call."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._started: float | None = None
        self.calls_while_down = 0
        # By idempotency key. A real API would drop a repeat; this one counts it.
        self.deliveries: Counter[str] = Counter()
        self.last_new_event_at = 0.0

    def answer(self, request: scripted.Request) -> scripted.Response:
        with self._lock:
            self._started = self._started or time.monotonic()
            now = time.monotonic() - self._started
            if DOWN_AT <= now < BACK_AT:
                self.calls_while_down += 1
                return scripted.Response(503)
            key = request.headers["Idempotency-Key"]
            if key not in self.deliveries:
                self.last_new_event_at = now
            self.deliveries[key] += 1
            return scripted.Response(200)


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--rate", type=positive, default=200, help="events a second; default: %(default)s"
    )


def run(options: argparse.Namespace, directory: Path) -> None:
    def through_spillway(url: str) -> AbstractContextManager[senders.Sender]:
        upstream = {"url": url, "dead_letter": {"respond": "accepted"}}
        return senders.through_spillway(options.binary, upstream, directory)

    rows = [
        _drill("Spillway", through_spillway, options.rate),
        _drill("urllib3 Retry", senders.with_urllib3_retry, options.rate),
    ]
    print(table.markdown(rows))
    print(
        f"\n{workers.COUNT} workers post {options.rate} keyed events a second for {SECONDS} s."
        f" The API answers 503 from second {DOWN_AT} to {BACK_AT}."
    )


def _drill(name: str, connect: senders.Connect, rate: int) -> dict[str, str]:
    print(f"Outage, {name}", file=sys.stderr)
    api, events = Api(), rate * SECONDS
    with scripted.serve(api.answer) as port, connect(f"http://127.0.0.1:{port}") as sender:
        workers.run(lambda number: _post(sender, number), events, rate)
    lost = events - len(api.deliveries)
    return {
        "Sender": name,
        "Events": f"{events:,}",
        "Lost": f"{lost:,}",
        "Delivered twice": f"{sum(count > 1 for count in api.deliveries.values()):,}",
        "Calls while down": f"{api.calls_while_down:,}",
        "Seconds from return to all delivered": (
            "never" if lost else f"{api.last_new_event_at - BACK_AT:.1f}"
        ),
    }


def _post(sender: senders.Sender, number: int) -> int:
    return sender.send("POST", "/events", {"Idempotency-Key": f"event-{number}"}, {"event": number})
