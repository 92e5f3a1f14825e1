"""FALCON and TD-FALCON (Feng and Tan 2016, section 6). docs/papers.md lists the deviations.

An input x has three channels: the complement-coded state, the one-hot action and (Q, 1 - Q).
"""

import numpy as np

from tiercel.array_types import Bools, Doubles, Floats, Ints, RngState, StateDict
from tiercel.art import kernels
from tiercel.art.code_store import CodeStore
from tiercel.art.kernels import NO_CODE, RHO, CategoryField
from tiercel.encoding.actions import ActionEncoder
from tiercel.encoding.normalization import normalize_state
from tiercel.encoding.vectors import VectorEncoder
from tiercel.jit import jitable, kernel
from tiercel.learners.base import Transition
from tiercel.learners.discrete_learner import (
    DISCOUNT,
    NO_ACTION,
    TD_LEARNING_RATE,
    DiscreteLearner,
)
from tiercel.policy.box_rule import BoxRule
from tiercel.policy.validation import MAX_COUNT, check_range
from tiercel.state_dict import read_array

_STATE, _ACTION, _REWARD = range(3)  # Channel indices.
_ALPHA = 0.1
_Q_LEARNING_RATE = 0.3  # The reward channel's beta, which `_update_q_value` applies.
_DEFAULT_Q_VALUE = 0.5  # Where no code matches.
_IMITATION_BATCH_SIZE = 4096

# A reward is mapped to _REWARD_OFFSET + _REWARD_SCALE * reward / mean(|reward|), clipped to [0, 1].
# An offset of 0.5 would drive every Q-value to 1.
_REWARD_OFFSET, _REWARD_SCALE = 0.03, 0.1

# Rows are beta, gamma and rho; columns are the three channels (section 7.3.1).
_IMITATION_PARAMETERS = np.array([[1, 1, 0], [1, 0, 0], [1, 1, 0]], np.float64)

# Modes of code access, each with its own parameters. _FALLBACK is _ACT at vigilance 0.
_LEARN, _ACT, _FALLBACK = range(3)


