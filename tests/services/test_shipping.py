"""Dead letters that outlive their pod's disk, through a real S3 server."""

import json
import os
import secrets
import shutil
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import pytest
import urllib3

import seaweedfs
from harness import HarnessError, aws, process, scripted, spillway
from harness.spillway import Spillway

WRITES = [f"write-{number}" for number in range(20)]
CREDENTIAL = "Bearer only-for-the-api"


@pytest.fixture(scope="module")
def s3_port(tmp_path_factory: pytest.TempPathFactory) -> Iterator[int]:
    if shutil.which("weed") is None:
        pytest.skip("needs seaweedfs from conda-forge on PATH")
    with seaweedfs.start(tmp_path_factory.mktemp("seaweedfs")) as port:
        yield port


class Site:
    """An API that starts out down, a prefix in the bucket, and the pods that use them."""

    def __init__(self, binary: Path, directory: Path, s3: seaweedfs.Link) -> None:
        self.binary, self.directory, self.s3 = binary, directory, s3
        self.place = f"s3://{seaweedfs.BUCKET}/{secrets.token_hex(4)}"
        self.env = aws.environment(s3.port)
        self.key = directory / "key"
        self.key.write_text(secrets.token_hex(32))
        self.api_url = ""
        self.api_is_up = False
        self.delivered: Counter[str] = Counter()

    def answer(self, request: scripted.Request) -> scripted.Response:
        if not self.api_is_up:
            return scripted.Response(503)
        if request.headers["Authorization"] != CREDENTIAL:
            return scripted.Response(401)
        self.delivered[b"".join(request.body).decode()] += 1
        return scripted.Response(200)

    def settings(self, after: str | None, respond: str = "error") -> dict[str, Any]:
        """Ships nothing if `after` is None."""
        ship = {"ship": {"to": self.place, "after": after}} if after else {}
        upstream = {
            "url": self.api_url,
            "retry": {"max_retries": 0},
            "breaker": {"enabled": False},
            "limit": {"adaptive": False},
            "dead_letter": {"respond": respond},
        }
        store = {"key_file": str(self.key), **ship}
        return {"store": store, "shutdown_grace": "10s", "upstreams": {"api": upstream}}

    def pod(
        self, disk: str, after: str | None, respond: str = "error"
    ) -> AbstractContextManager[Spillway]:
        home = self.directory / disk
        home.mkdir(exist_ok=True)
        return spillway.start(self.binary, self.settings(after, respond), home, env=self.env)

    def recover_elsewhere(self, lost_disk: str) -> dict[str, Any]:
        """Checks that every write arrives once, and returns what the first import said."""
        shutil.rmtree(self.directory / lost_disk)
        assert not self.delivered
        self.api_is_up = True
        with self.pod("elsewhere", after=None) as proxy:
            [first], [second] = (proxy.dlq("import", self.place) for _ in range(2))
            assert (first["imported"], first["failed"]) == (len(WRITES), 0)
            assert (second["imported"], second["failed"]) == (0, 0)
            assert second["already_here"] >= len(WRITES)
            proxy.dlq("replay")
            # What has been delivered does not come back.
            assert proxy.dlq("import", self.place)[0]["imported"] == 0
            proxy.dlq("replay")
        assert self.delivered == Counter(WRITES)
        return first


@pytest.fixture
def site(spillway_binary: Path, s3_port: int, tmp_path: Path) -> Iterator[Site]:
    with seaweedfs.link(s3_port) as link:
        made = Site(spillway_binary, tmp_path, link)
        with scripted.serve(made.answer) as port:
            made.api_url = f"http://127.0.0.1:{port}"
            yield made


def write_all(proxy: Spillway) -> set[int]:
    def write(name: str) -> int:
        headers = {"Authorization": CREDENTIAL, "Idempotency-Key": name}
        url, patience = proxy.url("/api/orders"), process.PATIENCE_SECONDS
        return urllib3.request(
            "POST", url, body=name, headers=headers, retries=False, timeout=patience
        ).status

    return set(map(write, WRITES))


def shipped(proxy: Spillway) -> int:
    return len(proxy.dlq("list", "--state", "shipped"))


@pytest.mark.parametrize(("respond", "status"), [("error", 503), ("accepted", 202)])
def test_a_stop_during_an_outage_loses_nothing(site: Site, respond: str, status: int) -> None:
    with site.pod("pod", after="1h", respond=respond) as proxy:
        assert write_all(proxy) == {status}
        assert shipped(proxy) == 0

    assert shipped(proxy) == len(WRITES)
    assert site.recover_elsewhere("pod")["already_here"] == 0


def test_entries_wait_on_the_disk_while_s3_is_down(site: Site) -> None:
    site.s3.is_down = True
    with site.pod("pod", after="0s") as proxy:
        write_all(proxy)
        proxy.process.wait_until(lambda: "cannot ship" in proxy.process.log.read_text(), "failing")
        assert site.s3.hang_ups > 0
        assert shipped(proxy) == 0

        site.s3.is_down = False
        proxy.process.wait_until(lambda: shipped(proxy) == len(WRITES), "done", every=0.2)

    site.recover_elsewhere("pod")


def test_a_kill_during_an_upload_leaves_one_owner(site: Site) -> None:
    def kill_once_s3_has_a_file() -> None:
        with site.pod("pod", after="0s") as proxy:
            write_all(proxy)
            proxy.process.wait_until(lambda: site.s3.withheld > 0, "uploading")
            proxy.process.child.kill()

    site.s3.withholds_confirmations = True
    with pytest.raises(HarnessError, match="exited with -9"):
        kill_once_s3_has_a_file()

    site.s3.is_down, site.s3.withholds_confirmations = True, False
    with site.pod("pod", after="1h") as proxy:
        in_doubt = [entry["id"] for entry in proxy.dlq("list") if entry.get("shipping")]
        assert in_doubt
        site.api_is_up = True
        replay = proxy.dlq_command("replay", *map(str, in_doubt))
        subprocess.run(replay, env={**os.environ, **site.env}, timeout=process.PATIENCE_SECONDS)
        assert not site.delivered
        site.s3.is_down = False

    assert shipped(proxy) == len(WRITES)
    # They are in the bucket twice.
    assert site.recover_elsewhere("pod")["already_here"] == len(in_doubt)


def test_a_job_whose_entries_were_all_shipped_succeeds(site: Site) -> None:
    config = site.directory / "job" / "spillway.yaml"
    config.parent.mkdir()
    listeners = {"listen": "127.0.0.1:0", "admin": {"listen": "127.0.0.1:0"}}
    config.write_text(json.dumps({**listeners, **site.settings("1h")}))
    worker = f"""
import os, urllib3
for name in {WRITES}:
    headers = {{"Authorization": "{CREDENTIAL}", "Idempotency-Key": name}}
    url = os.environ["SPILLWAY_API_URL"] + "/orders"
    urllib3.request("POST", url, body=name, headers=headers, retries=False)
"""

    job = subprocess.run(
        [site.binary, "--config", config, "exec", "--", sys.executable, "-c", worker],
        cwd=config.parent,
        env={**os.environ, **site.env},
        capture_output=True,
        text=True,
        timeout=2 * process.PATIENCE_SECONDS,
    )

    assert job.returncode == 0, job.stderr
    assert f"shipped={len(WRITES)}" in job.stderr
    site.recover_elsewhere("job")
