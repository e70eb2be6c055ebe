"""What goes wrong at the origin, and when."""

import time
from collections import Counter
from enum import Enum
from random import Random

PHASE_SECONDS = 2


class Fault(Enum):
    RESET_BEFORE = "resets before applying"
    RESET_AFTER = "resets after applying"
    RESET_WITHIN = "resets within an answer"
    HANG_BEFORE = "hangs before applying"
    HANG_AFTER = "hangs after applying"
    SLOW_READ = "slow reads"
    SLOW_ANSWER = "slow answers"
    BARE_429 = "bare 429s"
    HINTED_429 = "429s with Retry-After"
    BARE_503 = "bare 503s"
    HINTED_503 = "503s with Retry-After"


# The share of calls that meet each fault.
Phase = dict[Fault, float]

CALM: Phase = {}
TROUBLES: list[Phase] = [
    {Fault.RESET_BEFORE: 0.1, Fault.RESET_AFTER: 0.1, Fault.RESET_WITHIN: 0.1},
    {Fault.HANG_BEFORE: 0.05, Fault.HANG_AFTER: 0.05},
    {Fault.SLOW_READ: 0.2, Fault.SLOW_ANSWER: 0.2},
    {Fault.BARE_429: 0.3, Fault.HINTED_429: 0.02},
    {Fault.BARE_503: 0.9, Fault.HINTED_503: 0.1},
    dict.fromkeys(Fault, 0.02),
]
CYCLE_SECONDS = 2 * len(TROUBLES) * PHASE_SECONDS


class Script:
    """Each trouble in turn, with a calm after it in which the proxy can catch up."""

    def __init__(self, random: Random) -> None:
        self._random = random
        self._started = time.monotonic()
        shuffled = random.sample(TROUBLES, len(TROUBLES))
        self._phases = [phase for trouble in shuffled for phase in (trouble, CALM)]
        self.dealt: Counter[Fault] = Counter()

    def heal(self) -> None:
        self._phases = [CALM]

    def next_fault(self) -> Fault | None:
        phases = self._phases
        phase = phases[int((time.monotonic() - self._started) / PHASE_SECONDS) % len(phases)]
        roll = self._random.random()
        for fault, share in phase.items():
            if (roll := roll - share) < 0:
                self.dealt[fault] += 1
                return fault
        return None
