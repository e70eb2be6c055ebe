"""Holds the clients' tally against the origin's record and the store."""

from collections.abc import Iterator, Mapping, Sequence

from soak.origin import Origin
from soak.tally import Call, Kind, Tally


def violations(tally: Tally, origin: Origin, still_open: Mapping[str, str]) -> dict[str, set[str]]:
    """The names of the calls that break each promise. `still_open` has states by entry id."""
    writes = [call for call in tally.calls if call.kind is not Kind.GET]
    ordered = [write for write in writes if write.kind is Kind.ORDERED_PUT]
    return {
        "Lost": {
            write.name
            for write in writes
            if not origin.applied[write.name] and not _excused(write, still_open)
        },
        # An ordered PUT has no key, and may be repeated.
        "Doubled": {
            write.name
            for write in writes
            if len(origin.applied[write.name]) > 1 and write.kind is not Kind.ORDERED_PUT
        },
        "Out of order": set(_stale(ordered, origin.applied)),
        "Altered": {*tally.altered, *origin.altered},
        "Hung": set(tally.hung),
    }


def _excused(write: Call, still_open: Mapping[str, str]) -> bool:
    """Whether it is right that this write was never applied."""
    if write.dead_letter:
        # Nothing stands in the way of resending a keyed write, so it must have arrived by now.
        return write.dead_letter in still_open and not write.kind.keyed
    return not _acknowledged(write)


def _stale(writes: Sequence[Call], applied: Mapping[str, Sequence[int]]) -> Iterator[str]:
    """Those applied after a newer write to their target, which its client was told was taken."""
    newer_applied_at: dict[str, int] = {}
    for write in reversed(writes):
        if turns := applied[write.name]:
            newer = newer_applied_at.get(write.target, max(turns))
            if max(turns) > newer:
                yield write.name
            if _acknowledged(write):
                newer_applied_at[write.target] = min(newer, *turns)


def _acknowledged(write: Call) -> bool:
    return write.status in (200, 202)
