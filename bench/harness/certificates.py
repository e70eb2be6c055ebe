"""A throwaway certificate authority, made with openssl."""

import subprocess
from dataclasses import dataclass
from pathlib import Path

CLIENT_NAME = "pipeline-worker"


@dataclass(frozen=True)
class Identity:
    certificate: Path
    key: Path


@dataclass(frozen=True)
class Certificates:
    authority: Path
    server: Identity
    client: Identity


def create(directory: Path) -> Certificates:
    """An authority, and from it a server certificate for loopback and a client certificate."""
    authority = _issue(directory, "test-authority", None, "keyUsage=critical,keyCertSign")
    server = _issue(directory, "localhost", authority, "subjectAltName=DNS:localhost,IP:127.0.0.1")
    client = _issue(directory, CLIENT_NAME, authority, "extendedKeyUsage=clientAuth")
    return Certificates(authority.certificate, server, client)


def _issue(directory: Path, name: str, issuer: Identity | None, extension: str) -> Identity:
    identity = Identity(directory / f"{name}.pem", directory / f"{name}.key")
    command: list[str | Path] = ["openssl", "req", "-x509", "-noenc", "-days", "2"]
    command += ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
    command += ["-subj", f"/CN={name}", "-addext", extension]
    command += ["-out", identity.certificate, "-keyout", identity.key]
    if issuer:
        # openssl marks a certificate as an authority by default, and rustls refuses such a leaf.
        command += ["-addext", "basicConstraints=critical,CA:FALSE"]
        command += ["-CA", issuer.certificate, "-CAkey", issuer.key]
    subprocess.run(command, check=True, capture_output=True)
    return identity
