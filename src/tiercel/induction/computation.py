"""Runs the generators of the local search without interruption."""

from collections.abc import Generator


def run_to_end[Result](computation: Generator[None, None, Result]) -> Result:
    """Exhaust computation, and return its return value."""
    while True:
        try:
            next(computation)
        except StopIteration as stop:
            result: Result = stop.value
            return result
