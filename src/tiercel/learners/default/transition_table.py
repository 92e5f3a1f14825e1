"""An empirical model of a tabular environment, and value iteration on it."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tiercel.array_types import Bools, Doubles, Floats, Ints
from tiercel.jit import jitable, kernel

TERMINAL_STATE = 0  # The index of the state after termination. Its value is 0.
MAX_SUCCESSORS = 12  # For each state and action. A further one replaces the least probable.

COUNT, MEAN, VARIANCE = range(3)  # The last axis of reward_statistics.
EXPECTED, OPTIMISTIC = range(2)  # The last axis of values.

_UNTRIED_MARGIN = 1e-3  # In units of td_error_rms. It is below any teacher margin.
_MAX_COUNT = 2000  # Beyond it, the statistics are moving averages, which track a slow drift.


class TransitionTable(NamedTuple):
    action_masks: Bools  # (state_count, action_count), as last observed
    successors: NDArray[np.int16]  # (state_count, action_count, MAX_SUCCESSORS)
    probabilities: Floats  # Shaped like successors; 0 in unused slots, which come last.
    reward_statistics: Doubles  # (state_count, action_count, 3)
    values: Doubles  # (state_count, 2)


class BackupParameters(NamedTuple):
    discount: float
    optimistic_value: float  # The optimistic Q-value of an untried action.
    prior_count: float  # The weight of optimistic_value, in samples, for a tried action.
    default_value: float  # The expected value of a state in which no action was tried.


def create_table(state_count: int, action_count: int) -> TransitionTable:
    return TransitionTable(
        action_masks=np.zeros((state_count, action_count), bool),
        successors=np.zeros((state_count, action_count, MAX_SUCCESSORS), np.int16),
        probabilities=np.zeros((state_count, action_count, MAX_SUCCESSORS), np.float32),
        reward_statistics=np.zeros((state_count, action_count, 3)),
        values=np.zeros((state_count, 2)),
    )


@kernel
def add_sample(
    table: TransitionTable, state: int, action: int, reward: float, successor: int
) -> tuple[float, float]:
    """Record a transition. Return its absolute TD error and the std of the earlier samples.

    For the first sample of a state and action, return 0 and inf.
    """
    successors, probabilities = table.successors[state, action], table.probabilities[state, action]
    statistics, values = table.reward_statistics[state, action], table.values[:, EXPECTED]
    # Values are relative to successor's, so that a deterministic transition has an error of 0.
    value_error = mean_square = 0.0
    matched_slot = -1
    for slot in range(MAX_SUCCESSORS):
        difference = values[successor] - values[successors[slot]]
        value_error += probabilities[slot] * difference
        mean_square += probabilities[slot] * difference**2
        if probabilities[slot] and successors[slot] == successor:
            matched_slot = slot
    reward_error = reward - statistics[MEAN]
    std = math.sqrt(max(mean_square - value_error**2, 0) + statistics[VARIANCE])

    statistics[COUNT] = min(statistics[COUNT] + 1, _MAX_COUNT)
    weight = 1 / statistics[COUNT]
    statistics[MEAN] += weight * reward_error
    statistics[VARIANCE] = (1 - weight) * (statistics[VARIANCE] + weight * reward_error**2)
    if matched_slot < 0:
        matched_slot = 0
        for slot in range(MAX_SUCCESSORS):
            if probabilities[slot] < probabilities[matched_slot]:
                matched_slot = slot
        successors[matched_slot] = successor
    for slot in range(MAX_SUCCESSORS):
        probabilities[slot] += weight * ((slot == matched_slot) - probabilities[slot])
    return (abs(value_error + reward_error), std) if statistics[COUNT] > 1 else (0.0, math.inf)


@kernel
def iterate_values(
    table: TransitionTable,
    state_count: int,
    latest_state: int,
    cursor: int,
    backup_count: int,
    parameters: BackupParameters,
) -> None:
    """Back up latest_state, then backup_count of the states 1 to state_count, from cursor + 1."""
    _back_up_state(table, latest_state, parameters)
    for index in range(cursor, cursor + backup_count):
        _back_up_state(table, 1 + index % state_count, parameters)


@kernel
def fill_outputs(
    table: TransitionTable,
    states: Ints,
    value_kind: int,
    parameters: BackupParameters,
    td_error_rms: float,
    out: Floats,
) -> None:
    """Fill each row of out with a state's advantages, then its value.

    value_kind is EXPECTED or OPTIMISTIC. An action without a Q-value ranks just below the worst.
    """
    for row, state in enumerate(states):
        value = out[row, -1] = table.values[state, value_kind]
        minimum = math.inf
        for action in range(out.shape[1] - 1):
            q_value = _compute_q_values(table, state, action, parameters)[value_kind]
            out[row, action] = q_value - value
            if out[row, action] > -math.inf:
                minimum = min(minimum, out[row, action])
        fallback = minimum - _UNTRIED_MARGIN * td_error_rms if minimum < math.inf else 0.0
        for action in range(out.shape[1] - 1):
            if out[row, action] == -math.inf:
                out[row, action] = fallback


@jitable
def _compute_q_values(
    table: TransitionTable, state: int, action: int, parameters: BackupParameters
) -> tuple[float, float]:
    """Return the expected Q-value, which is -inf for an untried action, and the optimistic one."""
    discount, optimistic_value, prior_count, _ = parameters
    count = table.reward_statistics[state, action, COUNT]
    if not count:
        return -math.inf, optimistic_value
    expected = optimistic = table.reward_statistics[state, action, MEAN]
    for slot in range(MAX_SUCCESSORS):
        weight = discount * table.probabilities[state, action, slot]
        if not weight:
            break
        successor = table.successors[state, action, slot]
        expected += weight * table.values[successor, EXPECTED]
        optimistic += weight * table.values[successor, OPTIMISTIC]
    bonus = (optimistic_value - optimistic) * prior_count / (count + prior_count)
    return expected, optimistic + bonus


@jitable
def _back_up_state(table: TransitionTable, state: int, parameters: BackupParameters) -> None:
    _, optimistic_value, _, default_value = parameters
    expected = optimistic = -math.inf
    for action in range(table.action_masks.shape[1]):
        if table.action_masks[state, action]:
            q_values = _compute_q_values(table, state, action, parameters)
            expected = max(expected, q_values[EXPECTED])
            optimistic = max(optimistic, q_values[OPTIMISTIC])
    table.values[state, EXPECTED] = expected if expected > -math.inf else default_value
    table.values[state, OPTIMISTIC] = optimistic if optimistic > -math.inf else optimistic_value
