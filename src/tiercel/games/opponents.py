"""The opponent of a single-agent environment."""

from typing import Any


def reset_opponent(opponent: Any) -> None:
    """Clear the history of an opponent that is the `act` method of an object with `reset`."""
    owner: Any = getattr(opponent, "__self__", None)
    if hasattr(owner, "reset") and opponent == getattr(owner, "act", None):
        owner.reset()
