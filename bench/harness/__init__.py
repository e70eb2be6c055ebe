"""Starts and observes real servers on loopback, for the benchmarks and for tests/services."""

from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]


class HarnessError(Exception):
    """A server or a measurement went wrong, so no result can be trusted."""
