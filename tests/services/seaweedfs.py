"""SeaweedFS as an S3 server on loopback, and a link to it that can fail."""

import json
import select
import socket
import socketserver
import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from harness import aws, process

BUCKET = "dead-letters"


@contextmanager
def start(directory: Path) -> Iterator[int]:
    """Yields the S3 port, once `BUCKET` takes uploads."""
    credentials = [{"accessKey": aws.ACCESS_KEY, "secretKey": aws.SECRET_KEY}]
    identity = {"name": "test", "credentials": credentials, "actions": ["Admin"]}
    (directory / "s3.json").write_text(json.dumps({"identities": [identity]}))
    parts = ["s3", "master", "volume", "filer"]
    listeners = [f"{part}.port{kind}" for part in parts for kind in ("", ".grpc")]
    ports = dict(zip(listeners, process.free_ports(len(listeners)), strict=True))
    command = ["weed", "server", "-s3", f"-dir={directory}", "-s3.config=s3.json"]
    command += ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3.ip.bind=127.0.0.1"]
    command += ["-master.telemetry=false", "-s3.port.iceberg=0"]
    command += ["-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"]
    command += ["-master.volumeSizeLimitMB=16", "-volume.max=32", "-volume.minFreeSpace=0"]
    command += [f"-{name}={port}" for name, port in ports.items()]
    port = ports["s3.port"]
    # One volume for a bucket, where it would make seven and stall uploads for 15 s after the first.
    env = {"WEED_MASTER_VOLUME_GROWTH_COPY_1": "1"}
    with process.start(command, directory, env=env) as weed:
        try:
            weed.wait_for_port(port)
            weed.wait_until(lambda: _put(port, BUCKET, ""), "making buckets", every=0.2)
            weed.wait_until(lambda: _takes_uploads(port), "writable", every=0.2)
            yield port
        finally:
            # It lingers after SIGTERM, and holds nothing worth keeping.
            weed.child.kill()
            for part in parts:  # No option moves these.
                name = f"seaweedfs-{part}-grpc-{ports[part + '.port.grpc']}.sock"
                Path("/tmp", name).unlink(missing_ok=True)


def _takes_uploads(port: int) -> bool:
    """More than one, so that a stall while it makes volumes does not fall in a test."""
    return all(_put(port, f"{BUCKET}/ready-{number}", "x" * 32_000) for number in range(3))


def _put(port: int, path: str, body: str) -> bool:
    command = ["curl", "--silent", "--fail", "--noproxy", "*", "--max-time", "3", "-X", "PUT"]
    command += ["--aws-sigv4", f"aws:amz:{aws.REGION}:s3"]
    command += ["--user", f"{aws.ACCESS_KEY}:{aws.SECRET_KEY}", "--data-binary", body]
    command += ["-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD", "-H", "Content-Type: text/plain"]
    command += [f"http://127.0.0.1:{port}/{path}"]
    return subprocess.run(command, capture_output=True).returncode == 0


class Link(socketserver.ThreadingTCPServer):
    """Relays bytes to the S3 server, so that one server can serve every test."""

    daemon_threads = True

    def __init__(self, s3_port: int) -> None:
        super().__init__(("127.0.0.1", 0), socketserver.BaseRequestHandler)
        self.port = self.server_address[1]
        self._s3_port = s3_port
        # Hangs up on every caller.
        self.is_down = False
        self.hang_ups = 0
        # Lets an upload through, but not the answer to it.
        self.withholds_confirmations = False
        self.withheld = 0

    def finish_request(self, request: socket.socket, client_address: object) -> None:
        with suppress(OSError), socket.create_connection(("127.0.0.1", self._s3_port)) as s3:
            is_upload = False
            while ready := select.select([request, s3], [], [], process.PATIENCE_SECONDS)[0]:
                if not (data := ready[0].recv(1 << 16)):
                    return
                if self.is_down:
                    self.hang_ups += 1
                    return
                if ready[0] is request:
                    is_upload |= data.startswith(b"PUT ")
                    s3.sendall(data)
                elif is_upload and self.withholds_confirmations:
                    self.withheld += 1
                else:
                    request.sendall(data)


@contextmanager
def link(s3_port: int) -> Iterator[Link]:
    with Link(s3_port) as relay:
        threading.Thread(target=relay.serve_forever, args=[process.POLL_SECONDS]).start()
        try:
            yield relay
        finally:
            relay.shutdown()
