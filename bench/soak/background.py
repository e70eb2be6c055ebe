"""Runs a coroutine beside the main thread, which is busy starting and stopping proxies."""

import asyncio
import threading
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager


@contextmanager
def running(work: Callable[[threading.Event], Coroutine[None, None, None]]) -> Iterator[None]:
    """On leaving, sets the event that `work` was given, waits for it, and raises its error."""
    stop = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        done = pool.submit(asyncio.run, work(stop))
        try:
            yield
        finally:
            stop.set()
    done.result()
