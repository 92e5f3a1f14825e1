"""Estimates each action's advantage over the teacher's from the TD errors of segments.

A segment is a run of steps in which one branch's teacher action and selected action are constant.
Its outcome is the sum of its TD errors. Advantages are in units of the RMS outcome.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tiercel.array_types import Bools, Doubles, Ints
from tiercel.learners.default.incremental_task import Computation
from tiercel.learners.default.linear_td import split_rows

_MAX_SEGMENT_LENGTH = 48
_VARIANCE_PRIOR_COUNT = 16  # Shrinks a teacher action's outcome variance towards the pooled one.
_BASELINE_PRIOR_COUNT = 10  # Shrinks the mean outcome of the teacher's action towards 0.
_VALUE_ERROR_VARIANCE = 140  # Divided by row_count, the variance due to the value function's error.
_MAX_CONDITIONAL_TERMS = 4
_MIN_SAMPLE_COUNT = 10  # At this count, a condition's test statistic is halved.
_SIGNIFICANCE_MARGIN = 8.0  # In squared standard errors, above the maximum expected from noise.


@dataclass(frozen=True)
class AdvantageConfig:
    """The hyperparameters of `AdvantageModel`. Those after prior_std are in multiples of it."""

    discount: float = 0.997  # The discount factor of the linear value function.
    average_rate: float = 0.03  # The rate of the moving averages among its inputs.
    teacher_margin: float = 0.04  # Subtracted from every advantage.
    update_rate: float = 0.05  # The weight of a new fit, once old rows are being dropped.
    prior_std: float = 0.35  # The prior standard deviation of an advantage.
    uncertainty_penalty: float = 0.2  # The posterior standard deviations subtracted from one.
    noise_scale: float = 0.18  # The scale of the sampling noise for an untried action.
    untried_penalty: float = 0.45  # The loss expected of an untried action.
    low_variance_bonus: float = 1.2  # Its bonus for each e-fold decrease in outcome variance.
    rarity_bonus: float = 2.4  # Its bonus for the fraction of states in which it is masked.
    max_bonus: float = 1.8  # The initial upper bound on its exploration bonus.
    bonus_decay_steps: float = 20_000.0  # The row count at which that bound has halved.


class Segments(NamedTuple):
    first_rows: Ints
    teacher_indices: Ints
    action_indices: Ints
    outcomes: Doubles
    lengths: Ints

    def select_subset(self, indices: Ints | slice) -> Segments:
        return Segments._make(array[indices] for array in self)


def find_segments(
    teacher_indices: Ints, action_indices: Ints, td_errors: Doubles, has_action: Bools
) -> Computation[Segments]:
    """Split one branch's rows into segments. A negative teacher index excludes a row."""
    is_valid, is_first = has_action & (teacher_indices >= 0), np.zeros(len(td_errors), bool)
    for column in teacher_indices, action_indices, is_valid:
        is_first[1:] |= column[1:] != column[:-1]
    is_first[::_MAX_SEGMENT_LENGTH] = True
    rows = np.flatnonzero(is_first)
    outcomes, lengths = np.add.reduceat(td_errors, rows), np.diff(rows, append=len(td_errors))
    yield
    kept = np.flatnonzero(is_valid[rows])
    rows = rows[kept]
    return Segments(
        rows, teacher_indices[rows], action_indices[rows], outcomes[kept], lengths[kept]
    )


def select_segments(segments: Segments, teacher_index: int) -> tuple[Segments, float]:
    """Return one teacher action's segments, with normalized outcomes, and their relative variance.

    That is the outcome variance per step, divided by that of all segments.
    """
    indices = np.flatnonzero(segments.teacher_indices == teacher_index)
    selected, prior = segments.select_subset(indices), _VARIANCE_PRIOR_COUNT
    pooled, total = (np.sum(part.outcomes**2 + 1e-12) for part in (segments, selected))
    rms = math.sqrt((total + prior * pooled / len(segments.outcomes)) / (len(indices) + prior))
    variance = (total / pooled * segments.lengths.sum() + prior) / (selected.lengths.sum() + prior)
    return selected._replace(outcomes=selected.outcomes / rms), float(variance)


