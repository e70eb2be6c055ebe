"""nginx with one worker, writing nothing outside its own directory."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from harness import process

_CONFIG = """
daemon off;
{user}
pid nginx.pid;
error_log stderr;
worker_processes 1;
events {{ worker_connections {connections}; }}
http {{
    access_log off;
    keepalive_requests 1000000000;
    client_body_temp_path body;
    proxy_temp_path proxy;
    fastcgi_temp_path fastcgi;
    scgi_temp_path scgi;
    uwsgi_temp_path uwsgi;
    {http}
}}
"""


@contextmanager
def start(
    http: str, directory: Path, *, port: int, cpu: int | None = None, connections: int = 4096
) -> Iterator[process.Process]:
    """Serves `http`, the inside of an `http` block, and returns once `port` accepts."""
    # Under root the worker would become `nobody`, who cannot enter a temporary directory.
    user = "user root;" if os.geteuid() == 0 else ""
    config = directory / "nginx.conf"
    config.write_text(_CONFIG.format(user=user, http=http, connections=connections))
    with process.start(["nginx", "-p", directory, "-c", config], directory, cpu=cpu) as nginx:
        nginx.wait_for_port(port)
        yield nginx
