"""What rules and data checks add to a healthy request."""

import json
from collections.abc import Iterator

from scale import measure
from scale.measure import Figure
from scale.numbered import Requests
from scale.rig import Policy, Rig

# About 400 bytes, with an address that fails the schema until it is fixed.
RECORD = {"id": 1, "email": " Ada@Example.com ", "amount": 12.5, "note": "x" * 330}
RECORD_SCHEMA = {
    "type": "object",
    "required": ["id", "email", "amount"],
    "properties": {
        "id": {"type": "integer"},
        "email": {"type": "string", "format": "email"},
        "amount": {"type": "number", "minimum": 0},
        "note": {"type": "string", "maxLength": 500},
    },
}
SCHEMA = {"properties": {"items": {"type": "array", "items": RECORD_SCHEMA}}}
FIX = {"/items/*/email": ["trim", "lowercase"]}
CHECKS: list[tuple[str, object, Policy]] = [
    ("POST, unchecked", RECORD, {}),
    ("With a schema", {**RECORD, "email": "ada@example.com"}, {"validate": {"schema": SCHEMA}}),
    ("With a fix to each record too", RECORD, {"validate": {"schema": SCHEMA, "fix": FIX}}),
]


def rules(rig: Rig, size: int) -> Iterator[Figure]:
    with rig.api(), rig.proxy({"rules": [_rule(number) for number in range(size)]}) as proxy:
        yield measure.traffic("GET of 1 KiB of JSON", proxy, Requests("GET", "/api/"), rig.requests)


def _rule(number: int) -> dict[str, object]:
    """None matches, so every one is tried."""
    conditions: list[dict[str, object]] = [
        {"json": {"/items/*/code": f"code-{number}"}},
        {"json": {"/error/code": f"code-{number}"}},
        {"header": {"x-error": f"code-{number}"}},
        {"status": 409},
    ]
    return {**conditions[number % len(conditions)], "then": "retry"}


def checks(rig: Rig, size: int) -> Iterator[Figure]:
    for step, record, policy in CHECKS:
        body = json.dumps({"items": [record] * size})
        post = Requests("POST", "/api/orders", body, {"Content-Type": "application/json"})
        with rig.api(), rig.proxy(policy) as proxy:
            yield measure.traffic(step, proxy, post, rig.requests // 4)
