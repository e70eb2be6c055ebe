"""A pipeline's workers, which share one list of jobs."""

import math
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

COUNT = 50

Result = TypeVar("Result")


def run(job: Callable[[int], Result], jobs: int, per_second: float = math.inf) -> list[Result]:
    """Runs each job when it is due or, if every worker is busy then, as soon as one is free."""
    started = time.monotonic()

    def when_due(number: int) -> Result:
        time.sleep(max(0, started + number / per_second - time.monotonic()))
        return job(number)

    with ThreadPoolExecutor(COUNT) as pool:
        return list(pool.map(when_due, range(jobs)))
