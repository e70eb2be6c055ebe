"""A real kube-apiserver and its etcd, on loopback. There is no node, so no pod ever runs."""

import json
import secrets
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness import HarnessError, process
from harness.certificates import Certificates

Object = dict[str, Any]


@dataclass(frozen=True)
class Kubectl:
    command: process.Command

    def attempt(
        self, *arguments: str | Path, given: Object | None = None
    ) -> subprocess.CompletedProcess[str]:
        """`given` goes to stdin. A warning, as of a deprecated field, is a failure."""
        command = [*self.command, "--warnings-as-errors", *arguments]
        stdin = json.dumps(given) if given else ""
        return subprocess.run(command, input=stdin, capture_output=True, text=True, check=False)

    def __call__(self, *arguments: str | Path, given: Object | None = None) -> list[Object]:
        """The objects that the server answers with."""
        result = self.attempt(*arguments, "--output=json", given=given)
        if result.returncode != 0:
            raise HarnessError(f"kubectl {arguments} failed:\n{result.stderr}")
        answer = json.loads(result.stdout)
        return list(answer.get("items", [answer]))

    def in_restricted_namespace(self) -> "Kubectl":
        name = f"test-{secrets.token_hex(4)}"
        labels = {f"pod-security.kubernetes.io/{m}": "restricted" for m in ("enforce", "warn")}
        metadata = {"name": name, "labels": labels}
        namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}
        self("create", "--filename=-", given=namespace)
        inside = Kubectl([*self.command, f"--namespace={name}"])
        # A controller would make this.
        inside("create", "serviceaccount", "default")
        return inside


@contextmanager
def start(programs: Path, issued: Certificates, directory: Path) -> Iterator[Kubectl]:
    """`programs` is the directory that holds etcd, kube-apiserver and kubectl."""
    etcd_port, peer_port, port = process.free_ports(3)
    etcd_url, peer_url = (f"http://127.0.0.1:{each}" for each in (etcd_port, peer_port))
    token = secrets.token_hex()
    (directory / "tokens.csv").write_text(f"{token},test,test,system:masters\n")
    # Empty, so that the developer's own clusters are out of reach.
    (directory / "kubeconfig").touch()

    etcd: process.Command = [
        programs / "etcd",
        f"--listen-client-urls={etcd_url}",
        f"--advertise-client-urls={etcd_url}",
        f"--listen-peer-urls={peer_url}",
        f"--initial-advertise-peer-urls={peer_url}",
        f"--initial-cluster=default={peer_url}",
    ]
    apiserver: process.Command = [
        programs / "kube-apiserver",
        f"--etcd-servers={etcd_url}",
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        "--endpoint-reconciler-type=none",
        f"--secure-port={port}",
        f"--tls-cert-file={issued.server.certificate}",
        f"--tls-private-key-file={issued.server.key}",
        "--token-auth-file=tokens.csv",
        "--authorization-mode=RBAC",
        "--service-account-issuer=https://localhost",
        f"--service-account-key-file={issued.client.certificate}",
        f"--service-account-signing-key-file={issued.client.key}",
        "--service-cluster-ip-range=10.96.0.0/24",
        # So that only Pod Security can refuse a privileged pod.
        "--allow-privileged",
    ]
    kubectl = Kubectl(
        [
            programs / "kubectl",
            f"--kubeconfig={directory / 'kubeconfig'}",
            f"--cache-dir={directory / 'cache'}",
            f"--server=https://127.0.0.1:{port}",
            f"--certificate-authority={issued.authority}",
            f"--token={token}",
        ]
    )
    with process.start(etcd, directory) as store:
        store.wait_for_port(etcd_port)
        with process.start(apiserver, directory) as server:
            server.wait_for_port(port)
            server.wait_until(
                lambda: kubectl.attempt("get", "--raw=/readyz").returncode == 0, "ready", every=0.5
            )
            yield kubectl
