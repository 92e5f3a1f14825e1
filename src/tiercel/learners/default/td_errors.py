"""Kernels that sample sequences from the replay buffer and compute their Q(lambda) errors.

A Q-value is the state's value plus an advantage for each branch (Seyde and others 2023), so no
product of branches is enumerated. outputs has the layout of `tiercel.policy.network_policy`.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tiercel.array_types import Bools, Doubles, Floats, Ints, RngState
from tiercel.encoding.actions import ActionEncoder
from tiercel.jit import fastmath_kernel, jitable, kernel
from tiercel.learners.default.replay_buffer import NO_TEACHER_ACTION, TERMINAL, get_next_row
from tiercel.policy.network_policy import (
    MIDDLE_LEVEL,
    InputEncoding,
    compute_input,
    compute_score,
    find_best_action,
    is_continuous,
)
from tiercel.rng import draw_uniform

_MEAN_SQUARED_POSITION = 1 / 3  # Of a uniform action on a continuous branch.
_MAX_GRADIENT = 1e9  # Adam squares gradients in float32, which an outlying reward would overflow.


class TargetParameters(NamedTuple):
    """A Q-value is value_mean + value_std * (state output + advantage_scale * advantages)."""

    value_mean: float
    value_std: float
    advantage_scale: float
    discount: float
    td_lambda: float
    teacher_margin: float  # In the units of the scores in outputs.
    min_value: float  # Bounds that follow from the rewards. They make divergence impossible.
    max_value: float


@kernel
def sample_sequences(
    next_offsets: NDArray[np.int32],
    start: int,
    stop: int,
    sequence_length: int,
    recency_exponent: float,
    rng_state: RngState,
    out: Ints,
) -> None:
    """Fill out with rows, in sequences that begin at random state numbers from start to stop."""
    row, remaining = 0, 0
    for index in range(out.size):
        if remaining > 0 and next_offsets[row] > 0:
            row = get_next_row(next_offsets, row)
        else:
            number = stop - 1 - int(draw_uniform(rng_state) ** recency_exponent * (stop - start))
            row, remaining = number % next_offsets.size, sequence_length
        out[index] = row
        remaining -= 1


@fastmath_kernel
def encode_rows(
    states: Floats,
    rows: Ints,
    feature_indices: Ints,
    is_one_hot: Bools,
    centers: Floats,
    scales: Floats,
    indices: Ints,
    values: Floats,
    counts: Ints,
) -> None:
    """Fill the fields of a SparseInputs from those of an InputEncoding."""
    encoding = InputEncoding(feature_indices, is_one_hot, centers, scales)
    for index, row in enumerate(rows):
        state, count = states[row], 0
        for input_index in range(feature_indices.size):
            # An input is 0 if it is one-hot and differs from its center, or neither.
            is_centered = state[np.uint64(feature_indices[input_index])] == centers[input_index]
            if is_centered == is_one_hot[input_index]:
                indices[index, count] = input_index
                values[index, count] = compute_input(state, encoding, input_index)
                count += 1
        counts[index] = count


@jitable
def select_greedy_action(
    outputs: Any,
    action_mask: Bools,
    offsets: Ints,
    branch: int,
    teacher_action: float,
    teacher_margin: float,
) -> float:
    """Return the teacher's action, unless the best action beats it by more than teacher_margin."""
    best_action = find_best_action(outputs, action_mask, offsets, branch)
    if teacher_action == NO_TEACHER_ACTION:
        return best_action
    best_score = compute_score(outputs, offsets, branch, best_action)
    advantage = best_score - compute_score(outputs, offsets, branch, teacher_action)
    return best_action if advantage > teacher_margin else float(teacher_action)


@jitable
def compute_advantage(outputs: Floats, offsets: Ints, branch: int, encoded_action: float) -> float:
    """Return an action's score minus the mean score of its branch."""
    start, stop = offsets[branch, 1], offsets[branch + 1, 1]
    mean_score = 0.0
    if is_continuous(offsets, branch):
        mean_score = _MEAN_SQUARED_POSITION * outputs[start + 1]
    else:
        for index in range(start, stop):
            mean_score += outputs[index] / (stop - start)
    return compute_score(outputs, offsets, branch, encoded_action) - mean_score