def estimate_advantages(
    segments: Segments,
    conditions: Bools,
    majority_values: Bools,
    action_masks: Bools,
    config: AdvantageConfig,
) -> Computation[tuple[Doubles, Doubles]]:
    """Return shrunken weights, (condition_count, action_count), and each action's uncertainty.

    segments have one teacher action. conditions and action_masks have one row for each state.
    A weight applies where its condition differs from majority_values, as condition 0 always does.
    The uncertainty is the ratio of the posterior variance to the prior variance.
    """
    shape = conditions.shape[1], action_masks.shape[1]
    counts, baseline_counts = np.full(shape, 1e-9), np.full(shape, float(_BASELINE_PRIOR_COUNT))
    outcome_sums, baseline_sums, chunks = np.zeros(shape), np.zeros(shape), []
    for chunk in split_rows(len(segments.outcomes), sum(shape)):
        rows, teacher_indices, action_indices, outcomes, _ = segments.select_subset(chunk)
        is_active = conditions.take(rows, axis=0) != majority_values
        is_selected = action_indices[:, None] == np.arange(shape[1])
        # An action's baseline is the segments that allowed it and followed the teacher.
        is_baseline = action_masks[rows] & (action_indices == teacher_indices)[:, None]
        inputs = is_active.T.astype(np.float64)
        counts += inputs @ is_selected
        outcome_sums += inputs @ (is_selected * outcomes[:, None])
        baseline_counts += inputs @ is_baseline
        baseline_sums += inputs @ (is_baseline * outcomes[:, None])
        chunks.append((is_active, is_selected))
        yield
    variances = 1 / counts + 1 / baseline_counts + _VALUE_ERROR_VARIANCE / len(conditions)

    # Forward selection: add each action's most significant condition, while there is one.
    weights, residual_sums = np.zeros(shape), outcome_sums
    complements = 1.1 - counts / counts[0]  # A contrast needs samples on both sides.
    for term_count in range(_MAX_CONDITIONAL_TERMS + 1):
        gains = residual_sums / counts - baseline_sums / baseline_counts
        weights[0] += gains[0]
        gains -= gains[0]
        statistics = gains**2 / (variances * complements) * counts / (counts + _MIN_SAMPLE_COUNT)
        best = statistics.argmax(axis=0), np.arange(shape[1])
        is_significant = statistics[best] > 2 * math.log(shape[0]) + _SIGNIFICANCE_MARGIN
        if term_count == _MAX_CONDITIONAL_TERMS or not is_significant.any():
            break
        weights[best] += is_significant * gains[best] / complements[best]
        residual_sums = outcome_sums.copy()
        for is_active, is_selected in chunks:
            inputs = is_active.astype(np.float64)
            residual_sums -= inputs.T @ (is_selected * (inputs @ weights))
            yield

    uncertainties = variances[0] / (variances[0] + config.prior_std**2)
    weights *= 1 - uncertainties
    penalties = config.uncertainty_penalty * config.prior_std * np.sqrt(uncertainties)
    weights[0] -= config.teacher_margin + penalties
    return weights, uncertainties


def compute_prior_means(
    relative_variance: float, masked_fractions: Doubles, row_count: int, config: AdvantageConfig
) -> Doubles:
    """Return the advantage expected of each untried action.

    It favors cheap exploration, where outcomes vary little, and actions that are seldom allowed.
    """
    bonuses = config.rarity_bonus * (masked_fractions - masked_fractions.mean())
    bonuses -= config.low_variance_bonus * math.log(relative_variance) + config.untried_penalty
    max_bonus = config.max_bonus / (1 + row_count / config.bonus_decay_steps)
    return np.asarray(config.prior_std * bonuses.clip(max=max_bonus))
