"""One interface over Gymnasium's single and vector environments and Stable-Baselines3's VecEnv."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space, concatenate, create_empty_array, iterate

from tiercel.encoding.masks import MASK_KEY, combine_masks
from tiercel.encoding.spaces import Space

SeedSource = Callable[[], int | None]
Info = Mapping[str, Any]

_MASK_ATTRIBUTE = "action_masks"  # sb3-contrib's method. An array of that name is read too.
_FINGERPRINTED_ENVS = 16
_STEP_INFO_KEYS = (MASK_KEY, "opponent_observation", "opponent_action")
_OLD_API_ADVICE = (
    "This is the old Gym API. Port the environment to Gymnasium, or wrap it with Shimmy's "
    "GymV21CompatibilityV0."
)


class EpisodeStart(NamedTuple):
    """An NPC that begins an episode and awaits its first action."""

    env_index: int
    obs: Any
    mask: Any
    policy_id: int = 0
    is_observed: bool = True  # False if obs stands in for a first observation that was not sent.


class StepResult(NamedTuple):
    """The outcome of an NPC's last action. Unless the episode ended, the NPC awaits another."""

    env_index: int
    obs: Any
    mask: Any
    reward: Any
    terminated: Any
    truncated: Any
    info: Info


class EnvAdapter(ABC):
    """A batch of NPCs, of which any subset may need an action at each step.

    The observations and masks that it returns need to stay valid only until its next call.
    """

    observation_space: Space
    action_space: Space
    num_envs: int

    @abstractmethod
    def start_episodes(self, draw_seed: SeedSource) -> Sequence[EpisodeStart]:
        """Return the episodes that have begun since the last call, resetting where necessary."""

    @abstractmethod
    def step(self, actions: dict[int, Any]) -> Sequence[StepResult]:
        """Apply an action for each env_index that awaits one."""

    def get_fingerprint(self) -> object:
        """Return a value that changes when other code resets or steps the environment."""
        return None


def create_adapter(env: Any) -> EnvAdapter:
    if isinstance(env, EnvAdapter):
        return env
    if isinstance(env, gymnasium.Env):
        return SingleEnvAdapter(env)
    if isinstance(env, VectorEnv):
        return _VectorEnvAdapter(env)
    if hasattr(env, "step_async") and hasattr(env, "env_method"):
        return _VecEnvAdapter(env)
    if hasattr(env, "possible_agents"):
        raise ValueError("env is a PettingZoo environment. Use tiercel.SelfPlay for two players.")
    if any(base.__module__.partition(".")[0] == "gym" for base in type(env).__mro__):
        raise ValueError(f"env is a gym.Env, whose reset and step differ. {_OLD_API_ADVICE}")
    raise ValueError(
        f"env is {env!r}; expected a Gymnasium environment, as from gymnasium.make, a Gymnasium "
        "vector environment or a Stable-Baselines3 VecEnv."
    )


class SingleEnvAdapter(EnvAdapter):
    """A batch of one. Each reset takes a new seed, so that a run resumes exactly between episodes.

    Args:
        max_episode_steps: The length at which to truncate an episode.
    """

    num_envs = 1

    def __init__(self, env: gymnasium.Env[Any, Any], max_episode_steps: int | None = None) -> None:
        self._env, self._max_episode_steps = env, max_episode_steps
        self.observation_space, self.action_space = env.observation_space, env.action_space
        self._has_mask_method = env.has_wrapper_attr(_MASK_ATTRIBUTE)
        self._needs_reset, self._episode_steps = True, 0

    def start_episodes(self, draw_seed: SeedSource) -> Sequence[EpisodeStart]:
        if not self._needs_reset:
            return ()
        try:
            result = self._env.reset(seed=draw_seed())
        except TypeError as error:
            if "reset() got an unexpected keyword argument" not in str(error):
                raise
            raise ValueError(f"{error}. {_OLD_API_ADVICE}") from error
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping)):
            raise ValueError(f"env.reset() did not return (obs, info). {_OLD_API_ADVICE}")
        self._needs_reset, self._episode_steps = False, 0
        return (EpisodeStart(0, result[0], self._get_mask(result[1])),)

    def step(self, actions: dict[int, Any]) -> Sequence[StepResult]:
        try:
            obs, reward, terminated, truncated, info = self._env.step(actions[0])
        except ValueError as error:
            # A wrapper may be the first to unpack the result.
            if "(expected 5, got 4)" not in str(error):
                raise
            raise ValueError(f"env.step() returned 4 values, not 5. {_OLD_API_ADVICE}") from error
        self._episode_steps += 1
        if self._episode_steps == self._max_episode_steps:
            truncated = True
        self._needs_reset = bool(terminated or truncated)
        mask = None if terminated else self._get_mask(info)
        return (StepResult(0, obs, mask, reward, terminated, truncated, info),)

    def get_fingerprint(self) -> object:
        env = self._env
        has_counter = env.has_wrapper_attr("_elapsed_steps")
        step_count = env.get_wrapper_attr("_elapsed_steps") if has_counter else None
        return step_count, _get_rng_state(env.np_random)

    def _get_mask(self, info: Info) -> Any:
        return read_mask(self._env, info) if self._has_mask_method else info.get(MASK_KEY)


