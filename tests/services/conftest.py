"""Fixtures that start real servers, each stopped when its test ends."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pytest

import https_api
from harness import REPOSITORY, certificates, spillway


@pytest.fixture(autouse=True)
def _direct_to_loopback(monkeypatch: pytest.MonkeyPatch) -> None:
    """The developer's own proxy settings must not reroute a client."""
    monkeypatch.setenv("no_proxy", "127.0.0.1,localhost," + os.environ.get("no_proxy", ""))


@pytest.fixture
def use_http_proxy(monkeypatch: pytest.MonkeyPatch) -> Callable[[spillway.Spillway], None]:
    """Sends every `http://` URL to the given Spillway, those on loopback too."""

    def use(proxy: spillway.Spillway) -> None:
        # In lower case, the only spelling that curl takes.
        monkeypatch.setenv("http_proxy", proxy.url())
        monkeypatch.delenv("no_proxy")
        monkeypatch.delenv("NO_PROXY", raising=False)

    return use


@pytest.fixture(scope="session")
def spillway_binary() -> Path:
    binary = Path(os.environ.get("SPILLWAY_BIN", REPOSITORY / "target/debug/spillway")).resolve()
    if not binary.is_file():
        pytest.fail(f"{binary} is missing: run `cargo build`, or set SPILLWAY_BIN")
    return binary


@pytest.fixture(scope="session")
def issued(tmp_path_factory: pytest.TempPathFactory) -> certificates.Certificates:
    return certificates.create(tmp_path_factory.mktemp("certificates"))


@pytest.fixture
def api(
    issued: certificates.Certificates, tmp_path_factory: pytest.TempPathFactory
) -> Iterator[https_api.Api]:
    with https_api.start(issued, tmp_path_factory.mktemp("nginx")) as running:
        yield running


@pytest.fixture
def start_spillway(
    spillway_binary: Path, tmp_path_factory: pytest.TempPathFactory
) -> Iterator[Callable[..., spillway.Spillway]]:
    """Starts Spillway with one upstream, `api`. Other keywords are top-level settings."""
    with ExitStack() as running:

        def start(
            upstream: Mapping[str, Any], env: Mapping[str, str] | None = None, **settings: object
        ) -> spillway.Spillway:
            config = {
                "defaults": {"retry": {"base_delay": "10ms"}},
                "upstreams": {"api": upstream},
                **settings,
            }
            directory = tmp_path_factory.mktemp("spillway")
            return running.enter_context(
                spillway.start(spillway_binary, config, directory, env=env)
            )

        yield start


@pytest.fixture
def proxy(
    start_spillway: Callable[..., spillway.Spillway], api: https_api.Api
) -> spillway.Spillway:
    """Spillway in front of `api`."""
    return start_spillway(api.upstream())
