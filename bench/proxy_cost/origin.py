"""The nginx that every proxy forwards to."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from harness import certificates, nginx, process
from harness.wrk import KIB, Load


@dataclass(frozen=True)
class Origin:
    port: int
    # The authority to trust, if the origin speaks HTTPS.
    authority: Path | None

    def as_upstream(self) -> dict[str, object]:
        """Spillway's settings for it."""
        if self.authority:
            return {"url": f"https://127.0.0.1:{self.port}", "tls": {"ca_file": self.authority}}
        return {"url": f"http://127.0.0.1:{self.port}"}


@contextmanager
def start(load: Load, directory: Path, cpu: int) -> Iterator[Origin]:
    [port] = process.free_ports(1)
    listen = f"listen 127.0.0.1:{port} backlog=4096"
    if load.https_origin:
        issued = certificates.create(directory)
        origin = Origin(port, issued.authority)
        listener = f"""
            {listen} ssl http2;
            ssl_protocols TLSv1.3;
            ssl_certificate {issued.server.certificate};
            ssl_certificate_key {issued.server.key};
        """
    else:
        origin = Origin(port, None)
        listener = f"{listen};"
    server = f"server {{ {listener} location = {load.path} {{ {_content(load, directory)} }} }}"
    with nginx.start(server, directory, port=port, cpu=cpu):
        yield origin


def _content(load: Load, directory: Path) -> str:
    body = "x" * load.response_bytes
    # `return` is cheaper than a file and accepts POST, but nginx limits a directive's length.
    if load.response_bytes <= 2 * KIB:
        return f"return 200 {body};"
    (directory / "content").write_text(body)
    return f"alias {directory}/content; sendfile on;"
