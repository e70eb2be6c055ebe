"""deploy/, as a real API server sees it under the restricted Pod Security level."""

import os
import re
import secrets
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

import pytest

import kubernetes_api
from harness import REPOSITORY, aws
from harness.certificates import Certificates
from kubernetes_api import Kubectl, Object

DEPLOY = REPOSITORY / "deploy"
LAYOUTS = sorted(path.parent.name for path in DEPLOY.glob("*/kustomization.yaml"))
# What docs/kubernetes.md says to apply first.
CLAIM = f"--filename={DEPLOY / 'job/claim.yaml'}"
NEEDS = {
    "job": [CLAIM],
    "job-exec": [CLAIM],
    "job-triage": [CLAIM, f"--kustomize={DEPLOY / 'job'}"],
}


@pytest.fixture(scope="module")
def cluster(issued: Certificates, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Kubectl]:
    apiserver = shutil.which("kube-apiserver")
    if apiserver is None:
        pytest.skip("needs kubernetes-server, kubernetes-client and etcd from conda-forge on PATH")
    directory = tmp_path_factory.mktemp("kubernetes")
    with kubernetes_api.start(Path(apiserver).parent, issued, directory) as kubectl:
        yield kubectl


class Applied:
    """One layout, applied to a namespace of its own."""

    def __init__(self, cluster: Kubectl, layout: str) -> None:
        self.kubectl = cluster.in_restricted_namespace()
        self.objects: list[Object] = []
        for source in [*NEEDS.get(layout, []), f"--kustomize={DEPLOY / layout}"]:
            self.objects += self.kubectl("apply", "--validate=strict", source)
        self.workload = self.of_kind("Deployment", "StatefulSet", "Job", "Pod")[-1]

    def of_kind(self, *kinds: str) -> list[Object]:
        return [each for each in self.objects if each["kind"] in kinds]

    def named(self, kind: str, name: str) -> Object:
        [found] = [each for each in self.of_kind(kind) if each["metadata"]["name"] == name]
        return found

    def pod(self) -> Object:
        """The pod that the workload's controller would make."""
        spec = self.workload["spec"]
        template = spec.get("template", self.workload)["spec"]
        claims = [claim["metadata"]["name"] for claim in spec.get("volumeClaimTemplates", [])]
        volumes = [{"name": name, "persistentVolumeClaim": {"claimName": name}} for name in claims]
        return {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"generateName": "test-"},
            "spec": {**template, "volumes": template["volumes"] + volumes},
        }

    def spillway(self) -> Object:
        """The one container that can reach the store."""
        spec = self.pod()["spec"]
        containers = spec.get("initContainers", []) + spec["containers"]
        [found] = [each for each in containers if "volumeMounts" in each]
        return dict(found)

    def volume_at(self, path: str) -> Object:
        [mount] = [each for each in self.spillway()["volumeMounts"] if each["mountPath"] == path]
        assert "subPath" not in mount
        [volume] = [each for each in self.pod()["spec"]["volumes"] if each["name"] == mount["name"]]
        return dict(volume)

    def config(self) -> str:
        name = self.volume_at("/etc/spillway")["configMap"]["name"]
        return str(self.named("ConfigMap", name)["data"]["spillway.yaml"])

    def setting(self, key: str) -> str:
        [value] = re.findall(rf"^ *{key}: (\S+)", self.config(), re.MULTILINE)
        return str(value)


@pytest.fixture(scope="module", params=LAYOUTS)
def applied(cluster: Kubectl, request: pytest.FixtureRequest) -> Applied:
    return Applied(cluster, request.param)


def test_its_pod_is_admitted(applied: Applied) -> None:
    # The level is enforced on pods alone: a workload that breaks it only gets a warning.
    [pod] = applied.kubectl("create", "--filename=-", given=applied.pod())

    for container in pod["spec"].get("initContainers", []) + pod["spec"]["containers"]:
        assert container["securityContext"]["readOnlyRootFilesystem"]
        assert "memory" in container["resources"]["limits"]
    for sidecar in pod["spec"].get("initContainers", []):
        assert sidecar["restartPolicy"] == "Always"
        assert sidecar["startupProbe"]["httpGet"]["path"] == "/readyz"


def test_the_same_pod_is_refused_when_privileged(applied: Applied) -> None:
    pod = applied.pod()
    [container] = pod["spec"]["containers"]
    pod["spec"]["containers"] = [{**container, "securityContext": {"privileged": True}}]

    refusal = applied.kubectl.attempt("create", "--filename=-", given=pod)

    assert refusal.returncode != 0
    assert 'violates PodSecurity "restricted:latest": privileged' in refusal.stderr


def test_its_configuration_passes_check(
    applied: Applied, spillway_binary: Path, tmp_path: Path
) -> None:
    key, config = tmp_path / "key", tmp_path / "spillway.yaml"
    key.write_text(secrets.token_hex(32))
    text = applied.config().replace(applied.setting("key_file"), str(key))
    config.write_text(text.replace(applied.setting("dir"), str(tmp_path / "store")))
    env = {**os.environ, **aws.environment(), "REDIS_URL": "redis://127.0.0.1:9"}

    subprocess.run([spillway_binary, "check", "--config", config], check=True, env=env)


def test_the_store_is_on_a_claim_or_is_shipped(applied: Applied) -> None:
    volume = applied.volume_at(applied.setting("dir"))

    if applied.workload["kind"] == "Deployment":
        assert "emptyDir" in volume
        assert applied.setting("to").startswith("s3://")
    else:
        assert "persistentVolumeClaim" in volume


def test_the_key_is_in_a_secret(applied: Applied) -> None:
    assert "secret" in applied.volume_at(str(Path(applied.setting("key_file")).parent))
    assert applied.of_kind("Secret") == []


def test_the_pod_outlasts_the_drain(applied: Applied) -> None:
    pre_stop = applied.spillway().get("lifecycle", {}).get("preStop")
    sleep = pre_stop["sleep"]["seconds"] if pre_stop else 0
    drain = int(applied.setting("shutdown_grace").removesuffix("s"))

    assert applied.pod()["spec"]["terminationGracePeriodSeconds"] > sleep + drain
