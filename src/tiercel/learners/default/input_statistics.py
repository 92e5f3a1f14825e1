"""Running statistics that standardize features as inputs of the Q-network."""

import math
from collections.abc import Sequence

import numpy as np

from tiercel.array_types import Bools, Doubles, Floats, Ints
from tiercel.encoding.history import is_counter
from tiercel.encoding.spaces import Column
from tiercel.jit import kernel
from tiercel.policy.network_policy import MAX_INPUT, InputEncoding

_MAX_ONE_HOT_INPUTS = 2048  # Further categorical features are treated as numbers.
_MAX_SCALE = 1e37
_MAX_COUNTER_VALUE = 16  # STEPS_SINCE saturates far above this, which would hide its small values.

# The columns of the statistics. Distinct values are counted up to 3.
_COUNT, _MEAN, _VARIANCE, DISTINCT_COUNT, _SECOND_VALUE = range(5)
REAL_VALUED = 4  # Replaces a count of 3 once a value is no integer.


def create_encoding(features: Sequence[Column]) -> tuple[InputEncoding, Doubles]:
    """Return an encoding in which numeric inputs are 0, and the statistics of no samples."""
    inputs: list[tuple[int, bool, float]] = []
    capacity = _MAX_ONE_HOT_INPUTS
    for index, feature in enumerate(features):
        if feature.is_discrete and 2 < feature.value_count <= capacity:
            inputs += [(index, True, feature.low + value) for value in range(feature.value_count)]
            capacity -= feature.value_count
        else:
            inputs.append((index, False, 0))
    indices, is_one_hot, centers = zip(*inputs, strict=True)
    encoding = InputEncoding(
        np.array(indices, np.int64),
        np.array(is_one_hot),
        np.array(centers, np.float32),
        np.zeros(len(inputs), np.float32),
    )
    return encoding, np.zeros((len(inputs), 5))


def compute_max_values(features: Sequence[Column]) -> Doubles:
    """Return the value of each feature above which the statistics do not follow it."""
    return np.array([_MAX_COUNTER_VALUE if is_counter(f) else np.inf for f in features], float)


@kernel
def update_encoding(
    state: Floats,
    max_values: Doubles,
    statistics: Doubles,
    feature_indices: Ints,
    is_one_hot: Bools,
    centers: Floats,
    scales: Floats,
) -> None:
    """Add state to statistics, and update centers and scales.

    A feature with two values becomes 0 or 1, so that a rare flag is neither dense nor huge.
    """
    for index in range(feature_indices.size):
        if is_one_hot[index]:
            continue
        feature, row = feature_indices[index], statistics[index]
        value = min(np.float64(state[feature]), max_values[feature])
        row[_COUNT] += 1
        if row[DISTINCT_COUNT] == 0:
            row[DISTINCT_COUNT], centers[index] = 1, value
        elif row[DISTINCT_COUNT] == 1 and value != centers[index]:
            row[DISTINCT_COUNT], row[_SECOND_VALUE] = 2, value
            scales[index] = min(1 / abs(value - centers[index]), _MAX_SCALE)
        elif row[DISTINCT_COUNT] == 2 and value != centers[index] and value != row[_SECOND_VALUE]:
            row[DISTINCT_COUNT] = 3
        if row[DISTINCT_COUNT] == 3 and value != math.floor(value):
            row[DISTINCT_COUNT] = REAL_VALUED
        deviation = value - row[_MEAN]
        if row[DISTINCT_COUNT] >= 3:
            limit = 2 * MAX_INPUT / np.float64(scales[index])  # One outlier changes little.
            deviation = min(max(deviation, -limit), limit)
        weight = 1 / row[_COUNT]
        row[_MEAN] += weight * deviation
        row[_VARIANCE] = (1 - weight) * (row[_VARIANCE] + weight * deviation**2)
        if row[DISTINCT_COUNT] >= 3:
            centers[index] = row[_MEAN]
            scales[index] = min(1 / math.sqrt(row[_VARIANCE]), _MAX_SCALE)
