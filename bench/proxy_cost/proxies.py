"""Starts each proxy on one core, with three retries, kept-alive connections and no access log."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from string import Template

from harness import nginx, process, spillway
from proxy_cost.origin import Origin


@dataclass(frozen=True)
class Setup:
    origin: Origin
    directory: Path
    cpu: int
    spillway_binary: Path


@dataclass(frozen=True)
class Proxy:
    pid: int
    url: str


@contextmanager
def _spillway(setup: Setup) -> Iterator[Proxy]:
    settings = {"upstreams": {"api": setup.origin.as_upstream()}}
    with spillway.start(setup.spillway_binary, settings, setup.directory, cpu=setup.cpu) as running:
        yield Proxy(running.process.pid, running.url("/api"))


@contextmanager
def _nginx(setup: Setup) -> Iterator[Proxy]:
    [port] = process.free_ports(1)
    forward = "proxy_pass http://origin;"
    if authority := setup.origin.authority:
        # Debian's nginx speaks only HTTP/1.1 to an origin.
        forward = f"""
            proxy_pass https://origin;
            proxy_ssl_protocols TLSv1.3;
            proxy_ssl_verify on;
            proxy_ssl_name localhost;
            proxy_ssl_trusted_certificate {authority};
        """
    http = _render("nginx.conf", port=port, origin_port=setup.origin.port, forward=forward)
    with nginx.start(http, setup.directory, port=port, cpu=setup.cpu) as running:
        yield Proxy(running.pid, f"http://127.0.0.1:{port}")


def _haproxy(setup: Setup) -> AbstractContextManager[Proxy]:
    authority = setup.origin.authority
    tls = f"ssl verify required ca-file {authority} alpn h2,http/1.1" if authority else ""
    return _from_config(setup, ["haproxy", "-db", "-f"], "haproxy.cfg", tls)


def _envoy(setup: Setup) -> AbstractContextManager[Proxy]:
    authority = setup.origin.authority
    tls = _render("envoy-tls.yaml", authority=authority) if authority else ""
    command = ["envoy", "--concurrency", "1", "--disable-hot-restart", "--log-level", "error", "-c"]
    return _from_config(setup, command, "envoy.yaml", tls)


PROXIES: dict[str, Callable[[Setup], AbstractContextManager[Proxy]]] = {
    "spillway": _spillway,
    "nginx": _nginx,
    "haproxy": _haproxy,
    "envoy": _envoy,
}


def default_names() -> list[str]:
    """Envoy is optional, because Debian has no package of it."""
    return [name for name in PROXIES if name != "envoy" or shutil.which("envoy")]


@contextmanager
def _from_config(setup: Setup, command: list[str], config_name: str, tls: str) -> Iterator[Proxy]:
    [port] = process.free_ports(1)
    config = setup.directory / config_name
    config.write_text(_render(config_name, port=port, origin_port=setup.origin.port, tls=tls))
    with process.start([*command, config], setup.directory, cpu=setup.cpu) as running:
        running.wait_for_port(port)
        yield Proxy(running.pid, f"http://127.0.0.1:{port}")


def _render(config_name: str, **values: object) -> str:
    return Template((Path(__file__).parent / "configs" / config_name).read_text()).substitute(
        values
    )
