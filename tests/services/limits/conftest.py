"""Spillway under a memory cap, in front of nginx.

The cap is RLIMIT_DATA, which needs no privilege. It counts every private writable page, touched or
not, so it is stricter than a cgroup on the heap, and leaves out the kernel's socket buffers.
Spillway cannot see it coming. Tests of what it does near a limit add a cgroup, which needs root.
"""

import os
import resource
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from capped import BUFFER_RESPONSE, ERROR_PAGE, MEMORY_CAP, Start
from harness import nginx, process, spillway
from harness.spillway import Spillway


@pytest.fixture(scope="module", autouse=True)
def file_limit() -> Iterator[int]:
    """The most descriptors that one process may have here, which this one now has."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    yield hard
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


@pytest.fixture(scope="module")
def api_url(tmp_path_factory: pytest.TempPathFactory) -> Iterator[str]:
    directory = tmp_path_factory.mktemp("nginx")
    sizes = {"endless": 1 << 40, "buffered": BUFFER_RESPONSE, "page": ERROR_PAGE}
    for name, size in sizes.items():
        (directory / name).touch()
        os.truncate(directory / name, size)
    [port] = process.free_ports(1)
    server = f"""
        server {{
            listen 127.0.0.1:{port} backlog=4096;
            sendfile on;
            root {directory};
            client_max_body_size 0;
            large_client_header_buffers 4 64k;
            location /ok {{ return 200 "ok\\n"; }}
            location /failing {{ return 503; }}
            location /long-error {{ error_page 503 /page; return 503; }}
            location /throttled {{ add_header Retry-After 600 always; return 429 "slow down"; }}
        }}
    """
    with nginx.start(server, directory, port=port):
        yield f"http://127.0.0.1:{port}"


@contextmanager
def in_cgroup(limit: int) -> Iterator[list[str]]:
    """Yields a wrapper that puts its command in a new group, within this process's own."""
    lines = Path("/proc/self/cgroup").read_text().splitlines()
    groups = dict(line.split(":", 2)[1:] for line in lines)
    if "memory" in groups:
        parent, setting = f"memory{groups['memory']}", "memory.limit_in_bytes"
    else:
        parent, setting = f".{groups['']}", "memory.max"
    group = Path("/sys/fs/cgroup", parent, f"spillway-test-{os.getpid()}")
    with ExitStack() as made:
        try:
            group.mkdir()
            made.callback(group.rmdir)
            (group / setting).write_text(str(limit))
        except OSError as error:
            pytest.skip(f"cannot make a cgroup with a memory limit: {error}")
        yield ["sh", "-c", 'echo $$ > "$0/cgroup.procs" && exec "$@"', str(group)]


@pytest.fixture
def start(spillway_binary: Path, api_url: str, tmp_path: Path) -> Iterator[Start]:
    """Starts Spillway under the cap, and fails the test if it dies. Keywords set up `api`."""
    with ExitStack() as running:

        def start(
            memory: int = MEMORY_CAP,
            cgroup: int | None = None,
            files: int | None = None,
            max_size: str = "4GiB",
            **upstream: object,
        ) -> Spillway:
            settings = {
                "client_timeout": "10m",
                "store": {"max_size": max_size},
                "defaults": {
                    "retry": {"max_retries": 0},
                    # So that the pool gives its descriptors back soon.
                    "timeouts": {"connection_age": "500ms"},
                },
                "upstreams": {"api": {"url": api_url, **upstream}},
            }
            limits = ["prlimit", "--core=0", f"--data={memory}"]
            limits += [f"--nofile={files}"] if files else []
            limits += running.enter_context(in_cgroup(cgroup)) if cgroup else []
            # One CPU means one worker, so the cap covers the same stacks on every machine.
            cpu = max(os.sched_getaffinity(0))
            return running.enter_context(
                spillway.start(spillway_binary, settings, tmp_path, cpu=cpu, wrapper=limits)
            )

        yield start
