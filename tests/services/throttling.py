"""An API whose rate limit, shared with callers that the test does not see, keeps running out."""

import json
import math
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from harness.scripted import Request, Response

CALLS_BETWEEN_LIMITS = 5


@dataclass(frozen=True)
class Refusal:
    # Given the seconds that the limit has left.
    answer: Callable[[float], Response]
    # When a limit that begins at the given time ends, both in epoch seconds.
    ends: Callable[[float], float] = lambda now: math.ceil(now) + 1


class ThrottlingApi:
    """Serves `CALLS_BETWEEN_LIMITS` calls, then refuses all for a while, and so on."""

    def __init__(self, serve: Callable[[Request], tuple[str, Response]], refusal: Refusal) -> None:
        """`serve` names the work that it did, and gives its answer."""
        self._serve = serve
        self._refusal = refusal
        self._lock = threading.Lock()
        self._calls_left = CALLS_BETWEEN_LIMITS
        self._limited_until = 0.0
        self.work_done: list[str] = []
        self.throttles = 0

    def answer(self, request: Request) -> Response:
        with self._lock:
            now = time.time()
            if self._calls_left == 0:
                self._calls_left = CALLS_BETWEEN_LIMITS
                self._limited_until = self._refusal.ends(now)
            if now < self._limited_until:
                self.throttles += 1
                return self._refusal.answer(self._limited_until - now)
            self._calls_left -= 1
            work, response = self._serve(request)
            self.work_done.append(work)
            return response


def json_response(status: int, value: object, headers: Mapping[str, str] | None = None) -> Response:
    body = json.dumps(value).encode()
    return Response(
        status, len(body), [body], {"Content-Type": "application/json", **(headers or {})}
    )