@jitable
def _add_advantage_gradient(
    offsets: Ints, branch: int, encoded_action: float, factor: float, out: Floats
) -> None:
    start, stop = offsets[branch, 1], offsets[branch + 1, 1]
    if is_continuous(offsets, branch):
        position = encoded_action / MIDDLE_LEVEL - 1
        out[start] = factor * position
        out[start + 1] = factor * (position**2 - _MEAN_SQUARED_POSITION)
    else:
        for index in range(start, stop):
            out[index] = factor * ((index == start + int(encoded_action)) - 1 / (stop - start))


@kernel
def compute_td_errors(
    rows: Ints,
    action_masks: Bools,
    teacher_actions: Floats,
    encoded_actions: Floats,
    rewards: Floats,
    next_offsets: NDArray[np.int32],
    offsets: Ints,
    outputs: Floats,
    target_outputs: Floats,
    parameter_values: Doubles,
    gradients: Floats,
) -> tuple[float, float, float, float, float]:
    """Fill gradients, of half the squared error in the units of outputs.

    The target is the Q(lambda) return (Peng and Williams 1996). outputs select the greedy action,
    and target_outputs evaluate it. An index in rows has an error if the next index holds its
    successor. Return the means of the target, its square, the squared error, the absolute error
    and the squared Q-value's deviation from value_mean.
    """
    mean, std, advantage_scale, discount, td_lambda, margin = parameter_values[:6]
    min_value, max_value = parameter_values[6:]
    bootstrap = targets = squared_targets = squared_errors = absolute_errors = deviations = 0.0
    count = 0
    for index in range(rows.size - 1, -1, -1):
        row, online, averaged = rows[index], outputs[index], target_outputs[index]
        for output in range(gradients.shape[1]):
            gradients[index, output] = 0
        greedy_advantage = advantage = 0.0
        for branch in range(len(offsets) - 1):
            greedy_action = select_greedy_action(
                online, action_masks[row], offsets, branch, teacher_actions[row, branch], margin
            )
            greedy_advantage += compute_advantage(averaged, offsets, branch, greedy_action)
            advantage += compute_advantage(online, offsets, branch, encoded_actions[row, branch])
        value = mean + std * (averaged[-1] + advantage_scale * greedy_advantage)
        value = min(max(value, min_value), max_value)
        has_successor = next_offsets[row] > 0 and index + 1 < rows.size
        if not (has_successor and rows[index + 1] == get_next_row(next_offsets, row)):
            bootstrap = 0.0 if next_offsets[row] == TERMINAL else value
            continue
        target = rewards[row] + discount * bootstrap
        bootstrap = value + td_lambda * (target - value)
        q_value = mean + std * (online[-1] + advantage_scale * advantage)
        error = q_value - target
        gradients[index, -1] = min(max(error / std, -_MAX_GRADIENT), _MAX_GRADIENT) if std else 0.0
        for branch in range(len(offsets) - 1):
            factor = advantage_scale * gradients[index, -1]
            action = encoded_actions[row, branch]
            _add_advantage_gradient(offsets, branch, action, factor, gradients[index])
        count += 1
        targets, squared_targets = targets + target, squared_targets + target**2
        squared_errors, absolute_errors = squared_errors + error**2, absolute_errors + abs(error)
        deviations += (q_value - mean) ** 2
    count = max(count, 1)
    return (
        targets / count,
        squared_targets / count,
        squared_errors / count,
        absolute_errors / count,
        deviations / count,
    )


def compute_mean_scores(outputs: Doubles, actions: ActionEncoder) -> Doubles:
    """Return, for each row of outputs, the sum over branches of the branch's mean score."""
    weights = [
        [0, _MEAN_SQUARED_POSITION] if is_continuous else np.full(action_count, 1 / action_count)
        for is_continuous, action_count in zip(
            actions.continuous, np.diff(actions.offsets), strict=True
        )
    ]
    mean_scores: Doubles = np.einsum("so,o->s", outputs[:, :-1], np.concatenate(weights))
    return mean_scores
