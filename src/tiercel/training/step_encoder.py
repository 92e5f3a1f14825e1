"""Validates and encodes what an environment reports. Every entry point goes through here."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from gymnasium import spaces

from tiercel.array_types import Bools, Floats
from tiercel.encoding.actions import ActionEncoder
from tiercel.encoding.alignment import Alignment
from tiercel.encoding.history import HistoryFeature
from tiercel.encoding.masks import MASK_KEY, get_top_level_names, remove_mask
from tiercel.encoding.spaces import Space
from tiercel.encoding.states import StateEncoder
from tiercel.encoding.vectors import VectorEncoder
from tiercel.learners.base import Transition
from tiercel.policy.constraints import ConstraintSet

_MAX_REWARD = 1e30
_BOOLEAN_TYPES, _NUMBER_TYPES = (bool, np.bool_), (float, int, np.floating, np.integer)


class IncompatibleEnvError(ValueError):
    """An environment whose observations or actions would be misread."""


class StepEncoder:
    """The encoders and constraints for one pair of spaces. Its results never alias its inputs.

    An observation may contain its mask under "action_mask", as in PettingZoo and RLlib. If
    observation_space has that key, the mask is also a group of features.

    Attributes:
        features: Converts an observation to a flat observation.
        states: Converts that to a state, which learners, rules and constraints receive.
        mask_features: For each action index, the entry of a flat observation that holds its flag,
            or -1. None if the features include no mask.
    """

    def __init__(
        self, observation_space: Space, action_space: Space, history: Sequence[HistoryFeature] = ()
    ) -> None:
        self.features = VectorEncoder(observation_space, "observation", "obs")
        self.actions = ActionEncoder(action_space)
        self.states = StateEncoder(self.features, self.actions, history)
        self.constraints = ConstraintSet(self.states.width, self.actions)
        self._has_mask_key = MASK_KEY in get_top_level_names(observation_space)
        self.mask_features = self.actions.masks.find_mask_features(self.features)

    def encode_observation(
        self, obs: Any, mask: Any = None, allow_empty: bool = False
    ) -> tuple[Floats, Bools]:
        """Return the flat observation, and the actions that the environment allows in it.

        Args:
            allow_empty: Whether mask may allow no action, as at the end of an episode.
        """
        masks, inner_mask = self.actions.masks, None
        if type(obs) is not np.ndarray and self._has_separate_mask(obs):
            inner_mask = masks.encode(obs[MASK_KEY], allow_empty=True)
            obs = remove_mask(obs, self.features.space)
        vector = self.features.encode(obs)
        env_mask = masks.full_mask if mask is None else masks.encode(mask, allow_empty)
        if self.mask_features is not None:
            inner_mask = (vector[self.mask_features] > 0) | (self.mask_features < 0)
        if inner_mask is not None:
            env_mask = masks.replace_empty_branches(env_mask & inner_mask, env_mask)
        return vector, env_mask

    def encode_observations(
        self, observations: Any, masks: Any = None, allow_empty: Any = None
    ) -> tuple[Floats, Bools]:
        """The batch form of `encode_observation`. allow_empty has one flag for each row."""
        encoder, inner_masks = self.actions.masks, None
        if self._has_separate_mask(observations):
            inner_masks = observations[MASK_KEY]
        elif self._has_separate_masks(observations):
            inner_masks = [obs[MASK_KEY] for obs in observations]
        vectors = self.flatten_observations(observations)
        if self.mask_features is not None:
            inner_masks = (vectors[:, self.mask_features] > 0) | (self.mask_features < 0)
        elif inner_masks is not None:
            inner_masks = encoder.encode_batch(inner_masks, len(vectors), [True] * len(vectors))
        env_masks = encoder.encode_batch(masks, len(vectors), allow_empty)
        if inner_masks is not None:
            env_masks = encoder.replace_empty_branches(env_masks & inner_masks, env_masks)
        return vectors, env_masks

    def compute_state(self, vector: Floats, memory: Floats) -> Floats:
        """Return the state for one NPC's flat observation, and advance its (1, size) memory."""
        if self.states.is_identity:
            return vector
        state: Floats = self.states.encode_step(vector[None], memory)[0]
        return state

    def flatten_observations(self, observations: Any) -> Floats:
        """Return a batch of observations as flat rows, without their masks."""
        if self._has_separate_mask(observations):
            observations = remove_mask(observations, self.features.space)
        elif self._has_separate_masks(observations):
            observations = [remove_mask(obs, self.features.space) for obs in observations]
        return self.features.encode_batch(observations)

    def is_batch(self, obs: Any) -> bool:
        if type(obs) is not np.ndarray:
            if self._has_separate_masks(obs):
                return True
            if self._has_separate_mask(obs):
                obs = remove_mask(obs, self.features.space)
        return self.features.is_batch(obs)

    def encode_opponent(self, opponent: tuple[Any, Any], memory: Floats) -> tuple[Floats, Floats]:
        """Return the state and encoded action of an opponent, and advance its (1, size) memory."""
        try:
            obs, action = opponent
            vector, encoded_action = self.encode_observation(obs)[0], self.actions.encode(action)
        except (TypeError, ValueError) as error:
            raise ValueError(f"The opponent's observation and action: {error}") from None
        state = self.compute_state(vector, memory)
        self.states.record_actions(memory, encoded_action)
        return state, encoded_action

    def build_transition(
        self,
        state: Floats,
        action_mask: Bools,
        encoded_action: Floats,
        reward: Any,
        next_state: Floats,
        next_env_mask: Bools,
        terminated: bool,
        truncated: bool,
        env_index: int = 0,
        policy_id: int = 0,
        opponent: tuple[Floats, Floats] | None = None,
    ) -> Transition:
        """Return a transition. action_mask has the constraints applied; next_env_mask has not."""
        if terminated:  # No action follows, so the mask has no meaning.
            next_env_mask = self.actions.full_mask
        return Transition(
            state,
            encoded_action,
            convert_reward(reward),
            next_state,
            terminated,
            truncated,
            action_mask,
            self.constraints.restrict_mask(next_state, next_env_mask),
            env_index,
            policy_id,
            opponent,
        )

    def remove_separate_mask(self, observation_space: Space) -> Space:
        """Return an environment's observation space without a mask that is not a feature here."""
        if isinstance(observation_space, spaces.Dict) and self._has_separate_mask(
            observation_space.spaces
        ):
            space: Space = remove_mask(observation_space, self.features.space)
            return space
        return observation_space

    def check_spaces(self, observation_space: Space, action_space: Space) -> None:
        """Raise IncompatibleEnvError unless an environment's spaces mean the same as these."""
        for encoder, space in (
            (self.features, self.remove_separate_mask(observation_space)),
            (self.actions.vectors, action_space),
        ):
            if space is encoder.space:
                continue
            try:
                mismatch = Alignment(encoder, space).find_mismatch()
            except ValueError as error:
                raise IncompatibleEnvError(str(error)) from None
            if mismatch:
                raise IncompatibleEnvError(
                    f"The environment's {encoder.role} space differs from the agent's: {mismatch}."
                )
        if (
            self.mask_features is None
            and isinstance(self.features.space, spaces.Dict)
            and self._has_mask_key
        ):
            raise ValueError(
                f"The observation's {MASK_KEY} is {self.features.space[MASK_KEY]}; expected one "
                f"flag for each discrete action of {self.actions.space}. If it is not a mask, "
                "rename it."
            )

    def _has_separate_mask(self, obs: Any) -> bool:
        return not self._has_mask_key and isinstance(obs, Mapping) and MASK_KEY in obs

    def _has_separate_masks(self, rows: Any) -> bool:
        return isinstance(rows, list | tuple) and bool(rows) and self._has_separate_mask(rows[0])


def convert_reward(reward: Any) -> float:
    """Accept a Python or NumPy number, or an array or tensor with one element."""
    try:
        value = float(reward if isinstance(reward, _NUMBER_TYPES) else _get_item(reward))
    except TypeError, ValueError, OverflowError, RuntimeError:
        value = math.nan
    if not abs(value) <= _MAX_REWARD:
        raise ValueError(f"The reward is {reward!r}; expected one finite number.")
    return value


def convert_flag(flag: Any, name: str) -> bool:
    """Accept a Python or NumPy Boolean, or an array or tensor with one element."""
    if isinstance(flag, _BOOLEAN_TYPES) or flag is None:
        return bool(flag)
    with suppress(ValueError, RuntimeError):
        if isinstance(value := _get_item(flag), int | float):
            return bool(value)
    raise ValueError(f"{name} is {flag!r}; expected True or False.")


def _get_item(value: Any) -> Any:
    return (value if hasattr(value, "item") else np.asarray(value)).item()
