"""Which record of a .demo file holds the action that followed an observation.

ML-Agents writes a record before it decides (`SendInfoToBrain` in Agent.cs), so a record holds the
action of the previous decision. Some old-format files were converted afterwards and hold each
observation's own action; no header field identifies them.

Held-out agreement is not evidence: an offset raises it, because an observation reveals the action
that produced it.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tiercel.array_types import Bools, Doubles, Floats

# Limits on the size of the regression in _compute_likelihood_ratios.
_MAX_TRANSITIONS = 5000
_MAX_REGRESSION_COLUMNS = 256
_MAX_ONE_HOT_COLUMNS = 16  # Per discrete branch.

_MIN_DEGREES_OF_FREEDOM = 10
_MIN_LIKELIHOOD_RATIO = 20.0  # Above chance for the maximum over _MAX_REGRESSION_COLUMNS features.
_MIN_DOMINANCE = 3.0  # The factor by which one pairing's statistic must exceed the other's.
_TOLERANCE = 1e-6  # For singular values and residual variances of standardized float32 data.

_MIN_ZERO_START_COUNT = 3
_MAX_REPEAT_PROBABILITY = 0.001


@dataclass(frozen=True)
class DemoRecords:
    """The records of a .demo file, grouped by episode and in time order within each.

    Attributes:
        observations: Shape (record_count, feature_count). Zero where `dones` is set.
        actions: Continuous values, then discrete branches. Zero where `has_action` is not set.
        rewards: The reward accumulated since the agent's previous record.
        has_successor: Whether the next record belongs to the same episode.
        continuous_count: The number of continuous columns in `actions`.
    """

    observations: Floats
    actions: Floats
    has_action: Bools
    rewards: Floats
    dones: Bools
    has_successor: Bools
    continuous_count: int


class InferredPairing(NamedTuple):
    pairing: Literal["next", "same"]
    reason: str


def infer_pairing(records: DemoRecords) -> InferredPairing:
    """Return the pairing of an old-format file, from the first conclusive test."""
    is_action_missing = ~records.has_action
    if is_action_missing.any() and not records.has_successor[is_action_missing].any():
        return InferredPairing(
            "same", "a final record has no action, as in files whose actions were realigned"
        )
    same_ratio, next_ratio = _compute_likelihood_ratios(records)
    if same_ratio > max(_MIN_LIKELIHOOD_RATIO, _MIN_DOMINANCE * next_ratio):
        return InferredPairing("same", "that action explains the change to the next observation")
    if next_ratio > max(_MIN_LIKELIHOOD_RATIO, _MIN_DOMINANCE * same_ratio):
        return InferredPairing("next", "that action explains the change to the next observation")
    # Tested last, because a player's reaction time also gives zero actions at an episode's start.
    is_start = np.r_[True, ~records.has_successor[:-1]]
    is_zero = ~records.actions.any(axis=1)
    zero_start_count = int(is_zero[is_start].sum())
    if (
        zero_start_count >= _MIN_ZERO_START_COUNT
        and records.has_successor.any()
        and is_zero[is_start].mean() > max(0.5, 2 * is_zero[~is_start].mean())
    ):
        return InferredPairing(
            "next", f"{zero_start_count} of {is_start.sum()} episodes begin with an all-zero action"
        )
    return InferredPairing(
        "next", "the evidence in the file is inconclusive and ML-Agents records in that order"
    )


def has_stale_terminal_actions(records: DemoRecords) -> bool:
    """Return whether the done records repeat the preceding record's action, beyond chance.

    ML-Agents releases 1 to 6 do not update the stored action before they write a done record, so
    the last action of each episode is absent from the file.
    """
    is_repeat = (records.actions[1:] == records.actions[:-1]).all(axis=1)
    is_terminal = records.has_successor[:-1] & records.dones[1:]
    is_interior = records.has_successor[:-1] & ~records.dones[1:]
    repeat_probability = (is_repeat[is_interior].sum() + 1) / (is_interior.sum() + 2)
    return bool(
        is_repeat[is_terminal].all()
        and repeat_probability ** is_terminal.sum() < _MAX_REPEAT_PROBABILITY
    )


def _compute_likelihood_ratios(records: DemoRecords) -> tuple[float, float]:
    """Return how well the actions of records t and t + 1 each explain the change from t to t + 1.

    Each feature's change is regressed on observation t and both actions. An action's statistic is
    the likelihood ratio against the regression without it, for the feature where that is largest.
    """
    is_usable = records.has_action & ~records.dones
    indices = np.flatnonzero(records.has_successor[:-1] & is_usable[:-1] & is_usable[1:])
    indices = indices[:_MAX_TRANSITIONS]
    if len(indices) < _MIN_DEGREES_OF_FREEDOM:
        return 0.0, 0.0
    observations = records.observations[indices].astype(np.float64)
    changes = _standardize_columns(records.observations[indices + 1] - observations)
    controls = _standardize_columns(observations)
    same_actions, next_actions = (
        _encode_actions(records.actions[indices + offset], records.continuous_count)
        for offset in (0, 1)
    )
    full_variances, degrees_of_freedom = _fit_regression(
        changes, controls, same_actions, next_actions
    )
    if degrees_of_freedom < _MIN_DEGREES_OF_FREEDOM:
        return 0.0, 0.0

    def compute_ratio(other_actions: Doubles) -> float:
        variances, _ = _fit_regression(changes, controls, other_actions)
        return float(degrees_of_freedom * np.log(variances / full_variances).max(initial=0))

    return compute_ratio(next_actions), compute_ratio(same_actions)


def _fit_regression(targets: Doubles, *predictor_blocks: Doubles) -> tuple[Doubles, int]:
    """Return each target's residual variance, and the residual degrees of freedom."""
    predictors = np.hstack([np.ones((len(targets), 1)), *predictor_blocks])
    basis, singular_values, _ = np.linalg.svd(predictors, full_matrices=False)
    basis = basis[:, singular_values > _TOLERANCE * singular_values[0]]
    residuals = targets - basis @ (basis.T @ targets)
    degrees_of_freedom = len(targets) - basis.shape[1]
    return (residuals**2).sum(axis=0) / max(degrees_of_freedom, 1) + _TOLERANCE, degrees_of_freedom


def _encode_actions(actions: Floats, continuous_count: int) -> Doubles:
    """Return standardized predictors, one-hot in each discrete branch's most frequent values."""
    blocks: list[NDArray[np.generic]] = [actions[:, :continuous_count]]
    for branch in actions[:, continuous_count:].T:
        values, counts = np.unique(branch, return_counts=True)
        blocks.append(branch[:, None] == values[np.argsort(-counts)[:_MAX_ONE_HOT_COLUMNS]])
    return _standardize_columns(np.hstack(blocks).astype(np.float64))


def _standardize_columns(values: Doubles) -> Doubles:
    """Return an evenly spaced subset of the non-constant columns, with mean 0 and variance 1."""
    indices = np.flatnonzero(np.ptp(values, axis=0) > 0)
    stride = len(indices) // (_MAX_REGRESSION_COLUMNS + 1) + 1
    columns = values[:, indices[::stride]]
    standardized: Doubles = (columns - columns.mean(axis=0)) / columns.std(axis=0)
    return standardized
