"""Valkey on loopback, with a password and, by default, nothing kept on disk."""

import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from harness import process
from harness.certificates import Identity
from harness.process import Command

PASSWORD = "valkey-test-password"


@dataclass(frozen=True)
class Valkey:
    process: process.Process
    port: int
    # What a proxy is given. With TLS that is a second port.
    url: str

    def command(self, *words: str) -> Command:
        server = ["-h", "127.0.0.1", "-p", str(self.port)]
        return ["valkey-cli", *server, "--pass", PASSWORD, "--no-auth-warning", *words]

    def ask(self, *words: str) -> str:
        command = process.pinned(self.command(*words), None)
        return subprocess.check_output(command, text=True, timeout=process.PATIENCE_SECONDS)

    def info(self) -> dict[str, str]:
        lines = self.ask("INFO", "all").splitlines()
        return dict(line.split(":", 1) for line in lines if ":" in line)


@contextmanager
def start(
    directory: Path,
    *,
    port: int | None = None,
    tls: Identity | None = None,
    arguments: Command = (),
) -> Iterator[Valkey]:
    """`port` is for taking the place of a server that has stopped."""
    spare, tls_port = process.free_ports(2)
    port = port or spare
    command: list[str | Path] = ["valkey-server", "--bind", "127.0.0.1", "--port", str(port)]
    command += ["--requirepass", PASSWORD, "--save", "", *arguments]
    url = f"redis://:{PASSWORD}@127.0.0.1:{port}"
    if tls:
        command += ["--tls-port", str(tls_port), "--tls-auth-clients", "no"]
        command += ["--tls-cert-file", tls.certificate, "--tls-key-file", tls.key]
        url = f"rediss://:{PASSWORD}@127.0.0.1:{tls_port}"
    with process.start(command, directory) as server:
        server.wait_for_port(port)
        yield Valkey(server, port, url)