class _BatchedEnvAdapter(EnvAdapter):
    """What the two vector APIs share: every sub-environment takes an action at each step."""

    def __init__(self, env: Any, observation_space: Space, action_space: Space) -> None:
        self._env, self.num_envs = env, env.num_envs
        self.observation_space, self.action_space = observation_space, action_space
        self._starts: list[EpisodeStart] | None = None
        self._actions: dict[int, Any] = {}
        self._has_mask_method = True  # Until a call shows otherwise.

    @cached_property
    def _batched_space(self) -> Space:
        return batch_space(self.observation_space, self.num_envs)

    @abstractmethod
    def _reset(self, seed: int | None) -> list[EpisodeStart]: ...

    @abstractmethod
    def _get_attributes(self, name: str) -> Sequence[Any]:
        """Return each sub-environment's attribute or method result; nothing if one lacks it."""

    def start_episodes(self, draw_seed: SeedSource) -> Sequence[EpisodeStart]:
        if self._starts is None:
            self._starts = self._reset(draw_seed())
        starts, self._starts = self._starts, []
        return starts

    def get_fingerprint(self) -> object:
        generators = self._get_attributes("np_random")[:_FINGERPRINTED_ENVS]
        rng_states = list(map(_get_rng_state, generators))
        return list(self._get_attributes("_elapsed_steps")), rng_states

    def _batch_actions(self, actions: dict[int, Any]) -> Any:
        self._actions |= actions  # A sub-environment that is resetting ignores its stale action.
        ordered = [self._actions[index] for index in range(self.num_envs)]
        batch: Any = create_empty_array(self.action_space, self.num_envs)
        return concatenate(self.action_space, ordered, batch)

    def _split_observations(self, observations: Any) -> list[Any]:
        if isinstance(observations, list):
            return observations
        return list(iterate(self._batched_space, observations))

    def _get_masks(self, infos: Sequence[Info]) -> list[Any]:
        """Return the current mask of each sub-environment."""
        attribute_masks = self._get_attributes(_MASK_ATTRIBUTE) if self._has_mask_method else ()
        self._has_mask_method = len(attribute_masks) > 0
        if not self._has_mask_method:
            return list(map(combine_masks, infos))
        return list(map(combine_masks, infos, attribute_masks, strict=True))


