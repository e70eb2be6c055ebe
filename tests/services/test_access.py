"""Clients that are not on loopback, in a network namespace of the test's own."""

import subprocess

import pytest

from harness import spillway

POD = "192.0.2.1"
OWN_NETWORK = [
    *("unshare", "--net", "sh", "-c"),
    f'ip link set lo up && ip address add {POD}/32 dev lo && exec "$@"',
    "sh",
]


@pytest.fixture
def status_from_outside(spillway_binary, tmp_path):
    if subprocess.run([*OWN_NETWORK, "true"], check=False).returncode != 0:
        pytest.skip("making a network namespace needs root and iproute2")

    def statuses(settings, requests):
        config = {"upstreams": {"api": {"url": "http://127.0.0.1:9"}}, **settings}
        with spillway.start(spillway_binary, config, tmp_path, wrapper=OWN_NETWORK) as proxy:
            curl = ["nsenter", "--target", str(proxy.process.pid), "--net", "curl", "--silent"]
            curl += ["--noproxy", "*", "--output", "/dev/null", "--write-out", "%{http_code}"]
            return [int(subprocess.check_output([*curl, *request])) for request in requests]

    return statuses


@pytest.mark.parametrize(("network", "status"), [("192.0.2.0/24", 404), ("10.0.0.0/8", 403)])
def test_allow_from_decides_who_may_use_the_data_port(status_from_outside, network, status):
    settings = {"listen": "0.0.0.0:7420", "allow_from": [network]}
    requests = [[f"http://{POD}:7420/unknown", "--header", "Host: spillway.pipelines"]]
    assert status_from_outside(settings, requests) == [status]


@pytest.mark.parametrize(
    ("token", "private"), [({}, [403, 403, 403]), ({"token": "s3cret"}, [401, 401, 200])]
)
def test_probes_are_open_and_the_rest_needs_a_token(status_from_outside, token, private):
    admin = f"http://{POD}:7421"
    requests = [[admin + path] for path in ("/healthz", "/readyz", "/metrics", "/", "/api/status")]
    requests.append([admin + "/api/status", "--oauth2-bearer", "s3cret"])
    settings = {"admin": {"listen": "0.0.0.0:7421", **token}}
    assert status_from_outside(settings, requests) == [200, 200, 200, *private]
