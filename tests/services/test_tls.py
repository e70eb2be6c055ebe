"""Whom Spillway trusts, how it identifies itself, and which protocol it agrees on."""

import json
from collections.abc import Callable
from pathlib import Path

import pytest

from clients import Reply, curl
from harness import certificates
from harness.spillway import Spillway
from https_api import Api

Start = Callable[..., Spillway]


def get(proxy: Spillway) -> Reply:
    return curl("GET", proxy.url("/api/items"), None)


@pytest.mark.parametrize(("http2", "protocol"), [(True, "HTTP/2.0"), (False, "HTTP/1.1")])
def test_http2_is_used_only_where_the_api_offers_it(
    http2: bool, protocol: str, start_spillway: Start, api: Api
) -> None:
    proxy = start_spillway(api.upstream(http2=http2))

    assert get(proxy).status == 200
    assert [call.protocol for call in api.calls] == [protocol]


def test_system_roots_are_trusted_without_a_ca_file(start_spillway: Start, api: Api) -> None:
    proxy = start_spillway({"url": api.url()}, env={"SSL_CERT_FILE": str(api.authority)})

    assert get(proxy).status == 200
    assert len(api.calls) == 1


def test_an_api_from_an_unknown_authority_gets_no_request(
    start_spillway: Start, api: Api, tmp_path: Path
) -> None:
    stranger = certificates.create(tmp_path).authority
    proxy = start_spillway({"url": api.url()}, env={"SSL_CERT_FILE": str(stranger)})

    reply = get(proxy)

    assert reply.status == 502
    assert "certificate" in json.loads(reply.body)["error"]["message"]
    assert api.calls == []


def test_a_client_certificate_is_presented_only_when_configured(
    start_spillway: Start, proxy: Spillway, api: Api, issued: certificates.Certificates
) -> None:
    identity = issued.client
    identified = start_spillway(api.upstream(cert_file=identity.certificate, key_file=identity.key))

    assert [get(identified).status, get(proxy).status] == [200, 200]
    assert [call.client for call in api.calls] == [f"CN={certificates.CLIENT_NAME}", None]
