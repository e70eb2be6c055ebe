"""The Dockerfile, built and run beside a worker, on a network that has only loopback."""

import json
import os
import secrets
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path

import pytest

from harness import REPOSITORY
from harness.certificates import Certificates
from harness.process import PATIENCE_SECONDS
from podman import (
    BASE_IMAGE,
    IMAGE,
    attempt,
    build_image,
    container,
    logs,
    make_base_image,
    podman,
    volume,
)

pytestmark = pytest.mark.slow

USER = 65532
ROOTS = "/etc/ssl/certs/ca-certificates.crt"
LOCKED_DOWN = [
    *("--read-only", "--read-only-tmpfs=false"),
    *("--cap-drop=ALL", "--security-opt=no-new-privileges"),
]
# A name, so that the static binary has to resolve one.
API_URL = "https://localhost:8443"
NGINX = """
daemon off;
events {}
http {
    log_format calls 'call $request_method $uri';
    access_log /dev/stdout calls;
    server {
        listen 127.0.0.1:8443 ssl;
        ssl_certificate /server.pem;
        ssl_certificate_key /server.key;
        return 200;
    }
}
"""


@pytest.fixture(scope="module", autouse=True)
def _image(tmp_path_factory: pytest.TempPathFactory) -> None:
    if os.geteuid() != 0 or not all(map(shutil.which, ["podman", "runc", "debootstrap"])):
        pytest.skip("needs root, podman, runc and debootstrap")
    scratch = tmp_path_factory.mktemp("image")
    make_base_image(scratch)
    build_image(scratch, os.environ.get("IMAGE_PROFILE", "dev"))
    shutil.rmtree(scratch)


class Pod:
    """A worker, and the containers that share its network."""

    def __init__(self, worker: str, issued: Certificates, directory: Path) -> None:
        self.worker, self.issued, self.directory = worker, issued, directory
        self.network = f"--network=container:{worker}"

    def mount(self, text: str, at: str) -> str:
        file = self.directory / Path(at).name
        file.write_text(text)
        file.chmod(0o644)
        return f"--volume={file}:{at}:ro"

    def api(self) -> AbstractContextManager[str]:
        return container(
            self.network,
            self.mount(NGINX, "/etc/nginx/nginx.conf"),
            self.mount(self.issued.server.certificate.read_text(), "/server.pem"),
            self.mount(self.issued.server.key.read_text(), "/server.key"),
            *(BASE_IMAGE, "nginx"),
        )

    def spillway(self, *arguments: str) -> AbstractContextManager[str]:
        # The test's authority stands in for the image's own roots.
        roots = self.mount(self.issued.authority.read_text(), ROOTS)
        return container(self.network, *LOCKED_DOWN, roots, *arguments)

    def call(self, url: str, *options: str) -> int:
        """The status that the worker gets, or 0 for none."""
        curl = ["curl", "--max-time", "20", "--output", "/dev/null", "--write-out", "%{http_code}"]
        return int(attempt("exec", self.worker, *curl, *options, url).stdout)

    def post(self, path: str) -> int:
        url = f"http://127.0.0.1:7420/api{path}"
        return self.call(url, "--data", "x", "--header", "Prefer: respond-async")

    def wait_for_api(self) -> None:
        wait_until(lambda: self.call(API_URL, "--cacert", "/authority.pem") == 200)


@pytest.fixture
def pod(issued: Certificates, tmp_path: Path) -> Iterator[Pod]:
    trust = f"--volume={issued.authority}:/authority.pem:ro"
    options = ["--network=none", "--user=1000", *LOCKED_DOWN, trust]
    with container(*options, BASE_IMAGE, "sleep", "600") as worker:
        yield Pod(worker, issued, tmp_path)


def wait_until(condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.2)


def wait_for_health(spillway: str) -> None:
    wait_until(lambda: attempt("healthcheck", "run", spillway).returncode == 0)


def copy_from_image(path: str, to: Path) -> None:
    with container("--network=none", IMAGE, "--version") as name:
        # A container that exits during the copy takes its files away.
        podman("wait", name)
        podman("cp", f"{name}:{path}", to)