class _VectorEnvAdapter(_BatchedEnvAdapter):
    """Hides the differences between Gymnasium's autoreset modes."""

    def __init__(self, env: VectorEnv[Any, Any, Any]) -> None:
        super().__init__(env, env.single_observation_space, env.single_action_space)
        self._mode = AutoresetMode(env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        self._is_done = np.zeros(env.num_envs, bool)

    def start_episodes(self, draw_seed: SeedSource) -> Sequence[EpisodeStart]:
        if self._mode == AutoresetMode.DISABLED and self._is_done.any():
            starts = self._read_starts(*self._env.reset(options={"reset_mask": self._is_done}))
            self._starts = [start for start in starts if self._is_done[start.env_index]]
            self._is_done = np.zeros(self.num_envs, bool)
        return super().start_episodes(draw_seed)

    def step(self, actions: dict[int, Any]) -> Sequence[StepResult]:
        batch, rewards, terminated, truncated, infos = self._env.step(self._batch_actions(actions))
        observations, step_infos = self._split_observations(batch), self._split_infos(infos)
        masks, results, self._starts = self._get_masks(step_infos), [], []
        self._is_done = np.asarray(terminated, bool).ravel() | np.asarray(truncated, bool).ravel()
        for index, is_done in enumerate(self._is_done.tolist()):
            obs, mask, info = observations[index], masks[index], step_infos[index]
            is_same_step_reset = is_done and self._mode == AutoresetMode.SAME_STEP
            if is_same_step_reset or index not in actions:
                self._starts.append(EpisodeStart(index, obs, mask))
            if is_same_step_reset:
                final = _select_info(infos, index, self.num_envs)
                obs, info = final["final_obs"], final.get("final_info") or {}
                mask = combine_masks(info)
            elif is_done:
                info = _select_info(infos, index, self.num_envs)
            if index in actions:
                outcome = rewards[index], terminated[index], truncated[index]
                results.append(StepResult(index, obs, mask, *outcome, info))
        return results

    def _reset(self, seed: int | None) -> list[EpisodeStart]:
        return self._read_starts(*self._env.reset(seed=seed))

    def _read_starts(self, observations: Any, infos: Info) -> list[EpisodeStart]:
        masks = self._get_masks(self._split_infos(infos))
        rows = zip(self._split_observations(observations), masks, strict=True)
        return [EpisodeStart(index, obs, mask) for index, (obs, mask) in enumerate(rows)]

    def _split_infos(self, infos: Any) -> Sequence[Info]:
        """Return the entries that every step needs, as splitting all of them would be slow."""
        if isinstance(infos, list):  # From Gymnasium's DictInfoToList wrapper.
            return infos
        needed = {key: infos[key] for key in infos if key.removeprefix("_") in _STEP_INFO_KEYS}
        return [
            _select_info(needed, index, self.num_envs) if needed else {}
            for index in range(self.num_envs)
        ]

    def _get_attributes(self, name: str) -> Sequence[Any]:
        env = self._env.unwrapped
        if name == _MASK_ATTRIBUTE and hasattr(env, name):
            return list(_evaluate_attribute(getattr(env, name)))
        if not hasattr(env, "call"):  # A native vector environment has no sub-environments.
            return [env.np_random] if name == "np_random" else ()
        return list(env.call(name)) if all(env.call("has_wrapper_attr", name)) else ()


class _VecEnvAdapter(_BatchedEnvAdapter):
    """Stable-Baselines3's VecEnv, which resets within the step that ends an episode."""

    _is_mask_callable = True

    def __init__(self, env: Any) -> None:
        super().__init__(env, env.observation_space, env.action_space)

    def step(self, actions: dict[int, Any]) -> Sequence[StepResult]:
        batch, rewards, dones, infos = self._env.step(self._batch_actions(actions))
        observations, reset_infos = self._split_observations(batch), self._get_reset_infos()
        masks = self._get_masks(
            [reset_infos[index] if done else infos[index] for index, done in enumerate(dones)]
        )
        results, self._starts = [], []
        for index, info in enumerate(infos):
            obs, mask, truncated = observations[index], masks[index], False
            if dones[index]:
                self._starts.append(EpisodeStart(index, obs, mask))
                obs, mask = info.get("terminal_observation", obs), combine_masks(info)
                truncated = info.get("TimeLimit.truncated", False)
            terminated = dones[index] and not truncated
            results.append(
                StepResult(index, obs, mask, rewards[index], terminated, truncated, info)
            )
        return results

    def _reset(self, seed: int | None) -> list[EpisodeStart]:
        self._env.seed(seed)
        observations = self._split_observations(self._env.reset())
        rows = zip(observations, self._get_masks(self._get_reset_infos()), strict=True)
        return [EpisodeStart(index, obs, mask) for index, (obs, mask) in enumerate(rows)]

    def _get_reset_infos(self) -> Sequence[Info]:
        infos: Sequence[Info] = self._env.unwrapped.reset_infos  # A wrapper's own list stays empty.
        return infos

    def _get_attributes(self, name: str) -> Sequence[Any]:
        try:
            if not self._env.has_attr(name):
                return ()
        except NotImplementedError:  # A VecEnv need not have sub-environments.
            return ()
        if name == _MASK_ATTRIBUTE and self._is_mask_callable:
            try:
                return list(self._env.env_method(name))
            except TypeError as error:
                if "not callable" not in str(error):
                    raise
                self._is_mask_callable = False
        return list(self._env.get_attr(name))


def read_mask(env: gymnasium.Env[Any, Any], info: Info) -> Any:
    """Return the mask that a single environment gives outside its observation, or None."""
    if not env.has_wrapper_attr(_MASK_ATTRIBUTE):
        return combine_masks(info)
    return combine_masks(info, _evaluate_attribute(env.get_wrapper_attr(_MASK_ATTRIBUTE)))


def _evaluate_attribute(attribute: Any) -> Any:
    return attribute() if callable(attribute) else attribute


def _get_rng_state(generator: Any) -> str | None:
    """An environment may have replaced np_random by another kind of generator."""
    return str(generator.bit_generator.state) if hasattr(generator, "bit_generator") else None


def _select_info(infos: Any, index: int, num_envs: int) -> Info:
    """Return one sub-environment's entries. infos["_key"] says which of them have infos["key"]."""
    if not isinstance(infos, Mapping):
        return infos[index] or {}
    return {
        key: _select_value(values, index, num_envs)
        for key, values in infos.items()
        if not (isinstance(key, str) and key.startswith("_") and key[1:] in infos)
        and (f"_{key}" not in infos or infos[f"_{key}"][index])
    }


def _select_value(values: Any, index: int, num_envs: int) -> Any:
    if isinstance(values, Mapping):
        return _select_info(values, index, num_envs)
    is_sequence = isinstance(values, list | tuple) or getattr(values, "ndim", 0) > 0
    return values[index] if is_sequence and len(values) == num_envs else values
