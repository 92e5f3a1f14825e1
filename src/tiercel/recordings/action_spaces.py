"""The action space of a recording that declares none."""

import itertools

import numpy as np
from gymnasium import spaces

from tiercel.array_types import Doubles, Floats
from tiercel.encoding.actions import ActionEncoder
from tiercel.encoding.spaces import Space

_MAX_EXACT_INTEGER = 2**24  # In float32.
_MAX_DISCRETE_RANGE = 256  # Integers with a wider range get an integer Box.
_MAX_EXACT_VALUES = 16
_SCALES = np.linspace(1, 1.05, 200)


def infer_action_space(actions: Floats) -> Space:
    """Return a space for actions of shape (step_count, branch_count)."""
    low, high = actions.min(axis=0), actions.max(axis=0)
    if (actions % 1).any() or not can_hold_integers(actions):
        bounds = np.array([_select_bounds(np.unique(column)) for column in actions.T], np.float32)
        return spaces.Box(*bounds.T)
    low, high = low.astype(np.int64), high.astype(np.int64)
    if (high - low).max() >= _MAX_DISCRETE_RANGE:
        shape = () if len(low) == 1 else low.shape
        return spaces.Box(
            low.reshape(shape), np.maximum(high, low + 1).reshape(shape), dtype=np.int64
        )
    start = np.where(high < _MAX_DISCRETE_RANGE, np.minimum(low, 0), low)
    branch_sizes = np.maximum(high - start + 1, 2)
    if len(branch_sizes) > 1:
        return spaces.MultiDiscrete(branch_sizes, start=start)
    return spaces.Discrete(branch_sizes[0], start=start[0])


def can_hold_integers(values: Floats | Doubles) -> bool:
    """Return whether an encoded action identifies each integer in the range of values."""
    return float(values.max(initial=0)) - float(values.min(initial=0)) < _MAX_EXACT_INTEGER


def _select_bounds(values: Floats) -> tuple[float, float]:
    """Return the range of sorted values, widened if that lets few values be encoded exactly."""
    low, high = values[0].item(), values[-1].item()
    bounds = (low, high) if low < high else (low - 1, high + 1)
    if len(values) <= _MAX_EXACT_VALUES and (magnitude := max(-low, high)) < _MAX_EXACT_INTEGER:
        power = 2 ** np.ceil(np.log2(magnitude or 1))
        candidates = bounds, (-power * (low < 0), power * (high > 0))
        symmetric = ((-scale * magnitude, scale * magnitude) for scale in _SCALES)
        for candidate in itertools.chain(candidates, symmetric):
            encoder = ActionEncoder(spaces.Box(*np.array(candidate, np.float32)[:, None]))
            if (
                encoder.decode_batch(encoder.encode_batch(values[:, None])).ravel() == values
            ).all():
                return candidate
    return bounds
