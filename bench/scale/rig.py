"""The proxy and the API that a case runs."""

import json
import tempfile
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.request import ProxyHandler, build_opener

from harness import HarnessError, nginx, process, spillway
from harness.spillway import Spillway

HINT_SECONDS = 5
TIMEOUT_SECONDS = 300
# About 1 KiB.
ANSWER = json.dumps({"items": [{"id": n, "name": "x" * 64, "code": "ok"} for n in range(10)]})

Policy = Mapping[str, object]

_API = """
server {{
    listen 127.0.0.1:{port} backlog=4096;
    default_type application/json;
    if ($http_x_missing) {{ return 404; }}
    location / {{ return 200 '{answer}'; }}
    location /hint {{ add_header Retry-After {hint} always; return 429; }}
    location /quota {{
        add_header X-RateLimit-Remaining 4999;
        add_header X-RateLimit-Reset 600;
        return 200 '{answer}';
    }}
}}
"""


@dataclass(frozen=True)
class Rig:
    binary: Path
    directory: Path
    # Nothing listens here outside `api()`, which makes an outage.
    port: int
    # How many requests a round of healthy traffic has.
    requests: int

    def api(self) -> AbstractContextManager[process.Process]:
        server = _API.format(port=self.port, answer=ANSWER, hint=HINT_SECONDS)
        return nginx.start(server, self.directory, port=self.port, connections=16384)

    def proxy(
        self, policy: Policy | None = None, *, names: Iterable[str] = ("api",), store: str = "store"
    ) -> AbstractContextManager[Spillway]:
        upstream = {"url": f"http://127.0.0.1:{self.port}", **(policy or {})}
        settings = {
            "store": {"dir": self.directory / store, "max_size": "64GiB"},
            # A stop would spend the whole default grace waiting for an API that is down.
            "shutdown_grace": "2s",
            "upstreams": dict.fromkeys(names, upstream),
        }
        return spillway.start(self.binary, settings, Path(tempfile.mkdtemp(dir=self.directory)))


def admin_get(proxy: Spillway, target: str) -> bytes:
    direct = build_opener(ProxyHandler({}))
    with direct.open(proxy.url(target, "admin"), timeout=TIMEOUT_SECONDS) as response:
        return bytes(response.read())


def status(proxy: Spillway) -> dict[str, Any]:
    return dict(json.loads(admin_get(proxy, "/api/status")))


def expect(proxy: Spillway, state: str, count: int) -> None:
    if (found := proxy.count(state)) != count:
        raise HarnessError(f"{found:,} entries are {state}, not {count:,}")
