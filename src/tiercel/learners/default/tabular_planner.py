"""Model-based action values for an environment whose states recur."""

import math
from dataclasses import dataclass

import numpy as np

from tiercel.array_types import Bools, Floats, StateDict
from tiercel.encoding.actions import ActionEncoder
from tiercel.learners.base import Transition
from tiercel.learners.default.transition_table import (
    EXPECTED,
    OPTIMISTIC,
    TERMINAL_STATE,
    BackupParameters,
    add_sample,
    create_table,
    fill_outputs,
    iterate_values,
)
from tiercel.policy.validation import check_action_masks, check_finite, check_range
from tiercel.state_dict import declare_counter, get_counter_state, read_array, set_counter_state

_MAX_STATES = 8192
_MAX_STATE_ACTION_PAIRS, _MAX_FEATURE_VALUES = 2**16, 2**20
# After this many steps, the planner is disabled if over this fraction of them reached a new state.
_MIN_STEPS_TO_DISABLE, _MAX_NEW_STATE_FRACTION = 512, 0.95

_MIN_MEAN_VISITS = 2
_MAX_NOISY_FEATURE_COUNT, _MAX_NOISE_RATIO = 3, 0.2
_NOISE_WINDOW, _TD_ERROR_WINDOW = 10_000, 200  # Of the moving averages, in repeated samples.

_Q_BACKUPS_PER_STEP = 1024
_PRIOR_UPDATE_INTERVAL = 32
_OUTLIER_THRESHOLD = 2.0  # In standard deviations.


@dataclass
class _Counters:
    is_disabled: int = declare_counter("is_disabled")
    step_count: int = declare_counter("step_count")
    # The steps whose state and action had been sampled before. The next three describe those.
    repeat_count: int = declare_counter("repeat_count")
    noise_ratio: float = declare_counter("noise_ratio", 0.0)
    mean_squared_td_error: float = declare_counter("mean_squared_td_error", 0.0)
    outlier_count: int = declare_counter("outlier_count")
    max_abs_reward: float = declare_counter("max_abs_reward", 0.0)
    optimistic_value: float = declare_counter("optimistic_value", 0.0)
    default_value: float = declare_counter("default_value", 0.0)
    cursor: int = declare_counter("cursor")  # Where value iteration resumes.


