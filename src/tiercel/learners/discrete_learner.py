"""The base class of the papers' learners, with their TD hyperparameters and exploration."""

from abc import ABC, abstractmethod

import numpy as np

from tiercel.array_types import Bools, Floats, RngState, StateDict
from tiercel.encoding.actions import ActionEncoder
from tiercel.encoding.normalization import UnitNormalizer
from tiercel.encoding.vectors import VectorEncoder
from tiercel.jit import jitable, kernel
from tiercel.policy.validation import MAX_COUNT, check_range
from tiercel.rng import draw_integer, draw_uniform
from tiercel.state_dict import read_array

TD_LEARNING_RATE = 0.7
DISCOUNT = 0.9
NO_ACTION = -1

_INITIAL_EPSILON = 0.05
_EPSILON_HALF_LIFE = 10_000  # In steps.
_MIN_EPSILON = 0.002


class DiscreteLearner(ABC):
    """A learner for a Discrete action space, with decaying epsilon-greedy exploration."""

    uses_epsilon_greedy = True
    drift_count = 0

    def __init__(
        self, features: VectorEncoder, actions: ActionEncoder, rng_state: RngState
    ) -> None:
        if len(actions.columns) > 1 or actions.continuous[0]:
            raise ValueError(
                f"action_space is {actions.space}; the papers' learners require a Discrete action "
                "space, alone or as the only entry of a Dict. Use the default strategy."
            )
        self._normalizer = UnitNormalizer(features.columns)
        self._action_count = actions.full_mask.size
        self._rng_state = rng_state
        self._step_count = 0

    @abstractmethod
    def _select_greedy_action(self, state: Floats, action_mask: Bools, explore: bool) -> int:
        """Return the index of the best allowed action, or NO_ACTION if there is no estimate."""

    @abstractmethod
    def imitate(self, states: Floats, encoded_actions: Floats, weights: Floats) -> None: ...

    def select_action(
        self, state: Floats, action_mask: Bools, explore: bool, env_index: int = 0
    ) -> Floats:
        action_index = self._select_greedy_action(state, action_mask, explore)
        if explore and self.uses_epsilon_greedy:
            action_index = _apply_epsilon_greedy(
                action_index, action_mask, self._step_count, self._rng_state
            )
        if action_index == NO_ACTION:
            action_index = int(action_mask.argmax())
        return np.array([action_index], np.float32)

    def select_actions(self, states: Floats, action_masks: Bools) -> Floats:
        action_masks = np.broadcast_to(action_masks, (len(states), self._action_count)).copy()
        encoded_actions = [
            self.select_action(state, action_mask, explore=False)[0]
            for state, action_mask in zip(states, action_masks, strict=True)
        ]
        return np.array(encoded_actions, np.float32).reshape(-1, 1)

    def observe_opponent(self, state: Floats, encoded_action: Floats) -> None:
        self.imitate(state[None], encoded_action[None], np.ones(1, np.float32))

    def get_state(self) -> StateDict:
        return {"step_count": np.array([self._step_count], np.int64)}

    def set_state(self, state: StateDict) -> None:
        """Subclasses call this after validating their keys, so an error changes nothing."""
        step_count = read_array(state, "step_count", np.int64, 1)
        check_range("step_count", step_count, 0, MAX_COUNT)
        self._step_count = step_count.item()


@jitable
def sample_action_index(action_mask: Bools, rng_state: RngState) -> int:
    """Return a uniform sample of the allowed action indices. At least one must be allowed."""
    action_index = draw_integer(rng_state, action_mask.size)
    while not action_mask[action_index]:
        action_index = draw_integer(rng_state, action_mask.size)
    return action_index


@kernel
def _apply_epsilon_greedy(
    greedy_action: int, action_mask: Bools, step_count: int, rng_state: RngState
) -> int:
    epsilon = max(_INITIAL_EPSILON * 0.5 ** (step_count / _EPSILON_HALF_LIFE), _MIN_EPSILON)
    if greedy_action == NO_ACTION or draw_uniform(rng_state) < epsilon:
        return sample_action_index(action_mask, rng_state)
    return greedy_action
