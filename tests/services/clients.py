"""Real HTTP clients behind one signature, each with its default settings."""

import json
import subprocess
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import httpx
import requests

TIMEOUT_SECONDS = 30


@dataclass(frozen=True)
class Reply:
    status: int
    # Names are in lower case.
    headers: Mapping[str, str]
    body: bytes


Client = Callable[[str, str, bytes | None], Reply]


def curl(method: str, url: str, body: bytes | None, *options: str) -> Reply:
    head = '%{stderr}{"status": %{response_code}, "headers": %{header_json}}'
    command = ["curl", "--disable", "--silent", "--show-error", "--write-out", head, *options]
    if body is not None:
        command += ["--data-binary", "@-"]
    return _run([*command, "--request", method, url], body)


def curl_http2(method: str, url: str, body: bytes | None) -> Reply:
    return curl(method, url, body, "--http2-prior-knowledge")


def node_fetch(method: str, url: str, body: bytes | None) -> Reply:
    script = Path(__file__).with_name("fetch.mjs")
    return _run(["node", "--no-warnings", str(script), method, url], body)


def python_requests(method: str, url: str, body: bytes | None) -> Reply:
    response = requests.request(method, url, data=body, timeout=TIMEOUT_SECONDS)
    return Reply(response.status_code, dict(response.headers.lower_items()), response.content)


def python_httpx(method: str, url: str, body: bytes | None) -> Reply:
    response = httpx.request(method, url, content=body, timeout=TIMEOUT_SECONDS)
    return Reply(response.status_code, dict(response.headers), response.content)


def _run(command: list[str], body: bytes | None) -> Reply:
    """The program writes the body to stdout, and the status and headers to stderr as JSON."""
    done = subprocess.run(command, input=body or b"", capture_output=True, timeout=TIMEOUT_SECONDS)
    if done.returncode != 0:
        raise RuntimeError(f"{command[0]} exited with {done.returncode}: {done.stderr.decode()}")
    head = json.loads(done.stderr)
    headers = {name: ", ".join(values) for name, values in head["headers"].items()}
    return Reply(head["status"], headers, done.stdout)