class TdFalcon(DiscreteLearner):
    """One fusion ART network that learns from demonstrations, from rewards, or from both.

    Args:
        vigilance: The state channel's vigilance in reinforcement learning. Higher values create
            more, narrower codes. None uses the imitation parameters, as the IL and OIL bots do.
        reward_vigilance: The minimum Q-value of a code that selects an action during training.
        imitated_value: The Q-value of a code after it has learned a demonstration.
    """

    decision_procedure = "The rule that best combines a close match with a high value acts."

    def __init__(
        self,
        features: VectorEncoder,
        actions: ActionEncoder,
        rng_state: RngState,
        *,
        vigilance: float | None,
        reward_vigilance: float = 0.3,
        imitated_value: float = 0.75,
    ) -> None:
        super().__init__(features, actions, rng_state)
        for name, value in (
            ("vigilance", vigilance or 0),
            ("reward_vigilance", reward_vigilance),
            ("imitated_value", imitated_value),
        ):
            if not 0 <= value <= 1:
                raise ValueError(f"{name} is {value}; expected 0 to 1.")
        if imitated_value < reward_vigilance:
            raise ValueError(
                f"imitated_value ({imitated_value}) is below reward_vigilance "
                f"({reward_vigilance}), so no imitated code could be selected (the paper's lemma). "
                "Raise imitated_value or lower reward_vigilance."
            )
        self._imitated_value = imitated_value
        parameters = _IMITATION_PARAMETERS
        if vigilance is not None:
            parameters = np.array(
                [[0.5, 0.5, 0], [0.3, 0.3, 0.4], [vigilance, 1, reward_vigilance]]
            )
        self._mode_parameters = np.stack([parameters] * 3)
        self._mode_parameters[_LEARN, RHO, _REWARD] = 0
        self._mode_parameters[_ACT, RHO, _ACTION] = 0
        self._mode_parameters[_FALLBACK, RHO] = 0
        channel_sizes = [2 * self._normalizer.input_size, self._action_count, 2]
        self._codes = CodeStore(channel_sizes, [_ALPHA] * 3)
        self._input_buffer = np.zeros(self._codes.input_size, np.float32)
        self._mean_absolute_reward = 0.0

    def __len__(self) -> int:
        return self._codes.code_count

    def imitate(self, states: Floats, encoded_actions: Floats, weights: Floats) -> None:
        q_value, table = self._imitated_value, self._normalizer.table
        for start in range(0, len(states), _IMITATION_BATCH_SIZE):
            batch = slice(start, start + _IMITATION_BATCH_SIZE)
            rows = np.empty((len(states[batch]), self._codes.input_size), np.float32)
            _encode_demonstrations(states[batch], encoded_actions[batch], q_value, table, rows)
            winners = self._codes.fit_rows(rows, _IMITATION_PARAMETERS)
            _set_q_values(self._codes.field, winners, q_value)

    def update(self, transition: Transition) -> None:
        reward = transition.reward
        self._step_count += 1
        self._mean_absolute_reward += (abs(reward) - self._mean_absolute_reward) / self._step_count
        scaled_reward = _REWARD_OFFSET + _REWARD_SCALE * reward / (self._mean_absolute_reward or 1)
        self._codes.ensure_capacity()
        self._codes.code_count = _apply_td_update(
            transition.state,
            int(transition.encoded_action.item()),
            min(max(scaled_reward, 0.0), 1.0),
            transition.next_state,
            transition.terminated,
            transition.next_action_mask,
            *self._get_arguments(),
        )

    def get_rules(self) -> list[BoxRule]:
        states, actions, rewards = map(self._codes.get_channel_weights, (_STATE, _ACTION, _REWARD))
        size, support = self._normalizer.input_size, self._codes.get_support()
        return [
            BoxRule(
                *self._normalizer.denormalize_box(states[code, :size], 1 - states[code, size:]),
                branch=0,
                encoded_action=int(actions[code].argmax()),
                value=float(rewards[code, 0]),
                support=int(support[code]),
            )
            for code in self._sort_codes_by_support()
        ]

    def find_deciding_rules(self, state: Floats, action_mask: Bools) -> list[int]:
        code, _ = _select_code(state, action_mask, True, *self._get_arguments())
        return [] if code == NO_CODE else [self._sort_codes_by_support().index(code)]

    def get_state(self) -> StateDict:
        return {
            **super().get_state(),
            "weights": self._codes.get_weights(),
            "support": self._codes.get_support(),
            "mean_absolute_reward": np.array([self._mean_absolute_reward]),
        }

    def set_state(self, state: StateDict) -> None:
        support = read_array(state, "support", np.int64, None)
        weights = read_array(state, "weights", np.float32, self._codes.input_size, support.size)
        mean_absolute_reward = read_array(state, "mean_absolute_reward", np.float64, 1)
        check_range("support", support, 0, MAX_COUNT)
        check_range("weights", weights, 0, 1)
        check_range("mean_absolute_reward", mean_absolute_reward, 0, np.finfo(np.float64).max)
        start, stop = self._codes.field.offsets[_ACTION : _ACTION + 2]
        action_counts = np.count_nonzero(weights[start:stop], axis=0)
        if (invalid_codes := np.flatnonzero(action_counts != 1)).size:
            code = invalid_codes[0]
            raise ValueError(
                f"weights has {action_counts[code]} actions in code {code}; expected 1"
            )
        super().set_state(state)
        self._codes.set_codes(weights, support)
        self._mean_absolute_reward = mean_absolute_reward.item()

    def _select_greedy_action(self, state: Floats, action_mask: Bools, explore: bool) -> int:
        return _select_code(state, action_mask, not explore, *self._get_arguments())[1]

    def _get_arguments(self) -> tuple[Doubles, Floats, CategoryField, int, Doubles]:
        """Return the last five arguments of `_select_code` and `_apply_td_update`."""
        codes, table = self._codes, self._normalizer.table
        return table, self._input_buffer, codes.field, codes.code_count, self._mode_parameters

    def _sort_codes_by_support(self) -> list[int]:
        """Return the code indices in the order of `get_rules`."""
        codes: list[int] = np.argsort(-self._codes.get_support(), kind="stable").tolist()
        return codes


@jitable
def _encode_action_and_value(x: Floats, state_size: int, action_index: int, q_value: float) -> None:
    """Fill the action and reward channels of x. state_size is the size of its state channel."""
    for row in range(state_size, x.size - 2):
        x[row] = 0
    x[state_size + action_index] = 1
    x[-2], x[-1] = q_value, 1 - q_value


