"""What the clients sent, and what they were told."""

from dataclasses import dataclass, field
from enum import Enum


class Kind(Enum):
    UNKEYED_POST = "Unkeyed POST"
    KEYED_POST = "Keyed POST"
    KEYED_PUT = "Keyed PUT"
    ORDERED_PUT = "Ordered PUT"
    GET = "GET"

    @property
    def method(self) -> str:
        return self.value.split()[-1]

    @property
    def keyed(self) -> bool:
        return self in (Kind.KEYED_POST, Kind.KEYED_PUT)


@dataclass(slots=True)
class Call:
    kind: Kind
    name: str
    target: str
    # None if the client left, or the connection broke, before the answer was whole.
    status: int | None = None
    dead_letter: str | None = None


@dataclass
class Tally:
    # In the order sent.
    calls: list[Call] = field(default_factory=list)
    altered: list[str] = field(default_factory=list)
    hung: list[str] = field(default_factory=list)
