"""Proxies that share holds and a rate through a real Valkey. `bench/run fleet` has the timings."""

import shutil
import signal
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

import pytest

from harness import fleet, process, valkey
from harness.certificates import Certificates
from harness.fleet import Api, Demand
from harness.spillway import Spillway
from harness.valkey import Valkey

pytestmark = pytest.mark.skipif(
    not (shutil.which("valkey-server") and shutil.which("valkey-cli")),
    reason="needs valkey-server and valkey-cli from conda-forge on PATH",
)

RATE = 60
LIMITED = {"limit": {"rate": f"{RATE}/s"}}
# A request that is held gives up at once, so no test waits for a hold or races its end.
IMPATIENT = {"retry": {"max_retries": 0, "deadline": "15s"}}
# A hint of over a minute would hold only its own path.
LONG_HINT = "/hint/55"

Start = Callable[..., Spillway]


@pytest.fixture
def origin() -> Iterator[Api]:
    with fleet.serve_api() as api:
        yield api


@pytest.fixture
def server(tmp_path: Path) -> Iterator[Valkey]:
    with valkey.start(tmp_path) as running:
        yield running


@pytest.fixture
def join(
    spillway_binary: Path, origin: Api, tmp_path_factory: pytest.TempPathFactory
) -> Iterator[Start]:
    with ExitStack() as running:

        def start(
            url: str,
            policy: Mapping[str, object],
            env: Mapping[str, str] | None = None,
            *,
            connected: bool = True,
        ) -> Spillway:
            upstream, home = {"url": origin.url, **policy}, tmp_path_factory.mktemp("spillway")
            proxy = running.enter_context(
                fleet.start_proxy(spillway_binary, url, upstream, home, env)
            )
            fleet.wait_for_connection(proxy, connected=connected)
            return proxy

        yield start


def assert_held(proxy: Spillway, origin: Api, credential: str) -> None:
    proxy.process.wait_until(lambda: fleet.get(proxy, "/", credential) != 200, "held", every=0.05)
    calls = len(origin.calls)
    assert fleet.get(proxy, "/", credential) in (429, 503)
    assert len(origin.calls) == calls


def assert_one_rate(proxies: Sequence[Spillway], origin: Api) -> None:
    """Loose enough for a busy machine. With a rate each, two would make twice the calls."""
    calls, seconds = origin.calls_over(3)
    assert len(calls) <= RATE * (seconds + 1)
    assert {call.target for call in calls} == {f"/{number}" for number in range(len(proxies))}


def wait_for_even_shares(proxies: Sequence[Spillway]) -> None:
    def is_even() -> bool:
        shares = [fleet.gauge(proxy, "spillway_fleet_rate_share") or 0 for proxy in proxies]
        return min(shares) > 0.7 * RATE / len(proxies) and sum(shares) <= RATE * 1.01

    proxies[0].process.wait_until(is_even, "given its share", every=0.1)


def test_a_hint_holds_one_credential_on_every_proxy(
    server: Valkey, join: Start, origin: Api
) -> None:
    first, second = join(server.url, IMPATIENT), join(server.url, IMPATIENT)

    assert fleet.get(first, LONG_HINT, "alice") == 429

    assert_held(second, origin, "alice")
    assert fleet.get(second, "/", "bob") == 200
    latecomer = join(server.url, IMPATIENT)
    assert_held(latecomer, origin, "alice")


def test_it_works_over_tls_with_a_trusted_server_only(
    join: Start, origin: Api, issued: Certificates, tmp_path: Path
) -> None:
    with valkey.start(tmp_path, tls=issued.server) as server:
        trusting = {"SSL_CERT_FILE": str(issued.authority)}
        first, second = (join(server.url, IMPATIENT, trusting) for _ in range(2))

        fleet.get(first, LONG_HINT, "alice")

        assert_held(second, origin, "alice")
        wary = join(server.url, IMPATIENT, connected=False)
        wary.process.wait_until(lambda: "certificate" in wary.process.log.read_text(), "refusing")
        assert fleet.get(wary, "/", "alice") == 200