class TabularPlanner:
    """Keeps a table row for each distinct state. Too many states disable it permanently."""

    def __init__(self, feature_count: int, actions: ActionEncoder, discount: float) -> None:
        self._action_count, self._discount = actions.full_mask.size, float(discount)
        capacity = min(
            _MAX_STATES,
            _MAX_STATE_ACTION_PAIRS // self._action_count,
            _MAX_FEATURE_VALUES // feature_count,
        )
        self._table = create_table(capacity, self._action_count)
        self._states = np.zeros((capacity, feature_count), np.float32)
        self._indices: dict[bytes, int] = {}  # From 1, as row 0 is TERMINAL_STATE.
        self._counters = _Counters(int(len(actions.columns) > 1 or actions.continuous[0]))

    @property
    def is_reliable(self) -> bool:
        """Whether to prefer it to a function approximator, which averages noise over states."""
        return 0 < _MIN_MEAN_VISITS * len(self._indices) <= self._counters.step_count and (
            self._states.shape[1] <= _MAX_NOISY_FEATURE_COUNT or self.noise_ratio < _MAX_NOISE_RATIO
        )

    @property
    def noise_ratio(self) -> float:
        """The fraction of repeated samples whose state and action have a random outcome."""
        return self._counters.noise_ratio

    @property
    def td_error_rms(self) -> float:
        counters = self._counters
        return max(math.sqrt(counters.mean_squared_td_error), 1e-4 * counters.max_abs_reward)

    def update(self, transition: Transition) -> None:
        counters, state_count = self._counters, len(self._indices)
        if counters.is_disabled:
            return
        if state_count + 3 > len(self._states) or (
            counters.step_count >= _MIN_STEPS_TO_DISABLE
            and state_count > _MAX_NEW_STATE_FRACTION * counters.step_count
        ):
            counters.is_disabled = 1
            self.reset()
            return
        state, successor = self._add_state(transition.state, transition.action_mask), TERMINAL_STATE
        if not transition.terminated:
            successor = self._add_state(transition.next_state, transition.next_action_mask)
        action, reward = int(transition.encoded_action[0]), float(transition.reward)
        td_error, std = add_sample(self._table, state, action, reward, successor)
        counters.step_count += 1
        counters.max_abs_reward = max(counters.max_abs_reward, abs(reward))
        if std < math.inf:
            counters.repeat_count += 1
            is_random, window = std > 0 or td_error > 0, min(counters.repeat_count, _NOISE_WINDOW)
            counters.noise_ratio += (is_random - counters.noise_ratio) / window
            rate = 1 / min(counters.repeat_count, _TD_ERROR_WINDOW)
            counters.mean_squared_td_error += rate * (td_error**2 - counters.mean_squared_td_error)
            counters.outlier_count += td_error > _OUTLIER_THRESHOLD * std
        if self.is_reliable:
            self._update_values(state)

    def compute_outputs(self, state: Floats, is_optimistic: bool) -> Floats:
        """Return each action's advantage, then the state's value. Actions tie in a new state."""
        outputs: Floats = self._evaluate(state[None], OPTIMISTIC if is_optimistic else EXPECTED)[0]
        return outputs

    def compute_batch_outputs(self, states: Floats) -> Floats:
        """Return `compute_outputs` for each state, without optimism."""
        return self._evaluate(states, EXPECTED)

    def get_known_states(self) -> tuple[Floats, Bools]:
        """Return every stored state and its latest action mask."""
        rows = slice(1, len(self._indices) + 1)
        return self._states[rows].copy(), self._table.action_masks[rows].copy()

    def pop_outlier_count(self) -> int:
        """Return the number of steps with an outlying TD error since the last call."""
        outlier_count, self._counters.outlier_count = self._counters.outlier_count, 0
        return outlier_count

    def reset(self) -> None:
        """Discard all states. Rows are cleared when they are reused, so that this call is fast."""
        self._indices, self._counters = {}, _Counters(self._counters.is_disabled)

    def get_state(self) -> StateDict:
        rows = slice(1, len(self._indices) + 1)
        arrays = {key: array[rows].copy() for key, array in self._get_arrays().items()}
        return {**arrays, **get_counter_state(self._counters)}

    def set_state(self, state: StateDict) -> None:
        count = min(len(state["states"]), len(self._states) - 1)
        rows = slice(1, count + 1)
        for key, array in self._get_arrays().items():
            array[rows] = read_array(state, key, array.dtype, count, *array.shape[1:])
            check_finite(key, array[rows])
        check_range("successors", self._table.successors[rows], 0, count)
        check_range("probabilities", self._table.probabilities[rows], 0, 1)
        statistics = self._table.reward_statistics[rows]
        check_range("reward_statistics", statistics, [0, -np.inf, 0], np.inf)
        offsets = np.array([0, self._action_count])
        check_action_masks("action_masks", self._table.action_masks[rows], offsets)
        self._indices = {self._states[index].tobytes(): index for index in range(1, count + 1)}
        if len(self._indices) < count:
            raise ValueError(f"states has {len(self._indices)} distinct rows; expected {count}")
        set_counter_state(self._counters, state)
        for key in ("mean_squared_td_error", "max_abs_reward"):
            check_range(key, state[key], 0, np.inf)
        for key in ("is_disabled", "noise_ratio"):
            check_range(key, state[key], 0, 1)

    def _get_arrays(self) -> StateDict:
        return {
            "states": self._states,
            "action_masks": self._table.action_masks,
            "successors": self._table.successors,
            "probabilities": self._table.probabilities,
            "reward_statistics": self._table.reward_statistics,
            "values": self._table.values,
        }

    def _add_state(self, state: Floats, action_mask: Bools) -> int:
        """Return the state's index, initializing a row if the state is new."""
        table, new_index = self._table, len(self._indices) + 1
        index = self._indices.setdefault(state.tobytes(), new_index)
        if index == new_index:
            self._states[index] = state
            table.values[index] = self._counters.default_value, self._counters.optimistic_value
            for array in table.successors, table.probabilities, table.reward_statistics:
                array[index] = 0
        table.action_masks[index] = action_mask
        return index

    def _get_parameters(self) -> BackupParameters:
        counters = self._counters
        return BackupParameters(
            self._discount, counters.optimistic_value, counters.noise_ratio, counters.default_value
        )

    def _evaluate(self, states: Floats, value_kind: int) -> Floats:
        indices = np.array(
            [self._indices.get(state.tobytes(), TERMINAL_STATE) for state in states], np.int64
        )
        out = np.empty((len(states), self._action_count + 1), np.float32)
        parameters = self._get_parameters()
        fill_outputs(self._table, indices, value_kind, parameters, self.td_error_rms, out)
        return out

    def _update_values(self, latest_state: int) -> None:
        counters, state_count = self._counters, len(self._indices)
        if counters.step_count % _PRIOR_UPDATE_INTERVAL == 0 or not counters.optimistic_value:
            values = self._table.values[1 : state_count + 1, EXPECTED]
            bonus = counters.max_abs_reward or 1.0
            counters.optimistic_value = max(float(values.max()), 0) + bonus
            counters.default_value = float(values.mean())
        count = min(state_count, _Q_BACKUPS_PER_STEP // self._action_count + 1)
        parameters = self._get_parameters()
        iterate_values(self._table, state_count, latest_state, counters.cursor, count, parameters)
        counters.cursor = (counters.cursor + count) % state_count


def compile_kernels() -> None:
    """Compile the planner's kernels now, so that none compiles during a step."""
    table, parameters = create_table(2, 2), BackupParameters(0.9, 0.0, 0.0, 0.0)
    add_sample(table, 1, 0, 0.0, TERMINAL_STATE)
    iterate_values(table, 1, 1, 0, 1, parameters)
    out = np.empty((1, 3), np.float32)
    fill_outputs(table, np.ones(1, np.int64), EXPECTED, parameters, 0.0, out)
