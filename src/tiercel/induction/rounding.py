"""Rounds thresholds and weights to few digits."""

import numpy as np

from tiercel.array_types import Doubles, Floats
from tiercel.induction.dataset import find_integer_features
from tiercel.jit import jitable

_MAX_FLOAT32 = float(np.finfo(np.float32).max)


def compute_max_steps(states: Floats) -> Doubles:
    """Return max_step of `compute_threshold` for each feature: a power of 10 below its magnitude.

    It is at least 1 for a feature whose values are all integers, so its thresholds are integers.
    """
    magnitudes = np.abs(states).max(axis=0).astype(np.float64)
    steps = 10.0 ** np.floor(np.log10(np.where(magnitudes > 0, magnitudes / 2, 1)))
    return np.where(find_integer_features(states), np.maximum(steps, 1), steps)


@jitable
def compute_threshold(low: np.float32, high: np.float32, max_step: float) -> np.float32:
    """Return an inclusive upper bound in [low, high) that prints with the fewest digits.

    It is a multiple of the largest step (max_step, a tenth of it, and so on) that has one in
    [low, high], and the one nearest to the middle. If only high is such a multiple, the result is
    the float32 below it, which prints as `< high`.
    """
    middle, step = (np.float64(low) + np.float64(high)) / 2, max_step
    while True:
        multiple = np.floor(middle / step)
        # Clipping prevents an overflow. A clipped candidate is only accepted at the float32 limit.
        below = np.float32(max(multiple * step, -_MAX_FLOAT32))
        above = np.float32(min((multiple + 1) * step, _MAX_FLOAT32))
        if above < high and (below < low or middle / step - multiple > 0.5):
            return above
        if low <= below < high:
            return below
        if above == high:
            return np.float32(np.nextafter(high, low))
        step /= 10


def round_weights(weights: Doubles, digit_count: int) -> Floats:
    """Return weights with digit_count significant digits, and magnitudes of at most 1e30."""
    weights = np.where(np.abs(weights) < 1e-30, 0, weights.clip(-1e30, 1e30))
    return np.array([float(f"{weight:.{digit_count}g}") for weight in weights.tolist()], np.float32)


def count_digits(value: float) -> int:
    """Return the number of significant digits with which value prints as a float32; 0 for 0."""
    mantissa = np.format_float_scientific(np.float32(abs(value))).partition("e")[0]
    return len(mantissa.replace(".", "").rstrip("0"))
