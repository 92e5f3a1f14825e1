"""Validation of the values in a state dict. key names the array in error messages."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

MAX_COUNT = 2**53  # Counts up to this value are exact in float64.


def check_range(key: str, values: NDArray[Any], low: ArrayLike, high: ArrayLike) -> None:
    """Raise ValueError unless low <= values <= high. The bounds broadcast against values."""
    values, lows, highs = np.broadcast_arrays(values, low, high)
    is_invalid = ~((lows <= values) & (values <= highs))
    if is_invalid.any():
        value, low, high = (array[is_invalid][0] for array in (values, lows, highs))
        raise ValueError(f"{key} contains {value:g}; expected {low:g} to {high:g}")


def check_integers(key: str, values: NDArray[Any]) -> None:
    if (fractions := values[values != np.floor(values)]).size:
        raise ValueError(f"{key} contains {fractions[0]!s}; expected an integer")


def check_finite(key: str, values: NDArray[Any]) -> None:
    if (non_finite := values[~np.isfinite(values)]).size:
        raise ValueError(f"{key} contains {non_finite[0]}; expected a finite number")


def check_action_masks(key: str, action_masks: NDArray[Any], offsets: NDArray[Any]) -> None:
    """Require an allowed action in each branch of each row. offsets delimits the branches."""
    has_action = np.logical_or.reduceat(action_masks, offsets[:-1], axis=1)
    if not has_action.all():
        row, branch = np.argwhere(~has_action)[0]
        raise ValueError(
            f"{key} allows no action in row {row}, branch {branch}; expected at least one"
        )


def check_bounds(lower_key: str, lower: NDArray[Any], upper_key: str, upper: NDArray[Any]) -> None:
    """Reject a lower bound of inf and an upper bound of -inf, which would print as no condition."""
    if (lower == np.inf).any():
        raise ValueError(f"{lower_key} contains inf; expected a finite lower bound or -inf")
    if (upper == -np.inf).any():
        raise ValueError(f"{upper_key} contains -inf; expected a finite upper bound or inf")
