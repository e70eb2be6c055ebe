"""Common clients work through Spillway, against an HTTPS API that speaks HTTP/2."""

import random
from collections.abc import Callable

import pytest

from clients import Client, curl, curl_http2, node_fetch, python_httpx, python_requests
from harness.scripted import Response
from harness.spillway import Spillway
from https_api import Api, ok

every_client = pytest.mark.parametrize(
    "client", [curl, curl_http2, python_requests, python_httpx, node_fetch]
)


@every_client
def test_a_get_arrives_over_http2_with_its_target_unchanged(
    client: Client, proxy: Spillway, api: Api
) -> None:
    api.script.append(ok(b'{"items": []}'))

    reply = client("GET", proxy.url("/api/items/a%2Fb?q=x%20y&page=2"), None)

    assert (reply.status, reply.body) == (200, b'{"items": []}')
    assert reply.headers["spillway-attempts"] == "1"
    [call] = api.calls
    assert (call.method, call.target) == ("GET", "/items/a%2Fb?q=x%20y&page=2")
    assert (call.protocol, call.headers["Host"]) == ("HTTP/2.0", "localhost")


# The larger body outgrows HTTP/2's first window, and makes curl send `Expect: 100-continue`.
@pytest.mark.parametrize("size", [100, 3_000_000])
@every_client
def test_a_posted_body_passes_unchanged_both_ways(
    client: Client, size: int, proxy: Spillway, api: Api
) -> None:
    body = random.Random(size).randbytes(size)

    reply = client("POST", proxy.url("/api/echo"), body)

    assert (reply.status, reply.body) == (200, body)
    [call] = api.calls
    assert (call.method, call.protocol, call.body) == ("POST", "HTTP/2.0", body)


@every_client
def test_a_put_is_retried_unseen_by_the_client(client: Client, proxy: Spillway, api: Api) -> None:
    api.script.extend([Response(503), Response(502)])

    reply = client("PUT", proxy.url("/api/items/1"), b"item")

    assert (reply.status, reply.body) == (200, b"item")
    assert reply.headers["spillway-attempts"] == "3"
    assert [call.body for call in api.calls] == [b"item"] * 3


# Node's fetch does not read the variable.
@pytest.mark.parametrize("client", [curl, python_requests, python_httpx])
def test_http_proxy_sends_a_plain_url_to_the_https_upstream(
    client: Client, proxy: Spillway, api: Api, use_http_proxy: Callable[[Spillway], None]
) -> None:
    use_http_proxy(proxy)

    reply = client("POST", f"http://localhost:{api.port}/orders?draft=1", b"order")

    assert (reply.status, reply.body) == (200, b"order")
    [call] = api.calls
    assert (call.target, call.protocol) == ("/orders?draft=1", "HTTP/2.0")
    assert "Proxy-Connection" not in call.headers