@jitable
def _read_action(field: CategoryField, code: int) -> int:
    """Read out the action channel (7, 8)."""
    row = field.offsets[_ACTION]
    while field.weights[row, code] == 0:
        row += 1
    return int(row - field.offsets[_ACTION])


@jitable
def _read_q_value(field: CategoryField, code: int) -> float:
    return _DEFAULT_Q_VALUE if code == NO_CODE else float(field.weights[-2, code])


@jitable
def _update_q_value(field: CategoryField, code: int, target: float, learning_rate: float) -> None:
    """Move a code's Q-value toward target. Equation (6) could only decrease its weights."""
    field.weights[-2, code] += learning_rate * (target - field.weights[-2, code])
    field.weights[-1, code] = 1 - field.weights[-2, code]


@kernel
def _set_q_values(field: CategoryField, codes: Ints, q_value: float) -> None:
    for code in codes:
        _update_q_value(field, code, q_value, 1.0)
        kernels.update_norms(field, code, code + 1)


@kernel
def _encode_demonstrations(
    states: Floats, encoded_actions: Floats, q_value: float, normalizer_table: Doubles, out: Floats
) -> None:
    state_size = 2 * len(normalizer_table)
    for row in range(len(states)):
        normalize_state(states[row], normalizer_table, out[row])
        _encode_action_and_value(out[row], state_size, int(encoded_actions[row, 0]), q_value)


@kernel
def _select_code(
    state: Floats,
    action_mask: Bools,
    use_fallback: bool,
    normalizer_table: Doubles,
    x: Floats,
    field: CategoryField,
    code_count: int,
    mode_parameters: Doubles,
) -> tuple[int, int]:
    """Return a code and its action index by direct access, with all allowed actions and Q = 1.

    If no code meets vigilance and use_fallback is True, the access is repeated at vigilance 0.
    """
    state_size = 2 * len(normalizer_table)
    normalize_state(state, normalizer_table, x)
    _encode_action_and_value(x, state_size, 0, 1.0)
    for action_index in range(action_mask.size):
        x[state_size + action_index] = 1 if action_mask[action_index] else 0
    for mode in (_ACT, _FALLBACK):
        code = kernels.access_code(x, field, code_count, mode_parameters[mode])
        while code != NO_CODE and not action_mask[_read_action(field, code)]:
            code = kernels.access_next_code(field, code_count, code)
        if code != NO_CODE:
            return code, _read_action(field, code)
        if not use_fallback:
            break
    return NO_CODE, NO_ACTION


@kernel
def _apply_td_update(
    state: Floats,
    action_index: int,
    reward: float,
    next_state: Floats,
    terminated: bool,
    next_action_mask: Bools,
    normalizer_table: Doubles,
    x: Floats,
    field: CategoryField,
    code_count: int,
    mode_parameters: Doubles,
) -> int:
    """Apply bounded Q-learning (10) to a reward in [0, 1]. Return the new code count."""
    next_q_value = _REWARD_OFFSET / (1 - DISCOUNT)
    if not terminated:
        next_code, _ = _select_code(
            next_state,
            next_action_mask,
            False,
            normalizer_table,
            x,
            field,
            code_count,
            mode_parameters,
        )
        next_q_value = _read_q_value(field, next_code)
    state_size = 2 * len(normalizer_table)
    normalize_state(state, normalizer_table, x)
    _encode_action_and_value(x, state_size, action_index, 1.0)
    code = kernels.access_code(x, field, code_count, mode_parameters[_LEARN])
    q_value = _read_q_value(field, code)
    td_error = reward + DISCOUNT * next_q_value - q_value
    q_value = min(max(q_value + TD_LEARNING_RATE * td_error * (1 - q_value), 0.0), 1.0)
    _encode_action_and_value(x, state_size, action_index, q_value)
    # Update the code that was read. A new search could leave its wrong Q-value uncorrected.
    if code == NO_CODE:
        code = code_count
    _update_q_value(field, code, q_value, _Q_LEARNING_RATE)
    kernels.update_code(x, field, code_count, mode_parameters[_LEARN], code)
    return max(code_count, code + 1)
