"""The dashboard, as the binary serves it, in headless Chromium."""

import re
import shutil
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import httpx
import pytest
from playwright.sync_api import Browser, ConsoleMessage, Locator, Page, expect, sync_playwright

from harness import scripted, spillway

TOKEN = "open-sesame"
SECRET = "hunter2-not-for-show"
HOSTILE = "<img src=x onerror=alert(1)></td><script>alert(2)</script>"
BIG_NUMBER = 12345678901234567891

Start = Callable[..., spillway.Spillway]


@dataclass
class Origin:
    """Down until `healthy` is set."""

    url: str = ""
    healthy: threading.Event = field(default_factory=threading.Event)
    applied: list[str] = field(default_factory=list)

    def answer(self, request: scripted.Request) -> scripted.Response:
        if self.healthy.is_set():
            self.applied.append(request.target)
            return scripted.Response(200)
        body = HOSTILE.encode()
        return scripted.Response(500, len(body), [body], {"X-Detail": HOSTILE})


@pytest.fixture
def origin() -> Iterator[Origin]:
    origin = Origin()
    with scripted.serve(origin.answer) as port:
        origin.url = f"http://127.0.0.1:{port}"
        yield origin


@pytest.fixture(scope="module")
def browser() -> Iterator[Browser]:
    chromium = shutil.which("chromium")
    if chromium is None:
        pytest.fail("chromium is not on PATH")
    expect.set_options(timeout=20_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-quic"])


@pytest.fixture
def page(browser: Browser, start_spillway: Start) -> Iterator[Page]:
    """Fails the test on a script error, a policy violation, or a request to another origin.

    It takes `start_spillway` so that the page closes before the proxy that it polls.
    """
    problems: list[str] = []
    origins: set[str] = set()

    def on_console(message: ConsoleMessage) -> None:
        # Chromium itself logs the refusals and the lost connection that these tests ask for.
        provoked = re.match("Failed to load resource: .*( 40[01] |DISCONNECTED)", message.text)
        if message.type == "error" and not provoked:
            problems.append(message.text)

    with browser.new_context() as context:
        page = context.new_page()
        page.on("console", on_console)
        page.on("pageerror", lambda error: problems.append(str(error)))
        page.on("dialog", lambda dialog: problems.append(f"a script ran: {dialog.message}"))
        page.on("request", lambda request: origins.add(request.url.split("/")[2]))
        yield page
        assert origins == {page.url.split("/")[2]}
    assert problems == []


def upstream(origin: Origin, **breaker: object) -> dict[str, Any]:
    return {"url": origin.url, "retry": {"max_retries": 1}, "breaker": {"hold": "0s", **breaker}}


def fail_writes(proxy: spillway.Spillway, total: int) -> list[str]:
    """Makes `total` pending entries, and gives their targets."""
    targets = [f"/orders/{number}" for number in range(total)]
    with httpx.Client() as client:
        for target in targets:
            assert "Spillway-Dead-Letter" in client.put(proxy.url(f"/api{target}")).headers
    return targets


def button(scope: Page | Locator, name: str) -> Locator:
    return scope.get_by_role("button", name=name, exact=True)


def test_from_an_outage_to_a_replay(page: Page, origin: Origin, start_spillway: Start) -> None:
    proxy = start_spillway(
        upstream(origin, consecutive_failures=3), admin={"listen": "127.0.0.1:0", "token": TOKEN}
    )
    rows, entry, action = (page.locator(each) for each in ("#entries tr", "#entry", "#action"))

    page.goto(proxy.url("/", "admin"))
    page.get_by_label("Admin token").fill("wrong")
    page.keyboard.press("Enter")
    expect(page.get_by_text("That token was refused.")).to_be_visible()
    page.keyboard.type(f"{TOKEN}\n")
    expect(page.get_by_text("Nothing is waiting")).to_be_visible()
    page.reload()
    expect(page.get_by_text("No alerts are firing.")).to_be_visible()

    httpx.post(
        proxy.url("/api/charges"),
        headers={"Authorization": f"Bearer {SECRET}", "Spillway-Stage": HOSTILE},
        json={"note": HOSTILE, "password": SECRET, "account": BIG_NUMBER},
    )
    targets = fail_writes(proxy, 5)
    expect(page.locator("#upstreams .badge")).to_have_text("open")
    expect(page.locator("#upstreams")).to_contain_text("6 open")
    expect(page.locator("#alerts")).to_contain_text("breaker_open")
    expect(page.get_by_role("img", name=re.compile("Traffic: peak [1-9]"))).to_be_visible()
    expect(rows).to_have_count(6)
    expect(rows.first).to_contain_text(HOSTILE)

    page.keyboard.press("j")
    page.keyboard.press("Enter")
    expect(entry.locator(".facts")).to_contain_text(HOSTILE)
    expect(entry.get_by_label("Attempts")).to_contain_text("500")
    expect(entry.get_by_label("Request")).to_contain_text(f'"note": "{HOSTILE}"')
    expect(entry.get_by_label("Request")).to_contain_text(str(BIG_NUMBER))
    expect(entry.get_by_label("Last response")).to_contain_text(HOSTILE)
    assert SECRET not in page.content()
    assert page.locator("body img, body script").count() == 0

    origin.healthy.set()
    button(entry, "Replay").click()
    expect(action).to_contain_text("1 entry may already have been applied")
    button(action, "Cancel").click()
    button(entry, "Close").click()

    page.get_by_role("combobox", name="State").select_option("pending")
    expect(rows).to_have_count(5)
    page.get_by_label("Select this page").check()
    button(page, "Replay").click()
    expect(action).to_contain_text("Replay 5 entries?")
    expect(action).not_to_contain_text("already")
    assert origin.applied == []
    button(action, "Replay 5 entries").click()
    expect(action).to_contain_text("Replay finished")
    expect(action).to_contain_text("5 resolved")
    button(action, "Close").click()

    assert sorted(origin.applied) == targets
    expect(page.get_by_text("No entries match")).to_be_visible()
    expect(page.locator("#upstreams .badge")).to_have_text("closed")
    expect(page.locator("#alerts")).not_to_contain_text("breaker_open")


def test_paging_stopping_and_deciding(page: Page, origin: Origin, start_spillway: Start) -> None:
    proxy = start_spillway(upstream(origin, consecutive_failures=1))
    fail_writes(proxy, 60)
    rows, action = page.locator("#entries tr"), page.locator("#action")

    page.goto(proxy.url("/", "admin"))
    expect(rows).to_have_count(50)
    button(page, "Next").click()
    expect(rows).to_have_count(10)
    page.keyboard.type("jxjx")
    button(page, "Quarantine").click()
    button(action, "Quarantine 2 entries").click()
    expect(action).to_contain_text("2 quarantined")
    button(action, "Close").click()
    assert [each["target"] for each in proxy.dlq("list", "--state", "quarantined")] == [
        "/orders/50",
        "/orders/51",
    ]

    origin.healthy.set()
    button(page, "Select all 60 that match").click()
    button(page, "Replay").click()
    action.get_by_label("Rate limit").fill("fast")
    page.keyboard.press("Enter")
    expect(action.locator("#action-result")).to_contain_text("rate:")
    action.get_by_label("Rate limit").fill("1/m")
    page.keyboard.press("Enter")
    expect(action).to_contain_text("1 resolved")
    page.keyboard.press("Escape")
    button(action, "Stop").click()
    expect(action).to_contain_text("Replay stopped")
    button(action, "Close").click()
    assert origin.applied == ["/orders/0"]

    button(page, "Select all 59 that match").click()
    button(page, "Discard").click()
    action.get_by_label("Note").fill("the run was repeated")
    origin.healthy.clear()
    late = httpx.put(proxy.url("/api/late")).headers["Spillway-Dead-Letter"]
    button(action, "Discard 59 entries").click()
    expect(action).to_contain_text("59 discarded")
    # It failed after the count, so nobody agreed to discard it.
    assert [each["id"] for each in proxy.dlq("list")] == [late]


def test_many_upstreams_and_errors(page: Page, origin: Origin, start_spillway: Start) -> None:
    upstreams = {f"api-{number:03}": upstream(origin) for number in range(300)}
    proxy = start_spillway({}, upstreams=upstreams)
    httpx.put(proxy.url("/api-299/orders/1"))
    rows = page.locator("#upstreams tr")

    page.goto(proxy.url("/", "admin"))
    expect(rows).to_have_count(8)
    expect(rows.first).to_contain_text("api-299")
    page.get_by_label("Find an upstream").fill("123")
    expect(rows).to_have_count(1)

    page.get_by_label("Since").fill("teatime")
    page.keyboard.press("Enter")
    expect(page.locator("#list-state")).to_contain_text("expected an age")

    page.context.set_offline(True)
    expect(page.get_by_role("alert")).to_contain_text("Spillway is not answering")
    page.context.set_offline(False)
    expect(page.get_by_role("status").first).to_have_text("Live")