def open_states(spillway: str) -> list[str]:
    lines = podman("exec", spillway, "spillway", "dlq", "list", "--json").splitlines()
    return [json.loads(line)["state"] for line in lines]


def writes(api: str) -> list[str]:
    return sorted(line.split()[-1] for line in logs(api).splitlines() if "call POST" in line)


def test_accepted_writes_outlive_an_outage_and_the_container(pod: Pod) -> None:
    config = {
        "shutdown_grace": "3s",
        "upstreams": {"api": {"url": API_URL, "retry": {"base_delay": "10ms"}}},
    }
    file = pod.mount(json.dumps(config), "/etc/spillway/spillway.yaml")
    orders = [f"/orders/{number}" for number in range(5)]

    with volume() as store:
        arguments = [file, f"--volume={store}:/var/lib/spillway", IMAGE]
        with pod.spillway(*arguments) as spillway:
            wait_for_health(spillway)
            with pod.api():
                pod.wait_for_api()
                assert pod.call("http://127.0.0.1:7420/api/ping") == 200
            assert [pod.post(order) for order in orders] == [202] * len(orders)
            assert open_states(spillway) == ["scheduled"] * len(orders)
            wait_for_health(spillway)

            podman("stop", "--time", "10", spillway)
            assert podman("inspect", "--format={{.State.ExitCode}}", spillway) == "0"

        with pod.api() as api:
            pod.wait_for_api()
            with pod.spillway(*arguments) as spillway:
                wait_for_health(spillway)
                wait_until(lambda: open_states(spillway) == [])
            assert writes(api) == orders


def test_it_serves_with_no_file_and_no_named_volume(pod: Pod) -> None:
    with pod.api(), pod.spillway(IMAGE, "run", "--upstream", f"api={API_URL}") as spillway:
        pod.wait_for_api()
        wait_for_health(spillway)

        assert pod.post("/orders") == 200
        [details] = json.loads(podman("inspect", spillway))
        volumes = [each["Destination"] for each in details["Mounts"] if each["Type"] == "volume"]
        assert volumes == ["/var/lib/spillway"]
        assert Path(f"/proc/{details['State']['Pid']}").stat().st_uid == USER


def test_it_holds_public_roots(tmp_path: Path) -> None:
    copy_from_image(ROOTS, tmp_path / "roots")
    assert (tmp_path / "roots").read_text().count("BEGIN CERTIFICATE") > 100


@pytest.mark.parametrize("layout", ["statefulset", "job", "shared"])
def test_it_answers_the_probes_under_each_deployed_configuration(pod: Pod, layout: str) -> None:
    config = (REPOSITORY / "deploy" / layout / "spillway.yaml").read_text()
    file = pod.mount(
        config.replace("https://api.example.com", API_URL), "/etc/spillway/spillway.yaml"
    )
    key = pod.mount(secrets.token_hex(32), "/etc/spillway-key/key")

    with pod.spillway(file, key, IMAGE) as spillway:
        wait_for_health(spillway)

        for path in ["/healthz", "/readyz", "/metrics"]:
            # The kubelet and Prometheus name the pod by its address.
            assert pod.call(f"http://127.0.0.1:7421{path}", "-H", "Host: 10.0.0.5:7421") == 200
        assert open_states(spillway) == []


def test_its_binary_runs_a_worker_in_another_image(pod: Pod, tmp_path: Path) -> None:
    copy_from_image("/usr/local/bin/spillway", tmp_path / "spillway")
    config = {
        "store": {"dir": "/tmp/store"},
        "shutdown_grace": "2s",
        "upstreams": {"api": {"url": API_URL, "retry": {"base_delay": "10ms"}}},
    }
    file = pod.mount(json.dumps(config), "/spillway.yaml")
    binary = f"--volume={tmp_path / 'spillway'}:/usr/bin/spillway:ro"
    worker = 'curl --fail --data x --header "Prefer: respond-async" "$SPILLWAY_API_URL/orders"'
    command = ["spillway", "exec", "--", "sh", "-c", worker]

    with container(pod.network, file, binary, BASE_IMAGE, *command) as job:
        wait_until(lambda: podman("inspect", "--format={{.State.Running}}", job) == "false")
        # The API is down: the worker succeeds, but its write is still open.
        assert podman("wait", job) == "3"
