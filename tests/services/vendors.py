"""What each vendor's API answers, when it serves a call and when it throttles one."""

import json
import math
import time
from collections.abc import Iterable
from urllib.parse import parse_qs, urlsplit

from harness.scripted import Request, Response
from throttling import Refusal, json_response

PAGES = 12
PAGE_SIZE = 3


def openai_chat(request: Request) -> tuple[str, Response]:
    """Says the prompt back, a character an event if it streams."""
    assert (request.method, request.target) == ("POST", "/v1/chat/completions")
    asked = json.loads(b"".join(request.body))
    prompt = asked["messages"][0]["content"]

    def completion(kind: str, field: str, text: str) -> dict[str, object]:
        choice = {"index": 0, field: {"role": "assistant", "content": text}}
        return {"id": "chatcmpl-1", "object": kind, "model": asked["model"], "choices": [choice]}

    if not asked.get("stream"):
        return prompt, json_response(200, completion("chat.completion", "message", prompt))
    chunks = [json.dumps(completion("chat.completion.chunk", "delta", text)) for text in prompt]
    return prompt, _event_stream([*chunks, "[DONE]"])


def _openai_rate_limit(seconds: float) -> Response:
    milliseconds = math.ceil(seconds * 1000)
    error = {"message": "Rate limit reached", "type": "requests", "code": "rate_limit_exceeded"}
    headers = {
        "retry-after-ms": str(milliseconds),
        "x-ratelimit-limit-requests": "500",
        "x-ratelimit-remaining-requests": "0",
        "x-ratelimit-reset-requests": f"{milliseconds}ms",
    }
    return json_response(429, {"error": error}, headers | _retry_after(seconds))


def anthropic_message(request: Request) -> tuple[str, Response]:
    """Says the prompt back."""
    assert (request.method, request.target) == ("POST", "/v1/messages")
    prompt = json.loads(b"".join(request.body))["messages"][0]["content"]
    content = [{"type": "text", "text": prompt}]
    message = {"id": "msg_1", "type": "message", "role": "assistant", "content": content}
    return prompt, json_response(200, message)


def _anthropic_error(status: int, kind: str, headers: dict[str, str]) -> Response:
    body = {"type": "error", "error": {"type": kind, "message": kind}}
    return json_response(status, body, {"x-should-retry": "true", **headers})


def stripe_customer(request: Request) -> tuple[str, Response]:
    """Ignores the idempotency key, so that a repeat shows."""
    assert (request.method, request.target) == ("POST", "/v1/customers")
    [name] = parse_qs(b"".join(request.body).decode())["name"]
    return name, json_response(200, {"id": f"cus_{name}", "object": "customer", "name": name})


def linked_page(request: Request) -> tuple[str, Response]:
    """Items numbered from 0, with an absolute `Link` to the next page, as GitHub sends it."""
    target = urlsplit(request.target)
    [text] = parse_qs(target.query).get("page", ["1"])
    page = int(text)
    items = [{"id": number} for number in range((page - 1) * PAGE_SIZE, page * PAGE_SIZE)]
    following = f"http://{request.headers['Host']}{target.path}?page={page + 1}"
    headers = {"Link": f'<{following}>; rel="next"'} if page < PAGES else {}
    return f"page {page}", json_response(200, items, headers)


def github_repository(request: Request) -> tuple[str, Response]:
    """A repository, which gives its own URL as HTTPS, and the pages of its issues."""
    if urlsplit(request.target).path.endswith("/issues"):
        return linked_page(request)
    url = f"https://{request.headers['Host']}{request.target}"
    return "repository", json_response(200, {"id": 1, "url": url})


def _github_primary_limit(seconds: float) -> Response:
    headers = {
        "x-ratelimit-limit": "5000",
        "x-ratelimit-remaining": "0",
        "x-ratelimit-reset": str(round(time.time() + seconds)),
        "x-ratelimit-resource": "core",
    }
    return json_response(403, {"message": "API rate limit exceeded for user ID 1."}, headers)


def _github_secondary_limit(seconds: float) -> Response:
    body = {"message": "You have exceeded a secondary rate limit."}
    return json_response(403, body, _retry_after(seconds))


def _retry_after(seconds: float) -> dict[str, str]:
    return {"Retry-After": str(math.ceil(seconds))}


def _briefly(now: float) -> float:
    """With no hint, a limit must end before three random backoffs can all have passed."""
    return now + 0.05


def _event_stream(events: Iterable[str]) -> Response:
    chunks = [f"data: {event}\n\n".encode() for event in events]
    return Response(200, None, chunks, {"Content-Type": "text/event-stream"})


OPENAI_RATE_LIMIT = Refusal(_openai_rate_limit)
ANTHROPIC_RATE_LIMIT = Refusal(
    lambda seconds: _anthropic_error(429, "rate_limit_error", _retry_after(seconds))
)
ANTHROPIC_OVERLOAD = Refusal(lambda _: _anthropic_error(529, "overloaded_error", {}), _briefly)
STRIPE_RATE_LIMIT = Refusal(
    lambda _: json_response(
        429, {"error": {"type": "invalid_request_error", "code": "rate_limit"}}
    ),
    _briefly,
)
GITHUB_PRIMARY_LIMIT = Refusal(_github_primary_limit)
GITHUB_SECONDARY_LIMIT = Refusal(_github_secondary_limit)
RETRY_AFTER = Refusal(lambda seconds: Response(429, headers=_retry_after(seconds)))
