"""TD errors under a linear value function, fitted by least-squares TD (LSTD).

Its inputs are conditions, the teacher's action, and moving averages of the conditions and rewards.
The averages stand in for hidden state: after a period of firing, little ammunition is left.
"""

import math
from collections.abc import Iterator

import numpy as np

from tiercel.array_types import Bools, Doubles, Floats
from tiercel.jit import kernel
from tiercel.learners.default.incremental_task import Computation

_MAX_INPUTS = 32  # From the conditions, and again from the teacher's action.
_RIDGE, _INTERCEPT_RIDGE = 8.0, 1e-3
# Moving averages have a low variance, so the ridge penalty would suppress them without scaling.
_CONDITION_SCALE, _REWARD_SCALE = 6.4, 2.5
_CELLS_PER_SLICE = 2**17  # Rows times columns: about a millisecond of work.


def split_rows(row_count: int, cost_per_row: int) -> Iterator[slice]:
    """Yield chunks of rows that each fill one slice of a task. cost_per_row is in array cells."""
    size = max(_CELLS_PER_SLICE // cost_per_row, 1)
    return (slice(start, min(start + size, row_count)) for start in range(0, row_count, size))


def compute_td_errors(
    conditions: Bools,
    teacher_masks: Bools,
    rewards: Floats,
    has_action: Bools,
    is_terminal: Bools,
    discount: float,
    average_rate: float,
) -> Computation[Doubles]:
    """Return each row's TD error, in units of the RMS reward, or 0 if it has no action.

    Each argument has one row for each state, and a row with an action precedes its successor.
    Column 0 of conditions is always true. teacher_masks is the teacher's action, one-hot.
    """
    row_count, rewards = len(rewards), rewards * has_action
    rewards /= np.abs(rewards).max() or 1  # First, or the squares could overflow.
    rewards /= np.sqrt(np.mean(rewards**2)) or 1
    discounts = np.float32(discount) * ~is_terminal[1:]
    conditions, teacher_masks = _subsample(conditions[:, 1:]), _subsample(teacher_masks)
    means = np.zeros(conditions.shape[1] + 2, np.float32)
    means[-2:] = _REWARD_SCALE * rewards.clip(0).mean(), _REWARD_SCALE * rewards.clip(max=0).mean()
    yield
    for rows in split_rows(row_count, len(means) // 4 + 1):
        counts = np.einsum("rc->c", conditions[rows].astype(np.float32))
        means[:-2] += counts * (_CONDITION_SCALE / row_count)
        yield
    width = 1 + conditions.shape[1] + teacher_masks.shape[1] + len(means)

    def generate_inputs(cost_per_row: int) -> Iterator[tuple[slice, Floats]]:
        """Yield chunks of rows, each with its inputs and those of the row after it."""
        averages = np.zeros_like(means)
        for rows in split_rows(row_count - 1, cost_per_row):
            span = slice(rows.start, rows.stop + 1)
            inputs = np.empty((span.stop - span.start, width), np.float32)
            flags = np.ascontiguousarray(conditions[span]), teacher_masks[span].copy()
            _fill_inputs(
                *flags, rewards[span], has_action[span], means, average_rate, averages, inputs
            )
            yield rows, inputs

    matrix, vector = np.diag([_INTERCEPT_RIDGE] + [_RIDGE] * (width - 1)), np.zeros(width)
    for rows, inputs in generate_inputs(width):
        differences = inputs[1:] * -discounts[rows, None]
        differences += inputs[:-1]
        differences[~has_action[rows]] = 0
        matrix += inputs[:-1].T @ differences
        vector += rewards[rows] @ inputs[:-1]
        yield
    weights, td_errors = np.linalg.solve(matrix, vector).astype(np.float32), np.zeros(row_count)
    for rows, inputs in generate_inputs(width // 3):
        values = (inputs @ weights).astype(np.float64)
        targets = rewards[rows] + discounts[rows] * values[1:]
        td_errors[rows] = (targets - values[:-1]) * has_action[rows]
        yield
    return td_errors


def _subsample(columns: Bools) -> Bools:
    return columns[:, :: math.ceil(columns.shape[1] / _MAX_INPUTS) or 1]


@kernel
def _fill_inputs(
    conditions: Bools,
    teacher_masks: Bools,
    rewards: Floats,
    has_action: Bools,
    means: Floats,
    rate: float,
    averages: Floats,
    out: Floats,
) -> None:
    """Fill each row of out with 1, the conditions, the teacher's action and the moving averages.

    averages holds those of the first row on entry, and those of the last on return. They cover
    the earlier rows of a sequence: the conditions, then the positive and negative rewards.
    """
    count, start = conditions.shape[1], out.shape[1] - averages.size
    for row in range(len(out)):
        out[row, 0] = 1
        condition_inputs, teacher_inputs = out[row, 1:], out[row, 1 + count :]
        for column in range(count):
            condition_inputs[column] = conditions[row, column]
        for column in range(teacher_masks.shape[1]):
            teacher_inputs[column] = teacher_masks[row, column]
        average_inputs = out[row, start:]
        for column in range(averages.size):
            average_inputs[column] = averages[column]
        if row == len(out) - 1:
            break
        if not has_action[row]:
            averages[:] = 0
            continue
        for column in range(count):
            sample = np.float32(_CONDITION_SCALE) * condition_inputs[column] - means[column]
            averages[column] += np.float32(rate) * (sample - averages[column])
        reward = _REWARD_SCALE * rewards[row]
        averages[-2] += rate * (max(reward, 0) - means[-2] - averages[-2])
        averages[-1] += rate * (min(reward, 0) - means[-1] - averages[-1])
