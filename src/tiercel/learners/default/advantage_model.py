"""Improves on a teacher in long, noisy episodes, where a promotion test needs too many samples.

For each teacher action, a sparse linear model gives every other action's advantage over it. Each
refit starts from the replay buffer, so old segments are scored by the latest value function.
"""

import copy
import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np
from gymnasium.spaces import Discrete
from numpy.typing import NDArray

from tiercel.array_types import Bools, Doubles, Floats, Ints, RngState, StateDict
from tiercel.encoding.actions import ActionEncoder
from tiercel.encoding.spaces import Column
from tiercel.jit import jitable, kernel
from tiercel.learners.default.advantage_estimation import (
    AdvantageConfig,
    compute_prior_means,
    estimate_advantages,
    find_segments,
    select_segments,
)
from tiercel.learners.default.incremental_task import Computation, IncrementalTask
from tiercel.learners.default.linear_td import compute_td_errors, split_rows
from tiercel.learners.default.replay_buffer import TERMINAL, ReplayArrays, ReplayBuffer
from tiercel.policy.validation import MAX_COUNT, check_finite, check_range
from tiercel.rng import create_rng_state, draw_integer, draw_uniform, hash_to_uniform
from tiercel.state_dict import add_prefix, read_array, select_prefix

__all__ = ["AdvantageConfig", "AdvantageModel", "compile_kernels"]

_MAX_CONDITIONS, _MAX_WEIGHTS = 256, 2**20
_MAX_LEVELS = 6  # A feature with more distinct values is split at _QUANTILES.
_QUANTILES = (0.05, 0.15, 0.5, 0.85, 1)
_MAX_ROWS, _MAX_CELLS = 2**16, 2**22  # For a refit. Cells are rows times conditions.
_MIN_REFIT_INTERVAL, _MAX_REFIT_INTERVAL = 128, 2048
_SEED_COUNT = 2**32
_MEAN_NOISE_STEPS = 50  # A noise sample persists, so that a delayed reward can be observed.


class _Conditions(NamedTuple):
    """Intervals of single features. Condition 0 is always true, and acts as the intercept."""

    feature_indices: Ints  # (condition_count,)
    bounds: Floats  # (condition_count, 2)
    majority_values: Bools  # (mask_size, condition_count). A weight applies at the other value.


class _Parameters(NamedTuple):
    """The first axis is the teacher's action in a mask, and the last an action of its branch."""

    weights: Doubles  # (mask_size, condition_count, max_branch_size)
    exploration_bonuses: Doubles  # (mask_size, max_branch_size)
    noise_scales: Doubles  # (mask_size, max_branch_size); 0 until the first fit.


