"""Whether one process's memory and file descriptors stay flat."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

from harness.usage import PROC
from soak.faults import CYCLE_SECONDS

SAMPLE_SECONDS = 0.25
# Each trouble has a footprint of its own, so quarters compare only if each holds them all, twice.
LEAST_SECONDS_TO_JUDGE = 4 * 2 * CYCLE_SECONDS
RSS, ANONYMOUS, DESCRIPTORS = "RSS MiB", "Anonymous RSS MiB", "File descriptors"
# What the allocator and the connection pools wander by, with no trend.
ALLOWED_GROWTH = {RSS: 4, ANONYMOUS: 4, DESCRIPTORS: 16}

Sample = dict[str, float]


@dataclass(frozen=True)
class Trend:
    measure: str
    early: float
    late: float
    peak: float

    @property
    def limit(self) -> float:
        return self.early + ALLOWED_GROWTH[self.measure]


def sample(pid: int) -> Sample:
    directory = PROC / str(pid)
    lines = (line.split() for line in (directory / "status").read_text().splitlines())
    mib = {words[0]: int(words[1]) / 1024 for words in lines if words[-1] == "kB"}
    descriptors = len(list((directory / "fd").iterdir()))
    return {RSS: mib["VmRSS:"], ANONYMOUS: mib["RssAnon:"], DESCRIPTORS: descriptors}


def trends(samples: Sequence[Sample]) -> list[Trend]:
    """Medians of the second quarter and the last. In the first, caches and pools are filling."""
    quarter = max(1, len(samples) // 4)

    def trend(measure: str) -> Trend:
        values = [sample[measure] for sample in samples]
        early, late = values[: 2 * quarter][-quarter:], values[-quarter:]
        return Trend(measure, median(early), median(late), max(values))

    return [trend(measure) for measure in ALLOWED_GROWTH]
