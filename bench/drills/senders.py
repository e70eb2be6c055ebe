"""The ways that workers reach an API. Leaving a sender waits until it has no more to send."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path

import urllib3

from drills import workers
from harness import spillway

TIMEOUT_SECONDS = 300
# Each look at the store starts a process, which takes CPU time from the drill.
STORE_POLL_SECONDS = 0.25

RETRY = urllib3.Retry(
    total=3,
    backoff_factor=1,
    status_forcelist=[429, 503],
    allowed_methods=urllib3.Retry.DEFAULT_ALLOWED_METHODS | {"POST"},
    raise_on_status=False,
)


@dataclass(frozen=True)
class Sender:
    pool: urllib3.PoolManager
    base_url: str

    def send(self, method: str, path: str, headers: Mapping[str, str], json: object = None) -> int:
        """The status of the last answer."""
        return self.pool.request(method, self.base_url + path, headers=headers, json=json).status


# Given an API's URL.
Connect = Callable[[str], AbstractContextManager[Sender]]


@contextmanager
def through_spillway(
    binary: Path, upstream: Mapping[str, object], directory: Path
) -> Iterator[Sender]:
    """The workers themselves never retry."""
    with spillway.start(binary, {"upstreams": {"api": upstream}}, directory) as proxy:
        with _sender(proxy.url("/api"), retries=False) as sender:
            yield sender
        proxy.process.wait_until(
            lambda: not proxy.dlq("list", "--state", "scheduled", "--limit", "1"),
            "done redelivering",
            every=STORE_POLL_SECONDS,
        )


def with_urllib3_retry(url: str) -> AbstractContextManager[Sender]:
    return _sender(url, RETRY)


@contextmanager
def _sender(base_url: str, retries: urllib3.Retry | bool) -> Iterator[Sender]:
    with urllib3.PoolManager(
        maxsize=workers.COUNT, retries=retries, timeout=TIMEOUT_SECONDS
    ) as pool:
        yield Sender(pool, base_url)
