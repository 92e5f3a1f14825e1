"""Validation of the arguments that callers pass to an environment."""

import operator
from typing import Any


def check_action_index(action: Any, action_count: int) -> int:
    """Return action as an int, or raise ValueError. Kernels do no bounds checking."""
    try:
        if 0 <= (action_index := operator.index(action)) < action_count:
            return action_index
    except TypeError:
        pass
    raise ValueError(
        f"Unknown action {action!r}; expected an integer from 0 to {action_count - 1}."
    )
