"""Each way to `cargo install` gives a binary that serves from outside the checkout."""

import subprocess
import tomllib
from collections.abc import Callable
from pathlib import Path

import pytest

from clients import curl
from harness import REPOSITORY, process, spillway
from https_api import Api

# Shared, so that dependencies compile once, but apart from the binary that other tests run.
TARGET = REPOSITORY / "target" / "install"
PACKAGE = tomllib.loads((REPOSITORY / "Cargo.toml").read_text())["package"]


def cargo(*arguments: str | Path) -> None:
    command = ["cargo", *arguments, "--locked", "--target-dir", TARGET]
    subprocess.run(command, cwd=REPOSITORY, check=True)


def from_path(_scratch: Path) -> process.Command:
    return ["--path", REPOSITORY]


def from_archive(scratch: Path) -> process.Command:
    cargo("package", "--no-verify", "--allow-dirty")
    release = f"{PACKAGE['name']}-{PACKAGE['version']}"
    archive = TARGET / "package" / f"{release}.crate"
    # --touch, or the archive's fixed dates could make an earlier build look up to date.
    subprocess.run(["tar", "--extract", "--touch", "--file", archive], cwd=scratch, check=True)
    return ["--path", scratch / release]


def from_git(_scratch: Path) -> process.Command:
    """Installs the last commit, whatever has changed since."""
    return ["--git", REPOSITORY.as_uri(), PACKAGE["name"]]


@pytest.mark.slow
@pytest.mark.parametrize("source", [from_path, from_archive, from_git])
def test_an_installed_binary_serves(
    source: Callable[[Path], process.Command], api: Api, tmp_path: Path
) -> None:
    cargo("install", "--debug", "--root", tmp_path, *source(tmp_path))

    [binary] = (tmp_path / "bin").iterdir()
    assert binary.name == "spillway"
    with spillway.start(binary, {"upstreams": {"api": api.upstream()}}, tmp_path) as proxy:
        reply = curl("POST", proxy.url("/api/echo"), b"installed")
    assert (reply.status, reply.body) == (200, b"installed")
