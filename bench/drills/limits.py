"""The ways that an API enforces a rate limit and tells its callers of it. None is thread-safe."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol

PER_SECOND = 40
WINDOW_SECONDS = 2


@dataclass(frozen=True)
class Verdict:
    allowed: bool
    headers: Mapping[str, str] = field(default_factory=dict)


class Limit(Protocol):
    def judge(self, now: float) -> Verdict:
        """Counts a call that arrives at `now`, in epoch seconds."""


def window_end(now: float) -> int:
    """Windows follow the clock, so that a reset in whole epoch seconds is exact."""
    return (int(now) // WINDOW_SECONDS + 1) * WINDOW_SECONDS


class FixedWindow:
    """Every 429 has a Retry-After. With `quota_headers`, every answer also says what is left."""

    ALLOWANCE = PER_SECOND * WINDOW_SECONDS

    def __init__(self, *, quota_headers: bool) -> None:
        self._quota_headers = quota_headers
        self._reset = 0
        self._calls = 0

    def judge(self, now: float) -> Verdict:
        if now >= self._reset:
            self._reset, self._calls = window_end(now), 0
        self._calls += 1
        allowed = self._calls <= self.ALLOWANCE
        headers = {} if allowed else {"Retry-After": str(math.ceil(self._reset - now))}
        if self._quota_headers:
            headers |= {
                "x-ratelimit-limit": str(self.ALLOWANCE),
                "x-ratelimit-remaining": str(max(0, self.ALLOWANCE - self._calls)),
                "x-ratelimit-reset": str(self._reset),
            }
        return Verdict(allowed, headers)


class TokenBucket:
    """Starts full, holds a second's worth, and gives no hint."""

    def __init__(self) -> None:
        self._tokens = 0.0
        self._filled_at = -math.inf

    def judge(self, now: float) -> Verdict:
        self._tokens = min(PER_SECOND, self._tokens + (now - self._filled_at) * PER_SECOND)
        self._filled_at = now
        allowed = self._tokens >= 1
        if allowed:
            self._tokens -= 1
        return Verdict(allowed)
