"""Builds and runs containers with no registry and no network. Needs root, on Debian."""

import os
import subprocess
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from harness import REPOSITORY, HarnessError

# Kept between runs, as are the layers built on it. Remove it after changing what it holds.
BASE_IMAGE = "localhost/spillway-test-base"
IMAGE = "localhost/spillway-test"

PODMAN = ["podman", "--runtime", "runc"]
# Podman's defaults are higher than a sandbox may grant.
ULIMITS = ["--ulimit", "nofile=4096:4096", "--ulimit", "nproc=4096:4096"]
CARGO_CONFIG = """
[source.crates-io]
replace-with = "vendor"
[source.vendor]
directory = "/opt/vendor"
"""


def attempt(*arguments: str | Path) -> subprocess.CompletedProcess[str]:
    return subprocess.run([*PODMAN, *arguments], capture_output=True, text=True, check=False)


def podman(*arguments: str | Path) -> str:
    result = attempt(*arguments)
    if result.returncode != 0:
        raise HarnessError(f"podman {arguments} failed:\n{result.stdout}{result.stderr}")
    return result.stdout.strip()


def logs(name: str) -> str:
    result = attempt("logs", name)
    return result.stdout + result.stderr


def make_base_image(scratch: Path) -> None:
    """Debian, with what the build needs but for Rust, and with a client and a server."""
    if attempt("image", "exists", BASE_IMAGE).returncode == 0:
        return
    root, archive = scratch / "root", scratch / "root.tar"
    packages = "--include=ca-certificates,gcc,libc6-dev,curl,nginx"
    mirror = os.environ.get("DEBIAN_MIRROR", "").split()
    debootstrap = ["debootstrap", "--variant=minbase", packages, "bookworm", str(root), *mirror]
    subprocess.run(debootstrap, check=True)
    (root / ".cargo").mkdir()
    (root / ".cargo/config.toml").write_text(CARGO_CONFIG)
    subprocess.run(["tar", "--create", "--file", archive, "--directory", root, "."], check=True)
    path = "ENV PATH=/opt/rust/bin:/usr/sbin:/usr/bin"
    podman("import", "--change", path, archive, BASE_IMAGE)


def build_image(scratch: Path, profile: str) -> None:
    """Builds the Dockerfile, lending the base image this host's toolchain and the locked crates."""
    toolchain = subprocess.check_output(["rustc", "--print", "sysroot"], text=True).strip()
    vendor = scratch / "vendor"
    subprocess.run(["cargo", "vendor", "--locked", "--quiet", vendor], cwd=REPOSITORY, check=True)
    podman(
        *("build", "--tag", IMAGE, "--layers", "--pull-never", "--network", "none", *ULIMITS),
        # The OCI format has no health check.
        *("--format", "docker"),
        *("--build-arg", f"BUILD_IMAGE={BASE_IMAGE}", "--build-arg", f"PROFILE={profile}"),
        *("--volume", f"{toolchain}:/opt/rust:ro", "--volume", f"{vendor}:/opt/vendor:ro"),
        REPOSITORY,
    )


@contextmanager
def container(*arguments: str | Path) -> Iterator[str]:
    """Starts a container, and yields its name."""
    name = f"spillway-test-{uuid.uuid4().hex}"
    try:
        options = ["--detach", "--name", name, "--pull=never", "--http-proxy=false", *ULIMITS]
        podman("run", *options, *arguments)
        yield name
    finally:
        # pytest shows this if the test fails.
        print(logs(name))
        attempt("rm", "--force", "--time", "0", "--volumes", name)


@contextmanager
def volume() -> Iterator[str]:
    name = podman("volume", "create")
    try:
        yield name
    finally:
        podman("volume", "rm", name)