class AdvantageModel:
    """Construct one with `create` or `from_state`."""

    def __init__(
        self,
        conditions: _Conditions,
        parameters: _Parameters,
        actions: ActionEncoder,
        config: AdvantageConfig,
    ) -> None:
        self._conditions, self._parameters = conditions, parameters
        self._offsets, self._config = actions.offsets, config
        self._scores = np.empty(actions.full_mask.size, np.float32)  # Scratch space.
        self._refit: IncrementalTask[_Parameters] | None = None

    @classmethod
    def create(
        cls,
        features: Sequence[Column],
        actions: ActionEncoder,
        states: Floats,
        teacher_actions: Floats,
        config: AdvantageConfig,
    ) -> Self | None:
        """Derive conditions from the teacher's states. Return None if actions are too many."""
        shape = actions.full_mask.size, int(np.diff(actions.offsets).max())
        capacity = min(_MAX_WEIGHTS // math.prod(shape), _MAX_CONDITIONS)
        if not capacity:
            return None
        intervals = [(0, -np.inf, np.inf)]
        for index, (feature, values) in enumerate(zip(features, states.T, strict=True)):
            if feature.is_discrete and feature.value_count > 2:
                intervals += [(index, value, value) for value in np.unique(values)]
            else:
                levels = np.array([0, 1]) if feature.is_flag else np.unique(values)
                if len(levels) > _MAX_LEVELS:
                    levels = np.unique(np.quantile(values, _QUANTILES, method="lower"))
                intervals += [(index, -np.inf, level) for level in levels[:-1]]
        table = np.array(intervals[:: math.ceil(len(intervals) / capacity)], np.float32)
        indices, bounds = table[:, 0].astype(np.int64), table[:, 1:].copy()
        is_true = np.empty((len(states), len(table)), bool)
        _evaluate_conditions(indices, bounds, np.ascontiguousarray(states), is_true)
        teacher_masks = _encode_one_hot(teacher_actions, actions.offsets)
        # Not `@`: on a busy machine, starting BLAS threads takes longer than all of imitation.
        majority_values = np.einsum("ra,rc->ac", 1.0 * teacher_masks, is_true - 0.5) > 0
        majority_values[:, 0] = False
        conditions = _Conditions(indices, bounds, np.ascontiguousarray(majority_values))
        weights = np.zeros((shape[0], len(table), shape[1]))
        parameters = _Parameters(weights, np.zeros(shape), np.zeros(shape))
        return cls(conditions, parameters, actions, config)

    @classmethod
    def from_state(
        cls, state: StateDict, feature_count: int, actions: ActionEncoder, config: AdvantageConfig
    ) -> Self | None:
        """Restore the result of `get_state`. Return None if state is empty."""
        if not state:
            return None
        indices = read_array(state, "feature_indices", np.int64, None)
        check_range("feature_indices", indices, 0, feature_count - 1)
        if not 0 < len(indices) <= _MAX_CONDITIONS:
            raise ValueError(
                f"feature_indices has length {len(indices)}; expected 1 to {_MAX_CONDITIONS}"
            )
        shape = actions.full_mask.size, len(indices), int(np.diff(actions.offsets).max())
        conditions = _Conditions(
            indices,
            read_array(state, "bounds", np.float32, len(indices), 2),
            read_array(state, "majority_values", bool, *shape[:2]),
        )
        model = cls(conditions, _read_parameters(state, shape), actions, config)
        if refit := select_prefix("refit", state):
            delay = read_array(refit, "delay", np.int64, 1)
            check_range("refit.delay", delay, 1, MAX_COUNT)
            model._refit = IncrementalTask.restore(_read_parameters(refit, shape), delay.item())
        return model

    def get_state(self) -> StateDict:
        state: dict[str, NDArray[Any]] = {
            "feature_indices": self._conditions.feature_indices,
            "bounds": self._conditions.bounds,
            "majority_values": self._conditions.majority_values,
            **_get_parameter_state(self._parameters),
        }
        if self._refit:
            parameters, delay = self._refit.finish()
            refit = {**_get_parameter_state(parameters), "delay": np.array([delay], np.int64)}
            state |= add_prefix("refit", refit)
        return state

    def select_action(
        self,
        state: Floats,
        action_mask: Bools,
        teacher_action: Floats,
        noise_seeds: Ints,
        rng_state: RngState,
    ) -> Floats:
        """Return an encoded action by Thompson sampling.

        noise_seeds, of shape (branch_count,), belongs to one NPC and is updated in place. 0 means
        no seed yet. A branch that selects the teacher's index returns the teacher's exact action.
        """
        action = teacher_action.copy()
        model = self._conditions, self._parameters, self._offsets
        _sample_action(*model, state, action_mask, noise_seeds, rng_state, self._scores, action)
        return action

    def compute_scores(self, states: Floats, teacher_actions: Floats) -> Floats:
        """Return each action's advantage over the teacher's, with shape (row_count, mask_size)."""
        out = np.empty((len(states), self._scores.size), np.float32)
        inputs = np.ascontiguousarray(states), np.ascontiguousarray(teacher_actions)
        _fill_scores(self._conditions, self._parameters.weights, self._offsets, *inputs, out)
        return out

    def update(self, replay_buffer: ReplayBuffer, step_count: int) -> None:
        """Advance the running refit, or start one if it is due. Call once in each step.

        step_count is the number of steps since the teacher or the environment changed.
        """
        if self._refit:
            if parameters := self._refit.advance():
                self._parameters, self._refit = parameters, None
            return
        interval = 2 ** step_count.bit_length() // 16  # About a tenth of step_count.
        interval = min(max(interval, _MIN_REFIT_INTERVAL), _MAX_REFIT_INTERVAL)
        if (step_count % interval == 0 or not self._is_fitted) and len(replay_buffer) > 1:
            self._refit = IncrementalTask(self._fit_parameters(replay_buffer))

    @property
    def _is_fitted(self) -> bool:
        return bool(self._parameters.noise_scales[0, 0])

    def _fit_parameters(self, replay_buffer: ReplayBuffer) -> Computation[_Parameters]:
        config, (feature_indices, bounds, majority_values) = self._config, self._conditions
        max_rows = min(_MAX_ROWS, _MAX_CELLS // len(bounds), replay_buffer.capacity)
        snapshot = _copy_latest_rows(replay_buffer, max_rows)
        arrays, row_count = snapshot.arrays, len(snapshot)
        yield
        order = snapshot.get_sequence_rows(row_count)
        yield
        conditions = np.empty((row_count, len(bounds)), bool)
        action_masks, teacher_masks = np.empty((2, row_count, self._scores.size), bool)
        allowed_counts = np.zeros(self._scores.size)
        for rows in split_rows(row_count, (len(bounds) + self._scores.size) // 2):
            states = arrays.states.take(order[rows], axis=0)
            masks = arrays.action_masks.take(order[rows], axis=0)
            teacher_actions = arrays.teacher_actions.take(order[rows], axis=0)
            _evaluate_conditions(feature_indices, bounds, states, conditions[rows])
            teacher_masks[rows] = _encode_one_hot(teacher_actions, self._offsets)
            action_masks[rows] = masks | teacher_masks[rows]
            allowed_counts += np.einsum("ra->a", action_masks[rows].astype(np.float32))
            yield
        has_action, is_terminal = (offsets := arrays.next_offsets[order]) > 0, offsets == TERMINAL
        sequence = conditions, teacher_masks, arrays.rewards[order], has_action, is_terminal
        td_errors = yield from compute_td_errors(*sequence, config.discount, config.average_rate)

        result = _Parameters(*(array.copy() for array in self._parameters))
        for branch, (start, stop) in enumerate(pairwise(self._offsets.tolist())):
            teacher_indices, action_indices = (
                np.rint(encoded[:, branch].take(order)).astype(np.int64)
                for encoded in (arrays.teacher_actions, arrays.encoded_actions)
            )
            yield
            segments = yield from find_segments(
                teacher_indices, action_indices, td_errors, has_action
            )
            if not len(segments.outcomes):
                continue
            masks, columns = action_masks[:, start:stop], slice(stop - start)
            masked_fractions = 1 - allowed_counts[start:stop] / row_count
            for index in range(start, stop):
                yield
                selected, variance = select_segments(segments, index - start)
                weights, uncertainties = yield from estimate_advantages(
                    selected, conditions, majority_values[index], masks, config
                )
                priors = compute_prior_means(variance, masked_fractions, row_count, config)
                bonuses = uncertainties * priors
                # A positive prior affects only exploration, so that it cannot produce a rule.
                weights[0] += bonuses.clip(max=0)
                if row_count == max_rows and self._is_fitted:
                    # Inferior actions are seldom retried, so their samples leave the buffer.
                    previous, bonuses = result.weights[index, :, columns], 0 * bonuses
                    rates = config.update_rate * (1 - uncertainties)
                    weights = previous + rates * (weights - previous)
                result.weights[index, :, columns] = weights
                result.exploration_bonuses[index, columns] = bonuses.clip(0)
                stds = config.prior_std * np.sqrt(uncertainties)
                result.noise_scales[index, columns] = config.noise_scale * stds
        return result


def compile_kernels() -> None:
    """Compile the model's kernels now, so that none compiles during a step."""
    actions, states = ActionEncoder(Discrete(2)), np.zeros((1, 1), np.float32)
    features = [Column("feature", 0, 1, is_discrete=False)]
    model = AdvantageModel.create(features, actions, states, states, AdvantageConfig())
    assert model
    replay_buffer, seeds = ReplayBuffer(2, 1, actions), np.zeros(1, np.int64)
    replay_buffer.stop = 2
    model.update(replay_buffer, 0)
    model.get_state()  # Runs the refit to its end.
    model.compute_scores(states, states)
    model.select_action(states[0], actions.full_mask, states[0], seeds, create_rng_state(0))


def _get_parameter_state(parameters: _Parameters) -> StateDict:
    return {
        "weights": parameters.weights,
        "exploration_bonuses": parameters.exploration_bonuses,
        "noise_scales": parameters.noise_scales,
    }


def _read_parameters(state: StateDict, shape: tuple[int, int, int]) -> _Parameters:
    parameters = _Parameters(
        read_array(state, "weights", np.float64, *shape),
        read_array(state, "exploration_bonuses", np.float64, shape[0], shape[2]),
        read_array(state, "noise_scales", np.float64, shape[0], shape[2]),
    )
    for key, array in _get_parameter_state(parameters).items():
        check_finite(key, array)
    return parameters


def _copy_latest_rows(replay_buffer: ReplayBuffer, max_count: int) -> ReplayBuffer:
    """Return a full buffer with the latest rows, using two contiguous copies for each array."""
    count, snapshot = min(len(replay_buffer), max_count), copy.copy(replay_buffer)
    start = (replay_buffer.stop - count) % replay_buffer.capacity
    parts = slice(start, start + count), slice(max(start + count - replay_buffer.capacity, 0))
    snapshot.arrays = ReplayArrays._make(
        np.concatenate([array[part] for part in parts]) for array in replay_buffer.arrays
    )
    snapshot.start, snapshot.stop, snapshot.capacity = 0, count, count
    return snapshot


def _encode_one_hot(encoded_actions: Floats, offsets: Ints) -> Bools:
    """Return a mask for each row. A branch with NO_TEACHER_ACTION is all false."""
    masks = np.zeros((len(encoded_actions), offsets[-1]), bool)
    indices = np.rint(encoded_actions).astype(np.int64)
    masks[np.arange(len(masks))[:, None], indices.clip(0) + offsets[:-1]] = indices >= 0
    return masks


@kernel
def _evaluate_conditions(feature_indices: Ints, bounds: Floats, states: Floats, out: Bools) -> None:
    for row in range(len(states)):
        for index in range(feature_indices.size):
            value = states[row, feature_indices[index]]
            out[row, index] = (bounds[index, 0] <= value) & (value <= bounds[index, 1])


@kernel
def _fill_scores(
    conditions: _Conditions,
    weights: Doubles,
    offsets: Ints,
    states: Floats,
    teacher_actions: Floats,
    out: Floats,
) -> None:
    for row in range(len(states)):
        for branch in range(offsets.size - 1):
            start, stop = offsets[branch], offsets[branch + 1]
            teacher = _get_mask_index(teacher_actions[row, branch], start, stop)
            _sum_weights(conditions, weights, states[row], teacher, out[row, start:stop])
            out[row, teacher] = 0


@kernel
def _sample_action(
    conditions: _Conditions,
    parameters: _Parameters,
    offsets: Ints,
    state: Floats,
    action_mask: Bools,
    noise_seeds: Ints,
    rng_state: RngState,
    scores: Floats,
    action: Floats,
) -> None:
    """Overwrite each branch of the teacher's action in which a sampled advantage is positive."""
    for branch in range(action.size):
        start, stop = offsets[branch], offsets[branch + 1]
        if not noise_seeds[branch] or draw_uniform(rng_state) * _MEAN_NOISE_STEPS < 1:
            noise_seeds[branch] = 1 + draw_integer(rng_state, _SEED_COUNT)
        teacher, max_score = _get_mask_index(action[branch], start, stop), 0.0
        _sum_weights(conditions, parameters.weights, state, teacher, scores[start:stop])
        for index in range(start, stop):
            uniform = hash_to_uniform(np.uint64(index * _SEED_COUNT + noise_seeds[branch]))
            logistic_noise, cell = math.log(uniform / (1 - uniform)), (teacher, index - start)
            score = scores[index] + parameters.exploration_bonuses[cell]
            score += logistic_noise * parameters.noise_scales[cell]
            if score > max_score and action_mask[index] and index != teacher:
                action[branch], max_score = index - start, score


@jitable
def _get_mask_index(encoded_action: float, start: int, stop: int) -> int:
    return min(start + max(int(np.rint(encoded_action)), 0), stop - 1)


@jitable
def _sum_weights(
    conditions: _Conditions, weights: Doubles, state: Floats, teacher: int, out: Floats
) -> None:
    """Fill out with the advantages of one branch's actions. teacher is an index in a mask."""
    out[:] = 0
    for index in range(conditions.feature_indices.size):
        value = state[conditions.feature_indices[index]]
        is_true = conditions.bounds[index, 0] <= value <= conditions.bounds[index, 1]
        if is_true != conditions.majority_values[teacher, index]:
            for action in range(out.size):
                out[action] += weights[teacher, index, action]