def test_a_wrong_password_fails_no_request_and_is_not_logged(server: Valkey, join: Start) -> None:
    proxy = join(server.url.replace(valkey.PASSWORD, "mistyped"), LIMITED, connected=False)

    assert fleet.get(proxy, "/") == 200
    assert "mistyped" not in proxy.process.log.read_text()


def test_redis_never_sees_a_credential(
    server: Valkey, join: Start, origin: Api, tmp_path: Path
) -> None:
    credential = "sk-live-not-for-redis"
    with process.start(server.command("MONITOR"), tmp_path) as monitor:
        monitor.wait_until(lambda: "OK" in monitor.log.read_text(), "monitoring")
        first, second = (join(server.url, {**IMPATIENT, **LIMITED}) for _ in range(2))
        fleet.get(first, LONG_HINT, credential)
        assert_held(second, origin, credential)
        monitor.wait_until(lambda: "XADD" in monitor.log.read_text(), "shown the hold")

    seen = monitor.log.read_text()
    assert credential not in seen
    assert credential.encode().hex() not in seen


def test_proxies_together_keep_to_one_rate(server: Valkey, join: Start, origin: Api) -> None:
    proxies = [join(server.url, LIMITED) for _ in range(3)]

    with fleet.load(proxies, [Demand(4)] * 3):
        wait_for_even_shares(proxies)
        assert_one_rate(proxies, origin)


def assert_they_manage_alone(proxies: Sequence[Spillway], origin: Api) -> None:
    for proxy in proxies:
        fleet.wait_for_connection(proxy, connected=False)
    assert_one_rate(proxies, origin)
    for proxy in proxies:
        assert "cannot reach Redis" in proxy.process.log.read_text()


def assert_they_rejoin(proxies: Sequence[Spillway], origin: Api) -> None:
    for proxy in proxies:
        fleet.wait_for_connection(proxy)
    assert_one_rate(proxies, origin)


def test_killing_redis_fails_no_request(
    server: Valkey, join: Start, origin: Api, tmp_path: Path
) -> None:
    proxies = [join(server.url, {**IMPATIENT, **LIMITED}) for _ in range(2)]

    with ExitStack() as replacement:
        with fleet.load(proxies, [Demand(4)] * 2):
            wait_for_even_shares(proxies)
            server.process.child.kill()
            assert_they_manage_alone(proxies, origin)
            replacement.enter_context(valkey.start(tmp_path, port=server.port))
            assert_they_rejoin(proxies, origin)

        fleet.get(proxies[0], LONG_HINT, "alice")
        assert_held(proxies[1], origin, "alice")


def test_freezing_redis_fails_no_request(server: Valkey, join: Start, origin: Api) -> None:
    proxies = [join(server.url, LIMITED) for _ in range(2)]

    with fleet.load(proxies, [Demand(4)] * 2):
        wait_for_even_shares(proxies)
        server.process.child.send_signal(signal.SIGSTOP)
        try:
            assert_they_manage_alone(proxies, origin)
        finally:
            server.process.child.send_signal(signal.SIGCONT)
        assert_they_rejoin(proxies, origin)


def test_one_open_breaker_makes_the_others_open_sooner(server: Valkey, join: Start) -> None:
    [closed_port] = process.free_ports(1)
    down = {"url": f"http://127.0.0.1:{closed_port}", "retry": {"max_retries": 0}}
    never = {"consecutive_failures": 100_000, "min_calls": 100_000, "cooldown": "1h"}
    first = join(server.url, {**down, "breaker": {"consecutive_failures": 1, "window": "1m"}})
    second = join(server.url, {**down, "breaker": never})
    assert [fleet.get(second, "/") for _ in range(5)] == [502] * 5

    assert fleet.get(first, "/") == 502

    second.process.wait_until(lambda: fleet.get(second, "/") == 503, "open", every=0.05)
