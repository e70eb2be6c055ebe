"""deploy/monitoring/, against a real Prometheus that scrapes a real Spillway."""

import json
import re
import signal
import subprocess
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest
import requests

from clients import TIMEOUT_SECONDS
from harness import REPOSITORY, process, scripted
from harness.spillway import Spillway

RULES = REPOSITORY / "deploy/monitoring/prometheus-rules.yaml"
DASHBOARD = json.loads((REPOSITORY / "deploy/monitoring/grafana-dashboard.json").read_text())
QUERIES = [target["expr"] for panel in DASHBOARD["panels"] for target in panel["targets"]]
INTERVAL_SECONDS = 0.25


@dataclass
class Origin:
    """The API, which answers with `status`, and at /hook a receiver of alerts."""

    status: int = 200

    def answer(self, request: scripted.Request) -> scripted.Response:
        return scripted.Response(200 if request.target == "/hook" else self.status)


@dataclass(frozen=True)
class Prometheus:
    process: process.Process
    url: str

    def api(self, path: str, **parameters: str) -> dict[str, Any]:
        response = requests.get(f"{self.url}/api/v1/{path}", parameters, timeout=TIMEOUT_SECONDS)
        assert response.ok, response.text
        return response.json()["data"]

    def values(self, query: str) -> list[float]:
        """Leaves out NaN, which Grafana draws as no data."""
        values = (series["value"][1] for series in self.api("query", query=query)["result"])
        return [float(value) for value in values if value != "NaN"]

    def wait_until(self, condition: Callable[[], object], what: str) -> None:
        self.process.wait_until(lambda: bool(condition()), what, every=INTERVAL_SECONDS)

    def wait_for_data(self, query: str) -> None:
        self.wait_until(lambda: self.values(query), f"returning data for {query}")

    def alerts(self, name: str, **labels: str) -> list[dict[str, Any]]:
        """Those that are pending or firing."""
        wanted = {"alertname": name, **labels}.items()
        return [each for each in self.api("alerts")["alerts"] if wanted <= each["labels"].items()]

    def wait_for_alert(self, name: str, **labels: str) -> dict[str, Any]:
        self.wait_until(lambda: self.alerts(name, **labels), f"raising {name}")
        (alert,) = self.alerts(name, **labels)
        return alert


@pytest.fixture
def origin() -> Origin:
    return Origin()


@pytest.fixture
def proxy(start_spillway: Callable[..., Spillway], origin: Origin) -> Iterator[Spillway]:
    with scripted.serve(origin.answer) as port:
        url = f"http://127.0.0.1:{port}"
        breaker = {"consecutive_failures": 2, "hold": "0s", "cooldown": "100ms"}
        yield start_spillway(
            {"url": url, "retry": {"max_retries": 1}, "breaker": breaker},
            alerts={"channels": {"hook": {"webhook": f"{url}/hook"}}},
        )


@pytest.fixture
def prometheus(proxy: Spillway, tmp_path: Path) -> Iterator[Prometheus]:
    """Has scraped `proxy` once, so that what follows counts towards a rate."""
    interval = f"{INTERVAL_SECONDS * 1000:.0f}ms"
    targets = [{"targets": [proxy.addresses["admin"]]}]
    settings = {
        "global": {"scrape_interval": interval, "evaluation_interval": interval},
        "rule_files": [str(RULES)],
        "scrape_configs": [{"job_name": "spillway", "static_configs": targets}],
    }
    config = tmp_path / "prometheus.yaml"
    config.write_text(json.dumps(settings))
    (port,) = process.free_ports(1)
    command = [
        "prometheus",
        f"--config.file={config}",
        f"--storage.tsdb.path={tmp_path / 'data'}",
        f"--web.listen-address=127.0.0.1:{port}",
    ]
    with process.start(command, tmp_path) as running:
        running.wait_for_port(port)
        server = Prometheus(running, f"http://127.0.0.1:{port}")
        ready = f"{server.url}/-/ready"
        server.wait_until(lambda: requests.get(ready, timeout=TIMEOUT_SECONDS).ok, "ready")
        server.wait_for_data("up == 1")
        yield server


def put(proxy: Spillway, row: str) -> requests.Response:
    return requests.put(proxy.url(f"/api/rows/{row}"), b"row", timeout=TIMEOUT_SECONDS)


def interpolated(query: str, upstream: str) -> str:
    """As Grafana would send it."""
    return query.replace("$upstream", upstream).replace("$__rate_interval", "1m")


def promtool(*arguments: str | Path, stdin: str = "") -> None:
    result = subprocess.run(["promtool", *arguments], input=stdin, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_promtool_passes_the_rules() -> None:
    promtool("check", "rules", "--lint-fatal", RULES)


def test_an_outage_fires_the_rule_and_fills_the_dashboard(
    proxy: Spillway, origin: Origin, prometheus: Prometheus
) -> None:
    assert put(proxy, "before").ok
    prometheus.wait_for_data("spillway_requests_total > 0")
    # The gauge does not exist yet, which must read as no alerts and not as no data.
    assert prometheus.values(interpolated(QUERIES[0], "api")) == [0]
    assert prometheus.api("alerts")["alerts"] == []

    origin.status = 503
    for _ in range(3):
        assert put(proxy, "during").status_code == 503
    alert = prometheus.wait_for_alert("SpillwayAlert", rule="breaker_open")
    assert alert["state"] == "firing"
    assert alert["labels"]["severity"] == "critical"
    assert alert["annotations"]["summary"] == "breaker_open is firing for api"
    assert prometheus.values(interpolated(QUERIES[0], "api")) == [1]

    origin.status = 200
    prometheus.wait_until(lambda: put(proxy, "after").ok, "scraping a proxy that has recovered")
    proxy.dlq("replay", "--upstream", "api")
    prometheus.wait_until(lambda: not prometheus.alerts("SpillwayAlert"), "clear of alerts")

    _, variable = DASHBOARD["templating"]["list"]
    source = re.fullmatch(r"label_values\((\w+), upstream\)", variable["query"])
    assert source
    assert prometheus.api("label/upstream/values", **{"match[]": source[1]}) == ["api"]
    for query in QUERIES:
        for upstream in ["api", variable["allValue"]]:
            prometheus.wait_for_data(interpolated(query, upstream))

    metrics = requests.get(proxy.url("/metrics", "admin"), timeout=TIMEOUT_SECONDS)
    assert "spillway_alert_firing{" in metrics.text
    promtool("check", "metrics", stdin=metrics.text)


def test_a_refused_reload_and_a_stop_are_noticed(proxy: Spillway, prometheus: Prometheus) -> None:
    """Both rules wait minutes before they fire, so this sees them only as pending."""
    proxy.config.write_text("upstreams: [")
    proxy.process.child.send_signal(signal.SIGHUP)
    prometheus.wait_for_alert("SpillwayReloadFailed", severity="warning")
    assert not prometheus.alerts("SpillwayDown")

    proxy.process.stop()
    prometheus.wait_for_alert("SpillwayDown", severity="critical")
