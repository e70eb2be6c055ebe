"""An HTTPS API: nginx ends TLS and HTTP/2, and a script behind it records and answers calls."""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from email.message import Message
from pathlib import Path
from typing import Any

from harness import nginx, process, scripted
from harness.certificates import Certificates

_SERVER = """
server {{
    listen 127.0.0.1:{port} ssl http2;
    listen 127.0.0.1:{http1_port} ssl;
    ssl_protocols TLSv1.2 TLSv1.3;
    ssl_certificate {issued.server.certificate};
    ssl_certificate_key {issued.server.key};
    ssl_client_certificate {issued.authority};
    ssl_verify_client optional;
    client_max_body_size 0;

    location / {{
        proxy_pass http://127.0.0.1:{script_port};
        proxy_buffering off;
        proxy_set_header Host $host;
        proxy_set_header Seen-Protocol $server_protocol;
        proxy_set_header Seen-Client $ssl_client_s_dn;
    }}
}}
"""


@dataclass(frozen=True)
class Call:
    method: str
    target: str
    headers: Message
    body: bytes
    protocol: str
    # The subject of the client certificate, which nginx has verified.
    client: str | None


@dataclass
class Api:
    """Gives the answers in `script`, in order, and after those echoes each request's body."""

    port: int
    http1_port: int
    authority: Path
    script: deque[scripted.Response] = field(default_factory=deque)
    calls: list[Call] = field(default_factory=list)

    def url(self, *, http2: bool = True) -> str:
        return f"https://localhost:{self.port if http2 else self.http1_port}"

    def upstream(self, *, http2: bool = True, **tls: Path) -> dict[str, Any]:
        """The settings with which Spillway reaches this API and trusts it."""
        return {"url": self.url(http2=http2), "tls": {"ca_file": self.authority, **tls}}

    def answer(self, request: scripted.Request) -> scripted.Response:
        body, headers = b"".join(request.body), request.headers
        protocol, client = headers["Seen-Protocol"], headers["Seen-Client"]
        self.calls.append(Call(request.method, request.target, headers, body, protocol, client))
        return self.script.popleft() if self.script else ok(body)


def ok(body: bytes) -> scripted.Response:
    return scripted.Response(200, len(body), [body])


@contextmanager
def start(issued: Certificates, directory: Path) -> Iterator[Api]:
    port, http1_port = process.free_ports(2)
    api = Api(port, http1_port, issued.authority)
    with scripted.serve(api.answer) as script_port:
        server = _SERVER.format(
            port=port, http1_port=http1_port, script_port=script_port, issued=issued
        )
        with nginx.start(server, directory, port=port):
            yield api
