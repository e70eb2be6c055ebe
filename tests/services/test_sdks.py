"""Vendors' own clients, with their retries off, finish a job against an API that throttles."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import anthropic
import github
import openai
import pytest
import stripe
from dlt.sources.helpers.requests import Client as DltClient
from dlt.sources.helpers.rest_client import RESTClient
from dlt.sources.helpers.rest_client.paginators import HeaderLinkPaginator

import vendors
from harness import scripted
from harness.scripted import Request, Response
from harness.spillway import Spillway
from throttling import Refusal, ThrottlingApi

KEY = "not-a-real-key"
WORKERS = 4
TASKS = [f"task-{number:02}" for number in range(12)]
PAGES = [f"page {page + 1}" for page in range(vendors.PAGES)]
ITEM_IDS = list(range(vendors.PAGES * vendors.PAGE_SIZE))


@dataclass(frozen=True)
class Vendor:
    api: ThrottlingApi
    url: str
    proxy: Spillway

    def assert_throttled_and_did_once(self, work: list[str]) -> None:
        assert self.api.throttles > 0
        assert sorted(self.api.work_done) == sorted(work)
        assert self.proxy.dlq("list") == []

    def assert_finishes_tasks(self, echo: Callable[[str], str | None]) -> None:
        with ThreadPoolExecutor(WORKERS) as pool:
            assert list(pool.map(echo, TASKS)) == TASKS
        self.assert_throttled_and_did_once(TASKS)


StartVendor = Callable[..., Vendor]


@pytest.fixture(autouse=True)
def _no_telemetry(monkeypatch: pytest.MonkeyPatch, tmp_path: Path) -> None:
    """anthropic takes an argument instead; openai and PyGithub have no switch."""
    monkeypatch.setattr(stripe, "enable_telemetry", False)
    monkeypatch.setenv("RUNTIME__DLTHUB_TELEMETRY", "false")
    monkeypatch.setenv("DLT_DATA_DIR", str(tmp_path))


@pytest.fixture
def start_vendor(start_spillway: Callable[..., Spillway]) -> Iterator[StartVendor]:
    """Starts an API, and Spillway on its built-in policy. Keywords are upstream settings."""
    with ExitStack() as running:

        def start(
            serve: Callable[[Request], tuple[str, Response]], refusal: Refusal, **upstream: object
        ) -> Vendor:
            api = ThrottlingApi(serve, refusal)
            url = f"http://127.0.0.1:{running.enter_context(scripted.serve(api.answer))}"
            return Vendor(api, url, start_spillway({"url": url, **upstream}, defaults={}))

        yield start


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
def test_openai_completes_each_prompt_once(stream: bool, start_vendor: StartVendor) -> None:
    vendor = start_vendor(vendors.openai_chat, vendors.OPENAI_RATE_LIMIT, preset="openai")
    client = openai.OpenAI(api_key=KEY, base_url=vendor.proxy.url("/api/v1"), max_retries=0)

    def complete(prompt: str) -> str | None:
        answer = client.chat.completions.create(
            model="echo", messages=[{"role": "user", "content": prompt}], stream=stream
        )
        if stream:
            return "".join(chunk.choices[0].delta.content for chunk in answer)
        return answer.choices[0].message.content

    with client:
        vendor.assert_finishes_tasks(complete)


@pytest.mark.parametrize(
    "refusal", [vendors.ANTHROPIC_RATE_LIMIT, vendors.ANTHROPIC_OVERLOAD], ids=["429", "529"]
)
def test_anthropic_answers_each_prompt_once(refusal: Refusal, start_vendor: StartVendor) -> None:
    vendor = start_vendor(vendors.anthropic_message, refusal, preset="anthropic")
    client = anthropic.Anthropic(
        api_key=KEY, base_url=vendor.proxy.url("/api"), max_retries=0, open_telemetry=False
    )

    def ask(prompt: str) -> str:
        messages = [{"role": "user", "content": prompt}]
        message = client.messages.create(model="echo", max_tokens=16, messages=messages)
        return message.content[0].text

    with client:
        vendor.assert_finishes_tasks(ask)


def test_stripe_creates_each_customer_once(start_vendor: StartVendor) -> None:
    vendor = start_vendor(vendors.stripe_customer, vendors.STRIPE_RATE_LIMIT, preset="stripe")
    addresses = dict.fromkeys(["api", "connect", "files", "meter_events"], vendor.proxy.url("/api"))
    client = stripe.StripeClient(KEY, base_addresses=addresses, max_network_retries=0)

    vendor.assert_finishes_tasks(lambda name: client.v1.customers.create({"name": name}).name)


def test_dlt_reads_each_page_once_and_stays_on_the_proxy(start_vendor: StartVendor) -> None:
    vendor = start_vendor(vendors.linked_page, vendors.RETRY_AFTER)
    session = DltClient(request_max_attempts=1, raise_for_status=False).session
    client = RESTClient(vendor.proxy.url("/api"), paginator=HeaderLinkPaginator(), session=session)

    pages = list(client.paginate("/items"))

    assert [item["id"] for page in pages for item in page] == ITEM_IDS
    assert all("Spillway-Attempts" in page.response.headers for page in pages)
    vendor.assert_throttled_and_did_once(PAGES)


@pytest.mark.parametrize(
    "refusal",
    [vendors.GITHUB_PRIMARY_LIMIT, vendors.GITHUB_SECONDARY_LIMIT],
    ids=["primary", "secondary"],
)
def test_pygithub_reads_each_page_once(
    refusal: Refusal, start_vendor: StartVendor, use_http_proxy: Callable[[Spillway], None]
) -> None:
    vendor = start_vendor(vendors.github_repository, refusal, preset="github")
    # A base URL on the proxy would fail PyGithub's check of the URLs in bodies.
    use_http_proxy(vendor.proxy)

    with github.Github(
        auth=github.Auth.Token(KEY), base_url=vendor.url, retry=None, seconds_between_requests=None
    ) as client:
        ids = [issue.id for issue in client.get_repo("acme/widgets").get_issues()]

    assert ids == ITEM_IDS
    vendor.assert_throttled_and_did_once(["repository", *PAGES])
