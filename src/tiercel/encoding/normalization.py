"""Conversion of feature vectors to and from [0, 1], the input range of the papers' learners."""

from collections.abc import Sequence

import numpy as np

from tiercel.array_types import Doubles, Floats
from tiercel.encoding.spaces import Column
from tiercel.jit import jitable, kernel

MAX_INPUT_SIZE = 8192

_MIN_MAX, _SOFTSIGN, _ONE_HOT = range(3)  # Normalization methods.
_FEATURE, _METHOD, _OFFSET, _SPAN = range(4)  # Column indices of UnitNormalizer.table.


class UnitNormalizer:
    """Applies min-max scaling to bounded features and softsign to unbounded ones.

    A discrete feature with more than two values is one-hot encoded.

    Attributes:
        input_size: The length of a normalized state, without its complement.
        table: For `normalize_state`. Each input has a row: feature index, method, offset and span.
    """

    def __init__(self, features: Sequence[Column]) -> None:
        self._features = tuple(features)
        self.input_size = sum(
            feature.value_count if _needs_one_hot(feature) else 1 for feature in features
        )
        if self.input_size > MAX_INPUT_SIZE:
            raise ValueError(
                f"observation_space needs {self.input_size} inputs after one-hot encoding; the "
                f"papers' learners accept at most {MAX_INPUT_SIZE}. Use the default strategy."
            )
        rows: list[tuple[float, ...]] = []
        for index, feature in enumerate(features):
            if _needs_one_hot(feature):
                rows += [(index, _ONE_HOT, feature.low + k, 1) for k in range(feature.value_count)]
            elif np.isfinite(feature.high - feature.low):
                rows.append((index, _MIN_MAX, feature.low, feature.high - feature.low or 1))
            else:
                rows.append((index, _SOFTSIGN, 0, 1))
        self.table = np.array(rows, np.float64)

    def denormalize_box(
        self, lower: Floats | Doubles, upper: Floats | Doubles
    ) -> tuple[Floats, Floats]:
        """Convert bounds in [0, 1] to feature units. A bound of 0 or 1 becomes infinite."""
        feature_upper = np.full(len(self._features), np.inf, np.float32)
        feature_lower = -feature_upper
        for (index, method, offset, span), low, high in zip(self.table, lower, upper, strict=True):
            feature = int(index)
            if self._features[feature].is_discrete:
                # With beta < 1 a bound decays gradually. It is a condition until it crosses 0.5.
                if low > 0.5:
                    value = offset + 1 if method == _MIN_MAX else offset
                    feature_lower[feature] = feature_upper[feature] = value
                elif high < 0.5 and method == _MIN_MAX:
                    feature_lower[feature] = feature_upper[feature] = offset
                continue
            if low > 0:
                feature_lower[feature] = _denormalize_bound(low, method, offset, span)
            if high < 1:
                feature_upper[feature] = _denormalize_bound(high, method, offset, span)
        return feature_lower, feature_upper


def _needs_one_hot(feature: Column) -> bool:
    return feature.is_discrete and feature.value_count > 2


def _denormalize_bound(bound: float, method: float, offset: float, span: float) -> float:
    """Invert `_normalize_input` and round to 4 significant digits."""
    if method == _MIN_MAX:
        value = offset + bound * span
    else:
        centered = 2 * float(bound) - 1
        value = centered / max(1 - abs(centered), 1e-9)
    return float(f"{value:.4g}")


@jitable
def is_one_hot(table: Doubles, index: int) -> bool:
    return bool(table[index, _METHOD] == _ONE_HOT)


@jitable
def _normalize_input(state: Floats, table: Doubles, index: int) -> float:
    value = float(state[int(table[index, _FEATURE])])
    method, offset = table[index, _METHOD], table[index, _OFFSET]
    if method == _ONE_HOT:
        return 1.0 if value == offset else 0.0
    if method == _SOFTSIGN:
        return 0.5 + 0.5 * value / (1 + abs(value))
    return float(min(max((value - offset) / table[index, _SPAN], 0.0), 1.0))


@kernel
def normalize_state(state: Floats, table: Doubles, out: Floats) -> None:
    """Fill out[: 2 * len(table)] with the normalized state, followed by its complement."""
    for index in range(len(table)):
        out[index] = _normalize_input(state, table, index)
        out[len(table) + index] = 1 - out[index]
